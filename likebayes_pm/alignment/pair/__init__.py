"""Pair HMMs.

`align` aligns two sequences at fixed `transitions` and `emissions`. `model` is the PyMC factory, built from
`distribution`.
"""
