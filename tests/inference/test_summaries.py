"""Tables of estimates."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree

SAVED = Path(__file__).parents[1] / "results/saved/format-1"


def binomial(successes, trials, **prior):
    with pm.Model() as model:
        pm.Binomial("k", trials, pm.Beta("p", 1, 1, **prior), observed=successes)
    return model


def test_an_angle_near_pi_is_summarised_on_its_circle():
    with pm.Model() as model:
        mean = pm.VonMises("mean", 0, 0.1, shape=2)
        pm.Deterministic("first", mean[0])
        pm.Deterministic("cosine", pm.math.cos(mean))
        pm.VonMises("y", mean, 2.0, observed=[3.0, 0.5])
    draws = np.random.default_rng(0).vonmises([3.1, 0.5], 25, (4000, 2))
    found = posterior_tree(model, {"mean": draws}, (4, 1000), "nuts", 0, log_likelihood=False)
    table = lb.summary(found)
    for row, centre in (("mean[0]", 3.1), ("mean[1]", 0.5), ("first", 3.1)):
        expected = [centre, *(centre + np.array(stats.vonmises.interval(0.95, 25))), 0.202]
        assert table.loc[row, ["mean", "eti95_lb", "eti95_ub", "sd"]].tolist() == pytest.approx(
            expected, abs=0.02
        )
    assert table.loc["mean[0]", "mean"] == pytest.approx(stats.circmean(draws[:, 0]))
    assert table.loc["cosine[0]", "mean"] == pytest.approx(np.cos(draws[:, 0]).mean())
    assert (
        lb.summary(found, "mean", coords={"mean_dim_0": [1]})["mean"].item() == table.loc["mean[1]", "mean"]
    )
    assert lb.summary(found["posterior"]["first"]).loc["first", "sd"] < 0.25

    # Chains that sit on either side of the cut agree on the circle.
    close = np.pi + np.random.default_rng(1).normal(0, 0.1, (4000, 2))
    close[:, 0] = np.where(np.arange(4000) < 2000, close[:, 0], close[:, 0] - 2 * np.pi)
    tree = posterior_tree(model, {"mean": close}, (4, 1000), "nuts", 0, log_likelihood=False)
    assert lb.diagnose(tree).problems == ()


def test_results_of_the_first_format_are_summarised_diagnosed_and_reported(tmp_path):
    posterior, comparison = lb.load(SAVED / "posterior.nc"), lb.load(SAVED / "Comparison.nc")
    table = lb.summary(posterior)
    first = next(iter(posterior["posterior"].data_vars.values()))
    assert table["mean"].iloc[0] == pytest.approx(first.mean(("chain", "draw")).values.flat[0])
    assert lb.diagnose(posterior).divergences == 0
    assert comparison.best in comparison.report(tmp_path / "old.md").read_text("utf-8")


@pytest.mark.filterwarnings("error")
def test_a_summary_prints_what_matters_and_stores_everything():
    posterior = lb.sample(binomial(1990, 2000), draws=50_000, random_seed=1, log_likelihood=False)
    table = lb.summary(posterior, kind="stats")
    assert posterior.attrs["method"] == "exact"
    printed = [float(word) for word in repr(table).split()[-2:]]
    np.testing.assert_allclose(printed, stats.beta.interval(0.95, 1991, 11), atol=1e-4)
    assert "0.9973" in table._repr_html_()
    assert table.loc["p", "mean"] == float(posterior["posterior"]["p"].mean())
    assert "eti97.5_lb" in lb.summary(posterior, prob=0.975, kind="stats")


@pytest.mark.filterwarnings("error")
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
