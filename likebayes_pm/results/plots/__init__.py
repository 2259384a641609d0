"""Matplotlib figures of a `comparison`, a `posterior` and a likelihood `profile`.

`selection` picks the parameters to draw, and `panels` holds the layout and colours.
"""
