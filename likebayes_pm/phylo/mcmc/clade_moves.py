"""The conditional-clade proposal: a Metropolis-Hastings move that redraws part of the tree from earlier draws.

It draws a new subsplit for one clade from `ConditionalClades`, and then one for each part, until it reaches
subtrees that the tree has already. Every branch in that *region* gets a new length. One such move can do the
work of several SPR moves, so it crosses between modes without visiting the trees between them. A *deep* move also
redraws the subsplit of each subtree that it reaches, and goes on if that differs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.mcmc.conditional_clades import ConditionalClades, option_chances, option_rows
from likebayes_pm.phylo.mcmc.target import LengthPrior, length_ratio, settle_prior, start_prior
from likebayes_pm.phylo.topology.half_edges import (
    LinkedTree,
    child_slots,
    connect,
    invalidate,
    list_internal_nodes,
    next_edge,
)
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part, total_log_likelihood

# The columns that describe a branch. EDGE and SOCKET are its lower and upper half-edges. A branch of a region
# is OPEN if its two parts are in the region too.
CLADE, CONTEXT, SUBSPLIT, EDGE, SOCKET, BRANCH, OPEN, KEY = range(8)
_OLD, _NEW = 0, 1

_FLATTENING = 0.7  # the power of the counts, since a short run misjudges the weight of a mode
_MAX_CONTEXT_WEIGHT, _CONTEXT_PSEUDOCOUNT = 0.85, 3


class CladeProposal(NamedTuple):
    """`ConditionalClades` as the move reads them, and its working space."""

    table: ConditionalClades
    cumulative: NDArray
    """The running total of each option's chance, within its clade or context."""
    context_weight: NDArray
    """For each context, the share of draws that heed it rather than the clade alone."""
    edge_of: NDArray
    """For each clade, the half-edge that last held it."""
    present: NDArray
    """For each half-edge that points at the first tip: its clade, context, subsplit and key."""
    nodes: NDArray
    """Half-edges above internal nodes that wait their turn."""
    regions: NDArray
    """The branches that a move removes, and those that it puts in their place, from the top down."""
    lengths: NDArray


def clade_proposal(table: ConditionalClades) -> CladeProposal:
    taxa = len(table.tips)
    seen = np.bincount(option_rows(table), table.counts, len(table.starts) - 1)[len(table.keys) :]
    return CladeProposal(
        table,
        cumulative=np.append(0.0, option_chances(table, _FLATTENING).cumsum()),
        context_weight=_MAX_CONTEXT_WEIGHT * seen / (seen + _CONTEXT_PSEUDOCOUNT),
        edge_of=np.zeros(len(table.keys), np.int64),
        present=np.zeros((4 * taxa, KEY + 1), np.int64),
        nodes=np.zeros(2 * taxa, np.int64),
        regions=np.zeros((2, 2 * taxa, KEY), np.int64),
        lengths=np.zeros((2, 2 * taxa)),
    )


@inner_kernel
def _last_at_most(values: NDArray, low: int, high: int, wanted: float) -> int:
    """The last position from ``low`` up to ``high`` whose value is at most ``wanted``, or else ``low``."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if element(values, middle) <= wanted else (low, middle)
    return low


@inner_kernel
def _locate(tree: LinkedTree, proposal: CladeProposal) -> None:
    """Look up each clade of the tree, parts before wholes."""
    table, here = proposal.table, proposal.present
    list_internal_nodes(tree.taxa, tree.back, proposal.nodes)
    for edge in range(len(tree.back)):
        here[edge, CLADE] = -1
    for i in range(1, 2 * tree.taxa - 2):
        edge = i if i < tree.taxa else element(proposal.nodes, 2 * tree.taxa - 3 - i)
        one, other = child_slots(tree.taxa, tree.back, edge)
        key = table.tips[edge] if edge < tree.taxa else here[one, KEY] ^ here[other, KEY]
        clade = _last_at_most(table.keys, 0, len(table.keys), key)
        here[edge, KEY], here[edge, CLADE], here[edge, CONTEXT], here[edge, SUBSPLIT] = key, -1, -1, -1
        if table.keys[clade] != key:
            continue
        here[edge, CLADE], proposal.edge_of[clade] = clade, edge
        for option in range(table.starts[clade], table.starts[clade + 1]):
            subsplit = table.options[option]
            first_part = table.parts[2 * subsplit]
            if first_part in (here[one, CLADE], here[other, CLADE]):
                side = first_part == here[other, CLADE]
                here[edge, SUBSPLIT] = subsplit
                here[one, CONTEXT], here[other, CONTEXT] = 2 * subsplit + side, 2 * subsplit + 1 - side


@inner_kernel
def _draw_subsplit(proposal: CladeProposal, rng: np.random.Generator, clade: int, context: int) -> int:
    table, row = proposal.table, clade
    if context >= 0 and rng.random() < proposal.context_weight[context]:
        row = len(table.keys) + context
    first, stop = element(table.starts, row), element(table.starts, row + 1)
    mark = proposal.cumulative[first] + rng.random()
    return table.options[_last_at_most(proposal.cumulative, first, stop, mark)]


@inner_kernel
def _chance(proposal: CladeProposal, row: int, subsplit: int) -> float:
    table, cumulative = proposal.table, proposal.cumulative
    first, stop = element(table.starts, row), element(table.starts, row + 1)
    option = _last_at_most(table.options, first, stop, subsplit)
    return cumulative[option + 1] - cumulative[option] if table.options[option] == subsplit else 0.0


@inner_kernel
def _gamma(table: ConditionalClades, row: NDArray) -> tuple[float, float]:
    """The shape and rate of the length of a region's branch."""
    mean = table.means[row[CLADE]] * table.by_context[row[CONTEXT]] * table.by_subsplit[row[SUBSPLIT]]
    return table.shapes[row[CLADE]], table.shapes[row[CLADE]] / mean


@inner_kernel
def _log_density(proposal: CladeProposal, region: NDArray, lengths: NDArray, count: int, deep: bool) -> float:
    """The log density with which the move draws this region."""
    total = 0.0
    for i in range(count):
        clade, context, subsplit = region[i, CLADE], region[i, CONTEXT], region[i, SUBSPLIT]
        if region[i, OPEN] or (deep and subsplit >= 0):
            chance = _chance(proposal, clade, subsplit)
            if context >= 0:
                in_context = _chance(proposal, len(proposal.table.keys) + context, subsplit)
                chance += proposal.context_weight[context] * (in_context - chance)
            total += math.log(chance)
        shape, rate = _gamma(proposal.table, region[i])
        total += shape * math.log(rate * lengths[i]) - rate * lengths[i] - math.log(lengths[i])
        total -= math.lgamma(shape)
    return total


@inner_kernel
def _draw_region(
    tree: LinkedTree, proposal: CladeProposal, rng: np.random.Generator, top: int, deep: bool
) -> int:
    """Fill in the subsplits of the new region. Returns its size, or 0 if it is the old one."""
    new, here, count, i, changed = proposal.regions[_NEW], proposal.present, 1, 0, False
    new[0, CLADE], new[0, CONTEXT] = here[top, CLADE], here[top, CONTEXT]
    while i < count:
        clade = new[i, CLADE]
        edge = element(proposal.edge_of, clade)
        known = here[edge, CLADE] == clade
        subsplit = here[edge, SUBSPLIT]
        if i == 0 or not known or (deep and edge >= tree.taxa):
            subsplit = _draw_subsplit(proposal, rng, clade, new[i, CONTEXT])
        differs = not known or subsplit != here[edge, SUBSPLIT]
        new[i, SUBSPLIT], new[i, EDGE], new[i, OPEN] = subsplit, edge, differs or (deep and i == 0)
        changed |= differs
        for side in range(2 if new[i, OPEN] else 0):
            context = 2 * subsplit + side
            new[count, CLADE], new[count, CONTEXT] = proposal.table.parts[context], context
            count += 1
        i += 1
    return count if changed else 0


@inner_kernel
def _old_region(tree: LinkedTree, proposal: CladeProposal, top: int, size: int) -> bool:
    """List the branches that the new region replaces, and give it their half-edges. False if no move leads back."""
    old, new, here = proposal.regions[_OLD], proposal.regions[_NEW], proposal.present
    for i in range(size):
        if not new[i, OPEN]:
            here[new[i, EDGE], OPEN] = -1  # marks the subtrees that are kept
    old[0, EDGE], count, reversible = top, 1, True
    for i in range(size):
        edge = old[i, EDGE]
        for column in range(EDGE):
            old[i, column] = here[edge, column]
        old[i, SOCKET] = tree.back[edge]
        old[i, BRANCH] = tree.branch[edge]
        old[i, OPEN], here[edge, OPEN] = here[edge, OPEN] + 1, 0
        proposal.lengths[_OLD, i] = tree.lengths[tree.branch[edge]]
        if old[i, OPEN]:
            old[count, EDGE], old[count + 1, EDGE] = child_slots(tree.taxa, tree.back, edge)
            count, reversible = count + 2, reversible and old[i, SUBSPLIT] >= 0
    new[0, SOCKET], count, reused = old[0, SOCKET], 1, 0
    for i in range(size):
        if new[i, OPEN]:
            while not old[reused, OPEN]:
                reused += 1
            new[i, EDGE], reused = old[reused, EDGE], reused + 1
            new[count, SOCKET] = next_edge(tree.taxa, new[i, EDGE])
            new[count + 1, SOCKET], count = next_edge(tree.taxa, new[count, SOCKET]), count + 2
        new[i, BRANCH] = tree.branch[new[i, EDGE]]  # so a tip keeps the number of its branch
    return reversible


@inner_kernel
def _install(trees: PartitionedTree, proposal: CladeProposal, which: int, size: int) -> None:
    region = proposal.regions[which]
    for k in range(trees.count):
        tree = part(trees, k)
        for i in range(size):
            connect(tree, region[i, EDGE], region[i, SOCKET], region[i, BRANCH], proposal.lengths[which, i])
        for i in range(size):
            invalidate(tree, region[i, EDGE])
    for i in range(size):
        proposal.edge_of[region[i, CLADE]] = region[i, EDGE]
        for column in range(EDGE):
            proposal.present[region[i, EDGE], column] = region[i, column]


@inner_kernel
def _move_clade(
    trees: PartitionedTree,
    proposal: CladeProposal,
    rng: np.random.Generator,
    prior: LengthPrior,
    heat: float,
    log_lik: float,
    top: int,
) -> tuple[float, bool]:
    tree, deep = part(trees, 0), rng.random() < 0.5
    size = _draw_region(tree, proposal, rng, top, deep)
    if not size or not _old_region(tree, proposal, top, size):
        return log_lik, False
    for i in range(size):
        shape, rate = _gamma(proposal.table, proposal.regions[_NEW, i])
        proposal.lengths[_NEW, i] = rng.standard_gamma(shape) / rate
        if not 0 < proposal.lengths[_NEW, i] < np.inf:
            return log_lik, False
    for i in range(size):
        prior.point[proposal.regions[_NEW, i, BRANCH]] = proposal.lengths[_NEW, i]
    log_ratio = length_ratio(prior, heat)
    log_ratio += _log_density(proposal, proposal.regions[_OLD], proposal.lengths[_OLD], size, deep)
    log_ratio -= _log_density(proposal, proposal.regions[_NEW], proposal.lengths[_NEW], size, deep)
    _install(trees, proposal, _NEW, size)
    found = total_log_likelihood(trees, top)
    accepted = math.log(rng.random()) < log_ratio + heat * (found - log_lik)
    if not accepted:
        _install(trees, proposal, _OLD, size)
    settle_prior(prior, tree, accepted)
    return found if accepted else log_lik, accepted


@kernel(allocates=False)
def move_clades(
    trees: PartitionedTree,
    proposal: CladeProposal,
    rng: np.random.Generator,
    prior: LengthPrior,
    heat: float,
    log_lik: float,
    tries: int,
) -> tuple[float, int]:
    """Try moves at each clade and then within its parts. Returns the log-likelihood and the number accepted.

    No move within a part changes which parts there are, so this order keeps the posterior. It also reuses
    partial likelihoods.
    """
    tree = part(trees, 0)
    _locate(tree, proposal)
    start_prior(prior, tree)
    waiting, accepted = 1, 0
    while waiting:
        waiting -= 1
        top = element(proposal.nodes, waiting)
        for _ in range(tries if proposal.present[top, SUBSPLIT] >= 0 else 0):
            log_lik, moved = _move_clade(trees, proposal, rng, prior, heat, log_lik, top)
            accepted += moved
        for edge in child_slots(tree.taxa, tree.back, top):
            if edge >= tree.taxa:
                proposal.nodes[waiting], waiting = edge, waiting + 1
    return log_lik, accepted
