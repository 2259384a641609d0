"""Metropolis-coupled MCMC (Geyer 1991) over trees, substitution parameters and substitution models."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.mcmc.clade_moves import CladeProposal, move_clades
from likebayes_pm.phylo.mcmc.parameter_moves import PriorTables, log_prior, multiply_values, split_or_merge
from likebayes_pm.phylo.mcmc.tree_moves import bactrian_step, length_prior_ratio, move_tree, tree_length
from likebayes_pm.phylo.topology.half_edges import GAMMA_ON, LinkedTree, log_likelihood_at, set_parameters
from likebayes_pm.phylo.topology.spr import Parsimony

CYCLES, MOVES_ACCEPTED, SWAPS_ACCEPTED, MOVES_TRIED, CLADE_MOVES_ACCEPTED, COUNTERS = range(6)
MAX_STEP = 5.0

_MOVES_PER_TAXON = 3  # NNI and SPR moves in a cycle; half as many beside conditional-clade moves
_CLADE_MOVES = 8  # for each clade in a cycle; most draw the present subsplit again, which costs little
_JUMPS = 7  # in a cycle: one that switches gamma rates, and six that split or merge
_TARGET_ACCEPTANCE, _ADAPTATION_RATE = 0.33, 0.1


class Ladder(NamedTuple):
    """The states of the coupled chains. Rung r holds the state ``order[r]`` at the heat ``heats[r]``."""

    heats: NDArray
    """The powers of the likelihood. The first rung is the cold chain."""
    order: NDArray
    back: NDArray
    branch: NDArray
    lengths: NDArray
    values: NDArray
    groups: NDArray
    log_likelihoods: NDArray
    directions: NDArray
    """Rows along which to step, in the log of each value and of the tree length."""
    steps: NDArray
    """By rung and direction."""
    counters: NDArray
    """Of the cold chain, from `CYCLES` on."""


@inner_kernel
def _copy(source: NDArray, target: NDArray) -> None:
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@kernel
def _move_parameters(
    tree: LinkedTree,
    rng: np.random.Generator,
    prior: PriorTables,
    ladder: Ladder,
    rung: int,
    log_lik: float,
    tuning: bool,
) -> float:
    state, heat, directions = ladder.order[rung], ladder.heats[rung], len(ladder.directions)
    values, groups, lengths = ladder.values[state], ladder.groups[state], ladder.lengths[state]
    new_values, new_groups = np.empty(len(values)), np.empty(len(groups), np.int64)
    _copy(tree.lengths, lengths)
    for move in range(directions + (_JUMPS if prior.jumping else 0)):
        _copy(values, new_values)
        _copy(groups, new_groups)
        _copy(lengths, tree.lengths)
        log_ratio = 0.0
        if move < directions:
            step = ladder.steps[rung, move] * bactrian_step(rng)
            multiply_values(prior.values, ladder.directions[move], step, new_values)
            growth, total = step * ladder.directions[move, -1], tree_length(tree)
            for branch in range(len(lengths)):
                tree.lengths[branch] *= math.exp(growth)
            log_factor = len(lengths) * growth
            log_ratio = log_prior(prior.values, new_values) - log_prior(prior.values, values) + log_factor
            log_ratio += length_prior_ratio(prior.lengths, total, total * math.expm1(growth), log_factor)
        elif move == directions:  # always offering the other state could make the chain periodic
            new_groups[GAMMA_ON] = rng.random() < 0.5
        else:
            log_ratio = split_or_merge(rng, new_values, new_groups)
        accepted = False
        if log_ratio > -np.inf:
            set_parameters(tree, new_values, new_groups)
            found = log_likelihood_at(tree, 0)
            accepted = math.log(rng.random()) < log_ratio + heat * (found - log_lik)
            if accepted:
                log_lik = found
                _copy(new_values, values)
                _copy(new_groups, groups)
                _copy(tree.lengths, lengths)
        if tuning and move < directions:
            factor = math.exp(_ADAPTATION_RATE * (accepted - _TARGET_ACCEPTANCE))
            ladder.steps[rung, move] = min(ladder.steps[rung, move] * factor, MAX_STEP)
    return log_lik


@kernel
def run_cycles(
    tree: LinkedTree,
    parsimony: Parsimony,
    proposal: CladeProposal,
    rng: np.random.Generator,
    prior: PriorTables,
    ladder: Ladder,
    cycles: int,
    tuning: bool,
) -> None:
    """In a cycle each rung updates its lengths, topology and parameters, and then neighbours offer to swap.

    The cold chain also makes conditional-clade moves, if the proposal knows more than one tree.
    """
    order, heats, log_likelihoods = ladder.order, ladder.heats, ladder.log_likelihoods
    several_trees = len(proposal.table.parts) > 2 * (tree.taxa - 2)
    for _ in range(cycles):
        for rung in range(len(heats)):
            state = order[rung]
            _copy(ladder.back[state], tree.back)
            _copy(ladder.branch[state], tree.branch)
            _copy(ladder.lengths[state], tree.lengths)
            parsimony.valid[0] = False
            set_parameters(tree, ladder.values[state], ladder.groups[state])
            with_clades = several_trees and rung == 0
            moves = _MOVES_PER_TAXON * tree.taxa // (2 if with_clades else 1)
            log_lik, accepted = move_tree(tree, parsimony, rng, prior.lengths, heats[rung], moves)
            if rung == 0:
                ladder.counters[MOVES_ACCEPTED] += accepted
                ladder.counters[MOVES_TRIED] += moves
            if with_clades:
                log_lik, accepted = move_clades(
                    tree, proposal, rng, prior.lengths, heats[rung], log_lik, _CLADE_MOVES
                )
                ladder.counters[CLADE_MOVES_ACCEPTED] += accepted
            _copy(tree.back, ladder.back[state])
            _copy(tree.branch, ladder.branch[state])
            log_likelihoods[state] = _move_parameters(tree, rng, prior, ladder, rung, log_lik, tuning)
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
