"""Markov chain Monte Carlo over trees.

`sampling` runs each `chain`, whose cycles in `coupling` make `tree_moves`, `clade_moves` and `parameter_moves`.
With `priors` that those do not know, PyMC samples instead, by the tree moves of `step`. A `tree_sample` holds
the draws for `summaries` and `evidence`.
"""
