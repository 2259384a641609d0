"""Do the rows of a table of counts share their category probabilities?

Under the multinomial, every row has the same probabilities p. Under the Dirichlet-multinomial, row i has its
own, which scatter around p and are summed out:

    counts[i] ~ Multinomial(n[i], θ[i])    θ[i] ~ Dirichlet(c p)

The overdispersion 1 / (1 + c) measures the scatter. For allele counts by population it is F_ST.

Priors: p ~ Dirichlet(1, ..., 1), and 1 / (1 + c) ~ Uniform(0, 1).

In the textbook: the multinomial of Example 6 and the Dirichlet of Example 13, combined.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(table: Path | None = None, groups: str | None = None) -> dict[str, pm.Model]:
    """Models of a table of counts, with and without variation between its rows.

    Parameters
    ----------
    table
        A file with a row for each sample and a column for each category. The default holds the alleles of
        one forensic marker in six populations.
    groups
        A column that puts the rows in groups. It adds a model in which each group has its own parameters.
    """
    counts = lb.read_table(table or lb.example_data("str_allele_counts.csv"))
    if groups is not None and groups not in counts:
        raise lb.InputError(f"groups is {groups!r}. Name one of the columns {list(counts)[:20]}.")
    by_group = {} if groups is None else {f"by {groups}": lb.dirichlet_multinomial(counts, groups=groups)}
    pooled = counts if groups is None else counts.drop(columns=groups)
    return {
        "multinomial": lb.multinomial(pooled),
        "Dirichlet-multinomial": lb.dirichlet_multinomial(pooled),
        **by_group,
    }


def in_plain_pymc() -> dict[str, pm.Model]:
    """The default models, written without the factories."""
    counts = pd.read_csv(lb.example_data("str_allele_counts.csv"), index_col=0).to_numpy()
    totals, flat = counts.sum(axis=1), np.ones(counts.shape[1])
    with pm.Model() as shared:
        pm.Multinomial("counts", totals, pm.Dirichlet("probs", flat), observed=counts)
    with pm.Model() as scattered:
        c = pm.Deterministic("concentration", 1 / pm.Uniform("overdispersion") - 1)
        pm.DirichletMultinomial("counts", totals, c * pm.Dirichlet("probs", flat), observed=counts)
    return {"multinomial": shared, "Dirichlet-multinomial": scattered}
