"""The priors that the compiled sampler knows, as tables."""

import math
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import betaln, gammaln

from likebayes_pm.core.factory.priors import UniformOddsRV
from likebayes_pm.core.graphs import current_values
from likebayes_pm.phylo.compound_dirichlet import CompoundDirichletRV
from likebayes_pm.phylo.mcmc.coupling import Prior
from likebayes_pm.phylo.topology.distributions import log_topologies
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, Settings

KNOWN = (
    "CompoundDirichlet, or one Exponential or Gamma, for branch_length; Dirichlet for frequencies and "
    "exchange_rates; Exponential, Gamma, LogNormal, Beta, Uniform or UniformOdds for the other parameters; "
    "and no hierarchy or Potential"
)


class Priors(NamedTuple):
    tables: Prior
    constant: float
    """What the tables leave out of the log density of the topology, the lengths and the logs of the values."""


def _parameters(rv: Variable) -> list[NDArray]:
    return [value.astype(float) for value in current_values(rv.owner.op.dist_params(rv.owner))]


def _entries(rv: Variable) -> tuple[dict[int, NDArray | float], NDArray | float] | None:
    """Columns of ``Prior.values`` and each entry's log normalising factor."""
    op, p = rv.owner.op, _parameters(rv)
    if isinstance(op, pm.Exponential | pm.Gamma):
        shape = p[0] if len(p) == 2 else np.ones(())
        return {0: shape, 1: 1 / p[-1]}, -shape * np.log(p[-1]) - gammaln(shape)
    if isinstance(op, pm.Dirichlet):
        return {0: p[0]}, gammaln(p[0].sum()) / p[0].size - gammaln(p[0])
    if isinstance(op, pm.LogNormal):
        constant = -((p[0] / p[1]) ** 2) / 2 - np.log(p[1] * math.sqrt(2 * math.pi))
        return {0: p[0] / p[1] ** 2, 4: 0.5 / p[1] ** 2}, constant
    if isinstance(op, pm.Beta):
        return {0: p[0], 2: p[1] - 1, 3: -1.0, 6: 1.0}, -betaln(*p)
    if isinstance(op, pm.Uniform):
        return {0: 1.0, 5: p[0], 6: p[1]}, -np.log(p[1] - p[0])
    return ({0: 1.0, 2: -2.0, 3: 1.0}, 0.0) if isinstance(op, UniformOddsRV) else None


def _lengths(rv: Variable, branches: int) -> tuple[NDArray, float] | None:
    if not isinstance(rv.owner.op, CompoundDirichletRV | pm.Exponential | pm.Gamma):
        return None
    if any(np.ptp(value) for value in _parameters(rv)):
        return None
    p = [float(value.flat[0]) for value in _parameters(rv)]
    shape = p[0] if len(p) == 2 else 1.0
    # Independent Gamma(c, b) lengths are the compound Dirichlet whose sum has the shape branches * c.
    alpha, beta, c = p[1:] if len(p) == 4 else (branches * shape, 1 / p[-1], shape)
    constant = alpha * math.log(beta) - gammaln(alpha) + gammaln(branches * c) - branches * gammaln(c)
    return np.array([alpha - branches * c, beta, c - 1]), constant


def read_priors(settings: Settings) -> Priors | None:
    """None if a prior is not among the `KNOWN`."""
    taxa, table = len(settings.alignment.taxa), np.zeros((len(settings.values), 8))
    if (lengths := _lengths(settings.variables["branch_length"], 2 * taxa - 3)) is None:
        return None
    constant = lengths[1] - log_topologies(taxa)
    for name, where in settings.free.items():
        rv = settings.variables[name]
        if (found := _entries(rv)) is None or isinstance(rv.owner.op, pm.Dirichlet) != (name in SIMPLEXES):
            return None
        simplex = 1 + (name == "frequencies") if name in SIMPLEXES else 0
        columns = {5: 1e-300, 6: 1e300, 7: simplex} | found[0]
        if name == "group_rates":  # kept unnormalised, so that a jump changes only the rates that it touches
            columns |= {1: 1.0, 7: 0}
        for column, value in columns.items():
            table[where, column] = np.ravel(value)
        constant += np.broadcast_to(np.ravel(found[1]), where.stop - where.start).sum()
    return Priors(Prior(lengths[0], table, settings.mixed), float(constant))


def given_grouping(priors: Priors, leaders: NDArray) -> Priors:
    """The priors of a mixed model held at one grouping, whose ``leaders``' rates are flat Dirichlet."""
    table = priors.tables.values.copy()
    table[:6] = 0
    table[leaders] = [1, 0, 0, 0, 0, 1e-300, 1e300, 1]
    constant = priors.constant + math.lgamma(len(leaders)) - math.lgamma(6)
    return Priors(Prior(priors.tables.lengths, table, False), constant)
