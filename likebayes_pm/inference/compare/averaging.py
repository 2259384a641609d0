"""Estimates and predictions averaged over models by their posterior probabilities."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled, require_room
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import current_values
from likebayes_pm.inference.compare import prediction
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.inference.sampling.diagnostics import require_fixed_meaning

_OVERHEAD = 20  # the memory for each draw's place and its model's name, in numbers


def _draws_by_model(probabilities: pd.Series, draws: int, rng: np.random.Generator) -> dict[str, int]:
    """How many draws each model gives, by systematic sampling, so that each is within one of its due."""
    due = np.append(0, probabilities.cumsum()) * whole_number(draws, "draws")
    cuts = np.floor(due + rng.uniform(0.01, 0.99))
    return {str(name): int(n) for name, n in zip(probabilities.index, np.diff(cuts), strict=True) if n}


def _pooled(parts: Mapping[str, xr.Dataset], group: str, rng: np.random.Generator) -> xr.DataTree:
    """Shuffle the models' draws into one chain. The coordinate ``model`` says where each came from."""
    labelled_parts = [
        part.assign_coords(model=("draw", [name] * part.sizes["draw"])) for name, part in parts.items()
    ]
    try:
        pooled = xr.concat(
            labelled_parts,
            "draw",
            join="exact",
            data_vars="all",
            coords="different",
            compat="equals",
            combine_attrs="drop_conflicts",
        )
    except ValueError:
        raise ModelError(
            f"{listing(parts)} give {listing(next(iter(parts.values())))} different dimensions or labels, so "
            "there is nothing to average. Name variables that mean the same in every model."
        ) from None
    count = pooled.sizes["draw"]
    pooled = pooled.isel(draw=rng.permutation(count)).assign_coords(draw=np.arange(count))
    return xr.DataTree.from_dict({group: pooled.expand_dims(chain=[0])})


def _variables(analysis: Analysis) -> dict[str, xr.DataArray]:
    """A model's sampled variables along ``draw``, and any fixed ones that its model is at hand to give."""
    found: dict[Any, xr.DataArray] = {}
    if (model := analysis.model) is not None:
        fixed = [variable for variable in model.data_vars if variable.name in analysis.provenance.fixed]
        found |= labelled(
            model, {v.name: value for v, value in zip(fixed, current_values(fixed), strict=True)}
        ).items()
    if analysis.posterior is not None:
        stacked = (
            analysis.posterior["posterior"].to_dataset().stack(sample=("chain", "draw"), create_index=False)
        )
        found |= stacked.drop_vars(["chain", "draw"], errors="ignore").rename(sample="draw").items()
    return found


def average(
    analyses: Mapping[str, Analysis],
    probabilities: pd.Series,
    names: Sequence[str],
    draws: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """The posterior of the variables ``names`` under the mixture of the models; see `Comparison.average`."""
    available = {model: _variables(analyses[model]) for model in probabilities.index}
    counts = _draws_by_model(probabilities, draws, rng)
    names = names or _shared_names(list(available.values()))
    for name in names:
        for found in available.values():
            if name in found:
                require_fixed_meaning(found[name])
        if lacking := [model for model in counts if name not in available[model]]:
            raise InputError(
                f"{listing(lacking)} has no variable {name!r}, so it cannot be averaged. Fix it there, or add it "
                "as a pm.Deterministic, or compare only the models that have it."
            )
    if not names:
        raise InputError(
            "The models share no variable. Add the quantity of interest to each as a pm.Deterministic."
        )
    parts = {}
    for model, count in counts.items():
        dataset = xr.Dataset({name: available[model][name] for name in names})
        require_room(draws, sum(prod(_sizes(array).values()) for array in dataset.values()) + _OVERHEAD)
        total = dataset.sizes.get("draw", 1)
        chosen = rng.choice(total, count, replace=count > total)
        parts[model] = dataset.map(
            lambda a, c=chosen: a.isel(draw=c) if "draw" in a.dims else a.expand_dims(draw=len(c)),
            keep_attrs=True,
        ).transpose("draw", ...)
    return _pooled(parts, "posterior", rng)


def _shared_names(models: list[dict[str, xr.DataArray]]) -> list[str]:
    """The variables that all ``models`` have, with one shape and a fixed meaning, and that some model samples."""
    names = []
    for name, first in models[0].items():
        arrays = [variables[name] for variables in models if name in variables]
        alike = all(_sizes(array) == _sizes(first) and not array.attrs.get("positional") for array in arrays)
        if len(arrays) == len(models) and alike and any("draw" in array.dims for array in arrays):
            names.append(name)
    return names


def _sizes(array: xr.DataArray) -> dict:
    return {dim: size for dim, size in array.sizes.items() if dim != "draw"}


def predict(
    analyses: Mapping[str, Analysis],
    probabilities: pd.Series,
    data: Any,
    draws: int,
    rng: np.random.Generator,
    more: dict,
) -> xr.DataTree:
    """Posterior predictive draws under the mixture of the models; see `Comparison.predict`."""
    parts: dict[str, xr.Dataset] = {}
    for name, count in _draws_by_model(probabilities, draws, rng).items():
        analysis = analyses[name]
        if analysis.model is None:
            raise ModelError("Predictions need the models. Pass them by name: load(path, models).")
        tree = prediction.predict(
            analysis.model, analysis.posterior, data, draws=count, random_seed=rng, **more
        )
        part = tree["posterior_predictive"].to_dataset().isel(chain=0, drop=True).drop_vars("draw")
        # Rivals may name the same data differently; the first model's names and labels serve for all.
        first = next(iter(parts.values()), part)
        if len(part) == len(first) == 1:
            [template], [simulated] = first.values(), part.values()
            if template.shape[1:] == simulated.shape[1:]:
                part = xr.Dataset({template.name: (template.dims, simulated.values)}, template.coords)
        parts[name] = part
    return _pooled(parts, "posterior_predictive", rng)
