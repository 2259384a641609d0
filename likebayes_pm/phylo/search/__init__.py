"""The search for the maximum-likelihood tree.

`fit` has `search_tree`, which calls `model_choice`, `strategy` and `bootstrap`. The strategy alternates
`hill_climbing` over topologies, which fits branches by `branch_newton`, with a joint fit on a `fixed_topology`.
"""
