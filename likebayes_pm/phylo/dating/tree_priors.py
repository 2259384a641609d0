"""Adding the ages of tips and nodes to a model, under one of the named tree priors."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free, parameter, refuse_unused
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, REAL, Support
from likebayes_pm.inference.model.roles import declare
from likebayes_pm.phylo.dating.birth_death import BirthDeath
from likebayes_pm.phylo.dating.coalescent import Coalescent
from likebayes_pm.phylo.dating.random_walk import LogNormalWalk
from likebayes_pm.phylo.dating.timeline import Timeline

PARAMETERS = {
    "coalescent": ("population_size",),
    "exponential_growth": ("population_size", "growth_rate"),
    "skygrid": ("population_size", "skygrid_sigma", "grid"),
    "yule": ("birth_rate",),
    "birth_death": ("birth_rate", "death_rate", "sampling_fraction"),
}
_SHARE = Support("a share above 0 and at most 1", 0.0, 1.0, strict=True)
_GRID_PIECES, _MAX_GRID_PIECES = 10, 1000
_MAX_SIZE_PRECISION = 4.0  # of a skygrid size's pseudo-observation: a few coalescences' worth


def add_tip_ages(timeline: Timeline) -> Variable:
    """Add ``latest_date``, and ``tip_date`` for the tips whose date is a range; return every tip's age."""
    least, greatest = timeline.tip_ages.T
    ages = data("least_tip_age", least, (dimension("taxon", timeline.tree.taxa),))
    if timeline.dates is None:
        return ages
    latest, uncertain = data("latest_date", timeline.latest_date), np.flatnonzero(least < greatest)
    if not len(uncertain):
        return ages
    dims = (dimension("uncertain_taxon", [timeline.tree.taxa[tip] for tip in uncertain]),)
    dates = pm.Uniform(claim("tip_date"), *timeline.dates[uncertain].T, dims=dims)
    declare(pm.modelcontext(None), prior=dates.name)
    dates.tag.keeps_width = True
    return ages[uncertain].set(latest - dates)


def add_node_ages(
    timeline: Timeline,
    tip_ages: Variable,
    tree_prior: str,
    given: Mapping[str, Parameter],
    scale: Variable,
    rough_root_age: float,
) -> Variable:
    """Add the tree prior's parameters and ``node_age``. ``scale`` is the unit of time of the default priors."""
    refuse_unused(given, PARAMETERS[tree_prior], f"The tree prior {tree_prior!r}")
    tree, nodes = timeline.tree, timeline.names[len(timeline.tree.taxa) :]
    options: dict[str, Any] = {"by_node": timeline.calibrations, "dims": (dimension("node", nodes),)}
    if timeline.calibrations:
        dims = dimension("calibration", [nodes[node] for node in timeline.calibrations])
        quantiles = [found.quantiles for found in timeline.calibrations.values()]
        data("calibration_quantiles", quantiles, (dims, dimension("percent", [2.5, 50.0, 97.5])))
    if "birth_rate" in PARAMETERS[tree_prior]:
        if timeline.tip_ages.any():
            raise InputError(
                f"The tree prior {tree_prior!r} is for tips that all live now, but their dates differ or are "
                'ranges. Use "coalescent", "exponential_growth" or "skygrid", or leave dates= out.'
            )
        ages = BirthDeath.calibrated(claim("node_age"), tree, *_rates(tree_prior, given, scale), **options)
    else:
        size = parameter(
            "population_size",
            given["population_size"],
            default=lambda: pm.LogNormal.dist(pt.log(scale), 2.0),
            support=POSITIVE,
        )
        if tree_prior == "exponential_growth":
            options["growth_rate"] = parameter(
                "growth_rate",
                given["growth_rate"],
                default=lambda: pm.Normal.dist(0.0, 5 / scale),
                support=REAL,
            )
            options["growth_rate"].tag.unit = 1 / rough_root_age
        elif tree_prior == "skygrid":
            size, options["grid"] = _skygrid(size, given, rough_root_age, len(nodes))
        ages = Coalescent.calibrated(claim("node_age"), tree, size, tip_ages=tip_ages, **options)
    declare(pm.modelcontext(None), prior=ages.name)  # maximum likelihood estimates the ages, as is usual
    return ages


def _rates(tree_prior: str, given: Mapping[str, Parameter], scale: Variable) -> list[Variable]:
    birth = parameter(
        "birth_rate",
        given["birth_rate"],
        default=lambda: pm.LogNormal.dist(pt.log(2 / scale), 1.5),
        support=POSITIVE,
    )
    if tree_prior == "yule":
        return [birth]
    death = parameter(
        "death_rate", given["death_rate"], default=lambda: pm.Uniform.dist(0.0, birth), support=NONNEGATIVE
    )
    fraction = 1.0 if given["sampling_fraction"] is None else given["sampling_fraction"]
    sampled = parameter("sampling_fraction", fraction, default=lambda: pm.Beta.dist(1.0, 1.0), support=_SHARE)
    return [birth, death, sampled]


def _skygrid(
    size: Variable, given: Mapping[str, Parameter], root_age: float, nodes: int
) -> tuple[Variable, Variable]:
    """Add ``skygrid_size``, a random walk back from the present size; return all the sizes and their ages."""
    grid: Any = _GRID_PIECES if given["grid"] is None or is_free(given["grid"]) else given["grid"]
    if isinstance(grid, Integral):
        pieces = whole_number(grid, "grid", maximum=_MAX_GRID_PIECES)
        grid = np.linspace(0, float(f"{root_age:.2g}"), pieces + 1)[1:].round(12)
    ages = np.atleast_1d(as_numbers(grid, "grid"))
    ages = ages[1:] if ages.ndim == 1 and len(ages) > 1 and ages[0] == 0 else ages
    if ages.ndim != 1 or not 0 < len(ages) <= _MAX_GRID_PIECES or not (np.diff(ages, prepend=0) > 0).all():
        raise InputError(
            f"grid is {grid!r}. Give a number of pieces, or at most 1,000 ages that rise from 0."
        )
    sigma = parameter(
        "skygrid_sigma", given["skygrid_sigma"], default=lambda: pm.Gamma.dist(2.0, 1.0), support=POSITIVE
    )
    ones = np.ones(len(ages))
    sizes = LogNormalWalk(  # from the oldest age, since each entry steps from a later one
        claim("skygrid_size"),
        size,
        sigma,
        np.diff(ages, prepend=0)[::-1] / ages[-1],
        np.append(np.arange(1, len(ages)), -1),
        exposures=ones,
        targets=size * ones,
        precisions=min(nodes / len(ages), _MAX_SIZE_PRECISION) * ones,
        dims=(dimension("grid_age", ages[::-1].tolist()),),
    )
    sizes.tag.keeps_width = True
    return pt.concatenate([size[None], sizes[::-1]]), data("grid", np.append(0.0, ages))
