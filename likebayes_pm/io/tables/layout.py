"""Finding the table among a file's rows: which are titles, the header and units."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.tables.rows import SAMPLE_ROWS, Row, check_size, extent, filled
from likebayes_pm.io.tables.values import MISSING, is_date, is_missing_number, is_number

_MAX_TITLE_ROWS = 6
_MIN_ROWS_PER_CATEGORY = 4  # on average, in a column of categories and not of names
_MAX_DIGITS = 18  # of a whole number that may be a column's name
_UNIT = re.compile(r"-?|\(\D.*\)|\[\D.*\]")


class Layout(NamedTuple):
    names: list[str] | None
    """The header, if there is one."""
    width: int
    body: Iterator[Row]
    """The rows below it, still to be read."""


def find_layout(rows: Iterable[Row], source: str, header: bool | None, skip: int) -> Layout:
    """Separate the header and the body from titles, comments above them, and empty rows."""
    # A lone "" is how writers mark a missing value in a table of one column.
    rows = (
        (line, cells)
        for line, cells in rows
        if line > skip and cells and (cells[0].strip() or cells == [""] or filled(cells))
    )
    comments, sample = _comments_and_sample(rows)
    if not any(filled(cells) for _, cells in sample):
        raise InputError(f"{source} holds no table. Give a header and at least one row.")
    width = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
    check_size(len(sample) - 1, width, source)
    sample = _without_titles(sample, width, source, settled=header is not None)

    first = sample[0][1]
    # The header may be the last comment, as in "# x y".
    commented = comments[-1] if comments and len(comments[-1]) == width else None
    names: list[str] | None = first
    if len(first) == width - 1 and header is not False and _has_row_names(sample[1:]):
        names = ["", *first]
    elif len(first) != width:
        width = max(extent(first), min(width, len(first)))
        names = first[:width]
    elif commented and not _is_unlike(first, [cells for _, cells in sample[1:] if len(cells) == width]):
        names = [commented[0].lstrip("# "), *commented[1:]] if width > 1 and header is not False else None
        if names or not header:
            return Layout(names, width, chain(sample, rows))
        names = first
    if header is False or (header is None and names is first and _is_data(sample, width, source)):
        return Layout(None, width, chain(sample, rows))
    has_units = len(sample) > 2 and _holds_units(sample[1][1], [cells for _, cells in sample[2:]])
    return Layout(names, width, chain(sample[2:] if has_units else sample[1:], rows))


def _comments_and_sample(rows: Iterator[Row]) -> tuple[list[list[str]], list[Row]]:
    """Take the comments at the top, and then the rows from which the layout is judged."""
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    comments: list[list[str]] = []
    for line, cells in stripped:
        if not cells[0].startswith("#") or cells[0] in MISSING:
            return comments, [(line, cells), *islice(stripped, SAMPLE_ROWS - 1)]
        comments.append(cells)
    return comments, []


def _holds_units(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row below the header gives the units of numeric columns: ``(mm)``, ``[s]``, or a dash."""
    dashes_are_missing = "-" in row and any("-" in cells for cells in body)
    return (
        any(row)
        and all(map(_UNIT.fullmatch, row))
        and not dashes_are_missing
        and bool(_numeric_columns(body))
    )


def _has_row_names(body: Sequence[Row]) -> bool:
    """Whether rows one cell longer than the header start with a name, or just end with a separator."""
    return any(cells[-1] for _, cells in body) and len({cells[0] for _, cells in body}) == len(body)


def _numeric_columns(body: Sequence[Sequence[str]]) -> list[int]:
    columns = list(map(set, zip(*body)))  # noqa: B905
    present = {cell for cell in set().union(*columns) if not is_missing_number(cell)}
    words = {cell for cell in present if not is_number(cell)}
    return [j for j, cells in enumerate(columns) if cells.isdisjoint(words) and not cells.isdisjoint(present)]


def _is_unlike(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether ``row`` has words where ``body`` has numbers, or else only labels that ``body`` lacks."""
    if numeric := _numeric_columns(body):
        return any(not is_number(row[j]) and not is_missing_number(row[j]) for j in numeric)
    others = [cells for cells in body if cells != row or len(row) == 1]
    return not any(cell in column for cell, column in zip(row, zip(*others), strict=False))  # noqa: B905


def _without_titles(sample: list[Row], width: int, source: str, settled: bool) -> list[Row]:
    """The rows from the header on. Two possible headers are refused, unless the user has ``settled`` that."""
    typical = sorted(filled(cells) for _, cells in sample)[len(sample) // 2]

    def is_title(cells: list[str], below: list[str]) -> bool:
        if cells[0].startswith("sep=") or not filled(cells):
            return True
        if filled(cells) == 1 and len(cells) > 1 and not cells[0]:  # the header of named rows: ,count
            return filled(below) > 2
        if filled(cells) == 1 and not is_number(cells[0]):
            one_named_column = width == 2 and len(cells) == 1 and is_number(below[-1])
            return max(typical, filled(below)) > 1 and not one_named_column
        return False

    while len(sample) > 1 and is_title(sample[0][1], sample[1][1]):
        sample = sample[1:]
    # A title may also hold separators. Then it shows by a second row that looks like a header.
    for start in range(min(_MAX_TITLE_ROWS, len(sample) - 2), 0, -1):
        line, cells = sample[start]
        body = [row for _, row in sample[start + 1 :] if len(row) == width]
        if len(cells) != width or not body or not _looks_like_header(cells, body):
            continue
        above = [row for row in sample[:start] if filled(row[1])]
        numeric = _numeric_columns(body)
        if any(row == cells or _has_numbers(row, numeric, width) for _, row in above):
            continue  # data lies above this row, so it is no header
        narrower = all(extent(row) < extent(cells) or len(row) > width for _, row in above)
        worded = " " in above[0][1][0]
        if narrower or (worded and line > above[-1][0] + 1):
            return sample[start:]
        if not settled and (numeric or (width == 1 and worded)):
            raise InputError(
                f"Lines {above[0][0]} and {line} of {source} both look like a header: "
                f"{listing(above[0][1], 4)} and {listing(cells, 4)}. Delete one, correct line {line} if it "
                "is data, or pass over the lines above the header with read_table(path, skip=...)."
            )
    return sample


def _has_numbers(row: Sequence[str], columns: Sequence[int], width: int) -> bool:
    cells = [row[j] for j in columns if row[j]] if len(row) == width else []
    return bool(cells) and all(is_number(cell) or is_missing_number(cell) for cell in cells)


def _looks_like_header(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    if any(map(is_number, row)) or _holds_units(row, body):
        return False
    if numeric := _numeric_columns(body):
        return not any(is_missing_number(row[j]) for j in numeric if j or len(row) == 1)
    repetitive = all(
        _MIN_ROWS_PER_CATEGORY * len(set(column)) <= len(body) for column in zip(*body, strict=True)
    )
    return repetitive and not any(cell in MISSING for cell in row[1:] or row) and _is_unlike(row, body)


def _is_data(sample: Sequence[Row], width: int, source: str) -> bool:
    """Whether the first row is data, in a table that has no header."""
    line, first = sample[0]
    body = [cells for _, cells in sample[1:] if len(cells) == width]
    if width > 1 and not any(map(is_number, first)):
        body = [cells for cells in body if cells != first]  # joined files repeat their header
    if not body:
        return any(map(is_number, first))
    if any(is_date(cell) and is_date(below) for cell, below in zip(first, body[0], strict=False)):
        return True
    numeric = _numeric_columns(body)
    if not numeric:
        return all(cell in column for cell, column in zip(first, zip(*body, strict=True), strict=True))
    if _is_unlike(first, body) or (width > 1 and not first[0]):
        return False
    # Numbers can be names too, of years or allele sizes. Names are distinct, and usually in order.
    names = [int(first[j]) for j in numeric if first[j].isdecimal() and len(first[j]) <= _MAX_DIGITS]
    steps = {b - a for a, b in pairwise(names)}
    distinct = len(numeric) > 1 and len(set(names)) == len(numeric)
    rising = distinct and min(steps) > 0
    beside_labels = len(numeric) < width
    if beside_labels and rising and (len(names) > 3 or (len(names) == 3 and len(steps) == 1)):
        return False
    if (beside_labels and distinct) or (rising and (width > 2 or names == [0, 1])):
        raise InputError(
            f"Line {line} of {source} may be a header or data: {listing(first)}. Put a row of names in "
            "words above the data, or say which with read_table(path, header=True) or header=False."
        )
    return True
