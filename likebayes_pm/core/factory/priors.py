"""Default priors that several families share."""

from operator import attrgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.continuous import PositiveContinuous
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.parameters import Parameter, parameter
from likebayes_pm.core.factory.scales import DataScale, Spread
from likebayes_pm.core.factory.supports import POSITIVE, PROBABILITY, REAL

MEAN_PRIOR_WIDTH = 10.0  # the default prior sd of a normal mean, in standard deviations of the data


class UniformOddsRV(SimulatedRV):
    name = "uniform_odds"
    parameter_names = "median"
    signature = "()->()"
    dtype = "float64"
    _print_name = ("UniformOdds", "\\operatorname{UniformOdds}")

    def simulate(self, rng: np.random.Generator, median: NDArray) -> Any:
        return median * rng.exponential() / rng.exponential()

    def log_density(self, value: Variable, median: Variable) -> Variable:
        return pt.switch(value >= 0, pt.log(median) - 2 * pt.log(median + value), -np.inf)

    def typical_value(self, rv: Variable, median: Variable) -> Variable:
        return pt.full(rv.shape, median, dtype=rv.dtype)


class UniformOdds(PositiveContinuous):
    """A positive x for which x / (median + x) is uniform."""

    rv_op = UniformOddsRV()

    @classmethod
    def dist(cls, median: Any = 1.0, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(median).astype("float64")], **kwargs)


class RootInverseGammaRV(SimulatedRV):
    name = "root_inverse_gamma"
    parameter_names = "alpha beta"
    signature = "(),()->()"
    dtype = "float64"
    _print_name = ("RootInverseGamma", "\\operatorname{RootInverseGamma}")

    def simulate(self, rng: np.random.Generator, alpha: NDArray, beta: NDArray) -> Any:
        return np.sqrt(beta / rng.standard_gamma(alpha))

    def log_density(self, value: Variable, alpha: Variable, beta: Variable) -> Variable:
        constant = np.log(2) + alpha * pt.log(beta) - pt.gammaln(alpha)
        return pt.switch(value > 0, constant - (2 * alpha + 1) * pt.log(value) - beta / value**2, -np.inf)

    def typical_value(self, rv: Variable, alpha: Variable, beta: Variable) -> Variable:
        return pt.full(rv.shape, pt.sqrt(beta / alpha), dtype=rv.dtype)


class RootInverseGamma(PositiveContinuous):
    """A standard deviation whose square is InverseGamma(alpha, beta): the conjugate prior of `normal`."""

    rv_op = RootInverseGammaRV()

    @classmethod
    def dist(cls, alpha: Any, beta: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(x).astype("float64") for x in (alpha, beta)], **kwargs)


def probability(name: str, given: Parameter, dims: tuple[str, ...] = ()) -> Variable:
    """Add a parameter from 0 to 1, uniform by default."""
    return parameter(name, given, default=lambda: pm.Beta.dist(1.0, 1.0), support=PROBABILITY, dims=dims)


def mean_and_sd(
    mean: Parameter,
    sd: Parameter,
    scale: DataScale[Spread],
    dims: tuple[str, ...] = (),
    rows: tuple[tuple[str, ...], tuple[str, ...]] = ((), ()),
) -> tuple[Variable, Variable]:
    """Add the parameters of a normal distribution; by default with conjugate priors on the data's scale.

    The last of ``dims``, if the data have columns, runs over these. ``rows`` gives the mean and the sd a
    dimension of the data's rows, where they vary by row.
    """
    columns = dims[len(dims) - np.ndim(scale.own.mean) :]

    def default_sd() -> Variable:
        if not scale.summary.has_scale:
            raise InputError(
                "The values of a variable are all equal, so they give sd no scale. "
                "Fix sd= or give it a prior."
            )
        return RootInverseGamma.dist(1.0, scale.data("sd_prior_beta", _half_variance, columns))

    spread = parameter("sd", sd, default=default_sd, support=POSITIVE, dims=rows[1] + dims)

    def default_mean() -> Variable:
        centre = scale.data("mean_prior_centre", attrgetter("mean"), columns)
        return pm.Normal.dist(centre, MEAN_PRIOR_WIDTH * (spread.mean() if rows[1] else spread))

    return parameter("mean", mean, default=default_mean, support=REAL, dims=rows[0] + dims), spread


def _half_variance(data: Spread) -> Any:
    return data.variance / 2
