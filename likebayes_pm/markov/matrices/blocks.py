"""Small dense matrices inside flat arrays, four columns at a time.

Each matrix is given by its array, the offset of its first entry and the distance between its rows. Sizes are
multiples of four, and nothing is checked. These kernels can be called only from other kernels.
"""

from typing import Any

from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element, fma, load, splat, store

type Matrix = tuple[NDArray, int, int]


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
def add_transposed(source: Matrix, target: Matrix, size: int) -> None:
    for i in range(size):
        for j in range(0, size, 4):
            at, to = source[1] + j * source[2] + i, target[1] + i * target[2] + j
            for k in range(4):
                target[0][to + k] += element(source[0], at + k * source[2])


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


_tile8, _tile4 = _tile(8), _tile(4)


@inner_kernel
def add_product(a: Matrix, step: int, b: Matrix, out: Matrix, rows: int, inner: int, columns: int) -> None:
    """``out += a @ b``. The columns of ``a`` are ``step`` apart, so it can stand for a transpose.

    ``inner`` may be any number; ``rows`` is rounded up to a multiple of four.
    """
    for i in range(0, rows, 4):
        left, to = (a[0], a[1] + i * a[2], a[2]), out[1] + i * out[2]
        for j in range(0, columns - 4, 8):
            _tile8(left, step, (b[0], b[1] + j, b[2]), (out[0], to + j, out[2]), inner)
        if columns % 8:
            j = columns - 4
            _tile4(left, step, (b[0], b[1] + j, b[2]), (out[0], to + j, out[2]), inner)
