"""Which of a model's many parameters get a panel, and their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError, choose
from likebayes_pm.inference.compare.analysis import Analysis, is_unchanged
from likebayes_pm.inference.model.circular import unwrapped
from likebayes_pm.inference.sampling.diagnostics import (
    require_fixed_meaning,
    require_posterior,
    summarisable,
    varying_columns,
)

type Names = Sequence[str] | str | None

MAX_ENTRIES = 16
"""A variable with more entries than this is shown as a whole, not entry by entry."""


@dataclass(frozen=True)
class Entry:
    """One number of a variable."""

    name: str
    sel: dict[str, Any]
    index: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.sel.values()))}]" if self.sel else self.name

    def of(self, values: NDArray) -> NDArray:
        """This entry in an array whose last axes are the variable's."""
        place: tuple[Any, ...] = (..., *self.index)
        return values[place]


def entries_of(array: xr.DataArray) -> Iterator[Entry]:
    """The entries of a variable, or of its draws."""
    dims = [str(dim) for dim in array.dims if dim not in ("chain", "draw")]
    labels = [array[dim].values.tolist() for dim in dims]
    for index in np.ndindex(*map(len, labels)):
        sel = {dim: axis[i] for dim, axis, i in zip(dims, labels, index, strict=True)}
        yield Entry(str(array.name), sel, index)


def numeric_variables(dataset: xr.Dataset, var_names: Names = None) -> list[xr.DataArray]:
    """The named variables in that order; by default all that a summary has, the smallest first."""
    if var_names is None:
        return sorted((dataset[name] for name in summarisable(dataset)), key=lambda array: array.size)
    arrays = {
        str(name): array for name, array in dataset.items() if array.dtype.kind in "fiub" and array.size
    }
    names = [var_names] if isinstance(var_names, str) else var_names
    return [require_fixed_meaning(arrays[choose("var_names", name, arrays)]) for name in names]


def variables_to_plot(dataset: xr.Dataset, var_names: Names) -> list[xr.DataArray]:
    """The named variables; by default those with few entries, if there are any."""
    arrays = numeric_variables(dataset, var_names)
    draws = dataset.sizes.get("chain", 1) * dataset.sizes.get("draw", 1)
    small = [array for array in arrays if array.size <= MAX_ENTRIES * draws]
    if draws > 1:  # a constant has nothing to show
        small = [array for array in small if np.ptp(array.values.astype(float), axis=(0, 1)).any()]
    return small if small and var_names is None else arrays


def posterior_of(result: Any) -> xr.Dataset:
    """The draws of an analysis or a posterior, with chain and draw as the first axes and angles `unwrapped`."""
    return unwrapped(require_posterior(result)).transpose("chain", "draw", ...)


def varying_entries(arrays: Sequence[xr.DataArray], count: int) -> list[tuple[Entry, NDArray]]:
    """The first ``count`` entries whose draws are finite and vary, each with its (chain, draw) array."""
    pairs = ((e, e.of(array.values)) for array in arrays for e in entries_of(array))
    found = list(islice(((entry, draws) for entry, draws in pairs if len(varying_columns(draws))), count))
    if not found:
        raise ModelError("No parameter varies in this posterior, so there is nothing to plot.")
    return found


def ml_estimates(result: Any) -> xr.Dataset:
    """Those of an analysis; a posterior has none."""
    return result.ml_estimates if isinstance(result, Analysis) else xr.Dataset()


def ml_estimate(result: Any, entry: Entry) -> float:
    """NaN if the result has no fit, or the fit lacks this entry or leaves it undetermined."""
    try:
        return float(ml_estimates(result)[entry.name].sel(entry.sel))
    except (KeyError, TypeError):
        return np.nan


def live_model(analysis: Analysis) -> pm.Model | None:
    """The analysis's model, provided that it still has the data and the priors that were analysed."""
    if getattr(analysis, "model", None) is None:
        return None
    return analysis.model if is_unchanged(analysis.model, analysis.provenance) else None
