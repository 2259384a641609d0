"""The check that a column of categories holds no slip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.table_values import is_number

_FEWEST_ROWS = 21


def refuse_stray_word(codes: NDArray, labels: Sequence[Any], what: str, or_else: str = "") -> None:
    """Refuse one cell of text, such as ``#REF!``, in a long column of numbers. ``codes`` index ``labels``."""
    words = [i for i, label in enumerate(labels) if isinstance(label, str) and not is_number(label)]
    if (
        len(codes) >= _FEWEST_ROWS
        and len(words) == 1 < len(labels)
        and np.count_nonzero(codes == words[0]) == 1
    ):
        raise InputError(
            f"{what} has {labels[words[0]]!r} once, among numbers. "
            f"Correct that cell, or empty it if the value is missing{or_else}."
        )
