"""Lewis's (2001) correction for data that holds only variable sites: each site is conditioned on varying."""

import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.phylo.topology.half_edges import MIN_VARIABLE


def constant_columns(parts: Variable, taxa: Variable | int, states: int) -> tuple[Variable, Variable]:
    """For each partition a constant column of each state, as site by taxon codes, and their partitions."""
    which = pt.arange((parts.max() + 1) * states)
    return pt.tile((which % states).astype("uint8")[:, None], (1, taxa)), (which // states).astype("int32")


def log_variable(terms: Variable, states: int) -> Variable:
    """Each partition's log probability of a variable site, from the log-likelihoods of `constant_columns`."""
    return pt.log(pt.maximum(1 - pt.exp(terms).reshape((-1, states)).sum(axis=1), MIN_VARIABLE))
