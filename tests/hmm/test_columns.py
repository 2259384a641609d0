"""An emission for each column, and the emissions of a track."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb

MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])
CHAIN = {"initial": np.array([0.4, 0.6]), "transition": MOVES}
TRACK = {"step": pm.Gamma, "angle": pm.VonMises}
MOVEMENT = {
    "step_mu": np.array([0.3, 2.0]),
    "step_sigma": np.array([0.35, 1.1]),
    "angle_mu": np.array([np.pi, 0.0]),
    "angle_kappa": np.array([0.8, 3.0]),
}
MIXED = TRACK | {"dives": "poisson", "habitat": "categorical", "depth m": pm.Weibull}
OTHERS = {
    "step_zero_prob": np.array([0.2, 0.01]),
    "dives_rate": np.array([1.0, 4.0]),
    "habitat_symbol_probs": np.array([[0.9, 0.1], [0.4, 0.6]]),
    "depth_m_alpha": np.array([1.5, 3.0]),
    "depth_m_beta": np.array([2.0, 9.0]),
}


def mixed_table(seed, steps=6):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "step": rng.gamma(1, 1, steps) * (rng.random(steps) < 0.8),
            "angle": rng.uniform(-np.pi, np.pi, steps),
            "dives": rng.poisson(2, steps),
            "habitat": np.resize(["open", "wood"], steps),
            "depth m": rng.gamma(2, 2, steps),
        }
    )
    gaps = rng.random(table.shape) < 0.3
    gaps[:2], gaps[3] = False, True
    return table.mask(gaps).assign(hours=rng.uniform(0.5, 2, steps))


def densities(table):
    """(step, state), from SciPy."""
    at, y = MOVEMENT | OTHERS, {name: table[name].to_numpy()[:, None] for name in table}
    shape, scale = (at["step_mu"] / at["step_sigma"]) ** 2, at["step_sigma"] ** 2 / at["step_mu"]
    moving = (1 - at["step_zero_prob"]) * stats.gamma.pdf(y["step"], shape, scale=scale)
    each = {
        "step": np.where(y["step"] == 0, at["step_zero_prob"], moving),
        "angle": stats.vonmises.pdf(y["angle"], at["angle_kappa"], at["angle_mu"]),
        "dives": stats.poisson.pmf(y["dives"], at["dives_rate"] * y["hours"]),
        "habitat": at["habitat_symbol_probs"].T[(table["habitat"] == "wood").to_numpy(int)],
        "depth m": stats.weibull_min.pdf(y["depth m"], at["depth_m_alpha"], scale=at["depth_m_beta"]),
    }
    return np.prod([np.where(table[[name]].isna(), 1, found) for name, found in each.items()], axis=0)


def mixed_model(table, **changes):
    return lb.hidden_markov(table, emission=MIXED, exposure="hours", **CHAIN | MOVEMENT | OTHERS | changes)


def simulated_track(steps, seed=0):
    rng = np.random.default_rng(seed)
    state = (rng.random(steps) < 0.1).cumsum() % 2
    mu, sigma, direction, kappa = (values[state] for values in MOVEMENT.values())
    table = pd.DataFrame(
        {"step": rng.gamma((mu / sigma) ** 2, sigma**2 / mu), "angle": rng.vonmises(direction, kappa)}
    )
    return table.mask(rng.random(table.shape) < 0.05)


@pytest.mark.parametrize("seed", range(4))
def test_the_likelihood_and_the_path_are_those_of_brute_force(seed):
    table = mixed_table(seed)
    emitted, paths = densities(table), np.array(list(itertools.product(range(2), repeat=len(table))))
    joint = CHAIN["initial"][paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint *= emitted[np.arange(len(table)), paths].prod(axis=1)
    model = mixed_model(table)
    assert lb.log_likelihood(model) == pytest.approx(np.log(joint.sum()), abs=1e-10)
    assert lb.viterbi(model).values.tolist() == paths[joint.argmax()].tolist()
    assert lb.state_probabilities(model).values[:, 1] == pytest.approx(joint @ paths / joint.sum())


def test_new_data_is_read_by_column_name_and_with_the_models_symbols():
    model, other = mixed_model(mixed_table(0)), mixed_table(1, 9)
    lb.set_data(model, other.iloc[:, ::-1])
    assert lb.log_likelihood(model) == pytest.approx(lb.log_likelihood(mixed_model(other)))
    with pytest.raises(lb.InputError, match="radians"):
        lb.set_data(model, other.assign(angle=90))


def test_tracks_may_come_as_one_table_or_several():
    track = simulated_track(30)
    one = lb.hidden_markov(
        track.assign(ID=np.repeat(["a", "b"], 15)), emission=TRACK, by="ID", **CHAIN, **MOVEMENT
    )
    for tracks in ({"a": track[:15], "b": track[15:]}, [track[:15].to_numpy(), track[15:].to_numpy()]):
        model = lb.hidden_markov(tracks, emission=TRACK, **CHAIN, **MOVEMENT)
        assert lb.log_likelihood(model) == pytest.approx(lb.log_likelihood(one))


def test_a_parameter_of_one_column_can_differ_between_sequences():
    tracks, means = [simulated_track(12, seed) for seed in (1, 2)], np.array([[0.2, 1.5], [0.5, 3.0]])
    joint = lb.hidden_markov(
        tracks, emission=TRACK, by_sequence="step_mu", **CHAIN, **MOVEMENT | {"step_mu": means}
    )
    apart = [
        lb.log_likelihood(lb.hidden_markov(track, emission=TRACK, **CHAIN, **MOVEMENT | {"step_mu": mean}))
        for track, mean in zip(tracks, means, strict=True)
    ]
    assert lb.log_likelihood(joint) == pytest.approx(sum(apart))


def test_forecasts_summarise_each_column_in_its_own_way():
    model = mixed_model(mixed_table(0), transition=[[1, 0], [1, 0]])
    found = lb.forecast(model, exposure=2, draws=20_000, random_seed=1).isel(horizon=0)
    assert found["mean"].sel(variable="step") == pytest.approx(0.8 * 0.3, abs=0.01)
    assert found["mean"].sel(variable="dives") == pytest.approx(2, abs=0.05)
    assert abs(found["mean"].sel(variable="angle")) == pytest.approx(np.pi, abs=0.06)
    assert found["habitat_symbol_probability"].values == pytest.approx([0.9, 0.1], abs=0.01)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"angle": 170.0}, {}, "radians"),
        ({"step": -1.0}, {}, "no negative value"),
        ({}, {"mu": 1}, "belongs to no column"),
        ({}, {"exposure": 2}, "No column's emission takes exposure"),
        ({}, {"column": "step"}, "Leave column= out"),
        ({}, {"emission": {"step": pm.Weibull}}, "no default priors"),
        ({}, {"emission": {"step": "poisson"}}, "step"),
        ({}, {"emission": {"length": pm.Gamma}}, "length"),
        ({}, {"emission": {"step": "gamma"}, "step_mean": 1}, "no parameter step_mean"),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.hidden_markov(simulated_track(10).assign(**changes), **{"emission": TRACK} | options)


@pytest.mark.slow
def test_a_fit_finds_a_mean_turn_of_pi_and_keeps_the_states_in_order():
    model = lb.hidden_markov(simulated_track(2000), ["encamped", "travelling"], ordered=True, emission=TRACK)
    fit = lb.fit_ml(model)
    assert fit.converged
    assert "angle_mu" not in fit.at_boundary
    for name, truth in MOVEMENT.items():
        error = fit.estimates[name].values - truth
        error = np.angle(np.exp(1j * error)) if name == "angle_mu" else error
        assert (abs(error) < 4 * fit.std_errors[name].values).all()


@pytest.mark.slow
def test_a_column_with_pymcs_own_density_gives_the_same_maximum():
    track = simulated_track(400)
    own = lb.hidden_markov(
        track,
        emission={"step": pm.Gamma, "angle": pm.VonMises},
        step_alpha=pm.Exponential.dist(0.3),
        step_beta=pm.Exponential.dist(0.3),
    )
    built_in = lb.hidden_markov(track, emission=TRACK)
    assert lb.fit_ml(own).log_likelihood == pytest.approx(lb.fit_ml(built_in).log_likelihood, abs=1e-5)


def test_punctuation_in_a_column_becomes_one_underscore():
    model = lb.hidden_markov({"dives (n)": [1, 5, 2]}, emission={"dives (n)": "poisson"}, dives_n_rate=[1, 4])
    assert model["dives_n_rate"].eval().tolist() == [1, 4]
