"""Starting values and ML fits of hidden Markov models, by the Baum-Welch algorithm.

``baum_welch`` is one EM step on plain arrays, and ``variables`` maps those arrays to a model's free variables.
``search`` and ``split_merge`` look for the highest maximum, in ``excerpts`` of a long series. ``starts``
turns what they find into starting values, with ``shared_scalars`` for those that Baum-Welch cannot estimate.
``finish`` completes a fit that needs only EM.
"""
