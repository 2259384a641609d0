"""What each hidden state emits: a family's density, its simulator and its weighted ML estimate.

Methods that compute a density take NumPy arrays or PyTensor variables alike.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, Support
from likebayes_pm.hmm.emissions.normal_kernels import normal_coefficients, normal_solver, normal_viterbi
from likebayes_pm.hmm.emissions.ops import (
    DensityTable,
    DistinctRows,
    MultivariateTable,
    NormalForwardTerms,
    apply,
    library,
    side_by_side,
)
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, draw_from_rows
from likebayes_pm.markov.forward.log_space import GRADIENT, check_layout
from likebayes_pm.markov.forward.ops import forward_terms
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.viterbi import MAX_VITERBI_LANES

type Parameters = dict[str, Any]

CORRELATION = Support("a correlation from -1 to 1", -1.0, 1.0)


@dataclass(frozen=True)
class Steps:
    """Observations, prepared once for any parameter values."""

    value: Any
    moves: Any
    compress: Callable[[], Sequence[Any]]
    """Gives `distinct` and `rows`, which the fused normal kernels never need."""

    @cached_property
    def _compressed(self) -> Sequence[Any]:
        return self.compress()

    @property
    def distinct(self) -> Any:
        """(row, column): the variables, the known values, then the sequence if a parameter varies by it."""
        return self._compressed[0]

    @property
    def rows(self) -> Any:
        return self._compressed[1]


class Update(NamedTuple):
    """One E-step's log-likelihood and expected counts, and the emission parameters that follow from it."""

    log_likelihood: float
    initial: NDArray
    transition: NDArray
    parameters: Parameters


def sequence_index(moves: Any) -> Any:
    """The number of each step's sequence."""
    return (moves < 0).cumsum() - 1


@dataclass(frozen=True)
class Emission:
    """A family of emissions, with the layout of one model's data and parameters."""

    states: int
    columns: bool = False
    """Whether each step has several variables."""
    known: tuple[str, ...] = ()
    """The values given for each step, such as an exposure."""
    by_sequence: tuple[str, ...] = ()
    """The parameters that have a first axis over sequences."""

    name: ClassVar[str]
    exact_update: ClassVar[bool] = True
    """Whether `estimate` maximises exactly, as an EM step must."""

    @property
    def discrete(self) -> bool:
        return True

    @property
    def dtype(self) -> str:
        return "int64" if self.discrete else "float64"

    @property
    def supports(self) -> dict[str, Support]:
        """Each parameter's range. The first is the one that best tells states apart."""
        raise NotImplementedError

    def dims(self, name: str) -> tuple[str, ...]:
        return ("sequence",) * (name in self.by_sequence) + ("state",) + ("variable",) * self.columns

    def split(self, inputs: Sequence[Any]) -> tuple[Parameters, Parameters]:
        """The parameters and the known values among a distribution's last inputs."""
        count = len(self.supports)
        return dict(zip(self.supports, inputs, strict=False)), dict(
            zip(self.known, inputs[count:], strict=True)
        )

    def prepare(self, value: Any, moves: Any, known: Parameters) -> Steps:
        blocks = [value, *known.values(), *([sequence_index(moves)] if self.by_sequence else [])]
        width = value.shape[1] if self.columns else 1
        return Steps(
            value, moves, lambda: apply(DistinctRows(), side_by_side(blocks), width, np.array(self.discrete))
        )

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        """The log emission density of each distinct row in each state."""
        cubes = [
            (values if name in self.by_sequence else values[None])[..., *[None] * (not self.columns)]
            for name, values in parameters.items()
        ]
        return apply(DensityTable(self.name), distinct, cubes[0], cubes[-1], np.array(bool(self.known)))[0]

    def terms(
        self, steps: Steps, initial: Variable, transition: Variable, parameters: Parameters
    ) -> Variable:
        table = self.table(steps.distinct, parameters)
        return forward_terms(initial, transition, table, steps.rows, steps.moves, self.states)

    def chain(
        self, steps: Steps, initial: NDArray, transition: NDArray, parameters: Parameters
    ) -> HiddenChain:
        return HiddenChain(
            initial, transition, self.table(steps.distinct, parameters), steps.rows, steps.moves
        )

    def viterbi(
        self, steps: Steps, initial: NDArray, transition: NDArray, parameters: Parameters
    ) -> tuple[NDArray, float]:
        return self.chain(steps, initial, transition, parameters).viterbi()

    def emit(
        self,
        rng: np.random.Generator,
        path: NDArray,
        sequence: NDArray,
        parameters: Parameters,
        known: Parameters,
    ) -> NDArray:
        """One observation for each step of a hidden path."""
        each = {n: v[sequence, path] if n in self.by_sequence else v[path] for n, v in parameters.items()}
        return self.draw(rng, each | {n: v[:, None] if self.columns else v for n, v in known.items()})

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        """One observation a step, given each step's parameters and known values."""
        raise NotImplementedError

    def update(
        self,
        steps: Steps,
        initial: NDArray,
        transition: NDArray,
        parameters: Parameters,
        fixed: Mapping[str, NDArray],
    ) -> Update:
        total, starts, moves, weights = self.chain(steps, initial, transition, parameters).expected_counts()
        return Update(total, starts, moves, self.estimate(steps.distinct, weights, fixed))

    def estimate(self, distinct: NDArray, weights: NDArray, fixed: Mapping[str, NDArray]) -> Parameters:
        """The parameters that best fit rows with these (row, state) weights; NaN for a state with none.

        They are shared by all sequences. The ``fixed`` ones are taken as given.
        """
        width = distinct.shape[1] - len(self.known)
        values, sizes = distinct[:, :width], distinct[:, width:] if self.known else 1.0
        seen = ~np.isnan(values)

        def total(terms: NDArray) -> NDArray:
            sums = weights.T @ np.where(seen, terms, 0.0)
            return sums if self.columns else sums[:, 0]

        return self._from_sums(values, sizes, total, fixed)

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        [name] = self.supports
        return {name: total(values) / total(sizes)}

    def order(self, values: NDArray) -> NDArray:
        """The states in increasing order of one of their parameters."""
        return np.argsort(values.reshape(self.states, -1)[:, 0])

    def scores(self, rng: np.random.Generator, steps: Steps) -> NDArray:
        """A number for each distinct row that may tell states apart, for a first guess at the path."""
        width = steps.distinct.shape[1] - len(self.known)
        values = steps.distinct[:, :width]
        values = values / np.maximum(steps.distinct[:, width:], 1e-300) if self.known else values
        values = np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
        return values @ (rng.normal(size=width) if self.columns else np.ones(1))


@dataclass(frozen=True)
class PoissonEmission(Emission):
    name = "poisson"
    supports = {"rate": NONNEGATIVE}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.poisson(at["rate"] * at.get("exposure", 1))


@dataclass(frozen=True)
class BinomialEmission(Emission):
    name = "binomial"
    supports = {"prob": PROBABILITY}  # noqa: RUF012

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return rng.binomial(at["trials"].astype(np.int64), at["prob"])


@dataclass(frozen=True)
class NegativeBinomialEmission(Emission):
    name = "negative_binomial"
    supports = {"mean": NONNEGATIVE, "alpha": POSITIVE}  # noqa: RUF012
    exact_update = False

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        alpha = np.minimum(at["alpha"], 1e300)
        return np.asarray(rng.poisson(rng.gamma(alpha, at["mean"] * at.get("exposure", 1) / alpha)))

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        mean = total(values) / total(sizes)
        expected = mean**2 * total(sizes**2)
        excess = total(values * (values - 1)) - 2 * mean * total(values * sizes) + expected
        return {"mean": mean, "alpha": np.clip(expected / np.maximum(excess, 1e-3 * expected), 1e-2, 1e3)}


@dataclass(frozen=True)
class NormalEmission(Emission):
    name = "normal"
    discrete = False
    supports = {"mean": REAL, "sd": POSITIVE}  # noqa: RUF012

    def terms(
        self, steps: Steps, initial: Variable, transition: Variable, parameters: Parameters
    ) -> Variable:
        if self.columns or self.by_sequence:
            return super().terms(steps, initial, transition, parameters)
        op = NormalForwardTerms(lanes_for(self.states))
        return op(initial, transition, parameters["mean"], parameters["sd"], steps.value, steps.moves)

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        return np.asarray(rng.normal(at["mean"], at["sd"]))

    def viterbi(
        self, steps: Steps, initial: NDArray, transition: NDArray, parameters: Parameters
    ) -> tuple[NDArray, float]:
        if not (self.columns or self.by_sequence) and self.states <= MAX_VITERBI_LANES:
            start, matrices, mean, sd, values = _plain(initial, transition, *parameters.values(), steps.value)
            check_layout(start, matrices, steps.moves, len(mean), len(values))
            width, path = lanes_for(self.states), np.empty(len(values), np.int32)
            valid, lanes = normal_coefficients(mean, sd, width)
            if valid and len(path):
                log_joint = normal_viterbi(width)(start, matrices, steps.moves, (values, lanes), path)
                if np.isfinite(log_joint):
                    return path, log_joint
        return super().viterbi(steps, initial, transition, parameters)

    def update(
        self,
        steps: Steps,
        initial: NDArray,
        transition: NDArray,
        parameters: Parameters,
        fixed: Mapping[str, NDArray],
    ) -> Update:
        if self.columns:
            return super().update(steps, initial, transition, parameters, fixed)
        mean, sd = parameters["mean"], parameters["sd"]
        arrays = _plain(initial, transition, mean, sd, steps.value)
        solution = normal_solver(lanes_for(self.states))(*arrays, steps.moves, GRADIENT)
        total, d_initial, d_transition, d_mean, d_sd, [count] = solution
        # The gradient holds the weighted moments about the present mean.
        shift = 0.0 if "mean" in fixed else sd**2 * d_mean / count
        variance = sd**2 * (1 + sd * d_sd / count) - shift**2
        return Update(
            total,
            initial * d_initial,
            transition * d_transition,
            {"mean": mean + shift, "sd": variance.clip(0) ** 0.5},
        )

    def _from_sums(self, values: NDArray, sizes: Any, total: Any, fixed: Mapping[str, NDArray]) -> Parameters:
        mean = fixed.get("mean", total(values) / total(sizes))
        variance = [total((values - centre) ** 2)[k] for k, centre in enumerate(mean)] / total(sizes)
        return {"mean": mean, "sd": variance**0.5}


@dataclass(frozen=True)
class MultivariateNormalEmission(Emission):
    name = "multivariate_normal"
    discrete = False
    supports = {"mean": REAL, "sd": POSITIVE, "correlation": CORRELATION}  # noqa: RUF012
    exact_update = False

    def dims(self, name: str) -> tuple[str, ...]:
        return ("state", "variable") + ("other_variable",) * (name == "correlation")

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
            correlation.append(0.9999 * z.T @ z + 0.0001 * np.eye(len(mean)))
        return found | {"correlation": np.array(correlation)}


def _plain(*arrays: NDArray) -> list[NDArray]:
    arrays = tuple(np.ascontiguousarray(array, float) for array in arrays)
    return [array if array.flags.writeable else array.copy() for array in arrays]


def _covariance(parameters: Parameters) -> Any:
    return parameters["sd"][:, :, None] * parameters["correlation"] * parameters["sd"][:, None, :]


@dataclass(frozen=True)
class CategoricalEmission(Emission):
    """Observations are codes from 0 to ``symbols - 1``, and index the emission table directly."""

    name = "categorical"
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

    def terms(
        self, steps: Steps, initial: Variable, transition: Variable, parameters: Parameters
    ) -> Variable:
        table = pt.as_tensor(self._by_row(parameters))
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
