"""The files and figures of an unknown tree, for ``likebayes run`` and the report."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Figures
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.phylo.mcmc.summaries import (
    consensus_tree,
    mcc_tree,
    split_diagnostics,
    substitution_probabilities,
    write_consensus_tree,
    write_sampled_trees,
)
from likebayes_pm.phylo.outgroups import rooted_on
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.tree_model import TreeModel
from likebayes_pm.phylo.tree_logs import write_trace_log

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TreeOutputs(UnknownTree, Figures):
    """Summary trees are rooted on the taxa of the model's coordinate ``outgroup``, if it has one."""

    leads_report = True

    @property
    def outgroup(self) -> list[str]:
        return list(self.model.coords.get("outgroup") or ())

    @property
    def jumping(self) -> bool:
        """Whether the substitution model is sampled too."""
        jumps = (self.model.named_vars.get(self.named(name)) for name in ("rate_grouping", "gamma_rates"))
        return all(variable in self.model.free_RVs for variable in jumps)

    @property
    def _speaks_for_tree(self) -> bool:
        """Of the alignments on an unknown tree, the first gives its files and figures."""
        on_tree = [each.rv for each in likelihoods(self.model, UnknownTree) if each.topology is self.topology]
        return self.topology is not None and on_tree[0] is self.rv

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        if not self._speaks_for_tree:
            return {}
        name = self.tree_name
        trees = partial(write_sampled_trees, name=name, overwrite=True)
        found: dict[str, Callable[[Any, Path], None]] = {
            "consensus.nex": partial(write_consensus_tree, outgroup=self.outgroup, name=name, overwrite=True),
            "consensus.pdf": self._write_figure,
            "mcc.nwk": self._write_mcc_tree,
            "trees": trees,
            "chain{chain}.trees": trees,
            "chain{chain}.log": write_trace_log,
        }
        if not TreeModel(self.model, self.topology).obstacle_to_search():
            found["ml.nwk"] = self._write_ml_tree
        if self.jumping:
            found["models.csv"] = lambda analysis, path: write_table(
                substitution_probabilities(analysis, name=self.factory_name), path, overwrite=True
            )
        if len({each.topology for each in likelihoods(self.model, UnknownTree)} - {None}) == 1:
            return found
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII)  # tells the files of several trees apart
        return {f"{stem}.{end}": write for end, write in found.items()}

    def _write_ml_tree(self, analysis: Any, path: Path) -> None:
        """An empty file, if the search was refused; the report says why."""
        if analysis.fit is None:
            path.touch()
        else:
            write_tree(rooted_on(analysis.fit.tree, self.outgroup), path, overwrite=True)

    def _write_mcc_tree(self, analysis: Any, path: Path) -> None:
        write_tree(rooted_on(mcc_tree(analysis, name=self.tree_name), self.outgroup), path, overwrite=True)

    def _write_figure(self, analysis: Any, path: Path) -> None:
        from likebayes_pm.phylo.plots import plot_tree, save_figure  # Matplotlib is slow to import

        tree = consensus_tree(analysis, name=self.tree_name)
        save_figure(plot_tree(tree, outgroup=self.outgroup), path, overwrite=True)

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_models, plot_tree

        if hasattr(result, "tree"):
            return {"The maximum-likelihood tree": plot_tree(result.tree, outgroup=self.outgroup)}
        if not isinstance(result, xr.DataTree) or not self._speaks_for_tree:
            return {}
        root = "rooted on the outgroup" if self.outgroup else "unrooted"
        caption = f"The majority-rule consensus tree, {root}, with the probability of each split"
        mean, worst = split_diagnostics(result, name=self.tree_name)
        if np.isfinite(worst):
            caption += f". Its standard deviation between chains is {mean:.3f} on average (ASDSF)"
            caption += f" and {worst:.3f} at worst"
        figures = {caption: plot_tree(consensus_tree(result, name=self.tree_name), outgroup=self.outgroup)}
        if self.jumping:
            caption = (
                "The likeliest substitution models. Equal digits tie the rates of AC, AG, AT, CG, CT and GT"
            )
            figures[caption] = plot_models(substitution_probabilities(result, name=self.factory_name))
        return figures
