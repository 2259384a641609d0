"""The profile likelihood: the best fit with some quantities held at given values.

A quantity may be any function of the parameters, so it is held by an augmented Lagrangian (Nocedal and Wright
2006, section 17.3) rather than by fixing a coordinate. For a MAP fit, read "log posterior" for "log-likelihood".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from likebayes_pm.inference.optimise.boundaries import refine
from likebayes_pm.inference.optimise.curvature import Quantities, jacobian
from likebayes_pm.inference.optimise.optimiser import ON_BOUND, Optimum, ValueAndGradient, lbfgs
from likebayes_pm.inference.optimise.reparameterise_kernels import HALF_LINE
from likebayes_pm.inference.optimise.surface import LikelihoodSurface

_PENALTY = 300.0  # the penalty's curvature, in log units over one scale squared
_MAX_UPDATES = 14  # of the multipliers, in holding the quantities at one value
_MAX_STEPS = 60  # outwards, in search of a confidence limit
_PROFILE_PRECISION, SCORE_PRECISION = 1e-3, 1e-7  # scales; only the profile can be extrapolated from nearby

type RootStatistic = Callable[["ProfilePoint", NDArray], float]
"""The square root of a test statistic for some target values, from a point on the profile beside them."""


@dataclass(frozen=True)
class ProfilePoint:
    """A point on the profile."""

    values: NDArray
    """What the quantities are here."""
    log_likelihood: float
    """The objective, without the penalty."""
    optimum: Optimum
    multipliers: NDArray
    """The Lagrange multipliers, which are the gradient of the profile."""


class _InfiniteEstimates:
    """Which quantities have infinite estimates, and the scales on which to approach their other limits."""

    def __init__(self, optimum: Optimum, function: Quantities) -> None:
        reparam, x, centre = optimum.reparam, optimum.x, optimum.reparam.layout.centre
        self.optimum = optimum
        """With each infinite positive parameter measured against its initial value."""
        self.signs = self.sizes = np.zeros(function(x[None]).shape[1])
        """The sign of each infinite estimate, and the initial size of one that grows exponentially; else 0."""
        positive = optimum.infinite & (reparam.kinds == HALF_LINE)
        # Several real coordinates may be infinite only in combination.
        remote = optimum.infinite if optimum.infinite.sum() == 1 else positive
        if not remote.any():
            return
        outwards = np.isin(np.arange(len(x)), reparam.positions[remote]) * (x - centre)
        with np.errstate(all="ignore"):
            initial, here, further, furthest = function(x + np.outer([-1, 0, 0.25, 0.5], outwards))
            # A quantity with a finite limit slows down on the way out.
            unbounded = abs(furthest - further) > 0.9 * abs(further - here) + 1e-6 * abs(here)
        self.signs = np.where(unbounded, np.sign(further - here), 0)
        sizes = np.where(np.isfinite(initial) & (initial != 0), abs(initial), 1.0)
        self.sizes = np.where(unbounded & (abs(further) > 2 * abs(here)), sizes, 0.0)
        reparam, u = reparam.around(x, np.where(positive, reparam.around(centre)[0].scales, reparam.scales))
        self.optimum = replace(optimum, reparam=reparam, u=u)


class Profile:
    """The profile of the entries of ``function``, which maps points ``x`` to rows of quantities.

    An infinite estimate stands many powers of ten from its confidence limit, so such a quantity is handled on
    a logarithmic scale. Every method takes and gives values on the scale of `compress`.
    """

    def __init__(self, surface: LikelihoodSurface, function: Quantities) -> None:
        self.surface = surface
        infinities = _InfiniteEstimates(surface.optimum, function)
        optimum, self._sizes, self.infinite_signs = infinities.optimum, infinities.sizes, infinities.signs
        self.function = (lambda points: self.compress(function(points))) if self._sizes.any() else function
        estimate = self.function(optimum.x[None])[0]
        self.maximum = ProfilePoint(estimate, optimum.value, optimum, np.zeros(len(estimate)))
        self.highest = optimum.value
        # Only the coordinates that the quantities depend on are differenced, found at a point off the bounds.
        reparam = optimum.reparam
        x = reparam.unconstrained(reparam.off_bounds(optimum.u, 0.1) + 1e-3)
        self._columns = np.flatnonzero(~reparam.layout.mask(surface.objective.hidden))
        self._columns = self._columns[self._differentiate(x)[1].any(axis=1)]

    def compress(self, values: NDArray) -> NDArray:
        """From the quantities' own scales to the profile's."""
        with np.errstate(all="ignore"):
            return np.where(self._sizes > 0, np.arcsinh(values / self._sizes), values)

    def expand(self, values: NDArray) -> NDArray:
        """The inverse of `compress`."""
        with np.errstate(all="ignore"):
            return np.where(self._sizes > 0, np.sinh(values) * self._sizes, values)

    def _differentiate(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The quantities at ``x``, and their derivatives: a row for each coordinate that they depend on."""
        columns = self._columns
        steps = 1e-5 * np.maximum(abs(x[columns]), 1e-2 * self.surface.objective.units[columns])
        shifts = np.zeros((len(columns), len(x)))
        shifts[np.arange(len(columns)), columns] = steps
        values = self.function(np.vstack([x, x + shifts, x - shifts]))
        return values[0], np.subtract(*np.split(values[1:], 2)) / (2 * steps[:, None])

    def _augmented(self, target: NDArray, penalty: NDArray, multipliers: NDArray) -> ValueAndGradient:
        """The augmented Lagrangian for the constraint that the quantities equal ``target``."""

        def objective(x: NDArray) -> tuple[float, NDArray]:
            value, gradient = self.surface.objective(x)
            values, derivatives = self._differentiate(x)
            residual = values - target
            gradient[self._columns] -= derivatives @ (multipliers + penalty * residual)
            return value - (multipliers + penalty * residual / 2) @ residual, gradient

        return objective

    def _pull(
        self, start: ProfilePoint, target: NDArray, penalty: NDArray, multipliers: NDArray
    ) -> ProfilePoint:
        """Draw the quantities towards ``target``. Wherever they come to rest is exactly on the profile."""
        reparam, axes = start.optimum.reparam, self.surface.axes
        u = reparam.off_bounds(start.optimum.u)
        with np.errstate(all="ignore"):
            if axes is not None:  # shorten the axes along which the penalty is stiff
                derivatives = np.zeros((reparam.layout.size, len(target)))
                derivatives[self._columns] = self._differentiate(reparam.unconstrained(u))[1]
                along_axes = axes.T @ np.column_stack([reparam.pull_back(u, d.copy()) for d in derivatives.T])
                scaled = np.nan_to_num(along_axes * np.sqrt(penalty))
                stiff, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
                axes = axes - (axes @ stiff) * (1 - 1 / np.hypot(1, sizes)) @ stiff.T
            found = lbfgs(self._augmented(target, penalty, multipliers), reparam, u, axes=axes)
        values, log_likelihood = self.function(found.x[None])[0], self.surface.objective(found.x)[0]
        self.highest = max(self.highest, log_likelihood)
        return ProfilePoint(values, log_likelihood, found, multipliers + penalty * (values - target))

    def hold(
        self, start: ProfilePoint, target: NDArray, scale: NDArray, precision: float = _PROFILE_PRECISION
    ) -> ProfilePoint | None:
        """The profile where the quantities are within ``precision`` scales of ``target``, if they can be."""
        penalty, before = _PENALTY / scale**2, np.inf
        for _ in range(_MAX_UPDATES):
            start = self._pull(start, target, penalty, start.multipliers)
            residual = abs((start.values - target) / scale).max()
            if residual < precision and abs(start.multipliers @ (start.values - target)) < 10 * precision:
                return start
            if residual > before / 10:
                penalty = penalty * 30
            before = residual
        return None

    def log_likelihood_at(self, point: ProfilePoint, target: NDArray) -> float:
        """The profile at ``target``, extrapolated from a point very near."""
        return float(point.log_likelihood + point.multipliers @ (target - point.values))

    def _root_likelihood_ratio(self, point: ProfilePoint, target: NDArray) -> float:
        return float(
            np.sqrt(2 * max(self.maximum.log_likelihood - self.log_likelihood_at(point, target), 0.0))
        )

    def _root_score(self, point: ProfilePoint, target: NDArray) -> float:
        return np.sqrt(self.score(point))

    def limits(self, critical: float, error: float, score: bool = False) -> NDArray:
        """The lower and upper confidence limits of a single quantity.

        They are where the root of the likelihood-ratio statistic, or of the ``score`` statistic, first reaches
        ``critical``. If it never does, the limit is the quantity's bound, which may be infinite. The standard
        error ``error`` sizes the first step.
        """
        test = (
            (self._root_score, SCORE_PRECISION)
            if score
            else (self._root_likelihood_ratio, _PROFILE_PRECISION)
        )
        return np.array([self._limit(sign, critical, error, *test) for sign in (-1, 1)])

    def _limit(
        self, sign: int, critical: float, error: float, root_statistic: RootStatistic, precision: float
    ) -> float:
        if sign == self.infinite_signs[0]:
            return sign * np.inf
        [estimate], inside = self.maximum.values, self.maximum
        first = distance = critical * error if 0 < error < np.inf else max(abs(estimate) / 2, 0.05)
        boost, statistic = 1.0, 0.0
        for _ in range(_MAX_STEPS):
            target = np.array([estimate + sign * distance])
            penalty = np.array([boost * _PENALTY / distance**2])
            point = self._pull(inside, target, penalty, np.zeros(1))
            before, reached = sign * (inside.values[0] - estimate), sign * (point.values[0] - estimate)
            statistic, previous = root_statistic(point, point.values), statistic
            if statistic >= critical and reached > before:
                return self._root(inside, point, previous, statistic, critical, root_statistic, precision)
            inside = point
            if reached - before > (distance - before) / 2:  # the quantity followed, so aim further
                if reached > 1e4 * first and statistic - previous < 1e-3:  # the profile has levelled out
                    return sign * np.inf
                distance = reached * np.clip(1.1 * critical / max(statistic, 1e-9), 1.1, 8.0)
            elif boost > 1 and reached - before < 1e-9 * distance:  # it is at its bound
                break
            else:
                boost *= 100
        return self._bound(inside, self._augmented(target, penalty / boost, np.zeros(1)))

    def _bound(self, point: ProfilePoint, objective: ValueAndGradient) -> float:
        """The exact end of the quantity's range, which ``point`` has all but reached."""
        start = self.maximum.optimum.reparam, self.maximum.optimum.u
        with np.errstate(all="ignore"):
            refined = refine(objective, replace(point.optimum, value=-np.inf), start)
        exact = refined.reparam.unconstrained(refined.u, exact=True)
        [[bound]] = self.function(exact[None])
        close = abs(bound - point.values[0]) <= 1e-4 * (abs(bound - self.maximum.values[0]) + 1e-6)
        bound = float(bound if close else point.values[0])
        # Along a ridge, 0 is reached only as another parameter grows without limit.
        return 0.0 if abs(bound) < 1e-6 * abs(self.maximum.values[0]) < np.inf else bound

    def _root(
        self,
        inside: ProfilePoint,
        outside: ProfilePoint,
        low: float,
        high: float,
        critical: float,
        root_statistic: RootStatistic,
        precision: float,
    ) -> float:
        """Brent's method between two points of the profile, whose root statistics are ``low`` and ``high``."""
        known = {inside.values[0]: (inside, low), outside.values[0]: (outside, high)}
        scale = abs(outside.values - self.maximum.values)

        def excess(value: float) -> float:
            if value not in known:
                nearest = known[min(known, key=lambda other: abs(other - value))][0]
                target = np.array([value])
                point = self.hold(nearest, target, scale, precision)
                known[value] = (
                    (nearest, 10 * critical) if point is None else (point, root_statistic(point, target))
                )
            statistic = min(known[value][1], 10 * critical)
            return 0.0 if abs(statistic - critical) < 2e-6 else statistic - critical

        # Relative to the width of the interval where that is the smaller, as it is at a large offset.
        rtol = max(1e-9 * min(1.0, scale[0] / max(map(abs, known))), 1e-15)
        return float(brentq(excess, *known, xtol=1e-13 * scale[0], rtol=rtol))

    def curve(self, values: NDArray) -> NDArray:
        """The profile of a single quantity at each of ``values``; ``-inf`` where it cannot go."""
        curve = np.full(len(values), -np.inf)
        [estimate] = self.maximum.values
        scale = np.array([abs(values - estimate).max() or 1e-12])
        order = np.argsort(abs(values - estimate))
        for side in (values[order] < estimate, values[order] >= estimate):
            point = self.maximum
            for i in order[side]:
                # Near a quadratic maximum the gradient grows in proportion to the distance.
                so_far = point.values[0] - estimate
                growth = np.clip((values[i] - estimate) / so_far, 0, 2) if so_far else 0
                guess = replace(point, multipliers=point.multipliers * growth)
                if (found := self.hold(guess, values[[i]], scale)) is None:
                    break
                point, curve[i] = found, self.log_likelihood_at(found, values[[i]])
        return curve

    def _with_bounds_held(self, point: ProfilePoint) -> Optimum:
        return replace(point.optimum, held=point.optimum.gaps < ON_BOUND)

    def count_constraints(self, point: ProfilePoint) -> int:
        """How many independent directions holding the quantities removes at this point."""
        derivatives = jacobian(self.function, self._with_bounds_held(point))
        sizes = np.linalg.norm(derivatives, axis=1)
        moving = sizes > 1e-5 * abs(point.values - self.maximum.values) + 1e-300
        if not moving.any():
            return 0
        return int(np.linalg.matrix_rank(derivatives[moving] / sizes[moving, None], tol=1e-6))

    def score(self, point: ProfilePoint) -> float:
        """Rao's statistic at a point of the profile, with the expected information there."""
        if not self.count_constraints(point):  # on the quantity's bound, the data are certain or impossible
            return 0.0 if self._root_likelihood_ratio(point, point.values) < 1e-2 else np.inf
        at = self._with_bounds_held(point)
        gradient = at.reparam.pull_back(at.u, self.surface.objective(at.x)[1])[at.interior]
        information = self.surface.expected_information(at)
        sizes = np.sqrt(np.maximum(np.diag(information), 1e-300))
        inverse = np.linalg.pinv(information / np.outer(sizes, sizes), rtol=1e-8, hermitian=True)
        return float(gradient / sizes @ inverse @ (gradient / sizes))
