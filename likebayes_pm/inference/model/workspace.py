"""Everything built from one model's graph, kept on the model so that it is built once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

from likebayes_pm._backend.pymc_names import set_coords
from likebayes_pm.core.draws import count_draws
from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.graphs import interpret, interpret_draws, require_model, substitute
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.ops import LikelihoodOp
from likebayes_pm.core.protocols import Point
from likebayes_pm.core.threads import exclusively
from likebayes_pm.inference.model.corrections import is_count_typed_as_real
from likebayes_pm.inference.model.density import Density, Target
from likebayes_pm.inference.model.roles import latent_variables, likelihood_potentials, role
from likebayes_pm.inference.model.space import Space, covariance_root
from likebayes_pm.inference.model.terms import Terms


def _structure(model: pm.Model) -> tuple:
    terms = (*model.basic_RVs, *model.potentials)
    return (
        tuple(id(variable) for variable in (*terms, *model.deterministics)),
        tuple(role(model, term) for term in terms),
        tuple(id(transform) for transform in model.rvs_to_transforms.values()),
        tuple(id(value) for value in model.rvs_to_initial_values.values()),
    )


def workspace(model: pm.Model) -> "Workspace":
    """The model's workspace, made anew if variables were added or declared since the last call."""
    require_model(model)
    kept = vars(model).get("_likebayes_workspace")
    if kept is None or kept.structure != _structure(model):
        kept = vars(model)["_likebayes_workspace"] = Workspace(model)
    return kept


class Workspace:
    def __init__(self, model: pm.Model) -> None:
        if names := [rv.name for rv in model.basic_RVs if not isinstance(rv.type, TensorType)]:
            raise ModelError(
                f"{listing(names)} comes from pymc.dims, which these routes cannot read. "
                "Write it with PyMC's ordinary distributions and dims=."
            )
        if names := [rv.name for rv in model.free_RVs if is_count_typed_as_real(rv)]:
            raise ModelError(
                f"{listing(names)} is a truncated count, but PyMC treats it as continuous and cannot sample it. "
                "Write it as a pm.Categorical over its range."
            )
        self.model = model
        self.structure = _structure(model)
        self._kept: dict[Any, Any] = {}

    def __reduce__(self) -> tuple:
        return type(None), ()  # compiled code does not travel with a pickled model

    def keep[T](self, key: Any, make: Callable[[], T]) -> T:
        """``make()``, remembered under ``key``. It must not depend on the values of the data."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.model)

    @cached_property
    def discrete(self) -> list[str]:
        """The names of the free variables that are not continuous."""
        return [rv.name for rv in self.model.free_RVs if not rv.dtype.startswith("float")]

    def space(
        self, non_centred: bool = False, unwrapped: tuple[str, ...] = (), latent: tuple[str, ...] = ()
    ) -> Space:
        whitened = tuple(name for name in latent if covariance_root(self.model, self.model[name]) is not None)
        key = "space", non_centred, unwrapped, whitened
        return self.keep(key, lambda: Space(self.model, self.terms, non_centred, unwrapped, whitened))

    @cached_property
    def unit_terms(self) -> dict[str, Variable]:
        """Each likelihood's pointwise terms, as functions of `Terms.parameters` and `Terms.data`."""
        terms = dict(self.terms.likelihood)
        for likelihood in likelihoods(self.model):
            if (own := likelihood.pointwise()) is not None:
                terms[likelihood.rv.name] = self.terms.express_observed(own)
        return terms

    @cached_property
    def likelihood_names(self) -> list[str]:
        return [term.name for term in (*self.model.observed_RVs, *likelihood_potentials(self.model))]

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a free variable under the present data."""
        if None not in (known := self.model[name].type.shape):
            return known
        function = self.keep(("shape", name), lambda: interpret([], [self.model[name].shape], stable=True))
        return tuple(int(n) for n in function()[0])

    def unit_shape(self, name: str) -> tuple[int, ...]:
        """The shape of one likelihood's pointwise terms under the present data."""

        def build() -> Callable[..., list[NDArray]]:
            [shape] = self.terms.with_data([self.unit_terms[name].shape])
            blanks = {
                value: pt.ones(self.model[n].shape, value.dtype) for n, value in self.terms.parameters.items()
            }
            return interpret([], substitute([shape], blanks), stable=True)

        return tuple(int(n) for n in self.keep(("unit shape", name), build)()[0])

    @cached_property
    def _cheap_to_weight(self) -> frozenset[str]:
        """The likelihoods that always carry unit weights, so that a bootstrap needs no second compilation."""
        plain = [s.rv.name for s in likelihoods(self.model) if s.independent and s.pointwise() is None]
        plain += [name for name in self.terms.likelihood if name not in self.terms.data]
        return frozenset(
            name
            for name in plain
            if not any(isinstance(v.owner_op, LikelihoodOp) for v in ancestors([self.terms.likelihood[name]]))
        )

    def require_continuous(self) -> None:
        if self.discrete:
            raise ModelError(
                f"This needs continuous parameters, and {listing(self.discrete)} is discrete. "
                "Sum it out of the model, fix it with pm.do, or use sample and evidence, which accept it. "
                "If it stands for missing counts, leave those out of the data."
            )

    def density(
        self,
        weighted: Sequence[str] = (),
        non_centred: bool = False,
        latent: tuple[str, ...] | None = None,
        unwrapped: tuple[str, ...] = (),
    ) -> Density:
        """The density of the variables named in ``latent``, by default the declared ones, has its own weight."""
        self.require_continuous()
        names = self._cheap_to_weight.union(weighted)
        hidden = tuple(rv.name for rv in latent_variables(self.model)) if latent is None else latent
        space = self.space(non_centred, unwrapped, latent or ())

        def make() -> Density:
            source = self.unit_terms if names - self._cheap_to_weight else self.terms.likelihood
            units = {name: term for name, term in source.items() if name in names}
            return Density(space, units, hidden, self.unit_shape)

        return self.keep(("density", names, space, hidden), make)

    def target(self, non_centred: bool = False) -> Target:
        """The compiled density under the model's present data."""
        density = self.density(non_centred=non_centred)
        return density.bind(density.space.layout())

    def evaluate(
        self, key: str, make: Callable[[], Sequence[Variable]], draws: Point, stable: bool
    ) -> list[NDArray]:
        """Evaluate expressions of `Terms.parameters` at ``draws``, with the function kept under ``key``."""

        def build() -> tuple[list[str], Callable[..., list[NDArray]]]:
            outputs = self.terms.with_data(make())
            present = set(ancestors(outputs))
            used = {name: value for name, value in self.terms.parameters.items() if value in present}
            return list(used), interpret_draws(list(used.values()), outputs, stable=stable)

        names, function = self.keep(key, build)
        results = function(*(draws[name] for name in names))
        count = count_draws(draws)
        return results if names else [np.repeat(result, count, axis=0) for result in results]

    def with_deterministics(self, draws: Point) -> Point:
        """Draws of the free variables, followed by the model's Deterministics at them."""
        variables = self.model.deterministics
        if not variables:
            return dict(draws)
        values = self.evaluate("deterministics", lambda: self.terms.express(variables), draws, stable=False)
        return draws | {variable.name: value for variable, value in zip(variables, values, strict=True)}

    @cached_property
    def shared(self) -> list[SharedVariable]:
        """Everything in the model whose value can be set: its data and the lengths of its dimensions."""
        model = self.model
        roots = [*model.named_vars.values(), *model.rvs_to_values.values(), *model.dim_lengths.values()]
        inputs = [v for v in graph_inputs(roots) if isinstance(v, SharedVariable)]
        return [variable for variable in inputs if not isinstance(variable.type, RandomType)]

    def snapshot(self) -> "Snapshot":
        return Snapshot(
            self.model, {v: v.get_value(borrow=True) for v in self.shared}, dict(self.model.coords)
        )


class Snapshot:
    """A model's data at one moment. A result keeps one, so that a later ``pm.set_data`` cannot affect it."""

    def __init__(self, model: pm.Model, values: Mapping[SharedVariable, NDArray], coords: Mapping) -> None:
        self.model, self.values, self.coords = model, values, coords
        self.names = [variable.name for variable in (*model.basic_RVs, *model.potentials)]

    def apply(self) -> None:
        for variable, value in self.values.items():
            variable.set_value(value, borrow=True)
        set_coords(self.model, self.coords)

    @contextmanager
    def restored(self) -> Iterator[Workspace]:
        """Put this data back into the model for the length of a ``with`` block."""
        if self.names != [variable.name for variable in (*self.model.basic_RVs, *self.model.potentials)]:
            raise ModelError("Variables were added to the model after this result was made. Fit it again.")
        with exclusively():
            current = workspace(self.model)
            present = current.snapshot()
            self.apply()
            try:
                yield current
            finally:
                present.apply()
