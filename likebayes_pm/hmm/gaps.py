"""The transition matrices of a chain that is observed after gaps of many different lengths."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.sparse.csgraph import connected_components

from likebayes_pm.core.graphs import unwrap
from likebayes_pm.hmm.emissions.ops import DistinctRows, side_by_side
from likebayes_pm.markov.forward.interpolation import BIN_WIDTH, NODE_PLACES, NODES
from likebayes_pm.markov.matrices.ops import MatrixExponential

_LOG_BIN = np.log1p(BIN_WIDTH)
_STEPS_A_MATRIX = 20  # interpolating at this many steps takes about as long as one matrix exponential


class ManyGaps(MatrixExponential):
    """The exponentials for gaps that are data, and so many that the likelihood should interpolate."""


class Transitions(NamedTuple):
    """Arguments of `likebayes_pm.markov.forward.stepwise`. ``places`` is None if nothing is interpolated."""

    matrices: Variable
    moves: Variable
    places: Variable | None


def exponential_for(gaps: NDArray, mask: NDArray) -> MatrixExponential:
    """The Op for a chain with these gaps, and the allowed moves ``mask``.

    Interpolation has a small absolute error. That does not suit a state that cannot be entered again, since the
    probability of still being there can be tiny and yet matter.
    """
    distinct = np.unique(gaps[gaps > 0])
    nodes = NODES * len(np.unique(np.log(distinct) // _LOG_BIN))
    saves_time = len(distinct) > nodes + len(gaps) / _STEPS_A_MATRIX
    irreducible = connected_components(mask, connection="strong")[0] == 1
    return ManyGaps() if saves_time and irreducible else MatrixExponential()


def transitions_for_sweep(matrices: Variable, moves: Variable) -> Transitions:
    """The same chain, with `ManyGaps` replaced by the matrices at the nodes of the gaps' bins."""
    node = unwrap(matrices).owner
    if node is None or not isinstance(node.op, ManyGaps):
        return Transitions(matrices, moves, None)
    rates, group, gaps = node.inputs
    shortest = pt.exp(pt.floor(pt.log(gaps) / _LOG_BIN) * _LOG_BIN)  # of each gap's bin
    places = pt.where(gaps > 0, (gaps / shortest - 1) * 2 / BIN_WIDTH - 1, 0.0)
    bins, index = DistinctRows()(side_by_side([group, shortest]), 0, np.array(True))
    times = bins[:, 1:] * (1 + BIN_WIDTH * (NODE_PLACES + 1) / 2)
    at_nodes = MatrixExponential()(rates, pt.repeat(bins[:, 0].astype("int64"), NODES), times.ravel())
    entered = pt.maximum(moves, 0)
    return Transitions(at_nodes, pt.where(moves < 0, moves, NODES * index[entered]), places[entered])
