r"""The exponential of a rate matrix at many times, by uniformisation with squaring, and its gradient.

With :math:`R = I + Q/\mu` and :math:`x = \mu t`, :math:`\exp(Qt) = e^{-x} \sum_n x^n R^n / n!`. No term is
negative, so the tiny probabilities of a short time keep their relative accuracy, impossible moves are exactly 0,
and neither coinciding eigenvalues nor a non-reversible Q is a special case. The powers are computed once;
a time, such as a branch of a tree, then costs a dozen vector operations for four states.

Matrices are padded to ``size``, a multiple of four, and stored transposed: row j holds P(i -> j) for each i,
which in pruning is the partial likelihood of a tip in state j, carried up its branch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, splat, store
from likebayes_pm.markov.matrices.blocks import (
    Matrix,
    add_product,
    add_square_product,
    add_transposed,
    aligned,
    copy,
    fill,
    nonzeros,
    padded,
    scale,
)

_MAX_X = 4.0  # the largest x that is summed directly; a longer time is halved and then squared
_SETTLED_HALVINGS = (
    32  # halvings; after 2**32 times the mean wait for its slowest move, a process has settled
)
_RUN = 1024  # entries of a gradient that stay in the fastest cache while all the powers pass
_MAX_STEPS = 90  # a change that takes more moves than this has a probability below 1e-80 in the series
# The largest x at which the term x**n / n! is below rounding error.
_MAX_X_BY_TERMS = np.array([0.0] + [(2.0**-54 * math.factorial(n)) ** (1 / n) for n in range(1, 36)])
_INVERSE_FACTORIAL = np.array([1 / math.factorial(n) for n in range(128)])


class Series(NamedTuple):
    """The expansion of one rate matrix."""

    powers: NDArray
    """The transposes of R^n / n!, one after another."""
    work: NDArray
    """Four matrices, and one more for each halving that a time may get."""
    speed: float
    """The uniformisation rate, mu."""
    size: int
    steps: int
    """An upper bound on the number of moves needed to get from one state to another."""


@inner_kernel
def _term_count(x: float, steps: int) -> int:
    n = 1
    while element(_MAX_X_BY_TERMS, n) < min(x, _MAX_X):
        n += 1
    return n + steps


@inner_kernel(allocates=True)
def _diameter(rate_matrix: NDArray) -> int:
    """The most moves that one state needs to reach another: 3 or 4 for codons. Past 64 states, a bound."""
    states = len(rate_matrix)
    if states > 64:
        return min(states - 1, _MAX_STEPS)
    neighbours, reached = np.empty(states, np.int64), np.empty(states, np.int64)  # sets of states, as bits
    for i in range(states):
        bits = np.int64(1) << i
        for j in range(states):
            bits |= np.int64(rate_matrix[i, j] != 0) << j
        neighbours[i] = reached[i] = bits
    for steps in range(1, states):
        grown = False
        for i in range(states):
            bits = before = reached[i]
            for j in range(states):
                bits |= neighbours[j] & -(before >> j & 1)
            reached[i], grown = bits, grown or bits != before
        if not grown:
            return steps
    return states - 1


@kernel
def expand(rate_matrix: NDArray, longest: float) -> Series:
    """The series for times up to ``longest`` (``inf`` for any). The diagonal of the matrix is not read."""
    states = len(rate_matrix)
    size = padded(states)
    area = size * size
    speed, slowest, sparse = 1e-100, np.inf, False
    for i in range(states):
        leaving = 0.0
        for j in range(states):
            if i != j:
                leaving += rate_matrix[i, j]
                if rate_matrix[i, j] == 0:
                    sparse = True
                else:
                    slowest = min(slowest, rate_matrix[i, j])
        speed = max(speed, leaving)
    steps = _diameter(rate_matrix) if sparse else 1
    terms = _term_count(speed * longest, steps) + 1
    powers = aligned(terms * area)
    fill(powers, 0, 2 * area, 0.0)
    for i in range(size):
        leaving = 0.0
        for j in range(states):
            if i < states and i != j:
                leaving += rate_matrix[i, j]
                powers[area + j * size + i] = rate_matrix[i, j] / speed
        powers[i * size + i], powers[area + i * size + i] = 1.0, 1 - leaving / speed
    step = (powers, area, size)
    pattern = nonzeros(step, size)
    for n in range(2, terms):
        at = n * area
        fill(powers, at, at + area, 0.0)
        add_square_product(step, pattern, (powers, at - area, size), (powers, at, size), size)
        scale(powers, at, at + area, 1 / n)
    halvings, x = 0, min(speed * longest, speed / slowest * _MAX_X * 2.0**_SETTLED_HALVINGS, 1e300)
    while x > _MAX_X:
        x, halvings = x / 2, halvings + 1
    return Series(powers, aligned((halvings + 4) * area), speed, size, steps)


@inner_kernel
def _halved(series: Series, time: float) -> tuple[float, int]:
    x, halvings = series.speed * time, 0
    while x > _MAX_X and (halvings + 5) * series.size * series.size <= len(series.work):
        x, halvings = x / 2, halvings + 1
    return min(x, _MAX_X), halvings


def _horner(width: int) -> Any:
    @inner_kernel
    def horner(series: Series, x: float, terms: int, factor: float, first: int) -> int:
        """Sum ``width`` entries at a time from ``first``, and return the first that is left over."""
        area = series.size * series.size
        while first + width <= area:
            value = splat(0.0, width)
            for n in range(terms - 1, -1, -1):
                value = fma(value, x, load(series.powers, n * area + first, width))
            store(series.work, first, value * factor)
            first += width
        return first

    return horner


_horner64, _horner16 = _horner(64), _horner(16)


@inner_kernel
def _sum_series(series: Series, x: float, terms: int) -> None:
    """Put the series at the start of ``work``, by Horner's rule."""
    total = 0.0
    for n in range(terms - 1, -1, -1):
        total = total * x + element(_INVERSE_FACTORIAL, n)
    _horner16(series, x, terms, 1 / total, _horner64(series, x, terms, 1 / total, np.int64(0)))


@inner_kernel
def _square(series: Series, times: int) -> None:
    """Follow the first matrix of ``work`` by its repeated squares."""
    work, size = series.work, series.size
    area = size * size
    for at in range(area, (times + 1) * area, area):
        fill(work, at, at + area, 0.0)
        add_product((work, at - area, size), 1, (work, at - area, size), (work, at, size), size, size, size)
        for i in range(at, at + size, 4):  # squaring would double the rounding error of the sums each time
            total = splat(0.0, 4)
            for j in range(size):
                total = total + load(work, i + j * size, 4)
            for j in range(size):
                store(work, i + j * size, load(work, i + j * size, 4) / total)


@inner_kernel
def transitions(series: Series, length: float, rates: NDArray, out: Matrix) -> None:
    """Write the matrices for one ``length`` side by side: entry (j, c * size + i) is P(i -> j) at ``rates[c]``."""
    size, fastest = series.size, 0.0
    for rate in rates:
        fastest = max(fastest, rate)
    terms = _term_count(series.speed * (length * fastest), series.steps)
    for c in range(len(rates)):
        x, halvings = _halved(series, length * element(rates, c))
        _sum_series(series, x, terms)
        if halvings:
            _square(series, halvings)
        copy((series.work, halvings * size * size, size), (out[0], out[1] + c * size, out[2]), size, size)


@inner_kernel
def _reverse_product(a: Matrix, b: Matrix, product: Matrix, d_a: Matrix, d_b: Matrix, spare: Matrix) -> None:
    """Add the gradients for square ``a`` and ``b``, given that for their product."""
    size = a[2]
    fill(spare[0], spare[1], spare[1] + size * size, 0.0)
    add_transposed(b, spare, size)
    add_product(product, 1, spare, d_a, size, size, size)
    add_product((a[0], a[1], 1), size, product, d_b, size, size, size)


@inner_kernel
def reverse_transitions(
    series: Series, length: float, rates: NDArray, gradient: Matrix, d_powers: NDArray, d_rates: NDArray
) -> float:
    """Carry back the ``gradient`` for the output of `transitions`, and return that for ``length``."""
    powers, work, size = series.powers, series.work, series.size
    area, fastest, d_length = size * size, 0.0, 0.0
    for rate in rates:
        fastest = max(fastest, rate)
    terms = _term_count(series.speed * (length * fastest), series.steps)
    spare = (work, len(work) - area, size)
    for c in range(len(rates)):
        x, halvings = _halved(series, length * element(rates, c))
        here, there, speed = len(work) - 2 * area, len(work) - 3 * area, series.speed
        copy((gradient[0], gradient[1] + c * size, gradient[2]), (work, here, size), size, size)
        if halvings:
            _sum_series(series, x, terms)
            _square(series, halvings - 1)
        for s in range(halvings - 1, -1, -1):
            root, back = (work, s * area, size), (work, there, size)
            fill(work, there, there + area, 0.0)
            _reverse_product(root, root, (work, here, size), back, back, spare)
            here, there, speed = there, here, speed / 2
        # Power n has the weight exp(-x) x**n, whose derivative is n times the last weight, less its own.
        d_x, damping = splat(0.0, 16), math.exp(-x)
        for first in range(0, area, _RUN):
            weight, last, stop = damping, 0.0, min(first + _RUN, area)
            for n in range(terms + 1):
                own, product = weight if n < terms else 0.0, splat(0.0, 16)
                for e in range(first, stop, 16):
                    given, at = load(work, here + e, 16), n * area + e
                    store(d_powers, at, fma(given, own, load(d_powers, at, 16)))
                    product = fma(given, load(powers, at, 16), product)
                d_x, weight, last = fma(product, n * last - own, d_x), weight * x, weight
        d_time = lane_sum(d_x) * speed
        d_length += d_time * element(rates, c)
        d_rates[c] += d_time * length
    return d_length


@inner_kernel(allocates=True)
def reverse_expand(series: Series, d_powers: NDArray, d_matrix: NDArray) -> None:
    """Add the gradient for the off-diagonal rates. The second of ``d_powers`` is left with that for R."""
    powers, work, size = series.powers, series.work, series.size
    area = size * size
    step, back = (powers, area, size), (work, 0, size)
    fill(work, 0, 2 * area, 0.0)
    add_transposed(step, back, size)
    pattern, back_pattern = nonzeros(step, size), nonzeros(back, size)
    # Power n is A times power n - 1, over n. What each such product adds to the gradient for A is summed,
    # transposed, by Horner's rule, so that A is the left factor of every product.
    here, there = area, 2 * area
    for n in range(len(powers) // area - 1, 1, -1):
        given = (d_powers, n * area, size)
        scale(d_powers, n * area, (n + 1) * area, 1 / n)
        add_square_product(back, back_pattern, given, (d_powers, (n - 1) * area, size), size)
        add_transposed(given, (work, here, size), size)
        fill(work, there, there + area, 0.0)
        add_square_product(step, pattern, (work, here, size), (work, there, size), size)
        scale(work, there, there + area, 1 / (n - 1))
        here, there = there, here
    add_transposed((work, here, size), (d_powers, area, size), size)
    for i in range(len(d_matrix)):
        for j in range(len(d_matrix)):
            change = d_powers[area + j * size + i] - d_powers[area + i * size + i]
            d_matrix[i, j] += change / series.speed
