"""Pair HMMs: pairwise alignment (`align`), and the PyMC model of unaligned pairs (`model`)."""
