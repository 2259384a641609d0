"""The forward-backward and Viterbi algorithms, for any hidden Markov chain.

Use ``ops`` in a PyTensor graph, and ``hidden_chain`` on NumPy arrays. Both call ``tables``, which picks the
fastest variant that is exact for the input:

- ``scaled``: scaled probabilities with the states in SIMD lanes, for up to 32 states
- ``kmers``: the same over several symbols at a time, for long sequences of few symbols
- ``log_space``: any chain. It is the slowest, and the one to read first.

``stepwise`` computes emissions inside the sweep where no two steps are alike, and with ``interpolation`` the
transition matrices too. ``viterbi`` and ``path_sampling`` find and draw paths.
"""
