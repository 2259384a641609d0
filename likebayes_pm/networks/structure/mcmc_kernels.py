"""Kernels for structure MCMC: Gibbs draws of a node's parents, the REV move, and parallel tempering.

A graph is one parent set for each node, taken from that node's candidates.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, inner_kernel, kernel

SWEEPS, STOP = range(2)  # the entries of ``progress``
_CHUNK = 128
_NEGLIGIBLE = -25.0  # a parent set whose log weight is this far below the best allowed one is never drawn
_MIN_WEIGHT = 1e-30  # a smaller float32 weight would only make slow subnormal sums
_GIBBS_SHARE = 1 / 3
_COLD_SWEEPS = 10  # the posterior itself has few sets worth weighing, so its sweeps are cheap


class Candidates(NamedTuple):
    """The parent sets of ``node`` are ``masks[first[node]:first[node + 1]]``, best first."""

    first: NDArray
    masks: NDArray
    scores: NDArray
    """Their log weights."""


type Tempered = tuple[float, NDArray]
"""An inverse temperature β, and each candidate's weight to the power β, over that of the first in its chunk."""


@inner_kernel
def _descendants(parents: NDArray, node: int) -> int:
    """The mask of ``node`` and all below it."""
    reached, before = 1 << node, 0
    while reached != before:
        before = reached
        for child in range(len(parents)):
            reached |= ((parents[child] & reached) != 0) << child
    return reached


@inner_kernel(fastmath=FAST)
def _chunk_weight(masks: NDArray, weights: NDArray, tested: int, needed: int) -> Any:
    total = np.float32(0)
    for k in range(len(masks)):
        weight = weights[k]
        total += weight if masks[k] & tested == needed else np.float32(0)
    return total


@inner_kernel
def _draw_parent_set(
    candidates: Candidates,
    node: int,
    banned: int,
    needed: int,
    tempered: Tempered,
    uniform: float,
    sums: NDArray,
) -> tuple[float, int]:
    """The log total weight of the parent sets with ``needed`` but not ``banned``, and a draw from them.

    Whole chunks are summed at once, as their weights are stored relative to their first set. ``sums`` is
    scratch space, with a row for each chunk: the total before it, its scale, its start and its end.
    """
    first, masks, scores = candidates
    beta, weights = tempered
    start, end, tested = first[node], first[node + 1], banned | needed
    while start < end and masks[start] & tested != needed:
        start += 1
    if start == end:
        return -np.inf, -1
    total, count, place = 0.0, 0, start
    while place < end and beta * (scores[place] - scores[start]) > _NEGLIGIBLE:
        head = place - (place - first[node]) % _CHUNK
        if beta * (scores[start] - scores[head]) > _NEGLIGIBLE:
            stop = min(head + _CHUNK, end)
            share = _chunk_weight(masks[place:stop], weights[place:stop], tested, needed)
        else:  # so far below the head that the stored weights may have underflowed
            head, stop, share = place, place + 1, np.float32(masks[place] & tested == needed)
        if share > 0:
            scale = math.exp(beta * (scores[head] - scores[start]))
            sums[count, 0], sums[count, 1], sums[count, 2], sums[count, 3] = total, scale, place, stop
            total += share * scale
            count += 1
        place = stop
    while sums[count - 1, 0] > uniform * total:
        count -= 1
    left, chosen = (uniform * total - sums[count - 1, 0]) / sums[count - 1, 1], start
    for place in range(int(sums[count - 1, 2]), int(sums[count - 1, 3])):
        if masks[place] & tested == needed:
            chosen, left = place, left - weights[place]
            if left < 0:
                break
    return beta * scores[start] + math.log(total), chosen


@inner_kernel
def _count_edges(parents: NDArray) -> int:
    count = 0
    for mask in parents:
        while mask:
            mask &= mask - 1
            count += 1
    return count


@inner_kernel
def _reverse_edge(
    candidates: Candidates,
    parents: NDArray,
    chosen: NDArray,
    tempered: Tempered,
    uniforms: NDArray,
    sums: NDArray,
) -> None:
    """The REV move of Grzegorczyk and Husmeier (2008): reverse an edge and redraw the parents of both ends.

    The proposal draws each new parent set by its weight, so the weights cancel from the Hastings ratio. What
    is left is the numbers of edges to pick from and the total weights drawn from, there and back.
    """
    masks, edges = candidates.masks, _count_edges(parents)
    if edges == 0:
        return
    skip, head, tail = int(uniforms[0] * edges), 0, -1
    while skip >= 0:
        head, tail = (head + 1, 0) if tail == len(parents) - 1 else (head, tail + 1)
        skip -= parents[head] >> tail & 1
    parents[head] = parents[tail] = 0
    below_head, below_tail, none = _descendants(parents, head), _descendants(parents, tail), np.int64(0)
    below = below_head | below_tail
    forward, for_tail = _draw_parent_set(candidates, tail, below_tail, 1 << head, tempered, uniforms[1], sums)
    if for_tail >= 0:
        forward_rest, for_head = _draw_parent_set(candidates, head, below, none, tempered, uniforms[2], sums)
        if for_head >= 0:
            back = _draw_parent_set(candidates, head, below_head, 1 << tail, tempered, 0.0, sums)[0]
            back += _draw_parent_set(candidates, tail, below, none, tempered, 0.0, sums)[0]
            parents[head], parents[tail] = masks[for_head], masks[for_tail]
            if uniforms[3] * _count_edges(parents) < edges * math.exp(forward + forward_rest - back):
                chosen[head], chosen[tail] = for_head, for_tail
    parents[head], parents[tail] = masks[chosen[head]], masks[chosen[tail]]


@kernel
def sample_graphs(
    candidates: Candidates,
    chosen: NDArray,
    betas: NDArray,
    draws: int,
    rng: np.random.Generator,
    progress: NDArray,
) -> tuple[NDArray, NDArray]:
    """Advance one replica for each inverse temperature in ``betas``, and record the first after each sweep.

    ``chosen`` holds each replica's candidates. A sweep proposes one reversal for each node and redraws the
    parents of a third of the nodes; then alternate pairs of neighbouring replicas may swap graphs. Returns the
    recorded candidates and each pair's rate of rejected swaps.

    Another thread may read the count of sweeps in ``progress[SWEEPS]``, and set ``progress[STOP]`` to end them.
    """
    first, masks, scores = candidates
    replicas, nodes = chosen.shape
    recorded, rejected = np.zeros((draws, nodes), np.int64), np.zeros(replicas - 1)
    parents, totals = np.zeros(nodes, np.int64), np.zeros(replicas)
    uniforms, sums = np.zeros(4), np.empty((len(masks) // _CHUNK + 2 * _CHUNK, 4))
    weights = np.empty((replicas, len(masks)), np.float32)
    for replica in range(replicas):
        for node in range(nodes):
            for place in range(first[node], first[node + 1]):
                head = place - (place - first[node]) % _CHUNK
                weight = math.exp(betas[replica] * (scores[place] - scores[head]))
                weights[replica, place] = weight if weight > _MIN_WEIGHT else 0.0
    for sweep in range(draws):
        if progress[STOP]:
            break
        progress[SWEEPS] += 1
        for replica in range(replicas):
            own, tempered = chosen[replica], (betas[replica], weights[replica])
            for node in range(nodes):
                parents[node] = masks[own[node]]
            for _ in range(nodes * (_COLD_SWEEPS if replica == 0 else 1)):
                if rng.random() < _GIBBS_SHARE:
                    node = int(rng.random() * nodes)
                    below = _descendants(parents, node)
                    own[node] = _draw_parent_set(
                        candidates, node, below, np.int64(0), tempered, rng.random(), sums
                    )[1]
                    parents[node] = masks[own[node]]
                for k in range(4):
                    uniforms[k] = rng.random()
                _reverse_edge(candidates, parents, own, tempered, uniforms, sums)
            totals[replica] = 0.0
            for node in range(nodes):
                totals[replica] += scores[own[node]]
        for replica in range(replicas - 1):
            accept = math.exp(
                min(0.0, (betas[replica] - betas[replica + 1]) * (totals[replica + 1] - totals[replica]))
            )
            rejected[replica] += (1 - accept) / draws
            if replica % 2 == sweep % 2 and rng.random() < accept:
                colder, hotter = chosen[replica], chosen[replica + 1]
                for node in range(nodes):
                    colder[node], hotter[node] = hotter[node], colder[node]
        for node in range(nodes):
            recorded[sweep, node] = chosen[0, node]
    return recorded, rejected
