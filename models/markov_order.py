"""How many earlier symbols does each symbol of a sequence depend on?

In a Markov chain of order m, a symbol depends on the m symbols before it, through the transition matrix T:

    P(x) = π(x[1], ..., x[m]) Π_t T(x[t-m], ..., x[t-1] → x[t])

Order 0 makes the symbols independent. The evidence of every order is exact.

Priors: π, and each row of T, ~ Dirichlet(1, ..., 1).

In the textbook: the Markov chains of section 4, such as Example 17 and Exercise 19.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(
    sequences: Path | None = None, max_order: int = 3, column: str | None = None, by: tuple[str, ...] = ()
) -> dict[str, pm.Model]:
    """Chains of order 0 to ``max_order``.

    Parameters
    ----------
    sequences
        A FASTA file, or a table with one symbol a row. The default is the daily rain on Alofi island.
    max_order
        The longest memory to try.
    column
        The table's column of symbols, if it has several.
    by
        The columns that say which sequence each row belongs to. One named subject or replicate needs no mention.
    """
    data = sequences or lb.example_data("alofi_rain.csv")
    return {
        f"order {order}": lb.markov_chain(data, order, column=column, by=by or None)
        for order in range(max_order + 1)
    }


def in_plain_pymc() -> dict[str, pm.Model]:
    """One of the default models, written without the factories."""
    rain = pd.read_csv(lb.example_data("alofi_rain.csv"))["rain"].map({"0": 0, "1-5": 1, "6+": 2}).to_numpy()
    with pm.Model() as first_order:
        pm.Categorical("first_day", pm.Dirichlet("initial", np.ones(3)), observed=rain[0])
        transition = pm.Dirichlet("transition", np.ones((3, 3)))
        pm.Categorical("next_day", transition[rain[:-1]], observed=rain[1:])
    return {"order 1": first_order}
