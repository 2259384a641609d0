"""Do events arrive at a steady rate? Waiting times under a Poisson process, and under a changing rate."""

from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb


def build(events: Path | None = None, time: str = "date") -> dict[str, pm.Model]:
    """Exponential waiting times with one rate, or with a rate that drifts from event to event.

    Parameters
    ----------
    events
        A table with a row for each event. The default is the explosions in coal mines from 1851 to 1962.
    time
        The column of times, as numbers.
    """
    table = lb.read_table(events or lb.example_data("coal_disasters.csv"))
    if time not in table or table[time].dtype.kind not in "if" or table[time].nunique() < 3:
        raise lb.InputError(f"time is {time!r}. Name a column of at least 3 numbers, among {list(table)}.")
    times = np.sort(table[time].dropna())
    waits, elapsed = np.diff(times), (times[:-1] - times[0]) / np.ptp(times)

    with pm.Model() as trend:
        midway = pm.Exponential("rate", scale=1 / waits.mean())
        change = pm.Normal("log_change", 0, 2)  # of the rate, from the first event to the last
        pm.Exponential("waits", midway * pm.math.exp(change * (elapsed - 0.5)), observed=waits)
    return {"steady": lb.exponential(waits), "trend": trend}
