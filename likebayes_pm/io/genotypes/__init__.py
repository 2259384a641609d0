"""Genotypes in tables, lists and mappings.

`locus` counts those of one locus, which `layouts` brings to one table and `calls` splits into alleles.
`count_tables` reads counts with a row for each variant. `other_formats` explains files that are no tables.
"""
