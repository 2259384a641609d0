"""Kernels that build a junction tree over the unknown nodes, and align other tables with its cliques.

This is variable elimination. Eliminating the unknown nodes in turn gives each a clique: itself, then its
neighbours that are still to be eliminated, which are its separator. Its parent in the tree is the clique of
the first of those. Known nodes are sliced out of the tables, so evidence makes the tree smaller, and a tree
is cheap enough to build for every query.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.junction_tree.families import BARREN, FamilyIndex

MAX_ENTRIES = 2**27
"""The most entries that all the cliques of one tree may have together: 1 GiB, and half that for messages."""

FIRST_CLIQUE = -3
"""While a tree is in use, the node of clique c has the state ``FIRST_CLIQUE - c``."""

WIDTH, TABLE, MESSAGE, FACTOR, CHILD, SIBLING, SPLIT, RUN = range(8)
_MAX_WIDTH = 28  # a wider clique exceeds MAX_ENTRIES, as every unknown node has at least two states
_MIN_RUN = 64


class JunctionTree(NamedTuple):
    unknown: NDArray
    """The node that each clique eliminates."""
    scopes: NDArray
    """(clique, member): the members of each clique, as places in ``unknown``."""
    cliques: NDArray
    """(clique + 1, column), with these columns:

    - `WIDTH`: the number of members.
    - `TABLE`, `MESSAGE`, `FACTOR`: where its potential, message and ``factors`` start. The next row ends them.
    - `CHILD`, `SIBLING`: its first child and its next sibling, or -1.
    - `SPLIT`, `RUN`: the axes from `SPLIT` on have `RUN` entries, which `align` treats as one inner loop.
    """
    factors: NDArray
    """The nodes whose probability tables are multiplied into each clique."""


@inner_kernel
def _insert(scopes: NDArray, cliques: NDArray, clique: int, member: int) -> bool:
    """Add a member to a sorted scope; False if there is no room."""
    width = cliques[clique, WIDTH]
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
    cliques[clique, WIDTH] = width + 1
    return True


@kernel
def build_junction_tree(index: FamilyIndex, unknown: NDArray, state: NDArray) -> tuple[int, JunctionTree]:
    """The number of entries and the tree for eliminating ``unknown`` in order. Marks them in ``state``.

    The tree is unfinished if that number exceeds `MAX_ENTRIES`.
    """
    sizes, families, first, holders = index.sizes, index.families, index.first, index.holders
    count, links = len(unknown), 0
    cliques = np.zeros((count + 1, 8), np.int64)
    for clique in range(count):
        state[unknown[clique]] = FIRST_CLIQUE - clique
        links += first[unknown[clique] + 1] - first[unknown[clique]]
        cliques[clique, CHILD] = -1
    scopes = np.zeros((count, min(count, _MAX_WIDTH)), np.int64)
    factors = np.zeros(links, np.int64)
    tree = JunctionTree(unknown, scopes, cliques, factors)
    for clique in range(count):
        node, fits = unknown[clique], True
        cliques[clique + 1, FACTOR] = cliques[clique, FACTOR]
        for link in range(first[node], first[node + 1]):
            holder = holders[link]
            assigned = state[holder] != BARREN
            for k in range(families.shape[1]):
                if families[holder, k] >= 0 and state[node] < state[families[holder, k]] <= FIRST_CLIQUE:
                    assigned = False  # an earlier clique has this table
            if assigned:
                factors[cliques[clique + 1, FACTOR]] = holder
                cliques[clique + 1, FACTOR] += 1
                for k in range(families.shape[1]):
                    if families[holder, k] >= 0 and state[families[holder, k]] <= FIRST_CLIQUE:
                        fits &= _insert(scopes, cliques, clique, FIRST_CLIQUE - state[families[holder, k]])
        entries = 1
        for axis in range(cliques[clique, WIDTH] - 1, -1, -1):
            grown = min(entries * sizes[unknown[scopes[clique, axis]]], MAX_ENTRIES + 1)
            if entries < _MIN_RUN:
                cliques[clique, SPLIT], cliques[clique, RUN] = axis, grown
            entries = grown
            if axis > 0:
                fits &= _insert(scopes, cliques, scopes[clique, 1], scopes[clique, axis])
        if not fits:
            return MAX_ENTRIES + 1, tree
        if cliques[clique, WIDTH] > 1:
            cliques[clique, SIBLING] = cliques[scopes[clique, 1], CHILD]
            cliques[scopes[clique, 1], CHILD] = clique
        cliques[clique + 1, TABLE] = cliques[clique, TABLE] + entries
        cliques[clique + 1, MESSAGE] = cliques[clique, MESSAGE] + entries // sizes[node]
        cliques[count, RUN] = max(cliques[count, RUN], cliques[clique, RUN] + entries // cliques[clique, RUN])
    return cliques[count, TABLE], tree


@inner_kernel
def align(
    index: FamilyIndex, tree: JunctionTree, state: NDArray, clique: int, source: int, offsets: NDArray
) -> int:
    """Line a clique up with the table of node ``source``, or with the message of clique ``-1 - source``.

    Entry ``j * run + i`` of the clique then meets entry ``start + offsets[run + j] + offsets[i]`` of the
    tables or messages, where ``start`` is returned. Two short lists thus do the work of one long one.
    """
    sizes, families, strides, starts = index.sizes, index.families, index.strides, index.starts
    unknown, scopes, cliques, _ = tree
    run, child = cliques[clique, RUN], -1 - source
    if source >= 0:
        start, shared = starts[source], 0
        for k in range(families.shape[1]):
            if families[source, k] >= 0 and state[families[source, k]] >= 0:
                start += strides[source, k] * state[families[source, k]]
    else:
        start, shared = cliques[child, MESSAGE], cliques[child, WIDTH] - 1
    offsets[0] = offsets[run] = 0
    begin, filled, stride = 0, 1, 1
    for axis in range(cliques[clique, WIDTH] - 1, -1, -1):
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
        if axis == cliques[clique, SPLIT]:
            begin, filled = run, 1
    return start
