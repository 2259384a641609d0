"""Rooting an estimated tree for display, where the outgroup may turn out not to be a clade."""

from collections.abc import Iterable, Sequence

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.io.trees.tree import Tree

type Outgroup = str | Iterable[str] | None


def outgroup_taxa(outgroup: Outgroup, taxa: Sequence[str]) -> list[str]:
    """The names in ``outgroup``, which must be some of ``taxa``. A text may list several with commas."""
    given = [outgroup] if isinstance(outgroup, str) else [] if outgroup is None else list(outgroup)
    names = [
        name for text in given for name in ([text] if text in taxa else map(str.strip, str(text).split(",")))
    ]
    if unknown := [name for name in names if name not in taxa]:
        raise InputError(
            f"The outgroup has {listing(unknown)}, but the taxa are {listing(taxa)}. Name some of them."
        )
    if set(names) == set(taxa):
        raise InputError("The outgroup has every taxon. Name only those outside the group of interest.")
    return list(dict.fromkeys(names))


def rooted_on(tree: Tree, outgroup: Outgroup) -> Tree:
    """The tree rooted on ``outgroup`` or, with a warning if no branch sets that apart, on its first taxon."""
    if not (names := outgroup_taxa(outgroup, tree.taxa)):
        return tree
    if {frozenset(names), frozenset(tree.taxa).difference(names)}.isdisjoint(tree.splits()):
        warn(
            f"No branch of the tree sets the outgroup {listing(names)} apart, so it is rooted on {names[0]!r}."
        )
        names = names[:1]
    return tree.rooted(*names)
