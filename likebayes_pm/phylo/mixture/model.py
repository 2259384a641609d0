"""The `mixture_phylogeny` factory, and the probabilities of its classes at each site."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from likebayes_pm.core.checks import refuse_entries, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, parameter
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.graphs import interpret, shape_of
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.matrices.ops import stationary_distribution
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.branch_lengths import (
    across_root,
    add_lengths,
    in_alignment_order,
    numbering_tree,
    without_root,
)
from likebayes_pm.phylo.mixture.branch_groups import (
    group_of_branches,
    marked_groups,
    named_groups,
    with_tip_marks,
)
from likebayes_pm.phylo.mixture.distribution import MixturePhylogenetic, SiteMixture, as_floats
from likebayes_pm.phylo.substitution.parameters import is_reversible


@route
def mixture_phylogeny(
    alignment: Any,
    tree: Any,
    rate_matrices: Any,
    *,
    class_weight: Parameter = None,
    branch_groups: Mapping[Any, int] | str | None = None,
    frequencies: Parameter = None,
    branch_length: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A model with your own rate matrices, which may differ between classes of sites and between branches.

    .. math:: p(\text{site}) = \sum_m v_m \, p(\text{site} \mid \text{branch } b \text{ follows } Q_{m, g(b)})

    A site's class m is unknown, and is the same on every branch.

    Parameters
    ----------
    alignment, tree, branch_length, name
        As in `phylogeny`. For codons, give ``codon_alignment(alignment)``.
    rate_matrices
        Q: arrays or expressions of the enclosing model's variables, as (class, state, state). With
        ``branch_groups`` they are (group, state, state) or (class, group, state, state). They are not
        rescaled, their diagonals are not read, and they need not be reversible.
    class_weight
        v, by default flat Dirichlet.
    branch_groups
        g: a mapping from branches to groups numbered from 0, with 0 for the branches left out; or ``"marks"``
        for the tree's ``#1``, ``#2`` and so on. A branch is a name from ``tree.node_names()``, or a tuple of
        the taxa on one side of it.
    frequencies
        The distribution at the root: one for all classes, or a row for each. By default it is the stationary
        distribution of each class's matrix in group 0. If every matrix is reversible with respect to it, the
        two branches at the root become one.

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import likebayes_pm as lb
    >>> with pm.Model() as model:
    ...     slow, speed = np.ones((4, 4)), pm.LogNormal("speed", 1, 1)
    ...     _ = lb.mixture_phylogeny({"a": "AC", "b": "AG", "c": "AT"}, "(a,b,c);", [slow, speed * slow])
    >>> [rv.name for rv in model.free_RVs]
    ['speed', 'class_weight', 'branch_length']
    """
    alignment = as_alignment(alignment)
    tree = with_tip_marks(as_tree(tree), alignment.taxa)
    if isinstance(branch_groups, Mapping | None):
        groups = named_groups(tree, branch_groups or {}, "branch_groups")
    elif not (
        isinstance(branch_groups, str) and branch_groups == "marks" and (groups := marked_groups(tree))
    ):
        raise InputError(
            f"branch_groups is {branch_groups!r}. Give a mapping such as {{'human': 1}}, or 'marks' with a tree "
            "that has marks such as #1."
        )
    with building(name) as model:
        matrices = _checked_matrices(rate_matrices, len(alignment.states), branch_groups is not None)
        observed, dims = add_alignment(alignment)
        classes = dimension("site_class", shape_of(matrices)[0])
        if class_weight is None and shape_of(matrices)[0] == 1:
            class_weight = [1.0]
        weights = parameter(
            "class_weight",
            class_weight,
            default=lambda: flat_dirichlet(classes),
            support=SIMPLEX,
            dims=(classes,),
        )
        roots = _roots(frequencies, matrices, classes, dimension("character", alignment.states))
        reversible = is_reversible(matrices, roots[:, None])
        tree, lengths = add_tree(tree, alignment, branch_length, rooted=not reversible)
        MixturePhylogenetic(
            claim("alignment"),
            tree,
            matrices,
            roots,
            lengths,
            weights,
            group_of_branches(tree, groups, rooted=not reversible),
            sites=observed.shape[0],
            meanings=alignment.meanings,
            reversible=reversible,
            observed=observed,
            dims=dims,
        )
    return model


def add_tree(
    tree: Tree, alignment: Alignment, branch_length: Parameter, rooted: bool
) -> tuple[Tree, Variable]:
    """Add the branch lengths. Return the tree and its lengths as the likelihood takes them."""
    tree = numbering_tree(tree, alignment, branch_length)
    if not rooted:
        branch_length, tree = across_root(tree, branch_length), without_root(tree)
        if len(tree.taxa) == 2:  # one branch, named after the first sequence
            tree = tree.select(alignment.taxa)
    return in_alignment_order(tree, alignment, add_lengths(tree, branch_length, rooted))


def _checked_matrices(given: Any, states: int, grouped: bool) -> Variable:
    """The user's matrices as class by group by state by state."""
    matrices = as_floats(given)
    shape = shape_of(matrices)
    if shape[-2:] != (states, states) or len(shape) not in ((3, 4) if grouped else (3,)):
        axes = "(group, state, state) or (class, group, state, state)" if grouped else "(class, state, state)"
        raise InputError(f"rate_matrices has shape {shape}. Give {axes}, with {states} states.")
    [values] = interpret([], [matrices])()
    negative = ~(values >= 0) & ~np.eye(states, dtype=bool)
    refuse_entries(negative, values, "rate_matrices", "Rates off the diagonal must be 0 or more.")
    return pt.atleast_Nd(matrices, n=4) if grouped else matrices[:, None]


def _roots(given: Parameter, matrices: Variable, classes: str, states: str) -> Variable:
    if given is None:
        # A class whose rates fall to 0 has no single stationary distribution, but the sum of the classes has.
        shared = stationary_distribution(matrices.sum(axis=(0, 1)))[None]
        return shared if is_reversible(matrices, shared[:, None]) else stationary_distribution(matrices[:, 0])
    by_class = (given.ndim if isinstance(given, Variable) else np.ndim(given)) == 2
    dims = (classes, states) if by_class else (states,)
    return pt.atleast_2d(
        parameter("frequencies", given, default=lambda: flat_dirichlet(states), support=SIMPLEX, dims=dims)
    )


@route
def site_classes(
    model: pm.Model, result: Any = None, *, draws: int = 200, name: str | None = None
) -> xr.DataArray:
    r"""The probability that each site is in each class of a `mixture_phylogeny` or a `codon_phylogeny`.

    .. math:: P(m \mid \text{site}) = v_m \, p(\text{site} \mid m) / p(\text{site})

    Parameters
    ----------
    model, result, draws, name
        As in `site_log_likelihoods`. For a posterior, the probabilities are averaged over ``draws`` draws.

    Returns
    -------
    xarray.DataArray
        By ``site`` and ``site_class``.

    Examples
    --------
    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> matrices = [np.zeros((4, 4)), np.ones((4, 4))]
    >>> fixed = {"class_weight": [0.5, 0.5], "frequencies": [0.25] * 4, "branch_length": 0.1}
    >>> model = lb.mixture_phylogeny({"a": "AC", "b": "AG", "c": "AT"}, "(a,b,c);", matrices, **fixed)
    >>> lb.site_classes(model).sel(site=2).values
    array([0., 1.])
    """
    found = find_likelihood(model, SiteMixture, name, "alignment with site classes")
    probabilities = found.class_probabilities(result, whole_number(draws, "draws")).mean(axis=0)
    classes = found.labels("site_class") or np.arange(probabilities.shape[1])
    return xr.DataArray(
        probabilities, {"site": found.site_labels(), "site_class": classes}, name="probability"
    )
