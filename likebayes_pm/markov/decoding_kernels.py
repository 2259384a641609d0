"""Kernels that choose hidden paths. `likebayes_pm.markov.forward_logspace` describes the arrays."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import kernel
from likebayes_pm.markov.forward_logspace import check_chain

_LANES = 8


@kernel
def best_path(
    initial: NDArray, transition: NDArray, log_emission: NDArray, rows: NDArray, moves: NDArray, path: NDArray
) -> float:
    """Fill ``path`` with the Viterbi path, and return its log probability jointly with the data."""
    check_chain(initial, transition, log_emission, rows, moves)
    steps, states = len(rows), log_emission.shape[1]
    padded = (states + _LANES - 1) // _LANES * _LANES
    logs = np.zeros((len(transition), states, padded))
    for m in range(len(transition)):
        for i in range(states):
            for j in range(states):
                logs[m, i, j] = math.log(transition[m, i, j])
    # Each step's lanes overrun into the next step's pointers, which are written later.
    pointers = np.empty(steps * states + _LANES, np.int16)
    scores, arrivals, total = np.empty(states), np.empty(padded), 0.0
    for t in range(steps):
        move, row = moves[t], rows[t]
        if move < 0:
            for k in range(states):
                arrivals[k] = math.log(initial[-1 - move, k])
        else:
            for chunk in range(padded // _LANES):
                at = move * states * padded + chunk * _LANES
                best = simd.load(logs, at, _LANES) + scores[0]
                source = origin = simd.splat(0.0, _LANES)
                for i in range(1, states):
                    candidate = simd.load(logs, at + i * padded, _LANES) + scores[np.uintp(i)]
                    origin += 1.0
                    source = simd.select(candidate > best, origin, source)
                    best = simd.maximum(candidate, best)
                simd.store(arrivals, chunk * _LANES, best)
                simd.store(pointers, t * states + chunk * _LANES, source)
        for k in range(states):
            scores[k] = arrivals[k] + (log_emission[np.uintp(row), k] if row >= 0 else 0.0)
        if t == steps - 1 or moves[t + 1] < 0:
            last = 0
            for k in range(states):
                last = k if scores[k] > scores[last] else last
            path[t] = last
            total += scores[last]
    state = 0
    for t in range(steps - 1, -1, -1):
        if t == steps - 1 or moves[np.uintp(t + 1)] < 0:
            state = path[t]
        else:
            state = pointers[np.uintp((t + 1) * states + state)]
            path[np.uintp(t)] = state
    return total


@kernel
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
def walk(initial: NDArray, transition: NDArray, moves: NDArray, uniforms: NDArray) -> NDArray:
    """One path of the chain itself, from a uniform number for each step."""
    path = np.empty(len(moves), np.int64)
    for t in range(len(moves)):
        weights = initial[-1 - moves[t]] if moves[t] < 0 else transition[moves[t], path[t - 1]]
        path[t] = _pick(weights, uniforms[t])
    return path


@kernel
def walk_back(log_filtered: NDArray, log_transition: NDArray, moves: NDArray, uniforms: NDArray) -> NDArray:
    """One path given the data, drawn from the last step to the first."""
    steps, states = log_filtered.shape
    path, weights = np.empty(steps, np.int64), np.empty(states)
    for t in range(steps - 1, -1, -1):
        linked, top = t < steps - 1 and moves[t + 1] >= 0, -np.inf
        for k in range(states):
            weights[k] = log_filtered[t, k] + (
                log_transition[moves[t + 1], k, path[t + 1]] if linked else 0.0
            )
            top = max(top, weights[k])
        for k in range(states):
            weights[k] = math.exp(weights[k] - top)
        path[t] = _pick(weights, uniforms[t])
    return path
