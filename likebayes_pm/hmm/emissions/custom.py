"""Emissions from any PyMC distribution or log-density."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.supports import REAL, Support
from likebayes_pm.core.graphs import interpret
from likebayes_pm.hmm.emissions.base import Emission, Parameters
from likebayes_pm.hmm.emissions.ops import library


@dataclass(frozen=True, kw_only=True)
class CustomEmission(Emission):
    """``function`` takes parameters and known values by name, and returns a ``.dist()``.

    If its first argument is ``value``, it returns the log-density of that instead.
    """

    name = "custom"
    built_in = False
    exact_update = False

    function: Callable[..., Variable]
    names: tuple[str, ...]
    counts: bool = False

    @property
    def discrete(self) -> bool:
        return self.counts

    @property
    def supports(self) -> dict[str, Support]:
        return dict.fromkeys(self.names, REAL)

    @property
    def is_density(self) -> bool:
        return list(inspect.signature(self.function).parameters)[:1] == ["value"]

    def table(self, distinct: Any, parameters: Parameters) -> Any:
        if library(distinct, *parameters.values()) is np:
            return _table_function(self)(distinct, *parameters.values())[0]
        # The result has the axes (row, state), and then the variable if there are several.
        extra = len(self.known) + bool(self.by_sequence)  # the columns after the observations
        value = distinct[:, None, : -extra or None] if self.columns else distinct[:, 0, None]
        value = value.astype("int64") if self.discrete else value
        at = {}
        for name, values in parameters.items():
            at[name] = values[distinct[:, -1].astype("int64")] if name in self.by_sequence else values[None]
        for column, name in enumerate(self.known, -extra):
            at[name] = distinct[:, column, None, None] if self.columns else distinct[:, column, None]
        if self.is_density:
            logs = self.function(value, **at)
        else:
            dist = self.function(**at)
            if isinstance(dist.owner.op, pm.SymbolicRandomVariable):
                # The density of such a distribution, a Weibull say, can take its shape from the parameters alone.
                value, *parts = pt.broadcast_arrays(value, *at.values())
                dist = self.function(**dict(zip(at, parts, strict=True)))
            logs = pm.logp(dist, value, warn_rvs=False)
        return logs.sum(axis=2) if logs.ndim == 3 else logs

    def draw(self, rng: np.random.Generator, at: Parameters) -> NDArray:
        if self.is_density:
            raise ModelError(
                "An emission given as a log-density cannot be simulated. Have it return a distribution "
                "instead, such as pm.CustomDist.dist(..., logp=..., random=...)."
            )
        function, generators = _simulator(self)
        reseed_rngs(generators, int(rng.integers(2**62)))
        return function(*at.values())[0]

    def placeholders(self) -> Parameters:
        """Symbolic parameters and known values with one row a step."""
        at = {name: pt.tensor(shape=(None, None) if self.columns else (None,)) for name in self.names}
        return at | {name: pt.tensor(shape=(None, 1) if self.columns else (None,)) for name in self.known}


@lru_cache(32)
def _table_function(emission: CustomEmission) -> Callable[..., list[NDArray]]:
    distinct = pt.dmatrix()
    parameters = {name: pt.tensor(shape=(None,) * len(emission.dims(name))) for name in emission.names}
    return interpret([distinct, *parameters.values()], [emission.table(distinct, parameters)], stable=True)


@lru_cache(32)
def _simulator(emission: CustomEmission) -> tuple[Callable[..., list[NDArray]], list]:
    at = emission.placeholders()
    draw = emission.function(**at)
    return interpret(list(at.values()), [draw]), list(collect_default_updates([draw]))


def custom_emission(given: Any, names: tuple[str, ...], discrete: bool, **layout: Any) -> CustomEmission:
    """Check a user's distribution class or function by calling it once."""
    function = getattr(given, "dist", given)
    if not callable(function) or not names:
        raise InputError(
            f"emission is {given!r}, with the parameters {listing(names)}. Give a family's name, or a PyMC "
            "distribution or function and its parameters, as in emission=pm.Gamma, mu=..., sigma=...."
        )
    emission = CustomEmission(function=function, names=names, counts=discrete, **layout)
    at = emission.placeholders()
    try:
        made = function(at[names[0]].type(), **at) if emission.is_density else function(**at)
    except (TypeError, ValueError) as error:
        raise InputError(f"emission could not be called with {listing(at)}: {error}") from error
    if not isinstance(made, Variable) or not (emission.is_density or isinstance(made.owner_op, MeasurableOp)):
        raise InputError(
            f"emission returned {made!r}. Return a distribution made with .dist(), or name the first "
            "argument `value` and return its log-density as a PyTensor expression."
        )
    if outside := [variable.name for variable in ancestors([made]) if _belongs_to_a_model(variable)]:
        raise InputError(
            f"emission uses the model's {listing(outside)} directly. Make that an argument of the function, "
            "and pass it to hidden_markov by name, or in per_step= if it is data."
        )
    return emission if emission.is_density else replace(emission, counts=not made.dtype.startswith("float"))


def _belongs_to_a_model(variable: Variable) -> bool:
    """Whether this is a model's named data or random variable."""
    data_or_random = isinstance(variable, SharedVariable) or isinstance(variable.owner_op, MeasurableOp)
    return bool(variable.name) and data_or_random and hasattr(variable, "ndim")
