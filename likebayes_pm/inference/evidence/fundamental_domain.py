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

from likebayes_pm.inference.evidence.sign_symmetry import SignFlip, find_sign_flips
from likebayes_pm.inference.model.circular import nearest_turn
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights
from likebayes_pm.inference.model.prior_mass import transform_steps
from likebayes_pm.inference.model.space import Layout
from likebayes_pm.inference.sampling.label_switching import (
    Labelling,
    LabelSymmetry,
    best_draw,
    find_symmetries,
    relabel,
)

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
