"""Felsenstein's pruning algorithm and its gradient.

`traversal` orders a tree's joins, and `schedule` finds the site repeats. `felsenstein` runs a schedule with the
arithmetic of `partials` and `scaling`, which the search and the sampler use too. `ops` calls it from PyTensor,
through `entry_points`, or through `mixture` for site classes with rate matrices of their own.
"""
