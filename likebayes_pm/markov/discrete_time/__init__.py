"""Markov chains of any order in discrete time: the factory (``model``), its ``distribution`` and ``kernels``."""
