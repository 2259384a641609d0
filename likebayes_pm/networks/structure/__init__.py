"""Structure learning under `scores` and `constraints`.

`search` finds the best graph. `posterior` averages over graphs, exactly or by structure `mcmc`. The exact
methods and the sampler first score all `parent_sets`.
"""
