"""Hand-written models on which a general route could go wrong without a sign."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.model.data_signature import alignment_offsets, data_signature

pytestmark = pytest.mark.filterwarnings("error")


def test_results_are_refused_after_a_covariate_changes(line, points, tmp_path):
    model = line(*points)
    posterior = lb.sample(model, 200, random_seed=1, progressbar=False)
    lb.save(lb.fit_ml(model), tmp_path / "fit.nc")
    lb.set_data(model, x=points[0] + 0.3)
    for route in (lb.loo, lb.evidence, lambda m, _: lb.load(tmp_path / "fit.nc", m)):
        with pytest.raises(lb.ModelError, match="'x' changed"):
            route(model, posterior)
    posterior.attrs.clear()  # as from pm.sample
    assert lb.evidence(model, posterior, random_seed=1).log == pytest.approx(
        lb.evidence(model, random_seed=2).log, abs=0.04
    )


def test_variables_of_one_row_are_one_unit():
    a, b = np.random.default_rng(0).integers(2, size=(2, 20))
    with pm.Model(coords={"row": range(20)}) as model:
        pm.Bernoulli("a", pm.Beta("p", 1, 1), observed=a, dims="row")
        pm.Bernoulli("b", pm.Beta("q", 1, 1), observed=b, dims="row")
    assert lb.loo(model, lb.sample(model, random_seed=1)).n_data_points == 20


def test_censoring_changes_the_sample_space_and_zero_inflation_does_not():
    def signature(observe):
        with pm.Model() as model:
            observe(pm.Beta("p", 1, 1))
        return data_signature(model)

    times, counts = [0.5, 1, 3, 3], [0, 0, 3, 4]
    plain = signature(lambda p: pm.Exponential("y", p, observed=times))
    censored = signature(lambda p: pm.Censored("y", pm.Exponential.dist(p), upper=3, observed=times))
    with pytest.raises(lb.ModelError, match="censoring"):
        alignment_offsets({"plain": plain, "censored": censored})
    binomial = signature(lambda p: pm.Binomial("y", 10, p, observed=counts))
    inflated = signature(lambda p: pm.ZeroInflatedBinomial("y", psi=0.7, n=10, p=p, observed=counts))
    assert alignment_offsets({"binomial": binomial, "inflated": inflated}) == {"binomial": 0, "inflated": 0}


@pytest.mark.slow
def test_bic_counts_the_steps_of_a_series_and_admits_when_it_cannot():
    steps = np.random.default_rng(0).normal(size=50)
    with pm.Model() as walk:
        pm.GaussianRandomWalk(
            "y", 0, pm.HalfNormal("sd"), init_dist=pm.Normal.dist(), observed=steps.cumsum()
        )
    with pm.Model() as summed:
        pm.Potential("y", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sd")), steps).sum())
    with pm.Model() as one_row:
        pm.Binomial("y", 9, pm.Beta("p", 1, 1), observed=[6])
    assert (lb.fit_ml(walk).n_units, lb.fit_ml(one_row).n_units) == (50, 9)
    assert np.isnan(lb.fit_ml(summed).bic)


@pytest.mark.slow
def test_missing_entries_of_a_vector_are_integrated_out():
    shape = np.array([[1, 0.5], [0.5, 1]])
    y = np.random.default_rng(0).multivariate_normal([0, 0], shape, 12)
    y[:5, 1] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", np.zeros(2), pm.HalfNormal("s") ** 2 * shape, observed=y)
    squares = (y[:5, 0] ** 2).sum() + np.einsum("ij,jk,ik", y[5:], np.linalg.inv(shape), y[5:])
    assert float(lb.fit_ml(model).estimates["s"]) == pytest.approx(np.sqrt(squares / 19), rel=1e-4)


@pytest.mark.slow
def test_a_scale_written_as_an_exponential_cannot_collapse():
    y = np.append(np.random.default_rng(0).normal(size=25), 6.0)
    with pm.Model() as model:
        sd = pm.math.exp(pm.Normal("log_sd", shape=2))
        pm.NormalMixture(
            "y", pm.Dirichlet("w", np.ones(2)), pm.Normal("mean", 0, 3, shape=2), sigma=sd, observed=y
        )
    fit = lb.fit_ml(model)
    assert fit.converged
    assert fit.estimates["log_sd"].min() > -7


@pytest.mark.slow
def test_separation_and_a_moving_support_are_boundaries():
    with pm.Model() as separated:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * np.array([2, 1, -1, -2.0]), observed=[0, 0, 1, 1])
    fit = lb.fit_ml(separated)
    assert (float(fit.estimates["b"]), fit.at_boundary, fit.n_parameters) == (-np.inf, ("b",), 1)
    with pm.Model() as uniform:
        pm.Uniform("y", 0, pm.Gamma("top", 5, 0.5), observed=[1, 2, 3.5, 4])
    fit = lb.fit_ml(uniform)
    assert (float(fit.estimates["top"]), fit.at_boundary) == (pytest.approx(4), ("top",))
    assert np.isnan(fit.std_errors["top"])


@pytest.mark.slow
def test_an_edge_counts_only_if_the_null_lies_on_it():
    with pm.Model() as pooled:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=[0, 3, 4])
    with pm.Model() as apart:
        pm.Binomial("y", 10, pm.math.stack([pm.Beta(name, 1, 1) for name in "abc"]), observed=[0, 3, 4])
    assert lb.likelihood_ratio_test(pooled, apart).null_distribution == "chi-square(2)"
    data = lb.example_data("primates.nex"), lb.example_data("primates.nwk")
    test = lb.likelihood_ratio_test(lb.phylogeny(*data, "JC69"), lb.phylogeny(*data, "HKY85+G4"))
    assert test.null_distribution.startswith("0.5 chi-square(4) + 0.5 chi-square(5)")


@pytest.mark.slow
def test_widening_a_hierarchy_widens_each_level():
    y = np.array([2.0, -1, 4, 0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta", 0, pm.Gamma("tau", 16, 8), shape=4), 3, observed=y)
    tau = np.linspace(0, 15, 3001)
    joint = stats.gamma.pdf(tau, 16, scale=0.25) * stats.norm.pdf(y[:, None], 0, np.hypot(3, 2 * tau)).prod(
        axis=0
    )
    table = lb.prior_sensitivity({"model": model}, [2], random_seed=1)
    assert table.loc[(2, "model"), "log_evidence"] == pytest.approx(
        np.log(np.trapezoid(joint, tau)), abs=0.08
    )
