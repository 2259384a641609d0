"""The keywords of ``pm.sample`` and ``nutpie.sample``, as `sample` heeds or refuses them."""

import inspect
from collections.abc import Mapping
from numbers import Real
from typing import Any

import pymc as pm

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, choose, listing

_NUTS_SETTINGS = ("target_accept", "max_treedepth")
_NUTPIE_SETTINGS = (
    "adaptation",
    "initial_step",
    "mass_matrix_eigval_cutoff",
    "mass_matrix_gamma",
    "max_energy_error",
    "mindepth",
)
_PYMC_SETTINGS = (
    "backend",
    "blas_cores",
    "callback",
    "compile_kwargs",
    "init",
    "jitter_max_retries",
    "mp_ctx",
    "n_init",
    "progressbar_theme",
    "step",
)
_MAX_TREE_DEPTH = 30


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in one flat dictionary, each under one name.

    Those inside ``nuts={...}`` and the like are lifted out, and those at ``pm.sample``'s default are dropped.
    """
    defaults = {name: p.default for name, p in inspect.signature(pm.sample).parameters.items()}
    pairs = []
    for name, value in settings.items():
        if value is None or (isinstance(value, bool | int | str) and value == defaults.get(name)):
            continue
        if name not in ("nuts", "nuts_sampler_kwargs", "idata_kwargs"):
            pairs.append((name, value))
        elif isinstance(value, Mapping):
            pairs += value.items()
        else:
            raise InputError(f"{name} is {value!r}. Give a dictionary of settings.")
    found: dict[str, Any] = {}
    for spelling, value in pairs:
        name = "max_treedepth" if spelling == "maxdepth" else spelling
        if found.setdefault(name, value) is not value and found[name] != value:
            raise InputError(f"{name} is given twice, as {found[name]!r} and {value!r}. Give it once.")
    return found


def for_nutpie(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The `flattened` settings as ``nutpie.sample`` spells them."""
    found = _checked(settings, "nutpie", _NUTPIE_SETTINGS)
    if "max_treedepth" in found:
        found["maxdepth"] = found.pop("max_treedepth")
    if "adaptation" in found:
        choose("adaptation", found["adaptation"], ("diag", "draw_diag", "low_rank"))
    if "mindepth" in found:
        found["mindepth"] = whole_number(found["mindepth"], "mindepth", minimum=0, maximum=_MAX_TREE_DEPTH)
    for name in found.keys() - {"adaptation", "maxdepth", "mindepth"}:
        if not isinstance(found[name], Real) or not found[name] > 0:
            raise InputError(f"{name} is {found[name]!r}. Give a positive number.")
    return found


def for_pymc(settings: Mapping[str, Any], model: pm.Model) -> dict[str, Any]:
    """The `flattened` settings as ``pm.sample`` takes them for a model with discrete parameters."""
    found = _checked(settings, "pymc", _PYMC_SETTINGS)
    nuts = {name: found.pop(name) for name in _NUTS_SETTINGS if name in found}
    if nuts and "step" in found:
        raise InputError(f"With step=, give {listing(nuts)} to pm.NUTS itself.")
    if nuts and model.continuous_value_vars:
        found["nuts"] = nuts
    return found


def _checked(settings: Mapping[str, Any], sampler: str, own: tuple[str, ...]) -> dict[str, Any]:
    found = dict(settings)
    if found.get("nuts_sampler") == sampler:
        del found["nuts_sampler"]
    if unknown := [name for name in found if name not in (*_NUTS_SETTINGS, *own)]:
        raise InputError(
            f"sample cannot heed {unknown[0]}={found[unknown[0]]!r} for this model. Its settings are "
            f"{listing([*_NUTS_SETTINGS, *own], 20)}. For any other, call pm.sample(model=model, ...): summary, "
            "diagnose, evidence and loo take its result too."
        )
    if not (isinstance(accept := found.get("target_accept", 0.8), Real) and 0 < float(accept) < 1):
        raise InputError(f"target_accept is {accept!r}. Give a probability between 0 and 1, such as 0.95.")
    if "max_treedepth" in found:
        found["max_treedepth"] = whole_number(
            found["max_treedepth"], "max_treedepth", maximum=_MAX_TREE_DEPTH
        )
    return found
