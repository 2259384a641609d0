r"""Felsenstein's (1981) pruning algorithm over a site-repeat schedule, and its gradient by one reverse pass.

.. math:: p(x) = \sum_c w_c \sum_z \pi_{z_\mathrm{root}} \prod_b \exp(Q r_c t_b)_{z_{\mathrm{top}(b)} z_b}

The parameters are the rate matrix Q, the root's distribution pi, the branch lengths t, and the categories'
rates r and weights w. Each has a first axis over partitions, of length 1 if they all share it. If the schedule
divides the branches into groups, Q has a row for each group in place of each of those rows.
The gradient of the log-likelihood for an array ``x`` is named ``for_x``.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element, load, log, store
from likebayes_pm.markov.matrices.blocks import aligned, fill, padded
from likebayes_pm.markov.matrices.uniformisation import (
    expand,
    reverse_expand,
    reverse_transitions,
    transitions,
)
from likebayes_pm.phylo.pruning.partials import (
    CHUNK,
    Node,
    join_four,
    join_many,
    reverse_join_four,
    reverse_join_many,
    reverse_root_totals,
    root_totals,
)
from likebayes_pm.phylo.pruning.scaling import SMALLEST, inherit, rescale, root_factors
from likebayes_pm.phylo.pruning.schedule import (
    BLOCK_HEADER,
    BLOCKS,
    BRANCHES,
    FIRST_PATTERN,
    FIRST_ROW,
    GROUPS,
    JOINS,
    LASTING,
    MAX_ROWS,
    PAIRS,
    PART,
    PATTERNS,
    PER_JOIN,
    STAGE,
    START,
    STATES,
    STOP,
    SUMS,
    WIDEST,
    joins_start,
    matrix_row,
)

_LOG2 = math.log(2)
_PLAIN, _INHERITS, _RESCALED = 0.0, 1.0, 2.0  # a join has no exponents, its children's, or its own


@inner_kernel
def _largest(values: NDArray) -> float:
    """The largest value, or NaN if any is negative or not finite."""
    largest = 0.0
    for value in values:
        if not 0 <= value < np.inf:
            return np.nan
        largest = max(largest, value)
    return largest


@inner_kernel
def _valid_rates(matrices: NDArray) -> bool:
    valid = True
    for g in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(matrices.shape[1]):
                valid &= (i == j) | ((matrices[g, i, j] >= 0) & (matrices[g, i, j] < 1e300))
    return valid


@inner_kernel
def _row_for(part: int, rows: int) -> int:
    if rows == 1:
        return 0
    if part >= rows:
        raise ValueError("A site belongs to a partition that has no parameters.")
    return part


@inner_kernel
def _stage(schedule: NDArray, block: int, join: int) -> int:
    return element(schedule, block + BLOCK_HEADER + PER_JOIN * join + STAGE)


@kernel(inline="always")
def _node(schedule: NDArray, block: int, join: int, size: int, stride: int) -> Node:
    entry, matrix = (
        block + BLOCK_HEADER + PER_JOIN * join,
        element(schedule, joins_start(schedule) + 2 * join),
    )
    start, stop = element(schedule, entry + START), element(schedule, entry + STOP)
    return Node(schedule, element(schedule, entry + PAIRS), start, stop, matrix, size, stride)


@inner_kernel
def _add_ambiguities(rows: NDArray, schedule: NDArray, stride: int, reverse: bool) -> None:
    for at in range(element(schedule, SUMS), len(schedule), 2):
        target, source = (
            element(schedule, at + reverse) * stride,
            element(schedule, at + 1 - reverse) * stride,
        )
        for i in range(0, stride, 4):
            store(rows, target + i, load(rows, target + i, 4) + load(rows, source + i, 4))


@inner_kernel
def _node_states(partials: NDArray, adjoints: NDArray, node: Node, out: NDArray) -> None:
    """Add the probability of each state at a node whose rows are one for each pattern."""
    size, stride = node.size, node.stride
    for row in range(node.start, node.stop):
        left, right = (
            element(node.schedule, node.pairs + 2 * row),
            element(node.schedule, node.pairs + 2 * row + 1),
        )
        for first in range(0, stride, size):
            for j in range(out.shape[1]):
                outside = 0.0
                for i in range(first, first + size):
                    chance = element(partials, (node.matrix + j) * stride + i)
                    outside += element(adjoints, row * stride + i) * chance
                inside = partials[left * stride + first + j] * partials[right * stride + first + j]
                out[row - node.start, j] += outside * inside


@inner_kernel
def _group(schedule: NDArray, branch: int) -> int:
    return element(schedule, element(schedule, SUMS) - element(schedule, BRANCHES) + branch)


@inner_kernel
def _longest(schedule: NDArray, lengths: NDArray, group: int) -> float:
    longest = 0.0
    for b in range(len(lengths)):
        if _group(schedule, b) == group:
            longest = max(longest, lengths[b])
    return longest


@cache
def pruning_kernel(four_states: bool) -> Any:
    """The kernel for up to four states, or for more.

    It takes a schedule, the five parameters, ``given`` and ``ancestors``, and returns each pattern's
    log-likelihood and the five gradients of their sum weighted by ``given``; with an empty ``given`` the
    reverse pass is skipped. A schedule that shares nothing can also fill ``ancestors`` (join, pattern,
    state) with the probabilities of the states at every join but the last. Invalid parameters give ``-inf``.
    """
    join, reverse_join = (join_four, reverse_join_four) if four_states else (join_many, reverse_join_many)

    @inner_kernel
    def prune_joins(root: Node, block: int, first: int, stop: int, scaled: bool, buffers: tuple) -> bool:
        """Compute a run of a block's joins, and say whether the block has been rescaled so far."""
        partials, exponents, status, work = buffers
        schedule, categories = root.schedule, root.stride // root.size
        for j in range(first, stop):
            node = _node(schedule, block, j, root.size, root.stride)
            least = join(partials, node, work)
            if status[j] != _PLAIN:
                inherit(exponents, node)
            elif scaled:
                fill(exponents, node.start * categories, node.stop * categories, 0.0)
            if least < SMALLEST:
                if not scaled:
                    fill(exponents, 0, root.start * categories, 0.0)
                rescale(partials, exponents, node, False)
                status[j], scaled = _RESCALED, True
            if status[j] != _PLAIN:
                status[element(schedule, joins_start(schedule) + 2 * j + 1)] = _INHERITS
        return scaled

    @kernel
    def prune(
        schedule: NDArray,
        matrices: NDArray,
        roots: NDArray,
        lengths: NDArray,
        rates: NDArray,
        weights: NDArray,
        given: NDArray,
        ancestors: NDArray,
    ) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray, NDArray]:
        states, categories, reverse = matrices.shape[1], rates.shape[1], len(given) > 0
        size, joins, branches = padded(states), element(schedule, JOINS), element(schedule, BRANCHES)
        if lengths.shape[1] != branches or roots.shape[1] != states or weights.shape[1] != categories:
            raise ValueError("Give a length for each branch, and a probability for each state and category.")
        if states != element(schedule, STATES) or matrices.shape[2] != states:
            raise ValueError("The rate matrix needs a row and a column for each state of the alignment.")
        groups = element(schedule, GROUPS)
        if len(matrices) % groups:
            raise ValueError("Give a rate matrix for each group of branches.")
        stride, first_row, rows = (
            categories * size,
            element(schedule, FIRST_ROW),
            element(schedule, MAX_ROWS) + 4,
        )
        widest = (element(schedule, WIDEST) + 8) // 8 * 8

        # One allocation, which malloc can hand back at the next call without asking the system for pages.
        area, per_pattern = (rows * stride + 7) // 8 * 8, widest * stride
        small = 3 * size * (CHUNK + size) + 3 * stride + 2 * widest
        space = aligned(
            area * (1 + reverse) + small + padded(joins) + 2 * per_pattern + padded(rows * categories)
        )
        partials, adjoints, space = space[:area], space[area:], space[area * (1 + reverse) :]
        totals, shifts, work = space[:widest], space[widest:], space[2 * widest + 3 * stride :]
        prior = space[2 * widest :]
        for_prior, ones = prior[stride:], prior[2 * stride :]
        status, space = space[small:], space[small + padded(joins) :]
        factors, scaled_prior, exponents = space, space[per_pattern:], space[2 * per_pattern :]
        fill(ones, 0, stride, 1.0)
        fill(partials, 0, stride, 1.0)
        fill(partials, stride, (1 + size) * stride, 0.0)
        for i in range(stride):
            partials[(1 + i % size) * stride + i] = 1.0

        terms = np.empty(element(schedule, PATTERNS))
        for_matrices, for_roots = np.zeros(matrices.shape), np.zeros(roots.shape)
        for_lengths = np.zeros(lengths.shape)
        for_rates, for_weights = np.zeros(rates.shape), np.zeros(weights.shape)
        block, remaining = joins_start(schedule) + 2 * joins, element(schedule, BLOCKS)
        while remaining:
            part = element(schedule, block + PART)
            # The partition's row of each parameter.
            q, f = groups * _row_for(part, len(matrices) // groups), _row_for(part, len(roots))
            t, r, w = _row_for(part, len(lengths)), _row_for(part, len(rates)), _row_for(part, len(weights))
            rate, for_rate = rates[r], for_rates[r]
            fastest = _largest(rate)
            largest = _largest(lengths[t]) * fastest + _largest(roots[f]) + _largest(weights[w])
            if not (_valid_rates(matrices[q : q + groups]) and largest >= 0):
                for p in range(len(terms)):
                    terms[p] = -np.inf
                break
            # The transition matrices of every branch, and the probabilities at the root.
            for g in range(groups):
                series = expand(matrices[q + g], _longest(schedule, lengths[t], g) * fastest)
                for b in range(branches):
                    if _group(schedule, b) == g:
                        out = (partials, matrix_row(b, size) * stride, stride)
                        transitions(series, lengths[t, b], rate, out)
            fill(partials, matrix_row(branches, size) * stride, first_row * stride, 0.0)
            _add_ambiguities(partials, schedule, stride, False)
            for i in range(stride):
                prior[i] = weights[w, i // size] * roots[f, i % size] if i % size < states else 0.0
                for_prior[i] = 0.0
            if reverse:
                fill(adjoints, 0, first_row * stride, 0.0)

            while remaining and element(schedule, block + PART) == part:
                # A block of patterns: from the tips to the root, and then back for the gradient.
                first = element(schedule, block + FIRST_PATTERN)
                root = _node(schedule, block, joins - 1, size, stride)
                width, buffers = root.stop - root.start, (partials, exponents, status, work)
                fill(status, 0, joins, _PLAIN)
                scaled = prune_joins(root, block, 0, joins - 1, False, buffers)
                fill(totals, 0, 2 * widest, 0.0)
                gap = stride if scaled else 0
                if scaled:
                    root_factors(partials, exponents, root, prior, factors, shifts)
                    for i in range(width * stride):
                        scaled_prior[i] = factors[i] * prior[i % stride]
                root_totals(partials, root, scaled_prior if scaled else prior, gap, totals)
                for p in range(0, width, 8):
                    store(shifts, p, log(load(totals, p, 8)) + load(shifts, p, 8) * _LOG2)
                for p in range(width):
                    pair = root.pairs + 2 * (root.start + p)
                    known = (element(schedule, pair) | element(schedule, pair + 1)) != 0
                    terms[first + p] = shifts[p] if known else 0.0
                    if reverse:
                        totals[p] = given[first + p] / totals[p] if known and totals[p] > 0 else 0.0
                if reverse:
                    fill(adjoints, first_row * stride, (root.start + 3) * stride, 0.0)
                    scales = factors if scaled else ones
                    reverse_root_totals(partials, adjoints, root, prior, scales, gap, totals, for_prior)
                    for j in range(joins - 2, -1, -1):
                        if _stage(schedule, block, j + 1) == j + 1:  # the stage after this one took its rows
                            prune_joins(root, block, _stage(schedule, block, j), j + 1, scaled, buffers)
                            fill(
                                adjoints, first_row * stride, element(schedule, block + LASTING) * stride, 0.0
                            )
                        node = _node(schedule, block, j, size, stride)
                        if status[j] == _RESCALED:
                            rescale(adjoints, exponents, node, True)
                        reverse_join(partials, adjoints, node, work)
                        if len(ancestors):
                            _node_states(partials, adjoints, node, ancestors[j, first:])
                block, remaining = root.pairs + 2 * root.stop, remaining - 1

            if reverse:  # from the gradients for the root and the transition matrices to the parameters'
                for i in range(stride):
                    if i % size < states:
                        for_weights[w, i // size] += for_prior[i] * roots[f, i % size]
                        for_roots[f, i % size] += for_prior[i] * weights[w, i // size]
                _add_ambiguities(adjoints, schedule, stride, True)
                for g in range(groups - 1, -1, -1):
                    if g < groups - 1:  # only the last series was kept
                        series = expand(matrices[q + g], _longest(schedule, lengths[t], g) * fastest)
                    for_powers = aligned(len(series.powers))
                    fill(for_powers, 0, len(for_powers), 0.0)
                    for b in range(branches):
                        if _group(schedule, b) == g:
                            gradient = (adjoints, matrix_row(b, size) * stride, stride)
                            for_lengths[t, b] += reverse_transitions(
                                series, lengths[t, b], rate, gradient, for_powers, for_rate
                            )
                    reverse_expand(series, for_powers, for_matrices[q + g])
        return terms, for_matrices, for_roots, for_lengths, for_rates, for_weights

    return prune
