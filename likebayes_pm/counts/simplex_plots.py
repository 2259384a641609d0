"""Plots on the simplex of three probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.conjugate import draw_dirichlet
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.labels import by_label
from likebayes_pm.counts.plots import ACCENT, MODEL, new_figure
from likebayes_pm.counts.tables import category_counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CORNERS = np.array([[0, 0], [0.5, np.sqrt(0.75)], [1, 0]])
_MASSES = (0.99, 0.95, 0.8, 0.5)


def plot_simplex(counts: Any, *, prior: Any = 1.0) -> "Figure":
    """The Dirichlet ``prior``, the multinomial likelihood of three ``counts``, and the posterior.

    Each panel shades the regions that hold 50, 80, 95 and 99% of the mass, and marks the mode.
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
