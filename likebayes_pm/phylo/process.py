"""The parameters of evolution down a tree, as pruning takes them, and alignments drawn from them."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.markov.matrices.ops import MatrixExponential

_ATTEMPTS = 200  # at drawing enough variable sites, each with twice as many columns
_MAX_STATES_AT_ONCE = 2**22


class Process(NamedTuple):
    """The parameters of pruning, as tensors or arrays.

    Each has a first axis over partitions or hidden states, which has length 1 if they all share it.
    """

    matrices: Any
    roots: Any
    """The distribution of the state at the root."""
    lengths: Any
    rates: Any
    weights: Any
    """The probability of each rate category."""

    def part(self, index: int) -> "Process":
        """One partition's parameters, with a first axis of length 1."""
        return Process(*(array[None, index % len(array)] for array in self))

    def as_tensors(self, meanings: NDArray) -> "Process":
        """A user's parameters as tensors of floats, each with its first axis."""
        tensors = []
        for value, ndim in zip(self, (3, 2, 2, 2, 2), strict=True):
            tensor = value if isinstance(value, Variable) else pt.as_tensor(np.asarray(value, float))
            tensors.append(pt.atleast_Nd(tensor.astype("float64"), n=ndim))
        # The kernels lay out their rows by the states of ``meanings``, and do not check bounds.
        shape, states = shape_of(tensors[0])[1:], np.shape(meanings)[1]
        if shape != (states, states):
            raise InputError(f"rate_matrix has shape {shape}, but meanings has {states} states. Match them.")
        return Process(*tensors)


def partition_of_sites(sites: Any) -> Variable:
    """The partition of each site, from that or from the number of sites."""
    sites = pt.as_tensor(sites)
    if sites.ndim == 0:
        return pt.zeros((sites,), "int32")
    if not is_random(sites):
        [given] = current_values([sites])
        refuse_entries(given < 0, given, "sites", "Number the partitions from 0.")
    return sites.astype("int32")


def draw_sites(
    rng: np.random.Generator,
    process: Process,
    parts: NDArray,
    parents: NDArray,
    variable_only: bool = False,
    groups: NDArray | int = 0,
) -> NDArray:
    """A site by taxon array of states, given the partition of each site.

    With the ``groups`` of the branches, the process's matrices have a second axis over those.
    """
    out = np.empty((len(parts), parents.min()), np.uint8)
    known = max(map(len, process))
    bad = (parts < 0) | ((parts >= known) & (known > 1))
    refuse_entries(bad, parts, "site_partition", f"Number the {known} partitions from 0.")
    for part in np.unique(parts):
        wanted = np.flatnonzero(parts == part)
        for attempt in range(_ATTEMPTS):
            count = max(len(wanted), min(len(wanted) << attempt, _MAX_STATES_AT_ONCE // len(parents)))
            drawn = _columns(rng, process.part(part), parents, groups, count)
            if variable_only:
                drawn = drawn[(drawn != drawn[:, :1]).any(axis=1)][: len(wanted)]
            out[wanted[: len(drawn)]], wanted = drawn, wanted[len(drawn) :]
            if not len(wanted):
                break
        else:
            raise ModelError("The tree is too short to simulate variable sites on. Lengthen its branches.")
    return out


def _columns(
    rng: np.random.Generator, process: Process, parents: NDArray, groups: NDArray | int, count: int
) -> NDArray:
    matrix, root, lengths, rates, weights = (array[0] for array in process)
    identity, times = np.eye(len(root)), np.multiply.outer(lengths, rates)
    moves = matrix.reshape(-1, *identity.shape) * (1 - identity)
    generators = moves - moves.sum(axis=-1, keepdims=True) * identity
    which = np.broadcast_to(groups, len(lengths)).repeat(len(rates))
    cumulative = MatrixExponential().run(generators, which, times.ravel())[0].cumsum(axis=-1)
    cumulative = (cumulative[..., :-1] / cumulative[..., -1:]).reshape(len(lengths), -1, len(root) - 1)
    offsets = rng.choice(len(weights), count, p=weights / weights.sum()) * len(root)
    states = np.empty((len(parents) + 1, count), np.uint8)
    states[-1] = rng.choice(len(root), count, p=root / root.sum())
    for node in range(len(parents) - 1, -1, -1):
        bounds = cumulative[node].take(offsets + states[parents[node]], axis=0)
        states[node] = (rng.random(count)[:, None] >= bounds).sum(axis=1)
    return states[: parents.min()].T
