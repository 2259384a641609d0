"""The methods for long series against the general kernels and optimiser, and the search for maxima."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Maximum
from likebayes_pm.hmm.emissions.normal_chunk_kernels import sweep_chunks
from likebayes_pm.hmm.emissions.normal_kernels import normal_coefficients, normal_solver
from likebayes_pm.inference.optimise.em import run_em
from likebayes_pm.markov.forward.hidden_chain import simulate_path
from likebayes_pm.markov.forward.log_space import GRADIENT, TOTAL

MOVES = np.array([[0.9, 0.07, 0.03], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]])


def path_of(rng, transition, steps):
    return simulate_path(rng, np.eye(len(transition))[0], transition, np.append(-1, np.zeros(steps - 1)))


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 9000), st.sampled_from([0, 0.01, 0.5]))
def test_chunks_equal_the_recursion_in_logs(seed, states, steps, starts):
    rng = np.random.default_rng(seed)
    initial, transition = rng.dirichlet(np.ones(states), 1), rng.dirichlet(np.full(states, 3), (1, states))
    mean, sd = rng.normal(size=states), rng.uniform(0.5, 2, states)
    values = np.where(rng.random(steps) < 0.1, np.nan, rng.normal(size=steps))
    values[rng.integers(steps)] = 1e4  # beyond the range of a float in all states but one
    moves = -((rng.random(steps) < starts) | (np.arange(steps) == 0)).astype(np.int32)
    arguments = initial, transition, moves, values, normal_coefficients(mean, sd, states)[1]
    total, d_initial, d_transition, moments = sweep_chunks(*arguments, True)
    expected = normal_solver(0)(initial, transition, mean, sd, values, moves, GRADIENT)
    found = total, d_initial, d_transition, moments[1] / sd, (moments[2] - moments[0]) / sd, moments[:1]
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-6, atol=1e-5)  # logs of 1e8 lose the rest
    assert sweep_chunks(*arguments, False)[0] == total == pytest.approx(expected[0], rel=1e-12)


@pytest.mark.parametrize("case", ["forgets", "remembers", "gap", "one way"])
def test_a_long_normal_series_is_exact_whether_or_not_the_chain_forgets(case):
    rng = np.random.default_rng(0)
    leave, apart = (1e-4, 0.05) if case == "remembers" else (0.02, 2.0)
    transition = np.array([[[1 - leave, leave], [0, 1] if case == "one way" else [leave, 1 - leave]]])
    initial, mean, sd = np.array([[1.0, 0.0]]), np.array([0, apart]), np.ones(2)
    values, moves = rng.normal(mean[path_of(rng, transition[0], 20_000)]), np.zeros(20_000, np.int32)
    moves[0], values[12_000 : 13_000 if case == "gap" else 0] = -1, np.nan
    [total, *_] = sweep_chunks(initial, transition, moves, values, normal_coefficients(mean, sd, 2)[1], True)
    assert np.isnan(total) == (case != "forgets")
    arguments = initial, transition, mean, sd, values, moves
    expected = normal_solver(0)(*arguments, GRADIENT)
    assert normal_solver(2)(*arguments, TOTAL)[0] == pytest.approx(expected[0], rel=1e-12)
    for found, exact in zip(normal_solver(2)(*arguments, GRADIENT), expected, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-9, atol=1e-9)


def counts(transition=MOVES, rates=(2, 8, 20), steps=4000):
    rng = np.random.default_rng(1)
    return rng.poisson(np.array(rates)[path_of(rng, transition, steps)])


def finished(model):
    [likelihood] = likelihoods(model)
    rng = np.random.default_rng(0)
    return likelihood.fit_by_em(rng, likelihood.starts(rng, 1)[0])


@pytest.mark.parametrize("initial", ["free", "stationary", [1 / 3] * 3])
def test_em_alone_finishes_where_no_nearby_point_is_better(initial):
    model = lb.hidden_markov(counts(), 3, emission="poisson", initial=initial)
    fit = lb.fit_ml(model)
    assert "_surface" not in vars(fit)  # so nothing was compiled
    assert (fit.n_parameters, fit.at_boundary) == ((11, ("initial",)) if initial == "free" else (9, ()))
    assert lb.log_likelihood(model, **fit.point) == pytest.approx(fit.log_likelihood, abs=1e-8)
    rng = np.random.default_rng(0)
    for _ in range(20):
        point = {name: values * rng.lognormal(0, 1e-3, values.shape) for name, values in fit.point.items()}
        point |= {"initial": rng.dirichlet(np.full(3, 0.1))} if initial == "free" else {}
        point["transition"] /= point["transition"].sum(axis=1, keepdims=True)
        assert lb.log_likelihood(model, **point) < fit.log_likelihood


def test_em_alone_leaves_boundaries_and_ridges_to_the_optimiser():
    never_back = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])
    assert isinstance(finished(lb.hidden_markov(counts(), 3, emission="poisson")), Maximum)
    for values in (counts(never_back, (2, 30, 90)), counts(rates=(2, 8, 8))):
        assert not isinstance(finished(lb.hidden_markov(values, 3, emission="poisson")), Maximum)


@pytest.mark.slow
@pytest.mark.parametrize("emission", ["poisson", "normal"])
def test_em_alone_agrees_with_the_gradient(emission):
    values = counts() if emission == "poisson" else np.random.default_rng(0).normal(counts())
    model = lb.hidden_markov(values, 3, emission=emission)
    quick, general = lb.fit_ml(model), lb.fit_ml(model, method="gradient")
    assert quick.log_likelihood == pytest.approx(general.log_likelihood, abs=1e-6)
    assert (quick.n_parameters, quick.at_boundary) == (general.n_parameters, general.at_boundary)
    for name in quick.point:
        np.testing.assert_allclose(quick.estimates[name], general.estimates[name], rtol=1e-3, atol=1e-9)
        np.testing.assert_allclose(quick.std_errors[name], general.std_errors[name], rtol=1e-2)


# Each figure is the best of about a thousand starts.
@pytest.mark.parametrize(("initial", "best"), [("stationary", -327.8316), ("free", -326.2850)])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_search_finds_the_best_of_four_states_for_the_earthquakes(initial, best, seed):
    model = lb.hidden_markov(
        lb.example_data("earthquakes.csv"), 4, emission="poisson", column="count", initial=initial
    )
    [likelihood] = likelihoods(model)
    starts = likelihood.starts(np.random.default_rng(seed), None)
    assert max(run_em(likelihood.em_step(), start, 1e-6)[1][-1] for start in starts) == pytest.approx(
        best, abs=1e-3
    )


def test_states_that_nearly_tie_start_in_both_orders():
    rng = np.random.default_rng(0)
    values = rng.normal(0, np.repeat([1, 5], 500))
    values = np.concatenate([values, -values])
    [likelihood] = likelihoods(lb.hidden_markov(values, emission="normal", covariates=rng.normal(size=2000)))
    assert {int(start["sd"].argmax()) for start in likelihood.starts(rng, None)} == {0, 1}
