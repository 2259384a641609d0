"""Digests of source files, so that no cache outlives the code that filled it."""

import hashlib
import re
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(r"^from likebayes_pm((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def source_digest(file: str) -> str:
    """A digest of a module and of every module of likebayes_pm that it imports, however indirectly."""
    digests: dict[Path, str] = {}
    waiting = [Path(file).resolve()]
    while waiting:
        path = waiting.pop()
        if path not in digests:
            digests[path], imported = _read_module(path)
            waiting += imported
    return short_hash(" ".join(sorted(digests.values())))


@cache
def _read_module(path: Path) -> tuple[str, tuple[Path, ...]]:
    """A module's own digest, and the files of this package that it imports at its top level."""
    text = path.read_text(encoding="utf-8")
    imported = []
    for module, names in _IMPORT.findall(text):
        home = PACKAGE.joinpath(*module.split("."))
        imported += [home.with_suffix(".py"), *(home / f"{name}.py" for name in re.findall(r"\w+", names))]
    return short_hash(text), tuple(file for file in imported if file.is_file())
