"""The columns of a scan that rest on genotype likelihoods, wherever the calls are in doubt."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, log_ndtr, xlogy

from likebayes_pm.counts.hardy_weinberg.low_coverage.kernels import FIELDS, fit_sites
from likebayes_pm.counts.hardy_weinberg.scan.ploidy import Likelihoods

TESTS = ("exact", "likelihood ratio")

# Calls are trusted if few can be wrong, and they put the site within this many standard errors of where the
# likelihoods do. The second condition matters in large samples, where a small bias is significant.
_MAX_UNCERTAINTY, _MAX_DISAGREEMENT = 0.02, 0.25


def with_likelihoods(
    columns: dict[str, Any], given: Likelihoods | None, allele: int | None, pooled: NDArray, prob: float
) -> dict[str, Any]:
    """Replace the results of doubtful calls, and add ``test`` (an index of `TESTS`) and its p-value.

    ``allele`` is tested against the rest; None stands for a whole site, whose commonest allele is. ``pooled`` has
    the called genotypes of each allele against the rest: allele by row by genotype.
    """
    rows = len(columns["exact_p"])
    columns = columns | {
        "test": np.zeros(rows, np.int64),
        "p_value": columns["exact_p"].copy(),
        "log10_p_value": columns["log10_exact_p"].copy(),
    }
    if given is None:
        return columns

    def fit(allele: int) -> dict[str, NDArray]:
        found = fit_sites(given.values, len(pooled), allele, given.members, given.starts, given.sexes)
        return dict(zip(FIELDS, found.reshape(rows, -1).T, strict=True))

    own = fit(allele or 0)
    tested = fit(-1) if allele is None and len(pooled) > 2 else own
    score = np.sqrt(tested["statistic"]) * np.sign(np.nan_to_num(tested["inbreeding"]))
    called_score = _signed_root(pooled[tested["allele"].astype(int), np.arange(rows)])
    trusted = (tested["uncertainty"] <= _MAX_UNCERTAINTY) & (abs(score - called_score) <= _MAX_DISAGREEMENT)
    doubtful = ~trusted & ~np.isnan(tested["uncertainty"])
    log_p = np.log(2) + log_ndtr(-abs(score[doubtful]))
    found = {name: tested[name][doubtful] for name in ("inbreeding", "log_bayes_factor")}
    found |= {"test": 1, "p_value": np.exp(log_p), "log10_p_value": log_p / np.log(10)}
    if "allele_freq" in columns:
        shapes, tail = (own["alpha"][doubtful], own["beta"][doubtful]), (1 - prob) / 2
        found["allele_freq"] = own["freq"][doubtful]
        found["allele_freq_lower"], found["allele_freq_upper"] = betaincinv(*shapes, [[tail], [1 - tail]])
    for name, values in found.items():
        columns[name][doubtful] = values
    return columns


def _signed_root(tables: NDArray) -> NDArray:
    """The root of the calls' likelihood-ratio statistic, positive for a deficit; NaN without calls."""
    n = tables.sum(axis=1)
    with np.errstate(all="ignore"):
        p = (tables[:, 0] + tables[:, 1] / 2) / n
        expected = n[:, None] * np.column_stack([p**2, 2 * p * (1 - p), (1 - p) ** 2])
        statistic = 2 * (xlogy(tables, tables) - xlogy(tables, expected)).sum(axis=1)
    return np.sqrt(np.maximum(statistic, 0)) * np.sign(expected[:, 1] - tables[:, 1])
