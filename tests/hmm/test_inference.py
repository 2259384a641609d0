"""Fits, posteriors and evidences of hidden Markov models. Each compiles a graph, so all are slow."""

import itertools

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special

import likebayes_pm as lb
from likebayes_pm.core.conjugate import log_beta
from likebayes_pm.inference.model.workspace import workspace

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:::likebayes_pm")]

QUIET = {"random_seed": 1, "progressbar": False}
MOVES = np.array([[0.95, 0.05], [0.1, 0.9]])


def simulate(like, seed=0, **fixed):
    model = lb.hidden_markov(like, initial=[0.5, 0.5], **fixed)
    return pm.draw(model["observations"], mode="FAST_COMPILE", random_seed=seed)


@pytest.fixture(scope="module")
def counts():
    return simulate(np.zeros(300), emission="poisson", rate=[2, 8], transition=MOVES)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_chains_agree_on_the_labels(counts, seed):
    model = lb.hidden_markov(counts, emission="poisson")
    result = lb.sample(model, chains=4, **QUIET | {"random_seed": seed})
    assert (result["posterior"]["rate"].diff("state") > 0).all()
    assert az.rhat(result)["rate"].max() < 1.01
    assert az.rhat(result)["transition"].max() < 1.01
    assert counts[lb.viterbi(model, result).values == 0].mean() == pytest.approx(2, abs=0.3)
    assert len(az.loo(result, pointwise=True).elpd_i) == 300


def test_categorical_chains_agree_on_the_labels():
    probs = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
    symbols = simulate(np.arange(1000) % 3, emission="categorical", symbol_probs=probs, transition=MOVES)
    result = lb.sample(lb.hidden_markov(symbols, emission="categorical"), chains=4, **QUIET)
    assert az.rhat(result)["symbol_probs"].max() < 1.01


def test_the_evidence_equals_the_sum_over_paths_of_conjugate_evidences():
    y, states = np.array([1, 0, 9, 12, 4, 30, 26, 2]), 3
    paths = np.eye(states)[np.array(list(itertools.product(range(states), repeat=len(y))))]
    visits, events = paths.sum(axis=1), y @ paths
    emissions = np.log(0.1) + special.gammaln(1 + events) - (1 + events) * np.log(0.1 + visits)
    moves = log_beta(1 + paths[:, :-1].mT @ paths[:, 1:]) - log_beta(np.ones(states))
    exact = (
        special.logsumexp(emissions.sum(axis=1) + moves.sum(axis=1))
        - np.log(states)
        - special.gammaln(y + 1).sum()
    )
    model = lb.hidden_markov(y, states, emission="poisson", rate=pm.Gamma.dist(1, 0.1))
    assert (np.diff(pm.draw(model["rate"], 200, random_seed=1, mode="FAST_COMPILE")) > 0).all()
    found = lb.evidence(model, lb.sample(model, draws=3000, **QUIET), random_seed=1)
    assert found.se < 0.05
    assert found.log == pytest.approx(exact, abs=4 * found.se)


def test_the_evidence_of_unordered_states_counts_every_labelling():
    y = np.array([0] * 7 + [1] * 7)
    paths = np.eye(2)[np.array(list(itertools.product(range(2), repeat=len(y))))]
    logs = log_beta(1 + paths.mT @ np.eye(2)[y]) + log_beta(1 + paths[:, :-1].mT @ paths[:, 1:])
    model = lb.hidden_markov(y, emission="categorical")
    found = lb.evidence(model, lb.sample(model, draws=3000, **QUIET), random_seed=1)
    assert found.se < 0.05
    assert found.log == pytest.approx(special.logsumexp(logs.sum(axis=1)) - np.log(2), abs=4 * found.se)


def test_plain_pymc_works(counts):
    with lb.hidden_markov(np.where(np.arange(300) == 7, np.nan, counts), emission="poisson"):
        result = pm.sample(300, chains=2, cores=1, **QUIET)
        pm.compute_log_likelihood(result, progressbar=False)
        predicted = pm.sample_posterior_predictive(result, **QUIET)["posterior_predictive"]["observations"]
        prior = pm.sample_prior_predictive(50, random_seed=1)
        best = pm.find_MAP(jitter=True, return_inferencedata=True, **QUIET)
    assert az.summary(result, "rate", round_to="none")["mean"].values == pytest.approx([2, 8], abs=0.6)
    assert best["posterior"]["rate"].values.ravel() == pytest.approx([2, 8], abs=0.6)
    assert predicted.mean() == pytest.approx(counts.mean(), rel=0.15)
    assert prior["prior_predictive"]["observations"].shape == (1, 50, 300)
    np.testing.assert_allclose(result["log_likelihood"]["observations"][..., 7], 0, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("emission", "truth"),
    [
        ("normal", {"mean": [0, 4], "sd": [1, 1.5]}),
        ("categorical", {"symbol_probs": [[0.85, 0.1, 0.05], [0.05, 0.15, 0.8]]}),
    ],
)
def test_plain_pymc_works_for_other_emissions(emission, truth):
    values = simulate(np.arange(500) % 3, emission=emission, transition=MOVES, **truth).astype(float)
    values[7] = np.nan
    with lb.hidden_markov(values, emission=emission) as model:
        result = pm.sample(500, chains=2, cores=1, compute_convergence_checks=False, **QUIET)
        pm.compute_log_likelihood(result, progressbar=False)
        predicted = pm.sample_posterior_predictive(result, **QUIET)["posterior_predictive"]["observations"]
        prior = pm.sample_prior_predictive(50, random_seed=1)
        # Categorical states all start alike, on a saddle; ordered ones start apart.
        best = pm.find_MAP(jitter=emission == "categorical", return_inferencedata=True, **QUIET)
    name, expected = next(iter(truth.items()))
    # Plain PyMC leaves the labels of a categorical model's states to each chain.
    for found in (*result["posterior"][name].mean("draw").values, best["posterior"][name].values[0, 0]):
        nearest = min(abs(found - expected).max(), abs(found[::-1] - expected).max())
        assert nearest < (0.4 if emission == "normal" else 0.1)
    assert len(az.summary(result, name)) == np.size(expected)
    assert predicted.mean() == pytest.approx(np.nanmean(values), abs=0.4)
    assert prior["prior_predictive"]["observations"].shape == (1, 50, 500)
    terms = result["log_likelihood"]["observations"].values[0, 0]
    point = {rv.name: result["posterior"][rv.name].values[0, 0] for rv in model.free_RVs}
    assert terms[7] == pytest.approx(0, abs=1e-12)
    assert terms.sum() == pytest.approx(lb.log_likelihood(model, **point))


def test_the_number_of_states_is_chosen(counts):
    table = lb.compare_states(counts, 3, emission="poisson", **QUIET).table
    assert table["log_evidence"].idxmax() == table["bic"].idxmin() == "2 states"
    assert table.loc["1 state", "log_evidence"] == pytest.approx(
        lb.evidence(lb.poisson(counts)).log, abs=0.02
    )


def test_scoring_and_predicting_other_data(counts):
    model = lb.hidden_markov(counts, emission="poisson")
    fit = lb.fit_ml(model, random_seed=1)
    expected = lb.log_likelihood(lb.hidden_markov(counts[:50], emission="poisson"), **fit.point)
    assert lb.score(model, fit, counts[:50]).log_density == pytest.approx(expected)


def test_supervised_estimates_are_the_counts():
    model = lb.hidden_markov([1, 3, 9, 7, 8, 2], ["L", "H"], emission="poisson", path="LLHHHL")
    estimates = lb.fit_ml(model, random_seed=1).estimates
    np.testing.assert_allclose(estimates["rate"], [2, 8], atol=1e-5)
    np.testing.assert_allclose(estimates["transition"], [[1 / 2, 1 / 2], [1 / 3, 2 / 3]], atol=1e-5)


def test_a_left_to_right_model_has_a_finite_gradient(counts):
    allowed = ["0->0", "0->1", "1->1", "1->2", "2->2"]
    target = workspace(
        lb.hidden_markov(counts, 3, emission="poisson", initial=[1, 0, 0], allowed=allowed)
    ).target()
    assert all(np.isfinite(part).all() for part in target.evaluate(target.layout.centre[None]))


X = np.random.default_rng(0).normal(size=3000)
STEADY = {"transition": MOVES}
RECOVERED = {
    "negative_binomial": ({"emission": "negative_binomial"}, {"mean": [3, 20], "alpha": [2, 6]} | STEADY),
    "binomial": ({"emission": "binomial", "trials": 8}, {"prob": [0.2, 0.6]} | STEADY),
    "multivariate": (
        {"emission": "multivariate_normal"},
        {
            "mean": [[0, 5], [2, 4]],
            "sd": [[1, 2], [1, 1]],
            "correlation": [[[1, r], [r, 1]] for r in (0.7, -0.4)],
        }
        | STEADY,
    ),
    "covariates": (
        {"emission": "poisson", "covariates": X},
        {"rate": [2, 9], "effects": [[1, -0.5]]} | STEADY,
    ),
    "positions": (
        {"emission": "poisson", "positions": abs(X).cumsum()},
        {"rate": [2, 9], "switch_rates": [0.05, 0.2]},
    ),
    "custom": ({"emission": pm.Gamma}, {"mu": [2, 9], "sigma": [1, 3]} | STEADY),
}


@pytest.mark.parametrize("case", RECOVERED)
def test_simulated_parameters_are_recovered(case):
    layout, truth = RECOVERED[case]
    values = simulate(np.ones((3000, 2) if case == "multivariate" else 3000), **layout, **truth)
    priors = {name: pm.HalfNormal.dist(10) for name in ("mu", "sigma") if name in truth}
    fit = lb.fit_ml(lb.hidden_markov(values, initial=[0.5, 0.5], **layout, **priors), random_seed=1)
    assert fit.converged
    for name, expected in truth.items():
        assert (abs(fit.estimates[name] - expected) <= 4 * fit.std_errors[name].fillna(0) + 1e-9).all(), name


def test_a_hierarchy_across_sequences():
    rates = np.array([2, 10]) * np.random.default_rng(0).lognormal(0, 0.15, (8, 2))
    runs = [
        simulate(np.zeros(150), i, emission="poisson", rate=r, transition=MOVES) for i, r in enumerate(rates)
    ]
    with pm.Model() as model:
        typical = pm.Normal("typical", np.log([2, 10]), 1)
        lb.hidden_markov(
            runs, emission="poisson", rate=pm.LogNormal.dist(typical, 0.15), by_sequence=["rate"]
        )
    found = lb.sample(model, draws=400, **QUIET)["posterior"]["rate"]
    assert found.dims[2:] == ("sequence", "state")
    assert (abs(found.mean(("chain", "draw")) - rates) < 4 * found.std(("chain", "draw"))).all()
