"""Is sequencing depth as even as randomly placed reads would make it?

If n reads of length L fall at random on a genome of size G, the depth at a site is Poisson with the mean
d = nL / G, and

    P(a site is unsequenced) = exp(-d)

The rival is negative binomial, with the variance d + d² / α. It leaves (1 + d / α)^(-α) unsequenced.

Priors: d is exponential, with the data's mean depth as its mean; and α / (1 + α) ~ Uniform(0, 1).

In the textbook: shotgun sequencing, Example 4.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(histogram: Path | None = None, least: int = 0, most: int | None = None) -> dict[str, pm.Model]:
    """Two models of a depth histogram, each of which reports the share left unsequenced.

    Parameters
    ----------
    histogram
        A file of depths and their numbers of sites. The default is 1,010 exome sites of one person.
    least
        The least depth to fit; 1 if uncovered sites are not listed.
    most
        The greatest depth to fit, to leave out repeats.
    """
    table = lb.read_table(histogram or lb.example_data("na12878_exome_depth.csv"))
    return {
        "even": lb.read_depth(table, truncate=(least, most)),
        "uneven": lb.read_depth(table, alpha="free", truncate=(least, most)),
    }


def in_plain_pymc() -> dict[str, pm.Model]:
    """The default models, written without the factories."""
    histogram = pd.read_csv(lb.example_data("na12878_exome_depth.csv"))
    depths = np.repeat(histogram["depth"].to_numpy(), histogram["sites"])
    with pm.Model() as even:
        pm.Poisson("depths", pm.Exponential("depth", scale=depths.mean()), observed=depths)
    with pm.Model() as uneven:
        share = pm.Uniform("share")
        alpha = pm.Deterministic("alpha", share / (1 - share))
        pm.NegativeBinomial("depths", pm.Exponential("depth", scale=depths.mean()), alpha, observed=depths)
    return {"even": even, "uneven": uneven}
