"""`unknown_tree`: a topology and its branch lengths as variables of a model, and alignments observed on it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.core.factory.building import building, claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free
from likebayes_pm.core.options import route
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.phylo.branch_lengths import length_parameter
from likebayes_pm.phylo.topology.distribution import UniformTopology


@dataclass(frozen=True, kw_only=True, eq=False)
class TreeVariables:
    """What `unknown_tree` adds to a model. Pass it to a factory as ``tree``."""

    taxa: tuple[str, ...]
    topology: Variable
    branch_length: Variable
    """By branch. The first are those of the tips, in the order of ``taxa``."""
    tree_length: Variable

    def __repr__(self) -> str:
        return f"<An unknown tree of {len(self.taxa)} taxa>"

    def lengths(self, given: Parameter, dims: tuple[str, ...] = ()) -> Variable:
        """The tree's lengths, or those that a factory's own ``branch_length`` asks for."""
        model = pm.modelcontext(None).root
        if self.topology not in model.free_RVs:
            raise InputError(
                "tree is an unknown tree of another model. Call the factory inside that model's `with` block."
            )
        if given is None and not dims:
            return self.branch_length
        [branch_dim] = model.named_vars_to_dims[self.topology.name]
        return _add_lengths(list(model.coords[branch_dim]), given, dims)

    def completed(self, alignment: Any) -> Any:
        """The alignment with the tree's taxa in their order. Those that it lacks are all missing data."""
        if extra := [taxon for taxon in alignment.taxa if taxon not in self.taxa]:
            raise InputError(
                f"The alignment has {listing(extra)}, which the unknown tree lacks. Names must match exactly. "
                "Give unknown_tree every taxon, or leave these out with alignment.select(taxa)."
            )
        if not isinstance(alignment, Alignment):
            blocks = {alphabet: self.completed(block) for alphabet, block in alignment.blocks.items()}
            return replace(alignment, taxa=self.taxa, blocks=blocks)
        codes = np.full((len(self.taxa), alignment.n_sites), alignment.symbols.index("?"), np.uint8)
        codes[[self.taxa.index(taxon) for taxon in alignment.taxa]] = alignment.codes
        return replace(alignment, taxa=self.taxa, codes=codes)


@route
def unknown_tree(taxa: Any, *, branch_length: Parameter = None, name: str = "") -> TreeVariables:
    r"""An unrooted tree whose topology and branch lengths are variables of the enclosing model.

    Any number of `phylogeny` calls can take it as ``tree``. With n taxa, each of the :math:`(2n - 5)!!`
    binary topologies is equally likely. `sample`, `evidence` and the summaries of sampled trees then work as
    they do for ``phylogeny(alignment)``, whatever the priors.

    Parameters
    ----------
    taxa
        The names of three tips or more, or an alignment that has them all. An alignment on the tree may lack some.
    branch_length
        A ``.dist()`` prior, which may depend on other variables, or an expression with an entry for each of
        the 2n - 3 branches. The first n branches lead to the tips. By default the sum is Gamma(1, rate 0.1),
        split by a flat Dirichlet.
    name
        A prefix for ``topology``, ``branch_length`` and ``tree_length``.

    Returns
    -------
    TreeVariables
        With the attributes ``taxa``, ``topology``, ``branch_length`` and ``tree_length``.

    Examples
    --------
    Two genes share a tree, and the second evolves at a rate of its own.

    >>> import likebayes_pm as lb, pymc as pm
    >>> slow = {"a": "ACGTAC", "b": "ACGTAC", "c": "ACGTTC", "d": "ACCTTC"}
    >>> fast = {"a": "GGTA", "c": "GCTT", "d": "ACTT"}
    >>> with pm.Model() as model:
    ...     tree = lb.unknown_tree(["a", "b", "c", "d"], branch_length=pm.LogNormal.dist(-3, 1))
    ...     _ = lb.phylogeny(slow, tree, "JC69", name="slow")
    ...     _ = lb.phylogeny(fast, tree, "JC69", partition_rate=pm.Gamma.dist(2, 1), name="fast")
    >>> [variable.name for variable in model.free_RVs]
    ['branch_length', 'topology', 'fast::partition_rate']
    """
    if pm.Model.get_context(error_if_none=False) is None:
        raise InputError(
            "unknown_tree adds to a model. Call it, and the factories, inside `with pm.Model():`."
        )
    with building(name):
        return add_unknown_tree(_taxon_names(taxa), branch_length)


def _taxon_names(taxa: Any) -> tuple[str, ...]:
    if isinstance(taxa, str | os.PathLike):
        taxa = as_alignment(taxa, mixed=True)
    try:
        names = tuple(getattr(taxa, "taxa", taxa))
    except TypeError:
        raise InputError(f"taxa is {taxa!r}. Give a list of names, or an alignment.") from None
    if odd := [name for name in names if not isinstance(name, str)]:
        raise InputError(f"taxa has {odd[0]!r}, which is no name. Give a list of names, or an alignment.")
    return tuple(map(str, sorted(names) if isinstance(taxa, set | frozenset) else names))


def add_unknown_tree(taxa: Sequence[str], branch_length: Parameter) -> TreeVariables:
    """Add ``branch_length``, ``tree_length`` and ``topology`` to the current model."""
    if len(taxa) < 3:
        raise InputError(f"There are only the taxa {listing(taxa)}. Give three taxa or more, or a tree.")
    names = [*taxa, *(f"(inner {i})" for i in range(1, len(taxa) - 2))]
    lengths, dims = _add_lengths(names, branch_length), (dimension("branch", names),)
    model = pm.modelcontext(None)
    if lengths.name != model.name_for("branch_length"):  # the summaries of sampled trees read that name
        pm.Deterministic(claim("branch_length"), lengths, dims=dims)
    total = pm.Deterministic(claim("tree_length"), lengths.sum())
    topology = UniformTopology(claim("topology"), len(taxa), dims=dims)
    return TreeVariables(taxa=tuple(taxa), topology=topology, branch_length=lengths, tree_length=total)


def _add_lengths(names: list[str], given: Parameter, dims: tuple[str, ...] = ()) -> Variable:
    if not (given is None or is_free(given) or isinstance(given, Variable)):
        raise InputError(
            "branch_length cannot be fixed without a tree. Give a prior made with .dist(), or a tree."
        )
    return length_parameter(names, np.full(len(names), np.nan), given, dims)


def without_blank_taxa(alignment: Any) -> Any:
    """Leave out the taxa without data, which could sit anywhere and so would blur every split.

    They stay if no tree would be left.
    """
    blank = dict.fromkeys(alignment.blank_taxa())
    if not blank or len(alignment.taxa) - len(blank) < 3:
        return alignment
    warn(f"Left out of the tree, having only gaps or missing data: {listing(blank)}.")
    return alignment.select(taxon for taxon in alignment.taxa if taxon not in blank)
