"""The search for the highest maximum, where states are rare or the data have outliers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

WAITS = pd.read_csv(lb.example_data("faithful.csv"))["waiting"].to_numpy(float)


def path_with(length, segments):
    path = np.full(length, 2)
    for start, size, state in segments:
        path[start : start + size] = state
    return path


def first_start(model, seed=0):
    return likelihoods(model)[0].starts(np.random.default_rng(seed), None)[0]


@pytest.mark.slow
def test_five_copy_numbers_are_all_found():
    rng = np.random.default_rng(4)
    segments = [
        (2000, 300, 1),
        (7000, 40, 3),
        (9000, 15, 0),
        (14000, 800, 3),
        (19000, 25, 1),
        (23000, 100, 4),
    ]
    copies, gc = path_with(30_000, [*segments, (27000, 10, 1)]), rng.lognormal(0, 0.15, 30_000)
    depth = rng.negative_binomial(60, 60 / (60 + np.maximum(copies, 0.05) * 50 * gc))
    fit = lb.fit_ml(lb.hidden_markov(np.split(depth, 3), 5, emission="negative_binomial", exposure=gc))
    assert fit.log_likelihood > -126_545.9  # that of the true values
    np.testing.assert_allclose(fit.estimates["mean"], [2.5, 50, 100, 150, 200], rtol=0.02, atol=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_state_between_two_common_ones_is_found_in_a_long_series(seed):
    rng = np.random.default_rng(seed)
    path = np.repeat(2 * rng.integers(2, size=2000), 100)
    path[123_456:123_516] = 1
    start = first_start(lb.hidden_markov(rng.normal(path, 0.25), 3, emission="normal"), seed)
    np.testing.assert_allclose(start["mean"], [0, 1, 2], atol=0.13)  # four standard errors of 60 values


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_four_rare_states_are_found_in_a_long_series(seed):
    path = path_with(300_000, [(21_300, 30, 1), (69_900, 40, 3), (90_300, 15, 0), (231_000, 100, 4)])
    model = lb.hidden_markov(np.random.default_rng(seed).normal(path, 0.4), 5, emission="normal")
    np.testing.assert_allclose(first_start(model, seed)["mean"], range(5), atol=0.4)


@pytest.mark.parametrize("seed", range(3))
def test_an_outlier_leaves_the_best_regular_maximum(seed):
    fit = lb.fit_ml(lb.hidden_markov(np.insert(WAITS, 100, 150), 3, emission="normal"), random_seed=seed)
    assert fit.converged
    assert fit.log_likelihood > -1041.33  # the next regular maximum is at -1042.5
    assert fit.estimates["sd"].min() > 1


@pytest.mark.parametrize(
    ("values", "place"), [(np.insert(WAITS, 100, -999), "-999 at step 100"), (np.ones(20), "at 19 more")]
)
def test_without_a_regular_maximum_the_observation_is_named(values, place):
    with pytest.raises(lb.ModelError, match=place):
        lb.fit_ml(lb.hidden_markov(values, 2, emission="normal"))


@pytest.mark.parametrize(("offset", "unit"), [(1e11, 1), (0, 1e-12), (0, 1e12)])
def test_offsets_and_units_change_nothing(offset, unit):
    plain, moved = (
        lb.fit_ml(lb.hidden_markov(y, 2, emission="normal")) for y in (WAITS, WAITS * unit + offset)
    )
    assert moved.log_likelihood + len(WAITS) * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-6)
    assert moved.n_parameters == plain.n_parameters
    np.testing.assert_allclose((moved.estimates["mean"] - offset) / unit, plain.estimates["mean"], atol=1e-3)
    np.testing.assert_allclose(moved.std_errors["mean"] / unit, plain.std_errors["mean"], rtol=0.01)


@pytest.mark.parametrize(
    "parent",
    [
        lambda: pm.Truncated("scale", pm.Gamma.dist(2, 1), upper=9),
        lambda: pm.Mixture("scale", [0.5, 0.5], pm.Gamma.dist([2, 3], 1)),
        lambda: pm.CustomDist("scale", dist=lambda size: pm.math.exp(pm.Normal.dist(size=size))),
    ],
)
def test_starts_follow_priors_under_any_parent(parent):
    with pm.Model() as model:
        lb.hidden_markov([1, 2, 1, 20, 22, 19] * 3, emission="poisson", rate=pm.Gamma.dist([30, 2], parent()))
    assert first_start(model)["rate"].argmax() == 0


def test_a_users_own_emission_starts_at_the_rare_states():
    path = path_with(3000, [(200, 100, 1), (700, 40, 3), (900, 15, 0), (2300, 30, 4)])
    values = path + 0.2 * np.random.default_rng(0).standard_t(3, len(path))
    priors = {"mu": pm.Normal.dist(2, 2), "sigma": pm.HalfNormal.dist(0.5)}
    start = first_start(lb.hidden_markov(values, 5, emission=pm.StudentT, nu=3, **priors))
    np.testing.assert_allclose(start["mu"], range(5), atol=0.3)


@pytest.mark.slow
def test_a_depth_per_copy_is_not_mistaken_for_that_of_two_copies():
    copies = np.full(900, 2)
    copies[100:160], copies[500:540] = 1, 3
    depth = np.random.default_rng(0).poisson(50 * copies)
    with pm.Model() as model:
        per_copy = pm.LogNormal("per_copy", np.log(60), 1)  # its mean is the depth of two copies
        lb.hidden_markov(depth, 3, emission="poisson", rate=per_copy * np.arange(1, 4))
    assert lb.fit_ml(model).point["per_copy"] == pytest.approx(depth.sum() / copies.sum(), rel=1e-3)
