"""The search for the likeliest tree: hill climbing from parsimony trees, and perturbation of the best."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.phylo.search.branch_newton import SHORTEST, make_curves, set_spectra
from likebayes_pm.phylo.search.constraint import Constraint
from likebayes_pm.phylo.search.failed_moves import make_failed_moves
from likebayes_pm.phylo.search.fixed_topology import (
    FINAL_TOLERANCE,
    MIN_GAIN,
    SEARCH_TOLERANCE,
    Candidate,
    fit_on_topology,
    try_both_modes,
    try_longer_tree,
)
from likebayes_pm.phylo.search.hill_climbing import (
    ANY_COST,
    LENGTHS_ONLY,
    MIN_MOVE_GAIN,
    climb_likelihood,
    climb_parsimony,
    perturb,
    visit_neighbours,
)
from likebayes_pm.phylo.search.visited_trees import make_visited_trees
from likebayes_pm.phylo.topology.encoding import random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel, refuse_impossible_data
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

_MAX_ROUNDS = 10  # of refitting the substitution model and searching again
_MAX_RIVALS, _CLOSE = 4, 5.0  # the starts' trees that are each perturbed, if this close in log-likelihood
_PERTURBATION_MOVES = (3, 12)  # the range of their number

type Start = tuple[NDArray, NDArray]
"""The parents and branch lengths of a tree."""


class Search:
    """Hill climbing in one workspace, under the substitution parameters last given to `set_values`."""

    def __init__(
        self,
        model: TreeModel,
        rng: np.random.Generator,
        constraint: Constraint | None = None,
        values: NDArray | None = None,
    ) -> None:
        self.model, self.rng, self.constraint, self.workspace = model, rng, constraint, model.workspace()
        self.curves = make_curves(self.workspace.parts)
        self.active = np.zeros(len(self.workspace.parts[0].back), bool)
        self.failed = make_failed_moves(len(model.taxa))
        self.visited = make_visited_trees(1, self.curves.terms, len(self.active))
        self.set_values(model.values if values is None else values)
        self._constrain()

    def set_values(self, values: NDArray) -> None:
        self.values, self.processes = values, self.model.processes(values)
        set_spectra(self.workspace, self.curves, self.processes)
        self.failed.keys[:] = 0

    def set_counts(self, counts: Sequence[NDArray]) -> None:
        """Give each part's patterns these counts."""
        self.workspace.set_counts(counts)
        self.failed.keys[:] = 0
        self._constrain()

    def _constrain(self) -> None:
        if self.constraint is not None:
            self.workspace.parsimony = self.constraint.added_to(self.workspace.parsimony)

    def set_tree(self, parents: NDArray, lengths: NDArray) -> None:
        self.workspace.set_tree(parents, np.maximum(lengths, SHORTEST))
        self.workspace.set_processes(self.processes)

    def parsimony_start(self) -> Start:
        return parsimony_tree(self.model, self.workspace, self.rng, self.constraint)

    def climb(
        self,
        parents: NDArray,
        lengths: NDArray,
        *,
        random_moves: int = 0,
        local: bool = True,
        slack: int | None = None,
        min_gain: float = MIN_MOVE_GAIN,
    ) -> Candidate:
        """Climb from a tree. With ``random_moves``, `perturb` it first and climb only where it changed."""
        trees, parsimony = self.workspace.trees, self.workspace.parsimony
        self.set_tree(parents, lengths)
        self.active[:] = random_moves == 0
        perturb(trees, parsimony, self.rng, self.active, random_moves, local)
        if slack is None:  # parsimony is a worse guide where branches hold many changes
            slack = int(2 + 0.5 * np.sqrt(np.median(lengths) * self.model.n_sites))
        log_lik = climb_likelihood(
            trees, parsimony, self.curves, self.visited, self.failed, self.rng, self.active, slack, min_gain
        )
        return Candidate(log_lik, *self.workspace.get_tree(), self.values)

    def visit_neighbours(self, parents: NDArray, lengths: NDArray) -> None:
        self.set_tree(parents, lengths)
        visit_neighbours(self.workspace.trees, self.workspace.parsimony, self.curves, self.visited)

    def refit(self, tree: Candidate, tolerance: float = SEARCH_TOLERANCE) -> Candidate:
        """Fit the lengths and the substitution parameters, and take those parameters up."""
        found = fit_on_topology(self.model, tree, tolerance)
        refuse_impossible_data(found.log_likelihood)
        self.set_values(found.values)
        return found

    def first_tree(self, start: Start | None) -> Candidate:
        """One climb from ``start`` or from a parsimony tree, with the substitution model fitted to that."""
        tree = self.refit(self.climb(*(start or self.parsimony_start()), slack=LENGTHS_ONLY))
        tree = try_both_modes(self.model, tree)
        self.set_values(tree.values)
        return self.climb(tree.parents, tree.lengths)

    def improve(self, best: Candidate, patience: int) -> Candidate:
        """Perturb and climb until ``patience`` tries in a row find nothing better."""
        failures = 0
        while failures < patience:
            moves = int(self.rng.integers(*_PERTURBATION_MOVES))
            found = self.climb(best.parents, best.lengths, random_moves=moves)
            failures = 0 if found.log_likelihood > best.log_likelihood + MIN_GAIN else failures + 1
            if found.log_likelihood > best.log_likelihood:
                best = found
        return best

    def run(self, starts: int, patience: int, first: Start | None) -> tuple[Candidate, list[Candidate]]:
        """The best tree, and the tree reached from each of the other starts, the likeliest first."""
        maxima = [try_longer_tree(self.model, self.refit(self.first_tree(first)))]
        self.set_values(maxima[0].values)
        maxima = best_first(maxima + [self.climb(*self.parsimony_start()) for _ in range(starts - 1)])
        # A start that ends a little lower may be at the foot of a higher peak, or suit other parameters.
        distinct = {tree.parents.tobytes(): i for i, tree in reversed(list(enumerate(maxima)))}
        floor = maxima[0].log_likelihood - _CLOSE
        rivals = [i for i in sorted(distinct.values())[:_MAX_RIVALS] if maxima[i].log_likelihood > floor]
        for i in rivals if len(rivals) > 1 else ():
            maxima[i] = self.improve(self.refit(maxima[i]), patience // _MAX_RIVALS)
        best, *others = best_first(maxima)
        return self.finish(best, patience), others

    def finish(self, best: Candidate, patience: int) -> Candidate:
        """Improve the substitution model and the tree in turn, and then fit them precisely."""
        for _ in range(_MAX_ROUNDS):
            best = self.refit(best)
            found = self.improve(self.climb(best.parents, best.lengths, slack=ANY_COST), patience)
            if found.log_likelihood < best.log_likelihood + MIN_GAIN:
                found = self.refit(try_both_modes(self.model, best_first([best, found])[0]), FINAL_TOLERANCE)
                if found.log_likelihood < best.log_likelihood + MIN_GAIN:
                    return found
            best, patience = found, patience // 4
        return self.refit(best, FINAL_TOLERANCE)


def best_first(trees: Iterable[Candidate]) -> list[Candidate]:
    return sorted(trees, key=lambda tree: -tree.log_likelihood)


def parsimony_tree(
    model: TreeModel, workspace: TreeWorkspace, rng: np.random.Generator, constraint: Constraint | None = None
) -> Start:
    """A local optimum of parsimony from a random topology, with its parsimony branch lengths."""
    topology = constraint.random_topology(rng) if constraint else random_topology(rng, workspace.taxa)
    workspace.set_tree(topology, 0.1)
    climb_parsimony(workspace.parts[0], workspace.parsimony, rng)
    parents = workspace.get_tree()[0]
    return parents, model.parsimony_lengths(parents)
