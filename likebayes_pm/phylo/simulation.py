"""Drawing alignments down a tree."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.errors import ModelError

_ATTEMPTS = 200


class Process(NamedTuple):
    """The parameters of pruning, symbolic or not. Each has a first axis over partitions, or of length 1."""

    matrices: NDArray
    roots: NDArray
    lengths: NDArray
    rates: NDArray
    weights: NDArray

    def part(self, index: int) -> "Process":
        """One partition's parameters, with a first axis of length 1."""
        return Process(*(array[None, index % len(array)] for array in self))


def draw_sites(
    rng: np.random.Generator, process: Process, parts: NDArray, parents: NDArray, variable_only: bool = False
) -> NDArray:
    """A site by taxon array of states, given the partition of each site."""
    out = np.empty((len(parts), parents.min()), np.uint8)
    known = max(map(len, process))
    bad = (parts < 0) | ((parts >= known) & (known > 1))
    refuse_entries(bad, parts, "site_partition", f"Number the {known} partitions from 0.")
    for part in np.unique(parts):
        wanted = np.flatnonzero(parts == part)
        for attempt in range(_ATTEMPTS):
            count = max(len(wanted), min(len(wanted) << attempt, 2**22 // len(parents)))
            drawn = _columns(rng, process.part(part), parents, count)
            if variable_only:
                drawn = drawn[(drawn != drawn[:, :1]).any(axis=1)][: len(wanted)]
            out[wanted[: len(drawn)]], wanted = drawn, wanted[len(drawn) :]
            if not len(wanted):
                break
        else:
            raise ModelError("The tree is too short to simulate variable sites on. Lengthen its branches.")
    return out


def _columns(rng: np.random.Generator, process: Process, parents: NDArray, count: int) -> NDArray:
    matrix, root, lengths, rates, weights = (array[0] for array in process)
    matrix = matrix - np.diag(matrix.sum(axis=1))
    below = expm(matrix * np.multiply.outer(lengths, rates)[..., None, None]).cumsum(axis=-1)
    below = (below[..., :-1] / below[..., -1:]).reshape(len(lengths), -1, len(root) - 1)
    offsets = rng.choice(len(weights), count, p=weights / weights.sum()) * len(root)
    states = np.empty((len(parents) + 1, count), np.uint8)
    states[-1] = rng.choice(len(root), count, p=root / root.sum())
    for node in range(len(parents) - 1, -1, -1):
        bounds = below[node].take(offsets + states[parents[node]], axis=0)
        states[node] = (rng.random(count)[:, None] >= bounds).sum(axis=1)
    return states[: parents.min()].T
