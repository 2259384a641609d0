"""The decorators of public functions, which check flags and named choices, and show progress and figures."""

import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np

from likebayes_pm.core.bambi_models import as_pymc
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.notebooks import show_once
from likebayes_pm.core.progress import status_line
from likebayes_pm.core.threads import exclusively

_within_call = ContextVar("within_call", default=False)


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Refuse anything but a boolean for a ``bool`` argument, and anything but its names for a ``Literal``.

    A call that the user makes also gets a status line if it runs for long, unless ``progressbar=False``, and a
    figure that it returns is shown in a notebook.
    """
    options = list(_options(function))

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for option in options:
            if option.name in kwargs:
                option.check(kwargs[option.name])
            elif option.position is not None and option.position < len(args):
                option.check(args[option.position])
        if _within_call.get():
            return function(*args, **kwargs)
        wanted = bool(kwargs.get("progressbar", True)) and not kwargs.get("quiet")
        token = _within_call.set(True)
        try:
            with status_line(function.__name__, wanted):
                result = function(*args, **kwargs)
        finally:
            _within_call.reset(token)
        show_once(result)
        return result

    return call


def route[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`checked`, for a function that builds or evaluates a model. Only one thread at a time runs any.

    A Bambi model among the arguments is replaced by its PyMC model.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with exclusively():
            return function(*map(as_pymc, args), **{name: as_pymc(value) for name, value in kwargs.items()})

    return checked(call)


@dataclass(frozen=True)
class _Option:
    name: str
    position: int | None
    names: tuple[Any, ...]
    """The members of its ``Literal``."""
    is_flag: bool
    may_be_none: bool
    takes_other_types: bool
    """Whether it may also be a number or an array, say, which the function itself checks."""

    def check(self, value: Any) -> None:
        if isinstance(value, bool | np.bool_):
            allowed = self.is_flag or any(name is bool(value) for name in self.names)
        elif value is None:
            allowed = self.may_be_none
        elif isinstance(value, str):
            allowed = value in self.names
        else:
            allowed = self.takes_other_types or (isinstance(value, int | np.integer) and value in self.names)
        if allowed:
            return
        if not self.names:
            raise InputError(f"{self.name}={value!r} is not a flag. Give True or False.")
        choices = [*self.names, *([True, False] if self.is_flag else [])]
        raise InputError(f"{self.name}={value!r} is not known. Choose one of {listing(choices, 20)}.")


def _options(function: Callable) -> Iterator[_Option]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        members = list(_members(parameter.annotation))
        literals = [member for member in members if get_origin(member) is Literal]
        others = [member for member in members if member not in (bool, NoneType, *literals)]
        if (bool in members or literals) and str not in others and Any not in others:
            yield _Option(
                name=parameter.name,
                position=None if parameter.kind is parameter.KEYWORD_ONLY else position,
                names=tuple(name for literal in literals for name in get_args(literal)),
                is_flag=bool in members,
                may_be_none=NoneType in members,
                takes_other_types=bool(others),
            )


def _members(annotation: Any) -> Iterator[Any]:
    """The alternatives of a union, looking through ``type`` aliases."""
    if isinstance(annotation, TypeAliasType):
        yield from _members(annotation.__value__)
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    else:
        yield annotation
