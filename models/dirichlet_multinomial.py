"""Do rows of counts share their category probabilities? The multinomial against the Dirichlet-multinomial."""

from pathlib import Path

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
