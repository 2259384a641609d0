"""Exact posteriors and estimates against quadrature and the textbook, and that they step aside when wrong."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.array([4.1, 5.3, 3.2, 6.0])
COUNTS = np.array([0, 3, 1, 4])


def hw(p):
    return [p * p, 2 * p * (1 - p), (1 - p) ** 2]


ONE_PARAMETER = {
    "X-linked": (
        lambda: lb.hardy_weinberg([5, 3, 2], males=[4, 1], allele_freq=pm.Beta.dist(2, 3)),
        lambda p: (
            stats.multinomial.pmf([5, 3, 2], 10, hw(p)) * stats.binom.pmf(4, 5, p) * stats.beta.pdf(p, 2, 3)
        ),
        (0, 1),
    ),
    "pooled populations": (
        lambda: lb.hardy_weinberg({"a": [5, 3, 2], "b": [1, 2, 7]}, fst=0),
        lambda p: stats.multinomial.pmf([[5, 3, 2], [1, 2, 7]], 10, hw(p)).prod(),
        (0, 1),
    ),
    "rows": (
        lambda: lb.multinomial([[3, 1], [2, 2]]),
        lambda p: stats.binom.pmf([3, 2], 4, p).prod(),
        (0, 1),
    ),
    "binomial": (
        lambda: lb.binomial({3: 2, 1: 1}, 5),
        lambda p: stats.binom.pmf([3, 3, 1], 5, p).prod(),
        (0, 1),
    ),
    "one class": (
        lambda: lb.latent_class([[0], [1], [0], [None]], classes=1),
        lambda p: p * p * (1 - p),
        (0, 1),
    ),
    "exposure": (
        lambda: lb.poisson(COUNTS, exposure=[1, 2, 1, 4]),
        lambda r: stats.poisson.pmf(COUNTS, r * np.array([1, 2, 1, 4])).prod() * stats.expon.pdf(r),
        (0, 20),
    ),
    "exponential": (
        lambda: lb.exponential(VALUES),
        lambda r: stats.expon.pdf(VALUES, scale=1 / r).prod() * stats.expon.pdf(r, scale=1 / VALUES.mean()),
        (0, 5),
    ),
    "gamma": (
        lambda: lb.gamma(VALUES, shape=3, rate=pm.Gamma.dist(2, 4)),
        lambda r: stats.gamma.pdf(VALUES, 3, scale=1 / r).prod() * stats.gamma.pdf(r, 2, scale=1 / 4),
        (0, 5),
    ),
    "known sd": (
        lambda: lb.normal(VALUES, sd=2, mean=pm.Normal.dist(1, 3)),
        lambda m: stats.norm.pdf(VALUES, m, 2).prod() * stats.norm.pdf(m, 1, 3),
        (-10, 20),
    ),
    "known mean": (
        lambda: lb.normal(VALUES, mean=4),
        lambda s: (
            stats.norm.pdf(VALUES, 4, s).prod() * 2 * s * stats.invgamma.pdf(s * s, 1, scale=VALUES.var() / 2)
        ),
        (0, 200),
    ),
}


@pytest.mark.parametrize("name", ONE_PARAMETER)
def test_conjugate_posteriors_equal_quadrature(name):
    build, joint, limits = ONE_PARAMETER[name]
    exact = likelihoods(build())[0].conjugate()
    total, first = (integrate.quad(lambda x, n=n: x**n * joint(x), *limits, epsabs=0)[0] for n in (0, 1))
    assert exact.log_evidence == pytest.approx(np.log(total), abs=1e-7)
    [draws] = exact.draw(np.random.default_rng(1), 40_000).values()
    draws = draws.reshape(40_000, -1)[:, 0]
    assert draws.mean() == pytest.approx(first / total, abs=4 * draws.std() / 200)


def test_a_normal_with_both_unknown_is_multivariate_t():
    exact = likelihoods(lb.normal(VALUES))[0].conjugate()
    marginal = stats.multivariate_t(np.full(4, VALUES.mean()), VALUES.var() / 2 * (np.eye(4) + 100), df=2)
    assert exact.log_evidence == pytest.approx(marginal.logpdf(VALUES))
    mean = stats.t(6, VALUES.mean(), np.sqrt(5 * VALUES.var() / 6 / 4.01))
    assert stats.kstest(exact.draw(np.random.default_rng(1), 5000)["mean"], mean.cdf).pvalue > 0.01


def test_correlated_means_with_a_known_covariance():
    rows = np.random.default_rng(1).normal(size=(3, 2))
    model = lb.multivariate_normal(rows, mean=pm.Normal.dist(1, 2), sd=[1, 3], correlation=0.5)
    covariance = np.kron(np.eye(3), [[1, 1.5], [1.5, 9]]) + np.kron(np.ones((3, 3)), 4 * np.eye(2))
    expected = stats.multivariate_normal.logpdf(rows.ravel(), np.ones(6), covariance)
    assert likelihoods(model)[0].conjugate().log_evidence == pytest.approx(expected)
    rows = np.random.default_rng(2).normal(size=(20, 3))
    fit = lb.fit_ml(lb.multivariate_normal(rows))
    np.testing.assert_allclose(fit.estimates["correlation"], np.corrcoef(rows.T)[np.tril_indices(3, -1)])
    assert fit.n_parameters == 9


@pytest.mark.parametrize(
    "build",
    [
        lambda: lb.hardy_weinberg([5, 3, 2], inbreeding=0.1),
        lambda: lb.hardy_weinberg([5, 3, 2], inbreeding=pm.Uniform.dist(0, 1)),
        lambda: lb.hardy_weinberg([5, 3], phenotypes="dominant"),
        lambda: pm.do(lb.hardy_weinberg([5, 3, 2]), {"inbreeding": 0.3}),
        lambda: lb.poisson(COUNTS, rate=pm.Uniform.dist(0, 1)),
        lambda: lb.poisson(COUNTS, truncate=(1, None)),
        lambda: lb.poisson(COUNTS, zero_inflation=0.1),
        lambda: lb.negative_binomial(COUNTS, alpha=2, exposure=[1, 2, 3, 4]),
        lambda: lb.binomial(7, 10, prob=pm.Uniform.dist(0, 0.5)),
        lambda: lb.dirichlet_multinomial([[3, 1], [2, 2]], concentration=2),
        lambda: lb.normal(VALUES, mean=pm.Uniform.dist(0, 1)),
    ],
)
def test_closed_forms_step_aside(build):
    [likelihood] = likelihoods(build())
    assert likelihood.conjugate() is None
    assert likelihood.closed_form_ml(likelihood.value[None]) is None


def test_closed_forms_follow_new_data():
    model = lb.hardy_weinberg([1, 1, 1])
    pm.set_data({"observed_genotypes": np.array([81, 18, 1])}, model)
    assert lb.evidence(model).log == pytest.approx(-6.19856, abs=1e-5)


def test_units_change_no_conclusion():
    def factor(unit):
        return lb.evidence(lb.normal(unit * VALUES)).log - lb.evidence(lb.exponential(unit * VALUES)).log

    assert factor(1e6) == pytest.approx(factor(1))
    assert lb.evidence(lb.poisson(COUNTS, exposure=365)).log == pytest.approx(
        lb.evidence(lb.poisson(COUNTS)).log
    )


def test_a_table_and_its_list_are_the_same_data():
    table = {0: 109, 1: 65, 2: 22, 3: 3, 4: 1}
    models = {"table": lb.poisson(table), "list": lb.poisson(np.repeat(list(table), list(table.values())))}
    found = lb.compare(models, random_seed=1, progressbar=False).table
    for column in ("log_evidence", "max_log_likelihood", "bic"):
        assert found[column]["table"] == pytest.approx(found[column]["list"])
    assert found["elpd_loo"]["table"] == pytest.approx(found["elpd_loo"]["list"], abs=0.2)


@pytest.mark.parametrize(
    ("build", "data", "more"),
    [
        (lb.hardy_weinberg, [[81, 18, 1], {"aa": 1, "Aa": 1, "AA": 8}], [{}, {}]),
        (lb.hardy_weinberg, [[81, 18, 1], [8, 1, 1]], [{"males": [5, 5]}, {"males": [1, 0]}]),
        (lb.multinomial, [{"x": 3, "y": 4}, {"x": 1, "y": 9}], [{}, {}]),
        (
            lb.multinomial,
            [[[1, 2], [3, 4]], [[1, 1], [0, 5], [2, 2]]],
            [{"groups": ["a", "b"]}, {"groups": list("bab")}],
        ),
        (lb.poisson, [np.arange(300) % 7, np.arange(50) % 5], [{}, {}]),
        (lb.poisson, [[1, 2], {0: 3, 7: 2}], [{"exposure": [1, 2]}, {"exposure": 3}]),
        (lb.poisson, [{0: 3, 1: 2}, [90, 2, 2]], [{}, {}]),
        (lb.normal, [VALUES, [1.0, 2.0]], [{}, {}]),
        (lb.multivariate_normal, [np.eye(3)[:, :2], [[1, 2], [3, 5], [0, 0], [1, 1]]], [{}, {}]),
    ],
)
def test_new_data_is_read_as_the_factory_would(build, data, more):
    model = build(data[0], **more[0])
    point = lb.fit_ml(model).point
    lb.set_data(model, data[1], **more[1])
    assert lb.log_likelihood(model, **point) == pytest.approx(
        lb.log_likelihood(build(data[1], **more[1]), **point)
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: lb.hardy_weinberg([5, 3, 2], males=[1, 3], allele_freq=0.6),
        lambda: lb.binomial(7, 10, prob=0.4),
        lambda: lb.poisson({0: 3, 4: 2}, rate=2),
        lambda: lb.tag_survival([8, 5, 5], released=10, tag_loss=0.1, death=0.2),
    ],
)
def test_the_units_add_up_to_the_likelihood(build):
    model = build()
    [likelihood] = likelihoods(model)
    [[terms]], counts = likelihood.at(None, [likelihood.pointwise()]), likelihood.multiplicities()
    assert terms @ counts + likelihood.sample_space().log_orderings == pytest.approx(lb.log_likelihood(model))
    assert likelihood.with_multiplicities(counts[None])[0].tolist() == likelihood.value.tolist()


@pytest.mark.parametrize(
    "build",
    [
        lambda: lb.hardy_weinberg({"A": 186, "B": 38, "AB": 13, "O": 284}, phenotypes="ABO"),
        lambda: lb.poisson_mixture([0, 1, 1, 9, 14, 3], exposure=[1, 2, 1, 1, 2, 1]),
        lambda: lb.latent_class(
            [["x", 1, "c"], ["y", 2, "c"], ["x", 3, None], [None, 1, "c"], ["y", 3, "c"]]
        ),
    ],
)
def test_em_steps_raise_the_likelihood(build):
    model = build()
    step = likelihoods(model)[0].em_step()
    draws = pm.draw(model.free_RVs, random_seed=1, mode="FAST_COMPILE")
    point, values = {rv.name: draw for rv, draw in zip(model.free_RVs, draws, strict=True)}, []
    for _ in range(4):
        value, following = step(point)
        assert value == pytest.approx(lb.log_likelihood(model, **point))
        point, values = following, [*values, value]
    assert (np.diff(values) > 0).all()


@pytest.mark.parametrize("name", ["horse_kicks", "rutherford_geiger", "na12878_exome_depth"])
def test_poisson_references(shared, reference, name):
    case = reference("counts", f"poisson_{name}")
    model, expect = lb.poisson(shared / case["data"][0], rate=pm.Gamma.dist(2, 0.5)), case["expect"]
    fit = lb.fit_ml(model)
    assert (
        fit.n_units,
        fit.estimates["rate"].item(),
        fit.log_likelihood,
        lb.evidence(model).log,
    ) == pytest.approx([expect[key] for key in ("n", "rate_mle", "loglik", "log_ml")], abs=1e-6)
    draws = lb.sample(model, random_seed=1, progressbar=False).posterior["rate"].values.ravel()
    assert (
        stats.kstest(
            draws, stats.gamma(expect["posterior_shape"], scale=1 / expect["posterior_rate"]).cdf
        ).pvalue
        > 0.001
    )


@pytest.mark.parametrize(
    ("build", "name", "same", "other"),
    [
        (lambda: lb.hardy_weinberg([81, 18, 1]), "genotypes", [50, 40, 10], [8, 1, 1]),
        (lambda: lb.multinomial([81, 18, 1]), "counts", [50, 40, 10], [8, 1, 1]),
        (lambda: lb.multinomial([[3, 1], [2, 5]]), "counts", [[2, 2], [7, 0]], [[2, 2], [1, 0]]),
        (
            lambda: lb.hardy_weinberg({"x": [1, 2, 3], "y": [4, 0, 1]}, fst=0),
            "genotypes",
            [[6, 0, 0], [1, 2, 2]],
            [[6, 0, 0], [1, 2, 9]],
        ),
    ],
)
def test_counts_observed_against_other_totals_are_refused(build, name, same, other):
    assert lb.evidence(pm.observe(build(), {name: np.array(same)})).method == "exact"
    for route in (lb.evidence, lb.fit_ml):
        with pytest.raises(lb.ModelError, match="set_data"):
            route(pm.observe(build(), {name: np.array(other)}))


def test_collinear_columns_are_named():
    x, z = np.random.default_rng(0).normal(size=(2, 10))
    with pytest.raises(lb.ModelError, match="'x', 'y' are constant or collinear"):
        lb.fit_ml(lb.multivariate_normal(pd.DataFrame({"x": x, "y": 0.3 * x + 1, "z": z})))
