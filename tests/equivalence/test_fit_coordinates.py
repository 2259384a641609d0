"""A fit does not depend on units, offsets or where a circle is cut, and its doubts travel with it."""

import warnings
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error::likebayes_pm.ReliabilityWarning")

_rng = np.random.default_rng(1)
X = _rng.uniform(0, 4, 30)
Y = 1 + 0.5 * X + _rng.normal(0, 0.7, 30)
CUT_OFF = stats.chi2.ppf(0.95, 1) / 2


def line(x=X, unit=1.0, offset=0.0):
    """One structure for every case, so that it compiles once."""
    with pm.Model() as model:
        size, origin = pm.Data("unit", unit), pm.Data("offset", offset)
        a, b = pm.Normal("a", origin, 10 * size), pm.Normal("b", 0, 10 * size)
        pm.Deterministic("middle", a + b * pm.Data("x_mean", x.mean()))
        pm.Normal("y", a + b * pm.Data("x", x), pm.HalfNormal("sd", 5 * size), observed=offset + unit * Y)
    return model


@pytest.mark.parametrize(
    ("shift", "unit", "offset"),
    [(0, 1e-12, 0.0), (0, 1e12, 0.0), (0, 1.0, 1e10), (1e6, 1.0, 0.0), (1e8, 1.0, 0.0)],
)
def test_a_line_does_not_depend_on_units_or_offsets(shift, unit, offset):
    plain, fit = lb.fit_ml(line()), lb.fit_ml(line(X + shift, unit, offset))
    assert (fit.n_parameters, fit.problems) == (3, ())
    assert fit.log_likelihood + 30 * np.log(unit) == pytest.approx(plain.log_likelihood, abs=1e-4)
    for name in ("b", "sd", "middle"):
        assert float(fit.std_errors[name]) / unit == pytest.approx(float(plain.std_errors[name]), rel=2e-3)
    np.testing.assert_allclose(fit.interval("b") / unit, plain.interval("b"), rtol=2e-3)
    np.testing.assert_allclose((fit.interval("middle") - offset) / unit, plain.interval("middle"), rtol=2e-3)


@pytest.mark.slow
def test_factories_keep_their_errors_at_large_offsets():
    values = np.array([1, 2, 3, 4.5])
    fit = lb.fit_ml(lb.normal(values + 1e12))
    assert float(fit.std_errors["mean"]) == pytest.approx(values.std() / 2, rel=1e-3)
    waits = lb.read_table(lb.example_data("faithful.csv"))["waiting"].to_numpy(float)
    near, far = (lb.fit_ml(lb.hidden_markov(waits + offset, 2, emission="normal")) for offset in (0, 1e11))
    np.testing.assert_allclose(far.std_errors["mean"], near.std_errors["mean"], rtol=5e-3)


@pytest.mark.slow
def test_many_coefficients_in_mixed_units_match_least_squares():
    rng = np.random.default_rng(0)
    standard, units = rng.normal(size=(200, 40)), np.geomspace(1e-5, 1e5, 40)
    y = standard @ rng.normal(size=40) + rng.normal(size=200)
    with pm.Model() as model:
        design = np.c_[(standard + 100) * units, np.ones(200), standard[:, 0] + standard[:, 1]]
        pm.Normal("y", design @ pm.Normal("beta", shape=42), pm.HalfNormal("sd"), observed=y)
    fit, [squares] = lb.fit_ml(model), np.linalg.lstsq(np.c_[standard, np.ones(200)], y)[1]
    assert fit.log_likelihood == pytest.approx(-100 * (np.log(2 * np.pi * squares / 200) + 1), abs=1e-5)
    assert (fit.n_parameters, fit.flat) == (42, (("beta[0]", "beta[1]", "beta[40]", "beta[41]"),))


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [lambda: pm.VonMises("mu", 0, 0.1), lambda: pm.Uniform("mu", -np.pi, np.pi)]
)
@pytest.mark.parametrize(("centre", "kappa"), [(3.0, 2.0), (np.pi, 2.0), (3.0, 0.2), (3.0, 0.02)])
def test_an_interval_crosses_the_cut_of_a_circle(prior, centre, kappa):
    angles = np.angle(np.exp(1j * (centre + np.linspace(-1, 1, 15))))
    with pm.Model() as model:
        pm.VonMises("y", prior(), pm.Data("kappa", kappa), observed=angles)
    fit, information = lb.fit_ml(model), kappa * abs(np.exp(1j * angles).sum())
    estimate = float(fit.estimates["mu"])
    assert (np.exp(1j * estimate), fit.problems) == (pytest.approx(np.exp(1j * centre), abs=1e-5), ())
    assert abs(estimate) <= np.pi
    assert float(fit.std_errors["mu"]) == pytest.approx(information**-0.5, rel=1e-4)
    half_width = np.arccos(max(1 - CUT_OFF / information, -1))
    np.testing.assert_allclose(fit.interval("mu") - estimate, [-half_width, half_width], rtol=1e-3)
    assert float(lb.bootstrap(fit, 50, random_seed=1, cores=1).std_errors["mu"]) < 0.3


@pytest.mark.slow
def test_a_group_without_events_is_a_boundary_in_any_coding():
    counts, group = np.array([0, 0, 0, 4, 6, 2]), np.repeat([0, 1], 3)

    def fit_of(mean):
        with pm.Model() as model:
            pm.Poisson("y", pm.Deterministic("mean", mean()), observed=counts)
        return lb.fit_ml(model)

    by_logs = fit_of(lambda: pt.exp(pm.Normal("a") + pm.Normal("b") * group))
    by_ratio = fit_of(lambda: pm.HalfNormal("a") * pm.HalfNormal("b") ** group)
    for fit, limits in ((by_logs, [-np.inf, np.inf]), (by_ratio, [0, np.inf])):
        assert (fit.n_parameters, fit.at_boundary, fit.flat) == (2, ("a", "b"), ())
        assert [float(fit.estimates[name]) for name in "ab"] == limits
        assert float(fit.estimates["mean"][-1]) == pytest.approx(4, rel=1e-4)
        assert float(fit.std_errors["mean"][-1]) == pytest.approx(np.sqrt(4 / 3), rel=1e-3)


@pytest.mark.slow
def test_a_hazard_ratio_of_zero_counts_as_a_parameter():
    allowed = {1: [2, 4], 2: [1, 3, 4], 3: [2, 4]}
    settings = {"subject": "PTNUM", "time": "years", "allowed": allowed, "exact": 4}
    fit = lb.fit_ml(lb.ctmc(lb.example_data("cav.csv"), covariates="sex", **settings))
    test = lb.likelihood_ratio_test(lb.ctmc(lb.example_data("cav.csv"), **settings), fit)
    assert (fit.n_parameters, fit.flat) == (14, ())
    assert "effects" in fit.at_boundary
    assert np.isneginf(fit.estimates["effects"]).sum() == 1
    assert (test.df, test.p_value) == (7, pytest.approx(0.051, abs=1e-3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_frequency_is_found_or_flagged(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, 100, 40))
    y = 0.7 * np.sin(2.3 * times + 1) + 0.7 * rng.normal(size=40)
    with pm.Model() as model:
        phase, amplitudes = (
            pm.Uniform("w", 0.1, 10) * pm.Data("times", times),
            pm.Normal("amplitudes", shape=2),
        )
        pm.Normal("y", amplitudes[0] * pt.sin(phase) + amplitudes[1] * pt.cos(phase), 0.7, observed=y)
    with warnings.catch_warnings(record=True, action="always") as warned:
        fit = lb.fit_ml(model)
    best = lb.fit_ml(model, starts={"w": 2.3, "amplitudes": [0.4, 0.6]}).log_likelihood
    flagged = any("starts never agreed" in doubt for doubt in fit.doubts)
    assert flagged == any("starts never agreed" in str(warning.message) for warning in warned)
    assert flagged or fit.log_likelihood > best - 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_collinear_columns_are_named_as_the_cause(by_hand):
    columns = np.c_[np.arange(10.0), 2 * np.arange(10.0)]
    with pm.Model() as model:
        if by_hand:
            root = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist(5))[0]
            pm.MvNormal("y", pm.Normal("mean", 0, 10, shape=2), chol=root, observed=columns)
        else:
            lb.multivariate_normal(columns)
    with pytest.raises(lb.ModelError, match=r"no maximum.*collinear"):
        lb.fit_ml(model)


@pytest.mark.slow
@pytest.mark.parametrize("count", [400, 401])  # between two kinks, and on one
def test_a_median_has_a_standard_error(count):
    y = np.random.default_rng(0).laplace(size=count)
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("median"), pm.HalfNormal("scale"), observed=y)
    fit = lb.fit_ml(model)
    assert (fit.n_parameters, fit.doubts) == (2, ())
    assert float(fit.std_errors["median"]) == pytest.approx(
        count**-0.5, rel=0.25
    )  # it rests on some 30 values
    if count % 2:
        assert "kink" in repr(fit)


def test_an_undetermined_estimate_is_never_printed_and_its_doubt_travels():
    fit, null = lb.fit_ml(line(np.full(30, 2.0))), lb.fit_ml(line())
    assert fit.doubts == ("the data do not determine a and b",)
    assert fit.summary()["estimate"].isna().to_dict() == {"a": True, "b": True, "sd": False, "middle": False}
    assert fit.interval("sd").attrs["doubts"] == fit.doubts[0]
    with pytest.warns(lb.ReliabilityWarning, match="in the null, the data do not determine a and b"):
        assert "do not determine" in repr(lb.likelihood_ratio_test(fit, null, boundary=0))
    with pytest.warns(lb.ReliabilityWarning, match="do not determine"):
        replicates = lb.bootstrap(fit, 20, random_seed=1, cores=1)
    assert replicates.summary().loc["a"].isna().all()
    assert replicates.summary().loc["middle"].notna().all()
    with pytest.warns(lb.ReliabilityWarning, match="did not converge"):
        replace(null, converged=False).interval("b", "wald")


def test_absurd_sizes_are_refused():
    fit = lb.fit_ml(line())
    for call in (
        lambda: lb.fit_ml(line(), starts=10**10),
        lambda: lb.fit_map(line(), starts=10**10),
        lambda: lb.bootstrap(fit, 10**10),
        lambda: lb.likelihood_ratio_test(fit, fit, method="bootstrap", replicates=10**10),
        lambda: fit.profile("b", 10**10),
    ):
        with pytest.raises(lb.InputError, match=r"10,?000,?000,?000"):
            call()
