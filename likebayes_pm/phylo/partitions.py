"""Dividing an alignment's sites into partitions."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, choose, counted, listing, warn
from likebayes_pm.io.sequences.alignment import Alignment, sets_among
from likebayes_pm.io.sequences.partition_files import PartitionFile, parse_partitions
from likebayes_pm.io.text import as_path
from likebayes_pm.phylo.substitution.names import Substitution, parse_substitution

_KEYWORDS = ("codon", "charsets")


class Partitions(NamedTuple):
    alignment: Any
    """Without the sites that a partition file leaves out."""
    names: list[str]
    sites: NDArray
    """The partition of each site."""
    models: dict[str, str]
    """The substitution models that a file names."""


def read_if_path(partitions: Any) -> Any:
    """``partitions``, with a path replaced by the file's text. A pipe can be read only once."""
    if isinstance(partitions, os.PathLike) or (isinstance(partitions, str) and partitions not in _KEYWORDS):
        if not os.path.exists(as_path(partitions)):
            raise InputError(
                f"partitions is {str(partitions)!r}. Give 'codon', 'charsets', or a file that exists."
            )
        return PartitionFile.read(partitions)
    return partitions


def site_partitions(partitions: Any, alignment: Any) -> Partitions:
    """Divide the sites of an `Alignment` or a `MixedAlignment` as the keyword ``partitions`` asks."""
    if isinstance(partitions, Partitions):
        return partitions
    if not (isinstance(partitions, str) and partitions in alignment.partitions):
        partitions = read_if_path(partitions)
    models: dict[str, str] = {}
    if isinstance(partitions, PartitionFile):
        path = partitions.path
        (subsets, models), left_out = parse_partitions(partitions, alignment)
        if left_out.all():
            raise InputError(f"{path} leaves out every site. Put some in a partition.")
        if left_out.any():
            first = alignment.site_numbers[left_out][0]
            warn(
                f"Left out, as {path} asks: {counted(left_out.sum(), 'site')}, the first being site {first}."
            )
            alignment, subsets = alignment.excluding(left_out), sets_among(np.flatnonzero(~left_out), subsets)
        partitions = subsets
    elif isinstance(partitions, str) and partitions == "codon":
        partitions = alignment.codon_positions()
    elif isinstance(partitions, str) and partitions in alignment.partitions:
        partitions, models = alignment.partitions[partitions], alignment.partition_models
    elif isinstance(partitions, str) and not (partitions := alignment.charsets):
        raise InputError("The alignment has no charsets. Give partitions as {name: sites}, or 'codon'.")
    return Partitions(alignment, *_numbered(partitions, alignment), models)


def _numbered(partitions: Any, alignment: Alignment) -> tuple[list[str], NDArray]:
    """The names of the partitions, and the partition of each site."""
    sites, charsets, numbers = alignment.n_sites, alignment.charsets, alignment.site_numbers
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
                f"Site {numbers[taken[0]]} is in both {names[parts[taken[0]]]!r} and {name!r}. "
                "Choose partitions that do not overlap."
            )
        parts[members] = part
    if (parts < 0).any():
        raise InputError(
            f"{(parts < 0).sum()} sites are in no partition, the first being site {numbers[parts.argmin()]}. "
            "Add a partition for them, or drop them with alignment.select(sites=...)."
        )
    return names, parts


def partition_substitutions(
    partitions: Partitions, substitution: str | Mapping[str, str] | None, custom: bool
) -> list[Substitution]:
    """The model of each partition: that of ``substitution``, or else the file's, or else the default."""
    given = (
        substitution if isinstance(substitution, Mapping) else dict.fromkeys(partitions.names, substitution)
    )
    if unknown := [name for name in given if name not in partitions.names]:
        raise InputError(
            f"substitution names {listing(unknown)}. The partitions are {listing(partitions.names)}."
        )
    found, replaced = [], []
    for name in partitions.names:
        asked, written = given.get(name), partitions.models.get(name)
        if asked is None and written and not custom:
            try:
                found.append(parse_substitution(written, partitions.alignment))
            except InputError as error:
                raise InputError(
                    f"The file gives partition {name!r} the model {written}, which cannot be used: {error} "
                    f"Edit the file, or replace that model with substitution={{{name!r}: ...}}."
                ) from None
            continue
        found.append(parse_substitution(asked, partitions.alignment, custom))
        if written and not _is_same(written, found[-1], partitions.alignment):
            replaced.append(f"{name}: {written}")
    if replaced:
        keyword = "rate_matrix" if custom else "substitution"
        warn(f"{keyword}= replaces the file's models ({listing(replaced, 4)}). Leave it out to use those.")
    if len({model.variable_only for model in found}) > 1:
        raise InputError("Only some partitions have +ASC. Give it to all, or call phylogeny once for each.")
    return found


def _is_same(written: str, model: Substitution, alignment: Alignment) -> bool:
    try:
        return parse_substitution(written, alignment) == model
    except InputError:
        return False


def partition_frequencies(alignment: Alignment, parts: NDArray) -> NDArray:
    """The frequencies counted in each partition."""
    pieces = (alignment.codes[:, parts == part] for part in range(parts.max() + 1))
    return np.array([replace(alignment, codes=codes).frequencies() for codes in pieces])


def parameter_names(argument: str, names: str | Collection[str], known: Collection[str]) -> set[str]:
    """Check an argument that lists parameters."""
    return {choose(argument, name, known) for name in ([names] if isinstance(names, str) else names)}
