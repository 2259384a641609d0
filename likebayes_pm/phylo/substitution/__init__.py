"""Substitution models.

`names` parses names such as GTR+I+G4, and `parameters` adds their variables to a PyMC model. The kernels are in
`reversible`, `gamma` and `free_rates`. The rest hold particular models: `proteins`, Mk's `state_sets`, and
GTR's `rate_groupings`.
"""
