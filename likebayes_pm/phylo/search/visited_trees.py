"""The good trees that a climb tries, with each pattern's log-likelihood, for the ultrafast bootstrap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.phylo.topology.half_edges import LinkedTree
from likebayes_pm.phylo.topology.spr import spr_links


class VisitedTrees(NamedTuple):
    """A row for each tree. Once they are full, a new tree replaces the oldest."""

    terms: NDArray
    """Each pattern's log-likelihood less its ``baseline``, which leaves little for single precision to round."""
    backs: NDArray
    """The topology, as in a `LinkedTree`."""
    lengths: NDArray
    """The length of each half-edge's branch."""
    baseline: NDArray
    recorded: NDArray
    """One number: how many trees have been recorded."""
    cutoff: NDArray
    """One number: the log-likelihood that a tree must exceed to be recorded."""


def make_visited_trees(rows: int, baseline: NDArray, half_edges: int) -> VisitedTrees:
    """An empty record, which takes nothing until its cutoff is lowered."""
    return VisitedTrees(
        terms=np.empty((rows, len(baseline)), np.float32),
        backs=np.empty((rows, half_edges), np.int32),
        lengths=np.empty((rows, half_edges), np.float32),
        baseline=baseline.copy(),
        recorded=np.zeros(1, np.int64),
        cutoff=np.full(1, np.inf),
    )


@inner_kernel
def record_tree(visited: VisitedTrees, tree: LinkedTree, terms: NDArray) -> int:
    """Record the tree as it is, and return its row."""
    row = visited.recorded[0] % len(visited.terms)
    visited.recorded[0] += 1
    differences = visited.terms[row]
    for p in range(len(terms)):
        differences[p] = terms[p] - visited.baseline[p]
    for edge in range(len(tree.back)):
        visited.backs[row, edge], visited.lengths[row, edge] = (
            tree.back[edge],
            tree.lengths[tree.branch[edge]],
        )
    return row


@inner_kernel
def record_spr(
    visited: VisitedTrees,
    tree: LinkedTree,
    terms: NDArray,
    targets: NDArray,
    subtree: int,
    target: int,
    lengths: tuple,
) -> None:
    """Record the tree that `apply_spr` would make."""
    row, links = record_tree(visited, tree, terms), spr_links(tree, targets, subtree, target)
    for i in range(4):
        a, b, _ = links[i]
        visited.backs[row, a], visited.backs[row, b] = b, a
        visited.lengths[row, a] = visited.lengths[row, b] = lengths[i]
