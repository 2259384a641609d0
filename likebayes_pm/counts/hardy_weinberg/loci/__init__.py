"""Many loci in many populations.

`model` adds the variables, `frequencies` is the prior of the allele frequencies, and `distribution` the
likelihood, which `kernels` computes. `f_statistics` has the moment estimates, and `plots` draws both.
"""
