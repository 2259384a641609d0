"""Did an allele change in frequency by selection, or by drift alone?

Individuals with 0, 1 and 2 copies of the allele have the fitnesses 1, 1 + hs and 1 + s. Selection takes the
frequency from p to p*, and then the next generation's 2N gene copies are drawn at random:

    2N p[t+1] ~ Binomial(2N, p*[t])    count[t] ~ Binomial(size[t], p[t])

The frequencies p are not seen, and are summed out. Drift has s = 0, and additive selection has h = 1/2.

Priors: N ~ LogNormal(log 1000, 2), and h ~ Uniform(0, 1). s is normal around 0 and above -1, with a standard
deviation of 20 / (the generations spanned), at most 0.5.

In the textbook: the Wright-Fisher process of Example 18, with selection and sampling added.
"""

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
