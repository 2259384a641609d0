"""The proposal of bridge sampling: a distribution of trees and parameters that resembles a sample of them.

The topology follows conditional clade frequencies (Larget 2013). The unconstrained parameters and the log
tree length are normal, and the branches' shares of that length are scaled Dirichlet.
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
from likebayes_pm.phylo.mcmc.tree_sample import TreeSample


class Draws(NamedTuple):
    """Draws of trees, and a row of the ``values`` of a `TreePosterior` for each."""

    trees: TreeSample
    values: NDArray


class TreeProposal:
    def __init__(self, draws: Draws, continuous: NDArray) -> None:
        """``continuous`` marks the values that vary. The others stay as in the first draw."""
        trees, self.template, self.continuous = draws.trees, draws.values[0], continuous
        self.taxa = trees.taxa
        self.clades = learn_clades(trees.parents, trees.lengths / trees.lengths.sum(axis=1, keepdims=True))
        self.chances = option_chances(self.clades)
        self.normal = Normal.from_moments(self._coordinates(draws))

    def _coordinates(self, draws: Draws) -> NDArray:
        return np.column_stack([draws.values[:, self.continuous], np.log(draws.trees.lengths.sum(axis=1))])

    def _gammas(self, at: Located) -> tuple[NDArray, NDArray]:
        shapes = self.clades.shapes[at.clades]
        return shapes, shapes / mean_lengths(self.clades, at)

    def log_density(self, draws: Draws) -> NDArray:
        """The density of the topology, the lengths and the values."""
        trees = draws.trees
        at = locate(self.clades, trees.parents)
        subsplits = at.subsplits[:, [0, *range(len(self.taxa), at.subsplits.shape[1])]]
        shapes, rates = self._gammas(at)
        # Independent gammas divided by their sum: the scaled Dirichlet distribution.
        weighted = rates * trees.lengths
        shares = shapes * np.log(weighted / weighted.sum(axis=1, keepdims=True)) - gammaln(shapes)
        lengths = (shares - np.log(trees.lengths)).sum(axis=1) + gammaln(shapes.sum(axis=1))
        topology = np.log(np.where(subsplits >= 0, self.chances[subsplits], 0.0)).sum(axis=1)
        return topology + lengths + self.normal.log_density(self._coordinates(draws))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        parents = self._topologies(count, rng)[None]
        trees = TreeSample(self.taxa, parents, np.ones(parents.shape))
        coordinates = self.normal.draw(count, rng)
        shapes, rates = self._gammas(locate(self.clades, trees.parents))
        weights = np.maximum(rng.gamma(shapes) / rates, 1e-300)
        trees.lengths[:] = weights * np.exp(coordinates[:, -1:]) / weights.sum(axis=1, keepdims=True)
        values = np.tile(self.template, (count, 1))
        values[:, self.continuous] = coordinates[:, :-1]
        return Draws(trees, values)

    def _topologies(self, count: int, rng: np.random.Generator) -> NDArray:
        """Divide the clades from the root downwards, numbering each new internal node below the last."""
        table, taxa, rows = self.clades, len(self.taxa), np.arange(count)
        root, cumulative = 2 * taxa - 3, np.append(0.0, self.chances.cumsum())
        tips = np.full(len(table.keys), -1)
        tips[table.keys.searchsorted(table.tips[1:])] = np.arange(1, taxa)
        parents, last = np.full((count, root), root), np.full(count, root)
        held = np.full((count, root + 1), table.keys.searchsorted(np.bitwise_xor.reduce(table.tips[1:])))
        for node in range(root, taxa - 1, -1):
            first, stop = table.starts[held[:, node]], table.starts[held[:, node] + 1]
            subsplits = (
                np.minimum(cumulative.searchsorted(cumulative[first] + rng.random(count), "right"), stop) - 1
            )
            for part in table.parts.reshape(-1, 2)[subsplits].T:
                last -= tips[part] < 0
                child = np.where(tips[part] < 0, last, tips[part])
                parents[rows, child], held[rows, child] = node, part
        return parents
