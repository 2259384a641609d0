"""Parameters of the count factories that vary by row."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import likebayes_pm as lb

X = np.arange(12) / 4
Y = np.array([0, 3, 0, 1, 9, 2, 0, 14, 5, 22, 6, 41])
EXPOSURE = np.tile([1, 2], 6)
MEAN, SHARE = np.exp(X), special.expit(X - 1)
TABLE = np.column_stack([Y, Y[::-1], np.full(12, 3)])
PROBS = special.softmax(np.outer(X, [1, -1, 0]), axis=1)


def regression(factory, keyword, link, y=Y, x=X, **options):
    with pm.Model() as model:
        predictor = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * pm.Data("x", x)
        factory(y, **{keyword: link(predictor)}, **options)
    return model


def negative_binomial(mean, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mean))


CASES = {
    "zero-inflated negative binomial": (
        lambda: lb.negative_binomial(Y, mean=MEAN, alpha=X + 1, zero_inflation=SHARE, exposure=EXPOSURE),
        np.log(SHARE * (Y == 0) + (1 - SHARE) * negative_binomial(MEAN * EXPOSURE, X + 1).pmf(Y)),
    ),
    "truncated": (
        lambda: lb.poisson(Y, rate=MEAN, truncate=(1, None)),
        (stats.poisson.logpmf(Y, MEAN) - stats.poisson.logsf(0, MEAN))[Y > 0],
    ),
    "mixture": (
        lambda: lb.poisson_mixture(Y, weights=np.column_stack([SHARE, 1 - SHARE]), rate=[9, 1]),
        np.log(SHARE * stats.poisson.pmf(Y, 9) + (1 - SHARE) * stats.poisson.pmf(Y, 1)),
    ),
    "beta-binomial": (
        lambda: lb.beta_binomial(Y, 45, prob=0.3, concentration=MEAN),
        stats.betabinom.logpmf(Y, 45, 0.3 * MEAN, 0.7 * MEAN),
    ),
    "normal": (lambda: lb.normal(Y, mean=5, sd=MEAN), stats.norm.logpdf(Y, 5, MEAN)),
    "exponential": (lambda: lb.exponential(Y, rate=SHARE), stats.expon.logpdf(Y, scale=1 / SHARE)),
    "gamma": (lambda: lb.gamma(Y + 1, shape=MEAN, rate=2), stats.gamma.logpdf(Y + 1, MEAN, scale=0.5)),
    "multinomial": (
        lambda: lb.multinomial(TABLE, probs=PROBS),
        stats.multinomial.logpmf(TABLE, TABLE.sum(axis=1), PROBS),
    ),
    "Dirichlet-multinomial in groups": (
        lambda: lb.dirichlet_multinomial(TABLE, groups=list("ab") * 6, probs=PROBS, concentration=[2, 4]),
        stats.dirichlet_multinomial.logpmf(TABLE, 2 * EXPOSURE[:, None] * PROBS, TABLE.sum(axis=1)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_equals_scipys(case):
    build, terms = CASES[case]
    assert lb.log_likelihood(build()) == pytest.approx(terms.sum(), abs=1e-9)


@given(st.lists(st.booleans(), min_size=12, max_size=12).filter(any))
def test_missing_counts_take_their_rows_values_with_them(seen):
    model = lb.poisson(np.where(seen, Y, np.nan), rate=MEAN)
    assert lb.log_likelihood(model) == pytest.approx(stats.poisson.logpmf(Y, MEAN)[seen].sum())


def test_values_are_matched_to_named_rows():
    names = list("abcdefghijkl")
    model = lb.poisson(pd.Series(Y, names), rate=pd.Series(MEAN, names)[::-1])
    assert lb.log_likelihood(model) == pytest.approx(stats.poisson.logpmf(Y, MEAN).sum())


# R 4.2.2: glm(y ~ x + offset(log(t)), family=poisson), MASS::glm.nb, glm(cbind(y, 45 - y) ~ x, family=binomial)
@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ((lb.poisson, "rate", pt.exp), {"exposure": EXPOSURE}, [-35.545529, -0.564113, 1.256405]),
        pytest.param(
            (lb.negative_binomial, "mean", pt.exp),
            {"exposure": EXPOSURE},
            [-31.738968, -0.401417, 1.152290],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            (lb.binomial, "prob", pt.sigmoid),
            {"trials": 45},
            [-61.442489, -4.615439, 1.822051],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_fits_equal_those_of_r(arguments, options, expected):
    fit = lb.fit_ml(regression(*arguments, **options))
    assert [fit.log_likelihood, fit.point["a"], fit.point["b"]] == pytest.approx(expected, abs=1e-4)


def test_known_errors_by_row_give_the_weighted_mean():
    fit = lb.fit_ml(lb.normal(Y, sd=MEAN))
    assert fit.point["mean"] == pytest.approx(np.average(Y, weights=MEAN**-2), abs=1e-5)


def test_new_counts_need_their_covariates():
    model, point = regression(lb.poisson, "rate", pt.exp), {"a": 0.0, "b": 1.0}
    score = lb.score(model, point, [4, None, 7], x=[1.0, 9.0, 2.0])
    assert score.elpd == pytest.approx(stats.poisson.logpmf([4, 7], np.exp([1, 2])).sum())
    with pytest.raises(lb.InputError, match="no longer has a value for each row"):
        lb.score(model, point, [4, 7])


@pytest.mark.parametrize("case", ["zero-inflated negative binomial", "truncated", "mixture", "beta-binomial"])
def test_simulations_follow_each_rows_distribution(case):
    build, terms = CASES[case]
    predicted = lb.predict(build(), draws=1500, random_seed=1)
    [[drawn], [observed]] = (predicted[group].data_vars.values() for group in predicted.children)
    matches = (drawn == observed).sum(["chain", "draw"])
    p_values = [stats.binomtest(int(n), 1500, p).pvalue for n, p in zip(matches, np.exp(terms), strict=True)]
    assert min(p_values) > 1e-4


def test_a_mixtures_memberships_use_each_rows_weights():
    build, terms = CASES["mixture"]
    expected = SHARE * stats.poisson.pmf(Y, 9) / np.exp(terms)
    assert lb.state_probabilities(build()).values[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: lb.poisson({0: 5, 1: 3}, rate=[1, 2]),
            "rate has a value for each row, but the data is a freq",
        ),
        (lambda: lb.poisson(Y, rate=MEAN[1:]), r"rate has shape \(11,\), but this model needs shape \(12,\)"),
        (lambda: lb.binomial(Y, 45, prob=MEAN), r"prob\[1\] is 1.28"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(lb.InputError, match=message):
        build()


@pytest.mark.slow
def test_a_dirichlet_multinomial_regression_equals_pymcs_and_reports(tmp_path):
    def build(observe):
        with pm.Model() as model:
            observe(pt.special.softmax(X[:, None] * pm.Normal("b") * np.array([1, -1, 0]), axis=1))
        return model

    ours = build(lambda p: lb.dirichlet_multinomial(TABLE, probs=p, concentration=5))
    plain = build(lambda p: pm.DirichletMultinomial("y", TABLE.sum(axis=1), 5 * p, observed=TABLE))
    assert lb.evidence(ours).log == pytest.approx(lb.evidence(plain).log, abs=1e-4)
    for rivals in [
        {"trend": ours, "constant": lb.dirichlet_multinomial(TABLE, concentration=5)},
        {"trend": regression(lb.negative_binomial, "mean", pt.exp), "constant": lb.negative_binomial(Y)},
    ]:
        comparison = lb.compare(rivals, random_seed=1, cores=1)
        assert comparison.best == "trend"
        assert "No figure" not in comparison.report(tmp_path / "report.html", overwrite=True).read_text(
            "utf-8"
        )
