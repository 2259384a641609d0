"""Can a graded disease recede, or are some patients graded wrongly?

A patient moves between grades as a continuous-time Markov chain with the rate matrix Q, and is seen only at
visits. Over a time t between two visits,

    P(grade b | grade a, t) = exp(Q t)[a, b]

With recovery, Q allows a move to the next milder grade. With misgrading, the true grade is hidden, and is
recorded as itself or as a neighbouring grade with the probabilities E. Death is recorded exactly.

Priors: each rate is LogNormal with sigma 1.5, around the number of changes seen per unit of time. Each row of
E is uniform over the grades that it allows.

In the textbook: the continuous-time chains of section 5, and with misgrading the hidden states of section 6.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import pymc as pm

import likebayes_pm as lb


def build(
    visits: Path | None = None,
    subject: str = "PTNUM",
    time: str = "years",
    state: str = "state",
    grades: tuple[str, ...] = ("1", "2", "3"),
    death: str = "4",
) -> dict[str, pm.Model]:
    """Recovery, misgrading, and both, as explanations of grades that go down.

    Parameters
    ----------
    visits
        A table with a row for each visit. The default is vasculopathy after heart transplants.
    subject
        The column that names the patient.
    time
        The column of times.
    state
        The column of grades.
    grades
        The living states, mildest first.
    death
        The absorbing state, whose time is recorded exactly.
    """
    data = visits or lb.example_data("cav.csv")
    worse = list(pairwise(grades))
    better = [(after, before) for before, after in worse]
    onward = worse + [(grade, death) for grade in grades]
    common: dict[str, Any] = {"subject": subject, "time": time, "state": state, "exact": death}
    return {
        "recovery": lb.ctmc(data, allowed=onward + better, **common),
        "misgrading": lb.ctmc(data, allowed=onward, misclassified=worse + better, **common),
        "both": lb.ctmc(data, allowed=onward + better, misclassified=worse + better, **common),
    }
