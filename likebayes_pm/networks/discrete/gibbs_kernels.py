"""The kernel of blocked Gibbs sampling: each block is drawn exactly, given all the other nodes."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.interrupts import check_signals
from likebayes_pm.core.kernels import kernel
from likebayes_pm.networks.junction_tree.cliques import plan_cliques
from likebayes_pm.networks.junction_tree.families import Index, least_entries
from likebayes_pm.networks.junction_tree.propagation import collect, trace_back


@kernel
def sweep_blocks(
    index: Index, theta: NDArray, members: NDArray, ends: NDArray, state: NDArray, uniforms: NDArray
) -> NDArray:
    """Update ``state`` with one sweep for each row of ``uniforms``, and return it after each.

    Block b is ``members[ends[b]:ends[b + 1]]``, in elimination order.
    """
    least = least_entries(index[3], theta)
    recorded = np.zeros((len(uniforms), len(state)), np.int16)
    for sweep in range(len(uniforms)):
        for block in range(len(ends) - 1):
            check_signals()
            tree = plan_cliques(index, members[ends[block] : ends[block + 1]], state)[1]
            cliques = collect(index, tree, state, theta, least, np.bool_(False))[1]
            trace_back(index[0], tree, state, cliques, uniforms[sweep, ends[block] :])
        for node in range(len(state)):
            recorded[sweep, node] = state[node]
    return recorded
