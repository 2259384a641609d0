"""Log-likelihoods of sequences with their gradients, for every kind of pair and profile HMM.

Each kind supplies one unit's log-odds against the background, with the expected use of each emission and
move. A likelihood is a polynomial in these, so its log has the derivative ``expected use / parameter``.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.lattice.backward import NEGLIGIBLE, forward_backward
from likebayes_pm.alignment.lattice.forward import DM, IM, MM, Lattice, forward
from likebayes_pm.alignment.pair.transitions import pair_lattice
from likebayes_pm.alignment.profile.paths import PAD, count_path
from likebayes_pm.core.interrupts import check_signals
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.linking import external_call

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
def _known(codes: NDArray, size: int) -> bool:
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
def _fold_columns(y: NDArray, matches: NDArray, by_column: NDArray, uses: NDArray, steps: NDArray) -> None:
    """Add the counts of a pair's lattice to those of the pair HMM that was unrolled along ``y``."""
    for j in range(len(y) + 1):
        for code in range(len(uses) if j > 0 else 0):
            uses[code, y[j - 1]] += matches[code, j]
        for move in range(steps.shape[1]):
            kind = (move - 1) % 6 + 1
            if j < len(y) or (move != MM and kind != IM and kind != DM):  # these end the path instead
                steps[0, move] += by_column[j, move]


def _unit_kernel(classes: tuple[int, ...]) -> Any:
    """The log-odds of one row of the data. A ``cutoff`` of 0 means that no counts are wanted."""
    vector, table = np.empty(0), np.empty((0, 0))
    lattice = Lattice(np.empty(0, np.uint8), table, table, vector, vector, classes)
    sweep = _by_symbol(forward, lattice, False, False)
    count = _by_symbol(forward_backward, lattice, 0.0, table.astype(np.float32), table, table)

    @kernel
    def unit(
        kind: int,
        row: NDArray,
        odds: NDArray,
        moves: NDArray,
        stop: float,
        cutoff: float,
        uses: NDArray,
        steps: NDArray,
    ) -> float:
        if kind == _ALIGNED:
            whole = count_path(row, 1.0, uses, steps)
            return _log_product(odds, uses) + _log_product(moves, steps) if whole else -np.inf
        half = len(row) if kind == _UNALIGNED else len(row) // 2
        x, y = _unpadded(row[:half]), _unpadded(row[half:])
        if not (_known(x, len(odds)) and _known(y, len(odds))):
            return -np.inf
        ending = 0.0 if kind == _UNALIGNED else 2 * np.log(stop)
        if kind == _UNRELATED:
            return ending
        if kind == _UNALIGNED:
            lattice, matches, by_column = (
                Lattice(x, odds, moves, np.empty(0), np.empty(0), classes),
                uses,
                steps,
            )
        else:
            lattice = pair_lattice(x, y, odds, moves[0], stop, kind == _LOCAL, classes)
            matches, by_column = np.zeros(lattice.odds.shape), np.zeros(lattice.moves.shape)
        if cutoff == 0:
            return sweep((lattice, np.bool_(False), np.bool_(False))).log_total + ending
        log_odds = count((lattice, cutoff, np.zeros((0, 0), np.float32), matches, by_column))
        if kind != _UNALIGNED:
            _fold_columns(y, matches, by_column, uses, steps)
        return log_odds + ending

    return unit


def _by_symbol(function: Any, *examples: Any) -> Any:
    """A call to a large kernel that does not compile it again; it takes a tuple of arguments like these."""
    return external_call(function, [numba.typeof(example) for example in examples])[0]


@kernel
def _floored(values: NDArray) -> tuple[NDArray, float]:
    """A flat copy with no entry below the floor, and the least of the entries; NaN counts as negative."""
    flat, least = values.ravel().copy(), 1.0
    for i in range(len(flat)):
        least = min(least, flat[i]) if flat[i] >= 0 else -1.0
        flat[i] = max(flat[i], _FLOOR)
    return flat, least


@kernel
def _collect(counts: NDArray, weight: float, values: NDArray, gradient: NDArray) -> None:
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
        single: NDArray,
        stop: float,
        weights: NDArray,
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The terms, and if there are ``weights``, the gradient of their weighted sum."""
        columns = len(moves) if kind >= _ALIGNED else odds.shape[1]
        if (
            (len(odds) != 1 and len(odds) != len(rows))
            or len(single) != len(odds)
            or odds.shape[2] != columns
            or moves.shape[1] != 1 + 6 * classes
        ):
            raise ValueError("The parameters of this pair or profile HMM do not fit each other or its data.")
        terms, wanted = np.empty(len(rows)), len(weights) > 0
        d_odds, d_moves, d_single = np.zeros(odds.shape), np.zeros(moves.shape), np.zeros(single.shape)
        (flat_odds, least_odds), (flat_moves, least_move) = _floored(odds), _floored(moves)
        safe_odds, safe_moves = flat_odds.reshape(odds.shape), flat_moves.reshape(moves.shape)
        least, log_single = min(least_odds, least_move), np.empty(single.shape)
        for own in range(len(single)):
            for code in range(single.shape[1]):
                log_single[own, code] = np.log(single[own, code])
        uses, steps = np.zeros(odds.shape[1:]), np.zeros(moves.shape)
        for u in range(len(rows)):
            check_signals()
            row, own, weight = rows[u], u % len(odds), weights[u] if wanted else 0.0
            if least < 0:
                terms[u] = -np.inf
                continue
            for exact in range(0 if wanted else 1, 2 if least < _FLOOR or not wanted else 1):
                table, chain = (odds[own], moves) if exact else (safe_odds[own], safe_moves)
                cutoff = 0.0 if exact else NEGLIGIBLE * max(least, _FLOOR)
                terms[u] = unit(kind, row, table, chain, stop, cutoff, uses, steps)
                _collect(uses, 0.0 if exact else weight, safe_odds[own], d_odds[own])
                _collect(steps, 0.0 if exact else weight, safe_moves, d_moves)
            for code in row:
                if code < single.shape[1]:
                    terms[u] += log_single[own, code]
                    d_single[own, code] += weight / max(single[own, code], _FLOOR)
        return terms, d_odds, d_moves, d_single

    vector, table = np.empty(0), np.empty((0, 0))
    return _by_symbol(evaluate, 0, table.astype(np.uint8), table[None], table, table, 0.0, vector)


@cache
def likelihood_kernels(name: str, classes: int) -> tuple[Any, ...]:
    """The `Kernels` of an Op, in their order, for one of `KINDS`, with so many classes of gap.

    Their inputs are ``rows``, one unit each; ``odds``, one table for all units or one each; ``moves``;
    ``single``, the background probability of each symbol beside each table; and ``stop``, for pairs.
    """
    evaluate, case = (
        _evaluator(classes),
        (KINDS.index(name), classes),
    )  # the cache tells closures apart by this

    @kernel
    def terms(rows: NDArray, odds: NDArray, moves: NDArray, single: NDArray, stop: float) -> NDArray:
        return evaluate((case[0], rows, odds, moves, single, stop, np.empty(0)))[0]

    @kernel
    def total(rows: NDArray, odds: NDArray, moves: NDArray, single: NDArray, stop: float) -> float:
        return evaluate((case[0], rows, odds, moves, single, stop, np.empty(0)))[0].sum()

    @kernel
    def gradient(rows: NDArray, odds: NDArray, moves: NDArray, single: NDArray, stop: float) -> tuple:
        found, d_odds, d_moves, d_single = evaluate(
            (case[0], rows, odds, moves, single, stop, np.ones(len(rows)))
        )
        return found.sum(), d_odds, d_moves, d_single

    @kernel
    def pullback(
        rows: NDArray, odds: NDArray, moves: NDArray, single: NDArray, stop: float, weights: NDArray
    ) -> tuple:
        return evaluate((case[0], rows, odds, moves, single, stop, weights))[1:]

    return terms, pullback, total, gradient
