"""Tree moves as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, interpret, random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.substitution.state_sets import Blocks
from likebayes_pm.phylo.topology.distribution import TopologyRV, UnknownTree
from likebayes_pm.phylo.topology.half_edges import set_rate_matrix
from likebayes_pm.phylo.topology.parts import parts_of
from likebayes_pm.phylo.topology.workspace import TreeWorkspace


class TreeStep(BlockedStep):
    """NNI and parsimony-guided SPR moves on a topology. ``pm.sample`` picks this step by itself.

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
        terms = (*model.basic_RVs, *model.potentials)
        users = [term for term in terms if topology in random_parents(model, term.owner.inputs)]
        found = next((each for each in likelihoods(model, UnknownTree) if [each.rv] == users), None)
        if found is None or found.topology is None:
            raise ModelError(
                f"TreeStep needs {topology.name} to be the topology of one observed alignment, and to enter "
                "nothing else. Build the model with phylogeny(alignment)."
            )
        self.blocks = Blocks.of(found.alignment) if found.alignment.own_states else None
        if self.blocks is None and current_values([found.parameters.parts])[0].any():
            raise ModelError("TreeStep cannot move a tree whose sites are in partitions. Give a tree.")
        self.alignment = self.blocks.alignment if self.blocks else found.alignment
        self.moves = moves or 6 * len(found.alignment.taxa)
        self.inputs, self.outputs = model.value_vars, model.replace_rvs_by_values(list(found.process))
        self.evaluate: Any = None
        self.workspace: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Each process makes its own function and workspace, at its first step."""
        return vars(self) | {"evaluate": None, "workspace": None}

    def step(self, point: dict[str, NDArray]) -> tuple[dict[str, NDArray], list[dict[str, Any]]]:
        self.evaluate = self.evaluate or interpret(self.inputs, self.outputs)
        process = self.evaluate(*(point[value.name] for value in self.inputs))
        matrix, roots, lengths, rates, weights = (np.array(array[0], float, order="C") for array in process)
        if self.blocks:
            matrix, roots = self.blocks.matrix, self.blocks.frequencies
        self.workspace = self.workspace or TreeWorkspace(parts_of(self.alignment, len(rates)))
        tree, parsimony, name = self.workspace.parts[0], self.workspace.parsimony, self.vars[0].name
        self.workspace.set_tree(point[name], lengths)
        tree.rates[:] = rates
        set_rate_matrix(tree, matrix, roots, weights)
        _, accepted = move_tree(tree, parsimony, self.rng, np.empty(0), 1.0, self.moves)
        parents, _ = self.workspace.get_tree(canonical=False)
        return point | {name: parents}, [{"topology_acceptance": accepted / self.moves}]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner_op, TopologyRV) else Competence.INCOMPATIBLE
