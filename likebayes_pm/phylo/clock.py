"""The strict molecular clock: node ages as parameters, and the branch lengths that they imply."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, parameter
from likebayes_pm.core.factory.supports import NONNEGATIVE, PROBABILITY
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.branch_lengths import in_label_order
from likebayes_pm.phylo.clock_kernels import clock_lengths, reverse_clock

_MIN_AGE_GROWTH = 1.05  # from a node to its parent, in a starting value


class ClockLengths(KernelOp):
    signature = "f8(),f8(inner),i4(branch)->f8(branch)"
    differentiable = (0, 1)
    kernels = Kernels(clock_lengths, pullback=reverse_clock)


def add_clock(tree: Tree, root_age: Parameter, age_ratio: Parameter) -> Variable:
    """Add the ages of a rooted tree's nodes; return the branch lengths that they imply."""
    names, taxa = tree.node_names(), len(tree.taxa)
    age = parameter("root_age", root_age, default=lambda: pm.Exponential.dist(1.0), support=NONNEGATIVE)
    ratios = pt.as_tensor(np.empty(0))
    if len(names) > taxa + 1:
        # Beta(m, 1), for a node with m internal nodes in its clade, makes the ages jointly uniform.
        internal = (np.arange(len(names)) >= taxa).astype(float)
        for node, parent in enumerate(tree.parents):
            internal[parent] += internal[node]
        dims = (dimension("node", names[taxa:-1]),)
        ratios = parameter(
            "age_ratio",
            in_label_order("age_ratio", age_ratio, names[taxa:-1], "node"),
            default=lambda: pm.Beta.dist(data("clade_nodes", internal[taxa:-1], dims), 1.0),
            support=PROBABILITY,
            dims=dims,
        )
    lengths = ClockLengths()(age, ratios, tree.parents)
    lengths = pm.Deterministic(claim("branch_length"), lengths, dims=(dimension("branch", names[:-1]),))
    pm.Deterministic(claim("tree_length"), lengths.sum())
    return lengths


def clock_start(lengths: NDArray, parents: NDArray) -> tuple[float, NDArray]:
    """A root age and age ratios whose branches resemble ``lengths``."""
    ages, children = np.zeros(len(parents) + 1), np.bincount(parents)
    oldest = np.zeros(len(ages))
    for node, parent in enumerate(parents):
        ages[node] = max(ages[node], _MIN_AGE_GROWTH * oldest[node])
        ages[parent] += (ages[node] + lengths[node]) / children[parent]
        oldest[parent] = max(oldest[parent], ages[node])
    ages[-1] = max(ages[-1], _MIN_AGE_GROWTH * oldest[-1])
    return ages[-1], (ages[:-1] / ages[parents])[parents.min() :]
