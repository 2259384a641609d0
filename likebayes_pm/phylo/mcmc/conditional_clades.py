"""What a sample of trees says about how each clade divides, and about the length of each branch.

Trees hang from their first tip. A *fork* is a clade with its two parts, and a *context* is a fork with one of
its sides, numbered ``2 * fork + side``. A clade is known by its key, the XOR of its tips' random 63 bits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Clades(NamedTuple):
    """Conditional clade frequencies (Larget 2013), also given the context (Zhang and Matsen 2018)."""

    tips: NDArray
    """The key of each tip."""
    keys: NDArray
    """The key of each clade, ascending."""
    parts: NDArray
    """For each context, the clade on that side."""
    starts: NDArray
    """Where the options of each clade, and then those of each context, begin."""
    options: NDArray
    """Forks, ascending within a clade or context. Those of the clades count up from 0."""
    counts: NDArray
    """How often each option was taken."""
    means: NDArray
    """The mean length of the branch above each clade."""
    by_context: NDArray
    by_fork: NDArray
    """Factors of that mean. The last of each is 1, for a context or fork that is unknown."""
    shapes: NDArray
    """The gamma shape of the length, by clade."""


class Located(NamedTuple):
    """Tree by branch. The first branch stands for the clade of all the other tips; -1 is unknown or none."""

    clades: NDArray
    contexts: NDArray
    forks: NDArray


def _tip_keys(taxa: int) -> NDArray:
    return np.random.default_rng(0).integers(2**63, size=taxa)


def _keys(parents: NDArray) -> NDArray:
    """The key of each branch of canonical trees."""
    trees, branches = parents.shape
    keys, rows = np.zeros(parents.shape, np.int64), np.arange(trees)
    keys[:, 1 : (branches + 3) // 2] = _tip_keys((branches + 3) // 2)[1:]
    for branch in range(1, branches):
        keys[rows, parents[:, branch] % branches] ^= keys[:, branch]
    return keys


def _families(parents: NDArray, clades: NDArray) -> tuple[NDArray, NDArray]:
    """The flat position of the branch above each inner node, and those of its parts, the lower clade first."""
    above, offsets = parents[:, 1:] % parents.shape[1], np.arange(len(parents))[:, None] * parents.shape[1]
    order = np.lexsort((clades[:, 1:], above))
    nodes = np.take_along_axis(above, order[:, ::2], 1) + offsets
    return nodes.ravel(), (1 + order + offsets).reshape(-1, 2)


def _located(clades: NDArray, nodes: NDArray, sides: NDArray, own: NDArray) -> Located:
    forks, contexts = np.full((2, *clades.shape), -1)
    forks.flat[nodes], contexts.flat[sides] = own, np.maximum(2 * own[:, None] + [0, 1], -1)
    return Located(clades, contexts, forks)


def _positions(ascending: NDArray, wanted: NDArray) -> NDArray:
    found = np.searchsorted(ascending, wanted) % len(ascending)
    return np.where(ascending[found] == wanted, found, -1)


def locate(table: Clades, parents: NDArray) -> Located:
    """Look up rows of canonical ``parents``."""
    clades, count = _positions(table.keys, _keys(parents)), len(table.keys)
    nodes, sides = _families(parents, clades)
    known = option_rows(table)[: table.starts[count]] * count + table.parts[::2]
    wanted = np.where(clades.flat[sides[:, 0]] < 0, -1, clades.flat[nodes] * count + clades.flat[sides[:, 0]])
    return _located(clades, nodes, sides, _positions(known, wanted))


def option_rows(table: Clades) -> NDArray:
    """The clade, or after those the context, that each option belongs to."""
    return np.repeat(np.arange(len(table.starts) - 1), np.diff(table.starts))


def option_chances(table: Clades, power: float = 1.0) -> NDArray:
    """Each option's share of its clade or context, with the counts raised to ``power``."""
    rows, weights = option_rows(table), table.counts**power
    return weights / np.bincount(rows, weights)[rows]


def mean_lengths(table: Clades, at: Located) -> NDArray:
    return table.means[at.clades] * table.by_context[at.contexts] * table.by_fork[at.forks]


def learn_clades(parents: NDArray, lengths: NDArray) -> Clades:
    """From rows of canonical ``parents`` and their branch ``lengths``."""
    keys, clades = np.unique(_keys(parents), return_inverse=True)
    nodes, sides = _families(parents, clades)
    wholes, parts = clades.flat[nodes], clades.flat[sides]
    _, example, own = np.unique(wholes * len(keys) + parts[:, 0], return_index=True, return_inverse=True)
    at, forks = Located(*map(np.ravel, _located(clades, nodes, sides, own))), len(example)
    inner = (at.forks >= 0) & (at.contexts >= 0)
    rows = np.concatenate([wholes, len(keys) + at.contexts[inner]])
    codes, counts = np.unique(rows * forks + np.concatenate([own, at.forks[inner]]), return_counts=True)
    return Clades(
        _tip_keys((parents.shape[1] + 3) // 2),
        keys,
        parts[example].ravel(),
        np.searchsorted(codes, forks * np.arange(len(keys) + 2 * forks + 1)),
        codes % forks,
        counts.astype(float),
        *_length_model(lengths.ravel(), at, forks),
    )


def _length_model(lengths: NDArray, at: Located, forks: int) -> tuple[NDArray, ...]:
    """Fit each kind of factor in turn. A rare context or fork keeps a factor near 1."""
    seen = np.bincount(at.clades)
    means = np.bincount(at.clades, lengths) / seen
    ratios, factors = lengths / means[at.clades], (np.ones(2 * forks + 1), np.ones(forks + 1))
    for _ in range(3):
        for factor, which in zip(factors, (at.contexts, at.forks), strict=True):
            ratios *= factor[which]
            factor[:-1] = (np.bincount(which + 1, ratios)[1:] + 1) / (np.bincount(which + 1)[1:] + 1)
            ratios /= factor[which]
    squares = np.bincount(at.clades, (ratios - 1) ** 2)
    # As for a count of substitutions, the variance grows with the mean. That guides the rare clades.
    guess = np.clip(np.median((squares / seen * means)[at.clades]) / means, 1e-6, 1.0)
    return means, *factors, seen / (1.1 * squares + 2 * guess)
