"""The `phylogeny` factory."""

from collections.abc import Collection, Mapping
from typing import Any

import pymc as pm

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, claim
from likebayes_pm.core.factory.parameters import Parameter, refuse_unused
from likebayes_pm.core.options import route
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.branch_lengths import (
    across_root,
    add_lengths,
    in_alignment_order,
    numbering_tree,
    without_root,
)
from likebayes_pm.phylo.clock import add_clock
from likebayes_pm.phylo.distribution import Phylogenetic
from likebayes_pm.phylo.site_models import SiteModels
from likebayes_pm.phylo.substitution.names import refuse_constant_sites
from likebayes_pm.phylo.topology.model import unknown_tree_model, without_blank_taxa


@route
def phylogeny(
    alignment: Any,
    tree: Any = None,
    substitution: str | Mapping[str, str] | None = None,
    *,
    branch_length: Parameter = None,
    kappa: Parameter = None,
    exchange_rates: Parameter = None,
    frequencies: Parameter = None,
    gamma_shape: Parameter = None,
    p_invariant: Parameter = None,
    rate_matrix: Any = None,
    clock: bool = False,
    root_age: Parameter = None,
    age_ratio: Parameter = None,
    partitions: Any = None,
    shared: str | Collection[str] = ("branch_length",),
    partition_share: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A model of an alignment whose sites evolve independently down a tree.

    Each parameter takes a value to fix it, a ``.dist()`` prior, or a variable of the enclosing model; left
    out, it is free under its default prior. The model also reports ``tree_length``.

    Parameters
    ----------
    alignment
        A path, an `Alignment`, or anything that `as_alignment` takes. Gaps count as missing.
    tree
        A path, Newick text, a `Tree`, or a DendroPy or Biopython tree; polytomies are allowed. A reversible
        model without a clock cannot place the root, so the two branches there become one. Without a tree,
        the topology is unknown too.
    substitution
        JC69, K80, F81, HKY85, TN93, SYM or GTR for DNA; LG, WAG or JTT for protein; Mk for any characters.
        Add +I for invariant sites, +G or +G8 for gamma rates, +F, +FO or +FQ for counted, free or equal
        frequencies, and +ASC if constant sites were left out (Mkv is Mk+ASC). The default is GTR+G4, LG+G4
        or Mk, as suits the alignment. Without a tree, ``"mixed"`` makes the DNA model a variable too: any
        grouping of the GTR rates, with or without +G4. With ``partitions``, the default is what their file
        names, and a mapping gives partitions their own models. Under Mk each character has its own states.
    branch_length
        Expected substitutions per site, or ``"tree"`` to fix them as written. A vector without labels
        follows ``model.coords["branch"]``, which for a tree with lengths is the order of ``tree.lengths``. By
        default their sum is Gamma(1, rate 0.1), split by a flat Dirichlet.
    kappa
        The ratio of transition to transversion rates; TN93 has one for AG and one for CT. By default
        kappa / (1 + kappa) is uniform.
    exchange_rates
        For AC, AG, AT, CG, CT and GT; only their ratios matter. By default flat Dirichlet.
    frequencies
        Also ``"counted"`` or ``"equal"``. By default flat Dirichlet, but a protein matrix brings its own.
    gamma_shape, p_invariant
        By default Exponential(1) and uniform.
    rate_matrix
        A matrix of your own, from row to column: an array, or an expression of the enclosing model's
        variables. It is not rescaled, its diagonal is not read, and it need not be reversible. The root
        follows its stationary distribution unless ``frequencies`` is given. ``substitution`` may add
        suffixes, as in ``"+G4"``.
    clock
        Put all tips of a rooted tree at the same distance from the root.
    root_age, age_ratio
        Under a clock, that distance, and each internal node's age as a share of its parent's. By default
        Exponential(1), and uniform over the ages that the tree allows.
    partitions
        ``"codon"``, ``"charsets"``, a list of charsets, a label for each site, a partition file of RAxML,
        IQ-TREE or MrBayes, or a mapping from names to sites: a slice, positions from 0, or NEXUS
        ranges from 1 such as ``"3-.\3"``.
    shared
        The parameters that all partitions have in common; each has its own copy of the others. Add
        ``"partition_rate"`` for equal rates.
    partition_share
        With shared branch lengths, each partition's share of the substitutions, by default flat Dirichlet.
        The model reports the relative rates as ``partition_rate``.
    name
        A prefix for the variables, so that several calls can add to one model.
    """
    alignment = as_alignment(alignment)
    mixed = isinstance(substitution, str) and substitution.strip().lower() == "mixed"
    if mixed and (tree is not None or alignment.alphabet != "dna"):
        raise InputError("substitution='mixed' is for DNA without a tree. Otherwise compare named models.")
    given = {
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
        "gamma_shape": gamma_shape,
        "p_invariant": p_invariant,
    }
    if tree is None:
        others = {"rate_matrix": rate_matrix, "partitions": partitions, "partition_share": partition_share}
        others |= {"clock": clock or None, "root_age": root_age, "age_ratio": age_ratio}
        if refused := [f"{key}=" for key, value in others.items() if value is not None]:
            raise InputError(
                f"{listing(refused)} needs a tree. Give one; search_tree finds one under a plainer model."
            )
        sites = SiteModels(without_blank_taxa(alignment), "GTR+G4" if mixed else substitution, shared)
        return unknown_tree_model(sites, given, branch_length, mixed=mixed, name=name)

    tree = numbering_tree(as_tree(tree), alignment, branch_length)
    sites = SiteModels(alignment, substitution, shared, partitions, rate_matrix)
    alignment = sites.alignment
    if sites.variable_only:
        refuse_constant_sites(alignment)
    ages = {"branch_length": branch_length, "root_age": root_age, "age_ratio": age_ratio}
    if clock:
        refuse_unused(ages, ["root_age", "age_ratio"], "A model with a clock")
        sites.separate.discard("branch_length")
        if not tree.is_rooted:
            raise InputError(
                "A clock needs a rooted tree, and this one's outermost node does not have two children. "
                "Root it with tree.rooted(outgroup)."
            )
    else:
        refuse_unused(ages, ["branch_length"], "A model without clock=True")

    with building(name) as model:
        observed, dims = add_alignment(alignment)
        tensors = sites.add_parameters(given, dims[0], partition_share)
        if clock:
            lengths = add_clock(tree, root_age, age_ratio)
        else:
            if tensors.reversible:
                branch_length, tree = across_root(tree, branch_length), without_root(tree)
                if len(tree.taxa) == 2:  # one branch, named after the first sequence
                    tree = tree.select(alignment.taxa)
            lengths = add_lengths(
                tree, branch_length, not tensors.reversible, sites.groups.dims("branch_length")
            )
        tree, lengths = in_alignment_order(tree, alignment, lengths)
        process, parts = sites.process(tensors, lengths, dims[0])
        Phylogenetic(
            claim("alignment"),
            tree,
            *process,
            sites=parts,
            meanings=alignment.meanings,
            reversible=rate_matrix is None,
            variable_only=sites.variable_only,
            observed=observed,
            dims=dims,
        )
    return model
