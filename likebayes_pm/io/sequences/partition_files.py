"""The partition files of RAxML, IQ-TREE and MrBayes."""

import os
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing, warn
from likebayes_pm.io.nexus import commands, is_nexus, set_members, unquoted
from likebayes_pm.io.sequences.alignment import MAX_CELLS, Alignment, sets_among
from likebayes_pm.io.sequences.mixed_alignment import blocks_of
from likebayes_pm.io.sequences.model_names import DATA_TYPES
from likebayes_pm.io.sequences.nexus_sets import Partition, Sets
from likebayes_pm.io.text import FilePath, read_text

# RAxML puts ASC_ before a name, and F or X after it for counted or free frequencies.
_RAXML_NAME = re.compile(r"(ASC_)?(DNA|BIN|MULTI|LG|WAG|JTT)([FX]?)")
_RAXML_MODELS = {"DNA": "GTR", "BIN": "Mk", "MULTI": "Mk"}


class PartitionFile(NamedTuple):
    """The text of a partition file, which means something only beside its alignment."""

    text: str
    path: FilePath

    @classmethod
    def read(cls, path: FilePath) -> "PartitionFile":
        return cls(read_text(path, 2 * MAX_CELLS), path)


def parse_partitions(file: PartitionFile, alignment: Alignment) -> tuple[Partition, NDArray]:
    """The partition of ``alignment``, and a mask of the sites that the file leaves out.

    The file has lines such as ``GTR+G, gene = 1-300``, or NEXUS charsets, which a charpartition may pick from
    and merge. It counts sites as the alignment's own file does, excluded ones included.
    """
    columns, sites = alignment.site_numbers - 1, alignment.n_sites + len(alignment.excluded)
    parse = _nexus if is_nexus(file.text) else _raxml
    partition, left_out = parse(file.text, file.path, sites, alignment)
    if not partition.sites:
        raise InputError(f"{file.path} has no partitions. Write one a line, as in 'DNA, gene = 1-300'.")
    return Partition(sets_among(columns, partition.sites), partition.models), left_out[columns]


def _nexus(text: str, path: FilePath, sites: int, alignment: Alignment) -> tuple[Partition, NDArray]:
    sets, listed = Sets(sites, (), path), list(commands(text, path))
    sets.run(command for command in listed if command.name != "execute")  # which would load the alignment
    # In a file with a matrix, the command was heeded when that was read.
    if sets.deletes_unknown_taxa and not any(command.name == "matrix" for command in listed):
        raise InputError(
            f"{path} has the command delete, but a partition file cannot leave out taxa. Move the command to "
            "the alignment's file, or remove it and pick the taxa with alignment.select(...)."
        )
    for block in blocks_of(alignment):
        sets.refuse_typed(block, block.site_numbers - 1)
    if len(files := {os.path.normpath(name) for name in sets.charset_files.values()}) > 1:
        raise InputError(
            f"The charsets of {path} are in the files {listing(sorted(files))}. Join them into one alignment "
            "with concatenate, which makes a charset of each."
        )
    if any(command.name == "lset" for command in listed):
        warn(f"The models that lset gives in {path} are not read. Name them with substitution=.")
    left_out = sets.excluded
    if partition := sets.charpartition(required=True):
        left_out |= ~np.isin(np.arange(sites), np.concatenate([[], *partition.sites.values()]))
    for name, kind in sets.charset_types.items():
        if not left_out[sets.charsets[name]].all():
            _check_type(kind, name, sets.charsets[name], path, alignment)
    return partition or Partition(sets.charsets, {}), left_out


def _raxml(text: str, path: FilePath, sites: int, alignment: Alignment) -> tuple[Partition, NDArray]:
    partition = Partition({}, {})
    for line in text.splitlines():
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        title, equals, ranges = line.partition("=")
        model, _, name = (word.strip() for word in title.rpartition(","))
        name = unquoted(name)
        if not (equals and name and ranges.strip()) or name in partition.sites:
            raise InputError(
                f"{path} has the entry {line.strip()[:60]!r}. Give each partition a name of its own and "
                "its sites, as in 'DNA, gene = 1-300'."
            )
        partition.sites[name] = set_members(ranges.rstrip("; \t"), sites, f"Partition {name!r} of {path}")
        if model.upper() in DATA_TYPES or model.upper().startswith("CODON"):
            _check_type(model.upper(), name, partition.sites[name], path, alignment)
        elif short := _RAXML_NAME.fullmatch(model.upper()):
            suffixes = {"F": "+F", "X": "+FO", "": ""}[short[3]] + ("+ASC" if short[1] else "")
            partition.models[name] = _RAXML_MODELS.get(short[2], short[2]) + suffixes
        elif model:
            partition.models[name] = model
    return partition, np.zeros(sites, bool)


def _check_type(kind: str, name: str, columns: NDArray, path: FilePath, alignment: Alignment) -> None:
    if kind not in DATA_TYPES:
        raise InputError(f"Partition {name!r} of {path} is {kind}, and there are no codon models. Write DNA.")
    for block in blocks_of(alignment):
        if DATA_TYPES[kind] != block.alphabet and np.isin(columns, block.site_numbers - 1).any():
            raise InputError(
                f"Partition {name!r} of {path} is {kind}, but the alignment was read as {block.alphabet} there. "
                "For mixed data, read each kind from a file of its own, and join them with concatenate."
            )
