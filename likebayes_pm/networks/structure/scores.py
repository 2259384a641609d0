"""Scores of graphs on complete data: BIC, BDeu, K2 and BGe."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import multigammaln

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.seeds import checksum
from likebayes_pm.networks.columns import (
    Kind,
    column_states,
    encode,
    kind_of,
    measurements,
    node_table,
    refuse_constant,
)
from likebayes_pm.networks.graphs import Graph, Parents, as_parents, known_nodes
from likebayes_pm.networks.states import by_node, plain_label
from likebayes_pm.networks.structure.constraints import Constraints, graph_constraints
from likebayes_pm.networks.structure.score_kernels import BDEU, BIC, GAUSSIAN, K2, ScoreData, score_set

MAX_COLUMNS = 1000
MAX_COLUMN_STATES = 256

_EXACTLY_TIED = 1e-12  # an eigenvalue of a correlation matrix that is zero but for rounding
_ROWS_PER_PARENT = 5
_PAIRS_PER_ROOT_ROW = 5.0  # among 5 √rows pairs of independent nodes, BIC finds one or two edges
_MIN_LOADING = 1e-4  # a column with less weight in a null vector is not part of the collinearity

_DISCRETE = {"bic": BIC, "bdeu": BDEU, "k2": K2}
_GAUSSIAN = ("bic", "bge", "bge_scaled")


def checked_prior_sample_size(given: Any) -> float:
    """Check ``prior_sample_size``."""
    value = as_numbers(given, "prior_sample_size")
    if value.ndim or value <= 0:
        raise InputError(f"prior_sample_size is {given!r}. Give one number above 0, such as 1 or 10.")
    return float(value)


def checked_edge_odds(given: Any) -> float:
    """Check one value of ``edge_odds``."""
    value = as_numbers(given, "edge_odds")
    if value.ndim or value <= 0:
        raise InputError(f"edge_odds has {given!r}. Give a number above 0; use forbidden= to rule edges out.")
    return float(value)


class Scorer:
    """One score on one table. The arguments are those of `score_network`; "auto" is a marginal likelihood."""

    def __init__(
        self, table: Any, score: str, prior_sample_size: float | None, kind: Kind, states: Any
    ) -> None:
        frame = node_table(table)
        self.nodes: list[str] = list(frame.columns)
        if len(self.nodes) > MAX_COLUMNS:
            raise InputError(
                f"The table has {len(self.nodes):,} columns; the limit is {MAX_COLUMNS:,}. Select some."
            )
        score = choose("score", str(score).lower(), dict.fromkeys(["auto", *_DISCRETE, *_GAUSSIAN]))
        if kind == "auto" and score not in {"auto", "bic"}:
            kind = "discrete" if score in _DISCRETE else "gaussian"
        kind = kind_of(frame, kind, by_node(states, "states"))
        self.name = {"discrete": "bdeu", "gaussian": "bge_scaled"}[kind] if score == "auto" else score
        choose(f"For a {kind} network, score", self.name, _DISCRETE if kind == "discrete" else _GAUSSIAN)
        if prior_sample_size is not None and self.name in {"bic", "k2"}:
            raise InputError(
                f"The {self.name} score has no prior_sample_size. Leave it out, or use bdeu or bge."
            )
        if states is not None and kind == "gaussian":
            raise InputError('A Gaussian network has no states. Leave states= out, or pass kind="discrete".')
        size = checked_prior_sample_size(1 if prior_sample_size is None else prior_sample_size)
        self.prior_sample_size = None if self.name in {"bic", "k2"} else size
        if not len(frame) and self.name not in {"bdeu", "k2"}:
            raise InputError(f"The table has no rows, and the {self.name} score needs some. Use bdeu or k2.")
        if kind == "discrete":
            self.data = _discrete(frame, _DISCRETE[self.name], size, states)
        else:
            self.data = _gaussian(frame, self.name, size)
        self.checksum = checksum(
            [np.array(self.nodes), pd.util.hash_pandas_object(frame, index=False).to_numpy()]
        )

    @property
    def is_wide(self) -> bool:
        """Whether the score is the Gaussian BIC, and a node with enough parents would fit every row exactly."""
        return self.data.kind == GAUSSIAN and self.name == "bic" and len(self.nodes) >= self.data.rows

    def default_edge_odds(self) -> float:
        """The prior odds of an edge: 1, or less where there are too many pairs of nodes for the rows.

        The share of independent pairs that a score links falls as one over the square root of the rows, and
        in proportion to the odds. These odds therefore bound the number of false edges.
        """
        pairs = math.comb(len(self.nodes), 2)
        if not (self.data.rows and pairs):
            return 1.0
        return min(1.0, _PAIRS_PER_ROOT_ROW * math.sqrt(self.data.rows) / pairs)

    def constraints(self, required: Graph, forbidden: Graph, max_parents: int | None) -> Constraints:
        """`graph_constraints`, within which a Gaussian BIC has a maximum."""
        constraints = graph_constraints(self.nodes, required, forbidden, max_parents)
        rows = int(self.data.rows)
        if max_parents is None and self.data.kind == GAUSSIAN and self.name == "bic":
            limit = max(rows // _ROWS_PER_PARENT, 1, constraints.max_required)
            constraints = replace(constraints, max_parents=min(constraints.max_parents, limit))
        if self.is_wide and constraints.max_parents > rows - 2:
            raise InputError(
                f"A node with {constraints.max_parents} parents fits {rows} rows exactly, so BIC has no maximum. "
                'Lower max_parents, or use score="bge_scaled".'
            )
        return constraints

    def pseudocount(self, node: int) -> float:
        return float(self.data.sizes[node]) if self.data.kind == K2 else 1.0

    def family(self, node: int, parents: Sequence[int]) -> float:
        members = np.array([*parents, node], dtype=np.int64)
        return score_set(self.data, members, 1.0) - score_set(self.data, members[:-1], self.pseudocount(node))

    def by_node(self, parents: Parents) -> pd.Series:
        place = {node: place for place, node in enumerate(self.nodes)}
        known_nodes(parents, place, "The graph")
        if self.is_wide:
            for node, family in parents.items():
                members = [place[member] for member in (*family, node)]
                _refuse_collinear([*family, node], self.data.matrix[np.ix_(members, members)], self.data.rows)
        scores = [self.family(place[node], [place[p] for p in parents.get(node, ())]) for node in self.nodes]
        return pd.Series(scores, pd.Index(self.nodes, name="node"), name=self.name)

    def parents(self, adjacency: NDArray) -> Parents:
        """A graph from its adjacency matrix, child by parent."""
        rows = zip(self.nodes, adjacency, strict=True)
        return {node: tuple(self.nodes[parent] for parent in np.flatnonzero(row)) for node, row in rows}


def _refuse_missing(frame: pd.DataFrame, missing: NDArray) -> None:
    if missing.any():
        row, column = np.argwhere(missing)[0]
        raise InputError(
            f"{frame.columns[column]!r} is missing in row {plain_label(frame.index[row])!r}, one of "
            f"{missing.sum():,} missing cells, and scores of graphs need complete rows. Use table.dropna(), "
            "or compare chosen graphs with bayesian_network, which sums missing cells out."
        )


def _discrete(frame: pd.DataFrame, kind: int, prior_sample_size: float, declared: Any) -> ScoreData:
    states = column_states(frame, declared)
    if wide := [node for node in states if len(states[node]) > MAX_COLUMN_STATES]:
        raise InputError(
            f"{listing(wide)} has over {MAX_COLUMN_STATES} states, the limit for scores. Merge some."
        )
    codes = encode(frame, states)
    _refuse_missing(frame, codes < 0)
    rows = codes.astype(np.uint8)
    _, first, repeats = np.unique(rows.view(f"V{len(states)}").ravel(), return_index=True, return_counts=True)
    # In sorted order, successive rows would fall in the same cell and wait for each other's additions.
    shuffled = np.argsort(first)
    sizes = np.array([len(labels) for labels in states.values()])
    columns = np.ascontiguousarray(rows[first[shuffled]].T)
    return ScoreData(
        kind, float(len(frame)), prior_sample_size, sizes, columns, repeats[shuffled].astype(np.uint32)
    )


def _gaussian(frame: pd.DataFrame, name: str, prior_sample_size: float) -> ScoreData:
    values = measurements(frame, frame.columns)
    _refuse_missing(frame, np.isnan(values))
    refuse_constant(values, frame.columns)
    centre, spread = values.mean(axis=0), values.std(axis=0, ddof=1)
    rows, nodes = values.shape
    standard = (values - centre) / spread
    scatter, size = standard.T @ standard, np.arange(nodes + 1.0)
    if name == "bic":
        tested = np.arange(nodes)
        if nodes >= rows:  # some large set is bound to be collinear, but no two columns need be
            tested = np.array(divmod(abs(np.triu(scatter, 1)).argmax(), nodes))
        _refuse_collinear(frame.columns[tested], scatter[np.ix_(tested, tested)], rows)
        matrix, log_det_weights = scatter / rows, np.full(nodes + 1, -rows / 2)
        constants = -rows * size * math.log(2 * math.pi * math.e) / 2 - math.log(rows) * size * (size + 3) / 4
        offsets = -rows * np.log(spread)
    else:
        # BGe, after Kuipers, Moffa and Heckerman (2014), with the prior mean at the centre and alpha_w = nodes + 2.
        shrink = prior_sample_size / (prior_sample_size + 1)
        unit = spread if name == "bge_scaled" else np.ones(nodes)
        matrix = np.eye(nodes) + scatter * np.outer(spread / unit, spread / unit) / shrink
        log_det_weights = -(rows + 2 + size) / 2
        gammas = [
            multigammaln((rows + 2 + k) / 2, k) - multigammaln((2 + k) / 2, k) for k in range(1, nodes + 1)
        ]
        each = math.log(prior_sample_size / (rows + prior_sample_size)) - rows * math.log(math.pi * shrink)
        constants, offsets = np.array([0.0, *gammas]) + size * each / 2, -rows * np.log(unit)
        _refuse_collinear(frame.columns, matrix, rows)
    return ScoreData(
        GAUSSIAN,
        float(rows),
        prior_sample_size,
        sizes=np.ones(nodes, np.int64),
        matrix=matrix,
        constants=constants,
        log_det_weights=log_det_weights,
        offsets=offsets,
    )


def _refuse_collinear(columns: Any, matrix: NDArray, rows: float) -> None:
    scale = np.sqrt(matrix.diagonal())
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < _EXACTLY_TIED:
        tied = pd.Index(columns)[abs(vectors[:, 0]) > _MIN_LOADING]
        raise InputError(
            f"In these {int(rows):,} rows, one of the columns {listing(tied)} is a linear function of the "
            'others, so the likelihood has no maximum. Drop one, or use score="bge_scaled".'
        )


@checked
def score_network(
    table: Any,
    graph: Graph,
    *,
    score: str = "bic",
    prior_sample_size: float | None = None,
    kind: Kind = "auto",
    states: Any = None,
    by_node: bool = False,
) -> Any:
    """The score of a graph on a table without missing cells, in natural logs; higher is better.

    Parameters
    ----------
    table
        A file or DataFrame with one column a node. A column that the graph lacks has no edges.
    graph
        In any form that `network_graph` reads.
    score
        ``"bic"`` is the maximum log-likelihood less log(rows) / 2 for each free parameter. The others are
        log marginal likelihoods: ``"bdeu"`` and ``"k2"`` for discrete columns, ``"bge"`` for Gaussian ones,
        and ``"bge_scaled"``, whose prior follows each column's standard deviation so units do not matter.
    prior_sample_size
        The weight of the prior of BDeu or BGe, in rows; 1 by default.
    kind
        ``"discrete"`` or ``"gaussian"``, where the columns leave a doubt.
    states
        ``{node: labels}``, to count states that the table does not show.
    by_node
        Return each node's term, as a Series, instead of their sum.

    Returns
    -------
    float or Series

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> network = lb.read_network(lb.example_data("pathway.bif"))
    >>> round(lb.score_network(lb.example_data("pathway.csv"), network, score="bdeu"), 2)
    -1511.77
    """
    terms = Scorer(table, score, prior_sample_size, kind, states).by_node(as_parents(graph))
    return terms if by_node else float(terms.sum())
