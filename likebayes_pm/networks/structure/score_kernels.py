"""Kernels for the scores of graphs.

Every score here is a difference between two values of one function f of a set of nodes: a node scores
f(parents and node) - f(parents). Each set serves several families, so it is sets that are counted and cached.
Only K2 needs more: its second term takes the node's number of states as a ``pseudocount``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

BIC, BDEU, K2, GAUSSIAN = range(4)

_DIRECT_CELLS = 2**14  # a set with more joint states is counted by splitting groups of rows
_SMALL_COUNT = 24  # cells with the same count below this share one call of lgamma
_MIN_PIVOT = 1e-14  # keeps the score of collinear columns finite, until their family is refused


class ScoreData(NamedTuple):
    """What a score needs of the data. The fields of the other kind of network are empty."""

    kind: int
    rows: float
    prior_sample_size: float
    sizes: NDArray
    """Each node's number of states."""
    columns: NDArray = np.zeros((0, 0), np.uint8)
    """Codes, node by distinct row."""
    repeats: NDArray = np.zeros(0, np.uint32)
    matrix: NDArray = np.zeros((0, 0))
    """A Gaussian f(S) is ``constants[|S|] + log_det_weights[|S|] * logdet(matrix[S, S]) + sum(offsets[S])``."""
    constants: NDArray = np.zeros(0)
    log_det_weights: NDArray = np.zeros(0)
    offsets: NDArray = np.zeros(0)


@inner_kernel
def _cell_term(kind: int, count: float, prior: float) -> float:
    return count * math.log(count) if kind == BIC else math.lgamma(count + prior)


@kernel
def score_counts(data: ScoreData, counts: NDArray, singles: int, cells: float, pseudocount: float) -> float:
    """f of a set with ``cells`` joint states, from their ``counts`` and ``singles`` more that occur once."""
    prior = data.prior_sample_size / cells if data.kind == BDEU else pseudocount
    histogram = np.zeros(_SMALL_COUNT, np.int64)
    histogram[1] = singles
    total, occupied = 0.0, 0
    for count in counts:
        if count < _SMALL_COUNT:
            histogram[count] += 1
        else:
            total += _cell_term(data.kind, float(count), prior)
            occupied += 1
    for small in range(1, _SMALL_COUNT):
        if histogram[small]:
            total += histogram[small] * _cell_term(data.kind, float(small), prior)
            occupied += histogram[small]
    if data.kind == BIC:
        return total - 0.5 * math.log(data.rows) * cells
    return total - occupied * math.lgamma(prior)


@inner_kernel
def split_groups(data: ScoreData, node: int, rows: NDArray, groups: NDArray, counts: NDArray) -> None:
    """Count each pair of a group and a state of ``node``. ``rows`` and ``groups`` run in step."""
    column, repeats, size = data.columns[node], data.repeats, np.uint64(data.sizes[node])
    for cell in range(len(counts)):
        counts[cell] = 0
    for i in range(len(rows)):
        counts[groups[i] * size + column[rows[i]]] += repeats[rows[i]]


@inner_kernel
def regroup(
    data: ScoreData, node: int, rows: NDArray, groups: NDArray, counts: NDArray, kept: NDArray
) -> tuple[int, int]:
    """Make the pairs of `split_groups` the new groups, leaving out rows that are now alone.

    ``kept`` receives the rows and their groups. Returns how many there are of each.
    """
    column, size = data.columns[node], np.uint64(data.sizes[node])
    labelled, count = 0, 0
    for cell in range(len(counts)):
        shared = counts[cell] > 1
        labelled += shared
        counts[cell] = labelled * shared  # without a branch, which would be mispredicted
    for i in range(len(rows)):
        row = rows[i]
        label = counts[groups[i] * size + column[row]]
        kept[0, np.uint64(count)], kept[1, np.uint64(count)] = row, label - 1
        count += label > 0
    return count, labelled


@kernel
def _discrete_set(data: ScoreData, members: NDArray, pseudocount: float) -> float:
    length, cells, direct = len(data.repeats), 1, 0
    narrow = np.zeros(length, np.uint16)
    while direct < len(members) and cells * data.sizes[members[direct]] <= _DIRECT_CELLS:
        column, size = data.columns[members[direct]], np.uint16(data.sizes[members[direct]])
        for i in range(length):
            narrow[i] = narrow[i] * size + column[i]
        cells *= data.sizes[members[direct]]
        direct += 1
    if direct == len(members):
        counts, repeats = np.zeros(cells, np.uint32), data.repeats
        for i in range(length):
            counts[narrow[i]] += repeats[i]
        return score_counts(data, counts, np.int64(0), float(cells), pseudocount)
    kept = np.zeros((2, length), np.uint32)
    for i in range(length):
        kept[0, i], kept[1, i] = i, narrow[i]
    count, groups, joint, value = length, cells, float(cells), 0.0
    for node in members[direct:]:
        counts = np.zeros(groups * data.sizes[node], np.uint32)
        split_groups(data, node, kept[0, :count], kept[1], counts)
        joint *= data.sizes[node]
        value = score_counts(data, counts, length - count, joint, pseudocount)
        count, groups = regroup(data, node, kept[0, :count], kept[1], counts, kept)
    return value


@inner_kernel
def extend_cholesky(data: ScoreData, members: NDArray, factor: NDArray) -> float:
    """Add the last member's row to the Cholesky factor of the others; return the log of its pivot."""
    last, pivot = len(members) - 1, 0.0
    for j in range(last + 1):
        pivot = data.matrix[members[last], members[j]]
        for k in range(j):
            pivot -= factor[last, k] * factor[j, k]
        if j == last:
            pivot = max(pivot, _MIN_PIVOT)
        factor[last, j] = math.sqrt(pivot) if j == last else pivot / factor[j, j]
    return math.log(pivot)


@kernel
def score_set(data: ScoreData, members: NDArray, pseudocount: float) -> float:
    """f of one set."""
    if data.kind != GAUSSIAN:
        return _discrete_set(data, members, pseudocount)
    size = len(members)
    factor, value = np.empty((size, size)), data.constants[size]
    for k in range(size):
        log_pivot = extend_cholesky(data, members[: k + 1], factor)
        value += data.log_det_weights[size] * log_pivot + data.offsets[members[k]]
    return value
