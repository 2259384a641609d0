"""How many hidden classes lie behind a table of answers? Naive Bayes with one class, two, and so on."""

from pathlib import Path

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
