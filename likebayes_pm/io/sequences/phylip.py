"""PHYLIP alignments. The file does not say which dialect it is in, so each is tried against its header."""

import re
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.sequences.alignment import check_size

HEADER = re.compile(r"\s*+(\d{1,12})[ \t]+(\d{1,12})(?:[ \t]+([A-Za-z \t]*))?$", re.MULTILINE)
_COUNT = re.compile(r"(?:^|(?<=\t)|(?<=  ))\d++$")
_GENES = re.compile(r"\s*+G[ \t]*+(\d{1,4})\b([ \t\d]*+)$", re.MULTILINE)
_SEQUENCE_LINE = 10  # a line after the alignment with this many of its characters is no note
_SEQUENCE_SHARE = 0.95
_STRICT_NAME_WIDTH = 10

type Records = list[tuple[str, str]]
type Naming = Callable[[str], list[str]]

_NAMINGS: tuple[Naming, ...] = (
    lambda line: line.split(None, 1),  # relaxed: a name ends at its first space
    lambda line: re.split(r"  |\t", line.strip(), maxsplit=1),  # PAML: it ends at two spaces
    lambda line: [line[:_STRICT_NAME_WIDTH].strip(), line[_STRICT_NAME_WIDTH:]],  # strict
)


def parse_phylip(text: str, source: object) -> tuple[Records, dict[str, NDArray]]:
    """The names and sequences of a sequential or interleaved file, and the genes of PAML's option G.

    A '.' may repeat the first row, and notes may follow the last.
    """
    header = HEADER.match(text)
    assert header is not None
    taxa, sites, options = int(header[1]), int(header[2]), "".join((header[3] or "").upper().split())
    check_size(taxa, sites, source)
    if not taxa * sites:
        raise InputError(f"The header of {source} promises {taxa} sequences of {sites} sites. Correct it.")
    if unknown := options.translate(str.maketrans("", "", "ISGC")):
        raise InputError(
            f"The header of {source} has the option {unknown[0]}, and only I, S, G and C are supported. "
            "Export the alignment with each site written out, and no option."
        )
    body = text[header.end() :].partition("\n//")[0]
    genes, body = _genes(body, sites, 3 if "C" in options else 1, source) if "G" in options else ({}, body)
    return fill_dots(_records(body, taxa, sites, source)), genes


def _genes(body: str, sites: int, width: int, source: object) -> tuple[dict[str, NDArray], str]:
    """The sites of each gene, and the rest of the file. A line 'G 2' gives lengths, or precedes a mark a site."""
    if not (line := _GENES.match(body)):  # with codons, PAML lets the three positions be the genes
        if width == 3:
            return {f"gene{i + 1}": np.arange(i, sites, 3) for i in range(3)}, body
        raise InputError(f"The header of {source} has the option G, but no line such as 'G 2' follows it.")
    count, lengths, rest = int(line[1]), line[2].split(), body[line.end() :]
    marks = np.empty(0, int)
    if lengths:
        sizes = [int(length[:12]) for length in lengths]
        if sum(sizes) in (sites, sites / 3):
            marks = np.repeat(np.arange(1, len(sizes) + 1), sizes)
    elif listed := re.match(r"[\s\d]*\n", rest):
        digits = listed[0].split() if count > 9 else "".join(listed[0].split())
        rest = rest[listed.end() :]
        marks = np.array([int(mark[:12]) for mark in digits], int)
    marks = np.repeat(marks, 3) if 3 * len(marks) == sites else marks
    if len(marks) != sites or set(marks.tolist()) != set(range(1, count + 1)):
        raise InputError(
            f"The option G of {source} does not divide its {sites} sites among {count} genes. Correct it."
        )
    return {f"gene{gene}": np.flatnonzero(marks == gene) for gene in range(1, count + 1)}, rest


def _records(body: str, taxa: int, sites: int, source: object) -> Records:
    """Try each way of naming and laying out the sequences, and take the first that fits the header."""
    attempts, with_notes, after = [], [], ""
    for lines in _readings(body):
        for naming in _NAMINGS:
            fitting = []
            for layout in (_sequential, _interleaved):
                records, used = layout(lines, naming, taxa, sites)
                attempts.append(records)
                if len(records) != taxa or any(len(row) != sites for _, row in records):
                    continue
                if used == len(lines):
                    fitting.append(records)
                elif more := _more_data(lines[used:], records):
                    after = after or more
                else:
                    with_notes.append(records)
            if len(fitting) == 2 and fitting[0] != fitting[1]:
                raise InputError(
                    f"{source} reads as both sequential and interleaved. Put each sequence on one line."
                )
            if fitting:
                return fitting[0]
    if HEADER.match(after):
        raise InputError(f"{source} has a second alignment, headed {after!r}. Put each in a file of its own.")
    if after:
        raise InputError(
            f"After the {taxa} sequences of {sites} sites that its header promises, {source} goes on with "
            f"{after[:40]!r}. Correct the header or, if these are notes, put a line '//' before them."
        )
    if with_notes:
        return with_notes[0]
    closest = max(attempts, key=lambda records: sum(len(row) == sites for _, row in records))
    wrong = [f"{name[:40]!r} has {len(row)} sites" for name, row in closest if len(row) != sites]
    raise InputError(
        f"The header of {source} promises {taxa} sequences of {sites} sites, but "
        f"{wrong[0] if wrong else f'it has {len(closest)}'}. Correct the header or the sequences."
    )


def _more_data(lines: list[str], records: Records) -> str:
    """The first of these lines that holds a sequence like the ``records``, or its header; "" if all are notes."""
    symbols = dict.fromkeys(map(ord, set("-?").union(*(row for _, row in records))))
    min_length, header = min(_SEQUENCE_LINE, len(records[0][1])), ""
    for number, line in enumerate(lines):
        header = line if HEADER.match(line) else header
        words = _COUNT.sub("", line.rstrip()).split()
        for text in ("".join(words), "".join(words[1:]), "".join(line[_STRICT_NAME_WIDTH:].split())):
            known = len(text) - len(text.translate(symbols))
            # The last block of an interleaved file may be short, so the first line may be of any length.
            if known >= max(_SEQUENCE_SHARE * len(text), min_length if number else 1) and text.strip("-.?"):
                return (header or line).strip()
    return ""


def fill_dots(records: Records) -> Records:
    """Read '.' as a repeat of the first sequence. If that has dots too, they are all gaps."""
    return records if records and "." in records[0][1] else fill_matches(records, ".")


def fill_matches(records: Records, match: str) -> Records:
    """Replace the character ``match`` by what the first sequence has at that site."""
    first = records[0][1] if records else ""
    return [
        (name, "".join(a if b == match else b for a, b in zip(first, row, strict=True)))
        if match in row and len(row) == len(first)
        else (name, row)
        for name, row in records
    ]


def _start(line: str, naming: Naming) -> tuple[str, list[str]]:
    name, *rest = naming(line)
    return name, "".join(rest).split()


def _readings(body: str) -> Iterator[list[str]]:
    """The lines that are not empty: as written, then without the counts of sites at their ends."""
    # PAML may put a line with just > above a name.
    lines = [line for line in body.split("\n") if line.strip() not in ("", ">")]
    yield lines
    if 2 * sum(map(body.count, "0123456789")) < len("".join(body.split())):  # else digits are the data
        bare = (line if HEADER.match(line) else _COUNT.sub("", line.rstrip()) for line in lines)
        yield [line for line in bare if line.strip()]


def _sequential(lines: list[str], naming: Naming, taxa: int, sites: int) -> tuple[Records, int]:
    """The first ``taxa`` records, and the number of lines that they take."""
    records: list[tuple[str, list[str]]] = []
    length, used = sites, 0
    for line in lines:
        if length < sites:
            records[-1][1].append("".join(line.split()))
            length += len(records[-1][1][-1])
        elif len(records) < taxa:
            records.append(_start(line, naming))
            length = sum(map(len, records[-1][1]))
        else:
            break
        used += 1
    return [(name, "".join(pieces)) for name, pieces in records], used


def _interleaved(lines: list[str], naming: Naming, taxa: int, sites: int) -> tuple[Records, int]:
    records = [_start(line, naming) for line in lines[:taxa]]
    used, missing = len(records), taxa * sites - sum(len(piece) for _, row in records for piece in row)
    later = [_start(line, naming) for line in lines[taxa : 2 * taxa]]
    named = [name for name, row in later if row] == [name for name, _ in records]  # names in every block
    while used < len(lines) and missing > 0:
        (name, pieces), parts = records[used % taxa], lines[used].split()
        if named and (row := _start(lines[used], naming))[0] == name:
            parts = row[1]
        pieces += parts
        used, missing = used + 1, missing - sum(map(len, parts))
    return [(name, "".join(pieces)) for name, pieces in records], used
