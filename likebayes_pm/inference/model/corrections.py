"""PyMC's distributions whose density leaves out its constant, or whose simulator is wrong or slow to compile.

Sampling a posterior needs neither the constant nor the simulator. The evidence, AIC, LOO and predictions do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import CARRV, ICARRV
from pytensor.graph import Apply, Variable
from pytensor.sparse import SparseTensorType
from pytensor.tensor.random.basic import DirichletRV
from scipy.sparse.csgraph import connected_components, laplacian

from likebayes_pm._backend.pymc_names import LKJCholeskyCovRV, dispatch_logprob
from likebayes_pm.core.conjugate import draw_dirichlet
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, rebuild

_LOG_TWO_PI = np.log(2 * np.pi)


class NormalisedCAR(CARRV):
    """``pm.CAR`` with the factor that PyMC drops: det(D)^(1/2) (2π)^(-n/2), for D the numbers of neighbours."""


class NormalisedICAR(ICARRV):
    """``pm.ICAR`` on a connected graph, which its soft sum-to-zero constraint makes a proper normal."""


class _DirichletInBulk(DirichletRV):
    """PyTensor's Dirichlet, without its loop in Python over every vector of a batch."""

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, alphas: np.ndarray, size: tuple[int, ...] | None) -> np.ndarray:
        if not (alphas > 0).all():
            return super().rng_fn(rng, alphas, size)
        shape = alphas.shape if size is None else (*size, alphas.shape[-1])
        return draw_dirichlet(rng, np.broadcast_to(alphas.astype(float), shape), 1)[0]


@dispatch_logprob.register(NormalisedCAR)
def _car_density(op: NormalisedCAR, values: Sequence[Variable], *inputs: Any, **_: Any) -> Variable:
    rng, size, mean, adjacency, alpha, tau, symmetric = inputs
    # PyMC sums tau over its last axis, which cannot be done for many draws at once if it has none.
    density = dispatch_logprob(
        pm.CAR.rv_op, values, rng, size, mean, adjacency, alpha, pt.atleast_1d(tau), symmetric
    )
    return density + (pt.log(_matrix(adjacency).sum(axis=1)) - _LOG_TWO_PI).sum() / 2


def _matrix(adjacency: Variable) -> Variable:
    """An adjacency matrix as a dense one without batch axes."""
    dense = adjacency.toarray() if isinstance(adjacency.type, SparseTensorType) else adjacency
    return dense.squeeze(tuple(range(dense.ndim - 2)))


@dispatch_logprob.register(NormalisedICAR)
def _icar_density(op: NormalisedICAR, values: Sequence[Variable], *inputs: Any, **options: Any) -> Variable:
    *_, adjacency, sigma, _ = inputs
    neighbours = current_values([adjacency])[0].astype(float)
    sites = len(neighbours)
    # Adding 1/n to every entry turns the Laplacian's one zero eigenvalue into 1 and leaves the others.
    log_determinant = np.linalg.slogdet(laplacian(neighbours) + 1 / sites)[1]
    constant = (log_determinant + np.log(sites)) / 2 - (sites - 1) * (pt.log(sigma) + _LOG_TWO_PI / 2)
    return dispatch_logprob(pm.ICAR.rv_op, values, *inputs) + constant


def icar_defect(variable: Variable) -> str | None:
    """Why ``variable`` is a ``pm.ICAR`` that cannot be normalised, with the way out; else None."""
    if not isinstance(variable.owner_op, ICARRV):
        return None
    adjacency, sigma, _ = variable.owner.op.dist_params(variable.owner)
    if is_random(sigma):
        return (
            "pm.ICAR's density leaves out a factor that depends on its sigma. Keep sigma=1 and multiply the "
            "variable by the scale instead."
        )
    if adjacency.ndim > 2 or connected_components(current_values([adjacency])[0])[0] > 1:
        return "pm.ICAR is proper only on one connected graph. Give each connected part its own variable."
    return None


def is_count_typed_as_real(variable: Variable) -> bool:
    """Whether this is a ``pm.Truncated`` geometric or discrete uniform, which PyMC takes to be continuous."""
    base = getattr(variable.owner_op, "base_rv_op", None)
    return variable.dtype.startswith("float") and getattr(base, "dtype", None) == "int64"


def with_constants(variables: Sequence[Variable]) -> list[Variable]:
    """Random variables like these, whose log densities include their normalising constants."""

    def change(node: Apply, inputs: list[Variable]) -> Variable | None:
        if type(node.op) is CARRV:
            return Apply(NormalisedCAR(), inputs, [output.type() for output in node.outputs]).out
        if type(node.op) is ICARRV and icar_defect(node.out) is None:
            return Apply(NormalisedICAR(), inputs, [output.type() for output in node.outputs]).out
        return None

    return rebuild(variables, change)


def with_simulators(variables: Sequence[Variable]) -> list[Variable]:
    """Expressions that draw from the distributions that ``variables`` describe."""

    def change(node: Apply, inputs: list[Variable]) -> Variable | None:
        if isinstance(node.op, CARRV):  # PyMC's draws have the square of the right covariance
            _, size, mean, adjacency, alpha, tau, _ = inputs
            adjacency = _matrix(adjacency)
            precision = tau.sum() * (pt.diag(adjacency.sum(axis=-1)) - alpha.sum() * adjacency)
            return pm.MvNormal.dist(mean, tau=precision, size=size)
        if type(node.op) is DirichletRV and node.out.ndim > 1:
            return Apply(
                _DirichletInBulk(dtype=node.out.dtype), inputs, [output.type() for output in node.outputs]
            ).out
        if isinstance(node.op, pm.LKJCorr.rv_type):
            _, size, order, eta = inputs
            batch = tuple(size) if node.out.ndim > 2 else ()
            return _correlation_factor(batch, order.sum(), eta.sum())
        if isinstance(node.op, LKJCholeskyCovRV):
            _, order, eta, sds = inputs
            factor = sds[..., None] * _correlation_factor(tuple(sds.shape)[:-1], order, eta)
            return factor[..., *pt.tril_indices(order)]
        return None

    return rebuild(variables, change)


def _correlation_factor(batch: tuple[Variable, ...], order: Variable, eta: Variable) -> Variable:
    """The Cholesky factor of an LKJ correlation matrix, by Bartlett's decomposition with unit rows."""
    below = pm.Normal.dist(size=(*batch, order, order)) * pt.tri(order, k=-1)
    squares = pm.ChiSquared.dist(2 * eta + order - 1 - pt.arange(order), size=(*batch, order))
    factor = below + pt.sqrt(squares)[..., None] * pt.eye(order)
    return factor / pt.sqrt((factor**2).sum(axis=-1, keepdims=True))
