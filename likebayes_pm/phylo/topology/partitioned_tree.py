"""One tree under several parts of the data, each with a `LinkedTree` of its own and the same topology."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm._backend.addresses import vector_at
from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.topology.half_edges import LinkedTree, invalidate, log_likelihood_at, set_length


class PartitionedTree(NamedTuple):
    """The parts' trees by address, since a kernel cannot take a list of them. `part` gives one back."""

    count: int  # type: ignore[assignment]
    table: NDArray
    """Part by field: a number, or an array's address; and then that array's length."""


def partitioned_tree(parts: Sequence[LinkedTree]) -> PartitionedTree:
    """The result is valid only as long as ``parts`` is kept."""
    table = [
        [(field.ctypes.data, len(field)) if isinstance(field, np.ndarray) else (field, 0) for field in tree]
        for tree in parts
    ]
    return PartitionedTree(len(parts), np.array(table, np.int64))


@inner_kernel
def part(trees: PartitionedTree, number: int) -> LinkedTree:
    t, k = trees.table, np.uint64(number)
    return LinkedTree(
        taxa=t[k, 0, 0],
        patterns=t[k, 1, 0],
        codes=t[k, 2, 0],
        size=t[k, 3, 0],
        stride=t[k, 4, 0],
        first_code=t[k, 5, 0],
        constant=t[k, 6, 0],
        back=vector_at(t[k, 7, 0], t[k, 7, 1], np.int64),
        branch=vector_at(t[k, 8, 0], t[k, 8, 1], np.int64),
        lengths=vector_at(t[k, 9, 0], t[k, 9, 1], np.float64),
        valid=vector_at(t[k, 10, 0], t[k, 10, 1], np.bool_),
        scaled=vector_at(t[k, 11, 0], t[k, 11, 1], np.bool_),
        starts=vector_at(t[k, 12, 0], t[k, 12, 1], np.int64),
        lookup=vector_at(t[k, 13, 0], t[k, 13, 1], np.int32),
        rows=vector_at(t[k, 14, 0], t[k, 14, 1], np.float64),
        exponents=vector_at(t[k, 15, 0], t[k, 15, 1], np.float64),
        pairs=vector_at(t[k, 16, 0], t[k, 16, 1], np.int32),
        stack=vector_at(t[k, 17, 0], t[k, 17, 1], np.int64),
        counts=vector_at(t[k, 18, 0], t[k, 18, 1], np.float64),
        rates=vector_at(t[k, 19, 0], t[k, 19, 1], np.float64),
        prior=vector_at(t[k, 20, 0], t[k, 20, 1], np.float64),
        powers=vector_at(t[k, 21, 0], t[k, 21, 1], np.float64),
        work=vector_at(t[k, 22, 0], t[k, 22, 1], np.float64),
    )


@inner_kernel
def set_branch(trees: PartitionedTree, edge: int, length: float) -> None:
    """Give the branch of a half-edge a new length in every part."""
    for k in range(trees.count):
        tree = part(trees, k)
        set_length(tree, tree.branch[edge], length)
        invalidate(tree, edge)


@kernel(allocates=False)
def total_log_likelihood(trees: PartitionedTree, edge: int) -> float:
    """The log-likelihood of all parts, computed at one half-edge."""
    total = 0.0
    for k in range(trees.count):
        total += log_likelihood_at(part(trees, k), edge)
    return total
