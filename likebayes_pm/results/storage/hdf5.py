"""The groups of a netCDF-4 file, read as stored.

This uses h5py, since h5netcdf takes time quadratic in the number of variables: minutes for the posterior of
a network with some hundred nodes.
"""

from collections.abc import Iterator, Mapping
from typing import IO, Any

import h5py
import numpy as np
import xarray as xr

_BOOKKEEPING = ("_NC", "_Netcdf4", "_nc3", "_FillValue", "CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_SHADOWED = "_nc4_non_coord_"


def read_groups(file: IO[bytes]) -> dict[str, xr.Dataset]:
    with h5py.File(file, "r") as root:
        return dict(_groups(root, "", {}))


def _groups(group: h5py.Group, path: str, dims: Mapping[Any, str]) -> Iterator[tuple[str, xr.Dataset]]:
    members = {
        name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)
    }
    arrays = {name: member for name, member in members.items() if isinstance(member, h5py.Dataset)}
    dims = {**dims, **{array.id: name for name, array in arrays.items() if array.is_scale}}
    variables = {
        name.removeprefix(_SHADOWED): _variable(array, dims)
        for name, array in arrays.items()
        if not (array.is_scale and array.attrs["NAME"].startswith(_BARE_DIMENSION))
    }
    attrs = _attrs(group)
    listed = [holder.pop("coordinates", "") for holder in (attrs, *(v.attrs for v in variables.values()))]
    coords = variables.keys() & " ".join(listed).split()
    yield path or "/", xr.Dataset(variables, attrs=attrs).set_coords(coords)
    for name, member in members.items():
        if isinstance(member, h5py.Group):
            yield from _groups(member, f"{path}/{name}", dims)


def _variable(array: h5py.Dataset, dims: Mapping[Any, str]) -> xr.Variable:
    attrs = _attrs(array)
    if h5py.check_string_dtype(array.dtype):
        values = np.array(array.asstr()[()], dtype=object)
    else:
        values = np.asarray(array[()], bool if attrs.pop("dtype", None) == "bool" else None)
    scales = [array] if array.is_scale else [axis[0] for axis in array.dims]
    return xr.Variable([dims[scale.id] for scale in scales], values, attrs)


def _attrs(holder: Any) -> dict[str, Any]:
    return {key: _attribute(holder.attrs[key]) for key in holder.attrs if not key.startswith(_BOOKKEEPING)}


def _attribute(value: Any) -> Any:
    if isinstance(value, h5py.Empty):
        return ""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return value.decode() if isinstance(value, bytes) else value
