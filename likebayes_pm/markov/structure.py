"""What follows from which moves are possible, whatever their probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array


def communicating_classes(possible: NDArray) -> list[NDArray]:
    """The states of each class, in order of their first states. ``possible[i, j]`` allows a move."""
    _, which = csgraph.connected_components(csr_array(possible), connection="strong")
    return [np.flatnonzero(which == label) for label in dict.fromkeys(which)]


def is_closed(possible: NDArray, members: NDArray) -> bool:
    """Whether no move leaves these states, which makes a finite class recurrent."""
    return bool(possible[members].sum() == possible[np.ix_(members, members)].sum())


def class_period(possible: NDArray, members: NDArray) -> int:
    """The greatest common divisor of a class's return times; 0 if it can never return."""
    within = possible[np.ix_(members, members)]
    depth = csgraph.shortest_path(csr_array(within), unweighted=True, indices=0).astype(int)
    start, end = np.nonzero(within)
    return int(np.gcd.reduce(depth[start] + 1 - depth[end]))


def reachable(possible: NDArray) -> NDArray:
    """Whether each column's state can be reached from each row's, in any number of moves or none."""
    return np.isfinite(csgraph.shortest_path(csr_array(possible), unweighted=True))
