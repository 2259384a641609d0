"""A posterior has the groups that ArviZ expects."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree
from tests.calibration.families import FAMILIES

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", pm.Data("alpha", 20.0), 20), observed=9)
    return model


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_the_groups_are_those_of_pymc(line_posterior, points, method):
    model, found = line_posterior
    if method == "smc":
        found = lb.sample(model, 200, method="smc", **QUIET)
    else:
        assert {"lp", "tree_depth", "acceptance_rate", "energy"} <= set(found["sample_stats"].data_vars)
    assert list(found["constant_data"].data_vars) == ["x"]
    assert found["constant_data"]["x"].dims == ("row",)
    assert np.array_equal(found["constant_data"]["x"], points[0])
    draws = found["posterior"]
    np.testing.assert_allclose(found["log_prior"]["sd"], stats.halfnorm.logpdf(draws["sd"], scale=5))
    np.testing.assert_allclose(found["log_prior"]["slope"], stats.norm.logpdf(draws["slope"], scale=10))


def test_power_scaling_of_exact_draws_sees_a_strong_prior():
    found = lb.sample(coin(), **QUIET)
    np.testing.assert_allclose(found["log_prior"]["p"], stats.beta.logpdf(found["posterior"]["p"], 20, 20))
    assert "conflict" in az.psense_summary(found).loc["p", "diagnosis"]


def test_the_prior_of_a_vector_has_one_term_for_each_row():
    with pm.Model(coords={"site": ["x", "y"], "allele": ["A", "B", "C"]}) as model:
        shares = pm.Dirichlet("shares", np.ones(3), dims=("site", "allele"))
        pm.Multinomial("counts", 6, shares, observed=[[1, 2, 3], [3, 2, 1]], dims=("site", "allele"))
    prior = lb.sample(model, 10, **QUIET)["log_prior"]["shares"]
    assert prior.dims == ("chain", "draw", "site")
    np.testing.assert_allclose(prior, np.log(2))


def test_a_survival_curve_knows_which_times_were_censored():
    with pm.Model() as model:
        pm.Censored("t", pm.Exponential.dist(pm.Gamma("rate", 2, 1)), upper=3, observed=[1.0, 2, 3, 3])
    found = posterior_tree(model, {"rate": np.ones(4)}, (1, 4), "nuts", 0, log_likelihood=False)
    curve = az.kaplan_meier(found, var_names="t")["t"].sel(plot_axis="y")
    assert float(curve.min()) == pytest.approx(0.5)


@pytest.mark.slow
def test_a_hidden_chain_has_no_log_prior_and_its_gaps_are_not_counts():
    model = lb.hidden_markov([1, 2, None, 9, 8, 9, 1, 0, 2, 11], states=2, emission="poisson")
    found = lb.sample(model, 200, **QUIET)
    assert "log_likelihood" in found.children
    with pytest.raises((TypeError, AttributeError, ValueError), match=r"log.prior"):
        az.psense_summary(found)
    [seen] = lb.predict(model, found, draws=5)["observed_data"].data_vars.values()
    assert np.isnan(seen.values).tolist() == [i == 2 for i in range(10)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FAMILIES if "unknown tree" not in name])
def test_a_family_stores_a_log_prior_just_where_its_terms_sum_to_the_likelihood(name, tmp_path):
    model = FAMILIES[name]()
    layout = workspace(model).space().layout()
    draws = layout.constrain(layout.centre + np.random.default_rng(0).normal(0, 0.1, (6, layout.size)))
    found = posterior_tree(model, draws, (1, 6), "nuts", 0)
    total = sum(
        terms.values.reshape(6, -1).sum(axis=1) for terms in found["log_likelihood"].data_vars.values()
    )
    adds_up = np.ptp(total - total_log_likelihood(model, draws)) < 1e-6
    assert ("log_prior" in found.children) == adds_up
    assert lb.load(lb.save(found, tmp_path / "posterior.nc")).equals(found)
