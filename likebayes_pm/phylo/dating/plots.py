"""Figures of the root-to-tip regression, of node ages beside their prior, and of population size."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed
from likebayes_pm.markov.plots import axes_for
from likebayes_pm.phylo.clock_plots import label_time_axis, on_time_axis
from likebayes_pm.phylo.clock_times import stored
from likebayes_pm.phylo.dating.regression import RootToTip
from likebayes_pm.phylo.dating.summaries import dated_tree, node_ages, population_sizes

_MAX_NAMED_OUTLIERS, _MAX_NODES = 12, 30
_MAX_RANGE_WITH_MINOR_LABELS = 30  # the ratio of the greatest size to the least
_MAX_PRIOR_SHOWN = 1.6  # times the oldest age that the posterior allows


@route
def plot_root_to_tip(regression: RootToTip, *, ax: Axes | None = None) -> Figure:
    """Draw each tip's distance from the root against its date, with the line and the outliers.

    Parameters
    ----------
    regression
        From `root_to_tip`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_root_to_tip(lb.root_to_tip(lb.example_data("dengue4.nwk"), "names"))
    """
    if not isinstance(regression, RootToTip):
        raise InputError(f"regression is a {type(regression).__name__}. Give the result of root_to_tip.")
    tips, outliers = regression.tips, regression.tips.loc[regression.outliers]
    figure, axes = axes_for(ax, (6.4, 4.2))
    axes.scatter(
        tips["date"], tips["distance"], 16, np.where(tips["outlier"], "tab:red", "tab:blue"), alpha=0.6
    )
    ends = tips.sort_values("date").iloc[[0, -1]]
    axes.plot(ends["date"], ends["distance"] - ends["residual"], color="0.15", linewidth=1.2)
    for taxon in outliers["residual"].abs().nlargest(_MAX_NAMED_OUTLIERS).index:
        place = tips.at[taxon, "date"], tips.at[taxon, "distance"]
        axes.annotate(taxon[:40], place, (4, 3), textcoords="offset points", fontsize=7, parse_math=False)
    title = f"Rate {regression.rate:.3g}, root date {regression.root_date:.6g}, R² {regression.r_squared:.2f}"
    axes.set_title(title, fontsize=10)
    axes.set_ylabel("Substitutions per site from the root")
    label_time_axis(axes, 0.0)
    axes.spines[["right", "top"]].set_visible(False)
    return figure


@route
def plot_node_ages(
    model: pm.Model,
    result: Any = None,
    *,
    prior: bool | xr.DataTree = True,
    prob: float = 0.95,
    random_seed: RandomSeed = 0,
    name: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the interval of each node's age under the posterior, under the prior alone, and as calibrated.

    Of a large tree it shows the calibrated nodes and the largest clades, 30 in all.

    Parameters
    ----------
    model, result, prior, prob, random_seed, name
        As for `node_ages`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.dated_phylogeny({"a": "AC", "b": "AG"}, "(a,b);", "JC69", calibrations={"root": (6, 8)})
    >>> figure = lb.plot_node_ages(model, {"node_age": [7.0]}, prior=False)
    """
    found = dated_tree(model, name)
    table = node_ages(model, result, prior=prior, prob=prob, random_seed=random_seed, name=name)
    calibrated, latest = found.labels("calibration"), stored(found, "latest_date")
    importance = table["tips"] + len(table) * table.index.isin(calibrated)
    table = table.loc[importance.nlargest(max(_MAX_NODES, len(calibrated))).index]
    table = table.sort_values("age" if "age" in table else "prior_age", ascending=False)
    figure, axes = axes_for(ax, (8, 1.4 + 0.3 * len(table)))
    rows = np.arange(len(table))

    def bars(rows: Any, centres: Any, lower: Any, upper: Any, label: str, colour: str) -> None:
        axes.hlines(rows, on_time_axis(lower, latest), on_time_axis(upper, latest), colour, linewidth=2)
        axes.plot(on_time_axis(centres, latest), rows, "o", color=colour, markersize=4, label=label)

    for prefix, offset, label, colour in (
        ("", 0.0, "With the data", "C0"),
        ("prior_", 0.25, "Prior alone", "0.6"),
    ):
        if (centres := table.get(f"{prefix}age")) is not None:
            lower, upper = (table.get(f"{prefix}{end}", centres) for end in ("lower", "upper"))
            bars(rows + offset, centres, lower, upper, label, colour)
    if calibrated:
        low, centres, high = stored(found, "calibration_quantiles").T
        bars(table.index.get_indexer(calibrated) - 0.25, centres, low, high, "Calibration (95%)", "C1")
    axes.set_yticks(rows, [node[:50] for node in table.index], fontsize=8, parse_math=False)
    if "upper" in table:  # a wide prior would leave no room for the rest
        oldest = on_time_axis(_MAX_PRIOR_SHOWN * table["upper"].max(), latest)
        if oldest > axes.get_xlim()[0]:
            axes.set_xlim(oldest, on_time_axis(-0.03 * table["upper"].max(), latest))
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.set_title(f"Node ages, with {100 * prob:g}% intervals", fontsize=10)
    axes.legend(frameon=False, loc="lower left", fontsize=9)
    label_time_axis(axes, latest)
    axes.spines[["right", "top"]].set_visible(False)
    return figure


@route
def plot_population_size(
    model: pm.Model, result: Any, *, prob: float = 0.95, name: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw the median population size through time, with its credible band.

    Parameters
    ----------
    model, result, prob, name
        As for `population_sizes`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.dated_phylogeny({"a": "AC", "b": "AG"}, "(a,b);", "JC69", dates={"a": 0, "b": 1})
    >>> figure = lb.plot_population_size(model, {"node_age": [3.0], "population_size": 8.0})
    """
    sizes = population_sizes(model, result, prob=prob, name=name)
    latest = stored(dated_tree(model, name), "latest_date")
    places = on_time_axis(sizes.index.to_numpy(), latest)
    figure, axes = axes_for(ax, (6.4, 3.8))
    axes.fill_between(places, sizes["lower"], sizes["upper"], alpha=0.25, linewidth=0)
    axes.plot(places, sizes["median"])
    axes.set(yscale="log", ylabel="Effective size \N{MULTIPLICATION SIGN} generation time")
    axes.set_title(f"Population size: median and {100 * prob:g}% credible band", fontsize=10)
    axes.yaxis.set_major_formatter("{x:g}")
    if sizes["upper"].max() < _MAX_RANGE_WITH_MINOR_LABELS * sizes["lower"].min():
        axes.yaxis.set_minor_locator(LogLocator(subs=(2, 3, 5)))
        axes.yaxis.set_minor_formatter("{x:g}")
    axes.margins(x=0)
    label_time_axis(axes, latest)
    axes.spines[["right", "top"]].set_visible(False)
    return figure
