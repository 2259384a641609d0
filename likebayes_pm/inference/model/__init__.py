"""What every route reads off a ``pm.Model``.

Start with `workspace`, which keeps all of it on the model. `roles` splits the model into prior and likelihood,
`terms` writes their log densities, `space` maps the parameters to one unconstrained vector, and `density`
compiles the one function that optimisers and samplers call. `new_data` swaps the data under that function.
`units` says what counts as one observation, and `pointwise` gives the log-likelihood of each.
`provenance` and `data_signature` record what a result was computed from.
"""
