"""xarray objects and large arrays, as netCDF groups and back.

netCDF cannot hold every name, label or attribute. Such a thing gets a plain stand-in, which is what other
programs see, and its exact form goes into a JSON note: an attribute of that group or variable.
"""

import json
import re
import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.result import Result
from likebayes_pm.results.storage.values import Decoder, Encoder, Place, saved_fields

_NOTE = "likebayes_note"
_ARRAYS = "likebayes_arrays"
_MIN_VARIABLE_SIZE = 2048  # entries; a smaller array is written faster as JSON than as a variable
_MAX_NAME_LENGTH, _MAX_LIST_ATTRIBUTE = 200, 1000
_FORBIDDEN = re.compile(r"[/\s\x00-\x1f\x7f\ud800-\udfff]|^\W|^$")
_UNSTORABLE_TEXT = re.compile(r"[\x00\ud800-\udfff]")
# Attributes that netCDF, HDF5 or xarray would act on.
_RESERVED = re.compile(r"_.*|likebayes_(note|format|version|content)|[A-Z_]+|coordinates|dtype|bounds")


def _is_number_type(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and not _UNSTORABLE_TEXT.search(value)


def _stand_in(values: np.ndarray) -> np.ndarray:
    if all(isinstance(item, int | float | np.integer | np.floating) for item in values.flat):
        return values.astype(float)
    texts = [_UNSTORABLE_TEXT.sub("?", _as_text(item)) for item in values.flat]
    return np.array(texts, dtype=object).reshape(values.shape)


def _checksum(stand_in: np.ndarray) -> int:
    return zlib.crc32(json.dumps(stand_in.tolist()).encode())


def _as_text(item: Any) -> str:
    return " ".join(sorted(map(str, item))) if isinstance(item, frozenset) else str(item)


class GroupWriter(Encoder):
    """Encodes a result, gathering the groups that its JSON refers to."""

    def __init__(self) -> None:
        self._groups: dict[str, xr.Dataset] = {"/": xr.Dataset()}
        self._arrays: dict[str, xr.Variable] = {}
        self._names: dict[Hashable, str] = {_ARRAYS + "/": _ARRAYS}
        self._taken = {_ARRAYS}
        self._at_root: Any = None

    def encode_root(self, result: Any) -> Any:
        fields = saved_fields(result) if isinstance(result, Result) else {}
        posterior = fields.get("posterior")
        if isinstance(result, xr.DataTree):
            self._at_root = result
        elif isinstance(posterior, xr.DataTree) and not posterior.variables:
            clash = (fields.keys() & posterior.children.keys()) - {"posterior"}
            self._at_root = None if clash else posterior
        return self.encode(result, ())

    def finish(self) -> dict[str, xr.Dataset]:
        return self._groups | ({f"/{_ARRAYS}": xr.Dataset(self._arrays)} if self._arrays else {})

    def encode(self, value: Any, place: Place) -> Any:
        if isinstance(value, xr.DataTree):
            root = "/" if value is self._at_root else self._new_group(place)
            paths = {}
            for path, node in value.subtree_with_keys:
                parts = [] if path == "." else [self._name(part) for part in path.split("/")]
                paths[path] = "/".join([root.rstrip("/"), *parts]) or "/"
                self._groups[paths[path]] = self._dataset(node.to_dataset(inherit=node is value), place)
            return {"type": "datatree", "name": value.name, "groups": paths, "whole_file": not place}
        if isinstance(value, xr.Dataset):
            group = self._new_group(place)
            self._groups[group] = self._dataset(value, place)
            return {"type": "dataset", "group": group}
        if isinstance(value, xr.DataArray):
            clash = value.name is None or value.name in value.coords or value.name in value.dims
            record = self.encode(value.to_dataset(name="__values__" if clash else value.name), place)
            return record | {"type": "dataarray", "name": self.encode(value.name, place)}
        return super().encode(value, place)

    def encode_array(self, array: np.ndarray, place: Place) -> dict[str, Any]:
        if array.size < _MIN_VARIABLE_SIZE or not _is_number_type(array.dtype):
            return super().encode_array(array, place)
        name = f"array_{len(self._arrays)}"
        self._arrays[name] = self._variable(
            xr.Variable([f"{name}_{i}" for i in range(array.ndim)], array), place
        )
        return {"type": "array", "variable": name}

    def _name(self, name: Hashable) -> str:
        """A netCDF name that stands for ``name`` throughout the file."""
        if name not in self._names:
            stored = _FORBIDDEN.sub(lambda m: m[0] if _inner_space(m) else "_", str(name)[:_MAX_NAME_LENGTH])
            while stored in self._taken:
                stored += "_"
            self._names[name] = stored
            self._taken.add(stored)
        return self._names[name]

    def _new_group(self, place: Place) -> str:
        # One level for all, since a group must align with the dimensions of its parents.
        group = "/" + self._name(".".join(place) or "result")
        while group in self._groups:
            group += "_"
        self._groups[group] = xr.Dataset()
        return group

    def _dataset(self, dataset: xr.Dataset, place: Place) -> xr.Dataset:
        note: dict[str, Any] = {}
        stacked = {
            dim: list(index.names)
            for dim, index in dataset.indexes.items()
            if isinstance(index, pd.MultiIndex) and dim in dataset.dims
        }
        if stacked:
            note["stacked"], dataset = stacked, dataset.reset_index(list(stacked))
        names = {self._name(name): name for name in [*dataset.variables, *dataset.dims]}
        if renamed := {stored: name for stored, name in names.items() if stored != name}:
            note["names"] = renamed
        data, coords = (
            {self._name(name): self._variable(dataset.variables[name], (*place, str(name))) for name in group}
            for group in (dataset.data_vars, dataset.coords)
        )
        # netCDF lists the coordinates that are no dimensions in one attribute, separated by spaces.
        if spaced := [name for name in coords if " " in name and coords[name].dims != (name,)]:
            note["coords"] = [names[name] for name in spaced]
            data |= {name: coords.pop(name) for name in spaced}
        return xr.Dataset(data, coords, self._attrs(dataset.attrs, note, place))

    def _variable(self, variable: xr.Variable, place: Place) -> xr.Variable:
        note: dict[str, Any] = {}
        values = variable.values
        if values.dtype.kind in "OU" and values.size and all(map(_is_plain_text, values.flat)):
            note["text"] = values.dtype.kind
            values = values.astype(object)  # a fixed width would pad every label to the longest
        elif not _is_number_type(values.dtype):
            note["values"], values = values, _stand_in(values)
            note["checksum"] = _checksum(values)
        encoding: dict[str, Any] = {"_FillValue": None}
        if values.size >= _MIN_VARIABLE_SIZE and values.dtype.kind in "biu":
            encoding |= {"zlib": True, "complevel": 1}
        dims = [self._name(dim) for dim in variable.dims]
        return xr.Variable(dims, values, self._attrs(variable.attrs, note, place), encoding)

    def _attrs(self, attrs: Mapping[Any, Any], note: dict[str, Any], place: Place) -> dict[str, Any]:
        shown = {
            key: value
            for key, value in attrs.items()
            if isinstance(key, str)
            and key.isidentifier()
            and not _RESERVED.fullmatch(key)
            and _is_shown(value)
        }
        if len(shown) < len(attrs) or not all(type(value) is str and value for value in shown.values()):
            note["attrs"] = dict(attrs)
        if note:
            shown[_NOTE] = json.dumps({key: self.encode(value, (*place, key)) for key, value in note.items()})
        return shown


def _inner_space(match: re.Match[str]) -> bool:
    return match[0] == " " and 0 < match.start() < len(match.string) - 1


def _is_shown(value: Any) -> bool:
    """Whether netCDF can hold ``value`` as an attribute."""
    if isinstance(value, list):
        return 0 < len(value) < _MAX_LIST_ATTRIBUTE and all(
            type(item) is str and _is_plain_text(item) for item in value
        )
    if isinstance(value, int | np.integer):
        return not isinstance(value, bool) and abs(int(value)) < 2**63
    return isinstance(value, float) or _is_plain_text(value)


class GroupReader(Decoder):
    """Decodes a result, given its file's groups by path."""

    def __init__(self, groups: Mapping[str, xr.Dataset]) -> None:
        self._groups = groups

    def decode(self, record: Any, model: Any = None) -> Any:
        match record:
            case {"type": "datatree", "groups": paths}:
                if record["whole_file"]:  # groups may have been added or dropped with ArviZ since
                    known = {group: path for path, group in paths.items()}
                    paths = {known.get(g, g): g for g in self._groups if g != f"/{_ARRAYS}"}
                groups = {path: self._dataset(self._groups[group]) for path, group in paths.items()}
                return xr.DataTree.from_dict(groups, name=record["name"])
            case {"type": "dataset", "group": group}:
                return self._dataset(self._groups[group])
            case {"type": "dataarray", "group": group}:
                [array] = self._dataset(self._groups[group]).data_vars.values()
                array.name = self.decode(record["name"])
                return array
        return super().decode(record, model)

    def decode_array(self, record: dict[str, Any]) -> np.ndarray:
        if "variable" in record:
            return self._groups[f"/{_ARRAYS}"][record["variable"]].values
        return super().decode_array(record)

    def _note(self, attrs: Mapping[Any, Any]) -> dict[str, Any]:
        note = {key: self.decode(value) for key, value in json.loads(attrs.get(_NOTE, "{}")).items()}
        added = {key: value for key, value in attrs.items() if key != _NOTE}
        exact = note.get("attrs", {})
        return note | {"attrs": exact | {key: value for key, value in added.items() if key not in exact}}

    def _dataset(self, stored: xr.Dataset) -> xr.Dataset:
        note = self._note(stored.attrs)
        names = note.get("names", {})
        data, coords = (
            {names.get(name, name): self._variable(stored.variables[name], names) for name in group}
            for group in (stored.data_vars, stored.coords)
        )
        coords |= {name: data.pop(name) for name in note.get("coords", ()) if name in data}
        dataset = xr.Dataset(data, coords, note["attrs"])
        return dataset.set_index(note["stacked"]) if "stacked" in note else dataset

    def _variable(self, stored: xr.Variable, names: Mapping[Hashable, Hashable]) -> xr.Variable:
        note, values = self._note(stored.attrs), stored.values
        if "text" in note:
            values = values.astype(note["text"])
        elif "values" in note and note["checksum"] == _checksum(values):
            values = note["values"]  # unless another program has since changed the stand-in
        return xr.Variable([names.get(dim, dim) for dim in stored.dims], values, note["attrs"])
