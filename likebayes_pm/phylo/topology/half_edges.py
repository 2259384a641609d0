"""Pruning on an unrooted binary tree that changes shape, recomputing only what a change has invalidated.

Each branch is two *half-edges*, one at each of its nodes; in the code, an ``edge`` is a half-edge. With n
taxa, half-edge i < n is at tip i, and internal node k has the three from n + 3k. The partial likelihood of a
half-edge is that of the subtree on its own side, propagated to the far end of its branch.

Partial likelihoods are kept in *slots*: one for each half-edge, then one for each tip without its branch, then
one of ones, then some spares for trial moves. The arithmetic is that of `likebayes_pm.phylo.pruning.partials`.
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

SPARE_SLOTS, SPARE_BRANCHES = 7, 5
IDENTITY = -1
"""The branch of no length."""

MIN_VARIABLE = 1e-15
"""The least probability of a variable site; below it, one minus a sum is rounding error."""

_LOG2 = math.log(2)


class LinkedTree(NamedTuple):
    """A tree as half-edges, with its partial likelihoods. A `TreeWorkspace` makes one."""

    taxa: int
    patterns: int
    codes: int
    size: int
    stride: int
    first_code: int
    """The row for a tip with code 0, without its branch."""
    constant: int
    """For data of variable sites alone, the number of constant columns that end the patterns; or else 0."""
    back: NDArray
    """The other half-edge of each half-edge's branch."""
    branch: NDArray
    lengths: NDArray
    valid: NDArray
    """Whether each slot is up to date."""
    scaled: NDArray
    """Whether each slot has exponents; see `likebayes_pm.phylo.pruning.scaling`."""
    starts: NDArray
    """The first row of each slot."""
    lookup: NDArray
    """For each slot, the row of each pattern."""
    rows: NDArray
    exponents: NDArray
    pairs: NDArray
    """The schedule of one join."""
    stack: NDArray
    counts: NDArray
    """The number of sites with each pattern, padded with zeros to a multiple of 8."""
    rates: NDArray
    prior: NDArray
    """The probability of each category and state; then the speed and steps of the uniformisation series."""
    powers: NDArray
    work: NDArray


@kernel(inline="always")
def next_edge(taxa: int, edge: int) -> int:
    """The next half-edge of the same internal node."""
    return edge - 2 if (edge - taxa) % 3 == 2 else edge + 1


@inner_kernel
def next_in_tour(tree: LinkedTree, edge: int) -> int:
    """The next half-edge in an Euler tour of the tree, which meets each once."""
    other = element(tree.back, edge)
    return other if other < tree.taxa else next_edge(tree.taxa, other)


@kernel(inline="always")
def spare_slot(taxa: int, number: int) -> int:
    return 5 * taxa - 5 + number


@kernel(inline="always")
def spare_branch(taxa: int, number: int) -> int:
    return 2 * taxa - 3 + number


@inner_kernel
def child_slots(taxa: int, back: NDArray, edge: int) -> tuple[int, int]:
    """The two slots whose product is the partial likelihood at the node of ``edge``."""
    if edge < taxa:
        return 4 * taxa - 6 + edge, 5 * taxa - 6
    following = next_edge(taxa, edge)
    return element(back, following), element(back, next_edge(taxa, following))


@inner_kernel
def list_internal_nodes(taxa: int, back: NDArray, out: NDArray) -> None:
    """Fill ``out`` with each internal node's half-edge that points at the first tip, parents before children."""
    out[0], count = back[0], 1
    for i in range(taxa - 2):
        for edge in child_slots(taxa, back, element(out, i)):
            if edge >= taxa:
                out[count], count = edge, count + 1


@inner_kernel
def set_length(tree: LinkedTree, branch: int, length: float) -> None:
    """Give a branch a length and its transition matrices. The caller must `invalidate` it."""
    tree.lengths[branch] = length
    size, stride = tree.size, tree.stride
    series = Series(tree.powers, tree.work, tree.prior[stride], size, int(tree.prior[stride + 1]))
    transitions(series, length, tree.rates, (tree.rows, matrix_row(branch, size) * stride, stride))


@inner_kernel
def connect(tree: LinkedTree, a: int, b: int, branch: int, length: float) -> None:
    """Join two half-edges by a branch. The caller must `invalidate` it once the tree is whole again."""
    tree.back[a], tree.back[b] = b, a
    tree.branch[a] = tree.branch[b] = branch
    set_length(tree, branch, length)


@inner_kernel
def _pair_up(pairs: NDArray, lookup: NDArray, patterns: int, a: int, b: int) -> None:
    for p in range(patterns):
        left, right = element(lookup, a * patterns + p), element(lookup, b * patterns + p)
        pairs[np.uint64(2 * p)], pairs[np.uint64(2 * p + 1)] = left, right


@inner_kernel
def propagate(tree: LinkedTree, out: int, pair: tuple[int, int], branch: int, may_rescale: bool) -> None:
    """Fill slot ``out`` with the product of a ``pair`` of slots, propagated along ``branch``."""
    count, size = tree.patterns, tree.size
    if out < tree.taxa:  # a tip needs only one row for each code
        count = tree.codes
        for code in range(count):
            tree.pairs[2 * code], tree.pairs[2 * code + 1] = tree.first_code + code, 0
    else:
        _pair_up(tree.pairs, tree.lookup, count, pair[0], pair[1])
    start = element(tree.starts, out)
    node = Node(tree.pairs, -2 * start, start, start + count, matrix_row(branch, size), size, tree.stride)
    smallest = join_four(tree.rows, node, tree.work) if size == 4 else join_many(tree.rows, node, tree.work)
    inherits = tree.scaled[pair[0]] or tree.scaled[pair[1]]
    too_small = may_rescale and smallest < SMALLEST
    if inherits or tree.scaled[out]:
        inherit(tree.exponents, node)
    if too_small:
        rescale(tree.rows, tree.exponents, node, False)
    tree.scaled[out] = inherits or too_small


@inner_kernel
def update_slot(tree: LinkedTree, slot: int) -> None:
    """Bring a slot up to date, and first whatever it is made from."""
    tree.stack[0], waiting = slot, int(not tree.valid[slot])
    while waiting:
        edge = element(tree.stack, waiting - 1)
        a, b = child_slots(tree.taxa, tree.back, edge)
        if tree.valid[a] and tree.valid[b]:
            propagate(tree, edge, (a, b), element(tree.branch, edge), True)
            tree.valid[edge] = True
            waiting -= 1
        else:
            tree.stack[waiting] = b if tree.valid[a] else a
            waiting += 1


@inner_kernel
def updated_children(tree: LinkedTree, edge: int) -> tuple[int, int]:
    """The `child_slots` of a half-edge, brought up to date."""
    pair = child_slots(tree.taxa, tree.back, edge)
    for slot in pair:
        update_slot(tree, slot)
    return pair


@inner_kernel
def invalidate(tree: LinkedTree, edge: int) -> None:
    """Mark every partial likelihood that depends on this half-edge's branch as out of date."""
    tree.stack[0], tree.stack[1], waiting = edge, tree.back[edge], 2
    while waiting:
        waiting -= 1
        stale = element(tree.stack, waiting)
        tree.valid[stale], onward = False, element(tree.back, stale)
        for _ in range(2 if onward >= tree.taxa else 0):
            onward = next_edge(tree.taxa, onward)
            if tree.valid[onward]:
                tree.stack[waiting], waiting = onward, waiting + 1


@inner_kernel
def log_likelihood_of(tree: LinkedTree, a: int, b: int) -> float:
    """The log-likelihood, from two slots that meet at a point and cover the tree between them."""
    _pair_up(tree.pairs, tree.lookup, tree.patterns, a, b)
    stride, width = tree.stride, len(tree.counts)
    node = Node(tree.pairs, 0, 0, tree.patterns, 0, tree.size, stride)
    totals, shifts, factors = tree.work[:width], tree.work[width:], tree.work[2 * width :]
    fill(tree.work, 0, 2 * width, 0.0)
    scaled = tree.scaled[a] or tree.scaled[b]
    if scaled:
        root_factors(tree.rows, tree.exponents, node, tree.prior, factors, shifts)
        for p in range(tree.patterns):
            for i in range(stride):
                factors[p * stride + i] *= tree.prior[i]
    root_totals(tree.rows, node, factors if scaled else tree.prior, stride if scaled else 0, totals)
    total = splat(0.0, 8)
    for p in range(0, width, 8):
        count = load(tree.counts, p, 8)
        terms = fma(load(shifts, p, 8), _LOG2, log(load(totals, p, 8)))
        total = fma(count, select(count > 0.0, terms, 0.0), total)
    if not tree.constant:
        return lane_sum(total)
    variable, sites = 1.0, 0.0
    for p in range(tree.patterns - tree.constant):
        sites += tree.counts[p]
    for p in range(tree.patterns - tree.constant, tree.patterns):
        variable -= totals[p] * math.exp(shifts[p] * _LOG2)
    return lane_sum(total) - sites * math.log(max(variable, MIN_VARIABLE))


@inner_kernel
def log_likelihood_at(tree: LinkedTree, edge: int) -> float:
    """The log-likelihood, computed at one half-edge. That is quickest near the last change."""
    update_slot(tree, edge)
    rest = spare_slot(tree.taxa, 0)
    propagate(tree, rest, updated_children(tree, element(tree.back, edge)), IDENTITY, True)
    return log_likelihood_of(tree, edge, rest)


@kernel
def set_rate_matrix(tree: LinkedTree, matrix: NDArray, frequencies: NDArray, weights: NDArray) -> None:
    """Take up a reversible process whose category rates are in ``tree.rates``, and invalidate every slot."""
    series = expand(matrix, np.inf)
    for i in range(len(series.powers)):
        tree.powers[i] = series.powers[i]
    tree.prior[tree.stride], tree.prior[tree.stride + 1] = series.speed, series.steps
    for c in range(len(tree.rates)):
        for i in range(len(frequencies)):
            tree.prior[c * tree.size + i] = frequencies[i] * weights[c]
    for branch in range(2 * tree.taxa - 3):
        set_length(tree, branch, tree.lengths[branch])
    for edge in range(len(tree.back)):
        tree.valid[edge] = False
