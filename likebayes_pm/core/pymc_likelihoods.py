"""The `Likelihood` of PyMC's own distributions, which gives hand-written models closed forms and units."""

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
    beta_posterior,
    combine,
    dirichlet_posterior,
    fixed_prior,
    gamma_posterior,
    log_multinomial_coefficient,
    sum_to_shape,
)
from likebayes_pm.core.graphs import shape_of, unwrap
from likebayes_pm.core.protocols import ClosedForms, HiddenStates, Likelihood, Resampling, SampleSpace

_MAX_CHECKED_OUTCOMES = 12  # with more, a predictive check looks at the counts' mean and spread instead


class OutcomeCounts(Likelihood):
    """Counts of outcomes. For one sample the units are its individuals; for several, the samples."""

    parameter_names = ("n", "p")

    @property
    def total(self) -> NDArray | None:
        """``n``, unless it is random. It is the first input of the overdispersed distributions too."""
        return self.constant(self.inputs[0])

    def outcome_counts(self) -> NDArray | None:
        """The counts, with outcomes along the last axis, or None if the total is random."""
        raise NotImplementedError

    def outcome_probabilities(self) -> Variable:
        raise NotImplementedError

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        super().__init__(model, rv)
        rows = self.observed.type.shape[: rv.ndim - rv.owner.op.ndim_supp]
        self.is_one_sample = all(n == 1 for n in rows) and self.total is not None
        self.unit = "individual" if self.is_one_sample else "row"

    def pointwise(self) -> Variable | None:
        return pt.log(self.outcome_probabilities()).ravel() if self.is_one_sample else None

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        if self.is_one_sample and self.rv.ndim != self.rv.owner.op.ndim_supp:
            return (f"{self.rv.name}_outcome",)
        return super().pointwise_dims(ndim) or (f"{self.rv.name}_outcome",) * ndim

    def statistics(self, data: NDArray) -> dict[str, float]:
        if not self.is_one_sample or data.size > _MAX_CHECKED_OUTCOMES:
            return super().statistics(data)
        return {f"count of outcome {i}" if data.ndim else "successes": n for i, n in enumerate(data.ravel())}

    def multiplicities(self) -> NDArray | None:
        counts = self.outcome_counts() if self.is_one_sample else None
        return None if counts is None else counts.ravel().astype(np.int64)

    def sample_space(self) -> SampleSpace:
        if (counts := self.outcome_counts()) is None:
            return super().sample_space()
        orderings = log_multinomial_coefficient(counts)
        if counts.size == counts.shape[-1]:
            codes = np.arange(counts.size)
            return SampleSpace(codes, True, counts.ravel(), ordered=False, log_orderings=orderings)
        return SampleSpace(counts.reshape(-1, counts.shape[-1]), True, log_orderings=orderings)


class BinomialLikelihood(OutcomeCounts, ClosedForms, Resampling):
    """Outcome 0 is a failure and 1 a success, as for a Bernoulli variable."""

    def outcome_counts(self) -> NDArray | None:
        if (trials := self.total) is None:
            return None
        return np.stack(np.broadcast_arrays(trials - self.value, self.value), axis=-1)

    def outcome_probabilities(self) -> Variable:
        return pt.stack([1 - self.parameters.p, self.parameters.p])

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        return counts[:, 1].reshape(-1, *self.value.shape) if self.is_one_sample else None

    def sample_space(self) -> SampleSpace:
        counts = self.outcome_counts()
        if counts is not None and counts.size > 2 and np.all(counts.sum(axis=-1) == 1):
            return Likelihood.sample_space(self)  # single trials, which a Bernoulli variable could describe
        return super().sample_space()

    def conjugate(self) -> Conjugate | None:
        if (counts := self.outcome_counts()) is None or np.any(counts < 0):
            return None
        update = beta_posterior(self.model, self.parameters.p, counts[..., 1], counts[..., 0])
        return combine([update], log_multinomial_coefficient(counts))


class MultinomialLikelihood(OutcomeCounts, ClosedForms, Resampling):
    def outcome_counts(self) -> NDArray | None:
        return None if self.total is None else self.value

    def outcome_probabilities(self) -> Variable:
        return self.parameters.p

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        return counts.reshape(-1, *self.value.shape) if self.is_one_sample else None

    def conjugate(self) -> Conjugate | None:
        counts = self.outcome_counts()
        if counts is None or np.any(counts < 0) or np.any(counts.sum(axis=-1) != self.total):
            return None
        update = dirichlet_posterior(self.model, self.parameters.p, counts)
        return combine([update], log_multinomial_coefficient(counts))


class DirichletMultinomialLikelihood(Likelihood):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        return MultinomialLikelihood(self.model, self.rv).sample_space()


class BetaBinomialLikelihood(Likelihood):
    unit = "row"

    def sample_space(self) -> SampleSpace:
        return BinomialLikelihood(self.model, self.rv).sample_space()


class BernoulliLikelihood(ClosedForms):
    parameter_names = ("p",)

    def conjugate(self) -> Conjugate | None:
        if not np.isin(self.value, (0, 1)).all():
            return None
        return beta_posterior(self.model, self.parameters.p, self.value, 1 - self.value)


class CategoricalLikelihood(ClosedForms):
    parameter_names = ("p",)

    def conjugate(self) -> Conjugate | None:
        rv = self.free(self.parameters.p)
        if rv is None or rv.ndim != 1 or not np.isin(self.value, np.arange(shape_of(rv)[0])).all():
            return None
        return dirichlet_posterior(self.model, rv, np.bincount(self.value.ravel(), minlength=shape_of(rv)[0]))


class PoissonLikelihood(ClosedForms):
    parameter_names = ("mu",)

    def conjugate(self) -> Conjugate | None:
        rate, exposure = unwrap(self.parameters.mu), np.ones(())
        if rate.owner_op == pt.mul and len(rate.owner.inputs) == 2:  # a rate times a known exposure
            for first, second in (rate.owner.inputs, rate.owner.inputs[::-1]):
                if (known := self.constant(second)) is not None:
                    rate, exposure = first, known
        counts, exposure = np.broadcast_arrays(self.value, exposure)
        if np.any(counts < 0) or np.any(exposure < 0):
            return None
        update = gamma_posterior(self.model, rate, counts, exposure)
        return combine([update], (xlogy(counts, exposure) - gammaln(counts + 1.0)).sum())


class ExponentialLikelihood(ClosedForms):
    parameter_names = ("scale",)

    def conjugate(self) -> Conjugate | None:
        scale = unwrap(self.parameters.scale)
        if scale.owner_op != pt.reciprocal or np.any(self.value < 0):
            return None
        return gamma_posterior(self.model, scale.owner.inputs[0], np.ones(self.value.shape), self.value)


class NormalLikelihood(ClosedForms):
    parameter_names = ("mu", "sigma")

    def conjugate(self) -> Conjugate | None:
        found = fixed_prior(self.model, self.parameters.mu, pm.Normal)
        sd = self.constant(self.parameters.sigma)
        if found is None or sd is None or np.any(sd <= 0):
            return None
        name, (prior_mean, prior_sd) = found
        shape = shape_of(self.model[name])
        values, weights = np.broadcast_arrays(self.value, sd.astype(float) ** -2)
        prior_weight = np.broadcast_to(prior_sd.astype(float) ** -2, shape)
        precision = prior_weight + sum_to_shape(weights, shape)
        mean = (prior_weight * prior_mean + sum_to_shape(weights * values, shape)) / precision
        # At any one value, here the posterior mean, evidence = likelihood * prior / posterior.
        log_likelihood = (np.log(weights / (2 * np.pi)) - weights * (values - mean) ** 2).sum() / 2
        log_ratio = (np.log(prior_weight / precision) - prior_weight * (mean - prior_mean) ** 2).sum() / 2
        return Conjugate(
            (name,),
            float(log_likelihood + log_ratio),
            lambda rng, count: {name: rng.normal(mean, precision**-0.5, (count, *shape))},
        )


class MultivariateNormalLikelihood(Likelihood):
    """Of several vectors, each is a unit. Of one, as in a Gaussian process, each entry is, given the others."""

    parameter_names = ("mu", "cov")

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        super().__init__(model, rv)
        self.independent = rv.ndim > 1

    def pointwise(self) -> Variable | None:
        """Each entry's normal density given the rest, from the precision matrix (Sundararajan and Keerthi 2001)."""
        if self.independent:
            return None
        root, identity = pt.linalg.cholesky(self.parameters.cov), pt.eye(self.observed.shape[0])
        inverse_root = pt.linalg.solve_triangular(root, identity, lower=True)
        diagonal = (inverse_root**2).sum(axis=0)
        scaled_residuals = (inverse_root @ (self.observed - self.parameters.mu)) @ inverse_root
        return (pt.log(diagonal / (2 * np.pi)) - scaled_residuals**2 / diagonal) / 2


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
    pm.MvNormal.rv_type: MultivariateNormalLikelihood,
    MixtureRV: MixtureLikelihood,
    RandomWalkRV: TimeSeriesLikelihood,
    AutoRegressiveRV: TimeSeriesLikelihood,
    GARCH11RV: TimeSeriesLikelihood,
    EulerMaruyamaRV: TimeSeriesLikelihood,
}
