"""One analysis over many data sets.

`run` has `run_batch`, `rows` turns each answer into rows of its table, and `model_pool` lets models of one
structure share what was compiled.
"""
