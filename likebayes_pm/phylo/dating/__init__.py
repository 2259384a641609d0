"""Time trees: node ages on a given rooted topology, from dated tips or fossil calibrations.

`model` has the factory. It reads `dates` and `calibrations` into a `timeline`, adds one of the `tree_priors`
(`coalescent` or `birth_death`, both over `ages`) and one of the `clocks`, and passes rate times duration to the
likelihood on a known tree. `starts` and `routes` serve the inference routes. `regression` checks the dates before
a fit; `summaries` and `plots` work on results.
"""
