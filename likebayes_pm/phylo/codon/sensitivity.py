"""How the Bayes factor for selection depends on the prior of the omega that is tested."""

from collections.abc import Sequence
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp
from scipy.stats import lognorm

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import POSITIVE, prior_bounds
from likebayes_pm.core.options import route
from likebayes_pm.phylo.codon.likelihood import codon_likelihood

SIGMAS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0)
_MIN_DRAWS = 100
_MIN_EFFECTIVE_DRAWS = 40  # with fewer, a few draws in a tail decide the mean and hide its error


@route
def omega_sensitivity(
    model: pm.Model, posterior: Any, sigmas: Sequence[float] = SIGMAS, *, name: str | None = None
) -> pd.DataFrame:
    r"""How far the log Bayes factor for selection moves under other priors of the tested omega.

    That is ``omega2``, ``omega_s`` or ``omega_foreground``, which the null model lacks. So only this model's
    evidence Z changes, and it follows from the draws in hand by importance sampling:

    .. math:: Z' / Z = E[\, p'(\omega) / p(\omega) \mid \text{data} \,]

    Parameters
    ----------
    model, posterior
        From `codon_phylogeny`, and its posterior or analysis.
    sigmas
        Each gives the prior LogNormal(0, sigma), cut to the range of the model's own.
    name
        Picks one of several alignments.

    Returns
    -------
    pandas.DataFrame
        By ``sigma``: the prior's 95% quantile ``omega_95``, the ``change`` to add to the log Bayes factor, its
        Monte Carlo error ``change_se``, and whether enough draws carry the weight for it to be ``reliable``.
        Where they do not, give the model that prior and `compare` again.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> genes = {"a": "ATGAAACCC", "b": "ATGGAACCA", "c": "ATGAGACCG"}
    >>> model = lb.codon_phylogeny(genes, "(a,b,c);", "M2a", kappa=2, branch_length=0.3)
    >>> posterior = lb.sample(model, 200, chains=2, random_seed=1, progressbar=False)
    >>> len(lb.omega_sensitivity(model, posterior, [1, 1.5, 2]))
    3
    """
    found = codon_likelihood(model, name)
    if (rv := found.tested_omega) is None or (bounds := prior_bounds(rv)) is None:
        raise ModelError(
            "The model has no free omega2, omega_s or omega_foreground with a fixed range. Use prior_sensitivity."
        )
    omegas, log_prior = found.at(posterior, [rv, pm.logp(rv, rv)])
    if len(omegas) < _MIN_DRAWS:
        raise InputError(
            f"posterior has {len(omegas)} draws. Give the result of sample, with {_MIN_DRAWS} or more."
        )
    rows = {}
    for sigma in POSITIVE.check(as_numbers(sigmas, "sigmas").ravel(), "sigmas"):
        other = lognorm(sigma)
        low, high = other.cdf(bounds)
        log_ratios = other.logpdf(omegas) - np.log(high - low) - log_prior
        change = logsumexp(log_ratios) - np.log(len(omegas))
        weights = np.exp(log_ratios - change)
        error = weights.std() and weights.std() / np.sqrt(az.ess(weights[None], method="mean"))
        reliable = len(weights) / np.mean(weights**2) >= _MIN_EFFECTIVE_DRAWS
        rows[sigma] = other.ppf(low + 0.95 * (high - low)), change, float(error), reliable
    return pd.DataFrame(
        list(rows.values()),
        pd.Index(list(rows), name="sigma"),
        ["omega_95", "change", "change_se", "reliable"],
    )
