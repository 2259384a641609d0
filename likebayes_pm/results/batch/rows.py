"""What an analysis of one data set returned, as rows of a table."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likebayes_pm import inference
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.result import Result
from likebayes_pm.results.storage.values import saved_fields

MAX_ENTRIES = 20
"""A parameter with more entries, such as the branch lengths of a large tree, gets no columns."""


def is_model(value: Any) -> bool:
    return hasattr(value, "basic_RVs")


def as_rows(outcome: Any) -> pd.DataFrame:
    """A table whose index, unless it merely numbers the rows, tells the rows of one data set apart."""
    if isinstance(outcome, pd.DataFrame):
        return outcome
    if isinstance(outcome, xr.DataTree):
        return inference.summary(outcome).rename_axis("parameter")
    if isinstance(outcome, Result) and isinstance(getattr(outcome, "table", None), pd.DataFrame):
        table = outcome.table  # type: ignore[attr-defined]
        return table.rename_axis("model") if isinstance(outcome, inference.Comparison) else table
    if isinstance(outcome, Mapping) and outcome and all(isinstance(v, Result) for v in outcome.values()):
        table = pd.DataFrame(map(_columns, outcome.values()), pd.Index(list(outcome), name="model"))
        return _with_standard_tests(table, outcome)
    return pd.DataFrame([_columns(outcome)])


def _with_standard_tests(table: pd.DataFrame, results: Mapping[str, Any]) -> pd.DataFrame:
    from likebayes_pm.inference.compare.standard_tests import standard_tests, with_tests  # which imports PyMC

    return with_tests(
        table, standard_tests({n: r for n, r in results.items() if isinstance(r, inference.Fit)})
    )


def _columns(outcome: Any) -> dict[Any, Any]:
    if isinstance(outcome, Mapping | pd.Series):
        return {column: v for name, value in outcome.items() for column, v in _entries(name, value).items()}
    if isinstance(outcome, inference.Fit):
        return _fit_columns(outcome)
    if isinstance(outcome, Result) and isinstance(outcome, inference.Analysis):
        return _analysis_columns(outcome)
    if isinstance(outcome, Result):
        return {name: value for name, value in saved_fields(outcome).items() if np.isscalar(value)}
    if hasattr(outcome, "elpd"):
        return {"elpd_loo": outcome.elpd, "elpd_loo_se": outcome.se, "reliable": not outcome.warning}
    if outcome is None:
        raise InputError(
            "The analysis returned None. Return a model, a result, a table or a dict of numbers."
        )
    return _entries("value", outcome)


def _entries(name: Any, value: Any) -> dict[Any, Any]:
    """One column for a plain value, or several: ``rate[low]``, ``rate[high]``."""
    if isinstance(value, Result | Mapping | pd.Series):
        return {f"{name}.{column}": entry for column, entry in _columns(value).items()}
    if isinstance(value, np.ndarray | list | tuple):
        value = xr.DataArray(value)
    if not isinstance(value, xr.DataArray):
        if not pd.api.types.is_scalar(value):
            raise InputError(
                f"The analysis returned a {type(value).__name__} as {name!r}, which fits no table."
            )
        return {name: value}
    labels = itertools.product(*(value[dim].values.tolist() for dim in value.dims))
    names = (f"{name}[{', '.join(map(str, label))}]" if label else name for label in labels)
    return dict(zip(names, value.values.ravel().tolist(), strict=True))


def _fit_columns(fit: Any) -> dict[str, Any]:
    columns = {
        name: getattr(fit, name) for name in ("log_likelihood", "n_parameters", "aic", "bic", "converged")
    }
    columns["at_boundary"] = " ".join(fit.at_boundary)
    for name, estimate in fit.reported.items():
        if estimate.size <= MAX_ENTRIES:
            columns |= _entries(name, estimate)
    return columns


def _analysis_columns(analysis: Any) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if (evidence := analysis.evidence) is not None:
        columns |= {
            "log_evidence": evidence.log,
            "log_evidence_se": evidence.se,
            "reliable": evidence.reliable,
        }
    if analysis.loo is not None:
        columns["elpd_loo"] = analysis.loo.elpd
    return columns | (_fit_columns(analysis.fit) if analysis.fit is not None else {})
