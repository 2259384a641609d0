"""The substitution model of each site: partitions, their relative rates, and characters with their own states."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import claim, data, dimension, length
from likebayes_pm.core.factory.parameters import (
    Parameter,
    flat_dirichlet,
    is_free,
    parameter,
    refuse_unused,
)
from likebayes_pm.core.factory.supports import POSITIVE, SIMPLEX
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.partitions import (
    Partitions,
    parameter_names,
    partition_substitutions,
    site_partitions,
)
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.substitution.names import (
    Substitution,
    parse_substitution,
)
from likebayes_pm.phylo.substitution.parameters import (
    Groups,
    ReversibleMatrices,
    SubstitutionTensors,
    add_substitution_model,
)
from likebayes_pm.phylo.substitution.state_sets import has_state_sets, state_sets


class SiteModels:
    """The checked arguments of `phylogeny` that say how each site evolves, whatever the tree.

    Inside the model, call `add_parameters` and then `process`.
    """

    def __init__(
        self,
        alignment: Alignment,
        substitution: str | Mapping[str, str] | None,
        shared: str | Collection[str],
        partitions: Any = None,
        rate_matrix: Any = None,
    ) -> None:
        self.rate_matrix, custom = rate_matrix, rate_matrix is not None
        self.partitions = None if partitions is None else site_partitions(partitions, alignment)
        if self.partitions is None:
            self.alignment, self.models = alignment, [parse_substitution(substitution, alignment, custom)]
        else:
            self.alignment = self.partitions.alignment
            self.models = partition_substitutions(self.partitions, substitution, custom)
        self.separate = separate_parameters(shared, self.models)
        self.groups = Groups()

    @property
    def variable_only(self) -> bool:
        return self.models[0].variable_only

    def add_parameters(
        self,
        given: Mapping[str, Parameter],
        site_dim: str,
        partition_share: Parameter = None,
        partition_rate: Parameter = None,
    ) -> SubstitutionTensors:
        """Add the partitions and the substitution parameters. ``given`` has the user's keywords."""
        partitions, models = self.partitions, self.models
        if partitions is None:
            self.sites = length(site_dim)
        else:
            self.groups = Groups(dimension("partition", partitions.names), self.separate, partitions.sites)
            self.sites = data("site_partition", partitions.sites, (site_dim,))
        if partitions is None or len(set(models)) == 1:
            tensors = add_substitution_model(self.alignment, models[0], given, self.groups, self.rate_matrix)
        elif self.rate_matrix is not None or len({has_state_sets(self.alignment, m) for m in models}) > 1:
            raise InputError(
                "With rate_matrix=, or Mk with frequencies, all partitions need the same suffixes. "
                "Give one substitution, or call phylogeny once for each partition."
            )
        else:
            tensors = _add_partition_models(partitions, models, given)
        parts = None if partitions is None else partitions.sites
        rates = add_relative_rates(partition_share, partition_rate, self.separate, self.groups.dim, parts)
        return tensors if rates is None else tensors._replace(rates=tensors.rates * rates[..., None])

    def process(
        self, tensors: SubstitutionTensors, lengths: Variable, site_dim: str
    ) -> tuple[Process, Variable]:
        """The parameters of the likelihood, and its argument ``sites``."""
        process = Process(tensors.matrices, tensors.roots, lengths, tensors.rates, tensors.weights)
        if not has_state_sets(self.alignment, self.models[0]):
            return process, self.sites
        frequencies, which = state_sets(self.alignment)
        roots, sets = data("state_set_frequencies", frequencies), data("site_state_set", which, (site_dim,))
        pairs = self.models[0].groups(len(self.alignment.states))
        matrices = ReversibleMatrices()(np.ones((1, 1)), pairs, roots)
        if self.partitions is None:
            return process._replace(matrices=matrices, roots=roots), sets
        # One group of sites for each set of states in each partition.
        count = len(self.partitions.names)
        group = pt.arange(roots.shape[0] * count)
        rest = (
            rows[group % rows.shape[0]] for rows in (pt.atleast_2d(lengths), tensors.rates, tensors.weights)
        )
        return Process(matrices[group // count], roots[group // count], *rest), sets * count + self.sites


def separate_parameters(
    shared: str | Collection[str], models: list[Substitution], several_alphabets: bool = False
) -> set[str]:
    """The parameters of which each partition has its own copy."""
    of_models = dict.fromkeys(name for model in models for name in model.parameters)
    known = ["branch_length", "partition_rate", *of_models]
    common = parameter_names("shared", shared, known)
    if (several_alphabets or len(set(models)) > 1) and (
        across := [name for name in of_models if name in common]
    ):
        raise InputError(
            f"shared lists {listing(across)}, but the partitions have different models. To share it, make it "
            f"a variable of an enclosing pm.Model and pass that as {across[0]}=."
        )
    return set(known) - common


def _add_partition_models(
    partitions: Partitions, models: Sequence[Substitution], given: Mapping[str, Parameter]
) -> SubstitutionTensors:
    """Add a different model for some partitions. Its name prefixes its parameters, as in ``HKY::kappa``."""
    distinct = list(dict.fromkeys(models))
    used = dict.fromkeys(name for model in distinct for name in model.parameters)
    refuse_unused(given, used, f"Each of {listing(model.name for model in distinct)}")
    widths = [model.categories + model.invariant for model in models]
    width = max(widths)
    if width > min(widths):
        data("partition_categories", np.array(widths), (pm.modelcontext(None).name_for("partition"),))
    stacks: list[list[Variable]] = [[], [], [], []]
    order = []
    for model in distinct:
        members = [part for part, other in enumerate(models) if other == model]
        inside = np.isin(partitions.sites, members)
        with pm.Model(name=model.name):
            dim = dimension("partition", [partitions.names[part] for part in members])
            groups = Groups(dim, model.parameters, np.searchsorted(members, partitions.sites[inside]))
            own = {name: value for name, value in given.items() if name in model.parameters}
            sites = partitions.alignment.select(sites=inside)
            matrices, roots, rates, weights, _ = add_substitution_model(sites, model, own, groups)
        # A model with fewer rate categories than another gets more, of weight 0.
        padding = np.eye(model.categories + model.invariant, width)
        for stack, rows in zip(stacks, (matrices, roots, rates @ padding, weights @ padding), strict=True):
            stack.append(rows[np.arange(len(members)) % rows.shape[0]])
        order += members
    matrices, roots, rates, weights = (pt.concatenate(stack)[np.argsort(order)] for stack in stacks)
    return SubstitutionTensors(matrices, roots, rates, weights, True)


def add_relative_rates(
    share: Parameter, rate: Parameter, separate: Collection[str], dim: str, parts: NDArray | None
) -> Variable | None:
    """Add ``partition_rate``, as it is given or from each partition's ``share`` of all substitutions.

    The rates from shares have a mean of 1 over the sites, whose partitions are ``parts``. None means equal rates.
    """
    several = parts is not None and parts.any()
    only_rates_differ = "partition_rate" in separate and (parts is None or "branch_length" not in separate)
    if rate is not None and not (several and is_free(rate)):
        if share is not None:
            raise InputError(
                "partition_share and partition_rate both set the relative rates. Give one of them."
            )
        dims = (dim,) if parts is not None and "partition_rate" in separate else ()
        return parameter(
            "partition_rate", rate, default=lambda: pm.Exponential.dist(1.0), support=POSITIVE, dims=dims
        )
    if parts is not None and several and only_rates_differ:
        share = parameter(
            "partition_share", share, default=lambda: flat_dirichlet(dim), support=SIMPLEX, dims=(dim,)
        )
        sizes = data("partition_size", np.bincount(parts) / len(parts), (dim,))
        return pm.Deterministic(claim("partition_rate"), share / sizes, dims=(dim,))
    if share is not None or rate is not None:
        name = "partition_rate" if share is None else "partition_share"
        raise InputError(f"{name} needs partitions that share branch lengths but not rates. Leave it out.")
    return None
