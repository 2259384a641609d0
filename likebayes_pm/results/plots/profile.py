"""Profile likelihood curves of a fit."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.options import route
from likebayes_pm.inference.intervals.confidence import critical_value
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.results.plots import panels
from likebayes_pm.results.plots.panels import BLUE, MUTED, ORANGE
from likebayes_pm.results.plots.selection import Entry, Names, entries_of, variables_to_plot

_POINTS = 9
_DEPTH = 4.2  # of the vertical axis, below the maximum


def profile_curves(fit: Fit, var_names: Names = None, most: int = 4) -> list[tuple[Entry, xr.Dataset]]:
    """The curves that `plot_likelihood_profiles` draws. The fit keeps them, also when it is saved."""

    def curves() -> Iterator[tuple[Entry, xr.Dataset]]:
        reported = fit.reported
        arrays = [
            array
            for array in variables_to_plot(reported, var_names)
            if array.dtype.kind == "f" and fit.is_parameter(str(array.name))
        ]
        # A few more than are wanted, since an entry may be fixed by the model's structure.
        for entry in islice((entry for array in arrays for entry in entries_of(array)), 3 * most):
            if np.isfinite(entry.of(reported[entry.name].values)):
                curve = fit.profile(entry.name, _POINTS, sel=entry.sel)
                if np.ptp(curve["value"].values) > 0:
                    yield entry, curve

    return list(islice(curves(), most))


@route
def plot_likelihood_profiles(result: Any, var_names: Names = None, *, most: int = 4) -> Figure:
    """Draw each parameter's profile log-likelihood, below its maximum, with the cut-off of a 95% interval.

    Parameters
    ----------
    result
        A `Fit` or an `Analysis`.
    var_names, most
        As for `plot_prior_posterior`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_likelihood_profiles(lb.fit_ml(lb.binomial(7, 10)))
    """
    fit = getattr(result, "fit", result)
    if not isinstance(fit, Fit):
        raise InputError(f"This {type(result).__name__} has no fit. Give the result of fit_ml or analyse.")
    if not (curves := profile_curves(fit, var_names, whole_number(most, "most"))):
        raise ModelError("No parameter has a finite estimate to profile.")
    keys: dict[str, dict] = {
        f"Profile log-{'likelihood' if fit.kind == 'ml' else 'posterior'}": {"color": BLUE, "lw": 1.6},
        "Cut-off for a 95% interval": {"color": MUTED, "ls": "--", "lw": 1},
        "Estimate": {"color": ORANGE, "marker": "D", "ms": 4, "ls": ""},
    }
    line, cutoff, mark = keys.values()
    figure, grid = panels.grid(len(curves), gutter=0.45)
    for axes, (entry, curve) in zip(grid, curves, strict=True):
        estimate = float(entry.of(fit.estimates[entry.name].values))
        drops = (
            curve.attrs["maximum"] - curve["log_likelihood" if fit.kind == "ml" else "log_posterior"].values
        )
        known = np.isfinite(drops)
        values, first = np.unique([estimate, *curve["value"].values[known]], return_index=True)
        if len(values) > 1:
            # The signed root of the drop is nearly straight, so few points give the curve closely.
            roots = np.sign(values - estimate) * np.sqrt(np.maximum(np.append(0, drops[known])[first], 0))
            fine = np.linspace(values[0], values[-1], 200)
            axes.plot(fine, -(PchipInterpolator(values, roots)(fine) ** 2), **line)
            axes.plot(values, -(roots**2), ".", color=BLUE, ms=4)
        axes.axhline(-(critical_value(0.95) ** 2) / 2, **cutoff)
        axes.plot(estimate, 0, **mark)
        axes.set(ylim=(-_DEPTH, 0.3), yticks=[0, -2, -4])
        panels.set_title(axes, entry.label, 28)
    panels.legend(figure, keys)
    return figure
