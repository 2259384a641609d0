"""Sparse Jacobians of functions that can only be evaluated: their patterns, and how to difference them.

Columns that share no row are given one colour and differenced together (Curtis, Powell and Reid 1974).
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from likebayes_pm.inference.laplace import sparse_kernels

MAX_ENTRIES = 5 * 10**7
"""Of one sparse matrix."""

MAX_MULTIPLICATIONS = 3 * 10**9
"""Of one product, factorisation or colouring, which then takes a few seconds."""

_PARTS = 4  # into which each round of `find_pattern` divides a block of columns
_BATCH_ENTRIES = 2**20  # of the points that are evaluated at once
_THRESHOLDS = 20  # of degree, tried in choosing the dense columns


class TooDenseError(Exception):
    """A matrix has too many entries to work with. The caller says what that means for the user."""


class Pattern:
    """Where a sparse matrix has entries. Its values are kept apart, in the order of ``rows`` and ``columns``."""

    def __init__(self, matrix: sparse.sparray) -> None:
        matrix = sparse.csr_array(matrix)
        matrix.sum_duplicates()
        starts, columns = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        self.ones = sparse.csr_array((np.ones(len(columns)), columns, starts), matrix.shape)
        self.shape, self.size, self.degrees = matrix.shape, len(columns), np.diff(starts)
        self.rows, self.columns = (
            np.repeat(np.arange(matrix.shape[0]), self.degrees),
            columns.astype(np.int64),
        )
        self.indices = starts.view(np.uint32), columns.view(np.uint32)
        """For the kernels. Unsigned indices spare them a test for negative ones."""

    @classmethod
    def of(cls, rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> "Pattern":
        return cls(sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape))

    def matrix(self, values: NDArray) -> sparse.csr_array:
        """The matrix with these values. It is made without SciPy's checks, which cost more than using it."""
        matrix = copy(self.ones)
        matrix.data = values
        return matrix

    @cached_property
    def transposed(self) -> "Pattern":
        return Pattern(self.ones.T)

    @cached_property
    def transposing(self) -> NDArray:
        """The order in which `transposed` has the values."""
        return self.matrix(np.arange(self.size)).tocsc().data

    @cached_property
    def diagonal(self) -> NDArray:
        """The positions of the values on the diagonal."""
        return np.flatnonzero(self.rows == self.columns)

    def positions(self, rows: NDArray, columns: NDArray) -> NDArray:
        """Where the values of these entries are. The pattern must have them."""
        width = self.shape[1]
        return np.searchsorted(self.rows * width + self.columns, rows * width + columns)

    def column_colours(self) -> NDArray:
        """Colours from 0 up, such that no row has two entries of one colour."""
        if np.sum(self.degrees.astype(float) ** 2) > MAX_MULTIPLICATIONS:
            raise TooDenseError
        return sparse_kernels.colour_greedily(self.transposed.indices, self.indices)

    def vertex_colours(self) -> NDArray:
        """For a symmetric pattern, colours such that no entry off the diagonal joins two of one colour."""
        return sparse_kernels.colour_greedily(self.indices, Pattern(sparse.eye_array(self.shape[0])).indices)


class Product:
    """The product of two matrices with given patterns, as a function of their values."""

    def __init__(self, left: Pattern, right: Pattern) -> None:
        self.left, self.right = left, right
        by_row = left.ones @ right.degrees.astype(float)
        self.multiplications = by_row.sum()
        if self.multiplications > MAX_MULTIPLICATIONS or by_row.clip(max=right.shape[1]).sum() > MAX_ENTRIES:
            raise TooDenseError
        self.pattern = Pattern(left.ones @ right.ones)

    def _arguments(self, a: NDArray, b: NDArray) -> tuple:
        return self.left.indices, a, self.right.indices, b, self.pattern.indices, self.pattern.shape[1]

    def __call__(self, a: NDArray, b: NDArray) -> NDArray:
        return sparse_kernels.multiply(*self._arguments(a, b))

    def pullback(self, a: NDArray, b: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
        """The gradients in ``a`` and in ``b`` of the product's values, weighted and summed."""
        return sparse_kernels.multiply_pullback(*self._arguments(a, b), weights)


def colour_masks(colours: NDArray, width: int) -> Iterator[tuple[int, NDArray]]:
    """A mask of each colour's columns, in batches, each with its first colour. ``width`` sizes the batches."""
    count, step = colours.max(initial=-1) + 1, max(1, _BATCH_ENTRIES // max(width, len(colours), 1))
    for first in range(0, count, step):
        yield first, colours == np.arange(first, min(first + step, count))[:, None]


def find_pattern(
    changed: Callable[[NDArray], NDArray], height: int, groups: NDArray, max_evaluations: float
) -> Pattern:
    """The pattern of a Jacobian, from a number of evaluations that grows as the log of the number of columns.

    ``changed`` takes masks of columns, and gives for each a mask of the ``height`` outputs that change when those
    move. ``groups`` numbers the variable of each column, in increasing order.

    The pattern is first found for whole variables. Each round then divides every block of columns into parts,
    and moves together the blocks that share no output, so that any change still has one cause.
    """
    width = len(groups)
    blocks, parts = np.zeros(width, dtype=np.int64), np.unique(groups, return_inverse=True)[1]
    pattern = Pattern.of(np.arange(height), np.zeros(height, dtype=int), (height, 1))
    while True:
        count, colours = parts.max() + 1, pattern.column_colours()
        probes = colours[blocks] * count + parts
        evaluations = (colours.max() + 1) * count
        max_evaluations -= evaluations
        if max_evaluations < 0 or pattern.size > MAX_ENTRIES or evaluations * height > 20 * MAX_ENTRIES:
            raise TooDenseError
        responses = np.zeros((evaluations, height), dtype=bool)
        for first, masks in colour_masks(probes, height):
            responses[first : first + len(masks)] = changed(masks)
        found = responses.reshape(-1, count, height)[colours[pattern.columns], :, pattern.rows]
        entries, found_parts = np.nonzero(found)
        keys = blocks * count + parts
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        sizes, numbers = np.diff(starts, append=width), np.zeros(pattern.shape[1] * count, dtype=np.int64)
        numbers[keys[starts]] = np.arange(len(starts))
        columns = numbers[pattern.columns[entries] * count + found_parts]
        pattern = Pattern.of(pattern.rows[entries], columns, (height, len(starts)))
        if len(starts) == width:
            return pattern
        blocks = numbers[keys]
        parts = (np.arange(width) - starts[blocks]) * np.minimum(sizes, _PARTS)[blocks] // sizes[blocks]


class Colouring:
    """How to read a matrix of some ``pattern`` off its products with one vector for each colour."""

    def __init__(self, pattern: Pattern, colours: NDArray, rows: NDArray, columns: NDArray) -> None:
        self.pattern, self.colours, self.count = pattern, colours, int(colours.max()) + 1
        self.columns = columns
        """For each entry, the column whose movement reveals it."""
        self._height = pattern.shape[0]
        self._places = colours[columns] * self._height + rows

    @classmethod
    def of(cls, pattern: Pattern) -> "Colouring":
        return cls(pattern, pattern.column_colours(), pattern.rows, pattern.columns)

    @classmethod
    def of_symmetric(cls, pattern: Pattern) -> "Colouring":
        """Dense columns get a colour each. Their rows follow by symmetry, so that the others can share colours."""
        dense = _dense_columns(pattern)
        rest = np.flatnonzero(~dense & (pattern.degrees > 0))
        colours = np.full(len(dense), -1)
        colours[dense] = np.arange(dense.sum())
        colours[rest] = dense.sum() + Pattern(pattern.ones[rest][:, rest]).column_colours()
        rows, columns = pattern.rows, pattern.columns
        mirrored = dense[rows] & ~dense[columns]
        return cls(pattern, colours, np.where(mirrored, columns, rows), np.where(mirrored, rows, columns))

    @cached_property
    def _batches(self) -> list[tuple[NDArray, NDArray | slice, NDArray]]:
        """The masks of some colours, the entries that those reveal, and their places among the products."""
        batches = list(colour_masks(self.colours, self._height))
        if len(batches) == 1:
            return [(batches[0][1], slice(None), self._places)]
        offsets = [first * self._height for first, _ in batches]
        order = np.argsort(self._places, kind="stable")
        parts = np.split(order, np.searchsorted(self._places[order], offsets[1:]))
        return [
            (masks, entries, self._places[entries] - offset)
            for (_, masks), entries, offset in zip(batches, parts, offsets, strict=True)
        ]

    def read(self, products: Callable[[NDArray], NDArray]) -> NDArray:
        """The matrix's values. ``products`` takes masks of columns, and gives the sum of the columns in each."""
        values = np.empty(self.pattern.size)
        for masks, entries, places in self._batches:
            values[entries] = products(masks).take(places)
        return values

    def spread(self, weights: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """The pullback of `read`: masks of columns, and the weights that ``weights`` give to their products."""
        for masks, entries, places in self._batches:
            totals = np.bincount(places, weights[entries], len(masks) * self._height)
            yield masks, totals.reshape(len(masks), -1)


def _dense_columns(pattern: Pattern) -> NDArray:
    """A mask of the columns of a symmetric pattern that are best differenced alone."""
    distinct = np.flatnonzero(np.bincount(pattern.degrees))[::-1]
    masks = [pattern.degrees > threshold for threshold in distinct[:: 1 + len(distinct) // _THRESHOLDS]]
    colours = [mask.sum() + (pattern.ones @ (1.0 * ~mask))[~mask].max(initial=0) for mask in masks]
    return masks[np.argmin(colours)]
