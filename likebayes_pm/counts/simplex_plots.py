"""Plots on the triangle of three probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.conjugate import draw_dirichlet
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.labels import by_label
from likebayes_pm.counts.hardy_weinberg.locus import read_locus
from likebayes_pm.counts.plots import ACCENT, MODEL, new_figure, plain_legend
from likebayes_pm.counts.tables import category_counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CORNERS = np.array([[0, 0], [0.5, np.sqrt(0.75)], [1, 0]])
_MASSES = (0.99, 0.95, 0.8, 0.5)


def plot_de_finetti(genotypes: Any, *, prior: Any = 1.0) -> "Figure":
    """The de Finetti diagram of a locus with two alleles, in any form that `hardy_weinberg` takes.

    It shows the Hardy-Weinberg parabola, the sample, and the regions that hold 50, 80, 95 and 99% of the
    genotype frequencies' posterior under a Dirichlet ``prior``. Several populations get a set each.
    """
    locus = read_locus(genotypes)
    if len(locus.alleles) != 2:
        raise InputError(
            f"A de Finetti diagram needs two alleles, and there are {len(locus.alleles)}. Pool some."
        )
    return de_finetti(
        locus.labels, locus.counts, None, _concentration(prior, locus.labels), locus.populations
    )


def plot_simplex(counts: Any, *, prior: Any = 1.0) -> "Figure":
    """The Dirichlet ``prior``, the multinomial likelihood of three ``counts``, and the posterior.

    Each panel shades the regions that hold 50, 80, 95 and 99% of the mass, and marks the mode.
    """
    values, labels = category_counts(counts, "counts")
    if len(values) != 3:
        raise InputError(f"A simplex plot needs three categories, and counts has {len(values)}. Pool some.")
    return simplex_panels(labels, values, _concentration(prior, labels))


def _concentration(prior: Any, labels: Sequence[Any]) -> NDArray:
    values = as_numbers(by_label(prior, [labels], "prior"), "prior")
    if values.shape not in ((), (3,)) or (values <= 0).any():
        raise InputError(f"prior is {values.tolist()}. Give one or three Dirichlet concentrations above 0.")
    return np.broadcast_to(values, 3)


def _triangle(axes: Any, labels: Sequence[Any]) -> None:
    axes.fill(*_CORNERS.T, fill=False, color="#444444", linewidth=1)
    for label, corner, offset in zip(labels, _CORNERS, ((0, -11), (0, 9), (0, -11)), strict=True):
        axes.annotate(
            str(label), corner, offset, textcoords="offset points", ha="center", va="center", parse_math=False
        )
    axes.set(aspect="equal", xlim=(-0.06, 1.06), ylim=(-0.08, 0.95))
    axes.set_axis_off()


def _dirichlet_regions(axes: Any, concentration: NDArray, color: Any = MODEL) -> None:
    """Shade highest-density regions, on a grid fitted to the mass so that large samples stay smooth."""
    if (concentration == 1).all():
        axes.fill(*_CORNERS.T, color=color, alpha=0.18, linewidth=0)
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
    x, y = np.moveaxis(points @ _CORNERS, -1, 0)
    for level in levels[levels < density.max()]:
        axes.contourf(x, y, density, [level, density.max() + 1], colors=[color], alpha=0.2)
        axes.contour(x, y, density, [level], colors=[color], linewidths=0.5, linestyles="solid")


def de_finetti(
    labels: Sequence[Any],
    counts: NDArray,
    fitted: NDArray | None,
    prior: Any = 1.0,
    populations: Sequence[str] | None = None,
) -> "Figure":
    """``fitted`` holds a model's genotype probabilities, with a row for each draw."""
    figure, axes = new_figure(6.4, 5)
    _triangle(axes, labels)
    p = np.linspace(0, 1, 200)
    parabola = np.column_stack([p**2, 2 * p * (1 - p), (1 - p) ** 2]) @ _CORNERS
    axes.plot(*parabola.T, color="#444444", linewidth=1, linestyle="--", label="Hardy-Weinberg")
    for i, row in enumerate(np.atleast_2d(counts)):
        color = MODEL if populations is None else f"C{i}"
        _dirichlet_regions(axes, row + prior, color)
        name = "Sample" if populations is None else populations[i]
        axes.plot(
            *row / max(row.sum(), 1) @ _CORNERS, "o", ms=4, color=color, mec="black", label=name, zorder=4
        )
    axes.fill([], [], color=MODEL, alpha=0.3, label="Free posterior: 50, 80, 95, 99%")
    if fitted is not None:
        style = {"s": 3, "alpha": 0.3} if len(fitted) > 1 else {"s": 50, "marker": "D"}
        axes.scatter(*(fitted @ _CORNERS).T, color=ACCENT, linewidths=0, zorder=3, **style)
        axes.plot([], [], "o", ms=4, color=ACCENT, label="This model")
    plain_legend(axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(0.68, 1)))
    return figure


def simplex_panels(labels: Sequence[Any], counts: NDArray, prior: NDArray) -> "Figure":
    figure, panels = new_figure(10, 3.4, panels=3)
    prior = np.broadcast_to(prior, 3)
    parts = {"Prior": prior, "Likelihood": counts + 1.0, "Posterior": prior + counts}
    for axes, (title, concentration) in zip(panels, parts.items(), strict=True):
        _triangle(axes, labels)
        _dirichlet_regions(axes, concentration)
        if (concentration >= 1).all() and concentration.sum() > 3:
            axes.plot(*(concentration - 1) / (concentration.sum() - 3) @ _CORNERS, "+", color=ACCENT)
        numbers = ", ".join(f"{x:g}" for x in (counts if title == "Likelihood" else concentration))
        axes.set_title(
            f"{title}: {'counts ' if title == 'Likelihood' else 'Dirichlet'}({numbers})", fontsize="medium"
        )
    return figure
