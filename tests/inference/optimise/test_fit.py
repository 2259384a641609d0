"""Maximum likelihood and MAP for hand-written models."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import likebayes_pm as lb
from likebayes_pm.inference.model import density
from tests.inference.evidence_cases import ERRORS, eight_schools

pytestmark = pytest.mark.filterwarnings("error")


def test_log_likelihood_ignores_the_prior(genotypes):
    expected = stats.multinomial.logpmf([81, 18, 1], 100, [0.64, 0.32, 0.04])
    assert lb.log_likelihood(genotypes([81, 18, 1], alpha=30.0), p=0.8) == pytest.approx(expected)
    assert lb.log_likelihood(genotypes([81, 18, 1]), p=1) == -np.inf


@pytest.mark.parametrize(
    ("values", "message"), [({}, "No value was given for 'p'"), ({"p": 0.5, "q": 1}, "'q' is not a free")]
)
def test_log_likelihood_names_wrong_parameters(genotypes, values, message):
    with pytest.raises(lb.InputError, match=message):
        lb.log_likelihood(genotypes([81, 18, 1]), **values)


def test_ml_has_no_prior_and_map_no_jacobian(genotypes):
    model = genotypes([81, 18, 1], alpha=21.0)
    fit = lb.fit_ml(model)
    assert float(fit.estimates["p"]) == pytest.approx(0.9, abs=1e-8)
    assert float(fit.estimates["heterozygosity"]) == pytest.approx(0.18)
    assert (fit.n_parameters, fit.n_units, fit.unit, fit.converged) == (1, 100, "individual", True)
    assert fit.bic == pytest.approx(np.log(100) - 2 * fit.log_likelihood)
    assert float(lb.fit_map(model).estimates["p"]) == pytest.approx(200 / 220)


@given(st.lists(st.integers(0, 50), min_size=3, max_size=3).filter(any))
def test_ml_counts_alleles(genotypes, counts):
    fit = lb.fit_ml(genotypes(counts))
    expected = (2 * counts[0] + counts[1]) / (2 * sum(counts))
    assert float(fit.estimates["p"]) == pytest.approx(expected, abs=1e-7)
    assert fit.at_boundary == ("p",) * (expected in (0, 1))


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1, 1), (1e6, 1), (1e-4, 1e5), (1, 1e-6)])
def test_regression_matches_least_squares_in_any_units(line, points, x_scale, y_scale):
    x, y = points[0] * x_scale, points[1] * y_scale
    fit, known = lb.fit_ml(line(x, y)), stats.linregress(x, y)
    sd = np.std(y - known.intercept - known.slope * x)
    assert fit.converged
    assert (fit.at_boundary, fit.flat) == ((), ())
    assert float(fit.estimates["slope"]) == pytest.approx(known.slope, rel=1e-6)
    assert float(fit.std_errors["slope"]) == pytest.approx(known.stderr * np.sqrt(28 / 30), rel=1e-4)
    assert float(fit.std_errors["sd"]) == pytest.approx(sd / np.sqrt(60), rel=1e-4)


def test_correlated_estimates_are_not_called_flat(line, points):
    fit = lb.fit_ml(line(points[0] + 2000, points[1]))
    assert fit.flat == ()
    assert float(fit.estimates["slope"]) == pytest.approx(stats.linregress(*points).slope, rel=1e-5)


def test_a_fit_keeps_its_own_data(genotypes):
    model = genotypes([81, 18, 1])
    fit = lb.fit_ml(model)
    lb.set_data(model, [1, 2, 1])
    np.testing.assert_allclose(fit.interval("p"), [0.8534, 0.9365], atol=5e-5)
    assert float(lb.fit_ml(model).estimates["p"]) == pytest.approx(0.5)


def test_a_rate_times_a_time_is_named_as_flat():
    with pm.Model() as model:
        rate, time = pm.Gamma("rate", 2, 1), pm.Gamma("time", 2, 1)
        pm.Poisson("changes", pm.Deterministic("distance", rate * time), observed=[3, 7, 4, 6])
    fit = lb.fit_ml(model)
    assert (fit.flat, fit.n_parameters, fit.at_boundary) == ((("rate", "time"),), 1, ())
    assert "do not determine rate and time" in repr(fit)
    assert np.isinf(fit.std_errors["rate"])
    assert float(fit.std_errors["distance"]) == pytest.approx(np.sqrt(5 / 4), rel=1e-4)
    assert fit.interval("rate").values.tolist() == [0, np.inf]


def test_a_potential_must_be_declared():
    def build():
        with pm.Model() as model:
            p = pm.Beta("p", 1, 1)
            pm.Binomial("k", 10, p, observed=3)
            pm.Potential("extra", 10 * pm.math.log(p))
        return model

    with pytest.raises(lb.ModelError, match=r"lb.declare\(model, likelihood=\['extra'\]\)"):
        lb.fit_ml(build())
    assert float(lb.fit_ml(lb.declare(build(), prior="extra")).estimates["p"]) == pytest.approx(0.3)
    assert float(lb.fit_ml(lb.declare(build(), likelihood="extra")).estimates["p"]) == pytest.approx(0.65)


@pytest.mark.slow
def test_a_hierarchy_is_fitted_either_way():
    y = np.array([48.0, 8, -23, 7, -11, 1, 38, 12])
    free = lb.fit_ml(lb.declare(eight_schools(True, y), prior="theta"))
    np.testing.assert_allclose(free.estimates["theta"], y, atol=1e-5)
    assert free.n_parameters == 8
    assert np.isnan(free.estimates["tau"])

    known = optimize.minimize(lambda v: -stats.norm.logpdf(y, v[0], np.hypot(v[1], ERRORS)).sum(), [5, 10])
    summed = lb.fit_ml(lb.declare(eight_schools(True, y), likelihood="theta"))
    assert summed.log_likelihood == pytest.approx(-known.fun, abs=1e-6)
    assert (summed.n_parameters, float(summed.estimates["tau"])) == (2, pytest.approx(known.x[1], rel=1e-3))
    assert float(summed.std_errors["mu"]) == pytest.approx(np.sqrt(known.hess_inv[0, 0]), rel=0.1)
    none = lb.fit_ml(lb.declare(eight_schools(True), likelihood="theta"))
    assert (float(none.estimates["tau"]), none.at_boundary) == (0, ("tau",))


def test_impossible_data_is_named(genotypes):
    model = genotypes([81, 18, 1])
    with pytest.raises(lb.ModelError, match=r"individual genotypes\['Aa'\], like 1 more"):
        lb.fit_ml(pm.do(model, {"p": 1.0}))


def test_everything_runs_on_one_compilation(line, points, monkeypatch):
    model = line(*points)
    lb.fit_ml(model)
    monkeypatch.setattr(density, "CompiledDensity", lambda *_, **__: pytest.fail("compiled again"))
    fit = lb.fit_ml(line(points[0][:20], points[1][:20]))
    fit.interval("slope")
    for kind in ("parametric", "nonparametric"):
        assert lb.bootstrap(fit, 10, kind=kind, random_seed=1).failed == 0
    lb.fit_map(model)
    assert lb.evidence(model, random_seed=1).reliable


def test_a_model_with_nothing_free_is_fitted_and_saved(genotypes, tmp_path):
    lb.save(lb.fit_ml(pm.do(genotypes([81, 18, 1]), {"p": 0.8})), tmp_path / "fit.nc")
    fit = lb.load(tmp_path / "fit.nc")
    assert (fit.n_parameters, fit.flat) == (0, ())
    assert fit.log_likelihood == pytest.approx(stats.multinomial.logpmf([81, 18, 1], 100, [0.64, 0.32, 0.04]))


@pytest.mark.slow
def test_missing_entries_of_a_vector_are_integrated_out():
    shape = np.array([[1, 0.5], [0.5, 1]])
    y = np.random.default_rng(0).multivariate_normal([0, 0], shape, 12)
    y[:5, 1] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", np.zeros(2), pm.HalfNormal("s") ** 2 * shape, observed=y)
    squares = (y[:5, 0] ** 2).sum() + np.einsum("ij,jk,ik", y[5:], np.linalg.inv(shape), y[5:])
    assert float(lb.fit_ml(model).estimates["s"]) == pytest.approx(np.sqrt(squares / 19), rel=1e-4)
