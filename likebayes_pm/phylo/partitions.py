"""Dividing an alignment's sites into partitions."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.building import claim, data
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.parameters import Parameter, flat_dirichlet, parameter
from likebayes_pm.core.supports import SIMPLEX
from likebayes_pm.io.alignments import Alignment
from likebayes_pm.io.partition_files import read_partitions

_KEYWORDS = ("codon", "charsets")


def site_partitions(partitions: Any, alignment: Alignment) -> tuple[list[str], NDArray]:
    """The names of the partitions, and the partition of each site."""
    sites, charsets = alignment.n_sites, alignment.charsets
    if isinstance(partitions, os.PathLike) or (isinstance(partitions, str) and partitions not in _KEYWORDS):
        if not os.path.exists(partitions):
            raise InputError(
                f"partitions is {str(partitions)!r}. Give 'codon', 'charsets', or a file that exists."
            )
        partitions = read_partitions(partitions)
    if isinstance(partitions, str):
        if partitions == "codon":
            partitions = {f"position{i + 1}": slice(i, None, 3) for i in range(3)}
        elif not (partitions := charsets):
            raise InputError("The alignment has no charsets. Give partitions as {name: sites}, or 'codon'.")
    if not isinstance(partitions, Mapping):
        labels = np.asarray(partitions, dtype=object).ravel()
        if len(labels) and all(label in charsets for label in labels) and len(labels) != sites:
            partitions = {label: label for label in labels}
        elif len(labels) == sites:
            parts, names = pd.factorize(labels.astype(str))
            return list(map(str, names)), parts.astype(np.int32)
        else:
            raise InputError(
                f"partitions has {len(labels)} entries. Give a label for each of the {sites} sites, a "
                f"mapping from names to sites, or names among the charsets ({listing(charsets)})."
            )
    names, parts = [str(name) for name in partitions], np.full(sites, -1, np.int32)
    for part, (name, chosen) in enumerate(partitions.items()):
        members = alignment.site_indices(chosen, f"Partition {name!r}")
        if not len(members):
            raise InputError(f"Partition {name!r} has no sites. Leave it out.")
        if len(taken := members[parts[members] >= 0]):
            raise InputError(
                f"Site {taken[0] + 1} is in both {names[parts[taken[0]]]!r} and {name!r}. "
                "Choose partitions that do not overlap."
            )
        parts[members] = part
    if (parts < 0).any():
        raise InputError(
            f"{(parts < 0).sum()} sites are in no partition, the first being site {parts.argmin() + 1}. "
            "Add a partition for them, or drop them with alignment.select(sites=...)."
        )
    return names, parts


def partition_frequencies(alignment: Alignment, parts: NDArray) -> NDArray:
    """The frequencies counted in each partition."""
    pieces = (alignment.codes[:, parts == part] for part in range(parts.max() + 1))
    return np.array([replace(alignment, codes=codes).frequencies() for codes in pieces])


def parameter_names(argument: str, names: str | Collection[str], known: Collection[str]) -> set[str]:
    """Check an argument that lists parameters."""
    return {choose(argument, name, known) for name in ([names] if isinstance(names, str) else names)}


def add_partition_rates(given: Parameter, dim: str, parts: NDArray) -> Variable:
    """Add each partition's share of all substitutions; return the rates, whose mean over sites is 1."""
    share = parameter(
        "partition_share", given, default=lambda: flat_dirichlet(dim), support=SIMPLEX, dims=(dim,)
    )
    sizes = data("partition_size", np.bincount(parts) / len(parts), (dim,))
    return pm.Deterministic(claim("partition_rate"), share / sizes, dims=(dim,))
