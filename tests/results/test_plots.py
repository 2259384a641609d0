"""Each plot draws the numbers that it claims to."""

import io
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.results.plots.posterior import _prior, sample_density
from likebayes_pm.results.report.tables import estimates_by_variable
from tests.results.reported import AWKWARD, awkward_comparison, coin, coin_comparison


def posterior(**draws):
    variables = {name: (("chain", "draw", f"{name}_dim")[: v.ndim], v) for name, v in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def titles(figure):
    figure.savefig(io.BytesIO(), format="svg")
    return [axes.get_title() for axes in figure.axes]


def test_the_prior_and_the_posterior_are_densities_on_one_scale():
    analysis = lb.analyse(coin((4, 2)), draws=5000, random_seed=1, progressbar=False)
    [axes] = lb.plot_prior_posterior(analysis).axes
    heights, edges, _ = axes.patches[0].get_data()
    prior, estimate = axes.lines
    assert heights == pytest.approx(stats.beta.pdf((edges[1:] + edges[:-1]) / 2, 19, 7), abs=0.35)
    x, y = prior.get_data()
    assert y[x < 0.95] == pytest.approx(
        stats.beta.pdf(x[x < 0.95], 4, 2), rel=0.2
    )  # 3 errors of 250 spacings
    assert estimate.get_xdata()[0] == pytest.approx(0.75)


def test_a_prior_density_is_found_in_a_window_without_draws_and_is_zero_outside_its_range():
    draws = np.random.default_rng(0).exponential(100, 4000)
    assert sample_density(draws, np.array([-1, 50, 50.0001])) == pytest.approx([0, 0.00607, 0.00607], rel=0.2)


def test_a_prior_that_cannot_be_drawn_truly_is_left_out():
    with pm.Model() as ordered:
        pm.Normal("x", size=2, transform=pm.distributions.transforms.ordered)
    with pm.Model() as tilted:
        pm.Potential("tilt", -(pm.Normal("x") ** 2))
    with pm.Model() as improper:
        pm.Flat("x")
    assert _prior(ordered) == _prior(lb.declare(tilted, prior="tilt")) == _prior(improper) == {}
    assert (np.diff(_prior(lb.hidden_markov([1, 9, 2, 8], 2, emission="poisson"))["rate"]) > 0).all()


def test_the_profile_follows_the_binomial_likelihood():
    [axes] = lb.plot_likelihood_profiles(coin_comparison().analyses["biased"]).axes
    x, y = axes.lines[0].get_data()
    assert y == pytest.approx(
        15 * np.log(x / 0.75) + 5 * np.log((1 - x) / 0.25), abs=0.08
    )  # under two pixels
    assert max(y[0], y[-1]) < -3.8


def test_estimates_are_drawn_beside_their_own_labels():
    analysis = awkward_comparison().analyses["=1+1"]
    shuffled = replace(analysis.fit, estimates=analysis.fit.estimates.isel(branch=slice(None, None, -1)))
    [axes] = lb.plot_estimates(replace(analysis, fit=shuffled), "branch_length").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == AWKWARD
    assert axes.lines[1].get_xdata() == pytest.approx(np.arange(5, 11))
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    assert ends == pytest.approx(analysis.summary()[["eti95_lb", "eti95_ub"]].to_numpy())


def test_the_chains_shown_are_those_that_mixed_worst():
    draws = np.random.default_rng(0).normal(size=(4, 200, 6))
    draws[0, :, 4] += 3
    assert titles(lb.plot_chains(posterior(x=draws), most=2))[0] == "x[4]"


def test_positional_variables_have_no_rows_and_no_panels():
    rng = np.random.default_rng(0)
    tree = posterior(edge=rng.normal(size=(2, 50, 3)), p=rng.random((2, 50)), q=rng.random((2, 50, 2)))
    tree["posterior"]["edge"].attrs["positional"] = 1
    tables = estimates_by_variable(replace(coin_comparison().analyses["biased"], posterior=tree))
    assert {name: list(rows.index) for name, rows in tables.items()} == {"p": ["p"], "q": ["q[0]", "q[1]"]}
    assert titles(lb.plot_prior_posterior(tree)) == ["p", "q[0]", "q[1]"]
    assert sorted(titles(lb.plot_chains(tree))[:3]) == ["p", "q[0]", "q[1]"]


def test_constant_discrete_and_long_tailed_draws():
    rng = np.random.default_rng(0)
    tree = posterior(
        fixed=np.ones((2, 300)),
        count=rng.poisson(3, (2, 300)),
        flag=rng.random((2, 300)) < 0.3,
        tail=np.exp(4 * rng.normal(size=(2, 300))),
        many=rng.normal(size=(2, 300, 50)),
    )
    figure = lb.plot_prior_posterior(tree)
    assert titles(figure) == ["count", "flag", "tail"]
    assert figure.axes[1].patches[0].get_data().values[:2] == pytest.approx([0.7, 0.3], abs=0.05)
    ticks = zip(figure.axes[2].get_xticks(), figure.axes[2].get_xticklabels(), strict=True)
    assert all(float(label.get_text()) == pytest.approx(10**place) for place, label in ticks)
    assert "flag" in titles(lb.plot_chains(tree, ["flag", "tail"]))


def test_the_comparison_plot_shows_the_log_bayes_factors():
    comparison = coin_comparison()
    axes = lb.plot_comparison(comparison).axes[0]
    assert list(axes.lines[0].get_xdata()) == list(comparison.table["log_bayes_factor"])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["biased", "fair"]


def test_a_statistic_outside_its_range_is_drawn_outside_the_band():
    check = lb.predictive_check(coin(None), None, {"heads": np.sum, "first": lambda x: x[0]}, random_seed=1)
    heads, first = (line.get_xdata()[0] for line in lb.plot_predictive_check(check).axes[0].lines)
    row = check.table.iloc[0]
    assert heads == pytest.approx((15 - row.lower) / (row.upper - row.lower))
    assert first == 1


def test_single_panel_plots_draw_on_the_given_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    check = lb.predictive_check(coin(None), None, {"heads": np.sum}, random_seed=1)
    assert lb.plot_predictive_check(check, ax=left) is figure
    assert lb.plot_estimates(awkward_comparison().analyses["=1+1"], "branch_length", ax=right) is figure
    assert figure.axes == [left, right]
    assert [label.get_text() for label in left.get_yticklabels()] == ["heads"]
    assert [label.get_text() for label in right.get_yticklabels()] == AWKWARD
    assert left.get_legend() is not None
    assert not figure.legends


def test_the_wrong_kind_of_result_is_refused():
    analysis = coin_comparison().analyses["biased"]
    for plot, result in [
        (lb.plot_comparison, analysis),
        (lb.plot_predictive_check, analysis),
        (lb.plot_likelihood_profiles, analysis.posterior),
        (lb.plot_chains, analysis.fit),
    ]:
        with pytest.raises(lb.InputError, match="Give the result of"):
            plot(result)
    with pytest.raises(lb.InputError, match="Choose one of 'p'"):
        lb.plot_prior_posterior(analysis, "q")
