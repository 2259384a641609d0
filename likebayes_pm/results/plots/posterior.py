"""Plots of one model's posterior: intervals, the prior beside it, and how its chains mixed."""

from math import ceil
from typing import Any

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from pymc.distributions.transforms import Ordered
from scipy.stats import rankdata

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model.circular import nearest_turn
from likebayes_pm.inference.model.prior_mass import transform_steps, unnormalised_by_family
from likebayes_pm.inference.model.roles import likelihood_potentials
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size
from likebayes_pm.results.plots import panels
from likebayes_pm.results.plots.panels import BLUE, CHAINS, FONT, INK, MUTED, ORANGE, PALE, Scale
from likebayes_pm.results.plots.selection import (
    Names,
    entries_of,
    live_model,
    ml_estimate,
    ml_estimates,
    numeric_variables,
    posterior_of,
    variables_to_plot,
    varying_entries,
)

_MAX_LABELLED = 40
_MAX_SCREENED = 2000
_TRACE_POINTS = 250
_ML: dict[str, Any] = {"color": ORANGE, "marker": "D", "ms": 3.5, "ls": ""}


@route
def plot_estimates(result: Any, name: str, *, ax: Axes | None = None) -> Figure:
    """Draw the ML estimate of each entry of a variable, beside its posterior median and 95% credible interval.

    Parameters
    ----------
    result
        An `Analysis`, or a posterior.
    name
        The variable. More than 40 entries are sorted by size and left unnamed.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> analysis = lb.analyse(lb.multinomial({"AA": 81, "Aa": 18, "aa": 1}), random_seed=1)
    >>> figure = lb.plot_estimates(analysis, "probs")
    """
    [array] = numeric_variables(posterior_of(result), name)
    draws = array.values.reshape(array.shape[0] * array.shape[1], -1).astype(float)
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    fitted, estimates = ml_estimates(result), np.full(len(middle), np.nan)
    if name in fitted:
        estimates = fitted[name].broadcast_like(like := array[0, 0]).reindex_like(like).values.ravel()
    places = np.arange(len(middle))
    if len(places) <= _MAX_LABELLED:
        rows = 0.19 * len(places)  # inches
        axes = panels.single_panel(ax, rows + 1, (2.7, 0.5, 6.6, rows + 0.1))
        axes.hlines(places, low, high, color=PALE, lw=5)
        axes.plot(middle, places, "|", color=BLUE, ms=8, mew=1.5)
        axes.plot(estimates, places, **_ML)
        panels.label_rows(axes, [", ".join(map(str, e.sel.values())) or name for e in entries_of(array)])
        axes.set_xlabel(name, fontsize=FONT, color=INK, parse_math=False)
    else:
        order = np.argsort(middle)
        axes = panels.single_panel(ax, 3.2, (0.8, 0.5, 8.5, 2.3))
        axes.fill_between(places + 1, low[order], high[order], step="mid", color=PALE, lw=0)
        axes.plot(places + 1, estimates[order], "D", color=ORANGE, ms=1.2)
        axes.plot(places + 1, middle[order], color=BLUE, lw=1.2)
        axes.set_xlabel(f"{len(places):,} entries, in order of posterior median", fontsize=FONT, color=INK)
        axes.set_ylabel(panels.shortened(name, 34), fontsize=FONT, color=INK, parse_math=False)
    keys: dict[str, dict] = {
        "95% credible interval": {"color": PALE, "lw": 5},
        "Posterior median": {"color": BLUE},
    }
    if np.isfinite(estimates).any():
        keys["ML estimate"] = _ML
    figure = panels.figure_of(axes)
    panels.legend(ax or figure, keys)
    return figure


@route
def plot_prior_posterior(result: Any, var_names: Names = None, *, most: int = 8) -> Figure:
    """Draw each parameter's posterior, with its prior on the same scale and its ML estimate.

    Parameters
    ----------
    result
        An `Analysis`, or a posterior. The prior needs an analysis that has its model.
    var_names
        The variables to draw; by default the smallest come first.
    most
        The largest number of panels. Each entry of a variable takes one.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_prior_posterior(lb.analyse(lb.binomial(7, 10), random_seed=1))
    """
    posterior = posterior_of(result)
    chosen = varying_entries(variables_to_plot(posterior, var_names), whole_number(most, "most"))
    model = live_model(result)
    prior = {} if model is None else _prior(model)
    figure, grid = panels.grid(len(chosen))
    keys: dict[str, dict] = {"Posterior": {"color": PALE, "lw": 7}}
    for axes, (entry, draws) in zip(grid, chosen, strict=True):
        scale = Scale.of(draws)
        values, discrete = scale(draws).ravel(), draws.dtype.kind != "f"
        edges = _bins(values, discrete)
        density = np.histogram(values, edges)[0] / np.diff(edges) / values.size
        axes.stairs(density, edges, fill=True, color=PALE, lw=0)
        axes.stairs(density, edges, color=BLUE, lw=0.9)
        limits = edges[0] - 0.15 * np.ptp(edges), edges[-1] + 0.15 * np.ptp(edges)
        tallest = density.max()
        if entry.name in prior and (prior_values := _finite(scale(entry.of(prior[entry.name])))).size:
            if posterior[entry.name].attrs.get("circular"):
                prior_values = nearest_turn(prior_values, values.mean())
            if discrete:
                places = (edges[1:] + edges[:-1]) / 2
                curve = np.histogram(prior_values, edges)[0] / np.diff(edges) / prior_values.size
            else:
                curve = sample_density(prior_values, places := np.linspace(*limits, 60))
            keys["Prior"] = {"color": INK, "ls": "--", "lw": 1}
            axes.plot(places, curve, **keys["Prior"])
            tallest = min(max(tallest, curve.max()), 2 * tallest)
        if limits[0] <= (estimate := scale(ml_estimate(result, entry))) <= limits[1]:
            keys["ML estimate"] = {"color": ORANGE, "lw": 1.3}
            axes.axvline(float(estimate), **keys["ML estimate"])
        axes.set(xlim=limits, ylim=(-0.03 * tallest, 1.05 * tallest))
        scale.label(axes.set_xticks, limits)
        panels.hide_y(axes)
        panels.set_title(axes, entry.label)
    panels.legend(figure, keys)
    return figure


def _prior(model: pm.Model) -> Point:
    """Prior draws, or none where drawing from the distributions alone would misstate the prior."""
    if len(model.potentials) > len(likelihood_potentials(model)) or unnormalised_by_family(model):
        return {}
    work, rng = workspace(model), np.random.default_rng(0)
    try:
        first = work.with_deterministics(prior_draws(model, 1, rng))
    except NotImplementedError:  # an improper prior, or one without a simulator
        return {}
    count = np.clip(2_000_000 // sum(values.size for values in first.values()), 200, 4000)
    with np.errstate(all="ignore"):
        draws = work.with_deterministics(prior_draws(model, int(count), rng))
    for rv in model.free_RVs:
        if any(isinstance(step, Ordered) for step in transform_steps(model, rv)):
            rises = np.diff(draws[rv.name])
            if (rises > 0).any() and (rises < 0).any():  # only the transform orders it
                return {}
    return draws


def _finite(values: NDArray) -> NDArray:
    return values[np.isfinite(values)]


def _bins(values: NDArray, discrete: bool) -> NDArray:
    low, high = np.quantile(values, [0.002, 0.998])
    if discrete:
        width = np.ceil((high - low + 1) / 40)
        return np.arange(np.floor(low) - 0.5, high + width + 0.5, width)
    return np.linspace(*((low, high) if high > low else (values.min(), values.max())), 33)


def sample_density(draws: NDArray, places: NDArray) -> NDArray:
    """The density from the spacing of the order statistics around each place.

    Unlike a histogram, this works in a window that holds hardly any draws, as a narrow posterior's does.
    """
    ordered, reach = np.sort(draws), max(int(2 * np.sqrt(len(draws))), 1)
    ranks = np.searchsorted(ordered, places)
    first, last = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, len(ordered) - 1)
    with np.errstate(all="ignore"):
        density = (last - first) / len(ordered) / (ordered[last] - ordered[first])
    return np.where((ranks > 0) & (ranks < len(ordered)) & np.isfinite(density), density, 0.0)


@route
def plot_chains(result: Any, var_names: Names = None, *, most: int = 4) -> Figure:
    """Draw the trace and the ranks of each chain, for the entries with the fewest effective draws.

    Chains that agree overlap in the upper row and are level in the lower one (Vehtari et al. 2021).

    Parameters
    ----------
    result
        An `Analysis`, or a posterior.
    var_names
        The variables to choose from; by default all. Of a very large model, the first 2,000 entries are
        screened.
    most
        The largest number of entries to draw.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_chains(lb.sample(lb.binomial(7, 10), random_seed=1))
    """
    screened = varying_entries(numeric_variables(posterior_of(result), var_names), _MAX_SCREENED)
    sizes = effective_sample_size(np.stack([draws for _, draws in screened]).astype(float), "bulk")
    slowest = np.argsort(sizes, kind="stable")[: whole_number(most, "most")]
    figure, grid = panels.grid(2 * len(slowest), across=len(slowest), gutter=0.55)
    for i, trace, ranks in zip(slowest, grid, grid[len(slowest) :], strict=False):
        entry, draws = screened[i]
        scale = Scale.of(draws)
        steps = np.arange(0, draws.shape[1], ceil(draws.shape[1] / _TRACE_POINTS))
        edges, places = np.linspace(0, 1, 11), (rankdata(draws).reshape(draws.shape) - 0.5) / draws.size
        for chain, (values, own) in enumerate(zip(draws, places, strict=True)):
            colour = CHAINS[chain % len(CHAINS)]
            trace.plot(steps, scale(values[steps]), color=colour, lw=0.5, alpha=0.75)
            ranks.stairs(
                np.histogram(own, edges, density=True)[0], edges, baseline=None, color=colour, lw=1.1
            )
        ranks.axhline(1, color=MUTED, lw=0.7, ls=":")
        ranks.set(ylim=(0, max(2, ranks.get_ylim()[1])), xlim=(0, 1))
        ranks.set_xticks([0, 1], ["low", "high"])
        panels.hide_y(ranks)
        trace.set_xticks([0, draws.shape[1]])
        scale.label(trace.set_yticks, trace.get_ylim())
        panels.set_title(trace, entry.label, 28)
        panels.set_title(ranks, f"ranks (ESS {sizes[i]:,.0f})")
    panels.legend(figure, {f"Chain {i}": {"color": c} for i, c in enumerate(CHAINS[: len(draws)])})
    return figure
