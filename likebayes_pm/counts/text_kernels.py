"""Kernels that write the rows of a table as text, several times as fast as Arrow does.

A column of text is Arrow's: the ``offsets`` of its cells within its bytes. Each writer takes the position
``at`` in ``out``, and returns the position after what it wrote.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

FLOAT, INTEGER, TEXT = range(3)
WIDEST_NUMBER = 24

_TENS = 10 ** np.arange(20, dtype=np.uint64)
_PAIRS = np.frombuffer("".join(f"{i:02}" for i in range(100)).encode(), np.uint8)
_ZERO, _POINT, _MINUS, _PLUS, _E, _I, _N, _F, _NEWLINE = b"0.-+einf\n"
_u = np.uint64


@cache
def decimal_scales() -> NDArray:
    """For each binary exponent: the factor that gives a mantissa 17 or 18 decimal digits, and its power of 10.

    The factor is in units of 2**-118, as two words just below it and two just above.
    """
    rows = []
    for biased in range(2047):
        exponent = max(biased, 1) - 1075
        power = math.floor((exponent + 52) * math.log10(2)) - 16
        top = 10 ** max(-power, 0) << max(exponent + 118, 0)
        bottom = 10 ** max(power, 0) << max(-exponent - 118, 0)
        rows.append([*divmod((top - 1) // bottom, 2**64), *divmod(top // bottom + 1, 2**64), power % 2**64])
    return np.array(rows, np.uint64)


@intrinsic
def _times(_: Any, number: Any, high: Any, low: Any) -> Any:
    """The whole part of ``number`` times the fraction whose 128 bits are ``high`` and ``low``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(192)
        number, high, low = (builder.zext(value, wide) for value in values)
        product = builder.mul(number, builder.or_(builder.shl(high, wide(64)), low))
        return builder.trunc(builder.lshr(product, wide(128)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64, types.uint64), generate


@inner_kernel(forceinline=True)
def _length(number: Any) -> int:
    count = 15 if number >= _TENS[14] else 1
    while number >= _TENS[_u(count)]:
        count += 1
    return count


@inner_kernel(forceinline=True)
def _write_digits(out: NDArray, at: int, number: Any, count: int) -> int:
    """The last ``count`` digits."""
    end = at + count
    for _ in range(count >> 1):
        pair, number = _u(2) * (number % _u(100)), number // _u(100)
        end -= 2
        out[_u(end)], out[_u(end + 1)] = _PAIRS[pair], _PAIRS[pair + _u(1)]
    if count & 1:
        out[_u(at)] = _u(_ZERO) + number % _u(10)
    return at + count


@inner_kernel(forceinline=True)
def _decimal(bits: int, digits: int, scales: NDArray) -> tuple[Any, Any]:
    """The digits and the power of 10 of a positive float: rounded to ``digits``, or if that is 0, the fewest
    that lie strictly between the midpoints to its neighbours, as in Ryu (Adams 2018)."""
    row, fraction = _u(bits >> 52), bits & (2**52 - 1)
    mantissa, power = (fraction + 2**52 if row else fraction) << 10, np.int64(scales[row, 4])
    twice = _times(_u(mantissa) * _u(2), scales[row, 2], scales[row, 3])
    if digits:
        dropped = max(_length(twice >> _u(1)) - digits, 0)
        number, power = (twice // _TENS[_u(dropped)] + _u(1)) >> _u(1), power + dropped
        while number % _u(10) == 0:
            number, power = number // _u(10), power + 1
        return number, power
    below = _times(_u(mantissa - (512 if fraction else 256)), scales[row, 2], scales[row, 3])
    above = _times(_u(mantissa + 512), scales[row, 0], scales[row, 1])
    while above // _u(10**4) > below // _u(10**4):
        above, below, twice, power = above // _u(10**4), below // _u(10**4), twice // _u(10**4), power + 4
    while above // _u(10) > below // _u(10):
        above, below, twice, power = above // _u(10), below // _u(10), twice // _u(10), power + 1
    return min(max((twice + _u(1)) >> _u(1), below + _u(1)), above), power


@inner_kernel(forceinline=True)
def _write_float(out: NDArray, at: int, bits: int, digits: int, scales: NDArray) -> int:
    """As Python would, except that NaN is nothing and a whole number has no point."""
    size = bits & (2**63 - 1)
    if size > 2047 << 52:
        return at
    out[_u(at)] = _MINUS
    at += (bits < 0) & (size > 0)
    if size == 0:
        return _write_digits(out, at, _u(0), 1)
    if size == 2047 << 52:
        out[at], out[at + 1], out[at + 2] = _I, _N, _F
        return at + 3
    number, power = _decimal(size, digits, scales)
    count = _length(number)
    exponent = power + count - 1
    if power >= 0 and exponent < 16:
        return _write_digits(out, at, number * _TENS[_u(power)], count + power)
    plain = -4 <= exponent < 16
    before = max(exponent, 0) + 1 if plain else 1
    count -= min(exponent, 0) if plain else 0
    end = _write_digits(out, at + 1, number, count)
    for place in range(at, at + before):
        out[_u(place)] = out[_u(place + 1)]
    out[_u(at + before)] = _POINT
    if plain:
        return end
    end -= count == 1
    out[end], out[end + 1] = _E, _MINUS if exponent < 0 else _PLUS
    return _write_digits(out, end + 2, _u(abs(exponent)), 2 + (abs(exponent) > 99))


@kernel(_nrt=False)
def write_rows(
    out: NDArray,
    columns: NDArray,
    kinds: NDArray,
    text: NDArray,
    separator: int,
    digits: int,
    scales: NDArray,
) -> int:
    """Each row of ``columns`` holds a column's integers, the bits of its floats, or its offsets in ``text``.

    It has one more entry than the table has rows. ``out`` must have room for them all.
    """
    at = 0
    for row in range(columns.shape[1] - 1):
        for column in range(len(kinds)):
            value = columns[column, row]
            if kinds[column] == FLOAT:
                at = _write_float(out, at, value, digits, scales)
            elif kinds[column] == INTEGER:
                out[_u(at)] = _MINUS
                at = _write_digits(out, at + (value < 0), _u(abs(value)), _length(_u(abs(value))))
            else:
                for place in range(value, columns[column, row + 1]):
                    out[_u(at)] = text[_u(place)]
                    at += 1
            out[_u(at)] = separator
            at += 1
        out[at - 1] = _NEWLINE
    return at


@kernel
def suspect_cells(offsets: NDArray, text: NDArray, anywhere: NDArray, first: NDArray) -> NDArray:
    """Which cells have a byte that is marked in the table ``anywhere``, or start with one marked in ``first``."""
    found = np.zeros(len(offsets) - 1, np.bool_)
    for row in range(len(found)):
        start, end = offsets[row], offsets[row + 1]
        suspect = start < end and first[text[start]]
        for place in range(start, end):
            suspect |= anywhere[text[_u(place)]]
        found[row] = suspect
    return found
