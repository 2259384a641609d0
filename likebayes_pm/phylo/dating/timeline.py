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
from likebayes_pm.phylo.dating.dates import dates_differ, sampling_span, tip_dates, typical_dates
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
        latest_date = None if ranges is None else sampling_span(ranges)[1]
        by_name = read_calibrations(calibrations, tree, latest_date)
        tree = with_names(tree)
        if collapse:
            tree = collapse_empty_branches(tree, alignment.n_sites, by_name)
        binary = resolve_polytomies(tree, alignment, cls(tree, ranges, {}).typical_tip_ages)
        by_node = {binary.labels.index(name): found for name, found in by_name.items()}
        timeline = cls(binary, ranges, dict(sorted(by_node.items())))
        refuse_contradictions(binary, timeline.tip_ages[:, 0], by_node)
        return timeline

    @property
    def names(self) -> list[str]:
        return [*self.tree.taxa, *self.tree.labels]

    @property
    def latest_date(self) -> float:
        """The date of age 0."""
        return 0.0 if self.dates is None else sampling_span(self.dates)[1]

    @property
    def tip_ages(self) -> NDArray:
        """The least and greatest age of each tip. The least is negative if a vague date reaches past age 0."""
        if self.dates is None:
            return np.zeros((len(self.tree.taxa), 2))
        return self.latest_date - self.dates[:, ::-1]

    @property
    def typical_tip_ages(self) -> NDArray:
        if self.dates is None:
            return np.zeros(len(self.tree.taxa))
        return self.latest_date - typical_dates(self.dates)

    @property
    def dates_differ(self) -> bool:
        return self.dates is not None and dates_differ(self.dates)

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
