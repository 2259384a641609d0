"""The errors and the warning that users see, and helpers to word them."""

import importlib
import os
import warnings
from collections.abc import Iterable
from types import ModuleType

import numpy as np

_IRREGULAR_PLURALS = {"locus": "loci", "taxon": "taxa", "branch": "branches", "family": "families"}


class LikebayesError(ValueError):
    """A problem that the user can fix. The command line prints its message without a traceback."""


class InputError(LikebayesError):
    """Bad data or a bad argument. The message names the place, the value and the way out."""


class ModelError(LikebayesError):
    """The model cannot answer what was asked of it, such as an evidence under an improper prior."""


class MissingExtraError(LikebayesError, ImportError):
    """An optional dependency is not installed."""


class ReliabilityWarning(UserWarning):
    """A result was computed but failed one of its diagnostics."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep inside this package the warning arises."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    warnings.warn(message, category, skip_file_prefixes=(package,))


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Quote ``items`` for a message, cutting a long list short: ``'a', 'b' and 3 more``."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    if len(shown) > limit:
        return f"{', '.join(shown[:limit])} and {len(shown) - limit} more"
    return ", ".join(shown) or "none"


def plural(noun: str) -> str:
    """The plural of a noun such as "site". One that ends in s, as "series" does, is left as it is."""
    return _IRREGULAR_PLURALS.get(noun, noun if noun.endswith("s") else f"{noun}s")


def counted(count: int, noun: str) -> str:
    """``1 site`` or ``1,949 sites``."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def choose(argument: str, value: str, options: Iterable[str]) -> str:
    """Return ``value`` if it is one of ``options``; otherwise refuse it, listing them."""
    options = list(options)
    if value not in options:
        raise InputError(f"{argument}={value!r} is not known. Choose one of {listing(options, 20)}.")
    return value


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module}, which is not installed. "
            f'In a clone of likebayes_pm, run: pip install ".[{extra}]"'
        ) from error
