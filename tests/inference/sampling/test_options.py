"""`sample` heeds or refuses each of PyMC's keywords."""

import warnings

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", pm.Data("alpha", 20.0), 20), observed=9)
    return model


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
