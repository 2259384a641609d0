"""How far apart trees are."""

import os
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from likebayes_pm.core.checks import check_memory
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import route
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.samples import is_one_tree
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample


@route
def robinson_foulds(
    first: Any, second: Any = None, *, normalise: bool = False, name: str | None = None
) -> Any:
    r"""The number of internal splits that one tree has and the other lacks (Robinson and Foulds 1981).

    .. math:: d(A, B) = |S_A \setminus S_B| + |S_B \setminus S_A|

    Trees are taken as unrooted, may have polytomies, and must have the same taxa.

    Parameters
    ----------
    first, second
        Each is a tree, or several: a list, a file or a posterior. Without ``second``, the trees of ``first``
        are compared with each other.
    normalise
        Divide by the number of internal splits in the two trees together, which is 2(n - 3) if both are binary.
    name
        Picks one of a posterior's several unknown trees.

    Returns
    -------
    int, float or array
        With an axis for each argument that holds several trees.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.robinson_foulds("((a,b),c,(d,e));", "((a,c),b,(d,e));")
    2
    >>> lb.robinson_foulds("((a,b),c,(d,e));", ["((a,b),c,d,e);", "((a,d),c,(b,e));"]).tolist()
    [1, 4]
    """
    rows, one_row = _sample(first, name)
    if second is None and one_row:
        raise InputError("There is only one tree. Give a second, or several to compare with each other.")
    columns, one_column = (rows, False) if second is None else _sample(second, name)
    if unshared := set(rows.taxa) ^ set(columns.taxa):
        raise InputError(
            f"Only one side has the taxa {listing(sorted(unshared))}. Correct the names, or keep the taxa that "
            "both have with tree.select(taxa)."
        )
    pairs = len(rows.which) * len(columns.which)
    check_memory(32 * pairs, f"Comparing {pairs:,} pairs of trees", "Compare fewer.")
    numbers: dict[frozenset[str], int] = {}
    renumbered = [
        np.array([numbers.setdefault(trees.members(split), len(numbers)) for split in range(len(trees.bits))])
        for trees in (rows, columns)
    ]
    a, b = (
        _incidence(trees, number, len(numbers))
        for trees, number in zip((rows, columns), renumbered, strict=True)
    )
    totals = np.add.outer(a.sum(axis=1), b.sum(axis=1))
    distances = totals - 2 * (a @ b.T).toarray()
    if normalise:
        distances = distances / np.maximum(totals, 1)
    found = distances[np.ix_(rows.which, columns.which)][0 if one_row else slice(None)]
    found = found[..., 0] if one_column else found
    return found if found.ndim else found.item()


def _sample(given: Any, name: str | None) -> tuple[TreeSample, bool]:
    """The trees, and whether they were given as a single one."""
    if is_one_tree(given):
        return TreeSample.of(as_tree(given).unrooted()), True
    trees = TreeSample.of(given, name, burnin=0, note_roots=False)
    return trees, isinstance(given, str | os.PathLike) and len(trees.which) == 1


def _incidence(trees: TreeSample, number: np.ndarray, splits: int) -> csr_array:
    """Topology by split: whether the topology has that internal split."""
    internal = [number[own[len(trees.taxa) :]] for own in trees.topology_splits]
    starts = np.cumsum([0, *map(len, internal)])
    return csr_array((np.ones(starts[-1], int), np.concatenate(internal), starts), (len(internal), splits))
