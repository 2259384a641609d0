"""Node ages as parameters, for ``phylogeny(clock=True)`` and for `dating`, and the branches that they imply."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, parameter
from likebayes_pm.core.factory.supports import NONNEGATIVE, PROBABILITY
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.branch_lengths import in_label_order
from likebayes_pm.phylo.clock_kernels import UNDER_PARENT, ages_and_widths, reverse_ages

_MIN_SHARE = 0.3  # of its wanted duration, that a branch keeps in a starting value


class AgesFromRatios(KernelOp):
    signature = "f8(node),f8(tip),i4(branch),f8(node),f8(node)->f8(node),f8(node)"
    differentiable = (0, 1)
    kernels = Kernels(ages_and_widths, pullback=reverse_ages)


def age_limits(parents: NDArray, bounds: Mapping[int, tuple[float, float]]) -> tuple[NDArray, NDArray]:
    """The lower bounds and caps of `clock_kernels`, from the ``bounds`` of the calibrated internal nodes."""
    tips = int(parents.min())
    lower, caps = np.zeros(len(parents) + 1 - tips), np.full(len(parents) + 1 - tips, np.inf)
    for node, ends in bounds.items():
        lower[node], caps[node] = ends
    for node in range(len(caps) - 2, -1, -1):
        caps[node] = min(caps[node], caps[parents[tips + node] - tips])
    caps[[node for node in range(len(caps) - 1) if node not in bounds]] = UNDER_PARENT
    return lower, caps


def branch_durations(tip_ages: Any, node_ages: Any, parents: Any) -> Variable:
    """The time that each branch spans."""
    ages = pt.concatenate([tip_ages, node_ages])
    return ages[parents] - ages[:-1]


def internal_counts(parents: NDArray) -> NDArray:
    """For each internal node, the number of internal nodes in its clade, itself included."""
    counts = (np.arange(len(parents) + 1) >= parents.min()).astype(float)
    for node, parent in enumerate(parents):
        counts[parent] += counts[node]
    return counts[parents.min() :]


def require_root(tree: Tree, way_out: str = "Root it with tree.rooted(outgroup).") -> None:
    if not tree.is_rooted:
        raise InputError(
            f"A clock needs a rooted tree, and this one's outermost node does not have two children. {way_out}"
        )


def add_clock(tree: Tree, root_age: Parameter, age_ratio: Parameter) -> Variable:
    """Add the ages of a rooted tree's nodes; return the branch lengths that they imply."""
    names, taxa = tree.node_names(), len(tree.taxa)
    age = parameter("root_age", root_age, default=lambda: pm.Exponential.dist(1.0), support=NONNEGATIVE)
    ratios = pt.as_tensor(np.empty(0))
    if len(names) > taxa + 1:
        # Beta(m, 1), for a node with m internal nodes in its clade, makes the ages jointly uniform.
        dims = (dimension("node", names[taxa:-1]),)
        ratios = parameter(
            "age_ratio",
            in_label_order("age_ratio", age_ratio, names[taxa:-1], "node"),
            default=lambda: pm.Beta.dist(data("clade_nodes", internal_counts(tree.parents)[:-1], dims), 1.0),
            support=PROBABILITY,
            dims=dims,
        )
    support = np.zeros(taxa), tree.parents, *age_limits(tree.parents, {})
    ages, _ = AgesFromRatios()(pt.concatenate([ratios, age[None]]), *support)
    lengths = branch_durations(np.zeros(taxa), ages, tree.parents)
    lengths = pm.Deterministic(claim("branch_length"), lengths, dims=(dimension("branch", names[:-1]),))
    pm.Deterministic(claim("tree_length"), lengths.sum())
    return lengths


def rough_ages(durations: NDArray, parents: NDArray, tip_ages: Any = 0.0) -> NDArray:
    """Ages of all the nodes, tips first, under which the branches resemble ``durations``, which are positive."""
    ages, children = np.zeros(len(parents) + 1), np.bincount(parents)
    ages[: parents.min()] = tip_ages
    least = np.zeros(len(ages))
    for node, parent in enumerate(parents):
        ages[node] = max(ages[node], least[node])
        ages[parent] += (ages[node] + durations[node]) / children[parent]
        least[parent] = max(least[parent], ages[node] + _MIN_SHARE * durations[node])
    ages[-1] = max(ages[-1], least[-1])
    return ages


def clock_start(lengths: NDArray, parents: NDArray) -> tuple[float, NDArray]:
    """A root age and age ratios whose branches resemble ``lengths``."""
    ages = rough_ages(lengths + _MIN_SHARE * lengths.min(where=lengths > 0, initial=1.0), parents)
    return ages[-1], (ages[:-1] / ages[parents])[parents.min() :]
