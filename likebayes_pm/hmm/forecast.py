"""Forecasts of a hidden Markov model: its states and observations after the end of a sequence."""

from itertools import cycle
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.decoding import DRAWS, check_draws, find_hidden_markov, split_evenly
from likebayes_pm.hmm.likelihood import HiddenMarkovLikelihood
from likebayes_pm.hmm.per_step import read_per_step
from likebayes_pm.hmm.series import Series
from likebayes_pm.markov.forward.hidden_chain import simulate_path


@route
def forecast(
    model: pm.Model,
    result: Any = None,
    steps: int = 1,
    *,
    draws: int = 4000,
    prob: float = 0.95,
    sequence: Any = None,
    random_seed: RandomSeed = None,
    observed: str | None = None,
    **future: Any,
) -> xr.Dataset:
    """The states and observations of the next ``steps`` steps.

    Parameters
    ----------
    model
        From `hidden_markov`.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    steps
        How far to look ahead.
    draws
        The number of simulated futures.
    prob
        The probability of the prediction interval.
    sequence
        Which sequence to continue, if there are several.
    random_seed
        Makes the futures repeatable.
    observed
        Picks one of several hidden Markov models, by the factory's ``name``.
    **future
        The ``exposure``, ``trials``, ``positions``, ``covariates`` or other values of those steps, if the
        model has any.

    Returns
    -------
    xarray.Dataset
        Over ``horizon``, from 1: ``state_probability``, which is exact at given parameters, and ``draws``
        simulated futures as ``observations``. From these, numbers have their ``mean`` and the ``lower`` and
        ``upper`` ends of an equal-tailed ``prob`` interval; symbols have ``symbol_probability``.
        Angles have their mean direction, and an interval around it that may pass ±π.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = {"rate": [2, 8], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.hidden_markov([1, 3, 5, 9, 8], emission="poisson", **values)
    >>> lb.forecast(model, steps=2)["state_probability"].values.round(2).tolist()
    [[0.1, 0.9], [0.18, 0.82]]
    """
    hmm, rng = find_hidden_markov(model, observed), generator(random_seed)
    check_draws(draws, whole_number(steps, "steps"))
    tail = (1 - interval_probability(prob)) / 2
    arrays, number = _extended(hmm, steps, sequence, future)
    moves = np.append(-1, arrays.steps.moves[len(arrays.steps.moves) - steps + 1 :])
    known = {key: values[-steps:] for key, values in arrays.known.items()}
    counts = split_evenly(draws, arrays.count(result, min(draws, DRAWS)))
    states, futures = [], []
    for estimate, count in zip(arrays.estimates(result, len(counts)), counts, strict=True):
        states.append(hmm.emission.chain(arrays.steps, estimate).smoothed()[-steps:].copy())
        path = simulate_path(rng, states[-1][0], estimate["transition"], np.tile(moves, count))
        repeated = {key: np.tile(values, count) for key, values in known.items()}
        values = hmm.emission.emit(rng, path, np.full(len(path), number), estimate, repeated)
        futures.append(values.reshape(count, steps, *values.shape[1:]))
    simulated, state = np.concatenate(futures), hmm.dim("state")
    dims = ("horizon", hmm.dim("variable"))[: simulated.ndim - 1]
    found = xr.Dataset(
        {
            "state_probability": (("horizon", state), np.mean(states, axis=0)),
            "observations": (("draw", *dims), simulated),
        },
        {"horizon": np.arange(1, steps + 1), state: hmm.labels("state")},
    )
    if hmm.emission.categorical:
        found["symbol_probability"], symbols = _frequencies(hmm, "symbol", simulated), hmm.labels("symbol")
        return found.assign(observations=(("draw", "horizon"), np.array(symbols)[simulated]))
    summaries = []
    columns = simulated.reshape(draws, steps, -1).transpose(2, 0, 1)
    for column, (prefix, part) in zip(columns, cycle(hmm.emission.parts.items())):
        if part.categorical:
            found[f"{prefix}symbol_probability"] = _frequencies(hmm, f"{prefix}symbol", column.astype(int))
            summaries.append(np.full((3, steps), np.nan))
        else:
            summaries.append(_mean_and_interval(column, tail, part.circular))
    for name, parts in zip(("mean", "lower", "upper"), zip(*summaries, strict=True), strict=True):
        found[name] = dims, np.stack(parts, axis=-1).reshape(simulated.shape[1:])
    found.attrs["prob"] = prob
    return found.assign_coords({dim: hmm.labels("variable") for dim in dims[1:]})


def _frequencies(hmm: HiddenMarkovLikelihood, dim: str, codes: NDArray) -> xr.DataArray:
    """How often each symbol occurs at each horizon, among (draw, horizon) codes."""
    symbols = hmm.labels(dim)
    shares = [np.bincount(column, minlength=len(symbols)) / len(codes) for column in codes.T]
    return xr.DataArray(shares, {hmm.dim(dim): symbols}, ("horizon", hmm.dim(dim)))


def _mean_and_interval(values: NDArray, tail: float, circular: bool) -> Any:
    """Over the first axis. Angles are taken within half a turn of their mean direction."""
    mean = np.angle(np.exp(1j * values).mean(axis=0)) if circular else values.mean(axis=0)
    if circular:
        values = mean + np.angle(np.exp(1j * (values - mean)))
    return mean, *np.quantile(values, [tail, 1 - tail], axis=0, method="inverted_cdf")


def _extended(
    hmm: HiddenMarkovLikelihood, steps: int, sequence: Any, future: dict[str, Any]
) -> tuple[ModelArrays, int]:
    """The data up to the end of one sequence, followed by missing steps; and that sequence's number."""
    named = hmm.arrays.variable
    if named("sequence_start") is None or named("observed_path") is not None:
        raise ModelError(
            "forecast needs a model from hidden_markov without path=. Build one at your estimates."
        )
    names = hmm.labels("sequence")
    if sequence is None and len(names) > 1:
        raise InputError(f"The model has the sequences {listing(names)}. Choose one with sequence=.")
    number = 0 if sequence is None else hmm.sequence_number(sequence)
    [starts] = current_values([named("sequence_start")])
    end = np.append(starts, len(hmm.value))[number + 1]
    blank = np.full((steps, *hmm.value.shape[1:]), -1 if hmm.emission.discrete else np.nan)
    added = hmm.step_data(Series(blank, np.zeros(1, int), [0]), future) | {"observed_values": blank}
    values = {key: np.concatenate([current_values([named(key)])[0][:end], new]) for key, new in added.items()}
    if "positions" in values:  # they must not fall from the last observed step
        joined = Series(np.zeros(steps + 1), np.zeros(1, int), [0])
        read_per_step(joined, {"positions": values["positions"][end - 1 :]})
    values["sequence_start"] = starts[: number + 1]
    replacements = {named(key): value for key, value in values.items()}
    replacements[hmm.model.dim_lengths[hmm.dim("step")]] = end + steps
    constants = {old: pt.constant(new, dtype=old.dtype) for old, new in replacements.items()}
    return ModelArrays(hmm, constants), number
