"""Which observations a distribution gives a probability, and which a density.

A density changes with the unit of measurement and a probability does not. So a Bayes factor means something
only if the rivals agree on this for every observation.
"""

from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable

from likebayes_pm.core.graphs import current_values, interpret, random_parents, substitute, unwrap
from likebayes_pm.core.protocols import Measure
from likebayes_pm.inference.corrections import is_count_typed_as_real
from likebayes_pm.inference.workspace import workspace

_ROUNDINGS = (pt.round_half_to_even, pt.round_half_away_from_zero, pt.floor, pt.ceil)
_SMALLEST_STEP = 1e-200
_SMALLEST_JUMP = 1e-4  # in the log density, between neighbouring floats
_OFF_CENTRE = 0.137  # at round values of the parameters, a probability and a density could be equal by chance


def measures(model: pm.Model, dist: Variable, value: NDArray) -> NDArray:
    """The `Measure` of each entry of ``value`` under ``dist``, whose parameters may be variables of ``model``."""
    found = _measures(dist if _is_plain(dist) else _at_typical_point(model, dist), value)
    return np.broadcast_to(found, value.shape)


def _is_plain(dist: Variable) -> bool:
    """Whether the type of the values tells all: discrete ones have probabilities, and others densities."""
    op = dist.owner.op
    if isinstance(op, PartialObservedRV):
        return False
    standard = isinstance(op, RandomVariable) and not isinstance(op, CustomDistRV)
    return standard or not dist.dtype.startswith("float") or bool(getattr(op, "ndim_supp", 0))


def _at_typical_point(model: pm.Model, dist: Variable) -> Variable:
    """A copy of ``dist`` with numbers in place of the model's random variables."""
    layout = workspace(model).space().layout()
    point = layout.point(layout.centre + _OFF_CENTRE)
    numbers = {
        rv: pt.constant(point[rv.name], dtype=rv.dtype) if rv.name in point else model.rvs_to_values[rv]
        for rv in random_parents(model, dist.owner.inputs)
    }
    return substitute([dist.owner.clone().outputs[dist.index]], numbers)[0]


def _measures(dist: Variable, value: NDArray) -> NDArray:
    dist = unwrap(dist)
    op, inputs = dist.owner.op, dist.owner.inputs
    if not dist.dtype.startswith("float") or op in _ROUNDINGS or is_count_typed_as_real(dist):
        return np.array(Measure.MASS)
    if _is_plain(dist):
        return np.array(Measure.DENSITY)
    if isinstance(op, PartialObservedRV):
        [missing] = current_values([inputs[1]])
        filled = np.zeros(missing.shape)
        filled[~missing] = value.ravel()
        return np.broadcast_to(_measures(inputs[0], filled), filled.shape)[~missing].reshape(value.shape)
    if isinstance(op, pm.DiracDelta):
        return np.where(value == current_values([inputs[-1]])[0], Measure.MASS, Measure.DENSITY)
    if isinstance(op, CensoredRV) or op == pt.clip:
        bounds = current_values([bound for bound in inputs[1:] if bound is not inputs[0]])
        censored = reduce(np.logical_or, (value == bound for bound in bounds), np.array(False))
        return np.where(censored, Measure.MASS, _measures(inputs[0], value))
    if isinstance(op, MixtureRV):
        return _of_mixture(inputs[2:], value)
    if isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:
        return _measures(op.fgraph.bind(inputs)[dist.index], value)
    if isinstance(op, SymbolicRandomVariable) and not isinstance(op, CustomSymbolicDistRV):
        # Of PyMC's others only a hurdle holds a DiracDelta, which alone explains the zeros.
        atoms = [part for part in inputs if isinstance(part.owner_op, pm.DiracDelta)]
        return _measures(atoms[0], value) if atoms else np.array(Measure.DENSITY)
    return _by_jumps(dist, value)


def _of_mixture(components: list[Variable], value: NDArray) -> NDArray:
    """PyMC adds up the components' terms, even where one is a probability and another a density."""
    stacked = len(components) == 1  # along the last axis of one distribution
    at = value[..., None] if stacked else value
    found = [_measures(part, at) for part in components]
    if not any(kinds.any() for kinds in found):
        return np.array(Measure.DENSITY)
    mass = density = np.zeros(value.shape, bool)
    for part, kinds in zip(components, found, strict=True):
        possible = _log_densities(part, [at])[0] > -np.inf
        mass = mass | (possible & (kinds != Measure.DENSITY)).reshape(*value.shape, -1).any(axis=-1)
        density = density | (possible & (kinds != Measure.MASS)).reshape(*value.shape, -1).any(axis=-1)
    return np.select([mass & density, mass], [Measure.BOTH, Measure.MASS], Measure.DENSITY)


def _by_jumps(dist: Variable, value: NDArray) -> NDArray:
    """For a user's own formula: a point mass differs from the density just below it and just above it.

    A formula that tests ``value > 0`` says nothing true below 0, so at either end of the data one side is enough.
    """
    step = np.maximum(4 * np.spacing(abs(value)), _SMALLEST_STEP)
    here, *beside = _log_densities(dist, [value, value - step, value + step])
    if here.ndim < value.ndim:  # the formula gives only a total
        return np.array(Measure.DENSITY)
    below, above = ~np.isclose(beside, here, rtol=1e-6, atol=_SMALLEST_JUMP)
    lowest = (value == value.min(initial=np.inf)) & above & np.isfinite(beside[1])
    highest = (value == value.max(initial=-np.inf)) & below & np.isfinite(beside[0])
    return np.where(np.isfinite(here) & ((below & above) | lowest | highest), Measure.MASS, Measure.DENSITY)


def _log_densities(dist: Variable, values: list[NDArray]) -> list[NDArray]:
    value = pt.tensor(dtype=dist.dtype, shape=values[0].shape)
    function = interpret([value], [pm.logp(dist, value, warn_rvs=False)], stable=True)
    return [function(array)[0] for array in values]
