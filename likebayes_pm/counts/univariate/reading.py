"""Users' observations of one quantity: a list of them, or a frequency table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts, as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.times import as_durations, in_days
from likebayes_pm.counts.tables import FREQUENCY_NAME, ROW_NAME, load_counts, plain_labels, with_row_names
from likebayes_pm.io.tables.columns import along_rows, is_default_index, take_column

_VALUE_NAME = re.compile(r"counts?|value|depth|coverage|multiplicity|k", re.IGNORECASE)
_TIME_NAME = re.compile(r"year|month|week|day|time", re.IGNORECASE)

# These could be exposures too, so they are frequencies only beside the ascending values of a histogram.
_HISTOGRAM_NAME = re.compile(r"n|count|number|sites|bases|positions|k-?mers", re.IGNORECASE)


@dataclass(frozen=True)
class Observed:
    """Values with their exposures or trials, and with their frequencies if they came as a table.

    Closed forms also take many data sets at once, along a first axis of ``values`` or ``frequencies``.
    """

    values: NDArray
    sizes: NDArray
    frequencies: NDArray | None = None
    labels: list[Any] | None = None
    whole: "Observed | None" = None
    """The rows as the user gave them, if some have been left out; ``positions`` are those of the rest."""
    positions: NDArray | None = None

    def sum(self, terms: Any) -> NDArray:
        """The sum of ``terms`` over the observations."""
        weights = np.ones(self.values.shape[-1]) if self.frequencies is None else self.frequencies
        return (weights * np.asarray(terms, dtype=float)).sum(axis=-1)

    def mean(self, terms: Any) -> NDArray:
        return self.sum(terms) / self.sum(1)

    def only(self, kept: NDArray) -> "Observed":
        """The observations picked by a mask or by positions."""
        labels = None if self.labels is None else np.array(self.labels, dtype=object)[kept].tolist()
        frequencies = None if self.frequencies is None else self.frequencies[kept]
        positions = np.arange(len(self.values)) if self.positions is None else self.positions
        return Observed(
            self.values[kept], self.sizes[kept], frequencies, labels, self.whole or self, positions[kept]
        )

    @property
    def kept(self) -> NDArray:
        """For each row that the user gave, whether it is among these."""
        if self.whole is None or self.positions is None:
            return np.ones(len(self.values), bool)
        return np.bincount(self.positions, minlength=len(self.whole.values)) > 0


def read_observations(
    data: Any,
    what: str,
    *,
    discrete: bool,
    column: str | None = None,
    frequencies: Any = None,
    **size: Any,
) -> Observed:
    """Read the data of a one-variable model, leaving out missing values.

    ``size`` is at most one keyword, ``exposure`` or ``trials``. It and ``frequencies`` may name columns.
    Durations, as measurements or as exposures, are taken in days.
    """
    [(size_name, sizes)] = size.items() or [("size", None)]
    data, frequencies = take_column(load_counts(data), frequencies, "frequencies")
    data, sizes = take_column(data, sizes, size_name)
    if column is not None:
        data = take_column(data, str(column), "column")[1]
    elif frequencies is None:
        data, frequencies = _find_frequencies(data, what, discrete)
    elif isinstance(data, pd.DataFrame):
        data = _only_column(with_row_names(data), what)
    rows = data.index if isinstance(data, pd.Series) else None
    labels = None if rows is None or is_default_index(rows) or rows.has_duplicates else plain_labels(rows)
    convert = as_counts if discrete else as_durations
    values = np.atleast_1d(convert(data, what, missing=True, labels=[labels]))
    if values.ndim != 1:
        raise InputError(f"{what} has shape {values.shape}. Give one list, and frequencies= for a table.")
    rows = pd.RangeIndex(len(values)) if rows is None else rows
    kept = ~np.isnan(values)
    sizes = _read_sizes(sizes, size_name, rows, kept, labels)
    if size_name == "trials":
        successes = np.nan_to_num(values).astype(np.int64)
        refuse_entries(successes > sizes, successes, what, "That is more than its trials.", [labels])
    if frequencies is not None:
        frequencies = as_counts(along_rows(frequencies, rows, "frequencies"), "frequencies", labels=[labels])
        if np.ptp(sizes) > 0:
            raise InputError(
                f"{size_name} varies within a frequency table. "
                "Give one number, or a row for each observation."
            )
    found = Observed(values, np.broadcast_to(sizes, values.shape).astype(float), frequencies, labels)
    if not kept.all():
        found = replace(found, labels=labels or list(range(len(values)))).only(kept)
    if not found.sum(1):
        raise InputError(f"{what} has no observations. Give at least one.")
    return replace(found, values=found.values.astype(np.int64)) if discrete else found


def _read_sizes(sizes: Any, what: str, rows: pd.Index, kept: NDArray, labels: list[Any] | None) -> NDArray:
    """The exposure or the trials: one number, or one for each row. Only the ``kept`` rows need theirs."""
    if sizes is None:
        if what == "trials":
            raise InputError("trials is None. Give the number of trials behind each count.")
        return np.array(1.0)
    if isinstance(sizes, Mapping):
        sizes = along_rows(sizes, rows, what)
    if what == "exposure":
        sizes = in_days(sizes, what, dates=False)
    if np.ndim(sizes):
        sizes = np.where(kept, along_rows(sizes, rows, what), 1)
    convert = as_counts if what == "trials" else as_numbers
    sizes = convert(sizes, what, labels=[labels])
    refuse_entries(sizes <= 0, sizes, what, "Give a number above 0, or remove that observation.", [labels])
    return sizes


def _find_frequencies(data: Any, what: str, discrete: bool) -> tuple[Any, Any]:
    """The values in ``data``, and their frequencies if it is a frequency table."""
    if isinstance(data, Mapping):
        if all(isinstance(key, str) for key in data) and not np.isfinite(_as_floats(data)).any():
            return pd.Series(data), None
        return list(data), list(data.values())
    if isinstance(data, pd.DataFrame):
        data = data if _times_may_be_values(data, discrete) else with_row_names(data)
        named = [name for name in data if FREQUENCY_NAME.fullmatch(str(name))]
        rest = [name for name in data if name not in named]
        rest = [name for name in rest if _VALUE_NAME.fullmatch(str(name))] or rest
        if len(named) == len(rest) == 1 and not _TIME_NAME.fullmatch(str(rest[0])):
            return data[rest[0]].to_numpy(), data[named[0]].to_numpy()
        if len(data.columns) == 2:
            values, second = data.iloc[:, 0], data.iloc[:, 1]
            ascending = values.is_monotonic_increasing and values.is_unique
            if (
                _VALUE_NAME.fullmatch(str(values.name))
                and ascending
                and _HISTOGRAM_NAME.fullmatch(str(second.name))
            ):
                return values.to_numpy(), second.to_numpy()
        data = _only_column(data, what)
    if (
        isinstance(data, pd.Series)
        and data.index.dtype.kind in "iuf"
        and not ROW_NAME.fullmatch(str(data.index.name))
    ):
        # A plain column has such an index, and so has a mapping whose keys rise in even steps.
        stepped = isinstance(data.index, pd.RangeIndex) and data.index.name is None
        frequency = FREQUENCY_NAME.fullmatch(str(data.name))
        if frequency and not stepped:
            return data.index.to_numpy(), data.to_numpy()
        if frequency or (data.name == "count" and not stepped):
            raise InputError(
                f"{what} could be a frequency table, as from value_counts(), or a list of values. "
                "Pass its .to_dict() for the first, or its .to_numpy() for the second."
            )
    return data, None


def _as_floats(keys: Iterable[str]) -> NDArray:
    return pd.to_numeric(pd.Series(list(keys), dtype=object), errors="coerce").to_numpy(float)


def _times_may_be_values(table: pd.DataFrame, discrete: bool) -> bool:
    """Whether a first column of times could hold durations, rather than name the rows."""
    first = str(table.columns[0])
    if not _TIME_NAME.fullmatch(first) or table.iloc[:, 0].dtype.kind not in "iuf":
        return False
    tabulated = len(table.columns) == 2 and FREQUENCY_NAME.fullmatch(str(table.columns[1]))
    return bool(tabulated) or (not discrete and first.lower() == "time")


def _only_column(table: pd.DataFrame, what: str) -> pd.Series:
    if len(table.columns) == 1:
        return table.iloc[:, 0]
    if len(table) == 1 and isinstance(table.columns, pd.RangeIndex):
        return table.iloc[0]
    columns = [name for name in (table.index.name, *table.columns) if name is not None]
    raise InputError(
        f"{what} has the columns {listing(columns)}. Say which holds the values with column=, and for a "
        "frequency table which holds the frequencies with frequencies=."
    )
