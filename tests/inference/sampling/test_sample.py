import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.model.workspace import workspace

pytestmark = pytest.mark.filterwarnings("error")


def binomial(successes, trials, **prior):
    with pm.Model() as model:
        pm.Binomial("k", trials, pm.Beta("p", 1, 1, **prior), observed=successes)
    return model


def test_the_native_density_is_pymcs_own(line, points):
    model = line(*points)
    target, x = workspace(model).target(), np.array([0.3, -0.2, 0.5])
    [value], [likelihood], [gradient] = target.evaluate(x[None])
    point = dict(zip((v.name for v in model.value_vars), x, strict=True))
    assert value == pytest.approx(model.compile_logp(mode="FAST_COMPILE")(point))
    np.testing.assert_allclose(gradient, model.compile_dlogp(mode="FAST_COMPILE")(point))
    assert likelihood == pytest.approx(stats.norm.logpdf(points[1], 0.3 - 0.2 * points[0], np.exp(0.5)).sum())


def test_nuts_matches_the_exact_posterior_on_any_number_of_cores(genotypes):
    model = genotypes([81, 18, 1])
    one, two = (lb.sample(model, random_seed=4, cores=cores, progressbar=False) for cores in (1, 2))
    assert one.attrs["method"] == "nuts"
    assert one["posterior"].equals(two["posterior"])
    table = lb.summary(one)
    np.testing.assert_allclose(table.loc["p", ["eti95_lb", "eti95_ub"]], [0.85051, 0.93415], atol=0.004)
    assert lb.diagnose(one).problems == ()


def test_a_summary_prints_what_matters_and_stores_everything():
    posterior = lb.sample(binomial(1990, 2000), draws=50_000, random_seed=1, log_likelihood=False)
    table = lb.summary(posterior, kind="stats")
    assert posterior.attrs["method"] == "exact"
    printed = [float(word) for word in repr(table).split()[-2:]]
    np.testing.assert_allclose(printed, stats.beta.interval(0.95, 1991, 11), atol=1e-4)
    assert "0.9973" in table._repr_html_()
    assert table.loc["p", "mean"] == float(posterior["posterior"]["p"].mean())
    assert "eti97.5_lb" in lb.summary(posterior, prob=0.975, kind="stats")


def test_a_potential_turns_the_exact_route_off():
    model = binomial(3, 10)
    with model:
        pm.Potential("extra", 10 * pm.math.log(model["p"]))
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    assert float(posterior["posterior"]["p"].mean()) == pytest.approx(14 / 22, abs=0.01)


def test_smc_ignores_an_initial_value(tmp_path):
    posterior = lb.sample(binomial(180, 200, initval=0.5), method="smc", random_seed=1)
    assert float(posterior["posterior"]["p"].mean()) == pytest.approx(0.896, abs=0.002)
    assert posterior.attrs["log_evidence"] == pytest.approx(-5.3033, abs=0.1)
    lb.save(posterior, tmp_path / "smc.nc")
    assert lb.load(tmp_path / "smc.nc").attrs["log_evidence"] == posterior.attrs["log_evidence"]


def test_loo_leaves_out_individuals(genotypes):
    model = genotypes([81, 18, 1])
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    found, theirs = lb.loo(model, posterior), az.loo(posterior)
    # Leaving one person out of the Beta(181, 21) posterior, the predictive probabilities are exact.
    exact = 81 * np.log(179 * 180) + 18 * np.log(2 * 180 * 20) + np.log(19 * 20) - 100 * np.log(200 * 201)
    assert (found.n_data_points, found.elpd_i.dims) == (100, ("individual",))
    assert found.elpd == pytest.approx(exact, abs=0.1)
    assert (found.elpd, found.se, found.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))


def test_a_posterior_of_other_data_is_refused(line, line_posterior, points):
    with pytest.raises(lb.ModelError, match="other data"):
        lb.loo(line(points[0], points[1] + 1), line_posterior[1])


def test_new_data_of_another_size_is_scored_and_predicted(line_posterior):
    model, posterior = line_posterior
    x, y = np.array([0.0, 1, 10]), np.array([1.0, 1.2, 6])
    draws = {name: v.values.reshape(-1, 1) for name, v in posterior["posterior"].items()}
    densities = stats.norm.pdf(y, draws["intercept"] + draws["slope"] * x, draws["sd"])
    result = lb.score(model, posterior, y, x=x)
    assert result.log_density == pytest.approx(np.log(densities.prod(axis=1).mean()))
    assert (result.n_units, result.elpd) == (3, pytest.approx(np.log(densities.mean(axis=0)).sum()))
    predicted = lb.predict(model, posterior, y, x=x, random_seed=1)["posterior_predictive"]["response"]
    expected = (draws["intercept"] + draws["slope"] * x).mean(axis=0)
    np.testing.assert_allclose(predicted.mean(("chain", "draw")), expected, atol=0.15)
    assert len(model.coords["row"]) == len(model["x"].get_value()) == 30


def test_refused_data_leaves_the_model_as_it_was(line, points, genotypes):
    model = line(*points)
    with pytest.raises(lb.InputError, match="Give x too"):
        lb.set_data(model, [1.0, 2.0])
    np.testing.assert_array_equal(model["y"].get_value(), points[1])
    with pytest.raises(lb.InputError, match=r"counts\[1\] is 1.5"):
        lb.set_data(genotypes([1, 2, 1]), [1, 1.5, 2])


def test_a_predictive_check_sees_an_outlier(line, points):
    model = line(points[0], np.append(points[1][:-1], 30))
    table = lb.predictive_check(model, lb.fit_ml(model), random_seed=1).table
    assert table.loc[("response", "maximum"), "p_value"] < 0.02
    assert 0.2 < table.loc[("response", "mean"), "p_value"] < 0.8


@pytest.mark.slow
def test_discrete_parameters_are_sampled_and_summed():
    y = np.array([1, 0, 2, 1, 3, 6, 4, 7])
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", 1, 7)
        rate = pm.Exponential("rate", 0.2, initval=1.0)
        pm.Poisson("y", pm.math.where(np.arange(8) < change, 1.0, rate), observed=y)
    grid = np.linspace(0, 40, 4001)
    joint = np.array(
        [
            stats.poisson.pmf(y[:k], 1).prod()
            / 7
            * np.trapezoid(
                stats.poisson.pmf(y[k:, None], grid).prod(axis=0) * stats.expon.pdf(grid, scale=5), grid
            )
            for k in range(1, 8)
        ]
    )
    posterior = lb.sample(model, draws=2000, random_seed=1, progressbar=False)
    shares = np.bincount(posterior["posterior"]["change"].values.ravel(), minlength=8)[1:] / 8000
    np.testing.assert_allclose(shares, joint / joint.sum(), atol=0.05)
    assert lb.evidence(model, random_seed=1).log == pytest.approx(np.log(joint.sum()), abs=0.08)
    with pytest.raises(lb.ModelError, match="'change' is discrete"):
        lb.fit_ml(model)


def test_a_summary_labels_a_matrix_rightly_after_a_vector_over_its_last_dimension():
    noise = np.random.default_rng(0).normal(0, 1e-9, (2, 10, 2, 3))
    draws = xr.Dataset(
        {
            "vector": (("chain", "draw", "j"), noise[:, :, 0]),
            "matrix": (("chain", "draw", "i", "j"), noise + np.arange(6).reshape(2, 3)),
        },
        {"i": ["a", "b"], "j": ["x", "y", "z"]},
    )
    means = lb.summary(draws)["mean"]
    assert [round(means[f"matrix[{i}, {j}]"]) for i in "ab" for j in "xyz"] == list(range(6))
