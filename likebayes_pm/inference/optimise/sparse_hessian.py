"""A sparse Hessian from few gradients, by colouring its columns (Curtis, Powell and Reid 1974)."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

_THRESHOLDS = 20  # of degree, tried in choosing the dense columns


def dense_columns(pattern: sparse.csc_array) -> tuple[NDArray, int]:
    """A mask of the columns best differenced alone, and the least number of differences that then suffices.

    Their rows follow by symmetry, so a few crossed effects do not keep all the others from sharing a colour.
    """
    degrees = np.diff(pattern.indptr)
    distinct = np.unique([0, *degrees])
    masks = [degrees > threshold for threshold in distinct[:: 1 + len(distinct) // _THRESHOLDS]]
    masks.append(np.zeros(len(degrees), dtype=bool))
    counts = [mask.sum() + (pattern @ (1.0 * ~mask))[~mask].max(initial=0) for mask in masks]
    return masks[np.argmin(counts)], int(min(counts))


class Colouring:
    """Groups of columns of a symmetric ``pattern`` that can be differenced together."""

    def __init__(self, pattern: sparse.csc_array) -> None:
        pattern.sort_indices()
        self.pattern, (dense, _) = pattern, dense_columns(pattern)
        size, rest = len(dense), np.flatnonzero(~dense)
        block = pattern[rest][:, rest]
        conflicts, shared = sparse.csr_array(block @ block), np.full(len(rest), -1)
        for column in range(len(rest)):
            taken = shared[conflicts.indices[conflicts.indptr[column] : conflicts.indptr[column + 1]]]
            shared[column] = np.setdiff1d(np.arange(len(taken)), taken)[0]
        self.colours = np.zeros(size, dtype=np.int64)
        self.colours[dense], self.colours[rest] = np.arange(dense.sum()), dense.sum() + shared
        self.count = int(self.colours.max()) + 1
        rows, columns = pattern.indices, np.repeat(np.arange(size), np.diff(pattern.indptr))
        mirrored = dense[rows] & ~dense[columns]
        self._rows, self._columns = np.where(mirrored, columns, rows), np.where(mirrored, rows, columns)
        self._transposed = np.lexsort((columns, rows))

    def shifts(self, steps: NDArray) -> NDArray:
        """A row for each colour, holding the ``steps`` of its columns."""
        return np.where(self.colours == np.arange(self.count)[:, None], steps, 0.0)

    def matrix(self, differences: NDArray, steps: NDArray) -> sparse.csc_array:
        """The matrix whose products with the rows of ``shifts(steps)`` are the rows of ``differences``."""
        values = differences[self.colours[self._columns], self._rows] / steps[self._columns]
        values = (values + values[self._transposed]) / 2
        return sparse.csc_array((values, self.pattern.indices, self.pattern.indptr), self.pattern.shape)


def factorise(matrix: sparse.csc_array) -> tuple[SuperLU, float] | None:
    """The factors and log determinant of a symmetric matrix; None unless it is positive definite."""
    try:
        factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # exactly singular
        return None
    pivots = factors.U.diagonal()
    if not (pivots > 0).all() or (factors.perm_r != factors.perm_c).any():
        return None
    return factors, float(np.log(pivots).sum())
