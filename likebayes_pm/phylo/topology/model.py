"""`phylogeny` without a tree."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.core.factory.building import building, claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free, refuse_unused
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.branch_lengths import length_parameter
from likebayes_pm.phylo.site_models import SiteModels
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.topology.distribution import UniformTopology, UnrootedPhylogenetic


def without_blank_taxa(alignment: Alignment) -> Alignment:
    """Leave out the taxa without data, which could sit anywhere and so would blur every split.

    They stay if no tree would be left.
    """
    blank = dict.fromkeys(alignment.blank_taxa())
    if not blank or len(alignment.taxa) - len(blank) < 3:
        return alignment
    warn(f"Left out of the tree, having only gaps or missing data: {listing(blank)}.")
    return alignment.select(taxon for taxon in alignment.taxa if taxon not in blank)


def unknown_tree_model(
    sites: SiteModels, given: Mapping[str, Parameter], branch_length: Parameter, *, mixed: bool, name: str
) -> pm.Model:
    """The model whose topology is a variable."""
    alignment, [substitution] = sites.alignment, sites.models
    if sites.variable_only:
        raise InputError("+ASC needs a tree. Give one; search_tree finds one under a plainer model.")
    if not (branch_length is None or is_free(branch_length) or isinstance(branch_length, Variable)):
        raise InputError(
            "branch_length cannot be fixed without a tree. Give a prior made with .dist(), or a tree."
        )
    if (taxa := len(alignment.taxa)) < 3:
        raise InputError(
            f"The alignment has only {listing(alignment.taxa)}. Give three taxa or more, or a tree."
        )
    with building(name) as model:
        observed, dims = add_alignment(alignment)
        dimension("substitution", [substitution.name])
        names = [*alignment.taxa, *(f"(inner {i})" for i in range(1, taxa - 2))]
        lengths = length_parameter(names, np.full(len(names), np.nan), branch_length)
        pm.Deterministic(claim("tree_length"), lengths.sum())
        topology = UniformTopology(claim("topology"), taxa, dims=(dimension("branch", names),))
        if mixed:
            refuse_unused(given, ["frequencies", "gamma_shape"], "The mixed model")
            given = {**given, "exchange_rates": _grouped_rates()}
        process, parts = sites.process(sites.add_parameters(given, dims[0]), lengths, dims[0])
        if mixed:
            process = process._replace(
                rates=pt.switch(pm.Bernoulli(claim("gamma_rates"), 0.5), process.rates, 1.0)
            )
        UnrootedPhylogenetic(
            claim("alignment"),
            topology,
            *process,
            sites=parts,
            meanings=alignment.meanings,
            observed=observed,
            dims=dims,
        )
    return model


def _grouped_rates() -> Variable:
    """Each group takes its first pair's share of a flat Dirichlet, so the groups' rates are flat Dirichlet too."""
    pairs = (dimension("pair", ["AC", "AG", "AT", "CG", "CT", "GT"]),)
    grouping = pm.Categorical(claim("rate_grouping"), np.full(len(LEADERS), 1 / len(LEADERS)))
    rates = pm.Dirichlet(claim("group_rates"), np.ones(6), dims=pairs)[pt.as_tensor(LEADERS)[grouping]]
    return pm.Deterministic(claim("exchange_rates"), rates / rates.sum(), dims=pairs)
