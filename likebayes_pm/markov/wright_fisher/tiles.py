"""Products of a vector with a generation's banded matrix, a block of states at a time.

A block's sums stay in SIMD registers while the diagonals pass, so the matrix is packed in the order in which it
is read. A vector has `LANES` zeros before its first state, and zeros after its last up to `vector_length`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.markov.matrices.blocks import aligned

LANES = 16  # the states in a block
_NEGLIGIBLE = 1e-26  # a probability given all the data; far below the nearest that an optimiser comes to 0

type Blocks = tuple[int, int]
"""A first block, and the one after the last."""


class Tiles(NamedTuple):
    """A banded matrix, as the stretches of its diagonals that are not all zero."""

    values: NDArray
    """`LANES` entries for each diagonal of each block."""
    edges: NDArray
    """Block b has the stretches from ``edges[b]`` up to ``edges[b + 1]``."""
    shifts: NDArray
    """For each block, the column less the row on its first diagonal."""


@inner_kernel
def vector_length(size: int) -> int:
    return ((size + LANES - 1) // LANES + 2) * LANES


@inner_kernel(forceinline=True)
def _stretch(size: int, reach: int, block: int, shift: int, transposed: bool) -> tuple[int, int, int, int]:
    """Where a block's diagonal is in the band: its row, the column of lane 0, and the range of lanes inside."""
    first = block * LANES + (shift if transposed else 0)
    row = reach - shift if transposed else reach + shift
    return row, first, max(-first, 0), min(size - first, LANES)


@inner_kernel
def _is_empty(bands: NDArray, reach: int, block: int, shift: int, transposed: bool) -> bool:
    row, first, low, high = _stretch(bands.shape[2], reach, block, shift, transposed)
    for layer in range(len(bands)):
        for lane in range(low, high):
            if bands[layer, row, first + lane] != 0:
                return False
    return True


@inner_kernel(allocates=True)
def tiled(bands: NDArray, reach: int, transposed: bool) -> Tiles:
    """The first layer of `generation`'s band, or its transpose, with room for the entries of every layer."""
    _, diagonals, size = bands.shape
    blocks = vector_length(size) // LANES - 2
    edges, shifts = np.zeros(blocks + 1, np.int64), np.empty(blocks, np.int64)
    for block in range(blocks):
        low = reach + 1 - diagonals if transposed else -reach
        high = low + diagonals
        while low < high and _is_empty(bands, reach, block, low, transposed):
            low += 1
        while low < high and _is_empty(bands, reach, block, high - 1, transposed):
            high -= 1
        edges[block + 1], shifts[block] = edges[block] + high - low, low
    values = aligned(edges[-1] * LANES)
    for block in range(blocks):
        for tile in range(edges[block], edges[block + 1]):
            shift = shifts[block] + tile - edges[block]
            row, first, low, high = _stretch(size, reach, block, shift, transposed)
            simd.store(values, tile * LANES, simd.splat(0.0, LANES))
            for lane in range(low, high):
                values[np.uintp(tile * LANES + lane)] = simd.element(bands, row * size + first + lane)
    return Tiles(values, edges, shifts)


@inner_kernel
def multiply(tiles: Tiles, vectors: NDArray, source: int, target: int, floor: float, blocks: Blocks) -> None:
    """Row ``target`` of ``vectors`` becomes the matrix times row ``source``.

    It is 0 outside ``blocks``, and wherever it would be ``floor`` or less.
    """
    values, edges, shifts = tiles
    length, zeros = vectors.shape[1], simd.splat(0.0, LANES)
    for at in range(0, (blocks[0] + 1) * LANES, LANES):
        simd.store(vectors, target * length + at, zeros)
    for at in range((blocks[1] + 1) * LANES, length, LANES):
        simd.store(vectors, target * length + at, zeros)
    for block in range(blocks[0], blocks[1]):
        start, stop = simd.element(edges, block), simd.element(edges, block + 1)
        at, total = source * length + (block + 1) * LANES + simd.element(shifts, block) - start, zeros
        for tile in range(start, stop):
            total = simd.fma(
                simd.load(values, tile * LANES, LANES), simd.load(vectors, at + tile, LANES), total
            )
        simd.store(vectors, target * length + (block + 1) * LANES, simd.select(total <= floor, 0.0, total))


@inner_kernel(forceinline=True)
def _matters(left: NDArray, right: NDArray, block: int) -> bool:
    first, second = simd.load(left, (block + 1) * LANES, LANES), simd.load(right, (block + 1) * LANES, LANES)
    return simd.lane_max(first) * simd.lane_max(simd.maximum(second, 0.0 - second)) > _NEGLIGIBLE


@inner_kernel
def likely_blocks(forward: NDArray, backward: NDArray, blocks: Blocks, margin: int) -> Blocks:
    """The part of ``blocks`` where the two vectors' product matters, and ``margin`` more blocks on each side.

    That product is each state's probability given all the data, which is far narrower than either vector.
    """
    low, high = blocks
    while low < high and not _matters(forward, backward, low):
        low += 1
    while low < high and not _matters(forward, backward, high - 1):
        high -= 1
    return max(low - margin, 0), min(high + margin, len(forward) // LANES - 2)


@inner_kernel
def add_outer_products(tiles: Tiles, left: NDArray, right: NDArray, sums: NDArray, blocks: Blocks) -> None:
    """To ``sums``, packed like ``tiles``, add the outer product of each row of ``left`` with that of ``right``."""
    _, edges, shifts = tiles
    length = left.shape[1]
    for block in range(blocks[0], blocks[1]):
        start, stop, own = simd.element(edges, block), simd.element(edges, block + 1), (block + 1) * LANES
        for tile in range(start, stop, 2):  # two diagonals share each load; an odd one out is done twice
            other, step = own + simd.element(shifts, block) + tile - start, min(1, stop - 1 - tile)
            first = simd.load(sums, tile * LANES, LANES)
            second = simd.load(sums, (tile + step) * LANES, LANES)
            for at in range(0, len(left) * length, length):
                factor = simd.load(left, at + own, LANES)
                first = simd.fma(factor, simd.load(right, at + other, LANES), first)
                second = simd.fma(factor, simd.load(right, at + other + step, LANES), second)
            simd.store(sums, tile * LANES, first)
            simd.store(sums, (tile + step) * LANES, second)


@inner_kernel
def add_row_sums(tiles: Tiles, packed: NDArray, band: NDArray, reach: int, sums: NDArray) -> None:
    """For each state, add up its row of ``band`` times that of ``packed``, which is laid out like ``tiles``."""
    _, edges, shifts = tiles
    size = band.shape[1]
    for block in range(len(shifts)):
        for tile in range(edges[block], edges[block + 1]):
            row, first, _, high = _stretch(size, reach, block, shifts[block] + tile - edges[block], False)
            for lane in range(high):
                entry = simd.element(band, row * size + first + lane)
                sums[np.uintp(first + lane)] += entry * simd.element(packed, tile * LANES + lane)


@inner_kernel(allocates=True)
def vectors_for(count: int, size: int) -> NDArray:
    """``count`` uninitialised vectors of ``size`` states, as rows."""
    return aligned(count * vector_length(size)).reshape((count, vector_length(size)))
