"""Felsenstein's (1985) bootstrap: a fresh search for each resampling of the sites."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.phylo.search.constraint import Constraint
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.topology.encoding import clade_bits
from likebayes_pm.phylo.topology.parts import Part
from likebayes_pm.phylo.topology.tree_model import TreeModel

_REPLICATES_PER_TASK = 10
_MIN_CHANGES = 0.01  # expected on a branch over all sites, for it to count as support


def partitions_of(model: TreeModel) -> dict[tuple[int, str], list[Part]]:
    """The parts of each partition, by the number of its alignment and its name. Only Mk makes several."""
    partitions: dict[tuple[int, str], list[Part]] = {}
    for part in model.parts:
        partitions.setdefault((part.likelihood, part.name), []).append(part)
    return partitions


def resampled_counts(model: TreeModel, rng: np.random.Generator, replicates: int) -> list[NDArray]:
    """For each part, counts as replicate by pattern. Sites are resampled within their partitions."""
    drawn: dict[int, NDArray] = {}
    for parts in partitions_of(model).values():
        bounds = np.cumsum([0, *(len(part.patterns.counts) for part in parts)])
        patterns = np.concatenate(
            [part.site_patterns + first for part, first in zip(parts, bounds, strict=False)]
        )
        counts = np.empty((replicates, bounds[-1]), np.float32)
        for row in counts:
            row[:] = np.bincount(
                patterns[rng.integers(len(patterns), size=len(patterns))], minlength=len(row)
            )
        drawn |= dict(zip(map(id, parts), np.split(counts, bounds[1:-1], axis=1), strict=True))
    return [drawn[id(part)] for part in model.parts]


def supported_clades(model: TreeModel, parents: NDArray, lengths: NDArray) -> Iterator[int]:
    """The `clade_bits` of a replicate's tree. A branch of no length supports nothing."""
    tips = len(model.taxa)
    return compress(clade_bits(parents)[tips:], (lengths[tips:] * model.n_sites > _MIN_CHANGES).tolist())


def bootstrap_clades(search: Search, replicates: int, seed: int, cores: int | None) -> Counter[int]:
    """How many replicates' best trees have each clade, under the parameters and the constraint of ``search``."""
    seeds = np.random.SeedSequence(seed).spawn(replicates)
    tasks = [seeds[i : i + _REPLICATES_PER_TASK] for i in range(0, replicates, _REPLICATES_PER_TASK)]
    count = partial(_count_clades, search.model, search.constraint, search.values)
    return sum(parallel_map(count, tasks, cores), Counter())


def _count_clades(
    model: TreeModel, constraint: Constraint | None, values: NDArray, seeds: list[np.random.SeedSequence]
) -> Counter[int]:
    search = Search(model, np.random.default_rng(0), constraint, values)
    clades: Counter[int] = Counter()
    for seed in seeds:
        search.rng = np.random.default_rng(seed)
        search.set_counts([counts for [counts] in resampled_counts(model, search.rng, 1)])
        best = search.improve(search.climb(*search.parsimony_start()), len(model.taxa) // 6)
        clades.update(supported_clades(model, best.parents, best.lengths))
    return clades
