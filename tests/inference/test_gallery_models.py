"""Ordinary hand-written models on which a route could give a wrong number without saying so."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats
from scipy.special import betaln

import likebayes_pm as lb
from likebayes_pm.inference.model.data_signature import alignment_offsets, data_signature

ROWS = np.array([[9, 4, 2], [6, 6, 3], [11, 1, 3], [7, 5, 3]])
QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


def offsets(**models):
    return alignment_offsets({name: data_signature(model) for name, model in models.items()})


def as_posterior(**draws):
    arrays = {
        name: (("chain", "draw", f"{name}_dim_0")[: x.ndim + 1], x.reshape(2, -1, *x.shape[1:]))
        for name, x in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def multinomial_rows():
    with pm.Model() as model:
        pm.Multinomial("y", 15, pm.Dirichlet("p", np.ones(3)), observed=ROWS)
    return model


def test_a_mixture_of_multinomials_is_on_the_scale_of_one_multinomial():
    with pm.Model() as mixture:
        components = pm.Multinomial.dist(15, pm.Dirichlet("p", np.ones((2, 3))))
        pm.Mixture("y", [0.5, 0.5], components, observed=ROWS)
    assert offsets(one=multinomial_rows(), mixture=mixture) == {"one": 0, "mixture": 0}


def test_rows_with_fixed_totals_are_not_compared_with_free_counts():
    with pm.Model() as free:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=3), observed=ROWS)
    with pytest.raises(lb.ModelError, match="not models of the same data"):
        offsets(rows=multinomial_rows(), free=free)


def test_an_ab_test_has_one_evidence_however_its_arms_are_written():
    def rows(successes):
        with pm.Model() as model:
            pm.Binomial("y", [200, 210], pm.Beta("p", 2, 8, shape=2), observed=successes)
        return model

    with pm.Model() as apart:
        pm.Binomial("a", 200, pm.Beta("p", 2, 8), observed=20)
        pm.Binomial("b", 210, pm.Beta("q", 2, 8), observed=38)
    with pm.Model() as pooled:
        pm.Binomial("y", 410, pm.Beta("p", 2, 8), observed=58)
    models = {"rows": rows([20, 38]), "apart": apart, "pooled": pooled}
    logs = {name: lb.evidence(models[name]).log + offset for name, offset in offsets(**models).items()}
    two = betaln(22, 188) + betaln(40, 180) - 2 * betaln(2, 8)
    assert logs == pytest.approx({"rows": two, "apart": two, "pooled": betaln(60, 360) - betaln(2, 8)})
    with pytest.raises(lb.ModelError, match="observations differ"):
        offsets(first=rows([20, 38]), second=rows([30, 28]))


def test_loo_flags_the_sites_whose_sightings_fix_their_state():
    seen, rng = np.array([0, 2, 0, 1, 3, 0]), np.random.default_rng(0)
    with pm.Model() as model:
        occupied = pm.Bernoulli("occupied", 0.6, shape=6)
        pm.Binomial("seen", 4, 0.3 * occupied, observed=seen)
    chance = np.where(seen > 0, 1, 0.6 * 0.7**4 / (0.6 * 0.7**4 + 0.4))
    with pytest.warns(lb.ReliabilityWarning, match="LOO is too high"):
        result = lb.loo(model, as_posterior(occupied=rng.binomial(1, chance, (1000, 6))))
    assert result.warning
    np.testing.assert_array_equal(np.isinf(result.pareto_k), seen > 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
@pytest.mark.parametrize(("values", "flagged"), [([1, 2, 2.5, 4], [3]), ([1, 2, 4, 4], [])])
def test_loo_flags_the_value_that_alone_sets_a_bound(values, flagged):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=values)
    top = stats.pareto(6, scale=4).rvs(2000, random_state=0)
    assert list(np.flatnonzero(np.isinf(lb.loo(model, as_posterior(top=top)).pareto_k))) == flagged


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
def test_the_evidence_of_a_uniform_with_unknown_bounds():
    y = np.random.default_rng(7).uniform(1, 4, 12)
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("a", 0, 2), pm.Normal("b", 5, 2), observed=y)

    def joint(b, a):
        return np.exp(-(a**2 + (b - 5) ** 2) / 8) / (8 * np.pi) * (b - a) ** -12

    truth = np.log(integrate.dblquad(joint, -8, y.min(), y.max(), 12, epsabs=0, epsrel=1e-6)[0])
    result = lb.evidence(model, random_seed=1, cores=1)
    assert result.reliable
    assert result.log == pytest.approx(truth, abs=4 * result.se)


@pytest.mark.slow
def test_a_potential_in_the_likelihood_is_not_silently_left_out_of_simulations():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Exponential("died", rate, observed=np.linspace(0.1, 1, 20))
        pm.Potential("alive", -rate * np.ones(60))
    analysis = lb.analyse(lb.declare(model, likelihood="alive"), **QUIET)
    assert analysis.check is None
    assert not any("predictive" in problem for problem in analysis.problems)
    with pytest.warns(lb.ReliabilityWarning, match="leave out 'alive'"):
        lb.predict(model, analysis.posterior, draws=5)


@pytest.mark.slow
def test_chains_that_agree_on_one_side_of_a_cut_circle_are_flagged():
    spread = np.linspace(-0.8, 0.8, 20)
    with pm.Model() as model:
        seen = pm.Data("seen", np.angle(np.exp(1j * (np.pi + spread))))
        pm.VonMises("y", pm.Uniform("direction", -np.pi, np.pi), 4, observed=seen)
    with pytest.warns(lb.ReliabilityWarning, match="'direction' reaches the end of its range"):
        posterior = lb.sample(model, initvals={"direction": 3.0}, **QUIET)
    assert any("end of its range" in problem for problem in lb.diagnose(posterior).problems)
    pm.set_data({"seen": 2 + spread}, model=model)
    assert not lb.diagnose(lb.sample(model, initvals={"direction": 3.0}, **QUIET)).problems


@pytest.mark.slow
@pytest.mark.parametrize("start", [[2.0, 20.0, 60.0], [60.0, 2.0, 20.0], [20.0, 2.0, 60.0]])
def test_a_mixtures_ml_estimates_have_the_posteriors_labelling(start):
    y = np.random.default_rng(0).poisson(np.repeat([2, 20, 60], [20, 30, 50]))
    with pm.Model() as model:
        components = pm.Poisson.dist(pm.Gamma("rate", 2, 0.1, shape=3))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(3)), components, observed=y)
    table = lb.analyse(model, initvals={"rate": np.array(start)}, draws=300, **QUIET).summary()
    assert (abs(table["ml"] - table["mean"]) < table["sd"]).all()


@pytest.mark.slow
def test_chains_start_within_reach_under_a_log_link_with_raw_covariates():
    rng = np.random.default_rng(9)
    age, smokes, years = rng.uniform(30, 80, 50), rng.integers(0, 2, 50), rng.uniform(1e3, 5e4, 50)
    design = np.column_stack([np.ones(50), age, smokes, smokes * age])
    deaths = rng.poisson(years * np.exp(design @ [-11, 0.05, 1.5, -0.015]))
    with pm.Model() as model:
        b = pm.Normal("b", 0, [20, 1, 5, 1], shape=4)
        pm.Poisson("deaths", years * pm.math.exp(design @ b), observed=deaths)
    for seed in range(4):
        assert lb.diagnose(lb.sample(model, 600, **QUIET | {"random_seed": seed})).max_r_hat < 1.05
