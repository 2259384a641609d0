"""Questions about a fitted hidden Markov model's states and its future.

Each takes a fit, a posterior or a mapping of values as ``result``, or None if every parameter is fixed. A
posterior's uncertainty is carried through. ``observed`` picks one of several observed variables.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, ModelError, choose, listing
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.likelihood import DRAWS, HiddenMarkovLikelihood
from likebayes_pm.hmm.per_step import read_per_step
from likebayes_pm.hmm.series import Series
from likebayes_pm.markov.forward.hidden_chain import simulate_path

_MOST_VALUES = 2 * 10**8


def find_hidden_markov(model: pm.Model, observed: str | None) -> HiddenMarkovLikelihood:
    found = {
        s.rv.name: s for s in likelihoods(model) if isinstance(s, HiddenMarkovLikelihood) and not s.is_path
    }
    if not found:
        raise ModelError("The model has no hidden Markov likelihood. Build one with hidden_markov.")
    if observed is None and len(found) > 1:
        raise InputError(f"The model has hidden states behind {listing(found)}. Choose one with observed=.")
    return found[choose("observed", observed or next(iter(found)), found)]


@route
def posterior_decoding(
    model: pm.Model, result: Any = None, *, draws: int = DRAWS, observed: str | None = None
) -> xr.DataArray:
    """The most probable state at each step taken alone, with its ``probability`` as a coordinate.

    Unlike `viterbi`, this need not be a possible path.
    """
    shortcut = find_hidden_markov(model, observed)
    table = shortcut.state_probabilities(result, draws).values
    found = shortcut.by_step(shortcut.state_labels(table.argmax(axis=1)), ("step",), "most_probable_state")
    return found.assign_coords(probability=(found.dims[0], table.max(axis=1)))


@route
def filtered_probabilities(
    model: pm.Model, result: Any = None, *, draws: int = DRAWS, observed: str | None = None
) -> xr.DataArray:
    """P(state | the data up to and including this step), by step and state.

    The parameters are still those of ``result``, which has seen the whole series.
    """
    shortcut = find_hidden_markov(model, observed)
    return shortcut.averaged(
        (chain.filtered() for chain in shortcut.chains(result, draws)), "filtered_probability"
    )


def _shares(total: int, parts: int) -> list[int]:
    return np.diff(np.arange(parts + 1) * total // parts).tolist()


def _check_size(draws: int, steps: int) -> None:
    if whole_number(draws, "draws") * steps > _MOST_VALUES:
        raise InputError(
            f"{draws:,} draws of {steps:,} steps is over {_MOST_VALUES:,} values. Ask for fewer."
        )


@route
def sample_paths(
    model: pm.Model,
    result: Any = None,
    *,
    draws: int = 100,
    random_seed: Any = None,
    observed: str | None = None,
) -> xr.DataArray:
    """Whole hidden paths given the data, by draw and step. Under a posterior each has its own parameters."""
    shortcut, rng = find_hidden_markov(model, observed), np.random.default_rng(random_seed)
    _check_size(draws, len(shortcut.value))
    likelihood = shortcut.likelihood
    shares = _shares(draws, likelihood.count(result, draws))
    paths = [
        chain.sample_paths(rng, n) for chain, n in zip(likelihood.chains(result, draws), shares, strict=True)
    ]
    return shortcut.by_step(shortcut.state_labels(np.concatenate(paths)), ("draw", "step"), "path")


@route
def forecast(
    model: pm.Model,
    result: Any = None,
    steps: int = 1,
    *,
    draws: int = 4000,
    prob: float = 0.95,
    sequence: Any = None,
    random_seed: Any = None,
    observed: str | None = None,
    **future: Any,
) -> xr.Dataset:
    """The states and observations of the next ``steps`` steps.

    Parameters
    ----------
    sequence
        Which sequence to continue, if there are several.
    **future
        The ``exposure``, ``trials``, ``positions``, ``covariates`` or other values of those steps, if the
        model has any.

    Returns
    -------
    xarray.Dataset
        Over ``horizon``, from 1: ``state_probability``, which is exact at given parameters, and ``draws``
        simulated futures as ``observations``. From these, numbers have their ``mean`` and the ``lower`` and
        ``upper`` ends of an equal-tailed ``prob`` interval; symbols have ``symbol_probability``.
    """
    shortcut, rng = find_hidden_markov(model, observed), np.random.default_rng(random_seed)
    _check_size(draws, whole_number(steps, "steps"))
    tail = (1 - interval_probability(prob)) / 2
    likelihood, number = _extended(shortcut, steps, sequence, future)
    moves = np.append(-1, likelihood.steps.moves[len(likelihood.steps.moves) - steps + 1 :])
    known = {key: values[-steps:] for key, values in likelihood.known.items()}
    shares = _shares(draws, likelihood.count(result, min(draws, DRAWS)))
    states, futures = [], []
    for estimate, count in zip(likelihood.estimates(result, len(shares)), shares, strict=True):
        states.append(likelihood.chain(estimate).smoothed()[-steps:].copy())
        path = simulate_path(rng, states[-1][0], estimate["transition"], np.tile(moves, count))
        repeated = {key: np.tile(values, count) for key, values in known.items()}
        values = likelihood.emission.emit(
            rng, path, np.full(len(path), number), likelihood.own(estimate), repeated
        )
        futures.append(values.reshape(count, steps, *values.shape[1:]))
    simulated, state = np.concatenate(futures), shortcut.dim("state")
    dims = ("horizon", shortcut.dim("variable"))[: simulated.ndim - 1]
    found = xr.Dataset(
        {
            "state_probability": (("horizon", state), np.mean(states, axis=0)),
            "observations": (("draw", *dims), simulated),
        },
        {"horizon": np.arange(1, steps + 1), state: shortcut.labels("state")},
    )
    if likelihood.emission.name == "categorical":
        symbol, symbols = shortcut.dim("symbol"), shortcut.labels("symbol")
        frequencies = [np.bincount(column, minlength=len(symbols)) / draws for column in simulated.T]
        found["symbol_probability"] = xr.DataArray(frequencies, {symbol: symbols}, ("horizon", symbol))
        return found.assign(observations=(("draw", "horizon"), np.array(symbols)[simulated]))
    lower, upper = np.quantile(simulated, [tail, 1 - tail], axis=0, method="inverted_cdf")
    found = found.assign(mean=(dims, simulated.mean(axis=0)), lower=(dims, lower), upper=(dims, upper))
    found.attrs["prob"] = prob
    return found.assign_coords({dim: shortcut.labels("variable") for dim in dims[1:]})


def _extended(
    shortcut: HiddenMarkovLikelihood, steps: int, sequence: Any, future: dict[str, Any]
) -> tuple[ModelArrays, int]:
    """The likelihood of the data up to the end of one sequence, followed by missing steps; and its number."""
    named = shortcut.likelihood.variable
    if named("sequence_start") is None or named("observed_path") is not None:
        raise ModelError(
            "forecast needs a model from hidden_markov without path=. Build one at your estimates."
        )
    names = shortcut.labels("sequence")
    if sequence is None and len(names) > 1:
        raise InputError(f"The model has the sequences {listing(names)}. Choose one with sequence=.")
    number = (
        0
        if sequence is None
        else list(map(str, names)).index(choose("sequence", str(sequence), map(str, names)))
    )
    [starts] = current_values([named("sequence_start")])
    end = np.append(starts, len(shortcut.value))[number + 1]
    blank = np.full(
        (steps, *shortcut.value.shape[1:]), -1 if shortcut.likelihood.emission.discrete else np.nan
    )
    added = shortcut.step_data(Series(blank, np.zeros(1, int), [0]), future) | {"observed_values": blank}
    values = {key: np.concatenate([current_values([named(key)])[0][:end], new]) for key, new in added.items()}
    if "positions" in values:
        read_per_step(
            Series(np.zeros(steps + 1), np.zeros(1, int), [0]), {"positions": values["positions"][end - 1 :]}
        )
    replacements = {
        named(key): value for key, value in (values | {"sequence_start": starts[: number + 1]}).items()
    }
    replacements[shortcut.model.dim_lengths[shortcut.dim("step")]] = end + steps
    return ModelArrays(
        shortcut, {old: pt.constant(new, dtype=old.dtype) for old, new in replacements.items()}
    ), number
