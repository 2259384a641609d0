"""Label symmetry: finding it, and giving draws one labelling.

A mixture or hidden Markov model with exchangeable priors has K! copies of every mode. The symmetry is found by
trial, since a hand-written model does not declare it: the density must be unchanged when axes of length K
are permuted together.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from math import lgamma

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.ordering import permute
from likebayes_pm.core.shortcuts import Point, shortcuts
from likebayes_pm.inference.density import Target


@dataclass(frozen=True)
class Symmetry:
    states: int
    axes: Mapping[str, tuple[int, ...]]
    """For each variable that has any, its axes that run over states."""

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
            values = np.moveaxis(draws[name], [axis + 1 for axis in axes], range(1, len(axes) + 1))
            values = values[(slice(None), *[np.arange(self.states)] * len(axes))]
            parts.append(values.reshape(len(values), self.states, -1))
        return np.concatenate(parts, axis=2)


class Labelling:
    """One labelling in every K!: that in which a draw's states lie nearest to those of a pivot."""

    def __init__(self, symmetry: Symmetry, draws: Point, best: int = 0) -> None:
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

    def holds(self, draws: Point) -> NDArray:
        """Which draws already have this labelling."""
        return (self._orders(self.symmetry.features(draws)) == np.arange(self.symmetry.states)).all(axis=1)

    def relabel(self, draws: Point) -> Point:
        orders, which = np.unique(self._orders(self.symmetry.features(draws)), axis=0, return_inverse=True)
        result = {name: values.copy() for name, values in draws.items()}
        for index, order in enumerate(orders):
            rows = which.ravel() == index
            for name, values in self.symmetry.apply({n: v[rows] for n, v in draws.items()}, order).items():
                result[name][rows] = values
        return result


def declared_symmetry(model: pm.Model, target: Target) -> Symmetry | None:
    """The symmetry over the state dimensions that a family names, if the model really has it."""
    dims = {dim for shortcut in shortcuts(model) for dim in shortcut.state_dims()}
    axes = {
        rv.name: found
        for rv in model.free_RVs
        if (found := tuple(a for a, dim in enumerate(dims_of(model, rv.name, rv.ndim)) if dim in dims))
    }
    if not axes:
        return None
    probes = _probes(target)
    lengths = {probes[name].shape[axis + 1] for name, found in axes.items() for axis in found}
    symmetry = Symmetry(max(lengths), axes)
    return (
        symmetry if len(lengths) == 1 and symmetry.states > 1 and _holds(symmetry, target, probes) else None
    )


def find_symmetry(model: pm.Model, target: Target) -> Symmetry | None:
    """Any label symmetry of the posterior."""
    if (declared := declared_symmetry(model, target)) is not None:
        return declared
    used = random_parents(
        model, [v for term in (*model.observed_RVs, *model.potentials) for v in term.owner.inputs]
    )
    probes = _probes(target)
    for symmetry in _candidates(probes):
        if any(rv.name in symmetry.axes for rv in used) and _holds(symmetry, target, probes):
            return symmetry
    return None


def _candidates(probes: Point) -> Iterator[Symmetry]:
    places = [(name, axis, n) for name, values in probes.items() for axis, n in enumerate(values.shape[1:])]
    for states in sorted({n for *_, n in places if 2 <= n <= 30}):
        matching = [(name, axis) for name, axis, n in places if n == states]
        # Another axis may have this length by chance, so try leaving out one or two.
        for size in range(len(matching), max(len(matching) - (3 if len(matching) <= 8 else 1), 0), -1):
            for chosen in combinations(matching, size):
                yield Symmetry(states, {name: tuple(a for n, a in chosen if n == name) for name, _ in chosen})


def _probes(target: Target) -> Point:
    layout = target.layout
    return layout.constrain(layout.centre + np.random.default_rng(0).uniform(-1, 1, (2, layout.size)))


def _holds(symmetry: Symmetry, target: Target, probes: Point) -> bool:
    states = np.arange(symmetry.states)
    # A swap and a rotation generate every permutation.
    orders = (states, np.concatenate([[1, 0], states[2:]]), np.roll(states, 1))
    moved = [symmetry.apply(probes, order) for order in orders]
    points = target.layout.unconstrain({name: np.concatenate([m[name] for m in moved]) for name in probes})
    if not np.isfinite(points).all():
        return False
    values = target.evaluate(points)[0].reshape(3, -1)
    return bool(np.isfinite(values).all() and np.allclose(values, values[0], rtol=1e-11, atol=1e-8))
