"""Kernels for the maximum expected accuracy (MEA) alignment, from the posterior probability of each match."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, kernel
from likebayes_pm.core.simd import load, maximum, select, shift, splat, spread, store

_LANES = 8
_DIAGONAL, _UP, _LEFT = 0.0, 1.0, 2.0  # the traceback's steps


@kernel(fastmath=FAST)
def marginal_sums(table: NDArray, axis: int) -> NDArray:
    """The sums along ``axis``, in double precision."""
    sums = np.zeros(table.shape[1 - axis])
    for i in range(len(table)):
        row, total = table[i], 0.0
        if axis:
            for j in range(len(row)):
                total += row[j]
            sums[i] = total
        else:
            for j in range(len(row)):
                sums[j] += row[j]
    return sums


@kernel
def max_weight_alignment(gains: NDArray, row_costs: NDArray, column_costs: NDArray) -> NDArray:
    """The partners, in order, with the largest sum of ``gains[i, j] - row_costs[i] - column_costs[j]``.

    A row's partner is a column, or -1. Within a row, the best total so far is a running maximum of numbers
    that are not negative, which is taken for eight columns at once.
    """
    n, m = gains.shape
    width = -(-m // _LANES) * _LANES
    choices, net = np.empty((n, width), np.uint8), np.zeros(width)
    totals = np.zeros((2, width + _LANES))  # the row above and this one, each after a column of 0
    for i in range(n):
        row, cost = gains[i], row_costs[i]
        for j in range(m):
            net[j] = row[j] - cost - column_costs[j]
        above, own, left = i % 2 * totals.shape[1] + 1, (1 - i % 2) * totals.shape[1] + 1, splat(0.0, _LANES)
        for j in range(0, width, _LANES):
            upper = load(totals, above + j, _LANES)
            paired = load(totals, above + j - 1, _LANES) + load(net, j, _LANES)
            here = maximum(paired, upper)
            best = maximum(here, shift(here, 1))
            best = maximum(best, shift(best, 2))
            best = maximum(maximum(best, shift(best, 4)), left)
            # Ties go to a match, so that residues with no evidence either way are not split by gaps.
            choice = select(best > here, _LEFT, select(upper > paired, splat(_UP, _LANES), _DIAGONAL))
            store(choices, i * width + j, choice)
            store(totals, own + j, best)
            left = spread(best, 7, _LANES)
    partners = np.full(n, -1, np.int32)
    i, j = n - 1, m - 1
    while i >= 0 and j >= 0:
        step = choices[i, j]
        if step == _DIAGONAL:
            partners[i] = j
        if step != _LEFT:
            i -= 1
        if step != _UP:
            j -= 1
    return partners
