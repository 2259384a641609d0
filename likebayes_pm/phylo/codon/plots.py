"""Figures of selection along a gene, and of the weight of the prior."""

from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.options import route
from likebayes_pm.markov.plots import axes_for
from likebayes_pm.phylo.codon.likelihood import codon_likelihood
from likebayes_pm.phylo.codon.sensitivity import omega_sensitivity
from likebayes_pm.phylo.codon.sites import site_omegas

_MAX_NUMBERED = 25  # codons


@route
def plot_site_omegas(
    model: pm.Model, result: Any = None, *, prob: float = 0.95, draws: int = 400, name: str | None = None
) -> Figure:
    """Draw `site_omegas` along the gene: each codon's mean omega, and below it the probability of omega > 1.

    Parameters
    ----------
    model, result, draws, name
        As in `site_omegas`.
    prob
        Codons with at least this probability are red, and numbered.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> genes = {"a": "ATGAAACCC", "b": "ATGGAACCA", "c": "ATGAGACCG"}
    >>> model = lb.codon_phylogeny(genes, "(a,b,c);", "M1a", kappa=2, p0=0.6, omega0=0.1, branch_length=0.3)
    >>> len(lb.plot_site_omegas(model).axes)
    2
    """
    prob, table = interval_probability(prob), site_omegas(model, result, draws=draws, name=name)
    selected = table["p_positive"] >= prob
    colours, width = np.where(selected, "tab:red", "tab:blue"), float(np.clip(350 / len(table), 0.5, 6))
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    for axes, column, line in ((top, "omega", 1), (bottom, "p_positive", prob)):
        axes.vlines(table.index, 0, table[column], colors=colours, linewidth=width)
        axes.axhline(line, color="0.5", linewidth=0.8, linestyle="--")
        axes.spines[["right", "top"]].set_visible(False)
        axes.margins(x=0.01)
    where = "\non the foreground" if codon_likelihood(model, name).groups.any() else ""
    top.set(ylabel=f"Mean dN/dS{where}", ylim=(0, None))
    bottom.set(xlabel="Codon", ylabel="P(dN/dS > 1)", ylim=(0, 1.05))
    for turn, codon in enumerate(table["p_positive"][selected].nlargest(_MAX_NUMBERED).sort_index().index):
        place = (codon, table.loc[codon, "omega"])
        top.annotate(
            str(codon), place, (0, 2 + 7 * (turn % 2)), textcoords="offset points", ha="center", size=7
        )
    return figure


@route
def plot_omega_sensitivity(
    model: pm.Model, posterior: Any, *, name: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw `omega_sensitivity`, with bars of two Monte Carlo errors. Unreliable points are hollow.

    Parameters
    ----------
    model, posterior, name
        As in `omega_sensitivity`.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> genes = {"a": "ATGAAACCC", "b": "ATGGAACCA", "c": "ATGAGACCG"}
    >>> model = lb.codon_phylogeny(genes, "(a,b,c);", "M2a", kappa=2, branch_length=0.3)
    >>> posterior = lb.sample(model, 200, chains=2, random_seed=1, progressbar=False)
    >>> len(lb.plot_omega_sensitivity(model, posterior).axes)
    1
    """
    table = omega_sensitivity(model, posterior, name=name)
    figure, axes = axes_for(ax, (8, 3))
    for reliable, rows in table.groupby("reliable"):
        face, bars = "tab:blue" if reliable else "white", 2 * rows["change_se"]
        axes.errorbar(rows.index, rows["change"], bars, fmt="o", color="tab:blue", markerfacecolor=face)
    if not table["reliable"].all():
        axes.set_title("Hollow points rest on too few draws to trust", fontsize=10)
    axes.axhline(0, color="0.5", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", ylabel="Change in log Bayes factor")
    axes.set_xlabel("σ of a LogNormal(0, σ) prior on omega, and that prior's 95% quantile")
    axes.set_xticks(table.index, [f"{sigma:g}\n{top:.3g}" for sigma, top in table["omega_95"].items()])
    axes.minorticks_off()
    axes.spines[["right", "top"]].set_visible(False)
    return figure
