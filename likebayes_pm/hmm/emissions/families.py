"""The built-in emissions: categorical, Poisson, negative binomial, binomial, normal and multivariate normal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, Support
from likebayes_pm.hmm.emissions.base import Emission, Parameters, Steps, Update, sequence_index
from likebayes_pm.hmm.emissions.normal_kernels import normal_coefficients, normal_solver, normal_viterbi
from likebayes_pm.hmm.emissions.ops import (
    MultivariateTable,
    NormalForwardTerms,
    apply,
    library,
)
from likebayes_pm.markov.forward.hidden_chain import draw_from_rows, kernel_array
from likebayes_pm.markov.forward.log_space import GRADIENT, check_layout
from likebayes_pm.markov.forward.ops import forward_terms
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.viterbi import MAX_VITERBI_LANES

CORRELATION = Support("a correlation from -1 to 1", -1.0, 1.0)

_MIN_ALPHA, _MAX_ALPHA = 1e-2, 1e3  # of a negative binomial's estimate by moments


@dataclass(frozen=True)
class PoissonEmission(Emission):
    name = "poisson"
    size = "exposure"
    supports = {"rate": NONNEGATIVE}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.poisson(at["rate"] * at.get("exposure", 1))


@dataclass(frozen=True)
class BinomialEmission(Emission):
    name = "binomial"
    size = "trials"
    supports = {"prob": PROBABILITY}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.binomial(at["trials"].astype(np.int64), at["prob"])


@dataclass(frozen=True)
class NegativeBinomialEmission(Emission):
    name = "negative_binomial"
    size = "exposure"
    supports = {"mean": NONNEGATIVE, "alpha": POSITIVE}  # noqa: RUF012
    exact_update = False

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        alpha = np.minimum(at["alpha"], 1e300)
        return np.asarray(rng.poisson(rng.gamma(alpha, at["mean"] * at.get("exposure", 1) / alpha)))

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        mean = total(values) / total(sizes)
        expected = mean**2 * total(sizes**2)
        excess = total(values * (values - 1)) - 2 * mean * total(values * sizes) + expected
        alpha = expected / np.maximum(excess, 1 / _MAX_ALPHA * expected)
        return {"mean": mean, "alpha": np.clip(alpha, _MIN_ALPHA, _MAX_ALPHA)}


@dataclass(frozen=True)
class NormalEmission(Emission):
    name = "normal"
    discrete = False
    supports = {"mean": REAL, "sd": POSITIVE}  # noqa: RUF012

    @property
    def _fused(self) -> bool:
        """Whether the kernels that compute densities inside the forward pass apply."""
        return not (self.columns or self.by_sequence)

    def _arguments(self, steps: Steps, parameters: Parameters) -> list[NDArray]:
        """``initial, transition, mean, sd, values``, as those kernels take them."""
        arrays = [parameters[name] for name in ("initial", "transition", "mean", "sd")] + [steps.value]
        return [kernel_array(array, float, 1) for array in arrays]

    def terms(self, steps: Steps, parameters: Parameters) -> Variable:
        if not self._fused:
            return super().terms(steps, parameters)
        inputs = [parameters[name] for name in ("initial", "transition", "mean", "sd")]
        return NormalForwardTerms(lanes_for(self.states))(*inputs, steps.value, steps.moves)

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return np.asarray(rng.normal(at["mean"], at["sd"]))

    def viterbi(self, steps: Steps, parameters: Parameters) -> tuple[NDArray, float]:
        if self._fused and self.states <= MAX_VITERBI_LANES:
            initial, transition, mean, sd, values = self._arguments(steps, parameters)
            check_layout(initial, transition, steps.moves, len(mean), len(values))
            width, path = lanes_for(self.states), np.empty(len(values), np.int32)
            valid, coefficients = normal_coefficients(mean, sd, width)
            if valid and len(path):
                log_joint = normal_viterbi(width)(
                    initial, transition, steps.moves, (values, coefficients), path
                )
                if np.isfinite(log_joint):
                    return path, log_joint
        return super().viterbi(steps, parameters)

    def update(self, steps: Steps, parameters: Parameters, fixed: Mapping[str, NDArray]) -> Update:
        if not self._fused:
            return super().update(steps, parameters, fixed)
        initial, transition, mean, sd, values = self._arguments(steps, parameters)
        solve = normal_solver(lanes_for(self.states))
        total, d_initial, d_transition, d_mean, d_sd, [count] = solve(
            initial, transition, mean, sd, values, steps.moves, GRADIENT
        )
        # The gradient holds the weighted moments about the present mean.
        shift = 0.0 if "mean" in fixed else sd**2 * d_mean / count
        variance = sd**2 * (1 + sd * d_sd / count) - shift**2
        own = {"mean": mean + shift, "sd": variance.clip(0) ** 0.5}
        return Update(total, initial * d_initial, transition * d_transition, own)

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        mean = fixed.get("mean", total(values) / total(sizes))
        variance = [total((values - centre) ** 2)[k] for k, centre in enumerate(mean)] / total(sizes)
        return {"mean": mean, "sd": variance**0.5}


@dataclass(frozen=True)
class MultivariateNormalEmission(Emission):
    name = "multivariate_normal"
    multivariate = True
    discrete = False
    supports = {"mean": REAL, "sd": POSITIVE, "correlation": CORRELATION}  # noqa: RUF012
    exact_update = False

    def dims(self, name: str) -> tuple[str, ...]:
        return ("state", "variable", "other_variable") if name == "correlation" else ("state", "variable")

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        return apply(MultivariateTable(), distinct, parameters["mean"], _covariance(parameters))[0]

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        noise = np.linalg.cholesky(_covariance(at)) @ rng.normal(size=(*at["mean"].shape, 1))
        return at["mean"] + noise[..., 0]

    def estimate(self, distinct: NDArray, weights: NDArray, fixed: Mapping[str, NDArray]) -> Parameters:
        found = NormalEmission(self.states, columns=True).estimate(distinct, weights, fixed)
        correlation = []
        for mean, sd, weight in zip(found["mean"], found["sd"], weights.T, strict=True):
            z = np.nan_to_num((distinct - mean) / sd) * weight[:, None] ** 0.5
            z /= np.linalg.norm(z, axis=0)
            correlation.append(0.9999 * z.T @ z + 0.0001 * np.eye(len(mean)))  # stays positive definite
        return found | {"correlation": np.array(correlation)}


def _covariance(parameters: Parameters) -> Any:
    return parameters["sd"][:, :, None] * parameters["correlation"] * parameters["sd"][:, None, :]


@dataclass(frozen=True)
class CategoricalEmission(Emission):
    """Observations are codes from 0 to ``symbols - 1``, and index the emission table directly."""

    name = "categorical"
    categorical = True
    dtype = "int32"
    supports = {"symbol_probs": SIMPLEX}  # noqa: RUF012

    symbols: int = 0

    def dims(self, name: str) -> tuple[str, ...]:
        return (*super().dims(name), "symbol")

    def prepare(self, value: Any, moves: Any, known: Parameters) -> Steps:
        rows = value
        if self.by_sequence:
            # A code past the last symbol must not pass for a symbol of the next sequence.
            where, shifted = library(value, moves).where, value + self.symbols * sequence_index(moves)
            rows = where(value >= self.symbols, -2, where(value < 0, value, shifted))
        return Steps(value, moves, lambda: (np.arange(self.symbols), rows))

    def _by_row(self, parameters: Parameters) -> Any:
        probs = parameters["symbol_probs"]
        return probs.transpose(0, 2, 1).reshape((-1, self.states)) if self.by_sequence else probs.T

    def table(self, distinct: Any, parameters: Parameters) -> NDArray:
        with np.errstate(divide="ignore"):
            return np.log(self._by_row(parameters))

    def terms(self, steps: Steps, parameters: Parameters) -> Variable:
        initial, transition, table = parameters["initial"], parameters["transition"], self._by_row(parameters)
        return forward_terms(initial, transition, table, steps.rows, steps.moves, self.states, log=False)

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return draw_from_rows(rng, at["symbol_probs"])

    def estimate(self, distinct: NDArray, weights: NDArray, fixed: Mapping[str, NDArray]) -> Parameters:
        return {"symbol_probs": (weights / weights.sum(axis=0)).T}

    def order(self, values: NDArray) -> NDArray:
        return np.argsort(values @ np.arange(self.symbols))

    def scores(self, rng: np.random.Generator, steps: Steps) -> NDArray:
        return rng.normal(size=self.symbols)


FAMILIES: dict[str, type[Emission]] = {
    family.name: family
    for family in (
        CategoricalEmission,
        PoissonEmission,
        NegativeBinomialEmission,
        BinomialEmission,
        NormalEmission,
        MultivariateNormalEmission,
    )
}
