"""The order in which a tree is pruned."""

import numpy as np
from numpy.typing import NDArray


def joins_of(parents: NDArray, *, reroot: bool = False) -> tuple[NDArray, NDArray]:
    """Break a tree into two-way joins, children first.

    Returns a row (left, right, branch above) for each tip and then each join, with -1 for none, and the row
    of each of the tree's nodes. With ``reroot``, which suits a reversible model, pruning ends at the centre
    of the tree: subtrees are then smaller, and more of their patterns repeat.
    """
    taxa, root = int(parents.min()), len(parents)
    edges: list[list[tuple[int, int]]] = [[] for _ in range(root + 1)]
    sizes = [1] * taxa + [0] * (root + 1 - taxa)
    for node, parent in enumerate(parents.tolist()):
        edges[parent].append((node, node))
        edges[node].append((parent, node))
        sizes[parent] += sizes[node]
    if reroot:
        root = next(node for node in range(taxa, root + 1) if 2 * sizes[node] > taxa)
    waiting = [(root, -1)]
    preorder, rows = [], np.arange(len(edges))
    while waiting:
        node, branch = waiting.pop()
        preorder.append((node, branch))
        waiting += [edge for edge in edges[node] if edge[1] != branch]
    joins, tips_below = [[-1, -1, -1] for _ in range(taxa)], [1] * taxa
    for node, branch in reversed(preorder):
        below = [int(rows[child]) for child, via in edges[node] if via != branch]
        if len(below) == 3:
            below.sort(key=tips_below.__getitem__)
        while len(below) > 1:
            # Pairing distant children keeps each join of a large polytomy a fair sample of the whole.
            half, start = len(below) // 2, len(joins)
            for left, right in zip(below[:half], below[half : 2 * half], strict=True):
                joins.append([left, right, -1])
                tips_below.append(tips_below[left] + tips_below[right])
            below = [*range(start, len(joins)), *below[2 * half :]]
        if below and joins[below[0]][2] >= 0:  # a two-way root that rerooting left with one child
            return joins_of(parents)
        rows[node] = below[0] if below else node
        joins[rows[node]][2] = branch
    return np.array(joins, np.int32), rows
