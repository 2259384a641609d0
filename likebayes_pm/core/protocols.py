"""What a family tells the inference routes about its likelihood.

`Likelihood` is all that the routes need, and its defaults suit any PyMC distribution. A family subclasses it,
together with those of the optional protocols below that it can offer, and its random variable names the
subclass as ``likelihood``.

The routes make a fresh instance at each call, so every answer is read off the model's graph as it is then.
After ``pm.set_data``, ``pm.do`` or a new prior, a method is still right, or returns None and the general route
takes over.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.conjugate import Conjugate
from likebayes_pm.core.draws import dims_of, evaluate_at
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, random_parents, unwrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Point = dict[str, NDArray]
"""Values of free variables on their own scale, by full name."""


class Measure(IntEnum):
    """What a likelihood gives one value."""

    DENSITY = 0
    MASS = 1
    """A probability, as for a count, a censored time or the zero of a hurdle."""
    BOTH = 2
    """The sum of a probability and a density, which means nothing."""


@dataclass(frozen=True)
class SampleSpace:
    """The data behind one likelihood, in a form that rival families share.

    Two likelihoods are comparable if they hold the same observations, give each the same `Measure`, and
    condition on the same things. ``log_orderings`` then puts them on one scale.
    """

    observations: NDArray
    """Numbers with one observation along the first axis. Wholly missing observations are left out."""
    discrete: bool
    counts: NDArray | None = None
    """How often each observation occurred, if the data is a table of counts."""
    labels: Sequence[str] | None = None
    """For observations that are category codes 0, 1, 2 and so on, the name of each code."""
    ordered: bool = True
    """False if the likelihood is the same for the observations in any order."""
    log_orderings: float = 0.0
    """For a likelihood of counts, its log minus the log-likelihood of one ordered list of the same data."""
    given: str = ""
    """What the likelihood conditions on and its rivals might not, such as "the first 2 symbols"."""
    columns: Sequence[Any] | None = None
    """For observations that are rows of a table, the name of each column."""
    measures: NDArray | None = None
    """The `Measure` of each entry of continuous ``observations``. By default the distribution is asked."""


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


class Likelihood:
    """One observed variable of a model: its parameters, its data, its units and its sample space."""

    unit = "observation"
    """What LOO leaves out, BIC counts and the bootstrap resamples: "individual", "site", "time step"."""

    independent = True
    """Whether the units are independent given the parameters. If not, they are never resampled."""

    evidence_tolerance = 0.015
    """The standard error that `evidence` aims for by default. A family whose draws are costly raises it."""

    parameter_names: ClassVar[tuple[str, ...]] = ()
    """Needed only for a random variable without a ``log_density`` method, such as PyMC's own."""

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        self.model, self.rv = model, rv

    # Reading the graph

    @property
    def inputs(self) -> Sequence[Variable]:
        """All the distribution's symbolic parameters, in the order of its signature."""
        return self.rv.owner.op.dist_params(self.rv.owner)

    @cached_property
    def parameters(self) -> Any:
        """The symbolic parameters as attributes, named as the arguments of the variable's ``log_density``."""
        if self.parameter_names:
            return SimpleNamespace(**dict(zip(self.parameter_names, self.inputs, strict=True)))
        arguments = inspect.signature(self.rv.owner.op.log_density).bind(self.observed, *self.inputs)
        arguments.apply_defaults()
        return SimpleNamespace(**arguments.arguments)

    @property
    def observed(self) -> Variable:
        """The symbolic data."""
        return self.model.rvs_to_values[self.rv]

    @cached_property
    def value(self) -> NDArray:
        """The data now. Do not change it."""
        return current_values([self.observed])[0]

    @property
    def factory_name(self) -> str:
        """The ``name`` that the factory was given; empty if it had none."""
        return self.rv.name.rpartition("::")[0]

    def named(self, name: str) -> str:
        """The full name of one of the factory's variables or dimensions, such as ``gene1::kappa``."""
        return f"{self.factory_name}::{name}" if self.factory_name else name

    def labels(self, dim: str) -> list[Any]:
        """The labels of one of the factory's dimensions; none if the distribution was used on its own."""
        return list(self.model.coords.get(self.named(dim)) or ())

    def free(self, variable: Variable) -> Variable | None:
        """The free variable that ``variable`` simply is, or None."""
        variable = unwrap(variable)
        return variable if variable in self.model.free_RVs else None

    def constant(self, variable: Variable) -> NDArray | None:
        """The value of ``variable`` if no random variable enters it, or None."""
        return None if random_parents(self.model, [variable]) else current_values([variable])[0]

    def at(self, result: Any, variables: Sequence[Variable], max_draws: int | None = None) -> list[NDArray]:
        """``variables`` at each draw of a result, thinned to ``max_draws``. A fit, or None, gives one draw."""
        return evaluate_at(self.model, result, variables, max_draws)

    def data_name(self, variable: Variable) -> str:
        """The name of the one ``pm.Data`` behind ``variable``."""
        names = [v.name for v in ancestors([variable]) if v in self.model.data_vars]
        if len(names) != 1:
            raise ModelError(f"{self.rv.name} does not read its data from one pm.Data. Build a new model.")
        return names[0]

    # What a family overrides where the default does not suit its data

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

    def sequence_labels(self) -> NDArray | None:
        """If the units are not `independent` but fall into sequences that are: the sequence of each unit.

        The density must then have a term for each unit, and those of a sequence must sum to its log probability.
        """
        return None

    def sequence_column(self) -> Any:
        """The heading that the sequences' names had in the user's table, if they came from one."""
        return None

    def with_missing(self, units: NDArray) -> NDArray | None:
        """The observed value with the units of this mask marked as missing; None if the data have no such mark."""
        return None

    def sample_space(self) -> SampleSpace:
        """The data in the form by which `compare` tells that rival models describe the same thing."""
        value = np.asarray(self.value)
        is_vector = getattr(self.rv.owner.op, "ndim_supp", 0) > 0
        observations = value.reshape(-1, value.shape[-1]) if is_vector else value.reshape(-1)
        return SampleSpace(observations, discrete=not self.rv.dtype.startswith("float"))

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Read other data as the factory would, against the labels that the model already has."""
        return NewData({self.data_name(self.observed): np.asarray(data), **more})

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Summaries of one data set, real or simulated, for predictive checks.

        A family whose data holds codes, tables or marks for missing values gives its own.
        """
        values = np.ravel(data).astype(float)
        found = {"mean": values.mean(), "sd": values.std(), "minimum": values.min(), "maximum": values.max()}
        if not self.rv.dtype.startswith("float"):
            found["share of zeros"] = np.mean(values == 0)
        return found

    def counted_parameters(self) -> int:
        """How many fixed values were estimated from the data beforehand. A fit counts them as parameters."""
        return 0


class ClosedForms(Likelihood):
    """Exact answers, for the priors and settings that have them."""

    def conjugate(self) -> Conjugate | None:
        """The exact posterior of all the free variables that enter this likelihood."""
        return None

    def closed_form_ml(self, data: NDArray) -> Point | None:
        """The ML estimates of all those variables for each data set along the first axis of ``data``."""
        return None


class StartingValues(Likelihood):
    """Where optimisers and samplers should begin."""

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Starting values inside the support, best first; some variables may be left out.

        Optimisers ask with ``count=None`` for as many as the likelihood's local maxima call for. Samplers
        ask for one for each chain.
        """
        return []

    def restarts(self, point: Point) -> list[Point]:
        """Further starts for an optimiser whose best run ended at ``point``, if that may be a plateau."""
        return []

    def why_no_maximum(self) -> str | None:
        """For the error of an ML fit in which every start failed: the cause and the way out, if known."""
        return None

    def sampler_settings(self) -> dict[str, Any]:
        """Defaults for ``nutpie.sample`` that suit this likelihood, such as ``tune`` or ``adaptation``."""
        return {}


class EMStep(StartingValues):
    """One iteration of expectation-maximisation, which `fit_ml` accelerates and runs from each start."""

    prefers_em = False
    """Whether `fit_ml` uses it unless told otherwise."""

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """A function from a point to its log-likelihood and the next point."""
        return None

    def fit_by_em(self, rng: np.random.Generator, starts: int | Point | None) -> Maximum | list[Point] | None:
        """The whole fit by EM, exact on its boundaries, where that spares compiling the model's density.

        ``starts`` is what the user gave: a number of starts, one complete point, or None. Where the maximum is
        not plain, return points for the general optimiser to go on from.
        """
        return None


class Resampling(Likelihood):
    """Fast ways to make the data sets of bootstraps and permutation tests."""

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        """Data sets in which each term's unit occurs ``counts[replicate]`` times; replicates come first.

        The bootstrap puts these in place of the observed value. With None it weights the terms instead,
        which is right but slower for a `LikelihoodOp`.
        """
        return None

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        """``count`` simulated data sets at once, if that is much faster than the distribution's simulator."""
        return None

    def group_labels(self) -> Variable | None:
        """The ``pm.Data`` that numbers each unit's group, if a test of groups should permute it.

        That suits a model under which the units of one group are exchangeable, but whose fit to real data
        is too rough for the chi-square.
        """
        return None


class HiddenStates(Likelihood):
    """States, classes or mixture components that the likelihood sums over."""

    def hidden_states(self) -> int | None:
        """Their number, where a likelihood-ratio test must know it."""
        return None

    def state_dims(self) -> tuple[str, ...]:
        """The dimensions that run over hidden states.

        If the model proves symmetric under permuting them, label switching is undone in fits and posteriors.
        """
        return ()

    def state_groups(self) -> list[tuple[str, ...]]:
        """The `state_dims` of each hidden variable, where there are several that permute independently."""
        return [self.state_dims()]

    def state_probabilities(self, result: Any, **options: Any) -> xr.DataArray:
        """The probability of each state at each position, given all the data."""
        raise ModelError(f"{self.rv.name} has no hidden states.")

    def viterbi(self, result: Any, **options: Any) -> xr.DataArray:
        """The most probable path of states."""
        raise ModelError(f"{self.rv.name} has no hidden path.")


class StandardTests(Likelihood):
    """Likelihood-ratio tests that the field always makes between two of the family's models."""

    def null_boundaries(self, null: Likelihood) -> int | None:
        """If ``null`` is a usual null model of this one, the ``boundary`` of that test; otherwise None.

        `likelihood_ratio_test` then takes it by default, and `compare` and `run_batch` report the test.
        """
        return None


class OwnRoutes(Likelihood):
    """A search and a sampler of the family's own, for a discrete structure such as an unknown tree."""

    def own_route(self, route: str) -> Callable[..., Any] | None:
        """A replacement for "fit_ml", "sample" or "evidence", called with the user's keyword arguments."""
        return None

    def saves_chains(self) -> bool:
        """Whether the family's own sampler takes a ``checkpoint`` folder."""
        return False


class Figures(Likelihood):
    """What the family adds to a report."""

    leads_report: ClassVar[bool] = False
    """Whether the first of `figures` is the main result, such as a tree, and so opens the report."""

    def figures(self, result: Any) -> dict[str, "Figure"]:
        """The family's own plots of a fit or a posterior, by caption. Make them without pyplot."""
        return {}

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        """What ``likebayes run`` writes besides: by the end of a file's name, a writer of an `Analysis`.

        An end that holds ``{chain}`` stands for a file for each chain, whose writer is given that chain alone.
        """
        return {}
