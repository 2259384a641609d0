"""Figures of trees, of site rates and of the probabilities of substitution models."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.options import route
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.plots import axes_for
from likebayes_pm.phylo.distribution import known_tree
from likebayes_pm.phylo.fitted import length_draws
from likebayes_pm.phylo.sites import site_rates

_MAX_NAMES, _MAX_MODELS = 200, 10


@route
def plot_tree(
    tree: Any, result: Any = None, *, prob: float = 0.95, name: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw a tree with its internal labels, or a model's tree under ``result``.

    For a posterior, a bar at the end of each branch spans the equal-tailed interval of that branch's length.
    """
    bounds, tail = None, (1 - interval_probability(prob)) / 2
    if isinstance(tree, pm.Model):
        found = known_tree(tree, name)
        draws = length_draws(found, result, None)
        tree = found.tree.with_lengths(draws.mean(axis=0))
        bounds = np.quantile(draws, [tail, 1 - tail], axis=0) if np.ptp(draws, axis=0).any() else None
    tree = as_tree(tree)
    figure, axes = axes_for(ax, (8, float(np.clip(1.2 + 0.24 * len(tree.taxa), 2.5, 24))))
    _draw_tree(axes, tree, bounds)
    if bounds is not None:
        axes.set_title(f"Mean branch lengths, with {100 * prob:g}% credible intervals", fontsize=10)
    return figure


def _draw_tree(axes: Axes, tree: Tree, bounds: NDArray | None = None) -> None:
    taxa, children, scaled = len(tree.taxa), tree.children(), not np.isnan(tree.lengths).any()
    x, y = np.zeros(len(children)), np.zeros(len(children))
    row, waiting = 0, [len(children) - 1]
    while waiting:
        node = waiting.pop()
        x[children[node]] = x[node] + (tree.lengths[children[node]] if scaled else 1)
        if node < taxa:
            y[node], row = row, row + 1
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
    if taxa <= _MAX_NAMES:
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
    model: pm.Model,
    result: Any = None,
    *,
    window: int | None = None,
    name: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each site's mean relative rate, and their running mean over ``window`` sites."""
    rates = site_rates(model, result, draws=50, name=name)["mean"]
    window = window or max(1, len(rates) // 120) * 3
    figure, axes = axes_for(ax, (8, 3))
    axes.plot(rates, ".", color="tab:blue", markersize=3, alpha=0.5, rasterized=True, label="Each site")
    smooth = rates.rolling(window, center=True, min_periods=1).mean()
    axes.plot(smooth, color="0.1", linewidth=1.2, label=f"Mean of {window} sites")
    axes.axhline(1, color="0.6", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Site", ylabel="Relative rate", ylim=(0, None))
    axes.margins(x=0.01)
    axes.spines[["right", "top"]].set_visible(False)
    if ax is None:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    else:
        axes.legend(ncols=2, frameon=False)
    return figure


def plot_models(table: pd.DataFrame) -> Figure:
    """A bar for each of the first rows of `substitution_probabilities`, and one for the rest."""
    best, rest = table[:_MAX_MODELS], table["probability"][_MAX_MODELS:]
    bars = {f"{model} ({name})" if name else str(model): p for model, p, name in best.itertuples()}
    if len(rest):
        bars[f"{len(rest)} more"] = rest.sum()
    figure = Figure(figsize=(8, 0.8 + 0.24 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xlabel="Posterior probability")
    axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt="%.3f", padding=3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure
