"""What the information matrix says about a maximum: standard errors, ridges, separation and kinks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import (
    Optimum,
    ValueAndGradient,
    one_hot,
    principal_axes,
    reparameterised,
)
from likebayes_pm.inference.optimise.reparameterise_kernels import FLOOR, REAL

type Quantities = Callable[[NDArray], NDArray]
"""Functions of the parameters: from a row for each point ``x`` to a row of quantities for each."""

_PROBE = 0.05  # standard errors; the distance at which the objective is checked against its curvature
_ZERO_EIGENVALUE, _SURE_EIGENVALUE = 1e-13, 1e-4  # of the scaled information; one in between is probed
_ROOM = 0.1  # the share of the way to a bound that a shortened probe goes
_LEVEL = 1e-3  # a smaller fall of the log-likelihood is none
_STEP = 1e-3  # of a difference along a flat direction, in the objective's units


@dataclass(frozen=True)
class Curvature:
    """An information matrix over the interior coordinates, split into what the data do and do not determine."""

    root: NDArray
    """Columns one standard error long: the covariance is ``root @ root.T``."""
    flat: NDArray
    """Columns along which the objective does not curve."""
    log_determinant: float


def decompose_information(information: NDArray, objective: ValueAndGradient, optimum: Optimum) -> Curvature:
    """Find the flat directions of ``information``, whatever the units of the parameters.

    A small eigenvalue can mean either a ridge or strongly correlated estimates. They are told apart by
    stepping along it: only in the second case does the objective fall as the eigenvalue says.
    """
    function, free = reparameterised(objective, optimum.reparam), optimum.interior
    diagonal = np.diag(information)
    sizes = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    eigenvalues, directions, confirmed = principal_axes(function, optimum, information, sizes)

    def curves(column: int) -> bool:
        if confirmed[column]:
            return eigenvalues[column] > 0
        if eigenvalues[column] <= _ZERO_EIGENVALUE:
            return False
        step = np.zeros(len(optimum.u))
        step[free] = _PROBE * directions[:, column] / np.sqrt(eigenvalues[column])
        if eigenvalues[column] > _SURE_EIGENVALUE:
            if abs(step).max() < 1:
                return True
            # An estimate may lie much nearer to its bound than the probe is long.
            reach = (abs(step) / np.maximum(optimum.gaps, FLOOR)).max()
            if reach > _ROOM and falls_as_predicted(step, _ROOM / reach):
                return True
        return falls_as_predicted(step, 1.0)

    def falls_as_predicted(step: NDArray, share: float) -> bool:
        predicted = (share * _PROBE) ** 2 / 2
        return all(predicted / 2 < fall < 2 * predicted for fall in _falls(function, optimum, share * step))

    curved = np.array([curves(column) for column in range(len(free))], dtype=bool)
    log_determinant = np.log(eigenvalues[curved]).sum() + 2 * np.log(sizes).sum()
    root = directions[:, curved] / np.sqrt(eigenvalues[curved])
    flat = np.where(abs(directions * sizes[:, None]) < 1e-5, 0.0, directions)[:, ~curved]
    return Curvature(root, flat, float(log_determinant))


def _falls(function: ValueAndGradient, optimum: Optimum, step: NDArray) -> NDArray:
    """How far the objective falls over ``step``, forwards and backwards."""
    return optimum.value - np.array([function(optimum.u + step)[0], function(optimum.u - step)[0]])


def has_kink(function: ValueAndGradient, optimum: Optimum, information: NDArray) -> bool:
    """Whether the objective is piecewise linear here, as the likelihood of a median or a quantile is.

    The Hessian is then huge on a kink and zero between two, and the objective does not fall as it says.
    """
    free, diagonal, size = optimum.interior, np.diag(information), len(optimum.u)
    uncurved = free[(diagonal == 0) & (optimum.reparam.kinds[free] == REAL)]
    for i in uncurved[:3]:
        falls = _falls(function, optimum, 1.0 * one_hot(i, size))
        if (falls > 0.1).all() and np.isfinite(falls).all():
            return True
    for column in np.argsort(-diagonal)[:3]:  # the most curved coordinates
        i, step = free[column], _PROBE / np.sqrt(diagonal[column])
        measurable = 100 * np.spacing(abs(optimum.u[i])) < step < min(1e-2, optimum.gaps[i] / 10)
        if measurable and abs(_falls(function, optimum, step * one_hot(i, size)).sum()) < _PROBE**2 / 4:
            return True
    return False


def _central_differences(quantities: Quantities, optimum: Optimum, shifts: NDArray) -> NDArray:
    """The change of each quantity (column) across each row of ``shifts``, in the interior coordinates."""
    steps = np.zeros((len(shifts), len(optimum.u)))
    steps[:, optimum.interior] = shifts
    points = [optimum.reparam.unconstrained(u) for u in (*(optimum.u + steps), *(optimum.u - steps))]
    ahead, behind = np.split(quantities(np.array(points)), 2)
    return ahead - behind


def jacobian(quantities: Quantities, optimum: Optimum) -> NDArray:
    """The derivative of each quantity (row) in each interior coordinate (column)."""
    free = optimum.interior
    if not len(free):
        return np.zeros((quantities(optimum.x[None]).shape[1], 0))
    steps = np.minimum(1e-5 * np.maximum(abs(optimum.u), 1e-2), np.maximum(optimum.gaps, 1e-6) / 10)[free]
    return (_central_differences(quantities, optimum, np.diag(steps)) / (2 * steps[:, None])).T


def delta_method(quantities: Quantities, optimum: Optimum, root: NDArray, step: float) -> NDArray:
    """Standard errors of the quantities, from differences ``step`` times each column of `Curvature.root`.

    Steps of that kind suit any units and offsets, and nothing cancels between correlated parameters.
    """
    if not root.size:
        return np.zeros(quantities(optimum.x[None]).shape[1])
    room = np.where(optimum.reparam.kinds == REAL, np.inf, np.clip(optimum.gaps, 1e-6, 100 * step) / 10)
    lengths = step / np.maximum((step * abs(root) / room[optimum.interior, None]).max(axis=0), 1)
    differences = _central_differences(quantities, optimum, (root * lengths).T)
    # Such a quantity is constant but for rounding, as the diagonal of a correlation matrix is.
    constant = abs(differences).max(axis=0) <= 4 * np.spacing(abs(quantities(optimum.x[None])[0]))
    return np.where(constant, 0.0, np.linalg.norm(differences / (2 * lengths[:, None]), axis=0))


def changed_by(derivatives: NDArray, directions: NDArray) -> NDArray:
    """Which quantities (rows of a `jacobian`) each direction (column) changes, beyond rounding error."""
    return abs(derivatives @ directions) > 1e-3 * (abs(derivatives) @ abs(directions)) + 1e-300


@dataclass(frozen=True)
class Separation:
    """The flat directions at a maximum, split into those that lead to an infinite estimate and true ridges."""

    signs: NDArray
    """For each entry of ``x``, the sign of its infinite estimate, or 0."""
    ridges: NDArray
    """The combinations of `Curvature.flat` that are level both ways."""


def find_separation(objective: Objective, optimum: Optimum, curvature: Curvature) -> Separation:
    """Find the estimates that are infinite in ``x``, as a hazard ratio of 0 or a separated coefficient is.

    The likelihood is level there, as it is along a ridge. But a ridge is level both ways, and this falls on the
    way back, so the data do speak: the estimate is on a boundary, and the parameter counts.
    """
    x, units = optimum.x, objective.units
    none = Separation(np.zeros(len(x)), curvature.flat)
    if not curvature.flat.size:
        return none
    # The way from the initial point to the optimum, projected on the flat directions.
    derivatives = jacobian(lambda points: points / units, optimum)
    flat = derivatives @ curvature.flat
    lengths = np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
    basis = np.linalg.qr(flat / lengths)[0]
    outwards = units * (basis @ (basis.T @ ((x - objective.layout.centre) / units)))

    def falls(point: NDArray) -> bool:
        return not objective(point)[0] >= optimum.value - _LEVEL

    level_beyond = all(abs(objective(x + k * outwards)[0] - optimum.value) < _LEVEL for k in (1, 3))
    if not (level_beyond and falls(x - outwards)):
        return none
    # A curved ridge can also look level one way only, but refitting the determined directions regains it.
    back = _best_along(objective, x - outwards, units[:, None] * (derivatives @ curvature.root))
    if not falls(back):
        return none
    # The directions that are still flat back there are the ridges.
    axes = units * basis.T
    changes = np.array([objective(back - step)[1] - objective(back + step)[1] for step in _STEP * axes])
    if not np.isfinite(changes).all():
        return none
    _, singular_values, rotation = np.linalg.svd(changes @ axes.T)
    ridges = basis @ rotation[singular_values < 1e-6 * singular_values[0]].T
    outwards -= units * (ridges @ (ridges.T @ (outwards / units)))
    signs, distances = np.zeros(len(x)), abs(outwards / units)
    for i in np.flatnonzero(distances > 1e-3 * distances.max()):
        if falls(x - outwards * one_hot(i, len(x))):
            signs[i] = np.sign(outwards[i])
    if not signs.any():
        return none
    return Separation(signs, curvature.flat / lengths @ np.linalg.lstsq(flat / lengths, ridges)[0])


def _best_along(objective: Objective, x: NDArray, axes: NDArray) -> NDArray:
    """The best point that can be reached from ``x`` along the columns of ``axes``."""
    if not axes.size:
        return x

    def loss(step: NDArray) -> tuple[float, NDArray]:
        value, gradient = objective(x + axes @ step)
        return -value, -gradient @ axes

    return x + axes @ minimize(loss, np.zeros(axes.shape[1]), jac=True, method="L-BFGS-B").x
