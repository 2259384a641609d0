"""Which backend this process uses."""

import logging
import os
from functools import cache
from importlib import metadata

TESTED = {"numba": ("0.68.1",), "pytensor": ("3.4.1",), "nutpie": ("0.16.11",)}
"""The versions that the fast backend works with. Add one when the tests pass under ``LIKEBAYES_BACKEND=fast``."""


@cache
def chosen_backend() -> str:
    """The one named in ``LIKEBAYES_BACKEND``; otherwise "fast" if the libraries are as tested, or "stock"."""
    asked = os.environ.get("LIKEBAYES_BACKEND", "")
    if asked in ("fast", "stock"):
        return asked
    if asked:
        from likebayes_pm.core.errors import InputError

        raise InputError(f"LIKEBAYES_BACKEND is {asked!r}. Set it to 'stock' or 'fast', or unset it.")
    installed = {library: _version(library) for library in TESTED}
    untested = [f"{name} {version}" for name, version in installed.items() if version not in TESTED[name]]
    if not untested:
        return "fast"
    logging.getLogger("likebayes_pm").warning(
        "likebayes_pm has not been tuned for %s, so it uses its stock backend, which is as accurate but slower. "
        "For full speed install %s. To hide this message set LIKEBAYES_BACKEND=stock.",
        " and ".join(untested),
        " ".join(f"{library}=={versions[-1]}" for library, versions in TESTED.items()),
    )
    return "stock"


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "of unknown version"
