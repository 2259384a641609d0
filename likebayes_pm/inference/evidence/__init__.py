"""The evidence (marginal likelihood) of a model.

`marginal_likelihood` chooses among the estimators: `quadrature`, `bridge` sampling with its `proposals` (run on
a model by `adaptive_bridge`), and the stepping stones and SMC of `tempering`. `fundamental_domain` counts the
copies of a symmetric posterior, `given_draws` checks a user's draws, and `widening` rescales the priors.
"""
