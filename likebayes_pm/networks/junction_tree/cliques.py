"""Kernels that lay out a junction tree over the unknown nodes, and align other tables with its cliques.

Eliminating the unknown nodes in turn gives each a clique: itself, then the later nodes that it is tied to,
which are its separator. Its parent is the clique of the first of those. Known nodes are sliced out of the
tables, so evidence makes the tree smaller, and planning costs little enough to do for every query.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.junction_tree.families import ABSENT, Index

type Tree = Any
"""What `plan_cliques` returns."""

MAX_ENTRIES = 2**27
"""The most entries that all the cliques of one tree may have together: 1 GiB, and half that for messages."""

FIRST_CLIQUE = -3
"""While a tree is in use, the node of clique c has the state ``FIRST_CLIQUE - c``."""

# The columns of a tree's layout. TABLE, MESSAGE and FACTOR are starts, which the next row ends.
WIDTH, TABLE, MESSAGE, FACTOR, CHILD, SIBLING, SPLIT, RUN = range(8)
_WIDEST = 28  # a wider clique exceeds MAX_ENTRIES, as every unknown node has at least two states
_LEAST_RUN = 64


@inner_kernel
def _insert(scopes: NDArray, layout: NDArray, clique: int, member: int) -> bool:
    """Add a member to a sorted scope; False if there is no room."""
    width = layout[clique, WIDTH]
    place = 0
    while place < width and scopes[clique, place] < member:
        place += 1
    if place < width and scopes[clique, place] == member:
        return True
    if width == scopes.shape[1]:
        return False
    for k in range(width, place, -1):
        scopes[clique, k] = scopes[clique, k - 1]
    scopes[clique, place] = member
    layout[clique, WIDTH] = width + 1
    return True


@kernel
def plan_cliques(index: Index, unknown: NDArray, state: NDArray) -> tuple[int, Tree]:
    """The number of entries and the tree for eliminating ``unknown`` in order. Marks them in ``state``.

    The tree is unfinished if that number exceeds `MAX_ENTRIES`.
    """
    sizes, families, _, _, first, holders = index
    count, links = len(unknown), 0
    layout = np.zeros((count + 1, 8), np.int64)
    for clique in range(count):
        state[unknown[clique]] = FIRST_CLIQUE - clique
        links += first[unknown[clique] + 1] - first[unknown[clique]]
        layout[clique, CHILD] = -1
    scopes = np.zeros((count, min(count, _WIDEST)), np.int64)
    factors = np.zeros(links, np.int64)
    tree = unknown, scopes, layout, factors
    for clique in range(count):
        node, fits = unknown[clique], True
        layout[clique + 1, FACTOR] = layout[clique, FACTOR]
        for link in range(first[node], first[node + 1]):
            holder = holders[link]
            mine = state[holder] != ABSENT
            for k in range(families.shape[1]):
                if families[holder, k] >= 0 and state[node] < state[families[holder, k]] <= FIRST_CLIQUE:
                    mine = False  # an earlier clique has this table
            if mine:
                factors[layout[clique + 1, FACTOR]] = holder
                layout[clique + 1, FACTOR] += 1
                for k in range(families.shape[1]):
                    if families[holder, k] >= 0 and state[families[holder, k]] <= FIRST_CLIQUE:
                        fits &= _insert(scopes, layout, clique, FIRST_CLIQUE - state[families[holder, k]])
        entries = 1
        for axis in range(layout[clique, WIDTH] - 1, -1, -1):
            grown = min(entries * sizes[unknown[scopes[clique, axis]]], MAX_ENTRIES + 1)
            if entries < _LEAST_RUN:
                layout[clique, SPLIT], layout[clique, RUN] = axis, grown
            entries = grown
            if axis > 0:
                fits &= _insert(scopes, layout, scopes[clique, 1], scopes[clique, axis])
        if not fits:
            return MAX_ENTRIES + 1, tree
        if layout[clique, WIDTH] > 1:
            layout[clique, SIBLING] = layout[scopes[clique, 1], CHILD]
            layout[scopes[clique, 1], CHILD] = clique
        layout[clique + 1, TABLE] = layout[clique, TABLE] + entries
        layout[clique + 1, MESSAGE] = layout[clique, MESSAGE] + entries // sizes[node]
        layout[count, RUN] = max(layout[count, RUN], layout[clique, RUN] + entries // layout[clique, RUN])
    return layout[count, TABLE], tree


@inner_kernel
def align(index: Index, tree: Tree, state: NDArray, clique: int, source: int, offsets: NDArray) -> int:
    """Line a clique up with the table of node ``source``, or with the message of clique ``-1 - source``.

    Entry ``j * run + i`` of the clique then meets entry ``start + offsets[run + j] + offsets[i]`` of the
    tables or messages, where ``start`` is returned. Two short lists thus do the work of one long one.
    """
    sizes, families, strides, starts, _, _ = index
    unknown, scopes, layout, _ = tree
    run, child = layout[clique, RUN], -1 - source
    if source >= 0:
        start, shared = starts[source], 0
        for k in range(families.shape[1]):
            if families[source, k] >= 0 and state[families[source, k]] >= 0:
                start += strides[source, k] * state[families[source, k]]
    else:
        start, shared = layout[child, MESSAGE], layout[child, WIDTH] - 1
    offsets[0] = offsets[run] = 0
    begin, filled, stride = 0, 1, 1
    for axis in range(layout[clique, WIDTH] - 1, -1, -1):
        node, step = unknown[scopes[clique, axis]], 0
        if source >= 0:
            for k in range(families.shape[1]):
                if families[source, k] == node:
                    step = strides[source, k]
        elif shared > 0 and scopes[child, shared] == scopes[clique, axis]:
            step = stride
            stride *= sizes[node]
            shared -= 1
        for i in range(begin, begin + filled * (sizes[node] - 1)):
            offsets[np.uint64(i + filled)] = offsets[np.uint64(i)] + step
        filled *= sizes[node]
        if axis == layout[clique, SPLIT]:
            begin, filled = run, 1
    return start
