"""Metropolis-coupled chains (Geyer 1991) over trees, substitution parameters and substitution models."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.mcmc.clade_moves import Atlas, leap_tree
from likebayes_pm.phylo.mcmc.tree_moves import length_odds, move_tree, stride_of, tree_length
from likebayes_pm.phylo.topology.half_edges import Messages, height_at, set_process
from likebayes_pm.phylo.topology.spr import Guide

_SPLIT_SCALE = 0.3
_LEAPS = 8  # for each clade in a cycle; most draw the present fork again, which costs next to nothing


class Prior(NamedTuple):
    lengths: NDArray
    """As in `likebayes_pm.phylo.mcmc.tree_moves`."""
    values: NDArray
    """For each value x: a to e of a log x - b x + c log(1 + d x) - e log(x)^2, the log density of log x up
    to a constant; then its bounds; then the number of its simplex, from 1, or 0."""
    jumping: bool


class Ladder(NamedTuple):
    """The states of the coupled chains. Rung r holds the state ``order[r]`` at the heat ``heats[r]``."""

    heats: NDArray
    order: NDArray
    back: NDArray
    branch: NDArray
    lengths: NDArray
    values: NDArray
    groups: NDArray
    tops: NDArray
    directions: NDArray
    """Rows along which to step, in the log of each value and of the tree length."""
    steps: NDArray
    """By rung and direction."""
    tally: NDArray
    """Cycles run; then the first rung's subtree moves and swaps accepted, moves tried and leaps accepted."""


@inner_kernel
def _copy(source: NDArray, target: NDArray) -> None:
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@inner_kernel
def log_prior(table: NDArray, values: NDArray) -> float:
    total = 0.0
    for i in range(len(values)):
        x = values[i]
        if table[i, 6] > 0:  # a fixed value has an upper bound of 0
            if not table[i, 5] < x < table[i, 6]:
                return -np.inf
            total += (table[i, 0] - table[i, 4] * math.log(x)) * math.log(x) - table[i, 1] * x
            total += table[i, 2] * math.log1p(table[i, 3] * x)
    return total


@inner_kernel
def _step(table: NDArray, direction: NDArray, step: float, values: NDArray) -> None:
    for i in range(len(values)):
        values[i] *= math.exp(step * direction[i])
    for simplex in range(1, 3):
        total = 0.0
        for i in range(len(values)):
            total += values[i] if table[i, 7] == simplex else 0.0
        for i in range(len(values)):
            values[i] /= total if table[i, 7] == simplex else 1.0


@inner_kernel
def _regroup(rng: np.random.Generator, values: NDArray, groups: NDArray) -> float:
    """Merge the groups of two random pairs or, if they are one, split it between them (Green 1995).

    The values are independent Exponential(1). Those that lead no group are redrawn from that prior, so the
    log odds returned, which include the prior's, leave them out.
    """
    i = int(6 * rng.random())
    j = (i + 1 + int(5 * rng.random())) % 6
    splitting, side, sizes, leaders = groups[i] == groups[j], 0, (0, 0), (6, 6)
    for k in range(6):
        if groups[k] == groups[i] or groups[k] == groups[j]:
            second = (k == j or (k != i and rng.random() < 0.5)) if splitting else groups[k] == groups[j]
            side |= (1 + second) << 2 * k
            sizes = (sizes[0] + 1 - second, sizes[1] + second)
            leaders = (leaders[0], min(leaders[1], k)) if second else (min(leaders[0], k), leaders[1])
    share, first = sizes[0] / (sizes[0] + sizes[1]), min(leaders[0], leaders[1])
    if splitting:
        u, mean = rng.random(), math.log(values[first])
        gap = _SPLIT_SCALE * math.log(u / (1 - u))
        a, b = mean + (1 - share) * gap, mean - share * gap
        values[leaders[0]], values[leaders[1]] = math.exp(a), math.exp(b)
    else:
        a, b = math.log(values[leaders[0]]), math.log(values[leaders[1]])
        mean, gap = share * a + (1 - share) * b, a - b
        values[first], values[max(leaders[0], leaders[1])] = math.exp(mean), -math.log1p(-rng.random())
    for k in range(6):
        where = side >> 2 * k & 3
        if where:
            groups[k] = leaders[where - 1] if splitting else first
    logistic = -abs(gap) / _SPLIT_SCALE - 2 * math.log1p(math.exp(-abs(gap) / _SPLIT_SCALE))
    odds = a + b - mean - math.exp(a) - math.exp(b) + math.exp(mean)
    odds += (sizes[0] + sizes[1] - 2) * math.log(2) - logistic + math.log(_SPLIT_SCALE)
    return odds if splitting else -odds


@kernel
def _move_parameters(
    m: Messages, rng: np.random.Generator, prior: Prior, ladder: Ladder, rung: int, top: float, tuning: bool
) -> float:
    state, heat, directions = ladder.order[rung], ladder.heats[rung], len(ladder.directions)
    values, groups, lengths = ladder.values[state], ladder.groups[state], ladder.lengths[state]
    new_values, new_groups = np.empty(len(values)), np.empty(len(groups), np.int64)
    _copy(m.lengths, lengths)
    for move in range(directions + 7 * prior.jumping):
        _copy(values, new_values)
        _copy(groups, new_groups)
        _copy(lengths, m.lengths)
        odds = 0.0
        if move < directions:
            step = ladder.steps[rung, move] * stride_of(rng)
            _step(prior.values, ladder.directions[move], step, new_values)
            growth, total = step * ladder.directions[move, -1], tree_length(m)
            for branch in range(len(lengths)):
                m.lengths[branch] *= math.exp(growth)
            odds = (
                log_prior(prior.values, new_values) - log_prior(prior.values, values) + len(lengths) * growth
            )
            odds += length_odds(prior.lengths, total, total * math.expm1(growth), len(lengths) * growth)
        elif move == directions:
            new_groups[-1] = (
                rng.random() < 0.5
            )  # always offering the other state could make the chain periodic
        else:
            odds = _regroup(rng, new_values, new_groups)
        accepted = False
        if odds > -np.inf:
            set_process(m, new_values, new_groups)
            found = height_at(m, 0)
            accepted = math.log(rng.random()) < odds + heat * (found - top)
            if accepted:
                top = found
                _copy(new_values, values)
                _copy(new_groups, groups)
                _copy(m.lengths, lengths)
        if tuning and move < directions:
            ladder.steps[rung, move] = min(ladder.steps[rung, move] * math.exp(0.1 * (accepted - 0.33)), 5.0)
    return top


@kernel
def run_cycles(
    m: Messages,
    g: Guide,
    a: Atlas,
    rng: np.random.Generator,
    prior: Prior,
    ladder: Ladder,
    cycles: int,
    tuning: bool,
) -> None:
    """In a cycle each rung updates its lengths, topology and parameters, and then neighbours offer to swap.

    The first rung also leaps, if the atlas has any choice to offer.
    """
    order, heats, tops = ladder.order, ladder.heats, ladder.tops
    choices = len(a.table.parts) > 2 * (m.taxa - 2)
    for _ in range(cycles):
        for rung in range(len(heats)):
            state = order[rung]
            _copy(ladder.back[state], m.back)
            _copy(ladder.branch[state], m.branch)
            _copy(ladder.lengths[state], m.lengths)
            g.ready[0] = False
            set_process(m, ladder.values[state], ladder.groups[state])
            leaping = choices and rung == 0
            moves = (3 * m.taxa) // (1 + leaping)
            top, accepted = move_tree(m, g, rng, prior.lengths, heats[rung], moves)
            if rung == 0:
                ladder.tally[1] += accepted
                ladder.tally[3] += moves
            if leaping:
                top, accepted = leap_tree(m, a, rng, prior.lengths, heats[rung], top, _LEAPS)
                ladder.tally[4] += accepted
            _copy(m.back, ladder.back[state])
            _copy(m.branch, ladder.branch[state])
            tops[state] = _move_parameters(m, rng, prior, ladder, rung, top, tuning)
        for rung in range(ladder.tally[0] % 2, len(heats) - 1, 2):
            colder, hotter = order[rung], order[rung + 1]
            if math.log(rng.random()) < (heats[rung] - heats[rung + 1]) * (tops[hotter] - tops[colder]):
                order[rung], order[rung + 1] = hotter, colder
                ladder.tally[2] += rung == 0
        ladder.tally[0] += 1


@kernel
def log_priors(table: NDArray, values: NDArray) -> NDArray:
    """`log_prior` for each row of ``values``."""
    out = np.empty(len(values))
    for row in range(len(values)):
        out[row] = log_prior(table, values[row])
    return out
