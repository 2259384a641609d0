"""The figures of a model of many loci."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.counts.hardy_weinberg.loci.f_statistics import (
    diversity,
    from_components,
    population_components,
    variance_components,
)
from likebayes_pm.counts.plots import DATA, draw_intervals, label_categories, largest_categories, new_figure
from likebayes_pm.io.genotypes.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SHOWN = 40


def _beside_estimates(axes: Any, labels: list[str], estimates: NDArray, draws: NDArray) -> None:
    places = np.arange(len(labels))
    axes.bar(places, estimates, color=DATA, label="Moment estimate")
    draw_intervals(axes, places, draws, "This model, with 95% interval" if len(draws) > 1 else "This model")
    axes.axhline(0, color="#444444", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    label_categories(axes, labels)


def deficits(study: Study, by_locus: NDArray, by_population: NDArray) -> "Figure":
    """F_IS in each sample, and over each locus and population beside a model's draws of those."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6.5), layout="constrained")
    panels = figure.subplot_mosaic([["samples", "loci"], ["samples", "populations"]])
    of_loci = from_components(variance_components(study))["fis"]
    of_populations = from_components(population_components(study).sum(axis=0))["fis"]
    loci = largest_categories(np.nan_to_num(abs(of_loci)), panels["loci"], _MAX_SHOWN, "most extreme")
    populations = largest_categories(study.sizes.sum(axis=0), panels["populations"], _MAX_SHOWN, "largest")
    locus_names, population_names = [study.loci[i] for i in loci], [study.populations[i] for i in populations]

    axes, colors = panels["samples"], colormaps["RdBu_r"].with_extremes(bad=DATA)
    image = axes.imshow(
        diversity(study).fis[np.ix_(loci, populations)], colors, vmin=-1, vmax=1, aspect="auto"
    )
    label_categories(axes, population_names)
    axes.set_yticks(range(len(loci)), locus_names, parse_math=False)
    axes.set(xlabel="Population", ylabel="Locus")
    figure.colorbar(image, ax=axes, location="top", label="$F_{IS}$ of each sample; grey if it has none")
    _beside_estimates(panels["loci"], locus_names, of_loci[loci], by_locus[:, loci])
    _beside_estimates(
        panels["populations"], population_names, of_populations[populations], by_population[:, populations]
    )
    panels["loci"].set(xlabel="Locus", ylabel="$F_{IS}$")
    panels["populations"].set(xlabel="Population", ylabel="$F_{IS}$")
    for panel in panels.values():
        panel.tick_params(labelsize="x-small")
    figure.legend(
        *panels["loci"].get_legend_handles_labels(), frameon=False, ncols=2, loc="outside lower right"
    )
    return figure


def differentiation(study: Study, by_locus: NDArray) -> "Figure":
    """Each locus's F_ST beside a model's draws of it."""
    figure, axes = new_figure(8)
    estimates = from_components(variance_components(study))["fst"]
    loci = largest_categories(np.nan_to_num(estimates), axes, _MAX_SHOWN, "highest")
    _beside_estimates(axes, [study.loci[i] for i in loci], estimates[loci], by_locus[:, loci])
    axes.set(xlabel="Locus", ylabel="$F_{ST}$")
    axes.legend(frameon=False)
    return figure
