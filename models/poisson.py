"""Do events happen at one rate? The Poisson against the negative binomial and zero inflation."""

from pathlib import Path
from typing import Any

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
