"""The check that a column of categories holds no slip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.table_values import is_number

_FEWEST_ROWS = 21
_FAILED_FORMULAS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})


def refuse_stray_word(codes: NDArray, labels: Sequence[Any], what: str, or_else: str = "") -> None:
    """Refuse a failed formula, or one word in a long column of numbers. ``codes`` index ``labels``."""
    words = [i for i, label in enumerate(labels) if isinstance(label, str) and not is_number(label)]
    long = len(codes) >= _FEWEST_ROWS
    if long and len(words) == 1 < len(labels) and np.count_nonzero(codes == words[0]) == 1:
        problem = f"{labels[words[0]]!r} once, among numbers"
    elif failed := _FAILED_FORMULAS.intersection(labels):
        problem = f"{min(failed)!r}, where a spreadsheet's formula failed"
    else:
        return
    raise InputError(
        f"{what} has {problem}. Correct that cell, or empty it if the value is missing{or_else}."
    )
