"""The random variable of an alignment whose sites follow a hidden Markov chain of trees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.markov.forward.hidden_chain import simulate_path
from likebayes_pm.markov.forward.ops import forward_terms
from likebayes_pm.phylo.pruning.ops import PatternTerms, symbolic_plan
from likebayes_pm.phylo.pruning.schedule import HEADER
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.simulation import Process, draw_sites


class Forest(NamedTuple):
    """The constant inputs of `PhyloHMMRV`. The first two are state by branch, padded with -1."""

    parents: NDArray
    branches: NDArray
    """Which of the branch lengths each branch takes; -1 also stands for a length of zero."""
    meanings: NDArray
    reversible: NDArray

    @classmethod
    def of(cls, parameters: Sequence[Variable]) -> "Forest":
        return cls(*current_values([unwrap(parameter) for parameter in parameters[-4:]]))

    def tree(self, state: int) -> tuple[NDArray, NDArray]:
        used = self.parents[state] >= 0
        return self.parents[state, used], self.branches[state, used]

    def joins(self, state: int) -> NDArray:
        parents, branches = self.tree(state)
        joins, _ = joins_of(parents, reroot=bool(self.reversible))
        joins[:, 2] = np.append(branches, -1)[joins[:, 2]]
        joins[-1, 2] = self.branches.max()  # the root has no branch, so its place can say how many there are
        return joins


def emissions(value: Variable, process: Sequence[Variable], forest: Forest) -> tuple[Variable, Variable]:
    """The log-likelihood of each distinct column in each state, and which column each site shows."""
    sites, prune = value.shape[0], PatternTerms(forest.meanings.shape[1] <= 4)
    plans = [
        symbolic_plan(value, pt.full((sites,), state, "int32"), forest.meanings, forest.joins(state))
        for state in range(len(forest.parents))
    ]
    rows = pt.specify_shape(plans[0][HEADER : HEADER + sites], (sites,))
    return pt.stack([prune(plan, *process) for plan in plans], axis=1), rows


class PhyloHMMRV(SimulatedRV):
    """Its inputs are a `Process` over states, the chain, the number of sites, and a `Forest`."""

    likelihood = "likebayes_pm.phylo.hmm.likelihood:HiddenTrees"
    name = "phylo_hmm"
    signature = "(a,k,k),(b,k),(c,l),(d,r),(e,r),(s),(s,s),(),(s,n),(s,n),(code,k),()->(site,taxon)"
    dtype = "uint8"
    _print_name = ("PhyloHMM", "\\operatorname{PhyloHMM}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        parents = dist_params[8]
        return dist_params[7].ravel()[0], pt.where(parents < 0, 2**31 - 1, parents).min().astype("int64")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        process, (initial, transition, sites), forest = (
            Process(*parameters[:5]),
            parameters[5:8],
            Forest(*parameters[8:]),
        )
        path = simulate_path(rng, initial, transition, np.where(np.arange(int(sites)) == 0, -1, 0))
        out = np.empty((len(path), forest.tree(0)[0].min()), np.uint8)
        for state in np.unique(path):
            own, (parents, branches) = process.part(state), forest.tree(state)
            own = own._replace(lengths=np.append(own.lengths, 0.0)[None, branches])
            out[path == state] = draw_sites(rng, own, np.zeros((path == state).sum(), int), parents)
        return out

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("PhyloHMM takes one alignment. Make a variable for each.")
        forest = Forest.of(parameters)
        table, rows = emissions(value, parameters[:5], forest)
        return forward_terms(parameters[5], parameters[6], table, rows, states=len(forest.parents))
