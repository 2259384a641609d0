"""The figure of a tree under a clock, and the axis of time that other figures share with it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.clock_times import NodeTimes
from likebayes_pm.phylo.drawing import draw_tree, tree_axes


def on_time_axis(ages: Any, latest_date: float | None) -> Any:
    """Where ages lie along an axis on which time runs to the right."""
    return (latest_date or 0.0) - ages


def label_time_axis(axes: Axes, latest_date: float | None, label: str = "Age") -> None:
    if latest_date is None:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{0 - x:g}" if x <= 0 else ""))
    else:
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    axes.set_xlabel(label if latest_date is None else "Date")


def plot_time_tree(tree: Tree, times: NodeTimes, prob: float, ax: Axes | None, colours: Any = None) -> Figure:
    """The tree at its mean ages, with a bar over the equal-tailed interval of each age that varies."""
    places, varies = on_time_axis(times.ages, times.latest_date), np.ptp(times.ages, axis=0) > 0
    bars = np.where(varies, np.quantile(places, [(1 - prob) / 2, (1 + prob) / 2], axis=0), np.nan).T
    figure, axes = tree_axes(ax, len(tree.taxa))
    tree = tree.with_lengths(times.durations.mean(axis=0))
    draw_tree(
        axes, tree, origin=places[:, -1].mean(), node_bars=bars if varies.any() else None, colours=colours
    )
    label_time_axis(
        axes, times.latest_date, "Age, in substitutions per site" if times.in_substitutions else "Age"
    )
    if varies.any():
        axes.set_title(f"Mean node ages, with {100 * prob:g}% credible intervals", fontsize=10)
    return figure
