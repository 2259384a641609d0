"""Totals and summaries at the edges of a table, which are not data.

A row or column is a margin only if its label says so and its numbers follow from the others'. Where one of the
two holds and the other leaves a doubt, the table is refused.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError

_TOTAL = (
    r"(grand|row|col|column|overall)? ?(totals?|sums?)"
    r"|totale|totaal|gesamt|insgesamt|summe|итого|всего|合計|合计|总计"
)
_UNMISTAKABLE_LABEL = re.compile(rf"{_TOTAL}|means?|median|stdev|std dev|standard (deviation|error)|variance")
_TOTAL_WITHIN_LABEL = re.compile(r"\b(sub ?)?(totals?|sums?)\b")
_OTHER_SUMS = (
    rf".*{_TOTAL_WITHIN_LABEL.pattern}.*|all|overall|pooled|combined|margins?|tot|somme|suma|soma|σ|∑"
)


def _count(values: NDArray, axis: int) -> NDArray:
    return np.count_nonzero(~np.isnan(values), axis=axis)


def _standard_error(values: NDArray, axis: int) -> NDArray:
    return np.nanstd(values, axis=axis, ddof=1) / np.sqrt(_count(values, axis))


def _variation(values: NDArray, axis: int, scale: float = 1) -> NDArray:
    return scale * np.nanstd(values, axis=axis, ddof=1) / np.nanmean(values, axis=axis)


# What a row may hold, by its label.
_STATISTICS: dict[str, list[Any]] = {
    rf"{_TOTAL}|{_OTHER_SUMS}": [np.nansum],
    r"n|count": [np.nansum, _count],
    r"means?|average|avg": [np.nanmean],
    r"median|50%": [np.nanmedian],
    r"s ?d|std|stdev|std dev|standard deviation": [partial(np.nanstd, ddof=1), np.nanstd],
    r"var|variance": [partial(np.nanvar, ddof=1), np.nanvar],
    r"s ?e|sem|std err(or)?|standard error": [_standard_error],
    r"%? ?cv ?%?": [_variation, partial(_variation, scale=100)],
    r"min|minimum": [np.nanmin],
    r"max|maximum": [np.nanmax],
    r"25%|q1": [partial(np.nanquantile, q=0.25)],
    r"75%|q3": [partial(np.nanquantile, q=0.75)],
}
_ANY_LABEL = re.compile("|".join(_STATISTICS))
_ROUNDING_OF_PARTS = 1e-3
_MIN_SUMS, _MIN_STATISTICS = 2, 3  # that must agree, under a label that data could have too
_ROWS_AT_EACH_END = 1000  # of a long table, among which margins are sought
_LOG_ODDS_AGAINST_CHANCE = np.log(1e4)


def _normalised(label: Any) -> str:
    return " ".join(re.sub(r"[_.:()*]", " ", label).casefold().split()) if isinstance(label, str) else ""


def may_be_margin(label: Any) -> bool:
    return bool(_ANY_LABEL.fullmatch(_normalised(label)))


def margin_rows(
    labels: Mapping[int, Any],
    values: NDArray,
    columns: Sequence[Any],
    place: Callable[[int], str],
    *,
    any_table: bool = False,
) -> list[int]:
    """Which rows of ``values`` are margins, among those with ``labels`` that `may_be_margin`.

    ``place`` names a row for a message. With ``any_table``, the rows need not be samples or categories.
    """
    names = {row: _normalised(label) for row, label in sorted(labels.items())}
    subtotals, repeats = _subtotals(names, values), Counter(names.values())
    candidates = [row for row in names if row not in subtotals and repeats[names[row]] == 1]
    while candidates:
        data = np.delete(np.arange(len(values)), candidates + subtotals)
        parts = values[data]
        if len(parts) < (1 if values.shape[1] > 1 else 2):
            return []
        errors = {row: _disagreement(names[row], values[row], parts) for row in candidates}
        sure = [row for row in candidates if _UNMISTAKABLE_LABEL.fullmatch(names[row]) and not errors[row]]
        doubtful = [
            row
            for row in candidates
            if not _must_agree(names[row], values[row], parts, any_table)
            and (errors[row] or not _is_proven(names[row], values[row], beside_margin=bool(sure)))
        ]
        if not doubtful:
            for row, error in errors.items():
                if error:
                    column, expected = error
                    within = "" if columns[column] is None else f" of {columns[column]!r}"
                    raise InputError(
                        f"{place(row)} gives {values[row, column]:.10g} as the {names[row]}{within}, but the "
                        f"others give {expected:.10g}. Correct them, or delete or rename it."
                    )
            break
        row = doubtful[0]  # data comes before summaries, and the rest may add up once it is counted in
        agrees = not errors[row] and np.nan_to_num(values[row]).any() and _is_sum_or_mean(names[row])
        follows_margin = values.shape[1] > 1 and any(data[-1] < other < row for other in sure)
        if row > data[-1] and (agrees or follows_margin):
            raise InputError(
                f"{place(row)} is labelled {labels[row]!r}, and may be a summary of the others or data. "
                "Delete it if it is a summary, or else rename it."
            )
        candidates.remove(row)
    return sorted(candidates + subtotals)


def _must_agree(name: str, cells: NDArray, parts: NDArray, any_table: bool) -> bool:
    """Whether a row so labelled cannot be data. A table of parameters may have a mean, and a list of counts a
    category "total", as after none and partial."""
    if re.fullmatch(_TOTAL, name):
        return any_table or len(cells) > 1 or not (cells < parts).any()
    return name == "mean" and not any_table


def _is_sum_or_mean(name: str) -> bool:
    return _statistics(name) in ([np.nansum], [np.nanmean])


def _statistics(name: str) -> list[Callable]:
    return next(found for pattern, found in _STATISTICS.items() if re.fullmatch(pattern, name))


def _is_proven(name: str, cells: NDArray, beside_margin: bool) -> bool:
    """Whether agreement is beyond chance, for a label that data could have too, such as All, SD or Max."""
    agreeing = int(np.count_nonzero(np.nan_to_num(cells)))
    if beside_margin or _TOTAL_WITHIN_LABEL.search(name):
        return agreeing > 0
    return agreeing >= (_MIN_SUMS if np.nansum in _statistics(name) else _MIN_STATISTICS)


def _disagreement(name: str, cells: NDArray, parts: NDArray) -> tuple[int, float] | None:
    """A column in which ``cells`` are not the statistic that their label names, and its true value there."""
    errors = []
    for statistic in _statistics(name):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column without numbers
            expected = statistic(parts, axis=0)
        if statistic is np.nansum:
            whole = (np.nan_to_num(parts) % 1 == 0).all(axis=0)
            slack = np.where(whole, 0, _ROUNDING_OF_PARTS * np.nansum(np.abs(parts), axis=0))
        else:
            slack = _last_digit(cells) / 2 + _ROUNDING_OF_PARTS * np.abs(expected)
        wrong = np.flatnonzero(np.abs(cells - expected) > slack)
        if not len(wrong):
            return None
        errors.append((int(wrong[0]), float(expected[wrong[0]])))
    return errors[0]


def _last_digit(cells: NDArray) -> NDArray:
    """The place value to which each number may have been rounded."""
    unit = np.zeros(len(cells))
    for digits in range(8, -1, -1):
        unit[np.round(cells, digits) == cells] = 10.0**-digits
    return unit


def _subtotals(names: Mapping[int, str], values: NDArray) -> list[int]:
    """The rows that each total those since the last such row, if there are several."""
    found, start = [], 0
    for row, name in names.items():
        if (
            _TOTAL_WITHIN_LABEL.search(name)
            and row > start
            and not _disagreement("total", values[row], values[start:row])
        ):
            found.append(row)
            start = row + 1
    return found if len(found) > 1 else []


def _margin_labels(labels: Any) -> dict[int, Any]:
    """The positions and labels that may be those of margins."""
    if labels.dtype.kind in "biufmM":
        return {}
    places = np.arange(len(labels))
    places = places[(places < _ROWS_AT_EACH_END) | (places >= len(labels) - _ROWS_AT_EACH_END)]
    outer = (
        label[0] if isinstance(label, tuple) else label for label in np.asarray(labels.take(places), object)
    )
    return {int(place): label for place, label in zip(places, outer, strict=True) if may_be_margin(label)}


def row_labels(table: pd.DataFrame) -> dict[int, Any]:
    """The rows that may be margins, by their index or by a first or second column of names or groups."""
    labels = _margin_labels(table.index)
    for column in range(min(table.shape[1] - 1, 2)):
        labels = _margin_labels(table.iloc[:, column]) | labels
    return labels


def _numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that hold nothing but numbers and gaps, as floats."""
    found = {}
    for name, column in table.items():
        numbers = pd.to_numeric(column, errors="coerce") if column.dtype == object else column
        if numbers.dtype.kind in "iuf" and numbers.count() == column.count() > 0:
            found[name] = numbers.to_numpy(float, na_value=np.nan)
    return pd.DataFrame(found)


def _refuse_blank_total(table: pd.DataFrame, what: str) -> None:
    """Refuse a last row that alone has no name and adds up the others, as a spreadsheet's AutoSum leaves it."""
    if len(table) < 3:
        return
    for names, rest in ((table.index.to_flat_index(), table), (table.iloc[:, 0].array, table.iloc[:, 1:])):
        if not _is_blank(names[-1]) or any(map(_is_blank, names[:-1])):
            continue
        values = _numbers(rest).to_numpy(float)
        exceeds_parts = values.size and (values[-1] > np.nan_to_num(values[:-1])).all(axis=0).any()
        if exceeds_parts and not _disagreement("total", values[-1], values[:-1]):
            raise InputError(
                f"The last row of {what} has no name, and is the sum of the others. If it is their total, "
                "delete it or name it Total; if it is data, give it a name."
            )


def _is_blank(name: Any) -> bool:
    return name == "" if isinstance(name, str) else pd.isna(name) is True


def without_margin_rows(table: Any, what: str) -> Any:
    """A DataFrame, Series or mapping of numbers without its totals and summaries; anything else as it is."""
    if isinstance(table, Mapping):
        if not any(map(may_be_margin, table)):
            return table
        keys = pd.Index(list(table), dtype=object, tupleize_cols=False)
        return {
            key: table[key] for key in without_margin_rows(pd.Series(list(table.values()), keys), what).index
        }
    if not isinstance(table, pd.DataFrame | pd.Series) or table.empty:
        return table
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    _refuse_blank_total(frame, what)
    labels = row_labels(frame)
    if not labels or (numbers := _numbers(frame)).empty:
        return table
    columns = [None] if isinstance(table, pd.Series) else list(numbers)
    rows = margin_rows(labels, numbers.to_numpy(), columns, lambda row: f"{what}[{labels[row]!r}]")
    if not rows:
        return table
    kept = table.iloc[np.delete(np.arange(len(table)), rows)].infer_objects()
    kept = kept.set_axis(kept.index.infer_objects())
    return kept.reset_index(drop=True) if table.index.equals(pd.RangeIndex(len(table))) else kept


def without_margin_columns(table: pd.DataFrame, what: str) -> pd.DataFrame:
    """A table of counts without the columns that total or summarise its other numeric ones."""
    if not _margin_labels(table.columns):
        return table
    numbers = _numbers(table)
    labels = _margin_labels(numbers.columns)
    rows = [None] if len(table) == 1 else table.index.tolist()
    found = margin_rows(labels, numbers.to_numpy().T, rows, lambda j: f"The column {labels[j]!r} of {what}")
    return table.drop(columns=numbers.columns[found])


def refuse_unnamed_total(counts: NDArray, labels: Sequence[Any], kind: str, what: str) -> None:
    """Refuse a row of ``counts`` that adds up the others, or those on one side of it, too often for chance."""
    if len(counts) < 3 or counts.shape[1] < 2:
        return
    before = counts.cumsum(axis=0) - counts
    after = counts.sum(axis=0) - counts - before
    rows = np.arange(len(counts))
    for which, sums, side in (
        (f"other {kind}s", before + after, np.not_equal),
        (f"{kind}s before it", before, np.less),
        (f"{kind}s after it", after, np.greater),
    ):
        for row in np.flatnonzero((counts == sums).all(axis=1) & counts.any(axis=1)).tolist():
            if _is_beyond_chance(counts[side(rows, row)], len(counts), at_end=row in (0, len(counts) - 1)):
                raise InputError(
                    f"The {kind} {labels[row]!r} of {what} is the sum of the {which}. If it is their total, "
                    "delete it; if it is data, give the counts without the names of the columns."
                )


def _is_beyond_chance(parts: NDArray, rows: int, at_end: bool) -> bool:
    """Whether data would hardly equal the sums of ``parts`` at an end of a table, or anywhere among its ``rows``.

    Two independent counts near t agree with a probability of at most about 1 / sqrt(4 pi t).
    """
    if np.count_nonzero(parts.any(axis=1)) < 2:
        return False
    if not at_end:  # an ideal ratio, such as Mendel's 1:2:1, is no sign of a total
        parts = parts[:, (parts != parts[0]).any(axis=0)]
    totals = np.unique(parts.sum(axis=0))
    log_odds = np.log(4 * np.pi * totals[totals > 0]).sum() / 2 - np.log(1 if at_end else rows - 2)
    return bool(log_odds > _LOG_ODDS_AGAINST_CHANCE)
