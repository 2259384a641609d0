"""Matching users' labelled values to a model's dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.checks import Labels
from likebayes_pm.core.errors import InputError, listing


def positions(given: Sequence[Any], expected: Sequence[Any], what: str) -> list[int]:
    """Where each ``expected`` label stands in ``given``. The two must hold the same labels."""
    index = {str(label): position for position, label in enumerate(given)}
    wanted = [str(label) for label in expected]
    known = set(wanted)
    unknown = [label for label in given if str(label) not in known]
    missing = [label for label in expected if str(label) not in index]
    if unknown or missing:
        faults = []
        if unknown:
            faults.append(f"has the unknown labels {listing(unknown)}")
        if missing:
            faults.append(f"lacks {listing(missing)}")
        raise InputError(f"{what} {' and '.join(faults)}. Give one value for each of {listing(expected)}.")
    if len(index) < len(given):
        raise InputError(f"{what} repeats a label. Give one value for each of {listing(expected)}.")
    return [index[label] for label in wanted]


def _is_default(axis: pd.Index, wanted: Sequence[Any]) -> bool:
    """Whether an axis is pandas' own numbering. Any evenly stepped labels make a ``RangeIndex`` too."""
    numbering = isinstance(axis, pd.RangeIndex) and (axis.start, axis.step) == (0, 1)
    return numbering and set(map(str, axis)) != set(map(str, wanted))


def by_label(values: Any, labels: Labels, what: str, dims: Sequence[str] = ()) -> Any:
    """Put a mapping, Series, DataFrame or DataArray in the order of ``labels``, one sequence an axis.

    A DataArray that names ``dims`` is transposed to them. Unlabelled values are returned as they are.
    """
    if isinstance(values, xr.DataArray):
        if set(values.dims) == set(dims):
            values = values.transpose(*dims)
        given = [values.indexes.get(dim) for dim in values.dims]
    elif isinstance(values, pd.Series | pd.DataFrame):
        given = list(values.axes)
    elif isinstance(values, Mapping):
        if not labels or labels[0] is None:
            raise InputError(f"{what} has no labels to match a mapping to. Give a number or an array.")
        rows = list(values.values())
        return [by_label(rows[i], labels[1:], what) for i in positions(list(values), labels[0], what)]
    else:
        return values
    array = np.asarray(values)
    for axis, (have, want) in enumerate(zip(given[::-1], list(labels)[::-1], strict=False)):
        if have is not None and want is not None and not _is_default(have, want):
            array = array.take(positions(list(have), want, what), axis=-1 - axis)
    return array
