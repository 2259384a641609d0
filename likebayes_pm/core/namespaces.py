"""The public names of a package: listed in its ``__init__.pyi``, and imported on first use."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import lazy_loader


class _Namespace(ModuleType):
    """A package in which a public name hides the module of the same name.

    Importing ``counts/poisson.py`` would otherwise put that module in place of the function ``counts.poisson``.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, ModuleType) and name in self.__all__):
            super().__setattr__(name, value)


def public_names(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The ``__getattr__``, ``__dir__`` and ``__all__`` of a package, given its ``__name__`` and ``__file__``."""
    sys.modules[package].__class__ = _Namespace
    return lazy_loader.attach_stub(package, file)
