"""The figure of a phylo-HMM's states along its reference."""

from typing import Any

import numpy as np
import pymc as pm
from matplotlib.figure import Figure

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.markov.segments import state_segments
from likebayes_pm.phylo.hmm.distribution import hidden_trees
from likebayes_pm.phylo.hmm.tracks import state_track

_MAX_POINTS = 2000
_TRACK_DRAWS = 40


@route
def plot_state_track(
    model: pm.Model, result: Any = None, *, start: int = 0, end: int | None = None, name: str | None = None
) -> Figure:
    """Draw a phylo-HMM's state probabilities along the reference.

    A posterior adds a 95% credible band, and bars mark the runs of the Viterbi path. Of two states only the
    first is drawn. A long region is averaged in bins.

    Parameters
    ----------
    model, result, name
        As for `state_track`.
    start, end
        The region of the reference to draw; by default all of it.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> rows = {"a": "ACGTACGTACGT", "b": "ACGTACGTCATG", "c": "ACGTACGTGTAC"}
    >>> fixed = {"branch_length": 1.0, "relative_rate": 0.05, "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> figure = lb.plot_state_track(lb.phylo_hmm(rows, "(a,b,c);", "JC69", **fixed))
    """
    labels = hidden_trees(model, name).states
    labels = labels[:1] if len(labels) == 2 else labels
    segments = state_segments(model, result, draws=_TRACK_DRAWS, name=name)
    figure = Figure(figsize=(9, 1.1 + 1.5 * len(labels)), layout="constrained")
    panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for number, (label, axes) in enumerate(zip(labels, panels, strict=True)):
        track = state_track(model, result, label, draws=_TRACK_DRAWS, name=name)
        inside = track["position"].between(start, np.inf if end is None else end - 1)
        shown = track[inside].drop(columns="chrom")
        if shown.empty:
            raise InputError(f"No aligned base lies from {start} to {end}. Choose a region of the alignment.")
        first, last = shown["position"].iloc[[0, -1]]
        width, colour = (last - first) // _MAX_POINTS + 1, f"C{number}"
        bins = shown.groupby((shown["position"] - first) // width).mean()
        bins = bins.reindex(range((last - first) // width + 1))
        axes.fill_between(
            bins["position"], bins["lower"], bins["upper"], color=colour, alpha=0.3, linewidth=0
        )
        axes.plot(bins["position"], bins["probability"], color=colour, linewidth=0.9)
        runs = segments[segments["state"] == label]
        spans = list(zip(runs["start"], runs["end"] - runs["start"], strict=True))
        axes.broken_barh(spans, (1.06, 0.06), color="0.15", linewidth=0.8)  # the outline shows a short run
        axes.set(xlim=(first, last + 1), ylim=(0, 1.14), yticks=[0, 0.5, 1])
        axes.set_ylabel("Probability")
        axes.set_title(f"State: {label}", loc="left", fontsize=10, parse_math=False)
        axes.spines[["right", "top"]].set_visible(False)
    axes.set_xlabel(f"Position on {track['chrom'].iloc[0]}", parse_math=False)
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    return figure
