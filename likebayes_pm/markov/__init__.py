"""Markov chains and processes, and the forward algorithm.

The models are in ``discrete_time/`` (`markov_chain`), ``ctmc/``, ``wright_fisher/`` and ``poisson_process.py``.
``chain.py`` and ``chain_analysis.py`` answer questions about a chain whose parameters are known or fitted.
``segments.py`` turns the path of any hidden chain into runs.
``forward/`` and ``matrices/`` hold the numerical methods, which hidden Markov models and phylogenies use too.
``sequences.py``, ``grouping.py`` and ``allowed_moves.py`` read users' input.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
