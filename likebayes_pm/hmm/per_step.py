"""The values that accompany each step: exposure, trials, positions, covariates and known states."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts, as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import positions
from likebayes_pm.core.times import in_days
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.by_column import ColumnEmissions
from likebayes_pm.hmm.series import Series
from likebayes_pm.markov.sequences import plain_label


def read_per_step(
    series: Series, given: Mapping[str, Any], emission: Emission | None = None
) -> dict[str, NDArray]:
    """Check one number a step for each name in ``given``, by the rule that the name implies."""
    if not given:
        return {}
    found = {}
    columns = np.nan_to_num(series.numbers(), nan=-1).reshape(len(series.values), -1)
    for name, values in given.items():
        concerned = (
            [name in part.known for part in emission.families]
            if isinstance(emission, ColumnEmissions)
            else slice(None)
        )
        observed = columns[:, concerned].max(axis=1, initial=-1)
        values = series.per_step(values, name)
        values = values if name == "trials" else in_days(values, name, dates=name != "exposure")
        numbers = as_numbers(values, name, missing=name in ("exposure", "trials"))
        if numbers.ndim != 1:
            raise InputError(f"{name} has shape {numbers.shape}. Give one number a step.")
        if name in ("exposure", "trials"):
            numbers = as_numbers(np.where(np.isnan(numbers) & (observed < 0), 1, numbers), name)
        if name == "trials":
            refuse_entries(as_counts(numbers, name) < observed, numbers, name, "That is less than the count.")
        elif name == "exposure":
            bad = (numbers < 0) | ((numbers == 0) & (observed > 0))
            refuse_entries(bad, numbers, name, "An exposure must be above 0, or 0 with a count of 0.")
        elif name == "positions":
            falls = np.diff(numbers, prepend=0) < 0
            falls[series.starts] = False
            refuse_entries(falls, numbers, name, "Positions cannot fall within a sequence. Sort the rows.")
        found[name] = numbers
    return found


def read_covariates(
    series: Series, given: Any, expected: Sequence[Any] | None = None
) -> tuple[NDArray, list[Any]]:
    """A (step, covariate) matrix and its labels; in the order of ``expected`` for a model that has some."""
    values = series.per_step(given, "covariates")
    if isinstance(values, pd.Series) and values.name is not None:
        values = values.to_frame()
    names = list(values.columns) if isinstance(values, pd.DataFrame) else None
    if names is None:
        values = in_days(values, "covariates")
    else:
        values = values.apply(lambda column: in_days(column, str(column.name)))
    matrix = as_numbers(values, "covariates", labels=[None, names]).reshape(len(series.values), -1)
    if expected is None:
        return matrix, names or list(range(matrix.shape[1]))
    if names is None and matrix.shape[1] == len(expected):
        return matrix, list(expected)
    return matrix[:, positions(names or range(matrix.shape[1]), expected, "covariates")], list(expected)


def numeric_index(series: Series) -> NDArray | None:
    """The numbers or dates of ``index=``, as floats. They may repeat, as when they restart in each sequence."""
    if series.index is None:
        return None
    try:
        times = np.asarray(in_days(series.index, "index"))
    except InputError:  # labels that only look like dates
        return None
    return as_numbers(times, "index", missing=True) if times.dtype.kind in "iuf" else None


def read_path(series: Series, given: Any, states: Sequence[Any]) -> NDArray:
    """The known state of each step, as its position among ``states``."""
    if isinstance(given, str) and series.table is None:
        given = list(given)
    elif isinstance(given, list | tuple) and len(given) == len(series.starts) < len(series.values):
        given = [list(part) if isinstance(part, str) else part for part in given]
    values = np.asarray(series.per_step(given, "path"), dtype=object)
    codes, found = pd.factorize(values)
    index = {str(state): code for code, state in enumerate(states)}
    path = np.array([*(index.get(str(plain_label(label)), -1) for label in found), -1], np.int32)[codes]
    refuse_entries(path < 0, values, "path", f"Give one of the states {listing(states, 20)} at every step.")
    return path
