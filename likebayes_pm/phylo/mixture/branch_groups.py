"""Dividing a tree's branches into groups, from the names and taxa that a user gives or from PAML's marks."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.trees.tree import Tree

type Groups = Mapping[frozenset[str], int]
"""The group of some branches, each known by the taxa below it. The others are in group 0."""

_MARKED_NAME = re.compile(r"(.*?)\s*([#$]\d+)")


def with_tip_marks(tree: Tree, taxa: Iterable[str]) -> Tree:
    """``tree`` with a tip such as ``human#1`` read as a marked ``human``, if that is the name in ``taxa``.

    The tree file alone cannot tell, since real names may end in such a number.
    """
    known, names = set(taxa), list(tree.taxa)
    marks: list[tuple[str, ...]] = []
    for tip, name in enumerate(tree.taxa):
        if name not in known and (match := _MARKED_NAME.fullmatch(name)) and match[1] in known - set(names):
            names[tip] = match[1]
            marks.append((match[2], match[1]))
    renamed = dict(zip(tree.taxa, names, strict=True))
    marks += [(mark, *map(renamed.__getitem__, below)) for mark, *below in tree.marks]
    return replace(tree, taxa=tuple(names), marks=tuple(marks))


def marked_groups(tree: Tree) -> Groups:
    """The groups that PAML's marks give: ``#n`` is for one branch, and ``$n`` for a clade and its stem.

    A mark overrides that of any clade around it.
    """
    groups, clades = {}, tree.clades()
    for mark, *taxa in sorted(tree.marks, key=lambda entry: (entry[0][0] == "#", -len(entry))):
        below, what = frozenset(taxa), f"The mark {mark}"
        if mark[0] == "#":
            groups[_branch(clades, below, what)] = int(mark[1:])
            continue
        inside = [clade for clade in clades[:-1] if clade <= below]
        if len(below) < len(tree.taxa):  # the tree may have been rooted elsewhere since it was marked
            inside += [rest for clade in clades[:-1] if (rest := clades[-1] - clade) <= below]
        groups |= {_branch(clades, clade, what): int(mark[1:]) for clade in inside}
    return groups


def named_groups(tree: Tree, given: Mapping[Any, Any], what: str) -> Groups:
    """The groups of branches that are each given by a name of `Tree.node_names`, or by the taxa on one side."""
    clades = tree.clades()
    by_name = dict(zip(tree.node_names(), clades, strict=True))
    groups: dict[frozenset[str], int] = {}
    for key, number in given.items():
        taxa = by_name.get(key, frozenset([key])) if isinstance(key, str) else frozenset(key)
        group = whole_number(number, f"The group of {key!r} in {what}", minimum=0)
        if groups.setdefault(_branch(clades, taxa, what), group) != group:
            raise InputError(f"{what} puts the branch of {key!r} in two groups. Give it one.")
    return groups


def _branch(clades: list[frozenset[str]], taxa: frozenset[str], what: str) -> frozenset[str]:
    """The clade below the branch that separates ``taxa`` from the other taxa."""
    if unknown := sorted(taxa - clades[-1], key=str):
        raise InputError(
            f"{what} names {listing(unknown)}. Choose among the tips {listing(sorted(clades[-1]))}."
        )
    for side in (taxa, clades[-1] - taxa):
        if side in clades[:-1]:
            return side
    nearest = min((clade for clade in clades if taxa <= clade), key=len)
    hint = f" Their smallest clade also has {listing(sorted(nearest - taxa))}." if nearest != taxa else ""
    raise InputError(
        f"{what} has {listing(sorted(taxa))}, but no branch separates these from the other taxa.{hint} "
        "Give all the taxa on one side of the branch, and a list of such lists for several branches."
    )


def group_of_branches(tree: Tree, groups: Groups, rooted: bool) -> NDArray:
    """The group of each branch of ``tree``. Unless it is ``rooted``, either side of a branch stands for it."""
    everyone, found = frozenset(tree.taxa), []
    for clade in tree.clades()[:-1]:
        sides = [clade] if rooted else [clade, everyone - clade]
        numbers = {groups[side] for side in sides if side in groups} - {0} or {0}
        if len(numbers) > 1:
            raise InputError(
                f"The two branches at the root are in the groups {listing(sorted(numbers))}, but a reversible "
                "model cannot place the root, so they are one branch. Give both the same group."
            )
        found.append(numbers.pop())
    return np.array(found, np.int32)
