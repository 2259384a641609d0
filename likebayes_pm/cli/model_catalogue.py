"""The catalogue: Python files whose one function, ``build``, turns data into named rival models."""

import ast
import difflib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from likebayes_pm.core.bundled import CATALOGUE
from likebayes_pm.core.errors import InputError, listing

if TYPE_CHECKING:
    import pymc as pm

type Build = Callable[..., Any]


def catalogue(name: str | os.PathLike[str], /, **arguments: Any) -> dict[str, "pm.Model"]:
    """The rival models of a catalogue entry, by name and ready for `compare`.

    Parameters
    ----------
    name
        An entry that ``likebayes list`` shows, such as ``"phylogeny"``, or a ``.py`` file of your own that
        defines ``build``.
    **arguments
        For the entry's ``build``. Without any, it uses the textbook's or the bundled data.

    Returns
    -------
    dict of pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> list(lb.catalogue("poisson"))
    ['Poisson', 'negative binomial', 'zero-inflated']
    """
    build = load_build(name)
    signature = inspect.signature(build)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{name}: {error}. Its arguments are {listing(signature.parameters, 20)}.") from None
    return built_models(build, arguments, factory_file(name).stem)


def built_models(build: Build, arguments: dict[str, Any], name: str) -> dict[str, "pm.Model"]:
    """Call ``build``, which may read a file once for each model, and so is given copies of any pipes."""
    from likebayes_pm.core.options import checked
    from likebayes_pm.io.text import without_pipes

    with ExitStack() as copies:
        return named_models(checked(build)(**without_pipes(arguments, copies)), name)


def entries() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CATALOGUE.glob("[!_]*.py"))}


def description(path: Path) -> str:
    """The first line of a file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def factory_file(name: str | os.PathLike[str]) -> Path:
    """The file behind a catalogue name, or the user's own ``.py`` file."""
    text, known = os.fspath(name), entries()
    if text.endswith(".py"):
        if not (path := Path(text).expanduser()).is_file():
            raise InputError(f"There is no file {text}. Check the path, or use a name from `likebayes list`.")
        return path
    key = text.lower().replace("-", "_")
    if key not in known:
        guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(key, known, 1))
        raise InputError(
            f"The catalogue has no entry {text!r}.{guess} Give a .py file that defines build, "
            f"or one of {listing(known, 100)}."
        )
    return known[key]


def load_build(name: str | os.PathLike[str]) -> Build:
    """Run the file of a catalogue entry, or the user's own, and return its ``build``."""
    path = factory_file(name).resolve()
    if path.parent != CATALOGUE and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours, as a script can
    # Since the file is no importable module, what it defines travels to workers by value.
    build = runpy.run_path(str(path), run_name="likebayes_factory").get("build")
    if not callable(build):
        raise InputError(f"{name} has no function build. Define build(...), returning {{name: pm.Model}}.")
    return build


def named_models(built: Any, name: str) -> dict[str, "pm.Model"]:
    """Check what a ``build`` returned. A lone model is given ``name``."""
    from likebayes_pm.results.batch.rows import is_model

    models = (
        {str(key): model for key, model in built.items()} if isinstance(built, Mapping) else {name: built}
    )
    if wrong := [type(model).__name__ for model in models.values() if not is_model(model)]:
        raise InputError(
            f"The build of {name} returned {wrong[0]}, not a model. Return {{name: pm.Model}} or one model."
        )
    if not models:
        raise InputError(f"The build of {name} returned no models. Give it at least one to compare.")
    return models
