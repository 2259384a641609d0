"""Genotype likelihoods: `distribution` has the model of one site, and `kernels` fits the sites of a scan."""
