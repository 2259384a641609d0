"""What a fitted tree says about each site: its likelihood, its rate and its ancestral states."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import softmax

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.options import route
from likebayes_pm.phylo.distribution import KnownTree, known_tree
from likebayes_pm.phylo.pruning.felsenstein import pruning_kernel
from likebayes_pm.phylo.pruning.ops import PatternTerms, schedule_for
from likebayes_pm.phylo.pruning.schedule import PATTERNS, site_patterns
from likebayes_pm.phylo.pruning.traversal import joins_of

_MAX_PROBABILITIES = 2**28


@route
def site_log_likelihoods(
    model: pm.Model, result: Any = None, *, draws: int = 200, name: str | None = None
) -> xr.DataArray:
    """The log-likelihood of each site at a fit, or its mean over ``draws`` draws of a posterior.

    ``result`` may be left out if every parameter is fixed, and ``name`` picks one of several alignments.
    """
    found = known_tree(model, name)
    [terms] = found.at(result, [pm.logp(found.rv, found.observed)], whole_number(draws, "draws"))
    return xr.DataArray(terms.mean(axis=0), {"site": found.site_labels()}, name="log_likelihood")


@route
def site_rates(
    model: pm.Model, result: Any = None, *, prob: float = 0.95, draws: int = 200, name: str | None = None
) -> pd.DataFrame:
    """Each site's relative rate given its column: the ``mean``, and equal-tailed ``lower`` and ``upper``.

    These are over the rate categories and, for a posterior, over ``draws`` of its draws as well. The other
    arguments are those of `site_log_likelihoods`.
    """
    found, tail = known_tree(model, name), (1 - interval_probability(prob)) / 2
    schedule = schedule_for(found.value, found.parts, found.meanings, found.joins())
    patterns, prune = site_patterns(schedule), PatternTerms(found.meanings.shape[1] <= 4)
    parts = np.empty(schedule[PATTERNS], int)
    parts[patterns] = found.parts
    rates, shares = [], []
    for matrices, roots, lengths, category_rates, weights in found.processes(
        result, whole_number(draws, "draws")
    ):
        categories = zip(category_rates.T[..., None], weights.T[..., None], strict=True)
        terms = np.array([prune.run(schedule, matrices, roots, lengths, *one)[0] for one in categories])
        blank = (terms == 0).all(axis=0)  # a column of missing data, whose terms leave out the weights
        with np.errstate(divide="ignore"):
            terms[:, blank] = np.log(weights[parts[blank] % len(weights)].T)
        _refuse_impossible(found, terms.max(axis=0)[patterns])
        shares.append(softmax(terms, axis=0))
        rates.append(category_rates.T)
    share, values = np.concatenate(shares) / len(shares), np.concatenate(rates)
    table = np.empty((len(parts), 3))
    for part in np.unique(parts):
        rate, own = values[:, part % values.shape[1]], share[:, parts == part]
        order = np.argsort(rate)
        below = own[order].cumsum(axis=0)
        bounds = [rate[order][(below[:-1] < level).sum(axis=0)] for level in (tail, 1 - tail)]
        table[parts == part] = np.column_stack([rate @ own, *bounds])
    return pd.DataFrame(
        table[patterns], pd.Index(found.site_labels(), name="site"), ["mean", "lower", "upper"]
    )


@route
def ancestral_states(
    model: pm.Model, result: Any = None, *, nodes: Any = None, draws: int = 200, name: str | None = None
) -> xr.DataArray:
    """The probability of each character at each internal node and site, given the whole column.

    Rate categories are summed out, and so are the parameters, over ``draws`` draws, if ``result`` is a
    posterior. ``nodes`` lists the nodes to keep, by the names that ``tree.mrca(...)`` gives on the
    tree that the model was given. The other arguments are those of `site_log_likelihoods`.
    """
    found = known_tree(model, name)
    (sites, taxa), states = found.value.shape, found.meanings.shape[1]
    if taxa == 2 and len(found.labels("branch")) == 1:
        raise InputError(
            "A reversible model cannot place the ancestor of two sequences. Add an outgroup, or clock=True."
        )
    names = found.tree.node_names()
    names[taxa:] = model.coords.get(found.named("ancestor"), names[taxa:])
    wanted = names[taxa:] if nodes is None else [nodes] if isinstance(nodes, str) else list(nodes)
    number = {label: node for node, label in enumerate(names) if node >= taxa}
    if unknown := [node for node in wanted if node not in number]:
        raise InputError(
            f"The tree has no internal node {listing(unknown)}. Choose among {listing(number)}. "
            "A two-way root is a node only under a clock or a non-reversible matrix."
        )
    if len(wanted) * sites * states > _MAX_PROBABILITIES:
        raise InputError(f"{len(wanted):,} nodes by {sites:,} sites is over 2 GB. Pick fewer with nodes=.")
    # A tip without data, joined above the root, makes the root a join like any other.
    joins, rows = joins_of(found.tree.parents)
    joins[:, :2] += joins[:, :2] >= taxa
    joins = np.vstack([joins[:taxa], [-1, -1, -1], joins[taxa:], [len(joins), taxa, -1]])
    meanings = np.vstack([found.meanings, np.ones(states, np.uint8)])
    codes = np.column_stack([found.value, np.full(sites, len(meanings) - 1, np.uint8)])
    chosen = rows[[number[node] for node in wanted]] - taxa
    processes = found.processes(result, whole_number(draws, "draws"))
    out, step = np.empty((len(wanted), sites, states)), max(1, 2**23 // (taxa * states))
    for start in range(0, sites, step):
        block = slice(start, start + step)
        schedule = schedule_for(codes[block], found.parts[block], meanings, joins, share=False)
        summed, ones = np.zeros((taxa - 1, schedule[PATTERNS], states)), np.ones(schedule[PATTERNS])
        patterns = site_patterns(schedule)
        for process in processes:
            arrays = (np.require(array, float, ("C", "W")) for array in process)
            terms = pruning_kernel(states <= 4)(schedule, *arrays, ones, summed)[0]
            _refuse_impossible(found, terms[patterns], start)
        out[:, block] = summed[chosen][:, patterns] / len(processes)
    coords = {"node": wanted, "site": found.site_labels(), "character": list(found.alignment.states)}
    return xr.DataArray(out, coords, name="probability")


def _refuse_impossible(found: KnownTree, terms: np.ndarray, start: int = 0) -> None:
    if len(bad := np.flatnonzero(terms == -np.inf)):
        raise ModelError(
            f"Site {found.site_labels()[start + bad[0]]} has probability zero at these values. "
            "Free the branch lengths or rates that forbid it."
        )
