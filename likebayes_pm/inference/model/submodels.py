"""Models made of the variables of another, which share its data."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import pymc as pm
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.graphs import random_parents
from likebayes_pm.inference.model.roles import role
from likebayes_pm.inference.model.workspace import workspace


def upstream_model(model: pm.Model, names: Sequence[str]) -> pm.Model:
    """The joint prior of the named variables: they, the prior Potentials, and all that these depend on."""

    def build() -> pm.Model:
        potentials = [term for term in model.potentials if role(model, term) == "prior"]
        upstream = set(ancestors([*potentials, *(model[name] for name in names)]))
        kept = {term: term for term in (*model.basic_RVs, *model.potentials) if term in upstream}
        result = assembled(model, kept, model.rvs_to_transforms, model.rvs_to_initial_values)
        for derived in model.deterministics:
            if set(random_parents(model, [derived])) <= upstream:
                result.deterministics.append(derived)
                result.add_named_variable(derived, model.named_vars_to_dims.get(derived.name))
        return result

    return workspace(model).keep(("upstream model", *names), build)


def assembled(
    model: pm.Model,
    copies: Mapping[Variable, Variable],
    transforms: Mapping[Variable, Any],
    initial_values: Mapping[Variable, Any],
) -> pm.Model:
    """A model of ``copies`` of the random variables and Potentials of ``model``, which shares its data."""
    result = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        result.add_coord(dim, model.coords[dim], length=length)
    for data in model.data_vars:
        result.data_vars.append(data)
        result.add_named_variable(data, model.named_vars_to_dims.get(data.name))
    for old, new in copies.items():
        new.name, new.tag = old.name, copy(old.tag)
        result.add_named_variable(new, model.named_vars_to_dims.get(old.name))
        if old in model.potentials:
            result.potentials.append(new)
            continue
        result.create_value_var(
            new, transform=transforms[old], default_transform=None, value_var=model.rvs_to_values[old]
        )
        if old in model.free_RVs:
            result.free_RVs.append(new)
            result.set_initval(new, initial_values.get(old))
        else:
            result.observed_RVs.append(new)
    return result
