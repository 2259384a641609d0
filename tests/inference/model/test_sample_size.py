"""What BIC and LOO count as one unit."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("error")


def test_variables_of_one_row_are_one_unit():
    a, b = np.random.default_rng(0).integers(2, size=(2, 20))
    with pm.Model(coords={"row": range(20)}) as model:
        pm.Bernoulli("a", pm.Beta("p", 1, 1), observed=a, dims="row")
        pm.Bernoulli("b", pm.Beta("q", 1, 1), observed=b, dims="row")
    assert lb.loo(model, lb.sample(model, random_seed=1)).n_data_points == 20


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
