"""The runs of one state on the most probable path of any hidden chain."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.likelihoods import likelihoods, pick_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import HiddenStates


class StepPlaces(NamedTuple):
    """Where each step of a chain lies, in the user's terms."""

    starts: NDArray
    """The number of each sequence's first step."""
    sequences: dict[str, Any]
    """The names of the sequences, under the heading of their column. Empty for one sequence with no name."""
    begin: NDArray
    end: NDArray
    placed: NDArray | None = None
    """A mask of the steps that have a place, if some lack one."""


class DecodedPath(NamedTuple):
    states: list[Any]
    path: NDArray
    """The number of each step's state."""
    probabilities: Iterable[NDArray]
    """For each draw, P(state | all the data) by step and state."""


class SegmentedStates(HiddenStates):
    """A likelihood whose hidden states form a chain along the data."""

    def has_segments(self) -> bool:
        return True

    def step_places(self) -> StepPlaces:
        raise NotImplementedError

    def decoded_path(self, result: Any, draws: int | None) -> DecodedPath:
        """The Viterbi path. If ``draws`` is None, the family chooses how many of a posterior to use."""
        raise NotImplementedError


def run_edges(path: NDArray, starts: Any = ()) -> NDArray:
    """Where each run of one state begins, and then where the last ends. A run also begins at each of ``starts``."""
    changes = np.diff(path, prepend=-1, append=-1) != 0
    changes[np.asarray(starts, int)] = True
    return np.flatnonzero(changes)


@route
def state_segments(
    model: pm.Model,
    result: Any = None,
    state: Any = None,
    *,
    prob: float = 0.95,
    draws: int | None = None,
    name: str | None = None,
    observed: str | None = None,
) -> pd.DataFrame:
    """The runs of one state on the Viterbi path, ready for `write_bed`.

    Parameters
    ----------
    model
        From `hidden_markov`, `phylo_hmm`, or `ctmc` with misclassification.
    result
        A fit, a posterior or a mapping of values; None if every parameter is fixed.
    state
        Keep only the runs of this state, or of a list of states.
    prob
        The probability of the credible interval.
    draws
        How many draws of a posterior to use; by default as many as `viterbi` does.
    name, observed
        Either picks one of several hidden chains.

    Returns
    -------
    pandas.DataFrame
        A row for each run, with these columns:

        - the sequence, under the heading that it had in the data, such as ``chrom``. No run spans two
        - ``start`` and ``end``, in the data's own positions. For bins and bases, ``end`` is excluded, as in BED
        - ``state``
        - ``probability``, the mean over the run of P(that state | all the data)
        - ``lower`` and ``upper``, its equal-tailed credible interval. Under a fit they equal ``probability``
        - ``steps``, the number of steps, sites or visits in the run

    Examples
    --------
    >>> import pandas as pd
    >>> import likebayes_pm as lb
    >>> bins = pd.DataFrame({"chrom": "chr1", "start": range(0, 5000, 1000), "reads": [38, 41, 19, 22, 40]})
    >>> values = {"rate": [20, 40], "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    >>> layout = {"column": "reads", "index": "start"}
    >>> model = lb.hidden_markov(bins, ["loss", "normal"], emission="poisson", **layout, **values)
    >>> lb.state_segments(model, state="loss")[["chrom", "start", "end", "state", "steps"]]
      chrom  start   end state  steps
    0  chr1   2000  4000  loss      2
    """
    tail = (1 - interval_probability(prob)) / 2
    if None not in (name, observed) and name != observed:
        raise InputError(f"name is {name!r} and observed is {observed!r}, but they mean the same. Give one.")
    chains = [each for each in likelihoods(model, SegmentedStates) if each.has_segments()]
    if not chains:
        raise ModelError(
            "state_segments needs a hidden chain: a model from hidden_markov or phylo_hmm, or from ctmc with "
            "misclassification."
        )
    found = pick_likelihood(chains, observed if name is None else name, "hidden chain")
    places, (states, path, probabilities) = found.step_places(), found.decoded_path(result, draws)
    edges, steps = run_edges(path, places.starts), np.arange(len(path))
    shares = np.array([np.add.reduceat(table[steps, path], edges[:-1]) for table in probabilities])
    shares /= np.diff(edges)

    placed = steps if places.placed is None else steps[places.placed]
    first, stop = np.searchsorted(placed, edges[:-1]), np.searchsorted(placed, edges[1:])
    kept = first < stop
    if state is not None:
        texts, wanted = list(map(str, states)), state if pd.api.types.is_list_like(state) else [state]
        kept &= np.isin(path[edges[:-1]], [texts.index(choose("state", str(each), texts)) for each in wanted])
    first, last, shares = placed[first[kept]], placed[stop[kept] - 1], shares[:, kept]
    sequence = np.searchsorted(places.starts, first, side="right") - 1
    lower, upper = np.quantile(shares, [tail, 1 - tail], axis=0)
    return pd.DataFrame(
        {heading: pd.Index(names)[sequence] for heading, names in places.sequences.items()}
        | {"start": places.begin[first], "end": places.end[last], "state": pd.Index(states)[path[first]]}
        | {"probability": shares.mean(axis=0), "lower": lower, "upper": upper, "steps": np.diff(edges)[kept]}
    )
