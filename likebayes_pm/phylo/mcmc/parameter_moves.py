"""The prior of the substitution parameters, and proposals for them and for the substitution model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

# The columns for a value x. Up to a constant, the log density of log x between LOWER and UPPER is
#   POWER log x - RATE x + SECOND_POWER log(1 + SIGN x) - LOG_SQUARE (log x)^2.
# A fixed value has an UPPER of 0. SIMPLEX_NUMBER is 1 or 2 for the members of a simplex, or else 0.
POWER, RATE, SECOND_POWER, SIGN, LOG_SQUARE, LOWER, UPPER, SIMPLEX_NUMBER, PRIOR_COLUMNS = range(9)
PAIRS_OF_BASES = 6
_SPLIT_SCALE = 0.3  # of the logistic gap between the log rates of a group's two halves


class PriorTables(NamedTuple):
    lengths: NDArray
    """The three numbers of `likebayes_pm.phylo.mcmc.tree_moves`."""
    values: NDArray
    """A row for each of the ``values`` of a `PackedModel`."""
    jumping: bool
    """Whether the chain jumps among substitution models."""
    constant: float
    """What the tables leave out of the log density of the topology, the lengths and the logs of the values."""


@inner_kernel
def log_prior(table: NDArray, values: NDArray) -> float:
    total = 0.0
    for i in range(len(values)):
        x = values[i]
        if table[i, UPPER] > 0:
            if not table[i, LOWER] < x < table[i, UPPER]:
                return -np.inf
            log_x = math.log(x)
            total += (table[i, POWER] - table[i, LOG_SQUARE] * log_x) * log_x - table[i, RATE] * x
            total += table[i, SECOND_POWER] * math.log1p(table[i, SIGN] * x)
    return total


@kernel
def log_priors(table: NDArray, values: NDArray) -> NDArray:
    """`log_prior` for each row of ``values``."""
    out = np.empty(len(values))
    for row in range(len(values)):
        out[row] = log_prior(table, values[row])
    return out


@inner_kernel
def multiply_values(table: NDArray, direction: NDArray, step: float, values: NDArray) -> None:
    """Step along ``direction`` in the logs of the values, and make each simplex sum to 1 again."""
    for i in range(len(values)):
        values[i] *= math.exp(step * direction[i])
    for simplex in range(1, 3):
        total = 0.0
        for i in range(len(values)):
            if table[i, SIMPLEX_NUMBER] == simplex:
                total += values[i]
        for i in range(len(values)):
            if table[i, SIMPLEX_NUMBER] == simplex:
                values[i] /= total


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
