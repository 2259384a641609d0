"""An emission for each column of a table. The columns are independent given the state."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.factory.supports import Support
from likebayes_pm.hmm.emissions.base import Emission, Parameters, Steps
from likebayes_pm.hmm.emissions.ops import library


def prefix_of(column: Any) -> str:
    """What the names of a column's parameters begin with: ``step_length_`` for "step (length)"."""
    return re.sub(r"\W+", "_", str(column)).strip("_") + "_"


def without_prefix(prefix: str, part: Emission, parameters: Mapping[str, Any]) -> Parameters:
    """Those of ``parameters`` that belong to one part, under the names that it has for them."""
    return {name: parameters[prefix + name] for name in part.supports if prefix + name in parameters}


@dataclass(frozen=True, kw_only=True)
class ColumnEmissions(Emission):
    """Observations are floats with NaN where missing, even in the columns of counts and of symbols' codes."""

    name = "by_column"
    discrete = False
    exact_update = False

    columns: bool = True
    prefixes: tuple[str, ...]
    families: tuple[Emission, ...]

    @cached_property
    def parts(self) -> dict[str, Emission]:
        return {
            prefix: replace(
                part, by_sequence=tuple(n for n in part.supports if prefix + n in self.by_sequence)
            )
            for prefix, part in zip(self.prefixes, self.families, strict=True)
        }

    @property
    def built_in(self) -> bool:  # type: ignore[override]
        return all(part.built_in for part in self.families)

    @cached_property
    def supports(self) -> dict[str, Support]:
        return {
            prefix + n: support for prefix, part in self.parts.items() for n, support in part.supports.items()
        }

    def dims(self, name: str) -> tuple[str, ...]:
        return next(
            tuple(prefix + dim if dim == "symbol" else dim for dim in part.dims(own))
            for prefix, part in self.parts.items()
            for own in part.supports
            if prefix + own == name
        )

    def point_masses(self, values: NDArray) -> NDArray:
        return np.column_stack(
            [part.point_masses(y) for part, y in zip(self.families, values.T, strict=True)]
        )

    def _by_part(self, distinct: Any) -> Iterator[tuple[str, Emission, Steps]]:
        """Each part, with the rows of ``distinct`` as its steps."""
        xp, width = library(distinct), len(self.families)
        for column, (prefix, part) in enumerate(self.parts.items()):
            values = distinct[:, column]
            if part.discrete:
                values = xp.where(xp.isnan(values), -1, values).astype("int64")
            known = {name: distinct[:, width + self.known.index(name)] for name in part.known}
            sequence = distinct[:, -1].astype("int64") if part.by_sequence else None
            yield prefix, part, part.prepare(values, None, known, sequence)

    def tables(self, distinct: Any, parameters: Parameters) -> list[Any]:
        found = []
        for prefix, part, steps in self._by_part(distinct):
            logs = part.table(steps.distinct, without_prefix(prefix, part, parameters))
            # A missing value has the row -1, and so takes the zeros.
            found.append(library(logs).concatenate([logs, np.zeros((1, self.states))])[steps.rows])
        return found

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        first, *others = self.tables(distinct, parameters)
        return sum(others, first)

    def emit(
        self,
        rng: np.random.Generator,
        path: NDArray,
        sequence: NDArray,
        parameters: Parameters,
        known: Parameters,
    ) -> NDArray:
        columns = [
            part.emit(
                rng,
                path,
                sequence,
                without_prefix(prefix, part, parameters),
                {n: known[n] for n in part.known},
            )
            for prefix, part in self.parts.items()
        ]
        return np.column_stack(columns).astype(float)

    def estimate(self, distinct: NDArray, weights: NDArray, fixed: Mapping[str, NDArray]) -> Parameters:
        found: Parameters = {}
        for prefix, part, steps in self._by_part(distinct):
            size = len(steps.distinct) + 1  # with a row for the missing values
            pooled = np.array([np.bincount(steps.rows + 1, weight, size)[1:] for weight in weights.T]).T
            own = part.estimate(steps.distinct, pooled, without_prefix(prefix, part, fixed))
            found |= {prefix + name: values for name, values in own.items()}
        return found

    def spreads(self, parameters: Parameters) -> NDArray:
        return np.hstack(
            [part.spreads(without_prefix(p, part, parameters)) for p, part in self.parts.items()]
        )

    def levels(self, values: NDArray, known: Parameters) -> NDArray:
        pairs = zip(self.families, values.T, strict=True)
        return np.hstack([part.levels(column[:, None], known) for part, column in pairs])
