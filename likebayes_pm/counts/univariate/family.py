"""The distribution of one observation, with its closed forms. Each model's module defines its own `Family`.

`distributions` turns any family into the random variables of a list and of a frequency table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate.reading import Observed


@dataclass(frozen=True)
class Family:
    """A distribution's arithmetic and closed forms. A *size* is an observation's exposure or number of trials.

    The arithmetic takes the family's parameters last, in the order of ``parameter_names``. The closed forms
    are those of `core.protocols`, and find the same parameters by name in ``likelihood.parameters``.
    """

    name: ClassVar[str]
    """As `Observations` and `FrequencyTable` take it."""
    parameter_names: ClassVar[tuple[str, ...]]
    signature: ClassVar[str]
    """The axes of the parameters."""
    row_signature: ClassVar[str]
    """Their axes where they have a value for each observation. The arithmetic takes both forms."""
    discrete: ClassVar[bool]
    size_name: ClassVar[str | None] = None

    def title(self, *parameters: Any) -> str:
        """The distribution's name at these parameters, for printing a model and drawing its graph."""
        return self.name.title()

    def log_probs(self, values: Variable, sizes: Variable, /, *parameters: Any, **_: Any) -> Variable:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, sizes: NDArray, /, *parameters: Any, **_: Any) -> NDArray:
        """One observation for each of ``sizes``."""
        raise NotImplementedError

    def cell_probs(self, values: NDArray, size: float, *parameters: NDArray) -> NDArray:
        """The probability of each row of a frequency table with these increasing ``values``."""
        raise NotImplementedError

    def admit(self, observed: Observed, what: str, parameters: Any) -> Observed:
        """Refuse or drop the new data that cannot arise with these ``parameters``, which are by name."""
        return observed

    def conjugate(self, likelihood: Likelihood, data: Observed) -> Conjugate | None:
        return None

    def closed_form_ml(self, likelihood: Likelihood, data: Observed) -> Point | None:
        return None

    def starts(
        self, likelihood: Likelihood, data: Observed, rng: np.random.Generator, count: int | None
    ) -> list[Point]:
        return []

    def em_step(
        self, likelihood: Likelihood, data: Observed
    ) -> Callable[[Point], tuple[float, Point]] | None:
        return None

    def components(self, likelihood: Likelihood) -> Variable | None:
        """For a mixture, the parameter with an entry for each component."""
        return None


class ContinuousFamily(Family):
    """A measurement whose distribution has two parameters."""

    signature = "(),()"
    row_signature = "(t),(t)"
    discrete = False

    def cdf(self, values: NDArray, /, *parameters: Any, **_: Any) -> NDArray:
        raise NotImplementedError

    def cell_probs(self, values: NDArray, size: float, *parameters: NDArray) -> NDArray:
        """A measurement is tabulated at the nearest of ``values``."""
        return np.diff(self.cdf((values[1:] + values[:-1]) / 2, *parameters), prepend=0, append=1)


def free_number(likelihood: Likelihood, variable: Variable) -> Variable | None:
    """The free scalar that ``variable`` simply is. The closed forms hold for one value shared by all the data."""
    free = likelihood.free(variable)
    return free if free is not None and free.ndim == 0 else None


def unrestricted(likelihood: Likelihood, variable: Variable, lower: float, upper: float) -> str | None:
    """The name of ``variable`` if it is a `free_number` whose prior covers exactly this range."""
    free = free_number(likelihood, variable)
    return free.name if free is not None and prior_bounds(free) == (lower, upper) else None
