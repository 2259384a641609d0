"""A series with its hidden states."""

import math
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.hmm.decoding import HiddenMarkovStates, find_hidden_markov
from likebayes_pm.hmm.series import with_nan
from likebayes_pm.io.tracks import runs
from likebayes_pm.markov.plots import INK

_MAX_POINTS = 1500
_MAX_LINES = 4
_MAX_NAMED_STATES = 10
_DRAWS = 100
_MAX_MARKED = 300  # steps that are drawn as points
_MAX_BREAKS = 100  # between sequences
_MAX_NAMED_SEQUENCES = 30
_MARKS = 700  # places along a state's lane; each is over a pixel wide
_WIDE_GAP = 0.01  # of the axis
_LONG_GAP = 10  # times the usual distance between steps


@route
def plot_states(
    model: pm.Model,
    result: Any = None,
    *,
    steps: slice | None = None,
    sequence: Any = None,
    observed: str | None = None,
) -> Figure:
    """The series, the runs of its Viterbi path in a lane for each state, and the probability of each state.

    However short a run is, it has a visible mark in its lane. A long series is drawn as the mean and range of
    bins, and symbols as their frequencies. Several sequences lie end to end under their names, and a wide gap
    between positions is left blank.

    Parameters
    ----------
    model
        From `hidden_markov`.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    steps
        A range of steps, counting from 0 in the chosen ``sequence`` or else in all the data.
    sequence
        The name of the one sequence to draw, along its own positions.
    observed
        Picks one of several hidden Markov models, by the factory's ``name``.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = {"rate": [2, 20], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> figure = lb.plot_states(lb.hidden_markov([1, 3, 22, 18, 2], emission="poisson", **values))
    >>> [ax.get_ylabel() for ax in figure.axes]
    ['observation', 'path', 'probability']
    """
    return draw_states(find_hidden_markov(model, observed), result, steps, sequence)


def draw_states(
    hmm: HiddenMarkovStates, result: Any, steps: slice | None = None, sequence: Any = None
) -> Figure:
    number = np.repeat(np.arange(len(hmm.sequence_starts)), hmm.sequence_lengths)
    available = (
        np.arange(len(number))
        if sequence is None
        else np.flatnonzero(number == hmm.sequence_number(sequence))
    )
    chosen = np.sort(available[steps or slice(None)])
    if not len(chosen):
        raise InputError(f"steps is {steps}, which has none of the {len(available)} steps. Widen it.")
    states = hmm.labels("state")
    probabilities = hmm.state_probabilities(result, _DRAWS).values[chosen]
    path = pd.Index(states).get_indexer(hmm.viterbi(result, _DRAWS).values[chosen])
    colours = np.array([to_rgb(f"C{k}") for k in range(len(states))])

    shown = list(hmm.emission.parts)[:_MAX_LINES]
    heights = [
        *[2.4 if len(shown) == 1 else 1.5] * len(shown),
        0.2 * min(len(states), _MAX_NAMED_STATES),
        0.9,
    ]
    figure = Figure(figsize=(9, 0.9 + sum(heights)), layout="constrained")
    *panels, lanes, bottom = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    x, edges = _lay_out(bottom, hmm, chosen, number[chosen])
    after_gaps = _steps_after_gaps(x)
    cuts = np.union1d(_cuts(len(x), _MAX_POINTS), after_gaps)
    bins, lines = edges[np.append(cuts, len(x))], []
    bands = (0.75 + 0.25 * _binned(colours[path], cuts))[None].clip(0, 1)
    for column, ax in enumerate(panels):
        ax.pcolormesh(bins, [0, 1], bands, transform=ax.get_xaxis_transform(), rasterized=True)
        lines += _series(ax, hmm, column, chosen, x, cuts)
    _draw_lanes(lanes, path, edges, colours, states)
    floor = np.zeros(len(cuts))
    for share, colour in zip(_binned(probabilities, cuts).T, colours, strict=True):
        bottom.stairs(floor + share, bins, baseline=floor, fill=True, color=colour, alpha=0.8, lw=0)
        floor = floor + share
    bottom.set(ylim=(0, 1), xlim=(edges[0], edges[-1]), ylabel="probability")
    margin = (edges[-1] - edges[0]) / _MARKS  # so that a run beside a gap keeps its mark
    for ax, step in product(figure.axes, after_gaps):
        ax.axvspan(x[step - 1] + margin, x[step] - margin, color="white", lw=0, zorder=2.2)  # over the lines
    breaks = np.flatnonzero(np.diff(number[chosen])) + 1
    if len(breaks) <= _MAX_BREAKS:
        for ax in figure.axes:
            ax.vlines(edges[breaks], 0, 1, transform=ax.get_xaxis_transform(), color=INK, lw=0.8, ls=":")
    patches = [
        Patch(color=colour, alpha=0.8, label=f"state {state}{level}")
        for state, level, colour in zip(
            states[:_MAX_NAMED_STATES], _levels(hmm, result), colours, strict=False
        )
    ]
    legend = figure.legend(handles=patches + lines, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _lay_out(ax: Axes, hmm: HiddenMarkovStates, chosen: NDArray, number: NDArray) -> tuple[NDArray, NDArray]:
    """Label the horizontal axis, and return the place on it of each step and of the edges between steps."""
    places, linked = hmm.step_places(), np.diff(number) == 0
    given, title = places.begin[chosen], next(iter(hmm.positions()), "step")
    dated = given.dtype.kind == "M"
    x = (
        date2num(given)
        if dated
        else given.astype(float)
        if given.dtype.kind in "iuf"
        else np.full(len(given), np.nan)
    )
    changes = np.diff(x)[linked]
    if (
        np.isnan(x).any()
        or ((changes < 0).any() and ((changes > 0).any() or not linked.all()))
        or not changes.any()
    ):
        x, dated, title = (chosen - places.starts[number]).astype(float), False, "step"
    gaps = np.diff(x)
    usual = np.median(gaps[linked & (gaps != 0)]) if gaps[linked].any() else 1.0
    names = [str(name) for names in places.sequences.values() for name in names]
    if linked.all():
        title = f"{title} in {names[number[0]]}" if names else title
        if dated:
            ax.xaxis.set_major_locator(locator := AutoDateLocator())
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            ax.ticklabel_format(axis="x", style="plain", useOffset=False)
    else:
        x = np.append(0, np.where(linked, gaps, usual).cumsum())
        firsts = np.flatnonzero(np.append(True, ~linked))
        middles = (x[firsts] + x[np.append(firsts[1:], len(x)) - 1]) / 2
        named = _cuts(len(firsts), _MAX_NAMED_SEQUENCES)
        texts = [names[i] for i in number[firsts[named]]]
        ax.set_xticks(middles[named], texts, parse_math=False, rotation=90 * (sum(map(len, texts)) > 50))
        title = f"{title}, by {next(iter(places.sequences))}"
    ax.set_xlabel(title, parse_math=False)
    return x, np.concatenate([[x[0] - usual / 2], (x[1:] + x[:-1]) / 2, [x[-1] + usual / 2]])


def _steps_after_gaps(x: NDArray) -> NDArray:
    """The steps that follow a stretch without data, such as a centromere, across which nothing should be drawn."""
    gaps = abs(np.diff(x))
    if not gaps.any():
        return np.zeros(0, int)
    return np.flatnonzero(gaps > max(_WIDE_GAP * gaps.sum(), _LONG_GAP * np.median(gaps[gaps > 0]))) + 1


def _draw_lanes(ax: Axes, path: NDArray, edges: NDArray, colours: NDArray, states: list[Any]) -> None:
    """Mark each state's runs, widened to a grid on which the shortest is still seen."""
    cells = (edges - edges[0]) / (edges[-1] - edges[0]) * _MARKS
    first = np.floor(cells[:-1]).astype(int).clip(0, _MARKS - 1)
    stop = np.ceil(cells[1:]).astype(int).clip(first + 1, _MARKS)
    cell = (edges[-1] - edges[0]) / _MARKS
    for state in np.unique(path):
        opened, closed = (np.bincount(at[path == state], minlength=_MARKS + 1) for at in (first, stop))
        begins, ends = runs((opened - closed).cumsum() > 0)
        spans = list(zip(edges[0] + begins * cell, (ends - begins) * cell, strict=True))
        ax.broken_barh(spans, (state - 0.4, 0.8), color=colours[state], linewidth=1)
    named = _cuts(len(states), _MAX_NAMED_STATES)
    ax.set_yticks(named, [str(states[k]) for k in named], parse_math=False, fontsize=8)
    ax.set(ylim=(-0.6, len(states) - 0.4), ylabel="path")


def _series(ax: Axes, hmm: HiddenMarkovStates, part: int, chosen: NDArray, x: NDArray, cuts: NDArray) -> list:
    """Draw one part of the emission, in bins that begin at ``cuts``; return the lines that need a legend."""
    values, names = with_nan(hmm.value[chosen]), hmm.labels("variable")
    title, (prefix, emission) = (
        _column_name(hmm.reading[0].column, "observation"),
        list(hmm.emission.parts.items())[part],
    )
    if prefix:
        values, title, names = values[:, part], str(names[part]), []
    if emission.circular:  # a line, or a mean, would mislead where angles wrap round
        some = _cuts(len(x), 4 * _MAX_POINTS)
        ax.plot(x[some], values[some], ".", color=INK, ms=4 if len(x) <= _MAX_MARKED else 1.5)
        ax.set_ylim(np.nanmin(values, initial=0) - 0.3, np.nanmax(values, initial=0) + 0.3)
        ax.set_ylabel(title, parse_math=False)
        return []
    if emission.categorical:
        names = hmm.labels(f"{prefix}symbol") or list(range(int(np.nanmax(values, initial=0)) + 1))
        if len(x) <= _MAX_MARKED:
            ax.plot(x, values, ".", color=INK, ms=5)
            ax.set_yticks(range(len(names)), map(str, names), parse_math=False)
            ax.set_ylim(-0.5, len(names) - 0.5)
            return []
        shown = np.arange(min(len(names), _MAX_LINES))
        values = np.where(np.isnan(values[:, None]), np.nan, values[:, None] == shown)
        cuts = np.union1d(_cuts(len(x), min(len(x) // 20, 100)), _steps_after_gaps(x))
        title = f"{title} frequency" if prefix else "frequency"
    for known in set(emission.known) & {"exposure", "trials"}:
        with np.errstate(all="ignore"):
            values, title = (
                (values.T / hmm.arrays.known[known][chosen]).T,
                f"{title if prefix else 'count'} / {known}",
            )
    columns = _binned(values.reshape(len(x), -1)[:, :_MAX_LINES], cuts).T
    styles = zip(columns, names or [""], ("-", "--", "-", ":"), (INK, INK, "#8a96a3", INK), strict=False)
    marker = "." if len(x) <= _MAX_MARKED else ""
    centres, lines = _binned(x[:, None], cuts), []
    for y, label, style, colour in styles:
        lines += ax.plot(centres, y, ls=style, color=colour, lw=0.9, marker=marker, ms=4, label=f" {label}")
    if values.ndim == 1 and len(cuts) < len(x):
        columns = np.array([np.fmin.reduceat(values, cuts), np.fmax.reduceat(values, cuts)])
        ax.fill_between(centres[:, 0], *columns, color=INK, alpha=0.25, lw=0.5)
    low, high = np.nanmin(columns, initial=np.inf), np.nanmax(columns, initial=-np.inf)
    if low < high:
        ax.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
    binning = "" if len(cuts) == len(x) else f",\nin bins of {len(x) / len(cuts):,.0f}"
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
    return [f": {name} {float(f'{value:.3g}'):g}" for value in np.mean(values, axis=0)]


def _cuts(count: int, max_bins: int) -> NDArray:
    return np.arange(0, count, math.ceil(count / max_bins))


def _binned(values: NDArray, cuts: NDArray) -> NDArray:
    """Column means between cuts, leaving out NaN."""
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(values), cuts) / np.add.reduceat(1.0 * ~np.isnan(values), cuts)
