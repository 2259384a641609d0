"""The Viterbi traceback, and the stochastic traceback that samples alignments from their posterior.

A path is given as ``partners``: for each residue of the sequence, the column that it matches, counted from
0, or -1. State 0 is the match, odd states are inserts and even ones deletes.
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
    level_factor,
    move_to_match,
    restore_block,
    top_level,
)
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel

# In place of a state: the traceback has not reached the path's end, or has passed its start.
_WAITING, _DONE = -1, -2


@kernel
def _choose(weights: NDArray, count: int, viterbi: bool, rng: np.random.Generator) -> int:
    """The largest of the first ``count`` weights, or one drawn in proportion."""
    total, chosen = 0.0, 0
    for k in range(count):
        total += weights[k]
        chosen = k if weights[k] > weights[chosen] else chosen
    if not viterbi:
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
        weights[j] = row[j, 0] * lattice.leave[j] * level_factor(top - row[j, last])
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
        scale = level_factor(-source[j, last])
        weights[last] = lattice.enter[j + 1] * level_factor(source[j, last])
    for before in range(last):
        weights[before] = scale * source[j, before] * moves[j, move_to_match(before)]


@kernel
def trace_paths(
    lattice: Lattice, viterbi: bool, count: int, rng: np.random.Generator
) -> tuple[float, NDArray]:
    """With ``viterbi``, the best path's log weight and partners; else the log total and ``count`` draws."""
    forward_pass = forward(lattice, viterbi, np.bool_(True))
    n, m, rows = len(lattice.sequence), len(lattice.moves) - 1, forward_pass.rows
    last, local = rows.shape[2] - 1, len(lattice.leave) > 0
    partners = np.full((count, n), -1, np.int32)
    if not np.isfinite(forward_pass.log_total):
        return forward_pass.log_total, partners
    weights, places = np.empty(max(n, m, last) + 1), np.empty((count, 3), np.int64)
    for i in range(n + 1):
        weights[i] = np.exp(forward_pass.log_exits[i] - forward_pass.log_total)
    for path in range(count):
        places[path, 0], places[path, 1], places[path, 2] = _choose(weights, n + 1, viterbi, rng), m, _WAITING
    for b in range(len(forward_pass.checkpoints) - 1, -1, -1):
        check_signals()
        first = restore_block(lattice, forward_pass, b, viterbi)
        for path in range(count):
            i, j, state = places[path, 0], places[path, 1], places[path, 2]
            if state == _WAITING and i >= first:
                ending = _choose(weights, _weigh_endings(lattice, rows[i - first + 1], weights), viterbi, rng)
                j, state = (ending, 0) if local else (m, ending)
            while state >= 0 and i >= max(first, 1):
                if state == 0:
                    partners[path, i - 1] = j - 1
                    i, j = i - 1, j - 1
                elif state % 2 == 1:
                    i -= 1
                else:
                    j -= 1
                _weigh_sources(lattice, rows[i - first + 1], j, state, weights)
                state = _choose(weights, last + 1, viterbi, rng)
                state = _DONE if state == last else state
            places[path, 0], places[path, 1], places[path, 2] = i, j, state
    return forward_pass.log_total, partners


def viterbi_path(lattice: Lattice) -> tuple[float, NDArray]:
    """The log weight and the partners of the most probable path."""
    log_weight, [partners] = trace_paths(lattice, True, 1, np.random.default_rng(0))  # nothing is drawn
    return log_weight, partners
