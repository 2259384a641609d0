"""PHYLIP alignments. The file does not say which dialect it is in, so each is tried against its header."""

import re
from collections.abc import Callable, Iterator

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.alignments import check_size

HEADER = re.compile(r"\s*+(\d{1,12})[ \t]+(\d{1,12})(?:[ \t]+[A-Za-z ]*)?$", re.MULTILINE)
_COUNT = re.compile(r"(?:^|(?<=\t)|(?<=  ))\d++$")

type Records = list[tuple[str, str]]
type Naming = Callable[[str], list[str]]

_NAMINGS: tuple[Naming, ...] = (
    lambda line: line.split(None, 1),  # relaxed: a name ends at its first space
    lambda line: re.split(r"  |\t", line.strip(), maxsplit=1),  # PAML: it ends at two spaces
    lambda line: [line[:10].strip(), line[10:]],  # strict: it fills ten columns
)


def parse_phylip(text: str, source: object) -> Records:
    """The names and sequences of a sequential or interleaved file, in which '.' may repeat the first row."""
    header = HEADER.match(text)
    assert header is not None
    taxa, sites = int(header[1]), int(header[2])
    check_size(taxa, sites, source)
    body = text[header.end() :].partition("\n//")[0]  # PAML files may go on with notes
    attempts, after = [], ""
    for lines in _readings(body):
        for naming in _NAMINGS:
            fitting = []
            for layout in (_sequential, _interleaved):
                records, used = layout(lines, naming, taxa, sites)
                attempts.append(records)
                if len(records) == taxa and all(len(row) == sites for _, row in records):
                    if used == len(lines):
                        fitting.append(records)
                    else:
                        after = after or lines[used].strip()
            if len(fitting) == 2 and fitting[0] != fitting[1]:
                raise InputError(
                    f"{source} reads as both sequential and interleaved. Put each sequence on one line."
                )
            if fitting:
                return fill_dots(fitting[0])
    if HEADER.match(after):
        raise InputError(f"{source} has a second alignment, headed {after!r}. Put each in a file of its own.")
    if after:
        raise InputError(
            f"After the {taxa} sequences of {sites} sites that its header promises, {source} goes on with "
            f"{after[:40]!r}. Correct the header or, if these are notes, put a line '//' before them."
        )
    closest = max(attempts, key=lambda records: sum(len(row) == sites for _, row in records))
    wrong = [f"{name[:40]!r} has {len(row)} sites" for name, row in closest if len(row) != sites]
    raise InputError(
        f"The header of {source} promises {taxa} sequences of {sites} sites, but "
        f"{wrong[0] if wrong else f'it has {len(closest)}'}. Correct the header or the sequences."
    )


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
    lines = [line for line in body.split("\n") if line.strip()]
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
    while used < len(lines) and missing > 0:
        (name, pieces), parts = records[used % taxa], lines[used].split()
        parts = parts[1:] if len(parts) > 1 and parts[0] == name and len(name) != len(parts[1]) else parts
        pieces += parts
        used, missing = used + 1, missing - sum(map(len, parts))
    return [(name, "".join(pieces)) for name, pieces in records], used
