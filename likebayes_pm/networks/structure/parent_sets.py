"""The score of every parent set that a node may have, for the exact methods and for structure MCMC."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.networks.structure.constraints import Constraints
from likebayes_pm.networks.structure.score_kernels import score_set
from likebayes_pm.networks.structure.scores import Scorer
from likebayes_pm.networks.structure.subset_kernels import score_subsets, zeta_transform

MAX_SETS = 2**23


def count_sets(nodes: int, max_parents: int) -> int:
    """How many sets of nodes must be scored to cover every family."""
    return sum(math.comb(nodes, size) for size in range(max_parents + 2))


def as_mask(members: NDArray) -> int:
    return sum(1 << int(member) for member in np.flatnonzero(members))


def parent_sets(
    scorer: Scorer, constraints: Constraints, max_cells: float = math.inf
) -> Iterator[tuple[NDArray, NDArray]]:
    """For each node in turn, the masks of its allowed parent sets, in increasing order, and their scores.

    Families with more than ``max_cells`` joint states are left out.
    """
    nodes = len(scorer.nodes)
    if (count := count_sets(nodes, constraints.max_parents)) > MAX_SETS:
        raise InputError(
            f"{nodes} nodes with up to {constraints.max_parents} parents each make {count:,} sets to score; "
            f"the limit is {MAX_SETS:,}. Lower max_parents."
        )
    pseudocounts = sorted({1.0, *map(scorer.pseudocount, range(nodes))})
    masks, values = np.zeros(count, np.int64), np.zeros((count, len(pseudocounts)))
    values[0] = [score_set(scorer.data, masks[:0], pseudocount) for pseudocount in pseudocounts]
    arguments = constraints.max_parents + 1, float(max_cells), np.array(pseudocounts), masks[1:], values[1:]
    masks = masks[: 1 + score_subsets(scorer.data, *arguments)]
    for node in range(nodes):
        wanted = as_mask(constraints.required[node]) | 1 << node
        families = np.flatnonzero(masks & (wanted | as_mask(constraints.forbidden[node])) == wanted)
        parents = masks[families] ^ (1 << node)
        without_node = values[np.searchsorted(masks, parents), pseudocounts.index(scorer.pseudocount(node))]
        yield parents, values[families, 0] - without_node


def subset_table(node: int, nodes: int, masks: NDArray, scores: NDArray, add: bool) -> NDArray:
    """The best score, or log total weight, of the parent sets within each set of the other nodes."""
    table = np.full(1 << (nodes - 1), -np.inf)
    table[(masks >> (node + 1) << node) | (masks & ((1 << node) - 1))] = scores
    zeta_transform(table, add)
    return table
