"""Deterministics with an entry for each observation, such as a regression's mean, which would swamp a summary."""

from collections.abc import Mapping

import pymc as pm
import xarray as xr

from likebayes_pm.core.likelihoods import likelihoods

_FEW_OBSERVATIONS = 10  # so few are listed, as in a meta-analysis, where they are what the reader wants
_MARK = "per_observation"
_BAMBI_ROWS = "__obs__"


def per_observation(model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, ...]:
    """The names of such Deterministics, given the ``shapes`` of the model's variables.

    Their first axis is the data's: by name where both have one, and otherwise by length. The cells of a table of
    counts, such as genotypes, are not observations.
    """
    long = [v.name for v in model.deterministics if shapes.get(v.name, ())[:1] > (_FEW_OBSERVATIONS,)]
    if not long:
        return ()
    listed = [found for found in likelihoods(model) if found.value.ndim and found.multiplicities() is None]

    def first_dim(name: str) -> str | None:
        return next(iter(model.named_vars_to_dims.get(name) or ()), None)

    def has_rows_of(name: str, observed: str, length: int) -> bool:
        dims = first_dim(name), first_dim(observed)
        return shapes[name][0] == length and (None in dims or dims[0] == dims[1])

    return tuple(
        name for name in long if any(has_rows_of(name, found.rv.name, len(found.value)) for found in listed)
    )


def mark_per_observation(model: pm.Model, posterior: xr.Dataset) -> None:
    """Record them in the draws, which are summarised without the model."""
    for name in per_observation(model, {str(name): array.shape[2:] for name, array in posterior.items()}):
        posterior[name].attrs[_MARK] = 1


def is_per_observation(array: xr.DataArray) -> bool:
    """Whether draws are marked so, or come from Bambi with an entry for each row."""
    return bool(array.attrs.get(_MARK)) or array.sizes.get(_BAMBI_ROWS, 0) > _FEW_OBSERVATIONS
