"""The `phylogeny` factory."""

from collections.abc import Collection, Mapping
from typing import Any

import pymc as pm

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, refuse_unused
from likebayes_pm.core.options import route
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.alphabet_blocks import AlphabetBlocks
from likebayes_pm.phylo.branch_lengths import (
    across_root,
    add_lengths,
    in_alignment_order,
    numbering_tree,
    without_root,
)
from likebayes_pm.phylo.clock import add_clock
from likebayes_pm.phylo.distribution import Phylogenetic
from likebayes_pm.phylo.topology.distribution import UnrootedPhylogenetic
from likebayes_pm.phylo.topology.mixed_model import add_grouped_rates, with_optional_gamma
from likebayes_pm.phylo.topology.model import TreeVariables, add_unknown_tree, without_blank_taxa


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
    category_weights: Parameter = None,
    category_steps: Parameter = None,
    rate_matrix: Any = None,
    clock: bool = False,
    root_age: Parameter = None,
    age_ratio: Parameter = None,
    partitions: Any = None,
    shared: str | Collection[str] = ("branch_length",),
    partition_share: Parameter = None,
    partition_rate: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A model of an alignment whose sites evolve independently down a tree.

    .. math:: P(D) = \prod_\text{sites} \sum_x \pi_{x_\text{root}} \prod_{u \to v} \big(e^{Q t_v}\big)_{x_u x_v}

    The sum is over the states x of the ancestors, by Felsenstein's pruning algorithm. Q is the substitution
    model's rate matrix, :math:`\pi` its frequencies, and :math:`t_v` the length of the branch above node v.

    Each parameter takes a value to fix it, a ``.dist()`` prior, or a variable of the enclosing model; left out,
    it is free under its default prior.

    Parameters
    ----------
    alignment
        A path, an `Alignment`, or anything that `as_alignment` takes. Gaps count as missing. Data of several
        alphabets gets a likelihood for each, whose variables have its name as a prefix: ``dna::gamma_shape``.
    tree
        A path, Newick text, a `Tree`, or a DendroPy or Biopython tree; polytomies are allowed. A reversible
        model without a clock cannot place the root, so the two branches there become one. Without a tree,
        the topology is unknown too. Several calls can share one `unknown_tree`.
    substitution
        JC69, K80, F81, HKY85, TN93, SYM, GTR, or one of the K81, TPM, TIM and TVM families for DNA; LG, WAG,
        JTT or mtREV for protein; Mk for any characters. Add +I for invariant sites, +G or +G8 for gamma
        rates, +R3 for three FreeRate categories, +F, +FO or +FQ for counted, free or equal
        frequencies, and +ASC if constant sites were left out (Mkv is Mk+ASC). The default is GTR+G4, LG+G4
        or Mk, as suits the alignment. Without a tree, ``"mixed"`` makes the DNA model a variable too: any
        grouping of the GTR rates, with or without +G4. With ``partitions``, the default is what their file
        names, and a mapping gives partitions, or whole alphabets, their own models.
        Under Mk each character has its own states.
    branch_length
        Expected substitutions per site, or ``"tree"`` to fix them as written. A vector without labels
        follows ``model.coords["branch"]``, which for a tree with lengths is the order of ``tree.lengths``. By
        default their sum is Gamma(1, rate 0.1), split by a flat Dirichlet. On an `unknown_tree` it gives this
        alignment lengths of its own, in place of the tree's.
    kappa
        The ratio of transition to transversion rates; TN93 has one for AG and one for CT. By default
        kappa / (1 + kappa) is uniform.
    exchange_rates
        For AC, AG, AT, CG, CT and GT; only their ratios matter. TIM, TVM and the like have one for each
        group of tied pairs. By default flat Dirichlet.
    frequencies
        Also ``"counted"`` or ``"equal"``. By default flat Dirichlet, but a protein matrix brings its own.
    gamma_shape, p_invariant
        By default Exponential(1) and uniform.
    category_weights, category_steps
        Under +R, the share of sites in each category, and how much faster each category is than the one
        before it (only the steps' ratios matter). By default both are flat Dirichlet. The model reports the
        rates, which increase and have mean 1, as ``category_rates``.
    rate_matrix
        A matrix of your own, from row to column: an array, or an expression of the enclosing model's
        variables. It is not rescaled, its diagonal is not read, and on a known tree it need not be reversible.
        The root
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
    partition_rate
        Instead of ``partition_share``: the factor by which each partition, or an alignment without any,
        multiplies the branch lengths. It is not rescaled. For a whole alignment ``"free"`` is Exponential(1).
    name
        A prefix for the variables, so that several calls can add to one model.

    Returns
    -------
    pymc.Model
        It also reports ``tree_length``.

    Examples
    --------
    In the mitochondrial DNA of primates, transitions are much faster than transversions:

    >>> import likebayes_pm as lb
    >>> model = lb.phylogeny(lb.example_data("primates.nex"), lb.example_data("primates.nwk"), "HKY85")
    >>> fit = lb.fit_ml(model)
    >>> print(fit.point["kappa"].round(1), round(fit.log_likelihood))
    5.0 -5982
    """
    alignment = as_alignment(alignment, mixed=True)
    given = {
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
        "gamma_shape": gamma_shape,
        "p_invariant": p_invariant,
        "category_weights": category_weights,
        "category_steps": category_steps,
    }
    is_unknown = tree is None or isinstance(tree, TreeVariables)
    mixed = isinstance(substitution, str) and substitution.strip().lower() == "mixed"
    if mixed:
        if not is_unknown or partitions is not None or getattr(alignment, "alphabet", "") != "dna":
            raise InputError(
                "substitution='mixed' is for DNA without a tree or partitions. Otherwise compare named models, "
                "or call phylogeny for each gene on one unknown_tree."
            )
        refuse_unused(given, ["frequencies", "gamma_shape"], "The mixed model")
    if is_unknown:
        ages = {"clock": clock or None, "root_age": root_age, "age_ratio": age_ratio}
        if refused := [f"{key}=" for key, value in ages.items() if value is not None]:
            raise InputError(
                f"{listing(refused)} needs a tree. Give one; search_tree finds one without a clock."
            )
        alignment = without_blank_taxa(alignment) if tree is None else tree.completed(alignment)
    else:
        tree = numbering_tree(as_tree(tree), alignment, branch_length)
    blocks = AlphabetBlocks(alignment, "GTR+G4" if mixed else substitution, shared, partitions, rate_matrix)
    ages = {"branch_length": branch_length, "root_age": root_age, "age_ratio": age_ratio}
    if clock:
        refuse_unused(ages, ["root_age", "age_ratio"], "A model with a clock")
        blocks.separate.discard("branch_length")
        if not tree.is_rooted:
            raise InputError(
                "A clock needs a rooted tree, and this one's outermost node does not have two children. "
                "Root it with tree.rooted(outgroup)."
            )
    else:
        refuse_unused(ages, ["branch_length"], "A model without clock=True")

    with building(name) as model:
        if tree is None:
            if blocks.length_dims:
                raise InputError(
                    "Without a tree the partitions share one set of branch lengths. Add 'branch_length' to "
                    "shared, or call phylogeny for each gene on one unknown_tree, with branch_length='free'."
                )
            tree, branch_length = add_unknown_tree(alignment.taxa, branch_length), None
        if mixed:
            given["exchange_rates"] = add_grouped_rates()
        blocks.add(given, partition_share, partition_rate)
        if is_unknown:
            _observe_on_unknown_tree(blocks, tree, branch_length, mixed)
            return model
        if clock:
            lengths = add_clock(tree, root_age, age_ratio)
        else:
            if blocks.reversible:
                branch_length, tree = across_root(tree, branch_length), without_root(tree)
                if len(tree.taxa) == 2:  # one branch, named after the first sequence
                    tree = tree.select(alignment.taxa)
            lengths = add_lengths(tree, branch_length, not blocks.reversible, blocks.length_dims)
        tree, lengths = in_alignment_order(tree, alignment, lengths)
        for block in blocks.added:
            with block.scope:
                process, keywords = block.likelihood(lengths)
                Phylogenetic(claim("alignment"), tree, *process, reversible=rate_matrix is None, **keywords)
    return model


def _observe_on_unknown_tree(
    blocks: AlphabetBlocks, tree: TreeVariables, branch_length: Parameter, mixed: bool
) -> None:
    if not blocks.reversible:
        raise InputError(
            "rate_matrix is not reversible, so the likelihood depends on the root, and an unknown tree has none. "
            "Give a rooted tree, or a matrix in which frequency[i] * rate[i, j] equals frequency[j] * rate[j, i]."
        )
    lengths = tree.lengths(branch_length, blocks.length_dims)
    for block in blocks.added:
        with block.scope:
            dimension("substitution", dict.fromkeys(model.name for model in block.sites.models))
            process, keywords = block.likelihood(lengths)
            process = with_optional_gamma(process) if mixed else process
            UnrootedPhylogenetic(claim("alignment"), tree.topology, *process, **keywords)
