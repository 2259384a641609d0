"""The interface of an emission: its density, its simulator and its weighted ML estimate.

The rest of the package asks an emission for its traits, such as `Emission.categorical`, and never for its name.
Methods that compute a density take NumPy arrays or PyTensor variables alike.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import Support
from likebayes_pm.hmm.emissions.ops import (
    DensityTable,
    DistinctRows,
    apply,
    side_by_side,
)
from likebayes_pm.markov.forward.hidden_chain import HiddenChain
from likebayes_pm.markov.forward.ops import forward_terms

type Parameters = dict[str, Any]
"""Values by name. A method that needs the whole chain also finds ``initial`` and ``transition`` here."""


@dataclass(frozen=True)
class Steps:
    """Observations, prepared once for any parameter values."""

    value: Any
    moves: Any
    compress: Callable[[], Sequence[Any]]
    """Gives `distinct` and `rows`, which the fused normal kernels never need."""
    known: Parameters = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)
    """What an emission has derived from these steps, for its later calls."""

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


class Stepwise(NamedTuple):
    """An emission as the arguments of `likebayes_pm.markov.forward.stepwise`."""

    term: str
    table: Any
    rows: Any
    values: Any
    """(value, step), or None if the term has none."""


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
    varied_exposure: bool = False
    """Whether so few steps share an exposure that the likelihood is best computed `stepwise`."""

    name: ClassVar[str]
    size: ClassVar[str | None] = None
    """The known value that a built-in family may take for each step: "exposure" or "trials"."""
    categorical: ClassVar[bool] = False
    """Whether observations are codes of symbols."""
    multivariate: ClassVar[bool] = False
    """Whether a step's variables are one vector, and not independent given the state."""
    circular: ClassVar[bool] = False
    """Whether observations are angles."""
    built_in: ClassVar[bool] = True
    """Whether it has default priors and an `estimate`, as a user's own emission does not."""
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
        """The dimensions of a parameter."""
        dims = ("state", "variable") if self.columns else ("state",)
        return ("sequence", *dims) if name in self.by_sequence else dims

    def own(self, parameters: Parameters) -> Parameters:
        """The emission's own parameters, in their order."""
        return {name: parameters[name] for name in self.supports}

    def split(self, inputs: Sequence[Any]) -> tuple[Parameters, Parameters]:
        """The parameters and the known values among a distribution's last inputs."""
        count = len(self.supports)
        own = dict(zip(self.supports, inputs[:count], strict=True))
        return own, dict(zip(self.known, inputs[count:], strict=True))

    @property
    def parts(self) -> "dict[str, Emission]":
        """The emissions that make up this one, by the prefix of their parameters' names."""
        return {"": self}

    def for_exposure(self, exposure: NDArray) -> Self:
        """This emission, set to compute its likelihood in the way that suits these exposures."""
        return self

    def check(self, values: NDArray, what: str) -> None:
        """Refuse observations, with NaN where missing, that no state could emit."""

    def point_masses(self, values: NDArray) -> NDArray:
        """Which observations have a probability, and not a density."""
        return np.full(values.shape, self.discrete)

    def prepare(self, value: Any, moves: Any, known: Parameters, sequence: Any = None) -> Steps:
        """``sequence`` numbers each step's sequence, if ``moves`` does not show it."""
        blocks = [value, *known.values()]
        if self.by_sequence:
            blocks.append(sequence_index(moves) if sequence is None else sequence)
        width, discrete = value.shape[1] if self.columns else 1, np.array(self.discrete)
        return Steps(
            value, moves, lambda: apply(DistinctRows(), side_by_side(blocks), width, discrete), known
        )

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        """The log emission density of each distinct row in each state."""
        cubes = []  # (sequence, state, variable)
        for name, values in parameters.items():
            values = values if name in self.by_sequence else values[None]
            cubes.append(values if self.columns else values[..., None])
        return apply(DensityTable(self.name), distinct, cubes[0], cubes[-1], np.array(bool(self.known)))[0]

    def tables(self, distinct: Any, parameters: Parameters) -> list[Any]:
        """The share of `table` of each of the `parts`."""
        return [self.table(distinct, self.own(parameters))]

    def terms(self, steps: Steps, parameters: Parameters) -> Variable:
        """The symbolic log-likelihood, one term a step."""
        table = self.table(steps.distinct, self.own(parameters))
        initial, transition = parameters["initial"], parameters["transition"]
        return forward_terms(initial, transition, table, steps.rows, steps.moves, self.states)

    def stepwise(self, steps: Steps, parameters: Parameters) -> Stepwise:
        table = self.table(steps.distinct, self.own(parameters))
        return Stepwise("none", table, steps.rows, None)

    def chain(self, steps: Steps, parameters: Parameters) -> HiddenChain:
        table = self.table(steps.distinct, self.own(parameters))
        return HiddenChain(parameters["initial"], parameters["transition"], table, steps.rows, steps.moves)

    def viterbi(self, steps: Steps, parameters: Parameters) -> tuple[NDArray, float]:
        return self.chain(steps, parameters).viterbi()

    def emit(
        self,
        rng: np.random.Generator,
        path: NDArray,
        sequence: NDArray,
        parameters: Parameters,
        known: Parameters,
    ) -> NDArray:
        """One observation for each step of a hidden path."""
        at = {}
        for name, values in self.own(parameters).items():
            at[name] = values[sequence, path] if name in self.by_sequence else values[path]
        for name, values in known.items():
            at[name] = values[:, None] if self.columns else values
        return self.draw(rng, at)

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        """One observation a step, given each step's parameters and known values."""
        raise NotImplementedError

    def update(self, steps: Steps, parameters: Parameters, fixed: Mapping[str, NDArray]) -> Update:
        """The E-step, and the emission's part of the M-step."""
        counts = self.chain(steps, parameters).expected_counts()
        own = self.estimate(steps.distinct, counts.emission, fixed)
        return Update(counts.log_likelihood, counts.initial, counts.transition, own)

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
        """The estimate, given ``total(terms)``: each state's weighted sum of the terms over observed rows."""
        [name] = self.supports
        return {name: total(values) / total(sizes)}

    def spreads(self, parameters: Parameters) -> NDArray:
        """(state, variable): about the sd of each measurement. It is ``inf`` for counts, which cannot collapse."""
        return np.full((self.states, 1), np.inf)

    def levels(self, values: NDArray, known: Parameters) -> NDArray:
        """(step, variable) observations on a scale that suits means: for a unit of exposure or a trial."""
        if self.size not in known:
            return values
        return values / np.where(known[self.size] > 0, known[self.size], 1.0)[:, None]

    def order(self, values: NDArray) -> NDArray:
        """The states in increasing order of one of their parameters."""
        return np.argsort(values.reshape(self.states, -1)[:, 0])

    def scores(self, rng: np.random.Generator, steps: Steps) -> NDArray:
        """A number for each distinct row that may tell states apart, for a first guess at the path."""
        width = steps.distinct.shape[1] - len(self.known)
        known = dict(zip(self.known, steps.distinct[:, width:].T, strict=True))
        values = self.levels(steps.distinct[:, :width], known)
        values = np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
        return values @ (rng.normal(size=width) if self.columns else np.ones(1))
