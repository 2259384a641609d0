"""Confidence intervals and hypothesis tests for a fit.

- `confidence` has profile and score intervals, on the profile likelihood of `profile`.
- `bootstrap` has the bootstrap, on the replicates and the percentile and BCa intervals of `resampling`.
- `hypothesis_tests` has the likelihood-ratio and score tests, and `null_distributions` what the first refers to.
"""
