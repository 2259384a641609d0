"""Posteriors that chains could miss: across the cut of a circle, or far from the first jitter."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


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
