"""A layered (Sugiyama) drawing of a network, with edge probabilities if it has them."""

import itertools
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.networks.graphs import as_parents, edges_of, known_nodes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_DRAWN_NODES = 500
_INK, _FILL, _EDGE = "#1f2933", "#e8f0f8", "#2b6cb0"
_ROW_INCHES = 0.9
_SWEEPS = 12  # of the barycentre heuristic, alternately down and up; as many more then use both neighbours


@checked
def plot_network(
    graph: Any,
    probabilities: Any = None,
    *,
    threshold: float = 0.2,
    hidden: Any = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw a network with parents above their children.

    An arrow is labelled with the probability of the edge as drawn and, in brackets, of its reverse. Its width
    shows their sum.

    Parameters
    ----------
    graph
        Any form of graph; or a `GraphPosterior` or the table of `edge_probabilities`, to draw every pair of
        nodes that is joined, either way, with probability ``threshold`` or more.
    probabilities
        Either of those two, to put probabilities on the edges of a given graph.
    hidden
        Nodes to draw with a dashed outline.
    ax
        Axes to draw on, in place of a new figure of the size that the graph needs.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_network("A -> B -> C, A -> C")
    """
    from matplotlib.figure import Figure

    table = _table(graph if probabilities is None else probabilities)
    if table is None and probabilities is not None:
        raise InputError("probabilities is not a table of edges. Give the result of edge_probabilities.")
    if table is not None and probabilities is None:
        nodes, pairs = list(table.columns), itertools.combinations(table.columns, 2)
        edges = [(a, b) if table.at[a, b] >= table.at[b, a] else (b, a) for a, b in pairs]
        edges = [(a, b) for a, b in edges if table.at[a, b] + table.at[b, a] >= max(threshold, 1e-12)]
        edges.sort(key=lambda edge: table.at[edge[::-1]] - table.at[edge])
    else:
        parents = as_parents(graph)
        nodes, edges = list(parents), edges_of(parents)
        known_nodes(nodes, nodes if table is None else table.columns, "The graph")
    if not 0 < len(nodes) <= MAX_DRAWN_NODES:
        raise InputError(f"A drawing holds 1 to {MAX_DRAWN_NODES} nodes, not {len(nodes):,}. Draw a part.")
    dashed = known_nodes(hidden, nodes, "hidden")
    widths = {node: 0.55 + 0.085 * len(node) for node in nodes}
    places, routes = _layout(nodes, edges, widths, 0.25 if table is None else 0.8)
    points = np.array(list(places.values()))
    margins = max(widths.values()) / 2 + 0.3, 0.4
    (left, bottom), (right, top) = points.min(axis=0) - margins, points.max(axis=0) + margins
    axes: Any = ax or Figure(figsize=(right - left, top - bottom)).add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    figure = axes.get_figure(root=True)
    boxes = {}
    for node in nodes:
        style = {"boxstyle": "round,pad=0.35", "ec": _INK, "fc": _FILL}
        style |= {"ls": "--", "fc": "white"} if node in dashed else {}
        x, y = places[node]
        text = axes.text(x, y, node, ha="center", va="center", color=_INK, bbox=style, parse_math=False)
        boxes[node] = text.get_bbox_patch()
    figure.draw_without_rendering()  # gives the boxes the extents at which arrows stop
    labels: list[Any] = []
    for edge in edges:
        both = None if table is None else (table.at[edge], table.at[edge[::-1]])
        stops = np.array([places[stop] for stop in routes[edge]])
        _arrow(axes, stops, boxes[edge[0]], boxes[edge[1]], both, labels)
    return figure


def _table(given: Any) -> pd.DataFrame | None:
    """The edge probabilities that ``given`` is or has, or None if it is a plain graph."""
    table = getattr(given, "edges", given)
    if isinstance(table, pd.DataFrame) and any(dtype.kind == "f" for dtype in table.dtypes):
        return table.rename(index=str, columns=str)
    return None


def _layout(nodes: list[str], edges: list[Any], widths: dict[str, float], lane: float) -> tuple[dict, dict]:
    """Positions in inches for nodes and for the bends of long edges, and the stops along each edge."""
    acyclic = nx.DiGraph()
    acyclic.add_nodes_from(nodes)
    for parent, child in edges:  # likeliest directions first; one that closes a cycle is laid out backwards
        acyclic.add_edge(*((child, parent) if nx.has_path(acyclic, child, parent) else (parent, child)))
    generations = list(nx.topological_generations(acyclic))
    depth: dict[Any, int] = {node: level for level, own in enumerate(generations) for node in own}
    for node in itertools.chain(*reversed(generations)):
        if acyclic.out_degree(node) > acyclic.in_degree(node):
            depth[node] = min(depth[child] for child in acyclic[node]) - 1
    routes, links = {}, nx.Graph()
    links.add_nodes_from(nodes)
    for edge in edges:
        first, last = depth[edge[0]], depth[edge[1]]
        bends = {(edge, level): level for level in range(first, last, 1 if last > first else -1)[1:]}
        depth |= bends
        routes[edge] = [edge[0], *bends, edge[1]]
        nx.add_path(links, routes[edge])
    layers = [[stop for stop in depth if depth[stop] == level] for level in range(len(generations))]
    across = {stop: float(place) for layer in layers for place, stop in enumerate(layer)}
    for sweep in range(2 * _SWEEPS):
        upwards = sweep % 2 == 1
        for layer in reversed(layers) if upwards else layers:
            wanted = {}
            for stop in layer:
                near = [o for o in links[stop] if sweep >= _SWEEPS or (depth[o] > depth[stop]) == upwards]
                wanted[stop] = np.mean([across[other] for other in near]) if near else across[stop]
            layer.sort(key=wanted.__getitem__)
            across |= _spread(layer, wanted, [max(widths.get(stop, 0), lane) for stop in layer])
    return {stop: (across[stop], -_ROW_INCHES * depth[stop]) for stop in depth}, routes


def _spread(layer: list[Any], wanted: dict, widths: list[float]) -> dict:
    """The positions nearest to those wanted that keep the order and do not overlap."""
    from scipy.optimize import isotonic_regression

    packed = np.cumsum(widths) - np.array(widths) / 2
    slack = isotonic_regression([wanted[stop] for stop in layer] - packed).x if layer else []
    return dict(zip(layer, slack + packed, strict=True))


def _arrow(
    axes: Any, stops: Any, tail: Any, head: Any, both: tuple[float, float] | None, labels: list
) -> None:
    from matplotlib.patches import FancyArrowPatch
    from scipy.interpolate import make_interp_spline

    steps = np.linspace(0, len(stops) - 1, 40 * len(stops))
    curve = make_interp_spline(range(len(stops)), stops, k=min(2, len(stops) - 1))(steps)
    pixels = axes.transData.transform(curve)
    curve = curve[~(tail.contains_points(pixels, radius=3) | head.contains_points(pixels, radius=5))]
    width = 1.2 if both is None else 0.4 + 1.8 * sum(both)
    axes.plot(*curve[:-4].T, color=_EDGE, lw=width, zorder=1)
    head_style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 13, "shrinkA": 0, "shrinkB": 0}
    axes.add_patch(FancyArrowPatch(curve[-8], curve[-1], color=_EDGE, lw=width, **head_style))
    if both is not None:
        spots = curve[[int(len(curve) * share) for share in (0.45, 0.3, 0.6, 0.2, 0.7)]]
        room = [
            min([1.0, *(np.abs((spot - other) / (0.75, 0.17)).max() for other in labels)]) for spot in spots
        ]
        labels.append(spots[np.argmax(room)])
        text = f"{both[0]:.2f} ({both[1]:.2f})" if round(both[1], 2) else f"{both[0]:.2f}"
        style = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none"}
        axes.text(*labels[-1], text, ha="center", va="center", size=7.5, color=_INK, bbox=style, zorder=2)
