"""Hands `fit_ml`, `sample` and `evidence` on an unknown tree to the search and the sampler; and the report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.protocols import Figures, OwnRoutes
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.phylo.mcmc.evidence import tree_evidence
from likebayes_pm.phylo.mcmc.parameter_moves import PriorTables
from likebayes_pm.phylo.mcmc.priors import KNOWN_PRIORS, read_priors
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
from likebayes_pm.phylo.topology.packed_model import JUMPS, PackedModel, pack_model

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
        return all(self.model.named_vars.get(self.named(name)) in self.model.free_RVs for name in JUMPS)

    def _compiled(self) -> tuple[PackedModel, PriorTables] | None:
        """What the compiled sampler needs, if it knows this model and its priors."""
        packed = pack_model(self)
        if packed is None or (priors := read_priors(packed)) is None:
            return None
        return packed, priors

    def own_route(self, route: str) -> Callable[..., Any] | None:
        if self.topology is None:
            return None
        if route == "fit_ml":
            return partial(_without_method, partial(fit_unknown_tree, self))
        compiled = self._compiled()
        if route == "sample" and compiled:
            return partial(_without_method, partial(sample_trees, self.model, *compiled))
        if route == "sample":
            return partial(_without_method, partial(sample_with_pymc, self.model, self.factory_name))
        if compiled:
            return partial(tree_evidence, self.model, *compiled)
        raise ModelError(
            f"The evidence over topologies needs one alignment and these priors: {KNOWN_PRIORS}. Or give a tree."
        )

    def saves_chains(self) -> bool:
        return self.topology is not None and self._compiled() is not None

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        if self.topology is None:
            return {}
        packed, name = pack_model(self), self.factory_name
        found: dict[str, Callable[[Any, Path], None]] = {
            "consensus.nex": partial(write_consensus_tree, name=name, overwrite=True),
            "trees": partial(write_sampled_trees, name=name, overwrite=True),
        }
        if packed is not None and not packed.mixed:
            found["ml.nwk"] = _write_ml_tree
        if self.jumping:
            found["models.csv"] = lambda analysis, path: write_table(
                substitution_probabilities(analysis, name=name), path, overwrite=True
            )
        return found

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_models, plot_tree  # Matplotlib is slow to import

        if isinstance(result, TreeFit):
            return {"The maximum-likelihood tree": plot_tree(result.tree)}
        if not isinstance(result, xr.DataTree) or self.topology is None:
            return {}
        caption = "The majority-rule consensus tree, unrooted, with the probability of each split"
        mean, worst = split_diagnostics(result, name=self.factory_name)
        if np.isfinite(worst):
            caption += f". Its standard deviation between chains is {mean:.3f} on average (ASDSF)"
            caption += f" and {worst:.3f} at worst"
        figures = {caption: plot_tree(consensus_tree(result, name=self.factory_name))}
        if self.jumping:
            caption = (
                "The likeliest substitution models. Equal digits tie the rates of AC, AG, AT, CG, CT and GT"
            )
            figures[caption] = plot_models(substitution_probabilities(result, name=self.factory_name))
        return figures
