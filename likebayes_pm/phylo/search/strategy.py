"""The search for the likeliest tree: parsimony starts, climbs, and shakes that leave a local maximum."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError
from likebayes_pm.phylo.search.branch_newton import SHORTEST
from likebayes_pm.phylo.search.fixed_topology import Candidate, polish
from likebayes_pm.phylo.search.hill_climbing import climb, climb_parsimony, shake
from likebayes_pm.phylo.starts import parsimony_lengths
from likebayes_pm.phylo.topology.encoding import clade_bits, joins_and_validity, random_topology
from likebayes_pm.phylo.topology.half_edges import set_process
from likebayes_pm.phylo.topology.packed_model import Settings

_BETTER = 0.01
_LENGTHS_ONLY, _ANY_COST = -(2**30), 2**30


def impossible() -> ModelError:
    return ModelError(
        "The alignment has probability zero on every tree. A state that occurs has frequency 0, or the fixed "
        "rates forbid a change that occurs. Free those parameters."
    )


class Search:
    """Climbs on one bench, under the substitution parameters last given to `adopt`."""

    def __init__(self, settings: Settings, rng: np.random.Generator) -> None:
        self.settings, self.rng, self.bench = settings, rng, settings.bench()
        m = self.bench.messages
        self.curve, self.awake = np.zeros((len(m.counts) + 2) * m.stride), np.zeros(len(m.back), bool)
        self.adopt(settings.values)

    def adopt(self, values: NDArray) -> None:
        """Take up parameters, and put their eigenbasis where `likebayes_pm.phylo.search.branch_newton` reads it."""
        self.values, m = values, self.bench.messages
        matrix, frequencies, rates, weights = (array[0] for array in self.settings.process(values))
        symmetric = np.sqrt(matrix * matrix.T)
        np.fill_diagonal(symmetric, matrix.diagonal())
        decays, vectors = np.linalg.eigh(-symmetric)
        states, row = len(matrix), 1 + (2 * m.taxa + 2) * m.size
        self.bench.table[row : row + states, :, :states] = (vectors * np.sqrt(frequencies)[:, None])[:, None]
        spectrum = self.curve[-2 * m.stride :].reshape(2, len(rates), m.size)
        spectrum[0, :, 1:states], spectrum[1] = -np.outer(rates, decays[1:].clip(0)), weights[:, None]

    def parsimony_start(self) -> tuple[NDArray, NDArray]:
        bench = self.bench
        bench.place(random_topology(self.rng, bench.messages.taxa), 0.1)
        climb_parsimony(bench.messages, bench.guide, self.rng)
        parents = bench.tree()[0]
        codes = self.settings.alignment.codes.T
        return parents, parsimony_lengths(
            codes, self.settings.alignment.meanings, joins_and_validity(parents)[0]
        )

    def climb(
        self, parents: NDArray, lengths: NDArray, *, shakes: int = 0, slack: int | None = None
    ) -> Candidate:
        """Climb from a tree; with ``shakes``, disturb one neighbourhood and climb only there."""
        bench, lengths = self.bench, np.maximum(lengths, SHORTEST)
        bench.place(parents, lengths)
        set_process(bench.messages, self.values, self.settings.groups)
        self.awake[:] = not shakes
        shake(bench.messages, bench.guide, self.rng, self.awake, shakes)
        if slack is None:  # parsimony is a worse guide where branches hold many changes
            slack = int(2 + 0.5 * np.sqrt(np.median(lengths) * self.settings.alignment.n_sites))
        top = climb(bench.messages, bench.guide, self.curve, self.rng, self.awake, slack)
        return Candidate(top, *bench.tree(), self.values)

    def refit(self, tree: Candidate, tolerance: float = 1e-3) -> Candidate:
        found = polish(self.settings, tree, tolerance)
        if not np.isfinite(found.height):
            raise impossible()
        self.adopt(found.values)
        return found

    def fitted(self, parents: NDArray, lengths: NDArray) -> Candidate:
        """The maximum on this topology."""
        return self.either_peak(self.refit(self.climb(parents, lengths, slack=_LENGTHS_ONLY)))

    def either_peak(self, tree: Candidate) -> Candidate:
        """Under +I+G, slow sites may be put down to the one or the other, and each can be a maximum."""
        if not {"gamma_shape", "p_invariant"} <= self.settings.free.keys():
            return tree
        for shape_and_share in ((0.3, 0.02), (3.0, 0.5)):
            start = tree._replace(values=np.append(tree.values[:-2], shape_and_share))
            found = polish(self.settings, start, 1e-3)
            tree = found if found.height > tree.height + _BETTER else tree
        self.adopt(tree.values)
        return tree

    def improve(self, best: Candidate, patience: int) -> Candidate:
        """Shake and climb until ``patience`` tries in a row find nothing better."""
        failures = 0
        while failures < patience:
            found = self.climb(best.parents, best.lengths, shakes=int(self.rng.integers(3, 12)))
            failures = 0 if found.height > best.height + _BETTER else failures + 1
            best = found if found.height > best.height else best
        return best

    def run(
        self, starts: int, patience: int, first: tuple[NDArray, NDArray] | None
    ) -> tuple[Candidate, NDArray]:
        """The best tree, and the height reached from each start."""
        tree = self.fitted(*(first or self.parsimony_start()))
        peaks = [self.refit(self.climb(tree.parents, tree.lengths))]
        peaks += [self.climb(*self.parsimony_start()) for _ in range(starts - 1)]
        peaks.sort(key=lambda peak: -peak.height)
        best = peaks[0]
        for _ in range(10):
            best = self.refit(best)
            found = self.improve(self.climb(best.parents, best.lengths, slack=_ANY_COST), patience)
            if found.height < best.height + _BETTER:
                break
            best, patience = found, patience // 4
        best = self.refit(self.either_peak(best), 1e-9)
        return best, np.array([best.height, *(peak.height for peak in peaks[1:])])


def bootstrap_clades(
    settings: Settings, values: NDArray, seeds: list[np.random.SeedSequence]
) -> Counter[int]:
    """How often each clade has a branch of some length, in a fresh search of resampled sites for each seed."""
    search, counts = Search(settings, np.random.default_rng(0)), settings.patterns.counts
    search.adopt(values)
    tally: Counter[int] = Counter()
    for seed in seeds:
        search.rng = np.random.default_rng(seed)
        search.bench.weigh(search.rng.multinomial(int(counts.sum()), counts / counts.sum()))
        best = search.improve(search.climb(*search.parsimony_start()), len(settings.alignment.taxa) // 6)
        lengths = best.lengths * counts.sum()
        tally.update(
            bits for bits, length in zip(clade_bits(best.parents), lengths, strict=True) if length > 0.01
        )
    return tally
