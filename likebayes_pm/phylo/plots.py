"""Pictures of trees, site rates and hidden states."""

from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.fitted import length_draws
from likebayes_pm.phylo.hmm.likelihood import hidden_trees
from likebayes_pm.phylo.hmm.tracks import state_segments, state_track
from likebayes_pm.phylo.likelihood import known_tree
from likebayes_pm.phylo.sites import site_rates

_MOST_NAMES = 200
_MOST_POINTS = 2000
_TRACK_DRAWS = 40


@route
def plot_tree(tree: Any, result: Any = None, *, prob: float = 0.95, name: str | None = None) -> Figure:
    """Draw a tree with its inner labels, or a model's tree under ``result``.

    For a posterior, a bar at the end of each branch spans the equal-tailed interval of that branch's length.
    """
    bounds, tail = None, (1 - interval_probability(prob)) / 2
    if isinstance(tree, pm.Model):
        found = known_tree(tree, name)
        draws = length_draws(found, result, None)
        tree = found.tree.with_lengths(draws.mean(axis=0))
        bounds = np.quantile(draws, [tail, 1 - tail], axis=0) if np.ptp(draws, axis=0).any() else None
    tree = as_tree(tree)
    figure = Figure(figsize=(8, float(np.clip(1.2 + 0.24 * len(tree.taxa), 2.5, 24))), layout="constrained")
    axes = figure.add_subplot()
    draw_tree(axes, tree, bounds)
    if bounds is not None:
        axes.set_title(f"Mean branch lengths, with {100 * prob:g}% credible intervals", fontsize=10)
    return figure


def draw_tree(axes: Axes, tree: Tree, bounds: NDArray | None = None) -> None:
    taxa, children, scaled = len(tree.taxa), tree.children(), not np.isnan(tree.lengths).any()
    x, y = np.zeros(len(children)), np.zeros(len(children))
    row, waiting = 0, [len(children) - 1]
    while waiting:
        node = waiting.pop()
        x[children[node]] = x[node] + (tree.lengths[children[node]] if scaled else 1)
        y[node], row = row, row + (node < taxa)
        waiting += reversed(children[node])
    for node in range(taxa, len(children)):
        y[node] = (y[children[node][0]] + y[children[node][-1]]) / 2
    lines = [[(x[up], y[up]), (x[up], y[node]), (x[node], y[node])] for node, up in enumerate(tree.parents)]
    axes.add_collection(
        LineCollection(lines, colors="0.15", linewidths=1.2 if taxa <= 100 else 0.5, zorder=3)
    )
    ends = x[:-1]
    if bounds is not None:
        lower, ends = x[tree.parents] + bounds
        axes.hlines(y[:-1], lower, ends, color="tab:blue", alpha=0.35, linewidth=min(6, 900 / taxa))
    if taxa <= _MOST_NAMES:
        style: dict[str, Any] = {
            "textcoords": "offset points",
            "fontsize": min(9, 1400 / taxa),
            "parse_math": False,
        }
        for tip, taxon in enumerate(tree.taxa):
            axes.annotate(taxon[:60], (ends[tip], y[tip]), (4, 0), va="center", **style)
        red: dict[str, Any] = {
            "color": "tab:red",
            "zorder": 4,
            "path_effects": [withStroke(linewidth=2.5, foreground="white")],
        }
        for node, label in enumerate(tree.labels, taxa):
            axes.annotate(label[:20], (x[node], y[node]), (-2, 2), ha="right", **red, **style)
    width = max(ends.max(), 1e-9)
    axes.set(xlim=(-0.02 * width, 1.03 * width), ylim=(taxa - 0.4, -0.6), yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.set_xlabel("Substitutions per site")
    axes.xaxis.set_visible(scaled)
    axes.spines["bottom"].set_visible(scaled)


@route
def plot_site_rates(
    model: pm.Model, result: Any = None, *, window: int | None = None, name: str | None = None
) -> Figure:
    """Draw each site's mean relative rate, and their running mean over ``window`` sites."""
    rates = site_rates(model, result, draws=50, name=name)["mean"]
    window = window or max(1, len(rates) // 120) * 3
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(rates, ".", color="tab:blue", markersize=3, alpha=0.5, rasterized=True, label="Each site")
    smooth = rates.rolling(window, center=True, min_periods=1).mean()
    axes.plot(smooth, color="0.1", linewidth=1.2, label=f"Mean of {window} sites")
    axes.axhline(1, color="0.6", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Site", ylabel="Relative rate", ylim=(0, None))
    axes.margins(x=0.01)
    axes.spines[["right", "top"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


@route
def plot_state_track(
    model: pm.Model, result: Any = None, *, start: int = 0, end: int | None = None, name: str | None = None
) -> Figure:
    """Draw a phylo-HMM's state probabilities along the reference, from ``start`` to ``end``.

    A posterior adds a 95% credible band, and bars mark the runs of the Viterbi path. Of two states only the
    first is drawn. A long stretch is averaged in bins.
    """
    labels = hidden_trees(model, name).states
    labels = labels[:1] if len(labels) == 2 else labels
    segments = state_segments(model, result, draws=_TRACK_DRAWS, name=name)
    figure = Figure(figsize=(9, 1.1 + 1.5 * len(labels)), layout="constrained")
    panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for number, (label, axes) in enumerate(zip(labels, panels, strict=True)):
        track = state_track(model, result, label, draws=_TRACK_DRAWS, name=name)
        shown = track[track["position"].between(start, np.inf if end is None else end - 1)].drop(
            columns="chrom"
        )
        if shown.empty:
            raise InputError(
                f"No aligned base lies from {start} to {end}. Choose a stretch of the alignment."
            )
        first, last = shown["position"].iloc[[0, -1]]
        width, colour = (last - first) // _MOST_POINTS + 1, f"C{number}"
        bins = (
            shown.groupby((shown["position"] - first) // width)
            .mean()
            .reindex(range((last - first) // width + 1))
        )
        axes.fill_between(
            bins["position"], bins["lower"], bins["upper"], color=colour, alpha=0.3, linewidth=0
        )
        axes.plot(bins["position"], bins["probability"], color=colour, linewidth=0.9)
        runs = segments[segments["name"] == label]
        axes.broken_barh(
            list(zip(runs["start"], runs["end"] - runs["start"], strict=True)), (1.06, 0.06), color="0.15"
        )
        axes.set(xlim=(first, last + 1), ylim=(0, 1.14), yticks=[0, 0.5, 1])
        axes.set_ylabel("Probability")
        axes.set_title(f"State: {label}", loc="left", fontsize=10, parse_math=False)
        axes.spines[["right", "top"]].set_visible(False)
    axes.set_xlabel(f"Position on {track['chrom'].iloc[0]}", parse_math=False)
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    return figure
