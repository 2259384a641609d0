"""A discrete network as the arrays that the kernels take, and exact inference on its junction trees."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.io.bif import MAX_PARENTS, MAX_TABLE_ENTRIES
from likebayes_pm.networks.graphs import Parents, known_nodes, topological_order
from likebayes_pm.networks.junction_tree.cliques import MAX_ENTRIES, JunctionTree, build_junction_tree
from likebayes_pm.networks.junction_tree.elimination import clique_sizes, elimination_order, moral_neighbours
from likebayes_pm.networks.junction_tree.families import (
    MISSING,
    FamilyIndex,
    index_families,
    known_log_probability,
    min_entries,
)
from likebayes_pm.networks.junction_tree.propagation import collect, distribute, trace_back
from likebayes_pm.networks.states import States, by_node, code_of

_WORTH_REORDERING = 2**25  # entries; a larger tree gets an elimination order of its own, given the evidence
_EMPTY = np.zeros(0)


def table_shapes(parents: Parents, states: States) -> dict[str, tuple[int, ...]]:
    """The shape of each node's table, after checking that together they are within the limit."""
    shapes = {node: tuple(len(states[member]) for member in (*parents[node], node)) for node in parents}
    entries = {node: math.prod(shape) for node, shape in shapes.items()}
    crowded = [node for node, family in parents.items() if len(family) > MAX_PARENTS]
    if crowded or sum(entries.values()) > MAX_TABLE_ENTRIES:
        node = max(crowded or entries, key=entries.__getitem__)
        raise InputError(
            f"With {len(parents[node])} parents, the table of {node!r} has {_count(entries[node])} entries. "
            f"The limits are {MAX_PARENTS} parents, and {MAX_TABLE_ENTRIES:,} entries in all the tables. "
            "Give it fewer parents or merge states."
        )
    return shapes


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"about 10^{math.log10(number):.0f}"


class Layout:
    """The nodes, states and families of a discrete network, without its probabilities."""

    def __init__(self, parents: Parents, states: States) -> None:
        self.parents, self.states = parents, {node: states[node] for node in parents}
        self.nodes = list(parents)
        self.place = {node: place for place, node in enumerate(parents)}
        self.shapes = table_shapes(parents, states)
        self.sizes = np.array([len(states[node]) for node in parents], dtype=np.int64)
        self.families = np.full((len(parents), max(map(len, self.shapes.values()))), -1, dtype=np.int64)
        for row, node in zip(self.families, parents, strict=True):
            row[: len(parents[node]) + 1] = [self.place[member] for member in (*parents[node], node)]

    @classmethod
    def from_families(cls, families: NDArray, nodes: Sequence[str], states: Sequence[tuple]) -> Self:
        parents = {
            node: tuple(nodes[member] for member in family[family >= 0][:-1])
            for node, family in zip(nodes, families, strict=True)
        }
        return cls(parents, dict(zip(nodes, states, strict=True)))

    @cached_property
    def index(self) -> FamilyIndex:
        return index_families(self.families, self.sizes)

    @cached_property
    def order(self) -> NDArray:
        """An elimination order of every node that has a choice of states."""
        return elimination_order(self.families, self.sizes, np.flatnonzero(self.sizes > 1))

    def split(self, flat: NDArray) -> dict[str, NDArray]:
        """Each node's table as a view of ``flat``, whose leading axes are kept."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(flat, ends[:-1], axis=-1), strict=True)
        return {node: part.reshape(*flat.shape[:-1], *shape) for (node, shape), part in parts}

    def state(self, evidence: Mapping[str, Any] | None) -> NDArray:
        """A code for each node, `MISSING` where the evidence has none. None and NaN say nothing."""
        given = by_node(evidence, "evidence")
        state = np.where(self.sizes > 1, MISSING, 0)
        for node in known_nodes(given, self.place, "The evidence"):
            label = given[node]
            if isinstance(label, str) or not _is_missing(label):
                state[self.place[node]] = code_of(label, self.states[node], f"The evidence on {node!r}")
        return state

    def junction_tree(self, state: NDArray, last: Sequence[int] = ()) -> JunctionTree:
        """The junction tree over the nodes that ``state`` leaves unknown, ending in ``last``."""
        unknown = self.order[state[self.order] < 0]
        entries, tree = build_junction_tree(self.index, unknown, state)
        if last or (entries > _WORTH_REORDERING and len(unknown) < len(self.order)):
            other = elimination_order(self.families, self.sizes, unknown, last)
            unknown = other if last or build_junction_tree(self.index, other, state)[0] < entries else unknown
            entries, tree = build_junction_tree(self.index, unknown, state)
        if entries > MAX_ENTRIES:
            way_out = "Ask for fewer nodes" if last else "Give more evidence"
            raise self.too_large(unknown, f"{way_out}, or estimate the answer with network.gibbs(evidence).")
        return tree

    def too_large(self, unknown: NDArray, way_out: str) -> ModelError:
        cliques = clique_sizes(
            moral_neighbours(self.families, unknown), self.sizes.tolist(), unknown.tolist()
        )
        entries = sum(size for size, _ in cliques)
        return ModelError(
            f"The junction tree needs {_count(entries)} entries of 8 bytes, with {max(cliques)[1]} nodes in "
            f"its largest clique; the limit is {MAX_ENTRIES:,} entries (1 GiB). {way_out}"
        )

    def simulate(self, theta: NDArray, rows: int, rng: np.random.Generator) -> NDArray:
        """Codes drawn by ancestral sampling: parents before children."""
        codes, tables = np.zeros((len(self.nodes), rows), dtype=np.int16), self.split(theta)
        for node in topological_order(self.parents):
            sums = tables[node].cumsum(axis=-1)
            given = tuple(codes[self.place[parent]] for parent in self.parents[node])
            uniforms, size = rng.random(rows), sums.shape[-1]
            for value in range(size - 1):
                codes[self.place[node]] += uniforms >= (sums[..., value] / sums[..., -1])[given]
        return np.ascontiguousarray(codes.T)


def _is_missing(label: Any) -> bool:
    return np.ndim(label) == 0 and bool(pd.isna(label))


class InferenceEngine:
    """Exact inference with one set of probabilities, on any tree that `Layout.junction_tree` makes."""

    def __init__(self, layout: Layout, theta: NDArray) -> None:
        self.layout, self.theta = layout, np.array(theta, dtype=float)
        self.smallest = min_entries(layout.index.starts, self.theta)
        with np.errstate(divide="ignore"):
            self.log_theta = np.log(self.theta)

    def collect(self, tree: JunctionTree, state: NDArray, maximise: bool = False) -> tuple[float, NDArray]:
        """The log probability of the evidence, or of its best completion, and the potentials."""
        total, potentials = collect(self.layout.index, tree, state, self.theta, self.smallest, maximise)
        return total + known_log_probability(self.layout.index, state, self.log_theta), potentials

    def marginals(self, tree: JunctionTree, state: NDArray) -> tuple[float, NDArray]:
        """The log probability of the evidence, and the unknown nodes' marginals in the tree's order."""
        total, potentials = self.collect(tree, state)
        return total, distribute(self.layout.index, tree, state, potentials, 1.0, _EMPTY)

    def most_probable(self, tree: JunctionTree, state: NDArray) -> tuple[float, NDArray]:
        """The log probability of the most probable completion of ``state``, and that completion."""
        total, potentials = self.collect(tree, state, maximise=True)
        completed = state.copy()
        trace_back(self.layout.sizes, tree, completed, potentials, _EMPTY)
        return total, completed


def impossible_evidence(evidence: Any) -> ModelError:
    shown = ", ".join(f"{node}={label}" for node, label in list(by_node(evidence, "evidence").items())[:12])
    return ModelError(
        f"The evidence ({shown}) has probability zero in this network, so nothing can be inferred from it. "
        "Check the evidence, or the zeros in the tables."
    )
