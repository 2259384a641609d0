"""Kernels for message passing on a junction tree: sum-product and max-product.

`collect`, the inward pass, leaves each clique's potential as the distribution of its node given its
separator and the evidence. The outward pass is then plain probability, with no division and no scaling:
`distribute` multiplies these out to marginals, and `trace_back` picks one state after another.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, inner_kernel, kernel
from likebayes_pm.networks.junction_tree.cliques import (
    CHILD,
    FACTOR,
    MESSAGE,
    RUN,
    SIBLING,
    TABLE,
    WIDTH,
    JunctionTree,
    align,
)
from likebayes_pm.networks.junction_tree.families import FamilyIndex

_MIN_SAFE_PRODUCT = 1e-280


@inner_kernel
def _absorb(
    table: NDArray, source: NDArray, offsets: NDArray, run: int, on_log_scale: bool, convert: bool
) -> None:
    for j in range(len(table) // run):
        row, part = table[j * run :], source[offsets[run + j] :]
        if on_log_scale:
            for i in range(run):
                row[i] += np.log(part[offsets[i]]) if convert else part[offsets[i]]
        else:
            for i in range(run):
                row[i] *= part[offsets[i]]


@inner_kernel
def _project(table: NDArray, target: NDArray, offsets: NDArray, run: int) -> None:
    for j in range(len(table) // run):
        row, part = table[j * run :], target[offsets[run + j] :]
        for i in range(run):
            part[offsets[i]] += row[i]


@inner_kernel
def _sum_out(table: NDArray, message: NDArray) -> tuple[float, float]:
    """Make the table conditional and its message peak at 1; return the log scale and the least positive."""
    length = len(message)
    for j in range(length):
        message[j] = table[j]
    for start in range(length, len(table), length):
        row = table[start:]
        for j in range(length):
            message[j] += row[j]
    for start in range(0, len(table), length):
        row = table[start:]
        for j in range(length):
            row[j] /= message[j] if message[j] > 0 else 1.0
    # Floats that are not negative sort as their bits do, and integer extremes vectorise.
    bits = message.view(np.uint64)
    largest, smallest = np.uint64(0), np.uint64(2**62)
    for j in range(length):
        largest, smallest = max(largest, bits[j]), min(smallest, bits[j] - np.uint64(1))
    peak = np.uint64(largest).view(np.float64)
    if peak == 0:
        return -np.inf, 1.0
    scale = 1 / peak
    for j in range(length):
        message[j] *= scale
    return math.log(peak), np.uint64(smallest).view(np.float64) * scale


@inner_kernel
def _sum_out_logs(table: NDArray, message: NDArray, maximise: bool) -> None:
    length = len(message)
    for j in range(length):
        peak, total = -np.inf, 0.0
        for cell in range(j, len(table), length):
            peak = max(peak, table[cell])
        for cell in range(j, len(table), length):
            table[cell] = math.exp(table[cell] - peak) if peak > -np.inf else 1.0
            total += table[cell]
        for cell in range(j, len(table), length):
            table[cell] /= total
        message[j] = peak if maximise else peak + math.log(total)


@kernel
def collect(
    index: FamilyIndex, tree: JunctionTree, state: NDArray, theta: NDArray, smallest: NDArray, maximise: bool
) -> tuple[float, NDArray]:
    """The log of the sum (or maximum) over the unknown nodes of the tables that hold any, and the potentials.

    Should any product be able to underflow, the pass starts again on the log scale.
    """
    unknown, _, cliques, factors = tree
    count = len(unknown)
    potentials = np.empty(cliques[count, TABLE])
    messages = np.empty(cliques[count, MESSAGE])
    floors = np.empty(count)
    offsets = np.empty(cliques[count, RUN], np.uint32)
    on_log_scale, clique, total = maximise, 0, 0.0
    while clique < count:
        table = potentials[cliques[clique, TABLE] : cliques[clique + 1, TABLE]]
        message = messages[cliques[clique, MESSAGE] : cliques[clique + 1, MESSAGE]]
        for cell in range(len(table)):
            table[cell] = 0.0 if on_log_scale else 1.0
        floor, factor, child = 1.0, cliques[clique, FACTOR], cliques[clique, CHILD]
        while factor < cliques[clique + 1, FACTOR] or child >= 0:
            if child >= 0:
                source, values = -1 - child, messages
                floor *= floors[child]
                child = cliques[child, SIBLING]
            else:
                source, values = factors[factor], theta
                floor *= smallest[source]
                factor += 1
            start = align(index, tree, state, clique, source, offsets)
            _absorb(table, values[start:], offsets, cliques[clique, RUN], on_log_scale, source >= 0)
        if on_log_scale:
            _sum_out_logs(table, message, maximise)
            total += message[0] if cliques[clique, WIDTH] == 1 else 0.0
        elif floor > _MIN_SAFE_PRODUCT:
            scale, floors[clique] = _sum_out(table, message)
            total += scale
        else:
            on_log_scale, clique, total = True, -1, 0.0
        clique += 1
    return total, potentials


@inner_kernel(fastmath=FAST)
def _weigh(row: NDArray, separator: NDArray) -> float:
    total = 0.0
    for j in range(len(separator)):
        row[j] *= separator[j]
        total += row[j]
    return total


@kernel
def distribute(
    index: FamilyIndex,
    tree: JunctionTree,
    state: NDArray,
    potentials: NDArray,
    weight: float,
    counts: NDArray,
) -> NDArray:
    """The marginals of the unknown nodes, one after another, times ``weight``. Overwrites ``potentials``.

    Unless ``counts`` is empty, the marginal of each family is added to it with the same weight.
    """
    sizes = index.sizes
    unknown, _, cliques, factors = tree
    count, end = len(unknown), 0
    for node in unknown:
        end += sizes[node]
    marginals = np.empty(end)
    messages = np.zeros(cliques[count, MESSAGE])
    offsets = np.empty(cliques[count, RUN], np.uint32)
    for clique in range(count - 1, -1, -1):
        table = potentials[cliques[clique, TABLE] : cliques[clique + 1, TABLE]]
        separator = messages[cliques[clique, MESSAGE] : cliques[clique + 1, MESSAGE]]
        if cliques[clique, WIDTH] == 1:
            separator[0] = weight
        end -= sizes[unknown[clique]]
        for value in range(sizes[unknown[clique]]):
            marginals[end + value] = _weigh(table[value * len(separator) :], separator)
        factor, child = cliques[clique, FACTOR], cliques[clique, CHILD]
        while (len(counts) > 0 and factor < cliques[clique + 1, FACTOR]) or child >= 0:
            if child >= 0:
                source, target = -1 - child, messages
                child = cliques[child, SIBLING]
            else:
                source, target = factors[factor], counts
                factor += 1
            start = align(index, tree, state, clique, source, offsets)
            _project(table, target[start:], offsets, cliques[clique, RUN])
    return marginals


@kernel(allocates=False)
def trace_back(
    sizes: NDArray, tree: JunctionTree, state: NDArray, potentials: NDArray, uniforms: NDArray
) -> None:
    """Fill in the unknown nodes: a joint draw, given a uniform for each, or the best if there are none."""
    unknown, scopes, cliques, _ = tree
    for clique in range(len(unknown) - 1, -1, -1):
        cell, length = 0, cliques[clique + 1, MESSAGE] - cliques[clique, MESSAGE]
        for axis in range(1, cliques[clique, WIDTH]):
            node = unknown[scopes[clique, axis]]
            cell = cell * sizes[node] + state[node]
        chosen, reached = 0, 0.0
        for value in range(sizes[unknown[clique]]):
            probability = potentials[cliques[clique, TABLE] + value * length + cell]
            if len(uniforms) == 0:
                if probability > reached:
                    chosen, reached = value, probability
            elif probability > 0 and reached <= uniforms[clique]:
                chosen, reached = value, reached + probability
        state[unknown[clique]] = chosen
