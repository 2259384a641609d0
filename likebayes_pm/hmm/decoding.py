"""Decoding: questions about a fitted hidden Markov model's states.

Each takes a fit, a posterior or a mapping of values as ``result``, or None if every parameter is fixed. A
posterior's uncertainty is carried through. ``observed`` picks one of several hidden Markov likelihoods.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods, pick_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, generator
from likebayes_pm.hmm.arrays import ModelArrays
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.places import as_given, heading, implied_ends
from likebayes_pm.hmm.series import Reading
from likebayes_pm.markov.forward.hidden_chain import HiddenChain, mean_chain
from likebayes_pm.markov.segments import DecodedPath, SegmentedStates, StepPlaces

DRAWS = 500
"""How many draws of a posterior a decoding uses by default."""

_MAX_VALUES = 2 * 10**8


class HiddenMarkovStates(SegmentedStates):
    """The half of `HiddenMarkovLikelihood` that decodes the states, and labels the results."""

    @cached_property
    def arrays(self) -> ModelArrays:
        return ModelArrays(self)

    @property
    def emission(self) -> Emission:
        return self.rv.owner.op.emission

    @property
    def is_path(self) -> bool:
        """Whether this is the known path of a supervised model, rather than its observations."""
        return self.rv.name == self.named("path") and self.arrays.variable("observed_path") is not None

    @property
    def reading(self) -> tuple[Reading, dict[str, Any]]:
        """How the factory read its data, and those of its arguments for each step that suit other data too."""
        return getattr(self.observed.tag, "reading", (Reading(), {}))

    # Labels

    def dim(self, name: str) -> str:
        """The full name of one of the factory's dimensions, or the user's own name for the steps."""
        dims = self.model.named_vars_to_dims.get(self.rv.name)
        return dims[0] if name == "step" and dims and dims[0] else self.named(name)

    def labels(self, dim: str) -> list[Any]:
        shown = "state" if dim == "symbol" and self.is_path else dim
        labels, states = list(self.model.coords.get(self.dim(shown)) or ()), self.emission.states
        return list(range(states)) if dim == "state" and len(labels) != states else labels

    @cached_property
    def sequence_starts(self) -> NDArray:
        recorded = self.arrays.variable("sequence_start")
        return (
            np.flatnonzero(self.arrays.steps.moves < 0) if recorded is None else current_values([recorded])[0]
        )

    @property
    def sequence_lengths(self) -> NDArray:
        return np.diff(self.sequence_starts, append=len(self.value))

    def sequence_names(self) -> dict[str, list[Any]]:
        """The sequences' names under the heading that the user had for them; none for one unnamed sequence."""
        by, count = getattr(self.observed.tag, "by", None), len(self.sequence_starts)
        names = self.labels("sequence") or list(range(count))
        return {heading(by, "sequence"): names} if count > 1 or (by is not None and names != [0]) else {}

    def sequence_number(self, name: Any) -> int:
        texts = list(map(str, self.labels("sequence") or range(len(self.sequence_starts))))
        return texts.index(choose("sequence", str(name), texts))

    def positions(self) -> dict[str, NDArray]:
        """The numbers or dates of ``index=`` and then ``positions=``, each under its own heading."""
        found: dict[str, NDArray] = {}
        for name, otherwise in (("step_index", "index"), ("positions", "position")):
            recorded = self.arrays.variable(name)
            if (values := as_given(recorded, len(self.value))) is not None:
                found.setdefault(heading(recorded.tag.index.name, otherwise), values)
        return found

    def by_step(self, values: NDArray, dims: Sequence[str], name: str) -> xr.DataArray:
        """Label an array over the steps, with each step's sequence and position."""
        coords: dict[str, Any] = {self.dim(dim): found for dim in dims if (found := self.labels(dim))}
        along = self.positions()
        for title, names in self.sequence_names().items():
            along = dict.fromkeys(["sequence", title], np.repeat(names, self.sequence_lengths)) | along
        coords |= {self.dim(title): (self.dim("step"), each) for title, each in along.items()}
        return xr.DataArray(values, coords, [d if d == "draw" else self.dim(d) for d in dims], name)

    def step_places(self) -> StepPlaces:
        starts, steps = self.sequence_starts, len(self.value)
        begins = next(iter(self.positions().values()), None)
        if begins is None and self.labels("step"):
            begins = pd.Index(self.labels("step")).to_numpy()
        if begins is None:
            begins = np.arange(steps) - np.repeat(starts, self.sequence_lengths)
        ends = as_given(self.arrays.variable("step_end"), steps)
        return StepPlaces(
            starts, self.sequence_names(), begins, implied_ends(begins, starts) if ends is None else ends
        )

    def state_labels(self, path: NDArray) -> NDArray:
        labels = self.labels("state")
        return path if labels == list(range(len(labels))) else np.array(labels)[path]

    # Hidden states

    def hidden_states(self) -> int | None:
        return self.emission.states if self.arrays.variable("observed_path") is None else None

    def state_dims(self) -> tuple[str, ...]:
        dims = self.dim("state"), self.dim("next_state")
        return dims if self.hidden_states() and all(dim in self.model.coords for dim in dims) else ()

    def chains(self, result: Any, draws: int) -> Iterable[HiddenChain]:
        return self.arrays.chains(result, whole_number(draws, "draws"))

    def has_segments(self) -> bool:
        return not self.is_path

    def decoded_path(self, result: Any, draws: int | None) -> DecodedPath:
        draws = DRAWS if draws is None else draws
        path, _ = mean_chain(self.chains(result, draws)).viterbi()
        return DecodedPath(
            self.labels("state"), path, (chain.smoothed() for chain in self.chains(result, draws))
        )

    def averaged(self, tables: Iterable[NDArray], name: str) -> xr.DataArray:
        """The mean of (step, state) tables, of which only one is held at a time."""
        tables = iter(tables)
        total, count = next(tables), 1
        for table in tables:
            total += table
            count += 1
        return self.by_step(total / count if count > 1 else total, ("step", "state"), name)

    def state_probabilities(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """P(state | all the data) at each step, averaged over ``draws`` draws of a posterior."""
        return self.averaged((chain.smoothed() for chain in self.chains(result, draws)), "state_probability")

    def viterbi(self, result: Any, draws: int = DRAWS) -> xr.DataArray:  # type: ignore[override]
        """The most probable path; its log probability jointly with the data is ``attrs["log_joint"]``.

        Under a posterior it is the path with the greatest expected log probability. The coordinate
        ``support`` then gives the share of draws whose own best path agrees at each step.
        """
        support = {}
        if self.arrays.count(result, whole_number(draws, "draws")) == 1:
            [estimate] = self.arrays.estimates(result, 1)
            path, log_joint = self.emission.viterbi(self.arrays.steps, estimate)
        else:
            path, log_joint, share = _consensus(self.chains(result, draws))
            support["support"] = self.dim("step"), share
        found = self.by_step(self.state_labels(path), ("step",), "viterbi_path")
        found.coords.update(support)
        found.attrs["log_joint"] = log_joint
        return found


def _consensus(chains: Iterable[HiddenChain]) -> tuple[NDArray, float, NDArray]:
    """The path with the greatest mean log probability; that mean; and how often each chain's own agrees."""
    votes: Any = 0

    def vote(chain: HiddenChain) -> HiddenChain:
        nonlocal votes
        votes += chain.viterbi()[0][:, None] == np.arange(chain.initial.shape[1])
        return chain

    path, log_joint = mean_chain(map(vote, chains)).viterbi()
    return path, log_joint, votes[np.arange(len(path)), path] / votes[0].sum()


def find_hidden_markov(model: pm.Model, observed: str | None) -> Any:
    """The `HiddenMarkovLikelihood` that a user's call is about."""
    found = [each for each in likelihoods(model, HiddenMarkovStates) if not each.is_path]
    if not found:
        raise ModelError("The model has no hidden Markov likelihood. Build one with hidden_markov.")
    return pick_likelihood(found, observed, "hidden Markov likelihood", keyword="observed")


@route
def posterior_decoding(
    model: pm.Model, result: Any = None, *, draws: int = DRAWS, observed: str | None = None
) -> xr.DataArray:
    """The most probable state at each step taken alone. Unlike `viterbi`, this need not be a possible path.

    Parameters
    ----------
    model
        From `hidden_markov`.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    draws
        How many evenly spaced draws of a posterior to average over.
    observed
        Picks one of several hidden Markov models, by the factory's ``name``.

    Returns
    -------
    xarray.DataArray
        The state of each step, with its ``probability`` as a coordinate.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = {"rate": [2, 8], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.hidden_markov([1, 3, 5, 9, 8], emission="poisson", **values)
    >>> lb.posterior_decoding(model).values.tolist()
    [0, 0, 1, 1, 1]
    """
    hmm = find_hidden_markov(model, observed)
    table = hmm.state_probabilities(result, draws).values
    found = hmm.by_step(hmm.state_labels(table.argmax(axis=1)), ("step",), "most_probable_state")
    return found.assign_coords(probability=(found.dims[0], table.max(axis=1)))


@route
def filtered_probabilities(
    model: pm.Model, result: Any = None, *, draws: int = DRAWS, observed: str | None = None
) -> xr.DataArray:
    """P(state | the data up to and including this step), by step and state.

    The parameters are still those of ``result``, which has seen the whole series.

    Parameters
    ----------
    model
        From `hidden_markov`.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    draws
        How many evenly spaced draws of a posterior to average over.
    observed
        Picks one of several hidden Markov models, by the factory's ``name``.

    Returns
    -------
    xarray.DataArray
        By step and state.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = {"rate": [2, 8], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.hidden_markov([1, 3, 5, 9, 8], emission="poisson", **values)
    >>> lb.filtered_probabilities(model).sel(state=1).values.round(2).tolist()
    [0.01, 0.02, 0.25, 1.0, 1.0]
    """
    hmm = find_hidden_markov(model, observed)
    return hmm.averaged((chain.filtered() for chain in hmm.chains(result, draws)), "filtered_probability")


def split_evenly(total: int, parts: int) -> list[int]:
    return np.diff(np.arange(parts + 1) * total // parts).tolist()


def check_draws(draws: int, steps: int) -> None:
    if whole_number(draws, "draws") * steps > _MAX_VALUES:
        raise InputError(f"{draws:,} draws of {steps:,} steps is over {_MAX_VALUES:,} values. Ask for fewer.")


@route
def sample_paths(
    model: pm.Model,
    result: Any = None,
    *,
    draws: int = 100,
    random_seed: RandomSeed = None,
    observed: str | None = None,
) -> xr.DataArray:
    """Whole hidden paths drawn given the data, for questions such as how often the state changed.

    Parameters
    ----------
    model
        From `hidden_markov`.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    draws
        The number of paths. Under a posterior each has its own parameters.
    random_seed
        Makes the paths repeatable.
    observed
        Picks one of several hidden Markov models, by the factory's ``name``.

    Returns
    -------
    xarray.DataArray
        The state by draw and step.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = {"rate": [2, 8], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> model = lb.hidden_markov([1, 3, 5, 9, 8], emission="poisson", **values)
    >>> dict(lb.sample_paths(model, draws=20, random_seed=1).sizes)
    {'draw': 20, 'step': 5}
    """
    hmm, rng = find_hidden_markov(model, observed), generator(random_seed)
    check_draws(draws, len(hmm.value))
    counts = split_evenly(draws, hmm.arrays.count(result, draws))
    paths = [chain.sample_paths(rng, n) for chain, n in zip(hmm.chains(result, draws), counts, strict=True)]
    return hmm.by_step(hmm.state_labels(np.concatenate(paths)), ("draw", "step"), "path")
