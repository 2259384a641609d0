"""Equal-tailed intervals of a million beta distributions, at a small part of SciPy's cost for each."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri

from likebayes_pm.core.kernels import FAST, kernel


@kernel(fastmath=FAST)
def _logit_quantiles(a: NDArray, b: NDArray, z: float) -> NDArray:
    """Both quantiles of logit(x) - log(a / b), by Cornish-Fisher; its cumulants are polygamma functions."""
    result = np.empty((2, len(a)))
    he2, he3, he4 = z * z - 1, z**3 - 3 * z, z**4 - 6 * z * z + 3
    he5 = z * he4 - 4 * he3
    for i in range(len(a)):
        r, s = 1 / a[i], 1 / b[i]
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
        result[0, i], result[1, i] = mean + sd * (even - odd), mean + sd * (even + odd)
    return result


class BetaIntervals:
    """Intervals for whole-number shapes, right to six digits.

    Large shapes take an expansion. Small ones recur from variant to variant, so SciPy's are remembered.
    """

    def __init__(self, prob: float) -> None:
        self.tail = (1 - prob) / 2
        self.z = -float(ndtri(self.tail))
        self.large = int(45 * max(1, self.z / 2) ** 3)
        self.keys, self.known = pd.Index(np.zeros(0, np.int64)), np.zeros((2, 0))

    def __call__(self, a: NDArray, b: NDArray) -> NDArray:
        """The lower and the upper ends, as two rows."""
        ends = _logit_quantiles(a, b, self.z)
        with np.errstate(all="ignore"):
            np.exp(ends, out=ends)
            ends *= a
            ends /= ends + b
        small = np.flatnonzero(np.minimum(a, b) < self.large)
        a, b = a[small], b[small]
        keys = np.where(a < b, b * self.large + a, -(a * self.large + b))
        found = self.keys.get_indexer(keys)
        if (found < 0).any():
            new, first = np.unique(keys[found < 0], return_index=True)
            shapes = a[found < 0][first], b[found < 0][first]
            self.known = np.hstack([self.known, betaincinv(*shapes, [[self.tail], [1 - self.tail]])])
            self.keys = self.keys.append(pd.Index(new))
            found = self.keys.get_indexer(keys)
        ends[0, small], ends[1, small] = self.known[0, found], self.known[1, found]
        return ends
