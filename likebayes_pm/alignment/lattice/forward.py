"""The forward and Viterbi recursions on the lattice that pair and profile HMMs share.

Row ``i`` has consumed ``i`` residues of a sequence; column ``j`` is a residue of the other sequence, or a
node of a profile. A cell holds a match state and, for each class of gap, an insert state (entered from
above) and a delete state (entered from the left). Emissions are odds against a background, so gaps emit 1.
The recursions are those of Durbin et al. (1998, sections 4.2 and 5.4); a "move" is a state transition.

One scale for a whole row is not enough: the path that wins in the end may lie thousands of orders of
magnitude below the row's best cell. So every cell carries its own scale, ``(2**256) ** level``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.core.simd import element as at

MM, MI, MD, IM, II, DM, DD = range(7)
"""The moves out of a column, in HMMER's order. Each further class of gap repeats the last six."""

LOG_UNIT = 256 * math.log(2)
_UNIT = 2.0**256
_LOW, _HIGH = 2.0**-200, 2.0**200  # a cell changes its level when the sum of its states leaves this range
_EMPTY = -1e9  # the level of a cell that no path reaches
_BLOCK_BYTES = 2**25
_SCORE_ONLY_BLOCK = 16  # rows held at once when no backward pass will follow


class Lattice(NamedTuple):
    """One sequence against ``m`` columns. Column 0 is the begin state; column ``m`` moves to the end."""

    sequence: NDArray
    """(n,) uint8 residue codes."""
    odds: NDArray
    """(code, m + 1) match emission odds."""
    moves: NDArray
    """(m + 1, 1 + 6 classes) transition weights."""
    enter: NDArray
    """(m + 1,) the weight of starting at a match in each column and any row. Empty for a global lattice."""
    leave: NDArray
    """(m + 1,) likewise for stopping after a match."""
    classes: tuple[int, ...]
    """One entry for each of the one or two classes of gap; as a tuple, its length is known at compile time."""


class ForwardPass(NamedTuple):
    """What a forward pass leaves. It is checkpointed by blocks of rows, so memory grows as ``m * sqrt(n)``."""

    log_total: float
    rows: NDArray
    """(block + 1, m + 1, states + 1): the last block, after the row above it. A cell ends with its level."""
    checkpoints: NDArray
    """The row above each block."""
    log_exits: NDArray
    """(n + 1,) the log weight of the paths that end in each row."""


@kernel(fastmath={"contract"})
def _sum_or_max(a: float, b: float, viterbi: bool) -> float:
    return max(a, b) if viterbi else a + b


@kernel
def level_factor(levels: float) -> float:
    """The factor that re-expresses a value at a level higher by ``levels``. Beyond two it is negligible."""
    if levels <= 0:
        return 1.0
    if levels == 1:
        return 1 / _UNIT
    return 1 / _UNIT**2 if levels == 2 else 0.0


@inner_kernel
def _rescale(row: NDArray, cell: int, last: int, size: float) -> None:
    """Change the level of the cell that starts at ``row[cell]``, so that its ``size`` is back in range."""
    if size == 0:
        row[cell + last] = _EMPTY
    while 0 < size < _LOW or _HIGH < size < np.inf:
        factor = _UNIT if size < _LOW else 1 / _UNIT
        row[cell + last] += -1 if size < _LOW else 1
        size *= factor
        for state in range(last):
            row[cell + state] *= factor


@inner_kernel(fastmath={"contract"}, forceinline=True)
def _fill_row(lattice: Lattice, odds: NDArray, above: NDArray, row: NDArray, viterbi: bool) -> None:
    """Fill columns 1 to m of ``row``, given its column 0. Rows are flat, to make their strides constants."""
    moves, enter, classes = lattice.moves, lattice.enter, len(lattice.classes)
    last, local = 1 + 2 * classes, len(enter) > 0
    # The cell to the left stays in registers; reading it back would make each cell wait for the last.
    match, first_delete, second_delete, level = row[0], 0.0, 0.0, row[last]
    for column in range(len(odds) - 1):
        h, j = column * (last + 1), (column + 1) * (last + 1)  # the cell to the left, and this one
        t, u = column * (1 + 6 * classes), (column + 1) * (1 + 6 * classes)  # and their moves
        first_delete = _sum_or_max(first_delete * at(moves, t + DD), match * at(moves, t + MD), viterbi)
        if classes == 2:
            opened = match * at(moves, t + 6 + MD)
            second_delete = _sum_or_max(second_delete * at(moves, t + 6 + DD), opened, viterbi)
        match, inserts = at(above, h) * at(moves, t + MM), 0.0
        for c in range(classes):
            ins, tc, uc = 1 + 2 * c, t + 6 * c, u + 6 * c
            match = _sum_or_max(at(above, h + ins) * at(moves, tc + IM), match, viterbi)
            match = _sum_or_max(at(above, h + ins + 1) * at(moves, tc + DM), match, viterbi)
            down = _sum_or_max(
                at(above, j + ins) * at(moves, uc + II), at(above, j) * at(moves, uc + MI), viterbi
            )
            row[np.uint64(j + ins)] = down
            inserts += down
        diagonal, upper, left = at(above, h + last), at(above, j + last), level
        if diagonal != left or upper != left or (local and left < 0):
            level = diagonal if match * at(odds, column + 1) > 0 else _EMPTY
            level = max(level, upper if inserts > 0 else _EMPTY, 0.0 if local else _EMPTY)
            level = max(level, left if first_delete + second_delete > 0 else _EMPTY)
            from_upper, from_left = level_factor(level - upper), level_factor(level - left)
            match, inserts = match * level_factor(level - diagonal), inserts * from_upper
            first_delete, second_delete = first_delete * from_left, second_delete * from_left
            for c in range(classes):
                row[np.uint64(j + 1 + 2 * c)] *= from_upper
        if local:
            match = _sum_or_max(at(enter, column + 1) * level_factor(level), match, viterbi)
        match *= at(odds, column + 1)
        row[np.uint64(j)], row[np.uint64(j + 2)], row[np.uint64(j + last)] = match, first_delete, level
        if classes == 2:
            row[np.uint64(j + 4)] = second_delete
        size = match + inserts + first_delete + second_delete
        if size < _LOW or size > _HIGH:
            _rescale(row, j, last, size)
            match, first_delete, level = at(row, j), at(row, j + 2), at(row, j + last)
            second_delete = at(row, j + 4) if classes == 2 else 0.0


@kernel
def fill_block(lattice: Lattice, rows: NDArray, first: int, viterbi: bool) -> int:
    """Fill ``rows[1:]`` with the rows from ``first`` on, given ``rows[0]``; return how many there were."""
    count = min(len(rows) - 1, len(lattice.sequence) + 1 - first)
    moves, last, flat = lattice.moves, rows.shape[2] - 1, rows.reshape(len(rows), -1)
    for r in range(count):
        i, above, row = first + r, flat[r], flat[r + 1]
        if i == 0 and len(lattice.enter) > 0:
            copy_row(rows[r], rows[r + 1])
            continue
        size = row[0] = 1.0 if i == 0 else 0.0
        for c in range(len(lattice.classes)):
            ins, t = 1 + 2 * c, 6 * c
            row[ins] = _sum_or_max(above[0] * moves[0, t + MI], above[ins] * moves[0, t + II], viterbi)
            row[ins + 1] = 0.0
            size += row[ins]
        row[last] = 0.0 if i == 0 else above[last]
        _rescale(row, np.int64(0), last, size)
        odds = lattice.odds[lattice.sequence[i - 1] if i else np.uint8(0)]  # row 0 has no matches
        if viterbi:  # each branch gets its own copy of the loop
            _fill_row(lattice, odds, above, row, np.bool_(True))
        else:
            _fill_row(lattice, odds, above, row, np.bool_(False))
    return count


@inner_kernel
def copy_row(source: NDArray, target: NDArray) -> None:
    for j in range(source.shape[0]):
        for state in range(source.shape[1]):
            target[j, state] = source[j, state]


@kernel
def move_to_match(state: int) -> int:
    """The index of the move from ``state`` to the next match, or to the end."""
    return MM if state == 0 else 6 * ((state - 1) // 2) + (IM if state % 2 else DM)


@inner_kernel
def top_level(row: NDArray) -> float:
    top = _EMPTY
    for j in range(len(row)):
        top = max(top, row[j, row.shape[1] - 1])
    return top


@inner_kernel
def _log_exit(lattice: Lattice, row: NDArray, viterbi: bool) -> float:
    m, last, total = len(row) - 1, row.shape[1] - 1, 0.0
    if len(lattice.leave) == 0:
        for state in range(last):
            total = _sum_or_max(total, row[m, state] * lattice.moves[m, move_to_match(state)], viterbi)
        return np.log(total) + row[m, last] * LOG_UNIT
    top = top_level(row)
    for j in range(1, m + 1):
        total = _sum_or_max(total, row[j, 0] * lattice.leave[j] * level_factor(top - row[j, last]), viterbi)
    return np.log(total) + top * LOG_UNIT


@kernel
def forward(lattice: Lattice, viterbi: bool, keep: bool) -> ForwardPass:
    """The forward algorithm, or Viterbi. ``keep`` saves the checkpoints for a backward pass or a traceback."""
    n, width, last = len(lattice.sequence), len(lattice.moves), 1 + 2 * len(lattice.classes)
    affordable = max(int(math.sqrt(n)) + 1, _BLOCK_BYTES // (8 * width * (last + 1)))
    block = min(n + 1, affordable if keep else _SCORE_ONLY_BLOCK)
    blocks = n // block + 1
    rows = np.empty((block + 1, width, last + 1))
    checkpoints = np.empty((blocks if keep else 0, width, last + 1))
    log_exits = np.empty(n + 1)
    for j in range(width):
        for state in range(last + 1):
            rows[0, j, state] = _EMPTY if state == last else 0.0
    peak = -np.inf
    for b in range(blocks):
        check_signals()
        if b > 0:
            copy_row(rows[block], rows[0])
        if keep:
            copy_row(rows[0], checkpoints[b])
        for r in range(fill_block(lattice, rows, b * block, viterbi)):
            i = b * block + r
            ends = i == n or len(lattice.leave) > 0
            log_exits[i] = _log_exit(lattice, rows[r + 1], viterbi) if ends else -np.inf
            peak = max(peak, log_exits[i])
    total = 1.0
    if not viterbi and peak > -np.inf:
        total = 0.0
        for i in range(n + 1):
            total += np.exp(log_exits[i] - peak)
    return ForwardPass(peak + np.log(total), rows, checkpoints, log_exits)


@kernel
def restore_block(lattice: Lattice, forward_pass: ForwardPass, b: int, viterbi: bool) -> int:
    """Put block ``b`` in ``sweep.rows`` and return its first row. Call it for each block, last to first."""
    first = b * (len(forward_pass.rows) - 1)
    if b < len(forward_pass.checkpoints) - 1:
        copy_row(forward_pass.checkpoints[b], forward_pass.rows[0])
        fill_block(lattice, forward_pass.rows, first, viterbi)
    return first
