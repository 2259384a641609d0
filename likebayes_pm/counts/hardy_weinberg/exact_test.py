"""Hardy-Weinberg's exact test and Bayes factor for any number of tables: one locus and a scan both use them.

The p-value comes from enumeration or, where the tables are too many, from Monte Carlo, with importance
sampling if it is very small.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.seeds import generator
from likebayes_pm.counts.hardy_weinberg import exact_kernels, multiallelic_kernels
from likebayes_pm.counts.hardy_weinberg.importance_kernels import tempered_tables
from likebayes_pm.counts.hardy_weinberg.inbreeding_kernels import log_factors_against_inbreeding
from likebayes_pm.counts.hardy_weinberg.multiallelic_kernels import simulated_hits

type Method = Literal["auto", "enumeration", "monte_carlo"]

_MAX_STEPS = {"auto": 10**6, "enumeration": 2 * 10**9, "monte_carlo": 0}  # of enumeration, by method
_BOUND_SLACK = 20  # enumeration is tried while its rough bound is within this factor of the steps allowed
_MAX_INDIVIDUALS = 10**10

_MIN_HITS = 10  # with fewer, the relative error of a plain count is over a third
_WANTED_ERROR, _WORST_ERROR = 0.3, 0.6  # relative errors of importance sampling
_MAX_ROUNDS = 8
_LOG_P_BEYOND_DOUBT = math.log(1e-30)  # below this, no threshold in use calls for more rounds
_WEIGHTED_DRAWS = (1000, 100_000)  # the least and the most
_PILOT_DRAWS, _PILOT_ROUNDS = 24, 12
_MIN_POWER = -8.0


@cache
def log_factorials() -> NDArray:
    return gammaln(np.arange(2**16) + 1.0)


class Assessment(NamedTuple):
    """Arrays whose last axis runs over the loci. Most are fields of `HardyWeinbergTest`."""

    copies: NDArray
    inbreeding: NDArray
    exact_p: NDArray
    mid_p: NDArray
    log10_exact_p: NDArray
    exact_p_se: NDArray
    log_bayes_factor: NDArray
    """Against free genotype frequencies."""
    simulated: NDArray


@dataclass(frozen=True)
class ExactTest:
    method: str
    replicates: int
    seed: int

    @classmethod
    def checked(cls, method: str, replicates: int, random_seed: Any) -> "ExactTest":
        seed = int(generator(random_seed).integers(2**62))
        return cls(
            choose("method", method, _MAX_STEPS), whole_number(replicates, "replicates", maximum=10**9), seed
        )

    def assess(self, tables: NDArray, males: NDArray | None, alleles: int) -> Assessment:
        """``tables`` and ``males`` have a row for each locus, all with the same number of ``alleles``.

        They are copied unless their columns are contiguous.
        """
        loci, logs = len(tables), log_factorials()
        tables = np.ascontiguousarray(tables.T, np.int64)
        if males is None or not males.any():
            males = np.zeros((loci, 0), np.int64)
        males = np.ascontiguousarray(males.T, np.int64)
        if (largest := max(tables.max(initial=0), males.max(initial=0))) > _MAX_INDIVIDUALS:
            raise InputError(
                f"A genotype has over {_MAX_INDIVIDUALS:,} individuals, the limit. Check the counts."
            )
        copies, tests, se = np.empty((alleles, loci), np.int64), np.empty((3, loci)), np.zeros(loci)
        simulated = np.zeros(loci, bool)
        log_prob, inbreeding, log_bayes_factor = np.empty((3, loci))
        summaries = copies, log_prob, inbreeding, log_bayes_factor
        exact_kernels.summarise(tables, males, alleles, largest, logs, summaries)
        if alleles == 2 and self.method != "monte_carlo":
            exact_kernels.two_allele_tests(tables, log_prob, logs, tests)
            # That holds for diploids only, so the loci with males are tested again.
            others = np.flatnonzero(males.any(axis=0)) if len(males) else np.arange(0)
        else:
            others = np.arange(loci)
        if len(others):
            log_p, error = self._by_locus(log_prob[others], males[:, others].sum(axis=0), copies.T[others])
            p, observed = np.exp(log_p), np.exp(np.minimum(log_prob[others], log_p))
            se[others], simulated[others] = p * error, error != 0
            tests[:, others] = p, p - observed / 2, log_p / np.log(10)
        return Assessment(copies, inbreeding, tests[0], tests[1], tests[2], se, log_bayes_factor, simulated)

    def _by_locus(self, log_prob: NDArray, males: NDArray, copies: NDArray) -> tuple[NDArray, NDArray]:
        """The log p-values of tables whose log probabilities are ``log_prob``, and the relative errors."""
        log_p, se = np.zeros((2, len(log_prob)))
        for v, (counts, haploid) in enumerate(zip(np.sort(copies), males, strict=True)):
            if len(seen := counts[counts > 0]) > 1:
                log_p[v], se[v] = self._one_locus(
                    seen, haploid, log_prob[v] + exact_kernels.tie_tolerance(seen.sum())
                )
        return np.where(log_p > -1e-10, 0.0, log_p), se  # all the tables may not add up to exactly 1

    def _one_locus(self, copies: NDArray, males: int, limit: float) -> tuple[float, float]:
        logs, steps = log_factorials(), _MAX_STEPS[self.method]
        if steps and len(copies) == 2 and not males:
            return exact_kernels.log_tail(copies[0], copies[1], limit, logs), 0.0
        if steps and (len(copies) == 2 or _log_steps_bound(copies, males) < np.log(_BOUND_SLACK * steps)):
            steps = _MAX_STEPS["enumeration"] if len(copies) == 2 else steps
            if not np.isnan(
                log_p := multiallelic_kernels.enumerated_log_p(copies, males, limit, steps, logs)
            ):
                return log_p, 0.0
        if self.method == "enumeration":
            raise InputError(
                f"The allele counts {copies.tolist()} allow too many tables to enumerate. Use method='auto'."
            )
        # Seeded by the data too, so that a locus has the same result alone and anywhere in a scan.
        rng = np.random.default_rng([self.seed, males, *copies])
        return TableSampler(copies, int(males), limit, rng, logs).log_p(self.replicates)


def log_bayes_factors(tables: NDArray, males: NDArray | None, found: Assessment, *, unseen: bool) -> NDArray:
    """The log Bayes factors for equilibrium against each of its two rivals, with a column for each locus.

    The first row is against free genotype frequencies, and the second against inbreeding. Alleles that nobody
    has count only with ``unseen``.

    With two alleles the rivals are one model, and the second row is NaN. With many, a uniform prior on free
    frequencies is spread so thin that equilibrium beats it even where it plainly fails.
    """
    k, copies, diploids = len(found.copies), found.copies.T, tables.sum(axis=1)
    haploids = 0 if males is None else males.sum(axis=1)
    alleles = np.full(len(tables), k) if unseen else np.maximum((copies > 0).sum(axis=1), 2)

    def log_prior_odds(k: Any) -> NDArray:
        return -log_evidence_free(diploids, haploids, k) - _log_compositions(2 * diploids + haploids, k)

    factors = np.full((2, len(tables)), np.nan)
    factors[0] = found.log_bayes_factor + (log_prior_odds(alleles) - log_prior_odds(k))
    if (many := alleles > 2).any():
        commonest = np.argsort(-copies[many], axis=1)
        homozygotes = tables[many][:, np.equal(*np.triu_indices(k))]
        carriers, homozygotes = (
            np.ascontiguousarray(np.take_along_axis(counts, commonest, axis=1), float)
            for counts in (copies[many] - homozygotes, homozygotes)
        )
        sizes = diploids[many].astype(float)
        factors[1, many] = log_factors_against_inbreeding(carriers, homozygotes, sizes, alleles[many])
    return factors


def log_evidence_free(diploids: Any, haploids: Any, k: Any) -> NDArray:
    """Under uniform priors on free genotype frequencies, all tables of one size are equally probable."""
    return -_log_compositions(diploids, k * (k + 1) // 2) - _log_compositions(haploids, k)


def _log_compositions(n: Any, k: Any) -> NDArray:
    """The log number of ways in which ``k`` counts can add up to ``n``."""
    return gammaln(n + k) - gammaln(n + 1) - gammaln(k)


def _log_steps_bound(copies: NDArray, males: int) -> float:
    """The log of a rough bound on the partial tables that enumeration visits."""
    rare, partners = copies[:-2], np.arange(len(copies) - 1, 1, -1)
    pairings = gammaln(rare + partners + 1) - gammaln(rare + 1) - gammaln(partners + 1) - np.log(2)
    return float(pairings.sum() + np.log(np.minimum(copies[:-1], males) + 1).sum())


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
