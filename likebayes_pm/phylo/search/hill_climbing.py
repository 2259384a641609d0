"""Hill climbing over topologies, by parsimony and by likelihood."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.search.branch_newton import SHORTEST, best_length
from likebayes_pm.phylo.topology.half_edges import (
    Messages,
    behind,
    carry,
    set_length,
    spare,
    spoil,
    tour,
    turn,
)
from likebayes_pm.phylo.topology.spr import COST, DEPTH, FAR, Guide, approach, landmarks, regraft, survey

_GAIN = 2e-3  # the least rise in log-likelihood that is worth a move
_HOPELESS = 12.0  # a place that is this much worse after one of its branches is fitted gets no more work
_CANDIDATES = 5


@inner_kernel
def _wake(m: Messages, g: Guide, awake: NDArray, subtree: int) -> None:
    """Mark the ends near the node that holds ``subtree`` as worth another look."""
    for k in range(survey(m, g, subtree, 2, False)):
        awake[g.places[k, FAR]] = awake[m.back[g.places[k, FAR]]] = True
    awake[m.back[subtree]] = awake[subtree] = True
    if subtree >= m.taxa:
        for end in (turn(m.taxa, subtree), turn(m.taxa, turn(m.taxa, subtree))):
            awake[end] = awake[m.back[end]] = True


@inner_kernel
def _shift(m: Messages, g: Guide, subtree: int, place: int) -> None:
    """Regraft with every length kept."""
    away, towards, far = landmarks(g.places, place)
    t, b = m.lengths, m.branch
    regraft(m, g, subtree, place, (t[b[away]], t[b[towards]], t[b[far]], t[b[subtree]]))


@kernel(allocates=False)
def climb_parsimony(m: Messages, g: Guide, rng: np.random.Generator) -> None:
    """Move subtrees to their cheapest places, breaking ties at random, until that saves nothing."""
    saved = True
    while saved:
        saved = False
        for subtree in range(len(m.back)):
            check_signals()
            if m.back[subtree] < m.taxa:
                continue
            best, least = 0, np.inf
            for k in range(1, survey(m, g, subtree, m.taxa, True)):
                cost = float(g.places[k, COST])
                if cost < least:
                    cost += rng.random()
                if cost < least:
                    best, least = k, cost
            if best > 1:
                saved |= g.places[best, COST] < g.places[0, COST]
                _shift(m, g, subtree, best)


@kernel(allocates=False)
def shake(m: Messages, g: Guide, rng: np.random.Generator, awake: NDArray, moves: int) -> None:
    """Make random short moves in one neighbourhood of the tree, and wake it."""
    subtree = int(rng.random() * len(m.back))
    for _ in range(moves):
        if m.back[subtree] < m.taxa:
            subtree = element(m.back, subtree)
        count = survey(m, g, subtree, 2, False)
        if count > 2:
            place = 2 + int(rng.random() * (count - 2))
            away = landmarks(g.places, place)[0]
            _shift(m, g, subtree, place)
            awake[away] = awake[m.back[away]] = True
            _wake(m, g, awake, subtree)
        subtree = g.places[int(rng.random() * survey(m, g, subtree, 3, False)), FAR]
        if rng.random() < 0.5:
            subtree = element(m.back, subtree)


@inner_kernel
def _fit_branch(m: Messages, curve: NDArray, end: int) -> float:
    branch = element(m.branch, end)
    length, top = best_length(m, curve, behind(m, end), behind(m, element(m.back, end)), m.lengths[branch])
    if length != m.lengths[branch]:
        set_length(m, branch, length)
        spoil(m, end)
    return top


@inner_kernel
def _try_place(
    m: Messages, g: Guide, curve: NDArray, subtree: int, place: int, merge: bool, bar: float
) -> tuple:
    """The log-likelihood with the three branches at the new node fitted, and the lengths for `regraft`."""
    away, towards, far = landmarks(g.places, place)
    t, first = m.lengths, 2 * m.taxa - 2
    closed, carried, whole = t[m.branch[away]], t[m.branch[towards]], t[m.branch[far]]
    closed += carried if merge else 0.0
    pairs = (approach(m, g, place, closed), behind(m, far), behind(m, subtree))
    half = max(whole / 2, SHORTEST)
    starts = (half if merge else max(carried, 1e-4), half if merge else whole, t[m.branch[subtree]])
    top = -np.inf
    for step in range(-2, 3):
        i = step % 3
        length = starts[i]
        if step >= 0:
            others = (spare(m.taxa, 2 + (i + 1) % 3), spare(m.taxa, 2 + (i + 2) % 3))
            length, top = best_length(m, curve, pairs[i], others, length)
            if top < bar - _HOPELESS * (2 - step) / 2:
                break
        set_length(m, first + i, length)
        if step < 2:
            carry(m, spare(m.taxa, 2 + i), pairs[i], first + i, True)
    return top, (closed, t[first], t[first + 1], t[first + 2])


@kernel(allocates=False)
def climb(
    m: Messages, g: Guide, curve: NDArray, rng: np.random.Generator, awake: NDArray, slack: int
) -> float:
    """Fit the branches and move the subtrees of the ends that are ``awake``, until none is.

    Only places that cost at most ``slack`` more substitutions are tried, so a very negative one fits the
    branches alone. Returns the log-likelihood.
    """
    top, end = _fit_branch(m, curve, 0), 0
    for _ in range(50):
        for _ in range(3):
            check_signals()
            before = top
            for _ in range(len(m.back)):
                end = tour(m.taxa, m.back, end)
                if awake[end] and end < m.back[end]:
                    top = _fit_branch(m, curve, end)
            if top - before < 0.05:
                break
        moved = False
        for _ in range(len(m.back)):
            check_signals()
            end = tour(m.taxa, m.back, end)
            wanted, awake[end] = awake[end], False
            if not wanted or m.back[end] < m.taxa:
                continue
            count, best, lengths = survey(m, g, end, m.taxa, True), 0, (0.0, 0.0, 0.0, 0.0)
            bar = top + _GAIN
            for _ in range(_CANDIDATES):
                place, least = 0, np.inf
                for k in range(2, count):
                    extra = g.places[k, COST] - g.places[0, COST]
                    if extra > slack:
                        continue
                    cost = extra + rng.random() - (g.places[k, DEPTH] == 1)
                    if cost < least:
                        place, least = k, cost
                if not place:
                    break
                g.places[place, COST] = 2**40
                merge = g.places[place, DEPTH] > 1 or rng.random() < 0.3
                found, fitted = _try_place(m, g, curve, end, place, merge, bar)
                if found > bar:
                    best, bar, lengths = place, found, fitted
            if best:
                away = landmarks(g.places, best)[0]
                regraft(m, g, end, best, lengths)
                _wake(m, g, awake, end)
                _wake(m, g, awake, away if m.back[away] >= m.taxa else element(m.back, away))
                top, moved = _fit_branch(m, curve, away), True
        if not moved:
            break
    return top
