"""Log-likelihoods of sequences with their gradients, for every kind of pair and profile HMM.

Each kind supplies one unit's log-odds against the background, with the expected count of each emission and
move. The likelihood is a polynomial in the parameters, so its log has the derivative ``count / parameter``.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import PAD
from likebayes_pm.alignment.lattice.backward import NEGLIGIBLE, forward_backward
from likebayes_pm.alignment.lattice.forward import DM, IM, MM, Lattice, forward
from likebayes_pm.alignment.pair.transitions import pair_lattice
from likebayes_pm.alignment.profile.paths import count_path
from likebayes_pm.core.kernels import check_signals, kernel, linked

KINDS = ("global", "local", "unrelated", "aligned", "unaligned")
"""Three models of pairs, and two of a profile's members."""
_GLOBAL, _LOCAL, _UNRELATED, _ALIGNED, _UNALIGNED = range(len(KINDS))
_FLOOR = 1e-40
"""A parameter of 0 is raised to this for the gradient, which is then the one-sided derivative."""


@kernel
def _unpadded(row: NDArray) -> NDArray:
    end = 0
    while end < len(row) and row[end] != PAD:
        end += 1
    return row[:end]


@kernel
def _codes_below(codes: NDArray, size: int) -> bool:
    largest = 0
    for code in codes:
        largest = max(largest, code)
    return largest < size


@kernel
def _log_product(values: NDArray, powers: NDArray) -> float:
    total = 0.0
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            if powers[i, j] > 0:
                total += powers[i, j] * np.log(values[i, j])
    return total


@kernel
def _fold_columns(
    y: NDArray, matches: NDArray, by_column: NDArray, emission_counts: NDArray, move_counts: NDArray
) -> None:
    """Add the counts of a pair's lattice to those of the pair HMM that was unrolled along ``y``."""
    for j in range(len(y) + 1):
        for code in range(len(emission_counts) if j > 0 else 0):
            emission_counts[code, y[j - 1]] += matches[code, j]
        for move in range(move_counts.shape[1]):
            kind = (move - 1) % 6 + 1
            if j < len(y) or (move != MM and kind != IM and kind != DM):  # these end the path instead
                move_counts[0, move] += by_column[j, move]


def _unit_kernel(classes: tuple[int, ...]) -> Any:
    """The log-odds of one row of the data. A ``cutoff`` of 0 means that no counts are wanted."""
    vector, table = np.empty(0), np.empty((0, 0))
    lattice = Lattice(np.empty(0, np.uint8), table, table, vector, vector, classes)
    run_forward = _by_symbol(forward, lattice, False, False)
    run_forward_backward = _by_symbol(forward_backward, lattice, 0.0, table.astype(np.float32), table, table)

    @kernel
    def unit(
        kind: int,
        row: NDArray,
        odds: NDArray,
        moves: NDArray,
        stop: float,
        cutoff: float,
        emission_counts: NDArray,
        move_counts: NDArray,
    ) -> float:
        if kind == _ALIGNED:
            if not count_path(row, 1.0, emission_counts, move_counts):
                return -np.inf
            return _log_product(odds, emission_counts) + _log_product(moves, move_counts)
        half = len(row) if kind == _UNALIGNED else len(row) // 2
        x, y = _unpadded(row[:half]), _unpadded(row[half:])
        if not (_codes_below(x, len(odds)) and _codes_below(y, len(odds))):
            return -np.inf
        ending = 0.0 if kind == _UNALIGNED else 2 * np.log(stop)
        if kind == _UNRELATED:
            return ending
        if kind == _UNALIGNED:
            lattice = Lattice(x, odds, moves, np.empty(0), np.empty(0), classes)
            matches, by_column = emission_counts, move_counts
        else:
            lattice = pair_lattice(x, y, odds, moves[0], stop, kind == _LOCAL, classes)
            matches, by_column = np.zeros(lattice.odds.shape), np.zeros(lattice.moves.shape)
        if cutoff == 0:
            return run_forward((lattice, np.bool_(False), np.bool_(False))).log_total + ending
        log_odds = run_forward_backward((lattice, cutoff, np.zeros((0, 0), np.float32), matches, by_column))
        if kind != _UNALIGNED:
            _fold_columns(y, matches, by_column, emission_counts, move_counts)
        return log_odds + ending

    return unit


def _by_symbol(function: Any, *examples: Any) -> Any:
    """A call to a large kernel that does not compile it again; it takes a tuple of arguments like these."""
    return linked(function, [numba.typeof(example) for example in examples])


@kernel
def _floored(values: NDArray) -> tuple[NDArray, float]:
    """A flat copy with no entry below the floor, and the least of the entries; NaN counts as negative."""
    flat, smallest = values.ravel().copy(), 1.0
    for i in range(len(flat)):
        smallest = min(smallest, flat[i]) if flat[i] >= 0 else -1.0
        flat[i] = max(flat[i], _FLOOR)
    return flat, smallest


@kernel
def _add_to_gradient(counts: NDArray, weight: float, values: NDArray, gradient: NDArray) -> None:
    """Turn ``counts`` into their share of the gradient, and clear them."""
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            if counts[i, j] != 0:
                gradient[i, j] += weight * counts[i, j] / values[i, j]
                counts[i, j] = 0.0


@cache
def _evaluator(classes: int) -> Any:
    unit = _unit_kernel(tuple(range(classes)))

    @kernel
    def evaluate(
        kind: int,
        rows: NDArray,
        odds: NDArray,
        moves: NDArray,
        background: NDArray,
        stop: float,
        weights: NDArray,
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The terms, and if there are ``weights``, the gradient of their weighted sum."""
        columns = len(moves) if kind >= _ALIGNED else odds.shape[1]
        if (
            (len(odds) != 1 and len(odds) != len(rows))
            or len(background) != len(odds)
            or odds.shape[2] != columns
            or moves.shape[1] != 1 + 6 * classes
        ):
            raise ValueError("The parameters of this pair or profile HMM do not fit each other or its data.")
        terms, with_gradient = np.empty(len(rows)), len(weights) > 0
        d_odds, d_moves = np.zeros(odds.shape), np.zeros(moves.shape)
        d_background = np.zeros(background.shape)
        (flat_odds, min_odds), (flat_moves, min_move) = _floored(odds), _floored(moves)
        safe_odds, safe_moves = flat_odds.reshape(odds.shape), flat_moves.reshape(moves.shape)
        smallest, log_background = min(min_odds, min_move), np.empty(background.shape)
        for which in range(len(background)):
            for code in range(background.shape[1]):
                log_background[which, code] = np.log(background[which, code])
        counts = np.zeros(odds.shape[1:]), np.zeros(moves.shape)
        for u in range(len(rows)):
            check_signals()
            row, which, weight = rows[u], u % len(odds), weights[u] if with_gradient else 0.0
            if smallest < 0:
                terms[u] = -np.inf
                continue
            # The gradient is taken at the floored parameters. The term needs a second pass if they differ.
            if with_gradient:
                cutoff = NEGLIGIBLE * max(smallest, _FLOOR)
                terms[u] = unit(kind, row, safe_odds[which], safe_moves, stop, cutoff, *counts)
                _add_to_gradient(counts[0], weight, safe_odds[which], d_odds[which])
                _add_to_gradient(counts[1], weight, safe_moves, d_moves)
            if smallest < _FLOOR or not with_gradient:
                terms[u] = unit(kind, row, odds[which], moves, stop, 0.0, *counts)
                counts[0].fill(0.0)
                counts[1].fill(0.0)
            for code in row:
                if code < background.shape[1]:
                    terms[u] += log_background[which, code]
                    d_background[which, code] += weight / max(background[which, code], _FLOOR)
        return terms, d_odds, d_moves, d_background

    vector, table = np.empty(0), np.empty((0, 0))
    return _by_symbol(evaluate, 0, table.astype(np.uint8), table[None], table, table, 0.0, vector)


@cache
def likelihood_kernels(name: str, classes: int) -> tuple[Any, ...]:
    """The `Kernels` of an Op, in their order, for one of `KINDS`, with so many classes of gap.

    Their inputs are ``rows``, one unit each; ``odds``, one table for all units or one each; ``moves``;
    ``background``, the background probability of each symbol beside each table; and ``stop``, for pairs.
    """
    evaluate = _evaluator(classes)
    case = KINDS.index(name), classes  # the cache tells closures apart by this

    @kernel
    def terms(rows: NDArray, odds: NDArray, moves: NDArray, background: NDArray, stop: float) -> NDArray:
        return evaluate((case[0], rows, odds, moves, background, stop, np.empty(0)))[0]

    @kernel
    def total(rows: NDArray, odds: NDArray, moves: NDArray, background: NDArray, stop: float) -> float:
        return evaluate((case[0], rows, odds, moves, background, stop, np.empty(0)))[0].sum()

    @kernel
    def gradient(rows: NDArray, odds: NDArray, moves: NDArray, background: NDArray, stop: float) -> tuple:
        found, d_odds, d_moves, d_background = evaluate(
            (case[0], rows, odds, moves, background, stop, np.ones(len(rows)))
        )
        return found.sum(), d_odds, d_moves, d_background

    @kernel
    def pullback(
        rows: NDArray, odds: NDArray, moves: NDArray, background: NDArray, stop: float, weights: NDArray
    ) -> tuple:
        return evaluate((case[0], rows, odds, moves, background, stop, weights))[1:]

    return terms, pullback, total, gradient
