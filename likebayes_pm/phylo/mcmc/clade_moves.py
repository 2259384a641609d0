"""A Metropolis-Hastings move that redraws part of the tree as earlier draws suggest.

A *leap* draws a new fork for one clade, and then for each part, until it reaches subtrees
that the tree has already. Every branch that it meets gets a new length. One leap can do the work of several
regrafts, so it crosses between peaks without visiting the valley. A *deep* leap also redraws the fork of each
subtree that it reaches, and goes on if that differs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.phylo.mcmc.conditional_clades import Clades, option_chances, option_rows
from likebayes_pm.phylo.mcmc.tree_moves import length_odds, tree_length
from likebayes_pm.phylo.topology.half_edges import Messages, height_at, set_length, sources, spoil, turn

CLADE, CONTEXT, FORK, END, SOCKET, BRANCH, OPEN, KEY = range(8)
_FLATTENING = 0.7


class Atlas(NamedTuple):
    """`Clades` as a leap reads them, and its working space."""

    table: Clades
    running: NDArray
    """The running total of each option's chance, within its clade or context."""
    trust: NDArray
    """For each context, the share of draws that heed it rather than the clade alone."""
    where: NDArray
    """For each clade, the end that last held it."""
    present: NDArray
    """For each end that points at the first tip: its clade, context, fork and key."""
    nodes: NDArray
    """Ends above inner nodes that wait their turn."""
    regions: NDArray
    """The branches that a leap removes, and those that it puts in their place, top first. SOCKET is the other
    end of the branch; an OPEN one has its two parts in the region too."""
    lengths: NDArray


def atlas(table: Clades) -> Atlas:
    """Rare forks get more than their share, since a short run misjudges the weight of a peak."""
    taxa = len(table.tips)
    seen = np.bincount(option_rows(table), table.counts, len(table.starts) - 1)[len(table.keys) :]
    return Atlas(
        table,
        np.append(0.0, option_chances(table, _FLATTENING).cumsum()),
        0.85 * seen / (seen + 3),
        np.zeros(len(table.keys), np.int64),
        np.zeros((4 * taxa, KEY + 1), np.int64),
        np.zeros(2 * taxa, np.int64),
        np.zeros((2, 2 * taxa, KEY), np.int64),
        np.zeros((2, 2 * taxa)),
    )


@inner_kernel
def _last_at_most(values: NDArray, low: int, high: int, wanted: float) -> int:
    """The last position from ``low`` up to ``high`` whose value is at most ``wanted``, or else ``low``."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if element(values, middle) <= wanted else (low, middle)
    return low


@inner_kernel
def _locate(m: Messages, a: Atlas) -> None:
    """Look up each clade of the tree, parts before wholes."""
    t, here, count = a.table, a.present, 1
    a.nodes[0] = m.back[0]
    for end in range(len(m.back)):
        here[end, CLADE] = -1
    for i in range(m.taxa - 2):
        for end in sources(m.taxa, m.back, element(a.nodes, i)):
            if end >= m.taxa:
                a.nodes[count], count = end, count + 1
    for i in range(1, 2 * m.taxa - 2):
        end = i if i < m.taxa else element(a.nodes, 2 * m.taxa - 3 - i)
        one, other = sources(m.taxa, m.back, end)
        key = t.tips[end] if end < m.taxa else here[one, KEY] ^ here[other, KEY]
        clade = _last_at_most(t.keys, 0, len(t.keys), key)
        here[end, KEY], here[end, CLADE], here[end, CONTEXT], here[end, FORK] = key, -1, -1, -1
        if t.keys[clade] != key:
            continue
        here[end, CLADE], a.where[clade] = clade, end
        for option in range(t.starts[clade], t.starts[clade + 1]):
            fork = t.options[option]
            if t.parts[2 * fork] == here[one, CLADE] or t.parts[2 * fork] == here[other, CLADE]:
                side = t.parts[2 * fork] == here[other, CLADE]
                here[end, FORK], here[one, CONTEXT], here[other, CONTEXT] = (
                    fork,
                    2 * fork + side,
                    2 * fork + 1 - side,
                )


@inner_kernel
def _draw_fork(a: Atlas, rng: np.random.Generator, clade: int, context: int) -> int:
    t = a.table
    row = len(t.keys) + context if context >= 0 and rng.random() < a.trust[context] else clade
    first = element(t.starts, row)
    return t.options[
        _last_at_most(a.running, first, element(t.starts, row + 1), a.running[first] + rng.random())
    ]


@inner_kernel
def _chance(a: Atlas, row: int, fork: int) -> float:
    t = a.table
    option = _last_at_most(t.options, element(t.starts, row), element(t.starts, row + 1), fork)
    return a.running[option + 1] - a.running[option] if t.options[option] == fork else 0.0


@inner_kernel
def _gamma(t: Clades, row: NDArray) -> tuple[float, float]:
    """The shape and rate of the length of a region's branch."""
    mean = t.means[row[CLADE]] * t.by_context[row[CONTEXT]] * t.by_fork[row[FORK]]
    return t.shapes[row[CLADE]], t.shapes[row[CLADE]] / mean


@inner_kernel
def _log_density(a: Atlas, region: NDArray, lengths: NDArray, count: int, deep: bool) -> float:
    """The log density with which a leap draws this region."""
    total = 0.0
    for i in range(count):
        clade, context, fork = region[i, CLADE], region[i, CONTEXT], region[i, FORK]
        if region[i, OPEN] or (deep and fork >= 0):
            chance = _chance(a, clade, fork)
            if context >= 0:
                chance += a.trust[context] * (_chance(a, len(a.table.keys) + context, fork) - chance)
            total += math.log(chance)
        shape, rate = _gamma(a.table, region[i])
        total += shape * math.log(rate * lengths[i]) - rate * lengths[i] - math.log(lengths[i])
        total -= math.lgamma(shape)
    return total


@inner_kernel
def _draw_region(m: Messages, a: Atlas, rng: np.random.Generator, top: int, deep: bool) -> int:
    """Fill in the forks of the new region. Returns its size, or 0 if it is the old one."""
    new, here, count, i, changed = a.regions[1], a.present, 1, 0, False
    new[0, CLADE], new[0, CONTEXT] = here[top, CLADE], here[top, CONTEXT]
    while i < count:
        clade = new[i, CLADE]
        end = element(a.where, clade)
        known = here[end, CLADE] == clade
        fork = here[end, FORK]
        if i == 0 or not known or (deep and end >= m.taxa):
            fork = _draw_fork(a, rng, clade, new[i, CONTEXT])
        differs = not known or fork != here[end, FORK]
        new[i, FORK], new[i, END], new[i, OPEN] = fork, end, differs or (deep and i == 0)
        changed |= differs
        for side in range(2 * new[i, OPEN]):
            new[count, CLADE], new[count, CONTEXT] = a.table.parts[2 * fork + side], 2 * fork + side
            count += 1
        i += 1
    return count * changed


@inner_kernel
def _old_region(m: Messages, a: Atlas, top: int, size: int) -> bool:
    """List the branches that the new region replaces, and give it their ends. False if no leap leads back."""
    old, new, here = a.regions[0], a.regions[1], a.present
    for i in range(size):
        if not new[i, OPEN]:
            here[new[i, END], OPEN] = -1
    old[0, END], count, reversible = top, 1, True
    for i in range(size):
        end = old[i, END]
        for column in range(END):
            old[i, column] = here[end, column]
        old[i, SOCKET], old[i, BRANCH], old[i, OPEN] = m.back[end], m.branch[end], here[end, OPEN] + 1
        a.lengths[0, i], new[i, BRANCH], here[end, OPEN] = m.lengths[m.branch[end]], m.branch[end], 0
        if old[i, OPEN]:
            old[count, END], old[count + 1, END] = sources(m.taxa, m.back, end)
            count, reversible = count + 2, reversible and old[i, FORK] >= 0
    new[0, SOCKET], count, spare = old[0, SOCKET], 1, 0
    for i in range(size):
        if new[i, OPEN]:
            while not old[spare, OPEN]:
                spare += 1
            new[i, END], spare = old[spare, END], spare + 1
            new[count, SOCKET] = turn(m.taxa, new[i, END])
            new[count + 1, SOCKET], count = turn(m.taxa, new[count, SOCKET]), count + 2
    return reversible


@inner_kernel
def _install(m: Messages, a: Atlas, which: int, size: int) -> None:
    region = a.regions[which]
    for i in range(size):
        end, socket, branch = region[i, END], region[i, SOCKET], region[i, BRANCH]
        m.back[end], m.back[socket], m.branch[end], m.branch[socket] = socket, end, branch, branch
        set_length(m, branch, a.lengths[which, i])
        a.where[region[i, CLADE]] = end
        for column in range(END):
            a.present[end, column] = region[i, column]
    for i in range(size):
        spoil(m, region[i, END])


@inner_kernel
def _leap(
    m: Messages, a: Atlas, rng: np.random.Generator, prior: NDArray, heat: float, height: float, top: int
) -> tuple[float, bool]:
    deep = rng.random() < 0.5
    size = _draw_region(m, a, rng, top, deep)
    if not size or not _old_region(m, a, top, size):
        return height, False
    added = log_product = 0.0
    for i in range(size):
        shape, rate = _gamma(a.table, a.regions[1, i])
        a.lengths[1, i] = rng.standard_gamma(shape) / rate
        added += a.lengths[1, i] - a.lengths[0, i]
        log_product += math.log(a.lengths[1, i] / a.lengths[0, i])
    if not abs(log_product) < np.inf:
        return height, False
    odds = length_odds(prior, tree_length(m), added, log_product)
    odds += _log_density(a, a.regions[0], a.lengths[0], size, deep)
    odds -= _log_density(a, a.regions[1], a.lengths[1], size, deep)
    _install(m, a, 1, size)
    found = height_at(m, top)
    if math.log(rng.random()) < odds + heat * (found - height):
        return found, True
    _install(m, a, 0, size)
    return height, False


@kernel(allocates=False)
def leap_tree(
    m: Messages, a: Atlas, rng: np.random.Generator, prior: NDArray, heat: float, height: float, tries: int
) -> tuple[float, int]:
    """Try leaps at each clade and then within its parts. Returns the log-likelihood and the number accepted.

    No leap within a part changes which parts there are, so this order keeps the posterior, and it reuses messages.
    """
    _locate(m, a)
    waiting, accepted = 1, 0
    while waiting:
        waiting -= 1
        top = element(a.nodes, waiting)
        for _ in range(tries if a.present[top, FORK] >= 0 else 0):
            height, moved = _leap(m, a, rng, prior, heat, height, top)
            accepted += moved
        for end in sources(m.taxa, m.back, top):
            if end >= m.taxa:
                a.nodes[waiting], waiting = end, waiting + 1
    return height, accepted
