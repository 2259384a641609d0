"""Users' tables of categorical answers, with a row for each subject."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import positions
from likebayes_pm.counts.tables import ROW_NAME, load_counts, plain_labels
from likebayes_pm.io.tables.columns import along_rows, is_default_index, refuse_stray_word, take_column
from likebayes_pm.io.tables.margins import without_margin_columns
from likebayes_pm.io.tables.reading import as_table, text_label

MAX_LEVELS = 1000
_MAX_PLAUSIBLE_LEVELS = 20  # a column with more different values may be names or measurements
_FREQUENCY = re.compile(r"freq|frequency|count", re.IGNORECASE)


@dataclass(frozen=True)
class Answers:
    codes: NDArray
    """Subject by item: a position in ``levels``, or -1 if missing."""
    subjects: Sequence[Any]
    items: list[Any]
    levels: list[str]
    frequencies: NDArray | None
    """For a frequency table, how many subjects each row stands for."""

    @property
    def repeats(self) -> NDArray:
        """The frequencies, which are ones for a list of subjects."""
        return np.ones(len(self.codes), np.int64) if self.frequencies is None else self.frequencies


def read_answers(
    table: Any,
    frequencies: Any = None,
    items: Sequence[Any] | None = None,
    levels: Sequence[Any] | None = None,
) -> Answers:
    """Read against a model's ``items`` and ``levels`` if given."""
    frame = as_table(load_counts(table))
    if frequencies is None:
        frequencies = next(
            (name for name in frame if isinstance(name, str) and _FREQUENCY.fullmatch(name)), None
        )
    frame, frequencies = take_column(frame, frequencies, "frequencies")
    first = frame.columns[0]
    like_names = len(frame) > _MAX_PLAUSIBLE_LEVELS or ROW_NAME.fullmatch(str(first))
    if like_names and first not in (items or ()) and frame[first].is_unique:
        frame = frame.set_index(first)
    frame = without_margin_columns(frame, "table")
    if items is not None and not (is_default_index(frame.columns) and len(items) == frame.shape[1]):
        frame = frame.iloc[:, positions(list(frame.columns), items, "table")]
    names = plain_labels(frame.columns if items is None else items)
    if not names:
        raise InputError("table has no items. Give a column for each.")
    columns = [_labelled(column) for _, column in frame.items()]
    known = _levels(columns, names) if levels is None else [str(level) for level in levels]
    codes, index = np.empty(frame.shape, np.int16), {level: i for i, level in enumerate(known)}
    for item, (code, seen) in enumerate(columns):
        if unknown := [level for level in seen if level not in index]:
            raise InputError(
                f"Item {names[item]!r} has the answers {listing(unknown)}, but the model knows {listing(known)}."
            )
        codes[:, item] = np.array([*map(index.get, seen), -1])[code]
    subjects = plain_labels(frame.index) if frame.index.is_unique else range(len(frame))
    if frequencies is not None:
        frequencies = as_counts(along_rows(frequencies, frame.index, "frequencies"), "frequencies")
        if not 0 < (total := frequencies.sum(dtype=float)) <= 2**53:
            raise InputError(f"The frequencies add up to {total:,.0f} subjects. Give from 1 to 2**53.")
    return Answers(codes, subjects, names, known, frequencies)


def _labelled(column: pd.Series) -> tuple[NDArray, list[str]]:
    """The position of each answer among the distinct ones, and their labels."""
    codes, distinct = pd.factorize(column.array if column.dtype == "str" else column.to_numpy())
    return codes, [text_label(value) for value in distinct]


def _levels(columns: list[tuple[NDArray, Any]], names: list[Any]) -> list[str]:
    for name, (codes, seen) in zip(names, columns, strict=True):
        if not len(seen):
            raise InputError(f"Nobody answered the item {name!r}. Remove that column.")
        refuse_stray_word(codes, seen, f"The item {name!r}")
        if len(seen) > max(_MAX_PLAUSIBLE_LEVELS, len(codes) / 2):
            raise InputError(
                f"The item {name!r} has {len(seen):,} different answers in {len(codes):,} rows, so it does "
                "not look categorical. Remove it, or group its values."
            )
    levels = sorted({level for _, seen in columns for level in seen})
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise InputError(
            f"table has {len(levels):,} different answers: {listing(levels)}. Give from 2 to {MAX_LEVELS:,}."
        )
    numbers = pd.to_numeric(np.array(levels, dtype=object), errors="coerce")
    return [levels[i] for i in np.argsort(numbers, kind="stable")]
