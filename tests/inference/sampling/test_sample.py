"""Each sampler draws from the posterior."""

import numpy as np
import pymc as pm
import pytest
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


def test_a_posterior_of_other_data_is_refused(line, line_posterior, points):
    with pytest.raises(lb.ModelError, match="other data"):
        lb.loo(line(points[0], points[1] + 1), line_posterior[1])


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


def test_a_conjugate_prior_without_a_transform_is_still_exact():
    model = binomial(3, 10, default_transform=None)
    assert lb.sample(model, 10, random_seed=1).attrs["method"] == "exact"
    assert lb.evidence(model).log == pytest.approx(-np.log(11))  # every count is equally probable
