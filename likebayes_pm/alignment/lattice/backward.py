"""The forward-backward algorithm on a lattice: posterior match probabilities and expected counts.

The backward pass carries posterior probabilities (``flow``) in place of the textbook's backward variables.
Each state divides its posterior among its predecessors in proportion to their forward weights. Posteriors
lie between 0 and 1, so they need no scaling, and cells with a negligible one are skipped.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.forward import (
    DD,
    DM,
    II,
    IM,
    LOG_UNIT,
    MD,
    MI,
    MM,
    Lattice,
    forward,
    level_factor,
    move_to_match,
    restore_block,
)
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel

NEGLIGIBLE = 1e-14
"""The posterior probability below which a state is not followed further back."""

_MAX_EXPONENT = 700.0  # exp overflows at 709


@inner_kernel
def _end_global_paths(lattice: Lattice, row: NDArray, flow: NDArray, move_counts: NDArray) -> None:
    """Set the probability that a global path ends at each state of the last cell."""
    m, last, total = len(row) - 1, row.shape[1] - 1, 0.0
    for state in range(last):
        flow[m, state] = row[m, state] * lattice.moves[m, move_to_match(state)]
        total += flow[m, state]
    for state in range(last):
        flow[m, state] /= total
        move_counts[m, move_to_match(state)] += flow[m, state]


@inner_kernel
def _end_local_paths(
    leave: NDArray, row: NDArray, flow: NDArray, span: tuple[int, int], log_total: float, cutoff: float
) -> tuple[int, int]:
    """Add the probability that a local path ends at each match of ``row``, and widen ``span`` to suit."""
    (low, high), last, level, factor = span, row.shape[1] - 1, np.nan, 0.0
    for j in range(1, len(row)):
        if row[j, last] != level:
            level = row[j, last]
            factor = np.exp(min(level * LOG_UNIT - log_total, _MAX_EXPONENT))
        ending = row[j, 0] * leave[j] * factor
        if ending > cutoff:
            flow[j, 0] += ending
            low, high = min(low, j), max(high, j)
    return low, high


@inner_kernel(fastmath={"contract"})
def _backward_row(
    lattice: Lattice,
    above: NDArray,
    row: NDArray,
    flow_above: NDArray,
    flow: NDArray,
    span: tuple[int, int],
    cutoff: float,
    matches: NDArray,
    counts: NDArray,
) -> tuple[int, int, int]:
    """Pass the flow in the columns ``span`` of one row up and to the left, noting it in ``matches``.

    Returns the leftmost column reached, and the span of the row above.
    """
    moves, classes = lattice.moves, len(lattice.classes)
    low, high, last, one = len(row), -1, 1 + 2 * classes, np.uint64(1)
    stop, column = span
    while column >= stop:
        j = np.uint64(column)  # unsigned, to spare the checks for negative indices
        h = j - one
        matched = matches[j] = flow[j, 0]
        flow[j, 0] = 0.0
        if matched > cutoff and column > 0:
            total = above[h, 0] * moves[h, MM]
            for c in range(classes):
                total += (
                    above[h, 1 + 2 * c] * moves[h, 6 * c + IM] + above[h, 2 + 2 * c] * moves[h, 6 * c + DM]
                )
            scale = 1.0
            if len(lattice.enter) > 0:
                scale = level_factor(-above[h, last])
                total = total * scale + lattice.enter[j] * level_factor(above[h, last])
            share = matched * scale / total
            for state in range(last):
                move = move_to_match(state)
                part = share * above[h, state] * moves[h, move]
                flow_above[h, state] += part
                counts[h, move] += part
            low, high = column - 1, max(high, column - 1)
        for c in range(classes):
            insert, delete, t = 1 + 2 * c, 2 + 2 * c, 6 * c
            inserted, deleted = flow[j, insert], flow[j, delete]
            flow[j, insert] = flow[j, delete] = 0.0
            if inserted > cutoff:
                opened, extended = above[j, 0] * moves[j, t + MI], above[j, insert] * moves[j, t + II]
                share = inserted / (opened + extended)
                flow_above[j, 0] += share * opened
                flow_above[j, insert] += share * extended
                counts[j, t + MI] += share * opened
                counts[j, t + II] += share * extended
                low, high = min(low, column), max(high, column)
            if deleted > cutoff:
                opened, extended = row[h, 0] * moves[h, t + MD], row[h, delete] * moves[h, t + DD]
                share = deleted / (opened + extended)
                flow[h, 0] += share * opened
                flow[h, delete] += share * extended
                counts[h, t + MD] += share * opened
                counts[h, t + DD] += share * extended
                stop = min(stop, column - 1)
        column -= 1
    return stop, low, high


@kernel
def forward_backward(
    lattice: Lattice, cutoff: float, posterior: NDArray, match_counts: NDArray, move_counts: NDArray
) -> float:
    """Return the log total, and add the expected use of each emission and move to the counts.

    The counts are shaped like ``lattice.odds`` and ``lattice.moves``. ``posterior`` is an (n, m) float32
    array of zeros, which receives the probability of each match, or is empty.
    """
    forward_pass = forward(lattice, np.bool_(False), np.bool_(True))
    if not np.isfinite(forward_pass.log_total):
        return forward_pass.log_total
    n, m, rows = len(lattice.sequence), len(lattice.moves) - 1, forward_pass.rows
    flows, matches = np.zeros((2, m + 1, rows.shape[2] - 1)), np.empty(m + 1)
    local, log_cutoff = len(lattice.leave) > 0, np.log(cutoff)
    span = (m + 1, -1) if local else (m, m)
    for b in range(len(forward_pass.checkpoints) - 1, -1, -1):
        check_signals()
        first = restore_block(lattice, forward_pass, b, np.bool_(False))
        for i in range(min(n, first + len(rows) - 2), first - 1, -1):
            row, flow = rows[i - first + 1], flows[i % 2]
            if not local and i == n:
                _end_global_paths(lattice, row, flow, move_counts)
            elif forward_pass.log_exits[i] - forward_pass.log_total > log_cutoff:
                span = _end_local_paths(lattice.leave, row, flow, span, forward_pass.log_total, cutoff)
            reached, low, high = _backward_row(
                lattice, rows[i - first], row, flows[1 - i % 2], flow, span, cutoff, matches, move_counts
            )
            for j in range(max(reached, 1), span[1] + 1 if i > 0 else 0):
                match_counts[lattice.sequence[i - 1], j] += matches[j]
                if len(posterior) > 0 and matches[j] > cutoff:
                    posterior[i - 1, j - 1] = matches[j]
            span = (low, high)
    return forward_pass.log_total
