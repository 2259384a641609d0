"""`phylogeny` without a tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

import likebayes_pm.phylo.mcmc.step  # noqa: F401  (registers it with PyMC)
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, claim, dimension, length
from likebayes_pm.core.factory.parameters import Parameter, is_free, refuse_unused
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.branch_lengths import length_parameter, without_blank_taxa
from likebayes_pm.phylo.distribution import with_group_axis
from likebayes_pm.phylo.model import add_alignment
from likebayes_pm.phylo.substitution.names import Substitution
from likebayes_pm.phylo.substitution.parameters import add_state_sets, add_substitution_model
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.substitution.state_sets import has_state_sets
from likebayes_pm.phylo.topology.distributions import UniformTopology, UnknownTreeRV


class UnrootedPhylogenetic(pm.Discrete):
    """`Phylogenetic` for a reversible model on a ``topology`` that is a `UniformTopology` variable."""

    rv_op = UnknownTreeRV()

    @classmethod
    def dist(
        cls,
        topology: Any,
        rate_matrix: Any,
        frequencies: Any,
        branch_length: Any,
        rates: Any = (1.0,),
        weights: Any = (1.0,),
        *,
        sites: Any,
        meanings: Any,
        **kwargs: Any,
    ) -> Any:
        process = with_group_axis(rate_matrix, frequencies, branch_length, rates, weights)
        topology, sites = pt.as_tensor(topology).astype("int64"), pt.as_tensor(sites)
        parts = pt.zeros((sites,), "int32") if sites.ndim == 0 else sites.astype("int32")
        return super().dist([*process, topology, parts, pt.constant(np.array(meanings, np.uint8))], **kwargs)


def unknown_tree(
    alignment: Alignment,
    substitution: Substitution,
    given: Mapping[str, Parameter],
    branch_length: Parameter,
    *,
    mixed: bool,
    name: str,
) -> pm.Model:
    """The model whose topology is a variable."""
    if substitution.variable_only:
        raise InputError("+ASC needs a tree. Give one; search_tree finds one under a plainer model.")
    alignment = without_blank_taxa(alignment)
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
        matrices, roots, rates, weights, _ = add_substitution_model(alignment, substitution, given)
        sites = length(dims[0])
        if has_state_sets(alignment, substitution):
            matrices, roots, sites = add_state_sets(alignment, substitution, dims[0])
        if mixed:
            rates = pt.switch(pm.Bernoulli(claim("gamma_rates"), 0.5), rates, 1.0)
        UnrootedPhylogenetic(
            claim("alignment"),
            *(topology, matrices, roots, lengths, rates, weights),
            sites=sites,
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
