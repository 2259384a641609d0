"""The map from square-root coordinates to PyMC's unconstrained scale, and its pullback. See `chart`."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

REAL, HALF_LINE, INTERVAL, SIMPLEX = range(4)

FLOOR = 1e-7
"""The nearest that a coordinate comes to its boundary, so that the gradient there stays finite."""


@kernel
def _off_zero(value: float) -> float:
    return value if abs(value) > FLOOR else np.copysign(FLOOR, value)


@kernel
def _log_square(root: float, exact: bool) -> float:
    if exact and abs(root) < 2 * FLOOR:
        return -2000.0  # whose exponential is exactly 0
    return 2 * np.log(abs(_off_zero(root)))


@kernel
def to_unconstrained(runs: NDArray, scales: NDArray, u: NDArray, size: int, exact: bool) -> NDArray:
    """``runs`` has rows (kind, start in u, start in x, length in u). ``exact`` sends the floor to the bound."""
    x = np.zeros(size)
    for run in range(len(runs)):
        kind, start, out, count = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        mean = 0.0
        for j in range(count):
            value = u[start + j]
            if kind == REAL:
                x[out + j] = value * scales[start + j]
                continue
            root = np.sinh(value) if kind == HALF_LINE else np.sin(value) if kind == INTERVAL else value
            level = _log_square(root, exact)
            if kind == HALF_LINE:
                level += np.log(scales[start + j])
            elif kind == INTERVAL:
                level -= _log_square(np.cos(value), exact)
            mean += level / count
            if kind != SIMPLEX or j < count - 1:
                x[out + j] = level
        if kind == SIMPLEX:
            for j in range(count - 1):
                x[out + j] -= mean
    return x


@kernel
def pull_back(runs: NDArray, scales: NDArray, u: NDArray, gradient: NDArray) -> NDArray:
    """The gradient in ``u``, from the ``gradient`` on the unconstrained scale."""
    result = np.empty(len(u))
    for run in range(len(runs)):
        kind, start, out, count = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        mean = 0.0
        if kind == SIMPLEX:
            for j in range(count - 1):
                mean += gradient[out + j] / count
        for j in range(count):
            value = u[start + j]
            slope = gradient[out + j] if kind != SIMPLEX or j < count - 1 else 0.0
            if kind == REAL:
                slope *= scales[start + j]
            elif kind == HALF_LINE:
                slope *= 2 / np.tanh(_off_zero(value))
            elif kind == INTERVAL:
                slope *= 2 / (_off_zero(np.sin(value)) * _off_zero(np.cos(value)))
            else:
                slope = (slope - mean) * 2 / _off_zero(value)
            result[start + j] = slope
    return result
