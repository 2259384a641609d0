"""The conditional clade distribution of a sample of trees, with a gamma distribution for each branch's length.

Trees are rooted at their first tip. A *subsplit* is a clade with the two parts into which it divides. The
*context* of a clade is its parent's subsplit with the side that it is on, numbered ``2 * subsplit + side``.
A clade is known by its key, the XOR of 63 random bits for each of its tips.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class ConditionalClades(NamedTuple):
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
    """Subsplits, ascending within a clade or context. Those of the clades count up from 0."""
    counts: NDArray
    """How often each option was taken."""
    means: NDArray
    """The mean length of the branch above each clade."""
    by_context: NDArray
    by_subsplit: NDArray
    """Factors of that mean. The last of each is 1, for a context or subsplit that is unknown."""
    shapes: NDArray
    """The gamma shape of the length, by clade."""


class Located(NamedTuple):
    """Where each branch of some trees is in `ConditionalClades`, as tree by branch, or -1 if it is not.

    The first branch stands for the clade of all the other tips.
    """

    clades: NDArray
    contexts: NDArray
    subsplits: NDArray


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


def _nodes_and_children(parents: NDArray, clades: NDArray) -> tuple[NDArray, NDArray]:
    """The flat position of the branch above each internal node, and those of its parts, the lower clade first."""
    above, offsets = parents[:, 1:] % parents.shape[1], np.arange(len(parents))[:, None] * parents.shape[1]
    order = np.lexsort((clades[:, 1:], above))
    nodes = np.take_along_axis(above, order[:, ::2], 1) + offsets
    return nodes.ravel(), (1 + order + offsets).reshape(-1, 2)


def _located(clades: NDArray, nodes: NDArray, sides: NDArray, own: NDArray) -> Located:
    subsplits, contexts = np.full((2, *clades.shape), -1)
    subsplits.flat[nodes], contexts.flat[sides] = own, np.maximum(2 * own[:, None] + [0, 1], -1)
    return Located(clades, contexts, subsplits)


def _positions(ascending: NDArray, wanted: NDArray) -> NDArray:
    found = np.searchsorted(ascending, wanted) % len(ascending)
    return np.where(ascending[found] == wanted, found, -1)


def locate(table: ConditionalClades, parents: NDArray) -> Located:
    """Look up rows of canonical ``parents``."""
    clades, count = _positions(table.keys, _keys(parents)), len(table.keys)
    nodes, sides = _nodes_and_children(parents, clades)
    known = option_rows(table)[: table.starts[count]] * count + table.parts[::2]
    wanted = np.where(clades.flat[sides[:, 0]] < 0, -1, clades.flat[nodes] * count + clades.flat[sides[:, 0]])
    return _located(clades, nodes, sides, _positions(known, wanted))


def option_rows(table: ConditionalClades) -> NDArray:
    """The clade, or after those the context, that each option belongs to."""
    return np.repeat(np.arange(len(table.starts) - 1), np.diff(table.starts))


def option_chances(table: ConditionalClades, power: float = 1.0) -> NDArray:
    """Each option's share of its clade or context, with the counts raised to ``power``."""
    rows, weights = option_rows(table), table.counts**power
    return weights / np.bincount(rows, weights)[rows]


def mean_lengths(table: ConditionalClades, at: Located) -> NDArray:
    return table.means[at.clades] * table.by_context[at.contexts] * table.by_subsplit[at.subsplits]


def learn_clades(parents: NDArray, lengths: NDArray) -> ConditionalClades:
    """Count the subsplits in rows of canonical ``parents``, and fit their branch ``lengths``."""
    keys, clades = np.unique(_keys(parents), return_inverse=True)
    nodes, sides = _nodes_and_children(parents, clades)
    wholes, parts = clades.flat[nodes], clades.flat[sides]
    _, example, own = np.unique(wholes * len(keys) + parts[:, 0], return_index=True, return_inverse=True)
    at, subsplits = Located(*map(np.ravel, _located(clades, nodes, sides, own))), len(example)
    inner = (at.subsplits >= 0) & (at.contexts >= 0)
    rows = np.concatenate([wholes, len(keys) + at.contexts[inner]])
    codes, counts = np.unique(
        rows * subsplits + np.concatenate([own, at.subsplits[inner]]), return_counts=True
    )
    means, by_context, by_subsplit, shapes = _length_model(lengths.ravel(), at, subsplits)
    return ConditionalClades(
        tips=_tip_keys((parents.shape[1] + 3) // 2),
        keys=keys,
        parts=parts[example].ravel(),
        starts=np.searchsorted(codes, subsplits * np.arange(len(keys) + 2 * subsplits + 1)),
        options=codes % subsplits,
        counts=counts.astype(float),
        means=means,
        by_context=by_context,
        by_subsplit=by_subsplit,
        shapes=shapes,
    )


def _length_model(lengths: NDArray, at: Located, subsplits: int) -> tuple[NDArray, ...]:
    """Fit each kind of factor in turn. A rare context or subsplit keeps a factor near 1."""
    seen = np.bincount(at.clades)
    means = np.bincount(at.clades, lengths) / seen
    ratios, factors = lengths / means[at.clades], (np.ones(2 * subsplits + 1), np.ones(subsplits + 1))
    for _ in range(3):
        for factor, which in zip(factors, (at.contexts, at.subsplits), strict=True):
            ratios *= factor[which]
            factor[:-1] = (np.bincount(which + 1, ratios)[1:] + 1) / (np.bincount(which + 1)[1:] + 1)
            ratios /= factor[which]
    squares = np.bincount(at.clades, (ratios - 1) ** 2)
    # As for a count of substitutions, the variance grows with the mean. That guides the rare clades.
    guess = np.clip(np.median((squares / seen * means)[at.clades]) / means, 1e-6, 1.0)
    return means, *factors, seen / (1.1 * squares + 2 * guess)
