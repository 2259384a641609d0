"""Drawing from a posterior.

`sample` picks the sampler: exact draws, `nuts` from `starts`, SMC, or PyMC's steps for `discrete`
parameters. `options` checks its keywords, `label_switching` relabels mixtures, `arviz_groups` packages the
draws, and `diagnostics` judges them.
"""
