"""The kernel for Dirichlet variables, against PyMC's own transform and density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.model.simplex import ToSimplex
from likebayes_pm.inference.model.workspace import workspace


def test_the_density_and_gradient_are_pymcs():
    with pm.Model() as model:
        spread = pm.HalfNormal("spread")
        mean = pm.Dirichlet("mean", [0.3, 1.0, 2.5])
        rows = pm.Dirichlet("rows", spread * mean, shape=(2, 3))
        top = pm.Uniform("top", 0, rows[1, 2])
        pm.Normal("y", rows[0, 0] + top, observed=0.4)
    target = workspace(model).target()
    theirs = interpret(model.value_vars, [model.logp(), model.dlogp()], stable=True)
    for point in np.random.default_rng(0).normal(size=(3, 1, target.layout.size)):
        value, gradient = theirs(*(part[0] for part in target.layout.split(point)))
        found, _, slopes = target.evaluate(point)
        np.testing.assert_allclose([*found, *slopes[0]], [value, *gradient], rtol=1e-11)


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 3, 4), (2, 1, 4), (1, 1, 1)])
def test_concentrations_broadcast(shape):
    rng = np.random.default_rng(1)
    free, concentration = rng.normal(size=(2, 3, 3)), rng.gamma(2, size=shape)
    shares, _, density = ToSimplex(3).run(free, concentration)
    assert density == pytest.approx(((concentration - 1) * np.log(shares)).sum())
    a = pt.tensor(shape=shape)
    [slope] = interpret([a], [pt.grad(ToSimplex(3)(free, a)[2], a)])(concentration)
    summed = tuple(axis for axis, length in enumerate(shape) if length == 1)
    np.testing.assert_allclose(slope, np.log(shares).sum(axis=summed, keepdims=True))
    with pytest.raises(ValueError, match="shape of its value"):
        ToSimplex(3).run(free, np.ones((2, 2, 4)))


def test_a_share_too_small_for_a_float_keeps_its_density():
    shares, jacobian, density = ToSimplex(1).run([-500.0], [0.5, 1.0])
    assert (shares.tolist(), jacobian, density) == ([0, 1], np.log(2) - 1000, 500)
