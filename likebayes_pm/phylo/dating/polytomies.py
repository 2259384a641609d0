"""Making a tree binary where its sequences do not say in what order lineages split.

The choice matters. An arbitrary order, as a tree search leaves in its branches of length zero, makes lineages
longer than they were, and so the rate too low. The order of the dates alone makes it as much too high. Here
children join in the order of the ages at which their own substitutions would end their branches.

While a tree is rebuilt, the labels of its internal nodes are their names.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.clock import rough_ages
from likebayes_pm.phylo.dating.starts import rough_lengths, rough_rate

_NO_CHANGE = 0.2  # substitutions in the whole alignment; a shorter branch has none


def with_names(tree: Tree) -> Tree:
    return replace(tree, labels=tuple(tree.node_names()[len(tree.taxa) :]))


def collapse_empty_branches(tree: Tree, sites: int, keep: Collection[str]) -> Tree:
    """The tree without its internal branches of length zero, but for those at the root or above ``keep``."""
    tips, parents = len(tree.taxa), [*tree.parents.tolist(), -1]
    empty = (tree.lengths * sites < _NO_CHANGE) & (tree.parents < len(tree.parents))
    empty = np.append(empty, False) & ~np.isin([*tree.taxa, *tree.labels], list(keep))
    if not empty[tips:].any():
        return tree
    for node in range(len(tree.parents) - 1, -1, -1):
        if empty[parents[node]]:
            parents[node] = parents[parents[node]]
    return Tree.from_parents(dict(enumerate(tree.taxa)), parents, None, dict(enumerate(tree.labels, tips)))


def resolve_polytomies(tree: Tree, alignment: Alignment, tip_ages: NDArray) -> Tree:
    """A binary tree. A new node has its polytomy's name and a number. The order of writing plays no part."""
    tips, names = len(tree.taxa), [*tree.taxa, *tree.labels]
    if len(names) == 2 * tips - 1:
        return tree
    oldest = np.append(tip_ages, np.zeros(len(tree.labels)))
    for node, parent in enumerate(tree.parents):
        oldest[parent] = max(oldest[parent], oldest[node])
    by_date = _joined_in_order(tree, oldest)
    lengths = rough_lengths(alignment.codes.T, alignment.meanings, by_date.parents)
    rate = rough_rate(lengths, by_date.parents, tip_ages, {}) if np.ptp(tip_ages) else 1.0
    ends = rough_ages(lengths / rate, by_date.parents, tip_ages) + np.append(lengths / rate, 0.0)
    end_of = dict(zip([*by_date.taxa, *by_date.labels], ends, strict=True))
    return _joined_in_order(tree, np.array([end_of[name] for name in names]))


def _joined_in_order(tree: Tree, ages: NDArray) -> Tree:
    """The children of each polytomy join one at a time, from the least of ``ages``."""
    parents, names = [*tree.parents.tolist(), -1], [*tree.taxa, *tree.labels]
    keys = list(zip(ages.round(10), names, strict=True))
    for node, children in list(enumerate(tree.children()))[len(tree.taxa) :]:
        joined, *rest = sorted(children, key=keys.__getitem__)
        for number, child in enumerate(rest[:-1], start=1):
            parents[joined] = parents[child] = len(parents)
            joined = len(parents)
            parents.append(node)
            names.append(f"{names[node]}.{number}")
    return Tree.from_parents(dict(enumerate(tree.taxa)), parents, None, dict(enumerate(names)))
