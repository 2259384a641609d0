"""Metropolis-Hastings moves on a tree. Each takes the log-likelihood and returns the new one.

They leave invariant the prior times the likelihood to the power ``heat``. The prior of the branch lengths
t, whose sum is T, is given as three numbers (a, b, c): it is proportional to T^a exp(-bT) prod t^c.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.topology.half_edges import (
    IDENTITY,
    Messages,
    behind,
    carry,
    height,
    height_at,
    refresh,
    set_length,
    spare,
    spoil,
    tour,
)
from likebayes_pm.phylo.topology.spr import COST, SIDE, Guide, approach, landmarks, regraft, survey


@inner_kernel
def stride_of(rng: np.random.Generator) -> float:
    """A symmetric step of about unit size that is never small, which wastes fewer proposals."""
    u = 2 * rng.random() - 1
    return u + math.copysign(0.45, u)


@inner_kernel
def tree_length(m: Messages) -> float:
    total = 0.0
    for branch in range(2 * m.taxa - 3):
        total += m.lengths[branch]
    return total


@inner_kernel
def length_odds(prior: NDArray, total: float, added: float, log_product: float) -> float:
    """The log prior ratio when the lengths' sum grows by ``added`` and their product by a factor."""
    return prior[0] * math.log1p(added / total) - prior[1] * added + prior[2] * log_product


@inner_kernel
def move_lengths(m: Messages, rng: np.random.Generator, prior: NDArray, heat: float, top: float) -> float:
    """Update each branch in turn, by a step in log length that suits the substitutions expected on it."""
    sites, end, trial = 0.0, 0, 2 * m.taxa - 3
    for count in m.counts:
        sites += heat * count
    total = tree_length(m)
    for _ in range(len(m.back)):
        end = tour(m.taxa, m.back, end)
        if end > m.back[end]:
            continue
        branch = element(m.branch, end)
        old = m.lengths[branch]
        reach = 2 / math.sqrt(1 + sites * old / (1 + 10 * old))
        step = reach * stride_of(rng)
        new = old * math.exp(step)
        back_reach = 2 / math.sqrt(1 + sites * new / (1 + 10 * new))
        if not (0.45 < abs(step) / back_reach < 1.45 and 1e-300 < new < 1e300):
            continue
        set_length(m, trial, new)
        carry(m, spare(m.taxa, 0), behind(m, element(m.back, end)), IDENTITY, True)
        carry(m, end, behind(m, end), trial, True)
        found = height(m, end, spare(m.taxa, 0))
        odds = heat * (found - top) + length_odds(prior, total, new - old, step) + step
        if math.log(rng.random()) < odds + math.log(reach / back_reach):
            set_length(m, branch, new)
            spoil(m, end)
            m.fresh[end], top, total = True, found, tree_length(m)
        elif m.fresh[end]:
            carry(m, end, behind(m, end), branch, True)
    return top


@inner_kernel
def _guided_place(g: Guide, count: int, warp: float, rng: np.random.Generator) -> tuple[int, float]:
    """A place, more often a cheap one, and the log odds of the reverse choice to this one."""
    least, total = 2**40, 0.0
    for k in range(2, count):
        least = min(least, g.places[k, COST])
    for k in range(2, count):
        total += math.exp(-warp * (g.places[k, COST] - least))
    mark, place, others = total * rng.random(), 0, 0.0
    for k in range(2, count):
        weight = math.exp(-warp * (g.places[k, COST] - least))
        mark -= weight
        if not place and (mark < 0 or k == count - 1):
            place = k
        else:
            others += weight
    here = -warp * (g.places[0, COST] - least)
    back = -math.log1p(others * math.exp(min(-here, 600.0)))
    return place, back + warp * (g.places[place, COST] - least) + math.log(total)


@inner_kernel
def move_subtree(
    m: Messages, g: Guide, rng: np.random.Generator, prior: NDArray, heat: float, top: float
) -> tuple[float, bool]:
    """One interchange or guided regraft, and whether it was accepted. An empty ``prior`` fixes the lengths."""
    subtree = element(m.back, m.taxa + int(rng.random() * (len(m.back) - m.taxa)))
    guided, place, odds = rng.random() < 0.7, 0, 0.0
    count = survey(m, g, subtree, m.taxa if guided else 1, guided)
    if guided and count > 2:
        place, odds = _guided_place(g, count, heat * (0.3 + 0.9 * rng.random()), rng)
    elif count > 2:
        side, child = int(2 * rng.random()), int(2 * rng.random())
        for k in range(2 + child, count, 2):
            if g.places[k, SIDE] == side:
                place = k
    if not place:
        return top, False
    away, towards, far = landmarks(g.places, place)
    t, b, trial = m.lengths, m.branch, 2 * m.taxa - 2
    closed, near, beyond, stem = t[b[away]], t[b[towards]], t[b[far]], t[b[subtree]]
    kind = rng.random()
    if len(prior) and kind < 0.7:
        before = math.log(closed) + math.log(near) + math.log(beyond)
        added = 0.0
        if kind < 0.35:  # merge the two branches that are left, and cut the new one in two
            share = rng.random()
            odds += math.log(beyond / (closed + near))
            closed, near, beyond = closed + near, share * beyond, (1 - share) * beyond
        else:
            step = 2 * rng.random() - 1
            added, odds = near * math.expm1(step), odds + step
            near += added
        after = math.log(closed) + math.log(near) + math.log(beyond)
        if not after > -np.inf:
            return top, False
        odds += length_odds(prior, tree_length(m), added, after - before)
    set_length(m, trial, near)
    carry(m, spare(m.taxa, 2), approach(m, g, place, closed), trial, True)
    outer = far
    if beyond == t[b[far]]:
        refresh(m, far)
    else:
        outer = spare(m.taxa, 3)
        set_length(m, trial, beyond)
        carry(m, outer, behind(m, far), trial, True)
    refresh(m, subtree)
    carry(m, spare(m.taxa, 0), (spare(m.taxa, 2), outer), IDENTITY, True)
    found = height(m, subtree, spare(m.taxa, 0))
    if math.log(rng.random()) < odds + heat * (found - top):
        regraft(m, g, subtree, place, (closed, near, beyond, stem))
        return found, True
    return top, False


@kernel(allocates=False)
def move_tree(
    m: Messages, g: Guide, rng: np.random.Generator, prior: NDArray, heat: float, moves: int
) -> tuple[float, int]:
    """Update the lengths, unless ``prior`` is empty, and then try ``moves`` subtree moves.

    Returns the log-likelihood and the number of those that were accepted.
    """
    top, accepted = height_at(m, 0), 0
    if len(prior):
        top = move_lengths(m, rng, prior, heat, top)
    for _ in range(moves):
        top, moved = move_subtree(m, g, rng, prior, heat, top)
        accepted += moved
    return top, accepted


@kernel(allocates=False)
def log_likelihood(m: Messages) -> float:
    return height_at(m, 0)
