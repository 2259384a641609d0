"""Starting values, read off the alignment so that they do not depend on the units of a tree file."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.protocols import Point
from likebayes_pm.io.sequences.alignment import Alignment

_MAX_PARSIMONY_CODES = 2**20  # a larger alignment is thinned


def usual_values(alignment: Alignment) -> dict[str, Any]:
    """Values of the substitution parameters that are typical of real data.

    A vector whose length depends on the model is given as a function of that length.
    """
    return {
        "kappa": 3.0,
        "exchange_rates": lambda size: _simplex(
            [1, 3, 1, 1, 3, 1] if size == 6 else [1, 3, *[1] * (size - 2)]
        ),
        "frequencies": 0.98 * alignment.frequencies() + 0.02 / len(alignment.states),
        "gamma_shape": 0.6,
        "p_invariant": 0.2,
        "category_weights": lambda size: _simplex(np.arange(size, 0, -1)),
        "category_steps": lambda size: _simplex(np.geomspace(1, 15, size)),
    }


def _simplex(ratios: ArrayLike) -> NDArray:
    return np.divide(ratios, np.asarray(ratios).sum())


def parsimony_lengths(codes: NDArray, meanings: NDArray, joins: NDArray) -> NDArray:
    """Substitutions per site on each branch in one of Fitch's reconstructions; never quite zero."""
    taxa, states = codes.shape[1], meanings.shape[1]
    step = 1 + codes.size // _MAX_PARSIMONY_CODES
    kind = np.min_scalar_type(2**states - 1)
    masks = (meanings.astype(kind) << np.arange(states, dtype=kind)).sum(axis=1, dtype=kind)
    sets = np.empty((len(joins), len(codes[::step])), kind)
    sets[:taxa] = masks.take(codes[::step].T)
    known = np.zeros(sets.shape, bool)
    known[:taxa] = sets[:taxa] != 2**states - 1
    known[:taxa] &= known[:taxa].sum(axis=0) > 1
    pairs = list(enumerate(joins[:, :2].tolist()))[taxa:]
    for node, (left, right) in pairs:  # from the tips up: the possible states of each node, as bits
        both = sets[left] & sets[right]
        sets[node], known[node] = np.where(both, both, sets[left] | sets[right]), known[left] | known[right]
    lowest, changes = sets & -sets, np.zeros(len(joins))
    for node, children in reversed(pairs):  # from the root down: the parent's state, or else the lowest
        for child in children:
            kept = sets[child] & lowest[node]
            changes[child] = len(kept) - np.count_nonzero(kept)
            np.copyto(lowest[child], kept, where=kept != 0)
    lengths = np.zeros(joins[:, 2].max() + 2)
    lengths[joins[:, 2]] = (changes + 0.3) / (np.count_nonzero(known, axis=1) + 3)
    return lengths[:-1]


def named_starts(variables: Iterable[Variable], shapes: dict[str, tuple], values: dict[str, Any]) -> Point:
    """``values`` for the variables that a factory gave these names, where their shapes and priors allow."""
    point = {}
    for rv in variables:
        value, bounds = values.get(rv.name.rpartition("::")[2]), prior_bounds(rv)
        shape = shapes.get(rv.name)
        if value is None or bounds is None or shape is None:
            continue
        if callable(value):
            value = value(shape[-1] if shape else 1)
        fits = np.shape(value) == shape[len(shape) - np.ndim(value) :]
        if fits and bounds[0] < np.min(value) and np.max(value) < bounds[1]:
            point[rv.name] = np.broadcast_to(value, shape).astype(float)
    return point
