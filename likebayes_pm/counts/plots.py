"""Plots of counts and measurements: against what a model predicts, and on the simplex of three probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.conjugate import draw_dirichlet
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.options import checked
from likebayes_pm.counts.tables import category_counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DATA, MODEL, ACCENT = "#b8c2cc", "#1f5fa8", "#c2491d"
_MAX_CATEGORIES = 30
_MAX_LABEL_LENGTH, _MAX_UPRIGHT_TEXT = 24, 45  # in characters: of one tick label, and of all together
_MAX_COUNT_BINS = 70
_MIN_SIMULATIONS = 1000

# The simplex as a triangle, and the probabilities of the regions that are shaded on it.
CORNERS = np.array([[0, 0], [0.5, np.sqrt(0.75)], [1, 0]])
_MASSES = (0.99, 0.95, 0.8, 0.5)


def new_figure(width: float = 6.4, height: float = 3.8, panels: int = 1) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots(1, panels)
    for panel in np.atleast_1d(axes):
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label_categories(axes: Any, labels: Sequence[Any], places: Any = None) -> None:
    names = [str(label)[:_MAX_LABEL_LENGTH] for label in labels]
    crowded = sum(map(len, names)) > _MAX_UPRIGHT_TEXT
    turned = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(names)) if places is None else places, names, parse_math=False, **turned)


def draw_intervals(axes: Any, x: Any, draws: NDArray, label: str, color: Any = MODEL) -> None:
    """The median and the central 95% of ``draws``, whose first axis runs over the draws."""
    low, middle, high = np.quantile(draws, (0.025, 0.5, 0.975), axis=0)
    axes.errorbar(x, middle, [middle - low, high - middle], fmt="o", ms=3.5, color=color, label=label)


def repeat_draws(draws: NDArray) -> NDArray:
    """Enough rows to simulate from, even given a fit's single one."""
    return draws[np.arange(max(len(draws), _MIN_SIMULATIONS)) % len(draws)]


def largest_categories(
    sizes: NDArray, axes: Any, limit: int = _MAX_CATEGORIES, kind: str = "commonest"
) -> NDArray:
    """The positions of the categories to show. The title says so if some are left out."""
    if len(sizes) > limit:
        axes.set_title(f"The {limit} {kind} of {len(sizes)}", fontsize="medium")
    return np.sort(np.argsort(-sizes, kind="stable")[:limit])


def observed_and_expected(
    labels: Sequence[Any], counts: NDArray, simulated: NDArray, unit: str = "Count"
) -> "Figure":
    figure, axes = new_figure()
    shown = largest_categories(counts, axes)
    axes.bar(range(len(shown)), counts[shown], color=DATA, label="Observed")
    draw_intervals(axes, range(len(shown)), simulated[:, shown], "Predicted, with 95% range")
    label_categories(axes, [labels[i] for i in shown])
    axes.set_ylabel(unit)
    axes.legend(frameon=False)
    return figure


def row_shares(labels: Sequence[Any], table: NDArray, simulated: NDArray) -> "Figure":
    figure, axes = new_figure()
    shares, predicted = (t / np.maximum(t.sum(axis=1, keepdims=True), 1) for t in (table[:2000], simulated))
    shown = largest_categories(shares.sum(axis=0), axes, 20)
    x = np.arange(len(shown)) - np.random.default_rng(0).uniform(0.1, 0.35, (len(shares), len(shown)))
    axes.scatter(x, shares[:, shown], s=8, color="#66727e", alpha=0.6, linewidths=0, label="Rows")
    draw_intervals(axes, range(len(shown)), predicted[:, shown], "Predicted, with 95% range")
    label_categories(axes, [labels[i] for i in shown])
    axes.set_ylabel("Share of the row")
    axes.legend(frameon=False)
    return figure


def histogram(values: NDArray, frequencies: NDArray | None, simulated: NDArray) -> "Figure":
    """``simulated`` has a row for each predicted data set, which may be smaller than the real one."""
    figure, axes = new_figure()
    total = len(values) if frequencies is None else frequencies.sum()
    ends = np.quantile(values, [0.0005, 0.9995], weights=frequencies, method="inverted_cdf")
    reach = np.quantile(simulated, [0.005, 0.995])
    low, high = min(ends[0], reach[0]), max(ends[1], reach[1])
    if values.dtype.kind == "i":
        width = np.ceil((high - low + 1) / _MAX_COUNT_BINS)
        edges = np.arange(np.floor(low) - 0.5, high + 0.5 + width, width)
        axes.xaxis.get_major_locator().set_params(integer=True)
    else:
        edges = np.linspace(low, high, int(np.clip(np.sqrt(len(values)), 8, 40)) + 1)
    observed = np.histogram(values, edges, weights=frequencies)[0]
    predicted = np.array([np.histogram(row, edges)[0] for row in simulated]) * (total / simulated.shape[1])
    # Give a smaller simulation the spread of a full one.
    average = predicted.mean(axis=0)
    predicted = average + (predicted - average) * np.sqrt(simulated.shape[1] / total)
    centres = (edges[1:] + edges[:-1]) / 2
    axes.bar(centres, observed, 0.92 * np.diff(edges), color=DATA, label="Observed")
    draw_intervals(axes, centres, predicted, "Predicted, with 95% range")
    axes.set(xlabel="Count" if values.dtype.kind == "i" else "Value", ylabel="Frequency")
    axes.legend(frameon=False)
    return figure


def plain_legend(legend: Any) -> None:
    """Keep users' labels from being read as TeX."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def ellipses(names: Sequence[Any], values: NDArray, mean: NDArray, covariance: NDArray) -> "Figure":
    """A panel for each of the three most strongly correlated pairs."""
    sd = np.sqrt(np.diag(covariance))
    pairs = sorted(
        zip(*np.triu_indices(len(mean), 1), strict=True),
        key=lambda p: -abs(covariance[p]) / sd[p[0]] / sd[p[1]],
    )[:3]
    figure, panels = new_figure(1.5 + 3 * len(pairs), 3.6, len(pairs))
    circle = np.array([f(np.linspace(0, 2 * np.pi, 100)) for f in (np.cos, np.sin)])
    for axes, pair in zip(np.atleast_1d(panels), map(list, pairs), strict=True):
        axes.scatter(*values[:5000, pair].T, s=8, color="#66727e", alpha=0.6, linewidths=0)
        outline = np.linalg.cholesky(covariance[np.ix_(pair, pair)]) @ circle
        for mass in (0.5, 0.95):
            axes.plot(*(mean[pair, None] + np.sqrt(-2 * np.log(1 - mass)) * outline), color=MODEL)
        axes.set_xlabel(str(names[int(pair[0])]), parse_math=False)
        axes.set_ylabel(str(names[int(pair[1])]), parse_math=False)
    return figure


def class_profiles(answers: Sequence[str], weights: NDArray, probs: NDArray) -> "Figure":
    """``probs`` is draw by class by answer."""
    figure, axes = new_figure(7, 4.2)
    shown = largest_categories(np.ptp(probs.mean(axis=0), axis=0), axes, kind="most telling")
    for k, weight in enumerate(weights.mean(axis=0)):
        x = np.arange(len(shown)) + 0.5 * ((k + 0.5) / weights.shape[1] - 0.5)
        draw_intervals(axes, x, probs[:, k, shown], f"Class {k} ({weight:.0%})", f"C{k}")
        axes.plot(x, np.median(probs[:, k, shown], axis=0), color=f"C{k}", linewidth=0.6)
    label_categories(axes, [answers[i] for i in shown])
    axes.set(ylabel="Probability of the answer", ylim=(-0.03, 1.03))
    figure.legend(frameon=False, loc="outside right upper")
    return figure


@checked
def plot_simplex(counts: Any, *, prior: Any = 1.0) -> "Figure":
    """Draw a Dirichlet prior, the multinomial likelihood of three counts, and the posterior.

    Each panel shades the regions that hold 50, 80, 95 and 99% of the mass, and marks the mode.

    Parameters
    ----------
    counts
        Three counts, in any form that `multinomial` takes.
    prior
        The Dirichlet's concentration: one number, or one for each category.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_simplex({"AA": 81, "Aa": 18, "aa": 1}, prior=10)
    """
    values, labels = category_counts(counts, "counts")
    if len(values) != 3:
        raise InputError(f"A simplex plot needs three categories, and counts has {len(values)}. Pool some.")
    return simplex_panels(labels, values, prior_concentration(prior, labels))


def prior_concentration(prior: Any, labels: Sequence[Any]) -> NDArray:
    values = as_numbers(by_label(prior, [labels], "prior"), "prior")
    if values.shape not in ((), (3,)) or (values <= 0).any():
        raise InputError(f"prior is {values.tolist()}. Give one or three Dirichlet concentrations above 0.")
    return np.broadcast_to(values, 3)


def draw_triangle(axes: Any, labels: Sequence[Any]) -> None:
    axes.fill(*CORNERS.T, fill=False, color="#444444", linewidth=1)
    for label, corner, offset in zip(labels, CORNERS, ((0, -11), (0, 9), (0, -11)), strict=True):
        axes.annotate(
            str(label), corner, offset, textcoords="offset points", ha="center", va="center", parse_math=False
        )
    axes.set(aspect="equal", xlim=(-0.06, 1.06), ylim=(-0.08, 0.95))
    axes.set_axis_off()


def draw_dirichlet_regions(axes: Any, concentration: NDArray, color: Any = MODEL) -> None:
    """Shade highest-density regions, on a grid fitted to the mass so that large samples stay smooth."""
    if (concentration == 1).all():
        axes.fill(*CORNERS.T, color=color, alpha=0.18, linewidth=0)
        return
    draws = draw_dirichlet(np.random.default_rng(0), concentration, 20_000).clip(1e-12)
    levels = np.quantile(xlogy(concentration - 1, draws).sum(axis=1), 1 - np.array(_MASSES))
    # The second share, and the third's part of the rest, are a box whose image covers the triangle.
    box = np.column_stack([draws[:, 1], draws[:, 2] / (draws[:, 0] + draws[:, 2])])
    low, high = box.min(axis=0), box.max(axis=0)
    ends = np.clip([low - 0.1 * (high - low), high + 0.1 * (high - low)], 1e-9, 1 - 1e-9)
    height, across = np.meshgrid(*np.linspace(ends[0], ends[1], 160).T)
    points = np.stack([(1 - height) * (1 - across), height, (1 - height) * across], axis=-1)
    density = xlogy(concentration - 1, points).sum(axis=-1)
    x, y = np.moveaxis(points @ CORNERS, -1, 0)
    for level in levels[levels < density.max()]:
        axes.contourf(x, y, density, [level, density.max() + 1], colors=[color], alpha=0.2)
        axes.contour(x, y, density, [level], colors=[color], linewidths=0.5, linestyles="solid")


def simplex_panels(labels: Sequence[Any], counts: NDArray, prior: NDArray) -> "Figure":
    figure, panels = new_figure(10, 3.4, panels=3)
    prior = np.broadcast_to(prior, 3)
    posterior = prior + counts
    parts = {
        f"Prior: Dirichlet({_listed(prior)})": prior,
        f"Likelihood: counts ({_listed(counts)})": counts + 1.0,
        f"Posterior: Dirichlet({_listed(posterior)})": posterior,
    }
    for axes, (title, concentration) in zip(panels, parts.items(), strict=True):
        draw_triangle(axes, labels)
        draw_dirichlet_regions(axes, concentration)
        if (concentration >= 1).all() and concentration.sum() > 3:
            mode = (concentration - 1) / (concentration.sum() - 3)
            axes.plot(*mode @ CORNERS, "+", color=ACCENT)
        axes.set_title(title, fontsize="medium")
    return figure


def _listed(numbers: NDArray) -> str:
    return ", ".join(f"{number:g}" for number in numbers)
