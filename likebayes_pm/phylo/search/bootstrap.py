"""Felsenstein's (1985) bootstrap: a fresh search for each resampling of the sites."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.topology.encoding import clade_bits
from likebayes_pm.phylo.topology.packed_model import PackedModel

_REPLICATES_PER_TASK = 10
_MIN_CHANGES = 0.01  # expected on a branch over all sites, for it to count as support


def bootstrap_support(
    packed: PackedModel, values: NDArray, tree: Tree, replicates: int, seed: int, cores: int | None
) -> list[float]:
    """For each internal branch of ``tree``, the share of replicates whose best tree has its split."""
    seeds = np.random.SeedSequence(seed).spawn(replicates)
    tasks = [seeds[i : i + _REPLICATES_PER_TASK] for i in range(0, replicates, _REPLICATES_PER_TASK)]
    count = partial(_count_clades, replace(packed, variables={}), values)  # the graph need not be pickled
    clades = sum(parallel_map(count, tasks, cores), Counter())
    return [clades[bits] / replicates for bits in clade_bits(tree.parents)[len(tree.taxa) :]]


def _count_clades(packed: PackedModel, values: NDArray, seeds: list[np.random.SeedSequence]) -> Counter[int]:
    """How often each clade has a branch of some length, in one replicate for each seed."""
    search, counts = Search(packed, np.random.default_rng(0)), packed.patterns.counts
    search.set_values(values)
    sites, patience = counts.sum(), len(packed.alignment.taxa) // 6
    clades: Counter[int] = Counter()
    for seed in seeds:
        search.rng = np.random.default_rng(seed)
        search.workspace.set_counts(search.rng.multinomial(int(sites), counts / sites))
        best = search.improve(search.climb(*search.parsimony_start()), patience)
        clades.update(compress(clade_bits(best.parents), best.lengths * sites > _MIN_CHANGES))
    return clades
