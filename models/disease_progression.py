"""Can a graded disease recede, or only seem to? Continuous-time chains for visits at irregular times."""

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
