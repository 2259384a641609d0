"""Bambi models as arguments of the routes. Bambi is never imported: whoever has such a model has done that."""

import sys
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

_converted: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def as_pymc(value: Any) -> Any:
    """The PyMC model of a Bambi model, and likewise within a list or mapping of models. Anything else is kept."""
    kind = getattr(sys.modules.get("bambi"), "Model", None)
    if kind is None:
        return value
    if isinstance(value, kind):
        return _pymc_model(value)
    if isinstance(value, Mapping) and any(isinstance(item, kind) for item in value.values()):
        return {name: as_pymc(item) for name, item in value.items()}
    if isinstance(value, list | tuple) and any(isinstance(item, kind) for item in value):
        return list(map(as_pymc, value))
    return value


def _pymc_model(model: Any) -> Any:
    """A copy of the model that Bambi samples, with its intercepts as Bambi reports them.

    Bambi centres the covariates, gives its prior to the intercept of the centred ones, and moves the intercept
    back after sampling. Here that move is part of the model, so that every route reports the usual intercept.
    """
    if not model.built:
        model.build()
    backend = model.backend
    if backend not in _converted:
        _converted[backend] = _with_usual_intercepts(backend)
    return _converted[backend]


def _with_usual_intercepts(backend: Any) -> Any:
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.model.fgraph import clone_model

    components = backend.distributional_components.values()
    centred = [built for built in components if built.design_matrix_without_intercept is not None]
    converted = clone_model(backend.model) if centred else backend.model
    for built in centred:
        component, covariates = built.component, built.design_matrix_without_intercept
        intercept, *slopes = (
            converted[term.alias or term.name]
            for term in (component.intercept_term, *component.common_terms.values())
        )
        coefficients = pt.concatenate([slope.reshape((-1, intercept.size)) for slope in slopes])
        name, dims = intercept.name, converted.named_vars_to_dims.get(intercept.name)
        _rename(converted, intercept, f"{name}_centered")
        shift = (covariates.mean(axis=0) @ coefficients).reshape(intercept.shape)
        pm.Deterministic(name, intercept - shift, model=converted, dims=dims)
    return converted


def _rename(model: Any, rv: Any, name: str) -> None:
    model.named_vars[name] = model.named_vars.pop(rv.name)
    if rv.name in model.named_vars_to_dims:
        model.named_vars_to_dims[name] = model.named_vars_to_dims.pop(rv.name)
    value = model.rvs_to_values[rv]
    value.name = value.name.replace(rv.name, name, 1)
    rv.name = name
