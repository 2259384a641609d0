"""Plots of how well models do: against each other, and against data simulated from them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.options import checked, route
from likebayes_pm.inference.compare.comparison import Comparison
from likebayes_pm.inference.compare.predictive_check import PredictiveCheck, statistic_labels
from likebayes_pm.results.plots import panels
from likebayes_pm.results.plots.panels import BLUE, FONT, INK, MUTED, ORANGE, PALE
from likebayes_pm.results.report.tables import cell, loo_differences, outside_range

_ROW = 0.28  # inches
_FAR_LEFT, _FAR_RIGHT = -0.9, 1.9  # a statistic beyond these is an arrow; its simulations span 0 to 1


@route
def plot_comparison(comparison: Comparison) -> Figure:
    """Draw how far each model falls behind the best, in log evidence and in LOO, with two standard errors.

    Parameters
    ----------
    comparison
        The result of `compare`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> models = {"fair": lb.binomial([7, 9, 6], 10, prob=0.5), "biased": lb.binomial([7, 9, 6], 10)}
    >>> figure = lb.plot_comparison(lb.compare(models, random_seed=1))
    """
    if not isinstance(comparison, Comparison):
        raise InputError(f"comparison is a {type(comparison).__name__}. Give the result of compare.")
    table, loo = comparison.table, loo_differences(comparison)
    parts = {"Log Bayes factor": table[["log_bayes_factor", "log_bayes_factor_se"]].to_numpy(float)}
    if comparison.failed:  # the distance from the best is then unknown
        parts["Log Bayes factor"] = np.full((len(table), 2), np.nan)
    if len(loo):
        parts["LOO difference"] = loo.reindex(table.index).to_numpy(float)
    figure = Figure(figsize=(panels.WIDTH, _ROW * len(table) + 0.75))
    left = 0.3 + 0.075 * min(max(map(len, table.index)), 28)
    wide = (panels.WIDTH - left) / 2
    for column, (title, values) in enumerate(parts.items()):
        axes = panels.add_panel(figure, left + column * wide, 0.35, wide - 0.55, _ROW * len(table) + 0.05)
        _shortfalls(axes, *values.T)
        panels.label_rows(axes, list(table.index), 28)
        axes.yaxis.set_visible(column == 0)
        panels.set_title(axes, title)
    return figure


def _shortfalls(axes: Axes, values: NDArray, errors: NDArray) -> None:
    rows, known = np.arange(len(values)), np.isfinite(values)
    reach = 2 * np.nan_to_num(errors, posinf=0)
    axes.barh(rows[known], values[known], 0.6, color=PALE)
    axes.hlines(rows[known], (values - reach)[known], (values + reach)[known], color=BLUE, lw=1.2)
    axes.plot(values[known], rows[known], "o", color=BLUE, ms=4.5)
    axes.axvline(0, color=MUTED, lw=0.8)
    low, high = (values - reach)[known].min(initial=-1.0), (values + reach)[known].max(initial=0.0)
    axes.set_xlim(low - 0.03 * (high - low), high + 0.03 * (high - low))


@checked
def plot_predictive_check(check: PredictiveCheck, *, ax: Axes | None = None) -> Figure:
    """Draw where each statistic of the data falls among its simulated values, each on a scale of its own.

    Parameters
    ----------
    check
        The result of `predictive_check`.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([0, 0, 1, 0, 14, 0, 2, 23])
    >>> figure = lb.plot_predictive_check(lb.predictive_check(model, lb.fit_ml(model), random_seed=1))
    """
    if not isinstance(check, PredictiveCheck):
        raise InputError(f"check is a {type(check).__name__}. Give the result of predictive_check.")
    if (table := check.table).empty:
        raise ModelError("No statistic varies between the simulated data sets, so there is nothing to plot.")
    observed, low, high = (table[column].to_numpy() for column in ("observed", "lower", "upper"))
    with np.errstate(all="ignore"):
        places = np.nan_to_num((observed - low) / (high - low), nan=0.5).clip(_FAR_LEFT, _FAR_RIGHT)
    rows, outside = np.arange(len(table)), outside_range(table).to_numpy()
    labels = statistic_labels(table)
    left = 0.3 + 0.075 * min(max(map(len, labels)), 44)
    axes = panels.single_panel(ax, 0.34 * len(table) + 0.55, (left, 0.05, 6, 0.34 * len(table) + 0.1))
    band: dict = {"color": PALE, "lw": 7}
    axes.hlines(rows, -1, 2, color=PALE, lw=0.6)
    axes.hlines(rows, 0, 1, **band)
    for row, place, out in zip(rows, places, outside, strict=True):
        colour = ORANGE if out else BLUE
        axes.plot(place, row, {_FAR_LEFT: "<", _FAR_RIGHT: ">"}.get(place, "o"), color=colour, ms=5)
        axes.text(place, row - 0.2, cell(observed[row]), color=colour, fontsize=FONT - 1.5, ha="center")
        for x, value, side in ((-0.02, low[row], "right"), (1.02, high[row], "left")):
            axes.text(x, row + 0.38, cell(value), color=MUTED, fontsize=FONT - 1.5, ha=side)
    panels.label_rows(axes, labels, 44)
    axes.set(xlim=(-1.05, 2.05), ylim=(len(table) - 0.45, -0.7))
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(labelcolor=INK)
    dot = {"marker": "o", "ls": "", "ms": 5}
    keys = {"95% of simulations": band, "Observed": dot | {"color": BLUE}}
    if outside.any():
        keys["Observed, outside"] = dot | {"color": ORANGE}
    figure = panels.figure_of(axes)
    panels.legend(ax or figure, keys)
    return figure
