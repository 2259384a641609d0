"""Pruning on an unrooted binary tree that changes shape, recomputing only what a change has spoilt.

Each branch has two *ends*. With n taxa, end i < n is at tip i, and inner node k holds the three ends from
n + 3k. An end's message is that of the subtree behind it, carried along its branch. Messages are kept in
*slots*: one for each end, then each bare tip, then a message of ones, then some spares.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, log, select, splat
from likebayes_pm.markov.matrices.blocks import fill
from likebayes_pm.markov.matrices.uniformisation import Series, expand, transitions
from likebayes_pm.phylo.pruning.partials import Node, join_four, join_many, root_totals
from likebayes_pm.phylo.pruning.scaling import SMALLEST, inherit, rescale, root_factors
from likebayes_pm.phylo.pruning.schedule import matrix_row
from likebayes_pm.phylo.substitution.gamma import gamma_rates
from likebayes_pm.phylo.substitution.reversible import reversible_matrix

SPARE_SLOTS, SPARE_BRANCHES = 7, 5
IDENTITY = -1
"""The branch of no length."""
_LOG2 = math.log(2)


class Messages(NamedTuple):
    """A tree and its messages. `likebayes_pm.phylo.topology.workspace.Bench` makes one."""

    taxa: int
    patterns: int
    codes: int
    size: int
    stride: int
    first_code: int
    """The row of the first code's bare message."""
    back: NDArray
    """The other end of each end's branch."""
    branch: NDArray
    lengths: NDArray
    fresh: NDArray
    scaled: NDArray
    starts: NDArray
    """The first row of each slot."""
    lookup: NDArray
    """For each slot, the row of each pattern."""
    rows: NDArray
    exponents: NDArray
    plan: NDArray
    stack: NDArray
    counts: NDArray
    rates: NDArray
    prior: NDArray
    """The probability of each category and state; then the speed and steps of the series."""
    powers: NDArray
    work: NDArray


@kernel(inline="always")
def turn(taxa: int, end: int) -> int:
    """The next end of the same inner node."""
    return end - 2 if (end - taxa) % 3 == 2 else end + 1


@kernel(inline="always")
def spare(taxa: int, number: int) -> int:
    return 5 * taxa - 5 + number


@inner_kernel
def sources(taxa: int, back: NDArray, end: int) -> tuple[int, int]:
    """The two slots whose product is the subtree behind ``end``."""
    if end < taxa:
        return 4 * taxa - 6 + end, 5 * taxa - 6
    following = turn(taxa, end)
    return element(back, following), element(back, turn(taxa, following))


@inner_kernel
def set_length(m: Messages, branch: int, length: float) -> None:
    m.lengths[branch] = length
    series = Series(m.powers, m.work, m.prior[m.stride], m.size, int(m.prior[m.stride + 1]))
    transitions(series, length, m.rates, (m.rows, matrix_row(branch, m.size) * m.stride, m.stride))


@inner_kernel
def _pair_up(plan: NDArray, lookup: NDArray, patterns: int, a: int, b: int) -> None:
    for p in range(patterns):
        left, right = element(lookup, a * patterns + p), element(lookup, b * patterns + p)
        plan[np.uint64(2 * p)], plan[np.uint64(2 * p + 1)] = left, right


@inner_kernel
def carry(m: Messages, out: int, pair: tuple[int, int], branch: int, rescaled: bool) -> None:
    """Fill slot ``out`` with the product of a ``pair`` of slots, carried along ``branch``."""
    count = m.patterns
    if out < m.taxa:
        count = m.codes
        for code in range(count):
            m.plan[2 * code], m.plan[2 * code + 1] = m.first_code + code, 0
    else:
        _pair_up(m.plan, m.lookup, count, pair[0], pair[1])
    start = element(m.starts, out)
    node = Node(m.plan, -2 * start, start, start + count, matrix_row(branch, m.size), m.size, m.stride)
    least = join_four(m.rows, node, m.work) if m.size == 4 else join_many(m.rows, node, m.work)
    inherits = m.scaled[pair[0]] or m.scaled[pair[1]]
    small = rescaled and least < SMALLEST
    if inherits or m.scaled[out]:
        inherit(m.exponents, node)
    if small:
        rescale(m.rows, m.exponents, node, False)
    m.scaled[out] = inherits or small


@inner_kernel
def refresh(m: Messages, slot: int) -> None:
    """Bring a slot up to date, and first whatever it is made from."""
    m.stack[0], top = slot, int(not m.fresh[slot])
    while top:
        end = element(m.stack, top - 1)
        a, b = sources(m.taxa, m.back, end)
        if m.fresh[a] and m.fresh[b]:
            carry(m, end, (a, b), element(m.branch, end), True)
            m.fresh[end], top = True, top - 1
        else:
            m.stack[top], top = b if m.fresh[a] else a, top + 1


@inner_kernel
def behind(m: Messages, end: int) -> tuple[int, int]:
    """The `sources` of an end, brought up to date."""
    pair = sources(m.taxa, m.back, end)
    for slot in pair:
        refresh(m, slot)
    return pair


@inner_kernel
def spoil(m: Messages, end: int) -> None:
    """Mark every message that passes along this end's branch as out of date."""
    m.stack[0], m.stack[1], top = end, m.back[end], 2
    while top:
        top -= 1
        stale = element(m.stack, top)
        m.fresh[stale], onward = False, element(m.back, stale)
        for _ in range(2 if onward >= m.taxa else 0):
            onward = turn(m.taxa, onward)
            if m.fresh[onward]:
                m.stack[top], top = onward, top + 1


@inner_kernel
def height(m: Messages, a: int, b: int) -> float:
    """The log-likelihood, given two messages that meet at a point and cover the tree between them."""
    _pair_up(m.plan, m.lookup, m.patterns, a, b)
    node, width = Node(m.plan, 0, 0, m.patterns, 0, m.size, m.stride), len(m.counts)
    totals, shifts, factors = m.work[:width], m.work[width:], m.work[2 * width :]
    fill(m.work, 0, 2 * width, 0.0)
    scaled = m.scaled[a] or m.scaled[b]
    if scaled:
        root_factors(m.rows, m.exponents, node, m.prior, factors, shifts)
        for p in range(m.patterns):
            for i in range(m.stride):
                factors[p * m.stride + i] *= m.prior[i]
    root_totals(m.rows, node, factors if scaled else m.prior, m.stride * scaled, totals)
    total = splat(0.0, 8)
    for p in range(0, width, 8):
        count = load(m.counts, p, 8)
        terms = fma(load(shifts, p, 8), _LOG2, log(load(totals, p, 8)))
        total = fma(count, select(count > 0.0, terms, 0.0), total)
    return lane_sum(total)


@inner_kernel
def height_at(m: Messages, end: int) -> float:
    """The log-likelihood, computed at one end."""
    refresh(m, end)
    carry(m, spare(m.taxa, 0), behind(m, element(m.back, end)), IDENTITY, True)
    return height(m, end, spare(m.taxa, 0))


@inner_kernel
def tour(taxa: int, back: NDArray, end: int) -> int:
    """The next end in a walk around the tree, which meets each end once."""
    other = element(back, end)
    return other if other < taxa else turn(taxa, other)


@kernel
def take_process(m: Messages, matrix: NDArray, frequencies: NDArray, weights: NDArray) -> None:
    """Take up a reversible process whose category rates are in ``m.rates``, and spoil every message."""
    series = expand(matrix, np.inf)
    for i in range(len(series.powers)):
        m.powers[i] = series.powers[i]
    m.prior[m.stride], m.prior[m.stride + 1] = series.speed, series.steps
    for c in range(len(m.rates)):
        for i in range(len(frequencies)):
            m.prior[c * m.size + i] = frequencies[i] * weights[c]
    for branch in range(2 * m.taxa - 3):
        set_length(m, branch, m.lengths[branch])
    for end in range(len(m.back)):
        m.fresh[end] = False


@kernel
def set_process(m: Messages, values: NDArray, groups: NDArray) -> None:
    """`take_process`, from the exchange values, frequencies, gamma shape and share of invariant sites.

    ``groups`` has the exchange value of each pair of states, the number of states and that of gamma
    categories, and whether their rates differ.
    """
    states, count = groups[-3], groups[-2]
    frequencies, matrix = values[-2 - states : -2], np.empty((states, states))
    reversible_matrix(values, groups, frequencies, matrix)
    blocks = 0.0  # the frequencies sum to 1 in each block of the matrix, and each block has mean rate 1
    for i in range(states):
        blocks += frequencies[i]
    for i in range(states):
        for j in range(states):
            matrix[i, j] *= blocks
    varying, weights = max(1 - values[-1], 1e-100), np.empty(len(m.rates))
    if groups[-1]:
        gamma_rates(values[-2], m.rates[:count], m.work)
    for c in range(len(m.rates)):
        m.rates[c] = (m.rates[c] if groups[-1] else 1.0) / varying if c < count else 0.0
        weights[c] = varying / count if c < count else values[-1]
    take_process(m, matrix, frequencies, weights)
