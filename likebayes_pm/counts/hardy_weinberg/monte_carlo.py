"""The exact test's p-value by Monte Carlo, with importance sampling where it is very small."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.counts.hardy_weinberg.importance_kernels import tempered_tables
from likebayes_pm.counts.hardy_weinberg.multiallelic_kernels import simulated_hits

_MIN_HITS = 10  # with fewer, the relative error of a plain count is over a third
_WANTED_ERROR, _WORST_ERROR = 0.3, 0.6  # relative errors of importance sampling
_MAX_ROUNDS = 8
_LOG_P_BEYOND_DOUBT = math.log(1e-30)  # below this, no threshold in use calls for more rounds
_WEIGHTED_DRAWS = (1000, 100_000)  # the least and the most
_PILOT_DRAWS, _PILOT_ROUNDS = 24, 12
_MIN_POWER = -8.0


@dataclass(frozen=True)
class TableSampler:
    """Draws genotype tables with one locus's allele counts. The fields are as in `multiallelic_kernels`."""

    copies: NDArray
    males: int
    limit: float
    rng: np.random.Generator
    logs: NDArray

    def log_p(self, replicates: int) -> tuple[float, float]:
        """The log p-value and the p-value's relative error, which is NaN if it is only an upper bound."""
        hits = simulated_hits(self.copies, self.males, self.limit, replicates, self.rng, self.logs)
        p = (hits + 1) / (replicates + 1)
        if hits >= _MIN_HITS:
            return math.log(p), math.sqrt(max(p * (1 - p), 1 / replicates) / replicates) / p
        log_p, error = self._by_importance(int(np.clip(replicates // 5, *_WEIGHTED_DRAWS)))
        # The observed table counts towards p, and a plain count is itself a valid p-value.
        ceiling = math.log(p) if math.isnan(error) else 0.0
        return min(max(log_p, self.limit), ceiling), error

    def _by_importance(self, draws: int) -> tuple[float, float]:
        power, tables = self._power(), np.empty((2, 0))
        for _ in range(_MAX_ROUNDS):
            tables = np.hstack([tables, self._draw(power, draws)])
            log_prob, log_proposal = tables
            log_p, error = _log_mean_weight((log_prob - log_proposal)[log_prob <= self.limit], len(log_prob))
            if error < _WANTED_ERROR or log_p < _LOG_P_BEYOND_DOUBT:
                break
        if error < _WORST_ERROR:
            return log_p, error
        # Chernoff's bound: no table within the limit has a probability above P**power * limit**(1 - power).
        if power < 0:
            power = 0.0
            log_prob, log_proposal = self._draw(power, draws)
        log_moment = logsumexp(power * log_prob - log_proposal) - math.log(len(log_prob))
        return log_moment + (1 - power) * self.limit, math.nan

    def _power(self) -> float:
        """The power at which half of the tables are within the limit, by bisection on a signed log scale."""
        scale = float(self.copies.sum())
        low, high = np.arcsinh([_MIN_POWER * scale, scale])
        for _ in range(_PILOT_ROUNDS):
            middle = (low + high) / 2
            within = np.median(self._draw(math.sinh(middle) / scale, _PILOT_DRAWS)[0]) <= self.limit
            low, high = (middle, high) if within else (low, middle)
        return math.sinh((low + high) / 2) / scale

    def _draw(self, power: float, draws: int) -> NDArray:
        return tempered_tables(self.copies, self.males, power, draws, self.rng, self.logs)


def _log_mean_weight(log_weights: NDArray, draws: int) -> tuple[float, float]:
    """The log of the mean weight, with 0 for the draws that are not given, and its relative error."""
    if not len(log_weights):
        return 0.0, math.inf
    total = logsumexp(log_weights)
    variance = math.exp(logsumexp(2 * log_weights) - 2 * total) - 1 / draws
    return total - math.log(draws), math.sqrt(max(variance, draws**-2.0))
