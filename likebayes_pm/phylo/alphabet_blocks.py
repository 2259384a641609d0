"""The data of `phylogeny` in *blocks*, each of one alphabet and with an observed variable of its own.

An ordinary alignment is a single block. Those of a `MixedAlignment` have their alphabet as a prefix, as in
``dna::gamma_shape``, and share the dimension of partitions over which the relative rates run.
"""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import dimension
from likebayes_pm.core.factory.parameters import Parameter, refuse_unused
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.mixed_alignment import MixedAlignment, blocks_of
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.partitions import Partitions, site_partitions
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.site_models import SiteModels, add_relative_rates, separate_parameters
from likebayes_pm.phylo.substitution.names import parse_substitution, refuse_constant_sites
from likebayes_pm.phylo.substitution.parameters import SubstitutionTensors


class Block(NamedTuple):
    """A block that is in the model, all but its likelihood."""

    scope: Any
    """The context that gives its prefix."""
    sites: SiteModels
    observed: Variable
    dims: tuple[str, str]
    tensors: SubstitutionTensors
    members: NDArray | None
    """Which of the partitions of a `MixedAlignment` it has."""

    def likelihood(self, lengths: Variable) -> tuple[Process, dict[str, Any]]:
        """Its process, and the keywords of its distribution. Call this within its ``scope``."""
        own = lengths if self.members is None or lengths.ndim == 1 else lengths[self.members]
        process, parts = self.sites.process(self.tensors, own, self.dims[0])
        return process, {
            "sites": parts,
            "meanings": self.sites.alignment.meanings,
            "variable_only": self.sites.variable_only,
            "observed": self.observed,
            "dims": self.dims,
        }


class AlphabetBlocks:
    """The checked arguments of `phylogeny`, but for the tree."""

    def __init__(
        self,
        alignment: Alignment | MixedAlignment,
        substitution: str | Mapping[str, str] | None,
        shared: str | Collection[str],
        partitions: Any,
        rate_matrix: Any,
    ) -> None:
        self.partitions: Partitions | None = None
        """Those of a `MixedAlignment`."""
        if isinstance(alignment, Alignment):
            self.sites = {"": SiteModels(alignment, substitution, shared, partitions, rate_matrix)}
            self.separate = self.sites[""].separate
        else:
            if rate_matrix is not None:
                raise InputError(
                    f"rate_matrix is for one alphabet, and the data has {listing(alignment.blocks)}. Call "
                    "phylogeny for each of alignment.blocks, on one tree or one unknown_tree."
                )
            self.partitions, by_alphabet = _divide(alignment, partitions)
            names = _substitutions_by_alphabet(substitution, by_alphabet)
            self.sites = {
                alphabet: SiteModels(own.alignment, names[alphabet], "partition_rate", own)
                for alphabet, own in by_alphabet.items()
            }
            models = [model for sites in self.sites.values() for model in sites.models]
            self.separate = separate_parameters(shared, models, several_alphabets=True)
        for sites in self.sites.values():
            if sites.variable_only:
                refuse_constant_sites(sites.alignment)
        self.added: list[Block] = []

    @property
    def length_dims(self) -> tuple[str, ...]:
        """The dimension of the partitions, if each has branch lengths of its own."""
        partitioned = any(sites.partitions is not None for sites in self.sites.values())
        own = partitioned and "branch_length" in self.separate
        return (pm.modelcontext(None).name_for("partition"),) if own else ()

    @property
    def reversible(self) -> bool:
        return all(block.tensors.reversible for block in self.added)

    def add(self, given: Mapping[str, Parameter], share: Parameter, rate: Parameter) -> None:
        """Add the data, the substitution parameters that are ``given``, and the partitions' relative rates."""
        if self.partitions is None:
            [sites] = self.sites.values()
            observed, dims = add_alignment(sites.alignment)
            tensors = sites.add_parameters(given, dims[0], share, rate)
            self.added = [Block(nullcontext(), sites, observed, dims, tensors, None)]
            return
        models = [model for sites in self.sites.values() for model in sites.models]
        used = dict.fromkeys(name for model in models for name in model.parameters)
        refuse_unused(given, used, f"Each of {listing(dict.fromkeys(model.name for model in models))}")
        dim = dimension("partition", self.partitions.names)
        rates = add_relative_rates(share, rate, self.separate, dim, self.partitions.sites)
        for alphabet, sites in self.sites.items():
            own = {name: given.get(name) for model in sites.models for name in model.parameters}
            with pm.Model(name=alphabet) as scope:
                observed, dims = add_alignment(sites.alignment)
                tensors = sites.add_parameters(own, dims[0])
            assert sites.partitions is not None
            members = np.flatnonzero(np.isin(self.partitions.names, sites.partitions.names))
            if rates is not None:
                tensors = tensors._replace(
                    rates=tensors.rates * (rates[members, None] if rates.ndim else rates)
                )
            self.added.append(Block(scope, sites, observed, dims, tensors, members))


def _divide(alignment: MixedAlignment, partitions: Any) -> tuple[Partitions, dict[str, Partitions]]:
    """The partitions of the whole, by default its alphabets, and those of each block."""
    if partitions is None:
        partitions = alignment.alphabet_sites()
    whole = site_partitions(partitions, alignment)
    found: dict[str, Partitions] = {}
    alphabets: dict[str, str] = {}
    for block in blocks_of(whole.alignment):  # a file may have left one alphabet alone
        alphabet = block.alphabet
        of_sites = whole.sites[np.isin(whole.alignment.site_numbers, block.site_numbers)]
        members, own = np.unique(of_sites, return_inverse=True)
        names = [whole.names[member] for member in members]
        for name in names:
            if alphabets.setdefault(name, alphabet) != alphabet:
                raise InputError(
                    f"Partition {name!r} has both {alphabets[name]} and {alphabet} sites. Divide it in two."
                )
        found[alphabet] = Partitions(block, names, own.astype(np.int32), whole.models)
    return whole, found


def _substitutions_by_alphabet(
    substitution: str | Mapping[str, str] | None, blocks: Mapping[str, Partitions]
) -> dict[str, dict[str, str]]:
    """For each block, the models that ``substitution`` gives its partitions: by name, or else by alphabet."""
    if substitution is None:
        substitution = {}
    elif not isinstance(substitution, Mapping):
        substitution = {_alphabet_of(substitution, blocks): substitution}
    known = dict.fromkeys([*(name for block in blocks.values() for name in block.names), *blocks])
    if unknown := [name for name in substitution if name not in known]:
        raise InputError(
            f"substitution names {listing(unknown)}. Choose among {listing(known, 20)}, or make more partitions, "
            "as with partitions='charsets'."
        )
    return {
        alphabet: {
            name: chosen
            for name in block.names
            if (chosen := substitution.get(name, substitution.get(alphabet)))
        }
        for alphabet, block in blocks.items()
    }


def _alphabet_of(substitution: str, blocks: Mapping[str, Partitions]) -> str:
    """The block that a model suits. Mk suits any, and goes to morphology first."""
    errors = []
    for alphabet in sorted(blocks, key=lambda name: name != "standard"):
        try:
            parse_substitution(substitution, blocks[alphabet].alignment)
            return alphabet
        except InputError as error:
            errors.append(error)
    raise errors[0]
