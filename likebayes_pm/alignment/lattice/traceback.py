"""Paths through a lattice: the best, and sampled ones.

A path is given as partners: for each residue of the sequence, the column that it matches, counted from 0,
or -1.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.forward import (
    DD,
    II,
    MD,
    MI,
    Lattice,
    forward,
    move_to_match,
    restore_block,
    shrink,
    top_level,
)
from likebayes_pm.core.interrupts import check_signals
from likebayes_pm.core.kernels import inner_kernel, kernel

_WAITING, _DONE = -1, -2


@kernel
def _pick(weights: NDArray, count: int, best: bool, rng: np.random.Generator) -> int:
    """The largest of the first ``count`` weights, or one drawn in proportion."""
    total, chosen = 0.0, 0
    for k in range(count):
        total += weights[k]
        chosen = k if weights[k] > weights[chosen] else chosen
    if not best:
        left = rng.random() * total
        for k in range(count):
            left -= weights[k]
            if left < 0:
                return k
    return chosen


@inner_kernel
def _weigh_endings(lattice: Lattice, row: NDArray, weights: NDArray) -> int:
    """The weight of ending at each column of a local ``row``, or each state of a global one's corner."""
    m, last = len(row) - 1, row.shape[1] - 1
    if len(lattice.leave) == 0:
        for state in range(last):
            weights[state] = row[m, state] * lattice.moves[m, move_to_match(state)]
        return last
    top = top_level(row)
    for j in range(m + 1):
        weights[j] = row[j, 0] * lattice.leave[j] * shrink(top - row[j, last])
    return m + 1


@inner_kernel
def _weigh_sources(lattice: Lattice, source: NDArray, j: int, state: int, weights: NDArray) -> None:
    """The weight of each state of the cell ``source[j]`` as the one before ``state``, then of starting."""
    last, moves = source.shape[1] - 1, lattice.moves
    for before in range(last + 1):
        weights[before] = 0.0
    if state > 0:
        t = 6 * ((state - 1) // 2)
        weights[0] = source[j, 0] * moves[j, t + (MI if state % 2 else MD)]
        weights[state] = source[j, state] * moves[j, t + (II if state % 2 else DD)]
        return
    scale = 1.0
    if len(lattice.enter) > 0:
        scale = shrink(-source[j, last])
        weights[last] = lattice.enter[j + 1] * shrink(source[j, last])
    for before in range(last):
        weights[before] = scale * source[j, before] * moves[j, move_to_match(before)]


@kernel
def trace_paths(lattice: Lattice, best: bool, count: int, rng: np.random.Generator) -> tuple[float, NDArray]:
    """The log weight of the best path and its partners, or the log total and ``count`` posterior draws."""
    sweep = forward(lattice, best, np.bool_(True))
    n, m, rows = len(lattice.sequence), len(lattice.moves) - 1, sweep.rows
    last, local = rows.shape[2] - 1, len(lattice.leave) > 0
    partners = np.full((count, n), -1, np.int32)
    if not np.isfinite(sweep.log_total):
        return sweep.log_total, partners
    weights, places = np.empty(max(n, m, last) + 1), np.empty((count, 3), np.int64)
    for i in range(n + 1):
        weights[i] = np.exp(sweep.log_exits[i] - sweep.log_total)
    for path in range(count):
        places[path, 0], places[path, 1], places[path, 2] = _pick(weights, n + 1, best, rng), m, _WAITING
    for b in range(len(sweep.checkpoints) - 1, -1, -1):
        check_signals()
        first = restore_block(lattice, sweep, b, best)
        for path in range(count):
            i, j, state = places[path, 0], places[path, 1], places[path, 2]
            if state == _WAITING and i >= first:
                ending = _pick(weights, _weigh_endings(lattice, rows[i - first + 1], weights), best, rng)
                j, state = (ending, 0) if local else (m, ending)
            while state >= 0 and i >= max(first, 1):
                if state == 0:
                    partners[path, i - 1] = j - 1
                i -= 1 if state == 0 or state % 2 else 0
                j -= 0 if state % 2 else 1
                _weigh_sources(lattice, rows[i - first + 1], j, state, weights)
                state = _pick(weights, last + 1, best, rng)
                state = _DONE if state == last else state
            places[path, 0], places[path, 1], places[path, 2] = i, j, state
    return sweep.log_total, partners
