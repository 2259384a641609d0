"""Alignments from files of any usual format, and from other libraries' objects."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.io.nexus import is_nexus, quoted, taxa_block
from likebayes_pm.io.sequences.alignment import MAX_CELLS, Alignment, encode
from likebayes_pm.io.sequences.alphabets import AMBIGUITIES
from likebayes_pm.io.sequences.clustal_stockholm import parse_clustal, parse_stockholm
from likebayes_pm.io.sequences.fasta import by_name, fasta_title, parse_fasta
from likebayes_pm.io.sequences.maf import parse_maf
from likebayes_pm.io.sequences.mixed_alignment import MixedAlignment, blocks_of
from likebayes_pm.io.sequences.nexus_matrices import parse_nexus
from likebayes_pm.io.sequences.nexus_sets import CODON_LABELS
from likebayes_pm.io.sequences.phylip import HEADER, parse_phylip
from likebayes_pm.io.text import FilePath, format_suffix, head, open_text, read_rest, text_output

_CLUSTAL = re.compile(r"CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|KALIGN|\w.*multiple sequence alignment", re.I)
_MAF = re.compile(r"##maf|track |(#.*\n\s*)*+a(\s.*)?\n\s*s\s")
_MAX_CHARACTERS = 2 * MAX_CELLS
_MAX_SHARE_OF_DOTS = 0.5  # more may stand for matches to the first sequence


@checked
def read_alignment(
    path: FilePath,
    *,
    alphabet: str | Sequence[str] | None = None,
    part: str | int | None = None,
    full_names: bool = False,
    chrom: str | None = None,
) -> Any:
    """Read a FASTA, PHYLIP, NEXUS, Clustal, Stockholm or MAF file, which may be compressed.

    The format is told from the first line. Names are kept as written. The sites and taxa that a NEXUS file
    excludes are left out, with a warning.

    Parameters
    ----------
    alphabet
        "dna" (RNA too), "protein", "standard", or a list of the states. By default it is what a NEXUS file
        declares, or else is judged from the characters. A list gives every character all of its states.
    part
        To read one part of a NEXUS file with mixed data or several matrices: its number from 1, type or title.
    full_names
        Take the whole title line of a FASTA record as its name, not its first word.
    chrom
        For a MAF file that covers several chromosomes of its reference, the one to read. Other formats hold
        one alignment, and do not use it.

    Returns
    -------
    Alignment or MixedAlignment
        The latter for a NEXUS matrix of several data types.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.read_alignment(lb.example_data("primates.nex"))
    <Alignment: 12 taxa, 898 sites, dna>
    """
    with open_text(path) as file:
        start = head(file).lstrip()
        if is_nexus(start):
            return parse_nexus(read_rest(file, path, _MAX_CHARACTERS), path, alphabet, part)
        if part is not None:
            raise InputError(f"part is {part!r}, but only a NEXUS file has parts. Leave it out.")
        if _MAF.match(start):
            if not (alphabet is None or str(alphabet).lower() == "dna"):
                raise InputError(f"alphabet is {alphabet!r}, but a MAF file holds DNA. Leave it out.")
            return parse_maf(file, path, None, chrom)
        if start.upper().startswith("# STOCKHOLM") or _CLUSTAL.match(start):
            parse = parse_stockholm if start[0] == "#" else parse_clustal
            return _from_records(parse(read_rest(file, path, _MAX_CHARACTERS), path), alphabet, path)
        if HEADER.match(start):
            records, genes = parse_phylip(read_rest(file, path, _MAX_CHARACTERS), path)
            return replace(_from_records(records, alphabet, path), charsets=genes)
        if not start or start[0] in ">;#":
            sequences = by_name(parse_fasta(file, path, full_names), path, full_names)
            return _from_records(sequences.items(), alphabet, path)
    raise InputError(
        f"{path} starts with {start.splitlines()[0][:40]!r}, unlike any FASTA, PHYLIP, NEXUS, Clustal, "
        "Stockholm or MAF file. Remove what comes before the alignment, or export it in such a format."
    )


@overload
def as_alignment(alignment: Any, *, alphabet: str | Sequence[str] | None = None) -> Alignment: ...
@overload
def as_alignment(alignment: Any, *, alphabet: str | Sequence[str] | None = None, mixed: bool) -> Any: ...
@checked
def as_alignment(alignment: Any, *, alphabet: str | Sequence[str] | None = None, mixed: bool = False) -> Any:
    """An `Alignment` from a path, a mapping of names to sequences, or a table with a row for each taxon.

    Each column of a table is one character, whose states may be words, unless a lone column holds sequences.
    Biopython alignments and lists of records, and DendroPy character matrices, are accepted too. Data of
    several alphabets is refused unless ``mixed`` is set; it is then a `MixedAlignment`.
    """
    found = alignment if isinstance(alignment, MixedAlignment) else _converted(alignment, alphabet)
    if isinstance(found, MixedAlignment) and not (mixed and alphabet is None):
        first = next(iter(found.blocks))
        raise InputError(
            f"The data has the alphabets {listing(found.blocks)}, and only one can be used here. Pick one, as in "
            f"read_alignment(path, part={first!r}), data.blocks[{first!r}] or --part {first}."
        )
    return found


def _converted(alignment: Any, alphabet: str | Sequence[str] | None) -> Any:
    if isinstance(alignment, Alignment):
        if alphabet is None or (isinstance(alphabet, str) and alphabet.lower() == alignment.alphabet):
            return alignment
        if not isinstance(alphabet, str) and tuple(map(str, alphabet)) == alignment.states:
            return replace(alignment, own_states=False)
        recoded = encode(_with_single_letters(alignment), alphabet, "the alignment")
        fields = ("alphabet", "codes", "symbols", "meanings", "own_states")
        return replace(alignment, **{name: getattr(recoded, name) for name in fields})
    if isinstance(alignment, str | os.PathLike):
        return read_alignment(alignment, alphabet=alphabet)
    if hasattr(alignment, "taxon_namespace"):  # DendroPy
        text = alignment.as_string("nexus", unquoted_underscores=True, preserve_spaces=True)
        return parse_nexus(text, "the alignment", alphabet, None)
    if hasattr(alignment, "to_pandas"):  # xarray
        alignment = alignment.to_pandas()
    if hasattr(alignment, "to_frame") and not any(
        isinstance(row, list | tuple | np.ndarray) for row in alignment
    ):
        alignment = alignment.to_frame()
    if hasattr(alignment, "iterrows"):  # a DataFrame
        from likebayes_pm.io.sequences.character_tables import table_alignment  # which imports pandas

        return table_alignment(alignment, alphabet)
    records: Iterable[tuple[Any, Any]]
    if isinstance(alignment, Mapping) or hasattr(alignment, "items"):
        records = alignment.items()
    elif hasattr(alignment, "coordinates"):  # Bio.Align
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


@checked
def write_alignment(alignment: Any, path: FilePath, *, overwrite: bool = False) -> None:
    """Write an alignment as NEXUS to a .nex or .nexus file, as PHYLIP to a .phy or .phylip, or else as FASTA.

    Only NEXUS keeps the alphabet, the charsets, partitions and codon positions, and polymorphisms such as
    {01}. The sites are numbered afresh.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.write_alignment({"ant": "ACGTAC", "bee": "ACG-TC"}, "insects.phy")
    >>> lb.read_alignment("insects.phy").sequences()
    {'ant': 'ACGTAC', 'bee': 'ACG-TC'}
    """
    alignment, suffix = as_alignment(alignment, mixed=True), format_suffix(path)
    if suffix in (".nex", ".nexus"):
        lines = _nexus_lines(alignment)
    elif isinstance(alignment, MixedAlignment):
        raise InputError(
            f"Only NEXUS holds the alphabets {listing(alignment.blocks)} together. Write a .nex file."
        )
    elif suffix in (".phy", ".phylip"):
        lines = _phylip_lines(alignment)
    else:
        lines = (f">{fasta_title(name)}\n{row}\n" for name, row in _with_single_letters(alignment).items())
    with text_output(path, overwrite) as file:
        file.writelines(lines)


def _sequences(alignment: Alignment) -> dict[str, str]:
    if words := [state for state in alignment.states if len(state) > 1]:
        raise InputError(f"The states {listing(words)} do not fit in a sequence. Keep them in a table.")
    return alignment.sequences()


def _with_single_letters(alignment: Alignment) -> dict[str, str]:
    """The sequences, with the IUPAC code for each polymorphism."""
    codes = {frozenset(states): code for code, states in AMBIGUITIES.get(alignment.alphabet, {}).items()}
    codes |= {frozenset(alignment.states): "?"} | {frozenset(state): state for state in alignment.states}

    def letter(match: re.Match) -> str:
        if frozenset(match[1]) not in codes:
            raise InputError(f"The polymorphism {match[0]} has no single letter. Keep it in a .nex file.")
        return codes[frozenset(match[1])]

    return {name: re.sub(r"{(.*?)}", letter, row) for name, row in _sequences(alignment).items()}


def _phylip_lines(alignment: Alignment) -> Iterable[str]:
    yield f"{len(alignment.taxa)} {alignment.n_sites}\n"
    for name, row in _with_single_letters(alignment).items():
        if not name or name != " ".join(name.split()) or name.startswith("//"):
            raise InputError(f"PHYLIP cannot hold the name {name!r}. Write FASTA or NEXUS.")
        yield f"{name:10}  {row}\n"  # in PAML's way, two spaces end a name


def _nexus_rows(data: Alignment | MixedAlignment) -> tuple[str, Iterable[str]]:
    """The data type, and each taxon's row."""
    if isinstance(data, Alignment):
        rows = _sequences(data).values()
        return data.alphabet, (
            row.replace("J", "{IL}") if data.alphabet == "protein" else row for row in rows
        )
    kinds = np.empty(data.n_sites, object)
    for alphabet, sites in data.alphabet_sites().items():
        kinds[sites] = alphabet
    runs = np.split(np.arange(data.n_sites), np.flatnonzero(kinds[1:] != kinds[:-1]) + 1)
    ranges = ",".join(f"{kinds[run[0]]}:{run[0] + 1}-{run[-1] + 1}" for run in runs)
    pieces = [_nexus_rows(data.select(sites=run))[1] for run in runs]
    return f"mixed({ranges})", map("".join, zip(*pieces, strict=True))


def _nexus_lines(alignment: Alignment | MixedAlignment) -> Iterable[str]:
    (datatype, rows), blocks = (
        _nexus_rows(alignment),
        {block.alphabet: block for block in blocks_of(alignment)},
    )
    symbols = f' symbols="{"".join(blocks[datatype].states)}"' if datatype == "standard" else ""
    yield f"#NEXUS\n{taxa_block(alignment.taxa)}begin characters;\n\tdimensions nchar={alignment.n_sites};\n"
    yield f"\tformat datatype={datatype}{symbols} gap=- missing=?;\n\tmatrix\n"
    for name, row in zip(alignment.taxa, rows, strict=True):
        if "\n" in name:
            raise InputError(f"NEXUS cannot hold the name {name!r}. Write FASTA.")
        yield f"\t\t{quoted(name)}  {row}\n"
    yield "\t;\nend;\n"
    sets = [f"\tcharset {quoted(name)} = {_numbers(sites)};\n" for name, sites in alignment.charsets.items()]
    if subsets := alignment.partitions.get("charsets"):
        entries = ", ".join(_subset(alignment, name, sites) for name, sites in subsets.items())
        sets.append(f"\tcharpartition subsets = {entries};\n")
    if sets:
        yield f"begin sets;\n{''.join(sets)}end;\n"
    # Without the excluded sites, the numbers of the rest no longer give the reading frame.
    if alignment.partitions.get("codon") or (alignment.excluded and "dna" in blocks):
        positions = [entry for entry in alignment.codon_positions().items() if entry[0] in CODON_LABELS]
        entries = ", ".join(f"{CODON_LABELS[name]}: {_numbers(sites)}" for name, sites in positions)
        yield f"begin codons;\n\tcodonposset * positions = {entries};\nend;\n"


def _subset(alignment: Alignment | MixedAlignment, name: str, sites: NDArray) -> str:
    """An entry of a charpartition. One with a model is labelled by that, and named after its charsets."""
    if name not in alignment.partition_models:
        return f"{quoted(name)}: {_numbers(sites)}"
    charsets = name.split("+")
    listed = " ".join(map(quoted, charsets)) if set(charsets) <= set(alignment.charsets) else _numbers(sites)
    return f"{quoted(alignment.partition_models[name])}: {listed}"


def _numbers(sites: NDArray) -> str:
    return " ".join(map(str, sites + 1))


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
    if len(dots) > 1 and dots[0] == 0 and max(dots[1:]) > _MAX_SHARE_OF_DOTS:
        raise InputError(
            f"In {source}, {records[int(np.argmax(dots))][0]!r} is mostly '.', which may mean a gap or the "
            "same as the first sequence. Write gaps as '-', or export the sequences in full."
        )
    return encode(dict(records), alphabet, source)
