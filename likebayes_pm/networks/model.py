"""A Bayesian network with a known graph and unknown parameters: its factory, and queries of its results."""

import itertools
import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.special import logsumexp, softmax

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free, parameter, refuse_unused
from likebayes_pm.core.factory.priors import RootInverseGamma
from likebayes_pm.core.factory.scales import Spread, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, REAL, SIMPLEX
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.networks.columns import (
    Kind,
    column_states,
    encode,
    kind_of,
    measurements,
    node_table,
    refuse_constant,
    row_labels,
)
from likebayes_pm.networks.discrete.distribution import NetworkRows, check_missing_cells
from likebayes_pm.networks.discrete.network import Evidence, Network, interventions
from likebayes_pm.networks.discrete.probability_tables import table_values
from likebayes_pm.networks.gaussian.distribution import GaussianNetworkRows
from likebayes_pm.networks.gaussian.network import GaussianNetwork, by_edge, edge_array, edge_label
from likebayes_pm.networks.graphs import (
    Graph,
    Parents,
    as_parents,
    edges_of,
    known_nodes,
    names,
    network_graph,
)
from likebayes_pm.networks.junction_tree.layout import Layout, impossible_evidence
from likebayes_pm.networks.likelihood import RowLikelihood
from likebayes_pm.networks.states import States, by_node, state_dimension, state_labels, table_name
from likebayes_pm.networks.structure.scores import checked_prior_sample_size


@route
def bayesian_network(
    table: Any,
    graph: Graph,
    *,
    hidden: Any = None,
    states: Mapping[str, Any] | None = None,
    kind: Kind = "auto",
    prior_sample_size: float | None = None,
    tables: Mapping[str, Parameter] | None = None,
    intercept: Parameter = None,
    weight: Parameter = None,
    sd: Parameter = None,
    loading: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""Independent rows in which each column depends on its parents in a graph.

    .. math:: P(x) = \prod_i P(x_i \mid x_{\mathrm{pa}(i)})

    Columns of labels give a discrete network, with a variable ``A_probs`` for the table of each node A.
    Columns of measurements give a linear Gaussian one. Missing cells and hidden nodes are summed out exactly.
    Without them, the default priors have an exact posterior and evidence.

    Parameters
    ----------
    table
        A file or DataFrame with one column a node. A column that the graph lacks is a node without edges.
    graph
        In any form that `network_graph` reads, such as ``"A -> B -> C"`` or the result of `learn_network`.
    hidden
        The nodes that have no column: ``{node: number or labels of its states}``, or just their names (two
        states each). A hidden Gaussian node has sd 1, and mean 0 when its parents are at their means.
    states
        ``{node: labels}``, to set the order of states or add some that the table does not show. If ``graph``
        is a `Network`, its states are the default.
    kind
        ``"discrete"`` or ``"gaussian"``, where the columns leave a doubt.
    prior_sample_size
        For a discrete network, replaces the uniform prior on each row of a table (whose evidence is the K2
        score) by the BDeu prior of this weight. For a Gaussian one it is the weight of the prior, by default
        1, whose evidence is the ``"bge_scaled"`` score.
    tables
        ``{node: table}``: fixed, in any form that `discrete_network` takes; a prior; or a model variable.
    intercept, weight, sd
        The Gaussian parameters, by node and by edge. An edge is (parent, child) or ``"parent -> child"``.
    loading
        For each hidden Gaussian node, the weight of its first edge, which is positive to settle its sign.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model
        The enclosing model, or a new one. Its observed variable is ``rows``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.bayesian_network({"drug": list("nnnnyyyy"), "cured": list("nnnyyyyn")}, "drug -> cured")
    >>> lb.fit_ml(model).estimates["cured_probs"].sel(drug="y").values.round(2).tolist()
    [0.25, 0.75]
    """
    frame, edges = node_table(table), as_parents(graph)
    unseen = by_node(hidden, "hidden") if isinstance(hidden, Mapping) else dict.fromkeys(names(hidden))
    known_nodes(unseen, edges, "hidden")
    if both := [node for node in unseen if node in frame]:
        raise InputError(f"{listing(both)} is in hidden= but has a column. Drop the column to hide it.")
    if lacking := [node for node in edges if node not in frame and node not in unseen]:
        raise InputError(
            f"The graph has {listing(lacking)}, but the table's columns are {listing(frame.columns, 20)}. "
            "Names must match exactly; list a node that was never observed in hidden=."
        )
    parents = {node: edges.get(node, ()) for node in [*frame.columns, *unseen]}
    declared = (graph.states if isinstance(graph, Network) else {}) | by_node(states, "states")
    has_states = declared or tables is not None or any(given is not None for given in unseen.values())
    if kind == "auto" and (isinstance(graph, GaussianNetwork) or "bge" in getattr(graph, "score_name", "")):
        kind = "gaussian"
    if kind == "auto" and getattr(graph, "score_name", "") in {"bdeu", "k2"}:
        kind = "discrete"
    kind = kind_of(frame, kind, [*declared, *by_node(tables, "tables")])
    size = None if prior_sample_size is None else checked_prior_sample_size(prior_sample_size)
    gaussian = {"intercept": intercept, "weight": weight, "sd": sd, "loading": loading}
    if kind == "gaussian" and has_states:
        raise InputError(
            "A Gaussian network has no states or tables. Leave those out, naming hidden nodes in a list, "
            'or pass kind="discrete".'
        )
    with building(name) as model:
        if kind == "gaussian":
            _gaussian(frame, parents, size or 1.0, gaussian)
        else:
            refuse_unused(gaussian, ["tables"], "A discrete network")
            labels = column_states(frame, {node: own for node, own in declared.items() if node not in unseen})
            labels |= {n: state_labels(declared.get(n, 2) if s is None else s, n) for n, s in unseen.items()}
            _discrete(frame, parents, labels, size, by_node(tables, "tables"))
    return model


def _in_one_order(parents: Parents, free: Collection[str]) -> Parents:
    """The families, parents before children, with the axes of all ``free`` tables in one common order.

    ArviZ 1.3 stacks a summary's values by the order in which dimensions first appear, but labels them by each
    variable's own order. The graph's order of parents is kept unless it conflicts.
    """
    before = network_graph(parents)
    for node in free:
        for first, second in itertools.pairwise(parents[node]):
            if not nx.has_path(before, second, first):
                before.add_edge(first, second)
    rank: dict[str, int] = {}
    ordered = {}
    for node in nx.lexicographical_topological_sort(before, {n: i for i, n in enumerate(parents)}.get):
        ordered[node] = parents[node]
        if node in free:
            for member in (*parents[node], node):
                rank.setdefault(member, len(rank))
            ordered[node] = tuple(sorted(parents[node], key=rank.__getitem__))
    return ordered


def _discrete(
    frame: pd.DataFrame, parents: Parents, states: States, size: float | None, given: dict[str, Parameter]
) -> None:
    known_nodes(given, parents, "tables")
    free = dict.fromkeys(node for node in parents if given.get(node) is None or is_free(given[node]))
    ordered = _in_one_order(parents, free)
    layout = Layout({node: ordered[node] for node in parents}, states)
    codes, rows = encode(frame, layout.states), row_labels(frame)
    check_missing_cells(layout, codes, rows)
    dims = {node: dimension(state_dimension(node), labels) for node, labels in layout.states.items()}
    weight = None if size is None else data("prior_sample_size", size)
    tables = {}
    for node in ordered:
        family, shape, own = (*layout.parents[node], node), layout.shapes[node], given.get(node)
        if not (node in free or isinstance(own, Variable)):
            own = table_values(own, family, layout.states, f"tables[{node!r}]")
        elif shape[-1] == 1:
            own = np.ones(shape)
        concentration = np.ones(shape[-1]) * (1.0 if weight is None else weight / math.prod(shape))
        tables[node] = parameter(
            table_name(node),
            own,
            default=partial(pm.Dirichlet.dist, concentration),
            support=SIMPLEX,
            dims=[dims[member] for member in family],
        )
    axes = dimension("row", rows), dimension("node", layout.nodes)
    observed = data("observed_rows", codes, axes)
    NetworkRows(
        "rows", [tables[node] for node in parents], layout, observed >= 0, observed=observed, dims=axes
    )


def _loadings(parents: Parents, hidden: list[str]) -> list[tuple[str, str]]:
    """Each hidden node's edge to its first child; measured nodes come first."""
    first = dict(reversed(edges_of(parents)))
    if childless := [node for node in hidden if node not in first]:
        raise InputError(
            f"The hidden node {listing(childless)} has no child, so no data bears on it. Remove it."
        )
    return [(node, first[node]) for node in hidden]


def _gaussian(frame: pd.DataFrame, parents: Parents, size: float, given: dict[str, Parameter]) -> None:
    nodes, count = list(parents), frame.shape[1]
    anchors = _loadings(parents, nodes[count:])
    weighted = [edge for edge in edges_of(parents) if edge not in anchors]
    present = {"intercept": True, "sd": True, "weight": bool(weighted), "loading": bool(anchors)}
    refuse_unused(given, [name for name in present if present[name]], "This network")
    edges, values = edge_array(nodes, weighted + anchors), measurements(frame, nodes)
    refuse_constant(values[:, :count], frame.columns)
    axes = dimension("row", row_labels(frame)), dimension("node", nodes)
    measured = [dimension("measured", frame.columns) if anchors else axes[1]]
    pooled = data_scale("measurements", Spread.of(values[:, :count]), tuple(frame.columns))
    centre = pooled.data("centre", lambda own: np.r_[own.mean, np.zeros(len(anchors))], axes[1:])
    spread = pooled.data(
        "spread",
        lambda own: np.r_[np.sqrt(own.variance * own.count / (own.count - 1)), np.ones(len(anchors))],
        axes[1:],
    )
    strength = data("prior_sample_size", size)

    # The prior that a normal-Wishart one implies for each regression (Geiger and Heckerman 2002).
    scatter = spread**2 * strength / (strength + 1)
    shape = (np.bincount(edges[:, 1], minlength=len(nodes))[:count] + 3) / 2
    default = partial(RootInverseGamma.dist, shape, scatter[:count] / 2)
    sd = parameter("sd", given["sd"], default=default, support=POSITIVE, dims=measured)
    all_sd = pt.concatenate([sd, np.ones(len(anchors))]) if anchors else sd
    scale = all_sd[edges[:, 1]] / pt.sqrt(scatter[edges[:, 0]])
    parts = []
    if weighted:
        default = partial(pm.Normal.dist, 0.0, scale[: len(weighted)])
        dim = dimension("edge", map(edge_label, weighted))
        parts.append(parameter("weight", by_edge(given["weight"]), default=default, support=REAL, dims=[dim]))
    if anchors:
        default, dim = partial(pm.HalfNormal.dist, scale[len(weighted) :]), dimension("hidden", nodes[count:])
        parts.append(parameter("loading", given["loading"], default=default, support=NONNEGATIVE, dims=[dim]))
    weight = pt.concatenate(parts) if parts else pt.zeros(0)
    level = pt.inc_subtensor(centre[edges[:, 1]], -weight * centre[edges[:, 0]]) if parts else centre
    default = partial(pm.Normal.dist, level[:count], sd / pt.sqrt(strength))
    intercept = parameter("intercept", given["intercept"], default=default, support=REAL, dims=measured)
    intercept = pt.concatenate([intercept, level[count:]]) if anchors else intercept
    observed = data("observed_rows", values, axes)
    GaussianNetworkRows(
        "rows", intercept, weight, all_sd, edges, ~pt.isnan(observed), observed=observed, dims=axes
    )


@route
def fitted_network(
    model: pm.Model, result: Any = None, *, name: str | None = None
) -> Network | GaussianNetwork:
    """The network of a `bayesian_network` model at a fit, or at the mean of a posterior.

    Parameters
    ----------
    model, result
        The model, and its fit or posterior. No result is needed if every parameter is fixed.
    name
        Picks one network of several in a model.

    Returns
    -------
    Network or GaussianNetwork

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.bayesian_network({"drug": list("nnnnyyyy"), "cured": list("nnnyyyyn")}, "drug -> cured")
    >>> lb.fitted_network(model, lb.fit_ml(model)).query({"drug": "y"}).marginals["cured"]
    {'n': 0.25, 'y': 0.75}
    """
    return find_likelihood(model, RowLikelihood, name, "Bayesian network").network(result)


@route
def query_posterior(
    model: pm.Model,
    posterior: Any,
    evidence: Evidence = None,
    *,
    do: Evidence = None,
    nodes: Any = None,
    prob: float = 0.95,
    draws: int = 4000,
    name: str | None = None,
) -> pd.DataFrame:
    """A query of a `bayesian_network` model, with the uncertainty that its parameters leave.

    Parameters
    ----------
    model, posterior
        The model, and its result from `sample`.
    evidence, do
        ``{node: state}`` for what was seen, and for what was set by intervention; see `Network.query`.
    nodes
        Those to report. By default all that are neither seen nor set.
    prob
        The probability of the credible intervals.
    draws
        The exact query is repeated at up to this many draws of the posterior.
    name
        Picks one network of several in a model.

    Returns
    -------
    DataFrame
        A row for each state of each unobserved node, or of ``nodes``; for a Gaussian node, one for its
        conditional ``"mean"`` and one for its ``"sd"``. The columns are the posterior ``mean`` and ``sd`` of
        that answer and its equal-tailed interval, ``eti95_lb`` to ``eti95_ub``. ``predictive`` is the answer
        for a new row, whose evidence also counts towards the parameters. ``attrs["log_evidence"]`` is the log
        predictive probability of the evidence.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.bayesian_network({"drug": list("nnnnyyyy"), "cured": list("nnnyyyyn")}, "drug -> cured")
    >>> posterior = lb.sample(model, random_seed=1, progressbar=False)
    >>> lb.query_posterior(model, posterior, do={"drug": "y"})["mean"].round(1).tolist()
    [0.3, 0.7]
    """
    tail = (1 - interval_probability(prob)) / 2
    network = find_likelihood(model, RowLikelihood, name, "Bayesian network")
    wanted = network.nodes if nodes is None else known_nodes(nodes, network.nodes, "nodes")
    do = interventions(do, network.nodes, evidence)
    cells, values, logs = network.answers(posterior, evidence, do, whole_number(draws, "draws"))
    if len(logs) == 1 and model.free_RVs:
        raise InputError(
            "One point has no interval. Give a posterior, or use fitted_network(...).query(...)."
        )
    if (logs == -np.inf).all():
        raise impossible_evidence(evidence)
    values, weights = values[logs > -np.inf], softmax(logs[logs > -np.inf])
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
    table = pd.DataFrame(
        {
            "mean": values.mean(axis=0),
            "sd": values.std(axis=0),
            f"eti{100 * prob:g}_lb": lower,
            f"eti{100 * prob:g}_ub": upper,
            "predictive": network.predictive(values, weights),
        },
        pd.MultiIndex.from_tuples(cells, names=["node", "state"]),
    )
    rank = {node: place for place, node in enumerate(wanted)}
    kept = [i for i, (node, _) in enumerate(cells) if node in rank]
    table = table.iloc[sorted(kept, key=lambda i: rank[cells[i][0]])]
    table.attrs = {"log_evidence": float(logsumexp(logs) - np.log(len(logs)))}
    return table
