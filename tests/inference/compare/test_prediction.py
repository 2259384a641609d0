"""Scoring and predicting new data, and predictive checks."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree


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


@pytest.mark.filterwarnings("error")
def test_new_data_of_another_size_is_scored_and_predicted(line_posterior):
    model, posterior = line_posterior
    x, y = np.array([0.0, 1, 10]), np.array([1.0, 1.2, 6])
    draws = {name: v.values.reshape(-1, 1) for name, v in posterior["posterior"].items()}
    densities = stats.norm.pdf(y, draws["intercept"] + draws["slope"] * x, draws["sd"])
    result = lb.score(model, posterior, y, x=x)
    assert result.log_density == pytest.approx(np.log(densities.prod(axis=1).mean()))
    assert (result.n_units, result.elpd) == (3, pytest.approx(np.log(densities.mean(axis=0)).sum()))
    predicted = lb.predict(model, posterior, y, x=x, random_seed=1)["posterior_predictive"]["response"]
    expected = (draws["intercept"] + draws["slope"] * x).mean(axis=0)
    np.testing.assert_allclose(predicted.mean(("chain", "draw")), expected, atol=0.15)
    assert len(model.coords["row"]) == len(model["x"].get_value()) == 30


@pytest.mark.filterwarnings("error")
def test_refused_data_leaves_the_model_as_it_was(line, points, genotypes):
    model = line(*points)
    with pytest.raises(lb.InputError, match="Give x too"):
        lb.set_data(model, [1.0, 2.0])
    np.testing.assert_array_equal(model["y"].get_value(), points[1])
    with pytest.raises(lb.InputError, match=r"counts\[1\] is 1.5"):
        lb.set_data(genotypes([1, 2, 1]), [1, 1.5, 2])


@pytest.mark.filterwarnings("error")
def test_a_predictive_check_sees_an_outlier(line, points):
    model = line(points[0], np.append(points[1][:-1], 30))
    table = lb.predictive_check(model, lb.fit_ml(model), random_seed=1).table
    assert table.loc[("response", "maximum"), "p_value"] < 0.02
    assert 0.2 < table.loc[("response", "mean"), "p_value"] < 0.8
