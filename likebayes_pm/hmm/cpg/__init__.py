"""CpG islands: the hidden Markov ``model`` and its training, calling ``islands`` with it, and ``plots``."""
