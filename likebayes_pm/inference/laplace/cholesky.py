"""Sparse Cholesky factors, from QDLDL, which orders and analyses a pattern once for any number of matrices."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import qdldl
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from likebayes_pm.inference.laplace import sparse_kernels
from likebayes_pm.inference.laplace.sparsity import MAX_MULTIPLICATIONS, Pattern, TooDenseError

_ORDERING_SLACK = 10  # QDLDL's minimum-degree order may cost this many times less than a simple one


class Cholesky:
    """The factorisation of symmetric matrices with one ``pattern``, which must include the diagonal."""

    def __init__(self, pattern: Pattern) -> None:
        _require_little_fill(pattern)
        self.pattern = pattern
        self._upper = np.flatnonzero(
            pattern.columns <= pattern.rows
        )  # by rows the lower, by columns the upper
        rows, columns = pattern.rows[self._upper], pattern.columns[self._upper]
        self._template = sparse.csc_array((1.0 * (rows == columns), (columns, rows)), pattern.shape)
        self._solver = qdldl.Solver(self._template, upper=True)
        lower, _, self.order = self._solver.factors()
        self.factor_pattern = Pattern(lower.T)
        """Of L below its diagonal, by columns."""
        self.multiplications = np.sum(self.factor_pattern.degrees.astype(float) ** 2) / 2

    def factorise(self, values: NDArray) -> "Factors | None":
        """None unless the matrix is positive definite."""
        upper = copy(self._template)
        upper.data = values[self._upper]
        self._solver.update(upper, upper=True)
        lower, pivots, _ = self._solver.factors()
        return Factors(self, lower.data, pivots) if 0 < pivots.min() <= pivots.max() < np.inf else None

    @cached_property
    def inverse_positions(self) -> NDArray:
        """Where `sparse_kernels.selected_inverse` puts each entry of ``pattern``."""
        ranks = np.argsort(self.order)
        rows, columns = ranks[self.pattern.rows], ranks[self.pattern.columns]
        below = self.factor_pattern.positions(np.minimum(rows, columns), np.maximum(rows, columns))
        return np.where(rows == columns, self.factor_pattern.size + rows, below)


class Factors(NamedTuple):
    """A matrix as :math:`L D L^T`, in the order of its ``analysis``."""

    analysis: Cholesky
    lower: NDArray
    pivots: NDArray

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum())

    def solve(self, vector: NDArray) -> NDArray:
        indices, order = self.analysis.factor_pattern.indices, self.analysis.order
        return sparse_kernels.solve(indices, self.lower, self.pivots, order, vector)

    def selected_inverse(self) -> NDArray:
        """The entries of the inverse where the matrix's pattern has entries, at about the cost of factorising."""
        inverse = sparse_kernels.selected_inverse(
            self.analysis.factor_pattern.indices, self.lower, self.pivots
        )
        return inverse[self.analysis.inverse_positions]


def _require_little_fill(pattern: Pattern) -> None:
    """QDLDL cannot be asked what a factorisation will cost, nor interrupted, so estimate that in two simple orders.

    Fewest neighbours first suits nested and crossed effects, and a narrow band suits maps and series.
    """
    if pattern.shape[0] ** 3 / 6 < MAX_MULTIPLICATIONS:
        return
    limit = float(_ORDERING_SLACK * MAX_MULTIPLICATIONS)

    def is_cheap(order: NDArray) -> bool:
        return sparse_kernels.elimination_cost(Pattern(pattern.ones[order][:, order]).indices, limit) < limit

    if not (
        is_cheap(np.argsort(pattern.degrees, kind="stable"))
        or is_cheap(reverse_cuthill_mckee(pattern.ones, symmetric_mode=True))
    ):
        raise TooDenseError
