"""Maximum likelihood of the branch lengths and the substitution model together, on one topology."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from likebayes_pm.phylo.pruning.entry_points import entry_points
from likebayes_pm.phylo.pruning.ops import schedule_for
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.search.branch_newton import LONGEST, SHORTEST
from likebayes_pm.phylo.substitution.gamma import reverse_categories
from likebayes_pm.phylo.substitution.reversible import reverse_matrices
from likebayes_pm.phylo.topology.half_edges import P_INVARIANT
from likebayes_pm.phylo.topology.packed_model import SIMPLEXES, PackedModel

FINAL_TOLERANCE = 1e-9
_MIN_VALUE, _MAX_VALUE, _MAX_INVARIANT = 1e-9, 1e6, 1 - 1e-6
_BOUNDARY_LOW, _BOUNDARY_HIGH = 1e-5, 1e4  # a value beyond these is reported as at its boundary
_NEGLIGIBLE_CHANGES = 1e-3  # expected on a branch, over all sites
_MAX_GRADIENT = 0.05  # of a fit that has converged


class Candidate(NamedTuple):
    """A tree of the search, with the ``values`` of its `PackedModel`."""

    log_likelihood: float
    parents: NDArray
    lengths: NDArray
    values: NDArray
    converged: bool = True
    at_boundary: tuple[str, ...] = ()


class _Objective:
    """The negative log-likelihood in square-root lengths and log parameters, scaled to a curvature near 1."""

    def __init__(self, packed: PackedModel, start: Candidate) -> None:
        self.packed, self.start, self.branches = packed, start, len(start.lengths)
        alignment, joins = packed.coded, joins_of(start.parents, reroot=True)[0]
        parts = np.zeros(alignment.n_sites, np.int32)
        self.schedule = schedule_for(alignment.codes.T, parts, alignment.meanings, joins)
        self.prune = entry_points(len(alignment.states) <= 4).total_and_gradient
        self.free = np.array(
            [i for where in packed.free.values() for i in range(where.start, where.stop)], int
        )
        self.simplexes = [where for name, where in packed.free.items() if name in SIMPLEXES]
        changes = alignment.n_sites * min(start.lengths.sum(), 2.0)
        self.unit, self.log_unit = 2 * np.sqrt(alignment.n_sites), np.sqrt(1 + changes / 10)

    def bounds(self) -> list[NDArray]:
        bounds = [np.sqrt([SHORTEST, LONGEST]) * self.unit] * self.branches
        for name, where in self.packed.free.items():
            low, high = (0.0, np.inf) if name in SIMPLEXES else self.packed.bounds[name]
            high = min(high, _MAX_INVARIANT if name == "p_invariant" else _MAX_VALUE)
            bounds += [np.log([max(low, _MIN_VALUE), high]) * self.log_unit] * (where.stop - where.start)
        return bounds

    def pack(self, lengths: NDArray, values: NDArray) -> NDArray:
        logs = np.log(np.maximum(values[self.free], _MIN_VALUE))
        return np.concatenate([np.sqrt(lengths) * self.unit, logs * self.log_unit])

    def unpack(self, x: NDArray) -> tuple[NDArray, NDArray]:
        values = self.start.values.copy()
        values[self.free] = np.exp(x[self.branches :] / self.log_unit)
        for where in self.simplexes:
            values[where] /= values[where].sum()
        return (x[: self.branches] / self.unit) ** 2, values

    def evaluate(self, lengths: NDArray, values: NDArray) -> tuple:
        """The log-likelihood, and its gradient for each field of a `Process`."""
        matrix, roots, rates, weights = self.packed.process(values)
        return self.prune(self.schedule, matrix, roots, lengths[None], rates, weights)

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        lengths, values = self.unpack(x)
        log_lik, for_matrix, for_roots, for_lengths, for_rates, for_weights = self.evaluate(lengths, values)
        exchange, variation = self.packed.kernel_arguments(values)
        for_exchange, for_frequencies = reverse_matrices(*exchange, for_matrix)
        for_shape, for_invariant = reverse_categories(*variation, for_rates, for_weights)
        for_values = (for_exchange[0], (for_frequencies + for_roots)[0], for_shape, [for_invariant.sum()])
        for_logs = np.concatenate(for_values) * values
        for where in self.simplexes:
            for_logs[where] -= values[where] * for_logs[where].sum()
        for_square_roots = for_lengths[0] * 2 * x[: self.branches] / self.unit**2
        gradient = np.concatenate([for_square_roots, for_logs[self.free] / self.log_unit])
        return self.start.log_likelihood - log_lik, -gradient


def fit_on_topology(packed: PackedModel, start: Candidate, tolerance: float) -> Candidate:
    """Run L-BFGS from ``start`` until a step gains less than ``tolerance``.

    A tiny length becomes exactly 0 if that costs nothing. In a final fit, so does the share of invariant sites.
    """
    objective = _Objective(packed, start)
    bounds, branches, free = objective.bounds(), objective.branches, objective.free
    lower, upper = np.transpose(bounds)
    x = np.clip(objective.pack(start.lengths, start.values), lower, upper)
    options = {"ftol": tolerance / 100, "gtol": np.sqrt(tolerance) / 3, "maxcor": 20, "maxiter": 2000}
    found = minimize(objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    lengths, values = objective.unpack(found.x)
    log_lik, _, _, for_lengths, _, _ = objective.evaluate(lengths, values)
    vanishing = (lengths < _NEGLIGIBLE_CHANGES / packed.coded.n_sites) & (for_lengths[0] < 0)
    zeroed = np.where(vanishing, 0.0, lengths)
    if (exact := objective.evaluate(zeroed, values)[0]) >= log_lik - FINAL_TOLERANCE:
        log_lik, lengths = exact, zeroed
    if tolerance <= FINAL_TOLERANCE and "p_invariant" in packed.free and packed.bounds["p_invariant"][0] == 0:
        zeroed = np.append(values[:P_INVARIANT], 0.0)
        if (exact := objective.evaluate(lengths, zeroed)[0]) >= log_lik:
            log_lik, values = exact, zeroed

    inside, extreme = (found.x > lower) & (found.x < upper), np.zeros(len(values), bool)
    extreme[free] = ~inside[branches:] | (values[free] < _BOUNDARY_LOW) | (values[free] > _BOUNDARY_HIGH)
    at_boundary = [name for name, where in packed.free.items() if extreme[where].any()]
    if (lengths == 0).any() or not inside[:branches].all():
        at_boundary.insert(0, "branch_length")
    converged = bool(abs(found.jac * inside).max() < _MAX_GRADIENT)
    return Candidate(log_lik, start.parents, lengths, values, converged, tuple(at_boundary))
