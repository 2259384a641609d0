"""The law of one observation, which `samples` turns into distributions of lists and of frequency tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, fixed_prior
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.counts.univariate.observations import Observed


class Family:
    """A law's arithmetic, and its closed forms as read from the graph by ``reader``.

    ``inputs`` are always the law's own parameters. A size is an observation's exposure or number of trials.
    """

    signature: str
    discrete: bool
    size_name: str | None = None

    def log_probs(self, values: Variable, sizes: Variable, *inputs: Variable) -> Variable:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, sizes: NDArray, *inputs: NDArray) -> NDArray:
        """One observation for each of ``sizes``."""
        raise NotImplementedError

    def cell_probs(self, values: NDArray, size: float, *inputs: NDArray) -> NDArray:
        """The probability of each row of a frequency table with these increasing ``values``."""
        raise NotImplementedError

    def admit(self, observed: Observed, what: str, *inputs: Any) -> Observed:
        """Refuse or drop what the law cannot produce."""
        return observed

    def limits(self, size: float, *inputs: Any) -> tuple[float, float]:
        """The least and the greatest possible count."""
        return 0, np.inf

    def conjugate(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Conjugate | None:
        return None

    def closed_form_ml(self, reader: Likelihood, inputs: Sequence[Variable], data: Observed) -> Point | None:
        return None

    def starts(
        self,
        reader: Likelihood,
        inputs: Sequence[Variable],
        data: Observed,
        rng: np.random.Generator,
        count: int | None,
    ) -> list[Point]:
        return []

    def em_step(
        self, reader: Likelihood, inputs: Sequence[Variable], data: Observed
    ) -> Callable[[Point], tuple[float, Point]] | None:
        return None

    def components(self, inputs: Sequence[Variable]) -> Variable | None:
        """For a mixture, the parameter with an entry for each component."""
        return None


def unrestricted(reader: Likelihood, variable: Variable, lower: float, upper: float) -> str | None:
    """The name of ``variable`` if it is one free number whose prior covers exactly this range."""
    free = reader.free(variable)
    return free.name if free is not None and free.ndim == 0 and prior_bounds(free) == (lower, upper) else None


def gamma_prior(reader: Likelihood, variable: Variable) -> tuple[str, NDArray, NDArray] | None:
    """The name, shape and rate of one number with a fixed Gamma or Exponential prior."""
    if found := fixed_prior(reader.model, variable, pm.Gamma):
        name, (shape, scale) = found
    elif found := fixed_prior(reader.model, variable, pm.Exponential):
        name, (shape, scale) = found[0], (np.ones(()), *found[1])
    else:
        return None
    return (name, shape, 1 / scale) if reader.model[name].ndim == 0 else None


def beta_prior(reader: Likelihood, variable: Variable) -> tuple[str, Any, Any] | None:
    """The name and the two shapes of one number with a fixed Beta or Uniform(0, 1) prior."""
    name = unrestricted(reader, variable, 0, 1)
    if name is not None and (found := fixed_prior(reader.model, variable, pm.Beta)):
        return name, found[1][0], found[1][1]
    return (name, 1.0, 1.0) if name is not None and fixed_prior(reader.model, variable, pm.Uniform) else None
