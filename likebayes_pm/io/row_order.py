"""Matching values that accompany a table's rows, such as exposures, to those rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.tables import merely_numbers


def in_row_order(values: Any, rows: pd.Index, what: str) -> Any:
    """A mapping, Series or DataFrame in the order of ``rows`` if its labels say how; anything else as it is."""
    keyed = isinstance(values, Mapping)
    values = pd.Series(values) if keyed else values
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(rows):
        return values
    if values.index.is_unique and rows.isin(values.index).all():
        if keyed or not merely_numbers(rows):
            return values.loc[rows]
        if len(values) == len(rows):
            raise InputError(
                f"{what} has the rows {listing(values.index, 4)}, in another order than the data. Pass its "
                ".sort_index() to match them by number, or its .to_numpy() to keep its order."
            )
    elif not merely_numbers(values.index) and not merely_numbers(rows):
        raise InputError(
            f"{what} lacks {listing(rows.difference(values.index))} or repeats a label. "
            "Give one value for each row."
        )
    return values
