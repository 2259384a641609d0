"""Selection or drift? Wright-Fisher models of allele counts over time."""

from pathlib import Path
from typing import Any

import pymc as pm

import likebayes_pm as lb


def build(
    samples: Path | None = None,
    time: str = "time",
    count: str = "count",
    size: str = "size",
    population_size: float | None = None,
    generation_time: float | None = None,
    ago: bool = False,
    series: tuple[str, ...] = (),
) -> dict[str, pm.Model]:
    """Drift alone, additive selection, and selection with any dominance.

    Parameters
    ----------
    samples
        A table with a row for each sample. The default was simulated with N = 2000 and s = 0.04.
    time
        The column of times.
    count
        The column of copies of the allele.
    size
        The column of all the gene copies sampled.
    population_size
        In diploid individuals; estimated if not given.
    generation_time
        The length of a generation, in the unit of the times; by default 1. Dates need it, in days.
    ago
        Whether the times count backwards from the present.
    series
        The columns that tell replicates or loci apart. One named replicate or locus needs no mention.
    """
    data = samples or lb.example_data("allele_series.csv")
    common: dict[str, Any] = {"time": time, "count": count, "size": size, "population_size": population_size}
    common |= {"generation_time": generation_time, "ago": ago, "series": series or None}
    return {
        "drift": lb.wright_fisher(data, selection=0, **common),
        "additive selection": lb.wright_fisher(data, **common),
        "any dominance": lb.wright_fisher(data, dominance="free", **common),
    }
