"""Tree moves as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, interpret, random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.substitution.state_sets import Blocks
from likebayes_pm.phylo.topology.distributions import TopologyRV, UnknownTreeRV
from likebayes_pm.phylo.topology.half_edges import take_process
from likebayes_pm.phylo.topology.workspace import Bench, Patterns


class TreeStep(BlockedStep):
    """Interchanges and parsimony-guided regrafts of a topology. ``pm.sample`` picks this step by itself.

    Each branch keeps its length and its place in ``branch_length``, so any prior on the lengths suits, and
    NUTS updates them. There are no heated chains; `sample` is much faster where it knows the priors.

    Parameters
    ----------
    vars
        The topology variable, in a list.
    moves
        The proposals in each step; by default six for each taxon.
    """

    name = "tree_moves"
    default_blocked = False
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"topology_acceptance": (float, [])}

    def __init__(
        self, vars: Any, *, moves: int | None = None, model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = get_value_vars_from_user_vars(vars, model), get_random_generator(rng)
        topology = model.values_to_rvs[self.vars[0]]
        users = [
            v
            for v in (*model.basic_RVs, *model.potentials)
            if topology in random_parents(model, v.owner.inputs)
        ]
        found: Any = next((s for s in likelihoods(model) if [s.rv] == users), None)
        if (
            found is None
            or not isinstance(found.rv.owner.op, UnknownTreeRV)
            or found.free(found.inputs[5]) is None
        ):
            raise ModelError(
                f"TreeStep needs {topology.name} to be the topology of one observed alignment, and to enter "
                "nothing else. Build the model with phylogeny(alignment)."
            )
        self.blocks = Blocks.of(found.alignment) if found.alignment.own_states else None
        if self.blocks is None and current_values([found.inputs[6]])[0].any():
            raise ModelError("TreeStep cannot move a tree whose sites are in partitions. Give a tree.")
        self.patterns = Patterns.of(self.blocks.alignment if self.blocks else found.alignment)
        self.moves = moves or 6 * len(found.alignment.taxa)
        self.inputs, self.outputs = model.value_vars, model.replace_rvs_by_values(found.inputs[:5])
        self.live: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"live": None}

    def step(self, point: dict[str, NDArray]) -> tuple[dict[str, NDArray], list[dict[str, Any]]]:
        process = self.live[0] if self.live else interpret(self.inputs, self.outputs)
        matrix, roots, lengths, rates, weights = (
            np.array(array[0], float, order="C") for array in process(*(point[v.name] for v in self.inputs))
        )
        if self.blocks:
            matrix, roots = self.blocks.matrix, self.blocks.frequencies
        self.live = self.live or (process, Bench(self.patterns, len(rates)))
        bench, name = self.live[1], self.vars[0].name
        bench.place(point[name], lengths)
        bench.messages.rates[:] = rates
        take_process(bench.messages, matrix, roots, weights)
        accepted = move_tree(bench.messages, bench.guide, self.rng, np.empty(0), 1.0, self.moves)[1]
        return point | {name: bench.tree(canonical=False)[0]}, [
            {"topology_acceptance": accepted / self.moves}
        ]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner_op, TopologyRV) else Competence.INCOMPATIBLE


STEP_METHODS.append(TreeStep)
