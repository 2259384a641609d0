"""Kernels that count genotype calls by group of samples, in the layout of `variants.Calls`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

_END = -2  # htslib pads a call of lower ploidy with this


@intrinsic
def _word_at(_: Any, data: Any, offset: Any) -> Any:
    """Eight bytes from any offset: the rows of a bed file are not aligned."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.load(
            builder.bitcast(builder.gep(start, [values[1]]), ir.IntType(64).as_pointer()), align=1
        )

    return types.int64(data, offset), generate


@intrinsic
def _ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@kernel
def count_bed(data: NDArray, stride: int, masks: NDArray, spans: NDArray, counts: NDArray) -> None:
    """Fill ``counts`` (variant, group, kind) from rows of ``stride`` bytes, with a word's slack after them.

    A group's mask has the low bit of each of its samples. Its span is its first word, the word after its
    last, and its size.
    """
    for v in range(len(counts)):
        for group in range(len(masks)):
            start, mask = v * stride + 8 * spans[group, 0], masks[group, spans[group, 0] : spans[group, 1]]
            low, high, both = 0, 0, 0
            for w in range(len(mask)):
                word = _word_at(data, start + 8 * w)
                low += _ones(word & mask[w])
                high += _ones((word >> 1) & mask[w])
                both += _ones(word & (word >> 1) & mask[w])
            # The two bits are 11 for two copies of the second allele, 10 for one, 00 for none, 01 if missing.
            counts[v, group, 0], counts[v, group, 1] = both, high - both
            counts[v, group, 2], counts[v, group, 7] = spans[group, 2] - low - high + both, low - both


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
