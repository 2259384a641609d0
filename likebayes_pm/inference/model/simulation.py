"""Draws from a model's prior, and of new data given parameters, without compiling anything."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import TruncationError
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.random.op import RandomVariable

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import interpret, own_graph, random_parents, substitute
from likebayes_pm.core.likelihoods import likelihoods, sole_likelihood
from likebayes_pm.core.protocols import Point, Resampling
from likebayes_pm.inference.model.corrections import with_simulators
from likebayes_pm.inference.model.workspace import workspace

_MAX_DRAWS = 10**8
_MAX_NUMBERS = 10**9  # 8 GB


def _sampler(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[NDArray]]:
    """A function of a generator and ``inputs``. The model's own generators are left untouched."""
    outputs = with_simulators(outputs)
    generators = {shared: shared.type() for shared in find_rng_nodes(outputs)}
    function = interpret([*generators.values(), *inputs], substitute(outputs, generators))
    return lambda rng, *values: function(*rng.spawn(len(generators)), *values)


def draws_of(variable: Variable, count: int, rng: np.random.Generator) -> NDArray:
    """Independent draws of a distribution, or of an expression of distributions."""
    draw = _sampler([], [variable])
    return np.stack([draw(rng)[0] for _ in range(count)])


def prior_draws(model: pm.Model, count: int, rng: np.random.Generator) -> Point:
    """Independent draws of the free variables. Potentials and transforms play no part.

    Raises NotImplementedError if some prior has no simulator, or is so vague that its draws underflow and the
    simulator of a variable below it rejects them.
    """
    try:
        draws = workspace(model).keep(("prior draws", count), lambda: _prior_sampler(model, count))(rng)
    except (ValueError, TruncationError) as error:
        raise NotImplementedError("The prior cannot be simulated.") from error
    return {rv.name: values for rv, values in zip(model.free_RVs, draws, strict=True)}


def _prior_sampler(model: pm.Model, count: int) -> Callable[..., list[NDArray]]:
    if (batched := _batched_prior(model, count)) is not None:
        return _sampler([], batched)
    one = _sampler([], substitute(model.free_RVs, {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}))
    return lambda rng: [np.stack(column) for column in zip(*(one(rng) for _ in range(count)), strict=True)]


def _batched_prior(model: pm.Model, count: int) -> list[Variable] | None:
    """The free variables with a first axis of ``count`` draws, or None if their distributions do not allow it."""
    roots = [rv for rv in model.free_RVs if not random_parents(model, rv.owner.inputs)]
    children = [rv for rv in model.free_RVs if rv not in roots]
    for rv in children:
        inner = [v for v in own_graph(model, rv) if v is not rv and isinstance(v.owner_op, MeasurableOp)]
        observed = set(random_parents(model, rv.owner.inputs)) - set(model.free_RVs)
        if inner or observed or not isinstance(rv.owner.op, RandomVariable):
            return None
    # Held as data, the count is no part of the graph, so one evaluator serves every count.
    for size in (pytensor.shared(count), count):
        with suppress(NotImplementedError, MissingInputError, TypeError, ValueError):
            batched = {rv: change_dist_size(rv, size, expand=True) for rv in roots}
            batched |= zip(children, vectorize_graph(children, batched) if children else [], strict=True)
            if all(batched[rv].ndim == rv.ndim + 1 for rv in children):
                return [batched[rv] for rv in model.free_RVs]
    return None


def predictive_draws(
    model: pm.Model, draws: Point, rng: np.random.Generator, count: int
) -> dict[str, NDArray]:
    """``count`` new data sets: one for each draw, or all from the same point if there is one draw.

    A free variable that ``draws`` leaves out, such as a random effect, is simulated anew each time.
    """
    work, rvs = workspace(model), list(model.observed_RVs)
    size = sum(likelihood.value.size for likelihood in likelihoods(model))
    if count > (limit := min(_MAX_DRAWS, _MAX_NUMBERS // max(size, 1))):
        raise InputError(f"{count:,} simulated data sets would not fit in memory. Ask for at most {limit:,}.")
    single = all(len(values) == 1 for values in draws.values())
    given = [rv for rv in model.free_RVs if rv.name in draws]
    family = sole_likelihood(model, Resampling)
    if single and family is not None and len(given) == len(model.free_RVs):
        own = family.replicates({name: values[0] for name, values in draws.items()}, count, rng)
        if own is not None:
            return {rvs[0].name: own}

    def build() -> Callable[..., list[NDArray]]:
        inputs = {rv: rv.type() for rv in given}
        return _sampler(list(inputs.values()), substitute(rvs, inputs))

    function = work.keep(("predictive draw", *(rv.name for rv in given)), build)
    try:
        rows = [function(rng, *(draws[rv.name][0 if single else i] for rv in given)) for i in range(count)]
    except NotImplementedError as error:
        raise ModelError(
            f"New data cannot be simulated, since the distribution of {listing(rv.name for rv in rvs)} has no "
            "simulator. Give a CustomDist its random= or dist=."
        ) from error
    return {rv.name: np.stack(column) for rv, column in zip(rvs, zip(*rows, strict=True), strict=True)}
