"""Hill climbing over topologies by NNI and SPR moves, under parsimony and under likelihood.

``active`` marks the half-edges near a recent change. Only their branches are fitted and their subtrees moved.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.search.branch_newton import SHORTEST, best_length
from likebayes_pm.phylo.topology.half_edges import (
    LinkedTree,
    child_slots,
    invalidate,
    next_in_tour,
    propagate,
    set_length,
    spare_branch,
    spare_slot,
    updated_children,
)
from likebayes_pm.phylo.topology.spr import (
    COST,
    DEPTH,
    FAR,
    Parsimony,
    apply_spr,
    list_targets,
    slots_at_target,
    spr_edges,
)

_MIN_GAIN = 2e-3  # the rise in log-likelihood that is worth a move
_HOPELESS = 12.0  # a target that is this much worse after one of its branches is fitted gets no more work
_CANDIDATES = 5  # the targets of one subtree whose likelihood is computed
_MAX_ROUNDS = 50
_MAX_SWEEPS, _MIN_SWEEP_GAIN = 3, 0.05  # for fitting the branch lengths in one round
_NNI_MERGE_CHANCE = 0.3  # that an NNI is tried as a longer SPR is, by merging the two branches that it leaves
_MIN_START_LENGTH = 1e-4
_TRIED = 2**40  # a cost that takes a target out of the running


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
def _spr_keeping_lengths(tree: LinkedTree, parsimony: Parsimony, subtree: int, target: int) -> None:
    away, towards, far = spr_edges(parsimony.targets, target)
    t, b = tree.lengths, tree.branch
    apply_spr(tree, parsimony, subtree, target, (t[b[away]], t[b[towards]], t[b[far]], t[b[subtree]]))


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
                _spr_keeping_lengths(tree, parsimony, subtree, best)


@kernel(allocates=False)
def perturb(
    tree: LinkedTree, parsimony: Parsimony, rng: np.random.Generator, active: NDArray, moves: int
) -> None:
    """Make random short SPR moves in one neighbourhood of the tree, and mark it as active."""
    subtree = int(rng.random() * len(tree.back))
    for _ in range(moves):
        if tree.back[subtree] < tree.taxa:
            subtree = element(tree.back, subtree)
        count = list_targets(tree, parsimony, subtree, 2, False)
        if count > 2:
            target = 2 + int(rng.random() * (count - 2))
            away = spr_edges(parsimony.targets, target)[0]
            _spr_keeping_lengths(tree, parsimony, subtree, target)
            active[away] = active[tree.back[away]] = True
            _activate(tree, parsimony, active, subtree)
        nearby = int(rng.random() * list_targets(tree, parsimony, subtree, 3, False))
        subtree = parsimony.targets[nearby, FAR]
        if rng.random() < 0.5:
            subtree = element(tree.back, subtree)


@inner_kernel
def _fit_branch(tree: LinkedTree, curve: NDArray, edge: int) -> float:
    """Give a branch its best length, and return the log-likelihood."""
    branch = element(tree.branch, edge)
    one, other = updated_children(tree, edge), updated_children(tree, element(tree.back, edge))
    length, log_lik = best_length(tree, curve, one, other, tree.lengths[branch])
    if length != tree.lengths[branch]:
        set_length(tree, branch, length)
        invalidate(tree, edge)
    return log_lik


@inner_kernel
def _fit_branches(tree: LinkedTree, curve: NDArray, active: NDArray, edge: int, log_lik: float) -> float:
    """Fit the active branches in turn, on tours that start from ``edge``."""
    for _ in range(_MAX_SWEEPS):
        check_signals()
        before = log_lik
        for _ in range(len(tree.back)):
            edge = next_in_tour(tree, edge)
            if active[edge] and edge < tree.back[edge]:
                log_lik = _fit_branch(tree, curve, edge)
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
    tree: LinkedTree, parsimony: Parsimony, curve: NDArray, subtree: int, target: int, merge: bool, bar: float
) -> tuple:
    """The log-likelihood with the three branches at the new node fitted, and the lengths for `apply_spr`.

    It gives up once the log-likelihood is unlikely to pass ``bar``.
    """
    away, towards, far = spr_edges(parsimony.targets, target)
    t, b, taxa = tree.lengths, tree.branch, tree.taxa
    closed, near, beyond = t[b[away]], max(t[b[towards]], _MIN_START_LENGTH), t[b[far]]
    if merge:  # join the two branches that the subtree leaves, and cut the target in half
        closed += t[b[towards]]
        near = beyond = max(beyond / 2, SHORTEST)
    near_pair = slots_at_target(tree, parsimony, target, closed)
    pairs = (near_pair, updated_children(tree, far), updated_children(tree, subtree))
    starts, first, log_lik = (near, beyond, t[b[subtree]]), spare_branch(taxa, 1), -np.inf
    for step in range(-2, 3):  # two steps set up the other branches, and then each of the three is fitted
        i = step % 3
        length = starts[i]
        if step >= 0:
            others = (spare_slot(taxa, 2 + (i + 1) % 3), spare_slot(taxa, 2 + (i + 2) % 3))
            length, log_lik = best_length(tree, curve, pairs[i], others, length)
            if log_lik < bar - _HOPELESS * (2 - step) / 2:
                break
        set_length(tree, first + i, length)
        if step < 2:
            propagate(tree, spare_slot(taxa, 2 + i), pairs[i], first + i, True)
    return log_lik, (closed, t[first], t[first + 1], t[first + 2])


@kernel(allocates=False)
def climb_likelihood(
    tree: LinkedTree,
    parsimony: Parsimony,
    curve: NDArray,
    rng: np.random.Generator,
    active: NDArray,
    slack: int,
) -> float:
    """Fit the branches and move the subtrees of the ``active`` half-edges, until no move helps.

    Only targets that cost at most ``slack`` more substitutions are tried, so a very negative one fits the
    branches alone. Returns the log-likelihood.
    """
    targets, log_lik, edge = parsimony.targets, _fit_branch(tree, curve, 0), 0
    for _ in range(_MAX_ROUNDS):
        log_lik, moved = _fit_branches(tree, curve, active, edge, log_lik), False
        for _ in range(len(tree.back)):
            check_signals()
            edge = next_in_tour(tree, edge)
            wanted, active[edge] = active[edge], False
            if not wanted or tree.back[edge] < tree.taxa:
                continue
            count = list_targets(tree, parsimony, edge, tree.taxa, True)
            best, bar, lengths = 0, log_lik + _MIN_GAIN, (0.0, 0.0, 0.0, 0.0)
            for _ in range(_CANDIDATES):
                target = _next_candidate(targets, count, slack, rng)
                if not target:
                    break
                targets[target, COST] = _TRIED
                merge = targets[target, DEPTH] > 1 or rng.random() < _NNI_MERGE_CHANCE
                found, fitted = _try_spr(tree, parsimony, curve, edge, target, merge, bar)
                if found > bar:
                    best, bar, lengths = target, found, fitted
            if best:
                away = spr_edges(targets, best)[0]
                apply_spr(tree, parsimony, edge, best, lengths)
                _activate(tree, parsimony, active, edge)
                at_gap = away if tree.back[away] >= tree.taxa else element(tree.back, away)
                _activate(tree, parsimony, active, at_gap)
                log_lik, moved = _fit_branch(tree, curve, away), True
        if not moved:
            break
    return log_lik
