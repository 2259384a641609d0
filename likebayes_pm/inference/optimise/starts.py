"""Where optimisers and chains set out, on the unconstrained scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import by_label
from likebayes_pm.inference.model.closed_forms import family_starts
from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.model.pointwise import impossible_data_error
from likebayes_pm.inference.model.simulation import prior_draws
from likebayes_pm.inference.sampling.nuts import Start, among

type Starts = int | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

RANDOM_STARTS = 8
_HOPELESS = (
    1e6  # times the log density at the centre; a chain that starts further down never finds a step size
)


def given_values(model: pm.Model, point: Mapping[str, Any], argument: str) -> dict[str, Any]:
    """The user's starting values, checked by name and put in the order of the model's labels."""
    free = [rv.name for rv in model.free_RVs]
    if unknown := [name for name in point if name not in free]:
        raise InputError(f"{argument} gives {listing(unknown)}, but the free parameters are {listing(free)}.")
    return {name: by_label(value, labels_of(model, name), name) for name, value in point.items()}


def starting_points(
    model: pm.Model,
    target: Target,
    starts: Starts,
    rng: np.random.Generator,
    n_random: int = RANDOM_STARTS,
    units: ArrayLike = 1.0,
) -> tuple[list[NDArray], bool]:
    """Starts for an optimiser, and whether they are all random.

    They are the user's points, or else the families', with random ones to make up the number ``starts``. If
    there are neither points nor a number, there are ``n_random``.
    """
    layout = target.layout
    if isinstance(starts, Mapping | Sequence):
        points = [starts] if isinstance(starts, Mapping) else starts
        vectors = [layout.vector(given_values(model, point, "starts")) for point in points]
        if not vectors or not np.isfinite(vectors).all():
            raise InputError(f"starts is {starts!r}. Give at least one point inside the parameters' ranges.")
        return vectors, False
    count = None if starts is None else whole_number(starts, "starts")
    own = [layout.vector(point) for point in family_starts(model, rng, count)][:count]
    missing = (count or len(own) or n_random) - len(own)
    return own + random_starts(model, target, missing, rng, own[0] if own else layout.centre, units), not own


def random_starts(
    model: pm.Model,
    target: Target,
    count: int,
    rng: np.random.Generator,
    centre: NDArray,
    units: ArrayLike = 1.0,
) -> list[NDArray]:
    """One start beside the centre, then by turns a draw from the prior and a point scattered around it."""
    widths = np.where(np.arange(count) == 0, 0.1, 2.0)[:, None] * units
    points = centre + widths * rng.uniform(-1, 1, (count, len(centre)))
    if count > 1:
        try:
            drawn = target.layout.unconstrain(prior_draws(model, count // 2, rng))
        except NotImplementedError:  # an improper prior has no draws
            return list(points)
        usable = np.isfinite(target.evaluate(np.nan_to_num(drawn))[0]) & np.isfinite(drawn).all(axis=1)
        points[1::2][usable] = drawn[usable]
    return list(points)


def chain_start(
    model: pm.Model, target: Target, seed: int, chains: int, initvals: Mapping[str, Any] | None = None
) -> Start:
    """Starts for chains: the user's values, else the family's, else around PyMC's initial point."""
    layout, rng = target.layout, np.random.default_rng([seed, 1])
    given = given_values(model, initvals or {}, "initvals")
    points = [start | given for start in family_starts(model, rng, chains)] or [given] * bool(given)
    starts = [layout.vector(point) for point in points] or [layout.centre]
    for jitter in (0.1 if points else _blind_jitter(target), 0.01, 0.0):
        start = among(starts, jitter)
        for _ in range(10):
            values, _, gradient = target.evaluate(start(rng)[None])
            if np.isfinite(values[0] + gradient.sum()):
                return start
    target.raise_errors(starts[0])
    raise impossible_data_error(model, layout.point(starts[0]))


def _blind_jitter(target: Target) -> float:
    """PyMC's scatter of 1, or less where that is astronomical, as for a slope on age under a log link."""
    centre = target.layout.centre
    offsets = np.random.default_rng(0).uniform(-1, 1, (10, len(centre)))
    floor = -_HOPELESS * (1 + abs(target.evaluate(centre[None])[0][0]))
    for jitter in (1.0, 0.1, 0.01):
        values = target.evaluate(centre + jitter * offsets)[0]
        if not (values[np.isfinite(values)] < floor).any():
            break
    return jitter
