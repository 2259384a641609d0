"""A distribution over trees and parameters that resembles a sample of them, and has a known density.

The topology follows conditional clade frequencies (Larget 2013). The logs of the parameters and of the tree
length are normal, and the branches' shares of that length are Dirichlet given weights for their places.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from likebayes_pm.inference.evidence.proposals import Normal
from likebayes_pm.phylo.mcmc.conditional_clades import (
    Located,
    learn_clades,
    locate,
    mean_lengths,
    option_chances,
)
from likebayes_pm.phylo.mcmc.tree_sample import Forest


class Sample(NamedTuple):
    forest: Forest
    values: NDArray


class TreeProposal:
    def __init__(self, sample: Sample, table: NDArray) -> None:
        """``table`` is ``Prior.values``."""
        forest, self.template = sample.forest, sample.values[0]
        self.taxa = forest.taxa
        self.clades = learn_clades(forest.parents, forest.lengths / forest.lengths.sum(axis=1, keepdims=True))
        self.chances = option_chances(self.clades)
        self.simplexes = [np.flatnonzero(table[:, 7] == number) for number in (1, 2) if number in table[:, 7]]
        self.base = np.full(len(table), -1)
        for members in self.simplexes:
            self.base[members] = members[-1]
        self.free = np.flatnonzero((table[:, 6] > 0) & (self.base != np.arange(len(table))))
        self.normal = Normal.from_moments(self._coordinates(sample))

    def _coordinates(self, sample: Sample) -> NDArray:
        """Log values, against the last entry in a simplex, and the log tree length."""
        values = np.column_stack([sample.values, np.ones(len(sample.values))])
        ratios = values[:, self.free] / values[:, self.base[self.free]]
        return np.log(np.column_stack([ratios, sample.forest.lengths.sum(axis=1)]))

    def _gammas(self, at: Located) -> tuple[NDArray, NDArray]:
        shapes = self.clades.shapes[at.clades]
        return shapes, shapes / mean_lengths(self.clades, at)

    def log_density(self, sample: Sample) -> NDArray:
        """The density of the topology, the lengths and the logs of the values."""
        forest = sample.forest
        at = locate(self.clades, forest.parents)
        forks = at.forks[:, [0, *range(len(self.taxa), at.forks.shape[1])]]
        shapes, rates = self._gammas(at)
        # Independent gammas divided by their sum: the scaled Dirichlet distribution.
        weighted = rates * forest.lengths
        shares = shapes * np.log(weighted / weighted.sum(axis=1, keepdims=True)) - gammaln(shapes)
        lengths = (shares - np.log(forest.lengths)).sum(axis=1) + gammaln(shapes.sum(axis=1))
        return (
            np.log(self.chances[forks] * (forks >= 0)).sum(axis=1)
            + lengths
            + self.normal.log_density(self._coordinates(sample))
        )

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        parents = self._topologies(count, rng)[None]
        forest, coordinates = (
            Forest(self.taxa, parents, np.ones(parents.shape)),
            np.exp(self.normal.draw(count, rng)),
        )
        shapes, rates = self._gammas(locate(self.clades, forest.parents))
        weights = np.maximum(rng.gamma(shapes) / rates, 1e-300)
        forest.lengths[:] = weights * coordinates[:, -1:] / weights.sum(axis=1, keepdims=True)
        values = np.tile(self.template, (count, 1))
        values[:, self.free] = coordinates[:, :-1]
        for members in self.simplexes:
            values[:, members[-1]] = 1.0
            values[:, members] /= values[:, members].sum(axis=1, keepdims=True)
        return Sample(forest, values)

    def _topologies(self, count: int, rng: np.random.Generator) -> NDArray:
        """Divide the clades from the root downwards, numbering each new inner node below the last."""
        table, taxa, rows = self.clades, len(self.taxa), np.arange(count)
        root, running = 2 * taxa - 3, np.append(0.0, self.chances.cumsum())
        tips = np.full(len(table.keys), -1)
        tips[table.keys.searchsorted(table.tips[1:])] = np.arange(1, taxa)
        parents, last = np.full((count, root), root), np.full(count, root)
        held = np.full((count, root + 1), table.keys.searchsorted(np.bitwise_xor.reduce(table.tips[1:])))
        for node in range(root, taxa - 1, -1):
            first, stop = table.starts[held[:, node]], table.starts[held[:, node] + 1]
            forks = np.minimum(running.searchsorted(running[first] + rng.random(count), "right"), stop) - 1
            for part in table.parts.reshape(-1, 2)[forks].T:
                last -= tips[part] < 0
                child = np.where(tips[part] < 0, last, tips[part])
                parents[rows, child], held[rows, child] = node, part
        return parents
