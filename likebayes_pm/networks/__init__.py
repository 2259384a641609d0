"""Bayesian networks.

`model` has the factory for a known graph, over the `discrete` and `gaussian` distributions. `junction_tree` does
exact inference, `structure` learns the graph, and `graphs` has DAGs, d-separation and CPDAGs. `columns` and
`states` read a user's table.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
