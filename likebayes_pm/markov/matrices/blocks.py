"""Small dense matrices inside flat arrays, four columns at a time.

Each matrix is given by its array, the offset of its first entry and the distance between its rows. Sizes are
multiples of four, and nothing is checked. These kernels can be called only from other kernels.
"""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm._backend.intrinsics import madvise
from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element, fma, load, select, splat, spread, store

type Matrix = tuple[NDArray, int, int]

_LANES = np.arange(4.0)
_MIN_SPARSE_SIZE, _MAX_SPARSE_SHARE = 32, 0.25  # otherwise skipping the zeros of a matrix gains nothing
# A large array comes fresh from the system at each call. Linux clears it far sooner in huge pages.
_REUSED_BYTES, _PAGE, _HUGE_PAGES = 2**24, mmap.PAGESIZE, getattr(mmap, "MADV_HUGEPAGE", 0)


@inner_kernel(allocates=True)
def aligned(length: int) -> NDArray:
    """Uninitialised floats that start on a cache line."""
    space = np.empty(length + 8)
    if _HUGE_PAGES and 8 * length > _REUSED_BYTES:
        start = np.int64(space.ctypes.data)
        madvise(start + -start % _PAGE, 8 * length - _PAGE, _HUGE_PAGES)
    first = -np.int64(space.ctypes.data) % 64 // 8
    return space[first : first + length]


@inner_kernel
def padded(states: int) -> int:
    return (states + 3) // 4 * 4


@inner_kernel
def fill(array: NDArray, start: int, stop: int, value: float) -> None:
    for at in range(start, stop, 4):
        store(array, at, splat(value, 4))


@inner_kernel
def copy(source: Matrix, target: Matrix, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(0, columns, 4):
            store(target[0], target[1] + i * target[2] + j, load(source[0], source[1] + i * source[2] + j, 4))


@inner_kernel
def scale(array: NDArray, start: int, stop: int, factor: float) -> None:
    for at in range(start, stop, 16):
        store(array, at, load(array, at, 16) * factor)


@inner_kernel(forceinline=True)
def _add_lanes(target: NDArray, to: int, a: Any, b: Any, c: Any, d: Any) -> None:
    """Add the first lane of ``a``, the second of ``b`` and so on. The compiler makes shuffles of this."""
    lanes = load(_LANES, 0, 4)
    picked = select(lanes < 2.0, select(lanes < 1.0, a, b), select(lanes < 3.0, c, d))
    store(target, to, load(target, to, 4) + picked)


@inner_kernel
def add_transposed(source: Matrix, target: Matrix, size: int) -> None:
    (rows, first, step), (out, start, gap) = source, target
    for i in range(0, size, 4):
        for j in range(0, size, 4):
            at, to = first + j * step + i, start + i * gap + j
            a, b = load(rows, at, 4), load(rows, at + step, 4)
            c, d = load(rows, at + 2 * step, 4), load(rows, at + 3 * step, 4)
            _add_lanes(out, to, spread(a, 0, 4), spread(b, 0, 4), spread(c, 0, 4), spread(d, 0, 4))
            _add_lanes(out, to + gap, spread(a, 1, 4), spread(b, 1, 4), spread(c, 1, 4), spread(d, 1, 4))
            _add_lanes(out, to + 2 * gap, spread(a, 2, 4), spread(b, 2, 4), spread(c, 2, 4), spread(d, 2, 4))
            _add_lanes(out, to + 3 * gap, spread(a, 3, 4), spread(b, 3, 4), spread(c, 3, 4), spread(d, 3, 4))


def _tile(width: int) -> Any:
    @inner_kernel
    def tile(a: Matrix, step: int, b: Matrix, out: Matrix, inner: int) -> None:
        left, at, gap = a
        target, to, stride = out
        row0, row1 = load(target, to, width), load(target, to + stride, width)
        row2, row3 = load(target, to + 2 * stride, width), load(target, to + 3 * stride, width)
        for k in range(inner):
            right = load(b[0], b[1] + k * b[2], width)
            row0 = fma(element(left, at), right, row0)
            row1 = fma(element(left, at + gap), right, row1)
            row2 = fma(element(left, at + 2 * gap), right, row2)
            row3 = fma(element(left, at + 3 * gap), right, row3)
            at += step
        store(target, to, row0)
        store(target, to + stride, row1)
        store(target, to + 2 * stride, row2)
        store(target, to + 3 * stride, row3)

    return tile


_tile16, _tile8, _tile4 = _tile(16), _tile(8), _tile(4)


@inner_kernel
def add_product(a: Matrix, step: int, b: Matrix, out: Matrix, rows: int, inner: int, columns: int) -> None:
    """``out += a @ b``. The columns of ``a`` are ``step`` apart, so it can stand for a transpose.

    ``inner`` may be any number; ``rows`` is rounded up to a multiple of four.
    """
    for i in range(0, rows, 4):
        left, to = (a[0], a[1] + i * a[2], a[2]), out[1] + i * out[2]
        for j in range(0, columns - 12, 16):
            _tile16(left, step, (b[0], b[1] + j, b[2]), (out[0], to + j, out[2]), inner)
        if columns % 16 >= 8:
            j = columns // 16 * 16
            _tile8(left, step, (b[0], b[1] + j, b[2]), (out[0], to + j, out[2]), inner)
        if columns % 8:
            j = columns - 4
            _tile4(left, step, (b[0], b[1] + j, b[2]), (out[0], to + j, out[2]), inner)


@inner_kernel(allocates=True)
def nonzeros(a: Matrix, size: int) -> NDArray:
    """For `add_square_product`: in each row, the number of nonzeros and then their columns. Empty if many."""
    if size < _MIN_SPARSE_SIZE:
        return np.empty((0, 0), np.int32)
    found, total = np.empty((size, size + 2), np.int32), 0
    for i in range(size):
        count = 0
        for j in range(size):
            found[np.uintp(i), np.uintp(count + 1)] = j
            count += element(a[0], a[1] + i * a[2] + j) != 0
        found[i, 0], total = count, total + count
    return found if total < _MAX_SPARSE_SHARE * size * size else found[:0]


def _sparse_columns(width: int) -> Any:
    @inner_kernel
    def columns(a: Matrix, pattern: NDArray, b: Matrix, out: Matrix, first: int) -> int:
        """Take ``width`` columns at a time from ``first``, and return the first that is left over."""
        size = len(pattern)
        while first + width <= size:
            for i in range(size):
                listed, to = i * (size + 2), out[1] + i * out[2] + first
                row = load(out[0], to, width)
                for n in range(element(pattern, listed)):
                    k = element(pattern, listed + 1 + n)
                    row = fma(
                        element(a[0], a[1] + i * a[2] + k), load(b[0], b[1] + k * b[2] + first, width), row
                    )
                store(out[0], to, row)
            first += width
        return first

    return columns


_sparse64, _sparse16, _sparse4 = _sparse_columns(64), _sparse_columns(16), _sparse_columns(4)


@inner_kernel
def add_square_product(a: Matrix, pattern: NDArray, b: Matrix, out: Matrix, size: int) -> None:
    """``out += a @ b``, where ``pattern`` is ``nonzeros(a, size)``. A codon has at most nine neighbours."""
    if len(pattern):
        done = _sparse16(a, pattern, b, out, _sparse64(a, pattern, b, out, np.int64(0)))
        _sparse4(a, pattern, b, out, done)
    else:
        add_product(a, 1, b, out, size, size, size)
