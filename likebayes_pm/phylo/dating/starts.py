"""Rough ages and rates from parsimony, for starting values and for the scales of default priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.phylo.clock import rough_ages
from likebayes_pm.phylo.clock_kernels import UNDER_PARENT
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.starts import parsimony_lengths

type Quantiles = Mapping[int, Any]
"""The 2.5%, 50% and 97.5% points of the calibrations, by their places among the internal nodes."""

_MARGIN = 0.02  # the share of its range that a start keeps from either end
_MAX_SPANS = 20  # how far back the root may start, in spans of the dates, where these say little
_MIN_SPREAD = 0.3  # of the dates within the root's two clades, as a share of their whole spread
_MAX_SATURATION = 0.9


def rough_lengths(codes: NDArray, meanings: NDArray, parents: NDArray) -> NDArray:
    """Parsimony's branch lengths, corrected as by Jukes and Cantor. The root's two share their sum equally."""
    lengths = parsimony_lengths(codes, meanings, joins_of(parents)[0])
    at_root, limit = parents == len(parents), 1 - 1 / meanings.shape[1]
    lengths[at_root] = lengths[at_root].sum()
    lengths = -limit * np.log1p(-np.minimum(lengths / limit, _MAX_SATURATION))
    lengths[at_root] /= 2
    return lengths


def depths(lengths: NDArray, parents: NDArray) -> NDArray:
    """The distance of every node from the root."""
    found = np.zeros(len(parents) + 1)
    for node in range(len(parents) - 1, -1, -1):
        found[node] = found[parents[node]] + lengths[node]
    return found


def rough_rate(lengths: NDArray, parents: NDArray, tip_ages: NDArray, quantiles: Quantiles) -> float:
    """A rate that suits the calibrations, the narrowest most, or else the tips' ages."""
    tips = len(tip_ages)
    if quantiles:
        heights = rough_ages(lengths, parents)[tips:]
        low, centres, high = np.transpose(list(quantiles.values()))
        weights = 1 / (((high - low) / centres) ** 2 + _MARGIN)
        return float(np.exp(np.average(np.log(heights[list(quantiles)] / centres), weights=weights)))
    distances = depths(lengths, parents)[:tips]
    # The sequences do not place the root on its branch, so each side has its own intercept, if the dates allow.
    side = depths(1.0 * (np.arange(len(parents)) == len(parents) - 1), parents)[:tips] > 0
    centred = tip_ages - np.where(side, tip_ages[side].mean(), tip_ages[~side].mean())
    if centred.std() < _MIN_SPREAD * tip_ages.std():
        centred = tip_ages - tip_ages.mean()
    slope = -(centred @ distances) / (centred @ centred)
    return float(max(slope, distances.mean() / (_MAX_SPANS * np.ptp(tip_ages))))


def start_ages(
    durations: NDArray,
    parents: NDArray,
    tip_ages: NDArray,
    bounds: tuple[NDArray, NDArray],
    quantiles: Quantiles,
) -> NDArray:
    """Ages of the internal nodes, within the ``bounds`` of `age_limits`, that resemble ``durations``."""
    tips, (lower, caps) = len(tip_ages), bounds
    wanted = rough_ages(durations, parents, tip_ages)
    floors, upper = np.append(tip_ages, lower), np.where(caps == UNDER_PARENT, np.inf, caps)
    for node, parent in enumerate(parents):
        floors[parent] = max(floors[parent], floors[node])
    ages = wanted.copy()
    for node in range(len(parents), tips - 1, -1):
        floor, ceiling = floors[node], upper[node - tips]
        if node < len(parents):  # a node follows its parent, if a calibration moved that
            parent = parents[node]
            ages[node] *= ages[parent] / wanted[parent]
            ceiling = min(ceiling, ages[parent])
        if node - tips in quantiles:
            low, centre, high = quantiles[node - tips]
            ages[node] = np.clip(ages[node], (centre + 3 * low) / 4, (centre + 3 * high) / 4)
        margin = _MARGIN * (ceiling - floor if ceiling < np.inf else durations.mean())
        ages[node] = np.clip(ages[node], floor + margin, ceiling - margin)
    return ages[tips:]
