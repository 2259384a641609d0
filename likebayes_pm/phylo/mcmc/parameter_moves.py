"""Proposals for a model's integer variables, and reversible jumps among substitution models."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS

PAIRS_OF_BASES = 6
_SPLIT_SCALE = 0.3  # of the logistic gap between the log rates of a group's two halves
_LONGEST_INTEGER_STEP = 100


@inner_kernel
def other_integer(rng: np.random.Generator, value: float, lowest: int, highest: int) -> float:
    """A symmetric proposal: any number of the range or, where that is empty, a step that is usually short.

    It may offer the same number again, since always offering the other of two could make the chain periodic.
    """
    if lowest <= highest:
        return lowest + math.floor(rng.random() * (highest - lowest + 1))
    return value + math.copysign(math.floor(_LONGEST_INTEGER_STEP ** (rng.random() ** 3)), rng.random() - 0.5)


@kernel
def jump(rng: np.random.Generator, values: NDArray, grouping: int, first_rate: int) -> float:
    """`split_or_merge` on a mixed model's ``rate_grouping`` and ``group_rates``, at these places in ``values``.

    The rates are in the coordinates of PyMC's simplex: their logs less the mean log, without the last.
    """
    count = PAIRS_OF_BASES
    rates, groups, total = np.ones(count), np.empty(count, np.int64), 0.0
    for i in range(count - 1):
        rates[i] = math.exp(values[first_rate + i])
        rates[count - 1] /= rates[i]
    for i in range(count):
        groups[i], total = LEADERS[int(values[grouping]), i], total + rates[i]
    scale, mean_log = (
        rng.standard_gamma(float(count)) / total,
        0.0,
    )  # makes a flat Dirichlet into exponentials
    for i in range(count):
        rates[i] *= scale
    log_ratio = split_or_merge(rng, rates, groups)
    for i in range(count):
        mean_log += math.log(rates[i]) / count
    for i in range(count - 1):
        values[first_rate + i] = math.log(rates[i]) - mean_log
    for number in range(len(LEADERS)):
        same = True
        for i in range(count):
            same &= LEADERS[number, i] == groups[i]
        if same:
            values[grouping] = number
    return log_ratio


@inner_kernel
def split_or_merge(rng: np.random.Generator, values: NDArray, groups: NDArray) -> float:
    """A reversible jump (Green 1995): merge the rate groups of two random pairs of bases, or split their group.

    Returns the log acceptance ratio without the likelihood. The values are independent Exponential(1). Those
    that lead no group are redrawn from that prior, so the ratio leaves them out.
    """
    count = PAIRS_OF_BASES
    i = int(count * rng.random())
    j = (i + 1 + int((count - 1) * rng.random())) % count
    splitting, sizes, leaders = groups[i] == groups[j], (0, 0), (count, count)
    halves = 0  # two bits for each pair: 1 if it goes with i, 2 if with j
    for k in range(count):
        if groups[k] == groups[i] or groups[k] == groups[j]:
            second = (k == j or (k != i and rng.random() < 0.5)) if splitting else groups[k] == groups[j]
            halves |= (1 + second) << 2 * k
            sizes = (sizes[0] + 1 - second, sizes[1] + second)
            leaders = (leaders[0], min(leaders[1], k)) if second else (min(leaders[0], k), leaders[1])
    # The halves have the log rates a and b, and the whole has their mean, weighted by size.
    share, first = sizes[0] / (sizes[0] + sizes[1]), min(leaders[0], leaders[1])
    if splitting:
        u, mean = rng.random(), math.log(values[first])
        gap = _SPLIT_SCALE * math.log(u / (1 - u))
        a, b = mean + (1 - share) * gap, mean - share * gap
        values[leaders[0]], values[leaders[1]] = math.exp(a), math.exp(b)
    else:
        a, b = math.log(values[leaders[0]]), math.log(values[leaders[1]])
        mean, gap = share * a + (1 - share) * b, a - b
        values[first], values[max(leaders[0], leaders[1])] = math.exp(mean), -math.log1p(-rng.random())
    for k in range(count):
        half = (halves >> 2 * k) & 3
        if half:
            groups[k] = leaders[half - 1] if splitting else first
    logistic = -abs(gap) / _SPLIT_SCALE - 2 * math.log1p(math.exp(-abs(gap) / _SPLIT_SCALE))
    log_ratio = a + b - mean - math.exp(a) - math.exp(b) + math.exp(mean)
    log_ratio += (sizes[0] + sizes[1] - 2) * math.log(2) - logistic + math.log(_SPLIT_SCALE)
    return log_ratio if splitting else -log_ratio
