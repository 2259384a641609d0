"""The hidden states of a phylo-HMM in the coordinates of its reference sequence, and their trees.

Each function takes a fit, a posterior or, if every parameter is fixed, None. Intervals are equal-tailed,
over ``draws`` draws of a posterior. Positions count from 0 and ends are exclusive, as in BED.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import choose
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.forward.hidden_chain import mean_chain
from likebayes_pm.markov.segments import run_edges
from likebayes_pm.phylo.fitted import in_branch_order
from likebayes_pm.phylo.hmm.distribution import DRAWS, HiddenTrees, hidden_trees

_STEPS = 2**16 - 1  # the draws of a track are kept in 16 bits
_CHUNK_SITES = 2**16
_SAMPLED_PATHS = 400


def _state_number(found: HiddenTrees, state: Any) -> int:
    labels = [str(label) for label in found.states]
    return labels.index(choose("state", str(state), labels))


def _tails(prob: float) -> list[float]:
    tail = (1 - interval_probability(prob)) / 2
    return [tail, 1 - tail]


@route
def state_track(
    model: pm.Model,
    result: Any = None,
    state: Any = None,
    *,
    prob: float = 0.95,
    draws: int = DRAWS,
    name: str | None = None,
) -> pd.DataFrame:
    """The probability of one state of a phylo-HMM at each reference base that has data.

    Parameters
    ----------
    model
        From `phylo_hmm`.
    result, draws
        A fit, or a posterior of which ``draws`` are averaged over. Not needed if every parameter is fixed.
    state
        The state's name; by default the first.
    prob
        The level of the credible intervals.
    name
        The factory's ``name``, if the model has several alignments.

    Returns
    -------
    pandas.DataFrame
        ``chrom``, ``position``, ``probability``, and its credible ``lower`` and ``upper``.

    Examples
    --------
    The first eight columns are identical, and the rest vary:

    >>> import likebayes_pm as lb
    >>> rows = {"a": "ACGTACGTACGT", "b": "ACGTACGTCATG", "c": "ACGTACGTGTAC"}
    >>> fixed = {"branch_length": 1.0, "relative_rate": 0.05, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.phylo_hmm(rows, "(a,b,c);", "JC69", states=["conserved", "neutral"], **fixed)
    >>> lb.state_track(model, state="conserved")["probability"].round(1).tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.9, 0.0, 0.0, 0.0, 0.0]
    """
    found, tails = hidden_trees(model, name), _tails(prob)
    number, (chrom, positions) = 0 if state is None else _state_number(found, state), found.reference()
    kept, chains = np.flatnonzero((positions >= 0) & found.has_data), found.chains(result, draws)
    mean, rounded = np.zeros(len(kept)), np.empty((len(chains), len(kept)), np.uint16)
    for row, chain in zip(rounded, chains, strict=True):
        values = chain.smoothed()[kept, number]
        mean += values / len(chains)
        row[:] = np.rint(values * _STEPS)
    bounds = np.tile(mean, (2, 1))
    if len(chains) > 1:
        for start in range(0, len(kept), _CHUNK_SITES):
            chunk = slice(start, start + _CHUNK_SITES)
            bounds[:, chunk] = np.quantile(rounded[:, chunk], tails, axis=0) / _STEPS
    columns = {"position": positions[kept], "probability": mean, "lower": bounds[0], "upper": bounds[1]}
    return pd.DataFrame({"chrom": pd.Categorical.from_codes(np.zeros(len(kept), int), [chrom]), **columns})


def _nearest_changes(path: NDArray, changes: NDArray, middles: NDArray) -> NDArray:
    """The change of ``path`` that is nearest to each of ``changes``, or NaN if none is between its ``middles``."""
    own = np.concatenate([[-np.inf], run_edges(path)[1:-1], [np.inf]])
    following = np.searchsorted(own, changes)
    sides = np.array([own[following - 1], own[following]])
    distance = np.where((sides > middles[:-1]) & (sides <= middles[1:]), abs(sides - changes), np.inf)
    return np.where(distance.min(axis=0) < np.inf, np.choose(distance.argmin(axis=0), sides), np.nan)


@route
def breakpoints(
    model: pm.Model,
    result: Any = None,
    *,
    prob: float = 0.95,
    draws: int = DRAWS,
    random_seed: RandomSeed = 0,
    name: str | None = None,
) -> pd.DataFrame:
    """Where a phylo-HMM's Viterbi path changes state, and how sure that is, judged from sampled paths.

    Parameters
    ----------
    model, result, prob, draws, name
        As for `state_track`.
    random_seed
        For the sampled paths. The default makes the result repeatable.

    Returns
    -------
    pandas.DataFrame
        ``chrom``, the ``position`` of the first base after the change, the states ``before`` and ``after``, the
        ``probability`` that a path changes between the middles of the two runs, and the credible ``lower`` and
        ``upper`` position of such a path's nearest change.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> rows = {"a": "ACGTACGTACGT", "b": "ACGTACGTCATG", "c": "ACGTACGTGTAC"}
    >>> fixed = {"branch_length": 1.0, "relative_rate": 0.05, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.phylo_hmm(rows, "(a,b,c);", "JC69", states=["conserved", "neutral"], **fixed)
    >>> lb.breakpoints(model)[["position", "before", "after"]].values.tolist()
    [[8, 'conserved', 'neutral']]
    """
    found, tails, rng = hidden_trees(model, name), _tails(prob), generator(random_seed)
    chains, (chrom, positions) = found.chains(result, draws), found.reference()
    path = mean_chain(chains).viterbi()[0]
    edges = run_edges(path)
    changes, middles = edges[1:-1], (edges[:-1] + edges[1:] - 1) // 2
    nearest = []
    for chain in chains if len(changes) else ():
        for sampled in chain.sample_paths(rng, math.ceil(_SAMPLED_PATHS / len(chains))):
            nearest.append(_nearest_changes(sampled, changes, middles))
    # A change within a gap of the reference is placed at its next base.
    places = np.minimum.accumulate(np.where(positions < 0, positions.max() + 1, positions)[::-1])[::-1]
    rows = []
    for change, seen in zip(changes, np.transpose(nearest), strict=True):
        sites = seen[~np.isnan(seen)].astype(int)
        bounds = np.quantile(places[sites if len(sites) else [change]], tails, method="nearest")
        before, after = (found.states[state] for state in path[change - 1 : change + 1])
        rows.append((chrom, places[change], before, after, len(sites) / len(seen), *bounds))
    return pd.DataFrame(
        rows, columns=["chrom", "position", "before", "after", "probability", "lower", "upper"]
    )


@route
def state_trees(model: pm.Model, result: Any = None, *, name: str | None = None) -> dict[Any, Tree]:
    """The tree of each state of a phylo-HMM.

    Parameters
    ----------
    model, result, name
        As for `state_track`.

    Returns
    -------
    dict of Tree
        By state. The lengths are those of `fitted_tree` times the state's rate.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> rows = {"a": "ACGTACGTACGT", "b": "ACGTACGTCATG", "c": "ACGTACGTGTAC"}
    >>> fixed = {"branch_length": 1.0, "relative_rate": 0.05, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.phylo_hmm(rows, "(a,b,c);", "JC69", states=["conserved", "neutral"], **fixed)
    >>> lb.state_trees(model)["conserved"].newick()
    '(a:0.05,b:0.05,c:0.05);'
    """
    found = hidden_trees(model, name)
    process = found.process
    lengths, rates, weights = found.at(result, [process.lengths, process.rates, process.weights])
    scaled = (lengths * (rates * weights).sum(axis=-1, keepdims=True)).mean(axis=0)
    trees = {}
    for state, label in enumerate(found.states):
        parents, branches = found.trees.tree(state)
        own = np.append(scaled[state % len(scaled)], 0.0)[branches]
        tree = Tree.from_parents(dict(enumerate(found.alignment.taxa)), [*parents, -1], [*own, 0.0])
        trees[label] = in_branch_order(tree, found.labels("branch"))
    return trees
