"""The fast forward algorithm for emissions given as a table, falling back on the log scale where it must."""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel, kernel, linked
from likebayes_pm.markov.forward.kmers import choose_kmer_length, kmer_products, kmer_pullback, shorten_chain
from likebayes_pm.markov.forward.log_space import (
    FILTERED,
    GRADIENT,
    TOTAL,
    Solution,
    check_chain,
    logs_of,
    solve,
)
from likebayes_pm.markov.forward.scaled import LOG_EMISSION_FLOOR, MAX_GRADIENT, at_most_one, sweep_kernel

_F8, _I4 = numba.float64, numba.int32
SOLVER_TYPES = (_F8[:, ::1], _F8[:, :, ::1], _F8[:, ::1], _I4[::1], _I4[::1], numba.boolean, numba.int64)


@inner_kernel(allocates=True)
def scale_rows(log_emission: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """Emissions in lanes, relative to each row's largest, and the log of that. Row 0 is for missing steps."""
    count, states = log_emission.shape
    flat, offsets = np.zeros((count + 1) * width + 8), np.zeros(count + 1)
    for row in range(count):
        largest, valid = -np.inf, True
        for k in range(states):
            largest = max(largest, log_emission[row, k])
            valid &= log_emission[row, k] < np.inf
        largest = 0.0 if largest == -np.inf else largest
        offsets[row + 1] = largest if valid else np.nan
        for k in range(states):
            flat[(row + 1) * width + k] = log_emission[row, k] - largest
    for start in range(0, len(flat) - 8, 8):
        logs = simd.load(flat, start, 8)
        scaled = simd.exp(simd.maximum(logs, LOG_EMISSION_FLOOR))
        simd.store(flat, start, simd.select(logs > -np.inf, scaled, 0.0))
    return flat[:-8].reshape((count + 1, width)), offsets


@inner_kernel(allocates=True)
def _unscale_rows(table: NDArray, offsets: NDArray, d_table: NDArray, log: bool, d_emission: NDArray) -> bool:
    """Turn the gradient for the scaled table into that for the emissions, and say whether it is finite."""
    total = 0.0
    for row in range(len(d_emission)):
        for k in range(d_emission.shape[1]):
            factor = table[row + 1, k] if log else math.exp(-offsets[row + 1])
            d_emission[row, k] = d_table[row + 1, k] * factor
            total += d_emission[row, k]
    return total < MAX_GRADIENT


@cache
def solver(width: int) -> Any:
    """A kernel like `likebayes_pm.markov.forward.log_space.solve`, fast for at most ``width`` states."""
    if width == 0:
        return solve
    solve_exactly = linked(solve, SOLVER_TYPES)

    @inner_kernel(forceinline=True)
    def emit(source: tuple, t: int) -> tuple:
        table, offsets, rows, _ = source
        row = rows[np.uintp(t)] + 1
        return simd.load(table, row * width, width), offsets[np.uintp(row)]

    @inner_kernel(forceinline=True)
    def accumulate(source: tuple, t: int, influence: Any, emitted: Any) -> None:
        _, _, rows, d_table = source
        at = (rows[np.uintp(t)] + 1) * width
        simd.store(d_table, at, simd.load(d_table, at, width) + influence)

    sweep = sweep_kernel(width, emit, accumulate)

    @kernel
    def solve_in_lanes(
        initial: NDArray,
        transition: NDArray,
        emission: NDArray,
        rows: NDArray,
        moves: NDArray,
        log: bool,
        want: int,
    ) -> Solution:
        check_chain(initial, transition, emission, rows, moves)
        if emission.shape[1] <= width:
            table, offsets = scale_rows(logs_of(emission, log), np.int64(width))
            d_table, d_emission = np.zeros(table.shape), np.zeros(emission.shape)
            length, nodes = choose_kmer_length(len(table), emission.shape[1], len(rows))
            use_kmers = length > 0 and len(transition) == 1 and want <= GRADIENT and at_most_one(transition)
            products, kmer_rows, kmer_moves, kmer_offset = transition, rows, moves, 0.0
            if use_kmers:
                products, sums = kmer_products(transition[0], table, offsets, nodes)
                kmer_rows, kmer_moves, kmer_offset = shorten_chain(rows, moves, length, len(table), sums)
            source = table, offsets, kmer_rows, d_table
            exact, total, d_initial, d_transition, by_step = sweep(
                initial, products, kmer_moves, source, want
            )
            if exact and TOTAL < want < FILTERED:
                if use_kmers:
                    d_transition = kmer_pullback(products, table, d_transition, d_table)
                exact = _unscale_rows(table, offsets, d_table, log, d_emission)
            if exact and abs(kmer_offset) < np.inf:
                return total + kmer_offset, d_initial, d_transition, d_emission, by_step
        return solve_exactly((initial, transition, emission, rows, moves, log, want))

    return solve_in_lanes
