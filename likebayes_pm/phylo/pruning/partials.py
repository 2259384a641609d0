"""The innermost steps of pruning, and their reverse.

``messages`` is a flat array of rows. A row holds, for each rate category and then each state at the top of
a branch, the probability of the tips below. A branch's transposed transition matrices fill ``size``
consecutive rows, from row ``matrix``; the identity starts at row 1. To *join* is to multiply the messages of
two children and carry the product up a branch.

Row r of ``start`` to ``stop`` joins the rows ``plan[pairs + 2r]`` and the next entry.
``adjoints`` has the same layout, and holds the gradient for each entry.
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
    """The rows of one node."""

    plan: NDArray
    pairs: int
    start: int
    stop: int
    matrix: int
    size: int
    stride: int
    """The length of a row: categories times ``size``."""


def _four_states(width: int) -> tuple[Any, Any]:
    """Kernels for ``width / 4`` categories, from column ``first``, whose matrices stay in registers."""

    @inner_kernel
    def join(messages: NDArray, node: Node, first: int) -> float:
        plan, pairs, start, stop, matrix, _, stride = node
        at = matrix * stride + first
        to0, to1 = load(messages, at, width), load(messages, at + stride, width)
        to2, to3 = load(messages, at + 2 * stride, width), load(messages, at + 3 * stride, width)
        least = splat(1.0, width)
        for row in range(start, stop):
            left, right = element(plan, pairs + 2 * row), element(plan, pairs + 2 * row + 1)
            below = load(messages, left * stride + first, width) * load(
                messages, right * stride + first, width
            )
            above = fma(to1, spread(below, 1, 4), to0 * spread(below, 0, 4))
            above = fma(to3, spread(below, 3, 4), fma(to2, spread(below, 2, 4), above))
            store(messages, row * stride + first, above)
            least = select(above > 0.0, minimum(above, least), least)
        return lane_min(least)

    @inner_kernel
    def transposed(messages: NDArray, stride: int, rows: tuple) -> tuple:
        """Transpose each category's block of four ``rows``, by multiplying with the identity."""
        out0 = out1 = out2 = out3 = splat(0.0, width)
        for i in range(4):
            row, unit = rows[i], load(messages, (1 + i) * stride, width)
            out0, out1 = fma(spread(row, 0, 4), unit, out0), fma(spread(row, 1, 4), unit, out1)
            out2, out3 = fma(spread(row, 2, 4), unit, out2), fma(spread(row, 3, 4), unit, out3)
        return out0, out1, out2, out3

    @inner_kernel
    def reverse(messages: NDArray, adjoints: NDArray, node: Node, first: int) -> None:
        plan, pairs, start, stop, matrix, _, stride = node
        at = matrix * stride + first
        to0, to1 = load(messages, at, width), load(messages, at + stride, width)
        to2, to3 = load(messages, at + 2 * stride, width), load(messages, at + 3 * stride, width)
        from0, from1, from2, from3 = transposed(messages, stride, (to0, to1, to2, to3))
        sum0 = sum1 = sum2 = sum3 = splat(0.0, width)
        for row in range(start, stop):
            left = element(plan, pairs + 2 * row) * stride + first
            right = element(plan, pairs + 2 * row + 1) * stride + first
            a, b = load(messages, left, width), load(messages, right, width)
            below, given = a * b, load(adjoints, row * stride + first, width)
            g0, g1, g2, g3 = (
                spread(given, 0, 4),
                spread(given, 1, 4),
                spread(given, 2, 4),
                spread(given, 3, 4),
            )
            back = fma(g3, from3, fma(g2, from2, fma(g1, from1, g0 * from0)))
            sum0, sum1 = fma(g0, below, sum0), fma(g1, below, sum1)
            sum2, sum3 = fma(g2, below, sum2), fma(g3, below, sum3)
            store(adjoints, left, fma(back, b, load(adjoints, left, width)))
            store(adjoints, right, fma(back, a, load(adjoints, right, width)))
        for gradient in transposed(messages, stride, (sum0, sum1, sum2, sum3)):
            store(adjoints, at, load(adjoints, at, width) + gradient)
            at += stride

    return join, reverse


_join16, _reverse16 = _four_states(16)
_join4, _reverse4 = _four_states(4)


@inner_kernel
def join_four(messages: NDArray, node: Node, work: NDArray) -> float:
    """Fill the node's rows for up to four states, and return their least positive entry."""
    least, grouped = 1.0, node.stride // 16 * 16
    for first in range(0, grouped, 16):
        least = min(least, _join16(messages, node, first))
    for first in range(grouped, node.stride, 4):
        least = min(least, _join4(messages, node, first))
    return least


@inner_kernel
def reverse_join_four(messages: NDArray, adjoints: NDArray, node: Node, work: NDArray) -> None:
    """Add the gradients for the children's rows and for the matrices, given those for the node's rows."""
    grouped = node.stride // 16 * 16
    for first in range(0, grouped, 16):
        _reverse16(messages, adjoints, node, first)
    for first in range(grouped, node.stride, 4):
        _reverse4(messages, adjoints, node, first)


@inner_kernel
def _products(messages: NDArray, node: Node, start: int, count: int, first: int, work: NDArray) -> None:
    plan, pairs, _, _, _, size, stride = node
    for r in range(count):
        left = element(plan, pairs + 2 * (start + r)) * stride + first
        right = element(plan, pairs + 2 * (start + r) + 1) * stride + first
        for j in range(0, size, 4):
            store(work, r * size + j, load(messages, left + j, 4) * load(messages, right + j, 4))
    fill(work, count * size, (count + 3) * size, 0.0)


@inner_kernel
def join_many(messages: NDArray, node: Node, work: NDArray) -> float:
    """`join_four` for any number of states. It may also write to the three rows after the node's."""
    size, stride, least = node.size, node.stride, splat(1.0, 4)
    for start in range(node.start, node.stop, CHUNK):
        count = min(CHUNK, node.stop - start)
        fill(messages, start * stride, (start + (count + 3) // 4 * 4) * stride, 0.0)
        for first in range(0, stride, size):
            _products(messages, node, start, count, first, work)
            matrix, out = node.matrix * stride + first, start * stride + first
            add_product(
                (work, 0, size), 1, (messages, matrix, stride), (messages, out, stride), count, size, size
            )
        for at in range(start * stride, (start + count) * stride, 4):
            above = load(messages, at, 4)
            least = minimum(select(above > 0.0, above, 1.0), least)
    return lane_min(least)


@inner_kernel
def reverse_join_many(messages: NDArray, adjoints: NDArray, node: Node, work: NDArray) -> None:
    plan, pairs, _, _, _, size, stride = node
    backs = (CHUNK + 4) * size
    upright = 2 * backs
    for first in range(0, stride, size):
        matrix = node.matrix * stride + first
        fill(work, upright, upright + size * size, 0.0)
        add_transposed((messages, matrix, stride), (work, upright, size), size)
        for start in range(node.start, node.stop, CHUNK):
            count, given = min(CHUNK, node.stop - start), (adjoints, start * stride + first, stride)
            _products(messages, node, start, count, first, work)
            add_product((work, 0, 1), size, given, (adjoints, matrix, stride), size, count, size)
            fill(work, backs, upright, 0.0)
            add_product(given, 1, (work, upright, size), (work, backs, size), count, size, size)
            for r in range(count):
                left = element(plan, pairs + 2 * (start + r)) * stride + first
                right = element(plan, pairs + 2 * (start + r) + 1) * stride + first
                for j in range(0, size, 4):
                    back = load(work, backs + r * size + j, 4)
                    a, b = load(messages, left + j, 4), load(messages, right + j, 4)
                    store(adjoints, left + j, fma(back, b, load(adjoints, left + j, 4)))
                    store(adjoints, right + j, fma(back, a, load(adjoints, right + j, 4)))


def _root(width: int) -> tuple[Any, Any]:
    """Kernels for ``width`` columns at the root, whose row p is weighted by ``weights[p * gap:]``."""

    @inner_kernel
    def total(messages: NDArray, node: Node, first: int, weights: NDArray, gap: int, out: NDArray) -> None:
        pairs = node.pairs + 2 * node.start
        for p in range(node.stop - node.start):
            a = load(messages, element(node.plan, pairs + 2 * p) * node.stride + first, width)
            b = load(messages, element(node.plan, pairs + 2 * p + 1) * node.stride + first, width)
            out[p] += lane_sum(a * b * load(weights, p * gap + first, width))

    @inner_kernel
    def reverse(
        messages: NDArray,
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
            left = element(node.plan, pairs + 2 * p) * node.stride + first
            right = element(node.plan, pairs + 2 * p + 1) * node.stride + first
            scale = load(factors, p * gap + first, width) * element(given, p)
            a, b = load(messages, left, width) * scale, load(messages, right, width)
            summed = fma(a, b, summed)
            store(adjoints, left, fma(weights * scale, b, load(adjoints, left, width)))
            store(adjoints, right, fma(weights, a, load(adjoints, right, width)))
        store(for_prior, first, summed)

    return total, reverse


_total16, _reverse_total16 = _root(16)
_total4, _reverse_total4 = _root(4)


@inner_kernel
def root_totals(messages: NDArray, node: Node, weights: NDArray, gap: int, out: NDArray) -> None:
    """Add to ``out`` the weighted sum, over categories and states, of each pair's product."""
    grouped = node.stride // 16 * 16
    for first in range(0, grouped, 16):
        _total16(messages, node, first, weights, gap, out)
    for first in range(grouped, node.stride, 4):
        _total4(messages, node, first, weights, gap, out)


@inner_kernel
def reverse_root_totals(
    messages: NDArray,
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
        _reverse_total16(messages, adjoints, node, first, prior, factors, gap, given, for_prior)
    for first in range(grouped, node.stride, 4):
        _reverse_total4(messages, adjoints, node, first, prior, factors, gap, given, for_prior)
