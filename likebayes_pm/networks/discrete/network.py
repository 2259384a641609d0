"""A discrete network with known probabilities, and the questions that it answers."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import check_memory, whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import generator
from likebayes_pm.inference.display import Displayed, number
from likebayes_pm.io.bif import read_bif, write_bif
from likebayes_pm.io.text import FilePath
from likebayes_pm.networks.columns import decode
from likebayes_pm.networks.discrete.gibbs import GibbsQuery, gibbs_query
from likebayes_pm.networks.discrete.probability_tables import own_states, table_frame, table_values
from likebayes_pm.networks.graphs import Graph, Parents, as_parents, known_nodes, network_graph
from likebayes_pm.networks.junction_tree.cliques import TABLE, WIDTH
from likebayes_pm.networks.junction_tree.layout import (
    InferenceEngine,
    Layout,
    impossible_evidence,
    table_shapes,
)
from likebayes_pm.networks.states import States, by_node, code_of, state_labels

type Evidence = Mapping[str, Any] | None

_WORKING_BYTES_PER_ROW = 32
_MAX_JOINT_STATES = 2**26


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NetworkQuery(Result):
    """The distribution of every node given some evidence."""

    marginals: dict[str, dict[Any, float]]
    """``marginals[node][state]``; in a Gaussian network, ``marginals[node]["mean"]`` and ``["sd"]``."""
    log_evidence: float
    """The log probability, or density, of the evidence."""

    @property
    def table(self) -> pd.Series:
        """The marginals, indexed by node and state."""
        entries = {(node, state): p for node, row in self.marginals.items() for state, p in row.items()}
        index = pd.MultiIndex.from_tuples(
            [(node, str(state)) for node, state in entries], names=["node", "state"]
        )
        return pd.Series(list(entries.values()), index, name="marginal")

    def __repr__(self) -> str:
        return f"NetworkQuery, log evidence {self.log_evidence:.6g}\n{self.table.to_string(max_rows=60)}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation(Displayed, Result):
    """The most probable joint state of the nodes that were not observed."""

    states: dict[str, Any]
    log_joint: float
    """The log probability of these states together with the evidence."""
    probability: float
    """Their probability given the evidence."""

    def _display(self) -> tuple[list[str], None]:
        heading = f"Most probable states: probability {number(self.probability)} given the evidence"
        return [heading, *(f"{node} = {state}" for node, state in self.states.items())], None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network(Result):
    """A discrete Bayesian network. Make one with `read_network`, `discrete_network` or `fitted_network`."""

    parents: Parents
    states: States
    probabilities: NDArray
    """Every table, one after another, each in C order over the parents and then the node."""

    def __post_init__(self) -> None:
        self.probabilities.flags.writeable = False

    @cached_property
    def _engine(self) -> InferenceEngine:
        return InferenceEngine(Layout(self.parents, self.states), self.probabilities)

    @property
    def graph(self) -> nx.DiGraph:
        return network_graph(self.parents)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A copy of each node's table: a row for each state of its parents, a column for each of its own."""
        tables = self._engine.layout.split(self.probabilities)
        return {node: table_frame(v, (*self.parents[node], node), self.states) for node, v in tables.items()}

    def _after(self, do: Mapping[str, Any]) -> "Network":
        """The network in which each node of ``do`` has no parents, and is certainly in its given state."""
        tables = self._engine.layout.split(self.probabilities) | certain_tables(do, self.states)
        return _network(self.parents | dict.fromkeys(do, ()), self.states, tables)

    def query(self, evidence: Evidence = None, *, do: Evidence = None) -> NetworkQuery:
        """The exact marginal of every node given ``{node: state}``, and the probability of that evidence.

        Parameters
        ----------
        evidence
            The states that were seen.
        do
            The states that were set by intervention, which cuts their nodes from their parents. The evidence is
            seen afterwards. The network's other questions take ``do`` too.

        Returns
        -------
        NetworkQuery

        Examples
        --------
        >>> import likebayes_pm as lb
        >>> network = lb.read_network(lb.example_data("pathway.bif"))
        >>> round(network.query(do={"kinase": "high"}).marginals["receptor"]["on"], 3)
        0.475
        """
        if do := interventions(do, self.parents, evidence):
            return self._after(do).query(evidence)
        layout = self._engine.layout
        state = layout.state(evidence)
        tree = layout.junction_tree(state)
        log_evidence, flat = self._engine.marginals(tree, state)
        if log_evidence == -math.inf:
            raise impossible_evidence(evidence)
        values = iter(flat.tolist())
        marginals: dict[str, Any] = dict.fromkeys(layout.nodes)  # in the network's order
        for place in tree.unknown.tolist():
            node = layout.nodes[place]
            marginals[node] = dict(zip(self.states[node], values, strict=False))
        for node, code in zip(layout.nodes, state.tolist(), strict=True):
            if code >= 0:
                marginals[node] = dict.fromkeys(self.states[node], 0.0)
                marginals[node][self.states[node][code]] = 1.0
        return NetworkQuery(marginals=marginals, log_evidence=log_evidence)

    def joint(self, nodes: Any, evidence: Evidence = None, *, do: Evidence = None) -> xr.DataArray:
        """The exact joint distribution of ``nodes`` given the evidence, with one labelled axis for each."""
        if do := interventions(do, self.parents, evidence):
            return self._after(do).joint(nodes, evidence)
        layout = self._engine.layout
        nodes = list(dict.fromkeys(known_nodes(nodes, layout.place, "nodes")))
        if not nodes or math.prod(len(self.states[node]) for node in nodes) > _MAX_JOINT_STATES:
            raise InputError(f"nodes is {listing(nodes)}. Name one or more, with at most 2**26 joint states.")
        state = layout.state(evidence)
        places = [layout.place[node] for node in nodes]
        last = [place for place in places if state[place] < 0]
        unknown, scopes, cliques, _ = tree = layout.junction_tree(state, last)
        log_evidence, potentials = self._engine.collect(tree, state)
        if log_evidence == -math.inf:
            raise impossible_evidence(evidence)
        # The wanted nodes go last, so their cliques are the chain rule for their joint distribution.
        joint = xr.DataArray(1.0)
        for clique in range(len(unknown) - len(last), len(unknown)):
            members = unknown[scopes[clique, : cliques[clique, WIDTH]]]
            table = potentials[cliques[clique, TABLE] : cliques[clique + 1, TABLE]].reshape(
                layout.sizes[members]
            )
            joint = joint * xr.DataArray(table, dims=[layout.nodes[m] for m in members])
        for node, place in zip(nodes, places, strict=True):
            if place not in last:
                joint = joint * xr.DataArray(np.arange(layout.sizes[place]) == state[place], dims=[node])
        coords = {node: list(self.states[node]) for node in nodes}
        return joint.transpose(*nodes).assign_coords(coords).rename("probability")

    def most_probable(
        self, evidence: Evidence = None, nodes: Any = None, *, do: Evidence = None
    ) -> Explanation:
        """The most probable explanation (MPE) of the evidence: the best joint state of all the other nodes.

        Given ``nodes``, it is their marginal MAP: their best joint state with the rest summed out. Neither need
        agree with each node's own most probable state.
        """
        if do := interventions(do, self.parents, evidence):
            return self._after(do).most_probable(by_node(evidence, "evidence") | do, nodes)
        layout, log_evidence = self._engine.layout, self.query(evidence).log_evidence
        if nodes is not None:
            joint = self.joint(nodes, evidence)
            best = dict(zip(joint.dims, np.unravel_index(joint.values.argmax(), joint.shape), strict=True))
            log_joint = math.log(joint.values.max()) + log_evidence
        else:
            state = layout.state(evidence)
            log_joint, codes = self._engine.most_probable(layout.junction_tree(state), state)
            best = dict(itertools.compress(zip(layout.nodes, codes, strict=True), state < 0))
        return Explanation(
            states={str(node): self.states[str(node)][code] for node, code in best.items()},
            log_joint=log_joint,
            probability=math.exp(log_joint - log_evidence),
        )

    def simulate(self, rows: int, *, do: Evidence = None, random_seed: Any = None) -> pd.DataFrame:
        """Independent rows drawn from the network, as categories. ``do`` sets nodes by intervention."""
        if do := interventions(do, self.parents):
            return self._after(do).simulate(rows, random_seed=random_seed)
        layout, rng = self._engine.layout, generator(random_seed)
        rows = checked_row_count(rows, len(layout.nodes), bytes_per_cell=5)
        return decode(layout.simulate(self.probabilities, rows, rng), layout.states)

    @checked
    def gibbs(
        self,
        evidence: Evidence = None,
        *,
        do: Evidence = None,
        draws: int = 2000,
        tune: int = 500,
        chains: int = 4,
        blocked: bool = True,
        random_seed: Any = None,
    ) -> GibbsQuery:
        """Estimate the marginals by Gibbs sampling, for a network whose junction tree is too large.

        Changing one node at a time cannot cross a zero in a table, so nodes tied by zeros or by very small
        probabilities are drawn together, exactly. Where such a block would be too large, or with
        ``blocked=False``, the result is marked unreliable whatever its R-hat, with a warning.
        """
        if do := interventions(do, self.parents, evidence):
            seen = by_node(evidence, "evidence") | do
            return gibbs_query(self._after(do)._engine, seen, draws, tune, chains, blocked, random_seed)
        return gibbs_query(self._engine, evidence, draws, tune, chains, blocked, random_seed)

    def __repr__(self) -> str:
        return f"Network of {len(self.parents)} nodes and {sum(map(len, self.parents.values()))} edges"


def interventions(do: Evidence, nodes: Collection[str], evidence: Evidence = None) -> dict[str, Any]:
    """Check the nodes of ``do``."""
    if do is None:
        return {}
    given = by_node(do, "do")
    known_nodes(given, nodes, "do")
    if both := [node for node in by_node(evidence, "evidence") if node in given]:
        raise InputError(
            f"Both the evidence and do name {listing(both)}. A node is seen or set, not both; keep one."
        )
    return given


def certain_tables(do: Mapping[str, Any], states: States) -> dict[str, NDArray]:
    """For each node of ``do``, the probabilities of its states once it is set."""
    tables = {node: np.zeros(len(states[node])) for node in do}
    for node, label in do.items():
        tables[node][code_of(label, states[node], f"The intervention on {node!r}")] = 1.0
    return tables


def checked_row_count(rows: Any, nodes: int, bytes_per_cell: int) -> int:
    """Check the ``rows`` of a simulation, and that they and its working copies fit in memory."""
    count = whole_number(rows, "rows")
    needed = count * (nodes * bytes_per_cell + _WORKING_BYTES_PER_ROW)
    check_memory(needed, f"{count:,} rows of {nodes:,} nodes", "Simulate fewer rows at a time.")
    return count


def _network(parents: Parents, states: States, tables: Mapping[str, NDArray]) -> Network:
    flat = np.concatenate([tables[node].ravel() for node in parents])
    return Network(parents=parents, states={node: states[node] for node in parents}, probabilities=flat)


def discrete_network(
    graph: Graph, tables: Mapping[str, Any], states: Mapping[str, Any] | None = None
) -> Network:
    """A network from its graph and each node's conditional probability table.

    Parameters
    ----------
    graph
        In any form that `network_graph` reads. A node of ``tables`` that it lacks has no edges.
    tables
        For each node: a mapping such as ``{"yes": 0.1, "no": 0.9}``, nested or keyed by tuples for parents;
        a DataFrame or file with a row for each state of the parents; or a DataArray. These are matched by
        label. A bare array has an axis for each parent, in the graph's order, and then one for the node.
    states
        The labels of a node's states, where its table has none.

    Returns
    -------
    Network

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> test = {"yes": {"+": 0.95, "-": 0.05}, "no": {"+": 0.02, "-": 0.98}}
    >>> network = lb.discrete_network("carrier -> test", {"carrier": {"yes": 0.01, "no": 0.99}, "test": test})
    >>> round(network.query({"test": "+"}).marginals["carrier"]["yes"], 3)
    0.324
    """
    given, declared = by_node(tables, "tables"), by_node(states, "states")
    parents = as_parents(dict.fromkeys(given, ()) | as_parents(graph))
    known_nodes(declared, parents, "states")
    if (lacking := [node for node in parents if node not in given]) or not parents:
        raise InputError(f"tables has no table for {listing(lacking or ['any node'])}. Give one.")
    families = {node: (*parents[node], node) for node in parents}
    labels = {}
    for node, family in families.items():
        own = declared[node] if node in declared else own_states(given[node], family, f"tables[{node!r}]")
        labels[node] = state_labels(own, node)
    table_shapes(parents, labels)
    values = {n: table_values(given[n], family, labels, f"tables[{n!r}]") for n, family in families.items()}
    return _network(parents, labels, values)


def read_network(path: FilePath) -> Network:
    """Read a discrete network from a BIF file.

    Parameters
    ----------
    path
        The file, which may be compressed or a pipe.

    Returns
    -------
    Network

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.read_network(lb.example_data("pathway.bif")).parents["receptor"]
    ('ligand',)
    """
    states, parents, tables = read_bif(path)
    labels = {node: state_labels(own, node) for node, own in states.items()}
    table_shapes(parents, labels)
    return _network(as_parents(parents), labels, tables)


@checked
def write_network(network: Network, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a discrete network as BIF, with every digit of its probabilities."""
    if not isinstance(network, Network):
        raise InputError(f"BIF holds discrete networks, not a {type(network).__name__}. Use save instead.")
    tables = network._engine.layout.split(network.probabilities)
    write_bif(network.states, network.parents, tables, path, overwrite)
