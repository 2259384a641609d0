"""Codon models and tests of selection, built on `likebayes_pm.phylo.mixture`.

`model` has the factory. It reads codons with `alignments` and `genetic_codes`, takes the classes of omega from
`omega_models` (M7 and M8 through `beta_kernels`), and makes rate matrices with `frequencies` and `matrices`.
`likelihood` has the starts and the tests, `sites` and `sensitivity` work on results, and `plots` draws them.
"""
