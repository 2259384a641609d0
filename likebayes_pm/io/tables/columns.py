"""Matching values that accompany a table's rows, such as exposures, to those rows.

The check that a column of categories holds no slip.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.tables.reading import is_default_index
from likebayes_pm.io.tables.values import is_number


def in_row_order(values: Any, rows: pd.Index, what: str) -> Any:
    """A mapping, Series or DataFrame in the order of ``rows`` if its labels say how; anything else as it is."""
    keyed = isinstance(values, Mapping)
    values = pd.Series(values) if keyed else values
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(rows):
        return values
    if values.index.is_unique and rows.isin(values.index).all():
        if keyed or not is_default_index(rows):
            return values.loc[rows]
        if len(values) == len(rows):
            raise InputError(
                f"{what} has the rows {listing(values.index, 4)}, in another order than the data. Pass its "
                ".sort_index() to match them by number, or its .to_numpy() to keep its order."
            )
    elif not is_default_index(values.index) and not is_default_index(rows):
        raise InputError(
            f"{what} lacks {listing(rows.difference(values.index))} or repeats a label. "
            "Give one value for each row."
        )
    return values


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
