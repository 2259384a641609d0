"""Where optimisers set out, on the unconstrained scale."""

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
from likebayes_pm.inference.model.simulation import prior_draws

type Starts = int | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

RANDOM_STARTS = 8
"""How many starts a model gets at first, if no family has any."""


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
