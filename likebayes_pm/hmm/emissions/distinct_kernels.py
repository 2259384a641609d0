"""Finding the distinct steps of a series, so that each emission or transition matrix is computed once."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing


@kernel
def distinct_rows(steps: NDArray, values: int, discrete: bool) -> tuple[NDArray, NDArray]:
    """The distinct rows of ``steps``, in order of first appearance, and which of them each step is.

    The first ``values`` columns are observations. NaN is missing there, as is -1 if they are ``discrete``; a
    step with all of them missing gets the index -1. Continuous rows seldom repeat, and are not compared.
    """
    count, columns = steps.shape
    kept, index, found = np.empty((count, columns)), np.empty(count, np.int32), np.int64(0)
    bits = kept.view(np.uint64)
    slots = np.full(256, -1, np.int32)
    for t in range(count):
        absent = 0
        for c in range(columns):
            missing = c < values and (np.isnan(steps[t, c]) or (discrete and steps[t, c] == -1))
            kept[found, c] = np.nan if missing else steps[t, c]
            absent += missing
        if values and absent == values:
            index[t] = -1
            continue
        index[t] = _place(slots, bits, found) if discrete else found
        if index[t] == found:  # a new row
            found += 1
        if discrete and 4 * found > len(slots):
            slots = np.full(4 * len(slots), -1, np.int32)
            for row in range(found):
                _place(slots, bits, row)
    return kept[:found], index


@inner_kernel(forceinline=True)
def _place(slots: NDArray, bits: NDArray, row: int) -> int:
    """The earlier row that equals ``row``, or else ``row`` itself, now entered in the hash table."""
    code = np.uint64(0)
    for c in range(bits.shape[1]):
        code = (code ^ bits[row, c] ^ (bits[row, c] >> np.uint64(37))) * _MIX
    slot = np.intp(code >> np.uint64(32)) & (len(slots) - 1)
    while slots[slot] >= 0:
        same = True
        for c in range(bits.shape[1]):
            same &= bits[slots[slot], c] == bits[row, c]
        if same:
            return slots[slot]
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = row
    return row
