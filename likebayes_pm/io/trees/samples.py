"""Lists and files of sampled trees, as chains without their burn-in."""

import os
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

from likebayes_pm.core.errors import InputError, warn
from likebayes_pm.io.text import FilePath, read_text
from likebayes_pm.io.trees.newick import as_tree, parse_trees
from likebayes_pm.io.trees.tree import Tree

# How MrBayes and BEAST name the tree that a chain starts from.
_STARTING_TREE = re.compile(r"^\s*tree\s+(gen\.0|rep\.1|STATE_0)\b", re.IGNORECASE | re.MULTILINE)
_WEIGHT = re.compile(r"\[&W\s+(?!1(\.0*)?\s*\])", re.IGNORECASE)


def burnt_in(draws: int, burnin: float | None) -> int:
    """How many of a chain's first ``draws`` are left out."""
    if burnin is None:
        return 0
    if isinstance(burnin, bool) or not isinstance(burnin, Real) or not 0 <= burnin < 1:
        raise InputError(f"burnin is {burnin!r}. Give the share of each chain to leave out, such as 0.25.")
    return int(burnin * draws)


def _is_path(given: Any) -> bool:
    is_newick = isinstance(given, str) and given.lstrip().startswith(("(", "[")) and not os.path.exists(given)
    return isinstance(given, str | os.PathLike) and not is_newick


def is_one_tree(given: Any) -> bool:
    """Whether this is a tree, its Newick text or a result that has one; not a file, a list or a posterior."""
    if isinstance(given, str):
        return not _is_path(given)
    return isinstance(given, Tree) or any(hasattr(given, own) for own in ("tree", "seed_node", "rooted"))


def tree_chains(given: Any, burnin: float | None) -> list[list[Tree]]:
    """The trees of each chain. ``given`` is a tree, a file, a list of trees, or a list of files or lists."""
    if is_one_tree(given) or _is_path(given):
        given = [given]
    if not isinstance(given, Iterable) or not (entries := list(given)):
        raise InputError(
            "There are no trees to summarise. Give a posterior, a file of trees, or a list of trees."
        )
    if all(map(is_one_tree, entries)):
        entries = [entries]
    chains = []
    for entry in entries:
        if _is_path(entry):
            chains.append(_read_chain(entry, burnin))
        elif is_one_tree(entry) or not isinstance(entry, Iterable) or not (trees := list(entry)):
            raise InputError(
                f"The list of chains has {entry!r:.60}. Give only trees, or a file or list of trees for each chain."
            )
        else:
            chains.append([as_tree(tree) for tree in trees[burnt_in(len(trees), burnin) :]])
    # Files of one tree each, such as gene trees, are one sample.
    return [[tree for [tree] in chains]] if all(len(chain) == 1 for chain in chains) else chains


def _read_chain(path: FilePath, burnin: float | None) -> list[Tree]:
    text = read_text(path)
    if _WEIGHT.search(text):
        raise InputError(
            f"The trees of {path} have weights ([&W ...]), and a summary counts each tree once. Give the sampled "
            "trees, such as MrBayes's .t files."
        )
    if burnin is None and _STARTING_TREE.search(text):
        warn(
            f"{path} begins with a chain's starting tree, and no burn-in is left out. MrBayes uses burnin=0.25."
        )
    trees = parse_trees(text, path)
    return trees[burnt_in(len(trees), burnin) :]
