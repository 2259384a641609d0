"""The density that a chain over trees samples, as its kernels evaluate it.

They prune the alignments themselves. For everything else, that is every prior, any other likelihood, and each
part's rate matrix and categories, they call the model's own compiled graph. So no kernel knows a parameter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm._backend.addresses import call_density
from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.phylo.topology.half_edges import (
    LinkedTree,
    invalidate,
    log_likelihood_at,
    set_length,
    set_rate_matrix,
)
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part

# The first outputs of the graph. The prior includes the Jacobian of the unconstrained values, and the likelihood
# is that of all data but the alignments.
PRIOR, LIKELIHOOD, JACOBIAN = range(3)
_PRESENT = 2  # where a `LengthPrior` keeps the terms of the present lengths, after those of the proposed


class LengthPrior(NamedTuple):
    """The terms of the density that the branch lengths enter, but for the alignments'."""

    function: int
    """With ``table``, what `call_density` takes. It is 0 if the tree moves may not change the lengths."""
    table: int
    point: NDArray
    """The lengths, and then the values. A move writes its proposal here."""
    terms: NDArray


FIXED_LENGTHS = LengthPrior(0, 0, np.zeros(0), np.zeros(2 * _PRESENT))


class Target(NamedTuple):
    """The whole graph, and the state of one chain's evaluations of it."""

    function: int
    table: int
    point: NDArray
    """The branch lengths if the tree moves change them, and then the values."""
    branches: int
    """How many lengths that is."""
    outputs: NDArray
    sources: NDArray
    """For each part in turn, the outputs that are its matrix, frequencies, rates, weights, and lengths.

    If ``point`` has the lengths, a part has only the factor by which it multiplies them.
    """
    starts: NDArray
    """Where each part's ``sources`` start."""
    states: NDArray
    taken: NDArray
    """The value of each of ``sources`` that the parts now have."""
    log_likelihoods: NDArray
    """Of each part, with those values. NaN marks a part whose tree has changed since."""


@inner_kernel
def _call(function: int, table: int, point: NDArray, outputs: NDArray) -> bool:
    return call_density(function, np.int64(point.ctypes.data), np.int64(outputs.ctypes.data), table) == 0


@inner_kernel
def length_ratio(prior: LengthPrior, heat: float) -> float:
    """The log ratio of these terms, at the lengths in ``prior.point`` to the present ones."""
    terms = prior.terms
    if not _call(prior.function, prior.table, prior.point, terms):
        return -np.inf
    return terms[PRIOR] - terms[_PRESENT + PRIOR] + heat * (terms[LIKELIHOOD] - terms[_PRESENT + LIKELIHOOD])


@inner_kernel
def settle_prior(prior: LengthPrior, tree: LinkedTree, accepted: bool) -> None:
    """Make the proposed lengths the present ones, or put the tree's back."""
    for i in range(_PRESENT if accepted else 0):
        prior.terms[_PRESENT + i] = prior.terms[i]
    for branch in range(0 if accepted else 2 * tree.taxa - 3):
        prior.point[branch] = tree.lengths[branch]


@inner_kernel
def start_prior(prior: LengthPrior, tree: LinkedTree) -> None:
    """Make the tree's lengths the present ones."""
    settle_prior(prior, tree, False)
    length_ratio(prior, 1.0)
    settle_prior(prior, tree, True)


@kernel(allocates=False)
def evaluate_graph(target: Target) -> bool:
    """Fill the outputs at ``target.point``. False if that has no density, or gives a part a negative number."""
    if not (
        _call(target.function, target.table, target.point, target.outputs) and target.outputs[PRIOR] > -np.inf
    ):
        return False
    possible = True
    for source in target.sources:
        possible &= 0 <= target.outputs[source] < np.inf
    return possible


@kernel
def _set_process(tree: LinkedTree, values: NDArray, states: int, factor: float) -> None:
    area, categories = states * states, len(tree.rates)
    for c in range(categories):
        tree.rates[c] = factor * values[area + states + c]
    matrix, weights = values[:area].reshape((states, states)), values[area + states + categories :]
    set_rate_matrix(tree, matrix, values[area : area + states], weights)


@inner_kernel
def _length(target: Target, end: int, branch: int, branches: int) -> float:
    return (
        target.point[branch] if target.branches else target.outputs[target.sources[end - branches + branch]]
    )


@inner_kernel
def _update_lengths(tree: LinkedTree, target: Target, end: int, whole: bool) -> int:
    """Give the tree the target's lengths. Returns a half-edge of one that changed, or else -1.

    For a ``whole`` new process, which will compute every matrix anyway, it stores the numbers alone.
    """
    changed = -1
    for edge in range(len(tree.back)):
        branch = tree.branch[edge]
        length = _length(target, end, branch, 2 * tree.taxa - 3)
        if length != tree.lengths[branch]:
            tree.lengths[branch], changed = length, edge
            if not whole:
                set_length(tree, branch, length)
                invalidate(tree, edge)
    return changed


@kernel
def take_up(trees: PartitionedTree, target: Target) -> float:
    """The log-likelihood of all the data after `evaluate_graph`. Only the parts that it changed are pruned."""
    total = target.outputs[LIKELIHOOD]
    for k in range(trees.count):
        tree, start, end = part(trees, k), target.starts[k], target.starts[k + 1]
        whole = np.isnan(target.log_likelihoods[k])
        for i in range(start, end if target.branches else end - (2 * tree.taxa - 3)):
            value = target.outputs[target.sources[i]]
            whole |= value != target.taken[i]
            target.taken[i] = value
        edge = _update_lengths(tree, target, end, whole)
        if whole:
            factor = target.taken[end - 1] if target.branches else 1.0
            _set_process(tree, target.taken[start:end], target.states[k], factor)
        if whole or edge >= 0:
            target.log_likelihoods[k] = log_likelihood_at(tree, max(edge, 0))
        total += target.log_likelihoods[k]
    return total
