"""Label symmetry: finding it, and giving draws one labelling.

A mixture or hidden Markov model with exchangeable priors has K! copies of every mode. The symmetry is found by
trial, since a hand-written model does not declare it: the density must be unchanged when axes of length K
are permuted together.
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


@dataclass(frozen=True)
class LabelSymmetry:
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
    """One labelling in every K!: that in which a draw's states lie nearest to those of a pivot."""

    def __init__(self, symmetry: LabelSymmetry, draws: Point, best: int = 0) -> None:
        self.symmetry = symmetry
        features = symmetry.features(draws)
        self.pivot, self.scale = features[best], features.std(axis=(0, 1)) + 1e-12
        if len(features) > 1:
            some = features[:: max(1, len(features) // 500)]
            for _ in range(4):
                aligned = np.take_along_axis(some, self._orders(some)[:, :, None], axis=1)
                self.pivot = np.median(aligned, axis=0)
                self.scale = np.sqrt(((aligned - self.pivot) ** 2).mean(axis=(0, 1))) + 1e-12
        # Number the states along the feature that separates them best.
        leading = (
            np.argmax(self.pivot.std(axis=0) / self.scale)
            if len(features) > 1
            else np.argmax(self.pivot.std(axis=0))
        )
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
    probes = _probes(target)

    def over(dims: Collection[str]) -> LabelSymmetry | None:
        axes = {
            rv.name: found
            for rv in model.free_RVs
            if (found := tuple(a for a, dim in enumerate(dims_of(model, rv.name, rv.ndim)) if dim in dims))
        }
        lengths = {probes[name].shape[axis + 1] for name, found in axes.items() for axis in found}
        symmetry = LabelSymmetry(max(lengths, default=0), axes)
        return (
            symmetry
            if len(lengths) == 1 and symmetry.states > 1 and _holds(symmetry, target, probes)
            else None
        )

    separate = list(filter(None, map(over, dict.fromkeys(groups))))
    # Likelihoods that share parameters can only be relabelled together.
    return separate or list(filter(None, [over({dim for group in groups for dim in group})]))


def find_symmetries(model: pm.Model, target: Target) -> list[LabelSymmetry]:
    """Every label symmetry of the posterior, declared or not."""
    found, probes = declared_symmetries(model, target), _probes(target)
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
    for states in sorted({n for *_, n in places if 2 <= n <= 30}):
        matching = [(name, axis) for name, axis, n in places if n == states]
        # Smallest sets first, so that two independent symmetries are not mistaken for one joint one.
        sizes = range(1, len(matching) + 1) if len(matching) <= 6 else [len(matching) - 1, len(matching)]
        for size in sizes if len(matching) <= 20 else ():
            for chosen in combinations(matching, size):
                yield LabelSymmetry(
                    states, {name: tuple(a for n, a in chosen if n == name) for name, _ in chosen}
                )


def _probes(target: Target) -> Point:
    layout = target.layout
    return layout.constrain(layout.centre + np.random.default_rng(0).uniform(-1, 1, (2, layout.size)))


def _holds(symmetry: LabelSymmetry, target: Target, probes: Point) -> bool:
    orders = (np.arange(symmetry.states), *generating_orders(symmetry.states))
    moved = [symmetry.apply(probes, order) for order in orders]
    points = target.layout.unconstrain({name: np.concatenate([m[name] for m in moved]) for name in probes})
    if not np.isfinite(points).all():
        return False
    values = target.evaluate(points)[0].reshape(3, -1)
    return bool(np.isfinite(values).all() and np.allclose(values, values[0], rtol=1e-11, atol=1e-8))
