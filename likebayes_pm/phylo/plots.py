"""Figures of trees, of site rates and of the probabilities of substitution models."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers, interval_probability
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.io.text import FilePath, atomic_output
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.plots import axes_for
from likebayes_pm.phylo.clock_plots import plot_time_tree
from likebayes_pm.phylo.clock_times import node_times
from likebayes_pm.phylo.distribution import known_tree
from likebayes_pm.phylo.drawing import draw_tree, node_places, tree_axes
from likebayes_pm.phylo.fitted import length_draws
from likebayes_pm.phylo.mcmc.summaries import consensus_tree
from likebayes_pm.phylo.outgroups import Outgroup, rooted_on
from likebayes_pm.phylo.sites import site_rates
from likebayes_pm.phylo.tip_groups import tip_groups
from likebayes_pm.phylo.topology.distribution import UnknownTree

_MAX_MODELS = 10
# The first six are those of Okabe and Ito's that are dark enough for text; colour-blind readers tell them apart.
_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C564B", "#808000")
_DARKER = np.array([0.8, 0.8, 0.8, 1])
_FORMATS, _DOTS_PER_INCH = ("pdf", "svg", "png"), 300


@route
def plot_tree(
    tree: Any,
    result: Any = None,
    *,
    outgroup: Outgroup = None,
    groups: Any = None,
    min_support: float | None = None,
    prob: float = 0.95,
    name: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a tree, ladderised and with its supports, at a size that suits its number of tips.

    Parameters
    ----------
    tree, result
        A tree, its file or Newick text, the result of `search_tree`, or a posterior over trees, which gives its
        consensus. Or a model with a known tree and its ``result``: for a posterior, a bar at the end of each
        branch then spans the equal-tailed interval, of probability ``prob``, of that branch's length.
        Under a clock the axis is time, and the bars are intervals of node ages.
    outgroup
        A taxon or several, on which the tree is rooted.
    groups
        Colours the tips and their clades, with a legend: ``{group: taxa}``, ``{taxon: group}``, or a table or
        its file with those two columns.
    min_support
        Leave out the supports below this, such as 70 for percentages or 0.9 for probabilities.
    name
        Picks one of several alignments or unknown trees.
    ax
        Axes to draw on. By default the figure is 7.5 inches wide, and as high as its tips need.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_tree("((a:1,b:1)98:1,c:2,d:3);", outgroup="d", groups={"ants": ["a", "b"]})
    >>> [text.get_text() for text in figure.axes[0].texts]
    ['a', 'b', 'c', 'd', '98']
    """
    unit, bounds, tail = "site", None, (1 - interval_probability(prob)) / 2
    if isinstance(tree, pm.Model) and outgroup is None:
        outgroup = tree.coords.get("outgroup")
    if isinstance(tree, pm.Model) and likelihoods(tree, UnknownTree) and result is not None:
        tree = result
    elif isinstance(tree, pm.Model):
        found = known_tree(tree, name)
        if (times := node_times(found, result)) is not None:
            if outgroup is not None:
                raise InputError("Under a clock the root is part of the model. Leave the outgroup out.")
            figure, axes = tree_axes(ax, len(found.tree.taxa))
            return plot_time_tree(found.tree, times, prob, axes, _colours(axes, groups, found.tree))
        unit, draws = found.unit, length_draws(found, result, None)
        tree = found.tree.with_lengths(draws.mean(axis=0))
        bounds = np.quantile(draws, [tail, 1 - tail], axis=0) if np.ptp(draws, axis=0).any() else None
    elif result is not None:
        raise InputError("result goes with a model. Give the model first, or the tree alone.")
    if isinstance(tree, xr.DataTree) or hasattr(tree, "posterior"):
        tree = consensus_tree(tree, name=name)
    tree = as_tree(tree)
    shown = _without_weak_supports(rooted_on(tree, outgroup), min_support)
    figure, axes = tree_axes(ax, len(tree.taxa))
    bars = None if bounds is None else _length_bars(shown, tree, bounds)
    draw_tree(axes, shown, node_bars=bars, colours=_colours(axes, groups, tree))
    axes.set_xlabel(f"Substitutions per {unit}")
    if bounds is not None:
        axes.set_title(f"Mean branch lengths, with {100 * prob:g}% credible intervals", fontsize=10)
    return figure


def _without_weak_supports(tree: Tree, least: float | None) -> Tree:
    """Of a label with several supports, such as IQ-TREE's "80/95", the last counts."""
    if least is None:
        return tree
    values = pd.to_numeric([label.rpartition("/")[2] for label in tree.labels], errors="coerce")
    weak = values < as_numbers(least, "min_support")
    return replace(
        tree, labels=tuple("" if low else label for label, low in zip(tree.labels, weak, strict=True))
    )


def _length_bars(shown: Tree, tree: Tree, bounds: NDArray) -> NDArray:
    """The ends of a bar at each node of ``shown``, which is ``tree`` perhaps with another root.

    ``bounds`` are for the branches of ``tree``. One that a root has divided or joined gets no bar.
    """
    if shown.parents is not tree.parents:
        splits, counts = tree.splits(), Counter([*tree.splits(), *shown.splits()])
        rows = dict(zip(splits, bounds.T, strict=True))
        bounds = np.array([rows[split] if counts[split] == 2 else [np.nan] * 2 for split in shown.splits()]).T
    return np.vstack([(node_places(shown)[0][shown.parents] + bounds).T, [np.nan] * 2])


def _colours(axes: Axes, groups: Any, tree: Tree) -> dict[str, Any]:
    """The colour of each taxon that has a group. The groups get a legend beside the tree."""
    if groups is None:
        return {}
    by_taxon = tip_groups(groups, tree.taxa)
    names = list(dict.fromkeys(by_taxon.values()))
    palette: list[Any] = list(_PALETTE)
    if len(names) > len(palette):
        palette = list(map(tuple, colormaps["turbo"](np.linspace(0.03, 0.97, len(names))) * _DARKER))
    colours = dict(zip(names, palette, strict=False))
    keys = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
    legend = axes.legend(
        keys, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, handlelength=1
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return {taxon: colours[group] for taxon, group in by_taxon.items()}


def figure_format(path: FilePath) -> str:
    if (form := Path(path).suffix.lower().removeprefix(".")) not in _FORMATS:
        raise InputError(f"Cannot tell the format of the figure {path}. End its name in .pdf, .svg or .png.")
    return form


def save_figure(figure: Figure, path: FilePath, overwrite: bool = False) -> None:
    """Write a figure whose text a drawing program can edit."""
    form = figure_format(path)
    with (
        atomic_output(path, overwrite) as temporary,
        rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}),
    ):
        figure.savefig(temporary, format=form, dpi=_DOTS_PER_INCH)


@route
def plot_site_rates(
    model: pm.Model,
    result: Any = None,
    *,
    window: int | None = None,
    name: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each site's mean relative rate, and their running mean.

    Parameters
    ----------
    model, result, name
        As for `site_log_likelihoods`.
    window
        The number of sites in the running mean.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> files = lb.example_data("primates.nex"), lb.example_data("primates.nwk")
    >>> model = lb.phylogeny(*files, "JC69+G4", branch_length=0.1, gamma_shape=0.5)
    >>> figure = lb.plot_site_rates(model, window=30)
    """
    rates = site_rates(model, result, draws=50, name=name)["mean"]
    window = window or max(1, len(rates) // 120) * 3
    figure, axes = axes_for(ax, (8, 3))
    axes.plot(rates, ".", color="tab:blue", markersize=3, alpha=0.5, rasterized=True, label="Each site")
    smooth = rates.rolling(window, center=True, min_periods=1).mean()
    axes.plot(smooth, color="0.1", linewidth=1.2, label=f"Mean of {window} sites")
    axes.axhline(1, color="0.6", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Site", ylabel="Relative rate", ylim=(0, None))
    axes.margins(x=0.01)
    axes.spines[["right", "top"]].set_visible(False)
    if ax is None:
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    else:
        axes.legend(ncols=2, frameon=False)
    return figure


def plot_models(table: pd.DataFrame) -> Figure:
    """A bar for each of the first rows of `substitution_probabilities`, and one for the rest."""
    best, rest = table[:_MAX_MODELS], table["probability"][_MAX_MODELS:]
    bars = {f"{model} ({name})" if name else str(model): p for model, p, name in best.itertuples()}
    if len(rest):
        bars[f"{len(rest)} more"] = rest.sum()
    figure = Figure(figsize=(8, 0.8 + 0.24 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xlabel="Posterior probability")
    axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt="%.3f", padding=3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure
