"""Hands `fit_ml`, `sample` and `evidence` on an unknown tree to the search and the sampler."""

from collections.abc import Callable
from functools import partial
from typing import Any

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import OwnRoutes
from likebayes_pm.phylo.mcmc.evidence import tree_evidence
from likebayes_pm.phylo.mcmc.sampling import sample_trees, sample_with_pymc
from likebayes_pm.phylo.search.fit import fit_unknown_tree
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.tree_model import TreeModel
from likebayes_pm.phylo.tree_outputs import TreeOutputs


def _without_method(run: Callable[..., Any], method: str = "auto", **options: Any) -> Any:
    if method != "auto":
        raise InputError(f"method={method!r} cannot move between topologies. Leave it out, or give a tree.")
    return run(**options)


class UnknownTreeRoutes(TreeOutputs, OwnRoutes):
    @property
    def _is_only_tree(self) -> bool:
        """Whether this is the model's one unknown topology, and enters nothing but its alignments."""
        model, alignments = self.model, likelihoods(self.model, UnknownTree)
        others = {*model.basic_RVs, *model.potentials} - {each.rv for each in alignments}
        inputs = [v for term in others if term.owner is not None for v in term.owner.inputs]
        inputs += [v for each in alignments for v in each.process]
        topologies = {each.topology for each in alignments} - {None}
        return topologies == {self.topology} and self.topology not in random_parents(model, inputs)

    def own_route(self, route: str) -> Callable[..., Any] | None:
        if self.topology is None:
            return None
        if route == "fit_ml":
            return partial(_without_method, partial(fit_unknown_tree, self))
        if route == "sample" and self._is_only_tree:
            return partial(_without_method, lambda **options: sample_trees(TreeModel(self.model), **options))
        if route == "sample":
            return partial(_without_method, partial(sample_with_pymc, self.model))
        if self._is_only_tree:
            return lambda **options: tree_evidence(TreeModel(self.model), **options)
        raise ModelError(
            "The evidence over topologies needs one unknown tree, whose topology enters nothing but its "
            "alignments. Give each tree a model of its own, or give the trees."
        )

    def saves_chains(self) -> bool:
        return self._is_only_tree
