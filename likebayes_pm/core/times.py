"""Dates and durations as numbers of days. Plain numbers stay in whatever unit the user chose."""

import datetime
import re
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import Labels, as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError

type TimeKind = Literal["number", "duration", "date"]

_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = datetime.timedelta(days=1)
_DAYS_IN_LONG_UNIT = {"Y": 365.2425, "M": 365.2425 / 12, "W": 7.0, "D": 1.0}  # Gregorian means, as in NumPy
_SHORT_UNITS_IN_DAY = {"h": 24.0, "m": 1440.0, "s": 86400.0} | {
    unit: 86400.0 * 1000**power for power, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"], start=1)
}
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}

_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)([T ].+)?)?")
_YEAR_LAST = re.compile(r"\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{2,4}([T ].+)?")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_MONTH_NAMED = re.compile(rf"(\d\d?[- ]?{_MONTH}[- ]?|{_MONTH} \d\d?,? )\d{{4}}", re.IGNORECASE)
_CLOCK = r"\d+:\d\d:\d\d(\.\d+)?"
_LONG_DURATION = re.compile(r"(-?\d+(?:\.\d+)?) ?(week|month|year)s?")
_DURATION = re.compile(
    rf"-?\d+(\.\d+)? ?(days?|hours?|minutes?|seconds?)|-?\d+ days?,? \+?{_CLOCK}|{_CLOCK}"  # as Python prints
    r"|P(?=.*\d)(\d+W)?(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"  # ISO 8601
)


def as_times(values: Any, what: str, *, missing: bool = False, labels: Labels | None = None) -> NDArray:
    """`as_numbers` for points in time: dates become days since 1970-01-01 UTC, and durations days."""
    times = as_numbers(in_days(values, what, labels=labels), what, missing=missing, labels=labels)
    if _spell_dates(times):
        raise InputError(
            f"{what} holds numbers such as {np.nanmin(times):.0f}, which all spell dates. Write them as in "
            "2024-02-01, or convert them with pandas.to_datetime(..., format='%Y%m%d'). If they are plain "
            "numbers, subtract the least from each."
        )
    return times


def as_durations(values: Any, what: str, *, missing: bool = False, labels: Labels | None = None) -> NDArray:
    """`as_numbers` for lengths of time: durations become days, and dates are refused."""
    days = in_days(values, what, dates=False, labels=labels)
    return as_numbers(days, what, missing=missing, labels=labels)


def in_days(values: Any, what: str, *, dates: bool = True, labels: Labels | None = None) -> Any:
    """Dates or durations as floats, with NaN where missing; a Series keeps its index.

    Anything else is returned as it came, for the caller's own checks.
    """
    kind, days = _convert(values, what, labels)
    if kind == "number":
        return values
    if kind == "date" and not dates:
        raise InputError(
            f"{what} holds dates, where lengths of time are needed. Subtract the date on which each began, "
            "as in end - start or dates.diff()."
        )
    return pd.Series(days, values.index, name=values.name) if isinstance(values, pd.Series) else days


def time_kind(values: Any, what: str) -> TimeKind:
    """Whether ``values`` are dates, durations or neither, to check that two arguments share a clock."""
    return _convert(values, what, None)[0]


def as_dates(days: Any) -> NDArray:
    """The dates that `as_times` turned into ``days``, in UTC and to the millisecond."""
    return np.round(np.asarray(days, dtype=float) * _SHORT_UNITS_IN_DAY["ms"]).astype("datetime64[ms]")


def shown_time(days: float, dated: bool) -> str:
    """One time for a message: as a date if the user gave dates."""
    return str(np.datetime_as_string(as_dates(days), "auto")) if dated else f"{days:g}"


def _spell_dates(numbers: NDArray) -> bool:
    """Whether several numbers all read as year, month and day, as 20240201 does."""
    known = numbers[~np.isnan(numbers)]
    if len(known) < 2 or known.min() < 1800_01_01 or known.max() > 2100_12_31:
        return False
    return bool(np.isin(known // 100 % 100, range(1, 13)).all() and np.isin(known % 100, range(1, 32)).all())


def _convert(values: Any, what: str, labels: Labels | None) -> tuple[TimeKind, Any]:
    if isinstance(getattr(values, "dtype", None), pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_convert(None)
    try:
        entries = np.asarray(values)
    except (TypeError, ValueError):
        return "number", None
    kind: TimeKind
    if entries.dtype.kind in "mM":
        kind, days = "date" if entries.dtype.kind == "M" else "duration", _numpy_days(entries, what)
    elif entries.dtype.kind in "OUT" and pd.api.types.infer_dtype(entries.ravel()) not in _NUMERIC_OBJECTS:
        kind, days = _convert_entries(np.asarray(values, dtype=object), what, labels)
    else:
        return "number", None
    if kind != "number" and isinstance(values, np.ma.MaskedArray):
        days = np.where(np.ma.getmaskarray(values), np.nan, days)
    return kind, days


def _numpy_days(times: NDArray, what: str) -> NDArray:
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in _DAYS_IN_LONG_UNIT:
        times = times.astype("datetime64[D]")  # a month or a year stands for its first day
    unit, multiple = np.datetime_data(times.dtype)
    ticks = np.where(np.isnat(times), np.nan, times.astype(np.int64) * float(multiple))
    if unit in _DAYS_IN_LONG_UNIT:
        return ticks * _DAYS_IN_LONG_UNIT[unit]
    if unit in _SHORT_UNITS_IN_DAY:
        return ticks / _SHORT_UNITS_IN_DAY[unit]
    if not np.isnat(times).all():
        raise InputError(f"{what} holds durations without a unit. Give them one, as in timedelta64[D].")
    return ticks


def _convert_entries(entries: NDArray, what: str, labels: Labels | None) -> tuple[TimeKind, NDArray]:
    """Python objects and text, which must all be of one form."""
    forms, days = np.full(entries.shape, "missing", dtype=object), np.full(entries.shape, np.nan)
    present = ~np.asarray(pd.isna(entries))
    if present.any():
        forms[present], days[present] = zip(*(_read(entry, what) for entry in entries[present]), strict=True)

    def refuse(bad: Any, rule: str) -> None:
        refuse_entries(bad, entries, what, rule, labels)

    refuse(
        forms == "year last",
        "Dates written so can be read in more than one order. Write them year first, as in 2024-02-01, "
        "or convert them with pandas.to_datetime(..., format=...).",
    )
    refuse(forms == "impossible", "There is no such date or duration; correct that entry.")
    found = set(forms.flat)
    if found & {"date", "zoned date"}:
        refuse(np.isin(forms, ["duration", "other"]), "Other entries are dates. Give a date there too.")
        if "zoned date" in found:
            refuse(forms == "date", "Other dates have a time zone. Give one for all of them, or for none.")
        return "date", days
    if "duration" in found:
        refuse(forms == "other", "Other entries are durations. Give a duration there too, such as '3 days'.")
        return "duration", days
    return "number", days


def _read(entry: Any, what: str) -> tuple[str, float]:
    """The form of one entry, and its value in days."""
    if isinstance(entry, str):
        text = entry.strip()
        if text in {"", "NaT"}:
            return "missing", np.nan
        if _YEAR_LAST.fullmatch(text) and not _MONTH_NAMED.fullmatch(text):
            return "year last", np.nan
        try:
            entry = _parse(text)
        except (ValueError, OverflowError):
            return "impossible", np.nan
    if isinstance(entry, pd.Period):
        entry = entry.start_time
    if isinstance(entry, pd.Timedelta):
        entry = entry.to_timedelta64()
    if isinstance(entry, np.datetime64 | np.timedelta64):
        form = "date" if isinstance(entry, np.datetime64) else "duration"
        return form, float(_numpy_days(np.asarray(entry), what))
    if isinstance(entry, datetime.timedelta):
        return "duration", entry / _DAY
    if isinstance(entry, datetime.datetime):
        if entry.utcoffset() is None:
            return "date", (entry - _EPOCH) / _DAY
        return "zoned date", (entry - _EPOCH.replace(tzinfo=datetime.UTC)) / _DAY
    if isinstance(entry, datetime.date):
        return "date", (entry - _EPOCH.date()) / _DAY
    return "other", np.nan


def _parse(text: str) -> Any:
    """The date or duration that ``text`` spells, or else the text."""
    if date := _YEAR_FIRST.fullmatch(text):
        year, month, day, clock = date.groups()
        clock = (clock or "").replace(" UTC", "Z")
        return datetime.datetime.fromisoformat(f"{year}-{month:0>2}-{day or 1:0>2}{clock}")
    if _MONTH_NAMED.fullmatch(text):
        return pd.Timestamp(text)
    if long := _LONG_DURATION.fullmatch(text):
        return float(long[1]) * _DAYS_IN_LONG_UNIT[long[2][0].upper()] * _DAY
    return pd.Timedelta(text) if _DURATION.fullmatch(text) else text
