"""Multivariate normal log densities in which any variable may be missing, and their gradient.

``steps`` is as in `likebayes_pm.hmm.emissions.density_kernels`. ``mean`` is (state, variable) and ``covariance``
(state, variable, variable).
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@inner_kernel(allocates=True)
def _invert(covariance: NDArray, values: NDArray, precision: NDArray) -> float:
    """Invert the covariance of the observed variables; return the log of the density's constant.

    Gauss-Jordan elimination needs no pivoting on a positive definite matrix. Any other gives NaN.
    """
    size, constant = len(covariance), 0.0
    for i in range(size):
        for j in range(size):
            precision[i, j] = 0.0 if np.isnan(values[i]) or np.isnan(values[j]) else covariance[i, j]
    for p in range(size):
        if np.isnan(values[p]):
            continue
        pivot, precision[p, p] = precision[p, p], 1.0
        constant -= 0.5 * math.log(2 * math.pi * pivot)
        for j in range(size):
            precision[p, j] /= pivot
        for i in range(size):
            if i != p:
                factor, precision[i, p] = precision[i, p], 0.0
                for j in range(size):
                    precision[i, j] -= factor * precision[p, j]
    return constant


@inner_kernel(allocates=True)
def _evaluate(steps: NDArray, mean: NDArray, covariance: NDArray, weights: NDArray) -> tuple:
    """The table, and the gradient of its sum under ``weights`` unless they are empty."""
    states, size = mean.shape
    if steps.shape[1] != size or covariance.shape != (states, size, size):
        raise ValueError("The emission parameters do not match the data's variables.")
    logs = np.empty((len(steps), states))
    d_mean, d_covariance = np.zeros(mean.shape), np.zeros(covariance.shape)
    precisions, constants = np.empty(covariance.shape), np.empty(states)
    residual, scaled = np.empty(size), np.empty(size)
    for row in range(len(steps)):
        changed = row == 0
        for v in range(size):
            changed |= np.isnan(steps[row, v]) != np.isnan(steps[row - 1, v])
        for k in range(states):
            if changed:
                constants[k] = _invert(covariance[k], steps[row], precisions[k])
            for v in range(size):
                residual[v] = 0.0 if np.isnan(steps[row, v]) else steps[row, v] - mean[k, v]
            distance = 0.0
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += precisions[k, i, j] * residual[j]
                scaled[i] = total
                distance += total * residual[i]
            logs[row, k] = constants[k] - 0.5 * distance
            if len(weights) and weights[row, k] != 0:
                weight = weights[row, k]
                for i in range(size):
                    d_mean[k, i] += weight * scaled[i]
                    for j in range(size):
                        d_covariance[k, i, j] += 0.5 * weight * (scaled[i] * scaled[j] - precisions[k, i, j])
    return logs, d_mean, d_covariance


@kernel
def multivariate_table(steps: NDArray, mean: NDArray, covariance: NDArray) -> NDArray:
    return _evaluate(steps, mean, covariance, np.empty((0, 0)))[0]


@kernel
def multivariate_pullback(steps: NDArray, mean: NDArray, covariance: NDArray, weights: NDArray) -> tuple:
    return _evaluate(steps, mean, covariance, weights)[1:]
