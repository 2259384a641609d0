"""Do counts of events come from one Poisson rate?

At the rate λ, the number of events y in an exposure t has

    P(y) = (λt)^y exp(-λt) / y!

so its variance equals its mean. The negative binomial lets the rate vary, which adds (λt)² / α to the
variance. The zero-inflated model makes a share z of the counts zero, whatever the rate.

Priors: λ is exponential, with the data's overall rate as its mean; α / (1 + α) and z ~ Uniform(0, 1).

In the textbook: the Poisson distribution of Example 3 and Exercise 15.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm

import likebayes_pm as lb


def build(
    counts: Path | None = None,
    column: str | None = None,
    frequencies: str | None = None,
    exposure: str | None = None,
) -> dict[str, pm.Model]:
    """Three models of counts of events.

    Parameters
    ----------
    counts
        A file of counts, or a frequency table. The default is the deaths by horse kick in the Prussian army.
    column
        The column of counts, if the file has several.
    frequencies
        The column that says how often each count occurred, if it is not named frequency.
    exposure
        The column of times, areas or other exposures.
    """
    data = counts or lb.example_data("horse_kicks.csv")
    columns: dict[str, Any] = {"column": column, "frequencies": frequencies, "exposure": exposure}
    return {
        "Poisson": lb.poisson(data, **columns),
        "negative binomial": lb.negative_binomial(data, **columns),
        "zero-inflated": lb.poisson(data, zero_inflation="free", **columns),
    }


def in_plain_pymc() -> dict[str, pm.Model]:
    """The default models, written without the factories."""
    deaths = np.repeat([0, 1, 2, 3, 4], [109, 65, 22, 3, 1])
    with pm.Model() as poisson:
        pm.Poisson("deaths", pm.Exponential("rate", scale=deaths.mean()), observed=deaths)
    with pm.Model() as negative_binomial:
        share = pm.Uniform("share")
        alpha = pm.Deterministic("alpha", share / (1 - share))
        pm.NegativeBinomial("deaths", pm.Exponential("mean", scale=deaths.mean()), alpha, observed=deaths)
    with pm.Model() as zero_inflated:
        rate = pm.Exponential("rate", scale=deaths.mean())
        pm.ZeroInflatedPoisson("deaths", 1 - pm.Uniform("zero_inflation"), rate, observed=deaths)
    return {"Poisson": poisson, "negative binomial": negative_binomial, "zero-inflated": zero_inflated}
