"""The forward algorithm as PyTensor Ops: the likelihood of a hidden chain, summed over every path."""

from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.kernels import kernel, linked
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.markov.forward.log_space import (
    GRADIENT,
    LEAVE_ONE_OUT,
    TERMS,
    TOTAL,
    weighted_gradient,
)
from likebayes_pm.markov.forward.scaled import lanes_for
from likebayes_pm.markov.forward.tables import SOLVER_TYPES, solver


@cache
def answer_kernel(solve: Any, argument_types: tuple, want: int) -> Any:
    """The kernel for an Op: it passes the Op's inputs and ``want`` to ``solve``, and picks out the answer.

    The six inputs have no names of their own, since they differ between the Ops.
    """
    call = linked(solve, argument_types)

    def total(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> float:
        return call((a, b, c, d, e, f, TOTAL))[0]

    def total_and_gradient(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple:
        return call((a, b, c, d, e, f, GRADIENT))[:-1]

    def by_step(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> np.ndarray:
        return call((a, b, c, d, e, f, want))[-1].ravel()

    return kernel({TOTAL: total, GRADIENT: total_and_gradient}.get(want, by_step))


class ForwardTerms(LikelihoodOp):
    """log p(y_t | earlier steps); see `forward_terms`. ``width`` is the SIMD width, or 0 for none."""

    __props__ = ("width",)
    signature = "f8(n,k),f8(m,k,k),f8(r,k),i4(t),i4(t),b1()->f8(t)"
    differentiable: tuple[int, ...] = (0, 1, 2)
    kernels = Kernels(None, weighted_gradient)  # the others are compiled only when asked for

    def __init__(self, width: int) -> None:
        self.width = width

    def answer(self, want: int) -> Any:
        return answer_kernel(solver(self.width), SOLVER_TYPES, want)

    def kernel(self) -> Any:
        return self.kernels.value or self.answer(TERMS)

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
    r"""The log-likelihood of a hidden Markov chain, summed over every path, as one term a step.

    .. math:: p(y) = \sum_z \pi_{z_1} e_1(z_1) \prod_{t=2}^{T} a_{z_{t-1} z_t} e_t(z_t)

    Parameters
    ----------
    initial : (state,) or (n, state) tensor
        :math:`\pi`, the distribution of the state that emits a sequence's first observation.
    transition : (state, state) or (m, state, state) tensor
        :math:`a`, from row to column. Zeros are allowed.
    emission : (row, state) tensor
        :math:`\log e_t(k)`, the log probability or density of an observation in each state.
    rows : (step,) integers, optional
        The row of ``emission`` that each step shows, or -1 for a missing observation. By default step t shows
        row t. Steps with equal observations can share a row, which is faster.
    moves : (step,) integers, optional
        How each step is entered: ``i >= 0`` by ``transition[i]``, and ``-1 - j`` as the start of a new sequence
        from ``initial[j]``. By default there is one sequence and one matrix.
    states : int, optional
        The number of states K, if the static shapes do not give it. A known K up to 32 takes a faster kernel.
    log : bool
        If False, ``emission`` is :math:`e_t(k)` itself. The gradient is then right at an exact 0 too.

    Returns
    -------
    (step,) tensor
        :math:`\log p(y_t \mid y_{<t})` in nats, constants included; ``-inf`` where no path fits. Nothing
        underflows. It is differentiable in the first three arguments. Return it unchanged from a density: its
        plain sum and that sum's gradient then cost one forward and one backward pass.

    Notes
    -----
    The forward algorithm of Durbin et al. (1998, section 3.2) without an end state; O(T K^2) time for T steps.

    Examples
    --------
    >>> import numpy as np
    >>> from likebayes_pm.extend import forward_terms
    >>> log_emission = np.log([[0.9, 0.2], [0.1, 0.8]])
    >>> terms = forward_terms(np.array([0.5, 0.5]), np.array([[0.7, 0.3], [0.4, 0.6]]), log_emission)
    >>> np.exp(terms.eval()).round(4)
    array([0.55  , 0.3482])
    """
    initial, transition = pt.atleast_2d(initial), pt.atleast_3d(transition)
    emission = pt.as_tensor(emission)
    rows = pt.arange(emission.shape[0]) if rows is None else pt.as_tensor(rows)
    moves = SequenceMoves()([0], rows.shape[0]) if moves is None else moves
    states = states or initial.type.shape[-1] or transition.type.shape[-1] or emission.type.shape[-1]
    return ForwardTerms(lanes_for(states))(initial, transition, emission, rows, moves, np.array(log))


def as_leave_one_out(terms: Variable) -> Variable:
    """From the output of `forward_terms`, the same chain's log p(y_t | all other steps), which LOO needs."""
    return LeaveOneOut(terms.owner.op)(*terms.owner.inputs)
