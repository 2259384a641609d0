"""A hidden Markov likelihood as arrays, read off the model's graph."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.graphs import (
    current_values,
    in_terms_of_values,
    interpret,
    random_parents,
    substitute,
)
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.hmm.emissions.base import Emission, Steps
from likebayes_pm.hmm.fitting.baum_welch import Estimate
from likebayes_pm.markov.forward.hidden_chain import HiddenChain


class ModelArrays:
    """The data and parameters of one `HiddenMarkov` variable, with some of its data replaced if need be."""

    def __init__(
        self, likelihood: Likelihood, replacements: Mapping[Variable, Variable] | None = None
    ) -> None:
        self.model, self._full_name = likelihood.model, likelihood.named
        self.emission: Emission = likelihood.rv.owner.op.emission
        inputs = likelihood.parameters
        graphs = [likelihood.observed, inputs.initial, inputs.transition, inputs.moves, *inputs.rest]
        if replacements:
            graphs = substitute(graphs, replacements)
        self._observed, initial, transition, self._moves, *rest = graphs
        own, self._known = self.emission.split(rest)
        self.variables: dict[str, Variable] = {"initial": initial, "transition": transition} | own

    def variable(self, name: str) -> Any:
        """The variable that the same call of the factory made under ``name``, or None."""
        return self.model.named_vars.get(self._full_name(name))

    @cached_property
    def known(self) -> dict[str, NDArray]:
        return _values_by_name(self._known)

    @cached_property
    def steps(self) -> Steps:
        value, moves = current_values([self._observed, self._moves])
        return self.emission.prepare(value, moves, self.known)

    @cached_property
    def seen(self) -> NDArray:
        """Whether each step has any observation."""
        values = self.steps.value
        present = ~np.isnan(values) if values.dtype.kind == "f" else values != -1
        return present if present.ndim == 1 else present.any(axis=1)

    @cached_property
    def fixed(self) -> Estimate:
        """The parameters that no random variable enters."""
        return _values_by_name(
            {name: v for name, v in self.variables.items() if not random_parents(self.model, [v])}
        )

    def _draws(self, result: Any, max_draws: int | None) -> dict[str, NDArray]:
        parents = random_parents(self.model, self.variables.values())
        return parameter_draws(
            self.model, result, [rv for rv in parents if rv in self.model.free_RVs], max_draws
        )

    def count(self, result: Any, max_draws: int | None) -> int:
        """How many draws `estimates` gives."""
        return max(map(len, self._draws(result, max_draws).values()), default=1)

    def estimates(self, result: Any, max_draws: int | None) -> Iterator[Estimate]:
        """The parameters at each draw of a result, thinned to ``max_draws``, one draw at a time."""
        varying = {name: v for name, v in self.variables.items() if name not in self.fixed}
        draws = self._draws(result, max_draws)
        inputs, outputs = in_terms_of_values(self.model, list(varying.values()))
        function = interpret([v for v in inputs if v.name in draws], outputs)
        for values in zip(*draws.values(), strict=True) if draws else [()]:
            yield self.fixed | dict(zip(varying, function(*values), strict=True))

    def chains(self, result: Any, max_draws: int | None) -> Iterator[HiddenChain]:
        return (self.emission.chain(self.steps, estimate) for estimate in self.estimates(result, max_draws))


def _values_by_name(variables: Mapping[str, Variable]) -> dict[str, NDArray]:
    return dict(zip(variables, current_values(list(variables.values())), strict=True))
