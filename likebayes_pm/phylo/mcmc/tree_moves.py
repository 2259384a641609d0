"""Metropolis-Hastings moves on a tree: branch-length multipliers, NNI, and parsimony-guided SPR.

Each move takes the log-likelihood and returns the new one. It leaves invariant the prior times the likelihood
to the power ``heat``. ``log_ratio`` is the log acceptance ratio without the alignments' likelihood.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.mcmc.target import LengthPrior, length_ratio, settle_prior, start_prior
from likebayes_pm.phylo.topology.half_edges import (
    IDENTITY,
    LinkedTree,
    invalidate,
    log_likelihood_of,
    next_in_tour,
    propagate,
    set_length,
    spare_branch,
    spare_slot,
    update_slot,
    updated_children,
)
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part, total_log_likelihood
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
def _step_scale(sites: float, length: float) -> float:
    """A step in log length that suits the number of substitutions expected on the branch."""
    return 2 / math.sqrt(1 + sites * length / (1 + 10 * length))


@inner_kernel
def _log_likelihood_with(tree: LinkedTree, edge: int, length: float) -> float:
    """The log-likelihood if a half-edge's branch had this length. Call `_settle_length` next."""
    trial, rest = spare_branch(tree.taxa, 0), spare_slot(tree.taxa, 0)
    set_length(tree, trial, length)
    propagate(tree, rest, updated_children(tree, element(tree.back, edge)), IDENTITY, True)
    propagate(tree, edge, updated_children(tree, edge), trial, True)
    return log_likelihood_of(tree, edge, rest)


@inner_kernel
def _settle_length(tree: LinkedTree, edge: int, length: float, accepted: bool) -> None:
    branch = element(tree.branch, edge)
    if accepted:
        set_length(tree, branch, length)
        invalidate(tree, edge)
        tree.valid[edge] = True
    elif tree.valid[edge]:
        propagate(tree, edge, updated_children(tree, edge), branch, True)


@inner_kernel
def move_lengths(
    trees: PartitionedTree, rng: np.random.Generator, prior: LengthPrior, heat: float, log_lik: float
) -> float:
    """Propose a multiplier for each branch in turn."""
    tree, sites, edge = part(trees, 0), 0.0, 0
    for k in range(trees.count):
        for count in part(trees, k).counts:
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
        prior.point[branch] = new
        log_ratio, found = length_ratio(prior, heat) + step + math.log(scale / reverse_scale), 0.0
        for k in range(trees.count):
            found += _log_likelihood_with(part(trees, k), edge, new)
        accepted = math.log(rng.random()) < log_ratio + heat * (found - log_lik)
        for k in range(trees.count):
            _settle_length(part(trees, k), edge, new, accepted)
        settle_prior(prior, tree, accepted)
        log_lik = found if accepted else log_lik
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
def _lengths_after(tree: LinkedTree, targets: NDArray, subtree: int, target: int, change: tuple) -> tuple:
    """The lengths for `apply_spr`, and the log Jacobian. ``change`` holds two uniform numbers that decide them."""
    away, towards, far = spr_edges(targets, target)
    t, b, (kind, share) = tree.lengths, tree.branch, change
    closed, near, beyond, log_jacobian = t[b[away]], t[b[towards]], t[b[far]], 0.0
    if kind < _CUT_CHANCE:  # merge the two branches that are left, and cut the target in two
        log_jacobian = math.log(beyond / (closed + near))
        closed, near, beyond = closed + near, share * beyond, (1 - share) * beyond
    elif kind < _CUT_CHANCE + _MULTIPLY_CHANCE:
        log_jacobian = 2 * share - 1
        near *= math.exp(log_jacobian)
    return (closed, near, beyond, t[b[subtree]]), log_jacobian


@inner_kernel
def move_subtree(
    trees: PartitionedTree,
    parsimony: Parsimony,
    rng: np.random.Generator,
    prior: LengthPrior,
    heat: float,
    log_lik: float,
) -> tuple[float, bool]:
    """One NNI or SPR move, and whether it was accepted."""
    tree, targets = part(trees, 0), parsimony.targets
    subtree = element(tree.back, tree.taxa + int(rng.random() * (len(tree.back) - tree.taxa)))
    is_spr, target, log_ratio = rng.random() < _SPR_CHANCE, 0, 0.0
    count = list_targets(tree, parsimony, subtree, tree.taxa if is_spr else 1, is_spr)
    if is_spr and count > 2:
        warp = heat * (_MIN_WARP + _WARP_RANGE * rng.random())
        target, log_ratio = _spr_target(targets, count, warp, rng)
    elif count > 2:
        target = _nni_target(targets, count, rng)
    if not target:
        return log_lik, False
    change = (rng.random() if prior.function else 1.0, rng.random())
    new_lengths = change[0] < _CUT_CHANCE + _MULTIPLY_CHANCE
    if new_lengths:
        lengths, log_jacobian = _lengths_after(tree, targets, subtree, target, change)
        if not min(lengths[1], lengths[2]) > 0:
            return log_lik, False
        edges = spr_edges(targets, target)
        for i in range(3):
            prior.point[tree.branch[edges[i]]] = lengths[i]
        log_ratio += log_jacobian + length_ratio(prior, heat)
    found = 0.0
    for k in range(trees.count):
        own = part(trees, k)
        lengths, _ = _lengths_after(own, targets, subtree, target, change)
        found += _log_likelihood_after(own, parsimony, subtree, target, lengths)
    accepted = math.log(rng.random()) < log_ratio + heat * (found - log_lik)
    for k in range(trees.count if accepted else 0):
        own = part(trees, k)
        apply_spr(own, parsimony, subtree, target, _lengths_after(own, targets, subtree, target, change)[0])
    if new_lengths:
        settle_prior(prior, tree, accepted)
    return found if accepted else log_lik, accepted


@kernel(allocates=False)
def move_tree(
    trees: PartitionedTree,
    parsimony: Parsimony,
    rng: np.random.Generator,
    prior: LengthPrior,
    heat: float,
    moves: int,
) -> tuple[float, int]:
    """Update the lengths, unless they are fixed, and then try ``moves`` NNI or SPR moves.

    Returns the log-likelihood and the number of those that were accepted.
    """
    log_lik, accepted = total_log_likelihood(trees, 0), 0
    if prior.function:
        start_prior(prior, part(trees, 0))
        log_lik = move_lengths(trees, rng, prior, heat, log_lik)
    for _ in range(moves):
        log_lik, moved = move_subtree(trees, parsimony, rng, prior, heat, log_lik)
        accepted += moved
    return log_lik, accepted
