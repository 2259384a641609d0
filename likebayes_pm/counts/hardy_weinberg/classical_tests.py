"""The classical tests of Hardy-Weinberg equilibrium at one locus, beside its Bayes factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.counts.hardy_weinberg.exact_test import (
    ExactTest,
    Method,
    log_bayes_factors,
    log_evidence_free,
)
from likebayes_pm.counts.hardy_weinberg.locus import read_locus


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HardyWeinbergTest(Result):
    """What `hardy_weinberg_test` found. Statistics that a monomorphic locus lacks are NaN."""

    genotypes: pd.DataFrame
    """The ``observed`` and ``expected`` count of each genotype."""
    allele_freq: pd.Series
    inbreeding: float
    """One minus the ratio of observed to expected heterozygotes; at an X-linked locus, among females."""
    exact_p: float
    """Given the allele counts, the probability of all tables that are no more probable than this one."""
    mid_p: float
    """``exact_p`` less half the probability of the observed table."""
    log10_exact_p: float
    """Finite even where ``exact_p`` underflows to 0."""
    exact_p_se: float
    """The Monte Carlo error of both p-values; 0 after enumeration, and NaN if they are upper bounds."""
    method: str
    df: int
    chi_square: float
    """Pearson's statistic, without a continuity correction."""
    chi_square_p: float
    likelihood_ratio: float
    """Twice the log of the ratio."""
    likelihood_ratio_p: float
    log_evidence: float
    log_evidence_free: float
    """That of unconstrained genotype frequencies. Both evidences take uniform priors."""
    log_evidence_inbreeding: float | None = None
    """With three or more alleles, that of `hardy_weinberg` with ``inbreeding="free"``, by quadrature."""

    @property
    def rival(self) -> str:
        """The alternative to equilibrium that has the greater evidence."""
        if self.log_evidence_inbreeding is not None and self.log_evidence_inbreeding > self.log_evidence_free:
            return "inbreeding"
        return "free genotype frequencies"

    @property
    def log_bayes_factor(self) -> float:
        """Against the `rival`. Above 0 favours equilibrium."""
        rivals = (self.log_evidence_free, self.log_evidence_inbreeding)
        return self.log_evidence - max(evidence for evidence in rivals if evidence is not None)

    @property
    def bayes_factor(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor))

    def __repr__(self) -> str:
        error = f" ± {self.exact_p_se:.2g} by Monte Carlo" if self.exact_p_se else ""
        error = " or less" if np.isnan(self.exact_p_se) else error
        exact = f"{self.exact_p:.6g}" if self.exact_p else f"10^{self.log10_exact_p:.1f}"
        return (
            f"Hardy-Weinberg equilibrium: {self.genotypes['observed'].sum():,} individuals, "
            f"{len(self.allele_freq)} alleles\n"
            f"  exact p           {exact}{error} (mid-p {self.mid_p:.6g})\n"
            f"  chi-square        {self.chi_square:.4f} on {self.df} df, p = {self.chi_square_p:.4g}\n"
            f"  likelihood ratio  {self.likelihood_ratio:.4f} on {self.df} df, p = "
            f"{self.likelihood_ratio_p:.4g}\n"
            f"  Bayes factor      {self.bayes_factor:.6g} for equilibrium (log {self.log_bayes_factor:.4f}), "
            f"against {self.rival}\n"
            f"  inbreeding        {self.inbreeding:.4f}"
        )


@checked
def hardy_weinberg_test(
    genotypes: Any,
    *,
    alleles: Sequence[Any] | None = None,
    males: Any = None,
    sex: Any = None,
    method: Method = "auto",
    replicates: int = 100_000,
    random_seed: Any = None,
) -> HardyWeinbergTest:
    """The exact, chi-square and likelihood-ratio tests of equilibrium, and the Bayes factor for it.

    Parameters
    ----------
    genotypes, alleles, males, sex
        As for `hardy_weinberg`. With males the tests are those of Graffelman and Weir (2016), which also
        detect a difference in allele frequency between the sexes.
    method
        For the exact test: ``"enumeration"``, ``"monte_carlo"``, or ``"auto"`` to enumerate unless the
        tables are too many.
    replicates
        The number of independent tables that Monte Carlo draws. If under ten of them are as extreme as the
        data, importance sampling takes over, so that the p-value has no floor.
    random_seed
        For the Monte Carlo tables.

    Returns
    -------
    HardyWeinbergTest

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> test = lb.hardy_weinberg_test([81, 18, 1])
    >>> round(test.exact_p, 2), round(test.bayes_factor, 2)
    (1.0, 10.47)
    """
    test = ExactTest.checked(method, replicates, random_seed)
    locus = read_locus(genotypes, alleles=alleles, males=males, sex=sex)
    counts, cells = locus.single("hardy_weinberg_test"), locus.cells
    table, male_counts = counts[None, cells.sex == 0], counts[None, cells.sex == 1]
    diploids, haploids = int(table.sum()), int(male_counts.sum())
    found = test.assess(table, male_counts, len(locus.alleles))

    freq = found.copies[:, 0] / found.copies.sum()
    sample_size = np.where(cells.sex == 0, diploids, haploids)
    expected = sample_size * 2 ** cells.heterozygous() * (freq ** cells.copies()).prod(axis=1)
    df = _degrees_of_freedom(int((freq > 0).sum()), diploids, haploids)
    seen, wanted = counts[expected > 0], expected[expected > 0]
    pearson = float(((seen - wanted) ** 2 / wanted).sum()) if df else np.nan
    ratio = max(2 * float(xlogy(seen, seen / wanted).sum()), 0.0) if df else np.nan

    free = float(log_evidence_free(diploids, haploids, len(locus.alleles)))
    evidence = free + found.log_bayes_factor.item()
    _, [against_inbreeding] = log_bayes_factors(table, male_counts, found, unseen=True)
    inbred = None if np.isnan(against_inbreeding) else float(evidence - against_inbreeding)
    return HardyWeinbergTest(
        genotypes=pd.DataFrame(
            {"observed": counts, "expected": expected}, pd.Index(locus.labels, name="genotype")
        ),
        allele_freq=pd.Series(freq, pd.Index(locus.alleles, name="allele"), name="allele_freq"),
        inbreeding=found.inbreeding.item(),
        exact_p=found.exact_p.item(),
        mid_p=found.mid_p.item(),
        log10_exact_p=found.log10_exact_p.item(),
        exact_p_se=found.exact_p_se.item(),
        method="monte_carlo" if found.simulated.item() else "enumeration",
        df=df,
        chi_square=pearson,
        chi_square_p=float(chdtrc(df, pearson)),
        likelihood_ratio=ratio,
        likelihood_ratio_p=float(chdtrc(df, ratio)),
        log_evidence=evidence,
        log_evidence_free=free,
        log_evidence_inbreeding=inbred,
    )


def _degrees_of_freedom(alleles: int, diploids: int, haploids: int) -> int:
    """One for each heterozygote, and with males one more for each free allele frequency."""
    if not diploids:
        return 0
    return alleles * (alleles - 1) // 2 + (alleles - 1 if haploids else 0)
