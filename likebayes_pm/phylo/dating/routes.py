"""Starting values, figures and files for a dated tree."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, random_parents, shape_of
from likebayes_pm.core.protocols import NewData, OwnRoutes, Point
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.phylo.clock import rough_ages
from likebayes_pm.phylo.clock_times import factory_variable, stored
from likebayes_pm.phylo.dating.clocks import pseudo_observations
from likebayes_pm.phylo.dating.dates import dates_differ, typical_dates
from likebayes_pm.phylo.dating.kernels import pair_changes
from likebayes_pm.phylo.dating.starts import rough_lengths, rough_rate, start_ages
from likebayes_pm.phylo.dating.summaries import has_population, node_ages
from likebayes_pm.phylo.fitted import write_fitted_tree
from likebayes_pm.phylo.routes import KnownTreeRoutes
from likebayes_pm.phylo.starts import named_starts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_START_SIGMA = 0.3
_MAX_SIZE_FOR_LOW_RANK = 80  # parameters


_ONLY_PRIORS_FIX_TIME = (
    "Maximum likelihood ignores priors, calibrations among them, so here it fixes only rate times time. Use "
    "fit_map or sample, or fix one age or the clock_rate at a number."
)
_RATES_MIMIC_AGES = (
    "Under a relaxed clock each branch's rate can make up for its duration, so maximum likelihood does not "
    "determine the ages well. Use fit_map or sample."
)


def _refuse(reason: str, **_: Any) -> None:
    raise ModelError(reason)


class DatedTreeRoutes(KnownTreeRoutes, OwnRoutes):
    def variable(self, name: str) -> Any:
        return factory_variable(self, name)

    def _clock_of_site(self, partitions: NDArray) -> NDArray:
        return partitions if stored(self, "clock_per_partition") else np.zeros(len(partitions), int)

    def _is_relaxed(self) -> bool:
        return self.variable("rough_substitutions") is not None

    def _has_range(self) -> NDArray:
        return np.isin(self.labels("taxon"), self.labels("uncertain_taxon"))

    def _date_ranges(self) -> NDArray:
        """The earliest and latest date of each tip; all 0 without dates."""
        ends = (stored(self, "latest_date") or 0.0) - stored(self, "least_tip_age")
        ranges, dates = np.column_stack([ends, ends]), self.variable("tip_date")
        if dates is not None:
            bounds = dates.owner.inputs[-2:] if dates in self.model.free_RVs else [dates, dates]
            ranges[self._has_range()] = np.column_stack(current_values(bounds))
        return ranges

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        prior, parents = self.free(self.variable("node_age")), self.parents
        if prior is None:
            return [self.start({})]
        values: dict[str, Any] = {}
        ranges, latest = self._date_ranges(), stored(self, "latest_date") or 0.0
        dates = typical_dates(ranges)
        values["tip_date"], tip_ages = dates[self._has_range()], latest - dates
        quantiles = {
            self.labels("node").index(node): stored(self, "calibration_quantiles")[row]
            for row, node in enumerate(self.labels("calibration"))
        }
        lengths = rough_lengths(self.value, self.meanings, parents)
        if quantiles or dates_differ(ranges):
            rate = rough_rate(lengths, parents, tip_ages, quantiles)
        else:
            rate = rough_ages(lengths, parents)[-1] / stored(self, "time_scale")
        lower, caps = current_values(prior.owner.inputs[4:6])
        values["node_age"] = ages = start_ages(lengths / rate, parents, tip_ages, (lower, caps), quantiles)
        every = np.append(tip_ages, ages)
        time = (every[parents] - every[:-1]).sum()
        clocks = self._clock_of_site(self.partitions)
        rates = np.array(
            [
                rough_lengths(self.value[clocks == c], self.meanings, parents).sum() / time
                for c in np.unique(clocks)
            ]
        )
        size, birth = pair_changes(tip_ages, ages) @ every / len(ages), len(ages) / time
        values |= {
            "clock_rate": rates if stored(self, "clock_per_partition") else rates[0],
            "clock_sigma": _START_SIGMA,
            "population_size": size,
            "birth_rate": birth,
            "partition_share": np.bincount(self.partitions) / len(self.parts),
        }
        hyperparameters = [rv for rv in random_parents(self.model, prior.owner.inputs) if not rv.ndim]
        if self._is_relaxed():
            hyperparameters += random_parents(self.model, self.variable("branch_rate").owner.inputs[2:4])
            values["branch_rate"] = np.asarray(values["clock_rate"])[..., None]
        shapes = {rv.name: shape_of(rv) for rv in hyperparameters}
        point = self.start(values) | named_starts(hyperparameters, shapes, values)
        # The ranges of these depend on other variables, so `named_starts` cannot vouch for them.
        values["skygrid_size"] = size
        if (death := self.variable("death_rate")) in self.model.free_RVs and prior_bounds(death) is None:
            values["death_rate"] = point.get(self.named("birth_rate"), 0.0) / 2 or None
        for name in ("node_age", "skygrid_size", "branch_rate", "death_rate"):
            if (rv := self.variable(name)) in self.model.free_RVs and values.get(name) is not None:
                point[rv.name] = np.broadcast_to(values[name], shape_of(rv))
        return [point]

    def own_route(self, route: str) -> Callable[..., Any] | None:
        """Only a refusal, of maximum likelihood where it takes priors to separate rate from time."""
        ages, rate = self.variable("node_age"), self.variable("clock_rate")
        if route != "fit_ml" or self.free(ages) is None or rate is None:
            return None
        if self._is_relaxed():
            return partial(_refuse, _RATES_MIMIC_AGES)
        lower, caps = current_values(ages.owner.inputs[4:6])
        has_fixed_time = dates_differ(self._date_ranges()) or (lower == caps).any()
        if has_fixed_time or self.free(rate) is None or len(self.model.observed_RVs) > 1:
            return None
        return partial(_refuse, _ONLY_PRIORS_FIX_TIME)

    def sampler_settings(self) -> dict[str, Any]:
        """Calibrations tie the ratios to each other and to the rate. A low-rank metric learns how, at a cost."""
        small = sum(prod(shape_of(rv)) for rv in self.model.free_RVs) <= _MAX_SIZE_FOR_LOW_RANK
        return {"adaptation": "low_rank", "tune": 400} if small and self.labels("calibration") else {}

    def new_data(self, data: Any, **more: Any) -> NewData:
        new = super().new_data(data, **more)
        if not self._is_relaxed():
            return new
        codes = new.values[self.data_name(self.observed)]
        partitions = new.values.get(self.named("site_partition"), self.partitions)
        clocks = self._clock_of_site(
            partitions if len(partitions) == len(codes) else np.zeros(len(codes), int)
        )
        found = pseudo_observations(codes, self.meanings, self.parents, clocks)
        shape = stored(self, "rough_substitutions").shape
        return replace(
            new, values={**new.values, **{self.named(k): v.reshape(shape) for k, v in found.items()}}
        )

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.dating import plots  # Matplotlib is slow to import

        model, name, figures = self.model, self.rv.name, super().figures(result)
        if isinstance(result, xr.DataTree):
            figures["Node ages, with and without the data"] = plots.plot_node_ages(model, result, name=name)
            if has_population(self):
                figures["Population size through time"] = plots.plot_population_size(model, result, name=name)
        return figures

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        model, name = self.model, self.rv.name

        def write_ages(analysis: Any, path: Path) -> None:
            write_table(node_ages(model, analysis, name=name), path, overwrite=True)

        return {
            "tree.nex": partial(write_fitted_tree, model, name=name, overwrite=True),
            "ages.csv": write_ages,
        }
