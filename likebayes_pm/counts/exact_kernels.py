"""Kernels for Hardy-Weinberg's exact test and Bayes factor.

A table holds the genotypes 11, 12, ..., 22, ..., and ``males`` the hemizygous males by allele. Given the
allele counts, a table's probability is proportional to 2^heterozygotes over the factorials of all its cells.
``logs`` is a table of log factorials.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

_LOG_2 = math.log(2)
_NEGLIGIBLE = 1e-13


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


@kernel(inline="always")
def two_alleles(x: int, h: int, y: int, logs: NDArray) -> tuple[float, float]:
    """The log of the exact p-value of the genotypes (x, h, y), and the observed table's share of it."""
    own = _log_weight(x, h, y, logs) - _log_total_weight(2 * x + h, 2 * y + h, logs)
    if own < -600:  # the weights below would overflow
        log_p = log_tail(2 * x + h, 2 * y + h, own + tie_tolerance(2 * (x + h + y)), logs)
        return log_p, math.exp(own - log_p)
    up = 4.0 * x * y > (h + 1.0) * (h + 2.0)
    p, q, r, s = _factors(x, h, y, up)
    likelier, weight = 0.0, p * q / (r * s)
    while weight > 1 + 1e-11:
        likelier += weight
        p, q, r, s = p - 1, q - 1, r + 1, s + 1
        weight *= p * q / (r * s)
    if x + h + y < 20_000:  # the log factorials then have digits to spare for a complement
        observed = math.exp(own)
        if likelier * observed < 0.98:
            return math.log(1 - likelier * observed), observed / (1 - likelier * observed)
    tails = 1 + weight + _outward(weight, p - 1, q - 1, r + 1, s + 1)
    p, q, r, s = _factors(x, h, y, not up)
    tails += _outward(1.0, p, q, r, s)
    return -math.log1p(likelier / tails), 1 / tails


@kernel
def two_allele_tests(tables: NDArray, logs: NDArray) -> NDArray:
    """`two_alleles` for each row, as two rows of results."""
    result = np.empty((2, len(tables)))
    for v in range(len(tables)):
        result[0, v], result[1, v] = two_alleles(tables[v, 0], tables[v, 1], tables[v, 2], logs)
    return result


@kernel
def summaries(tables: NDArray, males: NDArray, k: int, logs: NDArray) -> tuple[NDArray, NDArray]:
    """Allele by table, the copies; and rows of the inbreeding coefficient and two log evidences.

    The evidences are those of equilibrium and of free frequencies, under uniform priors. ``males`` may have
    no columns.
    """
    copies, result = np.zeros((k, len(tables)), np.int64), np.empty((3, len(tables)))
    cells = tables.shape[1]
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
