"""The map from square-root coordinates to PyMC's unconstrained scale, and its pullback.

`reparameterise` explains the coordinates. A row of ``blocks`` describes consecutive coordinates of one kind:
(kind, start in ``u``, start in ``x``, length in ``u``).
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

REAL, HALF_LINE, INTERVAL, SIMPLEX = range(4)

FLOOR = 1e-7
"""The nearest that a coordinate comes to its boundary, so that the gradient there stays finite."""

_LOG_ZERO = -2000.0  # finite, but its exponential is exactly 0


@kernel
def _off_zero(value: float) -> float:
    return value if abs(value) > FLOOR else np.copysign(FLOOR, value)


@kernel
def _log_square(root: float, exact: bool) -> float:
    if exact and abs(root) < 2 * FLOOR:
        return _LOG_ZERO
    return 2 * np.log(abs(_off_zero(root)))


@kernel
def to_unconstrained(blocks: NDArray, scales: NDArray, u: NDArray, size: int, exact: bool) -> NDArray:
    """The point ``x``, of length ``size``. With ``exact``, a coordinate at `FLOOR` goes right to its bound."""
    x = np.zeros(size)
    for block in range(len(blocks)):
        kind, start, out, count = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
        mean = 0.0
        for j in range(count):
            value = u[start + j]
            if kind == REAL:
                x[out + j] = value * scales[start + j]
            elif kind == HALF_LINE:
                x[out + j] = _log_square(np.sinh(value), exact) + np.log(scales[start + j])
            elif kind == INTERVAL:
                x[out + j] = _log_square(np.sin(value), exact) - _log_square(np.cos(value), exact)
            else:
                log_share = _log_square(value, exact)
                mean += log_share / count
                if j < count - 1:
                    x[out + j] = log_share
        if kind == SIMPLEX:  # PyMC centres the logs, and drops the last
            for j in range(count - 1):
                x[out + j] -= mean
    return x


@kernel
def pull_back(blocks: NDArray, scales: NDArray, u: NDArray, gradient: NDArray) -> NDArray:
    """The gradient in ``u``, from the ``gradient`` on the unconstrained scale."""
    result = np.empty(len(u))
    for block in range(len(blocks)):
        kind, start, out, count = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
        mean = 0.0
        if kind == SIMPLEX:
            for j in range(count - 1):
                mean += gradient[out + j] / count
        for j in range(count):
            value = u[start + j]
            derivative = gradient[out + j] if kind != SIMPLEX or j < count - 1 else 0.0
            if kind == REAL:
                derivative *= scales[start + j]
            elif kind == HALF_LINE:
                derivative *= 2 / np.tanh(_off_zero(value))
            elif kind == INTERVAL:
                derivative *= 2 / (_off_zero(np.sin(value)) * _off_zero(np.cos(value)))
            else:
                derivative = (derivative - mean) * 2 / _off_zero(value)
            result[start + j] = derivative
    return result
