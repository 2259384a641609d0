"""Kernels for importance sampling of the rare genotype tables behind a very small exact p-value.

A table is drawn cell by cell. Each cell's distribution, given the earlier cells, is tempered: raised to a
``power`` below 1, which flattens it; a negative power favours its extremes. The arguments are as in
`multiallelic_kernels`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.counts.hardy_weinberg.exact_kernels import log_factorial
from likebayes_pm.counts.hardy_weinberg.multiallelic_kernels import log_table_constant

_LOG_2 = math.log(2)
_MAX_BINS = 128
_REACH = 7.0  # standard deviations of the flattened distribution, beyond which no count is proposed
_MIN_REACH = 12  # counts, for a distribution too narrow to be near normal
_HOMOZYGOTES = -1


@inner_kernel(forceinline=True)
def _log_weight(count: int, good: int, total: int, taken: int, logs: NDArray) -> float:
    """For ``count`` of the ``good`` among ``total`` copies: in a sample of ``taken``, or in homozygotes."""
    if taken == _HOMOZYGOTES:
        mixed = good - 2 * count
        others = (total - good - mixed) // 2
        return (
            mixed * _LOG_2
            - log_factorial(count, logs)
            - log_factorial(mixed, logs)
            - log_factorial(others, logs)
        )
    value = -log_factorial(count, logs) - log_factorial(good - count, logs)
    return value - log_factorial(taken - count, logs) - log_factorial(total - good - taken + count, logs)


@inner_kernel
def _draw(
    good: int, total: int, taken: int, power: float, uniform: float, bins: NDArray, logs: NDArray
) -> tuple[int, float]:
    """One cell's count, and the log probability of proposing it. A wide range is cut into equal bins."""
    share = good / max(total, 1)
    if taken == _HOMOZYGOTES:
        low, high, mean = max(0, good - total // 2), good // 2, good * share / 2
        variance = mean * (1 - share) ** 2
    else:
        low, high, mean = max(0, taken + good - total), min(good, taken), taken * share
        variance = mean * (1 - share) * (1 - taken / max(total, 1))
    if low >= high:
        return low, 0.0
    if power > 0:
        reach = _REACH * math.sqrt(variance / power) + _MIN_REACH / power
        low, high = int(max(float(low), mean - reach)), int(min(float(high), mean + reach))
    width = (high - low) // _MAX_BINS + 1
    used, largest, mass = (high - low) // width + 1, -math.inf, 0.0
    for place in range(used):
        bins[place] = power * _log_weight(
            min(low + place * width + width // 2, high), good, total, taken, logs
        )
        largest = max(largest, bins[place])
    for place in range(used):
        bins[place] = math.exp(bins[place] - largest) * min(width, high + 1 - low - place * width)
        mass += bins[place]
    place, left = 0, uniform * mass
    while place < used - 1 and left >= bins[place]:
        left -= bins[place]
        place += 1
    size = min(width, high + 1 - low - place * width)
    within = min(int(size * left / bins[place]), size - 1)
    return low + place * width + within, math.log(bins[place] / (size * mass))


@kernel
def tempered_tables(
    copies: NDArray, males: int, power: float, draws: int, rng: np.random.Generator, logs: NDArray
) -> NDArray:
    """The log probability of each table drawn, and in a second row that of proposing it."""
    k, constant = len(copies), log_table_constant(copies, males, logs)
    found, bins, left = np.empty((2, draws)), np.empty(_MAX_BINS), copies.copy()
    for table in range(draws):
        check_signals()
        total, value, proposed = 0, constant, 0.0
        for i in range(k):
            left[i] = copies[i]
            total += copies[i]
        for i in range(-1, k):  # the males, and then each allele
            partners = males
            if i >= 0:
                count, log_chance = _draw(left[i], total, _HOMOZYGOTES, power, rng.random(), bins, logs)
                partners, total = left[i] - 2 * count, total - left[i]
                value, proposed = (
                    value + partners * _LOG_2 - log_factorial(count, logs),
                    proposed + log_chance,
                )
            pool, total = total, total - partners
            for j in range(i + 1, k):
                count, log_chance = _draw(left[j], pool, partners, power, rng.random(), bins, logs)
                pool, partners = pool - left[j], partners - count
                left[j] -= count
                value, proposed = value - log_factorial(count, logs), proposed + log_chance
        found[0, table], found[1, table] = value, proposed
    return found
