"""What a likelihood is a distribution of, so that only comparable ones are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from numpy.typing import NDArray


class Measure(IntEnum):
    """What a likelihood gives one value."""

    DENSITY = 0
    MASS = 1
    """A probability, as for a count, a censored time or the zero of a hurdle."""
    BOTH = 2
    """The sum of a probability and a density, which means nothing."""


@dataclass(frozen=True)
class SampleSpace:
    """The data behind one likelihood, in a form that rival families share.

    Two likelihoods are comparable if they hold the same observations, give each the same `Measure`, and
    condition on the same things. ``log_orderings`` then puts them on one scale.
    """

    observations: NDArray
    """Numbers with one observation along the first axis. Wholly missing observations are left out."""
    discrete: bool
    counts: NDArray | None = None
    """How often each observation occurred, if the data is a table of counts."""
    labels: Sequence[str] | None = None
    """For observations that are category codes 0, 1, 2 and so on, the name of each code."""
    ordered: bool = True
    """False if the likelihood is the same for the observations in any order."""
    log_orderings: float = 0.0
    """For a likelihood of counts, its log minus the log-likelihood of one ordered list of the same data."""
    given: str = ""
    """What the likelihood conditions on and its rivals might not, such as "the first 2 symbols"."""
    columns: Sequence[Any] | None = None
    """For observations that are rows of a table, the name of each column."""
    measures: NDArray | None = None
    """The `Measure` of each entry of continuous ``observations``. By default the distribution is asked."""
