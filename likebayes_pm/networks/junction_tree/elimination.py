"""The elimination order, which triangulates the moral graph and decides the size of the junction tree.

Sets of nodes are bit masks, since the greedy heuristics must be quick enough to run for each network.
"""

import heapq
import math
import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_MAX_NEIGHBOURS = 40  # a node with more is not worth weighing, as its clique could never be stored
_ENTRIES_WORTH_A_TRY = 50_000
_MAX_TRIES = 12
_HOPELESS_ENTRIES = 2**33  # no further try would bring such a tree within the limit


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def moral_neighbours(families: NDArray, unknown: Iterable[int]) -> dict[int, int]:
    """For each unknown node, a bit mask of the others that share a family with it."""
    neighbours = dict.fromkeys(map(int, unknown), 0)
    for family in families.tolist():
        members = [node for node in family if node in neighbours]
        mask = sum(1 << node for node in members)
        for node in members:
            neighbours[node] |= mask ^ (1 << node)
    return neighbours


def _eliminate(neighbours: dict[int, int], node: int) -> int:
    """Remove a node and join its neighbours; return those that gained an edge."""
    around, joined = neighbours.pop(node), 0
    for other in _members(around):
        wanted = around ^ (1 << other)
        if wanted & ~neighbours[other]:
            joined |= 1 << other
        neighbours[other] = (neighbours[other] | wanted) ^ (1 << node)
    return joined


def clique_sizes(neighbours: dict[int, int], sizes: Sequence[int], order: Iterable[int]) -> list[tuple]:
    """The number of entries and of nodes in each clique that ``order`` makes."""
    order = list(order)
    rank = {node: place for place, node in enumerate(order)}
    neighbours, done, found = dict(neighbours), 0, []
    for node in order:
        done |= 1 << node
        around = neighbours[node] & ~done
        members = list(_members(around))
        found.append((sizes[node] * math.prod(sizes[other] for other in members), len(members) + 1))
        if members:
            neighbours[min(members, key=rank.__getitem__)] |= around
        if len(members) > 4 * _MAX_NEIGHBOURS:
            break
    return found


def _greedy(
    neighbours: dict[int, int], sizes: Sequence[int], last: set[int], min_fill: bool, rng: random.Random
) -> list[int]:
    neighbours, bits = dict(neighbours), [math.log2(size) for size in sizes]

    def cost(node: int) -> tuple[bool, float, float]:
        around = neighbours[node]
        if around.bit_count() > _MAX_NEIGHBOURS:
            return node in last, math.inf, around.bit_count()
        members = list(_members(around))
        weight = bits[node] + sum(bits[other] for other in members)
        fill = sum((around & ~neighbours[other]).bit_count() - 1 for other in members)
        noise = rng.random()
        if min_fill:
            return node in last, fill, noise
        return node in last, weight if fill else 0.0, fill + noise

    costs = {node: cost(node) for node in neighbours}
    heap = sorted((value, node) for node, value in costs.items())
    order = []
    while heap:
        value, node = heapq.heappop(heap)
        if costs.get(node) != value:
            continue
        if value[1] == math.inf:
            break
        order.append(node)
        del costs[node]
        changed, once = neighbours[node], 0
        for other in _members(_eliminate(neighbours, node)):
            changed |= once & neighbours[other]  # only a node beside both ends of a new edge is affected
            once |= neighbours[other]
        for other in _members(changed):
            costs[other] = cost(other)
            heapq.heappush(heap, (costs[other], other))
    return order + sorted(costs, key=costs.__getitem__)


def elimination_order(
    families: NDArray, sizes: NDArray, unknown: Iterable[int], last: Iterable[int] = ()
) -> NDArray:
    """An order of the ``unknown`` nodes that ends with ``last`` and keeps the cliques small.

    The greedy min-fill (fewest new edges) and min-weight (smallest clique) heuristics are tried with random
    tie-breaks, for as long as the tree is large enough to repay the search and small enough to be feasible.
    """
    neighbours, counts, rng = moral_neighbours(families, unknown), sizes.tolist(), random.Random(0)
    best, fewest = [], math.inf
    for attempt in range(_MAX_TRIES):
        order = _greedy(neighbours, counts, set(last), min_fill=attempt % 4 != 1, rng=rng)
        entries = sum(size for size, _ in clique_sizes(neighbours, counts, order))
        if entries < fewest:
            best, fewest = order, entries
        if fewest < _ENTRIES_WORTH_A_TRY * (attempt + 1) or (attempt > 0 and fewest > _HOPELESS_ENTRIES):
            break
    return np.array(best, dtype=np.int64)
