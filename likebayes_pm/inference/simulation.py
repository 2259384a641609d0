"""Draws from a model's prior, and of new data given parameters, without compiling anything."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes
from pytensor import tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.graphs import interpret, random_parents, substitute
from likebayes_pm.core.shortcuts import Point, shortcuts
from likebayes_pm.inference.workspace import workspace


def _sampler(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[NDArray]]:
    """A function of a generator and ``inputs``. The model's own generators are left untouched."""
    generators = {shared: shared.type() for shared in find_rng_nodes(outputs)}
    function = interpret([*generators.values(), *inputs], substitute(outputs, generators))
    return lambda rng, *values: function(*rng.spawn(len(generators)), *values)


def prior_draws(model: pm.Model, count: int, rng: np.random.Generator) -> Point:
    """Independent draws of the free variables. Potentials and transforms play no part."""
    draws = workspace(model).keep("prior draws", lambda: _prior_sampler(model))(rng, count)
    return {rv.name: values for rv, values in zip(model.free_RVs, draws, strict=True)}


def _prior_sampler(model: pm.Model) -> Callable[..., list[NDArray]]:
    rvs, size = list(model.free_RVs), pt.lscalar()
    if not random_parents(model, [value for rv in rvs for value in rv.owner.inputs]):
        with suppress(NotImplementedError):  # some distribution cannot be resized
            return _sampler([size], [change_dist_size(rv, size, expand=True) for rv in rvs])
    one = _sampler([], substitute(rvs, {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}))
    return lambda rng, count: [
        np.stack(column) for column in zip(*(one(rng) for _ in range(count)), strict=True)
    ]


def predictive_draws(
    model: pm.Model, draws: Point, rng: np.random.Generator, count: int
) -> dict[str, NDArray]:
    """``count`` new data sets: one for each draw, or all from the same point if there is one draw."""
    work, rvs = workspace(model), list(model.observed_RVs)
    single = all(len(values) == 1 for values in draws.values())
    if single and len(rvs) == 1:
        own = shortcuts(model)[0].replicates({name: values[0] for name, values in draws.items()}, count, rng)
        if own is not None:
            return {rvs[0].name: own}

    def build() -> Callable[..., list[NDArray]]:
        inputs = {rv: rv.type() for rv in model.free_RVs}
        return _sampler(list(inputs.values()), substitute(rvs, inputs))

    function = work.keep("predictive draw", build)
    rows = [
        function(rng, *(draws[rv.name][0 if single else i] for rv in model.free_RVs)) for i in range(count)
    ]
    return {rv.name: np.stack(column) for rv, column in zip(rvs, zip(*rows, strict=True), strict=True)}
