"""Likelihood and Bayesian routes over any PyMC model.

`model` reads a PyMC model and compiles its density for the others: `optimise` (ML and MAP fits), `intervals`
(profiles, the bootstrap and tests), `sampling`, `evidence`, and `compare` (LOO, prediction and all routes at
once). `hidden_states` decodes, and `summaries` and `display` make the tables of results.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
