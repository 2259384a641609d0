"""Densities that keep their digits as a shape grows, towards the normal, Poisson, binomial or multinomial limit.

PyMC writes these with differences of log gamma functions, which are all rounding error once the shape is large.
A prior keeps a sampler away from there, but maximum likelihood goes whenever the data favour the limit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.continuous import HalfStudentTRV
from pymc.distributions.dist_math import check_parameters, factln
from pymc.distributions.multivariate import DirichletMultinomialRV, MvStudentTRV, quaddist_chol
from pymc.distributions.shape_utils import maybe_resize
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.basic import BetaBinomialRV, NegBinomialRV, StudentTRV

from likebayes_pm._backend.pymc_names import dispatch_logprob
from likebayes_pm.core.graphs import rebuild

_STIRLING_FROM = 1e3  # from here on, the series' second term is below the rounding of a log gamma


def _applies(variable: Variable, function: type) -> bool:
    return isinstance(variable.owner_op, Elemwise) and isinstance(variable.owner_op.scalar_op, function)


def _log_rising(start: Variable, count: Variable | float) -> Variable:
    """lgamma(start + count) - lgamma(start)."""
    start = start.astype("float64")
    is_large = start > _STIRLING_FROM
    small, large = pt.switch(is_large, 1.0, start), pt.switch(is_large, start, 1.0)
    end = large + count
    series = count * (pt.log(large) - 1) + (end - 0.5) * pt.log1p(count / large) + (1 / end - 1 / large) / 12
    return pt.switch(is_large, series, pt.gammaln(small + count) - pt.gammaln(small))


def _standard_t(squared_distance: Variable, nu: Variable, dimensions: Variable | float = 1.0) -> Variable:
    nu = nu.astype("float64")
    constant = _log_rising(nu / 2, dimensions / 2) - dimensions / 2 * pt.log(nu * np.pi)
    return constant - (nu + dimensions) / 2 * pt.log1p(squared_distance / nu)


def _student_t(value: Variable, nu: Variable, mu: Variable, sigma: Variable) -> Variable:
    sigma = sigma.astype("float64")
    density = _standard_t(((value - mu) / sigma) ** 2, nu) - pt.log(sigma)
    return check_parameters(density, sigma > 0, nu > 0, msg="sigma > 0, nu > 0")


def _half_student_t(value: Variable, nu: Variable, sigma: Variable) -> Variable:
    return pt.switch(value < 0, -np.inf, np.log(2) + _student_t(value, nu, pt.zeros(()), sigma))


def _multivariate_t(value: Variable, nu: Variable, mu: Variable, scale: Variable) -> Variable:
    squared_distance, log_determinant, is_definite = quaddist_chol(value, mu, scale)
    density = _standard_t(squared_distance, nu, value.shape[-1].astype("float64")) - log_determinant
    return check_parameters(density, is_definite, nu > 0, msg="posdef, nu > 0")


def _log_chances(p: Variable) -> list[Variable]:
    """log(p) and log(1 - p). A ``p`` made from a mean is a sigmoid, whose log odds keep their digits near 1."""
    if isinstance(p.owner_op, DimShuffle):
        return [p.owner.op(log) for log in _log_chances(p.owner.inputs[0])]
    if _applies(p, ps.Sigmoid):
        [log_odds] = p.owner.inputs
        return [-pt.softplus(-log_odds), -pt.softplus(log_odds)]
    return [pt.log(p), pt.log(1 - p)]


def _negative_binomial(value: Variable, n: Variable, p: Variable) -> Variable:
    success, failure = _log_chances(p)
    chances = n * success + pt.switch(pt.eq(value, 0), 0.0, value * failure)
    density = _log_rising(n, value) - factln(value) + chances
    density = pt.switch(value < 0, -np.inf, density)
    return check_parameters(density, p >= 0, p <= 1, n > 0, msg="0 <= p <= 1, n > 0")


def _beta_binomial(value: Variable, n: Variable, alpha: Variable, beta: Variable) -> Variable:
    orders = factln(n) - factln(value) - factln(n - value)
    density = orders + _log_rising(alpha, value) + _log_rising(beta, n - value) - _log_rising(alpha + beta, n)
    density = pt.switch((value < 0) | (value > n), -np.inf, density)
    return check_parameters(density, n >= 0, alpha > 0, beta > 0, msg="n >= 0, alpha > 0, beta > 0")


def _dirichlet_multinomial(value: Variable, n: Variable, a: Variable) -> Variable:
    density = factln(n) - _log_rising(a.sum(-1), n) + (_log_rising(a, value) - factln(value)).sum(-1)
    density = pt.switch((value < 0).any(-1) | pt.neq(value.sum(-1), n), -np.inf, density)
    return check_parameters(density, a > 0, n >= 0, msg="a > 0, n >= 0")


class AccurateStudentT(StudentTRV):
    density = staticmethod(_student_t)


class AccurateHalfStudentT(HalfStudentTRV):
    density = staticmethod(_half_student_t)


class AccurateMvStudentT(MvStudentTRV):
    density = staticmethod(_multivariate_t)


class AccurateNegativeBinomial(NegBinomialRV):
    density = staticmethod(_negative_binomial)


class AccurateBetaBinomial(BetaBinomialRV):
    density = staticmethod(_beta_binomial)


class AccurateDirichletMultinomial(DirichletMultinomialRV):
    density = staticmethod(_dirichlet_multinomial)


_ACCURATE: dict[type, Any] = {
    StudentTRV: AccurateStudentT,
    HalfStudentTRV: AccurateHalfStudentT,
    MvStudentTRV: AccurateMvStudentT,
    NegBinomialRV: AccurateNegativeBinomial,
    BetaBinomialRV: AccurateBetaBinomial,
    DirichletMultinomialRV: AccurateDirichletMultinomial,
}


def _density(op: Any, values: Sequence[Variable], *inputs: Variable, **_: Any) -> Variable:
    _rng, size, *parameters = inputs
    return maybe_resize(op.density(*values, *parameters), size)


for _accurate in _ACCURATE.values():
    dispatch_logprob.register(_accurate, _density)


def with_accurate_limits(variables: Sequence[Variable]) -> list[Variable]:
    """Random variables like these, whose log densities are accurate at any shape."""

    def change(node: Apply, inputs: list[Variable]) -> Variable | None:
        if (accurate := _ACCURATE.get(type(node.op))) is None:
            return None
        if isinstance(node.op, pm.SymbolicRandomVariable):
            rng, size, *parameters = inputs
            return accurate.rv_op(*parameters, size=size, rng=rng)
        return Apply(accurate(), inputs, [output.type() for output in node.outputs]).out

    return rebuild(variables, change)


def log_gammas(terms: Sequence[Variable]) -> list[Variable]:
    """The log gamma functions in ``terms``. Each is rounded in proportion to its size, whatever cancels later."""
    return [variable for variable in ancestors(terms) if _applies(variable, ps.GammaLn)]
