"""Every emission family and kind of transition against SciPy's densities summed over every path."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph import graph_replace
from scipy import linalg, special, stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.hmm.emissions.ops import DensityTable, DistinctRows, MultivariateTable, NormalForwardTerms
from likebayes_pm.hmm.emissions.priors import vine_of
from likebayes_pm.markov.forward.log_space import LEAVE_ONE_OUT

START, MOVES = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.35, 0.65]])
CHAIN = {"initial": START, "transition": MOVES}
COUNTS = np.array([3, 0, np.nan, 9, 3])
SIZES = np.array([9, 2, 4, 11, 5.0])
PAIRS = np.array([[0.2, 1.0], [np.nan, 2.5], [np.nan, np.nan], [-1.0, 0.3], [1.5, np.nan]])
MEAN, SD, CORRELATION = (
    np.array([[0, 1.0], [1, 2]]),
    np.array([[1, 2], [0.5, 1]]),
    [[[1, 0.6], [0.6, 1]], [[1, -0.3], [-0.3, 1]]],
)
Y, N = COUNTS[:, None], SIZES[:, None]


def every_path(log_emission, initial=START, transitions=None):
    logs = np.nan_to_num(log_emission, neginf=-np.inf)
    transitions = [MOVES] * len(logs) if transitions is None else transitions
    totals = [
        np.log(initial[path[0]])
        + sum(np.log(transitions[t][path[t - 1], path[t]]) for t in range(1, len(path)))
        + logs[range(len(path)), path].sum()
        for path in itertools.product(range(2), repeat=len(logs))
    ]
    return special.logsumexp(totals)


def density(model):
    """The log-likelihood of a model with nothing free, through its graph."""
    return float(interpret([], [model.observedlogp], stable=True)()[0])


def partial_normal(row, k):
    seen = ~np.isnan(row)
    covariance = (SD[k][:, None] * CORRELATION[k] * SD[k])[np.ix_(seen, seen)]
    return stats.multivariate_normal.logpdf(row[seen], MEAN[k][seen], covariance) if seen.any() else 0.0


CASES = {
    "poisson": (COUNTS, {"rate": [0, 6]}, stats.poisson.logpmf(Y, [0, 6])),
    "poisson exposure": (
        COUNTS,
        {"rate": [0.2, 1], "exposure": SIZES},
        stats.poisson.logpmf(Y, N * [0.2, 1]),
    ),
    "negative_binomial": (
        COUNTS,
        {"mean": [0.2, 1], "alpha": [0.7, 30], "exposure": SIZES},
        stats.nbinom.logpmf(Y, [0.7, 30], np.array([0.7, 30]) / (N * [0.2, 1] + [0.7, 30])),
    ),
    "negative_binomial limit": (COUNTS, {"mean": [2, 6], "alpha": 1e15}, stats.poisson.logpmf(Y, [2, 6])),
    "binomial": (COUNTS, {"prob": [0, 0.6], "trials": SIZES}, stats.binom.logpmf(Y, N, [0, 0.6])),
    "normal": (COUNTS, {"mean": [1, 6], "sd": [2, 3]}, stats.norm.logpdf(Y, [1, 6], [2, 3])),
    "normal columns": (
        PAIRS,
        {"mean": MEAN, "sd": SD},
        np.nansum(stats.norm.logpdf(PAIRS[:, None], MEAN, SD), 2),
    ),
    "multivariate_normal": (
        PAIRS,
        {"mean": MEAN, "sd": SD, "correlation": CORRELATION},
        [[partial_normal(row, k) for k in range(2)] for row in PAIRS],
    ),
    "categorical": (
        ["b", "a", None, "c", "b"],
        {"symbol_probs": [{"c": 0.5, "a": 0.2, "b": 0.3}, {"a": 0.9, "b": 0.1, "c": 0}]},
        np.log([[0.3, 0.1], [0.2, 0.9], [1, 1], [0.5, 1e-300], [0.3, 0.1]]),
    ),
}
CASES["categorical"][1]["symbol_probs"] = dict(enumerate(CASES["categorical"][1]["symbol_probs"]))
OWN = {
    "class": (
        pm.Gamma,
        COUNTS + 1,
        {"alpha": [2, 5], "beta": 0.5},
        stats.gamma.logpdf(Y + 1, [2, 5], scale=2),
    ),
    "discrete": (pm.Geometric, COUNTS + 1, {"p": [0.2, 0.5]}, stats.geom.logpmf(Y + 1, [0.2, 0.5])),
    "regression": (
        lambda slope, x: pm.StudentT.dist(4, mu=slope * x),
        COUNTS,
        {"slope": [0.3, 0.8], "per_step": {"x": SIZES}},
        stats.t.logpdf(Y, 4, N * [0.3, 0.8]),
    ),
    "density": (
        lambda value, a: -abs(value - a) - np.log(2),
        COUNTS,
        {"a": [1, 4]},
        stats.laplace.logpdf(Y, [1, 4]),
    ),
    "vector": (
        lambda a: pm.Dirichlet.dist(a),
        np.array([[0.2, 0.8], [0.6, 0.4]]),
        {"a": [[1, 3], [5, 2]]},
        stats.beta.logpdf([[0.2], [0.6]], [1, 5], [3, 2]),
    ),
}


@pytest.mark.parametrize("case", [*CASES, *OWN])
def test_the_density_and_the_decoder_equal_the_sum_over_every_path(case):
    emission, values, arguments, logs = OWN[case] if case in OWN else (case.split()[0], *CASES[case])
    model = lb.hidden_markov(values, 2, emission=emission, **CHAIN, **arguments)
    [likelihood] = likelihoods(model)
    [chain] = likelihood.chains(None, 1)
    logs = np.array(logs, float)
    assert density(model) == pytest.approx(every_path(logs), abs=1e-10)
    assert chain.log_likelihood() == pytest.approx(every_path(logs), abs=1e-10)
    left_out = [
        every_path(logs) - every_path(np.where(np.arange(len(logs))[:, None] == t, 0, logs))
        for t in range(len(logs))
    ]
    np.testing.assert_allclose(interpret([], [likelihood.pointwise()])()[0], left_out, atol=1e-10)


@pytest.mark.parametrize(
    ("emission", "arguments", "means", "variances"),
    [
        ("poisson", {"rate": [1, 3], "exposure": 2}, [2, 6], [2, 6]),
        ("negative_binomial", {"mean": [2, 6], "alpha": [1, 3]}, [2, 6], [6, 18]),
        ("binomial", {"prob": [0.1, 0.5], "trials": 10}, [1, 5], [0.9, 2.5]),
        ("normal", {"mean": [2, 6], "sd": [1, 3]}, [2, 6], [1, 9]),
        ("categorical", {"symbol_probs": [[1, 0], [0.4, 0.6]]}, [0, 0.6], [0, 0.24]),
        (pm.Gamma, {"mu": [2, 6], "sigma": [1, 3]}, [2, 6], [1, 9]),
    ],
)
def test_the_simulator_has_the_moments_of_the_model(emission, arguments, means, variances):
    model = lb.hidden_markov(
        np.arange(40_000) % 2, 2, emission=emission, initial="stationary", transition=MOVES, **arguments
    )
    draw = pm.draw(model["observations"], mode="FAST_COMPILE", random_seed=1)
    share, gap = np.array([7, 2]) / 9, means[1] - means[0]
    between = share.prod() * gap**2
    # About four standard errors of 40,000 correlated steps.
    assert draw.mean() == pytest.approx(share @ means, rel=0.06)
    assert draw.var() == pytest.approx(share @ variances + between, rel=0.08)
    assert np.cov(draw[1:], draw[:-1])[0, 1] == pytest.approx(0.55 * between, rel=0.15)


def test_simulated_variables_are_correlated():
    fixed = {"mean": MEAN, "sd": SD, "correlation": CORRELATION, "initial": [1, 0], "transition": np.eye(2)}
    model = lb.hidden_markov(np.zeros((20_000, 2)), 2, emission="multivariate_normal", **fixed)
    draw = pm.draw(model["observations"], mode="FAST_COMPILE", random_seed=1)
    np.testing.assert_allclose(np.cov(draw.T), [[1, 1.2], [1.2, 4]], rtol=0.05)


def assert_pullback(op, inputs, weights):
    gradients = op.pullback_kernel()(*inputs, weights)
    for position, gradient in zip(op.differentiable, gradients, strict=True):
        direction = np.random.default_rng(position).normal(size=gradient.shape)
        if isinstance(op, MultivariateTable) and position == 2:
            direction += direction.mT
        ends = [
            [*inputs[:position], inputs[position] + h * direction, *inputs[position + 1 :]]
            for h in (1e-6, -1e-6)
        ]
        slope = ((op.run(*ends[0])[0] - op.run(*ends[1])[0]) * weights).sum() / 2e-6
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial", "normal"])
def test_table_gradients_match_finite_differences(family):
    rng = np.random.default_rng(0)
    steps = np.column_stack([COUNTS, [0, 2, 1, np.nan, 5], SIZES, [0, 0, 1, 1, 2]])
    inputs = [steps, rng.uniform(0.1, 0.9, (3, 4, 2)), rng.uniform(0.5, 3, (1, 4, 2)), True]
    assert_pullback(DensityTable(family), inputs, rng.normal(size=(5, 4)))


def test_multivariate_gradients_match_finite_differences():
    covariance = SD[:, :, None] * np.array(CORRELATION) * SD[:, None, :]
    assert_pullback(
        MultivariateTable(), [PAIRS, MEAN, covariance], np.random.default_rng(0).normal(size=(5, 2))
    )


@pytest.mark.parametrize("outlier", [1.0, 300.0])
@pytest.mark.parametrize("transition", [MOVES, np.array([[0.9, 0.1], [0, 1]])])
def test_the_fused_normal_sweep_agrees_with_the_table(outlier, transition):
    values = np.random.default_rng(0).normal(size=40_000)
    values[[5, 9]], values[100] = np.nan, outlier
    moves = np.where(np.arange(len(values)) % 15_000, 0, -1).astype(np.int32)
    inputs = [START[None], transition[None], np.array([-0.5, 1.0]), np.array([1.0, 0.6]), values, moves]
    op = NormalForwardTerms(2)
    total, *gradients = op.gradient_kernel()(*inputs)
    assert total == pytest.approx(op.run(*inputs)[0].sum(), rel=1e-12)
    for found, expected in zip(gradients, op.pullback_kernel()(*inputs, np.ones(len(values))), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8)
    exact = NormalForwardTerms(0).answer(LEAVE_ONE_OUT)(*inputs)
    np.testing.assert_allclose(op.answer(LEAVE_ONE_OUT)(*inputs), exact, rtol=1e-9, atol=1e-10)
    short = [START[None], MOVES[None], *inputs[2:4], values[:12], moves[:12]]
    assert_pullback(op, short, np.arange(12.0) - 5)


@given(st.integers(0, 2**32), st.integers(1, 3000))
def test_distinct_rows_rebuild_the_data(seed, count):
    steps = np.random.default_rng(seed).integers(-1, 20, (count, 2)).astype(float)
    distinct, rows = DistinctRows().run(steps, 1, True)
    np.testing.assert_array_equal(rows < 0, steps[:, 0] == -1)
    np.testing.assert_array_equal(distinct[rows[rows >= 0]], steps[rows >= 0])
    assert len(distinct) == len(np.unique(steps[rows >= 0], axis=0))


LOGS = stats.poisson.logpmf(Y, [2, 6])
POISSON = {"emission": "poisson", "rate": [2, 6]}


def test_covariates_shift_the_log_odds_of_each_move():
    model = lb.hidden_markov(COUNTS, covariates=SIZES, effects=[[0.3, -0.2]], **CHAIN, **POISSON)
    odds = [MOVES * np.exp(np.array([[0, 0.3], [-0.2, 0]]) * (x - SIZES.mean())) for x in SIZES]
    assert density(model) == pytest.approx(
        every_path(LOGS, START, [a / a.sum(1, keepdims=True) for a in odds])
    )


@pytest.mark.parametrize("effect", [None, 0.1])
def test_positions_run_the_chain_continuously(effect):
    positions, rates = np.array([0, 1, 3.5, 4.5, 20]), np.array([[-0.1, 0.1], [0.4, -0.4]])
    more = {} if effect is None else {"covariates": SIZES, "effects": effect}
    model = lb.hidden_markov(
        COUNTS,
        positions=positions,
        switch_rates={"1->0": 0.4, "0->1": 0.1},
        initial="stationary",
        **POISSON,
        **more,
    )
    times = np.diff(positions, prepend=0) * np.exp((effect or 0) * (SIZES - SIZES.mean()))
    assert density(model) == pytest.approx(
        every_path(LOGS, [0.8, 0.2], [linalg.expm(rates * t) for t in times])
    )


@pytest.mark.parametrize(
    ("emission", "name", "values"),
    [
        ("poisson", "rate", [[1, 2], [0.5, 3]]),
        ("categorical", "symbol_probs", [[[0.2, 0.8], [0.5, 0.5]], [[0.9, 0.1], [0.3, 0.7]]]),
        (pm.Poisson, "mu", [[1, 2], [0.5, 3]]),
    ],
)
def test_parameters_by_sequence_equal_separate_models(emission, name, values):
    data = {"a": [0, 1, 1, None], "b": [1, 0, 1]}
    each = {"initial": [START, START[::-1]], "transition": [MOVES, MOVES[::-1]], name: values}
    joint = lb.hidden_markov(data, emission=emission, by_sequence=list(each), **each)
    apart = [
        lb.hidden_markov(y, emission=emission, **{k: v[i] for k, v in each.items()})
        for i, y in enumerate(data.values())
    ]
    assert density(joint) == pytest.approx(sum(map(density, apart)))


def test_the_correlation_prior_is_lkj():
    model = lb.hidden_markov(np.eye(4), 2, emission="multivariate_normal", correlation=pm.LKJCorr.dist(4, 2))
    vines = pm.draw(model["correlation_vine"], 1500, mode="FAST_COMPILE", random_seed=1)
    vine = pt.dmatrix()
    function = interpret([vine], [graph_replace(model["correlation"], {model["correlation_vine"]: vine})])
    matrices = np.concatenate([function(draw)[0] for draw in vines])
    np.testing.assert_allclose(matrices.diagonal(0, 1, 2), 1)
    np.testing.assert_allclose(vine_of(matrices), np.concatenate(vines), atol=1e-9)
    # Under LKJ(eta) in d dimensions, every (r + 1) / 2 is Beta(a, a) with a = eta - 1 + d / 2.
    for i, j in [(1, 0), (3, 2)]:
        assert stats.kstest((matrices[:, i, j] + 1) / 2, stats.beta(3, 3).cdf).pvalue > 0.01
