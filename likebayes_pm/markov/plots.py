"""Plots of chains: the transition graph, and states and allele frequencies over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from numpy.typing import NDArray
from scipy.special import betaincinv

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.options import checked
from likebayes_pm.markov.chain import Chain, ContinuousChain, lengths_of_time
from likebayes_pm.markov.chain_analysis import ChainAnalysis

_MAX_NODES = 6

_MAX_TICKS = 24
_RADIUS = 0.2
INK = "#33404d"


def axes_for(ax: Axes | None, size: tuple[float, float]) -> tuple[Any, Axes]:
    """The figure of ``ax``, or a new figure with one set of axes."""
    ax = ax or Figure(figsize=size, layout="constrained").subplots()
    return ax.get_figure(root=True), ax


@checked
def plot_transitions(
    chain: Any, labels: Sequence[Any] | None = None, title: str = "", ax: Axes | None = None
) -> Figure:
    """Draw the transition graph: an arrow for each possible move, with its probability or rate.

    A posterior shows its mean. More than six states are drawn as a heat map.

    Parameters
    ----------
    chain
        A `Chain`, a `ContinuousChain`, or a matrix of probabilities or (with a negative diagonal) rates.
    labels, title
        The names of the states, and a heading.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_transitions([[0.4, 0.6], [0.9, 0.1]], labels=["healthy", "ill"])
    """
    if not isinstance(chain, ChainAnalysis):
        negative = not isinstance(chain, dict) and (as_numbers(chain, "chain") < 0).any()
        chain = (ContinuousChain if negative else Chain)(chain)
    matrix = np.maximum(chain._matrix.mean(axis=0), 0)
    names = [str(label) for label in (chain.states if labels is None else labels)]
    figure, ax = axes_for(ax, (5.6, 3.0 if len(matrix) < 3 else 5.2))
    if len(matrix) > _MAX_NODES:
        _heat_map(ax, matrix, names, "rate" if isinstance(chain, ContinuousChain) else "probability")
    else:
        _graph(ax, matrix, names)
    ax.set_title(title, parse_math=False)
    return figure


def _heat_map(ax: Axes, matrix: NDArray, names: list[str], quantity: str) -> None:
    ax.figure.colorbar(ax.imshow(matrix, cmap="Blues", vmin=0), ax=ax, label=quantity, shrink=0.8)
    ticks = range(0, len(names), math.ceil(len(names) / _MAX_TICKS))
    ax.set_xticks(ticks, [names[i] for i in ticks], rotation=90, parse_math=False)
    ax.set_yticks(ticks, [names[i] for i in ticks], parse_math=False)
    ax.set(xlabel="to", ylabel="from")


def _number(value: float) -> str:
    """Three digits, and more where rounding would hide a chance of leaving."""
    return f"{value:.{int(1.99 - np.log10(1 - value))}f}" if 0.99 < value < 1 - 1e-9 else f"{value:.3g}"


def _graph(ax: Axes, matrix: NDArray, names: list[str]) -> None:
    """States stand on a circle in the complex plane, the first at the left."""
    k = len(matrix)
    places = np.exp(1j * (np.pi - (np.pi / k if k > 2 else 0) - 2 * np.pi * np.arange(k) / k))
    for i, (place, name) in enumerate(zip(places, names, strict=True)):
        ax.add_patch(Circle((place.real, place.imag), _RADIUS, facecolor=f"C{i}", alpha=0.35))
        size = float(np.clip(56 / max(len(name), 1), 7, 13))
        ax.text(place.real, place.imag, name, ha="center", va="center", size=size, parse_math=False)
    for i, j in np.argwhere(matrix > 0):
        start, end = places[i], places[j]
        if i == j:
            turns = np.exp(1j * np.array([0.5, 0.6, -0.6, -0.5]))
            points = start * (1 + _RADIUS * turns * [1, 3.4, 3.4, 1])
            label = start * (1 + 3.2 * _RADIUS)
        else:
            along = (end - start) / abs(end - start)
            offset = 0.13j * along * (matrix[j, i] > 0)
            first, last = start + _RADIUS * along + offset / 2, end - _RADIUS * along + offset / 2
            points = np.array([first, (2 * first + last) / 3 + offset, (first + 2 * last) / 3 + offset, last])
            label = np.dot([0.343, 0.441, 0.189, 0.027], points)  # 30% along, clear of the crossings
        path = Path(np.column_stack([points.real, points.imag]), [Path.MOVETO, *[Path.CURVE4] * 3])
        width = 0.6 + 2.2 * matrix[i, j] / matrix.max()
        ax.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=14, lw=width, color=INK))
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        ax.text(label.real, label.imag, _number(matrix[i, j]), ha="center", va="center", size=9, bbox=box)
    reach = np.concatenate([places * 0.5, places * (1 + 3.2 * _RADIUS * (np.diag(matrix) > 0))])
    ax.set_xlim(reach.real.min() - 0.3, reach.real.max() + 0.3)
    ax.set_ylim(min(reach.imag.min() - 0.3, -0.5), max(reach.imag.max() + 0.3, 0.5))
    ax.set_aspect("equal")
    ax.set_axis_off()


@checked
def plot_occupancy(chain: Any, time: Any, start: Any = None, ax: Axes | None = None) -> Figure:
    """Draw the probability of each state over time, with 95% bands under a posterior.

    Parameters
    ----------
    chain
        A `Chain` or a `ContinuousChain`.
    time
        The last time, or number of steps.
    start
        Where the chain begins, as for its method ``distribution``.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> chain = lb.Chain([[0.4, 0.6], [0.9, 0.1]], states=["healthy", "ill"])
    >>> figure = lb.plot_occupancy(chain, 10, start="ill")
    """
    end = float(lengths_of_time(time, "time").max())
    times = np.linspace(0, end, 61)
    if isinstance(chain, Chain):
        times = np.unique(times.round())
    shares: xr.DataArray = chain.distribution(times, start)
    draws = shares.values.reshape(-1, len(times), len(chain.states))
    figure, ax = axes_for(ax, (6.4, 3.8))
    lines = ax.plot(times, draws.mean(axis=0))
    if len(draws) > 1:
        for line, lower, upper in zip(lines, *np.quantile(draws, [0.025, 0.975], axis=0).mT, strict=True):
            ax.fill_between(times, lower, upper, color=line.get_color(), alpha=0.2, lw=0)
    legend = ax.legend(lines, map(str, chain.states), title="state", frameon=False, loc=(1.01, 0))
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set(xlabel=str(shares.dims[-2]), ylabel="probability", xlim=(0, end or 1), ylim=(0, 1))
    return figure


def draw_trajectories(
    paths: pd.DataFrame, samples: pd.DataFrame, label: str, ago: bool, ax: Axes | None
) -> Figure:
    """Each series' frequency as a band, and each sample with its own 95% interval under a uniform prior."""
    figure, ax = axes_for(ax, (6.4, 3.8))
    for series, path in paths.groupby("series", sort=False):
        [line] = ax.plot(path["time"], path["mean"], label="population")
        ax.fill_between(path["time"], path["lower"], path["upper"], color=line.get_color(), alpha=0.2, lw=0)
        own = samples[samples["series"] == series]
        time, count, size = (own[column].to_numpy() for column in ("time", "count", "size"))
        ends = betaincinv(count + 1, size - count + 1, [[0.025], [0.975]])
        ax.vlines(time, *ends, color=line.get_color(), lw=0.8)
        [dots] = ax.plot(
            time, count / size, "o", color=line.get_color(), mec=INK, clip_on=False, label="sample"
        )
    ax.legend(handles=[line, dots], frameon=False)
    ax.set_xlabel(label, parse_math=False)
    ax.set(ylabel="allele frequency", ylim=(0, min(ax.get_ylim()[1], 1)))
    ax.xaxis.set_inverted(ago)
    return figure
