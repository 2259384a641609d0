"""Panel data, against SciPy's matrix exponential, enumeration and R's msm."""

import itertools
import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.ops import Pullback
from likebayes_pm.markov.ctmc.distribution import (
    DistinctIntervals,
    IntervalMatrices,
    PanelTerms,
    RateMatrices,
)

CAV = lb.example_data("cav.csv")
COLUMNS = {"subject": "PTNUM", "time": "years"}
MOVES = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
Q = np.array([[-1.5, 1.0, 0.5], [2.0, -2.25, 0.25], [0, 0, 0]])
ERRORS = np.array([[0.9, 0.1, 0], [0.3, 0.7, 0], [0, 0, 1]])
SMALL = pd.DataFrame(
    {
        "subject": list("aaaabb"),
        "time": [0, 0.4, 1.5, 1.8, 2, 3],
        "state": [0, 1, 0, 2, 1, 1],
        "dose": [1.0, 2, 4, 9, 1, 9],
        "arm": list("xxxxyy"),
    }
)


@given(st.integers(0, 10**6), st.booleans())
def test_terms_and_gradient_match_scipy(seed, exact):
    rng = np.random.default_rng(seed)
    rates = rng.exponential(size=(2, 4, 4)) * (1 - np.eye(4)) * np.array([1, 1, 1, 0])[:, None]
    rates[1, :2, :2] *= 200  # so that long intervals take the route of squaring
    rates -= np.eye(4) * rates.sum(axis=-1, keepdims=True)
    states, times = np.r_[rng.integers(3, size=7), 3], rng.exponential(size=8).cumsum()
    group, weights = np.r_[-1, rng.integers(2, size=7)], rng.normal(size=8)

    def direct(rates):
        steps = [linalg.expm(rates[group[t]] * (times[t] - times[t - 1])) for t in range(1, 8)]
        if exact:
            steps[-1] = steps[-1] @ rates[group[-1]]
        return np.log(
            [1, *(step[a, b] for step, (a, b) in zip(steps, itertools.pairwise(states), strict=True))]
        )

    inputs = rates, np.column_stack([states, times]), group, [False, False, False, exact]
    np.testing.assert_allclose(PanelTerms().run(*inputs)[0], direct(rates), atol=1e-9)
    [gradient], step = Pullback(PanelTerms()).run(*inputs, weights), rng.normal(size=rates.shape)
    slope = direct(rates + 1e-20j * step).imag @ weights / 1e-20  # a complex step has no rounding error
    assert (gradient * step).sum() == pytest.approx(slope, rel=1e-7, abs=1e-8)


def test_intervals_share_a_matrix_only_if_their_rates_and_lengths_agree():
    group = np.array([-1, 0, 1, 0, 0, -1, 1, 0])
    gaps = np.array([7, 0.3, 0.3, 0.1 + 0.2, 0.3 + 1e-9, -4, 0.3, 0])
    groups, lengths, which = DistinctIntervals().run(group, gaps, gaps.argsort())
    assert (groups.tolist(), lengths.tolist()) == ([0, 0, 0, 1], [0, 0.3, 0.3 + 1e-9, 0.3])
    assert which[group >= 0].tolist() == [1, 3, 1, 2, 3, 0]
    rates, cotangent = np.stack([Q, 2 * Q]), np.random.default_rng(0).normal(size=(4, 3, 3))
    expected = np.zeros_like(rates)
    for g, gap, weights in zip(groups, lengths, cotangent, strict=True):
        expected[g] += gap * linalg.expm_frechet(rates[g].T * gap, weights)[1]
    [gradient] = Pullback(IntervalMatrices()).run(rates, groups, lengths, cotangent)
    np.testing.assert_allclose(gradient, expected, atol=1e-13)


@pytest.mark.parametrize(
    "mean", [1e-3, 0.9, 20, 49]
)  # up to the longest series, with moves past its first block
def test_a_long_chain_of_moves_has_poisson_probabilities(mean):
    rates = np.eye(21, k=1) - np.diag(np.arange(21) < 20)
    visits = [[[0, 0], [end, mean]] for end in range(20)]
    [terms] = PanelTerms().run(rates[None], np.vstack(visits), [-1, 0] * 20, np.zeros(21))
    np.testing.assert_allclose(terms[1::2], stats.poisson.logpmf(np.arange(20), mean), rtol=1e-12)


def test_the_gradient_of_rate_matrices_matches_differences():
    rng = np.random.default_rng(0)
    values, steps = (
        (np.array([0.0, 1, 2]), rng.normal(size=(2, 3))),
        (rng.normal(size=3), rng.normal(size=(2, 3))),
    )
    rest, weights = (
        (rng.normal(size=(4, 2)), [[-1, 0, 1], [2, -1, -1], [-1, -1, -1]]),
        rng.normal(size=(4, 3, 3)),
    )
    up, down = (
        RateMatrices().run(*(v + h * s for v, s in zip(values, steps, strict=True)), *rest)[0]
        for h in (1e-6, -1e-6)
    )
    gradients = Pullback(RateMatrices()).run(*values, *rest, weights)
    found = sum((g * s).sum() for g, s in zip(gradients, steps, strict=True))
    assert found == pytest.approx(((up - down) * weights).sum() / 2e-6)


def test_covariates_scale_the_rates_from_the_start_of_each_interval():
    effects = np.array([[0.1, -0.2, 0.3, 0], [0.5, 0, 0, -1]])
    model = lb.ctmc(SMALL.iloc[::-1], rates=Q, covariates=["dose", "arm"], effects=effects)

    def rates(dose, arm):
        matrix = np.zeros((3, 3))
        matrix[Q > 0] = Q[Q > 0] * np.exp([dose - 2, arm - 0.25] @ effects)
        return matrix - np.diag(matrix.sum(axis=1))

    steps = [(1, 0, 0.4, 0, 1), (2, 0, 1.1, 1, 0), (4, 0, 0.3, 0, 2), (1, 1, 1, 1, 1)]
    expected = sum(math.log(linalg.expm(rates(dose, arm) * t)[a, b]) for dose, arm, t, a, b in steps)
    assert lb.log_likelihood(model) == pytest.approx(expected)
    np.testing.assert_allclose(lb.fitted_chain(model, covariates={"arm": "y"}).rates, rates(2, 1))
    lb.set_data(model, SMALL[SMALL.subject == "b"])
    assert lb.log_likelihood(model) == pytest.approx(math.log(linalg.expm(rates(1, 1))[1, 1]))


@pytest.mark.parametrize("initial", [None, [0.6, 0.4, 0]])
def test_misclassification_sums_over_the_true_paths(initial):
    model = lb.ctmc(SMALL[:4], rates=Q, exact=2, misclassification=ERRORS, initial=initial)
    start = [1, 0] if initial is None else initial * ERRORS[:, 0]
    first, second, last = linalg.expm(0.4 * Q), linalg.expm(1.1 * Q), linalg.expm(0.3 * Q) @ Q
    joint = np.zeros((2, 2, 2))
    for a, b, c in np.ndindex(joint.shape):
        joint[a, b, c] = start[a] * first[a, b] * ERRORS[b, 1] * second[b, c] * ERRORS[c, 0] * last[c, 2]
    assert lb.log_likelihood(model) == pytest.approx(math.log(joint.sum()))
    found = lb.state_probabilities(model)
    np.testing.assert_allclose(found[1, :2], joint.sum(axis=(0, 2)) / joint.sum())
    assert found[3].values.tolist() == [0, 0, 1]
    assert lb.viterbi(model).values.tolist() == [*np.unravel_index(joint.argmax(), joint.shape), 2]


def test_known_visits_have_no_error():
    table = SMALL.assign(sure="TRUE")
    hidden = lb.ctmc(table, rates=Q, exact=2, misclassification=ERRORS, known="sure")
    assert lb.log_likelihood(hidden) == pytest.approx(lb.log_likelihood(lb.ctmc(table, rates=Q, exact=2)))


def test_simulated_deaths_are_exactly_timed_and_records_are_confused():
    schedule, group = np.tile([[0, 0], [0, 0.7], [0, 60.0]], (3000, 1)), np.tile([-1, 0, 0], 3000)
    dist = lb.HiddenPanel.dist(Q[None], schedule, group, [0, 0, 1], ERRORS, np.eye(3), group < 0)
    visits = pm.draw(dist, mode="FAST_COMPILE", random_seed=1).reshape(-1, 3, 2)
    np.testing.assert_allclose(
        np.bincount(visits[:, 1, 0].astype(int)) / 3000, linalg.expm(0.7 * Q)[0] @ ERRORS, atol=0.025
    )
    deaths = np.where(visits[:, 1, 0] == 2, visits[:, 1, 1], visits[:, 2, 1])
    assert stats.kstest(deaths, lambda t: linalg.expm(Q * t[:, None, None])[:, 0, 2]).pvalue > 0.01


def test_units_of_time_change_no_conclusion():
    years, days = (lb.ctmc(SMALL.assign(time=SMALL.time * unit)) for unit in (1, 365))
    assert years["log_rate_scale"].get_value() - days["log_rate_scale"].get_value() == pytest.approx(
        math.log(365)
    )


CAV_RATES = [[0, 0.15, 0, 0.05], [0.2, 0, 0.3, 0.08], [0, 0.15, 0, 0.3], [0, 0, 0, 0]]
CAV_ERRORS = [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]]


# msm 1.7: msm(state ~ years, PTNUM, data = cav, qmatrix = CAV_RATES, fixedpars = TRUE, ...)$minus2loglik
@pytest.mark.parametrize(
    ("options", "deviance"),
    [
        ({}, 3999.67156819),
        ({"exact": 4}, 3985.52061745),  # deathexact = 4
        ({"exact": 4, "misclassification": CAV_ERRORS}, 4083.51757034),  # and ematrix, obstrue = firstobs
    ],
)
def test_the_cav_likelihood_agrees_with_msm(options, deviance):
    model = lb.ctmc(CAV, **COLUMNS, rates=CAV_RATES, **options)
    assert -2 * lb.log_likelihood(model) == pytest.approx(deviance, abs=1e-5)  # the file's times are rounded


def test_the_cav_fit_agrees_with_msm():
    # msm 1.7: the call above with deathexact = 4 and free rates, by BFGS with reltol = 1e-15; and sojourn.msm
    model = lb.ctmc(CAV, **COLUMNS, allowed=MOVES, exact=4)
    fit = lb.fit_ml(model)
    assert -2 * fit.log_likelihood == pytest.approx(3968.7978812, abs=1e-4)
    assert fit.bic == pytest.approx(3968.7978812 + 7 * math.log(622), abs=1e-4)
    chain = lb.fitted_chain(model, fit)
    np.testing.assert_allclose(chain.sojourn_times(), [5.869935, 1.644836, 2.287895, np.inf], rtol=1e-3)
    assert len(likelihoods(model)[0].figures(fit)) == 2


def cav_model(shared, case, **options):
    given = case["given"]
    if "hidden" in given:
        options |= {"known": "firstobs", "misclassified": [(1, 2), (2, 1), (2, 3), (3, 2)]}
    exact = 4 if given["death"].startswith("exact") else ()
    return lb.ctmc(shared / case["data"][0], **COLUMNS, exact=exact, **options)


@pytest.mark.parametrize("name", ["fixed_panel_death", "fixed_exact_death", "misclassification_fixed"])
def test_reference_likelihoods(reference, shared, name):
    case = reference("markov", f"cav_{name}")
    model = cav_model(shared, case, rates=case["given"]["Q"], misclassification=case["given"].get("E"))
    assert -2 * lb.log_likelihood(model) == pytest.approx(case["expect"]["minus2loglik"], abs=1e-5)
    if "P_at_5" in case["expect"]:
        np.testing.assert_allclose(lb.fitted_chain(model).transition(5), case["expect"]["P_at_5"], atol=1e-8)


@pytest.mark.parametrize(
    "name", ["ml_panel_death", "ml_exact_death", pytest.param("misclassification_ml", marks=pytest.mark.slow)]
)
def test_reference_fits(reference, shared, name):
    case = reference("markov", f"cav_{name}")
    model = cav_model(shared, case, allowed=[move.split("-") for move in case["given"]["free_rates"]])
    fit, expect = lb.fit_ml(model), {key: np.array(value) for key, value in case["expect"].items()}
    chain, moves = lb.fitted_chain(model, fit), expect["Q"] > 0
    assert -2 * fit.log_likelihood == pytest.approx(expect["minus2loglik"], abs=0.005)
    np.testing.assert_allclose(chain.rates, expect["Q"], rtol=0.005)
    rates, errors = fit.estimates["rates"].values, fit.std_errors["rates"].values
    np.testing.assert_allclose(rates * np.exp(-1.96 * errors / rates), expect["Q_lower"][moves], rtol=0.02)
    np.testing.assert_allclose(rates * np.exp(1.96 * errors / rates), expect["Q_upper"][moves], rtol=0.02)
    if "P_at_10" in expect:
        np.testing.assert_allclose(chain.transition(10), expect["P_at_10"], atol=0.001)
        np.testing.assert_allclose(chain.sojourn_times()[:3], expect["mean_sojourn_years"], rtol=0.005)
    if "E" in expect:
        np.testing.assert_allclose(fit.estimates["misclassification"], expect["E"], atol=0.002)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SMALL, {"allowed": [(0, 1), (1, 2)]}, "Subject 'a' goes from 1 at time 0.4 to 0 at time 1.5"),
        (SMALL.assign(time=[0, 1, 1, 2, 0, 1]), {}, "A change takes time"),
        (SMALL.assign(time=[0, 1, None, 2, 0, 1]), {}, "Row 3 of the table has no time"),
        (SMALL.assign(time=[f"0{day}/01/2020" for day in range(1, 7)]), {}, "year first"),
        (SMALL.assign(dose=["1", "2", "x", "4", "5", "6"]), {"covariates": "dose"}, r"dose\[3\] is 'x'"),
        (SMALL, {"state": "grade"}, "no column 'grade'"),
        (SMALL, {"states": [0, 1]}, "Row 4 of the table has state '2'"),
        (SMALL, {"allowed": [(0, 1), (1, 0), (1, 2)], "exact": 1}, "can be left"),
        (SMALL, {"exact": 2, "misclassified": [(1, 2)]}, "without error"),
        (SMALL, {"effects": "free"}, "no parameter effects"),
        (SMALL, {"subject": "time"}, "No subject has two visits"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.ctmc(table, **options)


@pytest.mark.slow
def test_plain_pymc_samples_a_hidden_chain_and_predicts():
    visits = lb.ContinuousChain(Q, initial=0).simulate([0, 0.2, 0.5, 1], count=400, random_seed=1)
    with lb.ctmc(visits, allowed=Q > 0, misclassified=[(0, 1)]):
        posterior = pm.sample(200, tune=200, chains=1, nuts_sampler="pymc", random_seed=1, progressbar=False)
        predicted = pm.sample_posterior_predictive(posterior, random_seed=1, progressbar=False)
    rates = posterior.posterior["rates"]
    assert (abs(rates.mean(("chain", "draw")) - Q[Q > 0]) < 3 * rates.std(("chain", "draw"))).all()
    dead = predicted.posterior_predictive["visits"].sel(field="state") == 2
    assert float(dead.mean()) == pytest.approx((visits.state == 2).mean(), abs=0.02)


def test_listed_rates_follow_the_order_of_allowed():
    allowed = [(1, 2), (0, 1), (1, 0), (0, 2)]
    for rates in ([Q[move] for move in allowed], Q):
        model = lb.ctmc(SMALL, allowed=allowed, rates=rates)
        assert model.coords["move"] == ("1->2", "0->1", "1->0", "0->2")
        np.testing.assert_allclose(lb.fitted_chain(model).transition(1.0), linalg.expm(Q), atol=1e-12)
    shuffled, ordered = (likelihoods(lb.ctmc(SMALL, allowed=a))[0] for a in (allowed, sorted(allowed)))
    np.testing.assert_array_equal(
        shuffled.crude_start()["rates"], ordered.crude_start()["rates"][[3, 0, 2, 1]]
    )


@pytest.mark.parametrize("state", [-1, 3])
def test_a_state_written_outside_the_chain_is_refused_or_impossible(state):
    plain, hidden = (lb.ctmc(SMALL, rates=Q, exact=2, misclassification=errors) for errors in (None, ERRORS))
    for model in (plain, hidden):
        records = model["visit_records"].get_value()
        records[1, 0] = state
        pm.set_data({"visit_records": records}, model=model)
    assert lb.log_likelihood(plain) == -np.inf
    with pytest.raises(ValueError, match="not among the symbols"):
        lb.log_likelihood(hidden)


def test_the_predictive_check_allows_for_follow_up_that_ends_at_death():
    """Under the true model, the data's statistics lie among those simulated on the data's own schedule."""
    rng, states = np.random.default_rng(0), np.zeros((3000, 6), int)
    schedule = pd.DataFrame({"subject": np.arange(3000).repeat(6), "time": np.tile(np.arange(6.0), 3000)})
    planned = lb.ctmc(schedule.assign(state=states.ravel()), states=[0, 1, 2], rates=Q / 2, exact=2)
    [[visits]] = next(
        iter(lb.predict(planned, draws=1, random_seed=rng)["posterior_predictive"].values())
    ).values
    table = schedule.assign(state=visits[:, 0].astype(int), time=visits[:, 1])
    seen = table[table.groupby("subject")["state"].shift() != 2]
    check = lb.predictive_check(lb.ctmc(seen, rates=Q / 2, exact=2), draws=40, random_seed=rng).table
    assert len(check) == 2
    assert (
        abs(check["observed"] - (check["lower"] + check["upper"]) / 2) < check["upper"] - check["lower"]
    ).all()
