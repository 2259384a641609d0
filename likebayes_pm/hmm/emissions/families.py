"""The built-in emissions: categorical, Poisson, negative binomial, binomial, normal and multivariate normal.

Those for the steps and turns of a track are in ``movement``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, Support
from likebayes_pm.hmm.emissions.base import Emission, Parameters, Steps, Stepwise, Update, sequence_index
from likebayes_pm.hmm.emissions.density_kernels import LOG_ROOT_TWO_PI
from likebayes_pm.hmm.emissions.movement import GammaEmission, VonMisesEmission
from likebayes_pm.hmm.emissions.normal_kernels import normal_coefficients, normal_solver, normal_viterbi
from likebayes_pm.hmm.emissions.ops import (
    MultivariateTable,
    NormalForwardTerms,
    StepwiseTerms,
    apply,
    library,
)
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, draw_from_rows, kernel_array
from likebayes_pm.markov.forward.log_space import GRADIENT, check_layout
from likebayes_pm.markov.forward.ops import forward_terms
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.viterbi import MAX_VITERBI_LANES

CORRELATION = Support("a correlation from -1 to 1", -1.0, 1.0)

_MIN_ALPHA, _MAX_ALPHA = 1e-2, 1e3  # of a negative binomial's estimate by moments
_POISSON_ALPHA = 1e100  # stands in for an infinite alpha
_MIN_VARIED_STEPS = 1000  # a shorter series does not repay compiling the stepwise kernels
_MAX_SHARED_EXPOSURES = 20


@dataclass(frozen=True)
class RateEmission(Emission):
    """Counts whose mean is in proportion to an exposure."""

    size = "exposure"

    def for_exposure(self, exposure: NDArray) -> Self:
        simple = not (self.columns or self.by_sequence) and lanes_for(self.states) > 0
        varied = exposure.size >= _MIN_VARIED_STEPS and len(np.unique(exposure)) > _MAX_SHARED_EXPOSURES
        return replace(self, varied_exposure=simple and varied)

    def _at_reference(self, steps: Steps) -> tuple[Any, Any, Any, Any]:
        """The mean exposure; the distinct counts beside it, and each step's row; and the steps' ``values``."""
        if "reference" not in steps.kept:
            counts, exposure = steps.value, steps.known["exposure"]
            xp, seen = library(counts, exposure), counts >= 0
            mean = (exposure * seen).sum() / xp.maximum(seen.sum(), 1)
            reference = xp.where(mean > 0, mean, 1.0)
            common = counts * xp.log(xp.where(counts > 0, exposure / reference, 1.0))
            plain = self.prepare(counts, steps.moves, {"exposure": xp.ones_like(exposure) * reference})
            values = xp.stack([exposure - reference, counts, common])
            steps.kept["reference"] = reference, plain.distinct, plain.rows, values
        return steps.kept["reference"]

    def _coefficients(self, parameters: Parameters, reference: Any) -> list[Any]:
        """Those of the family's term in `likebayes_pm.hmm.emissions.step_kernels`."""
        raise NotImplementedError

    def _from_step_sums(
        self, counts: NDArray, weights: NDArray, reference: float, sums: NDArray
    ) -> Parameters:
        """The estimate, from the (count, state) ``weights`` and the term's ``sums``."""
        raise NotImplementedError

    def stepwise(self, steps: Steps, parameters: Parameters) -> Stepwise:
        if not self.varied_exposure:
            return super().stepwise(steps, parameters)
        reference, distinct, rows, values = self._at_reference(steps)
        coefficients = self._coefficients(parameters, reference)
        table = [self.table(distinct, self.own(parameters)), *(each[None] for each in coefficients)]
        return Stepwise(self.name, library(*table).concatenate(table), rows, values)

    def update(self, steps: Steps, parameters: Parameters, fixed: Mapping[str, NDArray]) -> Update:
        if not self.varied_exposure:
            return super().update(steps, parameters, fixed)
        term, table, rows, values = self.stepwise(steps, parameters)
        chain = HiddenChain(parameters["initial"], parameters["transition"], table, rows, steps.moves)
        solve = StepwiseTerms(term, self.states, interpolated=False).own_kernels.solve
        total, d_initial, d_transition, d_table, sums = solve(*chain.arrays, values, GRADIENT)
        reference, distinct, *_ = self._at_reference(steps)
        own = self._from_step_sums(distinct[:, 0], d_table[: len(distinct)], reference, sums)
        return Update(total, chain.initial * d_initial, chain.transition * d_transition, own)


@dataclass(frozen=True)
class PoissonEmission(RateEmission):
    name = "poisson"
    supports = {"rate": NONNEGATIVE}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.poisson(at["rate"] * at.get("exposure", 1))

    def _coefficients(self, parameters: Parameters, reference: Any) -> list[Any]:
        return [parameters["rate"]]

    def _from_step_sums(
        self, counts: NDArray, weights: NDArray, reference: float, sums: NDArray
    ) -> Parameters:
        return {"rate": counts @ weights / (reference * weights.sum(axis=0) - sums[0])}


@dataclass(frozen=True)
class BinomialEmission(Emission):
    name = "binomial"
    size = "trials"
    supports = {"prob": PROBABILITY}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.binomial(at["trials"].astype(np.int64), at["prob"])


@dataclass(frozen=True)
class NegativeBinomialEmission(RateEmission):
    name = "negative_binomial"
    supports = {"mean": NONNEGATIVE, "alpha": POSITIVE}  # noqa: RUF012
    exact_update = False

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        alpha = np.minimum(at["alpha"], 1e300)
        return np.asarray(rng.poisson(rng.gamma(alpha, at["mean"] * at.get("exposure", 1) / alpha)))

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        return _by_moments(*map(total, (values, values * (values - 1), sizes, sizes**2, values * sizes)))

    def _coefficients(self, parameters: Parameters, reference: Any) -> list[Any]:
        mean, alpha = (
            parameters["mean"],
            library(parameters["alpha"]).minimum(parameters["alpha"], _POISSON_ALPHA),
        )
        return [mean / (alpha + mean * reference), alpha]

    def _from_step_sums(
        self, counts: NDArray, weights: NDArray, reference: float, sums: NDArray
    ) -> Parameters:
        visits, events, (excess, squares, products) = weights.sum(axis=0), counts @ weights, sums[2:]
        return _by_moments(
            events,
            counts * (counts - 1) @ weights,
            reference * visits + excess,
            reference**2 * visits + 2 * reference * excess + squares,
            reference * events + products,
        )


def _by_moments(
    events: NDArray, pairs: NDArray, exposure: NDArray, squares: NDArray, products: NDArray
) -> Parameters:
    """A negative binomial, from weighted sums of y, y(y - 1), e, e² and y e, for counts y and exposures e."""
    mean = events / exposure
    expected = mean**2 * squares
    excess = pairs - 2 * mean * products + expected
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

    def stepwise(self, steps: Steps, parameters: Parameters) -> Stepwise:
        if not self._fused:
            return super().stepwise(steps, parameters)
        mean, sd = parameters["mean"], parameters["sd"]
        table = pt.stack([-pt.log(sd) - LOG_ROOT_TWO_PI, mean, 1 / sd])
        return Stepwise(self.name, table, pt.where(pt.isnan(steps.value), -1, 0), steps.value[None])

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return np.asarray(rng.normal(at["mean"], at["sd"]))

    def spreads(self, parameters: Parameters) -> NDArray:
        return parameters["sd"].reshape(self.states, -1)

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

    def spreads(self, parameters: Parameters) -> NDArray:
        return parameters["sd"]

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

    def prepare(self, value: Any, moves: Any, known: Parameters, sequence: Any = None) -> Steps:
        rows = value
        if self.by_sequence:
            # A code past the last symbol must not pass for a symbol of the next sequence.
            sequence = sequence_index(moves) if sequence is None else sequence
            where, shifted = library(value, sequence).where, value + self.symbols * sequence
            rows = where(value >= self.symbols, -2, where(value < 0, value, shifted))
        return Steps(value, moves, lambda: (np.arange(self.symbols), rows))

    def _by_row(self, parameters: Parameters) -> Any:
        probs = parameters["symbol_probs"]
        return probs.transpose(0, 2, 1).reshape((-1, self.states)) if self.by_sequence else probs.T

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        probs = self._by_row(parameters)
        with np.errstate(divide="ignore"):
            return library(probs).log(probs)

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
        GammaEmission,
        VonMisesEmission,
    )
}
