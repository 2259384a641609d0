"""The kernel that reduces a table of codes to what its likelihood depends on.

A row's probability is a product: one cell of each family that is wholly observed, and one sum for each
connected component of missing nodes. A component depends only on the values of its Markov blanket, so the
same few recur in many rows. A hash table finds them, and each is summed once.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.junction_tree.families import (
    BARREN,
    MISSING,
    FamilyIndex,
    count_known,
    index_families,
    read_row,
)

# The columns of ``components``. The (node, code) pairs of one lie in ``cells`` from START to END: first its
# missing nodes, then from BORDER its Markov blanket. ROWS counts the rows that have it.
START, BORDER, END, ROWS = range(4)

_HASH_PRIME = 2**31 - 1


@inner_kernel
def _mark_barren(families: NDArray, state: NDArray, stack: NDArray) -> None:
    """Mark the missing nodes that have no observed descendant."""
    depth = 0
    for node in range(len(state)):
        if state[node] == MISSING:
            state[node] = BARREN
        else:
            stack[depth] = node
            depth += 1
    while depth:
        depth -= 1
        node = stack[depth]
        for k in range(families.shape[1]):
            if families[node, k] >= 0 and state[families[node, k]] == BARREN:
                state[families[node, k]] = MISSING
                stack[depth] = families[node, k]
                depth += 1


@inner_kernel
def _explore(index: FamilyIndex, state: NDArray, seed: int, seen: NDArray, stamp: int, found: NDArray) -> int:
    """List the component around ``seed`` and its blanket in ``found``, stamp them as seen, and count them."""
    families, first, holders = index.families, index.first, index.holders
    found[0], seen[seed] = seed, stamp
    done, count = 0, 1
    while done < count:
        node = found[done]
        done += 1
        if state[node] != MISSING:
            continue
        for link in range(first[node], first[node + 1]):
            holder = holders[link]
            for k in range(families.shape[1]):
                member = holder if state[holder] == BARREN else families[holder, k]
                if member >= 0 and seen[member] != stamp:
                    found[count], seen[member] = member, stamp
                    count += 1
    return count


@inner_kernel
def _same(cells: NDArray, one: int, other: int, count: int) -> bool:
    same = True
    for k in range(count):
        same &= cells[one + k, 0] == cells[other + k, 0] and cells[one + k, 1] == cells[other + k, 1]
    return same


@kernel
def _resized(array: NDArray, rows: int) -> NDArray:
    copy = np.zeros((rows, array.shape[1]), np.int64)
    for i in range(min(rows, len(array))):
        for j in range(array.shape[1]):
            copy[i, j] = array[i, j]
    return copy


@kernel
def find_components(
    codes: NDArray, families: NDArray, sizes: NDArray, order: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The counts of wholly observed families; ``cells``; the distinct components; (row, component) links."""
    index = index_families(families, sizes)
    nodes, missing = len(sizes), 0
    if codes.shape[1] != nodes:
        raise ValueError("The data must have one column for each node of the network.")
    for row in range(len(codes)):
        for node in range(nodes):
            if not MISSING <= codes[row, node] < sizes[node]:
                raise ValueError("The data holds a code that is neither a state of its node nor -1.")
            missing += codes[row, node] == MISSING
    counts = np.zeros(index.starts[nodes])
    cells, components = np.zeros((nodes, 2), np.int64), np.zeros((1, 4), np.int64)
    links, slots = np.zeros((missing, 2), np.int64), np.zeros(2 * missing + 1, np.int64)
    state, seen, found = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    used = distinct = linked = np.int64(0)
    for row in range(len(codes)):
        read_row(codes, row, sizes, state)
        count_known(index, state, 1.0, counts)
        if missing == 0:
            continue
        _mark_barren(families, state, found)
        earlier = linked
        for place in range(len(order)):
            if state[order[place]] != MISSING or seen[order[place]] > earlier:
                continue
            count = _explore(index, state, order[place], seen, linked + 1, found)
            if used + count > len(cells):
                cells = _resized(cells, 2 * (used + count))
            end, digest = used, 0
            for node in order[place:]:
                if state[node] == MISSING and seen[node] == linked + 1:
                    cells[end, 0], cells[end, 1] = node, MISSING
                    end += 1
            border = end
            for node in found[:count]:
                digest = (digest * 1_000_003 + node * 16_411 + state[node] + 2) % _HASH_PRIME
                if state[node] != MISSING:
                    cells[end, 0], cells[end, 1] = node, state[node]
                    end += 1
            slot = digest * 48_271 % _HASH_PRIME % len(slots)
            while slots[slot]:
                other = components[slots[slot] - 1]
                if other[END] - other[START] == count and _same(cells, other[START], used, count):
                    break
                slot = (slot + 1) % len(slots)
            if slots[slot] == 0:
                if distinct == len(components):
                    components = _resized(components, 2 * distinct)
                new = components[distinct]
                new[START], new[BORDER], new[END] = used, border, end
                distinct += 1
                slots[slot], used = distinct, end
            components[slots[slot] - 1, ROWS] += 1
            links[linked, 0], links[linked, 1] = row, slots[slot] - 1
            linked += 1
    return counts, _resized(cells, used), _resized(components, distinct), _resized(links, linked)
