"""The coalescent, in a population whose size is constant, exponential or piecewise exponential."""

from math import lgamma
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.dating.ages import (
    TREE_INPUTS,
    NodeAges,
    NodeAgesRV,
    all_at_present,
    assign_in_random_order,
    exprel,
    log_rankings,
)
from likebayes_pm.phylo.dating.calibrations import as_floats
from likebayes_pm.phylo.dating.kernels import coalesce_on_topology, pair_changes

_ATTEMPTS = 10**6  # at drawing the topology; enough for about eight dated tips


class PairChanges(KernelOp):
    signature = "f8(tip),f8(node)->f8(event)"
    kernels = Kernels(pair_changes)


def size_and_intensity(xp: Any, ages: Any, sizes: Any, grid: Any, growth: Any) -> tuple[Any, Any]:
    """At each age, log N and the integral of 1 / N from 0. ``xp`` is NumPy or PyTensor.

    log N runs straight between its values at the ages ``grid``, and then falls at the rate ``growth``. A grid's
    first size also holds at negative ages.
    """
    logs, before = xp.log(sizes), 0.0
    if getattr(grid, "type", grid).shape == (1,):
        start, slope, elapsed = logs[0], growth, ages
    else:
        widths, drops = grid[1:] - grid[:-1], logs[:-1] - logs[1:]
        piece = (ages[:, None] >= grid[1:]).sum(axis=1)
        whole = xp.cumsum(widths * exprel(xp, drops) / sizes[:-1])
        before = xp.concatenate([xp.zeros(1), whole])[piece]
        slope = xp.concatenate([drops / widths, growth[None]])[piece]
        slope = xp.where(ages < 0, 0.0, slope)
        start, elapsed = logs[piece], ages - grid[piece]
    return start - slope * elapsed, before + elapsed * exprel(xp, slope * elapsed) * xp.exp(-start)


def _ages_at(intensities: NDArray, sizes: NDArray, grid: NDArray, growth: NDArray) -> NDArray:
    """The inverse of the intensity; NaN beyond its limit, in a population that was ever larger in the past."""
    at_grid = size_and_intensity(np, grid, sizes, grid, growth)[1]
    piece = np.searchsorted(at_grid[1:], intensities, "right")
    slopes = np.append(-np.diff(np.log(sizes)) / np.diff(grid), growth)[piece]
    if len(grid) > 1:
        slopes = np.where(intensities < 0, 0.0, slopes)
    steady = (intensities - at_grid[piece]) * sizes[piece]
    with np.errstate(all="ignore"):
        return grid[piece] + np.where(slopes == 0, steady, np.log1p(slopes * steady) / slopes)


class CoalescentRV(NodeAgesRV):
    name = "coalescent"
    signature = f"{TREE_INPUTS},(k),(k),()->(node)"
    parameter_names = "- - - - - - - population_size - growth_rate"
    _print_name = ("Coalescent", "\\operatorname{Coalescent}")

    def process_density(
        self, ages: Variable, tip_ages: Variable, parents: Variable, calibrated: Variable, *parameters: Any
    ) -> Any:
        log_sizes, intensities = size_and_intensity(pt, pt.concatenate([tip_ages, ages]), *parameters)
        density = -log_sizes[tip_ages.shape[0] :].sum() - (PairChanges()(tip_ages, ages) * intensities).sum()
        return density, [pt.all(parameters[0] > 0)]

    def draw(
        self, rng: np.random.Generator, tip_ages: NDArray, parents: NDArray, *parameters: Any
    ) -> NDArray:
        tip_times, lineages = (
            size_and_intensity(np, tip_ages, *parameters)[1],
            np.arange(len(tip_ages), 1, -1),
        )
        for _ in range(1000):  # where growth is negative, lineages may never meet
            if tip_ages.any():
                times = coalesce_on_topology(tip_times, parents, rng, _ATTEMPTS)
            else:
                waits = rng.exponential(2 / (lineages * (lineages - 1)))
                times = assign_in_random_order(rng, waits.cumsum(), parents)
            if not len(times):
                break
            if np.isfinite(ages := _ages_at(times, *parameters)).all():
                return ages
        raise ModelError(
            "The coalescent gives this topology too rarely to simulate its ages directly. Draw them with "
            "sample_time_prior(model)."
        )

    def time_scale(self, *parameters: Any) -> Variable:
        sizes, _, growth = parameters
        return 1 / (1 / sizes.mean() + abs(growth))

    def is_unnormalised(self, rv: Variable) -> bool:
        growth = rv.owner.inputs[-1]
        return super().is_unnormalised(rv) or is_random(growth) or bool(current_values([growth])[0] < 0)


class Coalescent(NodeAges):
    r"""The ages of a tree's internal nodes under Kingman's coalescent, given its topology.

    .. math:: p(t) \propto \prod_i \frac{1}{N(t_i)} \exp\left(-\int \binom{k(s)}{2} \frac{ds}{N(s)}\right)

    where :math:`k(s)` lineages exist at age :math:`s`. The value follows the internal nodes of
    ``tree.node_names()``. If all tips have age 0, the density is divided by the probability of the topology,
    and integrates to one. With dated tips that probability depends on :math:`N` and has no closed form: the
    density is then the formula itself, as in BEAST, and `evidence` divides by the mass of the whole prior.

    Parameters
    ----------
    tree : Tree
        Rooted and binary.
    population_size : float or (grid,)
        :math:`N(0)`: the effective number of gene copies times the generation time. With ``grid``, its value
        at each of those ages; log N runs straight between them.
    growth_rate : float
        :math:`g` in :math:`N(s) = N(0) e^{-g s}`. With ``grid`` it applies beyond the last age.
    grid : (grid,)
        Ages that rise from 0.
    tip_ages : (tip,)
        By label, or in the order of ``tree.taxa``. By default all are 0.
    calibrations
        As for `dated_phylogeny`. Their densities multiply this one.

    Examples
    --------
    >>> import pymc as pm, likebayes_pm as lb
    >>> round(float(pm.logp(lb.Coalescent.dist("(a,b);", 2.0), [1.0]).eval()), 4)  # an exponential of mean 2
    -1.1931
    """

    rv_op = CoalescentRV()

    @classmethod
    def dist(
        cls,
        tree: Any,
        population_size: Any,
        growth_rate: Any = 0.0,
        *,
        grid: Any = (0.0,),
        tip_ages: Any = None,
        **kwargs: Any,
    ) -> Variable:
        tree, sizes, grid = as_tree(tree), pt.atleast_1d(as_floats(population_size)), as_floats(grid)
        [ages] = current_values([grid])
        if ages.ndim != 1 or not len(ages) or ages[0] != 0 or not (np.diff(ages) > 0).all():
            raise InputError(f"grid is {ages}. Give ages that rise from 0.")
        if shape_of(sizes) != ages.shape:
            raise InputError(f"population_size has shape {shape_of(sizes)}. Give one for each age of grid=.")
        tips, constant = len(tree.taxa), 0.0
        tip_ages = as_floats(
            by_label(np.zeros(tips) if tip_ages is None else tip_ages, [tree.taxa], "tip_ages")
        )
        if all_at_present(tip_ages):
            log_histories = lgamma(tips + 1) + lgamma(tips) - (tips - 1) * np.log(2)
            constant = log_histories - log_rankings(tree.parents)
        return cls.on_tree(tree, tip_ages, constant, [sizes, grid, growth_rate], **kwargs)
