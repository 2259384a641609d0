"""Subtree pruning and regrafting (SPR), with Fitch's parsimony as a cheap guide to where.

A *target* is a branch onto which the pruned subtree could be regrafted. Targets 0 and 1 are the branch that it
leaves, seen from either side, and every other target is reached from an earlier one. An SPR to a target at
depth 1 is a nearest-neighbour interchange (NNI).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.topology.half_edges import (
    LinkedTree,
    child_slots,
    connect,
    invalidate,
    list_internal_nodes,
    next_edge,
    propagate,
    set_length,
    spare_branch,
    spare_slot,
    update_slot,
    updated_children,
)

# The columns of a target.
FAR = 0  # the half-edge at its far end
VIA = 1  # the target before it
BESIDE = 2  # the slot of the third subtree at the node between those two
SIDE = 3  # whether it is reached from target 0 or 1
DEPTH = 4
COST = 5  # the substitutions that regrafting here adds
PATH = 6  # working space

VIOLATION = 2**32
"""The cost of a change in a character that stands for a split of a constraint tree."""


class Parsimony(NamedTuple):
    """Fitch's state sets as bits, 64 sites to a word, and the targets of the last `list_targets`."""

    states: int
    words: int
    sets: NDArray
    """For each half-edge and then each target, the words of each state in turn."""
    targets: NDArray
    valid: NDArray
    """One flag: whether the half-edges' sets are those of the present topology."""
    constrained: int = 0
    """How many of the words, the first, hold the characters of a constraint tree."""


@inner_kernel
def _fitch(sets: NDArray, states: int, words: int, out: int, pair: tuple[int, int]) -> None:
    """Set ``out`` to the intersection of a ``pair`` of sets or, where that is empty, their union."""
    (a, b), area = pair, states * words
    for w in range(words):
        common = 0
        for i in range(w, area, words):
            common |= element(sets, a * area + i) & element(sets, b * area + i)
        for i in range(w, area, words):
            x, y = element(sets, a * area + i), element(sets, b * area + i)
            sets[np.uint64(out * area + i)] = (x & y) | (~common & (x | y))


@inner_kernel
def _cost(parsimony: Parsimony, a: int, b: int, subtree: int) -> int:
    """The substitutions added by attaching ``subtree`` between ``a`` and ``b``."""
    states, words, sets, _, _, constrained = parsimony
    area, total = states * words, 0
    for w in range(words):
        common = in_both = in_either = 0
        for i in range(w, area, words):
            x, y = element(sets, a * area + i), element(sets, b * area + i)
            z = element(sets, subtree * area + i)
            common, in_both, in_either = common | (x & y), in_both | (x & y & z), in_either | ((x | y) & z)
        missed = ~(in_both | (~common & in_either))
        while missed:  # count its bits
            missed, total = missed & (missed - 1), total + 1
        if w == constrained - 1:
            total *= VIOLATION
    return total


@inner_kernel
def _all_sets(taxa: int, back: NDArray, parsimony: Parsimony, order: NDArray) -> None:
    """Compute the sets that point at the first tip, from the other tips inwards, and then the rest."""
    sets, states, words = parsimony.sets, parsimony.states, parsimony.words
    list_internal_nodes(taxa, back, order)
    for i in range(taxa - 3, -1, -1):
        edge = element(order, i)
        _fitch(sets, states, words, edge, child_slots(taxa, back, edge))
    for i in range(taxa - 2):
        edge = element(order, i)
        for _ in range(2):
            edge = next_edge(taxa, edge)
            _fitch(sets, states, words, edge, child_slots(taxa, back, edge))
    parsimony.valid[0] = True


@inner_kernel
def list_targets(tree: LinkedTree, parsimony: Parsimony, subtree: int, radius: int, with_costs: bool) -> int:
    """List the targets within ``radius`` for a half-edge's subtree, nearest first; return their number."""
    states, words, sets, targets, valid, _ = parsimony
    near = len(tree.back)  # the set at the near end of target k is number near + k
    if with_costs and not valid[0]:
        _all_sets(tree.taxa, tree.back, parsimony, tree.stack)
    neighbours = child_slots(tree.taxa, tree.back, element(tree.back, subtree))
    for side in range(2):
        targets[side, FAR], targets[side, SIDE], targets[side, DEPTH] = neighbours[side], side, 0
    count, k = 2, 0
    while k < count:
        far = targets[k, FAR]
        if with_costs:
            beside = neighbours[1 - k] if k < 2 else targets[k, BESIDE]
            before = beside if k < 2 else near + targets[k, VIA]
            _fitch(sets, states, words, near + k, (before, beside))
            targets[k, COST] = _cost(parsimony, near + k, far, subtree)
        if far >= tree.taxa and targets[k, DEPTH] < radius:
            onward = child_slots(tree.taxa, tree.back, far)
            for i in range(2):
                targets[count, FAR], targets[count, BESIDE], targets[count, VIA] = onward[i], onward[1 - i], k
                targets[count, SIDE], targets[count, DEPTH] = targets[k, SIDE], targets[k, DEPTH] + 1
                count += 1
        k += 1
    return count


@kernel(inline="always")
def spr_edges(targets: NDArray, target: int) -> tuple[int, int, int]:
    """The subtree's two neighbours, away from ``target`` and towards it, and the target's `FAR` half-edge."""
    side = targets[target, SIDE]
    return targets[1 - side, FAR], targets[side, FAR], targets[target, FAR]


@inner_kernel
def slots_at_target(tree: LinkedTree, parsimony: Parsimony, target: int, closed: float) -> tuple[int, int]:
    """The two slots that meet at the near end of ``target``, if the gap is ``closed`` with this length."""
    targets, depth = parsimony.targets, parsimony.targets[target, DEPTH]
    slot = spr_edges(targets, target)[0]
    for step in range(depth - 1, -1, -1):
        targets[step, PATH], target = target, targets[target, VIA]
    if closed == tree.lengths[tree.branch[slot]]:
        update_slot(tree, slot)
    else:
        gap, pair = spare_branch(tree.taxa, 0), updated_children(tree, slot)
        slot = spare_slot(tree.taxa, 6)
        set_length(tree, gap, closed)
        propagate(tree, slot, pair, gap, True)
    beside = 0
    for step in range(depth):
        target = targets[step, PATH]
        beside = targets[target, BESIDE]
        update_slot(tree, beside)
        if step < depth - 1:
            out = spare_slot(tree.taxa, 5 + step % 2)
            propagate(tree, out, (slot, beside), element(tree.branch, targets[target, FAR]), True)
            slot = out
    return slot, beside


@inner_kernel
def spr_links(tree: LinkedTree, targets: NDArray, subtree: int, target: int) -> tuple:
    """The four pairs of half-edges that `apply_spr` joins, each with the branch that it takes."""
    away, towards, far = spr_edges(targets, target)
    near, first, second = element(tree.back, far), element(tree.back, towards), element(tree.back, away)
    return (
        (away, towards, element(tree.branch, away)),
        (first, near, element(tree.branch, towards)),
        (second, far, element(tree.branch, far)),
        (subtree, element(tree.back, subtree), element(tree.branch, subtree)),
    )


@inner_kernel
def apply_spr(tree: LinkedTree, parsimony: Parsimony, subtree: int, target: int, lengths: tuple) -> None:
    """Move a subtree. The branch that led towards ``target`` moves too, and becomes the target's near part.

    ``lengths`` are those of the closed gap, the near and far parts of the target, and the subtree's own stem.
    """
    links = spr_links(tree, parsimony.targets, subtree, target)
    for i in range(4):
        a, b, branch = links[i]
        connect(tree, a, b, branch, lengths[i])
    for i in range(4):
        invalidate(tree, links[i][0])
    parsimony.valid[0] = False
