"""What the inference routes need to know about an alignment on an unknown tree."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import likebayes_pm.phylo.mcmc.step  # noqa: F401  (registers it with PyMC)
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.protocols import Figures, OwnRoutes
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.phylo.likelihood import AlignmentLikelihood
from likebayes_pm.phylo.mcmc.evidence import tree_evidence
from likebayes_pm.phylo.mcmc.priors import KNOWN, Priors, read_priors
from likebayes_pm.phylo.mcmc.sampling import sample_trees, sample_with_pymc
from likebayes_pm.phylo.mcmc.summaries import (
    consensus_tree,
    split_diagnostics,
    substitution_probabilities,
    write_consensus_tree,
    write_sampled_trees,
)
from likebayes_pm.phylo.search.fit import TreeFit, fit_unknown_tree
from likebayes_pm.phylo.topology.packed_model import JUMPS, Settings, read_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _write_ml_tree(analysis: Any, path: Path) -> None:
    """An empty file, if the search was refused; the report says why."""
    if analysis.fit is None:
        path.touch()
    else:
        write_tree(analysis.fit.tree, path, overwrite=True)


class UnknownTree(AlignmentLikelihood, OwnRoutes, Figures):
    @property
    def meanings(self) -> NDArray:
        return current_values([unwrap(self.inputs[7])])[0]

    @property
    def prefix(self) -> str:
        return self.rv.name.rpartition("::")[0]

    @property
    def jumping(self) -> bool:
        return all(self.model.named_vars.get(self.named(name)) in self.model.free_RVs for name in JUMPS)

    def _compiled(self) -> tuple[Settings, Priors] | None:
        """What the compiled sampler needs, if it knows this model and its priors."""
        settings = read_settings(self)
        if settings is None or (priors := read_priors(settings)) is None:
            return None
        return settings, priors

    def own_route(self, route: str) -> Callable[..., Any] | None:
        if self.free(self.inputs[5]) is None:  # the topology has been fixed
            return None
        if route == "fit_ml":
            return partial(fit_unknown_tree, self)
        if compiled := self._compiled():
            return partial(sample_trees if route == "sample" else tree_evidence, self.model, *compiled)
        if route == "sample":
            return partial(sample_with_pymc, self.model, self.prefix)
        raise ModelError(
            f"The evidence over topologies needs one alignment and these priors: {KNOWN}. Or give a tree."
        )

    def saves_chains(self) -> bool:
        return self.free(self.inputs[5]) is not None and self._compiled() is not None

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        if self.free(self.inputs[5]) is None:
            return {}
        settings, name = read_settings(self), self.prefix
        found: dict[str, Callable[[Any, Path], None]] = {
            "consensus.nex": partial(write_consensus_tree, name=name, overwrite=True),
            "trees": partial(write_sampled_trees, name=name, overwrite=True),
        }
        if settings is not None and not settings.mixed:
            found["ml.nwk"] = _write_ml_tree
        if self.jumping:
            found["models.csv"] = lambda analysis, path: write_table(
                substitution_probabilities(analysis, name=name), path, overwrite=True
            )
        return found

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.mcmc.plots import plot_models
        from likebayes_pm.phylo.plots import plot_tree

        if isinstance(result, TreeFit):
            return {"The maximum-likelihood tree": plot_tree(result.tree)}
        if not isinstance(result, xr.DataTree) or self.free(self.inputs[5]) is None:
            return {}
        caption = "The majority-rule consensus tree, unrooted, with the probability of each split"
        mean, worst = split_diagnostics(result, name=self.prefix)
        if np.isfinite(worst):
            caption += (
                f". Its standard deviation between chains is {mean:.3f} on average and {worst:.3f} at worst"
            )
        pictures = {caption: plot_tree(consensus_tree(result, name=self.prefix))}
        if self.jumping:
            caption = (
                "The likeliest substitution models. Equal digits tie the rates of AC, AG, AT, CG, CT and GT"
            )
            pictures[caption] = plot_models(substitution_probabilities(result, name=self.prefix))
        return pictures
