"""Powers of two that keep the partial likelihoods of a large tree from underflowing.

Each row has an exponent for each rate category, so that a category that is negligible in one clade can
still dominate the whole tree. A node is rescaled only when one of its entries falls below `SMALLEST`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element, lane_max, load, store
from likebayes_pm.markov.matrices.blocks import fill
from likebayes_pm.phylo.pruning.partials import Node

SMALLEST = 2.0**-256
MAX_SHIFT = 900.0
"""The largest power of two by which a category is scaled up, well short of overflow."""


@inner_kernel
def _inherited_exponent(exponents: NDArray, node: Node, row: int, c: int, categories: int) -> float:
    left, right = (
        element(node.schedule, node.pairs + 2 * row),
        element(node.schedule, node.pairs + 2 * row + 1),
    )
    return element(exponents, left * categories + c) + element(exponents, right * categories + c)


@inner_kernel
def inherit(exponents: NDArray, node: Node) -> None:
    """Give each row the sum of its children's exponents."""
    categories = node.stride // node.size
    for row in range(node.start, node.stop):
        left = element(node.schedule, node.pairs + 2 * row) * categories
        right = element(node.schedule, node.pairs + 2 * row + 1) * categories
        for c in range(0, categories, 4):  # any excess falls on rows that are yet to be computed
            summed = load(exponents, left + c, 4) + load(exponents, right + c, 4)
            store(exponents, row * categories + c, summed)


@inner_kernel
def rescale(rows: NDArray, exponents: NDArray, node: Node, reverse: bool) -> None:
    """Bring each category's largest entry near one or, in ``reverse``, apply the same factors to adjoints."""
    categories = node.stride // node.size
    for row in range(node.start, node.stop):
        for c in range(categories):
            at = row * node.stride + c * node.size
            if reverse:
                inherited = _inherited_exponent(exponents, node, row, c, categories)
                shift = int(element(exponents, row * categories + c) - inherited)
            else:
                largest = 0.0
                for i in range(at, at + node.size, 4):
                    largest = max(largest, lane_max(load(rows, i, 4)))
                # The bits give what frexp and ldexp would, several times sooner.
                bits = int(np.float64(largest).view(np.int64))
                shift = max((bits >> 52) - 1022, -1000) if largest > 0 else 0
                exponents[np.uintp(row * categories + c)] += shift
            factor = np.int64((1023 - shift) << 52).view(np.float64)
            for i in range(at, at + node.size, 4):
                store(rows, i, load(rows, i, 4) * factor)


@inner_kernel
def root_factors(
    partials: NDArray, exponents: NDArray, node: Node, prior: NDArray, factors: NDArray, shifts: NDArray
) -> None:
    """Put each pattern's categories on the scale of its likeliest, whose exponent goes in ``shifts``."""
    size, stride = node.size, node.stride
    categories = stride // size
    for row in range(node.start, node.stop):
        p, largest = row - node.start, -math.inf
        left, right = (
            element(node.schedule, node.pairs + 2 * row),
            element(node.schedule, node.pairs + 2 * row + 1),
        )
        for c in range(categories):
            total = 0.0
            for i in range(c * size, (c + 1) * size):
                total += prior[i] * partials[left * stride + i] * partials[right * stride + i]
            if total > 0:
                largest = max(
                    largest, _inherited_exponent(exponents, node, row, c, categories) + math.frexp(total)[1]
                )
        shifts[p] = largest if largest > -math.inf else 0.0
        for c in range(categories):
            shift = min(_inherited_exponent(exponents, node, row, c, categories) - shifts[p], MAX_SHIFT)
            at = p * stride + c * size
            fill(factors, at, at + size, math.ldexp(1.0, int(shift)))
