"""Maximum likelihood of the branch lengths and the substitution model together, on one topology."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from likebayes_pm.phylo.search.branch_newton import LONGEST, SHORTEST
from likebayes_pm.phylo.topology.parts import Part
from likebayes_pm.phylo.topology.tree_model import Gradient

SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-9
MIN_GAIN = 0.01
"""In log-likelihood, for one tree or fit to count as better than another."""

_MIN_VALUE, _MAX_VALUE, _MAX_INVARIANT = 1e-9, 1e6, 1 - 1e-6
_BOUNDARY_LOW, _BOUNDARY_HIGH = 1e-5, 1e4  # a value beyond these is reported as at its boundary
_NEGLIGIBLE_CHANGES = 1e-3  # expected on a branch, over all sites
_MAX_GRADIENT = 0.05  # of a fit that has converged
_MAY_SATURATE = 1.0  # a tree's length
_LONGER, _MORE_UNEVEN = 3.0, 0.6  # factors on the lengths and the gamma shapes, for a second start
_SHAPE_AND_INVARIANT_STARTS = ((0.3, 0.02), (3.0, 0.5))


class Fittable(Protocol):
    """What a fit needs of a model; see `TreeModel`."""

    free: dict[str, slice]
    simplexes: list[slice]
    lower: NDArray
    upper: NDArray

    @property
    def parts(self) -> list[Part]: ...

    def on_topology(self, parents: NDArray) -> Gradient: ...


class Candidate(NamedTuple):
    """A tree of the search, with the ``values`` of its model."""

    log_likelihood: float
    parents: NDArray
    lengths: NDArray
    values: NDArray
    converged: bool = True
    at_boundary: tuple[str, ...] = ()


def _entries(model: Fittable, parameter: str) -> NDArray:
    """Whether each of the values belongs to a variable of this name, under any prefix."""
    found = np.zeros(len(model.lower), bool)
    for name, where in model.free.items():
        found[where] = name.rpartition("::")[2] == parameter
    return found


class _Objective:
    """The negative log-likelihood in square-root lengths and log parameters, scaled to a curvature near 1.

    A parameter that may be negative keeps its own scale. With ``proportional``, the tree's length stands for all
    its branches, which keep their ratios.
    """

    def __init__(self, model: Fittable, start: Candidate, proportional: bool) -> None:
        self.start, self.evaluate = start, model.on_topology(start.parents)
        self.sites, total = sum(len(part.sites) for part in model.parts), start.lengths.sum()
        self.shares = start.lengths / total if proportional and total else None
        self.branches = len(start.lengths) if self.shares is None else 1
        changes = self.sites / len(model.parts) * min(total, 2.0)
        self.unit, self.log_unit = 2 * np.sqrt(self.sites), np.sqrt(1 + changes / 10)
        # Each value's simplex, from 1; or 0 if it is in none.
        self.simplex = np.zeros(len(model.lower), int)
        for number, where in enumerate(model.simplexes, 1):
            self.simplex[where] = number
        self.in_simplex = self.simplex > 0
        self.logged = self.in_simplex | (model.lower >= 0)
        lower = np.where(self.in_simplex, 0.0, model.lower)
        upper = np.minimum(np.where(self.in_simplex, np.inf, model.upper), _MAX_VALUE)
        upper = np.where(_entries(model, "p_invariant"), np.minimum(upper, _MAX_INVARIANT), upper)
        self.lower = self.pack(np.full_like(start.lengths, SHORTEST), lower)
        self.upper = self.pack(np.full_like(start.lengths, LONGEST), upper)

    def pack(self, lengths: NDArray, values: NDArray) -> NDArray:
        lengths = lengths if self.shares is None else lengths.sum(keepdims=True)
        logs = np.where(self.logged, np.log(np.maximum(values, _MIN_VALUE)), values)
        return np.concatenate([np.sqrt(lengths) * self.unit, logs * self.log_unit])

    def _simplex_sums(self, values: NDArray) -> NDArray:
        return np.bincount(self.simplex, values)[self.simplex]

    def unpack(self, x: NDArray) -> tuple[NDArray, NDArray]:
        lengths, values = (x[: self.branches] / self.unit) ** 2, x[self.branches :] / self.log_unit
        np.exp(values, out=values, where=self.logged)
        np.divide(values, self._simplex_sums(values), out=values, where=self.in_simplex)
        return lengths if self.shares is None else lengths * self.shares, values

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        lengths, values = self.unpack(x)
        log_lik, for_lengths, for_values = self.evaluate(lengths, values)
        for_logs = np.where(self.logged, for_values * values, for_values)
        np.subtract(for_logs, values * self._simplex_sums(for_logs), out=for_logs, where=self.in_simplex)
        if self.shares is not None:
            for_lengths = for_lengths @ self.shares
        for_square_roots = for_lengths * 2 * x[: self.branches] / self.unit**2
        gradient = np.concatenate([for_square_roots, for_logs / self.log_unit])
        return self.start.log_likelihood - log_lik, -gradient


def fit_on_topology(
    model: Fittable, start: Candidate, tolerance: float = SEARCH_TOLERANCE, *, proportional: bool = False
) -> Candidate:
    """Run L-BFGS from ``start`` until a step gains less than ``tolerance``.

    In a final fit a tiny length becomes exactly 0 if that costs nothing, and so does a share of invariant sites.
    """
    objective = _Objective(model, start, proportional)
    lower, upper, branches = objective.lower, objective.upper, objective.branches
    x = np.clip(objective.pack(start.lengths, start.values), lower, upper)
    options = {"ftol": tolerance / 100, "gtol": np.sqrt(tolerance) / 3, "maxcor": 20, "maxiter": 2000}
    found = minimize(objective, x, jac=True, method="L-BFGS-B", bounds=Bounds(lower, upper), options=options)

    lengths, values = objective.unpack(found.x)
    log_lik, for_lengths, _ = objective.evaluate(lengths, values)
    if tolerance > FINAL_TOLERANCE:
        return Candidate(log_lik, start.parents, lengths, values)

    zeroed = np.where((lengths < _NEGLIGIBLE_CHANGES / objective.sites) & (for_lengths < 0), 0.0, lengths)
    if (exact := objective.evaluate(zeroed, values)[0]) >= log_lik - FINAL_TOLERANCE:
        log_lik, lengths = exact, zeroed
    for entry in np.flatnonzero(_entries(model, "p_invariant") & (model.lower == 0)):
        zeroed = values.copy()
        zeroed[entry] = 0.0
        if (exact := objective.evaluate(lengths, zeroed)[0]) >= log_lik:
            log_lik, values = exact, zeroed

    inside = (found.x > lower) & (found.x < upper)
    extreme = ~inside[branches:] | (objective.logged & (values < _BOUNDARY_LOW)) | (values > _BOUNDARY_HIGH)
    at_boundary = [name for name, where in model.free.items() if extreme[where].any()]
    if (lengths == 0).any() or not inside[:branches].all():
        at_boundary.insert(0, "branch_length")
    converged = bool(abs(found.jac * inside).max() < _MAX_GRADIENT)
    return Candidate(log_lik, start.parents, lengths, values, converged, tuple(at_boundary))


def try_both_modes(model: Fittable, tree: Candidate, *, proportional: bool = False) -> Candidate:
    """Under +I+G, slow sites may be put down to either, and each explanation can be a local maximum."""
    prefixes = [name.removesuffix("p_invariant") for name in model.free if name.endswith("p_invariant")]
    prefixes = [prefix for prefix in prefixes if prefix + "gamma_shape" in model.free]
    for shape, invariant in _SHAPE_AND_INVARIANT_STARTS if prefixes else ():
        values = tree.values.copy()
        for prefix in prefixes:
            values[model.free[prefix + "gamma_shape"]] = shape
            values[model.free[prefix + "p_invariant"]] = invariant
        found = fit_on_topology(model, tree._replace(values=values), proportional=proportional)
        if found.log_likelihood > tree.log_likelihood + MIN_GAIN:
            tree = found
    return tree


def may_saturate(model: Fittable, tree: Candidate) -> bool:
    return bool(_entries(model, "gamma_shape").any() and tree.lengths.sum() >= _MAY_SATURATE)


def try_longer_tree(model: Fittable, tree: Candidate) -> Candidate:
    """A saturated gene can have a second, higher maximum, with a longer tree and more uneven gamma rates."""
    if not may_saturate(model, tree):
        return tree
    shapes = _entries(model, "gamma_shape")
    start = tree._replace(
        lengths=_LONGER * tree.lengths, values=np.where(shapes, _MORE_UNEVEN, 1) * tree.values
    )
    found = fit_on_topology(model, start)
    return found if found.log_likelihood > tree.log_likelihood + MIN_GAIN else tree
