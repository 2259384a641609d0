"""Dynamic programming over all subsets of the nodes, as bit masks: scores, the best DAG and the sum over DAGs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, kernel
from likebayes_pm.networks.structure.score_kernels import (
    GAUSSIAN,
    ScoreData,
    extend_cholesky,
    regroup,
    score_counts,
    split_groups,
)

# How far below the largest term of a sum, on the log scale, a term no longer counts; the second for sums
# with signs, in which the large terms cancel.
_NEGLIGIBLE, _NEGLIGIBLE_SIGNED = 40, 60


@kernel
def score_subsets(
    data: ScoreData, largest: int, max_cells: float, pseudocounts: NDArray, masks: NDArray, values: NDArray
) -> int:
    """Fill in, by increasing mask, each nonempty set of up to ``largest`` nodes and ``max_cells`` states.

    ``values`` gets f for each pseudocount. Each set is one step from the set without its lowest node: one
    more split of the rows, or one more row of a Cholesky factor. Returns the number of sets.
    """
    nodes, length, widest = len(data.sizes), len(data.repeats), 1
    for size in data.sizes:
        widest = max(widest, size)
    members, kept = np.zeros(largest, np.int64), np.zeros((largest, 2, length), np.uint32)
    kept_rows, kept_groups = np.zeros(largest, np.int64), np.zeros(largest, np.int64)  # at each depth
    joint_states, log_det, offset = np.ones(largest + 1), np.zeros(largest + 1), np.zeros(largest + 1)
    factor, scratch = np.zeros((largest, largest)), np.zeros((length + 1) * widest, np.uint32)
    for i in range(length):
        kept[0, 0, i] = i
    kept_rows[0], kept_groups[0] = length, 1
    node: Any = np.int64(0)  # a literal 0 would compile each callee twice
    depth, mask, found = 0, 0, 0
    while depth > 0 or node < nodes:
        check_signals()
        if depth > 0 and node == members[depth - 1]:
            depth -= 1
            mask ^= 1 << node
            node += 1
            continue
        cells = joint_states[depth + 1] = joint_states[depth] * data.sizes[node]
        if cells > max_cells:
            node += 1
            continue
        members[depth], masks[found] = node, mask | 1 << node
        deeper = node > 0 and depth + 1 < largest
        if data.kind == GAUSSIAN:
            log_det[depth + 1] = log_det[depth] + extend_cholesky(data, members[: depth + 1], factor)
            offset[depth + 1] = offset[depth] + data.offsets[node]
            weighted = data.log_det_weights[depth + 1] * log_det[depth + 1]
            values[found, 0] = data.constants[depth + 1] + weighted + offset[depth + 1]
        else:
            rows, groups = kept[depth, 0, : kept_rows[depth]], kept[depth, 1]
            counts = scratch[: kept_groups[depth] * data.sizes[node]]
            split_groups(data, node, rows, groups, counts)
            for k in range(len(pseudocounts)):
                values[found, k] = score_counts(data, counts, length - len(rows), cells, pseudocounts[k])
            if deeper:
                kept_rows[depth + 1], kept_groups[depth + 1] = regroup(
                    data, node, rows, groups, counts, kept[depth + 1]
                )
        found += 1
        if deeper:
            depth, mask, node = depth + 1, mask | 1 << node, 0
        else:
            node += 1
    return found


@kernel(allocates=False)
def without(mask: int, node: int) -> int:
    """The place of a set among those that lack ``node``: its mask with that bit squeezed out."""
    return (mask >> (node + 1) << node) | (mask & ((1 << node) - 1))


@kernel(allocates=False)
def zeta_transform(table: NDArray, add: bool) -> None:
    """Replace each set's log value by the greatest, or the log of the sum, over its subsets."""
    bit = 1
    while bit < len(table):
        for start in range(0, len(table), 2 * bit):
            for mask in range(start, start + bit):
                high, low = max(table[mask], table[mask + bit]), min(table[mask], table[mask + bit])
                if add and low > high - _NEGLIGIBLE:
                    high += math.log1p(math.exp(low - high))
                table[mask + bit] = high
        bit *= 2


@kernel
def best_sinks(best: NDArray) -> NDArray:
    """For each set, the node that comes last in its best graph (Silander and Myllymäki 2006).

    ``best[node, without(mask, node)]`` is the node's best score with parents within ``mask``.
    """
    nodes = len(best)
    scores, sinks = np.zeros(1 << nodes), np.zeros(1 << nodes, np.int8)
    for mask in range(1, 1 << nodes):
        check_signals()
        scores[mask] = -np.inf
        for node in range(nodes):
            if mask >> node & 1:
                score = scores[mask ^ (1 << node)] + best[node, without(mask, node)]
                if score > scores[mask]:
                    scores[mask], sinks[mask] = score, node
    return sinks


@kernel
def sum_over_graphs(sums: NDArray) -> tuple[float, NDArray]:
    r"""The log of the total weight of all DAGs, and the probability of each edge, parent by child.

    ``sums[j, without(U, j)]`` is :math:`\log A_j(U)`, the weight of all parent sets within U. Inclusion and
    exclusion over the set T of sinks (Tian and He 2009) gives the weight of the DAGs on S:

    .. math:: H(S) = \sum_{T} (-1)^{|T| + 1} H(S - T) \prod_{j \in T} A_j(S - T)

    No term exceeds H(S), so little cancels. A reverse pass then finds the derivative of :math:`\log H` in
    each :math:`\log A_j(U)`, from which all edges follow. The time is :math:`O(3^n)`.
    """
    nodes = len(sums)
    full = (1 << nodes) - 1
    logs, scales, totals = np.zeros(full + 1), np.zeros(full + 1), np.zeros(full + 1)
    terms, unions, signs = np.zeros(full + 1), np.zeros(full + 1, np.int64), np.zeros(full + 1)
    adjoints, edges = np.zeros(full + 1), np.zeros((nodes, nodes))
    signs[0], totals[0], adjoints[full] = -1.0, 1.0, 1.0
    for mask in range(1, full + 1):
        signs[mask], scales[mask] = -signs[mask & (mask - 1)], -np.inf
    for step in range(2 * full + 2):
        check_signals()
        forward = step <= full
        rest = step if forward else 2 * full + 1 - step
        if forward:
            logs[rest] = scales[rest] + math.log(totals[rest]) if totals[rest] > 0 else -np.inf
        if logs[rest] == -np.inf:
            continue
        terms[0], unions[0], count = logs[rest], rest, 1
        for node in range(nodes):
            if not rest >> node & 1:
                weight = sums[node, without(rest, node)]
                for k in range(count):
                    terms[count + k], unions[count + k] = terms[k] + weight, unions[k] | 1 << node
                count *= 2
        for k in range(1, count):
            union = unions[k]
            if forward:
                excess = terms[k] - scales[union]
                if excess > 0:
                    totals[union], scales[union] = totals[union] * math.exp(-excess) + signs[k], terms[k]
                elif excess > -_NEGLIGIBLE_SIGNED:
                    totals[union] += signs[k] * math.exp(excess)
            else:
                excess = terms[k] - logs[union]
                terms[k] = (
                    signs[k] * adjoints[union] * math.exp(excess) if excess > -_NEGLIGIBLE_SIGNED else 0.0
                )
        if forward:
            continue
        terms[0] = 0.0
        for node in range(nodes - 1, -1, -1):
            if not rest >> node & 1:
                count //= 2
                adjoint, weight = 0.0, sums[node, without(rest, node)]
                for k in range(count):
                    adjoint += terms[count + k]
                    terms[k] += terms[count + k]
                for parent in range(nodes):
                    if adjoint != 0 and rest >> parent & 1:
                        lacking = sums[node, without(rest ^ (1 << parent), node)]
                        edges[parent, node] -= adjoint * math.expm1(lacking - weight)
        adjoints[rest] += terms[0]
    return logs[full], edges
