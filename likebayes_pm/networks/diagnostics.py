"""Monte Carlo errors for the probabilities of events."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.inference.mixing import in_blocks, mean_ess, split_r_hat

MOST_R_HAT = 1.05
MOST_MCSE = 0.025


def event_diagnostics(events: NDArray, index: pd.Index | None = None) -> pd.DataFrame:
    """The ``probability``, ``mcse``, ``ess`` and ``r_hat`` of ``events``, chain by draw by event.

    The error is never less than the spread between chains implies, nor than one over the number of draws.
    """
    chains, draws, count = events.shape
    means = events.mean(axis=1)
    probability = means.mean(axis=0)
    ess, r_hat = np.full(count, float(chains * draws)), np.ones(count)
    if (varying := (events != events[0, 0]).any(axis=(0, 1))).any():
        by_event = np.moveaxis(events, -1, 0)[varying]
        ess[varying], r_hat[varying] = in_blocks(mean_ess, by_event), in_blocks(split_r_hat, by_event)
    within = events.std(axis=(0, 1)) / np.sqrt(ess)
    mcse = np.fmax(np.fmax(within, means.std(axis=0, ddof=1) / np.sqrt(chains)), 1 / (chains * draws))
    return pd.DataFrame({"probability": probability, "mcse": mcse, "ess": ess, "r_hat": r_hat}, index)


def mixing_problem(diagnostics: pd.DataFrame) -> str:
    """What is wrong with the chains, or nothing."""
    for column, most, name in [("r_hat", MOST_R_HAT, "R-hat"), ("mcse", MOST_MCSE, "Monte Carlo error")]:
        if (diagnostics[column] > most).any():
            worst, value = diagnostics[column].idxmax(), diagnostics[column].max()
            return f"The chains disagree: the {name} of {worst} is {value:.3g}, above {most}."
    return ""
