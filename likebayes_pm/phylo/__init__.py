"""Phylogenetic likelihood, tree search and the posterior over trees.

There are three likelihoods: on a known tree (here), with a hidden chain of trees (`hmm`), and on an unknown tree
(`topology`). Each has its factory in ``model``, its PyMC distribution in ``distribution``, and in ``routes`` what
it adds to the inference routes and the report.

A factory combines `site_models` (partitions, over `substitution`) with `branch_lengths` or `clock`, and every
density is computed by `pruning`. `dating` gives the nodes of a known tree ages.
`search` finds the maximum-likelihood tree and `mcmc` samples trees.
`mixture` gives classes of sites and groups of branches their own rate matrices, and `codon` builds on it.
`fitted`, `sites`, `tree_tests`, `tree_distances`, `tree_logs` and `plots` (over `drawing`) work on results, and
`tree_outputs` lists what the command writes for an unknown tree.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
