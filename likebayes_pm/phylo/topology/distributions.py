"""The distributions of a topology, and of an alignment on a topology that is itself a variable."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.phylo.pruning.ops import CurrentPlan, SiteTerms
from likebayes_pm.phylo.simulation import Process, draw_sites
from likebayes_pm.phylo.topology.encoding import canonical, joins_and_validity, random_topology


def log_topologies(taxa: int) -> float:
    """The log of (2n - 5)!!, the number of unrooted binary trees."""
    return math.fsum(map(math.log, range(3, 2 * taxa - 4, 2)))


class Joins(KernelOp):
    signature = "i8(branch)->i4(join,3),b1()"
    kernels = Kernels(joins_and_validity)


class TopologyRV(SimulatedRV):
    name = "uniform_topology"
    signature = "()->(branch)"
    dtype = "int64"
    _print_name = ("UniformTopology", "\\operatorname{UniformTopology}")
    parameter_names = "taxa"

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return (2 * dist_params[0].ravel()[0] - 3,)

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        return random_topology(rng, int(parameters[0]))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        if value.ndim != 1:
            raise NotImplementedError("UniformTopology is one tree. Make a variable for each.")
        taxa = int(current_values(parameters)[0])
        # Each topology has (n - 2)! vectors, one for each numbering of its inner nodes.
        return pt.switch(
            Joins()(value)[1], np.float64(-log_topologies(taxa) - math.lgamma(taxa - 1)), -np.inf
        )

    def typical_value(self, rv: Variable, *parameters: Variable) -> Variable:
        return pt.as_tensor(random_topology(np.random.default_rng(0), int(current_values(parameters)[0])))


class UniformTopology(pm.Discrete):
    """The uniform distribution over the unrooted binary trees of ``taxa`` tips.

    A value gives the parent of each node but the root: the tips come first, and the root is node 2n - 3.
    """

    rv_op = TopologyRV()

    @classmethod
    def dist(cls, taxa: int, **kwargs: Any) -> Any:
        return super().dist([pt.constant(np.int64(taxa))], **kwargs)


class UnknownTreeRV(SimulatedRV):
    """Its inputs are a `Process`, the topology, the partition of each site and the meanings of the codes."""

    likelihood = "likebayes_pm.phylo.topology_routes:UnknownTree"
    name = "unrooted_phylogenetic"
    signature = "(a,k,k),(b,k),(c,branch),(d,r),(e,r),(branch),(site),(code,k)->(site,taxon)"
    dtype = "uint8"
    _print_name = ("UnrootedPhylogenetic", "\\operatorname{UnrootedPhylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        shapes = [parameter.shape for parameter in dist_params] if param_shapes is None else param_shapes
        return shapes[6][-1], (shapes[5][-1] + 3) // 2

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        process, (parents, branches) = Process(*parameters[:5]), canonical(parameters[5])
        process = process._replace(lengths=process.lengths[:, branches])
        return draw_sites(rng, process, parameters[6], parents)

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("UnrootedPhylogenetic takes one alignment. Make a variable for each.")
        [meanings] = current_values([unwrap(parameters[7])])
        parts, nothing = parameters[6], np.empty(0, np.int32)
        # A plan that shares no messages has the same length for every topology, so draws can be stacked.
        joins, rows = Joins()(parameters[5])[0], 2**16 // meanings.shape[1]
        plan = CurrentPlan()(value, parts, value, parts, nothing, meanings, joins, rows, np.array(False))
        return SiteTerms(meanings.shape[1] <= 4)(plan, *parameters[:5])
