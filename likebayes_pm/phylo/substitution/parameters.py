"""Adding a substitution model's parameters to a PyMC model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import (
    Parameter,
    fixed_value,
    flat_dirichlet,
    parameter,
    refuse_unused,
)
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, SIMPLEX
from likebayes_pm.core.graphs import current_values, interpret, shape_of
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.markov.matrices.ops import stationary_distribution
from likebayes_pm.phylo.partitions import partition_frequencies
from likebayes_pm.phylo.substitution.free_rates import free_categories, reverse_free_categories
from likebayes_pm.phylo.substitution.gamma import categories, reverse_categories
from likebayes_pm.phylo.substitution.names import CUSTOM, Substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS, protein_model
from likebayes_pm.phylo.substitution.reversible import reverse_matrices, reversible_matrices


class ReversibleMatrices(KernelOp):
    """Rate matrices from exchange rates, the rate that each pair of states takes, and frequencies."""

    signature = "f8(a,v),i8(pair),f8(b,k)->f8(part,k,k)"
    differentiable = (0, 2)
    kernels = Kernels(reversible_matrices, pullback=reverse_matrices)


class RateCategories(KernelOp):
    """Rates and weights from gamma shapes, proportions of invariant sites, and the number of categories."""

    signature = "f8(a),f8(b),i8()->f8(part,r),f8(part,r)"
    differentiable = (0, 1)
    kernels = Kernels(categories, pullback=reverse_categories)


class FreeRateCategories(KernelOp):
    """Rates and weights from FreeRate's weights and steps, and proportions of invariant sites."""

    signature = "f8(a,k),f8(b,k),f8(c)->f8(part,r),f8(part,r)"
    differentiable = (0, 1, 2)
    kernels = Kernels(free_categories, pullback=reverse_free_categories)


@dataclass(frozen=True)
class Groups:
    """The partitions or hidden states of a model, and the parameters that each has its own copy of."""

    dim: str = ""
    separate: Collection[str] = ()
    sites: NDArray | None = None
    """The group of each site, where that is known."""

    def dims(self, name: str) -> tuple[str, ...]:
        return (self.dim,) if name in self.separate else ()


class SubstitutionTensors(NamedTuple):
    """A substitution model as tensors, each with a first axis over groups, or of length 1."""

    matrices: Variable
    roots: Variable
    rates: Variable
    weights: Variable
    reversible: bool


def add_substitution_model(
    alignment: Alignment,
    substitution: Substitution,
    given: Mapping[str, Parameter],
    groups: Groups | None = None,
    rate_matrix: Any = None,
    roots: Variable | None = None,
) -> SubstitutionTensors:
    """Add the parameters of ``substitution`` to the current model. ``given`` has the user's keywords.

    ``roots``, with a row for each group, replaces the frequencies of a named model.
    """
    groups = groups or Groups()
    refuse_unused(given, substitution.parameters, substitution.name)
    states = dimension("character", alignment.states)
    if rate_matrix is None:
        values = _exchange_values(substitution, given, groups)
        if roots is None:
            roots = _frequencies(alignment, substitution, given.get("frequencies"), groups, states)
        matrices = ReversibleMatrices()(values, substitution.groups(len(alignment.states)), roots)
        reversible = True
    else:
        matrices = _own_matrix(rate_matrix, alignment, groups)
        frequencies = given.get("frequencies")
        stationary = isinstance(frequencies, str) and frequencies == "stationary"
        if stationary or (frequencies is None and substitution.frequencies is None):
            roots = stationary_distribution(matrices)
        else:
            roots = _frequencies(alignment, substitution, frequencies, groups, states)
        reversible = is_reversible(matrices, roots)
    rates, weights = _categories(substitution, given, groups)
    return SubstitutionTensors(matrices, roots, rates, weights, reversible)


def fixed_substitution(
    alignment: Alignment, substitution: Substitution, values: Mapping[str, Any]
) -> tuple[NDArray, NDArray, NDArray]:
    """The rate matrix, and the categories' rates and weights, at ``values``. Frequencies may be left to count."""
    given = dict(values)
    matrix = given.pop("rate_matrix", None)
    if "frequencies" in substitution.parameters and substitution.base not in (*PROTEIN_MODELS, CUSTOM):
        given.setdefault("frequencies", substitution.frequencies or "counted")
    with pm.Model(model=None) as model:
        tensors = add_substitution_model(alignment, substitution, given, rate_matrix=matrix)
    if model.free_RVs:
        raise InputError(
            f"{substitution.name} needs values for {listing(rv.name for rv in model.free_RVs)}. Give them."
        )
    matrices, rates, weights = current_values([tensors.matrices, tensors.rates, tensors.weights])
    return matrices[0] - np.diag(matrices[0].sum(axis=1)), rates[0], weights[0]


def _exchange_values(substitution: Substitution, given: Mapping[str, Parameter], groups: Groups) -> Variable:
    name = substitution.exchange
    if name is None:
        published = substitution.base in PROTEIN_MODELS
        return pt.as_tensor(protein_model(substitution.base)[0][None] if published else np.ones((1, 1)))
    value, dims, labels = given.get(name), groups.dims(name), substitution.exchange_labels
    if name == "kappa":
        kinds = (dimension("transition_type", labels),) if len(labels) > 1 else ()
        kappa = parameter(name, value, default=UniformOdds.dist, support=NONNEGATIVE, dims=dims + kinds)
        return kappa[:, None] if dims and not kinds else pt.atleast_2d(kappa)
    return _ratios(name, value, (*dims, dimension("pair", labels)))


def _ratios(name: str, value: Parameter, dims: tuple[str, ...]) -> Variable:
    """A simplex, flat Dirichlet by default, with a first axis over groups. Fixed values are scaled to sum to 1."""
    if not (value is None or isinstance(value, str | Variable)):
        value = fixed_value(name, value, NONNEGATIVE, dims)
        totals = value.sum(axis=-1, keepdims=True)
        refuse_entries(totals == 0, totals, f"The sum of {name}", "Give at least one value above 0.")
        value = value / totals
    ratios = parameter(name, value, default=lambda: flat_dirichlet(dims[-1]), support=SIMPLEX, dims=dims)
    return pt.atleast_2d(ratios)


def _frequencies(
    alignment: Alignment, substitution: Substitution, value: Parameter, groups: Groups, states: str
) -> Variable:
    equal, dims = np.full(len(alignment.states), 1 / len(alignment.states)), groups.dims("frequencies")
    if "frequencies" not in substitution.parameters:
        return pt.as_tensor(equal[None])
    value = substitution.frequencies if value is None else value
    if value is None and substitution.base in PROTEIN_MODELS:
        value = protein_model(substitution.base)[1]
    elif isinstance(value, str) and value == "equal":
        value = equal
    elif isinstance(value, str) and value == "counted":
        value = alignment.frequencies()
        if dims and groups.sites is not None:
            value = partition_frequencies(alignment, groups.sites)
    elif isinstance(value, str) and value != "free":
        raise InputError(f"frequencies is {value!r}. Give 'free', 'counted', 'equal', numbers or a prior.")
    return pt.atleast_2d(
        parameter(
            "frequencies",
            value,
            default=lambda: flat_dirichlet(states),
            support=SIMPLEX,
            dims=(*dims, states),
        )
    )


def _categories(substitution: Substitution, given: Mapping[str, Parameter], groups: Groups) -> list[Variable]:
    if substitution.categories == 1 and not substitution.invariant:
        return [pt.as_tensor(np.ones((1, 1)))] * 2
    shape, invariant = pt.as_tensor(np.ones(1)), pt.as_tensor(np.empty(0))
    if "gamma_shape" in substitution.parameters:
        name = "gamma_shape"
        shape = parameter(
            name,
            given.get(name),
            default=lambda: pm.Exponential.dist(1.0),
            support=POSITIVE,
            dims=groups.dims(name),
        )
    if substitution.invariant:
        name = "p_invariant"
        invariant = parameter(
            name,
            given.get(name),
            default=lambda: pm.Uniform.dist(0.0, 1.0),
            support=PROBABILITY,
            dims=groups.dims(name),
        )
    count, names = substitution.categories, ("category_weights", "category_steps")
    dims = max(map(groups.dims, (*names, "gamma_shape", "p_invariant")))
    if substitution.free_rates:
        category = dimension("rate_category", range(1, count + 1))
        simplexes = (_ratios(name, given.get(name), (*groups.dims(name), category)) for name in names)
        outputs = FreeRateCategories()(*simplexes, pt.atleast_1d(invariant))
        rates = outputs[0][:, :count]
        pm.Deterministic(claim("category_rates"), rates if dims else rates[0], dims=(*dims, category))
    else:
        outputs = RateCategories()(pt.atleast_1d(shape), pt.atleast_1d(invariant), count)
    return outputs if dims else [pt.specify_shape(output, (1, None)) for output in outputs]  # to broadcast


def _own_matrix(matrix: Any, alignment: Alignment, groups: Groups) -> Variable:
    states, coords = alignment.states, pm.modelcontext(None).coords
    if isinstance(matrix, list | tuple) and any(isinstance(item, Variable) for item in matrix):
        matrix = pt.stack(matrix)
    if not isinstance(matrix, Variable):
        matrix = as_numbers(by_label(matrix, [states, states], "rate_matrix"), "rate_matrix")
    shape = shape_of(matrix) if isinstance(matrix, Variable) else matrix.shape
    square = (len(states), len(states))
    if shape != square and not (groups.dim and shape == (len(coords[groups.dim]), *square)):
        raise InputError(
            f"rate_matrix has shape {shape}. Give a row and a column for each of {listing(states, 20)}."
        )
    if not isinstance(matrix, Variable):
        negative = (matrix < 0) & ~np.eye(len(states), dtype=bool)
        refuse_entries(negative, matrix, "rate_matrix", "Rates off the diagonal must be 0 or more.")
        matrix = data("rate_matrix", matrix)
    return pt.atleast_Nd(matrix.astype("float64"), n=3)


def is_reversible(matrices: Variable, roots: Variable) -> bool:
    """Whether detailed balance holds, to the precision of a printed matrix, at a draw from the prior."""
    matrices, roots = interpret([], [matrices, roots])()
    if not roots.sum(axis=-1).all():
        raise InputError(
            "rate_matrix has no single stationary distribution. Give the states at the root as frequencies=."
        )
    flow = roots[..., None] * matrices
    return bool(np.allclose(flow, flow.swapaxes(-1, -2), rtol=1e-4, atol=0))
