"""Chain analysis against the textbook's figures, closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb

DISEASE = {"H": {"H": 0.4, "D": 0.6}, "D": {"D": 0.1, "H": 0.9}}


def gambler(size, win):
    matrix = win * np.eye(size + 1, k=1) + (1 - win) * np.eye(size + 1, k=-1)
    matrix[[0, -1]] = np.eye(size + 1)[[0, -1]]
    return lb.Chain(matrix)


def test_exercise_19():
    chain = lb.Chain(DISEASE, initial={"D": 0.3, "H": 0.7})
    assert float(chain.path_probability("DDHHD")) == pytest.approx(0.00648)
    assert float(chain.path_probability("HDHHDH")) == pytest.approx(0.081648)
    assert chain.stationary().to_series().to_dict() == pytest.approx({"H": 0.6, "D": 0.4})
    assert chain.ergodic
    assert float(chain.path_probability("HD" * 2000, log=True)) == pytest.approx(
        np.log(0.7 / 0.9) + 2000 * np.log(0.54)
    )


def test_n_step_matrices_and_distributions():
    chain = lb.Chain(DISEASE)
    expected = 0.4 - 0.4 * (-0.5) ** np.array([5, 0, 1, 200])
    np.testing.assert_allclose(chain.transition([5, 0, 1, 200]).sel(state="H", next_state="D"), expected)
    np.testing.assert_allclose(chain.distribution([5, 0, 1, 200], "H").sel(state="D"), expected)
    np.testing.assert_allclose(chain.transition(10**15), [[0.6, 0.4]] * 2)


def test_gamblers_ruin():
    fortune = np.arange(11)
    np.testing.assert_allclose(gambler(10, 0.5).absorption_times(), fortune * (10 - fortune))
    won = gambler(10, 0.4).absorption_probabilities().sel(into=10)
    np.testing.assert_allclose(won, (1.5**fortune - 1) / (1.5**10 - 1), atol=1e-15)
    assert gambler(10, 0.5).absorption_times(10).values.tolist() == [np.inf] * 10 + [0]
    assert float(gambler(10, 0.5).absorption_probabilities([2, 7]).sel(state=3, into=7)) == pytest.approx(0.2)


def test_classes_and_periods():
    matrix = np.zeros((6, 6))
    matrix[0, [1, 3]] = 0.25, 0.75
    matrix[[1, 2, 3, 4, 5], [2, 1, 4, 5, 3]] = 1
    chain = lb.Chain(matrix, states=list("sabxyz"))
    assert chain.classes().values.tolist() == [
        [("s",), False, 0],
        [("a", "b"), True, 2],
        [("x", "y", "z"), True, 3],
    ]
    assert (chain.irreducible, chain.period, chain.ergodic, chain.absorbing) == (False, 6, False, [])
    np.testing.assert_allclose(chain.long_run().sel(state="s"), [0, 0.125, 0.125, 0.25, 0.25, 0.25])
    with pytest.raises(lb.ModelError, match=r"'a, b', 'x, y, z'.*long_run"):
        chain.stationary()


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_long_run_is_the_limit_of_the_lazy_chain(seed, k):
    rng = np.random.default_rng(seed)
    weights = (rng.random((k, k)) < 0.25) + np.eye(k)[rng.integers(k, size=k)]
    matrix = weights / weights.sum(axis=1, keepdims=True)
    chain = lb.Chain(matrix)
    limit = np.linalg.matrix_power((matrix + np.eye(k)) / 2, 2**14)
    np.testing.assert_allclose(chain.long_run(), limit, atol=1e-9)
    assert chain.ergodic == (np.linalg.matrix_power(matrix, k * k) > 0).all()


def test_draws_keep_their_dimensions():
    a = np.random.default_rng(0).uniform(size=(2, 5))
    matrix = np.stack([1 - a, a, 0 * a + 0.3, 0 * a + 0.7], axis=-1).reshape(2, 5, 2, 2)
    chain = lb.Chain(xr.DataArray(matrix, dims=("chain", "draw", "from", "to")), states="AB")
    assert chain.stationary().dims == ("chain", "draw", "state")
    np.testing.assert_allclose(chain.stationary().sel(state="A"), 0.3 / (a + 0.3))
    np.testing.assert_allclose(chain.absorption_times("B").sel(state="A"), 1 / a)
    np.testing.assert_allclose(chain.path_probability("ABB"), 0.7 * a)


def test_simulated_paths_follow_the_chain():
    paths = lb.Chain(DISEASE).simulate(4, count=4000, start="H", random_seed=1)
    np.testing.assert_allclose((paths == "D").mean(axis=0), [0, 0.6, 0.3, 0.45], atol=0.025)


def test_jukes_cantor_and_kimura():
    chain = lb.ContinuousChain(np.full((4, 4), 0.2) * (1 - np.eye(4)), states="ACGT")
    times = np.array([0.0, 0.5, 3.0])
    change = (1 - np.exp(-0.8 * times)) / 4
    np.testing.assert_allclose(chain.transition(times).sel(state="A", next_state="G"), change)
    np.testing.assert_allclose(chain.distribution(times, "C").sel(state="T"), change)
    assert float(chain.path_probability("AGT", [1, 1.5, 4.5])) == pytest.approx(change[1] * change[2])
    np.testing.assert_allclose(chain.sojourn_times(), 1 / 0.6)
    kimura = lb.ContinuousChain([[0, 1, 5, 1], [1, 0, 1, 5], [5, 1, 0, 1], [1, 5, 1, 0]])
    np.testing.assert_allclose(kimura.stationary(), 0.25)
    assert kimura.ergodic


def test_simulated_histories_follow_the_rates():
    chain = lb.ContinuousChain([[0, 1.0, 0.5], [2.0, 0, 0.25], [0, 0, 0]], initial=0)
    ends = chain.simulate(1000, count=4000, random_seed=1).groupby("subject").last()
    assert (ends.state == 2).all()
    assert ends.time.mean() == pytest.approx(float(chain.absorption_times()[0]), abs=4 * ends.time.sem())
    visits = chain.simulate([2, 2.5, 4], count=4000, random_seed=1)
    shares = pd.crosstab(visits.time, visits.state, normalize="index")
    np.testing.assert_allclose(shares, chain.distribution([0, 0.5, 2]), atol=0.025)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lb.Chain([[0.5, 0.6], [0.5, 0.4]], states="AB"), r"sum of transition\['A'\] is 1.1"),
        (lambda: lb.Chain([[0.5, 0.5]]), r"shape \(1, 2\)"),
        (lambda: lb.ContinuousChain([[0.9, 0.1], [0.2, 0.8]]), r"rates\[0, 0\] is 0.9"),
        (lambda: lb.Chain(DISEASE).path_probability("HXD"), "path has 'X'"),
        (lambda: lb.Chain(DISEASE).transition(1.5), "steps is 1.5"),
        (lambda: lb.Chain(DISEASE).simulate(5), "Give start="),
        (lambda: lb.Chain(DISEASE, "H").simulate(10**9), "limit"),
        (lambda: lb.ContinuousChain([[0, 1], [1, 0]]).transition(-1), "time is -1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(lb.InputError, match=message):
        call()


def test_the_graph_has_an_arrow_for_each_move_and_keeps_labels_as_text(tmp_path):
    figure = lb.plot_transitions([[0.9995, 0.0005], [0, 1]], labels=["$x^$", "b"])
    figure.savefig(tmp_path / "graph.png", dpi=30)
    assert [text.get_text() for text in figure.axes[0].texts] == ["$x^$", "b", "0.99950", "0.0005", "1"]
    [_, line] = lb.plot_occupancy(lb.Chain(DISEASE), 2, "H").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), [0, 0.6, 0.3])


def test_poisson_process():
    process = lb.PoissonProcess(2.5)
    assert float(process.count_probability(3, time=2)) == pytest.approx(0.140374, abs=1e-6)
    np.testing.assert_allclose(process.waiting_probability([1, 3]), np.exp([-2.5, -7.5]))
    assert float(process.waiting_probability(2, events=3)) == pytest.approx(18.5 * np.exp(-5))
    waits = np.diff(process.simulate(2000, random_seed=1))
    assert stats.kstest(waits, stats.expon(scale=float(process.mean_wait())).cdf).pvalue > 0.01
    drawn = lb.PoissonProcess(xr.DataArray([[1.0, 2.0]], dims=("chain", "draw")))
    np.testing.assert_allclose(drawn.count_probability([0, 1]).sel(count=0), np.exp([[-1, -2]]))
