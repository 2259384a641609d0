"""Wald, profile and score intervals, and profile curves, for each entry of a quantity."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from likebayes_pm.core.errors import InputError, ReliabilityWarning, listing, warn
from likebayes_pm.inference.intervals.profile import Held, Profile
from likebayes_pm.inference.optimise.optimiser import SMALL
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, Quantity


def as_interval(estimate: xr.DataArray, bounds: NDArray, method: str, prob: float) -> xr.DataArray:
    """Label ``bounds``, a lower and an upper for each entry of ``estimate``."""
    return xr.DataArray(
        np.reshape(bounds, (*estimate.shape, 2)),
        coords={**estimate.coords, "bound": ["lower", "upper"]},
        dims=(*estimate.dims, "bound"),
        name=estimate.name,
        attrs={"method": method, "prob": prob},
    )


def no_interval(estimate: xr.DataArray, method: str, prob: float) -> xr.DataArray:
    return as_interval(estimate, np.full((estimate.size, 2), np.nan), method, prob)


def select(array: xr.DataArray, sel: Mapping[str, Any] | None) -> xr.DataArray:
    try:
        return array.sel(dict(sel or {}))
    except (KeyError, ValueError):
        known = "; ".join(f"{dim} has {listing(array[dim].values)}" for dim in array.dims) or "it is a scalar"
        raise InputError(f"sel={sel!r} picks no entry of {array.name}: {known}.") from None


def selected(quantity: Quantity, sel: Mapping[str, Any] | None) -> Quantity:
    estimate = quantity.estimate
    columns = select(estimate.copy(data=np.arange(estimate.size).reshape(estimate.shape)), sel).values.ravel()
    return Quantity(select(estimate, sel), lambda points: quantity.function(points)[:, columns])


def critical_value(prob: float) -> float:
    return float(ndtri((1 + prob) / 2))


def _profiles(summit: LikelihoodSurface, quantity: Quantity) -> Iterator[tuple[Profile, float]]:
    """Each entry's profile, with a standard error to size its first step if that is cheap."""
    size = quantity.estimate.size
    cheap = len(summit.optimum.u) <= max(SMALL, 20 * size) and len(summit.optimum.u) <= 1000
    errors = summit.errors(quantity.function) if cheap else np.full(size, np.nan)
    for i in range(size):
        yield Profile(summit, lambda points, i=i: quantity.function(points)[:, [i]]), errors[i]  # type: ignore[misc]


def likelihood_intervals(summit: LikelihoodSurface, quantity: Quantity, method: str, prob: float) -> NDArray:
    """Profile or score intervals: the values that the matching test does not reject."""
    bounds = []
    for profile, error in _profiles(summit, quantity):

        def score(point: Held, _: NDArray, profile: Profile = profile) -> float:
            return np.sqrt(profile.score(point))

        deviate = score if method == "score" else None
        ends = [profile.limit(sign, critical_value(prob), error, deviate) for sign in (-1, 1)]
        bounds.append(profile.expand(np.array(ends)))
        _check_height(profile)
    return np.array(bounds)


def profile_curves(
    summit: LikelihoodSurface, quantity: Quantity, points: int | NDArray, prob: float
) -> xr.Dataset:
    grids, heights = [], []
    for profile, error in _profiles(summit, quantity):
        if isinstance(points, int):
            [estimate] = profile.top.values
            ends = np.array([profile.limit(sign, critical_value(prob), error) for sign in (-1, 1)])
            ends = np.where(np.isinf(ends) & (np.sign(ends) == profile.infinite_signs), estimate, ends)
            reach = 10 * (max([abs(estimate), *abs(ends[np.isfinite(ends)] - estimate)]) or 1e-3)
            lower, upper = np.clip(ends, estimate - reach, estimate + reach)
            grids.append(profile.expand(_spread(lower, upper, estimate, points)))
        else:
            grids.append(points)
        heights.append(profile.curve(profile.compress(grids[-1])))
        _check_height(profile)
    labels = quantity.estimate
    dims, shape = (*labels.dims, "point"), (*labels.shape, -1)
    height = "log_likelihood" if summit.problem.kind == "ml" else "log_posterior"
    variables = {"value": (dims, np.reshape(grids, shape)), height: (dims, np.reshape(heights, shape))}
    return xr.Dataset(variables, labels.coords, {"name": str(labels.name), "maximum": summit.optimum.value})


def _spread(lower: float, upper: float, estimate: float, count: int) -> NDArray:
    """Points with half on each side of the estimate, so that the short side of a skewed profile shows too."""
    if count < 3 or min(estimate - lower, upper - estimate) < 1e-6 * (upper - lower):
        return np.linspace(lower, upper, count)
    below = np.linspace(lower, estimate, count // 2, endpoint=False)
    return np.concatenate([below, np.linspace(estimate, upper, count - count // 2)])


def _check_height(profile: Profile) -> None:
    if profile.highest > profile.top.height + 1e-3:
        warn(
            f"The profile found a point {profile.highest - profile.top.height:.3g} log units above the fit, which "
            "was therefore a local maximum. Fit again with more starts.",
            ReliabilityWarning,
        )
