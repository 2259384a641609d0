"""The distributions of a topology, and of an alignment on a topology that is itself a variable."""

import math
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.core.options import checked
from likebayes_pm.phylo.alignment_likelihood import PartitionedSites, constants
from likebayes_pm.phylo.ascertainment import constant_columns, log_variable
from likebayes_pm.phylo.process import Process, draw_sites, partition_of_sites
from likebayes_pm.phylo.pruning.ops import CurrentSchedule, SiteTerms
from likebayes_pm.phylo.topology.encoding import canonical, joins_and_validity, random_topology
from likebayes_pm.phylo.topology.parts import Part, make_part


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
    step_method = "likebayes_pm.phylo.mcmc.step:TreeStep"

    def make_node(self, *inputs: Any) -> Any:
        self._offer_step_method()
        return super().make_node(*inputs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._offer_step_method()

    def _offer_step_method(self) -> None:
        """``pm.sample`` chooses from one global list, so the step joins it when a topology is made or unpickled."""
        if (step := resolve_name(self.step_method)) not in STEP_METHODS:
            STEP_METHODS.append(step)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return (2 * dist_params[0].ravel()[0] - 3,)

    def simulate(self, rng: np.random.Generator, taxa: NDArray) -> NDArray:
        return random_topology(rng, int(taxa))

    def log_density(self, value: Variable, taxa: Variable) -> Variable:
        if value.ndim != 1:
            raise NotImplementedError("UniformTopology is one tree. Make a variable for each.")
        n = int(*constants(taxa))
        # Each topology has (n - 2)! vectors, one for each numbering of its internal nodes.
        _, valid = Joins()(value)
        return pt.switch(valid, np.float64(-log_topologies(n) - math.lgamma(n - 1)), -np.inf)

    def typical_value(self, rv: Variable, taxa: Variable) -> Variable:
        return pt.as_tensor(random_topology(np.random.default_rng(0), int(*constants(taxa))))


class UniformTopology(pm.Discrete):
    """The uniform distribution over the unrooted binary trees of ``taxa`` tips.

    A value gives the parent of each node but the root: the tips come first, and the root is node 2n - 3.
    """

    rv_op = TopologyRV()

    @classmethod
    def dist(cls, taxa: int, **kwargs: Any) -> Any:
        return super().dist([pt.constant(np.int64(taxa))], **kwargs)


class UnknownTreeRV(SimulatedRV):
    """Its inputs are a `Process`, the topology, the partition of each site, and two constants."""

    likelihood = "likebayes_pm.phylo.topology.routes:UnknownTreeRoutes"
    name = "unrooted_phylogenetic"
    signature = "(a,k,k),(b,k),(c,branch),(d,r),(e,r),(branch),(site),(code,k),()->(site,taxon)"
    dtype = "uint8"
    _print_name = ("UnrootedPhylogenetic", "\\operatorname{UnrootedPhylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, topology, parts, _, _ = dist_params
        return parts.shape[-1], (topology.shape[-1] + 3) // 2

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        *arrays, topology, parts, _, variable_only = parameters
        process, (parents, branches) = Process(*arrays), canonical(topology)
        process = process._replace(lengths=process.lengths[:, branches])
        return draw_sites(rng, process, parts, parents, bool(variable_only))

    def log_density(
        self,
        value: Variable,
        matrices: Variable,
        roots: Variable,
        lengths: Variable,
        rates: Variable,
        weights: Variable,
        topology: Variable,
        parts: Variable,
        meanings: Any,
        variable_only: Any,
    ) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("UnrootedPhylogenetic takes one alignment. Make a variable for each.")
        meanings, variable_only = constants(meanings, variable_only)
        joins, states, nothing = Joins()(topology)[0], meanings.shape[1], np.empty(0, np.int32)

        def prune(codes: Variable, rows: Variable) -> Variable:
            # A schedule without site repeats has the same length for every topology, so draws can be stacked.
            schedule = CurrentSchedule()(
                codes, rows, codes, rows, nothing, meanings, joins, 2**16 // states, np.array(False)
            )
            return SiteTerms(states <= 4)(schedule, matrices, roots, lengths, rates, weights)

        if not variable_only:
            return prune(value, parts)
        unvarying = prune(*constant_columns(parts, value.shape[1], states))
        return prune(value, parts) - log_variable(unvarying, states)[parts]


class UnrootedPhylogenetic(pm.Discrete):
    """`Phylogenetic` for a reversible model on a ``topology`` that is a `UniformTopology` variable."""

    rv_op = UnknownTreeRV()

    @classmethod
    @checked
    def dist(
        cls,
        topology: Any,
        rate_matrix: Any,
        frequencies: Any,
        branch_length: Any,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        *,
        sites: Any,
        meanings: Any,
        variable_only: bool = False,
        **kwargs: Any,
    ) -> Any:
        process = Process(rate_matrix, frequencies, branch_length, rates, weights).as_tensors(meanings)
        topology, meanings = pt.as_tensor(topology).astype("int64"), pt.constant(np.array(meanings, np.uint8))
        flag = pt.constant(np.int8(variable_only))
        return super().dist([*process, topology, partition_of_sites(sites), meanings, flag], **kwargs)


class UnknownTree(PartitionedSites):
    """An observed `UnrootedPhylogenetic` variable."""

    @property
    def topology(self) -> Variable | None:
        """The free variable, or None if the topology has been fixed."""
        return self.free(self.parameters.topology)

    @property
    def tree_name(self) -> str:
        """The prefix of the tree's variables, which another call than this alignment's may have made."""
        return self.factory_name if self.topology is None else self.topology.name.rpartition("::")[0]

    @property
    def free_lengths(self) -> Variable | None:
        """The free variable that is the tree's branch lengths, if there is one."""
        named = self.model.named_vars.get(f"{self.tree_name}::branch_length".removeprefix("::"))
        return self.free(self.parameters.lengths if named is None else named)

    def divided(self, number: int, categories: int) -> list[Part]:
        """The parts of this alignment, the ``number``-th on its tree, whose process has so many categories."""
        alignment, names = self.alignment, self.labels("partition") or [self.factory_name]
        widths, sets = np.array([categories]), np.ones((1, len(alignment.states)))
        if self.named("partition_categories") in self.model.named_vars:  # the others have a weight of 0
            [widths] = current_values([self.model[self.named("partition_categories")]])
        if alignment.own_states:
            [sets] = current_values([self.model[self.named("state_set_frequencies")]])
        order = np.argsort(self.parts, kind="stable")
        rows, starts = np.unique(self.parts[order], return_index=True)
        return [
            make_part(
                alignment,
                sites,
                np.flatnonzero(sets[row // len(names) % len(sets)]),
                int(widths[row % len(widths)]),
                variable_only=self.variable_only,
                name=str(names[row % len(names)]),
                likelihood=number,
                row=row,
            )
            for row, sites in zip(rows.tolist(), np.split(order, starts[1:]), strict=True)
        ]
