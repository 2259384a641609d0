"""Each density against SciPy or a sum over hidden states, and each kernel's gradient against differences."""

import itertools
import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import logsumexp

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.ops import Pullback
from likebayes_pm.core.rising import log_rising
from likebayes_pm.counts.dirichlet_multinomial import RowTerms
from likebayes_pm.counts.hardy_weinberg.genotypes import GenotypeProbs
from likebayes_pm.counts.hardy_weinberg.locus import Cells
from likebayes_pm.counts.latent_class.likelihoods import ClassTerms, DistinctRows
from likebayes_pm.counts.lkj import PartialCorrelations
from likebayes_pm.counts.multinomial import MultinomialDensity
from likebayes_pm.counts.univariate.count_family import CountLogProbs, DistinctCounts
from likebayes_pm.counts.univariate.kernels import UNBOUNDED

pytestmark = pytest.mark.filterwarnings("error")
COUNTS = np.array([0, 3, 1, 0, 7, 3, 12])
TABLE = np.array([[3, 0, 40], [1, 20, 2], [0, 0, 0], [300, 7, 1]])
ANSWERS = np.array([[0, 1, 2], [1, -1, 0], [0, 1, 2], [-1, -1, -1], [1, 0, 1]])
ITEM_PROBS = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))


@given(st.floats(-8, 0), st.floats(-14, 4), st.integers(0, 400))
def test_the_rising_product_equals_its_definition(log_x, log_step, n):
    x, step, j = 10**log_x, 10**log_step, np.arange(n)
    value, d_x, d_step = log_rising(x, step, float(n))
    assert value == pytest.approx(math.fsum(np.log(x + j * step)), rel=1e-12, abs=1e-11)
    assert d_x == pytest.approx((1 / (x + j * step)).sum(), rel=1e-9)
    assert d_step == pytest.approx((j / (x + j * step)).sum(), rel=1e-5, abs=1e-13 / step)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (MultinomialDensity(), ([4, 0, 2, 5], [0.2, 0.8, 0.4, 0.6], [0, 0, 1, 1], [4, 7])),
        (GenotypeProbs(), ([0.2, 0.3, 0.5], 0.1, *Cells.codominant(3).with_males())),
        (RowTerms(), (TABLE, np.zeros(4), [0, 1, 0, 1], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], [0.3, 0.002])),
        (
            CountLogProbs(),
            (COUNTS, np.linspace(1, 2, 7), [[0.3, 0.7]], [[0.5, 6.0]], [0.4], [0, UNBOUNDED], 0),
        ),
        (
            CountLogProbs(),
            (COUNTS + 2, np.linspace(1, 2, 7), [[0.3, 0.7]], [[0.5, 6.0]], [0.4], [2, UNBOUNDED], 0),
        ),
        (CountLogProbs(), (COUNTS + 1, np.ones(7), [[1.0]], [[0.2]], [30.0], [1, UNBOUNDED], 0)),
        (CountLogProbs(), (COUNTS + 9, np.ones(7), [[1.0]], [[0.2]], [0.01], [9, UNBOUNDED], 0)),
        (CountLogProbs(), (COUNTS + 1, np.ones(7), [[0.3, 0.7]], [[0.5, 6.0]], [0.01], [1, 15], 0)),
        (CountLogProbs(), (COUNTS, np.full(7, 12), [[1.0]], [[0.3]], [0.2], [0, UNBOUNDED], 1)),
        (
            CountLogProbs(),
            ([1, 4], [1, 2], [[0.3, 0.7], [0.6, 0.4]], [[0.5, 6], [2, 3]], [0.4, 2], [1, 15], 0),
        ),
        (ClassTerms(), (ANSWERS, np.ones(5), np.arange(5), [1, 3, 0, 2, 1], [0.3, 0.7], ITEM_PROBS)),
    ],
)
def test_gradients_equal_differences(op, inputs):
    rng = np.random.default_rng(1)
    weights = rng.normal(size=op.run(*inputs)[0].shape)
    for position, gradient in zip(op.differentiable, Pullback(op).run(*inputs, weights), strict=True):
        step = 1e-6 * rng.normal(size=gradient.shape) * inputs[position]
        ahead, behind = (
            op.run(*inputs[:position], inputs[position] + s, *inputs[position + 1 :])[0]
            for s in (step, -step)
        )
        assert (gradient * step).sum() == pytest.approx(
            (weights * (ahead - behind)).sum() / 2, rel=1e-5, abs=1e-13
        )


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(1, 2)), min_size=1, max_size=40))
def test_compression_loses_nothing(rows):
    values, sizes, index = DistinctCounts().run(*np.array(rows).T)
    patterns, counts, which = DistinctRows().run(rows, np.ones(len(rows)))
    assert list(zip(values[index], sizes[index], strict=True)) == rows == list(map(tuple, patterns[which]))
    assert len(values) == len(patterns) == len(set(rows))
    assert counts.tolist() == np.bincount(which).tolist()


def nbinom(mean, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mean))


def mixture(values):
    return 0.3 * stats.poisson.pmf(values, 1) + 0.7 * stats.poisson.pmf(values, 6)


ROWS = np.random.default_rng(2).normal(size=(6, 3))
CORRELATION = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])
WAITS = np.array([0.5, 2.0, 1.1])
CASES = {
    "inbreeding": (
        lambda: lb.hardy_weinberg([5, 3, 2], allele_freq=0.6, inbreeding=0.25),
        stats.multinomial.logpmf([5, 3, 2], 10, [0.42, 0.36, 0.22]),
    ),
    "X-linked": (
        lambda: lb.hardy_weinberg([5, 3, 2], males=[4, 1], allele_freq=0.6),
        stats.multinomial.logpmf([5, 3, 2], 10, [0.36, 0.48, 0.16]) + stats.binom.logpmf(4, 5, 0.6),
    ),
    "ABO": (
        lambda: lb.hardy_weinberg(
            {"O": 4, "A": 5, "B": 2, "AB": 1}, phenotypes="ABO", allele_freq=[0.3, 0.1, 0.6]
        ),
        stats.multinomial.logpmf([5, 2, 1, 4], 12, [0.45, 0.13, 0.06, 0.36]),
    ),
    "fixed allele": (lambda: lb.hardy_weinberg([9, 0, 0], allele_freq=1.0), 0.0),
    "impossible allele": (lambda: lb.hardy_weinberg([9, 1, 0], allele_freq=1.0), -np.inf),
    "rows": (
        lambda: lb.multinomial(TABLE, probs=[0.2, 0.3, 0.5]),
        stats.multinomial.logpmf(TABLE, TABLE.sum(axis=1), [0.2, 0.3, 0.5]),
    ),
    "groups": (
        lambda: lb.dirichlet_multinomial(
            TABLE, groups=list("xyxy"), probs=[0.2, 0.3, 0.5], concentration={"y": 100, "x": 10}
        ),
        stats.dirichlet_multinomial.logpmf(
            TABLE, np.outer([10, 100, 10, 100], [0.2, 0.3, 0.5]), TABLE.sum(axis=1)
        ),
    ),
    "exposure": (
        lambda: lb.poisson(COUNTS, exposure=COUNTS + 0.5, rate=2),
        stats.poisson.logpmf(COUNTS, 2 * COUNTS + 1),
    ),
    "rate 0": (lambda: lb.poisson([0, 0], rate=0), 0.0),
    "negative binomial": (
        lambda: lb.negative_binomial(COUNTS, mean=3, alpha=0.7),
        nbinom(3, 0.7).logpmf(COUNTS),
    ),
    "its limit": (lambda: lb.negative_binomial(COUNTS, mean=3, alpha=1e15), stats.poisson.logpmf(COUNTS, 3)),
    "zero-inflated": (
        lambda: lb.poisson(COUNTS, rate=3, zero_inflation=0.2),
        np.log(0.2 * (COUNTS == 0) + 0.8 * stats.poisson.pmf(COUNTS, 3)),
    ),
    "zero-truncated": (
        lambda: lb.poisson([1, 2], rate=1e-9, truncate=(1, None)),
        stats.poisson.logpmf([1, 2], 1e-9) - np.log(-np.expm1(-1e-9)),
    ),
    "truncated mixture": (
        lambda: lb.poisson_mixture(COUNTS, weights=[0.3, 0.7], rate=[1, 6], truncate=(1, 9)),
        np.log(mixture([3, 1, 7, 3]) / mixture(range(1, 10)).sum()),
    ),
    "table": (
        lambda: lb.poisson({0: 10**12, 10**7: 3}, rate=2),
        stats.poisson.logpmf([0, 10**7], 2) * [10**12, 3],
    ),
    "beta-binomial": (
        lambda: lb.beta_binomial(COUNTS, 12, prob=0.25, concentration=4),
        stats.betabinom.logpmf(COUNTS, 12, 1, 3),
    ),
    "normal table": (
        lambda: lb.normal({1.5: 4, -2.0: 1}, mean=1, sd=2),
        stats.norm.logpdf([1.5, -2], 1, 2) * [4, 1],
    ),
    "exponential": (lambda: lb.exponential([0, 2.5], rate=2), stats.expon.logpdf([0, 2.5], scale=0.5)),
    "gamma": (lambda: lb.gamma(WAITS, shape=3, rate=2), stats.gamma.logpdf(WAITS, 3, scale=0.5)),
    "multivariate": (
        lambda: lb.multivariate_normal(ROWS, mean=[0, 1, 2], sd=[1, 2, 3], correlation=CORRELATION),
        stats.multivariate_normal.logpdf(ROWS, [0, 1, 2], CORRELATION * np.outer([1, 2, 3], [1, 2, 3])),
    ),
    "tags": (
        lambda: lb.tag_survival([8, 5, 5], released=10, tag_loss=[0.1, 0.2], death=0.5),
        stats.binom.logpmf([8, 5, 5], [10, 8, 5], [0.45, 0.4, 0.4]),
    ),
    "diagnostic test": (
        lambda: lb.diagnostic_test(
            (5, 40), healthy=(1, 30), prevalence=0.1, sensitivity=0.9, specificity=0.95
        ),
        stats.binom.logpmf([5, 1], [40, 30], [0.135, 0.05]),
    ),
    "classes": (
        lambda: lb.latent_class(
            np.where(ANSWERS < 0, np.nan, ANSWERS), weights=[0.3, 0.7], item_probs=ITEM_PROBS
        ),
        [
            np.log(
                sum(
                    w * math.prod(ITEM_PROBS[k, i, a] for i, a in enumerate(row) if a >= 0)
                    for k, w in enumerate([0.3, 0.7])
                )
            )
            for row in ANSWERS
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_log_likelihoods(name):
    build, terms = CASES[name]
    assert lb.log_likelihood(build()) == pytest.approx(np.sum(terms), rel=1e-11, abs=1e-10)


def test_populations_integrate_over_their_own_frequencies():
    def population(counts):
        def density(p):
            return stats.multinomial.pmf(
                counts, sum(counts), [p * p, 2 * p * (1 - p), (1 - p) ** 2]
            ) * stats.beta.pdf(p, 2.8, 1.2)

        return math.log(integrate.quad(density, 0, 1)[0])

    model = lb.hardy_weinberg({"east": [8, 3, 1], "west": [2, 5, 4]}, allele_freq=0.7, fst=0.2)
    assert lb.log_likelihood(model) == pytest.approx(population([8, 3, 1]) + population([2, 5, 4]))
    east = lb.population_frequencies(model, random_seed=1).sel(population="east", allele="A")
    assert stats.kstest(east, stats.beta(2.8 + 19, 1.2 + 5).cdf).pvalue > 0.01


def test_many_items_do_not_underflow():
    probs = np.tile([[[0.5, 0.5]], [[0.9, 0.1]]], (1, 5000, 1))
    [terms] = ClassTerms().run(np.ones((1, 5000)), [1], [0], [1], [0.5, 0.5], probs)
    assert terms.item() == pytest.approx(logsumexp(5000 * np.log([0.5, 0.1]) + np.log(0.5)))


def test_the_correlation_prior_is_normalised_and_its_transform_inverts():
    transform, x = PartialCorrelations(4), pt.dvector()
    pairs = transform.backward(x)
    function = interpret([x], [pairs, transform.forward(pairs), transform.log_jac_det(x)])
    point = np.random.default_rng(0).normal(size=6)
    _, back, log_det = function(point)
    jacobian = [(function(point + h)[0] - function(point - h)[0]) / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(back, point)
    assert log_det == pytest.approx(np.linalg.slogdet(jacobian)[1])
    # The 3 by 3 correlation matrices have the volume π²/2, and a mean determinant of 3/8.
    densities = interpret([], [pm.logp(lb.Correlations.dist(3, eta), np.zeros(3)) for eta in (1, 2)])()
    np.testing.assert_allclose(np.exp(densities), [2 / np.pi**2, 16 / 3 / np.pi**2])
    draws = pm.draw(lb.Correlations.dist(4, 2.0, size=1000), mode="FAST_COMPILE", random_seed=1)
    assert all(stats.kstest(column, stats.beta(3, 3, -1, 2).cdf).pvalue > 0.005 for column in draws.T)


SMALL_MODELS = {
    "X-linked": lambda: lb.hardy_weinberg([1, 1, 1], males=[1, 1], allele_freq=0.6, inbreeding=0.3),
    "populations": lambda: lb.hardy_weinberg({"a": [1, 1, 0], "b": [0, 1, 0]}, allele_freq=0.6, fst=0.3),
    "multinomial": lambda: lb.multinomial([1, 2, 0], probs=[0.2, 0.3, 0.5]),
    "rows": lambda: lb.dirichlet_multinomial([[2, 1], [1, 1]], probs=0.3, concentration=2),
    "truncated": lambda: lb.negative_binomial([2, 3], exposure=[1, 2], mean=0.1, alpha=2, truncate=(2, 4)),
    "mixture": lambda: lb.poisson_mixture([2], weights=[0.3, 0.7], rate=[1, 6], truncate=(1, 9)),
    "beta-binomial": lambda: lb.beta_binomial([1, 1], [2, 3], prob=0.3, concentration=2),
    "tags": lambda: lb.tag_survival([2, 1], released=3, tag_loss=[0.1, 0.3], death=0.2),
    "classes": lambda: lb.latent_class(
        [[0, 1, None], [2, None, None], [None, None, 1]], weights=[0.3, 0.7], item_probs=ITEM_PROBS
    ),
}


def test_a_zero_truncated_tail_may_be_of_any_length():
    """As alpha falls the distribution tends to the logarithmic series, here with its mass spread up to 10⁹."""
    model = lb.negative_binomial([1, 5], mean=1, alpha=1e-9, truncate=(1, None))
    assert lb.log_likelihood(model) == pytest.approx(stats.logser.logpmf([1, 5], 1 - 1e-9).sum(), abs=1e-6)


def test_too_few_allele_frequencies_or_totals_are_refused():
    with pytest.raises(ValueError, match="more alleles"):
        GenotypeProbs().run([0.5, 0.5], 0.0, *Cells.codominant(3))
    with pytest.raises(ValueError, match="males"):
        MultinomialDensity().run([1, 1], [1.0, 1.0], [0, 1], [1])


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_simulators_follow_their_densities(name):
    [rv] = SMALL_MODELS[name]().observed_RVs
    parameters = interpret([], rv.owner.op.dist_params(rv.owner))()
    rng, value = np.random.default_rng(1), rv.type()
    draws = [rv.owner.op.simulate(rng, *parameters) for _ in range(1500)]
    outcomes, counts = np.unique(draws, axis=0, return_counts=True)
    density = interpret([value], [pm.logp(rv, value).sum()], stable=True)
    probs = np.exp([density(outcome)[0] for outcome in outcomes])
    assert 0.97 < probs.sum() < 1 + 1e-9
    assert stats.chisquare(counts, probs / probs.sum() * 1500).pvalue > 0.001


def test_sample_spaces_of_every_genotype_table_sum_to_one():
    tables = [t for t in itertools.product(range(4), repeat=6) if sum(t) == 3]
    value = pt.lvector()
    density = interpret([value], [pm.logp(lb.HardyWeinberg.dist([0.2, 0.3, 0.5], 3, -0.25), value)])
    assert np.exp([density(table)[0] for table in tables]).sum() == pytest.approx(1)
