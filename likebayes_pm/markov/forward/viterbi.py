"""The Viterbi algorithm. `likebayes_pm.markov.forward.log_space` describes the arrays.

Each kernel fills ``path`` and returns its log probability jointly with the data. Ties go to the lower state.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel

MAX_VITERBI_LANES = 8

_SIGNAL_INTERVAL = 4096  # steps; checking for Ctrl-C takes as long as a step


@kernel
def padded_logs(values: NDArray, rows: int, columns: int, log: bool) -> NDArray:
    """The logs of a stack of matrices, unless they are logs already, each grown with ``-inf`` to a size."""
    logs = np.empty((len(values), rows, columns))
    for m in range(len(values)):
        for i in range(rows):
            for j in range(columns):
                if i < values.shape[1] and j < values.shape[2]:
                    logs[m, i, j] = values[m, i, j] if log else math.log(values[m, i, j])
                else:
                    logs[m, i, j] = -np.inf
    return logs


@inner_kernel
def _end_sequence(scores: NDArray, path: NDArray, t: int) -> float:
    """End a sequence at step ``t`` in its best state."""
    last = 0
    for k in range(len(scores)):
        last = k if scores[k] > scores[last] else last
    path[t] = last
    return scores[last]


@inner_kernel
def _trace_back(pointers: NDArray, moves: NDArray, path: NDArray) -> None:
    """Follow the pointers back from the end of each sequence, which ``path`` already has."""
    state = np.uintp(path[-1])
    for t in range(len(moves) - 1, 0, -1):
        here, before = np.uintp(t), np.uintp(t - 1)
        state = np.uintp(path[before]) if moves[here] < 0 else np.uintp(pointers[here, state])
        path[before] = state


def viterbi_kernel(width: int, log_emit: Any) -> Any:
    """A kernel for at most ``width`` states, whose log emissions at step t are ``log_emit(source, t)``."""

    @inner_kernel
    def recursion(
        starts: NDArray,
        matrices: NDArray,
        moves: NDArray,
        source: tuple,
        pointers: NDArray,
        path: NDArray,
        last: NDArray,
    ) -> float:
        scores, total = simd.splat(0.0, width), 0.0
        for t in range(len(moves)):
            if t % _SIGNAL_INTERVAL == 0:
                check_signals()
            move = moves[np.uintp(t)]
            if move < 0:
                simd.store(last, 0, scores)
                if t > 0:
                    total += _end_sequence(last, path, t - 1)
                best = simd.load(starts, (-1 - move) * width, width)
            else:
                at, origin = move * width * width, simd.splat(0.0, width)
                best = simd.load(matrices, at, width) + simd.lane(scores, 0)
                for i in range(1, width):
                    candidate = simd.load(matrices, at + i * width, width) + simd.lane(scores, i)
                    origin = simd.select(candidate > best, i, origin)
                    best = simd.maximum(candidate, best)
                simd.store(pointers, t * width, origin)
            scores = best + log_emit(source, t)
        simd.store(last, 0, scores)
        return total + _end_sequence(last, path, len(moves) - 1)

    @kernel
    def best_path(
        initial: NDArray, transition: NDArray, moves: NDArray, source: tuple, path: NDArray
    ) -> float:
        size, log = np.int64(width), np.bool_(False)
        starts = padded_logs(initial.reshape((len(initial), 1, initial.shape[1])), np.int64(1), size, log)
        matrices = padded_logs(transition, size, size, log)
        pointers = np.empty((len(moves), width), np.int8)
        total = recursion(starts, matrices, moves, source, pointers, path, np.empty(width))
        _trace_back(pointers, moves, path)
        return total

    return best_path


@cache
def table_viterbi(width: int) -> Any:
    """The kernel whose source is a table from `padded_logs`, and the row of each step."""

    @inner_kernel(forceinline=True)
    def log_emit(source: tuple, t: int) -> Any:
        table, rows = source
        row = rows[np.uintp(t)]
        return simd.load(table, row * width, width) if row >= 0 else simd.splat(0.0, width)

    return viterbi_kernel(width, log_emit)


@kernel
def wide_viterbi(
    initial: NDArray, transition: NDArray, log_emission: NDArray, rows: NDArray, moves: NDArray, path: NDArray
) -> float:
    """For any number of states."""
    steps, states = len(rows), log_emission.shape[1]
    logs = padded_logs(transition, states, states, np.bool_(False))
    pointers = np.empty((steps, states), np.uint32)
    scores, best, origin, total = np.empty(states), np.empty(states), np.empty(states, np.int64), 0.0
    for t in range(steps):
        check_signals()
        for j in range(states):
            best[j] = -np.inf if moves[t] >= 0 else math.log(initial[-1 - moves[t], j])
            origin[j] = 0
        if moves[t] >= 0:
            for i in range(states):
                score, move = scores[i], np.uintp(moves[t])
                for j in range(states):
                    candidate = logs[move, i, j] + score
                    origin[j] = i if candidate > best[j] else origin[j]
                    best[j] = candidate if candidate > best[j] else best[j]
        for j in range(states):
            scores[j] = best[j] + (log_emission[rows[t], j] if rows[t] >= 0 else 0.0)
            pointers[t, j] = origin[j]
        if t == steps - 1 or moves[t + 1] < 0:
            total += _end_sequence(scores, path, t)
    _trace_back(pointers, moves, path)
    return total
