"""What a fitted tree or a sample of trees says about each site: its likelihood, rate and ancestral states."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import softmax

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, ModelError, ReliabilityWarning, listing, warn
from likebayes_pm.core.likelihoods import likelihoods, pick_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.distribution import KnownTree, known_tree
from likebayes_pm.phylo.mcmc.summaries import consensus_tree
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.pruning.felsenstein import pruning_kernel
from likebayes_pm.phylo.pruning.ops import PatternTerms, schedule_for
from likebayes_pm.phylo.pruning.schedule import PATTERNS, site_patterns
from likebayes_pm.phylo.pruning.traversal import joins_of
from likebayes_pm.phylo.topology.distribution import UnknownTree
from likebayes_pm.phylo.topology.encoding import canonical

_MAX_PROBABILITIES = 2**28
_MIN_CLADE_DRAWS = 20

type OnTree = KnownTree | UnknownTree


class _Topology(NamedTuple):
    """The draws that share one topology."""

    parents: NDArray
    processes: list[Process]


def _on_tree(model: pm.Model, result: Any, name: str | None) -> OnTree:
    if not (isinstance(model, pm.Model) and likelihoods(model, UnknownTree)):
        return known_tree(model, name)
    if (
        hasattr(result, "tree") and result.model is not None
    ):  # a search's fit, whose model is on the best tree
        return known_tree(result.model, name)
    found: list[OnTree] = [*likelihoods(model, KnownTree), *likelihoods(model, UnknownTree)]
    return pick_likelihood(found, name, "alignment")


def _topologies(found: OnTree, result: Any, draws: int) -> list[_Topology]:
    draws = whole_number(draws, "draws")
    if isinstance(found, KnownTree):
        return [_Topology(found.tree.parents, found.processes(result, draws))]
    drawn = []
    for *arrays, topology in found.by_draw(result, [*found.process, found.parameters.topology], draws):
        process, (parents, branches) = Process(*arrays), canonical(topology)
        drawn.append((parents.tolist(), process._replace(lengths=process.lengths[:, branches])))
    drawn.sort(key=lambda draw: draw[0])
    return [
        _Topology(np.array(parents), [process for _, process in same])
        for parents, same in groupby(drawn, key=lambda draw: draw[0])
    ]


@route
def site_log_likelihoods(
    model: pm.Model, result: Any = None, *, draws: int = 200, name: str | None = None
) -> xr.DataArray:
    """The log-likelihood of each site of an alignment.

    Parameters
    ----------
    model
        A model of an alignment, such as a `phylogeny`.
    result, draws
        A fit, or a posterior of which ``draws`` are averaged over. Not needed if every parameter is fixed.
    name
        The factory's ``name``, if the model has several alignments.

    Returns
    -------
    xarray.DataArray
        By site.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.phylogeny({"a": "AAC", "b": "AAG", "c": "ACT"}, "(a,b,c);", "JC69", branch_length=0.1)
    >>> print(lb.site_log_likelihoods(model).values.round(2))
    [-1.68 -5.01 -7.31]
    """
    found = _on_tree(model, result, name)
    [terms] = found.at(result, [pm.logp(found.rv, found.observed)], whole_number(draws, "draws"))
    return xr.DataArray(terms.mean(axis=0), {"site": found.site_labels()}, name="log_likelihood")


@route
def site_rates(
    model: pm.Model, result: Any = None, *, prob: float = 0.95, draws: int = 200, name: str | None = None
) -> pd.DataFrame:
    """How fast does each site evolve? Its relative rate, given its column.

    The uncertainty is over the rate categories and, for a posterior, over its draws as well, each on its own
    tree if that is unknown.

    Parameters
    ----------
    model, result, draws, name
        As for `site_log_likelihoods`.
    prob
        The level of the intervals.

    Returns
    -------
    pandas.DataFrame
        By site: the ``mean``, and the equal-tailed ``lower`` and ``upper``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> columns = {"a": "AAC", "b": "AAG", "c": "ACT"}
    >>> model = lb.phylogeny(columns, "(a,b,c);", "JC69+G4", branch_length=0.1, gamma_shape=0.5)
    >>> lb.site_rates(model)["mean"].round(1).tolist()
    [0.7, 2.0, 2.6]
    """
    found, tail = _on_tree(model, result, name), (1 - interval_probability(prob)) / 2
    topologies, prune = _topologies(found, result, draws), PatternTerms(found.meanings.shape[1] <= 4)
    rates, shares, patterns = [], [], None
    for parents, processes in topologies:
        joins = found.joins() if isinstance(found, KnownTree) else joins_of(parents)[0]
        schedule = schedule_for(found.value, found.parts, found.meanings, joins)
        if patterns is None:  # another tree's schedule may number the patterns otherwise
            _, examples, patterns = np.unique(site_patterns(schedule), return_index=True, return_inverse=True)
        own_patterns, parts = site_patterns(schedule)[examples], found.parts[examples]
        for matrices, roots, lengths, category_rates, weights in processes:
            categories = zip(category_rates.T[..., None], weights.T[..., None], strict=True)
            terms = np.array([prune.run(schedule, matrices, roots, lengths, *one)[0] for one in categories])
            terms = terms[:, own_patterns]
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
    r"""The probability of each character at each internal node and site, given the whole column.

    Rate categories are summed out, and so are the parameters, over ``draws`` draws, if ``result`` is a
    posterior. On an unknown tree a node is the ancestor of a clade C, and is averaged over the draws that have C:

    .. math:: P(x_C \mid D, C) \approx \frac{1}{|S_C|} \sum_{s \in S_C} P(x_C \mid D, \tau_s, \theta_s)

    Parameters
    ----------
    nodes
        A mapping from names to the taxa of clades. On a known tree it may also list nodes by the names that
        ``tree.mrca(...)`` gives on the tree that the model was given, and the default is all. On an unknown tree
        it may be a tree, such as the rooted consensus, whose clades are then used and whose ``mrca`` names
        them; the default is `consensus_tree`.
    model, result, draws, name
        As in `site_log_likelihoods`.

    Returns
    -------
    DataArray
        Node by site by character. On an unknown tree the coordinate ``clade_probability`` is the share of the
        draws that have each node; multiply by it for the probability of both the node and the character.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.phylogeny({"a": "AAC", "b": "AGC", "c": "AGT"}, "(a,b,c);", "JC69", branch_length=0.1)
    >>> lb.ancestral_states(model).idxmax("character").values.tolist()
    [['A', 'G', 'C']]
    """
    found = _on_tree(model, result, name)
    (sites, taxa), states = found.value.shape, found.meanings.shape[1]
    if isinstance(found, KnownTree):
        wanted, numbers = _known_nodes(found, nodes)
    else:
        clades = _clades(found, consensus_tree(result, name=found.tree_name) if nodes is None else nodes)
        wanted = list(clades)
    if len(wanted) * sites * states > _MAX_PROBABILITIES:
        raise InputError(f"{len(wanted):,} nodes by {sites:,} sites is over 2 GB. Pick fewer with nodes=.")
    out, counts = np.zeros((len(wanted), sites, states)), np.zeros(len(wanted), int)
    topologies = _topologies(found, result, draws)
    for topology in topologies:
        if isinstance(found, UnknownTree):
            ancestors = _ancestors(topology.parents, taxa)
            numbers = np.array([ancestors.get(bits, -1) for bits in clades.values()], int)
        if len(present := np.flatnonzero(numbers >= 0)):
            _add_states(found, topology, numbers[present], out, present)
            counts[present] += len(topology.processes)
    total = sum(len(topology.processes) for topology in topologies)
    _check_counts(wanted, counts, total)
    out /= counts[:, None, None]
    coords = {"node": wanted, "site": found.site_labels(), "character": list(found.alignment.states)}
    array = xr.DataArray(out, coords, name="probability")
    return (
        array
        if isinstance(found, KnownTree)
        else array.assign_coords(clade_probability=("node", counts / total))
    )


def _known_nodes(found: KnownTree, nodes: Any) -> tuple[list[str], NDArray]:
    """The names and the numbers of the nodes that are asked for."""
    taxa, names = len(found.tree.taxa), found.tree.node_names()
    if taxa == 2 and len(found.labels("branch")) == 1:
        raise InputError(
            "A reversible model cannot place the ancestor of two sequences. Add an outgroup, or clock=True."
        )
    if isinstance(nodes, Mapping):
        clades, ancestors = _clades(found, nodes), _ancestors(found.tree.parents, taxa)
        if absent := [name for name, bits in clades.items() if bits not in ancestors]:
            raise InputError(
                f"No branch of the tree sets the taxa of {listing(absent)} apart. List a whole clade."
            )
        return list(clades), np.array([ancestors[bits] for bits in clades.values()], int)
    names[taxa:] = found.model.coords.get(found.named("ancestor"), names[taxa:])
    wanted = names[taxa:] if nodes is None else [nodes] if isinstance(nodes, str) else list(nodes)
    number = {label: node for node, label in enumerate(names) if node >= taxa}
    if unknown := [node for node in wanted if node not in number]:
        raise InputError(
            f"The tree has no internal node {listing(unknown)}. Choose among {listing(number)}. "
            "A two-way root is a node only under a clock or a non-reversible matrix."
        )
    return wanted, np.array([number[node] for node in wanted], int)


def _clades(found: OnTree, nodes: Any) -> dict[str, int]:
    """The taxa of each named clade, as bits."""
    bit_of = {taxon: 1 << tip for tip, taxon in enumerate(found.alignment.taxa)}
    if isinstance(nodes, list | tuple | set) or (isinstance(nodes, str) and nodes.startswith("mrca(")):
        raise InputError(
            "An unknown tree has no fixed nodes to name. Give clades, as in nodes={'apes': ['Pan', 'Gorilla']}, "
            "or a tree."
        )
    if not isinstance(nodes, Mapping):
        tree = as_tree(nodes)
        *below, everyone = tree.clades()
        # A root with three branches is the ancestor of any two; one with two is no node of an unrooted tree.
        outermost = min((below[child] for child in tree.children()[-1]), key=len)
        members = below if tree.is_rooted else [*below, everyone - outermost]
        nodes = dict(list(zip(tree.node_names(), members, strict=False))[len(tree.taxa) :])
    clades = {}
    for name, taxa in nodes.items():
        names = {taxa} if isinstance(taxa, str) else set(taxa)
        if unknown := sorted(names - bit_of.keys()):
            raise InputError(
                f"The clade {name!r} has {listing(unknown)}, but the taxa are {listing(bit_of)}."
            )
        if len(names) < 2:
            raise InputError(f"The clade {name!r} has only {listing(names)}. Give two taxa or more.")
        clades[str(name)] = sum(bit_of[taxon] for taxon in names)
    return clades


def _ancestors(parents: NDArray, taxa: int) -> dict[int, int]:
    """For the taxa on either side of each branch, as bits, the node at that end of the branch."""
    below = [1 << tip for tip in range(taxa)] + [0] * (len(parents) + 1 - taxa)
    for node, parent in enumerate(parents.tolist()):
        below[parent] |= below[node]
    above = {below[-1] ^ below[node]: parent for node, parent in enumerate(parents.tolist())}
    found = above | {bits: node for node, bits in enumerate(below)}
    if (parents == len(parents)).sum() > 2:  # an unrooted tree has no ancestor of all
        del found[below[-1]]
    return found


def _check_counts(clades: list[str], counts: NDArray, total: int) -> None:
    if never := [name for name, count in zip(clades, counts, strict=True) if not count]:
        raise InputError(
            f"None of {total:,} sampled trees sets the taxa of {listing(never)} apart from the rest. Choose clades "
            "from split_probabilities, leaving out at least an outgroup, or raise draws."
        )
    if rare := [
        name for name, count in zip(clades, counts, strict=True) if count < min(_MIN_CLADE_DRAWS, total / 2)
    ]:
        message = f"Fewer than {_MIN_CLADE_DRAWS} of the trees used have {listing(rare)}. Raise draws."
        warn(message, ReliabilityWarning)


def _add_states(found: OnTree, topology: _Topology, nodes: NDArray, out: NDArray, into: NDArray) -> None:
    """Add to these rows of ``out`` the probabilities at ``nodes``, summed over the topology's draws."""
    (sites, taxa), states = found.value.shape, found.meanings.shape[1]
    # A tip without data, joined above the root, makes the root a join like any other.
    joins, rows = joins_of(topology.parents)
    joins[:, :2] += joins[:, :2] >= taxa
    joins = np.vstack([joins[:taxa], [-1, -1, -1], joins[taxa:], [len(joins), taxa, -1]])
    meanings = np.vstack([found.meanings, np.ones(states, np.uint8)])
    codes = np.column_stack([found.value, np.full(sites, len(meanings) - 1, np.uint8)])
    step = max(1, 2**23 // (taxa * states))
    for start in range(0, sites, step):
        block = slice(start, start + step)
        schedule = schedule_for(codes[block], found.parts[block], meanings, joins, share=False)
        summed, ones = np.zeros((taxa - 1, schedule[PATTERNS], states)), np.ones(schedule[PATTERNS])
        patterns = site_patterns(schedule)
        for process in topology.processes:
            arrays = (np.require(array, float, ("C", "W")) for array in process)
            terms = pruning_kernel(states <= 4)(schedule, *arrays, ones, summed)[0]
            _refuse_impossible(found, terms[patterns], start)
        out[into, block] += summed[rows[nodes] - taxa][:, patterns]


def _refuse_impossible(found: OnTree, terms: np.ndarray, start: int = 0) -> None:
    if len(bad := np.flatnonzero(terms == -np.inf)):
        raise ModelError(
            f"Site {found.site_labels()[start + bad[0]]} has probability zero at these values. "
            "Free the branch lengths or rates that forbid it."
        )
