"""The ultrafast bootstrap (Minh, Nguyen and von Haeseler 2013; Hoang et al. 2018).

One search serves all the replicates. Every good tree that it tries is scored on each of them by resampling its
sites' log-likelihoods (RELL), with no new fit, and each replicate keeps the tree that scores best.
"""

from collections import Counter

import numpy as np

from likebayes_pm.core.errors import InputError, warn
from likebayes_pm.phylo.search.bootstrap import resampled_counts, supported_clades
from likebayes_pm.phylo.search.fixed_topology import MIN_GAIN, Candidate
from likebayes_pm.phylo.search.hill_climbing import LENGTHS_ONLY, MIN_MOVE_GAIN
from likebayes_pm.phylo.search.strategy import Search, Start, best_first
from likebayes_pm.phylo.search.visited_trees import make_visited_trees
from likebayes_pm.phylo.topology.encoding import clade_bits, unlink
from likebayes_pm.phylo.topology.tree_model import TreeModel
from likebayes_pm.phylo.topology.workspace import MAX_BYTES

_CLIMBS_PER_ROUND, _MIN_ROUNDS, _MAX_ROUNDS = 20, 2, 50
_MAX_CHANGE = 0.05  # of any support in a round, once they have settled
_PERTURBED_SHARE = 0.5  # random NNIs for each internal branch
_PARENT_TREES = 5  # the best trees so far, of which one is perturbed
_TREES_EXPLORED = 4  # at a time: of the climbs' trees, and of those that most replicates prefer
# Every other climb makes no move that gains less than this, and so leaves weak splits as the perturbation made
# them. If all the trees agreed on such a split, each replicate would spend its choice on a larger gain elsewhere.
_ROUGH_GAIN = 1.5
_CUTOFF_MARGIN = 2.0  # in log-likelihood, below the worst tree that any replicate prefers
_ROWS_PER_HALF_EDGE, _MAX_RECORD_ENTRIES = 16, 2**24


def refuse_too_many_replicates(model: TreeModel, replicates: int) -> None:
    patterns = sum(len(part.patterns.counts) for part in model.parts)
    if (needed := replicates * 8 * (patterns + 4 * len(model.taxa))) > MAX_BYTES:
        raise InputError(
            f"ultrafast_bootstrap={replicates:,} needs {needed / 2**30:.0f} GB for {patterns:,} distinct "
            f"columns, and the limit is {MAX_BYTES // 2**30}. Ask for fewer replicates."
        )


class Replicates:
    """The resampled alignments, and the best tree for each among those that a search visits from now on."""

    def __init__(self, search: Search, best: Candidate, count: int) -> None:
        self.search, edges = search, len(search.active)
        self.baseline = search.climb(best.parents, best.lengths, slack=LENGTHS_ONLY).log_likelihood
        terms = search.curves.terms
        rows = max(min(_ROWS_PER_HALF_EDGE * edges, _MAX_RECORD_ENTRIES // len(terms)), 2 * edges)
        search.visited = make_visited_trees(rows, terms, edges)
        search.visited.cutoff[0] = -np.inf
        self.original = np.concatenate([tree.counts for tree in search.workspace.parts]).astype(np.float32)
        self.counts = np.zeros((count, len(terms)), np.float32)
        for drawn, first in zip(
            resampled_counts(search.model, search.rng, count), search.curves.starts[:, 2], strict=False
        ):
            self.counts[:, first : first + drawn.shape[1]] = drawn
        # Each replicate's tree, and its log-likelihood there and on the original, less that of ``best``.
        self.scores, self.original_scores = np.full((2, count), -np.inf)
        self.explored: set[bytes] = set()
        self.seen, self.serial_numbers = 0, np.zeros(count, int)
        self.backs = np.empty((count, edges), np.int32)
        self.lengths = np.empty((count, edges), np.float32)

    def update(self) -> None:
        """Score the trees visited since the last call, and record no more that no replicate is likely to want."""
        visited = self.search.visited
        terms = visited.terms[: visited.recorded[0]]
        visited.recorded[0] = 0
        if not len(terms):
            return
        scores = self.counts @ terms.T
        tops = scores.max(axis=1)
        better = np.flatnonzero(tops > self.scores + MIN_GAIN)
        rows = scores[better].argmax(axis=1)
        self.scores[better], self.original_scores[better] = tops[better], terms[rows] @ self.original
        self.backs[better], self.lengths[better] = visited.backs[rows], visited.lengths[rows]
        self.serial_numbers[better], self.seen = self.seen + rows, self.seen + len(terms)
        visited.cutoff[0] = self.baseline + self.original_scores.min() - _CUTOFF_MARGIN

    def explore(self, trees: list[Start]) -> None:
        """Fit the first few of ``trees`` that are new to this method, and score them and all their NNIs."""
        new = {tree[0].tobytes(): tree for tree in trees if tree[0].tobytes() not in self.explored}
        for key, tree in list(new.items())[:_TREES_EXPLORED]:
            self.explored.add(key)
            fitted = self.search.climb(*tree, slack=LENGTHS_ONLY)
            self.search.visit_neighbours(fitted.parents, fitted.lengths)
            self.update()

    def trees(self) -> list[tuple[Start, int]]:
        """The replicates' distinct trees, each with the number that prefer it."""
        _, examples, counts = np.unique(self.serial_numbers, return_index=True, return_counts=True)
        found, half_edges = [], np.arange(self.backs.shape[1])
        for replicate, count in zip(examples, counts.tolist(), strict=True):
            parents, branches = np.empty((2, len(half_edges) // 2), np.int64)
            unlink(self.backs[replicate].astype(np.int64), half_edges, True, parents, branches)
            found.append(((parents, self.lengths[replicate, branches].astype(float)), count))
        return found

    def clades(self) -> Counter[int]:
        clades: Counter[int] = Counter()
        for tree, count in self.trees():
            for clade in supported_clades(self.search.model, *tree):
                clades[clade] += count
        return clades


def ultrafast_clades(search: Search, maxima: list[Candidate], count: int) -> tuple[Counter[int], Candidate]:
    """How many of ``count`` replicates have each clade, and the best tree, which may be a new one.

    ``maxima`` are local maxima, the best first. The search goes on from them until the supports settle.
    """
    replicates, known = (
        Replicates(search, maxima[0], count),
        {tree.parents.tobytes(): tree for tree in maxima[::-1]},
    )
    moves = int(_PERTURBED_SHARE * len(search.model.taxa))
    replicates.explore([(tree.parents, tree.lengths) for tree in maxima])
    clades = replicates.clades()
    for done in range(1, _MAX_ROUNDS + 1):
        found = []
        for min_gain in [MIN_MOVE_GAIN, _ROUGH_GAIN] * (_CLIMBS_PER_ROUND // 2):
            leaders = best_first(known.values())[:_PARENT_TREES]
            _, parents, lengths, *_ = leaders[search.rng.integers(len(leaders))]
            found.append(search.climb(parents, lengths, random_moves=moves, local=False, min_gain=min_gain))
            known.setdefault(found[-1].parents.tobytes(), found[-1])
            replicates.update()
        if (
            done <= _MIN_ROUNDS
        ):  # to explore without end would lead to the ordinary bootstrap's lower supports
            replicates.explore([(tree.parents, tree.lengths) for tree in best_first(found)])
            replicates.explore([tree for tree, _ in sorted(replicates.trees(), key=lambda pair: -pair[1])])
        before, clades = clades, replicates.clades()
        changes = [abs(clades[clade] - before[clade]) / count for clade in clade_bits(leaders[0].parents)]
        if done >= _MIN_ROUNDS and max(changes) <= _MAX_CHANGE:
            break
    else:
        warn(
            f"The ultrafast bootstrap had not settled after {_MAX_ROUNDS * _CLIMBS_PER_ROUND} climbs: a support "
            f"last changed by {max(changes):.0%}. Compare another random_seed, or use bootstrap=."
        )
    search.visited.cutoff[0] = np.inf
    best = max(known.values(), key=lambda tree: tree.log_likelihood)
    improved = best.log_likelihood > maxima[0].log_likelihood + MIN_GAIN
    return clades, search.finish(best, 0) if improved else maxima[0]
