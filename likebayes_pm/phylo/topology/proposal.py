"""A distribution over trees and parameters that resembles a sample of them, and has a known density.

The topology follows conditional clade frequencies (Larget 2013). The logs of the parameters and of the tree
length are normal, and the branches' shares of that length are Dirichlet given weights for their splits.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from likebayes_pm.inference.proposals import Normal
from likebayes_pm.phylo.search.encoding import clade_bits
from likebayes_pm.phylo.topology.forest import Forest


class Sample(NamedTuple):
    forest: Forest
    values: NDArray


def _forks(parents: NDArray) -> list[tuple[int, int]]:
    """Each clade away from the first tip, and the part of it that has the lower bits."""
    bits = clade_bits(parents)
    bits.append((1 << (len(parents) + 3) // 2) - 2)
    parts: dict[int, int] = {}
    for node, parent in enumerate(parents.tolist()[1:], start=1):
        parts[bits[parent]] = min(parts.get(bits[parent], bits[node]), bits[node])
    return list(parts.items())


class TreeProposal:
    def __init__(self, sample: Sample, table: NDArray) -> None:
        """``table`` is ``Prior.values``."""
        forest, self.template = sample.forest, sample.values[0]
        self.taxa = forest.taxa
        counts: dict[int, Counter[int]] = defaultdict(Counter)
        for parents, count in zip(forest.topologies, np.bincount(forest.which).tolist(), strict=True):
            for clade, part in _forks(parents):
                counts[clade][part] += count
        self.forks = {
            clade: {part: n / own.total() for part, n in own.items()} for clade, own in counts.items()
        }
        # Each share is nearly Gamma; a rare split leans on the shape and mean of a short branch.
        shares, splits = (
            (forest.lengths / forest.lengths.sum(axis=1, keepdims=True)).ravel(),
            forest.splits.ravel(),
        )
        seen, typical = np.bincount(splits), np.quantile(shares, 0.25)
        mean = (np.bincount(splits, shares) + typical / 2) / (seen + 0.5)
        variance = (np.bincount(splits, (shares - mean[splits]) ** 2) + 3 * mean**2) / (seen + 2)
        self.gammas = dict(
            zip(forest.bits, zip(mean**2 / variance, mean / variance, strict=True), strict=True)
        )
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

    def _gammas(self, forest: Forest) -> tuple[NDArray, NDArray]:
        shapes, rates = np.array([self.gammas.get(bits, (1.0, 1.0)) for bits in forest.bits]).T
        return shapes[forest.splits], rates[forest.splits]

    def log_density(self, sample: Sample) -> NDArray:
        """The density of the topology, the lengths and the logs of the values."""
        forest = sample.forest
        chances = [
            [self.forks.get(c, {}).get(part, 0.0) for c, part in _forks(form)] for form in forest.topologies
        ]
        shapes, rates = self._gammas(forest)
        # Independent gammas divided by their sum: the scaled Dirichlet distribution.
        weighted = rates * forest.lengths
        shares = shapes * np.log(weighted / weighted.sum(axis=1, keepdims=True)) - gammaln(shapes)
        lengths = (shares - np.log(forest.lengths)).sum(axis=1) + gammaln(shapes.sum(axis=1))
        return (
            np.log(chances).sum(axis=1)[forest.which]
            + lengths
            + self.normal.log_density(self._coordinates(sample))
        )

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        parents = np.array([self._topology(rng) for _ in range(count)])[None]
        forest, coordinates = (
            Forest(self.taxa, parents, np.ones(parents.shape)),
            np.exp(self.normal.draw(count, rng)),
        )
        shapes, rates = self._gammas(forest)
        weights = np.maximum(rng.gamma(shapes) / rates, 1e-300)
        forest.lengths[:] = weights * coordinates[:, -1:] / weights.sum(axis=1, keepdims=True)
        values = np.tile(self.template, (count, 1))
        values[:, self.free] = coordinates[:, :-1]
        for members in self.simplexes:
            values[:, members[-1]] = 1.0
            values[:, members] /= values[:, members].sum(axis=1, keepdims=True)
        return Sample(forest, values)

    def _topology(self, rng: np.random.Generator) -> list[int]:
        taxa = len(self.taxa)
        inner = 2 * taxa - 3
        parents, waiting = [inner] * inner, [((1 << taxa) - 2, inner)]
        for mark in rng.random(taxa - 2).tolist():
            clade, node = waiting.pop()
            for part, chance in self.forks[clade].items():  # noqa: B007
                if (mark := mark - chance) < 0:
                    break
            for child in (part, clade ^ part):
                if child & (child - 1):
                    inner -= 1
                    parents[inner] = node
                    waiting.append((child, inner))
                else:
                    parents[child.bit_length() - 1] = node
        return parents
