"""The departures from equilibrium that a scan found: counted by population, and plotted."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.counts.plots import ACCENT, MODEL, label_categories, plain_legend
from likebayes_pm.io.tables.columns import find_column
from likebayes_pm.io.tables.reading import read_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_P = 1e-6
_GREY = "#8894a0"
_GRID = 1000  # points closer than this share of an axis are drawn as one
_MAX_NAMED_CHROMOSOMES = 30
_MAX_LARGE_DOTS = 500


def _read_scan(scan: Any, *names: str) -> pd.DataFrame:
    if isinstance(scan, str | os.PathLike):
        scan = read_table(scan, text=["chrom", "locus", "population"])
    if not isinstance(scan, pd.DataFrame):
        raise InputError(
            f"scan is a {type(scan).__name__}. Give the table from hardy_weinberg_scan, or its file."
        )
    if "p_value" in scan:  # the test that genotype likelihoods call for takes the place of that of the calls
        is_exact = scan["test"] == "exact" if "test" in scan else False
        scan = scan.assign(
            exact_p=scan["p_value"], mid_p=np.where(is_exact, scan.get("mid_p", np.nan), scan["p_value"])
        )
        if "log10_exact_p" in names:
            scan = scan.assign(log10_exact_p=scan[find_column(scan, "log10_p_value", "scan")])
    for name in names:
        find_column(scan, name, "scan")
    return scan


def _threshold(max_p: float) -> float:
    if np.ndim(max_p) or not 0 < as_numbers(max_p, "max_p") <= 1:
        raise InputError(f"max_p is {max_p!r}. Give a p-value above 0, such as 1e-6.")
    return float(max_p)


@checked
def hardy_weinberg_departures(scan: Any, *, max_p: float = MAX_P) -> pd.DataFrame:
    """How many variants of a scan depart from equilibrium, by population.

    Parameters
    ----------
    scan
        The table from `hardy_weinberg_scan`, or its file.
    max_p
        The largest p-value that counts as a departure. That is the scan's ``p_value`` if it used genotype
        likelihoods, and else its ``exact_p``.

    Returns
    -------
    DataFrame
        The numbers of ``variants``, of those that are ``polymorphic`` among diploids, of ``departures``, and of
        departures with an ``excess`` or a ``deficit`` of heterozygotes.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> scan = lb.hardy_weinberg_scan([[81, 18, 1], [50, 0, 50]])
    >>> lb.hardy_weinberg_departures(scan).loc["all"].to_dict()
    {'variants': 2, 'polymorphic': 2, 'departures': 1, 'excess': 0, 'deficit': 1}
    """
    scan = _read_scan(scan, "exact_p", "inbreeding")
    departs, inbreeding = scan["exact_p"].to_numpy() <= _threshold(max_p), scan["inbreeding"].to_numpy()
    events = {
        "variants": np.ones(len(scan), bool),
        "polymorphic": ~np.isnan(inbreeding),
        "departures": departs,
        "excess": departs & (inbreeding < 0),
        "deficit": departs & (inbreeding > 0),
    }
    if "population" not in scan:
        return pd.DataFrame({name: [np.count_nonzero(event)] for name, event in events.items()}, ["all"])
    return pd.DataFrame(events).groupby(scan["population"].array).sum().rename_axis("population")


@checked
def plot_hardy_weinberg_scan(scan: Any, *, max_p: float = MAX_P) -> "Figure":
    """A scan's Manhattan plot, its heterozygosities, and a Q-Q plot of its mid-p values.

    ``scan`` is the table from `hardy_weinberg_scan`, or its file. Variants with a p-value of at most
    ``max_p`` are marked. Monomorphic ones are left out, and rare ones keep the last panel below its diagonal.
    """
    from matplotlib.figure import Figure

    scan = _read_scan(scan, "n_AA", "n_Aa", "n_aa", "inbreeding", "exact_p", "mid_p", "log10_exact_p")
    limit = _threshold(max_p)
    scan = scan[scan["inbreeding"].notna() | (scan["exact_p"] < 1)]
    if scan.empty:
        raise InputError("No variant of the scan is polymorphic, so there is nothing to plot.")
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplot_mosaic([["genome", "genome"], ["heterozygosity", "qq"]])
    _manhattan_plot(panels["genome"], scan, limit)
    _heterozygosity(panels["heterozygosity"], scan, limit)
    _qq_plot(panels["qq"], scan)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _dots(axes: Any, x: NDArray, y: NDArray, color: Any) -> None:
    if len(x):
        across, up = (np.rint(_GRID * (v - v.min()) / (np.ptp(v) or 1)) for v in (x, y))
        shown = ~pd.Index(across * (_GRID + 1) + up).duplicated()
        size = 3.5 if len(x) > _MAX_LARGE_DOTS else 7
        axes.plot(x[shown], y[shown], ".", ms=size, mew=0, color=color, rasterized=True)


def _manhattan_plot(axes: Any, scan: pd.DataFrame, limit: float) -> None:
    scores, departs = -scan["log10_exact_p"].to_numpy(), scan["exact_p"].to_numpy() <= limit
    if {"chrom", "pos"} <= set(scan) and scan["chrom"].nunique(dropna=False) == 1:
        codes, x = np.zeros(len(scan), int), scan["pos"].to_numpy()
        axes.set_xlabel(f"Position on chromosome {scan['chrom'].iloc[0]}", parse_math=False)
    elif {"chrom", "pos"} <= set(scan):
        codes, names = pd.factorize(scan["chrom"], use_na_sentinel=False)
        spans = scan["pos"].groupby(codes).agg(["min", "max"]).to_numpy(float).T
        widths = spans[1] - spans[0] + 1
        starts = np.cumsum([0, *(widths + 0.01 * widths.sum())])[:-1]
        x = scan["pos"].to_numpy() + (starts - spans[0])[codes]
        named = np.sort(np.argsort(-widths, kind="stable")[:_MAX_NAMED_CHROMOSOMES])
        label_categories(axes, names[named], (starts + widths / 2)[named])
        axes.set_xlabel("Chromosome")
    elif "locus" in scan:
        codes, names = pd.factorize(scan["locus"])
        x, named = codes, np.arange(0, len(names), -(-len(names) // _MAX_NAMED_CHROMOSOMES))
        label_categories(axes, names[named], named)
        axes.set_xlabel("Locus")
    else:
        codes, x = np.zeros(len(scan), int), np.arange(len(scan))
        axes.set_xlabel("Polymorphic variant")
    for parity, color in enumerate((MODEL, _GREY)):
        own = ~departs & (codes % 2 == parity)
        _dots(axes, x[own], scores[own], color)
    _dots(axes, x[departs], scores[departs], ACCENT)
    axes.axhline(-np.log10(limit), color=ACCENT, linewidth=0.8, linestyle="--", label=f"p = {limit:g}")
    axes.set_ylabel("−log₁₀ p" if "p_value" in scan else "−log₁₀ exact p")
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)


def _heterozygosity(axes: Any, scan: pd.DataFrame, limit: float) -> None:
    scan = scan[scan["inbreeding"].notna()]
    counts, departs = scan[["n_AA", "n_Aa", "n_aa"]].to_numpy(), scan["exact_p"].to_numpy() <= limit
    first, mixed, _ = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).T
    freq = first + mixed / 2
    if "p_value" in scan:
        estimated = _read_scan(scan, "test", "allele_freq")["test"].to_numpy() != "exact"
        freq = np.where(estimated, scan["allele_freq"], freq)
        mixed = np.where(estimated, 2 * freq * (1 - freq) * (1 - scan["inbreeding"]), mixed)
    for own, color in ((~departs, _GREY), (departs, ACCENT)):
        _dots(axes, freq[own], mixed[own], color)
    p = np.linspace(0, 1, 200)
    axes.plot([0, 0.5, 1], [0, 1, 0], color="#444444", linewidth=0.6)
    axes.plot(p, 2 * p * (1 - p), color="#222222", linewidth=1, linestyle="--", label="Equilibrium")
    axes.set(xlabel="Frequency of the row's allele", ylabel="Share of heterozygotes", ylim=(-0.02, 1.02))
    axes.legend(frameon=False, loc="upper right")


def _qq_plot(axes: Any, scan: pd.DataFrame) -> None:
    from matplotlib import colormaps

    # Where the p-value underflows, its log stands in for that of the mid-p, which is within a factor of 2.
    scores = -np.log10(scan["mid_p"].where(scan["mid_p"] > 0)).fillna(scan["log10_exact_p"])
    groups = list(scores.groupby(scan["population"].array)) if "population" in scan else [(None, scores)]
    colors = colormaps["tab10" if len(groups) <= 10 else "tab20"]
    for i, (_, own) in enumerate(groups):
        expected = -np.log10((np.arange(len(own)) + 0.5) / len(own))
        _dots(axes, expected, np.sort(own)[::-1], colors(i % 20))
    axes.axline((0, 0), (1, 1), color="#222222", linewidth=1, linestyle="--")
    axes.set(xlabel="Expected −log₁₀ p", ylabel=f"Observed −log₁₀ {'p' if 'p_value' in scan else 'mid-p'}")
    if 1 < len(groups) <= 20:
        names = [str(name) for name, _ in groups]
        style = {"frameon": False, "ncols": 2, "fontsize": "small", "markerscale": 2}
        plain_legend(axes.legend(axes.lines[: len(groups)], names, **style))
