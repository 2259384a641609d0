"""Phylo-HMMs: a hidden Markov chain along the alignment picks each site's tree and model.

`model` is the factory, and `tracks` reports the states along the reference.
"""
