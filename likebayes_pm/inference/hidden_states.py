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

    ``result`` is a fit, or a posterior to average over; it is not needed if every parameter is fixed.
    ``observed`` picks one of several observed variables. The family's page lists further ``options``.
    """
    return _likelihood_with(model, "state_probabilities", observed).state_probabilities(result, **options)


@route
def viterbi(
    model: pm.Model, result: Any = None, *, observed: str | None = None, **options: Any
) -> xr.DataArray:
    """The most probable path of hidden states. The arguments are those of `state_probabilities`.

    The most probable state at each position need not form a possible path; this always does.
    """
    return _likelihood_with(model, "viterbi", observed).viterbi(result, **options)
