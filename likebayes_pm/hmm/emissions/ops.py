"""The Ops of the hidden Markov models' emissions."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.hmm.emissions.density_kernels import density_kernels
from likebayes_pm.hmm.emissions.distinct_kernels import distinct_rows
from likebayes_pm.hmm.emissions.multivariate_kernels import multivariate_pullback, multivariate_table
from likebayes_pm.hmm.emissions.normal_kernels import (
    NORMAL_SOLVER_TYPES,
    normal_solver,
    normal_terms,
    normal_weighted_gradient,
)
from likebayes_pm.hmm.emissions.step_kernels import STEP_TERMS
from likebayes_pm.markov.forward.ops import ForwardTerms, answer_kernel
from likebayes_pm.markov.forward.stepwise import STEPWISE_TYPES, StepwiseKernels, stepwise_kernels


def library(*arrays: Any) -> Any:
    """PyTensor if any array is symbolic, else NumPy, so that one function both builds graphs and computes."""
    return pt if any(isinstance(array, Variable) for array in arrays) else np


def apply(op: KernelOp, *inputs: Any) -> list:
    """The outputs of ``op``: symbolic if any input is, else computed at once."""
    return op(*inputs, return_list=True) if library(*inputs) is pt else op.run(*inputs)


def side_by_side(columns: list[Any]) -> Any:
    """Vectors and matrices with a row for each step, as one matrix of floats."""
    blocks = [column if column.ndim == 2 else column[:, None] for column in columns]
    return blocks[0] if len(blocks) == 1 else library(*blocks).concatenate(blocks, axis=1)


class DistinctRows(KernelOp):
    signature = "f8(t,c),i8(),b1()->f8(r,c),i4(t)"
    kernels = Kernels(distinct_rows)


class DensityTable(KernelOp):
    __props__ = ("family",)
    signature = "f8(r,c),f8(g,k,v),f8(h,k,v),b1()->f8(r,k)"
    differentiable = (1, 2)

    def __init__(self, family: str) -> None:
        self.family = family

    @property
    def kernels(self) -> Kernels:
        return Kernels(*density_kernels(self.family))


class MultivariateTable(KernelOp):
    signature = "f8(r,v),f8(k,v),f8(k,v,v)->f8(r,k)"
    differentiable = (1, 2)
    kernels = Kernels(multivariate_table, pullback=multivariate_pullback)


class NormalForwardTerms(ForwardTerms):
    """The forward algorithm for one normal variable."""

    signature = "f8(n,k),f8(m,k,k),f8(k),f8(k),f8(t),i4(t)->f8(t)"
    differentiable = (0, 1, 2, 3)
    kernels = Kernels(normal_terms, pullback=normal_weighted_gradient)

    def answer(self, want: int) -> Any:
        return answer_kernel(normal_solver(self.width), NORMAL_SOLVER_TYPES, want)


class StepwiseTerms(ForwardTerms):
    """The forward algorithm of `likebayes_pm.markov.forward.stepwise`, with one of `STEP_TERMS`."""

    __props__ = ("term", "states", "interpolated")  # type: ignore[assignment]
    signature = "f8(n,k),f8(m,k,k),f8(r,k),i4(t),i4(t),f8(v,t)->f8(t)"

    def __init__(self, term: str, states: int, interpolated: bool) -> None:
        self.term, self.states, self.interpolated = term, states, interpolated

    @property
    def own_kernels(self) -> StepwiseKernels:
        return stepwise_kernels(STEP_TERMS[self.term], self.states, self.interpolated)

    @property
    def kernels(self) -> Kernels:  # type: ignore[override]
        return Kernels(self.own_kernels.terms, self.own_kernels.pullback)

    def answer(self, want: int) -> Any:
        return answer_kernel(self.own_kernels.solve, STEPWISE_TYPES, want)
