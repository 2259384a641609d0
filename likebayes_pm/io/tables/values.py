"""From the text of a table's cells to numbers and labels."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "#NA", "<NA>", "NULL", "null", ".", "?"})
# These could be labels (the minus strand, the genotype "na"), so they are missing only among numbers.
_MISSING_NUMBER = frozenset({"na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—"})
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_WHOLE = re.compile(r"-?[0-9]+([.,]00?)?")  # three zeros may be a thousand
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*( ?(Z|UTC|[+-][\d:]+))?)?")
_MAX_EXACT_INTEGER = 2**53  # in a float
_ZERO = pa.scalar("0")
_SPACES = "[ \u00a0\u202f\u2009'’]"


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{_SPACES})[0-9]{{3}})+)"
    return re.compile(rf"[+\-−]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf)")


_NUMBER = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_date(cell: str) -> bool:
    """Whether a cell is a date, and perhaps a time of day, as ISO 8601 writes them."""
    return bool(_DATE.fullmatch(cell))


def is_missing_number(cell: str) -> bool:
    return cell in MISSING or cell.lower() in _MISSING_NUMBER


def escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not is_number(value) else value


def as_label(cell: str) -> str:
    """Undo `escape_formula`, and spell accented letters one way, however the keyboard composed them."""
    return unicodedata.normalize("NFC", cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells)


def as_labels(cells: pa.Array) -> Any:
    """`as_label` for a whole column, as a pandas array."""
    if pc.any(pc.starts_with(cells, "'")).as_py() or pc.all(pc.string_is_ascii(cells)).as_py() is False:
        coded = cells.dictionary_encode()
        cells = pa.array(map(as_label, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    return pd.array(cells, dtype="str")


def without_zero_decimals(labels: pd.Series) -> pd.Series:
    """1.0 as 1, if every label is a whole number: pandas writes them so in a column with gaps."""
    distinct = labels.dropna().unique()
    if all(map(_WHOLE.fullmatch, distinct)) and not all(map(str.isdigit, distinct)):
        return labels.str.replace(r"[.,]0+$", "", regex=True)
    return labels


class Column:
    """One column's cells, null where missing, and whether the others are all numbers."""

    def __init__(self, cells: pa.Array, missing: Collection[str] | None, as_text: bool) -> None:
        self.cells = cells
        self._plain = None if as_text or missing is not None else _plain_numbers(cells)
        if self._plain is None:
            self.cells = _without(trimmed(cells), MISSING if missing is None else {"", *missing})
            self._plain = None if as_text else _plain_numbers(self.cells)
        self.plain = self._plain is not None
        self.numeric = self.plain or (not as_text and self._holds_numbers(missing is None))

    @cached_property
    def fits(self) -> dict[str, NDArray]:
        """For each decimal mark, which cells are numbers under it."""
        return {
            mark: _mask(pc.match_substring_regex(self.cells, f"^(?:{number.pattern})$"))
            for mark, number in _NUMBER.items()
        }

    def _holds_numbers(self, any_spelling: bool) -> bool:
        first = _first(self.cells)
        if not (is_number(first) or is_missing_number(first)):
            return False
        numbers = self.fits["."] | self.fits[","]
        others = pc.unique(self.cells.filter(~numbers)).drop_null().to_pylist()
        if not numbers.any() or not all(any_spelling and is_missing_number(cell) for cell in others):
            return False
        self.cells = _without(self.cells, others)
        return True

    def values(self, decimal: str) -> Any:
        if not self.numeric:
            return as_labels(self.cells)
        cells, numbers = self.cells, self._plain
        if numbers is None or decimal != ".":
            cells = _respelled(cells, decimal)
            numbers = _floats(cells)
        huge = bool((np.abs(numbers) >= _MAX_EXACT_INTEGER).any())
        whole = numbers == np.floor(numbers)
        if (whole | np.isnan(numbers)).all() and _are_identifiers(cells, numbers, huge):
            return as_labels(self.cells)
        return numbers.astype(np.int64) if whole.all() and not huge else numbers  # R writes 100000 as 1e+05


def _mask(flags: pa.Array) -> NDArray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def _first(cells: pa.Array) -> str:
    """The first cell that is not missing, or else a zero."""
    present = cells.drop_null()
    return present[0].as_py() if len(present) else "0"


def _without(cells: pa.Array, spellings: Collection[str]) -> pa.Array:
    absent = pc.is_in(cells, pa.array(list(map(str, spellings)), pa.string()))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def _floats(cells: pa.Array) -> NDArray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def _plain_numbers(cells: pa.Array) -> NDArray | None:
    """The cells as floats, if all are finite and written as Python writes numbers."""
    try:
        float(_first(cells))  # a column of labels fails at once
        numbers = _floats(cells)
    except ValueError:
        return None
    return numbers if np.count_nonzero(~np.isfinite(numbers)) == cells.null_count else None


def _respelled(cells: pa.Array, decimal: str) -> pa.Array:
    """Numbers without thousands marks, and with a decimal point and a plain minus sign."""
    thousands = "," if decimal == "." else "."
    changes = {thousands: "", decimal: ".", "−": "-"} | dict.fromkeys(_SPACES[1:-1], "")
    text = cells.buffers()[2].to_pybytes()
    for old, new in changes.items():
        if old != new and old.encode() in text:
            cells = pc.replace_substring(cells, old, new)
    return cells


def _are_identifiers(cells: pa.Array, numbers: NDArray, huge: bool) -> bool:
    """Whether whole numbers are digits that differ where their floats would not, as 7 and 007 do."""
    if not huge:
        padded = pc.starts_with(cells, "0").true_count > pc.equal(cells, _ZERO).true_count
        if not padded or pc.count_distinct(cells).as_py() == pd.Series(numbers).nunique():
            return False
    return pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-"))).as_py()


def decimal_mark(
    columns: Sequence[Column], separator: str, given: str | None, place: Callable[[int, int], str]
) -> str:
    """Decide between ``1.5`` and ``1,5`` for a whole table. ``place(row, column)`` names a cell."""
    if given != "," and separator != ";" and all(column.plain or not column.numeric for column in columns):
        return "."
    # The first cell that proves a mark is kept under "." or ",", and one that may be either under ".?" or ",?".
    found: dict[str, tuple[int, int]] = {}
    for j, column in enumerate(columns):
        if not column.numeric:
            continue
        for mark, other in (".,", ",."):
            fits, also = column.fits[mark], column.fits[other]
            marked = _mask(pc.match_substring(column.cells, mark))
            for kind, rows in {mark: fits & ~also, f"{mark}?": fits & also & marked}.items():
                if rows.any():
                    found.setdefault(kind, (int(rows.argmax()), j))

    def example(kind: str) -> str:
        row, j = found[kind]
        return f"{place(row, j)} is {columns[j].cells[row].as_py()!r}"

    proven = [mark for mark in ".," if mark in found]
    if len(proven) == 2:
        raise InputError(f"{example('.')}, but {example(',')}. Use one decimal mark throughout.")
    if given and proven and proven != [given]:
        raise InputError(f"{example(proven[0])}, which is no number with decimal={given!r}.")
    if given or proven:
        return given or proven[0]
    # Semicolons go with decimal commas, and everything else with points; only the other mark is in doubt.
    usual, doubtful = (",", ".?") if separator == ";" else (".", ",?")
    if doubtful in found:
        raise InputError(
            f"{example(doubtful)}, where {doubtful[0]!r} may mark decimals or thousands. Save the numbers "
            "without thousands marks, or say which marks decimals: read_table(path, decimal='.') or ','."
        )
    return usual
