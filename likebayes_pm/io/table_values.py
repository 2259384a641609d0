"""From the text of a table's cells to numbers and labels."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "#NA", "<NA>", "NULL", "null", ".", "?"})
# These could be labels (the minus strand, the genotype "na"), so they are missing only among numbers.
_MISSING_NUMBER = frozenset({"na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—"})
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_SPACES = "[ \u00a0\u202f\u2009'’]"


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{_SPACES})[0-9]{{3}})+)"
    return re.compile(rf"[+\-−]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf)")


_NUMBER = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}
_TO_PYTHON = {
    point: str.maketrans({point: ".", "−": "-"} | dict.fromkeys(group + _SPACES[1:-1]))
    for point, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_missing_number(cell: str) -> bool:
    return cell in MISSING or cell.lower() in _MISSING_NUMBER


def guard(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not is_number(value) else value


def as_label(cell: str) -> str:
    """Undo `guard`, and spell accented letters one way, however the keyboard composed them."""
    return unicodedata.normalize("NFC", cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


class Column:
    """One column's distinct cells, and whether they are all numbers."""

    def __init__(self, cells: Sequence[str], missing: Collection[str] | None, as_text: bool) -> None:
        self.codes, distinct = pd.factorize(np.array(cells, dtype=object))
        self.cells = np.array([cell.strip() for cell in distinct], dtype=object)
        spellings = MISSING if missing is None else {"", *missing}
        self.absent = np.array([cell in spellings for cell in self.cells], dtype=bool)
        self._parsed = None if as_text else _plain_numbers(self.cells[~self.absent])
        self.plain = self._parsed is not None
        self.numeric = self.plain or (not as_text and self._holds_numbers(missing is None))

    def _holds_numbers(self, any_spelling: bool) -> bool:
        absent = self.absent.copy()
        for i in np.flatnonzero(~absent):
            if not is_number(self.cells[i]):
                if not (any_spelling and is_missing_number(self.cells[i])):
                    return False
                absent[i] = True
        if absent.all():
            return False
        self.absent = absent
        return True

    def first_row(self, cell: str) -> int:
        return int(np.argmax(self.cells[self.codes] == cell))

    def values(self, decimal: str) -> Any:
        present = self.cells[~self.absent]
        if not self.numeric:
            return self._labels()
        numbers = np.full(len(self.cells), np.nan)
        if self.plain and decimal == ".":
            numbers[~self.absent] = self._parsed
        else:
            present = np.array([cell.translate(_TO_PYTHON[decimal]) for cell in present], dtype=object)
            numbers[~self.absent] = present.astype(float)
        huge = (np.abs(numbers) >= 2**53).any()
        # Digits that differ where their floats would not, as 7 and 007 do, are identifiers.
        digits = all(cell.lstrip("+-").isdigit() for cell in present)
        if digits and (huge or _leading_zeros_matter(present, numbers)):
            return self._labels()
        whole = not huge and (numbers == np.floor(numbers)).all()  # R writes 100000 as 1e+05
        return (numbers.astype(np.int64) if whole else numbers)[self.codes]

    def _labels(self) -> Any:
        labels = [None if gone else as_label(c) for c, gone in zip(self.cells, self.absent, strict=True)]
        return pd.array(labels, dtype="str").take(self.codes)


def _plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """The cells as floats, if all are written as Python writes numbers."""
    if "".join(cells).encode().translate(None, b"0123456789.eE+-"):
        return None
    try:
        return cells.astype(float)
    except ValueError:
        return None


def _leading_zeros_matter(cells: np.ndarray, numbers: np.ndarray) -> bool:
    if not any(cell[0] == "0" and len(cell) > 1 for cell in cells):
        return False
    return len(set(cells)) > len(np.unique(numbers[~np.isnan(numbers)]))


def decimal_mark(
    columns: Sequence[Column], separator: str, given: str | None, place: Callable[[int, int], str]
) -> str:
    """Decide between ``1.5`` and ``1,5`` for a whole table. ``place(row, column)`` names a cell."""
    if given != "," and separator != ";" and all(column.plain or not column.numeric for column in columns):
        return "."
    found: dict[str, tuple[int, str]] = {}
    for j, column in enumerate(columns):
        for cell in column.cells[~column.absent] if column.numeric else ():
            if "," in cell or "." in cell:
                fits = [mark for mark in ".," if _NUMBER[mark].fullmatch(cell)]
                found.setdefault(fits[0] if len(fits) == 1 else f"{'.' if '.' in cell else ','}?", (j, cell))

    def example(kind: str) -> str:
        j, cell = found[kind]
        return f"{place(columns[j].first_row(cell), j)} is {cell!r}"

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
