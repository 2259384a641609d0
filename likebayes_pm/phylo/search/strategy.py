"""The search for the likeliest tree: hill climbing from parsimony trees, and perturbation of the best."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.phylo.search.branch_newton import EIGENBASIS, SHORTEST
from likebayes_pm.phylo.search.fixed_topology import FINAL_TOLERANCE, Candidate, fit_on_topology
from likebayes_pm.phylo.search.hill_climbing import climb_likelihood, climb_parsimony, perturb
from likebayes_pm.phylo.starts import parsimony_lengths
from likebayes_pm.phylo.topology.encoding import joins_and_validity, random_topology
from likebayes_pm.phylo.topology.half_edges import GAMMA_SHAPE, set_parameters
from likebayes_pm.phylo.topology.packed_model import PackedModel, refuse_impossible_data
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

_MIN_GAIN = 0.01  # in log-likelihood, for one tree to count as better than another
_SEARCH_TOLERANCE = 1e-3
_MAX_ROUNDS = 10  # of refitting the substitution model and searching again
_PERTURBATION_MOVES = (3, 12)  # the range of their number
_SHAPE_AND_INVARIANT_STARTS = ((0.3, 0.02), (3.0, 0.5))
_LENGTHS_ONLY, _ANY_COST = -(2**30), 2**30  # values of the slack

type Start = tuple[NDArray, NDArray]
"""The parents and branch lengths of a tree."""


class Search:
    """Hill climbing in one workspace, under the substitution parameters last given to `set_values`."""

    def __init__(self, packed: PackedModel, rng: np.random.Generator) -> None:
        self.packed, self.rng, self.workspace = packed, rng, packed.workspace()
        tree = self.workspace.tree
        self.curve = np.zeros((len(tree.counts) + 2) * tree.stride)
        self.active = np.zeros(len(tree.back), bool)
        self.set_values(packed.values)

    def set_values(self, values: NDArray) -> None:
        """Take up parameters, and put their eigenvectors and eigenvalues where `best_length` reads them."""
        self.values, tree = values, self.workspace.tree
        matrix, frequencies, rates, weights = (array[0] for array in self.packed.process(values))
        symmetric = np.sqrt(matrix * matrix.T)
        np.fill_diagonal(symmetric, matrix.diagonal())
        decays, vectors = np.linalg.eigh(-symmetric)
        basis, states = vectors * np.sqrt(frequencies)[:, None], len(matrix)
        self.workspace.spare_matrices[EIGENBASIS, :states, :, :states] = basis[:, None]
        spectrum = self.curve[-2 * tree.stride :].reshape(2, len(rates), tree.size)
        spectrum[0, :, 1:states], spectrum[1] = -np.outer(rates, decays[1:].clip(0)), weights[:, None]

    def parsimony_start(self) -> Start:
        return parsimony_tree(self.packed, self.workspace, self.rng)

    def climb(
        self, parents: NDArray, lengths: NDArray, *, random_moves: int = 0, slack: int | None = None
    ) -> Candidate:
        """Climb from a tree. With ``random_moves``, perturb one neighbourhood first and climb only there."""
        workspace, lengths = self.workspace, np.maximum(lengths, SHORTEST)
        tree, parsimony = workspace.tree, workspace.parsimony
        workspace.set_tree(parents, lengths)
        set_parameters(tree, self.values, self.packed.groups)
        self.active[:] = random_moves == 0
        perturb(tree, parsimony, self.rng, self.active, random_moves)
        if slack is None:  # parsimony is a worse guide where branches hold many changes
            slack = int(2 + 0.5 * np.sqrt(np.median(lengths) * self.packed.alignment.n_sites))
        log_lik = climb_likelihood(tree, parsimony, self.curve, self.rng, self.active, slack)
        return Candidate(log_lik, *workspace.get_tree(), self.values)

    def refit(self, tree: Candidate, tolerance: float = _SEARCH_TOLERANCE) -> Candidate:
        """Fit the lengths and the substitution parameters, and take those parameters up."""
        found = fit_on_topology(self.packed, tree, tolerance)
        refuse_impossible_data(found.log_likelihood)
        self.set_values(found.values)
        return found

    def fitted(self, parents: NDArray, lengths: NDArray) -> Candidate:
        """The maximum on this topology."""
        return self.try_both_modes(self.refit(self.climb(parents, lengths, slack=_LENGTHS_ONLY)))

    def try_both_modes(self, tree: Candidate) -> Candidate:
        """Under +I+G, slow sites may be put down to either, and each explanation can be a local maximum."""
        if not {"gamma_shape", "p_invariant"} <= self.packed.free.keys():
            return tree
        for shape_and_invariant in _SHAPE_AND_INVARIANT_STARTS:
            start = tree._replace(values=np.append(tree.values[:GAMMA_SHAPE], shape_and_invariant))
            found = fit_on_topology(self.packed, start, _SEARCH_TOLERANCE)
            if found.log_likelihood > tree.log_likelihood + _MIN_GAIN:
                tree = found
        self.set_values(tree.values)
        return tree

    def improve(self, best: Candidate, patience: int) -> Candidate:
        """Perturb and climb until ``patience`` tries in a row find nothing better."""
        failures = 0
        while failures < patience:
            moves = int(self.rng.integers(*_PERTURBATION_MOVES))
            found = self.climb(best.parents, best.lengths, random_moves=moves)
            failures = 0 if found.log_likelihood > best.log_likelihood + _MIN_GAIN else failures + 1
            if found.log_likelihood > best.log_likelihood:
                best = found
        return best

    def run(self, starts: int, patience: int, first: Start | None) -> tuple[Candidate, NDArray]:
        """The best tree, and the log-likelihood reached from each start."""
        tree = self.fitted(*(first or self.parsimony_start()))
        maxima = [self.refit(self.climb(tree.parents, tree.lengths))]
        maxima += [self.climb(*self.parsimony_start()) for _ in range(starts - 1)]
        best, *others = sorted(maxima, key=lambda tree: -tree.log_likelihood)
        for _ in range(_MAX_ROUNDS):
            best = self.refit(best)
            found = self.improve(self.climb(best.parents, best.lengths, slack=_ANY_COST), patience)
            if found.log_likelihood < best.log_likelihood + _MIN_GAIN:
                break
            best, patience = found, patience // 4
        best = self.refit(self.try_both_modes(best), FINAL_TOLERANCE)
        return best, np.array([tree.log_likelihood for tree in (best, *others)])


def parsimony_tree(packed: PackedModel, workspace: TreeWorkspace, rng: np.random.Generator) -> Start:
    """A local optimum of parsimony from a random topology, with its parsimony branch lengths."""
    workspace.set_tree(random_topology(rng, workspace.tree.taxa), 0.1)
    climb_parsimony(workspace.tree, workspace.parsimony, rng)
    parents, alignment = workspace.get_tree()[0], packed.alignment
    return parents, parsimony_lengths(alignment.codes.T, alignment.meanings, joins_and_validity(parents)[0])
