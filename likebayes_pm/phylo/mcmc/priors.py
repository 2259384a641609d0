"""The priors that the compiled sampler knows, read off the model's graph into `PriorTables`."""

import math

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import betaln, gammaln

from likebayes_pm.core.factory.priors import UniformOddsRV
from likebayes_pm.core.graphs import current_values
from likebayes_pm.phylo.compound_dirichlet import CompoundDirichletRV
from likebayes_pm.phylo.mcmc.parameter_moves import (
    LOG_SQUARE,
    LOWER,
    PAIRS_OF_BASES,
    POWER,
    PRIOR_COLUMNS,
    RATE,
    SECOND_POWER,
    SIGN,
    SIMPLEX_NUMBER,
    UPPER,
    PriorTables,
)
from likebayes_pm.phylo.topology.distribution import log_topologies
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, PackedModel

KNOWN_PRIORS = (
    "CompoundDirichlet, or one Exponential or Gamma, for branch_length; Dirichlet for frequencies and "
    "exchange_rates; Exponential, Gamma, LogNormal, Beta, Uniform or UniformOdds for the other parameters; "
    "and no hierarchy or Potential"
)
_UNBOUNDED = {LOWER: 1e-300, UPPER: 1e300}


def _parameters(rv: Variable) -> list[NDArray]:
    return [value.astype(float) for value in current_values(rv.owner.op.dist_params(rv.owner))]


def _shape_and_scale(rv: Variable) -> list[NDArray]:
    """Of a Gamma or an Exponential variable."""
    return _parameters(rv) if isinstance(rv.owner.op, pm.Gamma) else [np.ones(()), *_parameters(rv)]


def _value_prior(rv: Variable) -> tuple[dict[int, NDArray | float], NDArray | float] | None:
    """Columns of ``PriorTables.values``, and each entry's log normalising factor."""
    op = rv.owner.op
    if isinstance(op, pm.Exponential | pm.Gamma):
        shape, scale = _shape_and_scale(rv)
        return {POWER: shape, RATE: 1 / scale}, -shape * np.log(scale) - gammaln(shape)
    if isinstance(op, pm.Dirichlet):
        [alpha] = _parameters(rv)
        return {POWER: alpha}, gammaln(alpha.sum()) / alpha.size - gammaln(alpha)
    if isinstance(op, pm.LogNormal):
        mu, sigma = _parameters(rv)
        constant = -((mu / sigma) ** 2) / 2 - np.log(sigma * math.sqrt(2 * math.pi))
        return {POWER: mu / sigma**2, LOG_SQUARE: 0.5 / sigma**2}, constant
    if isinstance(op, pm.Beta):
        alpha, beta = _parameters(rv)
        return {POWER: alpha, SECOND_POWER: beta - 1, SIGN: -1.0, UPPER: 1.0}, -betaln(alpha, beta)
    if isinstance(op, pm.Uniform):
        lower, upper = _parameters(rv)
        return {POWER: 1.0, LOWER: lower, UPPER: upper}, -np.log(upper - lower)
    if isinstance(op, UniformOddsRV):
        return {POWER: 1.0, SECOND_POWER: -2.0, SIGN: 1.0}, 0.0
    return None


def _length_prior(rv: Variable, branches: int) -> tuple[NDArray, float] | None:
    """``PriorTables.lengths``, and the log normalising factor."""
    if not isinstance(rv.owner.op, CompoundDirichletRV | pm.Exponential | pm.Gamma):
        return None
    if any(np.ptp(value) for value in _parameters(rv)):
        return None
    if isinstance(rv.owner.op, CompoundDirichletRV):
        _, alpha, beta, c = (float(value.flat[0]) for value in _parameters(rv))
    else:  # independent Gamma(c) lengths are the compound Dirichlet whose sum has the shape branches * c
        c, scale = (float(value.flat[0]) for value in _shape_and_scale(rv))
        alpha, beta = branches * c, 1 / scale
    constant = alpha * math.log(beta) - gammaln(alpha) + gammaln(branches * c) - branches * gammaln(c)
    return np.array([alpha - branches * c, beta, c - 1]), constant


def read_priors(packed: PackedModel) -> PriorTables | None:
    """None if a prior is not among the `KNOWN_PRIORS`."""
    taxa, table = len(packed.alignment.taxa), np.zeros((len(packed.values), PRIOR_COLUMNS))
    if (found := _length_prior(packed.variables["branch_length"], 2 * taxa - 3)) is None:
        return None
    lengths, constant = found[0], found[1] - log_topologies(taxa)
    for name, where in packed.free.items():
        rv = packed.variables[name]
        prior = _value_prior(rv)
        if prior is None or isinstance(rv.owner.op, pm.Dirichlet) != (name in SIMPLEXES):
            return None
        columns, normaliser = prior
        if name == "group_rates":  # kept unnormalised, so that a jump changes only the rates that it touches
            columns[RATE] = 1.0
        elif name in SIMPLEXES:
            columns[SIMPLEX_NUMBER] = 2 if name == "frequencies" else 1
        for column, value in (_UNBOUNDED | columns).items():
            table[where, column] = np.ravel(value)
        constant += np.broadcast_to(np.ravel(normaliser), where.stop - where.start).sum()
    return PriorTables(lengths, table, packed.mixed, float(constant))


def given_grouping(priors: PriorTables, leaders: NDArray) -> PriorTables:
    """The priors of a mixed model held at one grouping, whose ``leaders``' rates are flat Dirichlet."""
    table = priors.values.copy()
    table[:PAIRS_OF_BASES] = 0
    for column, value in (_UNBOUNDED | {POWER: 1, SIMPLEX_NUMBER: 1}).items():
        table[leaders, column] = value
    constant = priors.constant + math.lgamma(len(leaders)) - math.lgamma(PAIRS_OF_BASES)
    return PriorTables(priors.lengths, table, False, constant)
