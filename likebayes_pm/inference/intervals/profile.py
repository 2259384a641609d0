"""The best fit with some quantities held at given values, and the intervals and curves that follow.

A quantity may be any function of the parameters, so it is held by an augmented Lagrangian rather than by fixing
a coordinate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from likebayes_pm.inference.optimise.boundaries import refine
from likebayes_pm.inference.optimise.curvature import jacobian
from likebayes_pm.inference.optimise.optimiser import Objective, Optimum, lbfgs
from likebayes_pm.inference.optimise.reparameterise_kernels import HALF_LINE
from likebayes_pm.inference.optimise.surface import LikelihoodSurface

_STIFFNESS = 300.0  # the penalty's curvature, in log units over one scale squared


@dataclass(frozen=True)
class Held:
    """A point on the profile."""

    values: NDArray
    """What the quantities are here."""
    height: float
    """The objective, without the penalty."""
    optimum: Optimum
    force: NDArray
    """The Lagrange multipliers, which are the slopes of the profile."""


class _Infinities:
    """Which quantities have infinite estimates, and the scales on which to approach their other limits."""

    def __init__(self, optimum: Optimum, function: Callable[[NDArray], NDArray]) -> None:
        chart, x, centre = optimum.chart, optimum.x, optimum.chart.layout.centre
        self.optimum = optimum
        """With each infinite positive parameter measured against its initial value."""
        self.signs = self.sizes = np.zeros(function(x[None]).shape[1])
        """The sign of each infinite estimate, and the initial size of one that grows exponentially; else 0."""
        positive = optimum.infinite & (chart.kinds == HALF_LINE)
        # Several real coordinates may be infinite only in combination.
        remote = optimum.infinite if optimum.infinite.sum() == 1 else positive
        if not remote.any():
            return
        outwards = np.isin(np.arange(len(x)), chart.positions[remote]) * (x - centre)
        with np.errstate(all="ignore"):
            initial, here, further, furthest = function(x + np.outer([-1, 0, 0.25, 0.5], outwards))
            unbounded = abs(furthest - further) > 0.9 * abs(further - here) + 1e-6 * abs(here)
        self.signs = np.where(unbounded, np.sign(further - here), 0)
        sizes = np.where(np.isfinite(initial) & (initial != 0), abs(initial), 1.0)
        self.sizes = np.where(unbounded & (abs(further) > 2 * abs(here)), sizes, 0.0)
        chart, u = chart.around(x, np.where(positive, chart.around(centre)[0].scales, chart.scales))
        self.optimum = replace(optimum, chart=chart, u=u)


class Profile:
    """The profile of the entries of ``function``, which maps unconstrained draws to rows of quantities.

    An infinite estimate stands many powers of ten from its confidence limit, so such a quantity is handled on
    a logarithmic scale. Every method takes and gives values on the scale of `compress`.
    """

    def __init__(self, summit: LikelihoodSurface, function: Callable[[NDArray], NDArray]) -> None:
        self.summit = summit
        infinities = _Infinities(summit.optimum, function)
        optimum, self._sizes, self.infinite_signs = infinities.optimum, infinities.sizes, infinities.signs
        self.function = (lambda points: self.compress(function(points))) if self._sizes.any() else function
        estimate = self.function(optimum.x[None])[0]
        self.top = Held(estimate, optimum.value, optimum, np.zeros(len(estimate)))
        self.highest = optimum.value
        # Only the coordinates that the quantities depend on are differenced, found at a point off the bounds.
        chart = optimum.chart
        x = chart.unconstrained(chart.off_bounds(optimum.u, 0.1) + 1e-3)
        self._columns = np.arange(len(x))
        self._columns = np.flatnonzero(self._differentiate(x)[1].any(axis=1))

    def compress(self, values: NDArray) -> NDArray:
        """From the quantities' own scales to the profile's."""
        with np.errstate(all="ignore"):
            return np.where(self._sizes > 0, np.arcsinh(values / self._sizes), values)

    def expand(self, values: NDArray) -> NDArray:
        """The inverse of `compress`."""
        with np.errstate(all="ignore"):
            return np.where(self._sizes > 0, np.sinh(values) * self._sizes, values)

    def _differentiate(self, x: NDArray) -> tuple[NDArray, NDArray]:
        columns = self._columns
        steps = 1e-5 * np.maximum(abs(x[columns]), 1e-2 * self.summit.problem.units[columns])
        shifts = np.zeros((len(columns), len(x)))
        shifts[np.arange(len(columns)), columns] = steps
        values = self.function(np.vstack([x, x + shifts, x - shifts]))
        return values[0], np.subtract(*np.split(values[1:], 2)) / (2 * steps[:, None])

    def _penalised(self, target: NDArray, stiffness: NDArray, force: NDArray) -> Objective:
        def objective(x: NDArray) -> tuple[float, NDArray]:
            value, gradient = self.summit.problem(x)
            values, slopes = self._differentiate(x)
            miss = values - target
            gradient[self._columns] -= slopes @ (force + stiffness * miss)
            return value - (force + stiffness * miss / 2) @ miss, gradient

        return objective

    def pull(self, start: Held, target: NDArray, stiffness: NDArray, force: NDArray) -> Held:
        """Draw the quantities towards ``target``. Wherever they come to rest is exactly on the profile."""
        chart, axes = start.optimum.chart, self.summit.axes
        u = chart.off_bounds(start.optimum.u)
        with np.errstate(all="ignore"):
            if axes is not None:  # shorten the axes along which the penalty is stiff
                slopes = np.zeros((chart.layout.size, len(target)))
                slopes[self._columns] = self._differentiate(chart.unconstrained(u))[1]
                pulls = axes.T @ np.column_stack([chart.pull_back(u, slope.copy()) for slope in slopes.T])
                stiff, sizes, _ = np.linalg.svd(
                    np.nan_to_num(pulls * np.sqrt(stiffness)), full_matrices=False
                )
                axes = axes - (axes @ stiff) * (1 - 1 / np.hypot(1, sizes)) @ stiff.T
            found = lbfgs(self._penalised(target, stiffness, force), chart, u, axes=axes)
        values, height = self.function(found.x[None])[0], self.summit.problem(found.x)[0]
        self.highest = max(self.highest, height)
        return Held(values, height, found, force + stiffness * (values - target))

    def hold(self, start: Held, target: NDArray, scale: NDArray, precision: float = 1e-3) -> Held | None:
        """The profile where the quantities are within ``precision`` scales of ``target``, if they can be."""
        stiffness, before = _STIFFNESS / scale**2, np.inf
        for _ in range(14):
            start = self.pull(start, target, stiffness, start.force)
            miss = abs((start.values - target) / scale).max()
            if miss < precision and abs(start.force @ (start.values - target)) < 10 * precision:
                return start
            stiffness, before = stiffness * (30 if miss > before / 10 else 1), miss
        return None

    def height_at(self, point: Held, target: NDArray) -> float:
        """The profile at ``target``, from its height and slope at a point very near."""
        return float(point.height + point.force @ (target - point.values))

    def deviate(self, point: Held, target: NDArray) -> float:
        """The root of the likelihood-ratio statistic."""
        return float(np.sqrt(2 * max(self.top.height - self.height_at(point, target), 0.0)))

    def limit(
        self,
        sign: int,
        critical: float,
        error: float,
        deviate: Callable[[Held, NDArray], float] | None = None,
    ) -> float:
        """Where ``deviate`` first reaches ``critical`` on one side of a single quantity's estimate.

        If it never does, that is the quantity's bound, which may be infinite. ``error`` sizes the first step.
        """
        precision = 1e-3 if deviate is None else 1e-7
        deviate = deviate or self.deviate
        [estimate], inside = self.top.values, self.top
        if sign == self.infinite_signs[0]:
            return sign * np.inf
        first = distance = critical * error if 0 < error < np.inf else max(abs(estimate) / 2, 0.05)
        firmness, level = 1.0, 0.0
        for _ in range(60):
            target = np.array([estimate + sign * distance])
            stiffness = np.array([firmness * _STIFFNESS / distance**2])
            point = self.pull(inside, target, stiffness, np.zeros(1))
            before, reached = (sign * (p.values[0] - estimate) for p in (inside, point))
            level, previous = deviate(point, point.values), level
            if level >= critical and reached > before:
                return self._root(inside, point, previous, level, critical, deviate, precision)
            inside = point
            if reached - before > (distance - before) / 2:
                if reached > 1e4 * first and level - previous < 1e-3:
                    return sign * np.inf
                distance = reached * np.clip(1.1 * critical / max(level, 1e-9), 1.1, 8.0)
            elif firmness > 1 and reached - before < 1e-9 * distance:
                break
            else:
                firmness *= 100
        return self._bound(inside, self._penalised(target, stiffness / firmness, np.zeros(1)))

    def _bound(self, point: Held, objective: Objective) -> float:
        with np.errstate(all="ignore"):
            settled = refine(
                objective, replace(point.optimum, value=-np.inf), (self.top.optimum.chart, self.top.optimum.u)
            )
        exact = settled.chart.unconstrained(settled.u, exact=True)
        [[bound]] = self.function(exact[None])
        close = abs(bound - point.values[0]) <= 1e-4 * (abs(bound - self.top.values[0]) + 1e-6)
        bound = float(bound if close else point.values[0])
        # Along a ridge, 0 is reached only as another parameter grows without limit.
        return 0.0 if abs(bound) < 1e-6 * abs(self.top.values[0]) < np.inf else bound

    def _root(
        self,
        inside: Held,
        outside: Held,
        low: float,
        high: float,
        critical: float,
        deviate: Callable[[Held, NDArray], float],
        precision: float,
    ) -> float:
        known = {inside.values[0]: (inside, low), outside.values[0]: (outside, high)}
        scale = abs(outside.values - self.top.values)

        def excess(value: float) -> float:
            if value not in known:
                nearest = known[min(known, key=lambda other: abs(other - value))][0]
                target = np.array([value])
                point = self.hold(nearest, target, scale, precision)
                known[value] = (nearest, 10 * critical) if point is None else (point, deviate(point, target))
            level = min(known[value][1], 10 * critical)
            return 0.0 if abs(level - critical) < 2e-6 else level - critical

        # Relative to the width of the interval where that is the smaller, as it is at a large offset.
        rtol = max(1e-9 * min(1.0, scale[0] / max(map(abs, known))), 1e-15)
        return float(brentq(excess, *known, xtol=1e-13 * scale[0], rtol=rtol))

    def curve(self, values: NDArray) -> NDArray:
        """The profile of a single quantity at each of ``values``; ``-inf`` where it cannot go."""
        heights = np.full(len(values), -np.inf)
        [estimate] = self.top.values
        scale = np.array([abs(values - estimate).max() or 1e-12])
        order = np.argsort(abs(values - estimate))
        for side in (values[order] < estimate, values[order] >= estimate):
            point = self.top
            for i in order[side]:
                # Near a quadratic maximum the slope grows in proportion to the distance.
                gone = point.values[0] - estimate
                guess = replace(
                    point, force=point.force * np.clip((values[i] - estimate) / gone if gone else 0, 0, 2)
                )
                if (found := self.hold(guess, values[[i]], scale)) is None:
                    break
                point, heights[i] = found, self.height_at(found, values[[i]])
        return heights

    def _inside(self, point: Held) -> Optimum:
        return replace(point.optimum, held=point.optimum.chart.gap(point.optimum.u) < 1e-3)

    def constraints(self, point: Held) -> int:
        """How many independent directions holding the quantities removes at this point."""
        slopes = jacobian(self.function, self._inside(point))
        sizes = np.linalg.norm(slopes, axis=1)
        moving = sizes > 1e-5 * abs(point.values - self.top.values) + 1e-300
        return (
            int(np.linalg.matrix_rank(slopes[moving] / sizes[moving, None], tol=1e-6)) if moving.any() else 0
        )

    def score(self, point: Held) -> float:
        """Rao's statistic at a point of the profile, with the expected information there."""
        if not self.constraints(
            point
        ):  # the quantity is on its bound, where the data are certain or impossible
            return 0.0 if self.deviate(point, point.values) < 1e-2 else np.inf
        at = self._inside(point)
        gradient = at.chart.pull_back(at.u, self.summit.problem(at.x)[1])[at.interior]
        information = self.summit.expected_information(at)
        sizes = np.sqrt(np.maximum(np.diag(information), 1e-300))
        inverse = np.linalg.pinv(information / np.outer(sizes, sizes), rtol=1e-8, hermitian=True)
        return float(gradient / sizes @ inverse @ (gradient / sizes))
