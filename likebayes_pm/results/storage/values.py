"""Python, NumPy and pandas values and our results, as JSON and back.

None, booleans, numbers, strings and lists are themselves. Anything else is an object whose ``type`` names
its kind. This is a file format: kinds may be added, but the reading of an existing one must not change.
"""

import base64
import dataclasses
import datetime
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.result import Result

type Place = tuple[str, ...]
"""The fields and keys that lead to a value."""

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset, "set": set}
_MISSING = {"NA": pd.NA, "NaT": pd.NaT}


class TooNewError(Exception):
    """The file holds something that this version does not know."""


def _public(name: str) -> Any:
    return getattr(importlib.import_module("likebayes_pm"), name, None)


def _is_elpd(value: Any) -> bool:
    utils = sys.modules.get("arviz_stats.utils")  # slow to import, and loaded if the value came from it
    return utils is not None and isinstance(value, utils.ELPDData)


def saved_fields(result: Result) -> dict[str, Any]:
    return {
        f.name: getattr(result, f.name) for f in dataclasses.fields(result) if f.metadata.get("saved", True)
    }


class Encoder:
    def encode(self, value: Any, place: Place) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, list):
            return self._items(value, place)
        if isinstance(value, Result):
            return self._result(value, place)
        if isinstance(value, np.ndarray | np.generic):
            return self.encode_array(np.asarray(value), place) | {"scalar": isinstance(value, np.generic)}
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            return self._pandas(value, place)
        if isinstance(value, Mapping):
            values = [self.encode(item, (*place, str(key))) for key, item in value.items()]
            return {"type": "dict", "keys": self._items(list(value), place), "values": values}
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self._items(value, place)}
        if isinstance(value, frozenset | set):
            kind = "set" if isinstance(value, set) else "frozenset"
            return {"type": kind, "items": self._items(sorted(value, key=repr), place)}
        if _is_elpd(value):
            return {"type": "elpd", "class": type(value).__name__, "fields": self._fields(vars(value), place)}
        return self._scalar(value, place)

    def encode_array(self, array: np.ndarray, place: Place) -> dict[str, Any]:
        record: dict[str, Any] = {"type": "array", "shape": array.shape}
        if array.dtype.kind in "OUT":
            return record | {"dtype": array.dtype.char, "items": self._items(array.ravel().tolist(), place)}
        if array.dtype.names:
            raise self._refusal(array, place)
        return record | {"dtype": array.dtype.str, "base64": base64.b64encode(array.tobytes()).decode()}

    def _items(self, items: Any, place: Place) -> list[Any]:
        return [v if type(v) in _PLAIN else self.encode(v, (*place, str(i))) for i, v in enumerate(items)]

    def _fields(self, fields: Mapping[str, Any], place: Place) -> dict[str, Any]:
        return {name: self.encode(value, (*place, name)) for name, value in fields.items()}

    def _result(self, result: Result, place: Place) -> dict[str, Any]:
        name = type(result).__name__
        if _public(name) is not type(result):
            raise self._refusal(result, place)
        result.settle()
        return {"type": "result", "class": name, "fields": self._fields(saved_fields(result), place)}

    def _pandas(self, value: Any, place: Place) -> dict[str, Any]:
        parts: dict[str, Any]
        if isinstance(value, pd.DataFrame):
            kind, parts = "frame", {"index": value.index, "columns": value.columns, "attrs": value.attrs}
            parts["blocks"] = _blocks(value)
        elif isinstance(value, pd.Series):
            kind, parts = "series", {"index": value.index, "name": value.name, "attrs": value.attrs}
            parts["values"] = _values(value)
        elif isinstance(value, pd.RangeIndex):
            kind, parts = "range_index", {"range": [value.start, value.stop, value.step], "name": value.name}
        elif isinstance(value, pd.MultiIndex):
            kind = "multi_index"
            parts = {"levels": list(value.levels), "codes": list(value.codes), "names": list(value.names)}
        elif isinstance(value, pd.Index):
            kind, parts = "index", {"values": _values(value), "name": value.name}
        elif isinstance(value, pd.Categorical):
            kind = "categorical"
            parts = {"codes": value.codes, "categories": value.categories, "ordered": value.ordered}
        else:
            items = value.to_numpy(dtype=object, na_value=None).tolist()
            kind, parts = "extension", {"dtype": str(value.dtype), "items": items}
        return {"type": kind, "fields": self._fields(parts, place)}

    def _scalar(self, value: Any, place: Place) -> dict[str, Any]:
        if value is pd.NA or value is pd.NaT:
            return {"type": "missing", "text": "NA" if value is pd.NA else "NaT"}
        if isinstance(value, datetime.date):
            kind = "timestamp" if isinstance(value, datetime.datetime) else "date"
            return {"type": kind, "text": value.isoformat()}
        if isinstance(value, PurePath):
            return {"type": "path", "text": str(value)}
        if isinstance(value, bytes):
            return {"type": "bytes", "text": base64.b64encode(value).decode()}
        if isinstance(value, range):
            return {"type": "range", "items": [value.start, value.stop, value.step]}
        raise self._refusal(value, place)

    def _refusal(self, value: Any, place: Place) -> InputError:
        return InputError(
            f"Cannot save {'.'.join(('result', *place))}, which is a {type(value).__name__}. A file holds "
            "the results of likebayes_pm and ArviZ, xarray, pandas and NumPy objects, and plain values, "
            "but no models or other code."
        )


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _blocks(frame: pd.DataFrame) -> list[list[Any]]:
    """Pairs of column positions and their values. Numbers of one dtype go together, for wide tables."""
    numbers: dict[np.dtype, list[int]] = {}
    blocks: list[list[Any]] = []
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            numbers.setdefault(dtype, []).append(j)
        else:
            blocks.append([[j], [_values(frame.iloc[:, j])]])
    return blocks + [[positions, frame.iloc[:, positions].to_numpy().T] for positions in numbers.values()]


class Decoder:
    def decode(self, record: Any, model: Any = None) -> Any:
        """The value of ``record``. ``model`` goes to the results in it that came from that model."""
        if isinstance(record, list):
            return [self.decode(item) if isinstance(item, dict | list) else item for item in record]
        if not isinstance(record, dict):
            return record
        match record["type"]:
            case "array":
                array = self.decode_array(record)
                return array[()] if record.get("scalar") else array
            case "dict":
                models = model if isinstance(model, Mapping) else {}
                pairs = zip(self.decode(record["keys"]), record["values"], strict=True)
                return {key: self.decode(value, models.get(key)) for key, value in pairs}
            case "tuple" | "frozenset" | "set" as kind:
                return _COLLECTIONS[kind](self.decode(record["items"]))
            case "result":
                return self._result(record["class"], record["fields"], model)
            case "elpd":
                return _elpd(record["class"], self._fields(record["fields"]))
            case kind if "fields" in record:
                return _pandas(kind, self._fields(record["fields"]))
            case kind:
                return _scalar(kind, record)

    def decode_array(self, record: dict[str, Any]) -> np.ndarray:
        if "items" not in record:
            flat = np.frombuffer(base64.b64decode(record["base64"]), record["dtype"]).copy()
        elif record["dtype"] == "O":
            flat = np.fromiter(self.decode(record["items"]), object)
        else:
            flat = np.array(record["items"], record["dtype"])
        return flat.reshape(record["shape"])

    def _fields(self, records: dict[str, Any], model: Any = None) -> dict[str, Any]:
        return {name: self.decode(record, model) for name, record in records.items()}

    def _result(self, name: str, records: dict[str, Any], model: Any) -> Result:
        cls = _public(name)
        if not (isinstance(cls, type) and issubclass(cls, Result)):
            raise TooNewError(f"it holds a {name}, which this version does not know")
        known = {field.name: field for field in dataclasses.fields(cls)}
        if unknown := records.keys() - known.keys():
            raise TooNewError(f"its {name} has the field {min(unknown)!r}, which this version does not know")
        # The parts of a result without a model of its own, such as a test, may come from different models.
        several = isinstance(model, Mapping)
        fields = self._fields(records, model if several or "model" in known else None)
        if model is not None and not several and "model" in known:
            fields["model"] = model
        result = cls(**{key: value for key, value in fields.items() if known[key].init})
        for key in fields.keys() - {key for key, field in known.items() if field.init}:
            object.__setattr__(result, key, fields[key])
        return result


def _elpd(name: str, fields: dict[str, Any]) -> Any:
    from arviz_stats import utils

    cls: Any = _public(name) or getattr(utils, name, None)
    if not (isinstance(cls, type) and issubclass(cls, utils.ELPDData)):
        cls = utils.ELPDData
    result: Any = object.__new__(cls)  # not by its constructor, whose arguments are ArviZ's to change
    vars(result).update(fields)
    return result


def _pandas(kind: str, parts: dict[str, Any]) -> Any:
    match kind:
        case "frame":
            columns = {
                j: pd.Series(values, dtype=values.dtype, copy=False)
                for positions, block in parts["blocks"]
                for j, values in zip(positions, block, strict=True)
            }
            frame = pd.DataFrame(dict(sorted(columns.items())), index=pd.RangeIndex(len(parts["index"])))
            frame.index, frame.columns, frame.attrs = parts["index"], parts["columns"], parts["attrs"]
            return frame
        case "series":
            series = pd.Series(parts["values"], parts["index"], parts["values"].dtype, parts["name"])
            series.attrs = parts["attrs"]
            return series
        case "range_index":
            return pd.RangeIndex(*parts["range"], name=parts["name"])
        case "multi_index":
            return pd.MultiIndex(parts["levels"], parts["codes"], names=parts["names"])
        case "index":
            return pd.Index(parts["values"], parts["values"].dtype, name=parts["name"], tupleize_cols=False)
        case "categorical":
            return pd.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
        case "extension":
            return pd.array(parts["items"], dtype=parts["dtype"])
    raise TooNewError(f"it holds a {kind}, which this version does not know")


def _scalar(kind: str, record: dict[str, Any]) -> Any:
    match kind:
        case "missing":
            return _MISSING[record["text"]]
        case "timestamp":
            return pd.Timestamp(record["text"])
        case "date":
            return datetime.date.fromisoformat(record["text"])
        case "path":
            return Path(record["text"])
        case "bytes":
            return base64.b64decode(record["text"])
        case "range":
            return range(*record["items"])
    raise TooNewError(f"it holds a {kind}, which this version does not know")
