"""Every route works on a family written outside the package, with public names alone."""

import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import likebayes_pm as lb

EXAMPLE = Path(__file__).parents[1] / "examples" / "admixture.py"


@pytest.fixture(scope="module")
def study():
    """The factory, data from two sources, and the log-likelihood on a grid of the first source's share."""
    example = runpy.run_path(str(EXAMPLE))
    genotypes, frequencies = example["simulated_study"](loci=200)
    frequencies = frequencies[["north", "south"]]
    shares = (np.arange(4000) + 0.5) / 4000
    terms = stats.binom.logpmf(
        genotypes, 2, np.stack([shares, 1 - shares], axis=1) @ frequencies.to_numpy().T
    )
    return lambda **options: example["admixture"](genotypes, frequencies, **options), shares, terms


def test_the_example_imports_only_public_names():
    imports = {line for line in EXAMPLE.read_text().splitlines() if "import" in line and "likebayes" in line}
    assert imports == {"import likebayes_pm as lb", "from likebayes_pm import extend"}


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_fits_and_intervals_agree_with_a_grid(study, method):
    build, shares, terms = study
    curve = terms.sum(axis=1)
    fit = lb.fit_ml(build(), method=method)
    assert (fit.method, fit.n_parameters, fit.n_units, fit.unit) == (method, 1, 200, "locus")
    assert fit.log_likelihood == pytest.approx(curve.max(), abs=1e-5)
    inside = shares[curve > curve.max() - stats.chi2.ppf(0.95, 1) / 2]
    assert fit.interval("ancestry").sel(population="north").values == pytest.approx(inside[[0, -1]], abs=1e-3)
    test = lb.likelihood_ratio_test(build(ancestry=shares[2000]), fit)
    assert test.statistic == pytest.approx(2 * (curve.max() - curve[2000]), abs=1e-4)


def test_the_evidence_loo_and_report_agree_with_a_grid(study, tmp_path):
    build, shares, terms = study
    curve = terms.sum(axis=1)
    comparison = lb.compare({"mixed": build(), "even": build(ancestry=0.5)}, random_seed=1, cores=1)
    analysis = comparison.analyses["mixed"]
    assert analysis.evidence.log == pytest.approx(special.logsumexp(curve) - np.log(len(shares)), abs=0.01)
    left_out = special.logsumexp(curve) - special.logsumexp(curve[:, None] - terms, axis=0)
    assert analysis.loo.elpd == pytest.approx(left_out.sum(), abs=0.2)  # four Monte Carlo errors
    report = comparison.report(tmp_path / "report.html").read_text("utf-8")
    assert "Ancestry, with its standard deviation" in report
    assert "200 loci" in report


@pytest.mark.slow
def test_the_other_routes_and_plain_pymc(study, tmp_path):
    build, shares, terms = study
    model, weights = build(), special.softmax(terms.sum(axis=1))
    fit = lb.fit_ml(model)
    error = fit.std_errors["ancestry"].values[0]
    for kind in ("parametric", "nonparametric"):
        spread = lb.bootstrap(fit, 300, kind=kind, random_seed=1, cores=2).std_errors["ancestry"].values[0]
        assert spread == pytest.approx(error, rel=0.25)
    assert lb.fit_map(model).point["ancestry"] == pytest.approx(fit.point["ancestry"], abs=1e-4)
    assert lb.predict(model, fit, draws=5, random_seed=1)["posterior_predictive/genotypes"].shape[-1] == 200
    assert lb.load(lb.save(fit, tmp_path / "fit.nc")).log_likelihood == fit.log_likelihood
    assert len(lb.prior_sensitivity({"mixed": model, "even": build(ancestry=0.5)}, random_seed=1))
    draws = pm.sample(500, chains=2, cores=1, model=model, random_seed=1, progressbar=False)
    mean = draws["posterior"]["ancestry"].sel(population="north").mean()
    assert mean == pytest.approx(shares @ weights, abs=error / 4)
