"""Monte Carlo errors for the probabilities of events, through ArviZ."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MAX_R_HAT = 1.05
MAX_MCSE = 0.025


def event_diagnostics(events: NDArray, index: pd.Index | None = None) -> pd.DataFrame:
    """The ``probability``, ``mcse``, ``ess`` and ``r_hat`` of ``events``, chain by draw by event.

    The error is never less than the spread between chains implies, nor than one over the number of draws.
    """
    from arviz_stats.base import array_stats

    chains, draws, count = events.shape
    means = events.mean(axis=1)
    probability = means.mean(axis=0)
    ess, r_hat = np.full(count, float(chains * draws)), np.ones(count)
    with np.errstate(divide="ignore", invalid="ignore"):
        for event in np.flatnonzero((events != events[0, 0]).any(axis=(0, 1))):
            values = events[..., event].astype(float)
            ess[event] = array_stats.ess(values, method="mean")
            r_hat[event] = array_stats.rhat(values, method="split")
    within = events.std(axis=(0, 1)) / np.sqrt(ess)
    mcse = np.fmax(np.fmax(within, means.std(axis=0, ddof=1) / np.sqrt(chains)), 1 / (chains * draws))
    return pd.DataFrame({"probability": probability, "mcse": mcse, "ess": ess, "r_hat": r_hat}, index)


def mixing_problem(diagnostics: pd.DataFrame) -> str:
    """What is wrong with the chains, or nothing."""
    for column, limit, name in [("r_hat", MAX_R_HAT, "R-hat"), ("mcse", MAX_MCSE, "Monte Carlo error")]:
        if (diagnostics[column] > limit).any():
            worst, value = diagnostics[column].idxmax(), diagnostics[column].max()
            return f"The chains disagree: the {name} of {worst} is {value:.3g}, above {limit}."
    return ""
