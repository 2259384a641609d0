"""Finding the table in a file: its separator, and which rows are titles, the header and notes."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, pairwise

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.table_values import MISSING, is_missing_number, is_number

type Row = tuple[int, list[str]]
"""A line number, from 1, and that line's cells."""

MAX_CELLS = 50_000_000
MAX_COLUMNS = 1_000_000
ONE_COLUMN = "\0"
"""A separator that text never holds."""

_SAMPLE = 300
_UNIT = re.compile(r"-?|\(\D.*\)|\[\D.*\]")
_EMPTY_LINE = re.compile(r"\n(?:[^\S\n]+|```.*)(?=\n|\Z)")  # or a Markdown fence
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")


@dataclass
class Grid:
    """The cells of a table, row after row."""

    names: list[str] | None
    width: int
    cells: list[str]
    lines: MutableSequence[int]


def check_size(rows: int, width: int, source: object) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns, the limit for a table. Split it.")
    if rows * width > MAX_CELLS:
        raise InputError(f"{source} has over {MAX_CELLS:,} cells, the limit for a table. Split it.")


def check_text_size(text: str, source: object) -> None:
    """Refuse a table that is plainly too large, before the work of splitting it."""
    rows = text.count("\n") + (not text.endswith("\n"))
    check_size(rows, 1 + max(map(text.count, "\t;,")) // rows, source)


def lines_of(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + 2**14) + 1 or len(text)
        *whole, last = _EMPTY_LINE.sub("\n", f"\n{text[start:end]}")[1:].split("\n")
        yield from [line + "\n" for line in whole]
        if last:
            yield last
        start = end


def split_rows(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    quotes: list[int] = []  # the last line read, if it ended inside quotes
    reader = csv.reader(chain(lines, _note_end(quotes)), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if quotes:
                raise csv.Error("the file ends inside it")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {source} has a cell that does not end ({error}). Look for an unmatched quote."
        ) from None


def _note_end(notes: list[int]) -> Iterator[str]:
    notes.append(1)
    yield from ()


def find_separator(text: str) -> str:
    """The separator that gives most lines the same number of cells."""
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to say it
        return declared[1]
    filled = (line for line in lines_of(text) if line.strip())
    sample = [line for line in islice(filled, 10 * _SAMPLE) if not line.startswith("#")][:_SAMPLE]
    agreeing = {separator: _agreeing_share(sample, separator) for separator in "\t;,| "}
    best = max("\t;,|", key=agreeing.__getitem__)
    if best == "," and _one_column_of_decimals(sample):
        return ONE_COLUMN
    if agreeing[best] >= 0.5:
        spaced = agreeing[" "] == 1 > agreeing[best] and not any(f"{best} " in line for line in sample)
        return " " if spaced and best == "," else best
    if agreeing[best] and best in sample[-1] and best in sample[0]:  # a ragged table, to be refused by line
        return best
    # Spaces also occur within labels, so they need a number or a quote to count as separators.
    hinted = any(is_number(word) or word[0] == '"' for line in sample[1:] for word in line.split())
    return " " if agreeing[" "] == 1 or (agreeing[" "] >= 0.5 and hinted) else ONE_COLUMN


def _agreeing_share(sample: Sequence[str], separator: str) -> float:
    """The share of lines that have the commonest number of cells, among those with several."""
    try:
        widths = [len(cells) for _, cells in split_rows(sample, separator, "")]
    except InputError:  # the sample may end within quotes
        widths = [line.count(separator) + 1 for line in sample]
    return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)


def _one_column_of_decimals(sample: Sequence[str]) -> bool:
    lines = [line.strip() for line in sample]
    numbers = [line for line in lines if _DECIMAL_COMMA.fullmatch(line)]
    others = [line for line in lines if not _DECIMAL_COMMA.fullmatch(line) and not is_missing_number(line)]
    numbered = [line.partition(",")[0] for line in numbers] == [str(i + 1) for i in range(len(numbers))]
    return bool(numbers) and 1 <= len(others) <= 3 and "," not in "".join(others) and not numbered


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((j + 1 for j in reversed(range(len(cells))) if cells[j].strip()), 0)


def find_table(rows: Iterable[Row], source: str, header: bool | None, skip: int) -> Grid:
    """Separate the header and the body from titles, comments, empty rows and notes."""
    # A lone "" is how writers mark a missing value in a table of one column.
    rows = (
        row
        for row in rows
        if row[1] and row[0] > skip and (row[1][0].strip() or row[1] == [""] or _filled(row[1]))
    )
    sample = [(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, _SAMPLE)]
    comments: list[Row] = []
    while sample and sample[0][1][0].startswith("#") and sample[0][1][0] not in MISSING:
        comments.append(sample.pop(0))
        sample += [(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, 1)]
    if not any(_filled(cells) for _, cells in sample):
        raise InputError(f"{source} holds no table. Give a header and at least one row.")
    width = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
    check_size(len(sample) - 1, width, source)
    sample = _without_titles(sample, width, source, settled=header is not None)

    first = sample[0][1]
    commented = comments[-1][1] if comments and len(comments[-1][1]) == width else None
    names: list[str] | None = first
    if len(first) == width - 1 and header is not False and _has_row_names(sample[1:]):
        names = ["", *first]
    elif len(first) != width:
        width = max(_extent(first), min(width, len(first)))
        names = first[:width]
    elif commented and not _is_unlike(first, [cells for _, cells in sample[1:] if len(cells) == width]):
        names = [commented[0].lstrip("# "), *commented[1:]] if width > 1 and header is not False else None
        if names or not header:
            return _read_body(chain(sample, rows), names, width, source)
        names = first
    if header is False or (header is None and names is first and _is_data(sample, width, source)):
        return _read_body(chain(sample, rows), None, width, source)
    units = len(sample) > 2 and _holds_units(sample[1][1], [cells for _, cells in sample[2:]])
    return _read_body(chain(sample[1 + units :], rows), names, width, source)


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
    columns = ([cell for cell in set(column) if not is_missing_number(cell)] for column in zip(*body))  # noqa: B905
    return [j for j, cells in enumerate(columns) if cells and all(map(is_number, cells))]


def _is_unlike(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether ``row`` has words where ``body`` has numbers, or else only labels that ``body`` lacks."""
    if numeric := _numeric_columns(body):
        return any(not is_number(row[j]) and not is_missing_number(row[j]) for j in numeric)
    others = [cells for cells in body if cells != row or len(row) == 1]
    return not any(cell in column for cell, column in zip(row, zip(*others), strict=False))  # noqa: B905


def _without_titles(sample: list[Row], width: int, source: str, settled: bool) -> list[Row]:
    typical = sorted(_filled(cells) for _, cells in sample)[len(sample) // 2]

    def is_title(cells: list[str], below: list[str]) -> bool:
        if cells[0].startswith("sep=") or not _filled(cells):
            return True
        if _filled(cells) == 1 and len(cells) > 1 and not cells[0]:  # the header of named rows: ,count
            return _filled(below) > 2
        if _filled(cells) == 1 and not is_number(cells[0]):
            one_named_column = width == 2 and len(cells) == 1 and is_number(below[-1])
            return max(typical, _filled(below)) > 1 and not one_named_column
        return False

    while len(sample) > 1 and is_title(sample[0][1], sample[1][1]):
        sample = sample[1:]
    # A title may also hold separators. Then it shows by a second row that looks like a header.
    for start in range(min(6, len(sample) - 2), 0, -1):
        line, cells = sample[start]
        body = [row for _, row in sample[start + 1 :] if len(row) == width]
        if len(cells) != width or not body or not _looks_like_header(cells, body):
            continue
        above = [row for row in sample[:start] if _filled(row[1])]
        numeric = _numeric_columns(body)
        if any(row == cells or _has_numbers(row, numeric, width) for _, row in above):
            continue  # data lies above this row, so it is no header
        narrower = all(_extent(row) < _extent(cells) or len(row) > width for _, row in above)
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
    repetitive = all(4 * len(set(column)) <= len(column) for column in zip(*body, strict=True))
    return repetitive and not any(cell in MISSING for cell in row[1:] or row) and _is_unlike(row, body)


def _is_data(sample: Sequence[Row], width: int, source: str) -> bool:
    """Whether the first row is data, in a table that has no header."""
    line, first = sample[0]
    body = [cells for _, cells in sample[1:] if len(cells) == width]
    if width > 1 and not any(map(is_number, first)):
        body = [cells for cells in body if cells != first]  # joined files repeat their header
    if not body:
        return any(map(is_number, first))
    numeric = _numeric_columns(body)
    if not numeric:
        return all(cell in column for cell, column in zip(first, zip(*body, strict=True), strict=True))
    if _is_unlike(first, body) or (width > 1 and not first[0]):
        return False
    # Numbers can be names too, of years or allele sizes. Names are distinct, and usually in order.
    names = [int(first[j]) for j in numeric if first[j].isdecimal() and len(first[j]) < 19]
    steps = {b - a for a, b in pairwise(names)}
    rising = len(names) == len(numeric) > 1 and min(steps) > 0
    labelled = len(numeric) < width
    if labelled and rising and (len(names) > 3 or (len(names) == 3 and len(steps) == 1)):
        return False
    if (labelled and len(set(names)) == len(numeric) > 1) or (rising and (width > 2 or names == [0, 1])):
        raise InputError(
            f"Line {line} of {source} may be a header or data: {listing(first)}. Put a row of names in "
            "words above the data, or say which with read_table(path, header=True) or header=False."
        )
    return True


def _read_body(rows: Iterable[Row], names: list[str] | None, width: int, source: str) -> Grid:
    grid = Grid(names, width, [], array("q"))
    notes: list[Row] = []  # rows of one cell after a gap: notes if nothing else follows
    repeats: list[int] = []  # the rows that equal the header
    following, most_rows = 0, MAX_CELLS // width
    for count, (line, cells) in enumerate(rows):
        if count >= most_rows:
            check_size(count + 1, width, source)
        if line == following and len(cells) == width and cells != names and cells[0][:1] != "#":
            grid.cells += cells
            grid.lines.append(line)
        elif line != following > 0 and width > 1 and _is_note(cells, width):
            notes.append((line, cells))
            continue
        else:
            for row in [*notes, (line, cells)]:
                _add_row(grid, *row, source)
            notes.clear()
            if cells == names and width > 1 and grid.lines and grid.lines[-1] == line:
                repeats.append(len(grid.lines) - 1)
        following = line + 1
    _drop_repeated_headers(grid, repeats)
    if not grid.lines:
        raise InputError(
            f"{source} has the header {listing(names or [])} but no rows. Add the data below it."
        )
    return grid


def _drop_repeated_headers(grid: Grid, repeats: Sequence[int]) -> None:
    """Joined files repeat their header. But under names such as ``0,1`` or ``A,B``, such a row can be data."""
    if not repeats:
        return
    kept = [True] * len(grid.lines)
    for row in repeats:
        kept[row] = False
    names, width = grid.names or [], grid.width
    if all(is_number(name) or name in compress(grid.cells[j::width], kept) for j, name in enumerate(names)):
        return
    grid.cells = list(compress(grid.cells, (keep for keep in kept for _ in range(width))))
    grid.lines = array("q", compress(grid.lines, kept))


def _is_note(cells: Sequence[str], width: int) -> bool:
    return _extent(cells) == 1 and not is_number(cells[0]) and (len(cells) < width or " " in cells[0].strip())


def _add_row(grid: Grid, line: int, cells: list[str], source: str) -> None:
    """Add a row that may be a comment, empty, or of the wrong length."""
    comment = cells[0].startswith("# ") or (cells[0].startswith("#") and _extent(cells) == 1 < grid.width)
    if comment or not _filled(cells):
        return
    if len(cells) < grid.width or _extent(cells) > grid.width:
        raise InputError(
            f"Line {line} of {source} has {len(cells)} cell{'s' * (len(cells) > 1)} where the table has "
            f"{grid.width}: {listing([cell[:40] for cell in cells], 6)}. Give every row one cell a column, "
            "NA for a missing value, and quotes around a cell that holds the separator."
        )
    grid.cells += cells[: grid.width]
    grid.lines.append(line)
