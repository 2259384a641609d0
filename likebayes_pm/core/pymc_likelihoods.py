"""Likelihood for PyMC's own distributions, so that hand-written models get exact answers and the right units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pytensor.graph import Variable
from scipy.special import gammaln, xlogy

from likebayes_pm.core.conjugate import (
    Conjugate,
    beta_update,
    combine,
    dirichlet_update,
    fixed_prior,
    gamma_update,
    log_multinomial_coefficient,
)
from likebayes_pm.core.factory.supports import default_transform
from likebayes_pm.core.graphs import shape_of, unwrap
from likebayes_pm.core.protocols import ClosedForms, HiddenStates, Likelihood, Resampling, SampleSpace


def sum_to_shape(values: NDArray, shape: Sequence[int]) -> NDArray:
    """Add up ``values`` over the axes along which a parameter of this shape was broadcast."""
    values = values.sum(axis=tuple(range(values.ndim - len(shape))))
    return values.sum(axis=tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


class StandardLikelihood(Likelihood):
    def fixed_prior(self, variable: Variable, *families: type) -> tuple[Variable, list[NDArray]] | None:
        """A free variable and its prior's parameters, unless a transform cuts down its support."""
        rv = self.free(variable)
        if rv is None or type(self.model.rvs_to_transforms[rv]) is not type(default_transform(rv)):
            return None
        found = next(filter(None, (fixed_prior(self.model, rv, family) for family in families)), None)
        return None if found is None else (rv, found[1])

    def beta_posterior(
        self, probability: Variable, successes: NDArray, failures: NDArray
    ) -> Conjugate | None:
        if (found := self.fixed_prior(probability, pm.Beta, pm.Uniform)) is None:
            return None
        rv, (alpha, beta) = found
        if isinstance(rv.owner.op, pm.Uniform):
            if np.any(alpha != 0) or np.any(beta != 1):
                return None
            alpha = np.ones_like(beta)
        shape = shape_of(rv)
        return beta_update(
            rv.name, alpha, beta, sum_to_shape(successes, shape), sum_to_shape(failures, shape)
        )

    def gamma_posterior(self, rate: Variable, events: NDArray, exposure: NDArray) -> Conjugate | None:
        if (found := self.fixed_prior(rate, pm.Gamma, pm.Exponential)) is None:
            return None
        rv, (*alpha, scale) = found
        shape = shape_of(rv)
        totals = sum_to_shape(events, shape), sum_to_shape(exposure, shape)
        return gamma_update(rv.name, alpha[0] if alpha else 1.0, 1 / scale, *totals)

    def dirichlet_posterior(self, probabilities: Variable, counts: NDArray) -> Conjugate | None:
        if (found := self.fixed_prior(probabilities, pm.Dirichlet)) is None:
            return None
        rv, [concentration] = found
        return dirichlet_update(rv.name, concentration, sum_to_shape(counts, shape_of(rv)))


class TallyLikelihood(StandardLikelihood):
    """Counts of outcomes. One set of counts is so many individuals; with several, each row is a unit."""

    def tally(self) -> NDArray | None:
        """The counts, with outcomes along the last axis, or None if the total is random."""
        raise NotImplementedError

    def outcome_probabilities(self) -> Variable:
        raise NotImplementedError

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        super().__init__(model, rv)
        rows = self.observed.type.shape[: rv.ndim - rv.owner.op.ndim_supp]
        self.single = all(n == 1 for n in rows) and self.constant(self.inputs[0]) is not None
        self.unit = "individual" if self.single else "row"

    def pointwise(self) -> Variable | None:
        return pt.log(self.outcome_probabilities()).ravel() if self.single else None

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        if self.single and self.rv.ndim != self.rv.owner.op.ndim_supp:
            return (f"{self.rv.name}_outcome",)
        return super().pointwise_dims(ndim) or (f"{self.rv.name}_outcome",) * ndim

    def statistics(self, data: NDArray) -> dict[str, float]:
        if not self.single or data.size > 12:
            return super().statistics(data)
        return {f"count of outcome {i}" if data.ndim else "successes": n for i, n in enumerate(data.ravel())}

    def multiplicities(self) -> NDArray | None:
        counts = self.tally() if self.single else None
        return None if counts is None else counts.ravel().astype(np.int64)

    def sample_space(self) -> SampleSpace:
        if (counts := self.tally()) is None:
            return super().sample_space()
        orderings = log_multinomial_coefficient(counts)
        if counts.size == counts.shape[-1]:
            codes = np.arange(counts.size)
            return SampleSpace(codes, True, counts.ravel(), ordered=False, log_orderings=orderings)
        return SampleSpace(counts.reshape(-1, counts.shape[-1]), True, log_orderings=orderings)


class BinomialLikelihood(TallyLikelihood, ClosedForms, Resampling):
    """Outcome 0 is a failure and 1 a success, as for a Bernoulli variable."""

    def tally(self) -> NDArray | None:
        trials = self.constant(self.inputs[0])
        return (
            None
            if trials is None
            else np.stack(np.broadcast_arrays(trials - self.value, self.value), axis=-1)
        )

    def outcome_probabilities(self) -> Variable:
        return pt.stack([1 - self.inputs[1], self.inputs[1]])

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        return counts[:, 1].reshape(-1, *self.value.shape) if self.single else None

    def sample_space(self) -> SampleSpace:
        counts = self.tally()
        if counts is not None and counts.size > 2 and np.all(counts.sum(axis=-1) == 1):
            return Likelihood.sample_space(self)
        return super().sample_space()

    def conjugate(self) -> Conjugate | None:
        if (counts := self.tally()) is None or np.any(counts < 0):
            return None
        update = self.beta_posterior(self.inputs[1], counts[..., 1], counts[..., 0])
        return update and combine([update], log_multinomial_coefficient(counts))


class MultinomialLikelihood(TallyLikelihood, ClosedForms, Resampling):
    def tally(self) -> NDArray | None:
        return None if self.constant(self.inputs[0]) is None else self.value

    def outcome_probabilities(self) -> Variable:
        return self.inputs[1]

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        return counts.reshape(-1, *self.value.shape) if self.single else None

    def conjugate(self) -> Conjugate | None:
        counts = self.tally()
        if (
            counts is None
            or np.any(counts < 0)
            or np.any(counts.sum(axis=-1) != self.constant(self.inputs[0]))
        ):
            return None
        update = self.dirichlet_posterior(self.inputs[1], counts)
        return update and combine([update], log_multinomial_coefficient(counts))


class DirichletMultinomialLikelihood(StandardLikelihood):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        return MultinomialLikelihood(self.model, self.rv).sample_space()


class BetaBinomialLikelihood(StandardLikelihood):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        return BinomialLikelihood(self.model, self.rv).sample_space()


class BernoulliLikelihood(StandardLikelihood, ClosedForms):
    def conjugate(self) -> Conjugate | None:
        if not np.isin(self.value, (0, 1)).all():
            return None
        return self.beta_posterior(self.inputs[0], self.value, 1 - self.value)


class CategoricalLikelihood(StandardLikelihood, ClosedForms):
    def conjugate(self) -> Conjugate | None:
        rv = self.free(self.inputs[0])
        if rv is None or rv.ndim != 1 or not np.isin(self.value, np.arange(shape_of(rv)[0])).all():
            return None
        return self.dirichlet_posterior(rv, np.bincount(self.value.ravel(), minlength=shape_of(rv)[0]))


class PoissonLikelihood(StandardLikelihood, ClosedForms):
    def conjugate(self) -> Conjugate | None:
        rate, exposure = unwrap(self.inputs[0]), np.ones(())
        if rate.owner_op == pt.mul and len(rate.owner.inputs) == 2:
            for first, second in (rate.owner.inputs, rate.owner.inputs[::-1]):
                if (known := self.constant(second)) is not None:
                    rate, exposure = first, known
        counts, exposure = np.broadcast_arrays(self.value, exposure)
        if np.any(counts < 0) or np.any(exposure < 0):
            return None
        update = self.gamma_posterior(rate, counts, exposure)
        return update and combine([update], (xlogy(counts, exposure) - gammaln(counts + 1.0)).sum())


class ExponentialLikelihood(StandardLikelihood, ClosedForms):
    def conjugate(self) -> Conjugate | None:
        scale = unwrap(self.inputs[0])
        if scale.owner_op != pt.reciprocal or np.any(self.value < 0):
            return None
        return self.gamma_posterior(scale.owner.inputs[0], np.ones(self.value.shape), self.value)


class NormalLikelihood(StandardLikelihood, ClosedForms):
    def conjugate(self) -> Conjugate | None:
        found, sd = self.fixed_prior(self.inputs[0], pm.Normal), self.constant(self.inputs[1])
        if found is None or sd is None or np.any(sd <= 0):
            return None
        rv, (prior_mean, prior_sd) = found
        shape = shape_of(rv)
        values, weights = np.broadcast_arrays(self.value, sd.astype(float) ** -2)
        prior_weight = np.broadcast_to(prior_sd.astype(float) ** -2, shape)
        precision = prior_weight + sum_to_shape(weights, shape)
        mean = (prior_weight * prior_mean + sum_to_shape(weights * values, shape)) / precision
        # At any one value, here the posterior mean, evidence = likelihood * prior / posterior.
        log_likelihood = (np.log(weights / (2 * np.pi)) - weights * (values - mean) ** 2).sum() / 2
        log_ratio = (np.log(prior_weight / precision) - prior_weight * (mean - prior_mean) ** 2).sum() / 2
        return Conjugate(
            (rv.name,),
            float(log_likelihood + log_ratio),
            lambda rng, count: {rv.name: rng.normal(mean, precision**-0.5, (count, *shape))},
        )


class MixtureLikelihood(HiddenStates):
    def hidden_states(self) -> int | None:
        _, weights, *components = self.rv.owner.inputs
        # Zero inflation has a fixed component, so its weight is an ordinary parameter with a boundary.
        fixed = any(isinstance(component.owner.op, pm.DiracDelta) for component in components)
        return None if fixed else shape_of(weights)[-1]


class TimeSeriesLikelihood(Likelihood):
    unit = "series"

    def __init__(self, model: pm.Model, rv: Any) -> None:
        super().__init__(model, rv)
        self.independent = rv.ndim > rv.owner.op.ndim_supp

    def sample_space(self) -> SampleSpace:
        return SampleSpace(self.value.ravel(), discrete=False)


PYMC_LIKELIHOODS: dict[type, type[Likelihood]] = {
    pm.Binomial.rv_type: BinomialLikelihood,
    pm.Multinomial.rv_type: MultinomialLikelihood,
    pm.DirichletMultinomial.rv_type: DirichletMultinomialLikelihood,
    pm.BetaBinomial.rv_type: BetaBinomialLikelihood,
    pm.Bernoulli.rv_type: BernoulliLikelihood,
    pm.Categorical.rv_type: CategoricalLikelihood,
    pm.Poisson.rv_type: PoissonLikelihood,
    pm.Exponential.rv_type: ExponentialLikelihood,
    pm.Normal.rv_type: NormalLikelihood,
    MixtureRV: MixtureLikelihood,
    RandomWalkRV: TimeSeriesLikelihood,
    AutoRegressiveRV: TimeSeriesLikelihood,
    GARCH11RV: TimeSeriesLikelihood,
    EulerMaruyamaRV: TimeSeriesLikelihood,
}
