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

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import inner_kernel, kernel

_NEGLIGIBLE = 1e-30  # of a binomial's largest probability
_LANES = 8  # states of a row that take a step of the walk together


@kernel
def frequencies(copies: float, grid: int) -> NDArray:
    """The frequency of each state: ``grid`` intervals, or with ``grid=0`` every count up to ``copies``."""
    last = grid if grid else round(copies)
    nodes = np.empty(last + 1)
    for i in range(last + 1):
        nodes[i] = math.sin(math.pi / 2 * i / last) ** 2 if grid else i / last
    return nodes


@kernel(allocates=False)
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


@inner_kernel
def _step_variance(grid: int) -> float:
    """The variance of a step of the walk over x (1 - x). At this size a step has a normal's kurtosis."""
    return (math.pi / grid) ** 2 / 3


@inner_kernel(allocates=True)
def _walk_lengths(nodes: NDArray, expected: NDArray, copies: float) -> tuple[NDArray, NDArray]:
    """For each expected frequency, the node at or below it and the whole steps to take; and then four floats.

    These are how far it is towards the next node, the share of one more step, and that share's derivatives in
    the frequency and in ``copies``. A step keeps the mean and multiplies the heterozygosity by 1 - c, as a
    generation does by 1 - 1/copies.
    """
    whole, parts = np.zeros((len(expected), 2), np.int64), np.zeros((len(expected), 4))
    j, last, c = 0, len(nodes) - 2, _step_variance(len(nodes) - 1)
    log_step, log_generation = math.log1p(-c), math.log1p(-1 / copies)
    for i, p in enumerate(expected):
        while j < last and nodes[j + 1] <= p:  # from the node of the state before, which is near
            j += 1
        while j > 0 and nodes[j] > p:
            j -= 1
        left, right = nodes[j], nodes[j + 1]
        share = (p - left) / (right - left)
        whole[i, 0], parts[i, 0] = j, share
        if j == 0:
            ratio, derivative = (1 - p) / (1 - right), -1 / (1 - p)
        elif j == last:
            ratio, derivative = p / left, 1 / p
        else:
            shared = (1 - share) * left * (1 - left) + share * right * (1 - right)
            ratio, derivative = (
                p * (1 - p) / shared,
                (1 - 2 * p) / (p * (1 - p)) - (1 - left - right) / shared,
            )
        needed = math.log(ratio) + log_generation
        if needed < 0:
            steps = int(needed / log_step)
            whole[i, 1] = steps
            rest = math.expm1(needed - steps * log_step)
            parts[i, 1], parts[i, 2] = -rest / c, -(1 + rest) / c * derivative
            parts[i, 3] = -(1 + rest) / c / (copies * (copies - 1))
    return whole, parts


@inner_kernel(allocates=True)
def _neutral_walk(nodes: NDArray) -> NDArray:
    """The probabilities of going up, staying and going down, with a zero column before and more after."""
    walk = np.zeros((3, len(nodes) + 1 + _LANES))
    walk[1, 1] = walk[1, len(nodes)] = 1.0
    for j in range(1, len(nodes) - 1):
        below, above = nodes[j] - nodes[j - 1], nodes[j + 1] - nodes[j]
        spread = _step_variance(len(nodes) - 1) * nodes[j] * (1 - nodes[j]) / (below + above)
        walk[0, j + 1], walk[2, j + 1] = spread / above, spread / below
        walk[1, j + 1] = 1 - spread / above - spread / below
    return walk


@inner_kernel
def _grid_row(
    nodes: NDArray, j: int, steps: int, parts: tuple, walk: NDArray, work: NDArray, row: NDArray
) -> None:
    """Fill ``row`` with probabilities and their derivatives in the expected frequency and the copies.

    The other arguments are from `_walk_lengths`. ``work`` is laid out like ``walk``, and is left at zero. Its
    rows are the walks from nodes j and j + 1 after an even number of steps, and then after an odd number.
    """
    (share, part, d_p, d_copies), length = parts, walk.shape[1]
    low, high = j, j + 1
    work[0, j + 1] = work[1, j + 2] = 1.0
    for step in range(steps + 1):
        low, high = max(low - 1, 0), min(high + 1, len(nodes) - 1)
        before, after = step % 2 * 2 * length, (1 - step % 2) * 2 * length
        for m in range(low, high + 1, _LANES):
            up, stay = simd.load(walk, m, _LANES), simd.load(walk, length + m + 1, _LANES)
            down = simd.load(walk, 2 * length + m + 2, _LANES)
            for at in (m, length + m):
                total = simd.load(work, before + at, _LANES) * up
                total = simd.fma(simd.load(work, before + at + 1, _LANES), stay, total)
                simd.store(
                    work, after + at + 1, simd.fma(simd.load(work, before + at + 2, _LANES), down, total)
                )
    before, after = steps % 2 * 2 * length + 1, (1 - steps % 2) * 2 * length + 1
    for m in range(low, high + 1, _LANES):
        left, right = simd.load(work, before + m, _LANES), simd.load(work, before + length + m, _LANES)
        more_left = simd.load(work, after + m, _LANES) - left
        more_right = simd.load(work, after + length + m, _LANES) - right
        left, right = left + part * more_left, right + part * more_right
        more = (1 - share) * more_left + share * more_right
        simd.store(row, m, simd.maximum((1 - share) * left + share * right, 0.0))
        simd.store(row, length + m, (right - left) * (1 / (nodes[j + 1] - nodes[j])) + d_p * more)
        simd.store(row, 2 * length + m, d_copies * more)
        for walked in range(4):
            simd.store(work, walked * length + m + 1, simd.splat(0.0, _LANES))


@kernel
def generation(
    nodes: NDArray, fitness: NDArray, mutation: NDArray, copies: float, exact: bool, derivatives: bool
) -> tuple[NDArray, int]:
    """The band, and its ``reach`` below the diagonal.

    The band's first axis holds the probabilities and, with ``derivatives``, their derivatives in the row's
    expected frequency and (on a grid) in ``copies``.
    """
    size = len(nodes)
    expected, spans = np.empty(size), np.empty((size, 2), np.int64)
    for i in range(size):
        expected[i] = expected_frequency(nodes[i], fitness, mutation)[0]
    whole, parts = _walk_lengths(nodes, expected[: 0 if exact else size], copies)
    reach = ahead = 0
    for i in range(size):
        if exact:
            spans[i, 0], spans[i, 1] = _binomial_span(expected[i], size - 1)
        else:
            j, steps = whole[i, 0], whole[i, 1]
            spans[i, 0], spans[i, 1] = max(j - steps - 1, 0), min(j + steps + 2, size - 1)
        reach, ahead = max(reach, i - spans[i, 0]), max(ahead, spans[i, 1] - i)
    layers = 1
    if derivatives:
        layers = 2 if exact else 3
    band, walk = np.zeros((layers, reach + ahead + 1, size)), _neutral_walk(nodes)
    entries, area, length = band.reshape(-1), band.shape[1] * size, walk.shape[1]
    row, work = np.zeros((3, length)), np.zeros((4, length))
    for i in range(size):
        if exact:
            _binomial_row(expected[i], size - 1, spans[i, 0], spans[i, 1], row)
        else:
            own = parts[i, 0], parts[i, 1], parts[i, 2], parts[i, 3]
            _grid_row(nodes, whole[i, 0], whole[i, 1], own, walk, work, row)
        for j in range(spans[i, 0], spans[i, 1] + 1):
            if simd.element(row, j) > _NEGLIGIBLE or abs(simd.element(row, length + j)) > _NEGLIGIBLE:
                for layer in range(layers):
                    at = np.uintp(layer * area + (j - i + reach) * size + i)
                    entries[at] = simd.element(row, layer * length + j)
    return band, reach
