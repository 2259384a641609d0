"""Kernels for the likelihood of a discrete network's rows, from what `find_components` makes of them."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.discrete.missing_kernels import BORDER, END, ROWS, START
from likebayes_pm.networks.junction_tree.cliques import MAX_ENTRIES, build_junction_tree
from likebayes_pm.networks.junction_tree.families import (
    FamilyIndex,
    count_known,
    index_families,
    known_log_probability,
    min_entries,
    read_row,
)
from likebayes_pm.networks.junction_tree.propagation import collect, distribute

_NEAR_ZERO = 1e-60
_ROUNDING = 1e-9


@kernel
def sum_components(
    index: FamilyIndex, theta: NDArray, cells: NDArray, components: NDArray, weights: NDArray, counts: NDArray
) -> NDArray:
    """The log probability of each component. Given ``weights``, add its expected counts to ``counts``."""
    smallest = min_entries(index.starts, theta)
    state, unknown = np.zeros(len(smallest), np.int64), np.zeros(len(smallest), np.int64)
    logs = np.empty(len(components))
    for component in range(len(components)):
        for cell in range(components[component, START], components[component, END]):
            unknown[cell - components[component, START]] = cells[cell, 0]
            state[cells[cell, 0]] = cells[cell, 1]
        entries, tree = build_junction_tree(
            index, unknown[: components[component, BORDER] - components[component, START]], state
        )
        if entries > MAX_ENTRIES:
            raise ValueError("The missing cells of one row need too large a junction tree. Drop that row.")
        logs[component], potentials = collect(index, tree, state, theta, smallest, np.bool_(False))
        if len(weights):
            distribute(index, tree, state, potentials, weights[component], counts)
    return logs


@kernel
def _evaluate(
    index: FamilyIndex, theta: NDArray, cells: NDArray, components: NDArray, weights: NDArray, counts: NDArray
) -> NDArray:
    """Like `sum_components`, but turn ``counts`` into the gradient, which is counts / theta.

    Zeros are lifted a little for that, so the ratio is the derivative at zero rather than 0 / 0.
    """
    if len(theta) != index.starts[-1]:
        raise ValueError("The tables do not have the sizes that the network's families call for.")
    lifted, exact = np.empty(len(theta)), True
    for cell in range(len(theta)):
        lifted[cell] = theta[cell] if theta[cell] > 0 or len(weights) == 0 else _NEAR_ZERO
        exact &= lifted[cell] == theta[cell]
    logs = sum_components(index, lifted, cells, components, weights, counts)
    for cell in range(len(counts)):
        counts[cell] = counts[cell] / lifted[cell] if counts[cell] != 0 else 0.0
    return logs if exact else sum_components(index, theta, cells, components, weights[:0], counts)


@inner_kernel
def _valid(theta: NDArray) -> bool:
    valid = True
    for value in theta:
        valid &= 0 <= value <= 1 + _ROUNDING
    return valid


@inner_kernel
def _total(theta: NDArray, counts: NDArray, components: NDArray, logs: NDArray) -> float:
    total = 0.0
    for cell in range(len(counts)):
        if counts[cell] > 0:
            total += counts[cell] * np.log(theta[cell])
    for component in range(len(components)):
        total += components[component, ROWS] * logs[component]
    return total if _valid(theta) else -np.inf


@kernel
def row_terms(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    components: NDArray,
    links: NDArray,
) -> NDArray:
    index = index_families(families, sizes)
    logs = _evaluate(index, theta, cells, components, counts[:0], counts[:0])
    terms, log_theta, state = np.empty(len(codes)), np.empty(len(theta)), np.zeros(len(sizes), np.int64)
    for cell in range(len(theta)):
        log_theta[cell] = np.log(theta[cell])
    for row in range(len(codes)):
        read_row(codes, row, sizes, state)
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
    components: NDArray,
    links: NDArray,
) -> float:
    logs = _evaluate(index_families(families, sizes), theta, cells, components, counts[:0], counts[:0])
    return _total(theta, counts, components, logs)


@kernel
def total_and_gradient(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    components: NDArray,
    links: NDArray,
) -> tuple[float, NDArray]:
    gradient, weights = counts.copy(), np.empty(len(components))
    for component in range(len(components)):
        weights[component] = components[component, ROWS]
    logs = _evaluate(index_families(families, sizes), theta, cells, components, weights, gradient)
    return _total(theta, counts, components, logs), gradient


@kernel
def weighted_gradient(
    codes: NDArray,
    theta: NDArray,
    families: NDArray,
    sizes: NDArray,
    counts: NDArray,
    cells: NDArray,
    components: NDArray,
    links: NDArray,
    row_weights: NDArray,
) -> NDArray:
    index = index_families(families, sizes)
    gradient, weights = np.zeros(len(counts)), np.zeros(len(components))
    state = np.zeros(len(sizes), np.int64)
    for row in range(len(codes)):
        read_row(codes, row, sizes, state)
        count_known(index, state, row_weights[row], gradient)
    for link in range(len(links)):
        weights[links[link, 1]] += row_weights[links[link, 0]]
    _evaluate(index, theta, cells, components, weights, gradient)
    return gradient
