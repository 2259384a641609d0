"""The tree of a fitted model."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import choose
from likebayes_pm.core.options import route
from likebayes_pm.io.text import FilePath
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.clock_times import node_times
from likebayes_pm.phylo.distribution import KnownTree, known_tree


def length_draws(found: KnownTree, result: Any, partition: str | None) -> NDArray:
    """Branch lengths, as draw by branch."""
    [lengths] = found.at(result, [found.parameters.lengths])
    rows = lengths.shape[1]
    if partition is None:
        shares = np.bincount(found.parts % rows, minlength=rows) / len(found.parts)
        return np.einsum("dpb,p->db", lengths, shares)
    names = found.labels("partition")
    return lengths[:, names.index(choose("partition", partition, names)) % rows]


@route
def fitted_tree(
    model: pm.Model, result: Any = None, *, partition: str | None = None, name: str | None = None
) -> Tree:
    """The model's tree, with its estimated branch lengths.

    Parameters
    ----------
    model
        A model of an alignment, such as a `phylogeny`. One from `dated_phylogeny` gives its time tree, whose
        lengths are durations.
    result
        A fit, or a posterior whose mean lengths are taken. Not needed if every parameter is fixed.
    partition
        One of the partitions that have their own lengths. By default these are averaged over the sites.
    name
        The factory's ``name``, if the model has several alignments.

    Returns
    -------
    Tree

    Examples
    --------
    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> model = lb.phylogeny(lb.example_data("primates.nex"), lb.example_data("primates.nwk"), "HKY85")
    >>> tree = lb.fitted_tree(model, lb.fit_ml(model))
    >>> print(np.nansum(tree.lengths).round(1))
    1.5
    """
    found = known_tree(model, name)
    lengths, times = length_draws(found, result, partition), node_times(found, result)
    tree = found.tree.with_lengths((lengths if times is None else times.durations).mean(axis=0))
    return in_branch_order(tree, found.labels("branch"))


def in_branch_order(tree: Tree, branches: list[str]) -> Tree:
    """``tree`` with its tips in the order of a model's branches, so that its lengths can go back into it."""
    tips = tuple(branches[: len(tree.taxa)])
    return tree.select(tips) if tips != tree.taxa and set(tips) == set(tree.taxa) else tree


@route
def write_fitted_tree(
    model: pm.Model,
    result: Any,
    path: FilePath,
    *,
    prob: float = 0.95,
    partition: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `fitted_tree` as NEXUS for FigTree, with each branch's median and equal-tailed interval.

    Under a clock each node also gets its height and an interval, which FigTree can draw as node bars.

    Parameters
    ----------
    model, result, partition, name
        As in `fitted_tree`.
    path, overwrite
        The file to write, and whether it may replace one.
    prob
        The probability of each interval.
    """
    found, tail = known_tree(model, name), (1 - interval_probability(prob)) / 2
    quantities = {"length": length_draws(found, result, partition)}
    if (times := node_times(found, result)) is not None:
        quantities = times.annotations(quantities["length"])
    annotations = {}
    for quantity, draws in quantities.items():
        annotations[f"{quantity}_median"] = np.median(draws, axis=0)
        if len(draws) > 1:
            bounds = np.quantile(draws, [tail, 1 - tail], axis=0)
            annotations[f"{quantity}_{100 * prob:g}%_interval"] = bounds.T
    tree = found.tree.with_lengths(quantities["length"].mean(axis=0))
    write_tree(tree, path, annotations=annotations, overwrite=overwrite)
