"""`sample` takes PyMC's keywords, and returns what ArviZ expects."""

import warnings
from pathlib import Path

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
SAVED = Path(__file__).parents[2] / "results/saved/format-1"


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", pm.Data("alpha", 20.0), 20), observed=9)
    return model


@pytest.mark.parametrize(
    "setting", [{"max_treedepth": 1}, {"maxdepth": 1}, {"nuts": {"max_treedepth": 1}}], ids=str
)
def test_trajectories_cut_short_are_reported_by_us_and_by_arviz(line_posterior, setting):
    with pytest.warns(lb.ReliabilityWarning) as caught:
        found = lb.sample(line_posterior[0], 200, **QUIET, **setting)
    assert any("maximum tree depth" in str(warning.message) for warning in caught)
    assert found["sample_stats"]["tree_depth"].max() == 1
    cut = int(found["sample_stats"]["reached_max_treedepth"].sum())
    assert f"{cut} of 800 transitions reached the maximum tree depth" in lb.diagnose(found).problems
    _, report = az.diagnose(found, show_diagnostics=False, return_diagnostics=True)
    assert report["treedepth"]["n_max"] == cut > 400
    found["sample_stats"] = (
        found["sample_stats"].to_dataset().rename(reached_max_treedepth="maxdepth_reached")
    )
    assert any("tree depth" in problem for problem in lb.diagnose(found).problems)


def test_an_energy_that_drifts_slowly_is_reported(line_posterior):
    found = line_posterior[1].copy(deep=True)
    before = set(lb.diagnose(found).problems)
    found["sample_stats"]["energy"].values[2] = np.sin(np.arange(1000) / 10)
    [problem] = set(lb.diagnose(found).problems) - before
    assert f"E-BFMI is {float(az.bfmi(found)['energy'].min()):.2f}" in problem


@pytest.mark.parametrize("adaptation", ["diag", "low_rank"])
@pytest.mark.parametrize("tune", [0, 2])
def test_sampling_runs_with_next_to_no_tuning(line_posterior, tune, adaptation):
    with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
        found = lb.sample(line_posterior[0], 3, tune=tune, adaptation=adaptation, **QUIET)
    assert found["posterior"].sizes["draw"] == 3
    assert "the chains are too short to be checked" in lb.diagnose(found).problems


def test_pymcs_other_spellings_give_the_same_draws(line_posterior):
    model = line_posterior[0]
    plain = lb.sample(model, 300, target_accept=0.9, log_likelihood=False, **QUIET)
    spelled = lb.sample(
        model,
        300,
        chains=None,
        nuts_sampler="nutpie",
        nuts_sampler_kwargs={"target_accept": 0.9},
        idata_kwargs={"log_likelihood": False},
        return_inferencedata=True,
        compute_convergence_checks=False,
        quiet=True,
        **QUIET,
    )
    assert spelled.equals(plain)


@pytest.mark.parametrize(
    "setting",
    [
        {"nuts_sampler": "numpyro"},
        {"init": "advi"},
        {"var_names": ["p"]},
        {"return_inferencedata": False},
        {"discard_tuned_samples": False},
        {"target_acept": 0.9},
        {"target_accept": 95},
        {"max_treedepth": 0},
        {"max_treedepth": 8, "maxdepth": 9},
        {"adaptation": "full"},
        {"initvals": [{"p": 0.5}] * 4},
        {"initvals": {"q": 0.5}},
        {"cores": 0},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_heeded_is_refused_even_where_draws_are_exact(setting):
    with pytest.raises(lb.InputError, match=next(iter(setting))):
        lb.sample(coin(), **setting)


def test_absurd_sizes_are_refused():
    model = coin()
    with model:
        pm.Deterministic("wide", model["p"] * pm.math.ones(10**6))
    comparison = lb.compare({"coin": coin()}, draws=50, **QUIET)
    for call in (
        lambda: lb.sample(model, 10**13),
        lambda: lb.sample(model, tune=10**13),
        lambda: lb.sample(model, chains=10**10),
        lambda: lb.sample(model, 10**6),
        lambda: lb.predict(model, {"p": 0.5}, draws=10**13),
        lambda: lb.predictive_check(model, {"p": 0.5}, draws=10**13),
        lambda: comparison.average(draws=10**13),
        lambda: comparison.predict(draws=10**13),
    ):
        with pytest.raises(lb.InputError, match=r"draws|tune|chains"):
            call()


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


def test_as_many_simulations_as_draws_are_in_the_order_of_the_draws():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1e-9, observed=[0.0])
    found = posterior_tree(model, {"mean": np.arange(20.0)}, (1, 20), "nuts", 0, log_likelihood=False)
    simulated = lb.predict(model, found, draws=20, random_seed=0)["posterior_predictive"]["y"]
    np.testing.assert_allclose(simulated.values.ravel(), np.arange(20), atol=1e-6)


def test_a_likelihood_without_a_simulator_is_refused_by_predict():
    with pm.Model() as model:
        pm.CustomDist(
            "y", pm.Normal("mean"), logp=lambda value, mean: -abs(value - mean), observed=[1.0, 2.0]
        )
    with pytest.raises(lb.ModelError, match="no simulator"):
        lb.predict(model, {"mean": 0.0})


def test_a_survival_curve_knows_which_times_were_censored():
    with pm.Model() as model:
        pm.Censored("t", pm.Exponential.dist(pm.Gamma("rate", 2, 1)), upper=3, observed=[1.0, 2, 3, 3])
    found = posterior_tree(model, {"rate": np.ones(4)}, (1, 4), "nuts", 0, log_likelihood=False)
    curve = az.kaplan_meier(found, var_names="t")["t"].sel(plot_axis="y")
    assert float(curve.min()) == pytest.approx(0.5)


def test_an_angle_near_pi_is_summarised_on_its_circle():
    with pm.Model() as model:
        mean = pm.VonMises("mean", 0, 0.1, shape=2)
        pm.Deterministic("first", mean[0])
        pm.Deterministic("cosine", pm.math.cos(mean))
        pm.VonMises("y", mean, 2.0, observed=[3.0, 0.5])
    draws = np.random.default_rng(0).vonmises([3.1, 0.5], 25, (4000, 2))
    found = posterior_tree(model, {"mean": draws}, (4, 1000), "nuts", 0, log_likelihood=False)
    table = lb.summary(found)
    for row, centre in (("mean[0]", 3.1), ("mean[1]", 0.5), ("first", 3.1)):
        expected = [centre, *(centre + np.array(stats.vonmises.interval(0.95, 25))), 0.202]
        assert table.loc[row, ["mean", "eti95_lb", "eti95_ub", "sd"]].tolist() == pytest.approx(
            expected, abs=0.02
        )
    assert table.loc["mean[0]", "mean"] == pytest.approx(stats.circmean(draws[:, 0]))
    assert table.loc["cosine[0]", "mean"] == pytest.approx(np.cos(draws[:, 0]).mean())
    assert (
        lb.summary(found, "mean", coords={"mean_dim_0": [1]})["mean"].item() == table.loc["mean[1]", "mean"]
    )
    assert lb.summary(found["posterior"]["first"]).loc["first", "sd"] < 0.25

    # Chains that sit on either side of the cut agree on the circle.
    close = np.pi + np.random.default_rng(1).normal(0, 0.1, (4000, 2))
    close[:, 0] = np.where(np.arange(4000) < 2000, close[:, 0], close[:, 0] - 2 * np.pi)
    tree = posterior_tree(model, {"mean": close}, (4, 1000), "nuts", 0, log_likelihood=False)
    assert lb.diagnose(tree).problems == ()


def test_results_of_the_first_format_are_summarised_diagnosed_and_reported(tmp_path):
    posterior, comparison = lb.load(SAVED / "posterior.nc"), lb.load(SAVED / "Comparison.nc")
    table = lb.summary(posterior)
    first = next(iter(posterior["posterior"].data_vars.values()))
    assert table["mean"].iloc[0] == pytest.approx(first.mean(("chain", "draw")).values.flat[0])
    assert lb.diagnose(posterior).divergences == 0
    assert comparison.best in comparison.report(tmp_path / "old.md").read_text("utf-8")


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
def test_discrete_parameters_take_the_same_settings_and_have_the_same_groups():
    with pm.Model() as model:
        size = pm.DiscreteUniform("size", 10, 30)
        pm.Binomial("caught", size, pm.Beta("p", 2, 2), observed=pm.Data("counts", [8, 9, 7]))
    with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
        found = lb.sample(model, 100, tune=0, maxdepth=1, target_accept=0.9, **QUIET)
    assert found["sample_stats"]["tree_depth"].max() == 1
    np.testing.assert_allclose(found["log_prior"]["size"], -np.log(21))
    with pytest.raises(lb.ModelError, match="initvals"):
        lb.sample(model, initvals={"size": 5}, **QUIET)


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
