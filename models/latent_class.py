"""How many hidden classes lie behind a table of answers?

A subject belongs to class k with probability w[k]. Within a class the answers to the items are independent,
and item i gets the answer a with probability θ[k, i, a]. The class is not seen, so

    P(x[1], ..., x[L]) = Σ_k w[k] Π_i θ[k, i, x[i]]

The rivals have one class, two classes, and so on.

Priors: w, and each θ[k, i], ~ Dirichlet(1, ..., 1).

In the textbook: the naive Bayes model of Example 16, which section 3 fits by the EM algorithm.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(table: Path | None = None, most_classes: int = 4) -> dict[str, pm.Model]:
    """A latent class model for each number of classes.

    Parameters
    ----------
    table
        A file with a row for each subject and a column for each item. The default is seven pathologists'
        ratings of 118 slides.
    most_classes
        The largest number of classes to try.
    """
    answers = lb.read_table(table or lb.example_data("carcinoma.csv"))
    return {
        "1 class" if k == 1 else f"{k} classes": lb.latent_class(answers, classes=k)
        for k in range(1, most_classes + 1)
    }


def in_plain_pymc() -> dict[str, pm.Model]:
    """One of the default models, written without the factories."""
    ratings = pd.read_csv(lb.example_data("carcinoma.csv")).to_numpy() - 1
    shape = (2,) * 7  # seven pathologists with two answers each, which make 128 patterns
    patterns = np.array(list(np.ndindex(shape)))
    with pm.Model() as two_classes:
        weights = pm.Dirichlet("weights", np.ones(2))
        item_probs = pm.Dirichlet("item_probs", np.ones((2, 7, 2)))
        by_class = item_probs[:, np.arange(7), patterns].prod(axis=-1)
        pm.Categorical("pattern", weights @ by_class, observed=np.ravel_multi_index(ratings.T, shape))
    return {"2 classes": two_classes}
