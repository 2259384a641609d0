"""The sampling dates of tips, each as the earliest and the latest decimal year that it allows."""

import calendar
import datetime
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.tables.columns import text_label
from likebayes_pm.io.tables.reading import read_table

CALENDAR_YEARS = (1500, 2200)
"""Whole numbers are years only if all the dates lie here. Otherwise they count days or generations."""

_NUMBER = r"[-+]?\d+(?:[.,]\d*)?"
_ISO = re.compile(
    r"(\d{4})[-/](\d\d?|XX)(?:[-/](\d\d?|XX)(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[-+][\d:]+)?)?)?", re.IGNORECASE
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_GENBANK = re.compile(rf"(?:(\d\d?)[- ])?({'|'.join(_MONTHS)})[- ](\d{{4}})", re.IGNORECASE)
_RANGE = re.compile(r"\[?\s*([^\s:/\[]+)\s*[:/]\s*([^\s:/\]]+)\s*\]?")
_ENDS_A_NAME = re.compile(r"(?<![\d.])(?<!\d[-/])(\d{4}(?:(?:-(?:\d\d?|XX)){1,2}|\.\d+)?)$", re.IGNORECASE)
_FIRST_SPELT_DATE = 1800_01_01
_PERIODS = ("day", "month", "year")
_FORMS = "Write it as 2009.37, 2009-05-16, 2009-05 or 2009, or give a range such as [2009.2:2009.8]."


def tip_dates(dates: Any, taxa: Sequence[str]) -> NDArray:
    """The earliest and latest date of each taxon, as taxon by 2. ``dates`` is as for `dated_phylogeny`."""
    entries, periods = _entries(dates, taxa)
    if missing := [taxon for taxon in taxa if _is_blank(entries.get(taxon))]:
        raise InputError(
            f"dates has no date for {listing(missing)}. Names must match exactly. Give each a date or a range "
            "such as [1990:2010], or leave these taxa out with tree.select and alignment.select."
        )
    ranges = np.array([date_range(entries[taxon], f"The date of {taxon!r}") for taxon in taxa])
    if ranges.min() < CALENDAR_YEARS[0] or ranges.max() > CALENDAR_YEARS[1]:
        ranges = np.array([date_range(entries[taxon], taxon, whole_years=False) for taxon in taxa])
    on_calendar = [taxon for taxon in taxa if _year_month_day(str(entries[taxon]))]
    if on_calendar and ranges.max() > CALENDAR_YEARS[1]:
        late, other = taxa[int(ranges[:, 1].argmax())], on_calendar[0]
        raise InputError(
            f"The date of {late!r} is {entries[late]!r}, which is no calendar date like the {entries[other]!r} "
            f"of {other!r}. {_FORMS}"
        )
    if ranges.min() >= _FIRST_SPELT_DATE:
        raise InputError(f"The date of {taxa[0]!r} is {entries[taxa[0]]!r}, which may spell a date. {_FORMS}")
    for row, taxon in enumerate(taxa):
        period = "day" if _is_blank(periods.get(taxon)) else str(periods[taxon]).strip().lower()
        if period not in _PERIODS:
            raise InputError(f"known_to is {period!r} for {taxon!r}. Give one of {listing(_PERIODS)}.")
        if period != "day" and ranges[row, 0] == ranges[row, 1]:
            day = calendar_day(ranges[row, 0] + 0.25 / 365)  # a rounded first of the month stays in its month
            ranges[row] = _period(day.year, day.month if period == "month" else None, None)
    return ranges


def date_range(entry: Any, what: str, whole_years: bool = True) -> tuple[float, float]:
    """The earliest and latest decimal year that one entry allows. A day stands for its noon."""
    if isinstance(entry, np.datetime64 | pd.Period | datetime.date):
        entry = str(entry)
    if isinstance(entry, str):
        text = entry.strip()
        if parts := _year_month_day(text):
            try:
                return _period(*parts)
            except ValueError:
                raise InputError(f"{what} is {entry!r}. There is no such date; correct it.") from None
        if re.fullmatch(_NUMBER, text):
            entry = int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))
        elif ends := _RANGE.fullmatch(text):
            entry = ends.groups()
    if isinstance(entry, Real) and not isinstance(entry, bool) and np.isfinite(float(entry)):
        return float(entry), float(entry) + (1 if whole_years and isinstance(entry, Integral) else 0)
    if isinstance(entry, tuple | list | np.ndarray) and len(entry) == 2:
        first, last = (date_range(end, what, whole_years) for end in entry)
        if first[0] > last[1]:
            raise InputError(f"{what} runs from {entry[0]} back to {entry[1]}. Put the earlier date first.")
        return first[0], last[1]
    raise InputError(f"{what} is {entry!r}. {_FORMS}")


def sampling_span(ranges: NDArray) -> tuple[float, float]:
    """From the start of the range that ends first to the end of the range that starts last, which is age 0.

    A vague date, such as a bare year among days, may reach beyond this span but does not widen it.
    """
    first = min(ranges, key=lambda dates: (dates[1], -dates[0]))
    last = max(ranges, key=lambda dates: (dates[0], -dates[1]))
    return float(first[0]), float(last[1])


def typical_dates(ranges: NDArray) -> NDArray:
    """The middle of that part of each range which lies in the sampling span."""
    return ranges.clip(*sampling_span(ranges)).mean(axis=1)


def dates_differ(ranges: NDArray) -> bool:
    """Whether some tip was certainly sampled before another."""
    first_end, last_start = ranges[:, 1].min(), ranges[:, 0].max()
    if first_end != last_start:
        return bool(first_end < last_start)
    # Ranges that only touch differ, but two exact dates that touch are the same.
    return bool(ranges[ranges[:, 1] == first_end].min() < ranges[ranges[:, 0] == last_start].max())


def calendar_day(decimal_year: float) -> datetime.date:
    year = int(decimal_year)
    days = int((decimal_year - year) * (365 + calendar.isleap(year)))
    return datetime.date(year, 1, 1) + datetime.timedelta(days)


def _year_month_day(text: str) -> tuple[int, int | None, int | None] | None:
    """The parts of an ISO date, or of one as GenBank writes it: 16-May-2009. None for any other text."""
    if iso := _ISO.fullmatch(text.strip()):
        month, day = (int(part) if part and part.isdigit() else None for part in iso.groups()[1:])
        return int(iso[1]), month, day
    if genbank := _GENBANK.fullmatch(text.strip()):
        return int(genbank[3]), _MONTHS.index(genbank[2].lower()) + 1, int(genbank[1]) if genbank[1] else None
    return None


def _period(year: int, month: int | None, day: int | None) -> tuple[float, float]:
    if month is None:
        return year, year + 1
    before = datetime.date(year, month, 1 if day is None else day).timetuple().tm_yday - 1
    start, end = (0, calendar.monthrange(year, month)[1]) if day is None else (0.5, 0.5)
    days = 365 + calendar.isleap(year)
    return year + (before + start) / days, year + (before + end) / days


def _is_blank(entry: Any) -> bool:
    return not isinstance(entry, tuple | list | np.ndarray) and bool(pd.isna(entry))


def _entries(dates: Any, taxa: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each taxon's date as it was given, and what a table says that it is known to."""
    if isinstance(dates, str) and dates == "names":
        return {taxon: _date_in_name(taxon) for taxon in taxa}, {}
    if callable(dates):
        return {taxon: dates(taxon) for taxon in taxa}, {}
    if isinstance(dates, str | os.PathLike):
        table = read_table(dates, text=True)
        if not set(map(str, table.columns)).isdisjoint(taxa):  # the first row is no header
            table = read_table(dates, text=True, header=False)
        dates = table
    if isinstance(dates, pd.DataFrame):
        return _table_entries(dates, taxa)
    if isinstance(dates, Mapping | pd.Series):
        return _by_taxon(dates.items(), taxa), {}
    raise InputError(
        f"dates is a {type(dates).__name__}. Give a table or its path, a mapping from taxa to dates, or "
        '"names" to read them off the ends of the taxon names.'
    )


def _by_taxon(pairs: Any, taxa: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    wanted = set(taxa)
    for name, entry in pairs:
        taxon = text_label(name)
        if taxon in wanted and str(found.setdefault(taxon, entry)) != str(entry):
            raise InputError(f"dates gives {taxon!r} both {found[taxon]!r} and {entry!r}. Keep one.")
    return found


def _table_entries(table: pd.DataFrame, taxa: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The column that holds the taxa names the rows. Of the others, the dates are the one that says so."""
    candidates = [(None, table.index), *table.items()]
    key, names = max(candidates, key=lambda pair: len(set(map(text_label, pair[1])) & set(taxa)))
    others = {re.sub(r"[\W_]", "", str(label)).lower(): label for label in table.columns if label != key}
    known_to = others.pop("knownto", None)
    dated = [label for plain, label in others.items() if "date" in plain or plain in ("year", "month", "day")]
    chosen = [others["date"]] if "date" in others else dated or list(others.values())
    if len(chosen) != 1:
        raise InputError(
            f'The table of dates has the columns {listing(table.columns)}. Name the one with the dates "date".'
        )
    if re.search(r"\bages?\b|height|\bago\b|\bbp\b", str(chosen[0]).lower().replace("_", " ")):
        raise InputError(
            f"The column {chosen[0]!r} seems to hold ages, but dates must rise towards the present. Put a minus "
            'sign before each age, and name the column "date".'
        )
    periods = {} if known_to is None else _by_taxon(zip(names, table[known_to], strict=True), taxa)
    return _by_taxon(zip(names, table[chosen[0]], strict=True), taxa), periods


def _date_in_name(taxon: str) -> str:
    found = _ENDS_A_NAME.search(taxon) or re.search(r"[_|/@ ](\d{4}(?:\.\d+|(?:-\d\d){1,2})?)$", taxon)
    if found is None or not CALENDAR_YEARS[0] <= int(found[1][:4]) <= CALENDAR_YEARS[1]:
        raise InputError(
            f"The name {taxon!r} does not end in a date such as 2009, 2009.37 or 2009-05-16. Give dates= a table, "
            "or a function from a name to its date."
        )
    return found[1]
