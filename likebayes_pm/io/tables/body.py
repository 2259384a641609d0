"""The rows below a table's header, as columns of text."""

from array import array
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from likebayes_pm.core.errors import InputError, counted, listing
from likebayes_pm.io.tables.layout import Layout
from likebayes_pm.io.tables.rows import MAX_CELLS, Row, check_size, extent, filled
from likebayes_pm.io.tables.values import is_number


class Body(NamedTuple):
    columns: list[pa.Array]
    lines: Sequence[int]
    """The line on which each row starts."""

    def without(self, rows: Collection[int]) -> "Body":
        if not rows:
            return self
        kept = np.delete(np.arange(len(self.lines)), list(rows))
        return Body([column.take(kept) for column in self.columns], np.asarray(self.lines)[kept].tolist())


def read_body(layout: Layout, source: str) -> Body:
    """Gather the rows, without comments, empty rows, repeated headers and notes below the table."""
    names, width, rows = layout
    cells: list[str] = []
    lines = array("q")
    notes: list[Row] = []  # rows of one cell after a gap: notes if nothing else follows
    repeats: list[int] = []  # the rows that equal the header
    next_line = 0
    for line, row in rows:
        if line == next_line and len(row) == width and row != names and row[0][:1] != "#":
            cells += row
            lines.append(line)
        elif next_line and line != next_line and width > 1 and _is_note(row, width):
            notes.append((line, row))
            continue
        else:
            for number, unusual in [*notes, (line, row)]:
                if _is_data(unusual, number, width, source):
                    if unusual == names and width > 1:
                        repeats.append(len(lines))
                    cells += unusual[:width]
                    lines.append(number)
            notes.clear()
        next_line = line + 1
        if len(cells) > MAX_CELLS:
            check_size(len(lines), width, source)
    body = Body([pa.array(cells[j::width], pa.string()) for j in range(width)], lines)
    if names and repeats:
        body = _without_repeated_headers(body, names, repeats)
    if not len(body.lines):
        raise InputError(
            f"{source} has the header {listing(names or [])} but no rows. Add the data below it."
        )
    return body


def _without_repeated_headers(body: Body, names: list[str], repeats: list[int]) -> Body:
    """Joined files repeat their header. But under names such as ``0,1`` or ``A,B``, such a row can be data."""
    rest = body.without(repeats)
    could_be_data = all(
        is_number(name) or pc.index(column, name).as_py() >= 0
        for name, column in zip(names, rest.columns, strict=True)
    )
    return body if could_be_data else rest


def _is_note(cells: Sequence[str], width: int) -> bool:
    return extent(cells) == 1 and not is_number(cells[0]) and (len(cells) < width or " " in cells[0].strip())


def _is_data(cells: list[str], line: int, width: int, source: str) -> bool:
    """False for a comment or an empty row. A row of the wrong length is refused."""
    lone_cell = extent(cells) == 1 and width > 1
    is_comment = cells[0].startswith("# ") or (cells[0].startswith("#") and lone_cell)
    if is_comment or not filled(cells):
        return False
    if len(cells) < width or extent(cells) > width:
        raise InputError(
            f"Line {line} of {source} has {counted(len(cells), 'cell')} where the table has "
            f"{width}: {listing([cell[:40] for cell in cells], 6)}. Give every row one cell a column, "
            "NA for a missing value, and quotes around a cell that holds the separator."
        )
    return True
