"""What the Poisson, binomial, normal and gamma models share: independent observations of one quantity.

A model defines a `family` (for counts, a `count_family`), reads its data with `reading`, and calls
`distributions.observe`, which serves lists and frequency tables alike.
"""
