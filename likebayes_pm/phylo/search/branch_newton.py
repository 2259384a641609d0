r"""The likelihood as a function of one branch's length, for Newton's method.

In the eigenbasis of Q a pattern's likelihood is :math:`L(0) + \sum_k \theta_k (e^{\lambda_k t} - 1)`, over
categories and eigenvalues. Taking :math:`L(0)` apart keeps short branches and slow categories accurate.
"""

import math

from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, log, maximum, splat, store
from likebayes_pm.phylo.topology.half_edges import Messages, carry, spare

SHORTEST, LONGEST = 1e-8, 100.0


@inner_kernel
def _common_scale(m: Messages, a: int, b: int, factors: NDArray) -> float:
    """Fill in each category's factor for rows ``a`` and ``b``; return the log of the scale that they share."""
    categories, top = len(m.rates), -math.inf
    for c in range(categories):
        factors[c] = m.exponents[a * categories + c] + m.exponents[b * categories + c]
        overlap = 0.0
        for i in range(c * m.size, (c + 1) * m.size):
            overlap += abs(m.rows[a * m.stride + i] * m.rows[b * m.stride + i])
        if overlap > 0 and m.rates[c] > 0:
            top = max(top, factors[c] + math.frexp(overlap)[1])
    top = top if top > -math.inf else 0.0
    for c in range(categories):
        factors[c] = math.ldexp(1.0, int(min(factors[c] - top, 900.0)))
    return top * math.log(2)


@inner_kernel
def _coefficients(m: Messages, curve: NDArray, one: tuple[int, int], other: tuple[int, int]) -> float:
    """Fill ``curve`` with theta, eight patterns at a time; L(0) takes the place of the zero eigenvalue's."""
    first, second, stride, size = spare(m.taxa, 0), spare(m.taxa, 1), m.stride, m.size
    carry(m, first, one, 2 * m.taxa + 1, False)
    carry(m, second, other, 2 * m.taxa + 1, False)
    scaled, offset, rows = m.scaled[first] or m.scaled[second], 0.0, m.rows
    for p in range(m.patterns):
        a, b = element(m.starts, first) + p, element(m.starts, second) + p
        if scaled:
            offset += m.counts[p] * _common_scale(m, a, b, m.work)
        w, x = element(m.lookup, one[0] * m.patterns + p), element(m.lookup, one[1] * m.patterns + p)
        y, z = element(m.lookup, other[0] * m.patterns + p), element(m.lookup, other[1] * m.patterns + p)
        at_zero, to = splat(0.0, 4), (p >> 3) * 8 * stride + (p & 7)
        for c in range(len(m.rates)):
            factor = element(m.work, c) if scaled else 1.0
            for i in range(c * size, (c + 1) * size, 4):
                left = load(rows, w * stride + i, 4) * load(rows, x * stride + i, 4) * factor
                right = load(rows, y * stride + i, 4) * load(rows, z * stride + i, 4)
                at_zero = fma(left * right, load(m.prior, i, 4), at_zero)
                for k in range(i, i + 4):
                    theta = element(rows, a * stride + k) * factor * element(rows, b * stride + k)
                    store(curve, to + 8 * k, splat(theta, 1))
        store(curve, to, splat(lane_sum(at_zero), 1))
    return offset


@inner_kernel
def _slopes(m: Messages, curve: NDArray, spectrum: NDArray, t: float) -> tuple[float, float, float]:
    """The log-likelihood and its first two derivatives. ``spectrum`` has the exponents, then their weights."""
    stride, terms = m.stride, m.work
    for k in range(1, stride):
        rate, weight = spectrum[k], spectrum[stride + k]
        change = math.expm1(rate * t)
        terms[3 * k], terms[3 * k + 1] = weight * change, weight * rate * (1 + change)
        terms[3 * k + 2] = terms[3 * k + 1] * rate
    total = slope = bend = splat(0.0, 8)
    for p in range(0, len(m.counts), 8):
        value, first, second = load(curve, p * stride, 8), splat(0.0, 8), splat(0.0, 8)
        for k in range(1, stride):
            theta = load(curve, p * stride + 8 * k, 8)
            value, first = (
                fma(theta, element(terms, 3 * k), value),
                fma(theta, element(terms, 3 * k + 1), first),
            )
            second = fma(theta, element(terms, 3 * k + 2), second)
        value, count = maximum(value, 1e-300), load(m.counts, p, 8)
        inverse = 1.0 / value
        first = first * inverse
        total, slope = fma(count, log(value), total), fma(count, first, slope)
        bend = fma(count, second * inverse - first * first, bend)
    return lane_sum(total), lane_sum(slope), lane_sum(bend)


@inner_kernel
def best_length(
    m: Messages, curve: NDArray, one: tuple[int, int], other: tuple[int, int], start: float
) -> tuple[float, float]:
    """The best length for a branch between two pairs of slots, and the log-likelihood there."""
    offset, spectrum = _coefficients(m, curve, one, other), curve[len(m.counts) * m.stride :]
    t, best, top = start, start, -math.inf
    for _ in range(20):
        value, slope, bend = _slopes(m, curve, spectrum, t)
        if value < top:
            if top - value < 1e-6:
                break
            t = (t + best) / 2
            continue
        best, top = t, value
        # Where n log t - s t has this slope and bend, its peak is at n / s.
        decay = -bend * t - slope
        if slope > 0:
            goal = max(t - slope / bend, t * (1 + slope / max(decay, slope / 4))) if bend < 0 else 4 * t
            goal = max(goal, 1e-5) if slope > 1e4 else goal
        elif bend < 0:
            goal = t - slope / bend if t - slope / bend < -4 * t else t * (1 + slope / decay)
        else:
            goal = t / 4
        t = min(max(goal, SHORTEST), LONGEST)
        if abs(slope * (t - best)) < 1e-3:
            break
    return best, top + offset
