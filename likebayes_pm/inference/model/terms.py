"""A model's log density as separate symbolic terms, with every variable on its own scale."""

from collections.abc import Mapping, Sequence

import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob import conditional_logp
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import variadic_add

from likebayes_pm.core.errors import LikebayesError, ModelError
from likebayes_pm.core.graphs import substitute
from likebayes_pm.inference.model.corrections import icar_defect, with_constants
from likebayes_pm.inference.model.limiting_densities import with_accurate_limits
from likebayes_pm.inference.model.roles import likelihood_potentials


class Terms:
    """The terms by name, as functions of ``parameters`` (the free variables) and ``data`` (the observed)."""

    def __init__(self, model: pm.Model) -> None:
        self.parameters = {rv.name: rv.type(name=rv.name) for rv in model.free_RVs}
        self.data = {rv.name: model.rvs_to_values[rv].type(name=rv.name) for rv in model.observed_RVs}
        self.observed = {self.data[rv.name]: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._inputs = {rv: (self.parameters | self.data)[rv.name] for rv in model.basic_RVs}
        densities = _log_densities(model, self._inputs)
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
        as_data = {value: data for data, value in self.observed.items()}
        return substitute([variable], self._inputs | as_data)[0]

    def with_data(self, variables: Sequence[Variable]) -> list[Variable]:
        """Put the model's own data in place of ``data``."""
        return substitute(variables, self.observed)


def _log_densities(model: pm.Model, values: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """The normalised log density of each random variable, keyed by the variable that holds its value."""
    for rv in model.basic_RVs:
        if isinstance(rv.owner.op, SimulatorRV):
            raise ModelError(
                f"{rv.name!r} is a pm.Simulator, which has no density. Write its likelihood as a distribution, "
                "or use pm.sample_smc."
            )
    for rv in model.observed_RVs:
        if isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat)):
            raise ModelError(f"The likelihood of {rv.name!r} is improper. Give its data a distribution.")
        if defect := icar_defect(rv):
            raise ModelError(f"The likelihood of {rv.name!r} is not normalised. {defect}")
        if any(isinstance(v.owner_op, MinibatchOp) for v in ancestors([model.rvs_to_values[rv]])):
            raise ModelError(f"{rv.name!r} observes a random minibatch. Give it the whole of the data.")
    try:
        corrected = with_accurate_limits(with_constants(list(values)))
        return conditional_logp(dict(zip(corrected, values.values(), strict=True)), warn_rvs=False)
    except LikebayesError:
        raise
    except (RuntimeError, ValueError) as error:
        raise ModelError(
            f"PyMC cannot work out this model's log density: {error}. Give every CustomDist a logp, and use "
            "distributions with a logcdf in pm.Censored and pm.Truncated."
        ) from error


def total(terms: Sequence[Variable]) -> Variable:
    return variadic_add(*(term.sum() for term in terms)).astype("float64")
