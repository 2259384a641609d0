"""LOO and BIC say what they took as a unit wherever the model leaves that open."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import likebayes_pm as lb
from likebayes_pm.inference.model.units import ambiguous_units_note

FIRST, SECOND = np.random.default_rng(1).normal(size=(2, 12))


def two_terms(first=None, second=None, rows=12, potential=None):
    with pm.Model(coords={"row": range(12), "other": range(12)}) as model:
        mean = pm.Normal("mean")
        pm.Normal("x", mean, observed=FIRST, dims=first)
        if potential is None:
            pm.Normal("y", mean, observed=SECOND[:rows], dims=second)
            return model
        pm.Potential("y", potential(pm.logp(pm.Normal.dist(mean), SECOND[:rows])), dims=second)
    return lb.declare(model, likelihood="y")


@pytest.mark.parametrize(
    ("options", "is_open"),
    [
        ({}, True),
        ({"first": "row"}, True),
        ({"rows": 7}, False),
        ({"first": "row", "second": "row"}, False),
        ({"first": "row", "second": "other"}, False),
        ({"potential": lambda terms: terms, "rows": 7}, True),
        ({"potential": lambda terms: terms.sum()}, True),
        ({"potential": lambda terms: terms, "first": "row", "second": "row"}, False),
    ],
)
def test_terms_that_may_be_of_the_same_rows_are_named(options, is_open):
    assert ("'x', 'y' as separate units" in ambiguous_units_note(two_terms(**options))) == is_open


@pytest.mark.parametrize(("weights", "is_open"), [([5, 1, 9], True), ([1, 0, 1], False), (-2, False)])
def test_a_potential_weighted_by_counts_is_named(weights, is_open):
    with pm.Model() as model:
        pm.Potential("y", np.array(weights) * pm.logp(pm.Poisson.dist(pm.Exponential("rate")), [0, 1, 2]))
    assert ("weights count observations" in ambiguous_units_note(model)) == is_open


def test_two_samples_from_factories_are_not_open():
    with pm.Model() as model:
        lb.poisson([3, 1, 4], name="north")
        lb.poisson([5, 9, 2], name="south")
    assert not ambiguous_units_note(model)


@pytest.mark.slow
def test_every_result_carries_the_note_and_dims_give_the_rows(tmp_path):
    settings = {"random_seed": 1, "cores": 1, "progressbar": False}
    model = two_terms(potential=lambda terms: terms)
    analysis = lb.analyse(model, **settings)
    lb.save(analysis.fit, tmp_path / "fit.nc")
    for result in (analysis, analysis.fit, lb.load(tmp_path / "fit.nc"), lb.compare({"open": analysis})):
        assert "separate units" in str(result)
    with pytest.warns(lb.ReliabilityWarning, match="separate units"):
        lb.loo(model, analysis.posterior)
    with pytest.warns(lb.ReliabilityWarning, match="The bootstrap counts"):
        lb.bootstrap(analysis.fit, 5, cores=1)

    rows = lb.analyse(two_terms("row", "row", potential=lambda terms: terms), **settings)
    assert (rows.notes, rows.fit.n_units) == ((), 12)
    grid = np.linspace(-3, 3, 601)[:, None]
    terms = stats.norm.logpdf(FIRST, grid) + stats.norm.logpdf(SECOND, grid)
    joint = terms.sum(axis=1, keepdims=True) + stats.norm.logpdf(grid)
    exact = (special.logsumexp(joint) - special.logsumexp(joint - terms, axis=0)).sum()
    assert rows.loo.elpd == pytest.approx(exact, abs=0.1)  # Monte Carlo error is about 0.03
