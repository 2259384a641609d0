"""The kernel that reduces a table of codes to what its likelihood depends on.

A row's probability is a product: one cell of each family that is wholly observed, and one sum for each gap,
which is a connected group of missing nodes. A gap depends only on the values around it, so the same few gaps
recur in many rows and each is summed once.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.networks.junction_tree.families import ABSENT, MISSING, Index, count_known, index_families

# The columns of ``gaps``: where a gap's (node, code) pairs lie in ``cells``, missing nodes first.
START, BORDER, END, ROWS = range(4)


@inner_kernel
def _mark_absent(families: NDArray, state: NDArray, stack: NDArray) -> None:
    height = 0
    for node in range(len(state)):
        if state[node] == MISSING:
            state[node] = ABSENT
        else:
            stack[height] = node
            height += 1
    while height:
        height -= 1
        node = stack[height]
        for k in range(families.shape[1]):
            if families[node, k] >= 0 and state[families[node, k]] == ABSENT:
                state[families[node, k]] = MISSING
                stack[height] = families[node, k]
                height += 1


@inner_kernel
def _explore(index: Index, state: NDArray, seed: int, seen: NDArray, stamp: int, found: NDArray) -> int:
    """List the gap around ``seed`` and its border in ``found``, stamp them as seen, and count them."""
    _, families, _, _, first, holders = index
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
                member = holder if state[holder] == ABSENT else families[holder, k]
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
def find_gaps(
    codes: NDArray, families: NDArray, sizes: NDArray, order: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The counts of wholly observed families; the cells and the list of distinct gaps; (row, gap) links."""
    index = index_families(families, sizes)
    nodes, missing = len(sizes), 0
    if codes.shape[1] != nodes:
        raise ValueError("The data must have one column for each node of the network.")
    for row in range(len(codes)):
        for node in range(nodes):
            if not MISSING <= codes[row, node] < sizes[node]:
                raise ValueError("The data holds a code that is neither a state of its node nor -1.")
            missing += codes[row, node] == MISSING
    counts = np.zeros(index[3][nodes])
    cells, gaps = np.zeros((nodes, 2), np.int64), np.zeros((1, 4), np.int64)
    links, slots = np.zeros((missing, 2), np.int64), np.zeros(2 * missing + 1, np.int64)
    state, seen, found = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    used = distinct = linked = np.int64(0)
    for row in range(len(codes)):
        for node in range(nodes):
            state[node] = codes[row, node] if sizes[node] > 1 else 0
        count_known(index, state, 1.0, counts)
        if missing == 0:
            continue
        _mark_absent(families, state, found)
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
                digest = (digest * 1_000_003 + node * 16_411 + state[node] + 2) % 2_147_483_647
                if state[node] != MISSING:
                    cells[end, 0], cells[end, 1] = node, state[node]
                    end += 1
            slot = digest * 48_271 % 2_147_483_647 % len(slots)
            while slots[slot]:
                gap = slots[slot] - 1
                if gaps[gap, END] - gaps[gap, START] == count and _same(cells, gaps[gap, START], used, count):
                    break
                slot = (slot + 1) % len(slots)
            if slots[slot] == 0:
                if distinct == len(gaps):
                    gaps = _resized(gaps, 2 * distinct)
                gaps[distinct, START], gaps[distinct, BORDER], gaps[distinct, END] = used, border, end
                distinct += 1
                slots[slot], used = distinct, end
            gaps[slots[slot] - 1, ROWS] += 1
            links[linked, 0], links[linked, 1] = row, slots[slot] - 1
            linked += 1
    return counts, _resized(cells, used), _resized(gaps, distinct), _resized(links, linked)
