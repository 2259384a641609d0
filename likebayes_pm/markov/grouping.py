"""Which rows of a table form one sequence, so that replicates, subjects or chromosomes are never pooled unasked."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.tables.columns import find_column, text_label

_SUFFIX = "s?(id|name|no|number)?"
SEQUENCE_NAMES = re.compile(
    "(rep|replicate|series|seq|sequence|subject|individual|patient|participant|animal|track|id"
    f"|chr|chrom|chromosome|contig|scaffold){_SUFFIX}"
)
POPULATION_NAMES = re.compile(f"(rep|replicate|series|locus|loci|snp|variant|marker){_SUFFIX}")
"""For allele counts, where an individual or an id names a sample rather than a series."""

_TIME_NAMES = re.compile("t|time|timepoint|step|date|day|year|visit|generation|pos|position|start")
_CALENDAR_NAMES = re.compile("year|season|quarter|month|week|weekday|day|date|hour|minute")

_SUSPECT_REPEATS = 0.25  # the share of rows that repeat a time


def sequence_columns(
    table: pd.DataFrame,
    given: Any,
    argument: str,
    *,
    used: Collection[Any] = (),
    times: Any = None,
    names: re.Pattern[str] = SEQUENCE_NAMES,
) -> list[Any]:
    """The columns that together say which sequence each row belongs to.

    Parameters
    ----------
    given, argument
        The user's column or columns, and the keyword that took them. False makes the table one sequence.
        With None, columns are recognised by their ``names``. Any other column that appears to divide the
        sequences further is refused.
    used
        The columns that the model reads for another purpose.
    times
        Each row's time or position. By default, those in a column named for one.
    """
    if given is False:
        return []
    listed = given if isinstance(given, list | tuple) else [given]
    if given is None:
        listed = []
    chosen = [find_column(table, name, f"For {argument}=, the table") for name in listed]
    taken = {_plain(name) for name in used if isinstance(name, str | int)}
    spare = [name for name in table.columns if name not in chosen and _plain(name) not in taken]
    if not spare:
        return chosen
    if times is None and (clocks := [name for name in spare if _TIME_NAMES.fullmatch(_plain(name))]):
        times = _combined(table, clocks)
        spare = [name for name in spare if name not in clocks]
    moments = None if times is None else pd.factorize(np.asarray(times), use_na_sentinel=False)[0]
    groups = _combined(table, chosen)

    def ambiguous(name: Any) -> InputError:
        suggestion = [*chosen, name] if chosen else name
        otherwise = "drop that column" if chosen else f"give {argument}=False or drop that column"
        return InputError(
            f"The column {name!r} appears to divide the table into separate sequences. If it does, give "
            f"{argument}={suggestion!r}. If not, {otherwise}."
        )

    for name in spare:
        if names.fullmatch(_plain(name)) and (finer := _divided(groups, table[name])) is not None:
            in_blocks = np.count_nonzero(np.diff(finer)) == finer.max()
            if given is not None or not (in_blocks or _repeats(finer, moments) < _repeats(groups, moments)):
                raise ambiguous(name)
            chosen, groups = [*chosen, name], finer
    # Whatever its name, a column is suspect if many times repeat, and never within one of its values.
    if _repeats(groups, moments) >= _SUSPECT_REPEATS * len(table):
        for name in spare:
            finer = None if _CALENDAR_NAMES.fullmatch(_plain(name)) else _divided(groups, table[name])
            if finer is not None and not _repeats(finer, moments):
                raise ambiguous(name)
    return chosen


def naming_column(table: pd.DataFrame, used: Collection[Any]) -> Any:
    """For a table of one sequence, a column such as ``chrom`` that holds its name; or None."""
    named = (name for name in table.columns if name not in used and SEQUENCE_NAMES.fullmatch(_plain(name)))
    return next((name for name in named if table[name].notna().all() and table[name].nunique() == 1), None)


def sequence_codes(table: pd.DataFrame, columns: list[Any]) -> tuple[NDArray, list[Any]]:
    """Each row's sequence, numbered in order of appearance, and the sequences' names."""
    for name in columns:
        if (blank := table[name].isna().to_numpy()).any():
            raise InputError(
                f"Row {table.index[blank.argmax()]} of the table has no {name}. Say which sequence it belongs "
                "to, or remove the row."
            )
    if not columns:
        return np.zeros(len(table), int), [0]
    codes = _combined(table, columns)
    firsts = table[columns].iloc[np.unique(codes, return_index=True)[1]]
    return codes, [", ".join(map(text_label, row)) for row in firsts.itertuples(index=False)]


def _plain(name: Any) -> str:
    return re.sub(r"[\s_.#-]", "", str(name)).casefold()


def _crossed(groups: NDArray, values: Any) -> NDArray:
    """A code for each distinct pair of a group and a value."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return pd.factorize(groups * len(distinct) + codes)[0]


def _combined(table: pd.DataFrame, columns: list[Any]) -> NDArray:
    groups = np.zeros(len(table), np.int64)
    for name in columns:
        groups = _crossed(groups, table[name])
    return groups


def _divided(groups: NDArray, column: pd.Series) -> NDArray | None:
    """The groups split by ``column``; None if it splits none, or is more like a label for each row."""
    try:
        finer = _crossed(groups, column)
    except TypeError:  # cells that hold lists
        return None
    return finer if groups.max() < finer.max() < len(finer) // 2 else None


def _repeats(groups: NDArray, moments: NDArray | None) -> int:
    """How many rows have the time of an earlier row in their group."""
    return 0 if moments is None else int(len(groups) - 1 - _crossed(groups, moments).max())
