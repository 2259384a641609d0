"""The likelihood of allele counts over time, summed over the population's unseen frequencies.

The frequency's distribution is carried through each generation by the banded matrix. Dense hidden-chain
kernels would need that matrix's powers, at a cost cubic in the number of states.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel
from likebayes_pm.markov.wright_fisher.generation_kernels import (
    expected_frequency,
    frequencies,
    generation,
    interval_of,
)
from likebayes_pm.markov.wright_fisher.tiles import (
    LANES,
    add_outer_products,
    add_row_sums,
    likely_blocks,
    multiply,
    tiled,
    vector_length,
    vectors_for,
)

_TINY = 1e-250  # smaller probabilities are dropped, as subnormal numbers are slow
_LOG_UNDERFLOW = -707.0
_MIN_INTERVALS = 64
_KEPT_GENERATIONS = 32  # of the backward pass, whose shares of the gradient are then added together
_MIN_START, _MAX_LOG_ODDS = 1e-12, 40.0  # of the starts of several series
_MIN_START_SD = 0.03

RESOLUTION = 3.2  # intervals for each square root of the gene copies: two to a standard deviation
MAX_HISTORY = 2**27  # generations times states, all of which the gradient keeps

# The model's parameters reach the kernels as one vector: three fitnesses, two mutation rates, and then these.
COPIES, START, ORIGIN, START_VARIANCE = 5, 6, 7, 8


@inner_kernel
def _observe(count: int, size: int, logs: NDArray, predicted: NDArray, emission: NDArray) -> float:
    """Fill ``emission`` with each state's probability of the sample, over the sample's predicted probability.

    Returns the log of that predicted probability. The arrays are padded to whole blocks of `LANES` states.
    """
    if not 0 <= count <= size:
        return -np.inf
    length, zeros = len(emission), simd.splat(0.0, LANES)
    highest = simd.splat(-np.inf, LANES)
    for i in range(0, length, LANES):
        carriers = simd.load(logs, i, LANES) * count if count else zeros
        others = simd.load(logs, length + i, LANES) * (size - count) if count < size else zeros
        simd.store(emission, i, carriers + others)
        possible = simd.load(predicted, i, LANES) > 0.0
        highest = simd.maximum(simd.select(possible, carriers + others, -np.inf), highest)
    largest = simd.lane_max(highest)
    if largest == -np.inf:
        return largest
    sums = zeros
    for i in range(0, length, LANES):
        log = simd.minimum(simd.load(emission, i, LANES) - largest, 300.0)
        scaled = simd.select(log > _LOG_UNDERFLOW, simd.exp(simd.maximum(log, _LOG_UNDERFLOW)), 0.0)
        simd.store(emission, i, scaled)
        sums = simd.fma(scaled, simd.load(predicted, i, LANES), sums)
    total = simd.lane_sum(sums)
    for i in range(0, length, LANES):
        simd.store(emission, i, simd.minimum(simd.load(emission, i, LANES) / total, 1 / _TINY))
    log_binomial = math.lgamma(size + 1.0) - math.lgamma(count + 1.0) - math.lgamma(size - count + 1.0)
    return log_binomial + largest + math.log(total)


@inner_kernel(allocates=True)
def _first_distribution(nodes: NDArray, start: float, variance: float, exact: bool) -> NDArray:
    """The distribution at a series' beginning, and in two more rows its derivatives in ``start`` and ``variance``.

    It is uniform if ``start`` is negative, and else all at ``start`` if ``variance`` is. A frequency between
    two nodes is shared between them.
    """
    first, last = np.zeros((3, len(nodes))), len(nodes) - 1
    if start < 0:
        for i in range(len(nodes)):
            first[0, i] = 1 / len(nodes) if exact else (nodes[min(i + 1, last)] - nodes[max(i - 1, 0)]) / 2
    elif variance < 0:
        j, share = interval_of(nodes, start)
        first[0, j], first[0, j + 1] = 1 - share, share
        first[1, j], first[1, j + 1] = -1 / (nodes[j + 1] - nodes[j]), 1 / (nodes[j + 1] - nodes[j])
    else:
        _logit_normal(nodes, min(max(start, _MIN_START), 1 - _MIN_START), start_sd(variance), first)
    return first


@kernel
def start_sd(variance: float) -> float:
    """The sd of the log odds at the series' beginnings. Its small floor keeps the likelihood smooth."""
    return math.sqrt(variance + _MIN_START_SD**2)


@inner_kernel(allocates=True)
def _logit_normal(nodes: NDArray, median: float, sd: float, first: NDArray) -> None:
    """Fill the rows of `_first_distribution`, by a sum over log odds that do not move with the parameters."""
    centre, spacing = math.log(median / (1 - median)), min(_MIN_START_SD / 1.5, 4 / len(nodes))
    low, high = max(centre - 7 * sd, -_MAX_LOG_ODDS), min(centre + 7 * sd, _MAX_LOG_ODDS)
    totals = np.zeros(3)
    for point in range(math.ceil(low / spacing), math.floor(high / spacing) + 1):
        z = (point * spacing - centre) / sd
        j, share = interval_of(nodes, 1 / (1 + math.exp(-point * spacing)))
        weight = math.exp(-z * z / 2)
        parts = weight, weight * z / (sd * median * (1 - median)), weight * z * z / (2 * sd * sd)
        for row in range(3):
            first[row, j] += (1 - share) * parts[row]
            first[row, j + 1] += share * parts[row]
            totals[row] += parts[row]
    for i in range(len(nodes)):
        first[0, i] /= totals[0]
        for row in range(1, 3):
            first[row, i] = (first[row, i] - first[0, i] * totals[row]) / totals[0]


@kernel
def unpack(parameters: NDArray) -> tuple[NDArray, NDArray, float, float, float, float]:
    """Three fitnesses, two mutation rates, the gene copies, the start, the origin and the start's variance."""
    fitness, mutation = parameters[:3], parameters[3:COPIES]
    start, variance = parameters[START], parameters[START_VARIANCE]
    return fitness, mutation, parameters[COPIES], start, parameters[ORIGIN], variance


@kernel
def waits(times: NDArray, first: NDArray, origin: float) -> NDArray:
    """The generations to pass before each sample; negative for a sample older than the allele."""
    found = np.empty(len(times))
    for t in range(len(times)):
        if first[t]:
            found[t] = times[t] - origin if origin > -np.inf else 0.0
        else:
            found[t] = times[t] - max(times[t - 1], origin)
    return found


@inner_kernel(allocates=True)
def _valid(
    fitness: NDArray, mutation: NDArray, copies: float, start: float, gaps: NDArray, grid: int
) -> bool:
    fine = 2 <= copies < np.inf and start <= 1 and 0 <= mutation[0] <= 1 and 0 <= mutation[1] <= 1
    for w in fitness:
        fine = fine and 0 <= w < 1e300
    generations = 0.0
    for gap in gaps:
        generations += 0.0 if gap < 0 else gap
    return fine and generations * (grid if grid else copies) <= MAX_HISTORY


@kernel
def forward_backward(
    counts: NDArray,
    sizes: NDArray,
    times: NDArray,
    first: NDArray,
    parameters: NDArray,
    grid: int,
    weights: NDArray,
    differentiate: bool,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The terms log p(count | earlier counts), a gradient, leave-one-out terms, and the states' probabilities.

    The last three need ``weights``, one a sample. The gradient, which is zero unless ``differentiate``, is that of
    the weighted sum of the terms, for the ``parameters`` (see `unpack`). The other two, log p(count | all other
    counts) and P(state | all counts) at each sample, need weights of 1. A fraction of a generation, which a free
    origin gives, mixes the two whole numbers of generations around it.
    """
    samples, reverse = len(counts), len(weights) > 0
    if not (len(sizes) == len(times) == len(first) == samples and samples and first[0]):
        raise ValueError("The counts do not match their sizes and times. Use likebayes_pm.set_data.")
    for t in range(samples):
        if not first[t] and times[t] < times[t - 1]:
            raise ValueError("The samples of a series are out of order. Use likebayes_pm.set_data.")
    terms, left_out = np.full(samples, -np.inf), np.full(samples, -np.inf)
    gradient = np.zeros(len(parameters))
    fitness, mutation, copies, start, origin, variance = unpack(parameters)
    gaps = waits(times, first, origin)
    if not (_valid(fitness, mutation, copies, start, gaps, grid) and variance < np.inf):
        return terms, gradient, left_out, np.zeros((samples, 0))
    nodes = frequencies(copies, grid)
    size = len(nodes)
    bands, reach = generation(nodes, fitness, mutation, copies, grid == 0, differentiate)
    padded = vector_length(size) - 2 * LANES
    every_block = np.int64(0), padded // LANES
    forwards, logs = tiled(bands[:1], reach, np.bool_(True)), np.zeros((2, padded))
    beginning = _first_distribution(nodes, start, variance, grid == 0)
    for i in range(size):
        logs[0, i], logs[1, i] = np.log(nodes[i]), np.log1p(-nodes[i])
    # Each sample has a row of history before its first generation, and one after each.
    edges = np.zeros(samples + 1, np.int64)
    for t in range(samples):
        edges[t + 1] = edges[t] + 1 + math.ceil(max(gaps[t], 0.0))
    history = vectors_for(edges[-1] if differentiate else 2, size)
    predicted, emission, now = np.zeros((samples, padded)), np.ones((samples, padded)), np.empty(size)
    for t in range(samples):
        row = last = edges[t] % len(history)
        history[row].fill(0.0)
        for i in range(size):
            history[row, LANES + i] = beginning[0, i] if first[t] else now[i]
        for step in range(edges[t] + 1, edges[t + 1]):
            check_signals()
            last, row = row, step % len(history)
            multiply(forwards, history, last, row, _TINY, every_block)
        shortfall = math.ceil(gaps[t]) - gaps[t]  # the part of the last generation that has not passed
        for i in range(size):
            predicted[t, i] = (1 - shortfall) * history[row, LANES + i] + shortfall * history[last, LANES + i]
        if gaps[t] >= 0:
            terms[t] = _observe(counts[t], sizes[t], logs, predicted[t], emission[t])
        elif counts[t] == 0:
            terms[t] = 0.0
        if terms[t] == -np.inf:
            return terms, gradient, left_out, predicted[:, :size].copy()
        for i in range(size):
            now[i] = predicted[t, i] * emission[t, i]
    if not reverse:
        return terms, gradient, left_out, predicted[:, :size].copy()

    # The backward pass. It turns each row of ``predicted`` into the distribution given all the counts.
    backwards, cotangents = tiled(bands, reach, np.bool_(False)), vectors_for(_KEPT_GENERATIONS + 1, size)
    d_band, later, d_predicted = np.zeros(len(backwards.values)), np.zeros(size), np.empty(size)
    margin = -(-max(reach, bands.shape[1] - 1 - reach) // LANES)  # the blocks that a generation can cross
    for t in range(samples - 1, -1, -1):
        # ``later`` is the derivative of the later terms for the distribution just after this sample.
        mean = others_only = 0.0
        for i in range(size):
            mean += later[i] * (predicted[t, i] * emission[t, i])
        for i in range(size):
            later[i] += weights[t] - mean
            others_only += later[i] * predicted[t, i]
            d_predicted[i] = min(max(later[i] * emission[t, i], -1 / _TINY), 1 / _TINY)
            predicted[t, i] *= d_predicted[i]
        left_out[t] = terms[t] - np.log(others_only)
        if gaps[t] < 0:
            predicted[t].fill(0.0)
            predicted[t, 0], left_out[t] = 1.0, 0.0
        end = edges[t + 1] - 1
        shortfall = math.ceil(gaps[t]) - gaps[t] if gaps[t] > 0 else 0.0
        for i in range(size):
            later[i] = (1 - shortfall) * d_predicted[i]
        if differentiate and gaps[t] > 0 and (first[t] or times[t - 1] < origin):
            for i in range(size):
                gradient[ORIGIN] -= d_predicted[i] * (history[end, LANES + i] - history[end - 1, LANES + i])
        for stop in range(end, edges[t], -_KEPT_GENERATIONS):
            # Row n of the cotangents goes with row start_row + n of the history.
            start_row = max(stop - _KEPT_GENERATIONS, edges[t])
            count = stop - start_row
            cotangents[count].fill(0.0)
            for i in range(size):
                cotangents[count, LANES + i] = later[i]
            blocks, visited = every_block, (every_block[1], every_block[0])
            for n in range(count, 0, -1):
                check_signals()
                if differentiate:  # a leave-one-out term also needs the states that its own sample rules out
                    blocks = likely_blocks(history[start_row + n], cotangents[n], blocks, margin)
                visited = min(visited[0], blocks[0]), max(visited[1], blocks[1])
                multiply(backwards, cotangents, n, n - 1, -np.inf, blocks)
                if start_row + n == end and shortfall:
                    blocks = every_block
                    for i in range(size):
                        cotangents[n - 1, LANES + i] += shortfall * d_predicted[i]
            if differentiate:
                add_outer_products(backwards, history[start_row:stop], cotangents[1:], d_band, visited)
            for i in range(size):
                later[i] = cotangents[0, LANES + i]
        if first[t]:
            for i in range(size if differentiate else 0):
                gradient[START] += later[i] * beginning[1, i]
                gradient[START_VARIANCE] += later[i] * beginning[2, i]
            later.fill(0.0)
    sums = np.zeros((3, size))
    for layer in range(1, len(bands)):
        add_row_sums(backwards, d_band, bands[layer], reach, sums[layer])
    _chain_rule(nodes, fitness, mutation, sums, gradient)
    return terms, gradient, left_out, predicted[:, :size].copy()


@inner_kernel(allocates=True)
def _chain_rule(
    nodes: NDArray, fitness: NDArray, mutation: NDArray, sums: NDArray, gradient: NDArray
) -> None:
    """Add the gradient for the three fitnesses, two mutation rates and copies.

    Rows 1 and 2 of ``sums`` are the derivatives in each state's expected frequency, and in its copies.
    """
    for i in range(len(nodes)):
        x, y = nodes[i], 1 - nodes[i]
        _, selected, mean_fitness = expected_frequency(x, fitness, mutation)
        derivative = sums[1, i] * (1 - mutation[0] - mutation[1]) / mean_fitness if mean_fitness > 0 else 0.0
        gradient[0] -= derivative * selected * y * y
        gradient[1] += derivative * x * y * (1 - 2 * selected)
        gradient[2] += derivative * x * x * (1 - selected)
        gradient[3] += sums[1, i] * (1 - selected)
        gradient[4] -= sums[1, i] * selected
        gradient[COPIES] += sums[2, i]


@kernel
def grid_at(grid: int, parameters: NDArray, sizes: NDArray) -> tuple[int, float, float]:
    """The number of intervals to use, the weight of the grid twice as fine, and its derivative in the copies.

    A small population is slow on a fine grid. So a negative ``grid`` is only an upper limit, which is halved for
    as long as the population's size allows. Neighbouring grids are blended, which keeps the likelihood smooth.
    """
    _, _, copies, _, origin, _ = unpack(parameters)
    intervals = abs(grid)
    while grid < 0 and intervals >= 2 * _MIN_INTERVALS:
        # In a large population only the variance matters, unless a single copy must be resolved.
        enough = (intervals // 2 / (2.0 if intervals > 256 and origin == -np.inf else RESOLUTION)) ** 2
        if copies >= 1.5 * enough or 2 * sizes.max() > enough:
            break
        if copies > enough:
            x = 2 * (copies / enough - 1)
            return intervals // 2, x * x * (3 - 2 * x), 12 * x * (1 - x) / enough
        intervals //= 2
    return intervals, 0.0, 0.0


@inner_kernel(allocates=True)
def _on_blended_grids(
    samples: tuple, parameters: NDArray, grid: int, weights: NDArray, differentiate: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """The first three answers of `forward_backward`, on the grid or grids of `grid_at`."""
    counts, sizes, times, first = samples
    intervals, share, d_share = grid_at(grid, parameters, sizes)
    terms, gradient, left_out, _ = forward_backward(
        counts, sizes, times, first, parameters, intervals, weights, differentiate
    )
    if share > 0:
        fine_terms, fine_gradient, fine_left_out, _ = forward_backward(
            counts, sizes, times, first, parameters, 2 * intervals, weights, differentiate
        )
        for i in range(len(gradient)):
            gradient[i] += share * (fine_gradient[i] - gradient[i])
        for t in range(len(terms)):
            if len(weights) and terms[t] > -np.inf and fine_terms[t] > -np.inf:
                gradient[COPIES] += d_share * weights[t] * (fine_terms[t] - terms[t])
            terms[t] = (1 - share) * terms[t] + share * fine_terms[t]
            left_out[t] = (1 - share) * left_out[t] + share * fine_left_out[t]
    return terms, gradient, left_out


@kernel
def terms(
    counts: NDArray, sizes: NDArray, times: NDArray, first: NDArray, parameters: NDArray, grid: int
) -> NDArray:
    return _on_blended_grids((counts, sizes, times, first), parameters, grid, np.empty(0), np.bool_(False))[0]


@kernel
def total(
    counts: NDArray, sizes: NDArray, times: NDArray, first: NDArray, parameters: NDArray, grid: int
) -> float:
    return terms(counts, sizes, times, first, parameters, grid).sum()


@kernel
def total_and_gradient(
    counts: NDArray, sizes: NDArray, times: NDArray, first: NDArray, parameters: NDArray, grid: int
) -> tuple[float, NDArray]:
    found = _on_blended_grids(
        (counts, sizes, times, first), parameters, grid, np.ones(len(counts)), np.bool_(True)
    )
    return found[0].sum(), found[1]


@kernel
def pullback(
    counts: NDArray,
    sizes: NDArray,
    times: NDArray,
    first: NDArray,
    parameters: NDArray,
    grid: int,
    weights: NDArray,
) -> NDArray:
    return _on_blended_grids((counts, sizes, times, first), parameters, grid, weights, np.bool_(True))[1]


@kernel
def leave_one_out(
    counts: NDArray, sizes: NDArray, times: NDArray, first: NDArray, parameters: NDArray, grid: int
) -> NDArray:
    return _on_blended_grids(
        (counts, sizes, times, first), parameters, grid, np.ones(len(counts)), np.bool_(False)
    )[2]
