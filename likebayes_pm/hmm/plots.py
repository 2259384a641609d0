"""Pictures of hidden states: a series with its state bands, and a genome track."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.options import route
from likebayes_pm.hmm.decoding import find_hidden_markov
from likebayes_pm.hmm.likelihood import HiddenMarkovLikelihood
from likebayes_pm.hmm.series import with_nan

_MOST_POINTS = 1500
_MOST_LINES = 4
_DRAWS = 100
_INK = "#33404d"


@route
def plot_states(
    model: pm.Model, result: Any = None, *, steps: slice | None = None, observed: str | None = None
) -> Figure:
    """The series over bands that show its Viterbi path, and beneath it the probability of each state.

    ``steps`` picks a stretch by position. A long series is averaged in bins, and symbols are shown as their
    frequencies. Dotted lines part the sequences.
    """
    return draw_states(find_hidden_markov(model, observed), result, steps)


def draw_states(shortcut: HiddenMarkovLikelihood, result: Any, steps: slice | None = None) -> Figure:
    chosen = np.arange(len(shortcut.value))[steps or slice(None)]
    if not len(chosen):
        raise InputError(f"steps is {steps}, which has none of the {len(shortcut.value)} steps. Widen it.")
    states = shortcut.labels("state")
    probabilities = shortcut.state_probabilities(result, _DRAWS).values[chosen]
    path = pd.Index(states).get_indexer(shortcut.viterbi(result, _DRAWS).values[chosen])
    places = np.asarray(shortcut.labels("step"))
    usable = places.dtype.kind in "if" and len(places) > 1 and (np.diff(places) > 0).all()
    x = places[chosen].astype(float) if usable else chosen.astype(float)
    half = np.median(np.diff(x)) / 2 if len(x) > 1 else 0.5
    edges = np.concatenate([[x[0] - half], (x[1:] + x[:-1]) / 2, [x[-1] + half]])

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    colours = np.array([to_rgb(f"C{k}") for k in range(len(states))])
    cuts = _cuts(len(x), _MOST_POINTS)
    bins = edges[np.append(cuts, len(x))]
    bands = 0.75 + 0.25 * _binned(colours[path], cuts)
    top.pcolormesh(bins, [0, 1], bands[None].clip(0, 1), transform=top.get_xaxis_transform(), rasterized=True)
    lines = _series(top, shortcut, chosen, x)
    floor = np.zeros(len(cuts))
    for share, colour in zip(_binned(probabilities, cuts).T, colours, strict=True):
        bottom.stairs(floor + share, bins, baseline=floor, fill=True, color=colour, alpha=0.8, lw=0)
        floor = floor + share
    bottom.set(ylim=(0, 1), xlim=(edges[0], edges[-1]), ylabel="probability")
    bottom.set_xlabel(_column_name(shortcut.reading[0].index if usable else None, "step"), parse_math=False)
    starts = shortcut.likelihood.variable("sequence_start")
    breaks = np.flatnonzero(np.isin(chosen[1:], [] if starts is None else starts.get_value())) + 1
    for ax in (top, bottom) if len(breaks) <= 100 else ():
        ax.vlines(edges[breaks], 0, 1, transform=ax.get_xaxis_transform(), color=_INK, lw=0.8, ls=":")
    patches = [
        Patch(color=colour, alpha=0.8, label=f"state {state}{level}")
        for state, level, colour in zip(states[:10], _levels(shortcut, result), colours, strict=False)
    ]
    legend = figure.legend(handles=patches + lines, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _series(ax: Axes, shortcut: HiddenMarkovLikelihood, chosen: NDArray, x: NDArray) -> list:
    """Draw the observations; return the lines that need a legend."""
    values, names, title = (
        with_nan(shortcut.value[chosen]),
        shortcut.labels("variable"),
        _column_name(shortcut.reading[0].column, "observation"),
    )
    cuts = _cuts(len(x), _MOST_POINTS)
    if shortcut.likelihood.emission.name == "categorical":
        names = shortcut.labels("symbol") or list(range(int(np.nanmax(values, initial=0)) + 1))
        if len(x) <= 300:
            ax.plot(x, values, ".", color=_INK, ms=5)
            ax.set_yticks(range(len(names)), map(str, names), parse_math=False)
            ax.set_ylim(-0.5, len(names) - 0.5)
            return []
        shown = np.arange(min(len(names), _MOST_LINES))
        values = np.where(np.isnan(values[:, None]), np.nan, values[:, None] == shown)
        cuts, title = _cuts(len(x), min(len(x) // 20, 100)), "frequency"
    for known in shortcut.likelihood.known.keys() & {"exposure", "trials"}:
        with np.errstate(all="ignore"):
            values, title = (values.T / shortcut.likelihood.known[known][chosen]).T, f"count / {known}"
    columns = _binned(values.reshape(len(x), -1)[:, :_MOST_LINES], cuts).T
    styles = zip(columns, names or [""], ("-", "--", "-", ":"), (_INK, _INK, "#8a96a3", _INK), strict=False)
    marker = "." if len(x) <= 300 else ""
    lines = [
        ax.plot(
            _binned(x[:, None], cuts),
            y,
            ls=style,
            color=colour,
            lw=0.9,
            marker=marker,
            ms=4,
            label=f" {label}",
        )[0]
        for y, label, style, colour in styles
    ]
    low, high = np.nanmin(columns, initial=np.inf), np.nanmax(columns, initial=-np.inf)
    if low < high:
        ax.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
    binning = "" if len(cuts) == len(x) else f", in bins of {len(x) / len(cuts):,.0f}"
    ax.set_ylabel(title + binning, parse_math=False)
    return lines if names else []


def _column_name(given: Any, otherwise: str) -> str:
    return given if isinstance(given, str) else otherwise


def _levels(shortcut: HiddenMarkovLikelihood, result: Any) -> list[str]:
    """What to add to each state's name: its mean rate, level or probability, if it has just one."""
    likelihood = shortcut.likelihood
    name = next(iter(likelihood.emission.supports), "")
    values = [estimate[name] for estimate in likelihood.estimates(result, _DRAWS) if name]
    if not values or values[0].ndim != 1:
        return [""] * likelihood.emission.states
    return [f": {name} {value:.3g}" for value in np.mean(values, axis=0)]


def _cuts(count: int, most: int) -> NDArray:
    return np.arange(0, count, -(-count // most))


def _binned(values: NDArray, cuts: NDArray) -> NDArray:
    """Column means between cuts, leaving out NaN."""
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.nan_to_num(values), cuts) / np.add.reduceat(1.0 * ~np.isnan(values), cuts)


def plot_track(
    intervals: pd.DataFrame,
    *,
    chrom: str | None = None,
    start: int = 0,
    end: int | None = None,
    sequence: str | None = None,
) -> Figure:
    """Intervals along one chromosome, such as those of `cpg_islands`, each as high as its ``probability``.

    Given the chromosome's ``sequence``, its G+C content and its ratio of observed to expected CpG are drawn
    above them.
    """
    if missing := [column for column in ("chrom", "start", "end") if column not in intervals]:
        raise InputError(f"intervals lacks the columns {listing(missing)}. Give a table like a BED file.")
    names = list(intervals["chrom"].unique())
    if chrom is None and len(names) > 1:
        raise InputError(f"intervals covers {listing(names)}. Choose one with chrom=.")
    chrom = (names or [""])[0] if chrom is None else choose("chrom", chrom, names or [chrom])
    rows = intervals[intervals["chrom"] == chrom]
    end = end or (len(sequence) if sequence else int(rows["end"].to_numpy().max(initial=1)))
    if not 0 <= start < min(end, len(sequence) if sequence else end):
        raise InputError(f"start is {start} and end is {end}. Give a stretch of the chromosome.")
    rows = rows[(rows["end"] > start) & (rows["start"] < end)]
    figure = Figure(figsize=(9, 3.6 if sequence else 1.9), layout="constrained")
    axes = figure.subplots(2 if sequence else 1, sharex=True, squeeze=False)[:, 0]
    heights = rows.get("probability", 1.0)
    axes[-1].bar(
        rows["start"], heights, rows["end"] - rows["start"], align="edge", color="C2", ec="C2", lw=0.6
    )
    axes[-1].set(xlim=(start, end), ylim=(0, 1.05), ylabel="probability" if "probability" in rows else "")
    axes[-1].set_xlabel(str(chrom), parse_math=False)
    axes[-1].xaxis.set_major_formatter(EngFormatter("b"))
    if sequence:
        _composition(axes[0], sequence, start, min(end, len(sequence)))
    return figure


def _composition(ax: Axes, sequence: str, start: int, end: int) -> None:
    width = max(200, -(-(end - start) // 600))
    firsts = np.arange(start, end, width)
    pieces = (sequence[first : min(first + width, end)].upper() for first in firsts.tolist())
    a, c, g, t, cg = np.array(
        [[p.count(word) for word in ("A", "C", "G", "T", "CG")] for p in pieces], float
    ).T
    with np.errstate(all="ignore"):
        ax.plot(firsts + width / 2, (c + g) / (a + c + g + t), color=_INK, lw=0.9, label="G+C")
        ax.plot(
            firsts + width / 2,
            cg * (a + c + g + t) / (c * g),
            color="C1",
            lw=0.9,
            label="CpG observed/expected",
        )
    ax.set(ylim=(0, None), ylabel=f"in {width:,} b windows")
    ax.legend(frameon=False, ncols=2, loc=(0, 1.0))
