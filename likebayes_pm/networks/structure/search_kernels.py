"""Kernels for hill climbing, tabu search and simulated annealing, which change one edge at a time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.networks.structure.score_kernels import K2, ScoreData, score_set

TOLERANCE = 1e-6
"""Scores closer than this are ties: equivalent graphs differ by rounding alone."""


class SearchState(NamedTuple):
    """The constraints and the score cache of a search. Graphs and ``movable`` are child by parent."""

    movable: NDArray
    """Whether an edge is neither required nor forbidden."""
    max_parents: int
    log_edge_odds: float
    keys: NDArray
    """Zobrist hashing: a random 63-bit key for each node. A set's key is their exclusive or."""
    cached_keys: NDArray
    cached_scores: NDArray


@kernel
def _cached(data: ScoreData, search: SearchState, members: NDArray, pseudocount: int) -> float:
    key = pseudocount
    for member in members:
        key ^= search.keys[member]
    slot = key & (len(search.cached_keys) - 1)
    if search.cached_keys[slot] != key:
        search.cached_keys[slot] = key
        search.cached_scores[slot] = score_set(data, members, float(pseudocount))
    return search.cached_scores[slot]


@kernel
def family_score(data: ScoreData, search: SearchState, graph: NDArray, child: int, toggled: int) -> float:
    """The score and log prior of ``child`` were its edge from ``toggled`` added or deleted; itself means none."""
    if toggled != child and not search.movable[child, toggled]:
        return -np.inf
    members, count = np.empty(len(graph), np.int64), 0
    for parent in range(len(graph)):
        if parent != child and graph[child, parent] != (parent == toggled):
            members[count] = parent
            count += 1
    if count > search.max_parents:
        return -np.inf
    members[count] = child
    margin = _cached(data, search, members[:count], data.sizes[child] if data.kind == K2 else 1)
    return _cached(data, search, members[: count + 1], np.int64(1)) - margin + count * search.log_edge_odds


@kernel
def far_ancestors(graph: NDArray) -> NDArray:
    """Whether a path of two or more edges leads to each node (row) from each other (column)."""
    nodes = len(graph)
    far, waiting = np.zeros((nodes, nodes), np.bool_), np.zeros(nodes, np.int64)
    ready, count = np.zeros(nodes, np.int64), 0
    for child in range(nodes):
        for parent in range(nodes):
            waiting[child] += graph[child, parent]
        if waiting[child] == 0:
            ready[count] = child
            count += 1
    for place in range(nodes):
        parent = ready[place]
        for child in range(nodes):
            if graph[child, parent]:
                for other in range(nodes):
                    far[child, other] |= far[parent, other] | graph[parent, other]
                waiting[child] -= 1
                if waiting[child] == 0:
                    ready[count] = child
                    count += 1
    return far


@inner_kernel
def _toggle(graph: NDArray, child: int, parent: int, reverse: bool) -> None:
    graph[child, parent] = not graph[child, parent]
    graph[parent, child] = reverse


@inner_kernel(forceinline=True)
def _edge_key(keys: NDArray, child: int, parent: int) -> int:
    """A hash of one directed edge. The tabu list knows a graph by the exclusive or of the edges changed."""
    return keys[child] * (keys[parent] >> 7 | 1)


@kernel
def hill_climb(
    data: ScoreData,
    search: SearchState,
    graph: NDArray,
    scores: NDArray,
    stale: NDArray,
    tabu: int,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Take the best move until none helps; with ``tabu``, go on for that many moves past the best graph.

    ``scores[child, toggled]`` holds `family_score`, except in the ``stale`` rows. A tabu search may not
    return to any of its last ``tabu`` graphs. Returns the best graph and its ``scores``.
    """
    nodes = len(graph)
    best_graph, best_scores, best = graph, scores, -np.inf
    recent, key, steps, idle = np.zeros(tabu + 1, np.int64), 0, 0, 0
    while True:
        total = 0.0
        for child in range(nodes):
            if stale[child]:
                check_signals()
                for toggled in range(nodes):
                    scores[child, toggled] = family_score(data, search, graph, child, toggled)
                stale[child] = False
            total += scores[child, child]
        improved = total > best + TOLERANCE
        best, idle = (total, 0) if improved else (best, idle + 1)
        far = far_ancestors(graph)
        gain, ties, move = -np.inf, 0, (0, 0, False, 0)
        for child in range(nodes):
            for parent in range(nodes):
                change = scores[child, parent] - scores[child, child]
                if parent == child or graph[parent, child] or far[parent, child]:
                    continue
                reversible = graph[child, parent] and not far[child, parent]
                for way in range(2 if reversible else 1):  # add or delete the edge, then reverse it
                    if way == 1:
                        change += scores[parent, child] - scores[parent, parent]
                    if not change > gain - TOLERANCE:
                        continue
                    after = key ^ _edge_key(search.keys, child, parent)
                    if way == 1:
                        after ^= _edge_key(search.keys, parent, child)
                    allowed = True
                    for earlier in recent:
                        allowed &= earlier != after
                    if allowed:
                        gain, ties = (change, 1) if change > gain + TOLERANCE else (gain, ties + 1)
                        if ties == 1 or rng.random() * ties < 1:
                            move = child, parent, way == 1, after
        if improved and not gain > 3 * TOLERANCE:
            best_graph, best_scores = graph.copy(), scores.copy()
        if ties == 0 or (idle >= tabu and not total + gain > best + 3 * TOLERANCE):
            return best_graph, best_scores
        child, parent, reverse, key = move
        _toggle(graph, child, parent, reverse)
        stale[child], stale[parent] = True, reverse
        steps += 1
        recent[steps % len(recent)] = key


@kernel
def anneal(
    data: ScoreData,
    search: SearchState,
    graph: NDArray,
    temperatures: NDArray,
    moves: int,
    rng: np.random.Generator,
) -> None:
    """Propose ``moves`` random moves at each temperature, and accept each by the rule of Metropolis.

    Additions are never judged above a temperature of 1: heat enough to undo a strong edge would otherwise
    fill the graph with useless ones.
    """
    nodes = len(graph)
    scores, far = np.empty(nodes), far_ancestors(graph)
    for child in range(nodes):
        scores[child] = family_score(data, search, graph, child, child)
    for temperature in temperatures:
        for _ in range(moves):
            check_signals()
            child, parent = int(rng.random() * nodes), int(rng.random() * nodes)
            reverse = graph[parent, child]
            if child == parent or far[parent, child]:
                continue
            first = family_score(data, search, graph, child, parent)
            second = family_score(data, search, graph, parent, child) if reverse else scores[parent]
            effective = temperature if reverse or graph[child, parent] else min(temperature, 1.0)
            if first - scores[child] + second - scores[parent] > effective * math.log(rng.random()):
                _toggle(graph, child, parent, np.bool_(False))
                scores[child], scores[parent] = first, second
                far = far_ancestors(graph)
