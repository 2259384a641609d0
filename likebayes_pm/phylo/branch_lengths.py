"""Adding a tree's branch lengths to a PyMC model, and keeping each length with its branch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.type import TensorType

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import claim, dimension, length
from likebayes_pm.core.factory.parameters import Parameter, is_prior, parameter
from likebayes_pm.core.factory.supports import NONNEGATIVE
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.labels import positions
from likebayes_pm.inference.model.provenance import record_in_order
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.compound_dirichlet import CompoundDirichlet


def matched_tree(tree: Any, alignment: Alignment) -> Tree:
    """``tree`` with its tips in the alignment's order. The two must have the same taxa."""
    tree = as_tree(tree)
    _check_taxa(tree, alignment)
    return tree if tree.taxa == alignment.taxa else tree.select(alignment.taxa)


def numbering_tree(tree: Tree, alignment: Alignment, given: Parameter) -> Tree:
    """``tree`` with its tips in the order that the model's branches take. ``given`` is ``branch_length``.

    That is the tree's own order, so that ``tree.lengths`` lands where it belongs. It is the alignment's where
    ``tree.lengths`` plays no part: for a tree without lengths, for a variable of the user's that holds no
    numbers by branch, and for a multiple of the lengths of ``tree.select(alignment.taxa)``.
    """
    matched = matched_tree(tree, alignment)
    if matched is tree or np.isnan(tree.lengths).all():
        return matched
    vectors = _vectors_in(given, len(tree.taxa))
    if not vectors:
        return matched if isinstance(given, Variable) and not is_prior(given) else tree
    return matched if _scales_lengths(vectors, matched) and not _scales_lengths(vectors, tree) else tree


def _vectors_in(given: Parameter, shortest: int) -> list[NDArray]:
    """The rows of unequal numbers that ``given`` is, or is computed from."""
    arrays = []
    if isinstance(given, Variable):
        leaves = [leaf for leaf in graph_inputs([given]) if isinstance(leaf.type, TensorType) and leaf.ndim]
        arrays = current_values([leaf for leaf in leaves if isinstance(leaf, Constant | SharedVariable)])
    elif isinstance(given, np.ndarray | list | tuple):
        with suppress(TypeError, ValueError):  # rows with labels, or a fault that `parameter` will name
            arrays = [np.atleast_1d(np.asarray(given, float))]
    rows = [row for a in arrays if a.shape[-1] >= shortest for row in a.reshape(-1, a.shape[-1])]
    return [row for row in rows if (row != row[0]).any()]


def _scales_lengths(vectors: list[NDArray], tree: Tree) -> bool:
    """Whether any of the vectors is a multiple of the tree's lengths, with or without its root."""
    return any(
        len(vector) == len(lengths) and np.allclose(vector * lengths.sum(), lengths * vector.sum(), atol=0)
        for lengths in (tree.lengths, tree.unrooted().lengths)
        for vector in vectors
    )


def in_alignment_order(tree: Tree, alignment: Alignment, lengths: Variable) -> tuple[Tree, Variable]:
    """The tree and its lengths as the likelihood takes them, with tips in the order of the data's columns."""
    if tree.taxa == alignment.taxa:
        return tree, lengths
    matched = tree.select(alignment.taxa)
    names = matched.node_names()[:-1]
    record_in_order("branch", names)
    order = np.array(positions(tree.node_names()[:-1], names, "branch_length"))
    # Shared, so that another tree needs no new compilation.
    return matched, lengths[..., pytensor.shared(order, shape=order.shape)]


def _check_taxa(tree: Tree, alignment: Alignment) -> None:
    tips, taxa = set(tree.taxa), set(alignment.taxa)
    if tips == taxa:
        return
    lacking, extra = [t for t in tree.taxa if t not in taxa], [t for t in alignment.taxa if t not in tips]
    faults = []
    if lacking:
        faults.append(f"{len(lacking)} of the tree's {len(tips)} tips have no sequence: {listing(lacking)}.")
    if extra:
        faults.append(f"{len(extra)} of the {len(taxa)} sequences have no tip: {listing(extra)}.")
    raise InputError(
        f"{' '.join(faults)} Names must match exactly, spaces and underscores included. Rename them, or keep "
        "the common taxa with tree.select(taxa) and alignment.select(taxa)."
    )


def without_root(tree: Tree) -> Tree:
    """``tree.unrooted()``. The names that its internal nodes have in ``tree`` become the dimension ``ancestor``.

    The node that becomes outermost would otherwise take the name of the root, which is another node.
    """
    unrooted = tree.unrooted()
    if unrooted is not tree:
        rooted_names, names = tree.node_names(), unrooted.node_names()[len(tree.taxa) : -1]
        dimension("ancestor", [*names, *(set(rooted_names[len(tree.taxa) : -1]) - set(names))])
    return unrooted


def across_root(tree: Tree, given: Parameter) -> Parameter:
    """Lengths for the branches of a rooted ``tree`` as those of its unrooted form, which joins two of them.

    Anything else is returned as it is.
    """
    count = len(tree.parents)
    if not tree.is_rooted or is_prior(given) or not isinstance(given, Variable | np.ndarray | list | tuple):
        return given
    if isinstance(given, Variable):
        if shape_of(given)[-1:] != (count,):
            return given
        lengths: Any = in_label_order("branch_length", given, tree.node_names()[:-1], "branch")
    else:
        lengths = as_numbers(given, "branch_length")
        if lengths.shape[-1:] != (count,):
            return given
        refuse_entries(lengths < 0, lengths, "branch_length", "Give lengths of 0 or more.")
    kept, joined = np.flatnonzero(tree.parents == count)
    # Each branch carries its own number as its length, to show where it goes.
    numbers = np.where(np.arange(count) == joined, 0, np.arange(count))
    source = tree.with_lengths(numbers).unrooted().lengths.astype(int)[: count - 1]
    return lengths[..., source] + lengths[..., joined, None] * (source == kept)


def in_label_order(name: str, given: Parameter, labels: Sequence[str], dim: str) -> Parameter:
    """A variable of the model, or arithmetic on it, with its last axis matched to the ``labels`` of ``dim``.

    Two genes' trees may be written in different orders, and then so are their branches.
    """
    model, orders = pm.modelcontext(None), set()
    wanted, waiting = tuple(labels), [given] if isinstance(given, Variable) else []
    while waiting:
        variable = waiting.pop()
        op, last = variable.owner_op, (model.root.named_vars_to_dims.get(variable.name) or [None])[-1]
        if (own := model.coords.get(last)) is not None:
            if set(own) == set(wanted) or last.rpartition("::")[2] == dim:
                orders.add(own)
        elif isinstance(op, Elemwise | ViewOp) or (isinstance(op, DimShuffle) and op.is_left_expand_dims):
            waiting += variable.owner.inputs
    if len(orders) > 1:
        raise InputError(f"{name} combines variables whose labels differ in order. Put them in one order.")
    if not orders or wanted in orders:
        return given
    return given[..., np.array(positions(orders.pop(), wanted, name))]


def length_parameter(
    names: list[str], written: NDArray, given: Parameter, dims: tuple[str, ...] = ()
) -> Variable:
    """Add ``branch_length`` for these branches, whose lengths in the user's tree are ``written``."""
    branches = dimension("branch", names)
    if isinstance(given, str) and given == "tree":
        rule = "branch_length='tree' needs a length of 0 or more on every branch. Add it, or leave them free."
        refuse_entries(~(written >= 0), written, "The tree's length for branch", rule, [names])
        given = written
    return parameter(
        "branch_length",
        in_label_order("branch_length", given, names, "branch"),
        default=lambda: CompoundDirichlet.dist(length(branches)),
        support=NONNEGATIVE,
        dims=(*dims, branches),
    )


def add_lengths(tree: Tree, given: Parameter, rooted: bool, dims: tuple[str, ...] = ()) -> Variable:
    """Add ``branch_length`` and ``tree_length``; return the length of each of the tree's branches."""
    names, written = tree.node_names()[:-1], tree.lengths
    single = len(tree.taxa) == 2 and not rooted  # the two branches at the root are one
    if single:
        names, written = names[:1], written.sum(keepdims=True)
    lengths = length_parameter(names, written, given, dims)
    pm.Deterministic(claim("tree_length"), lengths.sum(axis=-1), dims=dims)
    return pt.concatenate([lengths, pt.zeros_like(lengths)], axis=-1) if single else lengths
