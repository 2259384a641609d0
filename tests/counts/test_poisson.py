"""Poisson, negative binomial and mixture models: other programs' fits, and very large counts."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.counts.univariate.kernels import UNBOUNDED, count_log_probs, count_pullback


def test_the_negative_binomial_equals_mass():
    """The recorded values are those of R's MASS::glm.nb."""
    fit = lb.fit_ml(lb.negative_binomial(lb.example_data("na12878_exome_depth.csv")))
    assert fit.log_likelihood == pytest.approx(-4727.194728259478, abs=1e-6)
    assert [fit.estimates[name].item() for name in ("mean", "alpha")] == pytest.approx(
        [48.16534653, 2.78935393], rel=1e-4
    )


def test_the_truncated_mixture_reference(shared, reference):
    case = reference("counts", "depth_poisson_mixture")
    model, expect = lb.poisson_mixture(shared / case["data"][0], truncate=(10, 70)), case["expect"]
    fit = lb.fit_ml(model)
    assert (fit.n_units, fit.log_likelihood / fit.n_units) == (
        expect["n"],
        pytest.approx(expect["loglik_per_kmer"], abs=1e-9),
    )
    assert (fit.point["weights"][0], *fit.point["rate"]) == pytest.approx(
        (expect["weight"], expect["low"], expect["high"]), rel=1e-4
    )
    assert lb.state_probabilities(model, fit).sel(value=["10", "70"]).round().values.tolist() == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("dispersion", [0, 1e-15, 1e-7, 1e-3, 0.3, 40])
@pytest.mark.parametrize("mean", [10.0, 1.999e6, 2.0001e6, 3e7])
def test_the_density_of_a_large_count_and_its_gradient(mean, dispersion):
    count, fixed = 2_000_000, (np.array([2_000_000]), np.ones(1), np.ones((1, 1)))
    everything = np.array([0, UNBOUNDED])

    def log_prob(mean, dispersion):
        return count_log_probs(*fixed, np.array([[mean]]), np.array([dispersion], float), everything, 0)[0]

    # The product form of the negative binomial, which holds its digits down to the Poisson limit.
    expected = np.log1p(np.arange(count) * dispersion).sum() + stats.poisson.logpmf(count, mean) + mean
    expected -= (count + 1 / dispersion) * np.log1p(mean * dispersion) if dispersion else mean
    assert log_prob(mean, dispersion) == pytest.approx(expected, rel=1e-12, abs=1e-6)
    _, [[by_mean]], [by_dispersion] = count_pullback(
        *fixed, np.array([[mean]]), np.array([dispersion], float), everything, 0, np.ones(1)
    )
    step = 1e-6 * mean
    difference = (log_prob(mean + step, dispersion) - log_prob(mean - step, dispersion)) / (2 * step)
    assert by_mean == pytest.approx(difference, rel=1e-4)
    step = 1e-5 * max(dispersion, 1e-8)
    difference = (log_prob(mean, dispersion + step) - log_prob(mean, dispersion)) / step
    assert by_dispersion == pytest.approx(difference, rel=1e-3)


def test_counts_near_a_trillion_fit_as_their_gamma_limit():
    counts = np.array([10**12, 2 * 10**12, 5 * 10**11])
    fit = lb.fit_ml(lb.negative_binomial(counts))
    shape, _, scale = stats.gamma.fit(counts, floc=0)
    assert fit.n_parameters == 2
    assert fit.estimates["alpha"].item() == pytest.approx(shape, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(stats.gamma.logpdf(counts, shape, scale=scale).sum(), abs=1e-6)
