"""Differentiable functions of transition and rate matrices, for any model's graph."""

from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.blockwise import Blockwise

from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.markov.matrices.expm_kernels import exponential, exponential_pullback
from likebayes_pm.markov.matrices.stationary_kernels import stationary, stationary_pullback


class Stationary(KernelOp):
    """From a transition or rate matrix to its stationary distribution."""

    signature = "f8(k,k)->f8(k)"
    differentiable = (0,)
    kernels = Kernels(stationary, pullback=stationary_pullback)


class MatrixExponential(KernelOp):
    """From rate matrices, the index of one for each time, and the times, to exp(Qt) for each time.

    Times with the same index share most of the work.
    """

    signature = "f8(g,k,k),i8(t),f8(t)->f8(t,k,k)"
    differentiable: tuple[int, ...] = (0, 2)
    kernels = Kernels(exponential, pullback=exponential_pullback)


def stationary_distribution(matrix: Any) -> Variable:
    r"""The symbolic :math:`\pi` with :math:`\pi T = \pi`, or :math:`\pi Q = 0`.

    Parameters
    ----------
    matrix : (..., state, state) tensor
        A transition matrix or a rate matrix, from row to column. Its diagonal is implied by the rest.

    Returns
    -------
    (..., state) tensor
        Exactly 0 for transient states. A chain with several closed classes has no single stationary
        distribution; it gets all zeros, so that a likelihood that starts from it is ``-inf``.
    """
    matrix = pt.as_tensor(matrix)
    return (Stationary() if matrix.ndim == 2 else Blockwise(Stationary()))(matrix)


def transition_matrices(rates: Any, times: Any) -> Variable:
    r"""The symbolic :math:`P(t) = e^{Qt}` at each of ``times``, differentiable in both arguments.

    Parameters
    ----------
    rates : (state, state) tensor
        :math:`Q`, from row to column, with its diagonal. It need not be reversible or diagonalisable.
    times : tensor of any shape
        A negative time, like a negative rate, gives NaN.

    Returns
    -------
    (*times.shape, state, state) tensor
    """
    rates, times = pt.as_tensor(rates), pt.as_tensor(times)
    flat = times.ravel()
    matrices = MatrixExponential()(rates[None], pt.zeros(flat.shape, "int64"), flat)
    return matrices if times.ndim == 1 else matrices.reshape((*times.shape, *rates.shape))
