"""Stationary distributions by state reduction, which never subtracts (Grassmann, Taksar and Heyman, 1985).

Only entries off the diagonal are read, so one kernel serves transition matrices and rate matrices.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel


@inner_kernel(allocates=True)
def _reduce(matrix: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Remove states one by one, redirecting the moves through each.

    Returns the redirected moves, the order of removal and each removed state's rate of exit to the rest.
    The state with the fastest exit goes first, so a recurrent one is left to the last.
    """
    k = len(matrix)
    if matrix.shape[1] != k:
        raise ValueError("A stationary distribution needs a square matrix.")
    moves, order, exits = matrix.copy(), np.arange(k), np.zeros(k)
    for n in range(k - 1):
        check_signals()
        best = n
        for a in range(n, k):
            leaving = 0.0
            for b in range(n, k):
                if b != a:
                    leaving += moves[order[a], order[b]]
            if leaving > exits[n]:
                best, exits[n] = a, leaving
        if not exits[n] > 0:
            break
        order[n], order[best] = order[best], order[n]
        for a in range(n + 1, k):
            share = moves[order[a], order[n]] / exits[n]
            if share != 0:
                for b in range(n + 1, k):
                    moves[order[a], order[b]] += share * moves[order[n], order[b]]
    return moves, order, exits


@inner_kernel(allocates=True)
def _balance(moves: NDArray, order: NDArray, exits: NDArray) -> NDArray:
    k = len(order)
    weights = np.zeros(k)
    if k > 1 and not exits[k - 2] > 0:
        return weights
    weights[order[k - 1]] = total = 1.0
    for n in range(k - 2, -1, -1):
        for a in range(n + 1, k):
            weights[order[n]] += weights[order[a]] * moves[order[a], order[n]] / exits[n]
        total += weights[order[n]]
    for i in range(k):
        weights[i] /= total
    return weights


@kernel
def stationary(matrix: NDArray) -> NDArray:
    """The stationary distribution, or zeros if there are several closed classes and so no single one."""
    moves, order, exits = _reduce(matrix)
    return _balance(moves, order, exits)


@kernel
def stationary_pullback(matrix: NDArray, cotangent: NDArray) -> NDArray:
    """With Q z = (g·π) 1 - g for the cotangent g, the gradient for entry (i, j) is π_i (z_j - z_i)."""
    moves, order, exits = _reduce(matrix)
    weights = _balance(moves, order, exits)
    k = len(order)
    gradient, z = np.zeros((k, k)), np.zeros(k)
    if weights[order[k - 1]] == 0:
        return gradient
    mean = 0.0
    for i in range(k):
        if weights[i] > 0:
            mean += weights[i] * cotangent[i]
    for n in range(k - 1):
        z[order[n]] += cotangent[order[n]] - mean
        for a in range(n + 1, k - 1):
            z[order[a]] += moves[order[a], order[n]] / exits[n] * z[order[n]]
    for n in range(k - 2, -1, -1):
        for b in range(n + 1, k):
            z[order[n]] += moves[order[n], order[b]] * z[order[b]]
        z[order[n]] /= exits[n]
    for i in range(k):
        for j in range(k):
            gradient[i, j] = weights[i] * (z[j] - z[i])
    return gradient
