"""Standard errors and flat directions from an information matrix.

Estimates that are infinite on PyMC's unconstrained scale, as a hazard ratio of 0 or a separated coefficient is.

The likelihood is level there, as it is along a ridge. But a ridge is level both ways, and this falls on the way
back, so the data do speak: the estimate is on a boundary, and the parameter counts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.inference.optimise.objective import Problem
from likebayes_pm.inference.optimise.optimiser import Objective, Optimum, principal_axes, reparameterised
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

_PROBE = 0.05  # standard errors; the distance at which the objective is checked against its curvature


@dataclass(frozen=True)
class Curvature:
    """An information matrix over the interior coordinates, split into what the data do and do not fix."""

    root: NDArray
    """Columns one standard error long: the covariance is ``root @ root.T``."""
    flat: NDArray
    """Columns along which the objective does not curve."""
    log_determinant: float


def moved(jacobian: NDArray, directions: NDArray) -> NDArray:
    """Which quantities (rows) each direction (column) changes, beyond what cancels in rounding."""
    return abs(jacobian @ directions) > 1e-3 * (abs(jacobian) @ abs(directions)) + 1e-300


def decompose_information(information: NDArray, objective: Objective, optimum: Optimum) -> Curvature:
    """Find the flat directions of ``information``, whatever the units of the parameters.

    A small eigenvalue can mean either a ridge or strongly correlated estimates. They are told apart by
    stepping along it: only in the second case does the objective fall as the eigenvalue says.
    """
    function, free = reparameterised(objective, optimum.chart), optimum.interior
    diagonal = np.diag(information)
    sizes = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    eigenvalues, directions, confirmed = principal_axes(function, optimum, information, sizes)

    def curves(column: int) -> bool:
        if confirmed[column] or eigenvalues[column] <= 1e-13:
            return confirmed[column] and eigenvalues[column] > 0
        step = np.zeros(len(optimum.u))
        step[free] = _PROBE * directions[:, column] / np.sqrt(eigenvalues[column])
        if eigenvalues[column] > 1e-4 and abs(step).max() < 1:
            return True
        falls = [optimum.value - function(optimum.u + sign * step)[0] for sign in (1, -1)]
        return all(0.5 < fall / (_PROBE**2 / 2) < 2 for fall in falls)

    curved = np.array([curves(column) for column in range(len(free))], dtype=bool)
    log_determinant = np.log(eigenvalues[curved]).sum() + 2 * np.log(sizes).sum()
    root = directions[:, curved] / np.sqrt(eigenvalues[curved])
    flat = np.where(abs(directions * sizes[:, None]) < 1e-5, 0.0, directions)[:, ~curved]
    return Curvature(root, flat, float(log_determinant))


def has_kink(function: Objective, optimum: Optimum, information: NDArray) -> bool:
    """Whether the objective is piecewise linear here, as the likelihood of a median or a quantile is.

    The Hessian is then huge on a kink and zero between two, and the objective does not fall as it says.
    """
    free, diagonal = optimum.interior, np.diag(information)
    gaps = optimum.chart.gap(optimum.u)[free]

    def falls(column: int, step: float) -> NDArray:
        shift = step * (np.arange(len(optimum.u)) == free[column])
        return optimum.value - np.array([function(optimum.u + sign * shift)[0] for sign in (1, -1)])

    level = np.flatnonzero((diagonal == 0) & (optimum.chart.kinds[free] == REAL))
    if any(((fall := falls(column, 1.0)) > 0.1).all() and np.isfinite(fall).all() for column in level[:3]):
        return True
    for column in np.argsort(-diagonal)[:3]:  # the stiffest coordinates
        step = _PROBE / np.sqrt(diagonal[column])
        shortest, longest = 100 * np.spacing(abs(optimum.u[free[column]])), min(1e-2, gaps[column] / 10)
        if shortest < step < longest and abs(falls(column, step).sum()) < _PROBE**2 / 4:
            return True
    return False


def delta_method(
    function: Callable[[NDArray], NDArray], optimum: Optimum, root: NDArray, step: float
) -> NDArray:
    """Standard errors of the entries of ``function``, from differences ``step`` times each column of ``root``.

    Steps of that kind suit any units and offsets, and nothing cancels between correlated parameters.
    """
    chart, u, free = optimum.chart, optimum.u, optimum.interior
    if not root.size:
        return np.zeros(function(optimum.x[None]).shape[1])
    room = np.where(chart.kinds == REAL, np.inf, np.clip(chart.gap(u), 1e-6, 100 * step) / 10)[free]
    lengths = step / np.maximum((step * abs(root) / room[:, None]).max(axis=0), 1)
    shifts = np.zeros((len(lengths), len(u)))
    shifts[:, free] = (root * lengths).T
    values = function(np.array([chart.unconstrained(point) for point in (*(u + shifts), *(u - shifts))]))
    return np.linalg.norm(np.subtract(*np.split(values, 2)) / (2 * lengths[:, None]), axis=0)


def jacobian(
    function: Callable[[NDArray], NDArray], optimum: Optimum, columns: NDArray | None = None
) -> NDArray:
    """Central differences of ``function`` along interior coordinates: a row a quantity, a column a coordinate.

    ``function`` maps draws on the unconstrained scale to rows of quantities.
    """
    chart, u = optimum.chart, optimum.u
    columns = optimum.interior if columns is None else columns
    if not len(columns):
        return np.zeros((function(optimum.x[None]).shape[1], 0))
    steps = np.minimum(1e-5 * np.maximum(abs(u), 1e-2), np.maximum(chart.gap(u), 1e-6) / 10)[columns]
    shifts = np.zeros((len(columns), len(u)))
    shifts[np.arange(len(columns)), columns] = steps
    values = function(np.array([chart.unconstrained(point) for point in (*(u + shifts), *(u - shifts))]))
    return ((values[: len(columns)] - values[len(columns) :]) / (2 * steps[:, None])).T


_LEVEL = 1e-3  # a smaller fall of the log-likelihood is none
_STEP = 1e-3


@dataclass(frozen=True)
class Separation:
    signs: NDArray
    """For each unconstrained coordinate, the sign of its infinite estimate, or 0."""
    ridges: NDArray
    """The combinations of `Curvature.flat` that are level both ways."""


def find_separation(problem: Problem, optimum: Optimum, curvature: Curvature) -> Separation:
    """Split the flat directions at a maximum into those that lead to infinity and the true ridges."""
    x, units = optimum.x, problem.units
    none = Separation(np.zeros(len(x)), curvature.flat)
    if not curvature.flat.size:
        return none
    slopes = jacobian(lambda points: points / units, optimum)
    flat = slopes @ curvature.flat
    lengths = np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
    basis = np.linalg.qr(flat / lengths)[0]
    outwards = units * (basis @ (basis.T @ ((x - problem.layout.centre) / units)))

    def falls(point: NDArray) -> bool:
        return not problem(point)[0] >= optimum.value - _LEVEL

    level_beyond = all(abs(problem(x + k * outwards)[0] - optimum.value) < _LEVEL for k in (1, 3))
    if not (level_beyond and falls(x - outwards)):
        return none
    # A curved ridge can also look level one way only, but refitting the determined directions regains it.
    back = _refitted(problem, x - outwards, units[:, None] * (slopes @ curvature.root))
    if not falls(back):
        return none
    axes = units * basis.T
    changes = np.array([problem(back - _STEP * axis)[1] - problem(back + _STEP * axis)[1] for axis in axes])
    if not np.isfinite(changes).all():
        return none
    _, sizes, turned = np.linalg.svd(changes @ axes.T)
    level = basis @ turned[sizes < 1e-6 * sizes[0]].T
    outwards -= units * (level @ (level.T @ (outwards / units)))
    signs = np.zeros(len(x))
    for i in np.flatnonzero(abs(outwards / units) > 1e-3 * abs(outwards / units).max()):
        signs[i] = np.sign(outwards[i]) * falls(x - outwards * (np.arange(len(x)) == i))
    if not signs.any():
        return none
    return Separation(signs, curvature.flat / lengths @ np.linalg.lstsq(flat / lengths, level)[0])


def _refitted(problem: Problem, x: NDArray, axes: NDArray) -> NDArray:
    """The best point that can be reached from ``x`` along the columns of ``axes``."""

    def loss(step: NDArray) -> tuple[float, NDArray]:
        value, gradient = problem(x + axes @ step)
        return -value, -gradient @ axes

    return (
        x + axes @ minimize(loss, np.zeros(axes.shape[1]), jac=True, method="L-BFGS-B").x if axes.size else x
    )
