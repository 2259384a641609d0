from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.compare import analysis as analysis_module
from likebayes_pm.inference.compare.comparison import factor_text, strength
from tests.results.reported import coin_comparison, coins

pytestmark = pytest.mark.filterwarnings("error")
QUIET = {"random_seed": 1, "progressbar": False}


def free_multinomial(counts, concentration=1.0):
    with pm.Model() as model:
        pm.Multinomial(
            "genotypes", sum(counts), pm.Dirichlet("probs", np.full(3, concentration)), observed=counts
        )
    return model


@pytest.fixture(scope="module")
def comparison(genotypes):
    return lb.compare({"free": free_multinomial([81, 18, 1]), "HW": genotypes([81, 18, 1])}, **QUIET)


def test_the_textbook_bayes_factor(comparison):
    assert comparison.bayes_factor("HW", "free") == pytest.approx(10.4687, abs=1e-4)
    table = comparison.table
    assert list(table.index) == ["HW", "free"]
    np.testing.assert_allclose(table["probability"], np.array([10.4687, 1]) / 11.4687, rtol=1e-5)
    np.testing.assert_allclose(table["aic"], 2 * np.array([1, 2]) - 2 * table["max_log_likelihood"])
    assert table.loc["HW", "elpd_loo"] == pytest.approx(-53.5, abs=0.1)
    assert (
        comparison.conclusion == "The data favour HW over free: a Bayes factor of 10.5 is positive evidence."
    )
    assert "<table" in comparison._repr_html_()


def test_a_tie_favours_neither_model():
    tied = lb.compare({name: lb.binomial(7, 10) for name in "ab"}, draws=100, random_seed=1)
    assert tied.conclusion.endswith("the Bayes factor cannot be told from 1.")


def test_prior_odds_move_probabilities_but_not_bayes_factors(comparison):
    tilted = lb.compare(comparison.analyses, prior_probabilities={"HW": 1, "free": 99})
    assert tilted.table.loc["HW", "probability"] == pytest.approx(10.4687 / 109.4687, rel=1e-5)
    assert (tilted.best, tilted.table.loc["HW", "log_bayes_factor"]) == ("free", 0)
    assert "free is still the most probable" in tilted.conclusion


def test_a_huge_bayes_factor_does_not_saturate(genotypes):
    result = lb.compare({"free": free_multinomial([50, 0, 50]), "HW": genotypes([50, 0, 50])}, **QUIET)
    assert result.bayes_factor("free", "HW") == pytest.approx(3.5e28, rel=0.02)
    assert factor_text(5000.0) == "3.0e2171"
    assert [strength(np.log(b)) for b in (2, 10, 100, 200)] == [
        "barely worth mentioning",
        "positive",
        "strong",
        "very strong",
    ]


def test_counts_and_a_list_of_the_same_people_are_aligned(comparison):
    with pm.Model() as listed:
        pm.Categorical(
            "person", pm.Dirichlet("probs", np.ones(3)), observed=np.repeat([1, 0, 2], [18, 81, 1])
        )
    result = lb.compare({"HW": comparison.analyses["HW"], "listed": listed}, **QUIET)
    assert result.bayes_factor("HW", "listed") == pytest.approx(10.4687, abs=1e-4)
    assert np.ptp(result.table["max_log_likelihood"]) < 1e-6


def test_models_of_different_data_are_refused(genotypes, line, points):
    x, y = points
    with pm.Model() as continuous:
        pm.Normal("y", pm.Normal("mean"), observed=[1.0, 2.0])
    with pm.Model() as discrete:
        pm.Poisson("y", pm.Gamma("mean", 2, 1), observed=[1, 2])
    for first, second, reason in (
        (genotypes([81, 18, 1]), genotypes([18, 81, 1]), "100 observations differ"),
        (line(x, y), line(x[1:], y[1:]), "30 observations and the other 29"),
        (line(x, y), line(x, y[::-1]), "another order"),
        (continuous, discrete, "a density"),
    ):
        with pytest.raises(lb.ModelError, match=reason):
            lb.compare({"a": first, "b": second})


def test_an_unreliable_evidence_reaches_the_table(line, points):
    with pytest.warns(lb.ReliabilityWarning, match="not reliable"):
        result = lb.compare({"line": line(*points)}, draws=12, tune=6, evidence_method="bridge", **QUIET)
    assert not result.table.loc["line", "reliable"]
    assert "R-hat" in result.table.loc["line", "problems"]
    assert "caution" in repr(result)


def test_estimates_and_predictions_are_averaged():
    with pm.Model() as free:
        pm.Binomial("k", 20, pm.Beta("p", 1, 1), observed=14)
    result = lb.compare({"free": free, "fair": pm.do(free, {"p": 0.5})}, **QUIET)
    weight = (1 / 21) / (1 / 21 + stats.binom.pmf(14, 20, 0.5))
    mean = weight * 15 / 22 + (1 - weight) * 0.5
    assert result.table.loc["free", "probability"] == pytest.approx(weight)
    assert lb.summary(result.average("p"), kind="stats").loc["p", "mean"] == pytest.approx(mean, abs=0.005)
    predicted = result.predict(draws=2000, random_seed=1)["posterior_predictive"]["k"]
    assert float(predicted.mean()) == pytest.approx(20 * mean, abs=0.25)


def test_widening_a_normal_prior_moves_the_bayes_factor_as_it_should():
    with pm.Model() as shifted:
        pm.Normal("y", pm.Normal("mean", 0, 2), observed=1.5)
    table = lb.prior_sensitivity(
        {"zero": pm.do(shifted, {"mean": 0.0}), "shifted": shifted}, [0.5, 10], random_seed=1
    )
    for width in (0.5, 1, 10):
        exact = stats.norm.logpdf(1.5, 0, np.hypot(1, 2 * width))
        assert table.loc[(width, "shifted"), "log_evidence"] == pytest.approx(exact, abs=0.01)
    assert table.loc[(10, "zero"), "log_bayes_factor"] > 1.5
    assert table["reliable"].all()


def test_an_analysis_stands_for_its_posterior_and_other_results_are_refused():
    model = lb.poisson([3, 1, 4])
    analysis = lb.analyse(model, draws=50, random_seed=0, progressbar=False)
    assert lb.score(model, analysis).elpd == lb.score(model, analysis.posterior).elpd
    with pytest.raises(lb.InputError, match="Evidence holds no values"):
        lb.score(model, analysis.evidence)


def with_evidence(analysis, **fields):
    return replace(analysis, evidence=replace(analysis.evidence, **fields))


@pytest.mark.parametrize("fields", [{"log": np.nan}, {"log": np.inf}, {"se": np.inf}], ids=str)
@pytest.mark.parametrize("broken", [["fair"], ["biased"], ["fair", "biased"]], ids=str)
def test_a_failed_evidence_names_no_winner_anywhere(broken, fields, tmp_path):
    analyses = coin_comparison().analyses
    with pytest.warns(lb.ReliabilityWarning, match="No model can be named"):
        found = lb.compare(analyses | {n: with_evidence(analyses[n], **fields) for n in broken})
    assert sorted(found.failed) == sorted(broken)
    assert found.table["probability"].isna().all()
    assert "best" not in found.table["strength"].tolist()
    assert np.isnan(found.bayes_factor("fair", "biased"))
    for text in (repr(found), found.report(tmp_path / "report.md").read_text("utf-8")):
        assert "could not be computed" in text
        assert "favour" not in text
    for call in (lambda: found.best, found.average, found.predict):
        with pytest.raises(lb.ModelError, match="could not be computed"):
            call()


def test_impossible_data_rule_a_model_out_and_do_not_pick_among_such_models():
    analyses = coin_comparison().analyses
    nothing = with_evidence(analyses["fair"], log=-np.inf)
    assert lb.compare(analyses | {"fair": nothing}).table["probability"].tolist() == [1, 0]
    with pytest.warns(lb.ReliabilityWarning, match="impossible under all"):
        lb.compare({"one": nothing, "other": nothing})


def test_an_average_over_an_unreliable_evidence_warns():
    analyses = coin_comparison().analyses
    with pytest.warns(lb.ReliabilityWarning):
        found = lb.compare(analyses | {"fair": with_evidence(analyses["fair"], reliable=False)})
    with pytest.warns(lb.ReliabilityWarning, match="rests on the evidence for fair"):
        found.predict(draws=5)


def test_a_missed_predictive_check_is_among_the_warnings(tmp_path):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 0.2), observed=np.repeat([0, 20], 15))
    found = lb.compare({"poisson": model}, draws=200, **QUIET)
    report = lb.load(lb.save(found, tmp_path / "saved.nc")).report(tmp_path / "report.md").read_text("utf-8")
    for text in (repr(found), repr(found.analyses["poisson"]), report[: report.index("## Comparison")]):
        assert "the predictive check misses 'sd'" in text
    assert coin_comparison().analyses["biased"].problems == ()


def test_a_broken_simulator_is_reported_and_costs_only_the_predictive_check():
    def broken(rng=None, size=None):
        raise KeyError("no such column")

    with pm.Model() as model:
        pm.CustomDist("y", logp=lambda y: -y, random=broken, observed=[0.5, 1.0, 2.0])
    with pytest.warns(RuntimeWarning, match="No predictive check: KeyError"):
        found = lb.analyse(model, **QUIET)
    assert found.check is None
    assert found.evidence.log == pytest.approx(-3.5)
    assert "no such column" in repr(found)


def test_a_refused_fit_costs_only_the_information_criteria(monkeypatch, tmp_path):
    def refuse(model, **options):
        raise lb.ModelError("The integral is too costly.")

    fair = coin_comparison().analyses["fair"]
    monkeypatch.setattr(analysis_module, "fit_ml", refuse)
    found = lb.compare(coins() | {"fair": fair}, random_seed=11)
    row, whole = found.table.loc["biased"], coin_comparison().table.loc["biased"]
    assert row[["log_evidence", "elpd_loo"]].tolist() == whole[["log_evidence", "elpd_loo"]].tolist()
    assert row[["aic", "bic"]].isna().all()
    loaded = lb.load(lb.save(found, tmp_path / "saved.nc"))
    for text in (repr(loaded), loaded.report(tmp_path / "report.html").read_text("utf-8")):
        assert "no AIC or BIC: The integral is too costly." in text


@pytest.mark.parametrize(("hook", "done"), [("on_fitted", ["fit_ml"]), ("on_sampled", ["fit_ml", "sample"])])
def test_an_analysis_kept_halfway_is_finished_without_repeating_anything(hook, done, monkeypatch, tmp_path):
    def keep_and_stop(name, analysis):
        lb.save(analysis, tmp_path / "half.nc")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lb.compare(coins(), random_seed=11, **{hook: keep_and_stop})
    with pytest.raises(lb.InputError, match="unfinished"):
        lb.compare({"biased": lb.load(tmp_path / "half.nc")})
    whole = coin_comparison()
    for route in done:
        monkeypatch.delattr(analysis_module, route)
    found = lb.compare(whole.analyses | {"biased": lb.load(tmp_path / "half.nc", coins()["biased"])})
    assert found.table.equals(whole.table)


@pytest.mark.slow
def test_undetermined_parameters_are_among_the_warnings_and_have_no_estimate(points, tmp_path):
    x, y = points
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") + pm.Normal("slope") * x, 0.7, observed=y)
    found = lb.load(lb.save(lb.compare({"twice": model}, **QUIET), tmp_path / "saved.nc"))
    report = found.report(tmp_path / "report.md").read_text("utf-8")
    for text in (repr(found), repr(found.analyses["twice"]), report[: report.index("## Comparison")]):
        assert "the data do not determine a and b" in text
    estimates = found.analyses["twice"].summary()["ml"]
    assert estimates[["a", "b"]].isna().all()
    assert estimates["slope"] == pytest.approx(np.polyfit(x, y, 1)[0])
    assert "| a | – |" in report


def test_an_analysis_tabulates_what_arviz_does(comparison):
    sampled, exact = (comparison.analyses[name] for name in ("HW", "free"))
    table = sampled.summary(ci_kind="hdi").drop(columns="ml")
    assert list(table) == ["mean", "sd", "hdi95_lb", "hdi95_ub", "ess_bulk", "r_hat"]
    np.testing.assert_array_equal(table, lb.summary(sampled.posterior, ci_kind="hdi")[list(table)])
    assert exact.summary()[["ess_bulk", "r_hat"]].values.tolist() == [[4000, 1]] * 3


def test_only_sound_draws_of_the_same_model_are_spared_the_test_of_their_density(comparison):
    own = comparison.analyses["free"]
    assert analysis_module.with_evidence(own, None).loo.elpd == own.loo.elpd
    other = analysis_module.with_evidence(replace(own, model=free_multinomial([81, 18, 1], 30.0)), None)
    assert other.loo is None
    assert "not of this model's posterior" in other.notes[-1]


def test_an_analysis_takes_smaller_steps_after_a_divergence_unless_they_were_chosen(comparison, monkeypatch):
    own, calls = comparison.analyses["HW"], []

    def diverging_at_first(model, **settings):
        calls.append(settings.get("target_accept"))
        posterior = own.posterior.copy(deep=True)
        posterior["sample_stats"]["diverging"].values[0, 0] = len(calls) == 1
        return posterior

    monkeypatch.setattr(analysis_module, "sample", diverging_at_first)
    started = replace(own, posterior=None)
    assert analysis_module.with_posterior(started, None).diagnostics.divergences == 0
    assert calls == [None, 0.95]
    calls.clear()
    assert analysis_module.with_posterior(started, None, target_accept=0.7).diagnostics.divergences == 1
    assert calls == [0.7]
