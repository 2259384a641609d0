"""Kernels that draw hidden paths. `likebayes_pm.markov.forward.log_space` describes the arrays."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel


@inner_kernel(allocates=True)
def _pick(weights: NDArray, uniform: float) -> int:
    """The index on which ``uniform`` falls; never one of weight zero."""
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
    left, chosen = uniform * total, 0
    for k in range(len(weights)):
        if weights[k] > 0:
            chosen, left = k, left - weights[k]
            if left < 0:
                break
    return chosen


@kernel
def draw_path(initial: NDArray, transition: NDArray, moves: NDArray, uniforms: NDArray) -> NDArray:
    """One path of the chain itself, from a uniform number for each step."""
    path = np.empty(len(moves), np.int64)
    for t in range(len(moves)):
        weights = initial[-1 - moves[t]] if moves[t] < 0 else transition[moves[t], path[t - 1]]
        path[t] = _pick(weights, uniforms[t])
    return path


@kernel
def sample_backward(
    log_filtered: NDArray, log_transition: NDArray, moves: NDArray, uniforms: NDArray
) -> NDArray:
    """One path given the data: the second half of forward filtering, backward sampling (FFBS)."""
    steps, states = log_filtered.shape
    path, weights = np.empty(steps, np.int64), np.empty(states)
    for t in range(steps - 1, -1, -1):
        check_signals()
        linked, largest = t < steps - 1 and moves[t + 1] >= 0, -np.inf
        for k in range(states):
            log_move = log_transition[moves[t + 1], k, path[t + 1]] if linked else 0.0
            weights[k] = log_filtered[t, k] + log_move
            largest = max(largest, weights[k])
        for k in range(states):
            weights[k] = math.exp(weights[k] - largest)
        path[t] = _pick(weights, uniforms[t])
    return path
