"""Latent classes: other programs' fits, and frequency tables against the lists that they stand for."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.model.simulation import predictive_draws

pytestmark = pytest.mark.filterwarnings("error")
RATINGS = lb.read_table(lb.example_data("carcinoma.csv")).astype(float)
RATINGS.iloc[::9, 2] = RATINGS.iloc[5] = np.nan
TABLE = RATINGS.value_counts(dropna=False).reset_index()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_table_has_the_fit_of_its_subjects(classes):
    table, subjects = (lb.fit_ml(lb.latent_class(data, classes=classes)) for data in (TABLE, RATINGS))
    assert (table.log_likelihood, table.bic) == pytest.approx((subjects.log_likelihood, subjects.bic))
    np.testing.assert_allclose(table.estimates["item_probs"], subjects.estimates["item_probs"], atol=1e-4)
    if classes > 1:
        shares = lb.state_probabilities(table.model, table)
        np.testing.assert_allclose(
            TABLE["count"] @ shares.values / 118, table.estimates["weights"], atol=1e-5
        )
        assert lb.viterbi(table.model, table).values.tolist() == shares.values.argmax(axis=1).tolist()


def test_a_table_has_the_evidence_and_loo_of_its_subjects():
    models = {"table": lb.latent_class(TABLE, classes=1), "subjects": lb.latent_class(RATINGS, classes=1)}
    found = lb.compare(models, random_seed=1, progressbar=False, cores=1).table
    assert np.ptp(found["log_evidence"]) < 1e-9
    assert np.ptp(found["elpd_loo"]) < 0.5  # their Monte Carlo error


def test_the_cost_does_not_depend_on_the_frequencies():
    small, huge = (lb.latent_class(TABLE.assign(count=TABLE["count"] * n)) for n in (1, 10**12))
    assert huge["observed_answers"].get_value().nbytes < 20_000
    point = {"weights": [0.4, 0.6], "item_probs": np.tile([[[0.2, 0.8]], [[0.7, 0.3]]], (1, 7, 1))}
    assert lb.log_likelihood(huge, **point) == pytest.approx(1e12 * lb.log_likelihood(small, **point))
    [drawn] = predictive_draws(
        huge, {n: np.array([v]) for n, v in point.items()}, np.random.default_rng(0), 1
    )["answers"]
    assert drawn[:, -1].sum() == 118 * 10**12
    assert drawn[drawn[:, 2] < 0, -1].sum() == RATINGS.iloc[:, 2].isna().sum() * 10**12


def test_simulated_tables_follow_the_model():
    rng = np.random.default_rng(0)
    weights, probs = np.array([0.3, 0.7]), rng.dirichlet(np.full(3, 2), (2, 3))
    rows = pd.DataFrame([[0, 1, 2], [0, None, 1]], ["whole", "gap"])
    model = lb.latent_class(rows, frequencies=[50_000, 20_000], weights=weights, item_probs=probs)
    [drawn] = predictive_draws(model, {}, rng, 1)["answers"]
    found = {tuple(row[:-1]): row[-1] for row in drawn.tolist()}
    patterns = list(itertools.product(range(3), range(-1, 3), range(3)))
    expected = [
        (20_000 if -1 in row else 50_000)
        * weights
        @ np.prod([probs[:, i, a] for i, a in enumerate(row) if a >= 0], axis=0)
        for row in patterns
    ]
    assert stats.chisquare([found.get(row, 0) for row in patterns], expected).pvalue > 0.001
    assert lb.state_probabilities(model)["subject"].values.tolist() == ["whole", "gap"]


def test_a_simulation_that_outgrows_the_table_is_refused():
    model = lb.latent_class(np.eye(40), frequencies=[10**9] * 40, classes=1, item_probs=[0.5, 0.5])
    with pytest.raises(lb.ModelError, match="a row for each subject"):
        predictive_draws(model, {}, np.random.default_rng(0), 1)


def test_new_data_may_come_in_either_form():
    wanted = lb.evidence(lb.latent_class(RATINGS, classes=1)).log
    for first, second in ((TABLE[:15], RATINGS), (RATINGS[::2], TABLE)):
        model = lb.latent_class(first, classes=1)
        lb.set_data(model, second)
        assert lb.evidence(model).log == pytest.approx(wanted)


def test_a_table_is_resampled_by_subject():
    errors = [
        lb.bootstrap(lb.fit_ml(lb.latent_class(data, classes=1)), 2000, random_seed=1, cores=1).std_errors[
            "item_probs"
        ]
        for data in (TABLE, RATINGS)
    ]
    np.testing.assert_allclose(*errors, rtol=0.1)


def test_classes_of_the_carcinoma_ratings():
    """Two to four classes have the maxima of R's poLCA 1.6.0.1, as the best of 100 starts."""
    table = lb.read_table(lb.example_data("carcinoma.csv"))
    fits = {k: lb.fit_ml(lb.latent_class(table, classes=k)) for k in (1, 2, 3, 4)}
    assert [fit.log_likelihood for fit in fits.values()] == pytest.approx(
        [-524.4648, -317.2568, -293.7050, -289.2858], abs=1e-3
    )
    assert min(fits, key=lambda k: fits[k].bic) == 3
    memberships = lb.state_probabilities(fits[3].model, fits[3])
    np.testing.assert_allclose(memberships.mean("subject"), fits[3].estimates["weights"], atol=1e-5)


@pytest.mark.parametrize("name", ["lca_carcinoma", pytest.param("lca_gss82", marks=pytest.mark.slow)])
def test_latent_class_references(shared, reference, name):
    case = reference("counts", name)
    for expect in case["expect"]["fits"]:
        fit = lb.fit_ml(lb.latent_class(shared / case["data"][0], classes=expect["classes"]))
        assert (fit.log_likelihood, fit.n_parameters, fit.bic) == pytest.approx(
            (expect["loglik"], expect["parameters"], expect["bic"]), abs=1e-3
        )
        assert np.sort(fit.estimates["weights"])[::-1] == pytest.approx(expect["weights"], abs=0.002)
