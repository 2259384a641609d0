"""Hardy-Weinberg's exact test and Bayes factor for any number of tables: one locus and a scan both use it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.counts.hardy_weinberg import exact_kernels
from likebayes_pm.counts.hardy_weinberg import multiallelic_kernels as table_kernels
from likebayes_pm.counts.hardy_weinberg.inbreeding_kernels import log_factors_against_inbreeding
from likebayes_pm.counts.hardy_weinberg.monte_carlo import TableSampler

type Method = Literal["auto", "enumeration", "monte_carlo"]

_STEPS = {"auto": 10**6, "enumeration": 2 * 10**9, "monte_carlo": 0}
_MOST_INDIVIDUALS = 10**10


@cache
def log_factorials() -> NDArray:
    return gammaln(np.arange(2**16) + 1.0)


class Assessment(NamedTuple):
    """Arrays whose last axis runs over the tables."""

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
        seed = int(np.random.default_rng(random_seed).integers(2**62))
        return cls(
            choose("method", method, _STEPS), whole_number(replicates, "replicates", maximum=10**9), seed
        )

    def assess(self, tables: NDArray, males: NDArray | None, alleles: int) -> Assessment:
        """``tables`` and ``males`` have a row for each locus, all with the same number of ``alleles``.

        They are copied unless their columns are contiguous.
        """
        loci, logs = len(tables), log_factorials()
        tables = np.ascontiguousarray(tables.T, np.int64)
        sexed = males is not None and males.any()
        males = np.ascontiguousarray(males.T if males is not None and sexed else tables[:0], np.int64)
        if (largest := max(tables.max(initial=0), males.max(initial=0))) > _MOST_INDIVIDUALS:
            raise InputError(
                f"A genotype has over {_MOST_INDIVIDUALS:,} individuals, the limit. Check the counts."
            )
        copies, tests, se = np.empty((alleles, loci), np.int64), np.empty((3, loci)), np.zeros(loci)
        simulated = np.zeros(loci, bool)
        own, inbreeding, log_bayes_factor = np.empty((3, loci))
        summaries = copies, own, inbreeding, log_bayes_factor
        exact_kernels.summarise(tables, males, alleles, largest, logs, summaries)
        if alleles == 2 and self.method != "monte_carlo":
            exact_kernels.two_allele_tests(tables, own, logs, tests)  # wrong where there are males
            others = np.flatnonzero(males.any(axis=0)) if sexed else np.arange(0)
        else:
            others = np.arange(loci)
        if len(others):
            log_p, error = self._general(own[others], males[:, others].sum(axis=0), copies.T[others])
            p, observed = np.exp(log_p), np.exp(np.minimum(own[others], log_p))
            se[others], simulated[others] = p * error, error != 0
            tests[:, others] = p, p - observed / 2, log_p / np.log(10)
        return Assessment(copies, inbreeding, tests[0], tests[1], tests[2], se, log_bayes_factor, simulated)

    def _general(self, own: NDArray, males: NDArray, copies: NDArray) -> tuple[NDArray, NDArray]:
        """The log p-values of tables whose log probabilities are ``own``, and the relative errors."""
        log_p, se = np.zeros((2, len(own)))
        for v, (counts, haploid) in enumerate(zip(np.sort(copies), males, strict=True)):
            if len(seen := counts[counts > 0]) > 1:
                log_p[v], se[v] = self._one(seen, haploid, own[v] + exact_kernels.tie_tolerance(seen.sum()))
        return np.where(log_p > -1e-10, 0.0, log_p), se

    def _one(self, copies: NDArray, males: int, limit: float) -> tuple[float, float]:
        logs, steps = log_factorials(), _STEPS[self.method]
        if steps and len(copies) == 2 and not males:
            return exact_kernels.log_tail(copies[0], copies[1], limit, logs), 0.0
        if steps and (len(copies) == 2 or _log_most_steps(copies, males) < np.log(20 * steps)):
            steps = _STEPS["enumeration"] if len(copies) == 2 else steps
            if not np.isnan(log_p := table_kernels.enumerated_log_p(copies, males, limit, steps, logs)):
                return log_p, 0.0
        if self.method == "enumeration":
            raise InputError(
                f"The allele counts {copies.tolist()} allow too many tables to enumerate. Use method='auto'."
            )
        # Seeded by the data too, so that a locus has the same result alone and anywhere in a scan.
        rng = np.random.default_rng([self.seed, males, *copies])
        return TableSampler(copies, int(males), limit, rng, logs).log_p(self.replicates)


def against_rivals(tables: NDArray, males: NDArray | None, found: Assessment, *, unseen: bool) -> NDArray:
    """The log Bayes factors for equilibrium against free genotype frequencies and, in a second row, against
    inbreeding. Alleles that nobody has count only with ``unseen``.

    With two alleles the rivals are one model, and the second row is NaN. With many, a uniform prior on free
    frequencies is spread so thin that equilibrium beats it even where it plainly fails.
    """
    k, copies, diploids = len(found.copies), found.copies.T, tables.sum(axis=1)
    haploids = 0 if males is None else males.sum(axis=1)
    alleles = np.full(len(tables), k) if unseen else np.maximum((copies > 0).sum(axis=1), 2)

    def log_prior_odds(k: Any) -> NDArray:
        free = _log_shares(diploids, k * (k + 1) // 2) + _log_shares(haploids, k)
        return free - _log_shares(2 * diploids + haploids, k)

    factors = np.full((2, len(tables)), np.nan)
    factors[0] = found.log_bayes_factor + (log_prior_odds(alleles) - log_prior_odds(k))
    if (many := alleles > 2).any():
        commonest = np.argsort(-copies[many], axis=1)
        homozygotes = tables[many][:, np.equal(*np.triu_indices(k))]
        carriers, twice = (
            np.ascontiguousarray(np.take_along_axis(counts, commonest, axis=1), float)
            for counts in (copies[many] - homozygotes, homozygotes)
        )
        factors[1, many] = log_factors_against_inbreeding(
            carriers, twice, diploids[many] * 1.0, alleles[many]
        )
    return factors


def _log_shares(n: Any, kinds: Any) -> NDArray:
    """The log number of ways to share ``n`` alike things among so many ``kinds``."""
    return gammaln(n + kinds) - gammaln(n + 1) - gammaln(kinds)


def _log_most_steps(copies: NDArray, males: int) -> float:
    """The log of a rough bound on the partial tables that enumeration visits."""
    rare, partners = copies[:-2], np.arange(len(copies) - 1, 1, -1)
    pairings = gammaln(rare + partners + 1) - gammaln(rare + 1) - gammaln(partners + 1) - np.log(2)
    return float(pairings.sum() + np.log(np.minimum(copies[:-1], males) + 1).sum())
