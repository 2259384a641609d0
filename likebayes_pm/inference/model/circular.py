"""Circular variables, such as a mean direction or a phase, whose values at -π and at π are neighbours.

The first half serves summaries of posterior draws. The second finds the parameters in which a likelihood is
periodic, so that an optimiser does not take the ends of their range for boundaries.
"""

import json
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pymc.logprob.transforms import CircularTransform, IntervalTransform, LogOddsTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from likebayes_pm.core.graphs import random_parents, unwrap
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.workspace import Workspace


def _is_angle(model: pm.Model, variable: Variable) -> bool:
    variable = unwrap(variable)
    if variable in model.free_RVs:
        circular = isinstance(model.rvs_to_transforms[variable], CircularTransform)
        return circular or isinstance(variable.owner.op, pm.VonMises)
    if isinstance(variable.owner_op, Subtensor | AdvancedSubtensor):
        return _is_angle(model, variable.owner.inputs[0])
    return variable.owner_op == pt.arctan2


def mark_angles(model: pm.Model, posterior: xr.Dataset) -> None:
    """Give the attribute ``circular`` to each circular variable, selection of one, and ``arctan2``."""
    for name, array in posterior.items():
        if _is_angle(model, model[name]):
            array.attrs["circular"] = 1


def angle_names(tree: xr.DataTree, group: str = "posterior") -> list[str]:
    """The variables that are marked as circular, or whose recorded prior is von Mises."""
    priors = json.loads(tree.attrs.get("priors", "{}")) if group == "posterior" else {}
    return [
        str(name)
        for name, array in tree[group].data_vars.items()
        if array.attrs.get("circular") or priors.get(name, "").startswith("VonMises(")
    ]


def nearest_turn(angles: ArrayLike, centre: ArrayLike) -> NDArray:
    """``angles`` plus the whole turns that bring each within π of ``centre``."""
    return np.add(angles, 2 * np.pi * np.round(np.subtract(centre, angles) / (2 * np.pi)))


def circular_mean(draws: xr.DataArray) -> xr.DataArray:
    """The direction of the mean of the draws' unit vectors, between -π and π."""
    dims = [dim for dim in ("chain", "draw") if dim in draws.dims]
    return xr.ufuncs.arctan2(xr.ufuncs.sin(draws).mean(dims), xr.ufuncs.cos(draws).mean(dims))


def unwrapped(tree: xr.DataTree, group: str = "posterior") -> xr.Dataset:
    """A group's draws, with each circle cut opposite its circular mean, so that linear statistics apply."""
    dataset = tree[group].to_dataset()
    for name in angle_names(tree, group):
        draws = dataset[name]
        centre = circular_mean(draws).broadcast_like(draws).transpose(*draws.dims)
        dataset[name] = draws.copy(data=nearest_turn(draws.values, centre.values)).assign_attrs(circular=1)
    return dataset


_FAR = 100.0  # on the logit scale, where a variable has reached the end of its interval
_SAME = 1e-5  # relative change of the log-likelihood; a range written with 3.14159 is still a whole turn


class Circle(NamedTuple):
    lower: float
    period: float


def circular_parameters(work: Workspace) -> dict[str, Circle]:
    """The free variables whose range is one period of the likelihood, whatever their prior."""
    candidates = _bounded_angles(work.model)
    if not candidates:
        return {}
    layout = work.space().layout()
    point = layout.point(layout.centre + np.random.default_rng(0).uniform(0.1, 0.5, layout.size))
    found = {}
    for rv in candidates:
        if isinstance(work.model.rvs_to_transforms[rv], CircularTransform):
            lower, upper = -np.pi, np.pi
        else:
            ends = layout.constrain(np.outer([-_FAR, _FAR], np.ones(layout.size)))[rv.name]
            lower, upper = float(ends[0].min()), float(ends[1].max())
        draws = {name: np.stack([value] * 3) for name, value in point.items()}
        draws[rv.name] = np.stack([point[rv.name] + turns * (upper - lower) for turns in (0, 1, 0.3)])
        here, turned, between = total_log_likelihood(work.model, draws)
        if np.isfinite(here + between) and abs(turned - here) < _SAME * abs(between - here):
            found[rv.name] = Circle(lower, upper - lower)
    return found


def _bounded_angles(model: pm.Model) -> list[Variable]:
    """The variables with fixed bounds that enter a sine, a cosine or a von Mises distribution."""
    nodes = [v.owner for v in ancestors([*model.basic_RVs, *model.potentials]) if v.owner is not None]
    nodes = [node for node in nodes if node.op in (pt.sin, pt.cos) or isinstance(node.op, pm.VonMises)]
    bounded = CircularTransform | IntervalTransform | LogOddsTransform
    return [
        rv
        for rv in random_parents(model, [value for node in nodes for value in node.inputs])
        if isinstance(model.rvs_to_transforms[rv], bounded) and not random_parents(model, rv.owner.inputs)
    ]
