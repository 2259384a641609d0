"""BED and bedGraph files for genome browsers. Positions count from 0, and an interval excludes its end."""

import csv
import re
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from likebayes_pm.core.checks import as_counts, as_numbers, refuse_entries, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.io.text import FilePath, as_path, open_text, text_output

_PLACE = ["chrom", "start", "end"]
_INTERVAL = re.compile(r"\s*(\S+)\s+([0-9]{1,18})\s+([0-9]{1,18})(?!\S)")
_NO_INTERVAL = re.compile(r"\s*(#|(track|browser)(?!\S))")
_HIGHEST_SCORE = 1000


def runs(mask: ArrayLike) -> tuple[NDArray, NDArray]:
    """The starts and ends of the longest runs in which ``mask`` is true."""
    edges = np.flatnonzero(np.diff(np.asarray(mask, dtype=bool), prepend=False, append=False))
    return edges[::2], edges[1::2]


def read_bed(path: FilePath) -> pd.DataFrame:
    """The ``chrom``, ``start`` and ``end`` of each line of a BED file, which may be compressed."""
    rows = []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.isspace() or _NO_INTERVAL.match(line):
                continue
            fields = _INTERVAL.match(line)
            if not fields or int(fields[2]) > int(fields[3]):
                raise InputError(
                    f"Line {number} of {path} is {line.strip()[:60]!r}. A BED line has a name, a start and "
                    "an end that is no smaller, with tabs between them; a header must begin with '#'."
                )
            rows.append((fields[1], int(fields[2]), int(fields[3])))
    return pd.DataFrame(rows, columns=_PLACE).astype({"chrom": "str", "start": "int64", "end": "int64"})


@checked
def write_bed(intervals: pd.DataFrame, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a table with ``chrom``, ``start`` and ``end`` as BED, compressed if its name says so.

    ``name``, ``score``, ``strand`` and BED's other standard columns go in their places. Any further columns
    follow all twelve (BED12+), where no reader takes them for those. Without a ``score``, a
    ``probability`` gives one on BED's scale of 0 to 1000. Without a ``name``, a ``state`` serves as one.
    The column of chromosomes may have any heading if it comes first, followed by ``start`` and ``end``.
    """
    with text_output(path, overwrite) as file:
        _write(_bed_columns(intervals), file)


def bed_text(intervals: pd.DataFrame) -> str:
    """What `write_bed` would write."""
    return _write(_bed_columns(intervals), None)


def _bed_columns(intervals: pd.DataFrame) -> pd.DataFrame:
    table = intervals.copy()
    if "chrom" not in table and list(table.columns[1:3]) == _PLACE[1:]:
        table = table.rename(columns={table.columns[0]: "chrom"})
    if "name" not in table:
        table = table.rename(columns={"state": "name"})
    if missing := [column for column in _PLACE if column not in table]:
        raise InputError(f"A BED file needs the columns {listing(missing)}; there are {listing(intervals)}.")
    if "probability" in table and "score" not in table:
        table["score"] = np.rint(_HIGHEST_SCORE * as_numbers(table["probability"], "probability"))
    if "score" in table:
        scores = as_numbers(table["score"], "score")
        rule = f"BED's score is a whole number from 0 to {_HIGHEST_SCORE}. Rescale the column, or rename it."
        refuse_entries((scores % 1 != 0) | (scores < 0) | (scores > _HIGHEST_SCORE), scores, "score", rule)
        table["score"] = scores.astype(int)
    if "strand" in table:
        strands = table["strand"].fillna(".")
        refuse_entries(~strands.isin(["+", "-", "."]), strands, "strand", "Give '+', '-' or '.'.")
    starts, ends = as_counts(table["start"], "start"), as_counts(table["end"], "end")
    # Each interval is drawn thick throughout, in black, as one block.
    defaults = {"name": ".", "score": 0, "strand": ".", "thickStart": starts, "thickEnd": ends, "itemRgb": 0}
    defaults |= {"blockCount": 1, "blockSizes": ends - starts, "blockStarts": 0}
    others = [column for column in table if column not in [*_PLACE, *defaults]]
    optional = list(defaults)
    while optional and not others and optional[-1] not in table:
        optional.pop()
    for column in optional:
        table[column] = table.get(column, defaults[column])
    return table[_PLACE + optional + others]


@checked
def write_bedgraph(
    values: ArrayLike,
    path: FilePath,
    *,
    chrom: str,
    start: int = 0,
    positions: ArrayLike | None = None,
    decimals: int = 3,
    overwrite: bool = False,
) -> None:
    """Write one value a base as bedGraph, joining neighbours that are equal to ``decimals`` places.

    The bases are consecutive from ``start``, or at increasing ``positions``. NaN leaves a gap. The file
    begins with the ``track`` line that UCSC's browser requires, which names the track after the file.
    """
    numbers = as_numbers(values, "values", missing=True).round(decimals)
    if positions is None:
        places = whole_number(start, "start", minimum=0) + np.arange(numbers.size)
    else:
        places = as_counts(positions, "positions")
    if numbers.ndim != 1 or places.shape != numbers.shape:
        raise InputError(f"values has shape {numbers.shape} for {places.size} bases. Give one value a base.")
    refuse_entries(np.diff(places, prepend=-1) <= 0, places, "positions", "Positions must increase.")
    places, numbers = places[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
    opens = (np.diff(places, prepend=-2) != 1) | (np.diff(numbers, prepend=np.nan) != 0)
    columns = {"start": places[opens], "end": places[np.roll(opens, -1)] + 1, "value": numbers[opens]}
    name = re.sub(r"[^\w.-]", "_", as_path(path).name, flags=re.ASCII)
    with text_output(path, overwrite) as file:
        file.write(f"track type=bedGraph name={name}\n")
        _write(pd.DataFrame({"chrom": chrom, **columns}), file, digits=15)


def _write(table: pd.DataFrame, file: IO[str] | None, digits: int = 6) -> Any:
    starts, ends = as_counts(table["start"], "start"), as_counts(table["end"], "end")
    refuse_entries(ends < starts, ends, "end", "An interval cannot end before its start.")
    for column in table.select_dtypes(exclude="number"):
        _check_words(table[column], str(column))
    return table.assign(start=starts, end=ends).to_csv(
        file,
        sep="\t",
        header=False,
        index=False,
        na_rep=".",
        float_format=f"%.{digits}g",
        quoting=csv.QUOTE_NONE,
        lineterminator="\n",
    )


def _check_words(column: Any, what: str) -> None:
    """Many readers split a line at any white space, and the format has no quoting."""
    for word in map(str, column.dropna().unique()):
        if word.split() != [word]:
            raise InputError(f"{what} is {word!r}, but a field of a BED file is one word. Join it with '_'.")
