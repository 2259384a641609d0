"""The distribution of an alignment whose sites follow a hidden Markov chain of trees."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import checked
from likebayes_pm.core.protocols import NewData
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.markov.chain import Chain, ChainLikelihood
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, mean_chain, simulate_path
from likebayes_pm.markov.forward.ops import as_leave_one_out, forward_terms
from likebayes_pm.markov.segments import DecodedPath, SegmentedStates, StepPlaces
from likebayes_pm.phylo.alignment_likelihood import AlignmentLikelihood, constants
from likebayes_pm.phylo.process import Process, draw_sites
from likebayes_pm.phylo.pruning.ops import PatternTerms, symbolic_schedule
from likebayes_pm.phylo.pruning.schedule import HEADER
from likebayes_pm.phylo.pruning.traversal import joins_of

DRAWS = 100


class StateTrees(NamedTuple):
    """The constant inputs of `PhyloHMMRV`. The first two are state by branch, padded with -1."""

    parents: NDArray
    branches: NDArray
    """Which of the branch lengths each branch takes; -1 also stands for a length of zero."""
    meanings: NDArray
    reversible: NDArray

    def tree(self, state: int) -> tuple[NDArray, NDArray]:
        used = self.parents[state] >= 0
        return self.parents[state, used], self.branches[state, used]

    def joins(self, state: int) -> NDArray:
        parents, branches = self.tree(state)
        joins, _ = joins_of(parents, reroot=bool(self.reversible))
        joins[:, 2] = np.append(branches, -1)[joins[:, 2]]
        joins[-1, 2] = self.branches.max()  # the root has no branch, so its place can say how many there are
        return joins


def emissions(value: Variable, process: Process, trees: StateTrees) -> tuple[Variable, Variable]:
    """The log-likelihood of each distinct column in each state, and which column each site shows."""
    sites, prune = value.shape[0], PatternTerms(trees.meanings.shape[1] <= 4)
    schedules = [
        symbolic_schedule(value, pt.full((sites,), state, "int32"), trees.meanings, trees.joins(state))
        for state in range(len(trees.parents))
    ]
    rows = pt.specify_shape(schedules[0][HEADER : HEADER + sites], (sites,))
    return pt.stack([prune(schedule, *process) for schedule in schedules], axis=1), rows


class PhyloHMMRV(SimulatedRV):
    """Its inputs are a `Process` over states, the chain, the number of sites, and a `StateTrees`."""

    likelihood = "likebayes_pm.phylo.hmm.routes:HiddenTreesRoutes"
    name = "phylo_hmm"
    signature = "(a,k,k),(b,k),(c,l),(d,r),(e,r),(s),(s,s),(),(s,n),(s,n),(code,k),()->(site,taxon)"
    dtype = "uint8"
    _print_name = ("PhyloHMM", "\\operatorname{PhyloHMM}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, sites, parents, _, _, _ = dist_params
        return sites.ravel()[0], pt.where(parents < 0, 2**31 - 1, parents).min().astype("int64")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        *arrays, initial, transition, sites, parents, branches, meanings, reversible = parameters
        process, trees = Process(*arrays), StateTrees(parents, branches, meanings, reversible)
        path = simulate_path(rng, initial, transition, np.where(np.arange(int(sites)) == 0, -1, 0))
        out = np.empty((len(path), trees.tree(0)[0].min()), np.uint8)
        for state in np.unique(path):
            own, (parents, branches) = process.part(state), trees.tree(state)
            own = own._replace(lengths=np.append(own.lengths, 0.0)[None, branches])
            out[path == state] = draw_sites(rng, own, np.zeros((path == state).sum(), int), parents)
        return out

    def log_density(
        self,
        value: Variable,
        matrices: Variable,
        roots: Variable,
        lengths: Variable,
        rates: Variable,
        weights: Variable,
        initial: Variable,
        transition: Variable,
        sites: Variable,
        *trees: Variable,
    ) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("PhyloHMM takes one alignment. Make a variable for each.")
        state_trees = StateTrees(*constants(*trees))
        table, rows = emissions(value, Process(matrices, roots, lengths, rates, weights), state_trees)
        return forward_terms(initial, transition, table, rows, states=len(state_trees.parents))


class PhyloHMM(pm.Discrete):
    """An alignment in which a hidden Markov chain along the sites picks the tree and model of each.

    The states are summed out, and the density has one term a site: its log probability given those before.
    Arguments not listed here are those of `Phylogenetic`, with states in the place of partitions.

    Parameters
    ----------
    trees : sequence of Tree
        One for each state, all with the same tips in the same order.
    initial : (state,)
    transition : (state, state)
        From row to column.
    branches : sequence of integer arrays, optional
        For each tree, the entry of ``branch_length`` that each branch takes. By default its own number.
    sites : int
    """

    rv_op = PhyloHMMRV()

    @classmethod
    @checked
    def dist(
        cls,
        trees: Sequence[Any],
        initial: Any,
        transition: Any,
        rate_matrix: Any,
        frequencies: Any,
        branch_length: Any,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        *,
        sites: Any,
        meanings: NDArray,
        branches: Sequence[NDArray] | None = None,
        reversible: bool = False,
        **kwargs: Any,
    ) -> Any:
        trees = [as_tree(tree) for tree in trees]
        if len({tree.taxa for tree in trees}) != 1:
            raise InputError(
                "The trees differ in their tips or in their order. Use tree.select(taxa) on each."
            )
        padded = np.full((2, len(trees), max(len(tree.parents) for tree in trees)), -1, np.int32)
        for state, tree in enumerate(trees):
            count = len(tree.parents)
            padded[:, state, :count] = tree.parents, np.arange(count) if branches is None else branches[state]
        process = Process(rate_matrix, frequencies, branch_length, rates, weights).as_tensors(meanings)
        chain = [pt.as_tensor(initial).astype("float64"), pt.as_tensor(transition).astype("float64")]
        structure = map(pt.constant, (*padded, np.asarray(meanings, np.uint8), np.array(reversible, np.int8)))
        return super().dist([*process, *chain, pt.as_tensor(sites).astype("int64"), *structure], **kwargs)


class HiddenTrees(AlignmentLikelihood, SegmentedStates, ChainLikelihood):
    """An observed `PhyloHMM` variable."""

    independent = False

    @cached_property
    def trees(self) -> StateTrees:
        return StateTrees(*constants(*self.parameters.trees))

    @cached_property
    def meanings(self) -> NDArray:
        return self.trees.meanings

    @property
    def states(self) -> list[Any]:
        return self.labels("state") or list(range(len(self.trees.parents)))

    def reference(self) -> tuple[str, NDArray]:
        """The name of the reference, and each site's position on it or -1."""
        stored = self.model.named_vars.get(self.named("position"))
        if stored is not None and len(positions := current_values([stored])[0]) == len(self.value):
            return self.model.coords[self.named("chrom")][0], positions
        return "alignment", np.arange(len(self.value))

    def hidden_states(self) -> int:
        return len(self.trees.parents)

    def state_dims(self) -> tuple[str, ...]:
        # States that differ in their rates or branches keep their labels, whatever the priors are.
        has_rates = self.named("relative_rate") in self.model.named_vars
        fixed = has_rates or np.ptp(self.trees.branches, axis=0).any()
        return () if fixed else (self.named("state"), self.named("next_state"))

    def pointwise(self) -> Variable:
        return as_leave_one_out(self.rv.owner.op.log_density(self.observed, *self.inputs))

    def new_data(self, data: Any, **more: Any) -> NewData:
        other = self.read(data)
        new = super().new_data(other, **more)
        if self.named("position") not in self.model.named_vars:
            return new
        other = other.placed(self.alignment.taxa[0]) if other.positions is None else other
        values = {**new.values, self.named("position"): np.asarray(other.positions)}
        return NewData(values, {**new.coords, self.named("chrom"): [other.chrom]})

    def chains(self, result: Any, draws: int) -> list[HiddenChain]:
        """The chain and its emissions at each of at most ``draws`` draws."""
        table, rows = emissions(self.observed, self.process, self.trees)
        variables = [self.parameters.initial, self.parameters.transition, table]
        each = self.by_draw(result, variables, whole_number(draws, "draws"))
        [rows] = current_values([rows])
        moves = np.where(np.arange(len(rows)) == 0, -1, 0).astype(np.int32)
        return [HiddenChain(initial, transition, logs, rows, moves) for initial, transition, logs in each]

    def step_places(self) -> StepPlaces:
        chrom, positions = self.reference()
        return StepPlaces(
            np.zeros(1, int), {"chrom": [chrom]}, positions, positions + 1, placed=positions >= 0
        )

    def decoded_path(self, result: Any, draws: int | None) -> DecodedPath:
        chains = self.chains(result, DRAWS if draws is None else draws)
        return DecodedPath(
            self.states, mean_chain(chains).viterbi()[0], (chain.smoothed() for chain in chains)
        )

    def state_probabilities(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """P(state | the whole alignment) at each site, averaged over ``draws`` draws of a posterior."""
        chains = self.chains(result, draws)
        table = sum(chain.smoothed() for chain in chains) / len(chains)
        return xr.DataArray(
            table, {"site": self.site_labels(), "state": self.states}, name="state_probability"
        )

    def viterbi(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """The most probable path; under a posterior, the one with the greatest expected log probability."""
        path, log_joint = mean_chain(self.chains(result, draws)).viterbi()
        labels, attrs = np.array(self.states)[path], {"log_joint": log_joint}
        return xr.DataArray(labels, {"site": self.site_labels()}, name="viterbi_path", attrs=attrs)

    def chain(self, result: Any) -> Chain:
        initial, transition = self.at(result, [self.parameters.initial, self.parameters.transition])
        return Chain.from_draws(initial, transition, self.states, result)


def hidden_trees(model: pm.Model, name: str | None = None) -> HiddenTrees:
    return find_likelihood(model, HiddenTrees, name, "alignment from phylo_hmm")
