"""What a result was computed from: priors, fixed values, data checksum, seed and versions.

A result stays valid for a model that lists the labels of a dimension in another order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import listing
from likebayes_pm.core.factory.building import dimension
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.labels import positions
from likebayes_pm.core.model_text import MAX_SHOWN, DistributionText, numbers_text
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import checksum
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.model.workspace import workspace

_ON_RECORD = "_on_record"  # ends the name of a dimension that gives the order for checksums


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Provenance(Displayed, Result):
    """The record that a methods section needs."""

    priors: dict[str, str]
    """Each free variable's prior, as text."""
    fixed: dict[str, str]
    """The short ``pm.Data`` values that are not observations: fixed parameters and prior settings."""
    data_checksum: str
    """SHA-256 of the observed values."""
    random_seed: int | None
    versions: dict[str, str]
    input_checksums: dict[str, str] = field(default_factory=dict)
    """A short checksum of every other ``pm.Data``: covariates, exposures, fixed values and prior settings."""

    def _display(self) -> tuple[list[str], None]:
        return [
            f"Data with SHA-256 {self.data_checksum[:12]}…, random seed {self.random_seed}",
            *(f"{name} ~ {prior}" for name, prior in self.priors.items()),
            *(f"{name} = {value}" for name, value in self.fixed.items()),
            ", ".join(f"{package} {version}" for package, version in self.versions.items()),
        ], None


def data_checksum(model: pm.Model) -> str:
    return checksum(current_values([model.rvs_to_values[rv] for rv in model.observed_RVs]))


def other_data(model: pm.Model) -> dict[str, NDArray]:
    """The value of every ``pm.Data`` that does not hold observations."""
    observed = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    others = [variable for variable in model.data_vars if variable not in observed]
    return {variable.name: value for variable, value in zip(others, current_values(others), strict=True)}


def record_in_order(name: str, labels: Sequence[str]) -> None:
    """Have checksums list the current model's dimension ``name`` as ``labels``, whatever its own order.

    One model then has one checksum, however it was written.
    """
    model = pm.modelcontext(None)
    if model.coords[model.name_for(name)] != tuple(labels):
        dimension(name + _ON_RECORD, labels)


def recorded_labels(model: pm.Model, dim: str) -> Sequence[Any] | None:
    """The order that `record_in_order` gave to ``dim``; None if that is the model's own."""
    return model.coords.get(f"{dim}{_ON_RECORD}")


def _as_recorded(model: pm.Model, name: str, value: NDArray) -> NDArray:
    """The value of the model's variable ``name``, in the order that its checksum takes."""
    for axis, dim in enumerate(model.named_vars_to_dims.get(name) or ()):
        if (labels := recorded_labels(model, dim)) is not None:
            value = value.take(positions(model.coords[dim], labels, name), axis=axis)
    return value


def in_model_order(model: pm.Model, values: Any) -> Any:
    """A Dataset or DataArray with its labels in the model's order. Anything else is returned as it is."""
    if not isinstance(values, xr.Dataset | xr.DataArray):
        return values
    orders = {}
    for dim, own in values.indexes.items():
        wanted = model.coords.get(dim) or ()
        if tuple(own) != wanted and len(own) == len(wanted) and set(own) == set(wanted):
            orders[dim] = np.array(positions(list(own), wanted, str(dim)))
    return values.isel(orders) if orders else values


def point_in_model_order(
    model: pm.Model, point: dict[str, NDArray], estimates: xr.Dataset
) -> dict[str, NDArray]:
    """`in_model_order` for plain arrays, which have the labels of ``estimates``."""
    return {
        name: in_model_order(model, estimates[name].copy(data=value)).values if np.ndim(value) else value
        for name, value in point.items()
    }


def _recorded_data(model: pm.Model) -> dict[str, NDArray]:
    return {name: _as_recorded(model, name, value) for name, value in other_data(model).items()}


def _checksums(values: Mapping[str, NDArray]) -> dict[str, str]:
    return {name: checksum([value])[:12] for name, value in values.items()}


def changed_inputs(model: pm.Model, data: str | None, inputs: Mapping[str, str]) -> str:
    """What in the model differs from a result's recorded checksums, in words; empty if nothing does."""
    if data not in (None, data_checksum(model)):
        return "the observations"
    changed = [
        name for name, now in _checksums(_recorded_data(model)).items() if inputs.get(name, now) != now
    ]
    return listing(changed) if changed else ""


@cache
def versions() -> dict[str, str]:
    packages = {
        name: import_module(name).__version__
        for name in ("likebayes_pm", "pymc", "pytensor", "numba", "numpy")
    }
    return packages | {name: version(name) for name in ("arviz", "nutpie")}


def provenance(model: pm.Model, random_seed: int | None) -> Provenance:
    describe = workspace(model).keep("priors", lambda: DistributionText(model, model.free_RVs))
    others = _recorded_data(model)
    return Provenance(
        priors=describe(),
        fixed={
            name: numbers_text(v)
            for name, v in others.items()
            if v.dtype.kind == "f" and 0 < v.size <= MAX_SHOWN
        },
        data_checksum=data_checksum(model),
        random_seed=random_seed,
        versions=versions(),
        input_checksums=_checksums(others),
    )
