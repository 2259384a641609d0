"""The `codon_phylogeny` factory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm

from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.factory.building import building, claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, parameter, refuse_unused
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import NONNEGATIVE
from likebayes_pm.core.options import route
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.codon.alignments import codon_alignment
from likebayes_pm.phylo.codon.frequencies import add_frequencies, codon_frequencies
from likebayes_pm.phylo.codon.likelihood import CodonPhylogenetic
from likebayes_pm.phylo.codon.matrices import Matrix, codon_matrices
from likebayes_pm.phylo.codon.omega_models import MODELS
from likebayes_pm.phylo.mixture.branch_groups import (
    Groups,
    group_of_branches,
    marked_groups,
    named_groups,
    with_tip_marks,
)
from likebayes_pm.phylo.mixture.model import add_tree
from likebayes_pm.phylo.topology.model import TreeVariables


@route
def codon_phylogeny(
    alignment: Any,
    tree: Any,
    model: str = "M0",
    *,
    matrix: Matrix = "GY94",
    frequencies: Parameter = "F3x4",
    code: str | int = "standard",
    foreground: Any = None,
    branch_length: Parameter = None,
    kappa: Parameter = None,
    omega: Parameter = None,
    omega_foreground: Parameter = None,
    omega0: Parameter = None,
    omega2: Parameter = None,
    omega_s: Parameter = None,
    p0: Parameter = None,
    p1: Parameter = None,
    p2: Parameter = None,
    conserved_share: Parameter = None,
    p: Parameter = None,
    q: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A model of protein-coding sequences on a known tree, in which omega = dN/dS measures selection.

    Codons that differ at one position have the rate (Goldman and Yang 1994)

    .. math:: Q_{ij} \propto \pi_j \; \kappa^{\text{transition}} \; \omega^{\text{nonsynonymous}}.

    Each parameter takes a value, a ``.dist()`` prior, or a variable of the enclosing model. Models with site
    classes also report ``class_weight`` and ``class_omega``, the latter on the foreground if there is one.

    Parameters
    ----------
    alignment, code
        Coding DNA and its genetic code, as `codon_alignment` takes them.
    tree, branch_length, name
        As in `phylogeny`. Lengths are expected substitutions per codon, and the tree is unrooted.
    model
        ``"M0"``; the site models ``"M1a"``, ``"M2a"``, ``"M7"``, ``"M8"`` and ``"M8a"``; the branch models
        ``"two_ratio"`` and ``"free_ratio"``; or ``"branch_site_A"`` and ``"branch_site_A_null"``.
    matrix
        ``"MG94"`` (Muse and Gaut 1994) has the frequency of the new base in place of that of the new codon.
    frequencies
        Counted as ``"F1x4"``, ``"F3x4"`` or ``"F61"``; ``"equal"``; ``"free"`` for an estimated F3x4; or values
        or a prior, of shape (4,), (3, 4) or (codon,).
    foreground
        The taxa on one side of the foreground branch, or a list of such lists for several branches. By default
        the foreground is what the tree marks with ``#1`` or ``$1``.
    kappa
        The ratio of transition to transversion rates. By default kappa / (1 + kappa) is uniform.
    omega, omega_foreground
        For M0 and the branch models, with the same default prior. Under free_ratio there is one for each branch.
    omega0
        That of conserved sites, by default uniform from 0 to 1.
    omega2, omega_s
        That of positively selected sites, by default LogNormal(0, 1.5) above 1. M8 calls it ``omega_s``.
    p0, p1, p2, conserved_share
        The weights of the classes, by default flat Dirichlet. Where there are three, give either ``p0`` and
        ``p1`` together, or any of ``p2`` and ``conserved_share``, which is p0 / (p0 + p1).
    p, q
        The shapes of the beta distribution of M7 and M8, by default LogNormal(0, 1).

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> genes = {"a": "ATGAAACCC", "b": "ATGAAGCCA", "c": "ATGAGACCC"}
    >>> [rv.name for rv in lb.codon_phylogeny(genes, "(a,b,c);", "M1a").free_RVs]
    ['branch_length', 'kappa', 'p0', 'omega0']
    """
    spellings = {known.lower(): known for known in MODELS}
    model = choose("model", spellings.get(str(model).lower(), model), MODELS)
    chosen = MODELS[model]
    given = {"omega": omega, "omega_foreground": omega_foreground, "omega0": omega0, "omega2": omega2}
    given |= {
        "omega_s": omega_s,
        "p0": p0,
        "p1": p1,
        "p2": p2,
        "conserved_share": conserved_share,
        "p": p,
        "q": q,
    }
    refuse_unused(given, ["kappa", *chosen.parameters], model)
    if tree is None or isinstance(tree, TreeVariables):
        raise InputError(
            "A codon model needs a known tree. Give one; search_tree finds one under a DNA model."
        )
    codons = codon_alignment(alignment, code)
    tree = with_tip_marks(as_tree(tree), codons.taxa)
    if foreground is not None and not chosen.has_foreground:
        raise InputError(
            f"{model} has no foreground. Leave foreground= out, or use two_ratio or branch_site_A."
        )
    marked = _foreground(tree, foreground, model) if chosen.has_foreground else {}

    with building(name) as built:
        observed, dims = add_alignment(codons)
        tree, lengths = add_tree(tree, codons, branch_length, rooted=False)
        groups = group_of_branches(tree, marked, rooted=False)
        if groups.all():
            raise InputError(
                "Every branch is in the foreground. Leave some as background, or use a site model."
            )
        if model == "free_ratio":
            branches = {
                label: i for i, label in enumerate(built.coords[pm.modelcontext(None).name_for("branch")])
            }
            groups = np.array([branches.get(label, 0) for label in tree.node_names()[:-1]])
        kappa = parameter("kappa", kappa, default=UniformOdds.dist, support=NONNEGATIVE)
        frequencies = add_frequencies(codons, frequencies)
        labels, weights, omegas = chosen.classes(given | dict(chosen.fixed))
        classes = (dimension("site_class", labels),)
        if len(labels) > 1:
            pm.Deterministic(claim("class_weight"), weights, dims=classes)
            pm.Deterministic(claim("class_omega"), omegas[:, -1], dims=classes)
        mean_omega = (weights[:, None] * omegas).sum(axis=0)
        CodonPhylogenetic(
            claim("alignment"),
            tree,
            codon_matrices(kappa, omegas, frequencies, mean_omega=mean_omega, matrix=matrix, code=code),
            codon_frequencies(frequencies, codons.states),
            lengths,
            weights,
            groups,
            omegas=omegas,
            matrix=matrix,
            sites=observed.shape[0],
            meanings=codons.meanings,
            observed=observed,
            dims=dims,
        )
    return built


def _foreground(tree: Tree, given: Any, model: str) -> Groups:
    if given is None:
        groups = marked_groups(tree)
        if others := sorted(set(groups.values()) - {0, 1}):
            raise InputError(
                f"The tree has the marks {listing(f'#{n}' for n in others)}, but {model} has one foreground. "
                "Mark it all #1, or give each group its own omega through free_ratio."
            )
        if not any(groups.values()):
            raise InputError(
                f"{model} needs a foreground. List the taxa on one side of the branch as foreground=, or put #1 "
                "after that clade or tip in the tree."
            )
        return groups
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items or not all(isinstance(item, Iterable) for item in items):
        raise InputError(f"foreground is {given!r}. Give a list of taxa, or a list of such lists.")
    if len(items) > 1 and all(isinstance(item, str) for item in items):
        items = [items]
    return named_groups(
        tree, {item if isinstance(item, str) else tuple(item): 1 for item in items}, "foreground"
    )
