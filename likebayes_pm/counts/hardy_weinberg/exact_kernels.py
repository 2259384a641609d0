"""Kernels for Hardy-Weinberg's exact test with two alleles, and for the summaries of any genotype table.

A table holds the genotypes 11, 12, ..., 22, ..., and ``males`` the hemizygous males by allele. Given the
allele counts, a table's probability is proportional to its *weight*: 2^heterozygotes over the factorials of
all its cells (Levene 1949). With two alleles a table is (x, h, y), the homozygotes around the heterozygotes,
and neighbouring tables' weights follow by the recurrence of Wigginton, Cutler and Abecasis (2005).

``tables`` and ``males`` have a column for each locus, and ``logs`` is a table of log factorials.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, kernel
from likebayes_pm.core.simd import any_lane, exp, fma, load, log, maximum, select, splat, store

_LOG_2 = math.log(2)
_LOG10_E = 1 / math.log(10)
_NEGLIGIBLE = 1e-13  # a table's weight, relative to the sum so far
_UNTIED = 1 + 1e-11  # a table is likelier than the observed one only beyond this ratio
_MIN_LOG_PROB = -600.0  # below this, weights relative to the observed table could overflow
_MAX_QUICK_SAMPLE = 20_000  # individuals up to which a table's probability is good to 1e-10
_MIN_COMPLEMENT = 0.01  # a smaller p-value would lose digits as one minus a sum
_MIN_QUICK_LOG_PROB = -20  # a less probable table is sure to have such a p-value
_BLOCK = 256
# Where a block keeps each table's further values, after its four `_factors`.
_WEIGHT, _LIKELIER, _LOG_PROB = 4 * _BLOCK, 5 * _BLOCK, 6 * _BLOCK


@kernel(inline="always")
def log_factorial(n: int, logs: NDArray, tabulated: bool = False) -> float:
    """With ``tabulated``, the caller vouches that ``n`` is within ``logs``."""
    return logs[np.uint64(n)] if tabulated or n < len(logs) else math.lgamma(n + 1.0)


@kernel(inline="always")
def _log_weight(x: int, h: int, y: int, logs: NDArray) -> float:
    return h * _LOG_2 - log_factorial(x, logs) - log_factorial(h, logs) - log_factorial(y, logs)


@kernel(inline="always")
def _log_total_weight(a: int, b: int, logs: NDArray) -> float:
    """The log of the summed weights of all tables with ``a`` and ``b`` copies of two alleles."""
    return (
        log_factorial(a + b, logs)
        - log_factorial((a + b) // 2, logs)
        - log_factorial(a, logs)
        - log_factorial(b, logs)
    )


@kernel(inline="always")
def _rises(x: int, h: int, y: int) -> bool:
    """Whether two more heterozygotes would make the table more probable."""
    return 4.0 * x * y > (h + 1.0) * (h + 2.0)


@kernel(inline="always")
def _factors(x: int, h: int, y: int, up: bool) -> tuple[float, float, float, float]:
    """The next table is pq / rs times as probable. At each step, p and q fall by 1 and r and s rise by 1."""
    if up:
        return float(x), float(y), (h + 1) / 2, h / 2 + 1
    return h / 2, (h - 1) / 2, x + 1.0, y + 1.0


@kernel
def _weight_beyond(weight: float, p: float, q: float, r: float, s: float) -> float:
    """The summed weights of all the tables beyond one, going away from the mode."""
    total = 0.0
    while weight > _NEGLIGIBLE * total:
        weight *= p * q / (r * s)
        total += weight
        p, q, r, s = p - 1, q - 1, r + 1, s + 1
    return total


@kernel
def tie_tolerance(copies: int) -> float:
    """A little more than the rounding error in a table's log probability."""
    return 1e-11 + 4e-14 * copies


@kernel
def log_tail(a: int, b: int, limit: float, logs: NDArray) -> float:
    """For two alleles, the log probability of the tables whose own is at most ``limit``."""
    a, b = min(a, b), max(a, b)
    total = _log_total_weight(a, b, logs)
    limit += total
    # Tables are numbered by x, the homozygotes of the rarer allele.
    mode = min(int((a + 1.0) * (a + 2.0) / (2.0 * (a + b + 3.0))), a // 2)
    if _log_weight(mode, a - 2 * mode, mode + (b - a) // 2, logs) <= limit:
        return 0.0
    result = 0.0
    for end in (0, a // 2):
        inside, x = mode, end
        if _log_weight(x, a - 2 * x, x + (b - a) // 2, logs) > limit:
            continue
        while abs(x - inside) > 1:
            middle = (x + inside) // 2
            if _log_weight(middle, a - 2 * middle, middle + (b - a) // 2, logs) > limit:
                inside = middle
            else:
                x = middle
        h, y = a - 2 * x, x + (b - a) // 2
        p, q, r, s = _factors(x, h, y, x < mode)
        result += math.exp(_log_weight(x, h, y, logs) - limit) * (1 + _weight_beyond(1.0, p, q, r, s))
    return math.log(result) + limit - total


@kernel
def _by_tails(x: int, h: int, y: int, log_prob: float, logs: NDArray) -> tuple[float, float]:
    """The log p-value of (x, h, y), whose own log probability is ``log_prob``, and that table's share of it."""
    if log_prob < _MIN_LOG_PROB:
        log_p = log_tail(2 * x + h, 2 * y + h, log_prob + tie_tolerance(2 * (x + h + y)), logs)
        return log_p, math.exp(log_prob - log_p)
    up = _rises(x, h, y)
    p, q, r, s = _factors(x, h, y, up)
    likelier, weight = 0.0, p * q / (r * s)
    while weight > _UNTIED:
        likelier += weight
        p, q, r, s = p - 1, q - 1, r + 1, s + 1
        weight *= p * q / (r * s)
    tails = 1 + weight + _weight_beyond(weight, p - 1, q - 1, r + 1, s + 1)
    p, q, r, s = _factors(x, h, y, not up)
    tails += _weight_beyond(1.0, p, q, r, s)
    return -math.log1p(likelier / tails), 1 / tails


@kernel(inline="always")
def _eight_steps(block: NDArray, i: int) -> bool:
    """For eight tables, add up the weights of the next eight if they are likelier. True if more may be.

    Each step multiplies the weight by a ratio of two quadratics, which are stepped exactly by their
    differences. Numerator and denominator are kept apart, so that the steps share one division.
    """
    p, q = load(block, i, 8), load(block, _BLOCK + i, 8)
    r, s = load(block, 2 * _BLOCK + i, 8), load(block, 3 * _BLOCK + i, 8)
    above, fall, below, rise = p * q, p + q - 1.0, r * s, r + s + 1.0
    weight, bottom, part = load(block, _WEIGHT + i, 8), splat(_UNTIED, 8), splat(0.0, 8)
    for _ in range(8):
        weight, bottom = weight * above, bottom * below
        part = fma(part, below, select(weight > bottom, weight, 0.0))
        above, fall, below, rise = above - fall, fall - 2.0, below + rise, rise + 2.0
    unit = _UNTIED / bottom
    store(block, _LIKELIER + i, fma(part, unit, load(block, _LIKELIER + i, 8)))
    store(block, _WEIGHT + i, select(weight > bottom, weight * unit, 0.0))
    store(block, i, p - 8.0)
    store(block, _BLOCK + i, q - 8.0)
    store(block, 2 * _BLOCK + i, r + 8.0)
    store(block, 3 * _BLOCK + i, s + 8.0)
    return any_lane(weight > bottom)


@kernel
def two_allele_tests(tables: NDArray, log_prob: NDArray, logs: NDArray, results: NDArray) -> None:
    """Fill the first rows of ``results`` with the p-value, the mid-p and the p-value's log to base 10.

    ``log_prob`` holds each table's log probability. Most p-values are large, and are one minus the few likelier
    tables. Small p-values and large samples would lose digits that way, and sum their tails instead.
    """
    block, waiting = np.zeros(7 * _BLOCK), np.empty(_BLOCK // 8, np.int64)
    for start in range(0, len(log_prob), _BLOCK):
        check_signals()
        xs, hs, ys = tables[0, start:], tables[1, start:], tables[2, start:]
        log_probs, size = log_prob[start:], min(_BLOCK, len(log_prob) - start)
        for i in range(size):
            x, h, y = xs[i], hs[i], ys[i]
            p, q, r, s = _factors(x, h, y, _rises(x, h, y))
            block[i], block[_BLOCK + i], block[2 * _BLOCK + i], block[3 * _BLOCK + i] = p, q, r, s
            quick = (x + h + y < _MAX_QUICK_SAMPLE) & (log_probs[i] > _MIN_QUICK_LOG_PROB)
            block[_WEIGHT + i], block[_LIKELIER + i] = 1.0 if quick else 0.0, 0.0 if quick else math.inf
            block[_LOG_PROB + i] = max(log_probs[i], _MIN_LOG_PROB)
        left = (size + 7) // 8
        for place in range(left):
            waiting[place] = 8 * place
        while left:  # in turns, so that the processor has no branch to guess
            turns, left = left, 0
            for place in range(turns):
                waiting[left] = waiting[place]
                left += _eight_steps(block, waiting[place])
        for i in range(0, size, 8):
            observed = exp(load(block, _LOG_PROB + i, 8))
            rest = 1.0 - observed * load(block, _LIKELIER + i, 8)
            store(block, i, rest)
            store(block, _BLOCK + i, rest - observed * 0.5)
        for i in range(0, size, 8):
            store(block, 2 * _BLOCK + i, log(maximum(load(block, i, 8), _MIN_COMPLEMENT)) * _LOG10_E)
        exact, mid, log10 = results[0, start:], results[1, start:], results[2, start:]
        for i in range(size):
            exact[i], mid[i], log10[i] = block[i], block[_BLOCK + i], block[2 * _BLOCK + i]
        for eight in range(0, size, 8):
            if any_lane(load(block, eight, 8) <= _MIN_COMPLEMENT):
                for i in range(eight, min(eight + 8, size)):
                    if exact[i] <= _MIN_COMPLEMENT:
                        log_p, share = _by_tails(xs[i], hs[i], ys[i], log_probs[i], logs)
                        exact[i], log10[i] = math.exp(log_p), log_p * _LOG10_E
                        mid[i] = exact[i] * (1 - share / 2)


@kernel(inline="always")
def _log_compositions(n: int, k: int, logs: NDArray, tabulated: bool) -> float:
    """The log number of ways in which ``k`` counts can add up to ``n``."""
    whole = log_factorial(n + k - 1, logs, tabulated)
    return whole - log_factorial(n, logs, tabulated) - log_factorial(k - 1, logs, tabulated)


@kernel(inline="always")
def _summarise(
    tables: NDArray, males: NDArray, k: int, logs: NDArray, small_diploid: bool, results: Any
) -> None:
    """``small_diploid`` vouches that there are no males, and that every factorial is tabulated."""
    copies, log_prob, inbreeding, log_bayes_factor = results
    sexed = not small_diploid and len(males) > 0
    for v in range(len(log_prob)):
        n, haploid, heterozygotes, weight = 0, 0, 0, 0.0
        earlier, unlike_pairs = 0.0, 0.0  # the diploids' copies so far, and their pairs of different alleles
        for i in range(k):
            diploid = 0
            for j in range(k):
                low = min(i, j)
                count = tables[low * (2 * k - low - 1) // 2 + max(i, j), v]
                diploid += 2 * count if i == j else count
                if i <= j:
                    n += count
                    heterozygotes += count if i != j else 0
                    weight -= log_factorial(count, logs, small_diploid)
            single = males[i, v] if sexed else 0
            haploid += single
            unlike_pairs, earlier = unlike_pairs + earlier * diploid, earlier + diploid
            weight += log_factorial(diploid + single, logs, small_diploid)
            weight -= log_factorial(single, logs) if sexed else 0.0
            copies[i, v] = diploid + single
        weight += heterozygotes * _LOG_2 + log_factorial(n, logs, small_diploid)
        weight -= log_factorial(2 * n + haploid, logs, small_diploid)
        # Under equilibrium and a uniform prior, all allele counts are equally probable.
        odds = _log_compositions(n, k * (k + 1) // 2, logs, small_diploid) - _log_compositions(
            2 * n + haploid, k, logs, small_diploid
        )
        if sexed:
            weight += log_factorial(haploid, logs)
            odds += _log_compositions(haploid, k, logs, False)
        log_prob[v], log_bayes_factor[v] = weight, weight + odds
        inbreeding[v] = 1 - 2.0 * n * heterozygotes / unlike_pairs


@kernel
def summarise(tables: NDArray, males: NDArray, k: int, largest: int, logs: NDArray, results: Any) -> None:
    """Fill the arrays ``results``: each allele's copies, the table's log probability given those, its
    inbreeding coefficient and its log Bayes factor.

    ``males`` may have no rows. No count exceeds ``largest``.
    """
    if k == 2 and not len(males) and 6 * largest + 2 < len(logs):  # compiled without loops or branches
        _summarise(tables, males, 2, logs, True, results)
    else:
        _summarise(tables, males, k, logs, False, results)
