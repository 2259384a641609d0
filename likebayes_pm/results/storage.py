"""Saving and loading results.

A file is netCDF-4. Every xarray object in the result is a group of its own, and a posterior's groups stand
at the root, where ArviZ looks for them. The rest is JSON in a root attribute (`storage_values`).
"""

import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from likebayes_pm.core.errors import InputError, LikebayesError
from likebayes_pm.io.text import FilePath, as_path, atomic_output, check_output, open_bytes
from likebayes_pm.results.storage_groups import GroupReader, GroupWriter
from likebayes_pm.results.storage_reading import read_groups
from likebayes_pm.results.storage_values import TooNewError

FORMAT = 1

_FORMAT_KEY, _VERSION_KEY, _CONTENT_KEY = "likebayes_format", "likebayes_version", "likebayes_content"


def save(result: Any, path: FilePath, *, overwrite: bool = False) -> Path:
    """Write a result to a netCDF file that `load` reads back whole, in this and every later version.

    Parameters
    ----------
    result
        Anything that a route returns: a posterior, a fit, an evidence, a comparison, ArviZ's LOO result, a
        table. Lists and dicts of these also work. Models are not saved, and nothing is pickled.
    path
        The file, by convention ``*.nc``. It appears whole or not at all. ``arviz.from_netcdf`` opens it too.
    overwrite
        Whether an existing file may be replaced.
    """
    if isinstance(result, str | Path) and not isinstance(path, str | Path):
        raise InputError("save takes the result first and the path second: save(result, path).")
    path = check_output(path, overwrite)
    writer = GroupWriter()
    try:
        content = json.dumps(writer.encode_root(result), separators=(",", ":"))
    except RecursionError:
        raise InputError(
            f"Cannot save to {path}: the result contains itself or is nested too deeply."
        ) from None
    groups, version = writer.finish(), importlib.import_module("likebayes_pm").__version__
    root = groups["/"]
    root.attrs |= {_FORMAT_KEY: FORMAT, _VERSION_KEY: version, _CONTENT_KEY: content}
    with atomic_output(path, overwrite) as temporary:
        if len(groups) > 1 or root.variables:
            xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="h5netcdf")
        else:  # several times faster, which counts in a batch that saves each gene
            with h5netcdf.File(temporary, "w") as file:
                file.attrs.update(root.attrs)
    return path


def load(path: FilePath, model: Any = None) -> Any:
    """Read what `save` wrote, or a posterior that ArviZ wrote. The file is not held open.

    Parameters
    ----------
    path
        The file.
    model
        The model that gave the result, or for a comparison ``{name: model}``. It is needed only to compute
        more, such as a new profile interval.
    """
    path = as_path(path)
    groups = _read_groups(path)
    attrs = groups["/"].attrs
    if _FORMAT_KEY not in attrs:
        return xr.load_datatree(path, engine="h5netcdf")
    written, version = attrs.pop(_FORMAT_KEY), attrs.pop(_VERSION_KEY, "unknown")
    try:
        if written > FORMAT:
            raise TooNewError(f"it has format {written}, and this version reads up to {FORMAT}")
        return GroupReader(groups).decode(json.loads(attrs.pop(_CONTENT_KEY)), model)
    except TooNewError as error:
        raise InputError(
            f"Cannot load {path}, written by likebayes_pm {version}: {error}. Upgrade likebayes_pm."
        ) from None
    except LikebayesError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was changed after it was saved ({error!r}).") from error


def _read_groups(path: Path) -> Mapping[str, xr.Dataset]:
    with open_bytes(path):  # words a missing or unreadable file
        pass
    try:
        return read_groups(path)
    except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a saved result, or is damaged ({error}). Give a file that save wrote."
        ) from None
