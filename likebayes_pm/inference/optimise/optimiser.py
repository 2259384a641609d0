"""Local maximisation in square-root coordinates: L-BFGS, the observed information and Newton's method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

type ValueAndGradient = Callable[[NDArray], tuple[float, NDArray]]
"""A function to maximise. One named ``objective`` takes ``x``, and one named ``function`` takes ``u``."""

SMALL = 30
"""Up to this many coordinates, a Hessian costs little enough to polish and check every fit."""

MEDIUM = 300
"""The same, where most coordinates are real: nothing else copes with their units and correlations."""

ON_BOUND = 1e-3
"""A coordinate this near to its bound counts as on it."""

_NONE: Any = np.False_  # the empty mask, of any length
_MIN_GAIN = 1e-7  # of log-likelihood; a smaller change is rounding error
_MAX_PRECONDITIONED = 12  # variables; each costs a gradient
_DIFFERENCE_STEP = 1e-4  # standard errors
# Eigenvalues of the information matrix, once it is scaled to a unit diagonal:
_CLEAR_EIGENVALUE = 1e-3  # above this, a direction is clearly curved
_WEAK_EIGENVALUE = 1e-5  # below this, differences along the coordinates measure it poorly
_PROBES = (0.004, 0.02, 0.1)  # standard errors; a curved ridge looks quadratic at one of them at most


@dataclass(frozen=True)
class Optimum:
    """Where an optimiser stopped: the point ``u`` in the coordinates ``reparam``, and the objective there."""

    reparam: Reparameterisation
    u: NDArray
    value: float
    converged: bool
    held: NDArray
    """A mask of the coordinates that rest on a bound or have run off to infinity: the active set."""
    unbounded: NDArray = _NONE
    """A mask of the coordinates along which the objective grows without limit."""
    at_support_edge: NDArray = _NONE
    """A mask of the held coordinates that stand where the density drops to zero, as at a uniform's end."""
    vanishing: NDArray = _NONE
    """A mask of the held coordinates whose estimate is 0, but which stop short to keep some digits."""
    regular: bool = False
    """Whether it is known to curve clearly in every free direction, with no bound or infinity close by."""

    @property
    def rounding(self) -> float:
        """The smallest change of the objective that is more than rounding error."""
        return max(_MIN_GAIN, 1e-12 * abs(self.value))

    @property
    def affords_hessian(self) -> bool:
        mostly_real = 2 * np.sum(self.reparam.kinds == REAL) > len(self.u)
        return len(self.u) <= (MEDIUM if mostly_real else SMALL)

    @property
    def x(self) -> NDArray:
        return self.reparam.unconstrained(self.u)

    @property
    def on_bounds(self) -> NDArray:
        """``x``, with each held coordinate so far out that its value is exactly the bound."""
        if not self.held.any():
            return self.x
        u = np.where(self.held, self.u, self.reparam.off_bounds(self.u, 1e-6))
        return self.reparam.unconstrained(u, exact=True)

    @property
    def gaps(self) -> NDArray:
        """How far each coordinate is from its nearer bound."""
        return self.reparam.gap(self.u)

    @property
    def infinite(self) -> NDArray:
        """A mask of the coordinates whose estimate is infinite."""
        return self.held & (self.gaps > ON_BOUND) & ~(self.at_support_edge | self.vanishing)

    @property
    def interior(self) -> NDArray:
        """The indices of a set of coordinates that describe every free direction once."""
        return np.flatnonzero(~self.held & ~self.reparam.redundant(self.u))


def one_hot(index: int | np.integer, size: int) -> NDArray:
    """A mask of one coordinate."""
    return np.arange(size) == index


def reparameterised(objective: ValueAndGradient, reparam: Reparameterisation) -> ValueAndGradient:
    """``objective`` as a function of ``u``."""

    def function(u: NDArray) -> tuple[float, NDArray]:
        value, gradient = objective(reparam.unconstrained(u))
        return value, reparam.pull_back(u, gradient)

    return function


def _preconditioner(
    function: ValueAndGradient, owners: NDArray, u: NDArray, gradient: NDArray, held: NDArray
) -> NDArray:
    """Factors that shorten the steps of the variables that curve more than the typical coordinate does.

    A parameter that all the data inform, beside hundreds that each see a part, would hold them all to its pace.
    """
    curvatures, shifts = np.zeros(len(u)), np.random.default_rng(0).choice([-1e-5, 1e-5], len(u))
    for owner in np.unique(owners[~held]):
        own = (owners == owner) & ~held
        curvatures[own] = np.median(abs(function(u + shifts * own)[1] - gradient)[own])
    typical = np.median(curvatures)
    if not 0 < typical < np.inf:
        return np.ones(len(u))
    return np.sqrt(typical / curvatures.clip(typical, 1e4 * typical))


def lbfgs(
    objective: ValueAndGradient,
    reparam: Reparameterisation,
    u: NDArray,
    held: NDArray | None = None,
    tolerance: float = 1e-9,
    axes: NDArray | None = None,
) -> Optimum:
    """Maximise by L-BFGS from ``u``, until a step gains less than ``tolerance``.

    The ``held`` coordinates stay as they are. ``axes`` has columns about one standard error long, if the
    curvature is known from a fit nearby.
    """
    function = reparameterised(objective, reparam)
    held = np.zeros(len(u), dtype=bool) if held is None else held
    first_value, first_gradient = function(u)
    if not (np.isfinite(first_value) and np.isfinite(first_gradient).all()):
        return Optimum(reparam, u, -np.inf, False, held)
    if not len(u):
        return Optimum(reparam, u, float(first_value), True, held)
    apply: Callable[[NDArray, NDArray], NDArray]
    if axes is None:
        # L-BFGS makes its first step one unit long, and a unit of these coordinates is nearly their whole range.
        basis, apply = np.where(held, 0.0, 0.1), np.multiply
        if len(u) > SMALL and 1 < len(np.unique(reparam.owners)) <= _MAX_PRECONDITIONED:
            basis *= _preconditioner(function, reparam.owners, u, first_gradient, held)
    else:
        basis, apply = axes * ~held[:, None], np.matmul

    # SciPy reports its last trial, which after a failed line search is not its best.
    best_value, best_u = first_value, u

    def loss(step: NDArray) -> tuple[float, NDArray]:
        nonlocal best_value, best_u
        trial = u + apply(basis, step)
        value, gradient = function(trial) if step.any() else (first_value, first_gradient)
        if not np.isfinite(value + gradient.sum()):  # a finite loss makes the line search step back
            return 1e3 * (1 + abs(first_value)), np.zeros(len(step))
        if value >= best_value:
            best_value, best_u = value, trial
        return -value, -apply(basis.T, gradient)

    options = {
        "ftol": max(tolerance / max(1.0, abs(first_value)), 1e-13),
        "gtol": 1e-9 if axes is None else 1e-6,
        "maxiter": 2000,
        "maxcor": 25,
        "maxls": 40,
    }
    out_of_iterations = (
        minimize(loss, np.zeros(len(u)), jac=True, method="L-BFGS-B", options=options).status == 1
    )
    u = np.where(held, u, reparam.fold(best_u))
    return Optimum(reparam, u, float(best_value), not out_of_iterations, held)


def difference_step(optimum: Optimum, information: NDArray) -> float:
    """The step for differences, in standard errors. It grows where the objective has few digits left."""
    rounding = np.spacing(abs(optimum.u[optimum.interior])) * np.sqrt(abs(np.diag(information)))
    shortest = 0.05 if optimum.vanishing.any() else _DIFFERENCE_STEP
    return float(np.clip(np.cbrt(rounding.max(initial=0)), shortest, 0.1))


def hessian(function: ValueAndGradient, optimum: Optimum, gradient: NDArray | None = None) -> NDArray:
    """Minus the Hessian over the interior coordinates, from differences of the exact gradient.

    The differences are central or, at half the cost, forward from the given ``gradient`` at the optimum.
    """
    information = hessian_with_step(function, optimum, gradient, _DIFFERENCE_STEP)
    aim = difference_step(optimum, information)
    return information if aim < 10 * _DIFFERENCE_STEP else hessian_with_step(function, optimum, None, aim)


def hessian_with_step(
    function: ValueAndGradient, optimum: Optimum, gradient: NDArray | None, aim: float
) -> NDArray:
    """`hessian` with steps of about ``aim`` standard errors, whatever the units.

    Each coordinate's standard error is known only from the result, so its step is adjusted by trial.
    """
    u, free, gaps = optimum.u, optimum.interior, optimum.gaps
    usual = aim / 10 / max(1.0, np.sqrt(abs(optimum.value) / 1e3))  # curvature grows with the data
    low, high = (1e-6, 3e-3) if aim <= _DIFFERENCE_STEP else (aim / 1.5, 1.5 * aim)  # acceptable steps
    rows = np.zeros((len(free), len(free)))
    for row, i in enumerate(free):
        longest = np.inf if optimum.reparam.kinds[i] == REAL else min(10 * aim, max(gaps[i], 1e-6) / 10)
        step = min(usual * max(1.0, abs(u[i])), longest)
        for _ in range(6):
            shift = np.zeros(len(u))
            shift[i] = (u[i] + max(step, 4 * np.spacing(abs(u[i])))) - u[i]  # as rounding leaves it
            if gradient is None:
                rows[row] = (function(u - shift)[1] - function(u + shift)[1])[free] / (2 * shift[i])
            else:
                rows[row] = (gradient - function(u + shift)[1])[free] / shift[i]
            in_errors = step * np.sqrt(abs(rows[row, row]))
            better = min(step * np.clip(aim / max(in_errors, 1e-300), 1e-4, 1e4), longest)
            if not np.isfinite(in_errors):
                better = step * 1e-3
            elif low < in_errors < high or better == step:
                break
            step = better
    return np.nan_to_num(rows + rows.T, posinf=0.0, neginf=0.0) / 2


class PrincipalAxes(NamedTuple):
    """Directions that diagonalise an information matrix, with each coordinate scaled to unit curvature."""

    eigenvalues: NDArray
    directions: NDArray
    confirmed: NDArray
    """A mask of the small eigenvalues that the objective's own values bear out."""


def principal_axes(
    function: ValueAndGradient, optimum: Optimum, information: NDArray, sizes: NDArray
) -> PrincipalAxes:
    """The eigenvectors of ``information`` scaled by ``sizes``, with the weak ones measured again along themselves.

    A covariate far from zero, such as a date, ties its slope to the intercept so closely that differences along
    the coordinates lose the remaining curvature in rounding error.
    """
    eigenvalues, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
    found = PrincipalAxes(eigenvalues, vectors / sizes[:, None], np.zeros(len(sizes), dtype=bool))
    free = optimum.interior
    small = abs(eigenvalues) < _WEAK_EIGENVALUE
    all_real = abs(vectors[optimum.reparam.kinds[free] != REAL]).max(axis=0, initial=0) < 1e-2
    weak = small & all_real
    if not weak.any():
        return found

    def at(step: NDArray) -> tuple[float, NDArray]:
        u = optimum.u.copy()
        u[free] += step
        value, gradient = function(u)
        return value, gradient[free]

    strong, values, axes = found.directions[:, ~small], eigenvalues[weak], found.directions[:, weak]
    for floor in (1e-8, 1e-16, 1e-22):  # each pass resolves smaller eigenvalues, with longer steps
        lengths = 1e-2 / np.sqrt(np.maximum(abs(values), floor))
        differences = [at(-step)[1] - at(step)[1] for step in (axes * lengths).T]
        products = np.array(differences).T / (2 * lengths)  # of the information with each axis
        if not np.isfinite(products).all():
            return found
        axes = axes - strong @ (strong.T @ products / eigenvalues[~small, None])
        values, rotation = np.linalg.eigh((axes.T @ products + products.T @ axes) / 2)
        axes = axes @ rotation
    here = function(optimum.u)[0]

    def is_quadratic(axis: NDArray, eigenvalue: float) -> bool:
        if not abs(eigenvalue) > 1e-23:
            return False
        steps = [length * axis / np.sqrt(abs(eigenvalue)) for length in _PROBES]
        falls = np.array([2 * here - at(step)[0] - at(-step)[0] for step in steps])
        return np.isclose(falls * np.sign(eigenvalue), np.square(_PROBES), rtol=0.3, atol=0).sum() > 1

    confirmed = [is_quadratic(axis, value) for axis, value in zip(axes.T, values, strict=True)]
    if any(confirmed):
        found.eigenvalues[weak], found.directions[:, weak], found.confirmed[weak] = values, axes, confirmed
    return found


def newton(objective: ValueAndGradient, optimum: Optimum, max_hessians: int = 25) -> Optimum:
    """Polish by Newton's method with a backtracking line search. It is blind to the parameters' units."""
    function, free = reparameterised(objective, optimum.reparam), optimum.interior
    if not len(free):
        return replace(optimum, converged=True, regular=True)
    value, gradient = function(optimum.u)
    for _ in range(max_hessians):
        information = hessian(function, optimum, gradient)
        sizes = np.sqrt(np.maximum(abs(np.diag(information)), 1e-30))
        eigenvalues, axes, confirmed = principal_axes(function, optimum, information, sizes)
        root = axes / np.sqrt(np.maximum(abs(eigenvalues), np.where(confirmed, 0, 1e-7)))
        errors_from_bound = sizes * np.minimum(optimum.gaps[free], 1)
        regular = eigenvalues[0] > _CLEAR_EIGENVALUE and np.all(errors_from_bound > 2)
        last_expected = np.inf
        # One Hessian serves for as long as each step leaves a hundredth of the expected gain or less.
        while (expected_gain := np.sum((gradient[free] @ root) ** 2) / 2) < last_expected / 100:
            last_expected, step = expected_gain, np.zeros(len(gradient))
            step[free] = root @ (gradient[free] @ root)
            for length in 0.25 ** np.arange(12):
                trial = np.where(optimum.held, optimum.u, optimum.reparam.fold(optimum.u + length * step))
                trial_value, trial_gradient = function(trial)
                if trial_value >= value - 1e-3 * optimum.rounding or expected_gain < optimum.rounding:
                    break
            stuck = not trial_value > value
            if trial_value >= value - optimum.rounding:
                value, gradient = trial_value, trial_gradient
                optimum = replace(optimum, u=trial, value=value)
            if expected_gain < optimum.rounding or stuck:
                converged = bool(expected_gain < 1e3 * optimum.rounding)
                return replace(optimum, converged=converged, regular=bool(regular and converged))
    return replace(optimum, converged=False)
