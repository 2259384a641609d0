"""The search for the maximum-likelihood tree.

`fit` has `search_tree`. It reads the `model_requests`, and makes any `model_choice` by fitting
each rival as a `plain_model`. The `strategy` then alternates `hill_climbing` over topologies, which fits branches
by `branch_newton` and keeps to any `constraint`, with a joint fit on a `fixed_topology`. Support comes from the
`bootstrap`, or from the `ultrafast_bootstrap` over the climbs' `visited_trees`.
"""
