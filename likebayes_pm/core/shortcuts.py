"""What a family tells the inference routes about its likelihood.

A family subclasses `Shortcuts` and its random variable names the subclass. The routes make a fresh
instance at each call, so every answer is read off the model's graph as it is then: after ``pm.set_data``,
``pm.do`` or a new prior, a method is still right or returns None and the general route takes over.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, singledispatch
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.conjugate import Conjugate
from likebayes_pm.core.draws import dims_of, evaluate_at
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, random_parents, require_model, unwrap
from likebayes_pm.core.sample_space import SampleSpace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Point = dict[str, NDArray]
"""Values of free variables on their own scale, by full name."""


@dataclass(frozen=True)
class NewData:
    """Values for a model's ``pm.Data``, and the labels of the dimensions that change, by full name."""

    values: Mapping[str, NDArray]
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Maximum:
    """A finished ML fit that a family found by itself. The fields are those of `Fit`."""

    point: Point
    log_likelihood: float
    n_parameters: int
    converged: bool
    at_boundary: tuple[str, ...]
    trace: NDArray
    maxima: NDArray


class Shortcuts:
    """The answers for one observed variable. The defaults suit any PyMC distribution."""

    unit = "observation"
    """What LOO leaves out, BIC counts and the bootstrap resamples: "individual", "site", "time step"."""

    independent = True
    """Whether the units are independent given the parameters. If not, they are never resampled."""

    prefers_em = False
    """Whether `fit_ml` should climb from each start by `em_step` unless told otherwise."""

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        self.model, self.rv = model, rv

    # Reading the graph

    @property
    def inputs(self) -> Sequence[Variable]:
        """The distribution's symbolic parameters, in the order of its signature."""
        return self.rv.owner.op.dist_params(self.rv.owner)

    @property
    def observed(self) -> Variable:
        """The symbolic data."""
        return self.model.rvs_to_values[self.rv]

    @cached_property
    def value(self) -> NDArray:
        """The data now. Do not change it."""
        return current_values([self.observed])[0]

    def free(self, variable: Variable) -> Variable | None:
        """The free variable that ``variable`` simply is, or None."""
        variable = unwrap(variable)
        return variable if variable in self.model.free_RVs else None

    def constant(self, variable: Variable) -> NDArray | None:
        """The value of ``variable`` if no random variable enters it, or None."""
        return None if random_parents(self.model, [variable]) else current_values([variable])[0]

    def prior(self, variable: Variable, family: Any) -> tuple[str, list[NDArray]] | None:
        """The name and parameters of ``variable``, if it is free with a fixed prior such as ``pm.Gamma``.

        The parameters are PyTensor's: a Gamma has a shape and a scale, an Exponential a scale.
        """
        rv = self.free(variable)
        if rv is None or not isinstance(rv.owner.op, family):
            return None
        parameters = rv.owner.op.dist_params(rv.owner)
        return None if random_parents(self.model, parameters) else (rv.name, current_values(parameters))

    def at(self, result: Any, variables: Sequence[Variable], most: int | None = None) -> list[NDArray]:
        """``variables`` at each of at most ``most`` draws of a result; a fit, or None, gives one draw."""
        return evaluate_at(self.model, result, variables, most)

    def data_name(self, variable: Variable) -> str:
        """The name of the one ``pm.Data`` behind ``variable``."""
        names = [v.name for v in ancestors([variable]) if v in self.model.data_vars]
        if len(names) != 1:
            raise ModelError(f"{self.rv.name} does not read its data from one pm.Data. Build a new model.")
        return names[0]

    # Units and the sample space

    def pointwise(self) -> Variable | None:
        """The log probability of each unit given all the others, in terms of the model's own variables.

        None means the terms of the density itself. With `multiplicities`, give one term for each kind of
        unit: the log probability of a single individual of that genotype, say.
        """
        return None

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        """The dimensions of the pointwise terms, which have ``ndim`` axes."""
        return dims_of(self.model, self.rv.name, self.rv.ndim)[:ndim]

    def multiplicities(self) -> NDArray | None:
        """How many units each pointwise term stands for (0 for a missing one). None means one each."""
        return None

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        """Data sets in which each term's unit occurs ``counts[replicate]`` times; replicates come first.

        The bootstrap puts these in place of the observed value. With None it weights the terms instead,
        which is right but slower for a `LikelihoodOp`.
        """
        return None

    def group_labels(self) -> Variable | None:
        """The ``pm.Data`` that numbers each unit's group, if a test of groups should permute it.

        That suits a model under which the units of one group are exchangeable, but whose fit to real data
        is too rough for the chi-square.
        """
        return None

    def sample_space(self) -> SampleSpace:
        value = np.asarray(self.value)
        support = value.shape[value.ndim - min(getattr(self.rv.owner.op, "ndim_supp", 0), 1) :]
        return SampleSpace(value.reshape(-1, *support), discrete=not self.rv.dtype.startswith("float"))

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Read other data as the factory would, against the labels that the model already has."""
        return NewData({self.data_name(self.observed): np.asarray(data), **more})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        """``count`` simulated data sets at once, if that is much faster than the distribution's simulator."""
        return None

    # Closed forms and optimisation

    def conjugate(self) -> Conjugate | None:
        """The exact posterior of all the free variables that enter this likelihood."""
        return None

    def closed_form_ml(self, data: NDArray) -> Point | None:
        """The ML estimates of all those variables for each data set along the first axis of ``data``."""
        return None

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Starting values inside the support, best first; some variables may be left out.

        Optimisers ask with ``count=None`` for as many as the likelihood's local maxima call for. Samplers
        ask for one for each chain.
        """
        return []

    def restarts(self, point: Point) -> list[Point]:
        """Further starts for an optimiser whose best climb ended at ``point``, if that may be a plateau."""
        return []

    def why_no_maximum(self) -> str | None:
        """For the error of an ML fit in which every start failed: the cause and the way out, if known."""
        return None

    def counted_parameters(self) -> int:
        """How many fixed values were estimated from the data beforehand. A fit counts them as parameters."""
        return 0

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """One EM iteration for ML: from a point to its log-likelihood and the next point."""
        return None

    def em_maximum(self, rng: np.random.Generator, starts: int | None) -> Maximum | None:
        """The whole fit by EM, exact on its boundaries, where that spares compiling the model's density."""
        return None

    def em_finish(self) -> Callable[[Point], Maximum | Point] | None:
        """Like `em_maximum`, from one start. Where the maximum is not plain, it gives a point to go on from."""
        return None

    def sampler_settings(self) -> dict[str, Any]:
        """Defaults for ``nutpie.sample`` that suit this likelihood, such as ``tune`` or ``adaptation``."""
        return {}

    # Hidden states

    def hidden_states(self) -> int | None:
        """The number of hidden states, classes or components, where a likelihood-ratio test must know it."""
        return None

    def state_dims(self) -> tuple[str, ...]:
        """The dimensions that run over hidden states.

        If the model proves symmetric under permuting them, fits and posteriors are given one labelling.
        """
        return ()

    def state_groups(self) -> list[tuple[str, ...]]:
        """The `state_dims` of each hidden variable, where there are several that permute independently."""
        return [self.state_dims()]

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        raise ModelError(f"{self.rv.name} has no hidden states.")

    def viterbi(self, result: Any, **options: Any) -> xr.DataArray:
        raise ModelError(f"{self.rv.name} has no hidden path.")

    # Whole routes, for models with a discrete structure of their own such as an unknown tree

    def own_route(self, route: str) -> Callable[..., Any] | None:
        """A replacement for "fit_ml", "sample" or "evidence", called with the user's keyword arguments."""
        return None

    def saves_chains(self) -> bool:
        """Whether the family's own sampler takes a ``checkpoint`` folder."""
        return False

    # The report

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Summaries of one data set, real or simulated, for predictive checks.

        A family whose data holds codes, tables or marks for missing values gives its own.
        """
        values = np.ravel(data).astype(float)
        found = {"mean": values.mean(), "sd": values.std(), "minimum": values.min(), "maximum": values.max()}
        return (
            found if self.rv.dtype.startswith("float") else found | {"share of zeros": np.mean(values == 0)}
        )

    def pictures(self, result: Any) -> dict[str, "Figure"]:
        """The family's own plots of a fit or a posterior, by caption. Make them without pyplot."""
        return {}

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        """What ``likebayes run`` writes besides: by the end of a file's name, a writer of an `Analysis`."""
        return {}


@singledispatch
def shortcuts_class(op: Any) -> type[Shortcuts]:
    """The class that this random variable's Op names as ``shortcuts``, or that was registered for it."""
    name = getattr(op, "shortcuts", None)
    return Shortcuts if name is None else resolve_name(name)


def shortcuts_for[S: Shortcuts](*rv_types: type) -> Callable[[type[S]], type[S]]:
    """Register a subclass of `Shortcuts` for random variables that cannot name it, such as PyMC's own."""

    def register(cls: type[S]) -> type[S]:
        for rv_type in rv_types:
            shortcuts_class.register(rv_type, lambda op: cls)
        return cls

    return register


def shortcuts(model: pm.Model) -> list[Shortcuts]:
    """The shortcuts of each observed variable of ``model``, as it is now."""
    require_model(model)
    return [shortcuts_class(rv.owner.op)(model, rv) for rv in model.observed_RVs]
