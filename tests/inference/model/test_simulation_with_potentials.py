"""A likelihood that is a Potential has no simulator."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}


@pytest.mark.slow
def test_a_potential_in_the_likelihood_is_not_silently_left_out_of_simulations():
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1)
        pm.Exponential("died", rate, observed=np.linspace(0.1, 1, 20))
        pm.Potential("alive", -rate * np.ones(60))
    analysis = lb.analyse(lb.declare(model, likelihood="alive"), **QUIET)
    assert analysis.check is None
    assert not any("predictive" in problem for problem in analysis.problems)
    with pytest.warns(lb.ReliabilityWarning, match="leave out 'alive'"):
        lb.predict(model, analysis.posterior, draws=5)
