"""Reading a table of visits: who was seen, when, in which state, and with which covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.times import shown_time, time_kind
from likebayes_pm.io.tables.columns import pick_column, refuse_blanks, time_column
from likebayes_pm.io.tables.reading import numbered_table
from likebayes_pm.markov.grouping import sequence_codes, sequence_columns
from likebayes_pm.markov.sequences import plain_label, sorted_labels, state_labels

MAX_PANEL_STATES = 128
MAX_LEVELS = 64

_YES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Intervals(NamedTuple):
    """The time between each two successive visits of a subject."""

    visit: NDArray
    """The position of the later visit."""
    before: NDArray
    after: NDArray
    """The codes of the states recorded at the two visits."""
    gaps: NDArray


def intervals(values: NDArray, group: NDArray) -> Intervals:
    """From the fields of `Visits` of those names."""
    visit = np.flatnonzero(group >= 0)
    before, after = values[visit - 1], values[visit]
    return Intervals(visit, before[:, 0].astype(int), after[:, 0].astype(int), after[:, 1] - before[:, 1])


class Visits(NamedTuple):
    """The rows that have a state, sorted by subject and time."""

    values: NDArray
    """(visit, 2): the state's code and the time."""
    subjects: list[Any]
    group: NDArray
    """The row of ``patterns`` in force since the visit before, or -1 at a subject's first."""
    patterns: NDArray
    """(pattern, covariate), measured from the covariates' centres."""
    known: NDArray
    dated: bool = False
    """Whether the times were dates."""

    def describe(self, visit: int, states: Sequence[Any]) -> str:
        (before, start), (after, end) = self.values[visit - 1 : visit + 1]
        subject = self.subjects[(self.group[:visit] < 0).sum() - 1]
        start, end = (shown_time(time, self.dated) for time in (start, end))
        return (
            f"Subject {subject!r} goes from {states[int(before)]!r} at time {start} "
            f"to {states[int(after)]!r} at time {end}"
        )


@dataclass(frozen=True)
class VisitColumns:
    """How a table of visits is read.

    The first reading settles ``states``, ``levels``, ``centres`` and ``dated``, and new data is read against those.
    """

    subject: Any
    time: Any
    state: Any
    known: Any
    first_known: bool
    states: Any
    levels: Mapping[Any, list[Any] | None]
    """Each covariate's categories, or None if it is a number."""
    centres: NDArray | None = None
    dated: bool = False
    censored: Sequence[Any] = ()
    """The records that stand for several states. Their codes follow those of the states."""

    @property
    def covariates(self) -> list[str]:
        """A label for each effect: a number's name, or ``name=level`` for each category but the first."""
        labels = []
        for name, levels in self.levels.items():
            labels += [str(name)] if levels is None else [f"{name}={level}" for level in levels[1:]]
        return labels

    def encode(self, table: pd.DataFrame, name: Any) -> NDArray:
        """One covariate's columns, (row, effect)."""
        if (levels := self.levels[name]) is None:
            return time_column(table, name, "covariates")[:, None]
        column = pick_column(table, name, "covariates")
        refuse_blanks(column)
        return _codes(column, levels)[:, None] == np.arange(1, len(levels))

    def read(self, table: Any, named: Sequence[Any] = ()) -> tuple[Self, Visits]:
        """A settled copy of these columns, and the visits. ``named`` are states that the data need not show."""
        table = numbered_table(table, text=[*np.ravel(np.array(self.subject, object)), self.state])
        table = table[pick_column(table, self.state, "state").notna()]
        recorded = pick_column(table, self.state, "state")
        if recorded.empty:
            raise InputError(f"The column {recorded.name} is empty. Name the column of states in state=.")
        marks = {str(plain_label(mark)) for mark in self.censored}
        seen = [record for record in recorded.unique() if str(plain_label(record)) not in marks]
        states = state_labels(self.states, [*seen, *named])
        if both := [state for state in states if str(state) in marks]:
            raise InputError(
                f"censored has {listing(both)}, which is a state. Mark censored visits otherwise."
            )
        if len(states) > MAX_PANEL_STATES:
            raise InputError(
                f"{recorded.name} has {len(states)} states, and the limit is {MAX_PANEL_STATES}. "
                "Check state=, or group the values into classes."
            )
        times = time_column(table, self.time, "time")
        dated = time_kind(pick_column(table, self.time, "time").iloc[:1], "time") == "date"
        who, subjects = self._subjects(table, times)
        order = np.lexsort((times, who))
        table, first = table.iloc[order], np.diff(who[order], prepend=-1) != 0
        if first.all():
            raise InputError(
                "No subject has two visits with a state. Give one row a visit, and check subject=."
            )
        # A visit's covariates hold over the interval that it starts.
        starts, group = table.iloc[np.flatnonzero(~first) - 1], np.full(len(table), -1)
        settled, patterns, group[~first] = replace(self, states=states, dated=dated)._patterns(starts)
        values = np.column_stack([_codes(recorded, [*states, *self.censored]), times])[order]
        if self.first_known and (open_start := first & (values[:, 0] >= len(states))).any():
            raise InputError(
                f"Row {table.index[open_start.argmax()]} is a subject's first visit, and is censored. "
                'Remove it, or model the first states with initial="free".'
            )
        known = self._known(table) | (first & self.first_known)
        return settled, Visits(values, subjects, group, patterns, known, dated)

    def _subjects(self, table: pd.DataFrame, times: NDArray) -> tuple[NDArray, list[Any]]:
        others = [self.time, self.state, self.known, *self.levels]
        given = False if self.subject is None else self.subject
        return sequence_codes(table, sequence_columns(table, given, "subject", used=others, times=times))

    def _known(self, table: pd.DataFrame) -> NDArray:
        if self.known is None:
            return np.zeros(len(table), bool)
        refuse_blanks(column := pick_column(table, self.known, "known"))
        spelled = column.map(lambda value: str(plain_label(value)).lower())
        return np.array(list(_YES.values()))[_codes(spelled, list(_YES))]

    def _patterns(self, starts: pd.DataFrame) -> tuple[Self, NDArray, NDArray]:
        """The distinct covariate values among the visits that start an interval, and which each has."""
        if self.centres is None:
            self = replace(self, levels={name: _levels(starts, name) for name in self.levels})
        design = np.hstack([np.empty((len(starts), 0)), *(self.encode(starts, name) for name in self.levels)])
        centres = design.mean(axis=0) if self.centres is None else self.centres
        if not self.levels:
            return replace(self, centres=centres), np.empty((1, 0)), np.zeros(len(starts), int)
        patterns, which = np.unique(design, axis=0, return_inverse=True)
        return replace(self, centres=centres), patterns - centres, which

    def pattern(self, covariates: Mapping[Any, Any]) -> NDArray:
        """One row of ``patterns`` for these values; a covariate left out is at its centre."""
        row = pd.DataFrame({name: [value] for name, value in covariates.items()}, index=[1])
        parts = [
            self.encode(row, name)[0] if name in row else np.full(len(levels) - 1 if levels else 1, np.nan)
            for name, levels in self.levels.items()
        ]
        return np.nan_to_num(np.concatenate([np.empty(0), *parts]) - np.asarray(self.centres))


def _levels(table: pd.DataFrame, name: Any) -> list[Any] | None:
    column = pick_column(table, name, "covariates")
    values = column.dropna().unique()
    if len(values) < 2:
        raise InputError(f"The covariate {name} never varies, so it can have no effect. Leave it out.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(column.cat.remove_unused_categories().cat.categories)
    elif (
        column.dtype.kind in "biufmM"
        or _are_dates(values)
        or pd.to_numeric(pd.Series(values), errors="coerce").notna().mean() > 0.5
    ):
        return None  # mostly numbers: a stray word among them is an error, not a category
    else:
        levels = sorted_labels(values)
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"The covariate {name} has {len(levels)} categories. Group them into {MAX_LEVELS} or fewer."
        )
    return levels


def _are_dates(values: Any) -> bool:
    try:
        return time_kind(values, "covariates") == "date"
    except InputError:  # then they are categories, whatever they look like
        return False


def _codes(column: pd.Series, labels: Sequence[Any]) -> NDArray:
    raw, found = pd.factorize(column)
    index = {str(plain_label(label)): code for code, label in enumerate(labels)}
    codes = np.array([index.get(str(plain_label(value)), -1) for value in found], int)[raw]
    if (codes < 0).any():
        at = int(codes.argmin())
        raise InputError(
            f"Row {column.index[at]} of the table has {column.name} {listing([column.iloc[at]])}. "
            f"Use one of {listing(labels, 20)}."
        )
    return codes
