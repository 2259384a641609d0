"""Kernels for the exact test with many alleles or with hemizygous males: enumeration and Monte Carlo.

The Monte Carlo tables are independent, each built from hypergeometric draws (Huber et al. 2006).

``copies`` holds the counts of the alleles that occur, rarest first. ``limit`` is the greatest log probability
of a table that counts towards the p-value. See `exact_kernels` for the rest.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, kernel
from likebayes_pm.counts.hardy_weinberg.exact_kernels import log_factorial, log_tail

_LOG_2 = math.log(2)
_MALE = -1


@kernel
def log_table_constant(copies: NDArray, males: int, logs: NDArray) -> float:
    """What turns the log weight of a table into its log probability."""
    total, result = 0, log_factorial(males, logs)
    for count in copies:
        total += count
        result += log_factorial(count, logs)
    return result + log_factorial((total - males) // 2, logs) - log_factorial(total, logs)


@kernel
def _free_cells(k: int, males: int) -> NDArray:
    """The cells to fill, as pairs of alleles: the males, then each heterozygote but the commonest."""
    cells, found = np.empty((k + k * k // 2, 2), np.int64), 0
    for i in range(k if males else 0):
        cells[found, 0], cells[found, 1] = i, _MALE
        found += 1
    for i in range(k - 2):
        for j in range(i + 1, k):
            cells[found, 0], cells[found, 1] = i, j
            found += 1
    return cells[:found]


@kernel
def enumerated_log_p(copies: NDArray, males: int, limit: float, budget: int, logs: NDArray) -> float:
    """The log p-value by backtracking, or NaN if that takes more than ``budget`` steps.

    Once the males or an allele are placed, the probability of all completions has a closed form. If it is
    within the limit they all count, unvisited; and the last two alleles are left to `log_tail`.
    """
    k = len(copies)
    cells = _free_cells(k, males)
    value, last = np.zeros(len(cells), np.int64), np.zeros(len(cells), np.int64)
    weight = np.empty(len(cells) + 1)
    weight[0] = log_table_constant(copies, males, logs)
    left, males_left = copies.copy(), males
    total, depth, entering = 0.0, 0, True
    for _ in range(budget):
        check_signals()
        i, j = cells[depth, 0], cells[depth, 1]
        closes = j == k - 1  # the allele's remaining copies pair up, so their number must be even
        if not entering:
            left[i] += value[depth]
            if j == _MALE:
                males_left += value[depth]
            else:
                left[j] += value[depth]
            value[depth] += 2 if closes else 1
        elif j == _MALE:
            value[depth], last[depth] = max(0, males_left - left[i + 1 :].sum()), min(males_left, left[i])
        else:
            value[depth], last[depth] = left[i] % 2 if closes else 0, min(left[i], left[j])
        count, entering = value[depth], False
        if count > last[depth]:
            depth -= 1
            if depth < 0:
                return math.log(total) + limit
            continue
        left[i] -= count
        placed = weight[depth] - log_factorial(count, logs)
        if j == _MALE:
            males_left -= count
        else:
            left[j] -= count
            placed += count * _LOG_2 - (log_factorial(left[i] // 2, logs) if closes else 0.0)
        if closes or i == k - 1:
            start, remaining, whole = i + 1 if closes else 0, 0, placed
            for allele in range(start, k):
                remaining += left[allele]
                whole -= log_factorial(left[allele], logs)
            whole += log_factorial(remaining, logs) - log_factorial(remaining // 2, logs)
            if whole <= limit:
                total += math.exp(whole - limit) if whole > limit - 50 else 0.0
                continue
            if start == k - 2:
                total += math.exp(whole - limit + log_tail(left[k - 2], left[k - 1], limit - whole, logs))
                continue
        depth, entering = depth + 1, True
        weight[depth] = placed
    return math.nan


@kernel
def _hypergeometric(good: int, total: int, taken: int, rng: np.random.Generator, logs: NDArray) -> int:
    """A hypergeometric draw, by inversion outwards from the mode."""
    bad = total - good
    least, most = max(0, taken - bad), min(good, taken)
    if least == most:
        return least
    mode = min(max(int((taken + 1.0) * (good + 1.0) / (total + 2.0)), least), most)
    log_mode = log_factorial(good, logs) - log_factorial(mode, logs) - log_factorial(good - mode, logs)
    log_mode += (
        log_factorial(bad, logs) - log_factorial(taken - mode, logs) - log_factorial(bad - taken + mode, logs)
    )
    log_mode += log_factorial(taken, logs) + log_factorial(total - taken, logs) - log_factorial(total, logs)
    above = below = math.exp(log_mode)
    u, high, low = rng.random() - above, mode, mode
    while u > 0 and above + below > 1e-18:
        above *= float(good - high) * (taken - high) / ((high + 1.0) * (bad - taken + high + 1))
        high += 1
        u -= above
        if u <= 0:
            return high
        below *= float(low) * (bad - taken + low) / ((good - low + 1.0) * (taken - low + 1))
        low -= 1
        u -= below
        if u <= 0:
            return low
    return mode


@kernel
def _remove_sample(
    left: NDArray, start: int, total: int, taken: int, rng: np.random.Generator, logs: NDArray
) -> float:
    """Remove ``taken`` random copies from the ``total`` in ``left[start:]``; return their log factorials."""
    result = 0.0
    for allele in range(len(left) - 1, start - 1, -1):
        if taken == 0:
            break
        count = _hypergeometric(left[allele], total, taken, rng, logs)
        total, taken = total - left[allele], taken - count
        left[allele] -= count
        result += log_factorial(count, logs)
    return result


@kernel
def simulated_hits(
    copies: NDArray, males: int, limit: float, replicates: int, rng: np.random.Generator, logs: NDArray
) -> int:
    """How many of ``replicates`` independent tables with these allele counts are within the limit."""
    constant, left, hits = log_table_constant(copies, males, logs), copies.copy(), 0
    for _ in range(replicates):
        check_signals()
        total = 0
        for i in range(len(copies)):
            left[i] = copies[i]
            total += copies[i]
        value = constant - _remove_sample(left, 0, total, males, rng, logs)
        total -= males
        for i in range(len(copies)):
            # Each diploid has a first and a second place; a homozygote has this allele in both.
            first = _hypergeometric(total // 2, total, left[i], rng, logs)
            homozygotes = _hypergeometric(first, total // 2, left[i] - first, rng, logs)
            partners = left[i] - 2 * homozygotes
            value += partners * _LOG_2 - log_factorial(homozygotes, logs)
            value -= _remove_sample(left, i + 1, total - left[i], partners, rng, logs)
            total -= left[i] + partners
        hits += value <= limit
    return hits
