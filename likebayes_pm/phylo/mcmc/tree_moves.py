"""Metropolis-Hastings moves on a tree: branch-length multipliers, NNI, and parsimony-guided SPR.

Each move takes the log-likelihood and returns the new one. It leaves invariant the prior times the likelihood
to the power ``heat``. The prior of the branch lengths t, whose sum is T, is given as three numbers (a, b, c):
it is proportional to T^a exp(-bT) prod t^c. ``log_ratio`` is the log acceptance ratio without the likelihood.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.topology.half_edges import (
    IDENTITY,
    LinkedTree,
    invalidate,
    log_likelihood_at,
    log_likelihood_of,
    next_in_tour,
    propagate,
    set_length,
    spare_branch,
    spare_slot,
    update_slot,
    updated_children,
)
from likebayes_pm.phylo.topology.spr import (
    COST,
    FAR,
    SIDE,
    Parsimony,
    apply_spr,
    list_targets,
    slots_at_target,
    spr_edges,
)

_MIN_STEP = 0.45
_SPR_CHANCE = 0.7  # the other topology moves are NNIs
_CUT_CHANCE = _MULTIPLY_CHANCE = 0.35  # of what a topology move does to the lengths, besides keeping them
_MIN_WARP, _WARP_RANGE = 0.3, 0.9


@inner_kernel
def bactrian_step(rng: np.random.Generator) -> float:
    """A symmetric step of about unit size that is never small, which wastes fewer proposals."""
    u = 2 * rng.random() - 1
    return u + math.copysign(_MIN_STEP, u)


@inner_kernel
def tree_length(tree: LinkedTree) -> float:
    total = 0.0
    for branch in range(2 * tree.taxa - 3):
        total += tree.lengths[branch]
    return total


@inner_kernel
def length_prior_ratio(prior: NDArray, total: float, added: float, log_factor: float) -> float:
    """The log prior ratio when the lengths' sum grows by ``added`` and their product by ``exp(log_factor)``."""
    return prior[0] * math.log1p(added / total) - prior[1] * added + prior[2] * log_factor


@inner_kernel
def _step_scale(sites: float, length: float) -> float:
    """A step in log length that suits the number of substitutions expected on the branch."""
    return 2 / math.sqrt(1 + sites * length / (1 + 10 * length))


@inner_kernel
def move_lengths(
    tree: LinkedTree, rng: np.random.Generator, prior: NDArray, heat: float, log_lik: float
) -> float:
    """Propose a multiplier for each branch in turn."""
    sites, edge, total = 0.0, 0, tree_length(tree)
    trial, rest = spare_branch(tree.taxa, 0), spare_slot(tree.taxa, 0)
    for count in tree.counts:
        sites += heat * count
    for _ in range(len(tree.back)):
        edge = next_in_tour(tree, edge)
        if edge > tree.back[edge]:
            continue
        branch = element(tree.branch, edge)
        old = tree.lengths[branch]
        scale = _step_scale(sites, old)
        step = scale * bactrian_step(rng)
        new = old * math.exp(step)
        reverse_scale = _step_scale(sites, new)
        reversible = _MIN_STEP < abs(step) / reverse_scale < 1 + _MIN_STEP
        if not (reversible and 1e-300 < new < 1e300):
            continue
        set_length(tree, trial, new)
        propagate(tree, rest, updated_children(tree, element(tree.back, edge)), IDENTITY, True)
        propagate(tree, edge, updated_children(tree, edge), trial, True)
        found = log_likelihood_of(tree, edge, rest)
        log_acceptance = heat * (found - log_lik) + length_prior_ratio(prior, total, new - old, step) + step
        if math.log(rng.random()) < log_acceptance + math.log(scale / reverse_scale):
            set_length(tree, branch, new)
            invalidate(tree, edge)
            tree.valid[edge] = True
            log_lik, total = found, tree_length(tree)
        elif tree.valid[edge]:
            propagate(tree, edge, updated_children(tree, edge), branch, True)
    return log_lik


@inner_kernel
def _spr_target(targets: NDArray, count: int, warp: float, rng: np.random.Generator) -> tuple[int, float]:
    """A target, drawn in proportion to exp(-warp * parsimony cost), and the log Hastings ratio."""
    lowest, total = 2**40, 0.0
    for k in range(2, count):
        lowest = min(lowest, targets[k, COST])
    for k in range(2, count):
        total += math.exp(-warp * (targets[k, COST] - lowest))
    mark, target, others = total * rng.random(), 0, 0.0
    for k in range(2, count):
        weight = math.exp(-warp * (targets[k, COST] - lowest))
        mark -= weight
        if not target and (mark < 0 or k == count - 1):
            target = k
        else:
            others += weight
    here = -warp * (targets[0, COST] - lowest)
    log_reverse = -math.log1p(others * math.exp(min(-here, 600.0)))
    return target, log_reverse + warp * (targets[target, COST] - lowest) + math.log(total)


@inner_kernel
def _nni_target(targets: NDArray, count: int, rng: np.random.Generator) -> int:
    """One of the four neighbouring branches at random, or 0 if the side that was drawn is a tip."""
    side, child = int(2 * rng.random()), int(2 * rng.random())
    for k in range(2 + child, count, 2):
        if targets[k, SIDE] == side:
            return k
    return 0


@inner_kernel
def _log_likelihood_after(
    tree: LinkedTree, parsimony: Parsimony, subtree: int, target: int, lengths: tuple
) -> float:
    """The log-likelihood that `apply_spr` would give, computed in spare slots."""
    closed, near, beyond, _ = lengths
    far, trial = parsimony.targets[target, FAR], spare_branch(tree.taxa, 1)
    rest, inner, outer = spare_slot(tree.taxa, 0), spare_slot(tree.taxa, 2), far
    set_length(tree, trial, near)
    propagate(tree, inner, slots_at_target(tree, parsimony, target, closed), trial, True)
    if beyond == tree.lengths[tree.branch[far]]:
        update_slot(tree, far)
    else:
        outer = spare_slot(tree.taxa, 3)
        set_length(tree, trial, beyond)
        propagate(tree, outer, updated_children(tree, far), trial, True)
    update_slot(tree, subtree)
    propagate(tree, rest, (inner, outer), IDENTITY, True)
    return log_likelihood_of(tree, subtree, rest)


@inner_kernel
def move_subtree(
    tree: LinkedTree,
    parsimony: Parsimony,
    rng: np.random.Generator,
    prior: NDArray,
    heat: float,
    log_lik: float,
) -> tuple[float, bool]:
    """One NNI or SPR move, and whether it was accepted. An empty ``prior`` fixes the lengths."""
    subtree = element(tree.back, tree.taxa + int(rng.random() * (len(tree.back) - tree.taxa)))
    is_spr, target, log_ratio = rng.random() < _SPR_CHANCE, 0, 0.0
    count = list_targets(tree, parsimony, subtree, tree.taxa if is_spr else 1, is_spr)
    if is_spr and count > 2:
        warp = heat * (_MIN_WARP + _WARP_RANGE * rng.random())
        target, log_ratio = _spr_target(parsimony.targets, count, warp, rng)
    elif count > 2:
        target = _nni_target(parsimony.targets, count, rng)
    if not target:
        return log_lik, False
    away, towards, far = spr_edges(parsimony.targets, target)
    t, b = tree.lengths, tree.branch
    closed, near, beyond = t[b[away]], t[b[towards]], t[b[far]]
    kind = rng.random()
    if len(prior) and kind < _CUT_CHANCE + _MULTIPLY_CHANCE:
        before, added = math.log(closed) + math.log(near) + math.log(beyond), 0.0
        if kind < _CUT_CHANCE:  # merge the two branches that are left, and cut the target in two
            share = rng.random()
            log_ratio += math.log(beyond / (closed + near))
            closed, near, beyond = closed + near, share * beyond, (1 - share) * beyond
        else:
            step = 2 * rng.random() - 1
            added = near * math.expm1(step)
            near += added
            log_ratio += step
        after = math.log(closed) + math.log(near) + math.log(beyond)
        if not after > -np.inf:
            return log_lik, False
        log_ratio += length_prior_ratio(prior, tree_length(tree), added, after - before)
    lengths = (closed, near, beyond, t[b[subtree]])
    found = _log_likelihood_after(tree, parsimony, subtree, target, lengths)
    if math.log(rng.random()) < log_ratio + heat * (found - log_lik):
        apply_spr(tree, parsimony, subtree, target, lengths)
        return found, True
    return log_lik, False


@kernel(allocates=False)
def move_tree(
    tree: LinkedTree, parsimony: Parsimony, rng: np.random.Generator, prior: NDArray, heat: float, moves: int
) -> tuple[float, int]:
    """Update the lengths, unless ``prior`` is empty, and then try ``moves`` NNI or SPR moves.

    Returns the log-likelihood and the number of those that were accepted.
    """
    log_lik, accepted = log_likelihood_at(tree, 0), 0
    if len(prior):
        log_lik = move_lengths(tree, rng, prior, heat, log_lik)
    for _ in range(moves):
        log_lik, moved = move_subtree(tree, parsimony, rng, prior, heat, log_lik)
        accepted += moved
    return log_lik, accepted
