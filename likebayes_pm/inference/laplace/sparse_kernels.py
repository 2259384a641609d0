"""Loops over sparse matrices whose patterns stay the same while their values change.

A pattern is the pair ``(indptr, indices)`` of SciPy's compressed rows, or for a Cholesky factor, columns.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, check_signals, kernel

type Indices = tuple[NDArray, NDArray]

_ROWS_BETWEEN_SIGNALS = 256


@kernel
def colour_greedily(first: Indices, second: Indices) -> NDArray:
    """A colour for each row ``i`` of ``first``, unlike that of any other ``j`` with ``(first @ second)[i, j]``."""
    (starts, middles), (middle_starts, others) = first, second
    size = len(starts) - 1
    colours, taken_for = np.full(size, size), np.full(size + 1, -1)
    for i in range(size):
        if i % _ROWS_BETWEEN_SIGNALS == 0:
            check_signals()
        for p in range(starts[i], starts[i + 1]):
            for q in range(middle_starts[middles[p]], middle_starts[middles[p] + 1]):
                taken_for[colours[others[q]]] = i
        colour = 0
        while taken_for[colour] == i:
            colour += 1
        colours[i] = colour
    return colours


@kernel(fastmath=FAST)
def multiply(left: Indices, a: NDArray, right: Indices, b: NDArray, product: Indices, width: int) -> NDArray:
    """The values of ``a @ b``, whose pattern is ``product`` and which has ``width`` columns."""
    values, row = np.empty(len(product[1])), np.zeros(width)
    for i in range(len(left[0]) - 1):
        for p in range(left[0][i], left[0][i + 1]):
            k, factor = left[1][p], a[p]
            for q in range(right[0][k], right[0][k + 1]):
                row[right[1][q]] += factor * b[q]
        for p in range(product[0][i], product[0][i + 1]):
            values[p] = row[product[1][p]]
            row[product[1][p]] = 0.0
    return values


@kernel(fastmath=FAST)
def multiply_pullback(
    left: Indices, a: NDArray, right: Indices, b: NDArray, product: Indices, width: int, weights: NDArray
) -> tuple[NDArray, NDArray]:
    """The gradients in ``a`` and in ``b`` of ``weights @ multiply(...)``."""
    in_a, in_b, row = np.empty(len(a)), np.zeros(len(b)), np.zeros(width)
    for i in range(len(left[0]) - 1):
        for p in range(product[0][i], product[0][i + 1]):
            row[product[1][p]] = weights[p]
        for p in range(left[0][i], left[0][i + 1]):
            k, factor, total = left[1][p], a[p], 0.0
            for q in range(right[0][k], right[0][k + 1]):
                weight = row[right[1][q]]
                total += weight * b[q]
                in_b[q] += weight * factor
            in_a[p] = total
    return in_a, in_b


@kernel(fastmath=FAST)
def solve(pattern: Indices, lower: NDArray, pivots: NDArray, order: NDArray, vector: NDArray) -> NDArray:
    """``inv(H) @ vector``, where ``H[order][:, order] = L D L'`` and L is 1 on its diagonal."""
    starts, rows = pattern
    size = len(order)
    work, result = np.empty(size), np.empty(size)
    for j in range(size):
        work[j] = vector[order[j]]
    for j in range(size):
        known = work[j]
        for p in range(starts[j], starts[j + 1]):
            work[rows[p]] -= lower[p] * known
    for j in range(size - 1, -1, -1):
        total = work[j] / pivots[j]
        for p in range(starts[j], starts[j + 1]):
            total -= lower[p] * work[rows[p]]
        work[j] = result[order[j]] = total
    return result


@kernel(fastmath=FAST)
def selected_inverse(pattern: Indices, lower: NDArray, pivots: NDArray) -> NDArray:
    """The entries of ``inv(L D L')`` where L has entries, followed by its diagonal (Takahashi's recursion)."""
    starts, rows = pattern
    size, count = len(pivots), len(lower)
    inverse = np.empty(count + size)
    column, sums = np.zeros(size), np.zeros(size)  # column j of L, and the inverse so far times that
    for j in range(size - 1, -1, -1):
        if j % _ROWS_BETWEEN_SIGNALS == 0:
            check_signals()
        for p in range(starts[j], starts[j + 1]):
            column[rows[p]], sums[rows[p]] = lower[p], 0.0
        diagonal = 1 / pivots[j]
        for p in range(starts[j], starts[j + 1]):
            k, factor = rows[p], lower[p]
            total = sums[k] + factor * inverse[count + k]
            for q in range(starts[k], starts[k + 1]):
                total += column[rows[q]] * inverse[q]
                sums[rows[q]] += factor * inverse[q]
            inverse[p] = -total
            diagonal += factor * total
        inverse[count + j] = diagonal
        for p in range(starts[j], starts[j + 1]):
            column[rows[p]] = 0.0
    return inverse


@kernel
def elimination_cost(pattern: Indices, limit: float) -> float:
    """The multiplications in a Cholesky factorisation with no reordering. It stops counting at ``limit``."""
    starts, columns = pattern
    size = len(starts) - 1
    parents, seen_in, lengths = np.full(size, -1), np.full(size, -1), np.zeros(size)
    cost = 0.0
    for i in range(size):
        for p in range(starts[i], starts[i + 1]):
            j = np.int64(columns[p])
            while j < i and seen_in[j] != i:  # row i of the factor fills in up the elimination tree
                if parents[j] == -1:
                    parents[j] = i
                lengths[j] += 1
                cost += lengths[j]
                seen_in[j] = i
                j = parents[j]
        if cost > limit:
            break
    return cost
