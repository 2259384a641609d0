"""The bytes of a saved result: netCDF-4 groups, which are HDF5, and then a CRC-32 of them.

HDF5 ignores what follows the end that its superblock states, and drops it when it writes the file. So other
programs open the file as usual, and one that they have changed has no checksum. Being outside, the checksum
also covers labels and HDF5's own structures, and is checked before HDF5 reads them.
"""

import io
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_TRAILER = b"\nlikebayes crc32 %08x\n"
_TRAILER_BYTES = len(_TRAILER % 0)
_END_ADDRESS_AT = {0: 40, 1: 44, 2: 28, 3: 28}  # by the superblock's version, with addresses of 8 bytes
_BLOCK_BYTES = 2**20
_BOOKKEEPING = ("_NC", "_Netcdf4", "_nc3", "_FillValue", "CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_SHADOWED = "_nc4_non_coord_"


def netcdf_bytes(groups: Mapping[str, xr.Dataset]) -> bytes:
    """Made in memory, since HDF5 crashes the process after a write that fails, as on a full disk."""
    content = io.BytesIO()
    if len(groups) > 1 or groups["/"].variables:
        xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    else:  # several times faster, which counts in a batch that saves each gene
        with h5netcdf.File(content, "w") as file:
            file.attrs.update(groups["/"].attrs)
    return content.getvalue()


def checksum_trailer(netcdf: bytes) -> bytes:
    return _TRAILER % zlib.crc32(netcdf)


def fails_checksum(file: IO[bytes]) -> bool:
    """Whether an HDF5 file has a checksum and does not match it.

    The file's length tells whether it has one, since the trailer itself may be what was damaged.
    """
    length = file.seek(0, os.SEEK_END) - _TRAILER_BYTES
    if length != _stated_length(file):
        return False
    file.seek(0)
    crc = 0
    for start in range(0, length, _BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, length - start)), crc)
    return file.read() != _TRAILER % crc


def _stated_length(file: IO[bytes]) -> int | None:
    file.seek(len(HDF5_SIGNATURE))
    version = int.from_bytes(file.read(1))
    if version not in _END_ADDRESS_AT:
        return None
    file.seek(_END_ADDRESS_AT[version])
    return int.from_bytes(file.read(8), "little")


def read_groups(file: IO[bytes]) -> dict[str, xr.Dataset]:
    """The groups as stored. h5netcdf would take time quadratic in the number of variables, so this uses h5py."""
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
