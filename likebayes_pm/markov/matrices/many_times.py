r"""The uniformisation series of one rate matrix, summed at many times at once.

:math:`\exp(Qt) = \sum_n w_n(t) R^n / n!` with :math:`w_n = e^{-x} x^n`, so the matrices of a batch of times are
one matrix product: their weights times a table of the powers. Its gradients are two more such products. With
many times, a long series costs less than squaring each time's matrix would.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import check_signals, inner_kernel
from likebayes_pm.markov.matrices.blocks import Matrix, add_product, aligned, fill, padded, scale
from likebayes_pm.markov.matrices.uniformisation import Series

_BATCH = 16  # times, which are the lanes of a vector of weights
_MIN_TIMES, _MAX_X = 8, 4.0
_MIN_TIMES_FOR_LONG_SERIES, _MAX_X_OF_LONG_SERIES = 32, 16.0
# The largest x at which the term x**n / n! is below rounding error.
_MAX_X_BY_TERMS = np.array([0.0] + [(2.0**-54 * math.factorial(n)) ** (1 / n) for n in range(1, 72)])


@inner_kernel
def longest_summed(series: Series, count: int) -> float:
    """The longest of ``count`` times that `sum_at_times` should take; negative if they are too few."""
    if count < _MIN_TIMES:
        return -1.0
    return (_MAX_X if count < _MIN_TIMES_FOR_LONG_SERIES else _MAX_X_OF_LONG_SERIES) / series.speed


@inner_kernel
def _term_count(series: Series, time: float) -> int:
    n = 1
    while n < len(_MAX_X_BY_TERMS) - 1 and simd.element(_MAX_X_BY_TERMS, n) < series.speed * time:
        n += 1
    return n + series.steps


@inner_kernel(allocates=True)
def lengthened(series: Series, time: float) -> Series:
    """The series with all the powers that `sum_at_times` needs for times up to ``time``."""
    size, area, known = series.size, series.size**2, len(series.powers)
    length = (_term_count(series, time) + 1) * area
    if length <= known:
        return series
    powers = aligned(length)
    for at in range(length):
        powers[at] = series.powers[at] if at < known else 0.0
    for at in range(known, length, area):
        add_product((powers, area, size), 1, (powers, at - area, size), (powers, at, size), size, size, size)
        scale(powers, at, at + area, area / at)
    return Series(powers, series.work, series.speed, size, series.steps)


@inner_kernel
def _fill_weights(series: Series, times: NDArray, batch: NDArray, weights: NDArray) -> int:
    """Give row n of ``weights`` each time's weight of power n, for as many rows as matter. Return that number."""
    longest = 0.0
    for lane in range(_BATCH):
        weights[lane] = times[batch[min(lane, len(batch) - 1)]]
        longest = max(longest, weights[lane])
    terms, x = _term_count(series, longest), simd.load(weights, 0, _BATCH) * series.speed
    weight = simd.exp(0.0 - x)
    for n in range(padded(terms)):
        simd.store(weights, n * _BATCH, weight)
        weight = weight * x
    return terms


@inner_kernel(allocates=True)
def sum_at_times(
    series: Series,
    times: NDArray,
    chosen: NDArray,
    out: NDArray,
    cotangent: NDArray,
    d_powers: NDArray,
    d_times: NDArray,
) -> None:
    """Write the matrix of each ``chosen`` time to ``out``, unless that is empty.

    Unless ``cotangent`` is empty, add to the gradient for the powers; and unless ``d_times`` is, write that too.
    """
    k, size, count = out.shape[1], series.size, len(series.powers) // series.size**2
    area, width = k * k, padded(k * k)
    # Each row of a table is one power, neither transposed nor padded. The second table gives dP/dt.
    table, by_time = np.zeros(count * width), np.zeros(count * width if len(d_times) else 0)
    d_table = np.zeros(padded(count) * width if len(cotangent) else 0)
    for n in range(count):
        for i in range(k):
            for j in range(k):
                table[n * width + i * k + j] = series.powers[(n * size + j) * size + i]
    for at in range(len(by_time) - width):
        by_time[at] = series.speed * ((at // width + 1) * table[at + width] - table[at])
    weights, block = aligned(padded(count) * _BATCH), aligned(_BATCH * width)
    by_lane, rows, flat_out = (weights, 0, 1), (block, 0, width), out.reshape(-1)
    for first in range(0, len(chosen), _BATCH):
        check_signals()
        batch = chosen[first : first + _BATCH]
        terms, used = _fill_weights(series, times, batch, weights), padded(len(batch)) * width
        if len(out):
            fill(block, 0, used, 0.0)
            _add_product(by_lane, _BATCH, (table, 0, width), rows, len(batch), terms, width)
            for lane, t in enumerate(batch):
                _copy(block, lane * width, flat_out, t * area, area)
        if len(d_times):
            fill(block, 0, used, 0.0)
            _add_product(by_lane, _BATCH, (by_time, 0, width), rows, len(batch), terms, width)
            for lane, t in enumerate(batch):
                for at in range(area):
                    d_times[t] += block[lane * width + at] * simd.element(cotangent, t * area + at)
        if len(cotangent):
            for lane, t in enumerate(batch):
                _copy(cotangent, t * area, block, lane * width, area)
            _add_product((weights, 0, _BATCH), 1, rows, (d_table, 0, width), terms, len(batch), width)
    for n in range(count if len(cotangent) else 0):
        for i in range(k):
            for j in range(k):
                d_powers[(n * size + j) * size + i] += d_table[n * width + i * k + j]


@inner_kernel
def _add_product(a: Matrix, step: int, b: Matrix, out: Matrix, rows: int, inner: int, columns: int) -> None:
    """`add_product`, eight columns at a time, so that the sums of four rows fit in any processor's registers."""
    for j in range(0, columns, 8):
        add_product(
            a, step, (b[0], b[1] + j, b[2]), (out[0], out[1] + j, out[2]), rows, inner, min(columns - j, 8)
        )


@inner_kernel(forceinline=True)
def _copy(source: NDArray, start: int, target: NDArray, to: int, count: int) -> None:
    for at in range(0, count - 3, 4):
        simd.store(target, to + at, simd.load(source, start + at, 4))
    for at in range(count - count % 4, count):
        target[to + at] = simd.element(source, start + at)
