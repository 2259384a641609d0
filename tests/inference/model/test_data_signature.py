"""Rivals must agree on which values have a probability and which a density, or the unit picks the winner."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import likebayes_pm as lb
from likebayes_pm.core.protocols import Measure
from likebayes_pm.inference.model.data_signature import alignment_offsets, data_signature, measures

ROWS = np.array([[9, 4, 2], [6, 6, 3], [11, 1, 3], [7, 5, 3]])
Y = np.array([0.0, 0.5, 0.0, 1.0, 3.0])


def hurdle_by_hand(value, p):
    return pt.switch(pt.gt(value, 0), pt.log(p) - value, pt.log1p(-p))


def with_atom(p, rest, **data):
    return pm.Mixture("y", [1 - p, p], [pm.DiracDelta.dist(0.0), rest], **data)


WITH_MASS_AT_ZERO = {
    "hurdle": lambda p, **y: pm.HurdleGamma("y", psi=p, alpha=2, beta=1, **y),
    "lognormal hurdle": lambda p, **y: pm.HurdleLogNormal("y", psi=p, mu=0, sigma=1, **y),
    "tobit": lambda p, **y: pm.Censored("y", pm.Normal.dist(p), lower=0, upper=None, **y),
    "mixture": lambda p, **y: with_atom(p, pm.LogNormal.dist(), **y),
    "clipped": lambda p, **y: pm.CustomDist(
        "y", p, dist=lambda mu, size: pt.clip(pm.Normal.dist(mu, size=size), 0, np.inf), **y
    ),
    "formula": lambda p, **y: pm.CustomDist("y", p, logp=hurdle_by_hand, **y),
}
WITH_DENSITY = {
    "exponential": lambda p, **y: pm.Exponential("y", p, **y),
    "truncated": lambda p, **y: pm.Truncated("y", pm.Logistic.dist(p), lower=0, **y),
    "never censored": lambda p, **y: pm.Censored("y", pm.Normal.dist(p), lower=-1, upper=10, **y),
    "normal mixture": lambda p, **y: pm.NormalMixture("y", [p, 1 - p], [0, 1], 1, **y),
    "formula": lambda p, **y: pm.CustomDist(
        "y", p, logp=lambda v, p: pm.logp(pm.Exponential.dist(p), v), **y
    ),
    "shifted": lambda p, **y: pm.CustomDist("y", p, dist=lambda p, size: p + pm.Normal.dist(size=size), **y),
}


def build(observe, data=Y):
    with pm.Model() as model:
        observe(pm.Beta("p", 1, 1), observed=data)
    return model


def offsets(*models):
    return list(alignment_offsets({str(i): data_signature(m) for i, m in enumerate(models)}).values())


@pytest.mark.parametrize("name", WITH_MASS_AT_ZERO)
def test_a_mass_at_zero_is_compared_with_another_and_never_with_a_density(name):
    model = build(WITH_MASS_AT_ZERO[name])
    assert np.array_equal(measures(model, model["y"], Y) == Measure.MASS, Y == 0)
    assert offsets(model, build(WITH_MASS_AT_ZERO["hurdle"])) == [0, 0]
    with pytest.raises(lb.ModelError, match="depend on the unit"):
        lb.compare({"mass": model, "density": build(WITH_DENSITY["exponential"])})


@pytest.mark.parametrize("name", WITH_DENSITY)
def test_densities_are_compared_however_they_are_written(name):
    assert offsets(build(WITH_DENSITY[name]), build(WITH_DENSITY["exponential"])) == [0, 0]


def test_a_hurdle_without_zeros_in_the_data_is_a_density():
    assert offsets(build(WITH_MASS_AT_ZERO["hurdle"], Y + 1), build(WITH_DENSITY["exponential"], Y + 1)) == [
        0,
        0,
    ]


def test_the_same_values_must_be_censored_and_not_only_as_many():
    def censored(upper):
        return build(lambda p, **y: pm.Censored("y", pm.Exponential.dist(p), upper=upper, **y))

    last, other = np.where(Y == 3, Y, np.inf), np.where(Y == 1, Y, np.inf)
    with pm.Model() as split:
        pm.Normal("seen", pm.Normal("mean"), observed=Y[:-1])
        pm.Censored("cut", pm.Normal.dist(), upper=3, observed=Y[-1:])
    assert offsets(censored(last), censored(3), split) == [0, 0, 0]
    with pytest.raises(lb.ModelError, match="depend on the unit"):
        offsets(censored(last), censored(other))


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
def test_a_hurdle_is_recognised_with_missing_values():
    gaps = np.append(Y, np.nan)
    assert offsets(build(WITH_MASS_AT_ZERO["hurdle"], gaps), build(WITH_MASS_AT_ZERO["tobit"])) == [0, 0]


def test_a_rounded_normal_is_discrete():
    def rounded(p, **y):
        return pm.CustomDist("y", p, dist=lambda mu, size: pt.round(pm.Normal.dist(mu, size=size)), **y)

    counts = Y.round()
    assert offsets(build(rounded, counts), build(lambda p, **y: pm.Poisson("y", p, **y), counts)) == [0, 0]
    with pytest.raises(lb.ModelError, match="discrete data"):
        offsets(build(rounded, counts), build(WITH_DENSITY["exponential"], counts))


def test_a_mixture_that_adds_a_probability_to_a_density_is_refused():
    muddled = build(lambda p, **y: with_atom(p, pm.Normal.dist(), **y))
    with pytest.raises(lb.ModelError, match="at 2 values its mixture adds a probability to a density"):
        offsets(muddled, build(WITH_MASS_AT_ZERO["tobit"]))


def test_a_density_on_the_simplex_is_not_one_on_the_whole_space():
    rows = np.array([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]])
    dirichlet = build(lambda p, **y: pm.Dirichlet("y", p * np.ones(3), **y), rows)
    with pytest.raises(lb.ModelError, match="the sum of each row"):
        offsets(dirichlet, build(lambda p, **y: pm.Normal("y", p, **y), rows))


@pytest.mark.slow
def test_a_hurdle_against_a_tobit_has_one_bayes_factor_in_any_unit():
    rng = np.random.default_rng(0)
    weights = np.where(rng.random(40) < 0.3, 0, rng.gamma(2, 1, 40))

    def log_factor(unit):
        with pm.Model() as hurdle:
            scale = pm.HalfNormal("scale", 2 * unit)
            pm.HurdleGamma("y", psi=pm.Beta("p", 1, 1), alpha=2, beta=1 / scale, observed=weights * unit)
        with pm.Model() as tobit:
            latent = pm.Normal.dist(pm.Normal("mean", 0, 2 * unit), pm.HalfNormal("sd", 2 * unit))
            pm.Censored("y", latent, lower=0, upper=None, observed=weights * unit)
        found = lb.compare({"hurdle": hurdle, "tobit": tobit}, random_seed=1, cores=1, progressbar=False)
        return found.log_bayes_factor("hurdle", "tobit")[0]

    assert log_factor(1000.0) == pytest.approx(log_factor(1.0), abs=1e-3)  # both by quadrature


def model_offsets(**models):
    return alignment_offsets({name: data_signature(model) for name, model in models.items()})


def multinomial_rows():
    with pm.Model() as model:
        pm.Multinomial("y", 15, pm.Dirichlet("p", np.ones(3)), observed=ROWS)
    return model


@pytest.mark.filterwarnings("error")
def test_censoring_changes_the_sample_space_and_zero_inflation_does_not():
    def signature(observe):
        with pm.Model() as model:
            observe(pm.Beta("p", 1, 1))
        return data_signature(model)

    times, counts = [0.5, 1, 3, 3], [0, 0, 3, 4]
    plain = signature(lambda p: pm.Exponential("y", p, observed=times))
    censored = signature(lambda p: pm.Censored("y", pm.Exponential.dist(p), upper=3, observed=times))
    with pytest.raises(lb.ModelError, match="censoring"):
        alignment_offsets({"plain": plain, "censored": censored})
    binomial = signature(lambda p: pm.Binomial("y", 10, p, observed=counts))
    inflated = signature(lambda p: pm.ZeroInflatedBinomial("y", psi=0.7, n=10, p=p, observed=counts))
    assert alignment_offsets({"binomial": binomial, "inflated": inflated}) == {"binomial": 0, "inflated": 0}


def test_a_mixture_of_multinomials_is_on_the_scale_of_one_multinomial():
    with pm.Model() as mixture:
        components = pm.Multinomial.dist(15, pm.Dirichlet("p", np.ones((2, 3))))
        pm.Mixture("y", [0.5, 0.5], components, observed=ROWS)
    assert model_offsets(one=multinomial_rows(), mixture=mixture) == {"one": 0, "mixture": 0}


def test_rows_with_fixed_totals_are_not_compared_with_free_counts():
    with pm.Model() as free:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=3), observed=ROWS)
    with pytest.raises(lb.ModelError, match="not models of the same data"):
        model_offsets(rows=multinomial_rows(), free=free)
