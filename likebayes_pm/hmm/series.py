"""The observations of a hidden Markov model, from arrays, lists of sequences, tables or files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import Labels, as_counts, as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import positions
from likebayes_pm.core.times import as_durations, in_days, time_kind
from likebayes_pm.io.tables.columns import find_column, in_row_order, refuse_number_or_column
from likebayes_pm.io.tables.reading import as_table
from likebayes_pm.markov.grouping import naming_column, sequence_codes, sequence_columns
from likebayes_pm.markov.sequences import plain_label, read_sequences

MAX_STEPS = 10**8
MAX_VARIABLES = 1000


@dataclass(frozen=True)
class Reading:
    """How a model reads its data."""

    column: Any = None
    by: Any = None
    index: Any = None
    symbols: Any = None
    missing: Any = ()
    used: tuple[Any, ...] = ()
    """The columns that the arguments for each step name."""
    positions: str | None = None
    """The one that holds positions."""

    @property
    def names_columns(self) -> bool:
        return self.column is not None or (self.by is not None and self.by is not False)


@dataclass
class Series:
    """Sequences end to end."""

    values: NDArray
    """By step, or by step and variable: floats with NaN where missing, or integers with -1."""
    starts: NDArray
    names: list[Any]
    labels: list[Any] | None = None
    """Of the steps, if they have distinct ones."""
    index: pd.Index | None = None
    """What ``index=`` gave, distinct or not."""
    variables: list[Any] | None = None
    symbols: list[Any] | None = None
    column_symbols: dict[Any, list[Any]] = field(default_factory=dict)
    """Under an emission for each column, the symbols of the categorical ones."""
    by: Any = None
    """The heading of the sequences' names, if the user named them."""
    table: pd.DataFrame | None = None
    """Its rows are in the order of the steps."""
    order: NDArray | None = field(default=None, repr=False)
    """The row of the user's table that each step came from."""
    rows: pd.Index | None = field(default=None, repr=False)
    """The index of the user's table or Series."""

    def numbers(self) -> NDArray:
        """The values as floats, with NaN where missing."""
        return with_nan(self.values)

    def per_step(self, given: Any, what: str) -> Any:
        """One entry or row for each step, from a column name, a number, or values laid out like the data."""
        if isinstance(given, str) or (isinstance(given, list | tuple) and self._has_columns(given)):
            if self.table is None:
                raise InputError(f"{what} is {given!r}, but observations is not a table. Give the values.")
            names = [find_column(self.table, name, "observations") for name in np.atleast_1d(given).tolist()]
            return self.table[names[0] if isinstance(given, str) else names]
        if isinstance(given, Mapping) and set(given) == set(self.names):
            given = [given[name] for name in self.names]
        elif isinstance(given, Mapping):
            given = as_table(given, what)
        refuse_number_or_column(self.table, given, what)
        if pd.api.types.is_scalar(given):
            return np.full(len(self.values), given)
        lengths = np.diff(self.starts, append=len(self.values)).tolist()
        if isinstance(given, list | tuple) and [_length(part) for part in given] == lengths:
            if all(isinstance(part, pd.DataFrame) for part in given):
                return pd.concat(given, ignore_index=True)  # matches the columns by name
            return np.concatenate([np.asarray(part) for part in given])
        if self.rows is not None:
            given = in_row_order(given, self.rows, what)
        if len(given) != len(self.values):
            raise InputError(f"{what} has {len(given)} values for {len(self.values)} steps. Give one a step.")
        if self.order is not None:
            return given.iloc[self.order] if hasattr(given, "iloc") else np.asarray(given)[self.order]
        return given

    def _has_columns(self, names: Sequence[Any]) -> bool:
        return len(names) != len(self.values) and all(isinstance(name, str) for name in names)


def with_nan(values: NDArray) -> NDArray:
    return values if values.dtype.kind == "f" else np.where(values == -1, np.nan, values)


def _length(part: Any) -> int | None:
    return len(part) if pd.api.types.is_list_like(part) else None


def is_table(observations: Any) -> bool:
    return isinstance(observations, str | os.PathLike | pd.DataFrame | xr.Dataset)


def read_numbers(observations: Any, reading: Reading, *, discrete: bool, rows: bool = False) -> Series:
    """Read counts or measurements. With ``rows``, a list of flat lists is one series of several variables."""
    observations, reading = _levels_as_columns(observations, reading)
    if isinstance(observations, xr.DataArray) and observations.ndim in (1, 2):
        observations = observations.to_pandas()
        reading = replace(reading, column=list(observations.columns)) if observations.ndim == 2 else reading
    if is_table(observations) or reading.names_columns:
        series, values = _from_table(observations, reading, several=rows)
        values = values if discrete else _in_days(values)
    else:
        series, values = _from_lists(observations, rows)
        series.labels = _labels_of_list(series, observations, reading)
    labels = [series.labels, series.variables]
    numbers = _as_observations(values, labels)
    if numbers.ndim == 2 and numbers.shape[1] == 1:
        numbers, series.variables = numbers[:, 0], None
    if numbers.ndim == 2 and series.variables is None:
        series.variables = list(range(numbers.shape[1]))
    series.values = as_codes(numbers, labels) if discrete else numbers
    return series


def _as_observations(values: Any, labels: Labels) -> NDArray:
    if len(values) > MAX_STEPS or np.shape(values)[1:] > (MAX_VARIABLES,):
        raise InputError(
            f"observations has shape {np.shape(values)}, past the limit of {MAX_STEPS:,} steps (rows) and "
            f"{MAX_VARIABLES} variables (columns). Split it, or give several sequences as a list."
        )
    numbers = as_numbers(values, "observations", missing=True, labels=labels)
    if np.isnan(numbers).all(axis=0).any():
        raise InputError("observations has a variable with no values at all. Give at least one, or drop it.")
    return numbers


def read_columns(
    observations: Any, reading: Reading, columns: list[Any], symbols: Mapping[Any, Any]
) -> Series:
    """Read ``columns`` as floats. Those in ``symbols`` become codes of these symbols, or of their own if None."""
    if isinstance(observations, Mapping) and set(columns) <= set(observations):
        observations = as_table(observations, "observations")
    elif isinstance(observations, xr.DataArray):
        observations = observations.to_pandas()
    if is_table(observations):
        series, table = _from_table(observations, replace(reading, column=columns), several=True)
    else:
        series, table = _from_tracks(observations, columns)
        series.labels = _labels_of_list(series, observations, reading)
    table = pd.DataFrame(table).set_axis(columns, axis=1).reset_index(drop=True)
    for column, listed in symbols.items():
        found = read_sequences(table[column], listed, missing=reading.missing)
        table[column], series.column_symbols[column] = with_nan(found.codes), found.states
    series.variables = columns
    series.values = _as_observations(_in_days(table), [series.labels, columns])
    return series


def _from_tracks(observations: Any, columns: list[Any]) -> tuple[Series, pd.DataFrame]:
    """Tables that each hold one sequence, or arrays whose variables are in the order of ``columns``."""
    tracks = list(observations.values()) if isinstance(observations, Mapping) else observations
    if isinstance(tracks, list | tuple) and tracks and all(isinstance(t, pd.DataFrame) for t in tracks):
        names = list(observations if isinstance(observations, Mapping) else range(len(tracks)))
        series, _ = _from_lists(
            {name: np.empty(len(t)) for name, t in zip(names, tracks, strict=True)}, False
        )
        series.table = pd.concat(tracks, ignore_index=True)
        return series, series.table[[find_column(series.table, name, "observations") for name in columns]]
    series, values = _from_lists(observations, rows=True)
    if (table := pd.DataFrame(values)).shape[1] != len(columns):
        raise InputError(
            f"observations has {table.shape[1]} variables, but emission names {listing(columns)}. "
            "Give a table with those columns."
        )
    return series, table


def as_codes(numbers: NDArray, labels: Labels) -> NDArray:
    """Check counts, and give them as integers with -1 where missing."""
    counts = as_counts(numbers, "observations", missing=True, labels=labels)
    return np.nan_to_num(counts, nan=-1).astype(np.int64)


def _levels_as_columns(observations: Any, reading: Reading) -> tuple[Any, Reading]:
    """A Series indexed by, say, subject and time is read as a table."""
    if isinstance(observations, pd.Series) and observations.index.nlevels > 1:
        return observations.to_frame("value"), replace(reading, column="value")
    return observations, reading


def read_symbols(observations: Any, reading: Reading) -> Series:
    """Read sequences of symbols, as `markov_chain` does."""
    observations, reading = _levels_as_columns(observations, reading)
    if isinstance(observations, pd.DataFrame | xr.Dataset) or reading.names_columns:
        series, column = _from_table(observations, reading, several=False)
        if column.ndim > 1:
            raise InputError(f"column is {reading.column!r}, but a categorical emission takes one. Name one.")
        found = read_sequences(column.reset_index(drop=True), reading.symbols, missing=reading.missing)
    else:
        found = read_sequences(observations, reading.symbols, by=reading.by, missing=reading.missing)
        named = isinstance(observations, Mapping) and len(observations) == len(found.starts)
        series = Series(found.codes, found.starts, list(observations if named else range(len(found.starts))))
        series.by = "sequence" if named else None
        labels = _labels_of_list(series, observations, reading)
        series.labels = labels if len(found.starts) == 1 else None
    if len(found.codes) > MAX_STEPS:
        raise InputError(
            f"observations has {len(found.codes):,} steps, past the limit of {MAX_STEPS:,}. Split it."
        )
    series.values, series.symbols = found.codes.astype(np.int32), found.states
    return series


def match_variables(series: Series, variables: Sequence[Any] | None) -> NDArray:
    """The values of new data, with its variables in the order that a model has them."""
    if len(series.variables or ()) != len(variables or ()):
        have, want = (len(names or [0]) for names in (series.variables, variables))
        raise InputError(f"The data has {have} variables, but the model {want}. Give the same ones.")
    if variables is None or series.variables == list(range(len(variables))):
        return series.values
    return series.values[:, positions(series.variables or (), variables, "The data")]


def _labels_of_list(series: Series, observations: Any, reading: Reading) -> list[Any] | None:
    """The steps' labels for data that is not a table. Also notes a Series' index as the ``rows``."""
    if isinstance(observations, pd.Series) and len(observations) == len(series.values):
        series.rows = observations.index
    if reading.index is not None:
        series.index = pd.Index(series.per_step(reading.index, "index"))
    return _step_labels(series.rows if series.index is None else series.index)


def _in_days(values: pd.Series | pd.DataFrame) -> Any:
    """Measurements, with any columns of durations in days."""
    if values.ndim == 2:
        return values.apply(_in_days)
    return in_days(values, str(values.name), dates=False)


def _step_labels(index: Any) -> list[Any] | None:
    if index is None:
        return None
    index = pd.Index(index)
    if not index.is_unique or index.hasnans or index.nlevels > 1 or index.equals(pd.RangeIndex(len(index))):
        return None
    if index.dtype.kind == "M" and index.tz is None:
        return list(index.to_numpy())
    return [label if isinstance(label, int | float) else str(label) for label in index.tolist()]


def _from_table(source: Any, reading: Reading, several: bool) -> tuple[Series, Any]:
    table = as_table(source.to_dataframe() if isinstance(source, xr.Dataset) else source, "observations")
    rows, variables = table.index, list(table.columns)
    if levels := [name for name in rows.names if name is not None and name not in variables]:
        table = table.assign(**{str(name): rows.get_level_values(name) for name in levels})
    index = None
    if reading.index is not None and np.ndim(reading.index) == 0:
        index = find_column(table, reading.index, "observations")
    wanted = reading.column if pd.api.types.is_list_like(reading.column) else [reading.column]
    columns = [find_column(table, name, "observations") for name in wanted if name is not None]
    clock = index if reading.positions is None else find_column(table, reading.positions, "observations")
    used = [*(variables if len(variables) == 1 else columns), index, *reading.used]
    by = sequence_columns(table, reading.by, "by", used=used, times=None if clock is None else table[clock])
    if reading.column is None:
        columns = [name for name in variables if name not in (*by, index)]
        if len(columns) != 1 and not (several and columns):
            raise InputError(f"observations has the columns {listing(columns, 20)}. Name yours in column=.")
    series = Series(np.empty(len(table)), np.zeros(1, np.int64), [0], rows=rows)
    series.variables = columns if len(columns) > 1 else None
    if by:
        codes, names = sequence_codes(table, by)
        series.order, series.names = np.argsort(codes, kind="stable"), [plain_label(name) for name in names]
        series.starts = np.searchsorted(codes[series.order], np.arange(len(names)))
        table, series.by = table.iloc[series.order], by[0] if len(by) == 1 else "sequence"
    elif reading.by is None and (naming := naming_column(table, [*columns, *used])) is not None:
        series.by, series.names = (
            naming,
            [plain_label(name) for name in sequence_codes(table[:1], [naming])[1]],
        )
    series.table = table
    if reading.index is not None:
        series.index = pd.Index(series.per_step(reading.index, "index") if index is None else table[index])
        series.labels = _step_labels(series.index)
        if reading.by is not False:
            _refuse_disorder(series.index, series.starts)
    elif not by:
        series.labels = _step_labels(table.index)
    return series, table[columns if len(columns) > 1 else columns[0]]


def _refuse_disorder(index: pd.Index, starts: NDArray) -> None:
    """Refuse rows that their own times or positions show to be out of order.

    Numbers may count down, as ages do. An index that repeats, such as the month, is no clock.
    """
    try:
        dated, times = time_kind(index, "index") == "date", np.asarray(in_days(index, "index"))
    except InputError:  # labels that only look like dates
        return
    if times.dtype.kind not in "iuf":
        return
    sequence = np.searchsorted(starts, np.arange(len(times)), side="right")
    changes = np.where(np.diff(sequence) == 0, np.diff(times.astype(float)), 0)
    falls = np.flatnonzero(changes < 0)
    if not dated:
        falls = falls[np.isin(sequence[falls], sequence[1:][changes > 0])]
    if len(falls) and pd.MultiIndex.from_arrays([sequence, times]).is_unique:
        raise InputError(
            f"index goes from {index[falls[0]]} back to {index[falls[0] + 1]}, but steps are taken in the order "
            "of the rows. Sort the rows by it, or leave index= out if their order is right."
        )


def _from_lists(observations: Any, rows: bool) -> tuple[Series, Any]:
    if not pd.api.types.is_list_like(observations) or isinstance(observations, set | frozenset):
        raise InputError(
            f"observations is {observations!r}. Give a series, a list of them, a table or a file."
        )
    names, parts = [0], [observations]
    if isinstance(observations, Mapping):
        names, parts = [plain_label(name) for name in observations], list(observations.values())
    elif getattr(observations, "ndim", 1) > 2 or getattr(observations, "dtype", object) == np.dtype(object):
        items = list(observations)
        parts = [items]
        if items and pd.api.types.is_list_like(items[0]) and not (rows and np.ndim(items[0]) == 1):
            names, parts = list(range(len(items))), items
    empty = [name for name, part in zip(names, parts, strict=True) if not _length(part)]
    if empty or not parts:
        where = f"Sequence {empty[0]!r} of observations" if len(parts) > 1 else "observations"
        raise InputError(f"{where} is empty or not a series. Give each sequence at least one value.")
    variables = getattr(parts[0], "columns", None)
    if len(parts) > 1:
        parts = [_part(part, name, variables) for name, part in zip(names, parts, strict=True)]
        if len({part.shape[1:] for part in parts}) > 1:
            raise InputError("The sequences of observations differ in their variables. Give each the same.")
    values = np.concatenate(parts) if len(parts) > 1 else _part(parts[0], None, variables)
    if values.ndim > 2:
        raise InputError(f"A sequence has shape {values.shape}. Give one row a step, one column a variable.")
    starts = np.cumsum([0, *map(len, parts)])[:-1]
    series = Series(values, starts, names, variables=None if variables is None else list(variables))
    series.by = "sequence" if isinstance(observations, Mapping) else None
    return series, values


def _part(part: Any, name: Any, variables: Any) -> NDArray:
    what = "observations" if name is None else f"observations[{name!r}]"
    if isinstance(part, pd.DataFrame) and variables is not None:
        part = part.iloc[:, positions(list(part.columns), list(variables), what)]
    return as_durations(_in_days(part) if isinstance(part, pd.DataFrame) else part, what, missing=True)
