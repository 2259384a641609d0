"""The distribution of the rows of a discrete network."""

from collections.abc import Sequence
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
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.networks import discrete_kernels
from likebayes_pm.networks.families import MISSING
from likebayes_pm.networks.gaps import find_gaps
from likebayes_pm.networks.graphs import Graph, as_parents
from likebayes_pm.networks.layout import Layout


class FindGaps(KernelOp):
    """Depends on the data alone, so the routes compute it once; being in the graph, it cannot go stale."""

    signature = "i4(r,n),i8(n,w),i8(n),i8(m)->f8(p),i8(c,2),i8(g,4),i8(l,2)"
    kernels = Kernels(find_gaps)


class NetworkTerms(LikelihoodOp):
    signature = "i4(r,n),f8(p),i8(n,w),i8(n),f8(p),i8(c,2),i8(g,4),i8(l,2)->f8(r)"
    differentiable = (1,)
    kernels = Kernels(
        discrete_kernels.row_terms,
        pullback=discrete_kernels.weighted_gradient,
        total=discrete_kernels.total,
        gradient=discrete_kernels.total_and_gradient,
    )


class NetworkRowsRV(SimulatedRV):
    likelihood = "likebayes_pm.networks.discrete_shortcuts:DiscreteShortcuts"
    name = "network_rows"
    signature = "(p),(n,w),(n),(m),(r,n)->(r,n)"
    dtype = "int32"
    _print_name = ("NetworkRows", "\\operatorname{NetworkRows}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        theta, families, sizes, _, seen = parameters
        nodes = [str(node) for node in range(len(sizes))]
        layout = Layout.from_families(families, nodes, [tuple(range(size)) for size in sizes])
        return np.where(seen, layout.simulate(theta, len(seen), rng), MISSING)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        theta, families, sizes, order, _ = parameters
        return NetworkTerms()(value, theta, families, sizes, *FindGaps()(value, families, sizes, order))


class NetworkRows(pm.Discrete):
    r"""Independent rows from a discrete Bayesian network, with one density term a row.

    .. math:: P(x) = \sum_{\text{missing}} \prod_i \theta_i(x_i \mid x_{\mathrm{pa}(i)})

    A value is row by node and holds each state's position, or -1 for a missing cell.

    Parameters
    ----------
    tables
        :math:`\theta`: one for each node, with an axis for each of its parents and then one for itself.
    graph
        A mapping from each node, in the order of ``tables`` and of the columns, to its parents.
    seen : (row, node) array
        Which cells a simulation reveals.
    """

    rv_op = NetworkRowsRV()

    @classmethod
    def dist(cls, tables: Sequence[Any], graph: Graph | Layout, seen: Any, **kwargs: Any) -> Variable:
        tensors = [pt.as_tensor(table).astype("float64") for table in tables]
        layout = graph if isinstance(graph, Layout) else _layout(tensors, graph)
        theta = pt.concatenate([table.ravel() for table in tensors])
        structure = layout.families, layout.sizes, layout.order, seen
        return super().dist([theta, *map(pt.as_tensor, structure)], **kwargs)


def _layout(tables: Sequence[Variable], graph: Graph) -> Layout:
    parents, shapes = as_parents(graph), [shape_of(table) for table in tables]
    if len(shapes) != len(parents) or not all(shapes):
        raise InputError(f"There are {len(shapes)} tables for {len(parents)} nodes. Give one array for each.")
    layout = Layout(parents, {n: tuple(range(s[-1])) for n, s in zip(parents, shapes, strict=True)})
    for (node, wanted), shape in zip(layout.shapes.items(), shapes, strict=True):
        if shape != wanted:
            raise InputError(f"The table of {node!r} has shape {shape}. Give shape {wanted}.")
    return layout
