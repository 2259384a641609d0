"""Beta quantiles for the credible intervals of a million allele frequencies, far faster than SciPy's."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, kernel
from likebayes_pm.core.rising import log_rising
from likebayes_pm.core.simd import exp, load, maximum, minimum, store

_BLOCK = 256
_SLOTS = 2**16  # in the hash table of intervals that have been solved for


@kernel(fastmath=FAST)
def _logit_quantiles(block: NDArray, z: float) -> None:
    """Both quantiles of logit(x) - log(a / b), by Cornish-Fisher; its cumulants are polygamma functions.

    ``block`` holds the shapes a, the shapes b, and room for the lower and the upper quantiles.
    """
    # Hermite polynomials of the normal quantile z. Below, g1 to g4 are the standardised cumulants.
    he2, he3, he4 = z * z - 1, z**3 - 3 * z, z**4 - 6 * z * z + 3
    he5 = z * he4 - 4 * he3
    for i in range(_BLOCK):
        a, b = block[i], block[_BLOCK + i]
        inverse = 1 / (a * b)
        r, s = b * inverse, a * inverse
        r2, s2 = r * r, s * s
        mean = s * (1 / 2 + s / 12) - r * (1 / 2 + r / 12)
        variance = r + r2 * (1 / 2 + r / 6) + s + s2 * (1 / 2 + s / 6)
        sd = math.sqrt(variance)
        unit = 1 / sd
        g1 = (s2 * (1 + s + s2 / 2) - r2 * (1 + r + r2 / 2)) * unit**3
        g2 = (r2 * r * (2 + 3 * r + 2 * r2) + s2 * s * (2 + 3 * s + 2 * s2)) * unit**4
        g3 = (s2 * s2 * (6 + 12 * s) - r2 * r2 * (6 + 12 * r)) * unit**5
        g4 = (r2 * r2 * r * (24 + 60 * r) + s2 * s2 * s * (24 + 60 * s)) * unit**6
        odd = z + g2 * he3 / 24 - g1 * g1 * (2 * he3 + z) / 36
        odd += (
            g4 * he5 / 720 - g2 * g2 * (3 * he5 + 6 * he3 + 2 * z) / 384 - g1 * g3 * (2 * he5 + 3 * he3) / 180
        )
        odd += (
            g1
            * g1
            * (g2 * (14 * he5 + 37 * he3 + 8 * z) / 288 - g1 * g1 * (252 * he5 + 832 * he3 + 227 * z) / 7776)
        )
        even = (
            g1 * he2 / 6 + g3 * he4 / 120 - g1 * g2 * (he4 + he2) / 24 + g1**3 * (12 * he4 + 19 * he2) / 324
        )
        block[2 * _BLOCK + i], block[3 * _BLOCK + i] = mean + sd * (even - odd), mean + sd * (even + odd)


@kernel
def _lower_odds(a: float, b: float, tail: float, odds: float) -> float:
    """The odds of the quantile ``tail``, below 1/2, by Newton's method from a guess.

    The distribution function is a binomial tail. Its log is concave in the log odds, so the steps converge.
    """
    log_beta = math.lgamma(min(a, b)) - log_rising(max(a, b), 1.0, min(a, b))[0]
    odds = odds if 1e-20 < odds * b / a < 1 else a / b
    for _ in range(100):
        term, series, j = 1.0, 1.0, 1.0
        while term > 1e-12 * series:
            term *= odds * (b - j) / (a + j)
            series, j = series + term, j + 1
        log_density = -a * math.log1p(1 / odds) - b * math.log1p(odds) - log_beta
        # The first term is the density of the log odds, over a (1 - x).
        ratio = series * (1 + odds) / a
        step = (log_density + math.log(ratio / tail)) * ratio
        odds *= math.exp(-step)
        if abs(step) < 1e-5:
            break
    return odds


@kernel
def _intervals(copies: NDArray, tail: float, z: float, large: int, known: NDArray) -> NDArray:
    """``known`` is a hash table of (a, b, lower, upper), for intervals with a shape below ``large``."""
    alleles, loci = copies.shape
    result, block = np.empty((3, loci)), np.ones(4 * _BLOCK)
    for start in range(0, loci, _BLOCK):
        share, lower, upper = result[0, start:], result[1, start:], result[2, start:]
        size, small = min(_BLOCK, loci - start), 0
        for allele in range(alleles):  # the first allele gives the shape a, and the others add up to b
            own, shapes = copies[allele, start:], block[_BLOCK * min(allele, 1) :]
            for i in range(size):
                shapes[i] = own[i] + (shapes[i] + 1 if allele > 1 else 1.0)
        for i in range(size):
            share[i] = (block[i] - 1) / (block[i] + block[_BLOCK + i] - alleles)
            small += (block[i] < large) | (block[_BLOCK + i] < large)
        _logit_quantiles(block, z)
        for i in range(0, size, 8):
            for place in range(2 * _BLOCK + i, 4 * _BLOCK, _BLOCK):
                odds = load(block, i, 8) * exp(minimum(maximum(load(block, place, 8), -30.0), 30.0))
                store(block, place, odds / (odds + load(block, _BLOCK + i, 8)))
        for i in range(size):
            lower[i], upper[i] = block[2 * _BLOCK + i], block[3 * _BLOCK + i]
        if not small:
            continue
        for i in range(size):
            a, b = block[i], block[_BLOCK + i]
            if a < large or b < large:
                slot = ((int(a) * 1_000_003 + int(b)) * 0x2545F4914F6CDD1D >> 40) & (_SLOTS - 1)
                if known[slot, 0] != a or known[slot, 1] != b:
                    below = _lower_odds(a, b, tail, lower[i] / (1 - lower[i]))
                    above = _lower_odds(b, a, tail, (1 - upper[i]) / upper[i])
                    known[slot, 0], known[slot, 1] = a, b
                    known[slot, 2], known[slot, 3] = below / (1 + below), 1 / (1 + above)
                lower[i], upper[i] = known[slot, 2], known[slot, 3]
    return result


class BetaIntervals:
    """Equal-tailed intervals under a uniform prior on all the alleles' frequencies, right to six digits.

    Large shapes take an expansion. Small ones are solved for, and remembered, as they recur in a scan.
    """

    def __init__(self, prob: float) -> None:
        self.tail = (1 - prob) / 2
        self.z = -NormalDist().inv_cdf(self.tail)
        self.large = int(45 * max(1, self.z / 2) ** 3)  # the shape from which the expansion is that good
        self.known = np.zeros((_SLOTS, 4))

    def __call__(self, copies: NDArray) -> NDArray:
        """From copies, allele by locus: rows of the first allele's share, its lower end and its upper end."""
        return _intervals(copies, self.tail, self.z, self.large, self.known)
