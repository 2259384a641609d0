"""Saving and loading results.

A file is netCDF-4. Every xarray object in the result is a group of its own, and a posterior's groups stand
at the root, where ArviZ looks for them. The rest is JSON in a root attribute (`values`). A checksum
ends the file (`hdf5`).

A result's class is recorded by its public name in ``likebayes_pm``, never by its module, so modules can move.
"""

import importlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xarray as xr

from likebayes_pm.core.errors import InputError, LikebayesError
from likebayes_pm.core.options import route
from likebayes_pm.io.text import FilePath, as_path, bytes_output, check_output, head, open_bytes
from likebayes_pm.results.storage.groups import GroupReader, GroupWriter
from likebayes_pm.results.storage.hdf5 import (
    HDF5_SIGNATURE,
    checksum_trailer,
    fails_checksum,
    netcdf_bytes,
    read_groups,
)
from likebayes_pm.results.storage.values import TooNewError

FORMAT = 1

_FORMAT_KEY, _VERSION_KEY, _CONTENT_KEY = "likebayes_format", "likebayes_version", "likebayes_content"


@route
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

    Returns
    -------
    pathlib.Path
        The file written.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> path = lb.save(lb.fit_ml(lb.binomial(7, 10)), "fit.nc")
    >>> print(lb.load(path).point["prob"].round(2))
    0.7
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
    groups["/"].attrs |= {_FORMAT_KEY: FORMAT, _VERSION_KEY: version, _CONTENT_KEY: content}
    netcdf = netcdf_bytes(groups)
    with bytes_output(path, overwrite) as file:
        file.write(netcdf)
        file.write(checksum_trailer(netcdf))
    return path


@route
def load(path: FilePath, model: Any = None) -> Any:
    """Read what `save` wrote, or a posterior that ArviZ wrote. The file is not held open.

    A file that has been damaged since `save` wrote it is refused.

    Parameters
    ----------
    path
        The file.
    model
        The model that gave the result, or for a comparison ``{name: model}``. It is needed only to compute
        more, such as a new profile interval.

    Returns
    -------
    object
        The result, of the type that was saved.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.binomial(7, 10)
    >>> path = lb.save(lb.fit_ml(model), "fit.nc")
    >>> print(lb.load(path, model).interval("prob").values.round(2))
    [0.39 0.92]
    """
    path = as_path(path)
    with _open_checked(path) as file:
        groups = read_groups(file)
        attrs = groups["/"].attrs
        if _FORMAT_KEY not in attrs:
            file.seek(0)
            return xr.load_datatree(file, engine="h5netcdf")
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


@contextmanager
def _open_checked(path: Path) -> Iterator[IO[bytes]]:
    """HDF5 is given a Python file, so it neither takes locks nor minds who else has the file open."""
    with open_bytes(path) as stream:
        if not head(stream).startswith(HDF5_SIGNATURE):
            raise InputError(
                f"{path} is not a saved result: it is not netCDF-4. Give a file that save wrote."
            )
        file = stream if stream.seekable() else io.BytesIO(stream.read())
        if fails_checksum(file):
            raise InputError(f"{path} is damaged: it does not match its checksum. Copy or compute it again.")
        file.seek(0)
        try:
            yield file
        except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a saved result, or is damaged ({error}). Give a file that save wrote."
            ) from None
