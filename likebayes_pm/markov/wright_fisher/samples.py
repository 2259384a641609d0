"""Reading a table of allele counts over time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts, refuse_entries
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.scales import Spread
from likebayes_pm.core.times import TimeKind, as_dates, as_times, time_kind
from likebayes_pm.io.tables.columns import number_column, pick_column, time_column
from likebayes_pm.io.tables.reading import numbered_table
from likebayes_pm.markov.grouping import POPULATION_NAMES, sequence_codes, sequence_columns
from likebayes_pm.markov.wright_fisher.kernels import MAX_HISTORY, waits


class Samples(NamedTuple):
    """The samples of each series in turn, oldest first. Times are in the user's units."""

    counts: NDArray
    sizes: NDArray
    times: NDArray
    first: NDArray
    series: list[str]
    clock: TimeKind

    @property
    def dated(self) -> bool:
        return self.clock == "date"

    def first_log_odds(self) -> Spread:
        """The allele's log odds at the first time that each series was sampled, with half a copy added each way."""
        rows = pd.DataFrame({"series": self.first.cumsum(), "time": self.times})
        rows = rows.assign(carriers=self.counts, others=self.sizes - self.counts)[self.sizes > 0]
        earliest = rows.groupby(["series", "time"], sort=False).sum().groupby("series").head(1) + 0.5
        log_odds = np.log(earliest["carriers"] / earliest["others"]).to_numpy()
        return Spread.of(log_odds) if len(log_odds) else Spread(0.0, 0.0, 0.0)


def spread_entries(spread: Spread) -> NDArray:
    """The count, mean and variance, as a model keeps them."""
    return np.array([spread.count, spread.mean, spread.variance], dtype=float)


@dataclass(frozen=True)
class SampleColumns:
    """Which columns of a table hold the samples, and how its times convert to generations."""

    time: Any
    count: Any
    size: Any
    series: Any
    generations_per_unit: float
    """Negative if times count backwards."""
    dated: bool = False
    """Whether the model's times are dates."""

    def read(self, table: Any) -> Samples:
        table = numbered_table(table, text=list(np.ravel(np.array(self.series, object))))
        table = table[pick_column(table, self.count, "count").notna()]
        if table.empty:
            raise InputError(f"The table has no value of {self.count}. Give at least one sample.")
        rows = [table.index]
        counts = as_counts(number_column(table, self.count, "count"), str(self.count), labels=rows)
        sizes = as_counts(number_column(table, self.size, "size"), str(self.size), labels=rows)
        rule = f"That is more than its {self.size}, which must count gene copies: two for each diploid."
        refuse_entries(counts > sizes, counts, str(self.count), rule, rows)
        times = time_column(table, self.time, "time")
        clock = time_kind(pick_column(table, self.time, "time").iloc[:1], "time")
        if clock == "date" and self.generations_per_unit < 0:
            raise InputError(f"{self.time} holds dates, which count forwards. Leave ago= out.")
        used = [self.time, self.count, self.size]
        columns = sequence_columns(
            table, self.series, "series", used=used, times=times, names=POPULATION_NAMES
        )
        which, names = sequence_codes(table, columns)
        order = np.lexsort((times * self.generations_per_unit, which))
        first = np.diff(which[order], prepend=-1) != 0
        return Samples(counts[order], sizes[order], times[order], first, list(map(str, names)), clock)

    def as_times(self, values: Any, what: str) -> NDArray:
        """Further times on the table's clock."""
        if time_kind(values, what) == "date" and not self.dated:
            raise InputError(
                f"{what} holds a date, but the times of the samples are not dates. Give a number."
            )
        return as_times(values, what)

    def shown(self, times: NDArray) -> NDArray:
        return as_dates(times) if self.dated else times

    def refuse_long(self, samples: Samples, origin: float, states: float) -> None:
        """Refuse more generations than the gradient can keep. ``origin`` is in generations, or ``-inf``."""
        generations = np.maximum(
            waits(samples.times * self.generations_per_unit, samples.first, origin), 1
        ).sum()
        if generations * states > MAX_HISTORY:
            raise InputError(
                f"The samples span {generations:,.0f} generations; on {states:,.0f} frequencies the limit is "
                f"{MAX_HISTORY // states:,.0f}. Check generation_time=, or give a smaller grid=."
            )
