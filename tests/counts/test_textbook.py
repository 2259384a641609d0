"""The figures of the chapter and the workshop, and the count rows on which other software goes wrong."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")
SAMPLE = {"aa": 1, "Aa": 18, "AA": 81}


def test_example_4_shotgun_coverage():
    sizes = {"read_length": 100, "genome_size": 3e9}
    found = lb.shotgun_coverage(1e8, min_depth=3, **sizes)
    assert found.tolist() == pytest.approx([10 / 3, 0.0357, stats.poisson.sf(2, 10 / 3)], abs=5e-5)
    reads = lb.reads_needed(0.99, min_depth=10, **sizes)
    assert (
        lb.shotgun_coverage(reads - 1, min_depth=10, **sizes)["covered"]
        < 0.99
        <= lb.shotgun_coverage(reads, min_depth=10, **sizes)["covered"]
    )
    fit = lb.fit_ml(lb.read_depth([[0, 10], [1, 10], [2, 5], [4, 5]]))
    assert fit.estimates["unsequenced"].item() == pytest.approx(np.exp(-4 / 3))


def test_example_8_the_diagnostic_test():
    found = lb.predictive_values(prevalence=0.005, sensitivity=0.9, specificity=0.95)
    assert found["positive_predictive_value"] == pytest.approx(0.082949, abs=1e-6)


def test_example_10_and_other_binomials():
    assert lb.fit_ml(lb.binomial(7, 10)).estimates["prob"].item() == 0.7
    assert lb.fit_ml(lb.binomial(6, 9)).std_errors["prob"].item() == pytest.approx(0.157, abs=5e-4)
    assert lb.evidence(lb.binomial(180, 200)).log == pytest.approx(-5.3033, abs=1e-4)
    posterior = lb.sample(lb.binomial(1990, 2000), draws=25_000, random_seed=1, progressbar=False)
    ends = lb.summary(posterior).loc["prob", ["eti95_lb", "eti95_ub"]]
    assert ends.tolist() == pytest.approx([0.9908, 0.9973], abs=1e-4)


def test_example_11_hardy_weinberg():
    model = lb.hardy_weinberg(SAMPLE)
    fit = lb.fit_ml(model)
    assert fit.estimates["allele_freq"].sel(allele="A") == 0.9
    assert fit.std_errors["allele_freq"].values == pytest.approx(0.021213, abs=1e-6)
    assert np.asarray(fit.interval("allele_freq"))[0] == pytest.approx([0.8534, 0.9365], abs=1e-4)
    draws = lb.sample(model, draws=25_000, random_seed=1, progressbar=False).posterior["allele_freq"]
    assert np.quantile(draws.sel(allele="A"), [0.025, 0.975]) == pytest.approx(
        [0.85051, 0.93415], abs=7e-4
    )  # 3 errors
    assert lb.evidence(model).log == pytest.approx(-6.19856, abs=1e-5)


def test_loo_leaves_out_individuals():
    model = lb.hardy_weinberg(SAMPLE)
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    for found in (lb.loo(model, posterior), az.loo(posterior)):
        assert (found.n_data_points, found.elpd) == (100, pytest.approx(-53.5, abs=0.1))


def test_a_fixed_allele_is_on_the_boundary_under_any_prior():
    fit = lb.fit_ml(lb.hardy_weinberg([100, 0, 0], allele_freq=pm.Beta.dist(10, 10)))
    assert (fit.estimates["allele_freq"][0], fit.at_boundary) == (1, ("allele_freq",))
    assert np.asarray(fit.interval("allele_freq"))[0] == pytest.approx([0.9904, 1], abs=1e-4)


@pytest.mark.parametrize("kind", ["parametric", "nonparametric"])
def test_example_12_the_bootstrap(kind):
    found = lb.bootstrap(lb.fit_ml(lb.hardy_weinberg(SAMPLE)), replicates=10_000, kind=kind, random_seed=1)
    assert np.asarray(found.interval("allele_freq"))[0] == pytest.approx(
        [0.855, 0.940], abs=0.0051
    )  # one step of 1/200


def test_example_14_the_dirichlet_posterior():
    model = lb.multinomial([81, 18, 1], probs=pm.Dirichlet.dist([10, 10, 10]))
    draws = lb.sample(model, random_seed=1, progressbar=False).posterior["probs"].values.reshape(-1, 3)
    for column, a in zip(draws.T, (91, 28, 11), strict=True):
        assert stats.kstest(column, stats.beta(a, 130 - a).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("counts", "factor", "error"),
    [([81, 18, 1], 10.4687, 1e-5), (SAMPLE, 10.4687, 1e-5), ([50, 0, 50], 1 / 3.5e28, 0.01)],
)
def test_the_bayes_factor_against_the_free_multinomial(counts, factor, error):
    comparison = lb.compare(
        {"hw": lb.hardy_weinberg(counts), "free": lb.multinomial(counts)}, random_seed=1, progressbar=False
    )
    assert comparison.bayes_factor("hw", "free") == pytest.approx(factor, rel=error, abs=0)


def test_exercise_15_colonies():
    assert np.exp(lb.log_likelihood(lb.poisson(3, rate=5))) == pytest.approx(0.140374, abs=1e-6)
    assert lb.fit_ml(lb.poisson([1.0, 2.0])).estimates["rate"] == 1.5


def test_the_tagged_animals(shared):
    model = lb.tag_survival(
        shared / "textbook/tag_counts.tsv", released=1000, tag_loss=[0.1, 0.15, 0.2, 0.25]
    )
    fit = lb.fit_ml(model)
    assert (fit.estimates["death"].item(), *np.asarray(fit.interval("death"))) == pytest.approx(
        (0.098229, 0.081959, 0.114956), abs=1e-6
    )
    assert fit.log_likelihood == pytest.approx(-46.79199, abs=1e-5)
    evidence = lb.evidence(model, random_seed=1)
    assert evidence.log == pytest.approx(-50.65040, abs=4 * evidence.se + 1e-5)
