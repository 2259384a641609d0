"""Maximum likelihood and MAP.

`maximum_likelihood` has `fit_ml` and `fit_map`, which return the `Fit` of `fit`. Where a family has no closed
form and no fit of its own by `em`, the general route takes these steps:

1. `objective` is the function to maximise. `latent` finds the random effects, for `inference.laplace`.
2. `multistart` runs `optimiser` or `em` from each of `starts`, in the coordinates of `reparameterise`.
   With random effects, `latent_search` shortens that.
3. `boundaries` finishes the best run, with exact boundary estimates.
4. `surface` gives standard errors and flat directions, from the `curvature` at the maximum, or from
   `multinomial_information`.
"""
