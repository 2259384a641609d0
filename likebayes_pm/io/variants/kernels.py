"""Kernels that read variant files: they count calls by group of samples, with the kinds of `variants.Calls`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm._backend.intrinsics import count_bit_pairs
from likebayes_pm.core.kernels import kernel

_END = -2  # htslib pads a call of lower ploidy with this
_MIN_BIM_LINE_BYTES = 10
_COMMENT, _SPACE, _LINE_FEED, _RETURN, _MINUS, _ZERO, _NINE = b"# \n\r-09"
_MAX_DIGITS = 18
_NO_VALUE = -2e9  # htslib marks a missing integer with one below this, and a missing float with NaN
_STEPS_A_PHRED, _MAX_PHRED = 100, 256
_LINEAR = np.append(10 ** (np.arange(_MAX_PHRED * _STEPS_A_PHRED) / (-10 * _STEPS_A_PHRED)), 0).astype(
    np.float32
)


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
            low, high, both = count_bit_pairs(data, offset, masks, group * masks.shape[1] + first, words)
            # The two bits are 11 for two copies of the second allele, 10 for one, 00 for none, 01 if missing.
            counts[0, v, group], counts[1, v, group] = both, high - both
            counts[2, v, group], counts[7, v, group] = size - low - high + both, low - both


@kernel
def split_bim(data: NDArray, has_centimorgans: bool) -> tuple[int, int, NDArray, NDArray, NDArray]:
    """Split the lines of a bim file at runs of white space. ``data`` must end in a line feed.

    Returns the number of variants; where a bad line starts, or -1; the positions; and the offsets and bytes
    of the chromosomes, names, first alleles and second alleles, as Arrow keeps text.
    """
    max_rows = len(data) // _MIN_BIM_LINE_BYTES + 2
    positions, offsets = np.empty(max_rows, np.int64), np.empty((4, max_rows), np.int64)
    text, one = np.empty((4, len(data)), np.uint8), np.uint64(1)
    for column in range(4):
        offsets[column, 0] = 0
    # The fields are chromosome, name, genetic distance, position and two alleles. ``at`` is unsigned, for speed.
    rows, field, line, at = 0, 0, 0, np.uint64(0)
    while at < np.uint64(len(data)):
        if data[at] <= _SPACE:
            if data[at] == _LINE_FEED or data[at] == _RETURN:
                if field != 0 and field != 6:
                    return rows, line, positions, offsets, text
                rows, field, line = rows + (field == 6), 0, int(np.int64(at)) + 1
            at += one
            continue
        if field == 0 and data[at] == _COMMENT:
            while data[at] != _LINE_FEED and data[at] != _RETURN:
                at += one
            continue
        if field == 2 and not has_centimorgans:
            field = 3
        if field == 2:
            while data[at] > _SPACE:
                at += one
        elif field == 3:
            negative, value, digits = data[at] == _MINUS, 0, 0
            at += np.uint64(negative)
            while _ZERO <= data[at] <= _NINE:
                value, digits, at = 10 * value + data[at] - _ZERO, digits + 1, at + one
            if data[at] > _SPACE or not 0 < digits <= _MAX_DIGITS:
                return rows, line, positions, offsets, text
            positions[rows] = -value if negative else value
        elif field < 6:
            column = field if field < 2 else field - 2
            end = np.uint64(offsets[column, rows])
            while data[at] > _SPACE:
                text[column, end] = data[at]
                end, at = end + one, at + one
            offsets[column, rows + 1] = end
        else:
            return rows, line, positions, offsets, text
        field += 1
    return rows, -1, positions, offsets, text


@kernel
def count_calls(calls: NDArray, group: NDArray, k: int, counts: NDArray, row: int) -> bool:
    """Add one record to ``counts[row]``; False if a call names an allele beyond the ``k``.

    ``calls`` is cyvcf2's array: each sample's alleles, then its phase. Samples of group -1 are passed over.
    """
    ploidy, genotypes = calls.shape[1] - 1, k * (k + 1) // 2
    missing = genotypes + 2 * k
    polyploid = missing + 1
    for sample in range(len(group)):
        if group[sample] < 0:
            continue
        a, b = np.int64(calls[sample, 0]), np.int64(calls[sample, 1] if ploidy > 1 else _END)
        low, high = min(a, b), max(a, b)
        if high >= k:
            return False
        kind: Any
        if ploidy > 2 and calls[sample, 2] != _END:
            kind = polyploid if calls[sample, :ploidy].max() >= 0 else missing
        elif low >= 0:
            kind = low * (2 * k - low - 1) // 2 + high
        elif high < 0:
            kind = missing
        else:
            kind = genotypes + high + (0 if b == _END else k)
        counts[row, group[sample], kind] += 1
    return True


@kernel
def store_likelihoods(values: NDArray, to_phred: float, listed: int, calls: NDArray, stored: NDArray) -> int:
    """Fill ``stored`` (genotype by sample) from one record's PL or GL, as `Calls.likelihoods` describes.

    A diploid has ``listed`` values, of which those of a placeholder allele come last and are dropped. Returns the
    number of called diploids that have some values, but not that many.
    """
    genotypes, width, ploidy, incomplete = len(stored), values.shape[1], calls.shape[1] - 1, 0
    for sample in range(len(values)):
        present, best = 0, np.inf
        for i in range(width):
            value = values[sample, i]
            if value > _NO_VALUE or value == -np.inf:
                present += 1
                best = min(best, value * to_phred) if i < genotypes else best
        a, b = calls[sample, 0], calls[sample, 1] if ploidy > 1 else _END
        is_called = a >= 0 and b >= 0 and (ploidy == 2 or calls[sample, 2] == _END)
        if present == listed and best < np.inf and (is_called or max(a, b) < 0):
            total = 0.0
            for i in range(genotypes):
                step = min(
                    max(values[sample, i] * to_phred - best, 0.0) * _STEPS_A_PHRED + 0.5, len(_LINEAR) - 1
                )
                stored[i, sample] = _LINEAR[int(step)] if step >= 0 else 0.0
                total += stored[i, sample]
            if is_called or total < genotypes:
                continue
        for i in range(genotypes):
            stored[i, sample] = 0.0
        if is_called:
            stored[max(a, b) * (max(a, b) + 1) // 2 + min(a, b), sample] = 1.0
            incomplete += present > 0
    return incomplete
