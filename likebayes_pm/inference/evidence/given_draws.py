"""Whether draws are of a model's posterior, judged from the model's own density and not from their records.

Take a one-to-one move T of the parameters, with Jacobian J. By detailed balance under the density p, a
Metropolis step accepts the move and its inverse equally often:

    E min(1, J p(T x) / p(x)) = E min(1, p(T⁻¹ x) / (J p(x)))

Draws that are off centre, too wide, too narrow or wrongly correlated break this balance for some shift or
stretch. Both sides are bounded, so heavy tails and hard edges, which upset a test of the gradient alone, raise
no false alarm. The test is local: it cannot tell that a mode is missing.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.conjugate import Conjugate
from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import interpret_draws
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.evidence.fundamental_domain import (
    FundamentalDomain,
    Symmetries,
    circular_coordinates,
    find_all_symmetries,
)
from likebayes_pm.inference.evidence.proposals import Normal
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.model.provenance import changed_inputs
from likebayes_pm.inference.model.space import Layout
from likebayes_pm.inference.model.terms import total
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.sampling.diagnostics import effective_sample_size

MIN_DRAWS = 80
"""Fewer cannot show whose posterior they are."""

_MAX_DRAWS, _MAX_INTERPRETED_DRAWS = 2000, 600
_MAX_NUMBERS = 2 * 10**6
_MIN_CHAIN_LENGTH = 20
_SIGNIFICANT = 6.0  # standard errors
_NEGLIGIBLE = 0.15  # a shift in posterior standard deviations, or a relative error in a variance
_MAX_WHITENED = 200  # coordinates; with more, correlations are ignored
_COORDINATES_TRIED = 6
_MAX_IMPOSSIBLE = 0.02  # the share of draws that may have rounded to a bound

type LogDensity = Callable[[NDArray], NDArray]

_vouched_for: ContextVar[xr.DataTree | None] = ContextVar("vouched_for", default=None)


@contextmanager
def vouching_for(posterior: xr.DataTree | None) -> Iterator[None]:
    """Spare the test for draws that the caller has made from the model itself, and found to have converged."""
    token = _vouched_for.set(posterior)
    try:
        yield
    finally:
        _vouched_for.reset(token)


def as_posterior(model: pm.Model, result: Any) -> xr.DataTree:
    """``result``, or an analysis's posterior, unless it has other variables or records other data."""
    posterior = result if isinstance(result, xr.DataTree | xr.Dataset) else getattr(result, "posterior", None)
    if isinstance(posterior, xr.DataTree) and "draw" in posterior.dims and posterior.name == "posterior":
        posterior = posterior.to_dataset()
    if isinstance(posterior, xr.Dataset):
        posterior = xr.DataTree.from_dict({"posterior": posterior})
    if (
        not isinstance(posterior, xr.DataTree)
        or "posterior" not in posterior.children
        or not all(posterior["posterior"].sizes.get(dim) for dim in ("chain", "draw"))
    ):
        raise InputError(
            f"This {type(result).__name__} holds no posterior draws by chain and draw. Pass what lb.sample or "
            "pm.sample returned, or leave the posterior out to have one drawn."
        )
    inputs = json.loads(posterior.attrs.get("input_checksums", "{}"))
    if changed := changed_inputs(model, posterior.attrs.get("data_checksum"), inputs):
        raise ModelError(
            f"This posterior was drawn for other data than the model now holds: {changed} changed. Sample the "
            "model again, or use lb.score to judge new data under it."
        )
    return posterior


def require_own_posterior(model: pm.Model, posterior: xr.DataTree) -> None:
    if defect := posterior_defect(model, posterior):
        raise ModelError(
            f"These draws are not of this model's posterior: {defect}. They may come from another model or other "
            "data, from chains that have not converged, or have been changed since, as Bambi changes the "
            "intercept. Leave the posterior out to have one drawn, or pass what lb.sample(model) returns."
        )


def posterior_defect(model: pm.Model, posterior: xr.DataTree) -> str | None:
    """What shows that these are not draws of the model's posterior, in words; None if nothing does."""
    if posterior is _vouched_for.get() or not model.free_RVs or closed_forms.own_route(model, "sample"):
        return None
    work, dataset = workspace(model), posterior["posterior"].dataset
    for name in (rv.name for rv in model.free_RVs if rv.name in dataset):
        lengths = tuple(length for dim, length in dataset[name].sizes.items() if dim not in ("chain", "draw"))
        if sorted(lengths) != sorted(work.shape(name)):  # named axes may come in any order
            return f"{name!r} has shape {lengths}, where the model's has {work.shape(name)}"
    values, shape = parameter_draws(model, dataset), (dataset.sizes["chain"], dataset.sizes["draw"])
    for name, array in values.items():
        if array.shape != (wanted := (shape[0] * shape[1], *work.shape(name))):
            return f"the draws of {name!r} have shape {array.shape}, and not {wanted}"
        if not np.isfinite(array).all():
            return f"some values of {name!r} are not finite"
    if shape[0] * shape[1] < MIN_DRAWS:
        return None
    with np.errstate(all="ignore"):
        if (conjugate := closed_forms.conjugate(model)) is not None:
            return _defect_against_exact(conjugate, _thinned(values, shape, _MAX_DRAWS))
        try:
            target = work.target()
        except ModelError:  # discrete parameters, or no gradient
            return _defect_by_coordinates(model, _thinned(values, shape, _MAX_INTERPRETED_DRAWS))
        return _defect_by_gradient(model, target, _thinned(values, shape, _MAX_DRAWS))


def _thinned(values: Point, shape: tuple[int, int], max_draws: int) -> Point:
    """At most about ``max_draws`` draws, as (chain, draw, ...). Very short chains are joined into one."""
    size = sum(array[0].size for array in values.values())
    max_draws = min(max_draws, max(_MAX_NUMBERS // size, 4 * MIN_DRAWS))
    chains = shape[0] if min(shape[1], max_draws // shape[0]) >= _MIN_CHAIN_LENGTH else 1
    stride = max(1, shape[0] * shape[1] // max_draws)
    return {name: array.reshape(chains, -1, *array.shape[1:])[:, ::stride] for name, array in values.items()}


def _significant(differences: NDArray, draws: NDArray) -> bool:
    """Whether bounded ``differences``, as (chain, draw), average other than 0. ``draws`` show a stuck chain."""
    moves = 1 + np.diff(draws.reshape(*differences.shape, -1), axis=1).any(axis=2).sum(axis=1)
    sizes = np.fmin(effective_sample_size(differences[:, None].astype(float)), moves)
    # The 1/size stands for a value that a few draws have not yet shown.
    error = np.sqrt(((differences.var(axis=1) + 1 / sizes) / sizes).sum()) / len(differences)
    return bool(abs(differences.mean()) > _SIGNIFICANT * error)


def _defect_against_exact(conjugate: Conjugate, values: Point) -> str | None:
    """Compare the draws' empirical distribution function with that of exact draws, at three quantiles."""
    shape = next(iter(values.values())).shape[:2]
    references = conjugate.draw(np.random.default_rng(0), shape[0] * shape[1])
    for name, array in values.items():
        given, reference = array.reshape(*shape, -1), references[name].reshape(*shape, -1)
        if not np.ptp(given, axis=(0, 1)).any() and np.ptp(reference, axis=(0, 1)).all():
            return f"every draw of {name!r} is the same"
        for cut in np.quantile(reference[:, :100], [0.1, 0.5, 0.9], axis=(0, 1)):
            differences = (given < cut).astype(np.int8) - (reference < cut)
            means = abs(differences.mean(axis=(0, 1)))
            if means.max() > _NEGLIGIBLE / 3 and _significant(differences[..., means.argmax()], given):
                return f"the values of {name!r} do not follow its exact posterior"
    return None


def _unconstrained(layout: Layout, values: Point) -> tuple[NDArray, str | None]:
    """Points as (chain, draw, coordinate), and any defect that is plain from them alone."""
    shape = next(iter(values.values())).shape[:2]
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in values.items()}
    # A proportion that has rounded to 0 would make the whole simplex undefined.
    points = layout.unconstrain({name: np.where(array == 0, 1e-300, array) for name, array in flat.items()})
    defect = None
    if (outside := np.isnan(points).any(axis=0)).any():
        defect = f"some values of {_variable_name(layout, outside)!r} lie outside its range"
    elif (points == points[0]).all() and not workspace(layout.space.model).discrete:
        defect = "every draw is the same"
    return np.nan_to_num(points, posinf=36, neginf=-36).reshape(*shape, -1), defect


def _variable_name(layout: Layout, weights: NDArray) -> str:
    """The variable that has the largest of ``weights``, which are by coordinate."""
    largest = np.argmax(weights)
    return next(name for name, where in zip(layout.names, layout.slices, strict=True) if largest < where.stop)


def _unbalanced(
    density: LogDensity,
    points: NDArray,
    at_points: NDArray,
    moved: tuple[NDArray, NDArray],
    log_jacobian: float,
) -> bool:
    """Whether a move and its inverse, which take ``points`` to the two of ``moved``, are accepted unequally."""
    forward, backward = (
        np.exp(np.minimum(density(ends.reshape(-1, ends.shape[-1])) + change - at_points.ravel(), 0))
        for ends, change in zip(moved, (log_jacobian, -log_jacobian), strict=True)
    )
    return _significant(np.nan_to_num(forward - backward).reshape(points.shape[:2]), points)


def _impossible(densities: NDArray) -> str | None:
    share = np.mean(~(densities > -np.inf))
    return f"{share:.0%} of them are impossible under the model" if share > _MAX_IMPOSSIBLE else None


def _defect_by_gradient(model: pm.Model, target: Target, values: Point) -> str | None:
    points, defect = _unconstrained(target.layout, values)
    if defect:
        return defect
    if (defect := _defect_in_domain(FundamentalDomain(target, Symmetries(), points))) is None:
        return None
    # Draws that were given one labelling are out of balance at its border, unless the density ends there too.
    symmetries = find_all_symmetries(model, target)
    return _defect_in_domain(FundamentalDomain(target, symmetries, points)) if symmetries else defect


def _defect_in_domain(domain: FundamentalDomain) -> str | None:
    """The first half of each chain suggests moves, through its gradients, and the second half tests them."""
    points, size = domain.points, domain.points.shape[-1]
    densities, gradients = domain.density(points.reshape(-1, size))
    if defect := _impossible(densities):
        return defect
    half = points.shape[1] // 2
    first = points[:, :half].reshape(-1, size)
    centre, scale = first.mean(axis=0), first.std(axis=0) + 1e-12 * (1e-3 + abs(first).max(axis=0))
    whitened, gradients = (points - centre) / scale, np.nan_to_num(gradients.reshape(points.shape)) * scale
    factor = None
    if size <= _MAX_WHITENED:
        factor = Normal.from_moments(whitened[:, :half].reshape(-1, size)).factor
        whitened, gradients = whitened @ np.linalg.inv(factor).T, gradients @ factor

    def restored(whitened: NDArray) -> NDArray:
        return centre + scale * (whitened if factor is None else whitened @ factor.T)

    tested, at_tested = whitened[:, half:], densities.reshape(points.shape[:2])[:, half:]
    for stretch in (False, True):
        # The rate at which each coordinate's move changes the log density. Under the posterior it averages 0.
        scores = whitened * gradients + 1 if stretch else gradients
        for direction in _directions(scores[:, :half].mean(axis=(0, 1))):
            rates = scores @ direction
            if abs(rates[:, half:].mean()) < _NEGLIGIBLE:
                continue
            step = direction / max(2.0 if stretch else 1.0, float(np.median(abs(rates[:, :half]))))
            there, back = (restored(tested * np.exp(s) if stretch else tested + s) for s in (step, -step))
            log_jacobian = step.sum() if stretch else 0.0
            if _unbalanced(lambda x: domain.density(x)[0], tested, at_tested, (there, back), log_jacobian):
                return _misplaced(_variable_name(domain.target.layout, abs(direction)), stretch)
    return None


def _directions(means: NDArray) -> Iterator[NDArray]:
    """Unit vectors: the coordinate with the largest mean score, then all in proportion to theirs."""
    yield (np.arange(len(means)) == abs(means).argmax()).astype(float)
    if len(means) > 1 and 0 < (length := np.linalg.norm(means)) < np.inf:
        yield means / length


def _misplaced(name: str, stretch: bool) -> str:
    return (
        f"the values of {name!r} {'have the wrong spread' if stretch else 'lie off centre'} under its density"
    )


def _defect_by_coordinates(model: pm.Model, values: Point) -> str | None:
    """Without a gradient, move a few coordinates in turn: the first of some variables, and others spread out."""
    work = workspace(model)
    space, terms = work.space(), work.terms
    layout = space.layout()
    points, defect = _unconstrained(layout, values)

    def build() -> Callable[..., list[NDArray]]:
        parts = space.express([*terms.likelihood.values(), *terms.prior.values()])
        joint = total([*parts, *space.maps(space.transforms)[1].values()])
        return interpret_draws(space.inputs, terms.with_data([joint]), stable=True)

    function = work.keep("interpreted density", build)
    flat, circular = points.reshape(-1, layout.size), circular_coordinates(layout)
    low, high, integer = flat.min(axis=0), flat.max(axis=0), np.zeros(layout.size, dtype=bool)
    for name, where in zip(layout.names, layout.slices, strict=True):
        integer[where] = name in work.discrete

    def density(rows: NDArray) -> NDArray:
        # An integer beyond those drawn might index past an array. The balance holds within any range.
        inside = np.where(integer, np.clip(rows, low, high), rows)
        [found] = function(*layout.split(inside))
        return np.where((inside == rows).all(axis=1) & ~np.isnan(found), found, -np.inf)

    if defect or (defect := _impossible(densities := density(flat))):
        return defect
    firsts = [where.start for where in layout.slices[:_COORDINATES_TRIED]]
    for coordinate in np.unique([*firsts, *np.linspace(0, layout.size - 1, _COORDINATES_TRIED).astype(int)]):
        unit, column = np.arange(layout.size) == coordinate, points[..., coordinate, None]
        step = max(1, round(column.std() / 2)) if integer[coordinate] else column.std() / 2
        if _unbalanced(density, points, densities, (points + step * unit, points - step * unit), 0.0):
            return _misplaced(_variable_name(layout, unit), False)
        there, back = (points + (np.exp(s) - 1) * (column - column.mean()) * unit for s in (0.5, -0.5))
        if not (integer | circular)[coordinate] and _unbalanced(
            density, points, densities, (there, back), 0.5
        ):
            return _misplaced(_variable_name(layout, unit), True)
    return None
