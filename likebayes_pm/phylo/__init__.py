"""Phylogenetic likelihood, tree search and the posterior over trees."""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
