"""The scales that default priors take from the data, shared by all the factory calls of one model.

A prior centred on one call's own share of the data would favour the rival that divides the data most finely.
So each call adds a summary of its data, and every prior on that quantity takes the scale of all of them
together. Calls keep their own scales only if their data are plainly of different things, as metres and grams
are. Each scale records which data it came from, and `compare` refuses rivals whose records differ.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.building import after_building, data

_CONFLICT_LEVEL = 0.01  # of the test, over all calls, that the pooled prior could have given each call's data
_HARMLESS_SHIFT = 0.25  # the relative change of an estimate that a pooled prior may make in any case

type ScaleSources = dict[str, list[list[float]]]
"""For each quantity, a few totals of each part of the data from which a scale was taken."""


@dataclass(frozen=True)
class Rate:
    """So many events in so much time or exposure; numbers, or arrays by column."""

    events: Any
    exposure: Any

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        return cls(sum(part.events for part in parts), sum(part.exposure for part in parts))

    @property
    def rate(self) -> Any:
        """Events per unit of exposure, counting at least one event."""
        return np.maximum(self.events, 1) / np.where(self.exposure > 0, self.exposure, 1.0)

    @property
    def has_scale(self) -> bool:
        return bool(np.all(self.exposure > 0))

    def totals(self) -> list[Any]:
        return [self.events]  # rivals may measure exposure in different ways

    def conflicts_with(self, pooled: Self, level: float) -> bool:
        return _conflict(self.events, self.exposure, 1 / pooled.rate, level)


@dataclass(frozen=True)
class Spread:
    """The number, mean and variance of measurements; numbers, or arrays by column."""

    count: Any
    mean: Any
    variance: Any
    steps: tuple[NDArray, ...] = ()
    """For series: the absolute changes between neighbours, with NaN where there is none."""

    @classmethod
    def of(cls, values: NDArray, frequencies: NDArray | None = None, steps: tuple[NDArray, ...] = ()) -> Self:
        """The summary of ``values`` along their first axis, leaving out NaN."""
        weights = ~np.isnan(values) * (1.0 if frequencies is None else frequencies)
        count = weights.sum(axis=0)
        # Measuring from one of the values gives equal values a variance of exactly 0.
        origin = np.nan_to_num(np.take_along_axis(values, weights.argmax(axis=0)[None], axis=0)[0])
        offsets = np.nan_to_num(values - origin)
        shift = (weights * offsets).sum(axis=0) / np.maximum(count, 1)
        variance = (weights * (offsets - shift) ** 2).sum(axis=0) / np.maximum(count, 1)
        return cls(count, origin + shift, variance, steps)

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        counts, means, variances = map(
            np.array, zip(*((p.count, p.mean, p.variance) for p in parts), strict=True)
        )
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        mean = means[0] + (shares * (means - means[0])).sum(axis=0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
        return cls(counts.sum(axis=0), mean, variance, tuple(steps for part in parts for steps in part.steps))

    @property
    def has_scale(self) -> bool:
        return bool(np.all(self.variance > 0))

    def totals(self) -> list[Any]:
        return [self.count, self.variance]

    def conflicts_with(self, pooled: Self, level: float) -> bool:
        return _conflict((self.count - 1) / 2, self.count * self.variance / 2, pooled.variance / 2, level)


def _conflict(events: Any, exposure: Any, prior_exposure: Any, level: float) -> bool:
    """Whether an exponential prior on a rate, or on a precision, is at odds with data and would distort them.

    The prior acts as one event in ``prior_exposure``. Under it, the probability of so many events in so
    little exposure is (exposure / (exposure + prior_exposure)) ** events.
    """
    shift = prior_exposure / exposure
    return bool(np.any((shift > _HARMLESS_SHIFT) & (events * np.log1p(shift) > -np.log(level))))


@dataclass
class DataScale[S: (Rate, Spread)]:
    """One factory call's summary of its data, and the prior settings that follow from it."""

    own: S
    pool: "list[DataScale[S]]"
    """The earlier calls on the same quantity; after this one has built its part, this one too."""
    settings: list[tuple[Variable, Callable[[S], Any]]] = field(default_factory=list)

    @property
    def summary(self) -> S:
        """The summary of this call's data and that of the calls before it."""
        return self.own.pooled([call.own for call in self.pool] + [self.own])

    def data(self, name: str, setting: Callable[[S], Any], dims: Sequence[str] | None = None) -> Variable:
        """Add ``pm.Data`` that holds ``setting(summary)``. A later call on the same quantity updates it."""
        variable = data(name, np.asarray(setting(self.summary), dtype=float), dims)
        self.settings.append((variable, setting))
        return variable


def data_scale[S: (Rate, Spread)](
    quantity: str, summary: S, columns: Hashable = None, *, observed: bool = True
) -> DataScale[S]:
    """Declare the data of the factory call under way, whether or not it uses a default prior.

    Calls are pooled if they have the same ``quantity``, such as "counts", and the same ``columns``. Covariates
    are not ``observed``: they are always pooled, and rivals may differ in them.
    """
    pools = vars(pm.modelcontext(None).root).setdefault("_likebayes_scales", {})
    scale = DataScale(summary, pools.setdefault((quantity, columns), []))

    def join() -> None:
        scale.pool.append(scale)
        _update(quantity, scale.pool, observed)

    after_building(join)
    return scale


def _update(quantity: str, pool: list[DataScale], observed: bool) -> None:
    together = pool[0].own.pooled([call.own for call in pool])
    level = _CONFLICT_LEVEL / len(pool)
    apart = observed and any(call.own.has_scale and call.own.conflicts_with(together, level) for call in pool)
    parts = [call.own for call in pool] if apart else [together]
    sources = [
        row for part in parts for row in np.reshape(part.totals(), (len(part.totals()), -1)).T.tolist()
    ]
    for call in pool:
        summary = call.own if apart and call.own.has_scale else together
        for variable, setting in call.settings:
            variable.set_value(np.array(setting(summary), dtype=float))
            if observed:
                variable.tag.scale_sources = quantity, sources


def scale_sources(model: pm.Model) -> ScaleSources:
    """Which data the default priors of ``model`` took their scales from."""
    records = (getattr(variable.tag, "scale_sources", None) for variable in model.data_vars)
    found: dict[str, set[tuple[float, ...]]] = {}
    for quantity, sources in {id(record[1]): record for record in records if record}.values():
        found.setdefault(quantity, set()).update(map(tuple, sources))
    return {quantity: [list(row) for row in sorted(rows)] for quantity, rows in found.items()}


def require_same_scales(sources: Mapping[str, ScaleSources]) -> None:
    """Refuse rivals whose default priors on one quantity were scaled to different parts of the data."""
    first_with: dict[str, str] = {}
    for name, found in sources.items():
        for quantity, parts in found.items():
            other = first_with.setdefault(quantity, name)
            if not _same_parts(parts, sources[other][quantity]):
                raise ModelError(
                    f"{other!r} and {name!r} cannot be compared under their default priors, which took their "
                    f"scales from different parts of the {quantity}, and the Bayes factor would depend on that. "
                    "This happens if groups are too unlike to share a scale, if only one model gives some of the "
                    "data to a factory, or if set_data changed the data of one. Give both models the same priors "
                    "of your own for every parameter that has units: rate=, or both mean= and sd=."
                )


def _same_parts(first: list[list[float]], second: list[list[float]]) -> bool:
    close = np.isclose(np.array(first)[:, None], np.array(second)[None], rtol=1e-6, atol=0).all(axis=-1)
    return bool(close.any(axis=0).all() and close.any(axis=1).all())
