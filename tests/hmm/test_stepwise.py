"""Exposures and gaps that differ at every step, against a plain forward pass and finite differences."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.hmm.emissions.ops import StepwiseTerms
from likebayes_pm.inference.model.density import LIKELIHOOD
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.markov.forward.interpolation import BIN_WIDTH, NODE_PLACES
from likebayes_pm.markov.matrices.ops import MatrixExponential

STEPS, FIRST_OF_SECOND = 3000, 1100
MEANS, ALPHAS, INITIAL = np.array([2.0, 30, 90]), np.array([0.7, 8, 1e7]), np.array([0.2, 0.3, 0.5])
MOVES = np.array([[0.9, 0.04, 0.06], [0.01, 0.97, 0.02], [0.1, 0.2, 0.7]])
OFF_DIAGONAL = ~np.eye(3, dtype=bool)


def forward(logs, matrices):
    total = 0.0
    for t, (row, matrix) in enumerate(zip(np.nan_to_num(logs, neginf=-np.inf), matrices, strict=True)):
        if t in (0, FIRST_OF_SECOND):
            predicted = np.log(INITIAL)
        else:
            predicted = special.logsumexp(predicted[:, None], b=matrix, axis=0)
        term = special.logsumexp(predicted + row)
        total, predicted = total + term, predicted + row - term
    return total


def case(emission, with_exposure, with_gaps, frozen=False):
    """A model of two sequences with missing steps, values of its parameters, and their log-likelihood."""
    rng = np.random.default_rng(1)
    exposure = rng.lognormal(3, 1, STEPS) * (rng.random(STEPS) < 0.99) if with_exposure else np.ones(STEPS)
    y = rng.poisson(exposure * MEANS[(rng.random(STEPS) < 0.05).cumsum() % 3]).astype(float)
    y[rng.random(STEPS) < 0.05] = np.nan
    mu, values, options = exposure[:, None] * MEANS, {"initial": INITIAL}, {}
    if emission == "poisson":
        values["rate"], logs = MEANS, stats.poisson.logpmf(y[:, None], mu)
    elif emission == "normal":
        values |= {"mean": MEANS, "sd": MEANS**0.5}
        logs = stats.norm.logpdf(y[:, None], MEANS, MEANS**0.5)
    else:
        values |= {"mean": MEANS, "alpha": ALPHAS}
        logs = stats.nbinom.logpmf(y[:, None], ALPHAS, ALPHAS / (ALPHAS + mu))
    if with_exposure:
        options["exposure"] = exposure
    if with_gaps:
        gaps = rng.lognormal(0, 1, STEPS) * (rng.random(STEPS) < 0.99)
        gaps[::500] = 1e4
        options["positions"], values["switch_rates"] = gaps.cumsum(), MOVES[OFF_DIAGONAL]
        matrices = linalg.expm(np.diff(gaps.cumsum(), prepend=0)[:, None, None] * (MOVES - np.eye(3)))
    else:
        values["transition"] = np.where(OFF_DIAGONAL, 1e-60, 1.0) if frozen else MOVES
        matrices = [values["transition"]] * STEPS
    model = lb.hidden_markov(np.split(y, [FIRST_OF_SECOND]), 3, emission=emission, **options)
    return model, values, forward(logs, matrices)


@pytest.mark.parametrize(
    "settings",
    [
        ("negative_binomial", True, False),
        pytest.param(("negative_binomial", True, False, True), marks=pytest.mark.slow),  # needs the log scale
        pytest.param(("poisson", True, False), marks=pytest.mark.slow),
        pytest.param(("poisson", True, True), marks=pytest.mark.slow),
        pytest.param(("poisson", False, True), marks=pytest.mark.slow),
        pytest.param(("normal", False, True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_likelihood_and_its_gradient(settings):
    model, values, expected = case(*settings)
    [terms] = model.logp(model.observed_RVs, sum=False)
    assert isinstance(terms.owner.op, StepwiseTerms)
    target = workspace(model).target()
    x = target.layout.vector(values)
    [value], _, [gradient] = target.evaluate(x[None], LIKELIHOOD)
    assert value == pytest.approx(expected, rel=1e-9)  # SciPy loses digits at a large alpha
    assert total_log_likelihood(model, {k: v[None] for k, v in values.items()})[0] == pytest.approx(
        value, rel=1e-12
    )
    above, below = (target.evaluate(x + step * np.eye(len(x)), LIKELIHOOD)[0] for step in (1e-5, -1e-5))
    assert gradient == pytest.approx((above - below) / 2e-5, rel=1e-5, abs=1e-3)


@pytest.mark.parametrize("emission", ["negative_binomial", pytest.param("poisson", marks=pytest.mark.slow)])
def test_an_em_step_is_that_of_the_full_table(emission):
    model, values, _ = case(emission, True, False)
    [likelihood] = likelihoods(model)
    [estimate], family, steps = (
        likelihood.arrays.estimates(values, 1),
        likelihood.emission,
        likelihood.arrays.steps,
    )
    update, counts = family.update(steps, estimate, {}), family.chain(steps, estimate).expected_counts()
    assert update.transition == pytest.approx(counts.transition, rel=1e-7)
    for name, expected in family.estimate(steps.distinct, counts.emission, {}).items():
        assert update.parameters[name] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("steps", [40_000, 300_000])  # several blocks, with the emissions kept and not kept
def test_a_long_series_gives_the_leave_one_out_terms_and_counts_of_the_full_table(steps):
    rng = np.random.default_rng(steps)
    exposure = rng.lognormal(0, 0.3, steps)
    counts = rng.poisson(exposure * MEANS[np.arange(steps) // 70 % 3])
    values = {"mean": MEANS, "alpha": ALPHAS, "initial": INITIAL, "transition": MOVES}
    [likelihood] = likelihoods(
        lb.hidden_markov(counts, 3, emission="negative_binomial", exposure=exposure, **values)
    )
    family, prepared = likelihood.emission, likelihood.arrays.steps
    chain, update = family.chain(prepared, values), family.update(prepared, values, {})
    assert update.transition == pytest.approx(chain.expected_counts().transition, rel=1e-7)
    assert update.parameters["mean"] == pytest.approx(
        counts @ chain.smoothed() / (exposure @ chain.smoothed())
    )
    np.testing.assert_allclose(current_values([likelihood.pointwise()])[0], chain.leave_one_out(), atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_interpolated_matrices_are_right_for_rates_of_any_size(seed):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 4, (4, 4))
    rates -= np.diag(rates.sum(axis=1))
    for shortest in np.logspace(-6, 0, 13):
        times = shortest * (1 + BIN_WIDTH * (np.append(NODE_PLACES, 1) + 1) / 2)
        at = MatrixExponential().run(rates[None], np.zeros(len(times)), times)[0].reshape(len(times), -1)
        polynomial = np.polyfit(NODE_PLACES, at[:-1], len(NODE_PLACES) - 1)
        assert polynomial.sum(axis=0) == pytest.approx(at[-1], abs=1e-11)  # the worst place is a bin's end
