"""Hands `fit_ml`, `sample` and `evidence` on an unknown tree to the search and the sampler; and the report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Figures, OwnRoutes
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.phylo.mcmc.evidence import tree_evidence
from likebayes_pm.phylo.mcmc.sampling import sample_trees, sample_with_pymc
from likebayes_pm.phylo.mcmc.summaries import (
    consensus_tree,
    split_diagnostics,
    substitution_probabilities,
    write_consensus_tree,
    write_sampled_trees,
)
from likebayes_pm.phylo.search.fit import TreeFit, fit_unknown_tree
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.tree_model import TreeModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _write_ml_tree(analysis: Any, path: Path) -> None:
    """An empty file, if the search was refused; the report says why."""
    if analysis.fit is None:
        path.touch()
    else:
        write_tree(analysis.fit.tree, path, overwrite=True)


def _without_method(run: Callable[..., Any], method: str = "auto", **options: Any) -> Any:
    if method != "auto":
        raise InputError(f"method={method!r} cannot move between topologies. Leave it out, or give a tree.")
    return run(**options)


class UnknownTreeRoutes(UnknownTree, OwnRoutes, Figures):
    @property
    def jumping(self) -> bool:
        jumps = (self.model.named_vars.get(self.named(name)) for name in ("rate_grouping", "gamma_rates"))
        return all(variable in self.model.free_RVs for variable in jumps)

    @property
    def _is_only_tree(self) -> bool:
        """Whether this is the model's one unknown topology, and enters nothing but its alignments."""
        model, alignments = self.model, likelihoods(self.model, UnknownTree)
        others = {*model.basic_RVs, *model.potentials} - {each.rv for each in alignments}
        inputs = [v for term in others if term.owner is not None for v in term.owner.inputs]
        inputs += [v for each in alignments for v in each.process]
        topologies = {each.topology for each in alignments} - {None}
        return topologies == {self.topology} and self.topology not in random_parents(model, inputs)

    @property
    def _speaks_for_tree(self) -> bool:
        """Of the alignments on an unknown tree, the first gives its files and figures."""
        on_tree = [each.rv for each in likelihoods(self.model, UnknownTree) if each.topology is self.topology]
        return self.topology is not None and on_tree[0] is self.rv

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

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        if not self._speaks_for_tree:
            return {}
        name = self.tree_name
        found: dict[str, Callable[[Any, Path], None]] = {
            "consensus.nex": partial(write_consensus_tree, name=name, overwrite=True),
            "trees": partial(write_sampled_trees, name=name, overwrite=True),
        }
        if not TreeModel(self.model, self.topology).obstacle_to_search():
            found["ml.nwk"] = _write_ml_tree
        if self.jumping:
            found["models.csv"] = lambda analysis, path: write_table(
                substitution_probabilities(analysis, name=self.factory_name), path, overwrite=True
            )
        return found

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_models, plot_tree  # Matplotlib is slow to import

        if isinstance(result, TreeFit):
            return {"The maximum-likelihood tree": plot_tree(result.tree)}
        if not isinstance(result, xr.DataTree) or not self._speaks_for_tree:
            return {}
        caption = "The majority-rule consensus tree, unrooted, with the probability of each split"
        mean, worst = split_diagnostics(result, name=self.tree_name)
        if np.isfinite(worst):
            caption += f". Its standard deviation between chains is {mean:.3f} on average (ASDSF)"
            caption += f" and {worst:.3f} at worst"
        figures = {caption: plot_tree(consensus_tree(result, name=self.tree_name))}
        if self.jumping:
            caption = (
                "The likeliest substitution models. Equal digits tie the rates of AC, AG, AT, CG, CT and GT"
            )
            figures[caption] = plot_models(substitution_probabilities(result, name=self.factory_name))
        return figures
