"""The Op bases, tried on a unit-variance normal likelihood that SciPy can check."""

import warnings

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from likebayes_pm._backend.choice import chosen_backend
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.ops import Kernels, LikelihoodOp, Total, TotalAndGradient

pytestmark = pytest.mark.filterwarnings("error")


@kernel
def terms(data, mean):
    return -0.5 * (data - mean) ** 2 - 0.5 * np.log(2 * np.pi)


@kernel
def total(data, mean):
    return terms(data, mean).sum()


@kernel
def total_and_gradient(data, mean):
    return total(data, mean), (data - mean).sum()


@kernel
def pullback(data, mean, weights):
    return ((data - mean) * weights).sum()


class UnitNormalTerms(LikelihoodOp):
    signature = "f8(t),f8()->f8(t)"
    differentiable = (1,)
    kernels = Kernels(terms, pullback=pullback, total=total, gradient=total_and_gradient)


class SeriesRV(SimulatedRV):
    name = "series"
    signature = "(),()->(t)"
    dtype = "float64"
    _print_name = ("Series", "Series")

    def _supp_shape_from_params(self, dist_params, param_shapes=None):
        return (dist_params[1].ravel()[0],)

    def simulate(self, rng, mean, steps):
        return rng.normal(mean, size=steps)

    def log_density(self, value, mean, steps):
        return UnitNormalTerms()(value, mean)


class Series(pm.Continuous):
    rv_op = SeriesRV()

    @classmethod
    def dist(cls, mean, steps, **kwargs):
        return super().dist([pt.as_tensor(mean), pt.as_tensor(steps)], **kwargs)


DATA = np.array([0.3, -1.0, 2.5, 0.7])


def ops_of(function):
    return {type(node.op) for node in function.maker.fgraph.apply_nodes}


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"step": list("abcd")}) as model:
        Series("y", pm.Normal("mean"), 4, observed=pm.Data("data", DATA, dims="step"), dims="step")
    return model


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_terms_and_weighted_gradient(mode):
    data, mean = pt.dvector(), pt.dscalar()
    found = UnitNormalTerms()(data[::-1], mean)  # a strided view, which the kernel must get contiguous
    function = pytensor.function([data, mean], [found, pt.grad(found @ np.arange(4.0), mean)], mode=mode)
    values, gradient = function(DATA, 0.5)
    np.testing.assert_allclose(values, stats.norm.logpdf(DATA[::-1], 0.5))
    assert gradient == pytest.approx((DATA[::-1] - 0.5) @ np.arange(4.0))


def test_a_summed_density_runs_one_kernel(model):
    value, gradient = model.compile_logp(), model.compile_dlogp()
    assert Total in ops_of(value.f)
    assert TotalAndGradient in ops_of(gradient.f)
    assert UnitNormalTerms not in ops_of(value.f) | ops_of(gradient.f)
    assert value({"mean": 0.5}) == pytest.approx(stats.norm.logpdf([*DATA, 1.0], 0.5).sum())
    assert gradient({"mean": 0.5}) == pytest.approx((DATA - 0.5).sum() - 0.5)


def test_a_hessian_is_refused_rather_than_wrong(model):
    with pytest.raises(NotImplementedError, match="second derivative"):
        model.d2logp(negate_output=False)


def test_the_simulator_runs_in_compiled_graphs_and_is_seeded(model):
    if chosen_backend() == "stock":
        warnings.filterwarnings("ignore", "Numba will use object mode")
    copy = cloudpickle.loads(cloudpickle.dumps(model))
    draws = [pm.sample_prior_predictive(500, model=m, random_seed=1) for m in (model, copy)]
    residuals = draws[0].prior_predictive["y"] - draws[0].prior["mean"]
    assert residuals.shape == (1, 500, 4)
    assert stats.kstest(residuals.values.ravel(), "norm").pvalue > 0.01
    assert draws[0].prior_predictive["y"].equals(draws[1].prior_predictive["y"])


def test_the_simulator_broadcasts():
    draws = pm.draw(Series.dist(np.array([0.0, 100.0]), 3), mode="FAST_COMPILE", random_seed=1)
    np.testing.assert_allclose(draws, [[0] * 3, [100] * 3], atol=5)


class TermsAlone(UnitNormalTerms):
    kernels = Kernels(terms, pullback)


class TermsAndGradient(UnitNormalTerms):
    kernels = Kernels(terms, pullback, gradient=total_and_gradient)


@pytest.mark.parametrize("op", [TermsAlone(), TermsAndGradient()], ids=str)
def test_the_kernels_for_the_sum_are_optional(op):
    mean = pt.dscalar()
    summed = op(pt.as_tensor(DATA), mean).sum()
    value, gradient = (pytensor.function([mean], output)(0.5) for output in (summed, pt.grad(summed, mean)))
    assert value == pytest.approx(stats.norm.logpdf(DATA, 0.5).sum())
    assert gradient == pytest.approx((DATA - 0.5).sum())


def test_a_mistake_in_an_op_is_named():
    def op(**attributes):
        return type("Trial", (UnitNormalTerms,), attributes)()

    mean = pt.dscalar()
    with pytest.raises(ModelError, match="NumPy type code"):
        op(signature="(t),()->(t)")(DATA, mean)
    with pytest.raises(TypeError, match="given 1 inputs"):
        op()(DATA)
    with pytest.raises(ModelError, match="no kernel"):
        op(kernels=Kernels(None)).run(DATA, 0.5)
    with pytest.raises(NotImplementedError, match="no pullback"):
        pt.grad(op(kernels=Kernels(terms))(DATA, mean)[0], mean)
