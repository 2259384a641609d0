"""Judging models, one at a time and against each other.

`analysis` runs every route on one model, and `comparison` on several, with model `averaging` and prior
`sensitivity`. `loo`, `prediction` and `predictive_check` measure predictive accuracy.
"""
