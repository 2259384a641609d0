"""A fundamental domain: the one copy, of a density that repeats itself, over which the evidence integrates.

A density repeats under the labellings of exchangeable components, under changes of sign, and with every turn
of an angle. Chains visit some copies and miss others, so their draws are folded into a single copy. Labellings
and signs are then counted; the turns of an angle are all the same point, and are not.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.logprob.transforms import CircularTransform

from likebayes_pm.inference.model.circular import nearest_turn
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.model.prior_mass import transform_steps
from likebayes_pm.inference.model.space import Layout
from likebayes_pm.inference.sampling.label_switching import (
    Labelling,
    LabelSymmetry,
    best_draw,
    find_symmetries,
    probe_points,
    relabel,
    same_density,
)

_ZERO_GRADIENT = 1e-8
_MAX_PARTNERS = 12  # earlier variables with which each is tried
_FREE_CROSSING = 0.2  # the share of transitions that change sign; for independent draws it is a half


def circular_coordinates(layout: Layout) -> NDArray:
    """Which unconstrained coordinates the density is periodic in."""
    mask, space = np.zeros(layout.size, dtype=bool), layout.space
    for rv, where in zip(space.rvs, layout.slices, strict=True):
        mask[where] = any(
            isinstance(step, CircularTransform) for step in transform_steps(space.model, rv)[-1:]
        )
    return mask


def wrap(points: NDArray, circular: NDArray, centre: NDArray | float = 0.0) -> NDArray:
    """``points`` with their ``circular`` coordinates brought within half a turn of ``centre``."""
    if not circular.any():
        return points
    return np.where(circular, nearest_turn(points, centre), points)


@dataclass(frozen=True)
class SignFlip:
    coordinates: NDArray
    """The unconstrained coordinates that change sign."""
    own: NDArray
    """Those of them that no other flip changes, and that so show which side a point is on."""


def find_sign_flips(target: Target) -> list[SignFlip]:
    """Independent sets of coordinates that can be negated together without changing the density.

    A factor and its loadings are one such set, and so is a parameter that enters only as its square. Where a set
    is all zero, the symmetry makes its gradient zero too. That picks out a few candidates among any number of
    coordinates, and each is then tried.
    """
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


@dataclass(frozen=True)
class Symmetries:
    """The symmetries of a posterior, besides the turns of its angles."""

    labels: list[LabelSymmetry] = field(default_factory=list)
    signs: list[SignFlip] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.labels or self.signs)


def find_all_symmetries(model: pm.Model, target: Target) -> Symmetries:
    """The label and sign symmetries that can be counted independently of one another."""
    layout, labels = target.layout, find_symmetries(model, target)
    permuted = {name for symmetry in labels for name in symmetry.axes}
    places = dict(zip(layout.names, layout.slices, strict=True))
    # Under a transform a flip may be a relabelling in disguise, as it is for two weights that sum to one.
    barred = circular_coordinates(layout)
    for name in permuted:
        barred[places[name]] |= model.rvs_to_transforms[model[name]] is not None
    signs = [flip for flip in find_sign_flips(target) if not barred[flip.coordinates].any()]
    flipped = np.zeros(layout.size, dtype=bool)
    for flip in signs:
        flipped[flip.coordinates] = True
    signless = frozenset(name for name in permuted if flipped[places[name]].any())
    return Symmetries([replace(symmetry, signless=signless) for symmetry in labels], signs)


class FundamentalDomain:
    """The copy around ``points``, which are (chain, draw, coordinate). They are kept, folded, as ``points``."""

    def __init__(self, target: Target, symmetries: Symmetries, points: NDArray) -> None:
        self.target, layout, flat = target, target.layout, points.reshape(-1, points.shape[-1])
        self.labellings: list[Labelling] = []
        if symmetries.labels:
            values, self.labellings = relabel(
                symmetries.labels, layout.constrain(flat), best_draw(target, flat)
            )
            flat = layout.unconstrain(values)
        # A lone coordinate that the chains carry freely through zero is one mode, best left whole.
        self.half_spaces = [
            (flip, _leading_axis(flat[:, flip.own]))
            for flip in symmetries.signs
            if len(flip.coordinates) > 1 or np.diff(flat[:, flip.own[0]] > 0).mean() < _FREE_CROSSING
        ]
        self.circular = circular_coordinates(layout)
        self.centre = np.zeros(layout.size)
        self.centre[self.circular] = np.angle(np.exp(1j * flat[:, self.circular]).mean(axis=0))
        self.points: NDArray = self._fold_coordinates(flat).reshape(points.shape)

    @property
    def log_copies(self) -> float:
        """The log of the number of copies that make up the whole density."""
        labellings = sum(labelling.symmetry.log_copies for labelling in self.labellings)
        return labellings + len(self.half_spaces) * np.log(2)

    def fold(self, points: NDArray) -> NDArray:
        """The image in this copy of each row of ``points``."""
        if self.labellings:
            values = self.target.layout.constrain(points)
            for labelling in self.labellings:
                values = labelling.relabel(values)
            points = self.target.layout.unconstrain(values)
        return self._fold_coordinates(points)

    def _fold_coordinates(self, points: NDArray) -> NDArray:
        points = points.copy() if self.half_spaces else points
        for flip, axis in self.half_spaces:
            points[np.ix_(points[:, flip.own] @ axis < 0, flip.coordinates)] *= -1
        return wrap(points, self.circular, self.centre)

    def density(self, points: NDArray, weights: Weights = POSTERIOR) -> tuple[NDArray, NDArray]:
        """The log density, which is ``-inf`` outside this copy, and its gradient."""
        densities, _, gradients = self.target.evaluate(points, weights)
        values = self.target.layout.constrain(points) if self.labellings else {}
        for labelling in self.labellings:
            densities[~labelling.holds(values)] = -np.inf
        for flip, axis in self.half_spaces:
            densities[points[:, flip.own] @ axis < 0] = -np.inf
        densities[(abs(points[:, self.circular] - self.centre[self.circular]) > np.pi).any(axis=1)] = -np.inf
        return densities, gradients


def _leading_axis(points: NDArray) -> NDArray:
    """The direction in which draws of either sign lie furthest from zero, each coordinate in its own units."""
    some = points[:: max(1, len(points) // 200)]
    scale = np.sqrt((some**2).mean(axis=0)) + 1e-300
    return np.linalg.svd(some / scale, full_matrices=False)[2][0] / scale
