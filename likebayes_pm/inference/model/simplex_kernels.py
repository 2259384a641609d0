"""PyMC's map to a simplex along the last axis, with a Dirichlet density, and their pullback. See `simplex`."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@inner_kernel
def _softmax(free: NDArray, shares: NDArray, logs: NDArray) -> None:
    """The softmax of ``free``, extended by minus its sum, and the logs of that."""
    last = len(free)
    logs[last] = 0.0
    for k in range(last):
        logs[k] = free[k]
        logs[last] -= free[k]
    largest, total = logs[last], 0.0
    for k in range(last):
        largest = logs[k] if logs[k] > largest else largest
    for k in range(last + 1):
        shares[k] = np.exp(logs[k] - largest)
        total += shares[k]
    log_total = np.log(total)
    for k in range(last + 1):
        shares[k] /= total
        logs[k] = logs[k] - largest - log_total


@inner_kernel
def _start(row: int, shape: tuple, smaller: tuple) -> int:
    """Where a row of an array of ``shape`` starts in an array that broadcasts to it."""
    start, step = 0, smaller[-1]
    for axis in range(len(shape) - 2, -1, -1):
        if smaller[axis] > 1:
            start += row % shape[axis] * step
        row //= shape[axis]
        step *= smaller[axis]
    return start


@inner_kernel
def _count_rows(shape: tuple, smaller: tuple) -> int:
    rows = 1
    for axis in range(len(shape)):
        if smaller[axis] != 1 and smaller[axis] != shape[axis] + (axis == len(shape) - 1):
            raise ValueError("The concentrations of a Dirichlet do not have the shape of its value.")
        rows *= shape[axis] if axis < len(shape) - 1 else 1
    return rows


@kernel
def to_simplex(free: NDArray, concentration: NDArray) -> tuple[NDArray, float, float]:
    """The shares, the log Jacobian, and the sum of the logs of ``shares ** (concentration - 1)``."""
    size, rows = free.shape[-1] + 1, _count_rows(free.shape, concentration.shape)
    shares, logs = np.empty(free.shape[:-1] + (size,)), np.empty(size)  # noqa: RUF005  (Numba cannot unpack)
    flat_free, flat_shares, powers = free.ravel(), shares.ravel(), concentration.ravel()
    jacobian, density, step = rows * np.log(size), 0.0, int(concentration.shape[-1] > 1)
    for row in range(rows):
        _softmax(flat_free[row * (size - 1) : (row + 1) * (size - 1)], flat_shares[row * size :], logs)
        start = _start(row, free.shape, concentration.shape)
        for k in range(size):
            jacobian += logs[k]
            density += (powers[start + k * step] - 1) * logs[k]
    return shares, jacobian, density


@kernel
def reverse_simplex(
    free: NDArray, concentration: NDArray, for_shares: NDArray, for_jacobian: float, for_density: float
) -> tuple[NDArray, NDArray]:
    """The pullback of `to_simplex`: from the gradients for its three outputs to those for its two inputs."""
    size, rows = free.shape[-1] + 1, _count_rows(free.shape, concentration.shape)
    for_free, for_concentration = np.empty(free.shape), np.zeros(concentration.shape)
    flat_free, powers, given = free.ravel(), concentration.ravel(), for_shares.ravel()
    flat_for_free, for_powers = for_free.ravel(), for_concentration.ravel()
    shares, logs, step = np.empty(size), np.empty(size), int(concentration.shape[-1] > 1)
    for row in range(rows):
        _softmax(flat_free[row * (size - 1) : (row + 1) * (size - 1)], shares, logs)
        start, total = _start(row, free.shape, concentration.shape), 0.0
        for k in range(size):  # each log is overwritten by the derivative with respect to it
            at = start + k * step
            for_powers[at] += for_density * logs[k]
            logs[k] = given[row * size + k] * shares[k] + for_jacobian + for_density * (powers[at] - 1)
            total += logs[k]
        last = logs[size - 1] - total * shares[size - 1]
        for k in range(size - 1):
            flat_for_free[row * (size - 1) + k] = logs[k] - total * shares[k] - last
    return for_free, for_concentration
