r"""Transition matrices for many different gaps, interpolated between those of a few.

Gaps are put in bins that each span a factor of :math:`1 + \epsilon`. Within a bin :math:`e^{Qt}` is interpolated
at n Chebyshev nodes. For a term :math:`e^{-\lambda t}` the error is below :math:`(\epsilon / 4)^n`, about
:math:`10^{-13}`, whatever :math:`\lambda` is. So the bins depend on the data alone.

``transition`` then holds each bin's `NODES` matrices in turn, ``moves`` points at the first of them, and
``places`` says where in its bin each step's gap lies, from -1 to 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel

NODES = 6
BIN_WIDTH = 1 / 32
NODE_PLACES = np.cos(np.pi * (np.arange(NODES) + 0.5) / NODES)

# Row p has the coefficient of place**p in each node's Lagrange polynomial, in eight lanes.
_LAGRANGE = np.pad(np.linalg.inv(np.vander(NODE_PLACES, increasing=True)), ((0, 0), (0, 8 - NODES))).copy("C")


@inner_kernel(forceinline=True)
def _node_weights(place: float) -> Any:
    weights = simd.load(_LAGRANGE, (NODES - 1) * 8, 8)
    for power in range(NODES - 2, -1, -1):
        weights = simd.fma(weights, place, simd.load(_LAGRANGE, power * 8, 8))
    return weights


def interpolated_products(states: int, width: int) -> tuple[Any, Any]:
    """The pair of kernels that `likebayes_pm.markov.forward.scaled.sweep_kernel` takes as ``products``.

    The sweep's ``source`` must end with a matrix whose last row is ``places``.
    """
    area = width * width

    @inner_kernel(forceinline=True)
    def multiply(vector: Any, matrices: NDArray, move: int, source: tuple, t: int) -> Any:
        weights, product = _node_weights(source[-1][-1, np.uintp(t)]), simd.splat(0.0, width)
        for k in range(states):
            row = simd.splat(0.0, width)
            for n in range(NODES):
                node = simd.load(matrices, (move + n) * area + k * width, width)
                row = simd.fma(node, simd.lane(weights, n), row)
            product = simd.fma(simd.maximum(row, 0.0), simd.lane(vector, k), product)
        return product

    @inner_kernel(forceinline=True)
    def add_outer(before: Any, after: Any, sums: NDArray, move: int, source: tuple, t: int) -> None:
        weights = _node_weights(source[-1][-1, np.uintp(t)])
        for k in range(states):
            row = after * simd.lane(before, k)
            for n in range(NODES):
                at = (move + n) * area + k * width
                simd.store(sums, at, simd.fma(row, simd.lane(weights, n), simd.load(sums, at, width)))

    return multiply, add_outer


@inner_kernel(allocates=True)
def matrices_by_step(transition: NDArray, moves: NDArray, places: NDArray) -> tuple[NDArray, NDArray]:
    """The same chain's ``transition`` and ``moves``, with a matrix for every step."""
    states = transition.shape[1]
    matrices, own = np.zeros((len(moves), states, states)), moves.copy()
    for t in range(len(moves)):
        if moves[t] < 0:
            continue
        weights, own[t] = _node_weights(places[t]), t
        for i in range(states):
            for j in range(states):
                entry = 0.0
                for n in range(NODES):
                    entry += simd.lane(weights, n) * transition[moves[t] + n, i, j]
                matrices[t, i, j] = 0.0 if entry < 0 else entry
    return matrices, own


@inner_kernel(allocates=True)
def gradient_by_node(d_matrices: NDArray, count: int, moves: NDArray, places: NDArray) -> NDArray:
    """The reverse pass of `matrices_by_step`, for a ``transition`` of ``count`` matrices."""
    states = d_matrices.shape[1]
    d_transition = np.zeros((count, states, states))
    for t in range(len(moves)):
        if moves[t] < 0:
            continue
        weights = _node_weights(places[t])
        for n in range(NODES):
            for i in range(states):
                for j in range(states):
                    d_transition[moves[t] + n, i, j] += simd.lane(weights, n) * d_matrices[t, i, j]
    return d_transition
