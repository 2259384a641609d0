"""Rate matrices that differ between classes of sites, and between groups of branches, on a known tree.

`model` has the factory and `distribution` the PyMC distribution with its likelihood. `branch_groups` finds the
branches that a user names or marks. The codon models are built on these.
"""
