"""The distribution of the rows of a linear Gaussian network."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.core.likelihood_ops import LikelihoodOp
from likebayes_pm.core.ops import Kernels
from likebayes_pm.networks import gaussian_kernels
from likebayes_pm.networks.graphs import as_parents
from likebayes_pm.networks.linear import simulate_rows


class GaussianNetworkTerms(LikelihoodOp):
    signature = "f8(r,n),f8(n),f8(e),f8(n),i8(e,2)->f8(r)"
    differentiable = (1, 2, 3)
    kernels = Kernels(
        gaussian_kernels.row_terms,
        pullback=gaussian_kernels.weighted_gradient,
        total=gaussian_kernels.total,
        gradient=gaussian_kernels.total_and_gradient,
    )


class GaussianNetworkRowsRV(SimulatedRV):
    likelihood = "likebayes_pm.networks.gaussian_shortcuts:GaussianShortcuts"
    name = "gaussian_network_rows"
    signature = "(n),(e),(n),(e,k),(r,n)->(r,n)"
    dtype = "float64"
    _print_name = ("GaussianNetworkRows", "\\operatorname{GaussianNetworkRows}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        intercept, weight, sd, edges, seen = parameters
        return np.where(seen, simulate_rows(rng, intercept, weight, sd, edges, len(seen)), np.nan)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        return GaussianNetworkTerms()(value, *parameters[:4])


class GaussianNetworkRows(pm.Continuous):
    r"""Independent rows from a linear Gaussian network, with one density term a row.

    .. math:: x_i \sim N\Big(\nu_i + \sum_{j \to i} w_{ji} x_j, \sigma_i^2\Big)

    A value is row by node. Cells that are NaN are integrated out.

    Parameters
    ----------
    intercept, sd : (node,) arrays
        :math:`\nu` and :math:`\sigma`.
    weight : (edge,) array
        :math:`w`.
    edges : (edge, 2) array
        The columns of each edge's parent and child.
    seen : (row, node) array
        Which cells a simulation reveals.
    """

    rv_op = GaussianNetworkRowsRV()

    @classmethod
    def dist(cls, intercept: Any, weight: Any, sd: Any, edges: Any, seen: Any, **kwargs: Any) -> Variable:
        edges, seen = np.asarray(edges, np.int64).reshape(-1, 2), pt.as_tensor(seen)
        as_parents(edges.tolist())
        nodes = shape_of(seen)[-1]
        if ((edges < 0) | (edges >= nodes)).any() or len(np.unique(edges, axis=0)) < len(edges):
            raise InputError(
                f"edges is {edges.tolist()}. Give distinct pairs of columns from 0 to {nodes - 1}."
            )
        numbers = [pt.as_tensor(value).astype("float64") for value in (intercept, weight, sd)]
        return super().dist([*numbers, pt.as_tensor(edges), seen], **kwargs)
