"""Sign symmetry: sets of coordinates that can be negated together without changing the density.

A factor and its loadings are one such set, and so is a parameter that enters only as its square. Where a set
is all zero, the symmetry makes its gradient zero too. That picks out a few candidates among any number of
coordinates, and each is then tried.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.sampling.label_switching import probe_points, same_density

_ZERO_GRADIENT = 1e-8
_MAX_PARTNERS = 12  # earlier variables with which each is tried


@dataclass(frozen=True)
class SignFlip:
    coordinates: NDArray
    """The unconstrained coordinates that change sign."""
    own: NDArray
    """Those of them that no other flip changes, and that so show which side a point is on."""


def find_sign_flips(target: Target) -> list[SignFlip]:
    """Independent flips, which generate the density's sign symmetries."""
    layout = target.layout
    probes = probe_points(target)
    unflippable = _pulled_from_zero(target, probes[0], np.zeros(layout.size, dtype=bool))
    if unflippable.all() or not np.isfinite(values := target.evaluate(probes)[0]).all():
        return []

    def holds(block: NDArray) -> bool:
        return same_density(target.evaluate(np.where(block, -probes, probes))[0], values)

    flips, left = [], ~unflippable
    for block in _blocks(target, probes[0], unflippable):
        if holds(block):
            flips.append(SignFlip(np.flatnonzero(block), np.flatnonzero(block)))
            left &= ~block
    # In a product of three variables no one of them moves another from zero, and any two flip together.
    anchors: list[NDArray] = []
    for where in layout.slices:
        block = np.zeros(layout.size, dtype=bool)
        block[where] = left[where]
        if not block.any():
            continue
        partner = next((other for other in anchors[:_MAX_PARTNERS] if holds(block | other)), None)
        if partner is None:
            anchors.append(block)
        else:
            flips.append(SignFlip(np.flatnonzero(block | partner), np.flatnonzero(block)))
    return flips


def _pulled_from_zero(target: Target, probe: NDArray, moved: NDArray) -> NDArray:
    """The coordinates that the gradient draws away from zero, in turn, once ``moved`` are at ``probe``."""
    while not moved.all():
        gradient = target.evaluate(np.where(moved, probe, 0.0)[None])[2][0]
        if not (fresh := (abs(gradient) > _ZERO_GRADIENT) & ~moved).any():
            break
        moved = moved | fresh
    return moved


def _blocks(target: Target, probe: NDArray, unflippable: NDArray) -> list[NDArray]:
    """The other coordinates, as masks of the sets that draw each other away from zero."""
    labels = np.full(len(probe), -1)
    for seed in np.flatnonzero(~unflippable):
        if labels[seed] < 0:
            block = (
                _pulled_from_zero(target, probe, unflippable | (np.arange(len(probe)) == seed)) & ~unflippable
            )
            labels[block | np.isin(labels, labels[block & (labels >= 0)])] = seed
    return [labels == label for label in np.unique(labels[labels >= 0])]
