"""A mixture has one labelling, wherever its fit starts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


@pytest.mark.slow
@pytest.mark.parametrize("start", [[2.0, 20.0, 60.0], [60.0, 2.0, 20.0], [20.0, 2.0, 60.0]])
def test_a_mixtures_ml_estimates_have_the_posteriors_labelling(start):
    y = np.random.default_rng(0).poisson(np.repeat([2, 20, 60], [20, 30, 50]))
    with pm.Model() as model:
        components = pm.Poisson.dist(pm.Gamma("rate", 2, 0.1, shape=3))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(3)), components, observed=y)
    table = lb.analyse(model, initvals={"rate": np.array(start)}, draws=300, **QUIET).summary()
    assert (abs(table["ml"] - table["mean"]) < table["sd"]).all()


def test_a_familys_ml_estimates_have_the_posteriors_labelling():
    """A lone fit orders these two classes one way, and the posterior's draws the other."""
    model = lb.latent_class(pd.read_csv(lb.example_data("carcinoma.csv")), classes=2)
    alone, analysis = lb.fit_ml(model), lb.analyse(model, draws=300, chains=2, tolerance=0.1, **QUIET)
    table = analysis.summary()
    assert (abs(table["ml"] - table["mean"]) < 3 * table["sd"]).all()
    assert analysis.fit.log_likelihood == pytest.approx(alone.log_likelihood, abs=1e-8)
    assert (analysis.fit.method, analysis.fit.n_parameters) == (alone.method, alone.n_parameters)
