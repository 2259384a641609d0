import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import likebayes_pm as lb
from likebayes_pm.inference.model import density
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.em import run_em
from likebayes_pm.inference.optimise.optimiser import lbfgs
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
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


@pytest.mark.parametrize("alpha", [0.2, 1.0, 50.0])
def test_a_boundary_estimate_is_exact_under_any_prior(genotypes, alpha):
    fit = lb.fit_ml(genotypes([100, 0, 0], alpha))
    assert (float(fit.estimates["p"]), fit.at_boundary, fit.log_likelihood) == (1.0, ("p",), 0.0)
    assert np.isnan(fit.std_errors["p"])
    lower, upper = fit.interval("p").values
    assert (lower, upper) == (pytest.approx(np.exp(-stats.chi2.ppf(0.95, 1) / 400)), 1.0)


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


def test_an_exact_fit_has_no_maximum(line):
    with pytest.raises(lb.ModelError, match="grows without limit as 'sd'"):
        lb.fit_ml(line([0, 1, 2], [1, 3, 5]))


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


def test_a_collapsing_component_is_not_the_best_fit():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 1, 15), rng.normal(5, 1, 15)])
    with pm.Model() as model:
        weights, means = pm.Dirichlet("weights", np.ones(2)), pm.Normal("means", 2, 5, shape=2)
        pm.NormalMixture("y", weights, means, sigma=pm.HalfNormal("sd", 3, shape=2), observed=y)
    spike = {"weights": [0.05, 0.95], "means": [y[0], 2.5], "sd": [1e-4, 3]}
    with pytest.raises(lb.ModelError, match="no maximum"):
        lb.fit_ml(model, starts=spike)
    for fit in (lb.fit_ml(model, starts=[spike, {"means": [0, 5], "sd": [1, 1]}]), lb.fit_ml(model)):
        np.testing.assert_allclose(np.sort(fit.estimates["means"]), [y[:15].mean(), y[15:].mean()], atol=0.05)
        assert fit.estimates["sd"].min() > 0.5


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
    with pytest.raises(lb.ModelError, match=r"individual genotypes\['Aa'\] and 1 more"):
        lb.fit_ml(pm.do(model, {"p": 1.0}))


def test_everything_runs_on_one_compilation(line, points, monkeypatch):
    model = line(*points)
    lb.fit_ml(model)
    monkeypatch.setattr(density, "NativeFunction", lambda *_: pytest.fail("compiled again"))
    fit = lb.fit_ml(line(points[0][:20], points[1][:20]))
    fit.interval("slope")
    for kind in ("parametric", "nonparametric"):
        assert lb.bootstrap(fit, 10, kind=kind, random_seed=1).failed == 0
    lb.fit_map(model)
    assert lb.evidence(model, random_seed=1).reliable


def test_the_reparameterisation_inverts_and_differentiates():
    with pm.Model() as model:
        pm.Dirichlet("rows", np.ones((2, 3)))
        pm.Uniform("between", -1, 4, shape=2)
        pm.TruncatedNormal("below", upper=2)
        pm.Normal("sorted", [0, 1, 2], transform=pm.distributions.transforms.ordered)
    rng, layout = np.random.default_rng(0), workspace(model).space().layout()
    x, slope = rng.normal(size=(2, layout.size))
    reparam, u = Reparameterisation(layout).around(x)
    np.testing.assert_allclose(reparam.unconstrained(u), x)
    steps = 1e-6 * np.eye(len(u))
    differences = [
        slope @ (reparam.unconstrained(u + h) - reparam.unconstrained(u - h)) / 2e-6 for h in steps
    ]
    np.testing.assert_allclose(reparam.pull_back(u, slope), differences, rtol=1e-6, atol=1e-8)


@given(st.integers(0, 1000))
def test_accelerated_em_never_falls(seed):
    rng = np.random.default_rng(seed)
    densities = stats.poisson.pmf(rng.poisson(rng.choice([2, 3, 5], 200))[:, None], [2, 3, 5])
    calls = []

    def step(point):
        calls.append(point)
        joint = densities * point["weights"]
        return np.log(joint.sum(axis=1)).sum(), {"weights": (joint / joint.sum(axis=1)[:, None]).mean(axis=0)}

    plain = start = {"weights": rng.dirichlet(np.ones(3))}
    point, trace, converged = run_em(step, start)
    for _ in range(len(calls)):
        value, plain = step(plain)
    assert converged
    assert np.all(np.diff(trace) >= 0)
    assert trace[-1] >= value - 1e-6
    assert point["weights"].sum() == pytest.approx(1)


def test_em_is_refused_without_a_step(genotypes):
    with pytest.raises(lb.ModelError, match="no EM step"):
        lb.fit_ml(genotypes([81, 18, 1]), method="em")


def test_a_model_with_nothing_free_is_fitted_and_saved(genotypes, tmp_path):
    lb.save(lb.fit_ml(pm.do(genotypes([81, 18, 1]), {"p": 0.8})), tmp_path / "fit.nc")
    fit = lb.load(tmp_path / "fit.nc")
    assert (fit.n_parameters, fit.flat) == (0, ())
    assert fit.log_likelihood == pytest.approx(stats.multinomial.logpmf([81, 18, 1], 100, [0.64, 0.32, 0.04]))


def test_one_stiff_variable_does_not_set_the_pace_for_many():
    with pm.Model() as model:
        pm.Flat("many", shape=200)
        pm.Flat("few", shape=5)
    curvatures = np.append(np.linspace(1, 3, 200), np.geomspace(2e3, 1e4, 5))
    calls = []

    def objective(x):
        calls.append(x)
        return -(curvatures * (x - 1) ** 2).sum() / 2, -curvatures * (x - 1)

    optimum = lbfgs(objective, Reparameterisation(workspace(model).space().layout()), np.zeros(205))
    np.testing.assert_allclose(optimum.x, 1, atol=1e-4)
    assert len(calls) < 30
