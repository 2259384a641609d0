"""A series with its hidden states."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.hmm.decoding import HiddenMarkovStates, find_hidden_markov
from likebayes_pm.hmm.series import with_nan
from likebayes_pm.markov.plots import INK

_MAX_POINTS = 1500
_MAX_LINES = 4
_DRAWS = 100
_MAX_MARKED = 300  # steps that are drawn as points
_MAX_BREAKS = 100  # between sequences


@route
def plot_states(
    model: pm.Model, result: Any = None, *, steps: slice | None = None, observed: str | None = None
) -> Figure:
    """The series over bands that show its Viterbi path, and beneath it the probability of each state.

    ``steps`` picks a range by position. A long series is averaged in bins, and symbols are shown as their
    frequencies. Dotted lines part the sequences.
    """
    return draw_states(find_hidden_markov(model, observed), result, steps)


def draw_states(hmm: HiddenMarkovStates, result: Any, steps: slice | None = None) -> Figure:
    chosen = np.arange(len(hmm.value))[steps or slice(None)]
    if not len(chosen):
        raise InputError(f"steps is {steps}, which has none of the {len(hmm.value)} steps. Widen it.")
    states = hmm.labels("state")
    probabilities = hmm.state_probabilities(result, _DRAWS).values[chosen]
    path = pd.Index(states).get_indexer(hmm.viterbi(result, _DRAWS).values[chosen])
    places = np.asarray(hmm.labels("step"))
    usable = places.dtype.kind in "if" and len(places) > 1 and (np.diff(places) > 0).all()
    x = places[chosen].astype(float) if usable else chosen.astype(float)
    half = np.median(np.diff(x)) / 2 if len(x) > 1 else 0.5
    edges = np.concatenate([[x[0] - half], (x[1:] + x[:-1]) / 2, [x[-1] + half]])

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    colours = np.array([to_rgb(f"C{k}") for k in range(len(states))])
    cuts = _cuts(len(x), _MAX_POINTS)
    bins = edges[np.append(cuts, len(x))]
    bands = 0.75 + 0.25 * _binned(colours[path], cuts)
    top.pcolormesh(bins, [0, 1], bands[None].clip(0, 1), transform=top.get_xaxis_transform(), rasterized=True)
    lines = _series(top, hmm, chosen, x)
    floor = np.zeros(len(cuts))
    for share, colour in zip(_binned(probabilities, cuts).T, colours, strict=True):
        bottom.stairs(floor + share, bins, baseline=floor, fill=True, color=colour, alpha=0.8, lw=0)
        floor = floor + share
    bottom.set(ylim=(0, 1), xlim=(edges[0], edges[-1]), ylabel="probability")
    bottom.set_xlabel(_column_name(hmm.reading[0].index if usable else None, "step"), parse_math=False)
    starts = hmm.arrays.variable("sequence_start")
    breaks = np.flatnonzero(np.isin(chosen[1:], [] if starts is None else starts.get_value())) + 1
    if len(breaks) <= _MAX_BREAKS:
        for ax in (top, bottom):
            ax.vlines(edges[breaks], 0, 1, transform=ax.get_xaxis_transform(), color=INK, lw=0.8, ls=":")
    patches = [
        Patch(color=colour, alpha=0.8, label=f"state {state}{level}")
        for state, level, colour in zip(states[:10], _levels(hmm, result), colours, strict=False)
    ]
    legend = figure.legend(handles=patches + lines, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _series(ax: Axes, hmm: HiddenMarkovStates, chosen: NDArray, x: NDArray) -> list:
    """Draw the observations; return the lines that need a legend."""
    values, names = with_nan(hmm.value[chosen]), hmm.labels("variable")
    title = _column_name(hmm.reading[0].column, "observation")
    cuts = _cuts(len(x), _MAX_POINTS)
    if hmm.emission.categorical:
        names = hmm.labels("symbol") or list(range(int(np.nanmax(values, initial=0)) + 1))
        if len(x) <= _MAX_MARKED:
            ax.plot(x, values, ".", color=INK, ms=5)
            ax.set_yticks(range(len(names)), map(str, names), parse_math=False)
            ax.set_ylim(-0.5, len(names) - 0.5)
            return []
        shown = np.arange(min(len(names), _MAX_LINES))
        values = np.where(np.isnan(values[:, None]), np.nan, values[:, None] == shown)
        cuts, title = _cuts(len(x), min(len(x) // 20, 100)), "frequency"
    for known in hmm.arrays.known.keys() & {"exposure", "trials"}:
        with np.errstate(all="ignore"):
            values, title = (values.T / hmm.arrays.known[known][chosen]).T, f"count / {known}"
    columns = _binned(values.reshape(len(x), -1)[:, :_MAX_LINES], cuts).T
    styles = zip(columns, names or [""], ("-", "--", "-", ":"), (INK, INK, "#8a96a3", INK), strict=False)
    marker = "." if len(x) <= _MAX_MARKED else ""
    centres, lines = _binned(x[:, None], cuts), []
    for y, label, style, colour in styles:
        lines += ax.plot(centres, y, ls=style, color=colour, lw=0.9, marker=marker, ms=4, label=f" {label}")
    low, high = np.nanmin(columns, initial=np.inf), np.nanmax(columns, initial=-np.inf)
    if low < high:
        ax.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
    binning = "" if len(cuts) == len(x) else f", in bins of {len(x) / len(cuts):,.0f}"
    ax.set_ylabel(title + binning, parse_math=False)
    return lines if names else []


def _column_name(given: Any, otherwise: str) -> str:
    return given if isinstance(given, str) else otherwise


def _levels(hmm: HiddenMarkovStates, result: Any) -> list[str]:
    """What to add to each state's name: its mean rate, level or probability, if it has just one."""
    name = next(iter(hmm.emission.supports), "")
    values = [estimate[name] for estimate in hmm.arrays.estimates(result, _DRAWS) if name]
    if not values or values[0].ndim != 1:
        return [""] * hmm.emission.states
    return [f": {name} {value:.3g}" for value in np.mean(values, axis=0)]


def _cuts(count: int, max_bins: int) -> NDArray:
    return np.arange(0, count, math.ceil(count / max_bins))


def _binned(values: NDArray, cuts: NDArray) -> NDArray:
    """Column means between cuts, leaving out NaN."""
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(values), cuts) / np.add.reduceat(1.0 * ~np.isnan(values), cuts)
