"""The hidden chain of `hidden_markov`: its start, and transitions that may vary from step to step."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import data, dimension, length
from likebayes_pm.core.factory.ordering import is_symmetric
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, is_free, parameter
from likebayes_pm.core.factory.scales import Rate, Spread, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, REAL, SIMPLEX
from likebayes_pm.hmm.emissions.base import sequence_index
from likebayes_pm.hmm.emissions.ops import DistinctRows, side_by_side
from likebayes_pm.hmm.emissions.priors import full_dims, treats_states_alike
from likebayes_pm.hmm.gaps import exponential_for
from likebayes_pm.markov.allowed_moves import ARROW, stochastic_matrix
from likebayes_pm.markov.forward.ops import SequenceMoves
from likebayes_pm.markov.matrices.ops import MatrixExponential, stationary_distribution

_MAX_LOG_EFFECT = 300  # keeps its exponential finite


class Dynamics(NamedTuple):
    """The first three inputs of `HiddenMarkov`, and whether their priors treat all states alike."""

    initial: Variable
    transition: Variable
    moves: Variable
    symmetric: bool


def add_dynamics(
    given: Mapping[str, Parameter],
    mask: NDArray,
    starts: NDArray,
    by_sequence: Collection[str],
    positions: NDArray | None,
    covariates: NDArray | None,
) -> Dynamics:
    """Add ``initial``, ``transition`` or ``switch_rates``, and ``effects``, with the data that they need."""
    step, sequence, state = full_dims(("step", "sequence", "state"))
    moves = SequenceMoves()(data("sequence_start", starts, [sequence]), length(step))
    alike = [is_symmetric(mask, mask.shape, (0, 1))]

    def add(name: str, dims: tuple[str, ...], support: Any, default: Any) -> Variable:
        """Add a parameter, and note whether it treats the states alike."""
        dims = ("sequence", *dims) if name in by_sequence else dims
        value = given[name]
        if len(mask) == 1 and (value is None or is_free(value)):
            value = np.ones((1,) * len(dims))
        alike.append(treats_states_alike(name, value, support, dims))
        if name == "transition" and name not in by_sequence:
            return stochastic_matrix(name, value, full_dims(dims), mask)
        return parameter(name, value, default=default, support=support, dims=full_dims(dims))

    if positions is not None or covariates is not None:
        place = _add_moves(mask, pm.modelcontext(None).coords[state])
    if positions is None:
        if "transition" in by_sequence and not mask.all():
            raise InputError(
                "allowed= cannot be combined with a transition in by_sequence. "
                "Build the zeros into your own (sequence, state, next_state) variable."
            )
        base = add("transition", ("state", "next_state"), SIMPLEX, lambda: flat_dirichlet(state))
    else:
        rates = add("switch_rates", ("move",), NONNEGATIVE, _switch_rate_prior(positions, starts, len(mask)))
        base = _generator(pt.tensordot(rates, place, 1))
    if isinstance(given["initial"], str) and given["initial"] == "stationary":
        initial = stationary_distribution(base)
    else:
        initial = add("initial", ("state",), SIMPLEX, lambda: flat_dirichlet(state))
    number = sequence_index(moves)
    start = (-1 - number) if initial.ndim == 2 else moves
    if positions is None and covariates is None:
        if initial.ndim == 2 or base.ndim == 3:
            moves = pt.where(moves < 0, start, number if base.ndim == 3 else 0)
        return Dynamics(initial, base, moves, all(alike))

    # One matrix for each distinct row of conditions: the sequence, the gap, and then the covariates.
    columns = [number if base.ndim == 3 else pt.zeros_like(number)]
    if positions is not None:
        at = data("positions", positions, [step])
        columns.append(pt.where(moves < 0, 0.0, at - pt.concatenate([at[:1], at[:-1]])))
    if covariates is not None:
        [covariate] = full_dims(("covariate",))
        values = data("covariates", covariates, [step, covariate])
        columns.append(values - data("covariate_centre", covariates.mean(axis=0), [covariate]))
    conditions, index = DistinctRows()(side_by_side(columns), 0, np.array(True))
    matrices, group = pt.atleast_3d(base), conditions[:, 0].astype("int64")
    if covariates is not None:
        effects = add("effects", ("covariate", "move"), REAL, _effect_prior(covariates, covariate))
        logs = pt.tensordot(conditions[:, -covariates.shape[1] :] @ effects, place, 1)
        scaled = matrices[group] * pt.exp(pt.minimum(logs, _MAX_LOG_EFFECT))
        matrices = scaled / scaled.sum(axis=-1, keepdims=True) if positions is None else _generator(scaled)
        group = pt.arange(conditions.shape[0])
    if positions is not None:
        shared = covariates is None and base.ndim == 2
        exponential = exponential_for(_gaps(positions, starts), mask) if shared else MatrixExponential()
        matrices = exponential(matrices, group, conditions[:, 1])
    return Dynamics(initial, matrices, pt.where(moves < 0, start, index), all(alike))


def _add_moves(mask: NDArray, labels: tuple) -> NDArray:
    """Add the dimension of allowed changes of state; return each one's place as a 0/1 matrix."""
    pairs = np.argwhere(mask & ~np.eye(len(mask), dtype=bool))
    if not len(pairs):
        raise InputError(
            "covariates and positions act on changes of state, and none is allowed. Add a state."
        )
    dimension("move", [f"{labels[i]}{ARROW}{labels[j]}" for i, j in pairs])
    place = np.zeros((len(pairs), *mask.shape))
    place[np.arange(len(pairs)), *pairs.T] = 1
    return place


def _generator(rates: Variable) -> Variable:
    """Rate matrices with these entries off the diagonal, and rows that sum to zero."""
    return rates - pt.eye(rates.shape[-1]) * rates.sum(axis=-1, keepdims=True)


def _gaps(positions: NDArray, starts: NDArray) -> NDArray:
    return np.delete(np.diff(positions), starts[1:] - 1)


def _switch_rate_prior(positions: NDArray, starts: NDArray, states: int) -> Callable[[], Variable]:
    """Exponential, with one change of state expected in a gap of the mean length."""
    gaps = _gaps(positions, starts)
    scale = data_scale("gaps", Rate(len(gaps), gaps.sum()), observed=False)

    def mean(steps: Rate) -> NDArray:
        return steps.rate / (states - 1)

    return lambda: pm.Gamma.dist(1.0, 1 / scale.data("switch_rates_prior_mean", mean))


def _effect_prior(covariates: NDArray, dim: str) -> Callable[[], Variable]:
    """Normal around 0, with an sd of 1 for each sd of the covariate."""
    scale = data_scale("covariates", Spread.of(covariates), pm.modelcontext(None).coords[dim], observed=False)

    def sd(spread: Spread) -> NDArray:
        return 1 / np.sqrt(np.where(spread.variance > 0, spread.variance, 1.0))

    return lambda: pm.Normal.dist(0.0, scale.data("effects_prior_sd", sd, [dim])[:, None])
