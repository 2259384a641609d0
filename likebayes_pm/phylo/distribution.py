"""The random variable of an alignment on a known tree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.phylo.pruning.ops import SiteTerms, symbolic_plan
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.simulation import Process, draw_sites


class Structure(NamedTuple):
    """The constant inputs of `PhylogeneticRV`."""

    parents: NDArray
    meanings: NDArray
    reversible: NDArray
    variable_only: NDArray

    @classmethod
    def of(cls, parameters: Sequence[Variable]) -> "Structure":
        return cls(*current_values([unwrap(parameter) for parameter in parameters[-4:]]))

    def joins(self) -> NDArray:
        return joins_of(self.parents, reroot=bool(self.reversible))[0]


class PhylogeneticRV(SimulatedRV):
    """Its inputs are a `Process`, the partition of each site, and a `Structure`."""

    likelihood = "likebayes_pm.phylo.likelihood:KnownTree"
    name = "phylogenetic"
    signature = "(a,k,k),(b,k),(c,branch),(d,r),(e,r),(site),(branch),(code,k),(),()->(site,taxon)"
    dtype = "uint8"
    _print_name = ("Phylogenetic", "\\operatorname{Phylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        sites = dist_params[5].shape[-1] if param_shapes is None else param_shapes[5][-1]
        return sites, dist_params[6].min().astype("int64")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        parts, parents, _, _, variable_only = parameters[5:]
        return draw_sites(rng, Process(*parameters[:5]), parts, parents, bool(variable_only))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        if value.ndim != 2:
            raise NotImplementedError("Phylogenetic takes one alignment. Make a variable for each.")
        process, parts, structure = parameters[:5], parameters[5], Structure.of(parameters)
        meanings, joins, states = structure.meanings, structure.joins(), structure.meanings.shape[1]
        prune = SiteTerms(states <= 4)
        terms = prune(symbolic_plan(value, parts, meanings, joins), *process)
        if not structure.variable_only:
            return terms
        # Lewis (2001): divide by the probability that a site of this partition is not constant.
        count = parts.max() + 1
        which = pt.arange(count * states)
        constant = pt.tile((which % states).astype("uint8")[:, None], (1, int(structure.parents.min())))
        plan = symbolic_plan(constant, (which // states).astype("int32"), meanings, joins)
        unvarying = pt.exp(prune(plan, *process)).reshape((count, states)).sum(axis=1)
        return terms - pt.log(pt.maximum(1 - unvarying, 1e-15))[parts]


def with_group_axis(*process: Any) -> list[Variable]:
    """The parameters of a `Process` as tensors of floats, each with its first axis."""
    tensors = [
        value if isinstance(value, Variable) else pt.as_tensor(np.asarray(value, float)) for value in process
    ]
    return [pt.atleast_Nd(t.astype("float64"), n=n) for t, n in zip(tensors, (3, 2, 2, 2, 2), strict=True)]
