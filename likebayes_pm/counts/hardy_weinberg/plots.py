"""The de Finetti diagram, and allele frequencies by population."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.counts.hardy_weinberg.locus import read_locus
from likebayes_pm.counts.plots import (
    ACCENT,
    CORNERS,
    MODEL,
    draw_dirichlet_regions,
    draw_intervals,
    draw_triangle,
    label_categories,
    largest_categories,
    new_figure,
    plain_legend,
    prior_concentration,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_ALLELES = 6


@checked
def plot_de_finetti(genotypes: Any, *, prior: Any = 1.0, ax: "Axes | None" = None) -> "Figure":
    """The de Finetti diagram of a locus with two alleles, in any form that `hardy_weinberg` takes.

    It shows the Hardy-Weinberg parabola, the sample, and the regions that hold 50, 80, 95 and 99% of the
    genotype frequencies' posterior under a Dirichlet ``prior``. Several populations get a set each.
    It is drawn on ``ax`` if that is given.
    """
    locus = read_locus(genotypes)
    if len(locus.alleles) != 2:
        raise InputError(
            f"A de Finetti diagram needs two alleles, and there are {len(locus.alleles)}. Pool some."
        )
    concentration = prior_concentration(prior, locus.labels)
    return de_finetti(locus.labels, locus.counts, None, concentration, locus.populations, ax)


def de_finetti(
    labels: Sequence[Any],
    counts: NDArray,
    fitted: NDArray | None,
    prior: Any = 1.0,
    populations: Sequence[str] | None = None,
    ax: Any = None,
) -> "Figure":
    """``fitted`` holds a model's genotype probabilities, with a row for each draw."""
    figure, axes = new_figure(6.4, 5) if ax is None else (ax.get_figure(root=True), ax)
    draw_triangle(axes, labels)
    p = np.linspace(0, 1, 200)
    parabola = np.column_stack([p**2, 2 * p * (1 - p), (1 - p) ** 2]) @ CORNERS
    axes.plot(*parabola.T, color="#444444", linewidth=1, linestyle="--", label="Hardy-Weinberg")
    for i, row in enumerate(np.atleast_2d(counts)):
        color = MODEL if populations is None else f"C{i}"
        draw_dirichlet_regions(axes, row + prior, color)
        name = "Sample" if populations is None else populations[i]
        axes.plot(
            *row / max(row.sum(), 1) @ CORNERS, "o", ms=4, color=color, mec="black", label=name, zorder=4
        )
    axes.fill([], [], color=MODEL, alpha=0.3, label="Free posterior: 50, 80, 95, 99%")
    if fitted is not None:
        style = {"s": 3, "alpha": 0.3} if len(fitted) > 1 else {"s": 50, "marker": "D"}
        axes.scatter(*(fitted @ CORNERS).T, color=ACCENT, linewidths=0, zorder=3, **style)
        axes.plot([], [], "o", ms=4, color=ACCENT, label="This model")
    plain_legend(axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(0.68, 1)))
    return figure


def population_frequencies(draws: "xr.DataArray", allele_counts: NDArray) -> "Figure":
    figure, axes = new_figure()
    shown = largest_categories(allele_counts.sum(axis=0), axes, _MAX_ALLELES)
    if allele_counts.shape[1] == 2:  # one frequency says it all
        shown = shown[:1]
    shares = allele_counts / np.maximum(allele_counts.sum(axis=1, keepdims=True), 1)
    for place, allele in enumerate(shown):
        x = np.arange(len(shares)) + 0.6 * ((place + 0.5) / len(shown) - 0.5)
        draw_intervals(
            axes, x, draws.values[..., allele], f"Allele {draws['allele'].values[allele]}", f"C{place}"
        )
        axes.plot(x, shares[:, allele], "k_", ms=9, label=None if place else "In the sample")
    label_categories(axes, draws["population"].values.tolist())
    axes.set_ylabel("Frequency, with 95% interval")
    plain_legend(figure.legend(frameon=False, loc="outside right upper"))
    return figure
