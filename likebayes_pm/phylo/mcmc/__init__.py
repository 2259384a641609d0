"""Markov chain Monte Carlo over trees.

`posterior` compiles a model's graph into the `target` that kernels evaluate. `sampling` runs each `chain`, whose
cycles in `coupling` make `tree_moves`, `clade_moves`, `parameter_moves` and steps along learned `directions`.
`step` offers the tree moves to ``pm.sample``. A `tree_sample` holds the draws for `summaries` and `evidence`.
"""
