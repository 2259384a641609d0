"""The innermost steps of pruning on partial likelihoods, and their reverse.

``partials`` is a flat array of rows. A row is one partial likelihood: for each rate category, and then each
state at the top of a branch, the probability of the tips below. A branch's transposed transition matrices
fill ``size`` consecutive rows, from row ``matrix``; the identity matrix starts at row 1.

A *join* multiplies the partial likelihoods of two children, and then applies the matrices of the branch above.
Its row r is made from the two rows whose numbers are at ``schedule[pairs + 2r]`` and in the next entry.
``adjoints`` has the layout of ``partials``, and holds the gradient of the log-likelihood for each entry.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import (
    element,
    fma,
    lane_min,
    lane_sum,
    load,
    minimum,
    select,
    splat,
    spread,
    store,
)
from likebayes_pm.markov.matrices.blocks import add_product, add_transposed, fill

CHUNK = 32
"""The rows that the kernels for many states take at once. They need ``3 * size * (CHUNK + size)`` of work."""


class Node(NamedTuple):
    """The rows of one join, from ``start`` to ``stop``."""

    schedule: NDArray
    pairs: int
    start: int
    stop: int
    matrix: int
    size: int
    """The number of states, rounded up to a multiple of 4."""
    stride: int
    """The length of a row: categories times ``size``."""


def _four_states(width: int) -> tuple[Any, Any]:
    """Kernels for ``width / 4`` categories, from column ``first``, whose matrices stay in registers."""

    @inner_kernel
    def join(partials: NDArray, node: Node, first: int) -> float:
        schedule, pairs, start, stop, matrix, _, stride = node
        at = matrix * stride + first
        to0, to1 = load(partials, at, width), load(partials, at + stride, width)
        to2, to3 = load(partials, at + 2 * stride, width), load(partials, at + 3 * stride, width)
        smallest = splat(1.0, width)
        for row in range(start, stop):
            left, right = element(schedule, pairs + 2 * row), element(schedule, pairs + 2 * row + 1)
            below = load(partials, left * stride + first, width)
            below = below * load(partials, right * stride + first, width)
            above = fma(to1, spread(below, 1, 4), to0 * spread(below, 0, 4))
            above = fma(to3, spread(below, 3, 4), fma(to2, spread(below, 2, 4), above))
            store(partials, row * stride + first, above)
            smallest = select(above > 0.0, minimum(above, smallest), smallest)
        return lane_min(smallest)

    @inner_kernel
    def transposed(partials: NDArray, stride: int, rows: tuple) -> tuple:
        """Transpose each category's block of four ``rows``, by multiplying with the identity."""
        out0 = out1 = out2 = out3 = splat(0.0, width)
        for i in range(4):
            row, unit = rows[i], load(partials, (1 + i) * stride, width)
            out0, out1 = fma(spread(row, 0, 4), unit, out0), fma(spread(row, 1, 4), unit, out1)
            out2, out3 = fma(spread(row, 2, 4), unit, out2), fma(spread(row, 3, 4), unit, out3)
        return out0, out1, out2, out3

    @inner_kernel
    def reverse(partials: NDArray, adjoints: NDArray, node: Node, first: int) -> None:
        schedule, pairs, start, stop, matrix, _, stride = node
        at = matrix * stride + first
        to0, to1 = load(partials, at, width), load(partials, at + stride, width)
        to2, to3 = load(partials, at + 2 * stride, width), load(partials, at + 3 * stride, width)
        from0, from1, from2, from3 = transposed(partials, stride, (to0, to1, to2, to3))
        sum0 = sum1 = sum2 = sum3 = splat(0.0, width)
        for row in range(start, stop):
            left = element(schedule, pairs + 2 * row) * stride + first
            right = element(schedule, pairs + 2 * row + 1) * stride + first
            a, b = load(partials, left, width), load(partials, right, width)
            below, given = a * b, load(adjoints, row * stride + first, width)
            g0, g1 = spread(given, 0, 4), spread(given, 1, 4)
            g2, g3 = spread(given, 2, 4), spread(given, 3, 4)
            back = fma(g3, from3, fma(g2, from2, fma(g1, from1, g0 * from0)))
            sum0, sum1 = fma(g0, below, sum0), fma(g1, below, sum1)
            sum2, sum3 = fma(g2, below, sum2), fma(g3, below, sum3)
            store(adjoints, left, fma(back, b, load(adjoints, left, width)))
            store(adjoints, right, fma(back, a, load(adjoints, right, width)))
        for gradient in transposed(partials, stride, (sum0, sum1, sum2, sum3)):
            store(adjoints, at, load(adjoints, at, width) + gradient)
            at += stride

    return join, reverse


_join16, _reverse16 = _four_states(16)
_join4, _reverse4 = _four_states(4)


@inner_kernel
def join_four(partials: NDArray, node: Node, work: NDArray) -> float:
    """Fill the node's rows for up to four states, and return their smallest positive entry."""
    smallest, grouped = 1.0, node.stride // 16 * 16
    for first in range(0, grouped, 16):
        smallest = min(smallest, _join16(partials, node, first))
    for first in range(grouped, node.stride, 4):
        smallest = min(smallest, _join4(partials, node, first))
    return smallest


@inner_kernel
def reverse_join_four(partials: NDArray, adjoints: NDArray, node: Node, work: NDArray) -> None:
    """Add the gradients for the children's rows and for the matrices, given those for the node's rows."""
    grouped = node.stride // 16 * 16
    for first in range(0, grouped, 16):
        _reverse16(partials, adjoints, node, first)
    for first in range(grouped, node.stride, 4):
        _reverse4(partials, adjoints, node, first)


@inner_kernel
def _products(partials: NDArray, node: Node, start: int, count: int, first: int, work: NDArray) -> None:
    """Fill ``work`` with the products of the children's rows, for the category at column ``first``."""
    schedule, pairs, _, _, _, size, stride = node
    for r in range(count):
        left = element(schedule, pairs + 2 * (start + r)) * stride + first
        right = element(schedule, pairs + 2 * (start + r) + 1) * stride + first
        for j in range(0, size, 4):
            store(work, r * size + j, load(partials, left + j, 4) * load(partials, right + j, 4))
    fill(work, count * size, (count + 3) * size, 0.0)


@inner_kernel
def join_many(partials: NDArray, node: Node, work: NDArray) -> float:
    """`join_four` for any number of states. It may also write to the three rows after the node's."""
    size, stride, smallest = node.size, node.stride, splat(1.0, 4)
    for start in range(node.start, node.stop, CHUNK):
        count = min(CHUNK, node.stop - start)
        fill(partials, start * stride, (start + (count + 3) // 4 * 4) * stride, 0.0)
        for first in range(0, stride, size):
            _products(partials, node, start, count, first, work)
            matrix = (partials, node.matrix * stride + first, stride)
            out = (partials, start * stride + first, stride)
            add_product((work, 0, size), 1, matrix, out, count, size, size)
        for at in range(start * stride, (start + count) * stride, 4):
            above = load(partials, at, 4)
            smallest = minimum(select(above > 0.0, above, 1.0), smallest)
    return lane_min(smallest)


@inner_kernel
def reverse_join_many(partials: NDArray, adjoints: NDArray, node: Node, work: NDArray) -> None:
    schedule, pairs, _, _, _, size, stride = node
    backs = (CHUNK + 4) * size
    upright = 2 * backs
    for first in range(0, stride, size):
        matrix = node.matrix * stride + first
        fill(work, upright, upright + size * size, 0.0)
        add_transposed((partials, matrix, stride), (work, upright, size), size)
        for start in range(node.start, node.stop, CHUNK):
            count, given = min(CHUNK, node.stop - start), (adjoints, start * stride + first, stride)
            _products(partials, node, start, count, first, work)
            add_product((work, 0, 1), size, given, (adjoints, matrix, stride), size, count, size)
            fill(work, backs, upright, 0.0)
            add_product(given, 1, (work, upright, size), (work, backs, size), count, size, size)
            for r in range(count):
                left = element(schedule, pairs + 2 * (start + r)) * stride + first
                right = element(schedule, pairs + 2 * (start + r) + 1) * stride + first
                for j in range(0, size, 4):
                    back = load(work, backs + r * size + j, 4)
                    a, b = load(partials, left + j, 4), load(partials, right + j, 4)
                    store(adjoints, left + j, fma(back, b, load(adjoints, left + j, 4)))
                    store(adjoints, right + j, fma(back, a, load(adjoints, right + j, 4)))


def _root(width: int) -> tuple[Any, Any]:
    """Kernels for ``width`` columns at the root, whose row p is weighted by ``weights[p * gap:]``."""

    @inner_kernel
    def total(partials: NDArray, node: Node, first: int, weights: NDArray, gap: int, out: NDArray) -> None:
        pairs = node.pairs + 2 * node.start
        for p in range(node.stop - node.start):
            a = load(partials, element(node.schedule, pairs + 2 * p) * node.stride + first, width)
            b = load(partials, element(node.schedule, pairs + 2 * p + 1) * node.stride + first, width)
            out[p] += lane_sum(a * b * load(weights, p * gap + first, width))

    @inner_kernel
    def reverse(
        partials: NDArray,
        adjoints: NDArray,
        node: Node,
        first: int,
        prior: NDArray,
        factors: NDArray,
        gap: int,
        given: NDArray,
        for_prior: NDArray,
    ) -> None:
        pairs = node.pairs + 2 * node.start
        weights, summed = load(prior, first, width), load(for_prior, first, width)
        for p in range(node.stop - node.start):
            left = element(node.schedule, pairs + 2 * p) * node.stride + first
            right = element(node.schedule, pairs + 2 * p + 1) * node.stride + first
            scale = load(factors, p * gap + first, width) * element(given, p)
            a, b = load(partials, left, width) * scale, load(partials, right, width)
            summed = fma(a, b, summed)
            store(adjoints, left, fma(weights * scale, b, load(adjoints, left, width)))
            store(adjoints, right, fma(weights, a, load(adjoints, right, width)))
        store(for_prior, first, summed)

    return total, reverse


_total16, _reverse_total16 = _root(16)
_total4, _reverse_total4 = _root(4)


@inner_kernel
def root_totals(partials: NDArray, node: Node, weights: NDArray, gap: int, out: NDArray) -> None:
    """Add to ``out`` the weighted sum, over categories and states, of each pair's product."""
    grouped = node.stride // 16 * 16
    for first in range(0, grouped, 16):
        _total16(partials, node, first, weights, gap, out)
    for first in range(grouped, node.stride, 4):
        _total4(partials, node, first, weights, gap, out)


@inner_kernel
def reverse_root_totals(
    partials: NDArray,
    adjoints: NDArray,
    node: Node,
    prior: NDArray,
    factors: NDArray,
    gap: int,
    given: NDArray,
    for_prior: NDArray,
) -> None:
    """The reverse of `root_totals` whose weights were ``prior * factors[p * gap:]``."""
    grouped = node.stride // 16 * 16
    for first in range(0, grouped, 16):
        _reverse_total16(partials, adjoints, node, first, prior, factors, gap, given, for_prior)
    for first in range(grouped, node.stride, 4):
        _reverse_total4(partials, adjoints, node, first, prior, factors, gap, given, for_prior)
