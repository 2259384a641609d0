"""Circular variables, whose draws at -π and at π are neighbours."""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pymc.logprob.transforms import CircularTransform
from pytensor.graph import Variable
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from likebayes_pm.core.graphs import unwrap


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
