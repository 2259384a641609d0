"""Finding a factory's dimensions and data from its likelihood, under any ``name`` prefix."""

from typing import Any

import pymc as pm

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.shortcuts import Shortcuts, shortcuts


class NamedShortcuts(Shortcuts):
    def named(self, name: str) -> str:
        """``name`` with the prefix of the observed variable."""
        prefix, colons, _ = self.rv.name.rpartition("::")
        return prefix + colons + name

    def labels(self, dim: str) -> list[Any]:
        """The labels of one of the factory's dimensions; none if the distribution was used on its own."""
        return list(self.model.coords.get(self.named(dim)) or ())


def find_likelihood(model: pm.Model, kind: type | str, name: str | None, what: str) -> Any:
    """The shortcuts of the one likelihood of a ``kind``, or of the one whose factory was given ``name``.

    The kind is a class of shortcuts, or the name of a method that they must have.
    """
    if not isinstance(model, pm.Model):
        raise InputError(f"model is a {type(model).__name__}. Give the model first, and then the result.")
    found = [
        s for s in shortcuts(model) if (hasattr(s, kind) if isinstance(kind, str) else isinstance(s, kind))
    ]
    if not found:
        raise ModelError(f"The model has no {what}. Pass a model that has one.")
    names = [shortcut.rv.name.rpartition("::")[0] for shortcut in found]
    chosen = [s for s, prefix in zip(found, names, strict=True) if name in (None, prefix, s.rv.name)]
    if len(chosen) != 1:
        raise InputError(f"name is {name!r}. Choose the {what} by giving name= one of {listing(names)}.")
    return chosen[0]
