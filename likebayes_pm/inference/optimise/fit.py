"""The result of maximum likelihood or MAP."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, interval_probability, place, whole_number
from likebayes_pm.core.errors import ModelError, choose, counted, listing
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result, live_field
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.intervals.confidence import (
    as_interval,
    critical_value,
    likelihood_intervals,
    profile_curves,
    select,
    select_entries,
    warn_of,
)
from likebayes_pm.inference.intervals.resampling import bootstrap_interval, resample
from likebayes_pm.inference.model.data_signature import DataSignature, data_signature
from likebayes_pm.inference.model.provenance import (
    Provenance,
    changed_inputs,
    in_model_order,
    point_in_model_order,
)
from likebayes_pm.inference.model.workspace import Snapshot, Workspace, workspace
from likebayes_pm.inference.optimise.boundaries import refine_from
from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import SMALL
from likebayes_pm.inference.optimise.surface import LikelihoodSurface, latent_quantity_error
from likebayes_pm.inference.summaries import fit_table, with_intervals

type Information = Literal["observed", "expected"]
type IntervalMethod = Literal["profile", "score", "wald", "percentile", "bca"]

_MAX_SAVED_ERRORS = 1500  # parameters; with more, `save` does not compute the standard errors
_POOR_LAPLACE = 0.5  # log units, which is 1 of AIC


def _rounded(value: float, digits: int) -> str:
    return np.format_float_positional(value, digits, fractional=False, trim="-")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Displayed, Result):
    """Estimates at the maximum of the likelihood or the posterior density.

    A fit keeps the data that it was made with, so changing the model's data later does not affect it.
    """

    kind: str
    """``"ml"`` or ``"map"``."""
    method: str
    """``"closed form"``, ``"gradient"`` or ``"em"``."""
    estimates: xr.Dataset
    """The free variables and Deterministics. A boundary estimate is exact, and may be infinite."""
    point: dict[str, NDArray]
    """The free variables as plain arrays, with a large finite value for an infinite estimate."""
    log_likelihood: float
    n_parameters: int
    n_units: int
    unit: str
    """What ``n_units`` counts, for BIC: individuals, sites, rows or time steps."""
    converged: bool
    at_boundary: tuple[str, ...]
    """The variables with an entry on the edge of its range, where Wald intervals and chi-square fail."""
    provenance: Provenance
    trace: NDArray = field(default_factory=lambda: np.zeros(0))
    """The log-likelihood after each EM cycle."""
    maxima: NDArray = field(default_factory=lambda: np.zeros(0))
    """The log-likelihood, or for MAP the log posterior, reached from each start, best first."""
    computed: dict[str, Any] = field(default_factory=dict)
    """What has been worked out since the fit. It is saved too, so a loaded fit has it without the model."""
    model: pm.Model | None = live_field()
    snapshot: Snapshot | None = live_field()

    def __post_init__(self) -> None:
        if self.model is not None and self.snapshot is None:
            names = [rv.name for rv in self.model.free_RVs]
            changed = changed_inputs(
                self.model, self.provenance.data_checksum, self.provenance.input_checksums
            )
            if changed or set(names) != set(self.point):
                raise ModelError(
                    f"This fit was made with other data or parameters than the given model: "
                    f"{changed or 'the free parameters'} changed. Pass the model that was fitted."
                )
            object.__setattr__(self, "snapshot", workspace(self.model).snapshot())
            object.__setattr__(self, "point", point_in_model_order(self.model, self.point, self.estimates))
            object.__setattr__(self, "estimates", in_model_order(self.model, self.estimates))
            self.computed.update({key: in_model_order(self.model, v) for key, v in self.computed.items()})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_surface"}

    @property
    def aic(self) -> float:
        """Akaike's criterion; lower is better."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """Schwarz's criterion; lower is better. NaN if a summed Potential hides the number of observations."""
        return float(self.n_parameters * np.log(self.n_units or np.nan) - 2 * self.log_likelihood)

    @property
    def std_errors(self) -> xr.Dataset:
        """From the observed information, on each variable's own scale. NaN at a boundary, infinite if flat.

        For random effects they are errors of prediction, which include the uncertainty of the parameters.
        """
        return self.standard_errors()

    @route
    def standard_errors(self, information: Information = "observed") -> xr.Dataset:
        """Standard errors from the ``"observed"`` or the ``"expected"`` information."""
        if not self.point:
            return xr.zeros_like(self.estimates)

        def compute(surface: LikelihoodSurface) -> xr.Dataset:
            if surface.has_kink:
                self.computed["kink"] = True
            return surface.standard_errors(information)

        return self._once(f"{information} errors", compute)

    @property
    def flat(self) -> tuple[tuple[str, ...], ...]:
        """Groups of entries that the data fix only in combination, such as ``(("rate", "time"),)``."""
        return self._once("flat", LikelihoodSurface.flat_directions) if self.point else ()

    @property
    def integrated(self) -> tuple[str, ...]:
        """The latent variables that the likelihood integrates out. Their ``estimates`` are conditional modes."""
        return self.computed.get("integrated", ())

    def is_parameter(self, name: str) -> bool:
        """Whether a variable depends on the parameters alone, and so has confidence intervals and tests."""
        return name not in self.computed.get("hidden", ())

    @property
    def top_level(self) -> list[str]:
        """The variables that tables show: all but random effects and Deterministics of each observation."""
        by_row = self.computed.get("per observation", ())
        return [name for name in map(str, self.estimates) if self.is_parameter(name) and name not in by_row]

    @property
    def undetermined(self) -> dict[str, NDArray]:
        """A mask of the entries of each variable that the data do not determine, if there are any."""
        has_errors = self.snapshot is not None or "observed errors" in self.computed
        if not (self.computed.get("flat") and has_errors):
            return {}
        named = {entry for group in self.flat for entry in group}
        masks = {}
        for name, errors in self.std_errors.items():
            labels = [list(errors[dim].values) if dim in errors.coords else None for dim in errors.dims]
            mask = np.array(np.isinf(errors.values))
            for index in np.ndindex(errors.shape):
                if place(str(name), index) in named or place(str(name), index, labels) in named:
                    mask[index] = True
            masks[str(name)] = mask
        return masks

    @property
    def reported(self) -> xr.Dataset:
        """``estimates``, with NaN for each entry whose value is only where the optimiser happened to stop."""
        masks = {name: mask for name, mask in self.undetermined.items() if mask.any()}
        return self.estimates.assign(
            {name: self.estimates[name].where(~mask) for name, mask in masks.items()}
        )

    @property
    def data_signature(self) -> DataSignature:
        if "signature" not in self.computed:
            with self.restored() as work:
                self.computed["signature"] = data_signature(work.model)
        return self.computed["signature"]

    @route
    def interval(
        self,
        name: str | Variable,
        method: IntervalMethod = "profile",
        prob: float = 0.95,
        *,
        sel: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> xr.DataArray:
        """A confidence interval for each entry of a quantity; the last axis holds the lower and upper bound.

        Parameters
        ----------
        name
            A free variable or Deterministic, or an expression such as ``model["rate"] * model["time"]``.
        method
            ``"profile"`` and ``"score"`` invert those tests, and stay inside the parameter's range.
            ``"wald"`` is the estimate plus or minus so many standard errors, and takes ``information=``.
            For random effects it is the only method, and gives an interval of prediction.
            ``"percentile"`` and ``"bca"`` run `bootstrap` with any further ``options``.
        sel
            Labels of the entries wanted, such as ``{"allele": "A"}``; by default all.
        """
        if isinstance(name, str) and not self.is_parameter(name) and method != "wald":
            raise latent_quantity_error(name)
        warn_of(self.search_doubts, "This interval")
        self.seek_flat_directions()
        return self.with_doubts(self._interval(name, method, prob, sel, **options))

    def _interval(
        self, name: str | Variable, method: IntervalMethod, prob: float, sel: Any, **options: Any
    ) -> xr.DataArray:
        choose("method", method, ("profile", "score", "wald", "percentile", "bca"))
        prob = interval_probability(prob)
        if isinstance(name, str) and not self.is_parameter(name) and method != "wald":
            return as_interval(
                self.estimates[name], np.full(2 * self.estimates[name].size, np.nan), method, prob
            )
        if method in ("percentile", "bca"):
            replicates = resample(self, **options).replicates
            return select(bootstrap_interval(self, replicates, name, method, prob, {}), sel)
        if method == "wald":
            return self._wald(name, prob, sel, **options)
        if options:
            raise TypeError(f"A {method} interval takes no {listing(options)}.")

        def compute(surface: LikelihoodSurface) -> xr.DataArray:
            quantity = select_entries(surface.quantity(name), sel)
            bounds = likelihood_intervals(surface, quantity, method, prob)
            return as_interval(quantity.estimate, bounds, method, prob)

        return self._once(f"{method} {prob} {name} {sel}" if isinstance(name, str) else None, compute)

    def _wald(
        self, name: str | Variable, prob: float, sel: Any, information: Information = "observed"
    ) -> xr.DataArray:
        if isinstance(name, str):
            estimate = self.estimates[choose("name", name, map(str, self.estimates))]
            errors = self.standard_errors(information)[name].values.ravel()
        else:
            with self.summit() as surface:
                if isinstance(name, Variable) and surface.objective.is_effect(name):
                    surface.curvature_from(information)  # which refuses the expected information
                    estimate, errors = surface.prediction(name)
                else:
                    quantity = surface.quantity(name)
                    estimate, errors = quantity.estimate, surface.errors(quantity.function, information)
        bounds = estimate.values.reshape(-1, 1) + np.outer(errors, [-1, 1]) * critical_value(prob)
        return select(as_interval(estimate, bounds, "wald", prob), sel)

    @route
    def profile(
        self,
        name: str | Variable,
        points: int | ArrayLike = 21,
        *,
        prob: float = 0.995,
        sel: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """The profile curve of each entry: its ``value`` and ``log_likelihood`` along the dimension ``point``.

        ``points`` is the values to try, or how many to spread over the profile interval of level ``prob``.
        """
        grid = (
            whole_number(points, "points", minimum=2)
            if np.ndim(points) == 0
            else as_numbers(points, "points")
        )
        key = f"curve {grid} {prob} {name} {sel}" if isinstance(name, str) and isinstance(grid, int) else None
        interval_probability(prob)
        curves = self._once(
            key, lambda s: profile_curves(s, select_entries(s.quantity(name), sel), grid, prob)
        )
        return self.with_doubts(curves)

    @route
    def summary(
        self,
        var_names: Sequence[str] | None = None,
        prob: float = 0.95,
        method: IntervalMethod = "wald",
        **options: Any,
    ) -> Table:
        """Estimates, standard errors and the intervals of ``method``, with a row for each entry.

        By default it has the `top_level` variables. Name a random effect for its predictions and their errors.
        """
        names = [choose("var_names", name, map(str, self.estimates)) for name in var_names or self.top_level]
        errors = self.standard_errors(options.get("information", "observed"))
        self.seek_flat_directions()
        warn_of(self.search_doubts, "This interval")
        found = [self._interval(name, method, prob, None, **options) for name in names]
        return with_intervals(fit_table(self.reported[names], errors[names]), found, method, prob)

    def seek_flat_directions(self) -> None:
        """Complete ``doubts`` where that is cheap. A family's own fit does not look for flat directions."""
        small = self.method != "closed form" and self.n_parameters <= SMALL
        cheap = small or "observed errors" in self.computed
        if cheap and self.model is not None and not workspace(self.model).discrete:
            _ = self.flat

    def settle(self) -> None:
        if self.model is not None:
            _ = self.data_signature
            if self.n_parameters <= _MAX_SAVED_ERRORS and not workspace(self.model).discrete:
                _ = self.std_errors, self.flat

    @contextmanager
    def restored(self) -> Iterator[Workspace]:
        """The model's workspace, with the data of this fit in place."""
        if self.snapshot is None:
            raise ModelError(
                "This was not computed before the fit was saved. Pass the model: load(path, model)."
            )
        with self.snapshot.restored() as work:
            yield work

    @contextmanager
    def summit(self) -> Iterator[LikelihoodSurface]:
        """The likelihood surface around the maximum, with the data of this fit in place."""
        if not self.point:
            raise ModelError("Every parameter of this model is fixed, so nothing was estimated. Free one.")
        with self.restored() as work:
            if "_surface" not in vars(self):
                objective = Objective(work, self.kind, self.integrated)
                start = objective.reparam.around(objective.layout.vector(self.point))
                vars(self)["_surface"] = LikelihoodSurface(objective, refine_from(objective, start))
            yield vars(self)["_surface"]

    def _once[T](self, key: str | None, compute: Callable[[LikelihoodSurface], T]) -> T:
        """``compute`` of the surface, kept in ``computed`` under ``key`` unless that is None."""
        if key in self.computed:
            return self.computed[key]
        with self.summit() as surface:
            result = compute(surface)
        if key is not None:
            self.computed[key] = result
        return result

    @property
    def search_doubts(self) -> tuple[str, ...]:
        """A sentence for each sign that this is not the highest maximum."""
        if "rounding error" in self.computed:
            return ("a shape parameter grew so large that the likelihood is lost in rounding error",)
        doubts = [] if self.converged else ["the optimiser did not converge"]
        if "agreeing starts" in self.computed:
            agreeing, count = self.computed["agreeing starts"]
            doubts.append(
                f"the starts never agreed (only {agreeing} of {count} ended here), so a higher maximum may exist"
            )
        return tuple(doubts)

    @property
    def doubts(self) -> tuple[str, ...]:
        """A sentence for each reason to distrust this fit. Its intervals, tests and bootstraps repeat them."""
        doubts = list(self.search_doubts)
        for group in self.computed.get("flat", ())[:3]:
            more = f" and {len(group) - 4} more" if len(group) > 4 else ""
            doubts.append(f"the data do not determine {' and '.join(group[:4])}{more}")
        if (error := self.computed.get("Laplace error", 0.0)) > _POOR_LAPLACE:
            doubts.append(f"the Laplace approximation may be off by about {_rounded(error, 2)} log units")
        return tuple(doubts)

    @property
    def problems(self) -> tuple[str, ...]:
        """The ``doubts``, and a sentence for each further reason to read the standard errors with care."""
        problems = list(self.doubts)
        if self.at_boundary:
            problems.append(f"the estimate of {listing(self.at_boundary)} is on a boundary")
        if "kink" in self.computed:
            problems.append(
                "the maximum is at a kink, so standard errors are rough and profile intervals better"
            )
        return tuple(problems)

    def with_doubts[T: (xr.DataArray, xr.Dataset)](self, result: T) -> T:
        """An interval or curve made from this fit, with any ``doubts`` as an attribute."""
        return result.assign_attrs(doubts="; ".join(self.doubts)) if self.doubts else result

    def _display(self) -> tuple[list[str], Table]:
        title = "Maximum likelihood" if self.kind == "ml" else "Maximum a posteriori"
        size = (
            counted(self.n_units, self.unit) if self.n_units else "no BIC: a summed Potential hides the rows"
        )
        lines = [
            f"{title} ({self.method}): log-likelihood {self.log_likelihood:.4f}, AIC {self.aic:.2f}, "
            f"BIC {self.bic:.2f}",
            f"{counted(self.n_parameters, 'parameter')}, {size}",
        ]
        if self.integrated:
            error = self.computed.get("Laplace error", 0.0)
            accuracy = (
                f", by Laplace's method to within about {_rounded(error, 1)} log units"
                if error > 1e-3
                else ""
            )
            lines.append(f"Integrated out: {listing(self.integrated)}{accuracy}")
        lines += [f"Note: {problem}." for problem in self.problems]
        if "open units" in self.computed:
            lines.append(f"Note: {self.computed['open units']}")
        return lines, fit_table(self.reported[self.top_level], self.computed.get("observed errors"))
