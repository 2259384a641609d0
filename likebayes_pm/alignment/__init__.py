"""Pair and profile hidden Markov models.

`pair` and `profile` each have a factory, a distribution and an aligner. They share `likelihood`, and the
dynamic programming of `lattice`. `sequences`, `alphabets` and `score_matrices` read their inputs, and `writing`
and `plots` give their outputs.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
