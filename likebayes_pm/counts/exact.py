"""Hardy-Weinberg's exact test and Bayes factor for any number of tables: one locus and a scan both use it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.counts import exact_kernels, table_kernels

_STEPS = {"auto": 10**6, "enumeration": 2 * 10**9, "monte_carlo": 0}
_MOST_INDIVIDUALS = 10**10


@cache
def log_factorials() -> NDArray:
    return gammaln(np.arange(2**16) + 1.0)


class Assessment(NamedTuple):
    """Arrays whose last axis runs over the tables."""

    copies: NDArray
    inbreeding: NDArray
    log_evidence: NDArray
    log_evidence_free: NDArray
    log_p: NDArray
    exact_p: NDArray
    mid_p: NDArray
    exact_p_se: NDArray


@dataclass(frozen=True)
class ExactTest:
    method: str
    replicates: int
    seed: int

    @classmethod
    def checked(cls, method: str, replicates: int, random_seed: Any) -> "ExactTest":
        seed = int(np.random.default_rng(random_seed).integers(2**62))
        return cls(choose("method", method, _STEPS), whole_number(replicates, "replicates", most=10**9), seed)

    def assess(self, tables: NDArray, males: NDArray | None, alleles: int) -> Assessment:
        """``tables`` and ``males`` have a row for each locus, all with the same number of ``alleles``."""
        tables = np.ascontiguousarray(tables, np.int64)
        males = (
            np.zeros((len(tables), 0), np.int64) if males is None else np.ascontiguousarray(males, np.int64)
        )
        if max(tables.max(initial=0), males.max(initial=0)) > _MOST_INDIVIDUALS:
            raise InputError(
                f"A genotype has over {_MOST_INDIVIDUALS:,} individuals, the limit. Check the counts."
            )
        copies, (inbreeding, evidence, free) = exact_kernels.summaries(
            tables, males, alleles, log_factorials()
        )
        se = np.zeros(len(tables))
        if alleles == 2 and self.method != "monte_carlo":
            log_p, p, share = exact_kernels.two_allele_tests(tables, log_factorials())
            others = np.flatnonzero(males.any(axis=1)) if males.size else np.arange(0)
        else:
            log_p, p, share = np.empty((3, len(tables)))
            others = np.arange(len(tables))
        if len(others):
            log_p[others], share[others], se[others] = self._general(
                tables[others], males[others], copies.T[others]
            )
            p[others] = np.exp(log_p[others])
        return Assessment(copies, inbreeding, evidence, free, log_p, p, p * (1 - share / 2), se)

    def _general(self, tables: NDArray, males: NDArray, copies: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The log p-values, the observed tables' shares of them, and the Monte Carlo errors."""
        first, second = np.triu_indices(copies.shape[1])
        own = tables @ np.where(first == second, 0, np.log(2))
        own -= gammaln(tables + 1).sum(axis=1) + gammaln(males + 1).sum(axis=1)
        log_p, se, logs = np.zeros(len(tables)), np.zeros(len(tables)), log_factorials()
        for v, (counts, haploid) in enumerate(zip(np.sort(copies), males.sum(axis=1), strict=True)):
            seen = counts[counts > 0]
            own[v] += table_kernels.log_table_constant(seen, haploid, logs)
            if len(seen) > 1:
                log_p[v], se[v] = self._one(seen, haploid, own[v] + exact_kernels.tie_tolerance(seen.sum()))
        log_p = np.where(log_p > -1e-10, 0.0, log_p)
        return log_p, np.exp(np.minimum(own - log_p, 0)), se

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
        hits = table_kernels.simulated_hits(copies, males, limit, self.replicates, rng, logs)
        p = (hits + 1) / (self.replicates + 1)
        return np.log(p), np.sqrt(max(p * (1 - p), 1 / self.replicates) / self.replicates)


def _log_most_steps(copies: NDArray, males: int) -> float:
    """The log of a rough bound on the partial tables that enumeration visits."""
    rare, partners = copies[:-2], np.arange(len(copies) - 1, 1, -1)
    pairings = gammaln(rare + partners + 1) - gammaln(rare + 1) - gammaln(partners + 1) - np.log(2)
    return float(pairings.sum() + np.log(np.minimum(copies[:-1], males) + 1).sum())
