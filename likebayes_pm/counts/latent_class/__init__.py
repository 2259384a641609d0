"""The latent class model.

`model` has the factory and the distributions, `answers` reads the data, and `likelihoods` has EM and the class
memberships.
"""
