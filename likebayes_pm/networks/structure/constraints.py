"""Prior knowledge of the graph: required and forbidden edges, and a limit on parents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.networks.graphs import Graph, as_parents, known_nodes, nodes_and_edges


@dataclass(frozen=True)
class Constraints:
    """Which graphs are allowed. The matrices are child by parent."""

    required: NDArray
    forbidden: NDArray
    max_parents: int

    @property
    def movable(self) -> NDArray:
        """The edges that are neither required nor forbidden."""
        return ~(self.required | self.forbidden)

    @property
    def max_required(self) -> int:
        """The most required parents that any node has."""
        return int(self.required.sum(axis=1).max())


def edge_matrix(nodes: Sequence[str], graph: Graph, what: str) -> NDArray:
    """Edges in any form of graph as a matrix, child by parent."""
    place = {node: place for place, node in enumerate(nodes)}
    matrix = np.zeros((len(nodes), len(nodes)), dtype=bool)
    named, edges = nodes_and_edges(() if graph is None else graph)
    known_nodes(named, place, what)
    for edge in edges:
        parent, child = known_nodes(edge, place, what)
        matrix[place[child], place[parent]] = True
    return matrix


def graph_constraints(
    nodes: Sequence[str], required: Graph, forbidden: Graph, max_parents: int | None
) -> Constraints:
    required = as_parents(() if required is None else required)
    needed, banned = edge_matrix(nodes, required, "required"), edge_matrix(nodes, forbidden, "forbidden")
    if (needed & banned).any():
        child, parent = np.argwhere(needed & banned)[0]
        raise InputError(f"{nodes[parent]} -> {nodes[child]} is both required and forbidden. Choose one.")
    limit = len(nodes) - 1 if max_parents is None else whole_number(max_parents, "max_parents", minimum=0)
    if crowded := [node for node, family in required.items() if len(family) > limit]:
        raise InputError(f"{listing(crowded)} has more required parents than max_parents={limit}. Raise it.")
    return Constraints(needed, banned | np.eye(len(nodes), dtype=bool), min(limit, len(nodes) - 1))
