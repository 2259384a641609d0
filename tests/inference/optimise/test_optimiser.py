"""Square-root coordinates, and L-BFGS in them."""

import numpy as np
import pymc as pm
import pytest

from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.optimiser import lbfgs
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation

pytestmark = pytest.mark.filterwarnings("error")


def test_the_reparameterisation_inverts_and_differentiates():
    with pm.Model() as model:
        pm.Dirichlet("rows", np.ones((2, 3)))
        pm.Uniform("between", -1, 4, shape=2)
        pm.TruncatedNormal("below", upper=2)
        pm.Normal("sorted", [0, 1, 2], transform=pm.distributions.transforms.ordered)
    rng, layout = np.random.default_rng(0), workspace(model).space().layout()
    x, slope = rng.normal(size=(2, layout.size))
    reparam, u = Reparameterisation(layout).around(x)
    np.testing.assert_allclose(reparam.unconstrained(u), x)
    steps = 1e-6 * np.eye(len(u))
    differences = [
        slope @ (reparam.unconstrained(u + h) - reparam.unconstrained(u - h)) / 2e-6 for h in steps
    ]
    np.testing.assert_allclose(reparam.pull_back(u, slope), differences, rtol=1e-6, atol=1e-8)


def test_one_stiff_variable_does_not_set_the_pace_for_many():
    with pm.Model() as model:
        pm.Flat("many", shape=200)
        pm.Flat("few", shape=5)
    curvatures = np.append(np.linspace(1, 3, 200), np.geomspace(2e3, 1e4, 5))
    calls = []

    def objective(x):
        calls.append(x)
        return -(curvatures * (x - 1) ** 2).sum() / 2, -curvatures * (x - 1)

    optimum = lbfgs(objective, Reparameterisation(workspace(model).space().layout()), np.zeros(205))
    np.testing.assert_allclose(optimum.x, 1, atol=1e-4)
    assert len(calls) < 30
