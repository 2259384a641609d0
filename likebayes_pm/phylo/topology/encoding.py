"""An unrooted binary topology as a vector of parents, and as linked half-edges.

With n taxa, nodes 0 to n - 1 are the tips and node 2n - 3 is a three-way root. Branch i lies above node i.
The internal nodes may come in any order; in the *canonical* one, equal topologies have equal vectors.
`likebayes_pm.phylo.topology.half_edges` describes the half-edges.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel


@kernel
def link(parents: NDArray, back: NDArray, branch: NDArray) -> None:
    """Fill in the half-edges of a valid topology. Each internal node's first one points at the root."""
    root = len(parents)
    taxa = (root + 3) // 2
    used = np.zeros(root + 1, np.int64)
    for node in range(root):
        parent = parents[node]
        lower = node if node < taxa else taxa + 3 * (node - taxa)
        upper = taxa + 3 * (parent - taxa) + used[parent] + (parent != root)
        used[parent] += 1
        back[lower], back[upper], branch[lower], branch[upper] = upper, lower, node, node


@kernel
def unlink(back: NDArray, branch: NDArray, canonical: bool, parents: NDArray, branches: NDArray) -> None:
    """Fill in the ``parents`` of linked half-edges, and which of their ``branches`` lies above each node.

    Unless ``canonical``, the last internal node stays the root and each node takes the number of its branch.
    """
    root = len(parents)
    taxa = (root + 3) // 2
    # By node, breadth first: its half-edge that points at the root, its parent, and its lowest tip.
    order, above, first = np.empty(root, np.int64), np.empty(root, np.int64), np.empty(root + 1, np.int64)
    top = taxa + (back[0] - taxa) // 3 * 3 if canonical else len(back) - 3
    for i in range(3):
        order[i], above[i] = back[top + i], root
    count, children = 3, np.zeros(root, np.int64)
    for i in range(root):
        first[i] = min(order[i], taxa)
        if order[i] >= taxa:
            base, children[i] = taxa + (order[i] - taxa) // 3 * 3, count
            for step in range(1, 3):
                order[count], above[count] = back[base + (order[i] - base + step) % 3], i
                count += 1
    rank = np.zeros(taxa + 1, np.int64)
    for i in range(root - 1, -1, -1):
        if children[i]:
            first[i] = min(first[children[i]], first[children[i] + 1])
            rank[first[i]] += 1
    # Numbering by first tip downwards, and then by size upwards, puts every node after its children.
    total = taxa
    for tip in range(taxa - 1, -1, -1):
        rank[tip], total = total, total + rank[tip]
    number = np.empty(root + 1, np.int64)
    number[root] = root
    for i in range(root - 1, -1, -1):
        number[i] = branch[order[i]] if children[i] else order[i]
        if canonical and children[i]:
            number[i] = rank[first[i]]
            rank[first[i]] += 1
    for i in range(root):
        parents[number[i]], branches[number[i]] = number[above[i]], branch[order[i]]


@kernel
def joins_and_validity(parents: NDArray) -> tuple[NDArray, bool]:
    """The joins that `make_schedule` takes, and whether ``parents`` is a topology.

    If it is not, the joins are those of a caterpillar tree, so that pruning stays within its arrays.
    """
    root = len(parents)
    taxa = (root + 3) // 2
    joins = np.empty((2 * taxa - 1, 3), np.int32)
    below, filled = np.zeros((root + 1, 3), np.int64), np.zeros(root + 1, np.int64)
    queue, count = np.empty(root + 1, np.int64), taxa
    for tip in range(taxa):
        queue[tip], joins[tip, 0], joins[tip, 1], joins[tip, 2] = tip, -1, -1, tip
    for row in range(root):
        parent = parents[queue[row]] if row < count else -1
        if not taxa <= parent <= root or filled[parent] == 2 + (parent == root):
            break
        below[parent, filled[parent]] = row
        filled[parent] += 1
        if filled[parent] == 2 and parent != root:
            joins[count, 0], joins[count, 1], joins[count, 2] = below[parent, 0], below[parent, 1], parent
            queue[count], count = parent, count + 1
    valid = count == root and filled[root] == 3
    joins[root, 0], joins[root, 1], joins[root, 2] = below[root, 0], below[root, 1], -1
    joins[root + 1, 0], joins[root + 1, 1], joins[root + 1, 2] = below[root, 2], root, -1
    for row in range(taxa, 0 if valid else root + 2):
        joins[row, 0], joins[row, 1] = row - 1 if row > taxa else 0, row - taxa + 1
        joins[row, 2] = row if row < root else -1
    return joins, valid


def random_topology(rng: np.random.Generator, taxa: int) -> NDArray:
    """A uniform draw, by attaching each tip to a random branch."""
    root = 2 * taxa - 3
    parents, nodes = np.full(root, root), [0, 1, 2]
    for tip, inner in enumerate(taxa + rng.permutation(taxa - 3), start=3):
        node = nodes[rng.integers(len(nodes))]
        parents[inner], parents[node], parents[tip] = parents[node], inner, inner
        nodes += [tip, inner]
    return parents


def canonical(parents: NDArray) -> tuple[NDArray, NDArray]:
    """The canonical form of a topology, and the original number of each of its branches."""
    back, branch = np.empty((2, 2 * len(parents)), np.int64)
    result, branches = np.empty((2, len(parents)), np.int64)
    link(np.array(parents, np.int64), back, branch)
    unlink(back, branch, True, result, branches)
    return result, branches


def clade_bits(parents: NDArray) -> list[int]:
    """The tips below each branch of a canonical topology, as bits. No internal one has the first tip."""
    taxa = (len(parents) + 3) // 2
    bits = [1 << tip for tip in range(taxa)] + [0] * (taxa - 2)
    for node, parent in enumerate(parents.tolist()):
        bits[parent] |= bits[node]
    return bits[:-1]
