"""A track of intervals along a chromosome, under its base composition."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.options import checked
from likebayes_pm.markov.plots import INK, axes_for

_MIN_WINDOW = 200  # bases
_MAX_WINDOWS = 600


@checked
def plot_track(
    intervals: pd.DataFrame,
    *,
    chrom: str | None = None,
    start: int = 0,
    end: int | None = None,
    sequence: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Intervals along one chromosome, such as those of `cpg_islands`, each as high as its ``probability``.

    Given the chromosome's ``sequence``, its G+C content and its ratio of observed to expected CpG are drawn
    above them, in a second panel. Without it, the track can be drawn on ``ax``.
    """
    if sequence and ax is not None:
        raise InputError(
            "With sequence=, the plot has two panels and cannot go on ax. Leave one of them out."
        )
    if missing := [column for column in ("chrom", "start", "end") if column not in intervals]:
        raise InputError(f"intervals lacks the columns {listing(missing)}. Give a table like a BED file.")
    names = list(intervals["chrom"].unique())
    if chrom is None and len(names) > 1:
        raise InputError(f"intervals covers {listing(names)}. Choose one with chrom=.")
    chrom = (names or [""])[0] if chrom is None else choose("chrom", chrom, names or [chrom])
    rows = intervals[intervals["chrom"] == chrom]
    end = end or (len(sequence) if sequence else int(rows["end"].to_numpy().max(initial=1)))
    if not 0 <= start < min(end, len(sequence) if sequence else end):
        raise InputError(f"start is {start} and end is {end}. Give a region of the chromosome.")
    rows = rows[(rows["end"] > start) & (rows["start"] < end)]
    if sequence:
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        above, track = figure.subplots(2, sharex=True)
        _composition(above, sequence, start, min(end, len(sequence)))
    else:
        figure, track = axes_for(ax, (9, 1.9))
    heights, widths = rows.get("probability", 1.0), rows["end"] - rows["start"]
    track.bar(rows["start"], heights, widths, align="edge", color="C2", ec="C2", lw=0.6)
    track.set(xlim=(start, end), ylim=(0, 1.05), ylabel="probability" if "probability" in rows else "")
    track.set_xlabel(str(chrom), parse_math=False)
    track.xaxis.set_major_formatter(EngFormatter("b"))
    return figure


def _composition(ax: Axes, sequence: str, start: int, end: int) -> None:
    width = max(_MIN_WINDOW, math.ceil((end - start) / _MAX_WINDOWS))
    firsts = np.arange(start, end, width)
    windows = (sequence[first : min(first + width, end)].upper() for first in firsts.tolist())
    counts = [[window.count(kmer) for kmer in ("A", "C", "G", "T", "CG")] for window in windows]
    a, c, g, t, cg = np.array(counts, float).T
    centres, bases = firsts + width / 2, a + c + g + t
    with np.errstate(all="ignore"):
        ax.plot(centres, (c + g) / bases, color=INK, lw=0.9, label="G+C")
        ax.plot(centres, cg * bases / (c * g), color="C1", lw=0.9, label="CpG observed/expected")
    ax.set(ylim=(0, None), ylabel=f"in {width:,} b windows")
    ax.legend(frameon=False, ncols=2, loc=(0, 1.0))
