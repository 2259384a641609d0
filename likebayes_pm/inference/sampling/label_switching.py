"""Label switching: finding a posterior's label symmetries, and relabelling draws to undo it.

A mixture or hidden Markov model with exchangeable priors has K! copies of every mode. A hand-written model does
not declare this, so it is found by trial: the density must be unchanged when some axes of length K are
permuted together. Draws are relabelled by pivotal reordering (Marin, Mengersen and Robert 2005).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import lgamma

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.factory.ordering import generating_orders, permute
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import HiddenStates, Point
from likebayes_pm.inference.model.density import Target

_MAX_STATES = 30  # longer axes are not tried
_MAX_AXES = 20  # of one length
_MAX_AXES_FOR_ALL_SUBSETS = 6


@dataclass(frozen=True)
class LabelSymmetry:
    """Axes that can be permuted together without changing the density."""

    states: int
    axes: Mapping[str, tuple[int, ...]]
    """For each variable that has any, its axes that run over states."""
    unsettled: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Axes that belong to another symmetry, whose order means nothing yet."""
    signless: frozenset[str] = frozenset()
    """Variables with a sign symmetry, whose signs therefore must not decide the labelling."""

    @property
    def log_copies(self) -> float:
        return lgamma(self.states + 1)

    def apply(self, draws: Point, order: NDArray) -> Point:
        """``draws`` with their states put in this order."""
        return {
            name: permute(v, order, [a + 1 for a in self.axes.get(name, ())]) for name, v in draws.items()
        }

    def features(self, draws: Point) -> NDArray:
        """What describes each state, as (draw, state, feature). A transition matrix gives its diagonal."""
        parts = []
        for name, axes in self.axes.items():
            values = abs(draws[name]) if name in self.signless else draws[name]
            for axis in self.unsettled.get(name, ()):
                values = np.concatenate(
                    [values.min(axis + 1, keepdims=True), values.max(axis + 1, keepdims=True)], axis + 1
                )
            values = np.moveaxis(values, [axis + 1 for axis in axes], range(1, len(axes) + 1))
            for _ in axes[1:]:
                values = np.moveaxis(values.diagonal(0, 1, 2), -1, 1)
            parts.append(values.reshape(len(values), self.states, -1))
        return np.concatenate(parts, axis=2)


class Labelling:
    """The one of a draw's K! labellings in which its states lie nearest to those of a pivot draw."""

    def __init__(self, symmetry: LabelSymmetry, draws: Point, best: int = 0) -> None:
        self.symmetry = symmetry
        features = symmetry.features(draws)
        self.pivot, self.scale = features[best], features.std(axis=(0, 1)) + 1e-12
        if len(features) > 1:
            # Refine the pivot to the median of some draws, once they are aligned with it.
            some = features[:: max(1, len(features) // 500)]
            for _ in range(4):
                aligned = np.take_along_axis(some, self._orders(some)[:, :, None], axis=1)
                self.pivot = np.median(aligned, axis=0)
                self.scale = np.sqrt(((aligned - self.pivot) ** 2).mean(axis=(0, 1))) + 1e-12
        # Number the states along the feature that separates them best.
        separation = self.pivot.std(axis=0)
        leading = np.argmax(separation / self.scale if len(features) > 1 else separation)
        self.pivot = self.pivot[np.argsort(self.pivot[:, leading], kind="stable")]

    def _orders(self, features: NDArray) -> NDArray:
        likeness = np.nan_to_num(np.einsum("pf,dsf->dps", self.pivot / self.scale**2, features))
        return np.array([linear_sum_assignment(matrix, maximize=True)[1] for matrix in likeness])

    def order(self, draws: Point) -> NDArray:
        """For each draw, the permutation that gives it this labelling."""
        return self._orders(self.symmetry.features(draws))

    def holds(self, draws: Point) -> NDArray:
        """Which draws already have this labelling."""
        return (self.order(draws) == np.arange(self.symmetry.states)).all(axis=1)

    def relabel(self, draws: Point) -> Point:
        orders, which = np.unique(self.order(draws), axis=0, return_inverse=True)
        result = {name: values.copy() for name, values in draws.items()}
        for index, order in enumerate(orders):
            rows = which.ravel() == index
            for name, values in self.symmetry.apply({n: v[rows] for n, v in draws.items()}, order).items():
                result[name][rows] = values
        return result


def best_draw(target: Target, points: NDArray) -> int:
    """The position of a draw of high density, to serve as the first pivot."""
    stride = max(1, len(points) // 200)
    return stride * int(target.evaluate(points[::stride])[0].argmax())


def relabel(
    symmetries: Sequence[LabelSymmetry], draws: Point, best: int = 0
) -> tuple[Point, list[Labelling]]:
    """The draws in one labelling for each symmetry, and those labellings."""
    labellings = []
    for position, symmetry in enumerate(symmetries):
        # States are told apart only by what a later relabelling cannot disturb.
        later = {name: axes for other in symmetries[position + 1 :] for name, axes in other.axes.items()}
        labellings.append(Labelling(replace(symmetry, unsettled=later), draws, best))
        draws = labellings[-1].relabel(draws)
    return draws, labellings


def labelled_like(symmetries: Sequence[LabelSymmetry], point: Point, draws: Point) -> Point:
    """``point`` in the labelling that the first of ``draws`` has."""
    moved = {name: np.asarray(value)[None] for name, value in point.items()}
    for symmetry in symmetries:
        labelling = Labelling(symmetry, draws)
        moved = symmetry.apply(moved, labelling.order(moved)[0][np.argsort(labelling.order(draws)[0])])
    return {name: values[0] for name, values in moved.items()}


def declared_symmetries(model: pm.Model, target: Target) -> list[LabelSymmetry]:
    """The symmetries over the state dimensions that families name, where the model really has them."""
    groups = [
        group
        for likelihood in likelihoods(model, HiddenStates)
        for group in likelihood.state_groups()
        if group
    ]
    if not groups:
        return []
    probes = target.layout.constrain(probe_points(target))

    def over(dims: Collection[str]) -> LabelSymmetry | None:
        axes = {
            rv.name: found
            for rv in model.free_RVs
            if (found := tuple(a for a, dim in enumerate(dims_of(model, rv.name, rv.ndim)) if dim in dims))
        }
        lengths = {probes[name].shape[axis + 1] for name, found in axes.items() for axis in found}
        symmetry = LabelSymmetry(max(lengths, default=0), axes)
        if len(lengths) == 1 and symmetry.states > 1 and _holds(symmetry, target, probes):
            return symmetry
        return None

    separate = list(filter(None, map(over, dict.fromkeys(groups))))
    # Likelihoods that share parameters can only be relabelled together.
    return separate or list(filter(None, [over({dim for group in groups for dim in group})]))


def find_symmetries(model: pm.Model, target: Target) -> list[LabelSymmetry]:
    """Every label symmetry of the posterior, declared or not."""
    found, probes = declared_symmetries(model, target), target.layout.constrain(probe_points(target))
    terms = (*model.observed_RVs, *model.potentials)
    used = {rv.name for rv in random_parents(model, [v for term in terms for v in term.owner.inputs])}
    for symmetry in _candidates(probes):
        taken = {(name, axis) for other in found for name, axes in other.axes.items() for axis in axes}
        fresh = not any((name, axis) in taken for name, axes in symmetry.axes.items() for axis in axes)
        if fresh and used.intersection(symmetry.axes) and _holds(symmetry, target, probes):
            found.append(symmetry)
    return found


def _candidates(probes: Point) -> Iterator[LabelSymmetry]:
    places = [(name, axis, n) for name, values in probes.items() for axis, n in enumerate(values.shape[1:])]
    for states in sorted({n for *_, n in places if 2 <= n <= _MAX_STATES}):
        matching = [(name, axis) for name, axis, n in places if n == states]
        if len(matching) > _MAX_AXES:
            continue
        # Smallest sets first, so that two independent symmetries are not mistaken for one joint one.
        smallest = 1 if len(matching) <= _MAX_AXES_FOR_ALL_SUBSETS else len(matching) - 1
        for size in range(smallest, len(matching) + 1):
            for chosen in combinations(matching, size):
                yield LabelSymmetry(
                    states, {name: tuple(a for n, a in chosen if n == name) for name, _ in chosen}
                )


def probe_points(target: Target) -> NDArray:
    """Two arbitrary unconstrained points, at which to test whether a symmetry holds."""
    return target.layout.centre + np.random.default_rng(0).uniform(-1, 1, (2, target.layout.size))


def same_density(first: NDArray, second: NDArray) -> bool:
    """Whether log densities are equal up to rounding."""
    return np.allclose(first, second, rtol=1e-11, atol=1e-8)


def _holds(symmetry: LabelSymmetry, target: Target, probes: Point) -> bool:
    """Whether the density at ``probes`` is unchanged by two permutations that generate all the others."""
    orders = (np.arange(symmetry.states), *generating_orders(symmetry.states))
    moved = [symmetry.apply(probes, order) for order in orders]
    points = target.layout.unconstrain({name: np.concatenate([m[name] for m in moved]) for name in probes})
    if not np.isfinite(points).all():
        return False
    values = target.evaluate(points)[0].reshape(3, -1)
    return bool(np.isfinite(values).all() and same_density(values, values[0]))
