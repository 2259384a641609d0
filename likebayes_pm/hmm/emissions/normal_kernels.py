"""The forward algorithm with normal densities computed inside the sweep, so that no table of them is stored.

The kernels take ``initial, transition, mean, sd, values, moves``; ``values`` has NaN where missing.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel, kernel, linked
from likebayes_pm.hmm.emissions.density_kernels import LOG_ROOT_TWO_PI, density_kernels
from likebayes_pm.hmm.emissions.distinct_kernels import distinct_rows
from likebayes_pm.hmm.emissions.normal_chunk_kernels import MIN_CHUNKED_STEPS, sweep_chunks
from likebayes_pm.markov.forward.log_space import (
    GRADIENT,
    LEAVE_ONE_OUT,
    check_layout,
    solve,
    step_terms,
    weighted_gradient,
)
from likebayes_pm.markov.forward.scaled import EMISSION_FLOOR, LOG_EMISSION_FLOOR, at_most_one, sweep_kernel
from likebayes_pm.markov.forward.tables import SOLVER_TYPES
from likebayes_pm.markov.forward.viterbi import viterbi_kernel

NORMAL_SOLVER_TYPES = (*SOLVER_TYPES[:2], *[numba.float64[::1]] * 3, numba.int32[::1], numba.int64)
_CHUNK_TYPES = (*SOLVER_TYPES[:2], numba.int32[::1], numba.float64[::1], SOLVER_TYPES[0], numba.boolean)

_BATCH = 128  # steps whose densities are computed together; a power of two that divides a block of the sweep

_table, _pullback = density_kernels("normal")


@inner_kernel(allocates=True)
def _as_table(mean: NDArray, sd: NDArray, values: NDArray) -> tuple:
    steps, rows = distinct_rows(values.reshape((-1, 1)), np.int64(1), np.bool_(False))
    inputs = steps, mean.reshape((1, -1, 1)), sd.reshape((1, -1, 1)), np.bool_(False)
    return inputs, _table(*inputs), rows


@kernel
def normal_terms(
    initial: NDArray, transition: NDArray, mean: NDArray, sd: NDArray, values: NDArray, moves: NDArray
) -> NDArray:
    _, table, rows = _as_table(mean, sd, values)
    return step_terms(initial, transition, table, rows, moves, np.bool_(True))


@kernel
def normal_weighted_gradient(
    initial: NDArray,
    transition: NDArray,
    mean: NDArray,
    sd: NDArray,
    values: NDArray,
    moves: NDArray,
    weights: NDArray,
) -> tuple:
    inputs, table, rows = _as_table(mean, sd, values)
    d_initial, d_transition, d_table = weighted_gradient(
        initial, transition, table, rows, moves, np.bool_(True), weights
    )
    d_mean, d_sd = _pullback(*inputs, d_table)
    return d_initial, d_transition, d_mean.ravel(), d_sd.ravel()


@cache
def _exact_solver() -> Any:
    solve_table = linked(solve, SOLVER_TYPES)

    @kernel
    def solve_normal(
        initial: NDArray,
        transition: NDArray,
        mean: NDArray,
        sd: NDArray,
        values: NDArray,
        moves: NDArray,
        want: int,
    ) -> tuple:
        inputs, table, rows = _as_table(mean, sd, values)
        total, d_initial, d_transition, d_table, extra = solve_table(
            (initial, transition, table, rows, moves, True, want)
        )
        d_mean, d_sd = _pullback(*inputs, d_table)
        if want != LEAVE_ONE_OUT:
            extra = np.zeros((1, len(mean)))
            for row in range(len(d_table)):
                for k in range(len(mean)):
                    extra[0, k] += d_table[row, k]
        return total, d_initial, d_transition, d_mean.ravel(), d_sd.ravel(), extra

    return solve_normal


@kernel
def normal_coefficients(mean: NDArray, sd: NDArray, width: int) -> tuple[bool, NDArray]:
    """Whether the parameters are valid and fit; and rows of means, 1 / sd and log constants."""
    valid, coefficients = len(sd) == len(mean) <= width, np.zeros((3, width))
    for k in range(width):
        coefficients[2, k] = -np.inf
        if valid and k < len(mean):
            valid = 1e-300 < sd[k] < np.inf and abs(mean[k]) < np.inf
            coefficients[0, k], coefficients[1, k], coefficients[2, k] = (
                mean[k],
                1 / sd[k],
                -math.log(sd[k]) - LOG_ROOT_TWO_PI,
            )
    return valid, coefficients


@cache
def normal_viterbi(width: int) -> Any:
    """The Viterbi kernel whose source is the values and the array from `normal_coefficients`."""

    @inner_kernel(forceinline=True)
    def log_emit(source: tuple, t: int) -> Any:
        y, coefficients = source[0][np.uintp(t)], source[1]
        if np.isnan(y):
            return simd.splat(0.0, width)
        z = (y - simd.load(coefficients, 0, width)) * simd.load(coefficients, width, width)
        return simd.fma(z * z, -0.5, simd.load(coefficients, 2 * width, width))

    return viterbi_kernel(width, log_emit)


@inner_kernel
def _next_batch(
    values: NDArray, start: int, coefficients: NDArray, emissions: NDArray, offsets: NDArray, logs: NDArray
) -> None:
    """Fill in the scaled emissions of the next steps and their offsets, with steps in the lanes.

    That takes one exponential a state for eight steps, and no maximum across lanes.
    """
    for i in range(min(_BATCH, len(values) - start)):
        offsets[i] = values[np.uintp(start + i)]
    for i in range(0, _BATCH, 8):
        y, largest = simd.load(offsets, i, 8), simd.splat(-np.inf, 8)
        for k in range(len(logs)):
            z = (y - coefficients[0, k]) * coefficients[1, k]
            log = simd.select(
                y == y, simd.fma(z * z, -0.5, coefficients[2, k]), 0.0
            )  # NaN is unequal to itself
            simd.store(logs, k * _BATCH + i, log)
            largest = simd.maximum(log, largest)
        simd.store(offsets, i, largest)
    for k in range(len(logs)):
        for i in range(0, _BATCH, 8):
            log = simd.load(logs, k * _BATCH + i, 8) - simd.load(offsets, i, 8)
            scaled = simd.exp(simd.maximum(log, LOG_EMISSION_FLOOR))
            for j in range(8):
                emissions[np.uintp(i + j), k] = simd.lane(scaled, j)


@cache
def normal_solver(width: int) -> Any:
    """A kernel for the log-likelihood, its four gradients, and one more array.

    That is the column of leave-one-out terms if they are wanted, else a row with the expected number of
    observations from each state.
    """
    if width == 0:
        return _exact_solver()
    solve_exactly = linked(_exact_solver(), NORMAL_SOLVER_TYPES)
    chunks = linked(sweep_chunks, _CHUNK_TYPES)

    @inner_kernel(forceinline=True)
    def emit(source: tuple, t: int) -> tuple:
        values, coefficients, _, emissions, offsets, logs = source
        i = t & (_BATCH - 1)
        if i == 0:
            _next_batch(values, t, coefficients, emissions, offsets, logs)
        return simd.load(emissions, i * width, width), offsets[np.uintp(i)]

    @inner_kernel(forceinline=True)
    def accumulate(source: tuple, t: int, influence: Any, emitted: Any) -> None:
        values, coefficients, moments = source[:3]
        y = values[np.uintp(t)]
        if not np.isnan(y):
            z = (y - simd.load(coefficients, 0, width)) * simd.load(coefficients, width, width)
            # A state at the floor has no real weight, and its huge z must not lend it any.
            weight = simd.select(emitted > 2 * EMISSION_FLOOR, influence * emitted, 0.0)
            simd.store(moments, 0, simd.load(moments, 0, width) + weight)
            simd.store(moments, width, simd.fma(weight, z, simd.load(moments, width, width)))
            simd.store(moments, 2 * width, simd.fma(weight * z, z, simd.load(moments, 2 * width, width)))

    sweep = sweep_kernel(width, emit, accumulate)

    @kernel
    def solve_in_lanes(
        initial: NDArray,
        transition: NDArray,
        mean: NDArray,
        sd: NDArray,
        values: NDArray,
        moves: NDArray,
        want: int,
    ) -> tuple:
        states = len(mean)
        check_layout(initial, transition, moves, states, len(values))
        valid, coefficients = normal_coefficients(mean, sd, np.int64(width))
        moments = np.zeros((3, width))  # each state's weighted sums of 1, z and z²
        if valid and at_most_one(initial) and at_most_one(transition):
            total, d_initial, d_transition, extra = np.nan, initial, transition, moments
            if want <= GRADIENT and len(values) >= MIN_CHUNKED_STEPS and len(initial) == len(transition) == 1:
                total, d_initial, d_transition, moments = chunks(
                    (initial, transition, moves, values, coefficients, want == GRADIENT)
                )
            exact = not np.isnan(total)
            if not exact:
                moments.fill(0.0)
                batch = np.zeros((_BATCH, width)), np.zeros(_BATCH), np.zeros((states, _BATCH))
                exact, total, d_initial, d_transition, extra = sweep(
                    initial,
                    transition,
                    moves,
                    (values, coefficients, moments, batch[0], batch[1], batch[2]),
                    want,
                )
            d_mean, d_sd = np.empty(states), np.empty(states)
            if want != LEAVE_ONE_OUT:
                extra = np.empty((1, states))
            for k in range(states):
                d_mean[k], d_sd[k] = moments[1, k] / sd[k], (moments[2, k] - moments[0, k]) / sd[k]
                if want != LEAVE_ONE_OUT:
                    extra[0, k] = moments[0, k]
            if exact:
                return total, d_initial, d_transition, d_mean, d_sd, extra
        return solve_exactly((initial, transition, mean, sd, values, moves, want))

    return solve_in_lanes
