"""Drawing a tree so that it stays legible from a few tips to several hundred.

The tree is ladderised and each tip has a row. Everything is spaced by the height of a row in points, so the
supports are placed only when the figure is drawn and its size is final.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.plots import axes_for

INK = "0.15"

# Sizes are in points, but for the figure's, which are in inches.
_TIPS, _ROW_HEIGHTS = (10, 50, 150), (20, 12, 8)  # between these numbers of tips, the height is interpolated
_WIDTH, _MARGINS, _MAX_HEIGHT = 7.5, 0.9, 115
_MAX_FONT, _MIN_FONT, _FONT_PER_ROW = 9, 3, 0.78
_SUPPORT_PER_FONT, _MIN_SUPPORT_FONT = 0.8, 5.5
_MAX_NAME, _MAX_SUPPORT = 60, 20  # characters
_NAME_GAP, _SUPPORT_GAP, _CLEARANCE = 3, 1.3, 0.7
_DIGIT_HEIGHT = 0.76  # of the font's size
_PLACES_AT_NODE, _MAX_STEPS = 3, 12
_MAX_SHARE_OF_NAMES = 0.6  # of the width


def tree_axes(ax: Axes | None, taxa: int) -> tuple[Any, Axes]:
    """The figure of ``ax``, or a new one that is tall enough for the names of ``taxa`` tips."""
    height = _MARGINS + taxa * np.interp(taxa, _TIPS, _ROW_HEIGHTS) / 72
    figure, axes = axes_for(ax, (_WIDTH, float(np.clip(height, 2.2, _MAX_HEIGHT))))
    if (
        ax is None
    ):  # text is sized before the layout runs, so the axes start at the height that it will give them
        box, margin = axes.get_position(), _MARGINS / figure.get_figheight()
        axes.set_position((box.x0, margin / 2, box.width, 1 - margin))
        axes.set_in_layout(True)
    return figure, axes


def node_places(tree: Tree) -> tuple[NDArray, NDArray]:
    """Each node's distance from the root, and its row. Of a node's clades the smallest comes first.

    A tree without lengths is a cladogram, with its tips in line.
    """
    taxa, children = len(tree.taxa), tree.children()
    sizes, levels = np.ones(len(children), int), np.zeros(len(children))
    for node in range(taxa, len(children)):
        sizes[node], levels[node] = sizes[children[node]].sum(), levels[children[node]].max() + 1
    lengths = levels[tree.parents] - levels[:-1] if np.isnan(tree.lengths).any() else tree.lengths
    x, y = np.zeros((2, len(children)))
    row, waiting = 0, [len(children) - 1]
    while waiting:
        node = waiting.pop()
        x[children[node]] = x[node] + lengths[children[node]]
        if node < taxa:
            y[node], row = row, row + 1
        waiting += sorted(children[node], key=sizes.__getitem__)[::-1]
    for node in range(taxa, len(children)):
        y[node] = (y[children[node]].min() + y[children[node]].max()) / 2
    return x, y


def draw_tree(
    axes: Axes,
    tree: Tree,
    *,
    origin: float = 0.0,
    node_bars: NDArray | None = None,
    colours: Mapping[str, Any] | None = None,
) -> None:
    """Draw ``tree`` with its root at x = ``origin``, with its tips' names and its internal labels.

    ``node_bars`` has the two ends of a bar for each node, or NaN. ``colours`` are by taxon, and a branch takes
    the colour that all of its tips have.
    """
    taxa, (x, y) = len(tree.taxa), node_places(tree)
    x += origin
    width, height = np.array(axes.bbox.size) * 72 / axes.figure.dpi
    row = height / taxa
    font = min(_MAX_FONT, _FONT_PER_ROW * row)
    inks = _node_colours(tree, colours or {})
    lines = [[(x[up], y[up]), (x[up], y[node]), (x[node], y[node])] for node, up in enumerate(tree.parents)]
    thickness = float(np.clip(row / 11, 0.3, 1.2))
    axes.add_collection(LineCollection(lines, colors=inks[:-1], linewidths=thickness, zorder=3))
    left, ends = x.min(), x
    if node_bars is not None:
        lower, upper = np.sort(node_bars, axis=1).T
        axes.hlines(y, lower, upper, color="tab:blue", alpha=0.35, linewidth=min(6, row / 2))
        left, ends = np.fmin(x, lower).min(), np.fmax(x, upper)
    span = max(ends.max() - left, 1e-9)
    right = left + span
    if font >= _MIN_FONT:
        names = [_shortened(taxon, _MAX_NAME) for taxon in tree.taxa]
        written = [
            _write(axes, name, (ends[tip], y[tip]), font, color=inks[tip], va="center")
            for tip, name in enumerate(names)
        ]
        # The axis is stretched until every name fits within it.
        shares = np.array([_text_width(name, font) + _NAME_GAP for name in names]) / width
        right = left + max(span, ((ends[:taxa] - left) / (1 - shares.clip(max=_MAX_SHARE_OF_NAMES))).max())
        if any(tree.labels):
            _Supports(axes, tree, x, y, font, written)
    axes.set(xlim=(left - 0.025 * span, right + 0.01 * span), ylim=(taxa - 0.3, -0.7), yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    has_lengths = not np.isnan(tree.lengths).any()
    axes.xaxis.set_visible(has_lengths)
    axes.spines["bottom"].set_visible(has_lengths)
    if has_lengths:  # the axis ends with the tree, not with the names
        ticks = axes.xaxis.get_major_locator().tick_values(left, left + span)
        ticks = [tick for tick in ticks if left - 0.02 * span <= tick <= left + 1.01 * span]
        axes.set_xticks(ticks)
        axes.spines["bottom"].set_bounds(min(left, ticks[0]), max(left + span, ticks[-1]))


def _node_colours(tree: Tree, colours: Mapping[str, Any]) -> list[Any]:
    inks = [colours.get(taxon, INK) for taxon in tree.taxa]
    for nodes in tree.children()[len(tree.taxa) :]:
        below = {inks[node] for node in nodes}
        inks.append(below.pop() if len(below) == 1 else INK)
    return inks


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _text_width(text: str, font: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=font), ismath=False)[0]


def _write(axes: Axes, text: str, at: tuple[float, float], font: float, **style: Any) -> Annotation:
    return axes.annotate(
        text, at, (_NAME_GAP, 0), textcoords="offset points", fontsize=font, parse_math=False, **style
    )


class _Supports(Artist):
    """Moves the internal labels, each time the figure is drawn, to where they overlap nothing.

    A label goes above its branch, or else below it, or else to the right of its node. Where all three are
    taken it moves left along its branch's row, and a dotted line leads to its node.
    """

    zorder = 0  # so that it acts before the labels are drawn

    def __init__(
        self, axes: Axes, tree: Tree, x: NDArray, y: NDArray, font: float, names: list[Annotation]
    ) -> None:
        super().__init__()
        self.set_in_layout(False)
        taxa, self.font = len(tree.taxa), max(_SUPPORT_PER_FONT * font, min(font, _MIN_SUPPORT_FONT))
        self.nodes, self.parents, self.names = np.column_stack([x, y]), tree.parents, names
        halo = [withStroke(linewidth=1.5, foreground="white")]
        style = {
            "color": "0.3",
            "zorder": 4,
            "path_effects": halo,
            "va": "center_baseline",
            "in_layout": False,
        }
        labels = dict(enumerate(tree.labels, taxa))
        # The two branches at a two-way root are one split, whose support is written once.
        first, second, *others = np.flatnonzero(tree.parents == len(tree.parents)).tolist()
        if not others and labels.get(first) == labels.get(second):
            labels.pop(first, None)
        self.labels = {
            node: _write(axes, _shortened(label, _MAX_SUPPORT), (x[node], y[node]), self.font, **style)
            for node, label in labels.items()
            if label
        }
        self.leaders = LineCollection([], colors="0.45", linewidths=0.4, linestyles=":", zorder=2)
        axes.add_collection(self.leaders, autolim=False)
        axes.add_artist(self)

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        to_data = self.axes.transData
        scale = 72 / self.axes.figure.dpi
        nodes = to_data.transform(self.nodes) * scale
        ups, lows = nodes[self.parents], nodes[:-1]
        # A box is left, bottom, right and top. Each branch is an upright line and a level one.
        bends = np.column_stack([ups[:, 0], lows[:, 1]])
        branches = np.vstack([_boxes(ups, bends), _boxes(bends, lows)])
        texts = [self._name_box(name, to_data.transform(name.xy) * scale) for name in self.names]
        taken, count = np.vstack([texts, np.empty((len(self.labels), 4))]), len(texts)
        leaders, margin = [], self.axes.bbox.x0 * scale - self.font
        for node, label in self.labels.items():
            size = np.array([_text_width(label.get_text(), self.font), _DIGIT_HEIGHT * self.font])
            offsets = self._offsets(*size)
            corners = nodes[node] + offsets - [0, size[1] / 2]
            boxes = np.hstack([corners, corners + size])
            # Covering text or leaving the figure is worse than crossing any number of branches.
            hidden = _overlaps(boxes, taken[:count]) + (boxes[:, 0] < margin)
            best = int(np.lexsort((_overlaps(boxes, branches), hidden))[0])
            label.xyann, taken[count], count = tuple(offsets[best]), boxes[best], count + 1
            if best >= _PLACES_AT_NODE:
                edge = nodes[node] + offsets[best] + [size[0] if offsets[best, 0] < 0 else 0, 0]
                leaders.append(to_data.inverted().transform(np.array([edge, nodes[node]]) / scale))
        self.leaders.set_segments(leaders)

    @staticmethod
    def _name_box(name: Annotation, at: NDArray) -> list[float]:
        font = float(name.get_fontsize())
        left = at[0] + _NAME_GAP
        return [left, at[1] - font / 2, left + _text_width(name.get_text(), font), at[1] + font / 2]

    @staticmethod
    def _offsets(width: float, height: float) -> NDArray:
        """From the node to the middle of the label's left edge, for each place in order of preference."""
        before, above = -width - _SUPPORT_GAP, height / 2 + _SUPPORT_GAP
        places = [(before, above), (before, -above), (2 * _SUPPORT_GAP, 0)]
        for step in range(1, _MAX_STEPS + 1):
            places += [(before - step * height, rise) for rise in (above, -above, 2 * above, -2 * above)]
        return np.array(places)


def _boxes(starts: NDArray, ends: NDArray) -> NDArray:
    return np.hstack([np.minimum(starts, ends), np.maximum(starts, ends)])


def _overlaps(boxes: NDArray, others: NDArray) -> NDArray:
    """How many of ``others`` each box touches."""
    lower, upper = boxes[:, None, :2] - _CLEARANCE, boxes[:, None, 2:] + _CLEARANCE
    near = others[(others[:, 1] < upper[..., 1].max()) & (others[:, 3] > lower[..., 1].min())]
    return ((lower < near[:, 2:]) & (upper > near[:, :2])).all(axis=2).sum(axis=1)
