"""Tree moves as a PyMC step method."""

from typing import Any, ClassVar

import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import interpret, random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.mcmc.target import FIXED_LENGTHS
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.topology.distribution import TopologyRV, UnknownTree
from likebayes_pm.phylo.topology.tree_model import TreeModel, as_processes


class TreeStep(BlockedStep):
    """NNI and parsimony-guided SPR moves on a topology. ``pm.sample`` picks this step by itself.

    Each branch keeps its length and its place in ``branch_length``, so any prior on the lengths suits, and
    NUTS updates them. There are no heated chains; `sample` is much faster.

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
        found = [each.rv for each in likelihoods(model, UnknownTree) if each.topology is topology]
        if not found or set(users) != set(found):
            raise ModelError(
                f"TreeStep needs {topology.name} to be the topology of observed alignments, and to enter "
                "nothing else. Build the model with phylogeny and unknown_tree."
            )
        self.tree = TreeModel(model, topology)
        self.moves = moves or 6 * len(self.tree.taxa)
        outputs = [array for each in self.tree.likelihoods for array in each.process]
        self.inputs, self.outputs = model.value_vars, model.replace_rvs_by_values(outputs)
        self.evaluate: Any = None
        self.workspace: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Each process makes its own function and workspace, at its first step."""
        return vars(self) | {"evaluate": None, "workspace": None}

    def step(self, point: dict[str, NDArray]) -> tuple[dict[str, NDArray], list[dict[str, Any]]]:
        self.evaluate = self.evaluate or interpret(self.inputs, self.outputs)
        arrays, name = self.evaluate(*(point[value.name] for value in self.inputs)), self.vars[0].name
        workspace = self.workspace = self.workspace or self.tree.workspace()
        processes, lengths = zip(*self.tree.by_part(as_processes(arrays)), strict=True)
        workspace.set_tree(point[name], 0.0)
        for tree, own in zip(workspace.parts, lengths, strict=True):
            tree.lengths[: len(own)] = own
        workspace.set_processes(processes)
        _, accepted = move_tree(
            workspace.trees, workspace.parsimony, self.rng, FIXED_LENGTHS, 1.0, self.moves
        )
        parents, _ = workspace.get_tree(canonical=False)
        return point | {name: parents}, [{"topology_acceptance": accepted / self.moves}]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner_op, TopologyRV) else Competence.INCOMPATIBLE
