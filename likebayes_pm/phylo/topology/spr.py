"""Cutting off a subtree and attaching it elsewhere, with Fitch's parsimony as a cheap guide to where.

Places 0 and 1 are the branch that the subtree leaves, seen from either side. Every other place is a branch
of the remaining tree, reached from an earlier place. A place at depth 1 makes a nearest-neighbour interchange.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.topology.half_edges import (
    Messages,
    behind,
    carry,
    refresh,
    set_length,
    sources,
    spare,
    spoil,
    turn,
)

FAR, VIA, BESIDE, SIDE, DEPTH, COST, PATH = range(7)


class Guide(NamedTuple):
    """State sets as bits, 64 sites to a word, and the places found by the last `survey`."""

    states: int
    words: int
    sets: NDArray
    """For each end and then each place, the words of each state in turn."""
    places: NDArray
    """By place: the end whose message comes from beyond it, the place before it, the third end at the node
    between them, whether it descends from place 0 or 1, its depth, and its cost in substitutions."""
    ready: NDArray
    """Whether the ends' sets are those of the present topology."""


@inner_kernel
def _fitch(sets: NDArray, states: int, words: int, out: int, a: int, b: int) -> None:
    area = states * words
    for w in range(words):
        common = 0
        for i in range(w, area, words):
            common |= element(sets, a * area + i) & element(sets, b * area + i)
        for i in range(w, area, words):
            x, y = element(sets, a * area + i), element(sets, b * area + i)
            sets[np.uint64(out * area + i)] = (x & y) | (~common & (x | y))


@inner_kernel
def _cost(sets: NDArray, states: int, words: int, a: int, b: int, subtree: int) -> int:
    """The substitutions added by attaching ``subtree`` between ``a`` and ``b``."""
    area, total = states * words, 0
    for w in range(words):
        common = in_both = in_either = 0
        for i in range(w, area, words):
            x, y, z = (
                element(sets, a * area + i),
                element(sets, b * area + i),
                element(sets, subtree * area + i),
            )
            common, in_both, in_either = common | (x & y), in_both | (x & y & z), in_either | ((x | y) & z)
        missed = ~(in_both | (~common & in_either))
        while missed:
            missed, total = missed & (missed - 1), total + 1
    return total


@inner_kernel
def _all_sets(taxa: int, back: NDArray, g: Guide, order: NDArray) -> None:
    order[0], count, done = back[0], 1, 0
    while done < count:
        for end in sources(taxa, back, element(order, done)):
            if end >= taxa:
                order[count], count = end, count + 1
        done += 1
    for i in range(3 * count):
        end = element(order, count - 1 - i if i < count else (i - count) // 2)
        for _ in range(0 if i < count else 1 + (i - count) % 2):
            end = turn(taxa, end)
        a, b = sources(taxa, back, end)
        _fitch(g.sets, g.states, g.words, end, a, b)
    g.ready[0] = True


@inner_kernel
def survey(m: Messages, g: Guide, subtree: int, radius: int, costs: bool) -> int:
    """List the places within ``radius`` for the subtree behind an end, nearest first; return their number."""
    places, near = g.places, len(m.back)
    if costs and not g.ready[0]:
        _all_sets(m.taxa, m.back, g, m.stack)
    ends = sources(m.taxa, m.back, element(m.back, subtree))
    for side in range(2):
        places[side, FAR], places[side, SIDE], places[side, DEPTH] = ends[side], side, 0
    count, k = 2, 0
    while k < count:
        far = places[k, FAR]
        if costs:
            beside = ends[1 - k] if k < 2 else places[k, BESIDE]
            _fitch(g.sets, g.states, g.words, near + k, beside if k < 2 else near + places[k, VIA], beside)
            places[k, COST] = _cost(g.sets, g.states, g.words, near + k, far, subtree)
        if far >= m.taxa and places[k, DEPTH] < radius:
            onward = sources(m.taxa, m.back, far)
            for i in range(2):
                places[count, FAR], places[count, BESIDE], places[count, VIA] = onward[i], onward[1 - i], k
                places[count, SIDE], places[count, DEPTH] = places[k, SIDE], places[k, DEPTH] + 1
                count += 1
        k += 1
    return count


@kernel(inline="always")
def landmarks(places: NDArray, place: int) -> tuple[int, int, int]:
    """The ends left behind by a move to ``place``, on the side away from it and towards it; and its far end."""
    side = places[place, SIDE]
    return places[1 - side, FAR], places[side, FAR], places[place, FAR]


@inner_kernel
def approach(m: Messages, g: Guide, place: int, closed: float) -> tuple[int, int]:
    """The two slots that meet at the near end of ``place``, if the gap is ``closed`` with this length."""
    places, depth = g.places, g.places[place, DEPTH]
    message = landmarks(places, place)[0]
    for step in range(depth - 1, -1, -1):
        places[step, PATH], place = place, places[place, VIA]
    if closed == m.lengths[m.branch[message]]:
        refresh(m, message)
    else:
        set_length(m, 2 * m.taxa - 3, closed)
        carry(m, spare(m.taxa, 6), behind(m, message), 2 * m.taxa - 3, True)
        message = spare(m.taxa, 6)
    beside = 0
    for step in range(depth):
        beside = places[places[step, PATH], BESIDE]
        refresh(m, beside)
        if step < depth - 1:
            out = spare(m.taxa, 5 + step % 2)
            carry(m, out, (message, beside), element(m.branch, places[places[step, PATH], FAR]), True)
            message = out
    return message, beside


@inner_kernel
def regraft(m: Messages, g: Guide, subtree: int, place: int, lengths: tuple) -> None:
    """Move a subtree, and with it the branch that led towards ``place``, which becomes the near part of it.

    ``lengths`` are those of the closed gap, the near and far parts of the place, and the subtree's own stem.
    """
    away, towards, far = landmarks(g.places, place)
    near, first, second = element(m.back, far), element(m.back, towards), element(m.back, away)
    links = (
        (away, towards, element(m.branch, away)),
        (first, near, element(m.branch, towards)),
        (second, far, element(m.branch, far)),
        (subtree, element(m.back, subtree), element(m.branch, subtree)),
    )
    for i in range(4):
        a, b, branch = links[i]
        m.back[a], m.back[b], m.branch[a], m.branch[b] = b, a, branch, branch
        set_length(m, branch, lengths[i])
    for i in range(4):
        spoil(m, links[i][0])
    g.ready[0] = False
