"""Discrete networks.

`network` has known `probability_tables`, and answers queries exactly or by `gibbs` sampling. `distribution` is
the likelihood of rows, with missing cells summed out.
"""
