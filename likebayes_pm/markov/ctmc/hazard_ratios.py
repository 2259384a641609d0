"""The effects of a continuous-time chain's covariates, as hazard ratios."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.markov.ctmc.likelihood import PanelLikelihood


@route
def hazard_ratios(
    model: pm.Model,
    result: Any,
    *,
    prob: float = 0.95,
    method: Literal["wald", "profile"] = "wald",
    name: str | None = None,
) -> pd.DataFrame:
    r"""The factor :math:`e^\beta` by which one unit of each covariate multiplies the rate of each move.

    Parameters
    ----------
    model, result
        A model from `ctmc` with covariates, and its fit or posterior.
    prob
        The probability of the intervals.
    method
        For a fit: Wald intervals on the log scale, as in R's msm, or profile-likelihood intervals. A posterior
        gives its median and an equal-tailed credible interval.
    name
        The factory's ``name``, if the model has several chains.

    Returns
    -------
    pandas.DataFrame
        ``hazard_ratio``, ``lower`` and ``upper``, for each covariate and each move that it acts on.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.ctmc(
    ...     lb.example_data("cav.csv"), subject="PTNUM", time="years", exact=4, covariates={"1->2": "dage"},
    ...     allowed={1: [2, 4], 2: [1, 3, 4], 3: [2, 4]},
    ... )
    >>> lb.hazard_ratios(model, lb.fit_ml(model)).round(3).values.tolist()
    [[1.024, 1.014, 1.035]]
    """
    panel, prob = find_likelihood(model, PanelLikelihood, name, "chain from ctmc"), interval_probability(prob)
    if panel.rate_inputs is None or not (covariates := panel.labels("covariate")):
        raise ModelError("The chain has no covariates, so it has no hazard ratios. Give ctmc covariates=.")
    _, effects, _, _ = panel.rate_inputs
    index = pd.MultiIndex.from_product([covariates, panel.labels("move")], names=["covariate", "move"])
    if own := panel.labels("effect"):
        wanted = np.flatnonzero(np.isin([f"{covariate}: {move}" for covariate, move in index], own))
    else:
        wanted = np.arange(len(index))
    [draws] = panel.at(result, [effects.ravel()[wanted]])
    if isinstance(result, Fit):
        logs = np.column_stack([draws[0], result.interval(effects.ravel()[wanted], method, prob).values])
    else:
        logs = np.quantile(draws, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=0).T
    with np.errstate(over="ignore"):
        return pd.DataFrame(np.exp(logs), index[wanted], ["hazard_ratio", "lower", "upper"])
