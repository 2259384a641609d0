"""Finding a factory's dimensions and data from its likelihood, under any ``name`` prefix."""

from typing import Any

from likebayes_pm.core.shortcuts import Shortcuts


class NamedShortcuts(Shortcuts):
    def named(self, name: str) -> str:
        """``name`` with the prefix of the observed variable."""
        prefix, colons, _ = self.rv.name.rpartition("::")
        return prefix + colons + name

    def labels(self, dim: str) -> list[Any]:
        """The labels of one of the factory's dimensions; none if the distribution was used on its own."""
        return list(self.model.coords.get(self.named(dim)) or ())
