"""Delimited text and workbooks, as users really save them.

`reading` is the one reader, and describes its stages. `writing` is the one writer. `columns` picks a table's
columns for the families, and `margins` drops its totals.
"""
