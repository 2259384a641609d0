"""The units of a model's data: what LOO leaves out, BIC counts and the bootstrap resamples."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from likebayes_pm.core.errors import listing
from likebayes_pm.core.factory.supports import is_random
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.inference.model.workspace import workspace


@dataclass(frozen=True)
class Units:
    """The layout of the pointwise terms of one observed variable or likelihood Potential."""

    name: str
    unit: str
    """What one unit is called, such as "site"."""
    dims: tuple[str, ...]
    counts: NDArray
    """How many units each term stands for."""
    independent: bool

    def labels(self, model: pm.Model) -> dict[str, list[Any]]:
        """The model's labels for those of ``dims`` that have one for each term."""
        return {
            dim: list(labels)
            for dim, length in zip(self.dims, self.counts.shape, strict=True)
            if (labels := model.coords.get(dim)) and len(labels) == length
        }


def units(model: pm.Model) -> list[Units]:
    """The `Units` of each observed variable, then of each Potential in the likelihood."""
    work = workspace(model)
    observed = {likelihood.rv.name: likelihood for likelihood in likelihoods(model)}
    result = []
    for name in work.likelihood_names:
        likelihood = observed.get(name)
        counts = None if likelihood is None else likelihood.multiplicities()
        counts = np.ones(work.unit_shape(name), dtype=np.int64) if counts is None else np.asarray(counts)
        unnamed = tuple(f"{name}_dim_{axis}" for axis in range(counts.ndim))
        if likelihood is None:
            dims = tuple(model.named_vars_to_dims.get(name) or unnamed)
            result.append(Units(name, "term", dims, counts, counts.size > 1))
        else:
            dims = likelihood.pointwise_dims(counts.ndim)
            result.append(
                Units(name, likelihood.unit, dims + unnamed[len(dims) :], counts, likelihood.independent)
            )
    return result


def group_by_unit(model: pm.Model, parts: list[Units]) -> list[list[Units]]:
    """Group the likelihoods of the same units: observed variables along the same named dimensions."""
    groups: dict[Any, list[Units]] = {}
    for part in parts:
        shared = part.dims and all(dim in model.coords for dim in part.dims) and np.all(part.counts == 1)
        groups.setdefault(part.dims if shared else part.name, []).append(part)
    return list(groups.values())


def count_units(model: pm.Model, parts: list[Units]) -> tuple[int, str]:
    """How many units there are, and what they are called."""
    kinds = {part.unit for part in parts}
    total = sum(group[0].counts.sum() for group in group_by_unit(model, parts))
    return int(total), kinds.pop() if len(kinds) == 1 else "observation"


def sample_size(model: pm.Model) -> tuple[int, str]:
    """What BIC counts: the units, or the entries of a series or vector that is one unit. 0 if unknown."""
    parts = units(model)
    sizes = {likelihood.rv.name: likelihood.value.size for likelihood in likelihoods(model)}
    count, unit = count_units(model, parts)
    for part in parts:
        if part.counts.sum() == 1 and sizes.get(part.name) != 1:
            if part.name not in sizes:
                return 0, "observation"
            count, unit = count + sizes[part.name] - 1, "observation"
    return count, unit


def ambiguous_units_note(model: pm.Model, counted_by: str = "LOO and BIC count") -> str:
    """For a model that does not say what one unit is: what was assumed, and how to change it. Else empty."""
    groups = [group[0] for group in group_by_unit(model, units(model))]
    pairs = [pair for pair in combinations(groups, 2) if _may_share_rows(model, *pair)]
    if names := dict.fromkeys(part.name for pair in pairs for part in pair):
        return (
            f"{counted_by} the entries of {listing(names)} as separate units. That is wrong if they are "
            "of the same rows: then give each one entry a row, under the same dims. If they are not, give "
            "them different dims."
        )
    if weighted := [part.name for part in groups if _is_weighted(model, part)]:
        return (
            f"{counted_by} each entry of {listing(weighted)} as one unit. That is wrong if its weights "
            "count observations: then repeat the entries instead of weighting them."
        )
    return ""


def _is_potential(model: pm.Model, part: Units) -> bool:
    return model[part.name] in model.potentials


def _may_share_rows(model: pm.Model, first: Units, second: Units) -> bool:
    """Whether two likelihoods that count as separate units could describe the same rows of a table."""
    pair = first, second
    if all(part.dims and set(part.dims) <= set(model.coords) for part in pair):
        return not set(first.dims).isdisjoint(second.dims)
    if any(_is_potential(model, part) for part in pair):  # it may cover some of the rows, or sum them
        return True
    listed = all(np.all(part.counts == 1) for part in pair)  # a table of counts has no rows to share
    return listed and any(length > 1 and length in second.counts.shape for length in first.counts.shape)


def _is_weighted(model: pm.Model, part: Units) -> bool:
    """Whether a Potential is a product with whole numbers, as in ``counts * logp``."""
    term = unwrap(model[part.name])
    if not _is_potential(model, part) or term.owner_op != pt.mul:
        return False
    factors = current_values([factor for factor in term.owner.inputs if not is_random(factor)])
    return any(f.size > 1 and f.max() > 1 and np.all(f == np.round(np.abs(f))) for f in factors)
