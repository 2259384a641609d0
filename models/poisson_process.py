"""Do events arrive at a steady rate, or does the rate change?

In a Poisson process with the rate λ, the waits between events are independent and exponential:

    p(wait) = λ exp(-λ wait)

In the rival, a wait that begins a share u of the way through the record has the rate λ exp(b (u - 1/2)).

Priors: λ is exponential, with 1 / (the mean wait) as its mean; and b (`log_change`) ~ Normal(0, 2).

In the textbook: the Poisson process of Example 21, and its waiting times in Example 22.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(events: Path | None = None, time: str = "date", by: tuple[str, ...] = ()) -> dict[str, pm.Model]:
    """Exponential waiting times with one rate, or with a rate that drifts from event to event.

    Parameters
    ----------
    events
        A table with a row for each event. The default is the explosions in coal mines from 1851 to 1962.
    time
        The column of times: numbers, or dates, which make the rate one per day.
    by
        The columns that tell separate processes apart. One named subject or replicate needs no mention.
    """
    begun, waits = lb.waiting_times(events or lb.example_data("coal_disasters.csv"), time, by or None)
    if np.count_nonzero(waits) < 2:
        raise lb.InputError(f"The column {time!r} gives fewer than 2 waits between events. Give more events.")
    elapsed = (begun - begun.min()) / ((begun + waits).max() - begun.min())

    with pm.Model() as trend:
        midway = pm.Exponential("rate", scale=1 / waits.mean())
        change = pm.Normal("log_change", 0, 2)  # of the rate, from the first event to the last
        pm.Exponential("waits", midway * pm.math.exp(change * (elapsed - 0.5)), observed=waits)
    return {"steady": lb.exponential(waits), "trend": trend}


def in_plain_pymc() -> dict[str, pm.Model]:
    """One of the default models, written without the factories."""
    waits = np.diff(pd.read_csv(lb.example_data("coal_disasters.csv"))["date"])
    with pm.Model() as steady:
        pm.Exponential("waits", pm.Exponential("rate", scale=1 / waits.mean()), observed=waits)
    return {"steady": steady}
