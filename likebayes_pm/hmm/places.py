"""The user's own names for the sequences and places for the steps, which a model keeps beside its data."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.times import as_dates, in_days, time_kind
from likebayes_pm.hmm.series import Series

_TAKEN = ("step", "state", "sequence", "draw", "probability", "support")  # coordinates of a decoding
_SAME_SPACING = 1e-6  # relative


def note_origin(variable: Variable, given: Any) -> None:
    """Record the name and type of the column that a ``pm.Data`` of floats was read from."""
    column = pd.Index(given)
    dated = column.dtype.kind not in "iuf" and time_kind(column, "positions") == "date"
    variable.tag.index = pd.DatetimeIndex([], name=column.name) if dated else column[:0]


def as_given(variable: Variable | None, steps: int) -> NDArray | None:
    """The values of such data as whole numbers or dates if they were so; None if these steps have none."""
    if variable is None:
        return None
    [values], kind = current_values([variable]), variable.tag.index.dtype.kind
    if len(values) != steps or np.isnan(values).all():
        return None
    if kind == "M":
        return np.asarray(as_dates(values))
    return values.astype(np.int64) if kind in "iu" and (values % 1 == 0).all() else values


def heading(name: Any, otherwise: str) -> str:
    """A column's name, unless it has none or that would clash with one of ours."""
    return otherwise if name is None or name in _TAKEN else str(name)


def read_ends(series: Series, given: Any, begins: NDArray | None) -> tuple[Any, NDArray] | None:
    """Where each step ends, as given and as floats. By default that is a table's column "end", if it can be so."""
    if given is None:
        columns = [] if series.table is None or begins is None else list(series.table.columns)
        try:
            return read_ends(series, "end", begins) if "end" in (str(c).casefold() for c in columns) else None
        except InputError:  # the column is about something else
            return None
    if begins is None:
        raise InputError(
            "end= needs to know where each step begins. Give numbers or dates as index= or positions=."
        )
    column = series.per_step(given, "end")
    ends = as_numbers(in_days(column, "end"), "end")
    refuse_entries(ends < begins, ends, "end", "A step cannot end before it begins.")
    return column, ends


def implied_ends(begins: NDArray, starts: NDArray) -> NDArray:
    """Where steps end if the user did not say.

    If most are the shortest distance apart, they are bins of that width. Otherwise each is a point, which covers
    one base if it is a whole number.
    """
    if begins.dtype.kind not in "iufM":
        return begins
    gaps = np.delete(np.diff(begins), starts[1:] - 1)
    sizes = abs(gaps.astype(float))
    if (sizes > 0).any():
        shortest = np.where(sizes > 0, sizes, np.inf).argmin()
        if np.mean(abs(sizes / sizes[shortest] - 1) < _SAME_SPACING) > 0.5:
            return begins + gaps[shortest]
    return begins + 1 if begins.dtype.kind in "iu" else begins
