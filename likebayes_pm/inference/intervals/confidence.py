"""Wald, profile and score intervals, and profile curves, for each entry of a quantity."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from likebayes_pm.core.errors import InputError, ReliabilityWarning, listing, warn
from likebayes_pm.inference.intervals.profile import Profile
from likebayes_pm.inference.optimise.curvature import Quantities
from likebayes_pm.inference.optimise.optimiser import SMALL
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, Quantity

_MAX_CHEAP_COORDINATES = 1000  # of an information matrix that is computed only to size a profile's first step


def warn_of(doubts: Sequence[str], subject: str) -> None:
    """Pass on the doubts of a fit to the user of something made from it."""
    if doubts:
        warn(f"{subject} rests on a doubtful fit: {'; '.join(doubts)}.", ReliabilityWarning)


def as_interval(estimate: xr.DataArray, bounds: NDArray, method: str, prob: float) -> xr.DataArray:
    """Label ``bounds``, a lower and an upper for each entry of ``estimate``."""
    return xr.DataArray(
        np.reshape(bounds, (*estimate.shape, 2)),
        coords={**estimate.coords, "bound": ["lower", "upper"]},
        dims=(*estimate.dims, "bound"),
        name=estimate.name,
        attrs={"method": method, "prob": prob},
    )


def select(array: xr.DataArray, sel: Mapping[str, Any] | None) -> xr.DataArray:
    try:
        return array.sel(dict(sel or {}))
    except (KeyError, ValueError):
        known = "; ".join(f"{dim} has {listing(array[dim].values)}" for dim in array.dims) or "it is a scalar"
        raise InputError(f"sel={sel!r} picks no entry of {array.name}: {known}.") from None


def _columns(function: Quantities, columns: Any) -> Quantities:
    return lambda points: function(points)[:, columns]


def select_entries(quantity: Quantity, sel: Mapping[str, Any] | None) -> Quantity:
    estimate = quantity.estimate
    columns = select(estimate.copy(data=np.arange(estimate.size).reshape(estimate.shape)), sel).values.ravel()
    return Quantity(select(estimate, sel), _columns(quantity.function, columns))


def critical_value(prob: float) -> float:
    """The normal quantile for a two-sided interval: 1.96 for 0.95."""
    return float(ndtri((1 + prob) / 2))


def _profiles(surface: LikelihoodSurface, quantity: Quantity) -> Iterator[tuple[Profile, float]]:
    """Each entry's profile, with a standard error to size its first step if that is cheap."""
    size = quantity.estimate.size
    cheap = len(surface.optimum.u) <= np.clip(20 * size, SMALL, _MAX_CHEAP_COORDINATES)
    errors = surface.errors(quantity.function) if cheap else np.full(size, np.nan)
    for i in range(size):
        yield Profile(surface, _columns(quantity.function, [i])), errors[i]


def likelihood_intervals(surface: LikelihoodSurface, quantity: Quantity, method: str, prob: float) -> NDArray:
    """Profile or score intervals: the values that the matching test does not reject."""
    bounds = []
    for profile, error in _profiles(surface, quantity):
        ends = profile.limits(critical_value(prob), error, score=method == "score")
        bounds.append(profile.expand(ends))
        _warn_of_higher_maximum(profile)
    return np.array(bounds)


def profile_curves(
    surface: LikelihoodSurface, quantity: Quantity, points: int | NDArray, prob: float
) -> xr.Dataset:
    """Each entry's profile at ``points``, or at that many values across its interval of level ``prob``."""
    grids, curves = [], []
    for profile, error in _profiles(surface, quantity):
        if isinstance(points, int):
            [estimate] = profile.maximum.values
            ends = profile.limits(critical_value(prob), error)
            ends = np.where(np.isinf(ends) & (np.sign(ends) == profile.infinite_signs), estimate, ends)
            reach = 10 * (max([abs(estimate), *abs(ends[np.isfinite(ends)] - estimate)]) or 1e-3)
            lower, upper = np.clip(ends, estimate - reach, estimate + reach)
            grids.append(profile.expand(_spread(lower, upper, estimate, points)))
        else:
            grids.append(points)
        curves.append(profile.curve(profile.compress(grids[-1])))
        _warn_of_higher_maximum(profile)
    labels = quantity.estimate
    dims, shape = (*labels.dims, "point"), (*labels.shape, -1)
    name = "log_likelihood" if surface.objective.kind == "ml" else "log_posterior"
    variables = {"value": (dims, np.reshape(grids, shape)), name: (dims, np.reshape(curves, shape))}
    return xr.Dataset(variables, labels.coords, {"name": str(labels.name), "maximum": surface.optimum.value})


def _spread(lower: float, upper: float, estimate: float, count: int) -> NDArray:
    """Points with half on each side of the estimate, so that the short side of a skewed profile shows too."""
    if count < 3 or min(estimate - lower, upper - estimate) < 1e-6 * (upper - lower):
        return np.linspace(lower, upper, count)
    below = np.linspace(lower, estimate, count // 2, endpoint=False)
    return np.concatenate([below, np.linspace(estimate, upper, count - count // 2)])


def _warn_of_higher_maximum(profile: Profile) -> None:
    if (excess := profile.highest - profile.maximum.log_likelihood) > 1e-3:
        warn(
            f"The profile found a point {excess:.3g} log units above the fit, which "
            "was therefore a local maximum. Fit again with more starts.",
            ReliabilityWarning,
        )
