"""Decoding, forecasts and figures, at given values and under a posterior."""

import numpy as np
import pytest
import xarray as xr
from scipy import linalg

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")

COUNTS = [1, 4, 5, 9, 4]
MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])
CHAIN = {"emission": "poisson", "initial": [0.5, 0.5], "transition": MOVES}
RATES = np.array([[2.0, 5], [4, 9], [4.5, 9]])


@pytest.fixture(scope="module")
def model():
    return lb.hidden_markov(COUNTS, **CHAIN)


@pytest.fixture(scope="module")
def posterior():
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"rate": (("chain", "draw", "state"), RATES[None])})}
    )


@pytest.mark.parametrize("question", [lb.state_probabilities, lb.filtered_probabilities])
def test_a_posterior_averages_its_draws(model, posterior, question):
    each = [question(model, {"rate": rate}).values for rate in RATES]
    np.testing.assert_allclose(question(model, posterior), np.mean(each, axis=0))


def test_filtering_ignores_the_future(model):
    shorter = lb.hidden_markov(COUNTS[:3], **CHAIN, rate=RATES[0])
    np.testing.assert_allclose(
        lb.filtered_probabilities(model, {"rate": RATES[0]})[2], lb.state_probabilities(shorter)[2]
    )


def test_viterbi_under_a_posterior_reports_its_support(model, posterior):
    path, each = lb.viterbi(model, posterior), np.array([lb.viterbi(model, {"rate": rate}) for rate in RATES])
    np.testing.assert_allclose(path["support"], (each == path.values).mean(axis=0))
    assert path["support"].min() < 1


def test_sampled_paths_have_the_smoothed_frequencies(model, posterior):
    paths = lb.sample_paths(model, posterior, draws=3000, random_seed=1)
    assert paths.dims == ("draw", "step")
    np.testing.assert_allclose(paths.mean("draw"), lb.state_probabilities(model, posterior)[:, 1], atol=0.03)
    assert paths.equals(lb.sample_paths(model, posterior, draws=3000, random_seed=1))


def test_a_forecast_runs_the_chain_on(model, posterior):
    found = lb.forecast(model, posterior, 3, draws=30_000, random_seed=1)
    last = [lb.state_probabilities(model, {"rate": rate}).values[-1] for rate in RATES]
    states = np.array([[now @ np.linalg.matrix_power(MOVES, h) for h in (1, 2, 3)] for now in last])
    np.testing.assert_allclose(found["state_probability"], states.mean(axis=0))
    np.testing.assert_allclose(found["mean"], np.einsum("dhk,dk->h", states, RATES) / 3, atol=0.08)
    inside = (found["observations"] >= found["lower"]) & (found["observations"] <= found["upper"])
    assert inside.mean() >= 0.95


def test_a_forecast_takes_future_positions_and_exposures_for_one_sequence():
    data = {"a": COUNTS, "b": [0, 1]}
    fixed = {"emission": "poisson", "initial": [0.5, 0.5], "rate": [2, 8], "switch_rates": [0.1, 0.3]}
    model = lb.hidden_markov(data, positions=[[0, 1, 2, 3, 4], [0, 9]], exposure=1, **fixed)
    found = lb.forecast(model, None, 2, sequence="a", positions=[6, 7], exposure=[1, 10], random_seed=1)
    rates, now = np.array([[-0.1, 0.1], [0.3, -0.3]]), lb.state_probabilities(model).values[4]
    states = np.array([now @ linalg.expm(rates * gap) for gap in (2, 3)])
    np.testing.assert_allclose(found["state_probability"], states)
    np.testing.assert_allclose(found["mean"], states @ [2, 8] * [1, 10], rtol=0.04)
    with pytest.raises(lb.InputError, match="sequence="):
        lb.forecast(model)
    with pytest.raises(lb.InputError, match="needs 'exposure', 'positions'"):
        lb.forecast(model, sequence="b")
    with pytest.raises(lb.InputError, match="cannot fall"):
        lb.forecast(model, sequence="b", positions=[8], exposure=1)


def test_a_forecast_of_symbols():
    model = lb.hidden_markov("HHD", **CHAIN | {"emission": "categorical", "symbol_probs": np.eye(2)})
    found = lb.forecast(model, random_seed=1)
    assert found["symbol_probability"].sel(horizon=1, symbol="D") == pytest.approx(0.9, abs=0.02)
    assert set(found["observations"].values.ravel()) == {"D", "H"}


@pytest.mark.parametrize("steps", [5, 4000])
def test_the_figure_shows_the_series_and_keeps_labels_as_text(tmp_path, steps):
    counts = np.resize(COUNTS, steps)
    figure = lb.plot_states(lb.hidden_markov(counts, ["$\\bad$", "b"], **CHAIN, rate=[2, 8]))
    figure.savefig(tmp_path / "states.png")
    assert figure.axes[0].lines[0].get_ydata().mean() == pytest.approx(counts.mean(), rel=0.01)
    assert figure.legends[0].get_texts()[0].get_text() == "state $\\bad$: rate 2"
