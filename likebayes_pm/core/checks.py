"""Checks of users' numbers and of the size of a job, made before anything compiles."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError

type Labels = Sequence[Sequence[Any] | None]

_MAX_COUNT = 2**53  # beyond this a float no longer holds every integer
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SIZE_LIMITS = {
    **dict.fromkeys(["draws", "tune", "rows", "sites"], 10**8),
    "replicates": 10**7,
    **dict.fromkeys(["bootstrap", "starts", "restarts", "points"], 10**6),
    **dict.fromkeys(["chains", "cores"], 10**4),
    "heated": 1000,
}
"""The most that an argument of each name may ask for, unless its function states a limit of its own."""


def place(what: str, index: Sequence[int], labels: Labels | None = None) -> str:
    """Name one entry of an array for a message: ``counts[3]``, or ``counts['Aa']`` given labels."""
    parts = []
    for axis, position in enumerate(index):
        names = labels[axis] if labels is not None else None
        label = int(position) if names is None else list(names)[position]
        parts.append(repr(label.item() if isinstance(label, np.generic) else label))
    return f"{what}[{', '.join(parts)}]" if parts else what


def refuse_entries(bad: Any, values: Any, what: str, rule: str, labels: Labels | None = None) -> None:
    """Raise for the first entry of ``values`` at which ``bad`` holds. ``rule`` says what to do instead."""
    bad = np.asarray(bad)
    if not bad.any():
        return
    index = tuple(np.argwhere(bad)[0])
    value = np.asarray(values)[index]
    others = int(bad.sum()) - 1
    more = f" ({others} more like it)" if others else ""
    shown = value.item() if isinstance(value, np.generic) else value
    raise InputError(f"{place(what, index, labels)} is {shown!r}{more}. {rule}")


def as_numbers(values: Any, what: str, *, missing: bool = False, labels: Labels | None = None) -> NDArray:
    """Return ``values`` as finite floats. With ``missing``, None, NA and masked entries become NaN."""
    _refuse_times(values, what)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        numbers = np.array(values, dtype=float)
    except (TypeError, ValueError):
        numbers = _convert_entries(values, what, labels)
    if not missing:
        refuse_entries(np.isnan(numbers), numbers, what, "Remove or fill in missing values.", labels)
    refuse_entries(np.isinf(numbers), numbers, what, "Values must be finite.", labels)
    return numbers


def _refuse_times(values: Any, what: str) -> None:
    """NumPy would turn dates and durations into ticks of whatever resolution they happen to have."""
    first = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    dtypes = first.dtypes if hasattr(first, "columns") else [getattr(first, "dtype", None)]
    if any(getattr(dtype, "kind", "") in ("m", "M") for dtype in dtypes):
        raise InputError(
            f"{what} holds dates or durations, where plain numbers are needed. "
            "Divide durations by a unit, as in x / pandas.Timedelta(days=1)."
        )


def _convert_entries(values: Any, what: str, labels: Labels | None) -> NDArray:
    import pandas as pd

    entries = np.array(values, dtype=object)
    if any(np.ndim(entry) for entry in entries.flat):
        raise InputError(f"The rows of {what} differ in length. Give every row the same number of entries.")
    numbers = pd.to_numeric(pd.Series(entries.ravel()), errors="coerce").to_numpy(float, na_value=np.nan)
    numbers = numbers.reshape(entries.shape).copy()
    refuse_entries(np.isnan(numbers) & ~pd.isna(entries), entries, what, "Give a number there.", labels)
    return numbers


def as_counts(values: Any, what: str, *, missing: bool = False, labels: Labels | None = None) -> NDArray:
    """Return ``values`` as int64 counts, or with ``missing`` as floats that are whole or NaN."""
    numbers = as_numbers(values, what, missing=missing, labels=labels)
    rule = "Counts must be whole numbers, zero or more; correct that entry."
    refuse_entries(~np.isnan(numbers) & (numbers != np.floor(numbers)), numbers, what, rule, labels)
    refuse_entries(numbers > _MAX_COUNT, numbers, what, "Counts cannot exceed 2**53.", labels)
    if (numbers < 0).any():
        refuse_entries(numbers < 0, np.nan_to_num(numbers).astype(np.int64), what, rule, labels)
    return numbers if missing else numbers.astype(np.int64)


def whole_number(value: Any, what: str, *, minimum: int = 1, maximum: int | None = None) -> int:
    """Check an argument such as ``draws`` or ``states``."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if maximum is None and whole and value >= minimum:
        maximum = _SIZE_LIMITS.get(what)
    if not whole or value < minimum or (maximum is not None and value > maximum):
        allowed = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise InputError(f"{what} is {value!r}. Give a whole number {allowed}.")
    return int(value)


def interval_probability(prob: float) -> float:
    """Check the ``prob`` argument of an interval."""
    if not (isinstance(prob, float | np.floating) and 0 < prob < 1):
        raise InputError(f"prob is {prob!r}. Give a probability between 0 and 1, such as 0.95.")
    return float(prob)


def total_memory() -> float:
    """The bytes of memory of this machine or container; infinite where the system does not tell."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):  # the file says "max" if there is no limit
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def check_memory(needed_bytes: float, what: str, way_out: str) -> None:
    """Refuse ``what``, such as "4 chains of 10,000,000 draws", if it alone would fill the memory."""
    if needed_bytes > (available := total_memory()):
        raise InputError(
            f"{what} would take {needed_bytes / 1e9:,.1f} GB, and this machine has "
            f"{available / 1e9:,.1f} GB of memory. {way_out}"
        )
