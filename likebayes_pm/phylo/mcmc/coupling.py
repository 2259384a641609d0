"""Metropolis-coupled MCMC (Geyer 1991) over trees, and over the model's other variables."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.mcmc.clade_moves import CladeProposal, move_clades
from likebayes_pm.phylo.mcmc.parameter_moves import jump, other_integer
from likebayes_pm.phylo.mcmc.target import (
    JACOBIAN,
    LIKELIHOOD,
    PRIOR,
    LengthPrior,
    Target,
    evaluate_graph,
    take_up,
)
from likebayes_pm.phylo.mcmc.tree_moves import bactrian_step, move_tree
from likebayes_pm.phylo.topology.half_edges import log_likelihood_at
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part
from likebayes_pm.phylo.topology.spr import Parsimony

CYCLES, MOVES_ACCEPTED, SWAPS_ACCEPTED, MOVES_TRIED, CLADE_MOVES_ACCEPTED, COUNTERS = range(6)
CENTRE, SPREAD, CHANCE = range(3)

_MOVES_PER_TAXON = 3  # NNI and SPR moves in a cycle; half as many beside conditional-clade moves
_CLADE_MOVES = 8  # for each clade in a cycle; most draw the present subsplit again, which costs little
_JUMPS = 6  # in a cycle, for each mixed model
_MAX_STEP = 1e12
_LOGISTIC_SCALE = 0.62  # in standard deviations: a little wider than the normal, with heavier tails
_MAX_CHANCE, _MIN_CHANCE, _CHANCE_ADAPTATION = 0.9, 0.05, 0.04
_TARGET_ACCEPTANCE, _ADAPTATION_RATE = 0.33, 0.1


class DiscreteMoves(NamedTuple):
    """The arrays of these names in a `TreePosterior`."""

    integers: NDArray
    jumps: NDArray


class Ladder(NamedTuple):
    """The states of the coupled chains. Rung r holds the state ``order[r]`` at the heat ``heats[r]``."""

    heats: NDArray
    """The powers of the likelihood. The first rung is the cold chain."""
    order: NDArray
    back: NDArray
    branch: NDArray
    lengths: NDArray
    values: NDArray
    log_priors: NDArray
    """Without the topology's, and with every variable on its own scale."""
    log_likelihoods: NDArray
    directions: NDArray
    """Rows along which to step, in the values and the log tree length."""
    axes: NDArray
    """For each direction, the row whose product with the same vector is the position along it."""
    fits: NDArray
    """For each direction, the `CENTRE` and `SPREAD` of that position, and the `CHANCE` of drawing it afresh."""
    steps: NDArray
    """By rung and direction."""
    counters: NDArray
    """Of the cold chain, from `CYCLES` on."""


@inner_kernel
def _copy(source: NDArray, target: NDArray) -> None:
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@inner_kernel
def _redraw(rng: np.random.Generator, ladder: Ladder, state: int, move: int) -> tuple[float, float]:
    """The step to a position drawn afresh along a direction, and the log Hastings ratio.

    Where the posterior is near normal, this is worth about three steps of a random walk.
    """
    total = 0.0
    for length in ladder.lengths[state]:
        total += length
    position = ladder.axes[move, -1] * math.log(total) if ladder.axes[move, -1] else 0.0
    for i in range(ladder.values.shape[1]):
        position += ladder.axes[move, i] * ladder.values[state, i]
    scale, u = _LOGISTIC_SCALE * ladder.fits[move, SPREAD], rng.random()
    old = (position - ladder.fits[move, CENTRE]) / scale
    log_reverse = -abs(old) - 2 * math.log1p(math.exp(-abs(old)))
    return scale * (math.log(u / (1 - u)) - old), log_reverse - math.log(u * (1 - u))


@kernel
def _move_values(
    trees: PartitionedTree,
    rng: np.random.Generator,
    target: Target,
    moves: DiscreteMoves,
    ladder: Ladder,
    rung: int,
    tuning: bool,
) -> None:
    """Step along each direction, change each integer, and jump among substitution models."""
    state, heat, directions = ladder.order[rung], ladder.heats[rung], len(ladder.directions)
    values, lengths = ladder.values[state], ladder.lengths[state]
    new_lengths, new_values = target.point[: target.branches], target.point[target.branches :]
    evaluate_graph(target)
    log_prior, log_lik = target.outputs[PRIOR], target.outputs[LIKELIHOOD]
    ladder.log_priors[state] = log_prior - target.outputs[JACOBIAN]
    for k in range(trees.count):
        target.log_likelihoods[k] = log_likelihood_at(part(trees, k), 0)
        log_lik += target.log_likelihoods[k]
    first_jump = directions + len(moves.integers)
    for move in range(first_jump + _JUMPS * len(moves.jumps)):
        _copy(values, new_values)
        _copy(lengths, new_lengths)
        log_ratio, afresh = 0.0, move < directions and heat == 1 and rng.random() < ladder.fits[move, CHANCE]
        if move < directions:
            if afresh:
                step, log_ratio = _redraw(rng, ladder, state, move)
            else:
                step = ladder.steps[rung, move] * bactrian_step(rng)
            for i in range(len(values)):
                new_values[i] += step * ladder.directions[move, i]
            growth = step * ladder.directions[move, -1]
            for branch in range(target.branches):
                new_lengths[branch] *= math.exp(growth)
            log_ratio += target.branches * growth
        elif move < first_jump:
            place, lowest, highest = moves.integers[move - directions]
            new_values[place] = other_integer(rng, values[place], lowest, highest)
        else:
            grouping, first_rate = moves.jumps[(move - first_jump) // _JUMPS]
            log_ratio = jump(rng, new_values, grouping, first_rate)
        accepted = False
        if evaluate_graph(target):
            found = take_up(trees, target)
            if move < first_jump:  # a jump has allowed for the prior of its variables
                log_ratio += target.outputs[PRIOR] - log_prior
            accepted = math.log(rng.random()) < log_ratio + heat * (found - log_lik)
            if accepted:
                log_prior, log_lik = target.outputs[PRIOR], found
                ladder.log_priors[state] = log_prior - target.outputs[JACOBIAN]
                _copy(new_values, values)
                _copy(new_lengths, lengths)
        if tuning and afresh:  # its chance follows its acceptance rate
            chance = ladder.fits[move, CHANCE] + _CHANCE_ADAPTATION * (accepted - ladder.fits[move, CHANCE])
            ladder.fits[move, CHANCE] = min(max(chance, _MIN_CHANCE), _MAX_CHANCE)
        elif tuning and move < directions:
            factor = math.exp(_ADAPTATION_RATE * (accepted - _TARGET_ACCEPTANCE))
            ladder.steps[rung, move] = min(ladder.steps[rung, move] * factor, _MAX_STEP)
    ladder.log_likelihoods[state] = log_lik


@kernel
def _take_state(trees: PartitionedTree, target: Target, ladder: Ladder, state: int) -> None:
    for k in range(trees.count):
        tree = part(trees, k)
        _copy(ladder.back[state], tree.back)
        _copy(ladder.branch[state], tree.branch)
        target.log_likelihoods[k] = np.nan
    _copy(ladder.lengths[state], target.point[: target.branches])
    _copy(ladder.values[state], target.point[target.branches :])
    evaluate_graph(target)
    take_up(trees, target)


@kernel
def run_cycles(
    trees: PartitionedTree,
    parsimony: Parsimony,
    proposal: CladeProposal,
    rng: np.random.Generator,
    target: Target,
    prior: LengthPrior,
    discrete: DiscreteMoves,
    ladder: Ladder,
    cycles: int,
    tuning: bool,
) -> None:
    """In a cycle each rung updates its lengths, topology and values, and then neighbours offer to swap.

    The cold chain also makes conditional-clade moves, if the proposal knows more than one tree.
    """
    order, heats, log_likelihoods, tree = ladder.order, ladder.heats, ladder.log_likelihoods, part(trees, 0)
    several_trees = target.branches > 0 and len(proposal.table.parts) > 2 * (tree.taxa - 2)
    for _ in range(cycles):
        for rung in range(len(heats)):
            state = order[rung]
            _take_state(trees, target, ladder, state)
            parsimony.valid[0] = False
            with_clades = several_trees and rung == 0
            moves = _MOVES_PER_TAXON * tree.taxa // (2 if with_clades else 1)
            log_lik, accepted = move_tree(trees, parsimony, rng, prior, heats[rung], moves)
            if rung == 0:
                ladder.counters[MOVES_ACCEPTED] += accepted
                ladder.counters[MOVES_TRIED] += moves
            if with_clades:
                _, accepted = move_clades(trees, proposal, rng, prior, heats[rung], log_lik, _CLADE_MOVES)
                ladder.counters[CLADE_MOVES_ACCEPTED] += accepted
            _copy(tree.back, ladder.back[state])
            _copy(tree.branch, ladder.branch[state])
            _copy(tree.lengths, ladder.lengths[state])
            _move_values(trees, rng, target, discrete, ladder, rung, tuning)
        for rung in range(ladder.counters[CYCLES] % 2, len(heats) - 1, 2):
            colder, hotter = order[rung], order[rung + 1]
            gain = log_likelihoods[hotter] - log_likelihoods[colder]
            if math.log(rng.random()) < (heats[rung] - heats[rung + 1]) * gain:
                order[rung], order[rung + 1] = hotter, colder
                if rung == 0:
                    ladder.counters[SWAPS_ACCEPTED] += 1
        ladder.counters[CYCLES] += 1


def acceptance_rates(counters: NDArray) -> dict[str, float]:
    return {
        "topology_acceptance": counters[MOVES_ACCEPTED] / max(counters[MOVES_TRIED], 1),
        "swap_acceptance": 2
        * counters[SWAPS_ACCEPTED]
        / counters[CYCLES],  # one is offered every other cycle
        "clade_moves_per_cycle": counters[CLADE_MOVES_ACCEPTED] / counters[CYCLES],
    }
