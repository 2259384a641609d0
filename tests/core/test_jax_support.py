"""The other backends give SciPy's answers through the same kernels."""

import runpy
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from likebayes_pm import ModelError
from likebayes_pm.core.bundled import CATALOGUE
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.ops import KernelOp
from tests.core.test_ops import DATA, Series, UnitNormalTerms

jax = pytest.importorskip("jax")


@kernel
def powers(base, count):
    result = np.empty(count)
    for i in range(count):
        result[i] = base**i
    return result, count


@kernel
def powers_pullback(base, count, weights):
    total = 0.0
    for i in range(1, count):
        total += weights[i] * i * base ** (i - 1)
    return total


class Powers(KernelOp):
    signature = "f8(),i8()->f8(n),i8()"
    differentiable = (0,)

    def kernel(self):
        return powers

    def pullback_kernel(self):
        return powers_pullback


def as_jax(inputs, output):
    from pymc.sampling.jax import get_jaxified_graph

    function = get_jaxified_graph(inputs, [output])
    return lambda *values: function(*values)[0]


@pytest.mark.parametrize("mode", ["JAX", pytest.param("CVM", marks=pytest.mark.slow)])
def test_pytensor_differentiates_in_other_modes(mode):
    data, mean = pt.dvector(), pt.dscalar()
    terms = UnitNormalTerms()(data, mean)
    outputs = [
        terms,
        pt.grad(terms @ np.arange(4.0), mean),
        pt.grad(UnitNormalTerms()(data, 2 * mean).sum(), mean),
    ]
    values, weighted, summed = pytensor.function([data, mean], outputs, mode=mode)(DATA, 0.5)
    np.testing.assert_allclose(values, stats.norm.logpdf(DATA, 0.5))
    assert weighted == pytest.approx((DATA - 0.5) @ np.arange(4.0))
    assert summed == pytest.approx(2 * (DATA - 1).sum())


@pytest.mark.parametrize("weights", [None, np.arange(4.0)])
def test_jax_differentiates_and_vectorises(weights):
    mean, means = pt.dscalar(), np.array([0.5, -2.0])
    terms = UnitNormalTerms()(DATA, mean)
    function = as_jax([mean], 3 * (terms.sum() if weights is None else terms @ weights))
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(function)))(means)
    weights = np.ones(4) if weights is None else weights
    np.testing.assert_allclose(values, 3 * stats.norm.logpdf(DATA, means[:, None]) @ weights)
    np.testing.assert_allclose(gradients, 3 * (DATA - means[:, None]) @ weights)
    with pytest.raises(ValueError, match="do not support JVP"):
        jax.grad(jax.grad(function))(0.5)


def test_an_output_length_that_only_the_kernel_knows():
    base, count = pt.dscalar(), pt.lscalar()
    function = as_jax([base], Powers()(base, 4)[0].sum())
    assert jax.jit(jax.value_and_grad(function))(2.0) == (1 + 2 + 4 + 8, 1 + 4 + 12)
    with pytest.raises(ModelError, match="freeze_dims_and_data"):
        jax.jit(as_jax([base, count], Powers()(base, count)[0]))(2.0, 4)


@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")
def test_the_simulator_runs_under_jax():
    draws = pm.draw(Series.dist(np.array([0.0, 100.0]), 500), draws=2, mode="JAX", random_seed=1)
    residuals = (draws - [[0], [100]]).ravel()
    assert len(set(residuals)) == 2000
    assert stats.kstest(residuals, "norm").pvalue > 0.01


@pytest.mark.slow
def test_numpyro_finds_the_conjugate_posterior():
    with pm.Model():
        Series("y", pm.Normal("mean"), 4, observed=pm.Data("data", DATA))
        draws = pm.sample(2000, tune=300, chains=1, nuts_sampler="numpyro", random_seed=1, progressbar=False)
    # Four standard errors at 700 effective draws.
    assert draws.posterior["mean"].mean() == pytest.approx(DATA.sum() / 5, abs=0.07)
    assert draws.posterior["mean"].std() == pytest.approx(5**-0.5, abs=0.05)


@pytest.mark.slow
def test_building_a_model_does_not_import_jax():
    code = (
        "import sys, likebayes_pm as lb; lb.hardy_weinberg([81, 18, 1]).logp(); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("path", sorted(CATALOGUE.glob("*.py")), ids=lambda path: path.stem)
def test_each_family_has_its_density_and_gradient_under_jax(path):
    from pymc.sampling.jax import get_jaxified_logp

    *_, model = runpy.run_path(str(path))["build"]().values()
    if model.discrete_value_vars:
        pytest.skip("NUTS needs continuous parameters")
    rng = np.random.default_rng(1)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = model.initial_point(1)
    point = [start[v.name] + rng.normal(0, 0.05, start[v.name].shape) for v in model.value_vars]
    direction = [rng.normal(size=np.shape(x)) for x in point]
    logp = interpret(model.value_vars, [model.logp()], stable=True)
    value, gradient = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))(point)
    assert value == pytest.approx(logp(*point)[0], rel=1e-10)
    up, down = (logp(*(x + h * d for x, d in zip(point, direction, strict=True)))[0] for h in (1e-5, -1e-5))
    slope = sum(np.vdot(g, d) for g, d in zip(gradient, direction, strict=True))
    assert slope == pytest.approx((up - down) / 2e-5, rel=1e-4)  # the error of the central difference
