"""The Poisson process: counts of events, and waiting times between them."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import special, stats

from likebayes_pm.core.checks import as_counts, as_numbers, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.supports import NONNEGATIVE
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.io.tables.columns import number_column, time_column
from likebayes_pm.io.tables.reading import numbered_table
from likebayes_pm.markov.chain import lengths_of_time, refuse_long_simulation
from likebayes_pm.markov.grouping import sequence_codes, sequence_columns

_COUNT_COLUMNS = {"count", "counts", "frequency", "events"}


def waiting_times(events: Any, time: Any, by: Any = None) -> tuple[NDArray, NDArray]:
    """The waits between successive events, to model with `exponential` or `gamma`.

    Parameters
    ----------
    events
        A table or file with a row for each event.
    time
        Its column of times.
    by
        The columns that tell sequences apart, such as subjects. No wait spans two sequences.

    Returns
    -------
    starts, lengths
        numpy.ndarray: When each wait began, and how long it lasted.

    Examples
    --------
    >>> import pandas as pd
    >>> import likebayes_pm as lb
    >>> starts, lengths = lb.waiting_times(pd.DataFrame({"year": [1851.0, 1853.5, 1854.0]}), "year")
    >>> lengths.tolist()
    [2.5, 0.5]
    """
    table = numbered_table(events, "events")
    for name in table.columns:
        if str(name).casefold() in _COUNT_COLUMNS and (number_column(table, name, "events") != 1).any():
            raise InputError(
                f"The column {name!r} counts events. Give a row for each event, or model the counts with poisson."
            )
    times = time_column(table, time, "time")
    which, _ = sequence_codes(table, sequence_columns(table, by, "by", used=[time], times=times))
    order = np.lexsort((times, which))
    within = np.diff(which[order]) == 0
    return times[order][:-1][within], np.diff(times[order])[within]


def _axis(values: NDArray, dim: str) -> xr.DataArray:
    if values.ndim > 1:
        raise InputError(f"{dim} has shape {values.shape}. Give a number or a list of numbers.")
    return xr.DataArray(values, {dim: values} if values.ndim else None)


class PoissonProcess:
    r"""Events that happen independently at a constant ``rate`` per unit of time.

    .. math:: P[X(t) = k] = e^{-\lambda t} (\lambda t)^k / k!

    ``rate`` is a number, or a DataArray such as the posterior draws of a `poisson` or `exponential` model,
    whose dimensions every answer then keeps. A ``time`` given as a duration counts in days.
    """

    def __init__(self, rate: Any) -> None:
        values = NONNEGATIVE.check(as_numbers(rate, "rate"), "rate")
        self.rate = rate.copy(data=values) if isinstance(rate, xr.DataArray) else _axis(values, "rate")

    def _expected(self, time: Any) -> xr.DataArray:
        return self.rate * _axis(lengths_of_time(time, "time"), "time")

    def count_probability(self, count: Any, time: Any = 1) -> xr.DataArray:
        """The probability of exactly ``count`` events in an interval of length ``time``."""
        counts = _axis(as_counts(count, "count"), "count")
        return xr.apply_ufunc(lambda mean, k: stats.poisson.pmf(k, mean), self._expected(time), counts)

    def waiting_probability(self, time: Any, events: int = 1) -> xr.DataArray:
        """The probability of waiting longer than ``time`` for that many ``events``, from any moment."""
        return xr.apply_ufunc(special.gammaincc, whole_number(events, "events"), self._expected(time))

    def mean_wait(self, events: int = 1) -> xr.DataArray:
        """The mean time until that many ``events``."""
        return whole_number(events, "events") / self.rate

    def simulate(self, time: float, random_seed: RandomSeed = None) -> NDArray:
        """The times of the events from 0 to ``time``, under one draw of the rate."""
        rng, end = generator(random_seed), float(lengths_of_time(time, "time").max())
        expected = rng.choice(self.rate.values.ravel()) * end
        refuse_long_simulation(expected, "events")
        return np.sort(rng.uniform(0, end, rng.poisson(expected)))
