"""The kernel of blocked Gibbs sampling: each block is drawn exactly, given all the other nodes."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, kernel
from likebayes_pm.networks.junction_tree.cliques import build_junction_tree
from likebayes_pm.networks.junction_tree.families import FamilyIndex, min_entries
from likebayes_pm.networks.junction_tree.propagation import collect, trace_back


@kernel
def sweep_blocks(
    index: FamilyIndex, theta: NDArray, members: NDArray, ends: NDArray, state: NDArray, uniforms: NDArray
) -> NDArray:
    """Update ``state`` with one sweep for each row of ``uniforms``, and return it after each.

    Block b is ``members[ends[b]:ends[b + 1]]``, in elimination order.
    """
    smallest = min_entries(index.starts, theta)
    recorded = np.zeros((len(uniforms), len(state)), np.int16)
    for sweep in range(len(uniforms)):
        for block in range(len(ends) - 1):
            check_signals()
            tree = build_junction_tree(index, members[ends[block] : ends[block + 1]], state)[1]
            potentials = collect(index, tree, state, theta, smallest, np.bool_(False))[1]
            trace_back(index.sizes, tree, state, potentials, uniforms[sweep, ends[block] :])
        for node in range(len(state)):
            recorded[sweep, node] = state[node]
    return recorded
