"""Local maximisation in a `Reparameterisation`: L-BFGS, the Hessian and Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

type Objective = Callable[[NDArray], tuple[float, NDArray]]
"""From a point on the unconstrained scale to the value to maximise and its gradient."""

SMALL = 30
"""Up to this many coordinates, a Hessian costs little enough to polish and check every fit."""

MEDIUM = 300
"""The same, where most coordinates are real: nothing else copes with their units and correlations."""

_WEAK = 1e-5  # an eigenvalue of the scaled Hessian that differences along the coordinates measure poorly
_PROBES = (0.004, 0.02, 0.1)  # standard errors; a curved ridge looks quadratic at one of them at most
_BALANCED = 12  # variables; each costs a gradient to balance
_GAIN = 1e-7  # log-likelihood; smaller changes are rounding


@dataclass(frozen=True)
class Optimum:
    chart: Reparameterisation
    u: NDArray
    value: float
    converged: bool
    held: NDArray
    """A mask of the coordinates that rest on a bound or have run off to infinity."""
    unbounded: NDArray
    """A mask of the coordinates along which the objective grows without limit."""
    walled: NDArray | bool = False
    """A mask of the held coordinates that stand where the density drops to zero, as at a uniform's end."""
    vanishing: NDArray | bool = False
    """A mask of the held coordinates whose estimate is 0, but which stop short to keep some digits."""
    regular: bool = False
    """Whether it is known to curve clearly in every free direction, with no bound or infinity close by."""

    @property
    def rounding(self) -> float:
        """The least change of the objective that counts as one."""
        return max(_GAIN, 1e-12 * abs(self.value))

    @property
    def affords_hessian(self) -> bool:
        return len(self.u) <= (MEDIUM if 2 * np.sum(self.chart.kinds == REAL) > len(self.u) else SMALL)

    @property
    def x(self) -> NDArray:
        return self.chart.unconstrained(self.u)

    @property
    def on_bounds(self) -> NDArray:
        """``x``, with each held coordinate so far out that its value is exactly the bound."""
        if not self.held.any():
            return self.x
        return self.chart.unconstrained(
            np.where(self.held, self.u, self.chart.off_bounds(self.u, 1e-6)), exact=True
        )

    @property
    def infinite(self) -> NDArray:
        return self.held & (self.chart.gap(self.u) > 1e-3) & np.logical_not(self.walled | self.vanishing)

    @property
    def interior(self) -> NDArray:
        """The indices of a set of coordinates that describe every free direction once."""
        return np.flatnonzero(~self.held & ~self.chart.redundant(self.u))


def reparameterised(objective: Objective, chart: Reparameterisation) -> Objective:
    def evaluate(u: NDArray) -> tuple[float, NDArray]:
        value, gradient = objective(chart.unconstrained(u))
        return value, chart.pull_back(u, gradient)

    return evaluate


def _balance(function: Objective, owners: NDArray, u: NDArray, slope: NDArray, held: NDArray) -> NDArray:
    """Factors that shorten the steps of the variables that curve more than the typical coordinate does.

    A parameter that all the data inform, beside hundreds that each see a part, would hold them all to its pace.
    """
    curvatures, shifts = np.zeros(len(u)), np.random.default_rng(0).choice([-1e-5, 1e-5], len(u))
    for owner in np.unique(owners[~held]) if np.ptp(owners) else ():
        own = (owners == owner) & ~held
        curvatures[own] = np.median(abs(function(u + shifts * own)[1] - slope)[own])
    typical = np.median(curvatures)
    if not 0 < typical < np.inf:
        return np.ones(len(u))
    return np.sqrt(typical / curvatures.clip(typical, 1e4 * typical))


def lbfgs(
    objective: Objective,
    chart: Reparameterisation,
    u: NDArray,
    held: NDArray | None = None,
    tolerance: float = 1e-9,
    axes: NDArray | None = None,
) -> Optimum:
    """L-BFGS from ``u``, until a step gains less than ``tolerance``.

    ``axes`` has columns about one standard error long, if the curvature is known from a fit nearby.
    """
    function = reparameterised(objective, chart)
    held = np.zeros(len(u), dtype=bool) if held is None else held
    first, slope = function(u)
    if not (np.isfinite(first) and np.isfinite(slope).all()):
        return Optimum(chart, u, -np.inf, False, held, np.zeros_like(held))
    if not len(u):
        return Optimum(chart, u, float(first), True, held, held)
    # L-BFGS makes its first step one unit long, and a unit of these coordinates is nearly their whole range.
    frame = np.where(held, 0.0, 0.1) if axes is None else axes * ~held[:, None]
    if axes is None and len(u) > SMALL and len(np.unique(chart.owners)) <= _BALANCED:
        frame *= _balance(function, chart.owners, u, slope, held)
    apply = np.multiply if axes is None else np.matmul

    best = first, u  # L-BFGS reports its last trial, which after a failed line search is not its best

    def loss(step: NDArray) -> tuple[float, NDArray]:
        nonlocal best
        trial = u + apply(frame, step)
        value, gradient = function(trial) if step.any() else (first, slope)
        if not np.isfinite(value + gradient.sum()):
            return 1e3 * (1 + abs(first)), np.zeros(len(step))  # finite, so that the line search steps back
        if value >= best[0]:
            best = value, trial
        return -value, -apply(frame.T, gradient)

    limits = {
        "ftol": max(tolerance / max(1.0, abs(first)), 1e-13),
        "gtol": 1e-9 if axes is None else 1e-6,
        "maxiter": 2000,
    }
    found = minimize(
        loss, np.zeros(len(u)), jac=True, method="L-BFGS-B", options={"maxcor": 25, "maxls": 40, **limits}
    )
    u = np.where(held, u, chart.fold(best[1]))
    return Optimum(chart, u, float(best[0]), found.status != 1, held, np.zeros_like(held))


def difference_step(optimum: Optimum, information: NDArray) -> float:
    """The step for differences, in standard errors. It grows where the objective has few digits left."""
    rounding = np.spacing(abs(optimum.u[optimum.interior])) * np.sqrt(abs(np.diag(information)))
    least = 0.05 if np.any(optimum.vanishing) else 1e-4
    return float(np.clip(np.cbrt(rounding.max(initial=0)), least, 0.1))


def hessian(function: Objective, optimum: Optimum, base: NDArray | None = None) -> NDArray:
    """Minus the Hessian over the interior coordinates, from differences of the exact gradient.

    They are central, or forward from the gradient ``base`` at half the cost.
    """
    information = differenced(function, optimum, base, 1e-4)
    aim = difference_step(optimum, information)
    return information if aim < 1e-3 else differenced(function, optimum, None, aim)


def differenced(function: Objective, optimum: Optimum, base: NDArray | None, aim: float) -> NDArray:
    """`hessian` with steps of about ``aim`` standard errors, whatever the units."""
    u, free = optimum.u, optimum.interior
    gaps = optimum.chart.gap(u)
    usual = aim / 10 / max(1.0, np.sqrt(abs(optimum.value) / 1e3))  # curvature grows with the data
    columns = np.zeros((len(free), len(free)))
    for column, i in enumerate(free):
        real = optimum.chart.kinds[i] == REAL
        longest = np.inf if real else min(10 * aim, max(gaps[i], 1e-6) / 10)
        step = min(usual * max(1.0, abs(u[i])), longest)
        for _ in range(6):
            shift = np.zeros(len(u))
            shift[i] = (u[i] + max(step, 4 * np.spacing(abs(u[i])))) - u[i]  # as rounding leaves it
            behind = function(u - shift)[1] if base is None else base
            columns[column] = (behind - function(u + shift)[1])[free] / (shift[i] * (1 + (base is None)))
            size = step * np.sqrt(abs(columns[column, column]))
            better = min(step * np.clip(aim / max(size, 1e-300), 1e-4, 1e4), longest)
            if not np.isfinite(size):
                better = step * 1e-3
            elif (1e-6 < size < 3e-3 if aim <= 1e-4 else aim / 1.5 < size < 1.5 * aim) or better == step:
                break
            step = better
    return np.nan_to_num(columns + columns.T, posinf=0.0, neginf=0.0) / 2


class Axes(NamedTuple):
    """Directions that diagonalise an information matrix, with each coordinate scaled to unit curvature."""

    eigenvalues: NDArray
    directions: NDArray
    confirmed: NDArray
    """A mask of the small eigenvalues that the objective's own values bear out."""


def principal_axes(function: Objective, optimum: Optimum, information: NDArray, sizes: NDArray) -> Axes:
    """The eigenvectors of the scaled ``information``, with the weak ones measured again along themselves.

    A covariate far from zero, such as a date, ties its slope to the intercept so closely that differences along
    the coordinates lose the remaining curvature in rounding.
    """
    eigenvalues, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
    found = Axes(eigenvalues, vectors / sizes[:, None], np.zeros(len(sizes), dtype=bool))
    free = optimum.interior
    small = abs(eigenvalues) < _WEAK
    weak = small & (abs(vectors[optimum.chart.kinds[free] != REAL]).max(axis=0, initial=0) < 1e-2)
    if not weak.any():
        return found

    def moved(step: NDArray) -> tuple[float, NDArray]:
        u = optimum.u.copy()
        u[free] += step
        value, gradient = function(u)
        return value, gradient[free]

    strong, values, axes = found.directions[:, ~small], eigenvalues[weak], found.directions[:, weak]
    for floor in (1e-8, 1e-16, 1e-22):
        lengths = 1e-2 / np.sqrt(np.maximum(abs(values), floor))
        products = np.array([moved(-step)[1] - moved(step)[1] for step in (axes * lengths).T]).T / (
            2 * lengths
        )
        if not np.isfinite(products).all():
            return found
        axes = axes - strong @ (strong.T @ products / eigenvalues[~small, None])
        values, turn = np.linalg.eigh((axes.T @ products + products.T @ axes) / 2)
        axes = axes @ turn
    here = function(optimum.u)[0]

    def is_quadratic(axis: NDArray, value: float) -> bool:
        if not abs(value) > 1e-23:
            return False
        steps = [length * axis / np.sqrt(abs(value)) for length in _PROBES]
        falls = np.array([2 * here - moved(step)[0] - moved(-step)[0] for step in steps])
        return np.isclose(falls * np.sign(value), np.square(_PROBES), rtol=0.3, atol=0).sum() > 1

    confirmed = [is_quadratic(axis, value) for axis, value in zip(axes.T, values, strict=True)]
    if any(confirmed):
        found.eigenvalues[weak], found.directions[:, weak], found.confirmed[weak] = values, axes, confirmed
    return found


def newton(objective: Objective, optimum: Optimum, most: int = 25) -> Optimum:
    """Polish with Newton steps, which are blind to the units of the parameters. At most ``most`` Hessians."""
    function, free = reparameterised(objective, optimum.chart), optimum.interior
    if not len(free):
        return replace(optimum, converged=True, regular=True)
    value, gradient = function(optimum.u)
    for _ in range(most):
        curvature = hessian(function, optimum, gradient)
        sizes = np.sqrt(np.maximum(abs(np.diag(curvature)), 1e-30))
        eigenvalues, axes, confirmed = principal_axes(function, optimum, curvature, sizes)
        root = axes / np.sqrt(np.maximum(abs(eigenvalues), np.where(confirmed, 0, 1e-7)))
        regular = eigenvalues[0] > 1e-3 and np.all(
            sizes * np.minimum(optimum.chart.gap(optimum.u)[free], 1) > 2
        )
        before = np.inf
        # One Hessian serves for as long as each step leaves a hundredth of the gain or less.
        while (promised := np.sum((gradient[free] @ root) ** 2) / 2) < before / 100:
            step, before, reached = np.zeros(len(gradient)), promised, -np.inf
            step[free] = root @ (gradient[free] @ root)
            for length in 0.25 ** np.arange(12):
                trial = np.where(optimum.held, optimum.u, optimum.chart.fold(optimum.u + length * step))
                reached, slope = function(trial)
                if reached >= value - 1e-3 * optimum.rounding or promised < optimum.rounding:
                    break
            stuck = not reached > value
            if reached >= value - optimum.rounding:
                optimum, value, gradient = replace(optimum, u=trial, value=reached), reached, slope
            if promised < optimum.rounding or stuck:
                converged = bool(promised < 1e3 * optimum.rounding)
                return replace(optimum, converged=converged, regular=bool(regular and converged))
    return replace(optimum, converged=False)
