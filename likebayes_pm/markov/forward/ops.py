"""The forward algorithm as PyTensor Ops: the likelihood of a hidden chain, summed over every path."""

from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.markov.forward.log_space import (
    GRADIENT,
    LEAVE_ONE_OUT,
    TOTAL,
    step_terms,
    weighted_gradient,
)
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.tables import SOLVER_TYPES, linked, solver


@cache
def answer_kernel(solve: Any, argument_types: tuple, want: int) -> Any:
    """The kernel for an Op: it passes the Op's inputs and ``want`` to ``solve``, and picks out the answer."""
    call = linked(solve, argument_types)

    def total(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> float:
        return call((a, b, c, d, e, f, TOTAL))[0]

    def total_and_gradient(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple:
        return call((a, b, c, d, e, f, GRADIENT))[:-1]

    def leave_one_out(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> np.ndarray:
        return call((a, b, c, d, e, f, LEAVE_ONE_OUT))[-1].ravel()

    return kernel({TOTAL: total, GRADIENT: total_and_gradient, LEAVE_ONE_OUT: leave_one_out}[want])


class ForwardTerms(LikelihoodOp):
    """log p(y_t | earlier steps); see `forward_terms`. ``width`` is the SIMD width, or 0 for none."""

    __props__ = ("width",)
    signature = "f8(n,k),f8(m,k,k),f8(r,k),i4(t),i4(t),b1()->f8(t)"
    differentiable: tuple[int, ...] = (0, 1, 2)
    kernels = Kernels(step_terms, weighted_gradient)  # the other two are compiled only when asked for

    def __init__(self, width: int) -> None:
        self.width = width

    def answer(self, want: int) -> Any:
        return answer_kernel(solver(self.width), SOLVER_TYPES, want)

    def total_kernel(self) -> Any:
        return self.answer(TOTAL)

    def gradient_kernel(self) -> Any:
        return self.answer(GRADIENT)


class LeaveOneOut(KernelOp):
    """log p(y_t | all other steps), from the inputs of ``op``. It has no gradient."""

    __props__ = ("op",)

    def __init__(self, op: ForwardTerms) -> None:
        self.op, self.signature = op, op.signature

    def kernel(self) -> Any:
        return self.op.answer(LEAVE_ONE_OUT)


@kernel
def _moves_from_starts(starts: np.ndarray, steps: int) -> np.ndarray:
    moves = np.zeros(steps, np.int32)
    for start in starts:
        if not 0 <= start < steps:
            raise ValueError("A sequence starts beyond the data. Change both, with likebayes_pm.set_data.")
        moves[start] = -1
    return moves


class SequenceMoves(KernelOp):
    """The ``moves`` of sequences that share their parameters, from where each starts and the total length."""

    signature = "i8(s),i8()->i4(t)"
    kernels = Kernels(_moves_from_starts)

    def infer_shape(self, node: Any, shapes: Any) -> list[tuple]:
        return [(node.inputs[1],)]


def forward_terms(
    initial: Any,
    transition: Any,
    emission: Any,
    rows: Any = None,
    moves: Any = None,
    states: int | None = None,
    log: bool = True,
) -> Variable:
    r"""The log-likelihood of a hidden Markov chain, one term :math:`\log p(y_t \mid y_{<t})` a step.

    .. math:: p(y) = \sum_z \pi_{z_1} e_1(z_1) \prod_{t=2}^{T} a_{z_{t-1} z_t} e_t(z_t)

    Parameters
    ----------
    initial : (state,) or (n, state)
        :math:`\pi`, the distribution of the state that emits a sequence's first observation.
    transition : (state, state) or (m, state, state)
        :math:`a`, from row to column. Zeros are allowed.
    emission : (row, state)
        :math:`\log e`; with ``log=False``, :math:`e` itself, whose gradient is also right at an exact 0.
    rows : (step,) integers, optional
        The row of ``emission`` that each step shows, or -1 if it is missing. By default one row a step.
    moves : (step,) integers, optional
        ``i >= 0`` enters the step by ``transition[i]``, and ``-1 - j`` starts a new sequence from
        ``initial[j]``. By default there is one sequence and one matrix.
    states
        The number of states, if the shapes do not fix it. Up to 32 then run in SIMD lanes.

    Returns
    -------
    (step,) tensor
        In nats, with ``-inf`` where no path fits. Nothing underflows. A plain sum of the terms, with its
        gradient, costs one forward and one backward pass.

    Notes
    -----
    The forward algorithm of Durbin et al. (1998, section 3.2) without an end state; O(T K^2) time.
    """
    initial, transition = pt.atleast_2d(initial), pt.atleast_3d(transition)
    emission = pt.as_tensor(emission)
    rows = pt.arange(emission.shape[0]) if rows is None else pt.as_tensor(rows)
    moves = SequenceMoves()([0], rows.shape[0]) if moves is None else moves
    states = states or initial.type.shape[-1] or transition.type.shape[-1] or emission.type.shape[-1]
    return ForwardTerms(lanes_for(states))(initial, transition, emission, rows, moves, np.array(log))


def leave_one_out_terms(*arguments: Any, **options: Any) -> Variable:
    """log p(y_t | all other steps), for the arguments of `forward_terms`."""
    return as_leave_one_out(forward_terms(*arguments, **options))


def as_leave_one_out(terms: Variable) -> Variable:
    """The leave-one-out terms of the chain whose forward terms are ``terms``."""
    return LeaveOneOut(terms.owner.op)(*terms.owner.inputs)
