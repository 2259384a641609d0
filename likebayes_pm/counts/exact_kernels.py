"""Kernels for Hardy-Weinberg's exact test and Bayes factor.

A table holds the genotypes 11, 12, ..., 22, ..., and ``males`` the hemizygous males by allele. Given the
allele counts, a table's probability is proportional to 2^heterozygotes over the factorials of all its cells.
``logs`` is a table of log factorials.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.simd import any_lane, exp, load, log, maximum, select, store

_LOG_2 = math.log(2)
_NEGLIGIBLE = 1e-13
_UNTIED = 1 + 1e-11
_LEAST_LOG = -600.0  # below this, weights relative to the observed table could overflow
_EXACT_LOGS = 20_000  # individuals up to which a table's probability is good to 1e-10
_LEAST_COMPLEMENT = 0.01
_BLOCK = 128


@kernel(inline="always")
def log_factorial(n: int, logs: NDArray) -> float:
    return logs[np.uint64(n)] if n < len(logs) else math.lgamma(n + 1.0)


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
def _outward(weight: float, p: float, q: float, r: float, s: float) -> float:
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
        result += math.exp(_log_weight(x, h, y, logs) - limit) * (1 + _outward(1.0, p, q, r, s))
    return math.log(result) + limit - total


@kernel
def _by_tails(x: int, h: int, y: int, own: float, logs: NDArray) -> tuple[float, float]:
    """The log p-value of (x, h, y), whose own log probability is ``own``, and that table's share of it."""
    if own < _LEAST_LOG:
        log_p = log_tail(2 * x + h, 2 * y + h, own + tie_tolerance(2 * (x + h + y)), logs)
        return log_p, math.exp(own - log_p)
    up = _rises(x, h, y)
    p, q, r, s = _factors(x, h, y, up)
    likelier, weight = 0.0, p * q / (r * s)
    while weight > _UNTIED:
        likelier += weight
        p, q, r, s = p - 1, q - 1, r + 1, s + 1
        weight *= p * q / (r * s)
    tails = 1 + weight + _outward(weight, p - 1, q - 1, r + 1, s + 1)
    p, q, r, s = _factors(x, h, y, not up)
    tails += _outward(1.0, p, q, r, s)
    return -math.log1p(likelier / tails), 1 / tails


@kernel
def two_allele_tests(tables: NDArray, logs: NDArray) -> NDArray:
    """Rows of the log p-value, the p-value, and the observed table's share of it.

    Most p-values are large, and are one minus the few likelier tables; those are summed for eight variants
    at once. Small p-values and large samples would lose digits that way, and sum their tails instead.
    """
    result, block = np.empty((3, len(tables))), np.empty((8, _BLOCK))
    for start in range(0, len(tables), _BLOCK):
        size = min(_BLOCK, len(tables) - start)
        for i in range(_BLOCK):
            v = start + min(i, size - 1)
            x, h, y = tables[v, 0], tables[v, 1], tables[v, 2]
            block[0, i], block[1, i], block[2, i], block[3, i] = _factors(x, h, y, _rises(x, h, y))
            block[4, i] = _log_weight(x, h, y, logs) - _log_total_weight(2 * x + h, 2 * y + h, logs)
            block[5, i] = 1.0 if x + h + y < _EXACT_LOGS and block[4, i] > -20 else 0.0
        for i in range(0, size, 8):
            p, q = load(block, i, 8), load(block, _BLOCK + i, 8)
            r, s = load(block, 2 * _BLOCK + i, 8), load(block, 3 * _BLOCK + i, 8)
            observed = exp(maximum(load(block, 4 * _BLOCK + i, 8), _LEAST_LOG))
            left = load(block, 5 * _BLOCK + i, 8)
            weight, least = observed * left, observed * _UNTIED
            while any_lane(weight > 0.0):
                for _ in range(4):
                    weight *= p * q / (r * s)
                    weight = select(weight > least, weight, 0.0)
                    left -= weight
                    p, q, r, s = p - 1.0, q - 1.0, r + 1.0, s + 1.0
                weight = select(left > _LEAST_COMPLEMENT, weight, 0.0)
            store(block, 5 * _BLOCK + i, left)
            store(block, 6 * _BLOCK + i, log(maximum(left, _LEAST_COMPLEMENT)))
            store(block, 7 * _BLOCK + i, observed / left)
        for i in range(size):
            v = start + i
            result[0, v], result[1, v], result[2, v] = block[6, i], block[5, i], block[7, i]
            if not block[5, i] > _LEAST_COMPLEMENT:
                log_p, share = _by_tails(tables[v, 0], tables[v, 1], tables[v, 2], block[4, i], logs)
                result[0, v], result[1, v], result[2, v] = log_p, math.exp(log_p), share
    return result


@kernel(inline="always")
def _summaries(tables: NDArray, males: NDArray, k: int, logs: NDArray) -> tuple[NDArray, NDArray]:
    """Allele by table, the copies; and rows of the inbreeding coefficient and two log evidences.

    The evidences are those of equilibrium and of free frequencies, under uniform priors. ``males`` may have
    no columns.
    """
    copies, result = np.zeros((k, len(tables)), np.int64), np.empty((3, len(tables)))
    cells = k * (k + 1) // 2
    for v in range(len(tables)):
        n, heterozygotes, cell, weight = 0, 0, 0, 0.0
        for i in range(k):
            for j in range(i, k):
                count = tables[v, cell]
                copies[i, v] += count
                copies[j, v] += count
                n += count
                heterozygotes += count * (i != j)
                weight -= log_factorial(count, logs)
                cell += 1
        unlike, haploid = 0.0, 0
        for i in range(k):
            unlike += copies[i, v] * (2.0 * n - copies[i, v])
            if males.shape[1]:
                copies[i, v] += males[v, i]
                haploid += males[v, i]
                weight -= log_factorial(males[v, i], logs)
            weight += log_factorial(copies[i, v], logs)
        shared = log_factorial(n, logs) + log_factorial(haploid, logs) + log_factorial(k - 1, logs)
        result[0, v] = 1 - 4.0 * n * heterozygotes / unlike
        result[1, v] = shared + weight + heterozygotes * _LOG_2 - log_factorial(2 * n + haploid + k - 1, logs)
        result[2, v] = (
            shared
            + log_factorial(cells - 1, logs)
            - log_factorial(n + cells - 1, logs)
            - log_factorial(haploid + k - 1, logs)
        )
    return copies, result


@kernel
def summaries(tables: NDArray, males: NDArray, k: int, logs: NDArray) -> tuple[NDArray, NDArray]:
    """`_summaries`, with its loops unrolled for the usual two alleles."""
    return _summaries(tables, males, 2, logs) if k == 2 else _summaries(tables, males, k, logs)
