"""The distribution of a hidden Markov model's observations, with the states summed out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.hmm.emissions.base import Emission, sequence_index
from likebayes_pm.hmm.emissions.by_column import ColumnEmissions
from likebayes_pm.hmm.emissions.families import FAMILIES, CategoricalEmission
from likebayes_pm.hmm.emissions.ops import StepwiseTerms
from likebayes_pm.hmm.gaps import transitions_for_sweep
from likebayes_pm.markov.forward.hidden_chain import simulate_path
from likebayes_pm.markov.forward.ops import SequenceMoves


class HiddenMarkovRV(SimulatedRV):
    """Its inputs are ``initial, transition, moves``, then the emission's parameters and known values."""

    likelihood = "likebayes_pm.hmm.likelihood:HiddenMarkovLikelihood"
    __props__ = ("emission", "inplace")
    _print_name = ("HiddenMarkov", "\\operatorname{HiddenMarkov}")

    def __init__(self, emission: Emission, inplace: bool | None = None) -> None:
        self.emission = emission
        inputs = ["n,state", "m,state,state", "step"]
        inputs += [",".join(emission.dims(name)) for name in emission.supports]
        inputs += ["step"] * len(emission.known)
        output = "step,variable" if emission.columns else "step"
        signature = f"({'),('.join(inputs)})->({output})"
        super().__init__("hidden_markov", dtype=emission.dtype, inplace=inplace, signature=signature)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        if not isinstance(self.emission, ColumnEmissions):
            return super()._supp_shape_from_params(dist_params, param_shapes)
        return dist_params[2].shape[-1], len(self.emission.parts)

    def simulate(
        self, rng: np.random.Generator, initial: NDArray, transition: NDArray, moves: NDArray, *rest: NDArray
    ) -> NDArray:
        path = simulate_path(rng, initial, transition, moves)
        values = self.emission.emit(rng, path, sequence_index(moves), *self.emission.split(rest))
        return values.astype(self.dtype, copy=False)

    def log_density(
        self, value: Variable, initial: Variable, transition: Variable, moves: Variable, *rest: Variable
    ) -> Variable:
        if moves.ndim > 1:
            raise NotImplementedError(
                "HiddenMarkov has no density for a batch. Join the series, with moves=."
            )
        own, known = self.emission.split(rest)
        steps = self.emission.prepare(value, moves, known)
        chain = transitions_for_sweep(transition, moves)
        if chain.places is None and not self.emission.varied_exposure:
            return self.emission.terms(steps, {"initial": initial, "transition": transition} | own)
        term, table, rows, values = self.emission.stepwise(steps, own)
        op = StepwiseTerms(term, self.emission.states, interpolated=chain.places is not None)
        if chain.places is not None:
            values = chain.places[None] if values is None else pt.concatenate([values, chain.places[None]])
        return op(initial, chain.matrices, table, rows, chain.moves, values)


class HiddenMarkov(pm.Distribution):
    r"""A series emitted by a hidden Markov chain. `hidden_markov` builds a whole model around one.

    The density has one term :math:`\log p(y_t \mid y_{<t})` a step. A missing observation is NaN, or -1 for
    counts and symbols; the simulator leaves none missing.

    Parameters
    ----------
    initial : (state,) or (n, state)
    transition : (state, state) or (m, state, state)
    emission
        A family's name, as for `hidden_markov`.
    steps
        The length of the series, unless ``observed``, ``dims`` or ``shape`` gives it.
    moves : (step,) integers, optional
        ``i >= 0`` enters the step by ``transition[i]``; ``-1 - j`` starts a new sequence from ``initial[j]``.
    **parameters
        The family's parameters, each with a first axis over states, and its ``exposure`` or ``trials``.
    """

    rv_type = HiddenMarkovRV

    @classmethod
    def dist(
        cls,
        initial: Any,
        transition: Any,
        emission: str | Emission,
        *,
        steps: Any = None,
        moves: Any = None,
        shape: Any = None,
        size: Any = None,
        **parameters: Any,
    ) -> Variable:
        given = {name: pt.as_tensor(value).astype("float64") for name, value in parameters.items()}
        initial = pt.atleast_2d(initial).astype("float64")
        transition = pt.atleast_3d(transition).astype("float64")
        if isinstance(emission, str):
            emission = _described(emission, shape_of(transition)[-1], given)
        if moves is None:
            if steps is None and shape is None:
                raise InputError("HiddenMarkov needs the length of its series. Give steps= or observed=.")
            if steps is None:
                steps = pt.atleast_1d(shape)[-2 if emission.columns else -1]
            moves = SequenceMoves()([0], steps)
        moves = pt.as_tensor(moves).astype("int32")
        known = [given[n] if given[n].ndim else pt.full(moves.shape, given[n]) for n in emission.known]
        own = [given[name] for name in emission.supports]
        op, rng = HiddenMarkovRV(emission), pt.random.shared_rng(seed=None)
        return op(initial, transition, moves, *own, *known, size=size, rng=rng, return_next_rng=True)[1]


def _described(name: str, states: int, given: dict[str, Variable]) -> Emission:
    family = FAMILIES[choose("emission", name, FAMILIES)]
    known = tuple(key for key in given if key == family.size)
    needed = [*family(states).supports, *(("trials",) if name == "binomial" else known)]
    if set(given) != set(needed):
        raise InputError(f"A {name} emission takes {listing(needed)}, but was given {listing(given)}.")
    first = given[needed[0]]
    if family is CategoricalEmission:
        return CategoricalEmission(states, symbols=shape_of(first)[-1])
    emission = family(states, columns=first.ndim == 2, known=known)
    if "exposure" in given and not is_random(given["exposure"]):
        return emission.for_exposure(current_values([given["exposure"]])[0])
    return emission
