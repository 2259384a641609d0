"""PHYLIP alignments. The file does not say which dialect it is in, so each is tried against its header."""

import re
from collections.abc import Callable

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.alignments import check_size

HEADER = re.compile(r"\s*+(\d{1,12})[ \t]+(\d{1,12})(?:[ \t]+[A-Za-z ]*)?$", re.MULTILINE)

type Naming = Callable[[str], list[str]]

_NAMINGS: tuple[Naming, ...] = (
    lambda line: line.split(None, 1),  # relaxed: a name ends at its first space
    lambda line: re.split(r"  |\t", line.strip(), maxsplit=1),  # PAML: it ends at two spaces
    lambda line: [line[:10].strip(), line[10:]],  # strict: it fills ten columns
)


def parse_phylip(text: str, source: object) -> list[tuple[str, str]]:
    """The names and sequences of a sequential or interleaved file, in which '.' repeats the first row."""
    header = HEADER.match(text)
    assert header is not None
    taxa, sites = int(header[1]), int(header[2])
    check_size(taxa, sites, source)
    body = text[header.end() :].partition("\n//")[0]  # PAML files may go on with notes
    lines = [line for line in body.split("\n") if line.strip()]
    attempts = []
    for naming in _NAMINGS:
        layouts = [_sequential(lines, naming, sites), _interleaved(lines, naming, taxa)]
        fitting = [r for r in layouts if len(r) == taxa and all(len(row) == sites for _, row in r)]
        if len(fitting) == 2 and fitting[0] != fitting[1]:
            raise InputError(
                f"{source} reads as both sequential and interleaved. Put each sequence on one line."
            )
        if fitting:
            return fill_matches(fitting[0], ".")
        attempts += layouts
    closest = max(attempts, key=lambda records: sum(len(row) == sites for _, row in records))
    wrong = [f"{name[:40]!r} has {len(row)} sites" for name, row in closest if len(row) != sites]
    raise InputError(
        f"The header of {source} promises {taxa} sequences of {sites} sites, but "
        f"{wrong[0] if wrong else f'it has {len(closest)}'}. Correct the header or the sequences."
    )


def fill_matches(records: list[tuple[str, str]], match: str) -> list[tuple[str, str]]:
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


def _sequential(lines: list[str], naming: Naming, sites: int) -> list[tuple[str, str]]:
    records: list[tuple[str, list[str]]] = []
    length = sites
    for line in lines:
        if length >= sites:
            records.append(_start(line, naming))
            length = sum(map(len, records[-1][1]))
        else:
            records[-1][1].append("".join(line.split()))
            length += len(records[-1][1][-1])
    return [(name, "".join(pieces)) for name, pieces in records]


def _interleaved(lines: list[str], naming: Naming, taxa: int) -> list[tuple[str, str]]:
    records = [_start(line, naming) for line in lines[:taxa]]
    for i, line in enumerate(lines[taxa:] if records else []):
        name, pieces = records[i % taxa]
        parts = line.split()
        pieces += parts[1:] if len(parts) > 1 and parts[0] == name and len(name) != len(parts[1]) else parts
    return [(name, "".join(pieces)) for name, pieces in records]
