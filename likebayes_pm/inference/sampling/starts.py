"""Where NUTS starts its chains, and the settings that the families ask of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import StartingValues
from likebayes_pm.inference.model.closed_forms import family_starts
from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.model.pointwise import impossible_data_error
from likebayes_pm.inference.optimise.starts import given_values
from likebayes_pm.inference.sampling.nuts import Chains, Start, among, run_nuts

_HOPELESS = 1e6
"""A chain that starts this many times below the log density at the centre never finds a step size."""


def posterior_chains(
    model: pm.Model,
    target: Target,
    *,
    seed: int,
    chains: int = 4,
    initvals: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Chains:
    """NUTS, with the families' starts and settings wherever the caller gives none."""
    chosen = sampler_settings(model) | {name: value for name, value in settings.items() if value is not None}
    start = chain_start(model, target, seed, chains, initvals)
    return run_nuts(target, start, seed=seed, chains=chains, **chosen)


def sampler_settings(model: pm.Model) -> dict[str, Any]:
    """The settings for NUTS that the model's families ask for."""
    families = likelihoods(model, StartingValues)
    return {name: value for family in families for name, value in family.sampler_settings().items()}


def chain_start(
    model: pm.Model, target: Target, seed: int, chains: int, initvals: Mapping[str, Any] | None = None
) -> Start:
    """Starts for chains: the user's values, else the family's, else around PyMC's initial point.

    Raises a ModelError that names the observations to blame if the density is not finite at any of them.
    """
    layout, rng = target.layout, np.random.default_rng([seed, 1])
    given = given_values(model, initvals or {}, "initvals")
    points = [start | given for start in family_starts(model, rng, chains)]
    if given and not points:
        points = [given]
    starts = [layout.vector(point) for point in points] or [layout.centre]
    units = np.ones(layout.size)
    for name, where in zip(layout.names, layout.slices, strict=True):
        units[where] = getattr(model[name].tag, "unit", 1.0)  # from a family, for a real parameter with units
    for jitter in (0.1 if points else _default_jitter(target), 0.01, 0.0):
        start = among(starts, jitter * units)
        for _ in range(10):
            values, _, gradient = target.evaluate(start(rng)[None])
            if np.isfinite(values[0] + gradient.sum()):
                return start
    target.raise_errors(starts[0])
    raise impossible_data_error(model, layout.point(starts[0]))


def _default_jitter(target: Target) -> float:
    """PyMC's jitter of 1, or less where that is far too much, as for a coefficient of age under a log link."""
    centre = target.layout.centre
    offsets = np.random.default_rng(0).uniform(-1, 1, (10, len(centre)))
    floor = -_HOPELESS * (1 + abs(target.evaluate(centre[None])[0][0]))
    for jitter in (1.0, 0.1, 0.01):
        values = target.evaluate(centre + jitter * offsets)[0]
        if not (values[np.isfinite(values)] < floor).any():
            break
    return jitter
