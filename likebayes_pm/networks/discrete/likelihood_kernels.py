"""Kernels for the likelihood of a discrete network's rows, from what `find_gaps` makes of them."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.discrete.missing_kernels import BORDER, END, ROWS, START
from likebayes_pm.networks.junction_tree.cliques import MAX_ENTRIES, plan_cliques
from likebayes_pm.networks.junction_tree.families import (
    Index,
    count_known,
    index_families,
    known_log_probability,
    least_entries,
)
from likebayes_pm.networks.junction_tree.propagation import collect, distribute

_NEAR_ZERO = 1e-60


@kernel
def sum_gaps(
    index: Index, theta: NDArray, cells: NDArray, gaps: NDArray, weights: NDArray, counts: NDArray
) -> NDArray:
    """The log probability of each gap. Given ``weights``, add its expected counts to ``counts``."""
    least = least_entries(index[3], theta)
    state, unknown = np.zeros(len(least), np.int64), np.zeros(len(least), np.int64)
    logs = np.empty(len(gaps))
    for gap in range(len(gaps)):
        for cell in range(gaps[gap, START], gaps[gap, END]):
            unknown[cell - gaps[gap, START]] = cells[cell, 0]
            state[cells[cell, 0]] = cells[cell, 1]
        entries, tree = plan_cliques(index, unknown[: gaps[gap, BORDER] - gaps[gap, START]], state)
        if entries > MAX_ENTRIES:
            raise ValueError("The missing cells of one row need too large a junction tree. Drop that row.")
        logs[gap], cliques = collect(index, tree, state, theta, least, np.bool_(False))
        if len(weights):
            distribute(index, tree, state, cliques, weights[gap], counts)
    return logs


@kernel
def _evaluate(
    index: Index, theta: NDArray, cells: NDArray, gaps: NDArray, weights: NDArray, counts: NDArray
) -> NDArray:
    """Like `sum_gaps`, but turn ``counts`` into the gradient, which is counts / theta.

    Zeros are lifted a little for that, so the ratio is the slope at zero rather than 0 / 0.
    """
    if len(theta) != index[3][-1]:
        raise ValueError("The tables do not have the sizes that the network's families call for.")
    lifted, exact = np.empty(len(theta)), True
    for cell in range(len(theta)):
        lifted[cell] = theta[cell] if theta[cell] > 0 or len(weights) == 0 else _NEAR_ZERO
        exact &= lifted[cell] == theta[cell]
    logs = sum_gaps(index, lifted, cells, gaps, weights, counts)
    for cell in range(len(counts)):
        counts[cell] = counts[cell] / lifted[cell] if counts[cell] != 0 else 0.0
    return logs if exact else sum_gaps(index, theta, cells, gaps, weights[:0], counts)


@inner_kernel
def _valid(theta: NDArray) -> bool:
    valid = True
    for value in theta:
        valid &= 0 <= value <= 1 + 1e-9
    return valid


@inner_kernel
def _total(theta: NDArray, counts: NDArray, gaps: NDArray, logs: NDArray) -> float:
    total = 0.0
    for cell in range(len(counts)):
        if counts[cell] > 0:
            total += counts[cell] * np.log(theta[cell])
    for gap in range(len(gaps)):
        total += gaps[gap, ROWS] * logs[gap]
    return total if _valid(theta) else -np.inf


@kernel
def row_terms(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    gaps: NDArray,
    links: NDArray,
) -> NDArray:
    index = index_families(families, sizes)
    logs = _evaluate(index, theta, cells, gaps, counts[:0], counts[:0])
    terms, log_theta, state = np.empty(len(codes)), np.empty(len(theta)), np.zeros(len(sizes), np.int64)
    for cell in range(len(theta)):
        log_theta[cell] = np.log(theta[cell])
    for row in range(len(codes)):
        for node in range(len(sizes)):
            state[node] = codes[row, node] if sizes[node] > 1 else 0
        terms[row] = known_log_probability(index, state, log_theta)
    for link in range(len(links)):
        terms[links[link, 0]] += logs[links[link, 1]]
    if not _valid(theta):
        terms.fill(-np.inf)
    return terms


@kernel
def total(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    gaps: NDArray,
    links: NDArray,
) -> float:
    logs = _evaluate(index_families(families, sizes), theta, cells, gaps, counts[:0], counts[:0])
    return _total(theta, counts, gaps, logs)


@kernel
def total_and_gradient(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    gaps: NDArray,
    links: NDArray,
) -> tuple[float, NDArray]:
    gradient, weights = counts.copy(), np.empty(len(gaps))
    for gap in range(len(gaps)):
        weights[gap] = gaps[gap, ROWS]
    logs = _evaluate(index_families(families, sizes), theta, cells, gaps, weights, gradient)
    return _total(theta, counts, gaps, logs), gradient


@kernel
def weighted_gradient(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    gaps: NDArray,
    links: NDArray,
    row_weights: NDArray,
) -> NDArray:
    index = index_families(families, sizes)
    gradient, weights, state = np.zeros(len(counts)), np.zeros(len(gaps)), np.zeros(len(sizes), np.int64)
    for row in range(len(codes)):
        for node in range(len(sizes)):
            state[node] = codes[row, node] if sizes[node] > 1 else 0
        count_known(index, state, row_weights[row], gradient)
    for link in range(len(links)):
        weights[links[link, 1]] += row_weights[links[link, 0]]
    _evaluate(index, theta, cells, gaps, weights, gradient)
    return gradient
