"""The bootstrap and its intervals."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def fit(genotypes):
    return lb.fit_ml(genotypes([81, 18, 1]))


def test_the_bootstrap_resamples_individuals(fit):
    result = lb.bootstrap(fit, 2000, random_seed=1)
    np.testing.assert_allclose(result.interval("p"), [0.855, 0.940], atol=0.006)
    assert float(result.std_errors["p"]) == pytest.approx(np.sqrt(0.045 / 100), rel=0.05)
    assert "100 individuals" in repr(result)


def test_rows_are_resampled_with_their_covariates_and_bca_agrees_with_scipy(line, points):
    result = lb.bootstrap(line(*points), 1500, random_seed=2, cores=1)

    def sd(x, y):
        return np.sqrt(y.var(-1) - ((x * y).mean(-1) - x.mean(-1) * y.mean(-1)) ** 2 / x.var(-1))

    for method in ("percentile", "bca"):
        known = stats.bootstrap(points, lambda x, y, axis: sd(x, y), paired=True, method=method, rng=0)
        # Both are simulations; the two methods differ by three times this.
        np.testing.assert_allclose(result.interval("sd", method), known.confidence_interval, atol=0.02)


def test_the_parametric_bootstrap_is_seeded(fit):
    first, second = (lb.bootstrap(fit, 300, kind="parametric", random_seed=3) for _ in range(2))
    assert first.replicates.equals(second.replicates)
    assert float(first.std_errors["p"]) == pytest.approx(float(fit.std_errors["p"]), rel=0.15)


def test_an_autoregression_is_not_resampled(line):
    series = np.random.default_rng(0).normal(size=41).cumsum()
    with pytest.raises(lb.ModelError, match="depend on each other"):
        lb.bootstrap(line(series[:-1], series[1:]), 10)
