"""The emissions of a track: gamma for the lengths of its steps, and von Mises for its turning angles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import special

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, Support
from likebayes_pm.hmm.emissions.base import Emission, Parameters
from likebayes_pm.hmm.emissions.ops import library

_MAX_ANGLE = 2 * np.pi + 0.01  # allows for rounding
_MAX_RESULTANT = 1 - 1e-15


def _functions(*arrays: Any) -> tuple[Any, Any]:
    """The modules with the elementary and the special functions for these arrays."""
    return (np, special) if library(*arrays) is np else (pt, pt)


@dataclass(frozen=True)
class _OneMeasurement(Emission):
    discrete = False
    exact_update = False

    def _by_row(self, distinct: Any, parameters: Parameters) -> Parameters:
        """The parameters, shaped to broadcast to (row, state)."""
        return {
            name: values[distinct[:, -1].astype("int64")] if name in self.by_sequence else values[None]
            for name, values in parameters.items()
        }


@dataclass(frozen=True)
class GammaEmission(_OneMeasurement):
    """A gamma distribution with mean ``mu`` and sd ``sigma``, perhaps with a point mass at 0."""

    name = "gamma"

    zeros: bool = False
    """Whether a value is exactly 0 with probability ``zero_prob``."""

    @property
    def supports(self) -> dict[str, Support]:
        return {"mu": POSITIVE, "sigma": POSITIVE} | ({"zero_prob": PROBABILITY} if self.zeros else {})

    def check(self, values: NDArray, what: str) -> None:
        refuse_entries(values < 0, values, what, "A gamma emission takes no negative value.")
        if not self.zeros:
            rule = "This model gives 0 no probability. Build it from data with a 0, or with a zero_prob."
            refuse_entries(values == 0, values, what, rule)

    def point_masses(self, values: NDArray) -> NDArray:
        return values == 0

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        (xp, functions), at = _functions(distinct, *parameters.values()), self._by_row(distinct, parameters)
        y, shape, rate = distinct[:, :1], (at["mu"] / at["sigma"]) ** 2, at["mu"] / at["sigma"] ** 2
        with np.errstate(all="ignore"):
            constant = shape * xp.log(rate) - functions.gammaln(shape)
            if self.zeros:
                constant = constant + xp.log1p(-at["zero_prob"])
            logs = constant + (shape - 1) * xp.log(xp.where(y > 0, y, 1.0)) - rate * y
            # A probability of exactly 0 would make the gradient NaN, even where no value is 0.
            at_zero = xp.log(xp.maximum(at["zero_prob"], np.finfo(float).tiny)) if self.zeros else -np.inf
        return xp.where(y > 0, logs, xp.where(y < 0, -np.inf, at_zero))

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        lengths = rng.gamma((at["mu"] / at["sigma"]) ** 2, at["sigma"] ** 2 / at["mu"])
        lengths = np.maximum(lengths, np.finfo(float).tiny)  # a small shape can underflow to 0
        return np.where(rng.random(len(lengths)) < at["zero_prob"], 0.0, lengths) if self.zeros else lengths

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        positive = total(values > 0)
        mean = total(values) / positive
        log_ratio = np.log(mean) - total(np.log(np.where(values > 0, values, 1.0))) / positive
        # This solves log(shape) - digamma(shape) = log_ratio to within 1.5%.
        shape = (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)
        found = {"mu": mean, "sigma": np.where(log_ratio <= 0, 0.0, mean / np.sqrt(shape))}
        return found | {"zero_prob": total(values == 0) / total(sizes)} if self.zeros else found

    def spreads(self, parameters: Parameters) -> NDArray:
        return parameters["sigma"][:, None]

    def levels(self, values: NDArray, known: Parameters) -> NDArray:
        return np.cbrt(values)  # which makes a gamma variable nearly normal


@dataclass(frozen=True)
class VonMisesEmission(_OneMeasurement):
    """Angles in radians, around the direction ``mu`` with concentration ``kappa``."""

    name = "von_mises"
    circular = True
    supports = {"kappa": NONNEGATIVE, "mu": REAL}  # noqa: RUF012

    def check(self, values: NDArray, what: str) -> None:
        rule = "A von Mises emission takes radians, from -2π to 2π. Convert degrees with np.radians."
        refuse_entries(abs(values) > _MAX_ANGLE, values, what, rule)

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        (xp, functions), at = _functions(distinct, *parameters.values()), self._by_row(distinct, parameters)
        y, mu, kappa = distinct[:, :1], at["mu"], at["kappa"]
        constant = -kappa - xp.log(2 * np.pi * functions.ive(0, kappa))
        # The cosine of y - mu, expanded so that the data's sines and cosines are taken only once.
        return constant + kappa * xp.cos(mu) * xp.cos(y) + kappa * xp.sin(mu) * xp.sin(y)

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return np.asarray(rng.vonmises(at["mu"], at["kappa"]))

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        cosine, sine = total(np.cos(values)) / total(sizes), total(np.sin(values)) / total(sizes)
        mu = fixed.get("mu", np.arctan2(sine, cosine))
        resultant = np.clip(cosine * np.cos(mu) + sine * np.sin(mu), 1e-3, _MAX_RESULTANT)
        # This solves I₁(kappa) / I₀(kappa) = resultant to within 7%.
        return {"kappa": resultant * (2 - resultant**2) / (1 - resultant**2), "mu": mu}

    def spreads(self, parameters: Parameters) -> NDArray:
        return np.maximum(parameters["kappa"], 1.0)[:, None] ** -0.5

    def levels(self, values: NDArray, known: Parameters) -> NDArray:
        return np.cos(values)
