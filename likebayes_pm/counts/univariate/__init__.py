"""What the Poisson, binomial, normal and gamma models share: independent observations of one quantity."""
