"""A model's log density as separate symbolic terms, with every variable on its own scale."""

from collections.abc import Sequence

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.graph import Variable
from pytensor.tensor.math import variadic_add

from likebayes_pm.core.graphs import substitute
from likebayes_pm.inference.roles import likelihood_potentials


class Terms:
    """The terms by name, as functions of ``parameters`` (the free variables) and ``data`` (the observed)."""

    def __init__(self, model: pm.Model) -> None:
        self.parameters = {rv.name: rv.type(name=rv.name) for rv in model.free_RVs}
        self.data = {rv.name: model.rvs_to_values[rv].type(name=rv.name) for rv in model.observed_RVs}
        self.observed = {self.data[rv.name]: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._inputs = {rv: (self.parameters | self.data)[rv.name] for rv in model.basic_RVs}
        densities = conditional_logp(self._inputs, warn_rvs=False)
        terms = {rv.name: densities[value] for rv, value in self._inputs.items()}
        terms |= zip((term.name for term in model.potentials), self.express(model.potentials), strict=True)
        terms = {name: pt.as_tensor(term, allow_xtensor_conversion=True) for name, term in terms.items()}
        explaining = [term.name for term in (*model.observed_RVs, *likelihood_potentials(model))]
        self.likelihood = {name: terms.pop(name) for name in explaining}
        self.prior = terms

    def express(self, variables: Sequence[Variable]) -> list[Variable]:
        """Rewrite expressions of the model's random variables in terms of ``parameters`` and ``data``."""
        return substitute([pt.as_tensor(v, allow_xtensor_conversion=True) for v in variables], self._inputs)

    def express_observed(self, variable: Variable) -> Variable:
        """Like `express`, for an expression that also reads the observed values directly."""
        return substitute([variable], self._inputs | {value: data for data, value in self.observed.items()})[
            0
        ]

    def with_data(self, variables: Sequence[Variable]) -> list[Variable]:
        """Put the model's own data in place of ``data``."""
        return substitute(variables, self.observed)


def total(terms: Sequence[Variable]) -> Variable:
    return variadic_add(*(term.sum() for term in terms)).astype("float64")
