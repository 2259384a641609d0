"""Turning the arguments of a ``build`` function into command-line options."""

import inspect
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Any, get_type_hints

from cyclopts import App, CoercionError, Group, Parameter, Token, convert

from likebayes_pm.cli.model_catalogue import Build
from likebayes_pm.core.errors import LikebayesError

_MODEL, _COMMAND = Group("Data and models", sort_key=0), Group("Running", sort_key=1)
_PREFIX = "likebayes_"


def convert_exactly(hint: Any, tokens: Sequence[Token]) -> Any:
    """Cyclopts' own conversion, but refusing a fraction that it would round to a whole number."""
    value = convert(hint, tokens)
    for token, item in zip(tokens, value if isinstance(value, list | tuple) else [value], strict=False):
        decimal = re.fullmatch(r"[-+\d_.e]+", token.value, re.IGNORECASE)
        if type(item) is int and decimal and Decimal(token.value) != item:
            raise CoercionError(token=token, target_type=int)
    return value


def parse_options(
    build: Build, tokens: Sequence[str], usage: str, settings: type | None = None, skip: Collection[str] = ()
) -> tuple[dict[str, Any], Any]:
    """Read ``tokens`` as arguments for ``build``, which is not called. Help or a mistake ends the process.

    Parameters
    ----------
    usage
        The command so far, such as ``"likebayes run phylogeny"``.
    settings
        A dataclass of the command's own options. Where ``build`` has an argument of the same name, such as
        ``seed``, that keeps ``--seed`` and the command's becomes ``--run-seed``.
    skip
        Arguments of ``build`` that the command supplies itself.

    Returns
    -------
    arguments, settings
        What was given for ``build``, and an instance of ``settings``.
    """
    parameters = [_option(p, p.name, Parameter(group=_MODEL)) for p in _named(build) if p.name not in skip]
    taken = {parameter.name for parameter in parameters}
    for own in _named(settings) if settings else ():
        flag = ("--run-" if own.name in taken else "--") + own.name.replace("_", "-")
        parameters.append(_option(own, _PREFIX + own.name, Parameter(name=flag, group=_COMMAND, negative=())))

    def command() -> None: ...

    command.__doc__ = build.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    app = App(
        name=usage,
        usage=f"Usage: {usage} [OPTIONS]",
        default_command=command,
        default_parameter=Parameter(converter=convert_exactly, consume_multiple=True, negative_iterable=()),
        version_flags=(),
        help_format="restructuredtext",
    )
    app["--help"].show = False
    chosen, bound, _ = app.parse_args(list(tokens))
    if chosen is not command:
        app.help_print([])
        raise SystemExit(0)
    arguments = {name: value for name, value in bound.arguments.items() if name in taken}
    given = {name.removeprefix(_PREFIX): v for name, v in bound.arguments.items() if name not in taken}
    return arguments, settings(**given) if settings else None


@contextmanager
def naming_options(build: Build) -> Iterator[None]:
    """Where an error's advice names a keyword of ``build``, add how the command line spells it."""
    try:
        yield
    except LikebayesError as error:
        names = [p.name for p in _named(build) if re.search(rf"\b{p.name}=", str(error))]
        if spellings := [f"{name}= is --{name.replace('_', '-')}" for name in names]:
            error.add_note(f"On the command line, {' and '.join(spellings)}.")
        raise


def _named(function: Any) -> list[inspect.Parameter]:
    """The parameters that can be given by keyword, each with a type: as declared, or else its default's."""
    hints = get_type_hints(function, include_extras=True)
    return [
        p.replace(annotation=hints.get(p.name, _type_of(p.default)))
        for p in inspect.signature(function).parameters.values()
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    ]


def _type_of(default: Any) -> Any:
    if isinstance(default, list | tuple):
        return list[type(default[0]) if default else str]  # type: ignore[misc]
    return str if default is None or default is inspect.Parameter.empty else type(default)


def _option(parameter: inspect.Parameter, name: str, form: Parameter) -> inspect.Parameter:
    hint: Any = parameter.annotation
    return parameter.replace(name=name, kind=parameter.KEYWORD_ONLY, annotation=Annotated[hint, form])
