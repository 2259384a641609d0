"""Kernels that find a node's probabilities in the one flat array that holds every table.

A node's family is its parents followed by itself. ``families`` has one family a row, padded with -1, and
``theta`` is the tables one after another, each in C order over its family. A ``state`` has one code a node.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

MISSING = -1
BARREN = -2
"""A barren node, missing and with no observed descendant: its table sums to one and is left out."""


class FamilyIndex(NamedTuple):
    """Where each family's table lies in ``theta``, and which families each node belongs to."""

    sizes: NDArray
    """(node,) the number of states."""
    families: NDArray
    strides: NDArray
    """Shaped like ``families``: how far one state of each member moves within the table."""
    starts: NDArray
    """(node + 1,) the start of each table."""
    first: NDArray
    holders: NDArray
    """The families that hold ``node`` are ``holders[first[node]:first[node + 1]]``."""


@kernel
def index_families(families: NDArray, sizes: NDArray) -> FamilyIndex:
    nodes, width = families.shape
    strides = np.zeros((nodes, width), np.int64)
    starts = np.zeros(nodes + 1, np.int64)
    first = np.zeros(nodes + 1, np.int64)
    for node in range(nodes):
        stride = 1
        for k in range(width - 1, -1, -1):
            if families[node, k] >= 0:
                strides[node, k] = stride
                stride *= sizes[families[node, k]]
                first[families[node, k]] += 1
        starts[node + 1] = starts[node] + stride
    for node in range(nodes):
        first[node + 1] += first[node]
    holders = np.zeros(first[nodes], np.int64)
    for node in range(nodes):
        for k in range(width):
            if families[node, k] >= 0:
                first[families[node, k]] -= 1
                holders[first[families[node, k]]] = node
    return FamilyIndex(sizes, families, strides, starts, first, holders)


@inner_kernel(forceinline=True)
def read_row(codes: NDArray, row: int, sizes: NDArray, state: NDArray) -> None:
    """Copy a row of ``codes`` to ``state``. A node with one state is known even where its cell is missing."""
    for node in range(len(sizes)):
        state[node] = codes[row, node] if sizes[node] > 1 else 0


@inner_kernel
def known_cell(families: NDArray, strides: NDArray, state: NDArray, node: int) -> int:
    """The place of ``state`` within the table of ``node``, or -1 if a member of its family is unknown."""
    cell = 0
    for k in range(families.shape[1]):
        if families[node, k] < 0:
            break
        if state[families[node, k]] < 0:
            return -1
        cell += strides[node, k] * state[families[node, k]]
    return cell


@kernel(allocates=False)
def known_log_probability(index: FamilyIndex, state: NDArray, log_theta: NDArray) -> float:
    """The sum of ``log_theta`` over the families that are wholly known."""
    families, strides, starts = index.families, index.strides, index.starts
    total = 0.0
    for node in range(len(state)):
        cell = known_cell(families, strides, state, node)
        if cell >= 0:
            total += log_theta[starts[node] + cell]
    return total


@inner_kernel
def count_known(index: FamilyIndex, state: NDArray, weight: float, counts: NDArray) -> None:
    """Add ``weight`` to the cell of each family that is wholly known."""
    families, strides, starts = index.families, index.strides, index.starts
    for node in range(len(state)):
        cell = known_cell(families, strides, state, node)
        if cell >= 0:
            counts[starts[node] + cell] += weight


@kernel
def min_entries(starts: NDArray, theta: NDArray) -> NDArray:
    """The smallest positive entry of each table, which bounds how far a product can fall."""
    least = np.empty(len(starts) - 1)
    for node in range(len(least)):
        least[node] = 1.0
        for cell in range(starts[node], starts[node + 1]):
            if 0 < theta[cell] < least[node]:
                least[node] = theta[cell]
    return least
