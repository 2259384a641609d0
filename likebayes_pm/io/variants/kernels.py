"""Kernels that read variant files: they count calls by group of samples, with the kinds of `variants.Calls`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

WORDS = 8  # of a bed file, counted at once
_END = -2  # htslib pads a call of lower ploidy with this
_SHORTEST_BIM_LINE = 10
_COMMENT = ord("#")


@intrinsic
def _count_bits(_: Any, data: Any, offset: Any, masks: Any, first: Any, words: Any) -> Any:
    """Over masked pairs of bits: how many have the low bit set, the high bit, and both.

    It reads ``words`` from ``data[offset]`` and from word ``first`` of ``masks``, rounded up to `WORDS`. The
    rows of a bed file are not aligned, and LLVM's own vectorised loop is slow on ones this short.
    """
    word = ir.IntType(64)
    vector = ir.VectorType(word, WORDS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def call(name: str, result: Any, value: Any) -> Any:
            kind = ir.FunctionType(result, [vector])
            callee = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WORDS}i64")
            return builder.call(callee, [value])

        def load(argument: int, place: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            start = builder.bitcast(builder.gep(array.data, [values[argument + 1]]), word.as_pointer())
            return builder.load(builder.bitcast(builder.gep(start, [place]), vector.as_pointer()), align=1)

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(3)]
        with cgutils.for_range_slice(builder, word(0), values[4], word(WORDS)) as (place, _):
            bits, mask = load(0, place), load(2, place)
            low, high = builder.and_(bits, mask), builder.and_(builder.lshr(bits, vector([1] * WORDS)), mask)
            for total, found in zip(sums, (low, high, builder.and_(low, high)), strict=True):
                builder.store(builder.add(builder.load(total), call("ctpop", vector, found)), total)
        totals = [call("vector.reduce.add", word, builder.load(total)) for total in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.int64, 3)(data, types.int64, masks, types.int64, types.int64), generate


@kernel
def count_bed(
    data: NDArray, stride: int, masks: NDArray, spans: NDArray, counts: NDArray, start: int, stop: int
) -> None:
    """Fill the variants ``start`` to ``stop`` of ``counts`` (kind, variant, group) from rows of ``stride`` bytes.

    A group's mask has the low bit of each of its samples. Its span is its first word, the word after its
    last, and its size. ``data`` and each mask end in `WORDS` spare words.
    """
    for group in range(len(masks)):
        first, words, size = spans[group, 0], spans[group, 1] - spans[group, 0], spans[group, 2]
        for v in range(start, stop):
            offset = (v - start) * stride + 8 * first
            low, high, both = _count_bits(data, offset, masks, group * masks.shape[1] + first, words)
            # The two bits are 11 for two copies of the second allele, 10 for one, 00 for none, 01 if missing.
            counts[0, v, group], counts[1, v, group] = both, high - both
            counts[2, v, group], counts[7, v, group] = size - low - high + both, low - both


@kernel
def split_bim(data: NDArray, has_centimorgans: bool) -> tuple[int, int, NDArray, NDArray, NDArray]:
    """Split the lines of a bim file at runs of white space. ``data`` must end in a line feed.

    Returns the number of variants; where a bad line starts, or -1; the positions; and the offsets and bytes
    of the chromosomes, names, first alleles and second alleles, as Arrow keeps text.
    """
    most = len(data) // _SHORTEST_BIM_LINE + 2
    positions, offsets = np.empty(most, np.int64), np.empty((4, most), np.int64)
    text, one = np.empty((4, len(data)), np.uint8), np.uint64(1)
    for column in range(4):
        offsets[column, 0] = 0
    rows, field, line, at = 0, 0, 0, np.uint64(0)
    while at < np.uint64(len(data)):
        if data[at] <= 32:
            if data[at] == 10 or data[at] == 13:
                if field != 0 and field != 6:
                    return rows, line, positions, offsets, text
                rows, field, line = rows + (field == 6), 0, int(np.int64(at)) + 1
            at += one
            continue
        if field == 0 and data[at] == _COMMENT:
            while data[at] != 10 and data[at] != 13:
                at += one
            continue
        if field == 2 and not has_centimorgans:
            field = 3
        if field == 2:
            while data[at] > 32:
                at += one
        elif field == 3:
            negative, value, digits = data[at] == 45, 0, 0
            at += np.uint64(negative)
            while 48 <= data[at] <= 57:
                value, digits, at = 10 * value + data[at] - 48, digits + 1, at + one
            if data[at] > 32 or not 0 < digits < 19:
                return rows, line, positions, offsets, text
            positions[rows] = -value if negative else value
        elif field < 6:
            column = field if field < 2 else field - 2
            end = np.uint64(offsets[column, rows])
            while data[at] > 32:
                text[column, end] = data[at]
                end, at = end + one, at + one
            offsets[column, rows + 1] = end
        else:
            return rows, line, positions, offsets, text
        field += 1
    return rows, -1, positions, offsets, text


@kernel
def _count_plain(calls: NDArray, group: NDArray, k: int, counts: NDArray) -> bool:
    """Count one group in a loop that vectorises, if every call is 0/0, 0/1, 1/1 or wholly missing."""
    size, called, missing, first, both = 0, 0, 0, 0, 0
    for sample in range(len(group)):
        a, b, kept = calls[3 * sample], calls[3 * sample + 1], group[sample] >= 0
        size += kept
        called += kept & ((a | b) >> 1 == 0)
        missing += kept & (a < 0) & (b < 0)
        first += kept & ((a | b) == 0)
        both += kept & (a == 1) & (b == 1)
    if called + missing < size:
        return False
    counts[0], counts[1], counts[k], counts[-2] = first, called - first - both, both, missing
    return True


@kernel
def count_calls(calls: NDArray, group: NDArray, k: int, counts: NDArray, row: int) -> bool:
    """Add one record to ``counts[row]``; False if a call names an allele beyond the ``k``.

    ``calls`` is cyvcf2's array: each sample's alleles, then its phase. Samples of group -1 are passed over.
    """
    ploidy, genotypes = calls.shape[1] - 1, k * (k + 1) // 2
    missing = genotypes + 2 * k
    if ploidy == 2 and counts.shape[1] == 1 and _count_plain(calls.reshape(-1), group, k, counts[row, 0]):
        return True
    for sample in range(len(group)):
        if group[sample] < 0:
            continue
        a, b = np.int64(calls[sample, 0]), np.int64(calls[sample, 1] if ploidy > 1 else _END)
        low, high = min(a, b), max(a, b)
        if high >= k:
            return False
        if ploidy > 2 and calls[sample, 2] != _END:
            kind = missing + (calls[sample, :ploidy].max() >= 0)
        elif low >= 0:
            kind = low * (2 * k - low - 1) // 2 + high
        elif high < 0:
            kind = missing
        else:
            kind = genotypes + high + (0 if b == _END else k)
        counts[row, group[sample], kind] += 1
    return True
