"""Where the chains start if the substitution parameters may have two modes.

A saturated gene can be explained by a short tree, or by a longer one with other rates. A chain seldom crosses from
one mode to the other, and from the usual start it finds the nearer, even if that has next to no probability.
"""

from typing import NamedTuple

import numpy as np

from likebayes_pm.core.protocols import Point
from likebayes_pm.phylo.search.fixed_topology import Candidate, fit_on_topology, may_saturate, try_longer_tree
from likebayes_pm.phylo.search.strategy import parsimony_tree
from likebayes_pm.phylo.topology.tree_model import TreeModel


class StartingMode(NamedTuple):
    """The higher maximum of the likelihood, on a parsimony tree."""

    values: Point
    stretch: float
    """How many times as long the tree is there as by parsimony."""


def starting_mode(model: TreeModel) -> StartingMode | None:
    """None if the usual start will do, or if the model is not one that the search can fit."""
    if not any(name.endswith("gamma_shape") for name in model.free) or model.obstacle_to_search():
        return None
    parents, lengths = parsimony_tree(model, model.workspace(), np.random.default_rng(0))
    log_likelihood = model.on_topology(parents)(lengths, model.values)[0]
    start = Candidate(log_likelihood, parents, lengths, model.values)
    if not (np.isfinite(log_likelihood) and may_saturate(model, start)):
        return None
    best = try_longer_tree(model, fit_on_topology(model, start))
    return StartingMode(model.named(best.values), best.lengths.sum() / lengths.sum())
