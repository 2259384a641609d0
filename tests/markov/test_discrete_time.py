"""Markov chains of any order, against enumeration, urn schemes and R's markovchain."""

import itertools
import math

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.ops import TotalAndGradient
from likebayes_pm.markov.discrete_time import kernels
from likebayes_pm.markov.discrete_time.distribution import SequenceTerms

RAIN = lb.example_data("alofi_rain.csv")


def random_chain(rng, order, k=3):
    return rng.dirichlet(np.ones(k**order)), rng.dirichlet(np.ones(k), size=k**order)


def probability(runs, initial, transition, order, k=3):
    """From the definition; a run shorter than the order sums over its continuations."""
    kmers, table = initial.reshape((k,) * order), transition.reshape((k,) * (order + 1))
    return math.prod(
        kmers[tuple(run[:order])].sum()
        * math.prod(table[tuple(run[t - order : t + 1])] for t in range(order, len(run)))
        for run in runs
    )


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_terms_and_leave_one_out_match_the_definition(seed, order):
    rng = np.random.default_rng(seed)
    initial, transition = random_chain(rng, order)
    codes, starts = rng.integers(3, size=12).astype(np.int32), np.array([0, 2])
    codes[4] = -1

    def direct(x):
        return probability([x[:2], x[2:4], x[5:]], initial, transition, order)

    inputs = initial, transition, codes, starts, 0
    counts = kernels.context_counts(codes, starts, 0, 3**order, 3)
    assert kernels.terms(*inputs, counts).sum() == pytest.approx(math.log(direct(codes)))
    assert kernels.total(*inputs, counts) == pytest.approx(math.log(direct(codes)))
    others = [sum(direct(np.where(np.arange(12) == t, x, codes)) for x in range(3)) for t in range(12)]
    expected = np.where(codes < 0, 0, np.log(direct(codes) / np.array(others)))
    np.testing.assert_allclose(kernels.leave_one_out(*inputs), expected, atol=1e-12)


def test_the_weighted_gradient_matches_differences():
    rng = np.random.default_rng(0)
    values, steps = random_chain(rng, 2), (rng.normal(size=9), rng.normal(size=(9, 3)))
    codes, starts, weights = (
        rng.integers(3, size=20).astype(np.int32),
        np.array([0, 1, 9]),
        rng.normal(size=20),
    )
    rest = codes, starts, 0, np.empty((0, 0))
    up, down = (
        kernels.terms(*(v + h * s for v, s in zip(values, steps, strict=True)), *rest) @ weights
        for h in (1e-7, -1e-7)
    )
    found = sum((g * s).sum() for g, s in zip(kernels.pullback(*values, *rest, weights), steps, strict=True))
    assert found == pytest.approx((up - down) / 2e-7, rel=1e-6)


def test_simulated_sequences_have_their_probabilities():
    initial, transition = random_chain(np.random.default_rng(1), 2, k=2)
    draws = pm.draw(
        lb.MarkovSequence.dist(initial, transition, 4, size=5000), mode="FAST_COMPILE", random_seed=1
    )
    expected = [probability([x], initial, transition, 2, k=2) for x in itertools.product(range(2), repeat=4)]
    np.testing.assert_allclose(np.bincount(draws @ [8, 4, 2, 1], minlength=16) / 5000, expected, atol=0.02)


def test_given_and_missing_symbols_survive_simulation():
    template = np.array([1, 0, 0, -1, 0, 1], np.int32)
    flip = lb.MarkovSequence.dist([0.5, 0.5], [[0, 1], [1, 0]], template, given=1)
    assert pm.draw(flip, mode="FAST_COMPILE").tolist() == [1, 0, 1, -1, 0, 1]


@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_evidence_is_an_urn_scheme(order):
    """Under flat priors, each symbol's predictive probability is its context's count plus the prior's."""
    sequences, seen, expected = ["ABBABAAB", "B", "BAB"], {}, 0.0
    for sequence in sequences:
        for t, symbol in enumerate(sequence):
            context, prior = sequence[max(t - order, 0) : t], 2 ** max(order - t - 1, 0)
            earlier = seen.setdefault(context, [])
            expected += math.log((earlier.count(symbol) + prior) / (len(earlier) + 2 * prior))
            earlier.append(symbol)
    evidence = lb.evidence(lb.markov_chain(sequences, order))
    assert (evidence.log, evidence.se) == (pytest.approx(expected), 0)


def test_exercise_19_as_a_likelihood():
    fixed = {"states": "HD", "transition": [[0.4, 0.6], [0.9, 0.1]]}
    model = lb.markov_chain(["DDHHD", "HDHHDH"], initial={"H": 0.7, "D": 0.3}, **fixed)
    assert lb.log_likelihood(model) == pytest.approx(math.log(0.00648 * 0.081648))
    model = lb.markov_chain("DDHHD", initial="stationary", **fixed)
    assert lb.log_likelihood(model) == pytest.approx(math.log(0.00648 / 0.3 * 0.4))


def test_a_stationary_start_of_order_2_is_unchanged_by_a_step():
    transition = random_chain(np.random.default_rng(2), 2, k=2)[1]

    def chance(word):
        model = lb.markov_chain(word, 2, states="AB", initial="stationary", transition=transition)
        return math.exp(lb.log_likelihood(model))

    assert chance("AAB") + chance("BAB") == pytest.approx(chance("AB"))


def test_rain_at_alofi():
    # R's markovchain 0.9.1: the logLikelihood of markovchainFit(method = "mle"), and its steadyStates
    model = lb.markov_chain(RAIN, given=1)
    fit = lb.fit_ml(model)
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-1040.4185473), 6)
    np.testing.assert_allclose(lb.fitted_chain(model, fit).stationary(), [0.50088706, 0.26936561, 0.22974733])
    posterior = lb.sample(model, draws=2000, chains=2, random_seed=1, progressbar=False)
    dry = lb.fitted_chain(model, posterior).sojourn_times().sel(state="0")
    assert dry.shape == (2, 2000)
    assert float(dry.mean()) == pytest.approx(550 / 187, abs=0.01)  # the mean of 1 / Beta(188, 363)


@pytest.mark.parametrize("case", ["alofi_rain_chain_ml", "lambda_chain_ml"])
def test_reference_fits(reference, shared, case):
    case = reference("markov", case)
    model = lb.markov_chain(shared / case["data"][0])
    fit, expect = lb.fit_ml(model), case["expect"]
    assert list(model.coords["state"]) == case["given"]["states"]
    counts = kernels.context_counts(
        model["symbols"].get_value(), np.zeros(1, int), 1, *np.shape(expect["counts"])
    )
    assert counts[1:].tolist() == expect["counts"]
    assert fit.log_likelihood == pytest.approx(expect["log_likelihood"], abs=1e-4)
    np.testing.assert_allclose(fit.estimates["transition"], expect["transition"], atol=1e-7)
    np.testing.assert_allclose(lb.fitted_chain(model, fit).stationary(), expect["stationary"], atol=1e-7)


def test_structural_zeros_give_absorption_with_intervals():
    model = lb.markov_chain(
        ["AABX", "ABBX", "AX"], allowed={"A": list("ABX"), "B": list("BX"), "X": "X"}, given=1
    )
    assert lb.evidence(model).log == pytest.approx(math.log(2 * 2 / 720 * 2 / 24))
    chain = lb.fitted_chain(model, lb.sample(model, draws=2000, chains=2, random_seed=1, progressbar=False))
    assert chain.absorbing == ["X"]
    assert float(chain.absorption_times().sel(state="B").mean()) == pytest.approx(
        2, abs=0.06
    )  # 1 / Beta(3, 2)
    np.testing.assert_allclose(lb.fit_ml(model).estimates["transition"][0], [0.25, 0.5, 0.25])


def test_closed_forms_follow_the_graph():
    model = lb.markov_chain("ABBAB", name="x")
    lb.set_data(model, ["AA", "BA"])
    assert lb.evidence(model).log == pytest.approx(math.log(1 / 6 * 1 / 2 * 1 / 2))
    fixed = pm.do(model, {"x::transition": np.array([[0.2, 0.8], [0.3, 0.7]])})
    assert lb.evidence(fixed).log == pytest.approx(math.log(1 / 6 * 0.2 * 0.3))
    assert likelihoods(lb.markov_chain("ABBAB", initial="stationary"))[0].conjugate() is None


def test_the_summed_density_has_the_gradient_of_its_terms():
    transition = pt.dmatrix()
    total = pm.logp(lb.MarkovSequence.dist([0.5, 0.5], transition, 4), [0, 0, 1, 1]).sum()
    [gradient] = interpret([transition], [pytensor.grad(total, transition)], stable=True)(
        [[0.2, 0.8], [0.5, 0.5]]
    )
    np.testing.assert_allclose(gradient, [[5, 1.25], [0, 2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 20}, "lower the order"),
        ({"order": 2, "given": 1}, "at least 2"),
        ({"order": 0, "initial": "free"}, "no parameter initial"),
        ({"allowed": ["A->C", "C->G", "G->A"]}, "from 'G' to 'T' at position 3"),
        ({"allowed": [("A", "Z")]}, "allowed names 'Z'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.markov_chain("ACGT", **options)


@pytest.mark.slow
def test_the_sampled_posterior_of_a_stationary_chain_matches_quadrature():
    model = lb.markov_chain("ABBBABBAAB", initial="stationary")
    a, b = np.meshgrid(*[(np.arange(400) + 0.5) / 400] * 2)
    likelihood = b / (a + b) * a**3 * (1 - a) * b**2 * (1 - b) ** 3
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    found = posterior.posterior["transition"].sel(state="A", next_state="B").mean()
    assert float(found) == pytest.approx((a * likelihood).sum() / likelihood.sum(), abs=0.015)
    assert lb.evidence(model, posterior, random_seed=1).log == pytest.approx(
        np.log(likelihood.mean()), abs=0.03
    )


def test_tables_that_do_not_fit_the_contexts_are_refused():
    codes, starts, halves = [0, 1, 1, 0], [0], np.full((4, 2), 0.5)
    with pytest.raises(ValueError, match="a row for each context"):
        SequenceTerms().run(np.full(3, 1 / 3), halves[:3], codes, starts, 0, np.zeros((5, 2)))
    with pytest.raises(ValueError, match="another shape"):
        TotalAndGradient(SequenceTerms()).run(np.full(4, 0.25), halves, codes, starts, 0, np.zeros((3, 2)))
    model = lb.markov_chain("DHHD")
    model["symbols"].set_value(np.int32([0, 1, 2, 0]))
    with pytest.raises(ValueError, match="not below the number of states"):
        lb.fit_ml(model)
