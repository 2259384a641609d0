"""Hill climbing over topologies by NNI and SPR moves, under parsimony and under likelihood.

``active`` marks the half-edges near a recent change. Only their branches are fitted and their subtrees moved.
All parts of the data have the same topology, which is read from the first.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.search.branch_newton import SHORTEST, Curves, best_length
from likebayes_pm.phylo.search.failed_moves import FailedMoves, has_failed, hash_clades, move_entry, note_try
from likebayes_pm.phylo.search.visited_trees import VisitedTrees, record_spr, record_tree
from likebayes_pm.phylo.topology.half_edges import (
    LinkedTree,
    child_slots,
    next_in_tour,
    propagate,
    set_length,
    spare_branch,
    spare_slot,
    updated_children,
)
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part, set_branch
from likebayes_pm.phylo.topology.spr import (
    COST,
    DEPTH,
    FAR,
    VIOLATION,
    Parsimony,
    apply_spr,
    list_targets,
    slots_at_target,
    spr_edges,
)

LENGTHS_ONLY, ANY_COST = -VIOLATION // 2, VIOLATION // 2
"""The least and the greatest slack of `climb_likelihood`. Even the greatest keeps to a constraint."""
MIN_MOVE_GAIN = 2e-3
"""The rise in log-likelihood that is worth a move."""

_HOPELESS = 12.0  # a target that is this much worse after one of its branches is fitted gets no more work
_CANDIDATES = 5  # the targets of one subtree whose likelihood is computed
_MAX_ROUNDS = 50
_MAX_SWEEPS, _MIN_SWEEP_GAIN = 3, 0.05  # for fitting the branch lengths in one round
_NNI_MERGE_CHANCE = 0.3  # that an NNI is tried as a longer SPR is, by merging the two branches that it leaves
_MIN_START_LENGTH = 1e-4
_TRIED = 2**60  # a cost that takes a target out of the running


@inner_kernel
def _activate(tree: LinkedTree, parsimony: Parsimony, active: NDArray, subtree: int) -> None:
    """Mark the half-edges near the node that holds ``subtree`` as worth another look."""
    for k in range(list_targets(tree, parsimony, subtree, 2, False)):
        far = parsimony.targets[k, FAR]
        active[far] = active[tree.back[far]] = True
    active[tree.back[subtree]] = active[subtree] = True
    if subtree >= tree.taxa:
        for child in child_slots(tree.taxa, tree.back, subtree):
            active[child] = active[tree.back[child]] = True


@inner_kernel
def _apply_spr(
    trees: PartitionedTree, parsimony: Parsimony, subtree: int, target: int, lengths: tuple
) -> None:
    for k in range(trees.count):
        apply_spr(part(trees, k), parsimony, subtree, target, lengths)


@inner_kernel
def _present_lengths(tree: LinkedTree, parsimony: Parsimony, subtree: int, target: int) -> tuple:
    """The lengths for `apply_spr` that leave each branch as it is."""
    away, towards, far = spr_edges(parsimony.targets, target)
    t, b = tree.lengths, tree.branch
    return t[b[away]], t[b[towards]], t[b[far]], t[b[subtree]]


@kernel(allocates=False)
def climb_parsimony(tree: LinkedTree, parsimony: Parsimony, rng: np.random.Generator) -> None:
    """Move subtrees to their cheapest targets, breaking ties at random, until that saves nothing."""
    targets, improved = parsimony.targets, True
    while improved:
        improved = False
        for subtree in range(len(tree.back)):
            check_signals()
            if tree.back[subtree] < tree.taxa:
                continue
            best, lowest = 0, np.inf
            for k in range(1, list_targets(tree, parsimony, subtree, tree.taxa, True)):
                cost = float(targets[k, COST])
                if cost < lowest:
                    cost += rng.random()
                if cost < lowest:
                    best, lowest = k, cost
            if best > 1:
                improved |= targets[best, COST] < targets[0, COST]
                apply_spr(tree, parsimony, subtree, best, _present_lengths(tree, parsimony, subtree, best))


@inner_kernel
def _allowed(parsimony: Parsimony, target: int) -> bool:
    """Whether a target keeps to the constraint. With one, the targets must have been listed with costs."""
    return (
        not parsimony.constrained or parsimony.targets[target, COST] - parsimony.targets[0, COST] <= ANY_COST
    )


@kernel(allocates=False)
def perturb(
    trees: PartitionedTree,
    parsimony: Parsimony,
    rng: np.random.Generator,
    active: NDArray,
    moves: int,
    local: bool,
) -> None:
    """Make random moves and mark them as active: short SPRs in one ``local`` neighbourhood, or NNIs anywhere."""
    tree, subtree = part(trees, 0), 0
    for move in range(moves):
        if move == 0 or not local:
            subtree = int(rng.random() * len(tree.back))
        if tree.back[subtree] < tree.taxa:
            subtree = element(tree.back, subtree)
        count = list_targets(tree, parsimony, subtree, 2 if local else 1, parsimony.constrained > 0)
        target = 2 + int(rng.random() * (count - 2))
        if count > 2 and _allowed(parsimony, target):
            away = spr_edges(parsimony.targets, target)[0]
            _apply_spr(trees, parsimony, subtree, target, _present_lengths(tree, parsimony, subtree, target))
            active[away] = active[tree.back[away]] = True
            _activate(tree, parsimony, active, subtree)
        nearby = int(rng.random() * list_targets(tree, parsimony, subtree, 3, False))
        subtree = parsimony.targets[nearby, FAR]
        if rng.random() < 0.5:
            subtree = element(tree.back, subtree)


@inner_kernel
def _updated_children(trees: PartitionedTree, edge: int) -> tuple[int, int]:
    pair = (0, 0)
    for k in range(trees.count):
        pair = updated_children(part(trees, k), edge)
    return pair


@inner_kernel
def _fit_branch(trees: PartitionedTree, curves: Curves, edge: int) -> float:
    """Give a branch its best length, and return the log-likelihood."""
    tree = part(trees, 0)
    one, other = _updated_children(trees, edge), _updated_children(trees, element(tree.back, edge))
    start = tree.lengths[tree.branch[edge]]
    length, log_lik = best_length(trees, curves, one, other, start)
    if length != start:
        set_branch(trees, edge, length)
    return log_lik


@inner_kernel
def _fit_branches(
    trees: PartitionedTree, curves: Curves, active: NDArray, edge: int, log_lik: float
) -> float:
    """Fit the active branches in turn, on tours that start from ``edge``."""
    tree = part(trees, 0)
    for _ in range(_MAX_SWEEPS):
        check_signals()
        before = log_lik
        for _ in range(len(tree.back)):
            edge = next_in_tour(tree, edge)
            if active[edge] and edge < tree.back[edge]:
                log_lik = _fit_branch(trees, curves, edge)
        if log_lik - before < _MIN_SWEEP_GAIN:
            break
    return log_lik


@inner_kernel
def _next_candidate(targets: NDArray, count: int, slack: int, rng: np.random.Generator) -> int:
    """The cheapest untried target within ``slack``, or 0. An NNI has a head start, and ties are random."""
    best, lowest = 0, np.inf
    for k in range(2, count):
        extra = targets[k, COST] - targets[0, COST]
        if extra > slack:
            continue
        cost = extra + rng.random()
        if targets[k, DEPTH] == 1:
            cost -= 1
        if cost < lowest:
            best, lowest = k, cost
    return best


@inner_kernel
def _try_spr(
    trees: PartitionedTree,
    parsimony: Parsimony,
    curves: Curves,
    visited: VisitedTrees,
    move: tuple[int, int, bool],
    bar: float,
) -> tuple:
    """The log-likelihood with the three branches at the new node fitted, and the lengths for `apply_spr`.

    A ``move`` is a subtree, its target, and whether to merge the two branches that it leaves and cut the target
    in half. It gives up once the log-likelihood is unlikely to pass ``bar``.
    """
    tree, (subtree, target, merge) = part(trees, 0), move
    closed, left_behind, beyond, stem = _present_lengths(tree, parsimony, subtree, target)
    near, near_pair, taxa = max(left_behind, _MIN_START_LENGTH), (0, 0), tree.taxa
    if merge:
        closed += left_behind
        near = beyond = max(beyond / 2, SHORTEST)
    for k in range(trees.count):
        near_pair = slots_at_target(part(trees, k), parsimony, target, closed)
    far = spr_edges(parsimony.targets, target)[2]
    pairs = (near_pair, _updated_children(trees, far), _updated_children(trees, subtree))
    starts, first, log_lik = (near, beyond, stem), spare_branch(taxa, 1), -np.inf
    for step in range(-2, 3):  # two steps set up the other branches, and then each of the three is fitted
        i = step % 3
        length = starts[i]
        if step >= 0:
            others = (spare_slot(taxa, 2 + (i + 1) % 3), spare_slot(taxa, 2 + (i + 2) % 3))
            length, log_lik = best_length(trees, curves, pairs[i], others, length)
            tree.lengths[first + i] = length
            if step == 2 or log_lik < bar - _HOPELESS * (2 - step) / 2:
                break
        for k in range(trees.count):
            own = part(trees, k)
            set_length(own, first + i, length)
            propagate(own, spare_slot(taxa, 2 + i), pairs[i], first + i, True)
    lengths = (closed, tree.lengths[first], tree.lengths[first + 1], tree.lengths[first + 2])
    if log_lik > visited.cutoff[0]:
        record_spr(visited, tree, curves.terms, parsimony.targets, subtree, target, lengths)
    return log_lik, lengths


@kernel(allocates=False)
def climb_likelihood(
    trees: PartitionedTree,
    parsimony: Parsimony,
    curves: Curves,
    visited: VisitedTrees,
    failed: FailedMoves,
    rng: np.random.Generator,
    active: NDArray,
    slack: int,
    min_gain: float,
) -> float:
    """Fit the branches and move the subtrees of the ``active`` half-edges, until none gains ``min_gain``.

    Only targets that cost at most ``slack`` more substitutions are tried. Returns the log-likelihood.
    """
    tree, targets, edge = part(trees, 0), parsimony.targets, 0
    log_lik = _fit_branch(trees, curves, edge)
    hash_clades(failed, tree)
    for _ in range(_MAX_ROUNDS):
        log_lik, moved = _fit_branches(trees, curves, active, edge, log_lik), False
        for _ in range(len(tree.back) if slack > LENGTHS_ONLY else 0):
            check_signals()
            edge = next_in_tour(tree, edge)
            wanted, active[edge] = active[edge], False
            if not wanted or tree.back[edge] < tree.taxa:
                continue
            count = list_targets(tree, parsimony, edge, tree.taxa, True)
            best, bar, lengths = 0, log_lik + min_gain, (0.0, 0.0, 0.0, 0.0)
            for _ in range(_CANDIDATES):
                target = _next_candidate(targets, count, slack, rng)
                if not target:
                    break
                targets[target, COST] = _TRIED
                entry = move_entry(failed, targets, edge, target)
                if has_failed(failed, entry):
                    continue
                merge = targets[target, DEPTH] > 1 or rng.random() < _NNI_MERGE_CHANCE
                found, fitted = _try_spr(trees, parsimony, curves, visited, (edge, target, merge), bar)
                note_try(failed, entry, found - log_lik - MIN_MOVE_GAIN)
                if found > bar:
                    best, bar, lengths = target, found, fitted
            if best:
                away = spr_edges(targets, best)[0]
                _apply_spr(trees, parsimony, edge, best, lengths)
                hash_clades(failed, tree)
                _activate(tree, parsimony, active, edge)
                at_gap = away if tree.back[away] >= tree.taxa else element(tree.back, away)
                _activate(tree, parsimony, active, at_gap)
                log_lik, moved = _fit_branch(trees, curves, away), True
        if not moved:
            break
    if log_lik > visited.cutoff[0]:
        log_lik = _fit_branch(trees, curves, edge)  # for the terms of this tree
        record_tree(visited, tree, curves.terms)
    return log_lik


@kernel(allocates=False)
def visit_neighbours(
    trees: PartitionedTree, parsimony: Parsimony, curves: Curves, visited: VisitedTrees
) -> None:
    """Record the tree and each of its NNIs, whatever parsimony makes of them."""
    tree, edge = part(trees, 0), 0
    _fit_branch(trees, curves, edge)
    record_tree(visited, tree, curves.terms)
    for _ in range(len(tree.back)):
        check_signals()
        edge = next_in_tour(tree, edge)
        if tree.back[edge] >= tree.taxa:
            for target in range(2, list_targets(tree, parsimony, edge, 1, parsimony.constrained > 0)):
                if _allowed(parsimony, target):
                    _try_spr(trees, parsimony, curves, visited, (edge, target, False), visited.cutoff[0])
