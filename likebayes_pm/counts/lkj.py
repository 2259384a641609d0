"""The LKJ prior on the correlations themselves, listed by pair: (2, 1), (3, 1), (3, 2), (4, 1) and so on.

PyMC's ``LKJCorr`` is a Cholesky factor, whose entries users cannot read or profile as correlations.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from likebayes_pm._backend.pymc_names import dispatch_default_transform
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.factory.supports import Support

CORRELATION = Support("a correlation from -1 to 1", -1.0, 1.0)


def as_matrix(pairs: Any, size: int, diagonal: Any = 1.0, symmetric: bool = True) -> Variable:
    """Spread values by pair, along the last axis, over a square matrix."""
    rows, columns = np.tril_indices(size, -1)
    index = np.full((size, size), len(rows))
    index[rows, columns] = np.arange(len(rows))
    if symmetric:
        index[columns, rows] = np.arange(len(rows))
    spread = pt.as_tensor(pairs)[..., np.minimum(index, len(rows) - 1)]
    return spread * (index < len(rows)) + diagonal * np.eye(size)


class PartialCorrelations(Transform):
    """Fisher's z of each pair's partial correlation given the earlier variables: these vary freely."""

    name = "partial"
    ndim_supp = 1

    def __init__(self, size: int) -> None:
        self.size, self.pairs = size, np.tril_indices(size, -1)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        logs = as_matrix(-_log_cosh(value), self.size, 0.0, symmetric=False)
        unexplained_sd = pt.exp(pt.cumsum(logs, axis=-1) - logs)
        factor = as_matrix(pt.tanh(value), self.size, symmetric=False) * unexplained_sd
        return (factor[..., self.pairs[0], :] * factor[..., self.pairs[1], :]).sum(axis=-1)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        factor = pt.linalg.cholesky(as_matrix(value, self.size))
        unexplained = 1 - pt.cumsum(factor**2, axis=-1) + factor**2
        return pt.arctanh(factor[..., *self.pairs] / pt.sqrt(unexplained[..., *self.pairs]))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return -((self.size - self.pairs[1]) * _log_cosh(value)).sum(axis=-1)


def _log_cosh(x: Variable) -> Variable:
    return pt.logaddexp(x, -x) - np.log(2)


def size_of(pairs: int) -> int:
    """The number of variables that have this many pairs."""
    return round((1 + np.sqrt(1 + 8 * pairs)) / 2)


class CorrelationsRV(SimulatedRV):
    name = "correlations"
    parameter_names = "eta -"
    signature = "(),(p)->(p)"
    dtype = "float64"
    _print_name = ("LKJ", "\\operatorname{LKJ}")

    def simulate(self, rng: np.random.Generator, eta: NDArray, pairs: NDArray) -> NDArray:
        """The correlations of a Wishart matrix with 2 eta + size - 1 degrees of freedom (Bartlett's form)."""
        size = size_of(len(pairs))
        factor = np.tril(rng.normal(size=(size, size)), -1)
        factor += np.diag(np.sqrt(rng.chisquare(2 * eta + size - 1 - np.arange(size))))
        factor /= np.linalg.norm(factor, axis=1, keepdims=True)
        return (factor @ factor.T)[np.tril_indices(size, -1)]

    def log_density(self, value: Variable, eta: Variable, pairs: Variable) -> Variable:
        size = size_of(pairs.type.shape[-1])
        shapes = eta + (size - 2 - np.tril_indices(size, -1)[1]) / 2
        volume = (0.5 * np.log(np.pi) + pt.gammaln(shapes) - pt.gammaln(shapes + 0.5)).sum()
        log_det = 2 * pt.log(pt.diagonal(pt.linalg.cholesky(as_matrix(value, size)))).sum()
        return pt.switch(pt.isnan(log_det), -np.inf, (eta - 1) * log_det - volume)


class Correlations(pm.Continuous):
    """The correlations among ``n`` variables, with density proportional to det(R)^(eta - 1)."""

    rv_op = CorrelationsRV()

    @classmethod
    def dist(cls, n: int, eta: Any = 1.0, **kwargs: Any) -> Variable:
        pairs = pt.as_tensor(np.zeros(n * (n - 1) // 2))  # only its length matters
        return super().dist([pt.as_tensor(eta).astype("float64"), pairs], **kwargs)


@dispatch_default_transform.register(CorrelationsRV)
def _transform(op: CorrelationsRV, rv: Variable) -> Transform:
    return PartialCorrelations(size_of(rv.owner.inputs[-1].type.shape[-1]))
