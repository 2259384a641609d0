"""Maximum likelihood of the branch lengths and the substitution model together, on one topology."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.phylo.pruning.entry_points import entry_points
from likebayes_pm.phylo.pruning.ops import plan_for
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.search.branch_newton import LONGEST, SHORTEST
from likebayes_pm.phylo.substitution.gamma import reverse_categories
from likebayes_pm.phylo.substitution.reversible import reverse_matrices
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, Settings

SMALLEST, LARGEST = 1e-9, 1e6


class Candidate(NamedTuple):
    height: float
    parents: NDArray
    lengths: NDArray
    values: NDArray
    converged: bool = True
    at_boundary: tuple[str, ...] = ()


def polish(settings: Settings, start: Candidate, tolerance: float) -> Candidate:
    """L-BFGS in square-root lengths and log parameters, until a step gains less than ``tolerance``.

    A tiny length, or share of invariant sites, becomes exactly 0 if that costs nothing.
    """
    alignment, branches = settings.coded, len(start.lengths)
    joins = joins_of(start.parents, reroot=True)[0]
    plan = plan_for(alignment.codes.T, np.zeros(alignment.n_sites, np.int32), alignment.meanings, joins)
    kernel = entry_points(len(alignment.states) <= 4).total_and_gradient
    stretches = list(settings.free.items())
    free = np.array([i for _, where in stretches for i in range(where.start, where.stop)], int)
    # These units give every coordinate a curvature near 1.
    changes = alignment.n_sites * min(start.lengths.sum(), 2.0)
    unit, log_unit = 2 * np.sqrt(alignment.n_sites), np.sqrt(1 + changes / 10)
    limits = [np.sqrt([SHORTEST, LONGEST]) * unit] * branches
    for name, where in stretches:
        low, high = (0.0, np.inf) if name in SIMPLEXES else settings.bounds[name]
        high = min(high, 1 - 1e-6 if name == "p_invariant" else LARGEST)
        limits += [np.log([max(low, SMALLEST), high]) * log_unit] * (where.stop - where.start)
    lower, upper = np.transpose(limits)

    def unpack(x: NDArray) -> tuple[NDArray, NDArray]:
        values = start.values.copy()
        values[free] = np.exp(x[branches:] / log_unit)
        for name, where in stretches:
            values[where] /= values[where].sum() if name in SIMPLEXES else 1
        return (x[:branches] / unit) ** 2, values

    def evaluate(lengths: NDArray, values: NDArray) -> tuple:
        matrix, roots, rates, weights = settings.process(values)
        return kernel(plan, matrix, roots, lengths[None], rates, weights)

    def cost(x: NDArray) -> tuple[float, NDArray]:
        lengths, values = unpack(x)
        top, for_matrix, for_roots, for_lengths, for_rates, for_weights = evaluate(lengths, values)
        exchange, variation = settings.parts(values)
        for_exchange, for_frequencies = reverse_matrices(*exchange, for_matrix)
        for_shape, for_invariant = reverse_categories(*variation, for_rates, for_weights)
        slopes = (for_exchange[0], (for_frequencies + for_roots)[0], for_shape, [for_invariant.sum()])
        by_log = np.concatenate(slopes) * values
        for name, where in stretches:
            by_log[where] -= values[where] * by_log[where].sum() * (name in SIMPLEXES)
        gradient = np.concatenate([for_lengths[0] * 2 * x[:branches] / unit**2, by_log[free] / log_unit])
        return start.height - top, -gradient

    x = np.concatenate(
        [np.sqrt(start.lengths) * unit, np.log(np.maximum(start.values[free], SMALLEST)) * log_unit]
    )
    options = {"ftol": tolerance / 100, "gtol": np.sqrt(tolerance) / 3, "maxcor": 20, "maxiter": 2000}
    found = minimize(
        cost, np.clip(x, lower, upper), jac=True, method="L-BFGS-B", bounds=limits, options=options
    )
    lengths, values = unpack(found.x)
    top, _, _, slopes, _, _ = evaluate(lengths, values)
    snapped = np.where((lengths < 1e-3 / alignment.n_sites) & (slopes[0] < 0), 0.0, lengths)
    if (exact := evaluate(snapped, values)[0]) >= top - 1e-9:
        top, lengths = exact, snapped
    if "p_invariant" in settings.free and settings.bounds["p_invariant"][0] == 0 and tolerance < 1e-6:
        none = np.append(values[:-1], 0.0)
        if (exact := evaluate(lengths, none)[0]) >= top:
            top, values = exact, none
    inside = (found.x > lower) & (found.x < upper)
    extreme = np.zeros(len(values), bool)
    extreme[free] = ~inside[branches:] | (values[free] < 1e-5) | (values[free] > 1e4)
    edges = ["branch_length"] * bool((lengths == 0).any() or not inside[:branches].all())
    edges += [name for name, where in stretches if extreme[where].any()]
    return Candidate(
        top, start.parents, lengths, values, bool(abs(found.jac * inside).max() < 0.05), tuple(edges)
    )
