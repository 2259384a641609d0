"""The default prior of branch lengths."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.transforms import LogTransform
from pytensor.graph import Variable

from likebayes_pm._backend.pymc_names import dispatch_default_transform
from likebayes_pm.core.distributions import SimulatedRV


class CompoundDirichletRV(SimulatedRV):
    name = "compound_dirichlet"
    signature = "(),(),(),()->(b)"
    dtype = "float64"
    _print_name = ("CompoundDirichlet", "\\operatorname{CompoundDirichlet}")
    parameter_names = "- alpha beta concentration"

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return (dist_params[0].ravel()[0],)

    def simulate(
        self,
        rng: np.random.Generator,
        branches: NDArray,
        alpha: NDArray,
        beta: NDArray,
        concentration: NDArray,
    ) -> NDArray:
        return rng.gamma(alpha, 1 / beta) * rng.dirichlet(np.full(branches, concentration))

    def log_density(
        self, value: Variable, branches: Variable, alpha: Variable, beta: Variable, concentration: Variable
    ) -> Variable:
        total, mass = value.sum(axis=-1), branches * concentration
        density = (alpha - mass) * pt.log(total) - beta * total
        density += _power(value, concentration[..., None]).sum(axis=-1)
        density += (
            alpha * pt.log(beta) - pt.gammaln(alpha) + pt.gammaln(mass) - branches * pt.gammaln(concentration)
        )
        density = pt.switch(pt.all(value >= 0, axis=-1), density, -np.inf)
        return check_parameters(density, alpha > 0, beta > 0, concentration > 0, msg="positive parameters")

    def typical_value(
        self, rv: Variable, branches: Variable, alpha: Variable, beta: Variable, _: Variable
    ) -> Variable:
        # A tenth of the mean: under a diffuse prior the mean itself is a saturated tree.
        return pt.full(rv.shape, (alpha / beta / branches / 10)[..., None])


class CompoundDirichlet(pm.Continuous):
    """Branch lengths whose sum is Gamma(alpha, beta) and whose shares are Dirichlet (Rannala et al. 2012).

    Parameters
    ----------
    branches : int
        The number of branches.
    alpha, beta : float
        The shape and rate of the tree length.
    concentration : float
        That of the symmetric Dirichlet which splits it.
    """

    rv_op = CompoundDirichletRV()

    @classmethod
    def dist(
        cls, branches: Any, alpha: Any = 1.0, beta: Any = 0.1, concentration: Any = 1.0, **kwargs: Any
    ) -> Any:
        numbers = map(_floats, (alpha, beta, concentration))
        return super().dist([pt.as_tensor(branches).astype("int64"), *numbers], **kwargs)


def _power(value: Variable, shape: Variable) -> Variable:
    """The log of ``value ** (shape - 1)``, which is 0 at a value of 0 if the shape is 1."""
    return pt.switch(pt.eq(shape, 1), 0.0, (shape - 1) * pt.log(value))


def _floats(value: Any) -> Variable:
    return value.astype("float64") if isinstance(value, Variable) else pt.constant(np.asarray(value, float))


class VectorLog(LogTransform):
    """The log of each entry, with one Jacobian term a vector, as PyMC asks of a multivariate distribution."""

    ndim_supp = 1

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return value.sum(axis=-1)


@dispatch_default_transform.register(CompoundDirichletRV)
def _transform(op: CompoundDirichletRV, rv: Variable) -> VectorLog:
    return VectorLog()
