"""Starting values, resampling and figures for an alignment on a known tree."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.labels import positions
from likebayes_pm.core.protocols import Figures, Point, Resampling
from likebayes_pm.inference.model.provenance import recorded_labels
from likebayes_pm.phylo.clock import clock_start
from likebayes_pm.phylo.distribution import KnownTree
from likebayes_pm.phylo.process import draw_sites
from likebayes_pm.phylo.starts import parsimony_lengths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RESAMPLED_CODES = 2**28


class KnownTreeRoutes(KnownTree, Resampling, Figures):
    leads_report = True

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        lengths = parsimony_lengths(self.value, self.meanings, self.joins())
        values: dict[str, Any] = {
            "branch_length": lengths,
            "partition_share": np.bincount(self.partitions) / len(self.parts),
        }
        if self.named("root_age") in self.model.named_vars:
            values["root_age"], values["age_ratio"] = clock_start(lengths, self.parents)
        if (names := recorded_labels(self.model, self.named("branch"))) is not None:
            values["branch_length"] = lengths[positions(names, self.labels("branch"), "branch_length")]
        return [self.start(values)]

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        """Simulated alignments with the observed pattern of missing data."""
        if self.variable_only:  # blanking could make a site constant
            return None
        [process], missing = self.processes(point, 1), self.meanings.all(axis=1)[self.value]
        drawn = draw_sites(rng, process, np.tile(self.parts, count), self.parents)
        return np.where(missing, self.value, drawn.reshape(count, *self.value.shape))

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        if self.parts.any() or len(counts) * self.value.size > _MAX_RESAMPLED_CODES:
            return None
        counts = np.where(self.has_data, counts, 1).astype(np.int64)  # blank columns keep the length
        return np.array([np.repeat(self.value, row, axis=0) for row in counts])

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_site_rates, plot_tree  # Matplotlib is slow to import

        figures = {"The tree": plot_tree(self.model, result, name=self.rv.name)}
        if self.processes(result, 1)[0].rates.size > 1:
            figures["The rate of each site"] = plot_site_rates(self.model, result, name=self.rv.name)
        return figures
