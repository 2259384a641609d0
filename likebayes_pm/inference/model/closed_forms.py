"""What the families offer for a whole model: closed forms, starting values and routes of their own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations

from likebayes_pm.core.conjugate import Conjugate, combine
from likebayes_pm.core.factory.supports import default_transform, is_random
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import ClosedForms, OwnRoutes, Point, StartingValues
from likebayes_pm.inference.model.roles import latent_variables


def _covers_once(model: pm.Model, names: Iterable[str]) -> bool:
    """Whether ``names`` lists each free variable exactly once."""
    return sorted(names) == sorted(rv.name for rv in model.free_RVs)


def custom_transformed(model: pm.Model) -> list[Any]:
    """The free variables with a transform of the user's own, which may cut off part of the prior."""
    return [rv for rv in model.free_RVs if not _keeps_support(rv, model.rvs_to_transforms[rv])]


def _keeps_support(rv: Variable, transform: Any) -> bool:
    if transform is None:
        return True
    usual = default_transform(rv)
    if type(transform) is not type(usual):
        return False
    if not isinstance(transform, IntervalTransform):
        return True
    own_ends, usual_ends = (
        [pt.as_tensor(end) for end in interval.get_a_and_b(rv.owner.inputs)[:2]]
        for interval in (transform, usual)
    )
    if equal_computations(own_ends, usual_ends):
        return True
    return not any(map(is_random, own_ends + usual_ends)) and all(
        np.all(own == end) for own, end in zip(*map(current_values, (own_ends, usual_ends)), strict=True)
    )


def has_plain_likelihood(model: pm.Model) -> bool:
    """Whether only the observed variables shape the likelihood, so that a family's own fit maximises it."""
    return bool(model.observed_RVs) and not (
        model.potentials or custom_transformed(model) or latent_variables(model)
    )


def conjugate(model: pm.Model) -> Conjugate | None:
    """The exact posterior, if each parameter belongs to one conjugate likelihood and nothing else acts."""
    if model.potentials or not model.observed_RVs or custom_transformed(model):
        return None
    families = likelihoods(model, ClosedForms)
    if len(families) < len(model.observed_RVs):
        return None
    posterior = combine(family.conjugate() for family in families)
    return posterior if posterior is not None and _covers_once(model, posterior.names) else None


def closed_form_ml(model: pm.Model, data: Mapping[str, NDArray] | None = None) -> Point | None:
    """The ML estimates for each data set along the first axis of ``data``; by default the model's own."""
    families = likelihoods(model, ClosedForms)
    if not has_plain_likelihood(model) or len(families) < len(model.observed_RVs):
        return None
    found = []
    for family in families:
        part = family.closed_form_ml(family.value[None] if data is None else data[family.rv.name])
        if part is None:
            return None
        found.append(part)
    if not _covers_once(model, [name for part in found for name in part]):
        return None
    estimates = {name: values for part in found for name, values in part.items()}
    return {rv.name: estimates[rv.name] for rv in model.free_RVs}


def own_route(model: pm.Model, route: str) -> Callable[..., Any] | None:
    """A family's replacement for "fit_ml", "sample" or "evidence", as an unknown tree has; else None."""
    return next(filter(None, (family.own_route(route) for family in likelihoods(model, OwnRoutes))), None)


def family_starts(model: pm.Model, rng: np.random.Generator, count: int | None) -> list[Point]:
    """The families' starting points, merged over the observed variables."""
    lists = [starts for family in likelihoods(model, StartingValues) if (starts := family.starts(rng, count))]
    return [
        {name: value for starts in lists for name, value in starts[i % len(starts)].items()}
        for i in range(max(map(len, lists), default=0))
    ]
