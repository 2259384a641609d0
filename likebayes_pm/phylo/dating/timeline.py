"""A rooted, binary tree with all that is known of its ages beforehand, checked for contradictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.dating.calibrations import Calibration, read_calibrations
from likebayes_pm.phylo.dating.dates import tip_dates
from likebayes_pm.phylo.dating.polytomies import collapse_empty_branches, resolve_polytomies, with_names


@dataclass(frozen=True)
class Timeline:
    tree: Tree
    """The labels of its internal nodes are their names."""
    dates: NDArray | None
    """The earliest and latest date of each tip."""
    calibrations: dict[int, Calibration]
    """By the node's place among the internal nodes."""

    @classmethod
    def read(
        cls, tree: Tree, alignment: Alignment, dates: Any, calibrations: Any, collapse: bool
    ) -> "Timeline":
        """``alignment`` has its taxa in the order of the tree's."""
        ranges = None if dates is None else tip_dates(dates, tree.taxa)
        by_name = read_calibrations(calibrations, tree, None if ranges is None else ranges.max())
        tree = with_names(tree)
        if collapse:
            tree = collapse_empty_branches(tree, alignment.n_sites, by_name)
        tip_ages = np.zeros(len(tree.taxa)) if ranges is None else ranges.max() - ranges.mean(axis=1)
        binary = resolve_polytomies(tree, alignment, tip_ages)
        by_node = {binary.labels.index(name): found for name, found in by_name.items()}
        timeline = cls(binary, ranges, dict(sorted(by_node.items())))
        refuse_contradictions(binary, timeline.tip_ages[:, 0], by_node)
        return timeline

    @property
    def names(self) -> list[str]:
        return [*self.tree.taxa, *self.tree.labels]

    @property
    def tip_ages(self) -> NDArray:
        """The least and greatest age of each tip."""
        if self.dates is None:
            return np.zeros((len(self.tree.taxa), 2))
        return self.dates.max() - self.dates[:, ::-1]

    @property
    def dates_differ(self) -> bool:
        """Whether some tip is certainly older than another."""
        return bool(self.tip_ages[:, 0].max() > 0 and self.tip_ages[:, 0].max() >= self.tip_ages[:, 1].min())

    @property
    def quantiles(self) -> dict[int, tuple[float, float, float]]:
        return {node: found.quantiles for node, found in self.calibrations.items()}


def refuse_contradictions(tree: Tree, tip_ages: NDArray, calibrations: Mapping[int, Calibration]) -> None:
    """Refuse a calibration that all but rules out the age of a tip or of another calibration in its clade."""
    tips = len(tree.taxa)
    least = [(float(age), f"the date of {taxon!r}") for age, taxon in zip(tip_ages, tree.taxa, strict=True)]
    least += [(0.0, "")] * len(tree.labels)
    for node, parent in enumerate([*tree.parents, None]):
        if (found := calibrations.get(node - tips)) is not None:
            (age, cause), (low, _, high) = least[node], found.quantiles
            if high <= age:
                raise InputError(
                    f"The calibration of {found.label} makes that clade at most about {high:.4g} old, but {cause} "
                    f"makes it at least {age:.4g}. Ages run back from the latest tip, in the unit of the dates. "
                    "Correct one of them, or the root of the tree."
                )
            least[node] = max(least[node], (low, f"the calibration of {found.label}"))
        if parent is not None:
            least[parent] = max(least[parent], least[node])
