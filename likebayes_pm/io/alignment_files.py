"""Alignments from files of any usual format, and from other libraries' objects."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.alignments import MAX_CELLS, Alignment, encode
from likebayes_pm.io.blocks import parse_clustal, parse_stockholm
from likebayes_pm.io.fasta import read_fasta
from likebayes_pm.io.maf import read_maf
from likebayes_pm.io.nexus import is_nexus
from likebayes_pm.io.nexus_matrices import parse_nexus
from likebayes_pm.io.phylip import HEADER, parse_phylip
from likebayes_pm.io.text import FilePath, open_text, read_text, text_output

_CLUSTAL = ("CLUSTAL", "MUSCLE", "PROBCONS", "MSAPROBS", "KALIGN")


def read_alignment(
    path: FilePath,
    *,
    alphabet: str | Sequence[str] | None = None,
    part: str | int | None = None,
    full_names: bool = False,
    chrom: str | None = None,
) -> Alignment:
    """Read a FASTA, PHYLIP, NEXUS, Clustal, Stockholm or MAF file, which may be gzipped.

    The format is told from the first line. Names are kept as written.

    Parameters
    ----------
    alphabet
        "dna" (RNA too), "protein", "standard", or a list of the states. By default it is what a NEXUS file
        declares, or else is judged from the characters.
    part
        For a NEXUS file with mixed data or several matrices: a part's number from 1, its type or its title.
    full_names
        Take the whole title line of a FASTA record as its name, not its first word.
    chrom
        For a MAF file that covers several chromosomes of its reference, the one to read. Other formats hold
        one alignment, and do not use it.
    """
    with open_text(path) as file:
        head = file.read(2**16).lstrip()
    if is_nexus(head):
        return parse_nexus(read_text(path, 2 * MAX_CELLS), path, alphabet, part)
    if part is not None:
        raise InputError(f"part is {part!r}, but only a NEXUS file has parts. Leave it out.")
    if head.startswith(("##maf", "track ")) or re.match(r"(#.*\n\s*)*+a( .*)?\ns ", head):
        return read_maf(path, chrom=chrom)
    if head.upper().startswith(("# STOCKHOLM", *_CLUSTAL)):
        parse = parse_stockholm if head[0] == "#" else parse_clustal
        return _from_records(parse(read_text(path, 2 * MAX_CELLS), path), alphabet, path)
    if HEADER.match(head):
        return _from_records(parse_phylip(read_text(path, 2 * MAX_CELLS), path), alphabet, path)
    if not head or head[0] in ">;#":
        return _from_records(read_fasta(path, full_names=full_names).items(), alphabet, path)
    raise InputError(
        f"{path} starts with {head.splitlines()[0][:40]!r}, unlike any FASTA, PHYLIP, NEXUS, Clustal, "
        "Stockholm or MAF file. Remove what comes before the alignment, or export it in such a format."
    )


def as_alignment(alignment: Any, *, alphabet: str | Sequence[str] | None = None) -> Alignment:
    """An `Alignment` from a path, a mapping of names to sequences, or a table with a row for each taxon.

    Biopython alignments and lists of records, and DendroPy character matrices, are accepted too.
    """
    if isinstance(alignment, Alignment):
        return alignment
    if isinstance(alignment, str | os.PathLike):
        return read_alignment(alignment, alphabet=alphabet)
    if hasattr(alignment, "taxon_namespace"):
        return parse_nexus(
            alignment.as_string("nexus", unquoted_underscores=True, preserve_spaces=True),
            "the alignment",
            alphabet,
            None,
        )
    if hasattr(alignment, "to_pandas"):
        alignment = alignment.to_pandas()
    records: Iterable[tuple[Any, Any]]
    if hasattr(alignment, "iterrows"):
        records = alignment.astype(object).fillna("?").iterrows()
    elif isinstance(alignment, Mapping) or hasattr(alignment, "items"):
        records = alignment.items()
    elif hasattr(alignment, "coordinates"):
        records = [(record.id, alignment[row]) for row, record in enumerate(alignment.sequences)]
    else:
        items: list[Any] = list(alignment) if isinstance(alignment, Iterable) else [None]
        if not all(hasattr(item, "seq") for item in items):
            raise InputError(
                f"alignment is a {type(alignment).__name__} without names for its sequences. Give a path, or "
                "a mapping such as {'human': 'ACGT', 'chimp': 'ACGA'}."
            )
        records = [(record.id, record) for record in items]
    return _from_records([(str(name), _text(row, name)) for name, row in records], alphabet, "the alignment")


def write_alignment(alignment: Any, path: FilePath, *, overwrite: bool = False) -> None:
    """Write an alignment as FASTA, in which a polymorphism such as {01} can only be '?'."""
    sequences = as_alignment(alignment).sequences()
    with text_output(path, overwrite) as file:
        for name, sequence in sequences.items():
            file.write(f">{' '.join(name.splitlines())}\n{re.sub(r'{.*?}', '?', sequence)}\n")


def _text(row: Any, name: Any) -> str:
    row = getattr(row, "seq", row)
    if isinstance(row, bytes):
        return row.decode("latin-1")
    if isinstance(row, str) or hasattr(row, "reverse_complement"):
        return str(row)
    cells = [str(cell).removesuffix(".0") for cell in np.ravel(row)]
    if len(cells) > 1 and (long := [cell for cell in cells if len(cell) != 1]):
        raise InputError(f"Sequence {name!r} has the entry {long[0]!r}. Give one character for each site.")
    return "".join(cells)


def _from_records(records: Iterable[tuple[str, str]], alphabet: Any, source: object) -> Alignment:
    records = list(records)
    if repeated := [name for name, count in Counter(name for name, _ in records).items() if count > 1]:
        raise InputError(f"{source} has several sequences named {listing(repeated)}. Give each its own name.")
    dots = [row.count(".") / max(len(row), 1) for _, row in records]
    if len(dots) > 1 and dots[0] == 0 and max(dots[1:]) > 0.5:
        raise InputError(
            f"In {source}, {records[int(np.argmax(dots))][0]!r} is mostly '.', which may mean a gap or the "
            "same as the first sequence. Write gaps as '-', or export the sequences in full."
        )
    return encode(dict(records), alphabet, source)
