"""hidden_markov as users call it: forms of data, labels, refusals, new data and the known pitfalls."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.likelihoods import likelihoods

pytestmark = pytest.mark.filterwarnings("error")

MOVES = [[0.9, 0.1], [0.2, 0.8]]
FIXED = {"emission": "poisson", "rate": [2, 8], "initial": [0.5, 0.5], "transition": MOVES}
RUNS = [[3], [1, None, 9], [0, 2, 7, 8]]
TABLE = pd.DataFrame({"who": list("abcbcbcc"), "Count": [3, 1, 0, None, 2, 9, 7, 8]})


def value(observations, **arguments):
    [likelihood] = likelihoods(lb.hidden_markov(observations, **FIXED | arguments))
    [chain] = likelihood.chains(None, 1)
    return chain.log_likelihood()


def test_sequences_add_up_and_a_missing_value_emits_with_probability_one():
    parts = [lb.log_likelihood(lb.hidden_markov(run, **FIXED)) for run in RUNS]
    first, last = stats.poisson.pmf([[1], [9]], [2, 8])
    assert parts[0] == pytest.approx(-2.2582, abs=5e-5)
    assert parts[1] == pytest.approx(np.log(0.5 * first @ np.linalg.matrix_power(MOVES, 2) @ last))
    assert lb.log_likelihood(lb.hidden_markov(RUNS, **FIXED)) == pytest.approx(sum(parts))


def test_every_form_of_the_data_gives_the_same_likelihood(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", sep=";", index=False, na_rep="NA")
    masked = np.ma.masked_equal([1, -5, 9], -5)
    for data, options in [
        (dict(zip("abc", RUNS, strict=True)), {}),
        ([np.array([3.0]), masked, pd.Series([0, 2, 7, 8], dtype="Int64")], {}),
        (TABLE, {"by": "who"}),
        (TABLE.to_dict("list"), {"by": "who", "column": "count"}),
        (tmp_path / "a.csv", {"by": "who"}),
    ]:
        assert value(data, **options) == pytest.approx(value(RUNS))
    for data in (
        np.array(RUNS[2])[:, None],
        xr.DataArray(RUNS[2]),
        tuple(RUNS[2]),
        pd.DataFrame({"n": RUNS[2]}),
    ):
        assert value(data) == pytest.approx(value(RUNS[2]))


def test_values_for_each_step_follow_their_rows():
    hours = np.arange(1.0, 9)
    expected = value(RUNS, exposure=[[1], [2, 4, 6], [3, 5, 7, 8]])
    assert expected != pytest.approx(value(RUNS))
    assert value(TABLE.assign(hours=hours), by="who", column="Count", exposure="hours") == pytest.approx(
        expected
    )
    assert value(TABLE, by="who", exposure=hours) == pytest.approx(expected)


def test_labels_reach_the_results():
    series = pd.Series([1, 9, 8], index=[2001, 2002, 2003])
    model = lb.hidden_markov(series, ["low", "high"], **FIXED | {"rate": {"high": 8, "low": 2}})
    assert lb.viterbi(model).to_series().to_dict() == {2001: "low", 2002: "high", 2003: "high"}
    assert lb.state_probabilities(model).sel(step=2002, state="high") > 0.99
    several = lb.viterbi(lb.hidden_markov(TABLE, by="who", **FIXED))
    assert "".join(several["sequence"].values) == "abbbcccc"


def test_viterbi_and_posterior_decoding_differ():
    moves = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    model = lb.hidden_markov([1, 1], 3, emission="poisson", rate=1, initial=[0.4, 0.3, 0.3], transition=moves)
    assert lb.viterbi(model).values.tolist() == [0, 1]
    assert lb.posterior_decoding(model).values.tolist() == [0, 2]
    assert lb.posterior_decoding(model)["probability"].values == pytest.approx([0.4, 0.6])


def test_a_left_to_right_model_is_fitted_and_never_skips_a_state():
    counts = np.random.default_rng(0).poisson(np.repeat([9, 2, 20], 40))
    allowed = ["0->0", "0->1", "1->1", "1->2", "2->2"]
    model = lb.hidden_markov(counts, 3, emission="poisson", initial=[1, 0, 0], allowed=allowed)
    [likelihood] = likelihoods(model)
    start = likelihood.starts(np.random.default_rng(0), None)[0]
    assert start["rate"] == pytest.approx([9, 2, 20], rel=0.15)
    assert lb.state_probabilities(model, start).values[:2, 2].tolist() == [0, 0]
    assert np.bincount(lb.viterbi(model, start)) == pytest.approx([40, 40, 40], abs=1)


@pytest.mark.parametrize(
    ("arguments", "ordered"),
    [
        ({}, "rate"),
        ({"initial": "stationary", "transition": pm.Dirichlet.dist([[9, 1], [1, 9]])}, "rate"),
        ({"covariates": [1, 2, 4]}, "rate"),
        ({"emission": "normal", "mean": 0}, "sd"),
        ({"initial": [1, 0]}, None),
        ({"transition": MOVES}, None),
        ({"rate": pm.Gamma.dist([9, 2], 1)}, None),
        ({"allowed": [(0, 0), (0, 1), (1, 1)]}, None),
        ({"positions": [1, 2, 4], "switch_rates": [1, 2]}, None),
        ({"path": [0, 1, 1]}, None),
    ],
)
def test_states_are_ordered_only_if_nothing_else_tells_them_apart(arguments, ordered):
    model = lb.hidden_markov([1, 5, 2], **{"emission": "poisson"} | arguments)
    assert [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, SortedRV)] == [ordered] * bool(
        ordered
    )


def test_starts_show_every_labelling_that_the_priors_leave_open():
    counts, rng = np.random.default_rng(0).poisson(np.tile([2] * 20 + [30], 9)), np.random.default_rng(0)

    def low_states(**priors):
        [likelihood] = likelihoods(lb.hidden_markov(counts, emission="poisson", **priors))
        return [start["rate"].argmin() for start in likelihood.starts(rng, None)]

    assert low_states(transition=pm.Dirichlet.dist([[1, 1], [1, 50]])) == [1]
    assert low_states(rate=pm.Exponential.dist([0.1, 0.11])) == [1, 0]
    with pm.Model():
        assert low_states(rate=pm.LogNormal.dist(pm.Normal("typical", [3, 1]), 0.3)) == [1]


def test_starts_take_the_labelling_that_the_prior_prefers():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 20, 9, 2], 30))
    [likelihood] = likelihoods(
        lb.hidden_markov(counts, 3, emission="poisson", rate=pm.Gamma.dist([20, 2, 9], 1))
    )
    for start in likelihood.starts(np.random.default_rng(0), 2):
        assert start["rate"] == pytest.approx([20, 2, 9], rel=0.2)


@pytest.mark.parametrize(
    "arguments",
    [
        {"emission": "poisson", "exposure": np.linspace(1, 2, 200)},
        {"emission": "poisson", "initial": "stationary"},
        {"emission": "binomial", "trials": 30},
        {"emission": "normal"},
        {"emission": "normal", "mean": [3, 7]},
        {"emission": "categorical", "allowed": [(0, 0), (0, 1), (1, 0)]},
    ],
)
def test_baum_welch_climbs_to_a_stationary_point(arguments):
    rng = np.random.default_rng(1)
    model = lb.hidden_markov(rng.poisson(np.tile(np.repeat([2, 8], 10), 10)), **arguments)
    [likelihood] = likelihoods(model)
    step, point, trace = likelihood.em_step(), likelihood.starts(rng, 1)[0], []
    for _ in range(100):
        total, point = step(point)
        trace.append(total)
    best = lb.log_likelihood(model, **point)
    assert (np.diff(trace) > -1e-9).all()
    assert best == pytest.approx(step(point)[0], abs=1e-9)
    for name in point.keys() & {"rate", "prob", "mean", "sd"}:
        assert (
            max(lb.log_likelihood(model, **point | {name: point[name] * f}) for f in (0.9999, 1.0001)) < best
        )


def test_em_steps_aside_when_it_would_be_wrong():
    for arguments in ({"rate": pm.Uniform.dist(5, 9)}, {"covariates": [1, 2, 4]}):
        assert likelihoods(lb.hidden_markov([1, 5, 2], emission="poisson", **arguments))[0].em_step() is None


def test_a_known_path_gives_the_joint_likelihood():
    model = lb.hidden_markov([1, 9, 8], ["L", "H"], path="LHH", **FIXED)
    expected = np.log(0.5 * 0.1 * 0.8) + stats.poisson.logpmf([1, 9, 8], [2, 8, 8]).sum()
    assert lb.log_likelihood(model) == pytest.approx(expected)


def test_the_textbook_path_through_cacg():
    emissions = pd.DataFrame([[0.3, 0.2, 0.2, 0.3], [0.1, 0.4, 0.35, 0.15]], ["-", "+"], list("ACGT"))
    chain = {"initial": [0.6, 0.4], "transition": MOVES, "symbol_probs": emissions, "symbols": "ACGT"}
    model = lb.hidden_markov("CACG", ["-", "+"], emission="categorical", path="+--+", **chain)
    assert np.exp(lb.log_likelihood(model)) == pytest.approx(0.4 * 0.4 * 0.2 * 0.3 * 0.9 * 0.2 * 0.1 * 0.35)


def test_new_data_brings_its_own_lengths_sequences_and_symbols():
    model = lb.hidden_markov(pd.Series(np.arange(300) % 9, index=np.arange(300) + 5), **FIXED)
    lb.set_data(model, RUNS)
    assert lb.log_likelihood(model) == pytest.approx(value(RUNS))
    assert lb.state_probabilities(model).shape == (8, 2)
    probs = {
        "emission": "categorical",
        "rate": None,
        "symbol_probs": [[0.4, 0.1, 0.1, 0.4], [0.1, 0.3, 0.4, 0.2]],
    }
    model = lb.hidden_markov("ACGTTA", **FIXED | probs)
    lb.set_data(model, "ttgn")
    assert lb.log_likelihood(model) == pytest.approx(value("TTGN", symbols="ACGT", **probs))


def test_plain_set_data_changes_the_length_of_one_sequence():
    model = lb.hidden_markov([1, 2, 3], **FIXED)
    pm.set_data({"observed_values": np.array(RUNS[2])}, model=model)
    assert lb.log_likelihood(model) == pytest.approx(value(RUNS[2]))


def test_the_distribution_stands_alone():
    with pm.Model() as model:
        lb.HiddenMarkov("y", [0.5, 0.5], MOVES, "poisson", rate=[2, 8], observed=RUNS[2])
    assert lb.log_likelihood(model) == pytest.approx(value(RUNS[2]))
    assert lb.viterbi(model).values.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("observations", "arguments", "message"),
    [
        ([1.7, 2.2], {}, r"observations\[0\] is 1.7"),
        ([-1, 2], {}, r"observations\[0\] is -1"),
        ([[1, 2], [3, "x"]], {}, r"observations\[1\]\[1\] is 'x'"),
        ([[1, 2], []], {}, "Sequence 1 of observations is empty"),
        ([], {}, "empty"),
        ([None, None], {}, "no values"),
        (5, {}, "Give a series"),
        (TABLE, {}, "column="),
        (TABLE, {"column": "n"}, "no column 'n'"),
        ([1, 2], {"states": 0}, "states is 0"),
        ([1, 2], {"states": 10**6}, "from 1 to 1,000"),
        ([1, 2], {"emission": "gaussian"}, "'normal'"),
        ([1, 2], {"sd": 1}, "no parameter sd"),
        ([1, 2], {"effects": 1}, "no parameter effects"),
        ([1, 2], {"transition": [[0.5, 0.4], [0.5, 0.5]]}, "sum of transition"),
        ([1, 2], {"rate": [1, 2, 3]}, "rate has shape"),
        ([1, 2], {"trials": 3}, "takes no trials"),
        ([1, 2], {"exposure": [1, 0]}, r"exposure\[1\] is 0"),
        ([1, 2], {"exposure": [1, 2, 3]}, "3 values for 2 steps"),
        ([1, 2], {"positions": [2, 1]}, "cannot fall"),
        ([1, 2], {"covariates": [1, None]}, r"covariates\[1\] is nan"),
        ([1, 2], {"path": [0, 2]}, r"path\[1\] is 2"),
        ([1, 2], {"path": [1, 0], "allowed": ["0->1", "1->1"]}, "no move there"),
        ([1, 2], {"by_sequence": ["rates"]}, "by_sequence='rates'"),
        ([1, 2], {"emission": "binomial"}, "needs trials="),
        ([1, 4], {"emission": "binomial", "trials": 3}, r"trials\[1\] is 3"),
        ([1, 2], {"emission": "multivariate_normal"}, "2 to 50 variables"),
        ([1, 2], {"emission": pm.Gamma, "mu": "free", "sigma": 1}, "no default prior"),
        ([1, 2], {"emission": pm.Gamma, "shape_": 1}, "could not be called"),
        ("ABX", {"emission": "categorical", "symbols": "AB"}, "'X' at position 3"),
    ],
)
def test_bad_input_is_refused_by_name(observations, arguments, message):
    with pytest.raises(lb.InputError, match=message):
        lb.hidden_markov(observations, **{"emission": "poisson"} | arguments)


def test_values_for_each_step_follow_their_labels_and_sequences():
    counts = pd.Series([3, 1, 9], [2001, 2002, 2003])
    expected = value([3, 1, 9], exposure=[1, 2, 4])
    backwards = pd.Series([4, 2, 1], [2003, 2002, 2001])
    assert value(counts, exposure=backwards) == value(counts.to_frame(), exposure=backwards) == expected
    with pytest.raises(lb.InputError, match="lacks 2003"):
        value(counts, exposure=backwards.rename({2003: 2004}))
    sizes = {"a": [1], "b": [2, 3, 4], "c": [5, 6, 7, 8]}
    assert value(TABLE, by="who", exposure=sizes) == value(RUNS, exposure=list(sizes.values()))


def test_each_sequences_covariates_are_read_by_name():
    parts = [pd.DataFrame({"x": [1, 2], "z": [5, 6]}), pd.DataFrame({"z": [7, 8, 9], "x": [3, 4, 4]})]
    model = lb.hidden_markov([[1, 2], [3, 4, 5]], emission="poisson", covariates=parts)
    assert model.coords["covariate"] == ("x", "z")
    assert model["covariates"].get_value()[:, 0].tolist() == [1, 2, 3, 4, 4]


@pytest.mark.parametrize("gaps", [False, True])
def test_the_search_of_a_long_series_finds_a_rare_state(gaps):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat(rng.choice([3, 7], 10_000), 20)).astype(float)
    counts[123_456:123_656] = rng.poisson(25, 200)
    counts[::7] = np.nan if gaps else counts[::7]
    [likelihood] = likelihoods(lb.hidden_markov(counts, 3, emission="poisson"))
    assert likelihood.starts(rng, None)[0]["rate"] == pytest.approx([3, 7, 25], rel=0.1)
