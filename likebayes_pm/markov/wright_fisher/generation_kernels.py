"""One Wright-Fisher generation as a banded matrix: exactly, or on a grid of frequencies.

A band is stored by diagonals: ``band[d, i]`` is the probability of going from state i to ``i + d - reach``.

The grid is even in arcsin(sqrt(x)), along which drift is equally strong everywhere. A row first shares the
frequency expected after selection and mutation between its two neighbours. It then takes as many steps of
a neutral random walk, the last one in part, as bring its variance up to the binomial's. So every entry is a
probability, and each generation has the exact chain's mean and, where the grid is fine enough, its variance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, inner_kernel, kernel

_NEGLIGIBLE = 1e-30  # of a binomial's largest probability
_GAP = 32  # zeros in a row that end a run of a diagonal


@kernel
def frequencies(copies: float, grid: int) -> NDArray:
    """The frequency of each state: ``grid`` intervals, or with ``grid=0`` every count up to ``copies``."""
    last = grid if grid else round(copies)
    nodes = np.empty(last + 1)
    for i in range(last + 1):
        nodes[i] = math.sin(math.pi / 2 * i / last) ** 2 if grid else i / last
    return nodes


@kernel
def expected_frequency(x: float, fitness: NDArray, mutation: NDArray) -> tuple[float, float, float]:
    """The frequency after selection on Hardy-Weinberg proportions and then mutation.

    Also returns the frequency between those two, and the mean fitness.
    """
    y = 1 - x
    own, other = x * (fitness[2] * x + fitness[1] * y), y * (fitness[0] * y + fitness[1] * x)
    selected = own / (own + other) if own + other > 0 else x
    return selected * (1 - mutation[1]) + (1 - selected) * mutation[0], selected, own + other


@kernel
def interval_of(nodes: NDArray, x: float) -> tuple[int, float]:
    """The node at or below ``x``, and how far ``x`` is towards the next."""
    low, high = 0, len(nodes) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if nodes[middle] <= x else (low, middle)
    return low, (x - nodes[low]) / (nodes[high] - nodes[low])


@inner_kernel(allocates=True)
def _binomial_row(p: float, n: int, low: int, high: int, row: NDArray) -> None:
    """Fill ``row[0]`` with binomial probabilities and ``row[1]`` with their derivatives in ``p``.

    Both come from the binomial of n - 1 trials, which keeps the derivatives right at p = 0 and 1.
    """
    fewer, mode = row[2], min(int(p * n), n - 1)
    fewer[mode] = total = 1.0
    for j in range(mode + 1, high):
        fewer[j] = fewer[j - 1] * ((n - j) * p / (j * (1 - p)))
        total += fewer[j]
    for j in range(mode - 1, low - 1, -1):
        fewer[j] = fewer[j + 1] * ((j + 1) * (1 - p) / ((n - 1 - j) * p))
        total += fewer[j]
    before = 0.0
    for j in range(low, high + 1):
        here = fewer[j] / total if j < high else 0.0
        row[0, j], row[1, j], row[2, j] = p * before + (1 - p) * here, n * (before - here), 0.0
        before = here


@inner_kernel(allocates=True)
def _binomial_span(p: float, n: int) -> tuple[int, int]:
    """Counts outside this range are negligible, by Bernstein's inequality."""
    log_odds = -math.log(_NEGLIGIBLE)
    width = log_odds / 3 + math.sqrt(log_odds**2 / 9 + 2 * log_odds * n * p * (1 - p))
    return max(0, int(n * p - width)), min(n, int(n * p + width) + 1)


@inner_kernel(allocates=True)
def _step_variance(grid: int) -> float:
    """The variance of a step of the walk over x (1 - x). At this size a step has a normal's kurtosis."""
    return (math.pi / grid) ** 2 / 3


@inner_kernel(allocates=True)
def _walk_length(nodes: NDArray, p: float, copies: float) -> tuple[int, float, float, float]:
    """The whole steps, the share of one more, and that share's derivatives in ``p`` and in ``copies``.

    A step keeps the mean and multiplies the heterozygosity by 1 - c, as a generation does by 1 - 1/copies.
    """
    (j, share), c = interval_of(nodes, p), _step_variance(len(nodes) - 1)
    left, right = nodes[j], nodes[j + 1]
    if j == 0:
        ratio, derivative = (1 - p) / (1 - right), -1 / (1 - p)
    elif j == len(nodes) - 2:
        ratio, derivative = p / left, 1 / p
    else:
        shared = (1 - share) * left * (1 - left) + share * right * (1 - right)
        ratio, derivative = p * (1 - p) / shared, (1 - 2 * p) / (p * (1 - p)) - (1 - left - right) / shared
    needed = math.log(ratio) + math.log1p(-1 / copies)
    if needed >= 0:
        return 0, 0.0, 0.0, 0.0
    steps = int(needed / math.log1p(-c))
    rest = math.expm1(needed - steps * math.log1p(-c))
    return steps, -rest / c, -(1 + rest) / c * derivative, -(1 + rest) / c / (copies * (copies - 1))


@inner_kernel(allocates=True)
def _neutral_walk(nodes: NDArray) -> NDArray:
    """The probabilities of going up, staying and going down, with a zero column at each end."""
    walk = np.zeros((3, len(nodes) + 2))
    walk[1, 1] = walk[1, -2] = 1.0
    for j in range(1, len(nodes) - 1):
        below, above = nodes[j] - nodes[j - 1], nodes[j + 1] - nodes[j]
        spread = _step_variance(len(nodes) - 1) * nodes[j] * (1 - nodes[j]) / (below + above)
        walk[0, j + 1], walk[2, j + 1] = spread / above, spread / below
        walk[1, j + 1] = 1 - spread / above - spread / below
    return walk


@inner_kernel(fastmath=FAST, allocates=True)
def _grid_row(nodes: NDArray, p: float, copies: float, walk: NDArray, work: NDArray, row: NDArray) -> None:
    """Fill ``row`` with probabilities and their derivatives in ``p`` and ``copies``. ``work`` is left at zero."""
    j, share = interval_of(nodes, p)
    steps, part, d_p, d_copies = _walk_length(nodes, p, copies)
    low, high, up, stay, down = j, j + 1, walk[0], walk[1], walk[2]
    work[0, 0, j + 1] = work[1, 0, j + 2] = 1.0
    for step in range(steps + 1):
        low, high = max(low - 1, 0), min(high + 1, len(nodes) - 1)
        for side in range(2):
            before, after = work[side, step % 2], work[side, 1 - step % 2]
            for m in range(np.uint64(low), np.uint64(high + 1)):
                here, above = m + np.uint64(1), m + np.uint64(2)
                after[here] = before[m] * up[m] + before[here] * stay[here] + before[above] * down[above]
    for m in range(low, high + 1):
        left, right = work[0, steps % 2, m + 1], work[1, steps % 2, m + 1]
        more_left, more_right = work[0, 1 - steps % 2, m + 1] - left, work[1, 1 - steps % 2, m + 1] - right
        left, right = left + part * more_left, right + part * more_right
        more = (1 - share) * more_left + share * more_right
        row[0, m] = max((1 - share) * left + share * right, 0.0)
        row[1, m], row[2, m] = (right - left) / (nodes[j + 1] - nodes[j]) + d_p * more, d_copies * more
        work[0, 0, m + 1] = work[0, 1, m + 1] = work[1, 0, m + 1] = work[1, 1, m + 1] = 0.0


@kernel
def generation(
    nodes: NDArray, fitness: NDArray, mutation: NDArray, copies: float, exact: bool, derivatives: bool
) -> tuple[NDArray, int, NDArray]:
    """The band, its ``reach`` below the diagonal, and its nonzero runs as (diagonal, first state, end).

    The band's first axis holds the probabilities and, with ``derivatives``, their derivatives in the row's
    expected frequency and (on a grid) in ``copies``.
    """
    size = len(nodes)
    expected, spans = np.empty(size), np.empty((size, 2), np.int64)
    reach = ahead = 0
    for i in range(size):
        expected[i] = p = expected_frequency(nodes[i], fitness, mutation)[0]
        if exact:
            spans[i, 0], spans[i, 1] = _binomial_span(p, size - 1)
        else:
            j, steps = interval_of(nodes, p)[0], _walk_length(nodes, p, copies)[0]
            spans[i, 0], spans[i, 1] = max(j - steps - 1, 0), min(j + steps + 2, size - 1)
        reach, ahead = max(reach, i - spans[i, 0]), max(ahead, spans[i, 1] - i)
    layers = 1
    if derivatives:
        layers = 2 if exact else 3
    band = np.zeros((layers, reach + ahead + 1, size))
    row, runs, count = np.zeros((3, size)), np.empty((band.shape[1] * (size // _GAP + 1), 3), np.int64), 0
    latest = np.full(band.shape[1], -1)
    walk, work = _neutral_walk(nodes), np.zeros((2, 2, size + 2))
    for i in range(size):
        if exact:
            _binomial_row(expected[i], size - 1, spans[i, 0], spans[i, 1], row)
        else:
            _grid_row(nodes, expected[i], copies, walk, work, row)
        for j in range(spans[i, 0], spans[i, 1] + 1):
            if row[0, j] > _NEGLIGIBLE or abs(row[1, j]) > _NEGLIGIBLE:
                d = j - i + reach
                if latest[d] < 0 or i - runs[latest[d], 2] >= _GAP:
                    runs[count, 0], runs[count, 1] = d, i
                    latest[d] = count
                    count += 1
                runs[latest[d], 2] = i + 1
                for layer in range(len(band)):
                    band[layer, d, i] = row[layer, j]
    return band, reach, runs[:count].copy()
