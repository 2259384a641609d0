"""Tables of log emission densities for the families with one or two parameters, and their gradients.

A row of ``steps`` holds the observed variables (NaN where missing), then the exposure or trials if there are
any, and last the sequence if a parameter varies by sequence. Parameters are (sequence, state, variable),
with one sequence if they are shared. Variables are independent given the state.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.rising import log_rising

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# Each density takes the observation, its exposure or trials, the parameters and their logs. It returns its
# log without the constant, and the two derivatives.


@kernel(forceinline=True)
def _poisson(y: float, exposure: float, rate: float, _: float, log_rate: float, __: float) -> tuple:
    if y == 0:
        return (-rate * exposure if rate >= 0 else np.nan), -exposure, 0.0
    return y * log_rate - rate * exposure, y / rate - exposure, 0.0


@kernel(forceinline=True)
def _negative_binomial(
    y: float, exposure: float, mean: float, alpha: float, log_mean: float, _: float
) -> tuple:
    # In terms of the dispersion 1 / alpha, which stays accurate up to the Poisson limit.
    mu, dispersion = mean * exposure, 1 / alpha
    if not (mu >= 0 and alpha > 0):
        return np.nan, 0.0, 0.0
    rising, _, d_rising = log_rising(1.0, dispersion, y)
    excess = mu * dispersion
    growth = math.log1p(excess)
    value = rising - y * growth - (alpha * growth if excess else mu) + (y * log_mean if y else 0.0)
    d_mean = (y / mean if y else 0.0) - exposure * (1 + y * dispersion) / (1 + excess)
    d_alpha = -(dispersion**2) * d_rising + (y * dispersion + 1) * excess / (1 + excess) - growth
    return value, d_mean, d_alpha


@kernel(forceinline=True)
def _binomial(y: float, trials: float, p: float, _: float, log_p: float, __: float) -> tuple:
    if not 0 <= p <= 1:
        return np.nan, 0.0, 0.0
    failures = trials - y
    value = (y * log_p if y else 0.0) + (failures * math.log1p(-p) if failures else 0.0)
    return value, (y / p if y else 0.0) - (failures / (1 - p) if failures else 0.0), 0.0


@kernel(forceinline=True)
def _normal(y: float, _: float, mean: float, sd: float, __: float, log_sd: float) -> tuple:
    z = (y - mean) / sd
    return -0.5 * z * z - log_sd, z / sd, (z * z - 1) / sd


@kernel
def _count_constant(y: float, exposure: float) -> float:
    return (y * math.log(exposure) if y else 0.0) - math.lgamma(y + 1) if y >= 0 else -np.inf


@kernel
def _binomial_constant(y: float, trials: float) -> float:
    if not 0 <= y <= trials:
        return -np.inf
    return math.lgamma(trials + 1) - math.lgamma(y + 1) - math.lgamma(trials - y + 1)


@kernel
def _normal_constant(y: float, _: float) -> float:
    return -LOG_ROOT_TWO_PI


_FAMILIES = {
    "poisson": (_poisson, _count_constant),
    "negative_binomial": (_negative_binomial, _count_constant),
    "binomial": (_binomial, _binomial_constant),
    "normal": (_normal, _normal_constant),
}


@inner_kernel(allocates=True)
def _logs(values: NDArray) -> NDArray:
    logs = np.empty(values.shape)
    for i in range(values.size):
        logs.flat[i] = math.log(values.flat[i])
    return logs


@inner_kernel(allocates=True)
def _checked_logs(steps: NDArray, first: NDArray, second: NDArray, known: bool) -> tuple[NDArray, NDArray]:
    groups = max(len(first), len(second))
    fits = first.shape[1:] == second.shape[1:] and 0 <= steps.shape[1] - first.shape[2] - known <= 1
    if groups > 1:
        fits &= steps.shape[1] == first.shape[2] + known + 1 and min(len(first), len(second)) in (1, groups)
        for row in range(len(steps)):
            fits &= 0 <= steps[row, -1] < groups
    if not fits:
        raise ValueError("The emission parameters do not match the data's variables and sequences.")
    return _logs(first), _logs(second)


@cache
def density_kernels(family: str) -> tuple[Any, Any]:
    """The kernel for a (row, state) table, and the one for its reverse pass."""
    density, constant = _FAMILIES[family]

    @kernel
    def table(steps: NDArray, first: NDArray, second: NDArray, known: bool) -> NDArray:
        log_first, log_second = _checked_logs(steps, first, second, known)
        _, states, variables = first.shape
        logs = np.empty((len(steps), states))
        for row in range(len(steps)):
            g = np.uintp(steps[row, -1] if len(first) > 1 else 0)
            h = np.uintp(steps[row, -1] if len(second) > 1 else 0)
            size = steps[row, variables] if known else 1.0
            for v in range(variables):
                y = steps[row, v]
                base = 0.0 if np.isnan(y) else constant(y, size)
                for k in range(states):
                    term = base
                    if base > -np.inf and not np.isnan(y):
                        term += density(
                            y, size, first[g, k, v], second[h, k, v], log_first[g, k, v], log_second[h, k, v]
                        )[0]
                    logs[row, k] = logs[row, k] + term if v else term
        return logs

    @kernel
    def pullback(steps: NDArray, first: NDArray, second: NDArray, known: bool, weights: NDArray) -> tuple:
        log_first, log_second = _checked_logs(steps, first, second, known)
        _, states, variables = first.shape
        d_first, d_second = np.zeros(first.shape), np.zeros(second.shape)
        for row in range(len(steps)):
            g = np.uintp(steps[row, -1] if len(first) > 1 else 0)
            h = np.uintp(steps[row, -1] if len(second) > 1 else 0)
            size = steps[row, variables] if known else 1.0
            for v in range(variables):
                y = steps[row, v]
                for k in range(states):
                    if weights[row, k] != 0 and not np.isnan(y):
                        _, a, b = density(
                            y, size, first[g, k, v], second[h, k, v], log_first[g, k, v], log_second[h, k, v]
                        )
                        d_first[g, k, v] += weights[row, k] * a
                        d_second[h, k, v] += weights[row, k] * b
        return d_first, d_second

    return table, pullback
