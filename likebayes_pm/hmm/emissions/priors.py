"""The emission parameters of `hidden_markov`, and their default priors on the scale of the data."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import claim, dimension
from likebayes_pm.core.factory.ordering import is_symmetric
from likebayes_pm.core.factory.parameters import (
    Parameter,
    fixed_value,
    flat_dirichlet,
    is_free,
    is_prior,
    parameter,
)
from likebayes_pm.core.factory.priors import MEAN_PRIOR_WIDTH, UniformOdds, mean_and_sd
from likebayes_pm.core.factory.scales import DataScale, Rate, Spread, data_scale
from likebayes_pm.core.factory.supports import Support
from likebayes_pm.core.graphs import current_values
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.families import CORRELATION
from likebayes_pm.hmm.emissions.movement import GammaEmission

VINE = "correlation_vine"

_LOG_SD = 1.5  # of a lognormal prior, whose middle 95% then reaches a factor of 19 either way
_ALMOST_UNIFORM = 1e-6  # the concentration of a direction's prior; unlike a uniform one, it has no ends


def full_dims(dims: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(pm.modelcontext(None).name_for, dims))


def treats_states_alike(name: str, given: Parameter, support: Support, dims: tuple[str, ...]) -> bool:
    """Whether an argument is the same however the states, or the moves between them, are labelled."""
    model, full = pm.modelcontext(None), full_dims(dims)
    if not (given is None or isinstance(given, str | Variable)):
        given = fixed_value(name, given, support, full)
    shape = [len(model.coords[dim]) for dim in full]
    state_axes = [axis for axis, dim in enumerate(dims) if dim in ("state", "next_state", "move")]
    return is_symmetric(given, shape, state_axes)


def add_emission(
    emission: Emission,
    given: Mapping[str, Parameter],
    values: NDArray,
    exposure: NDArray | None,
    symmetric: bool,
    starts: NDArray,
) -> dict[str, Variable]:
    """Add the parameters. If the whole model is ``symmetric``, the first free vector is kept in order."""
    supports = emission.supports
    symmetric = symmetric and all(
        (name == "correlation" and _is_lkj(given.get(name)))
        or treats_states_alike(name, given.get(name), support, emission.dims(name))
        for name, support in supports.items()
    )
    free = [n for n in supports if given.get(n) is None or is_free(given[n]) or is_prior(given[n])]
    variables = {}
    for column, (prefix, part) in enumerate(emission.parts.items()):
        own = values[:, column] if prefix else values
        scale = _data_scale(part, own, exposure if "exposure" in part.known else None, starts, prefix)
        if (
            part.states == 1
            and scale is not None
            and "sd" in part.supports
            and not (part.by_sequence or prefix)
        ):
            # This is the model of `normal` or `multivariate_normal`, so it takes their priors.
            variables["mean"], variables["sd"] = mean_and_sd(
                given.get("mean"), given.get("sd"), scale, full_dims(part.dims("mean"))
            )
        for name, support in part.supports.items():
            full = prefix + name
            if full in variables:
                continue
            dims = full_dims(emission.dims(full))
            if support is CORRELATION:
                variables[full] = _correlation(given.get(full), dims)
                continue
            has_order = part.built_in and len(dims) == 1 and not (part.circular and name == "mu")
            increasing = symmetric and [full] == free[:1] and has_order and part.states > 1
            default = _default_prior(part, name, scale, prefix)
            variables[full] = parameter(
                full, given.get(full), default=default, support=support, dims=dims, ordered=increasing
            )
    return variables


def _data_scale(
    emission: Emission, values: NDArray, exposure: NDArray | None, starts: NDArray, prefix: str
) -> DataScale | None:
    """The summary of the series that gives the default priors their scale, if they need one."""
    if not emission.built_in or emission.circular or {"symbol_probs", "prob"} & set(emission.supports):
        return None
    columns = (
        pm.modelcontext(None).coords[full_dims(("variable",))[0]] if emission.columns else prefix or None
    )
    if isinstance(emission, GammaEmission):
        return data_scale("lengths", Spread.of(np.where(values > 0, values, np.nan)), columns)
    if emission.discrete:
        sizes = np.ones(len(values)) if exposure is None else exposure
        return data_scale("counts", Rate(np.nansum(values, axis=0), sizes @ ~np.isnan(values)), columns)
    sequences = np.split(values, starts[1:])
    steps = tuple(np.apply_along_axis(_changes, 0, sequence) for sequence in sequences if len(sequence))
    return data_scale("measurements", Spread.of(values, steps=steps), columns)


def _default_prior(
    emission: Emission, name: str, scale: DataScale | None, prefix: str
) -> Callable[[], Variable]:
    dims = full_dims(("variable",)) if emission.columns else ()

    def recorded(what: str, setting: Callable[[Any], Any]) -> Variable:
        assert scale is not None
        return scale.data(f"{prefix}{name}_prior_{what}", setting, dims)

    def prior() -> Variable:
        if not emission.built_in:
            raise InputError(
                f"{prefix}{name} has no default prior. Give a value, a prior or a model variable."
            )
        if name == "symbol_probs":
            return flat_dirichlet(full_dims((f"{prefix}symbol",))[0])
        if name in ("prob", "zero_prob"):
            return pm.Beta.dist(1.0, 1.0)
        if emission.circular:
            return pm.VonMises.dist(0.0, _ALMOST_UNIFORM) if name == "mu" else pm.LogNormal.dist(0.0, _LOG_SD)
        if isinstance(emission, GammaEmission):
            return pm.LogNormal.dist(recorded("log_median", _log_mean), _LOG_SD)
        if name == "alpha":
            return UniformOdds.dist()
        if emission.discrete:
            return pm.Gamma.dist(1.0, 1 / recorded("mean", attrgetter("rate")))
        if name == "mean":
            return pm.Normal.dist(recorded("mean", attrgetter("mean")), recorded("sd", _mean_prior_sd))
        return pm.InverseGamma.dist(1.0, recorded("scale", _half_typical_step))

    return prior


def _log_mean(spread: Spread) -> NDArray:
    return np.log(np.where(spread.mean > 0, spread.mean, 1.0))


def _mean_prior_sd(spread: Spread) -> NDArray:
    return MEAN_PRIOR_WIDTH * np.sqrt(np.where(spread.variance > 0, spread.variance, 1.0))


def _changes(values: NDArray) -> NDArray:
    """The absolute changes between neighbouring observed values, padded with NaN to the length of ``values``."""
    changes = abs(np.diff(values[~np.isnan(values)]))
    return np.append(changes, np.full(len(values) - len(changes), np.nan))


def _half_typical_step(spread: Spread) -> NDArray:
    """Half the median change between neighbours. Unlike the overall sd, it ignores rare jumps between states."""

    def median(changes: NDArray) -> float:
        return float(np.median(changes[changes > 0])) if (changes > 0).any() else 1.0

    return np.apply_along_axis(median, 0, np.concatenate(spread.steps)) / 2


def _is_lkj(given: Parameter) -> bool:
    return is_prior(given) and isinstance(given.owner.op, pm.LKJCorr)


def _correlation(given: Parameter, dims: tuple[str, ...]) -> Variable:
    """Correlation matrices under an LKJ prior, from the partial correlations of a C-vine.

    Those are independent Beta variables (Lewandowski, Kurowicka and Joe, 2009), here rescaled to (0, 1).
    """
    model = pm.modelcontext(None)
    labels = model.coords[dims[1]]
    size = len(labels)
    if not (given is None or is_free(given) or _is_lkj(given)):
        if is_prior(given):
            raise InputError("The prior of correlation must be pm.LKJCorr.dist(n, eta). Or pass a variable.")
        if not isinstance(given, str | Variable):
            matrices = fixed_value("correlation", given, CORRELATION, dims)
            valid = np.allclose(matrices, matrices.mT) and np.allclose(matrices.diagonal(0, 1, 2), 1)
            if not valid or np.linalg.eigvalsh(matrices).min() <= 0:
                raise InputError(
                    "correlation is not positive definite with a unit diagonal. Give one that is."
                )
        return parameter("correlation", given, default=pm.Flat.dist, support=CORRELATION, dims=dims)
    eta = 1.0
    if _is_lkj(given):
        n, eta = given.owner.inputs[-2:]
        if current_values([n])[0] != size:
            raise InputError(f"The prior of correlation is not for {size} variables. Give it n={size}.")
    rows, columns = np.tril_indices(size, -1)
    pair = dimension(
        "variable_pair", [f"{labels[j]}, {labels[i]}" for i, j in zip(rows, columns, strict=True)]
    )
    shape = eta + (size - 2 - columns) / 2
    vine = pm.Beta(VINE, shape, shape, dims=(dims[0], pair))
    # Products with constant 0/1 arrays place the values, and take the running sums along each row.
    place = np.zeros((len(rows), size, size))
    place[np.arange(len(rows)), rows, columns] = 1
    later = place @ np.triu(np.ones((size, size)), 1)
    left = pt.exp(0.5 * pt.tensordot(pt.log(4 * vine * (1 - vine)), later, 1))
    root = (pt.tensordot(2 * vine - 1, place, 1) + np.eye(size)) * left
    matrices = (root[:, :, None, :] * root[:, None, :, :]).sum(axis=-1)
    claim("correlation")
    return pm.Deterministic("correlation", matrices, dims=dims)


def vine_of(correlation: NDArray) -> NDArray:
    """The values of the vine variable that give these (state, variable, variable) correlation matrices."""
    root = np.linalg.cholesky(correlation)
    rows, columns = np.tril_indices(root.shape[-1], -1)
    left = 1 - (root**2).cumsum(axis=-1) + root**2
    return (root[:, rows, columns] / left[:, rows, columns] ** 0.5 + 1) / 2
