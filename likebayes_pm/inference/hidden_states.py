"""Hidden states under a fit or a posterior. The family does the work."""

from typing import Any

import pymc as pm
import xarray as xr

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.likelihoods import likelihoods, pick_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import HiddenStates
from likebayes_pm.inference.model.workspace import workspace


def _likelihood_with(model: pm.Model, method: str, observed: str | None) -> HiddenStates:
    workspace(model)
    default = getattr(HiddenStates, method)
    found = [each for each in likelihoods(model, HiddenStates) if getattr(type(each), method) is not default]
    if not found:
        raise ModelError(
            f"{method} needs a model with hidden states whose family offers it, such as one from hidden_markov."
        )
    return pick_likelihood(found, observed, "hidden states", keyword="observed")


@route
def state_probabilities(
    model: pm.Model, result: Any = None, *, observed: str | None = None, **options: Any
) -> xr.DataArray:
    """The probability of each hidden state or class at each position, given all the data.

    Parameters
    ----------
    model
        A model with hidden states or classes, such as a `hidden_markov`, `phylo_hmm`, `pair_hmm`,
        `latent_class` or `poisson_mixture`.
    result
        A fit, or a posterior to average over. Not needed if every parameter is fixed.
    observed
        Which likelihood is meant, if the model has several: its factory's ``name``, or the observed variable's.
    **options
        Those that the family's page of the manual lists.

    Returns
    -------
    xarray.DataArray
        By position and state.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson_mixture([0, 4, 12], weights=[0.5, 0.5], rate=[1, 10])
    >>> print(lb.state_probabilities(model).values.round(2))
    [[1.   0.  ]
     [0.45 0.55]
     [0.   1.  ]]
    """
    return _likelihood_with(model, "state_probabilities", observed).state_probabilities(result, **options)


@route
def viterbi(
    model: pm.Model, result: Any = None, *, observed: str | None = None, **options: Any
) -> xr.DataArray:
    """The most probable path of hidden states, by the Viterbi algorithm.

    The most probable state at each position need not form a possible path; this always does.

    Parameters
    ----------
    model, result, observed, **options
        As for `state_probabilities`.

    Returns
    -------
    xarray.DataArray
        The state at each position.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.hidden_markov(
    ...     [0, 1, 9, 12, 1],
    ...     ["quiet", "busy"],
    ...     emission="poisson",
    ...     rate=[1, 10],
    ...     initial=[0.5, 0.5],
    ...     transition=[[0.9, 0.1], [0.1, 0.9]],
    ... )
    >>> lb.viterbi(model).values.tolist()
    ['quiet', 'quiet', 'busy', 'busy', 'quiet']
    """
    return _likelihood_with(model, "viterbi", observed).viterbi(result, **options)
