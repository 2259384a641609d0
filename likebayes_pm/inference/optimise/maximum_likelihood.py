"""Maximum likelihood and MAP for any model, from several starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import labelled
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, listing, warn
from likebayes_pm.core.likelihoods import likelihoods, sole_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import EMStep, HiddenStates, Maximum, Point, StartingValues
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.laplace.approximation import no_smooth_mode
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.per_observation import per_observation
from likebayes_pm.inference.model.pointwise import impossible_data_error, total_log_likelihood
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.model.roles import is_imputed, likelihood_parameters, require_split, role
from likebayes_pm.inference.model.units import ambiguous_units_note, sample_size
from likebayes_pm.inference.model.workspace import Workspace, workspace
from likebayes_pm.inference.optimise.boundaries import refine_from
from likebayes_pm.inference.optimise.em import Step
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.latent import find_latent
from likebayes_pm.inference.optimise.multistart import Multistart, search_maxima
from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import MEDIUM, Optimum
from likebayes_pm.inference.optimise.reparameterise_kernels import INTERVAL, REAL, SIMPLEX
from likebayes_pm.inference.optimise.starts import Starts, given_values
from likebayes_pm.inference.optimise.surface import LikelihoodSurface
from likebayes_pm.inference.sampling.label_switching import declared_symmetries, relabel

_LOST_DIGITS = 1e-2  # log units of rounding error


@route
def fit_ml(
    model: pm.Model,
    *,
    method: Literal["auto", "gradient", "em"] = "auto",
    starts: Starts = None,
    random_seed: RandomSeed = 0,
) -> Fit:
    """Maximise the likelihood, with no prior and no Jacobian.

    The priors only mark out each parameter's range. An estimate on the edge of that range is exact and is
    named in ``at_boundary``. A start from which the likelihood grows without limit, as when a mixture
    component's variance collapses onto one point, is discarded.

    Latent variables are integrated out by Laplace's method and named in ``integrated``: imputed values, and the
    middle levels of a hierarchy, centred or not. `declare` says otherwise.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    method
        ``"auto"`` takes a closed form where the family has one. ``"gradient"`` is L-BFGS with a Newton
        finish. ``"em"`` iterates the family's EM step, accelerated, and keeps its ``trace``.
    starts
        How many starts to make, or the starting values themselves, by name. By default a family picks its
        own; any other model gets 8, and up to 640 while they disagree about the highest maximum.
    random_seed
        For the starts. The default makes the fit repeatable.

    Returns
    -------
    Fit
        It has the ``estimates``, the ``log_likelihood``, ``aic`` and ``bic``, and gives standard errors and
        confidence intervals.

    Examples
    --------
    The frequency of an allele among 100 people, with a 95% profile-likelihood interval:

    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.hardy_weinberg([81, 18, 1]))
    >>> print(fit.point["allele_freq"].round(3))
    [0.9 0.1]
    >>> print(fit.interval("allele_freq").values[0].round(2))
    [0.85 0.94]
    """
    work, seed = workspace(model), resolve_seed(random_seed)
    if not isinstance(starts, Mapping | Sequence | None):
        starts = whole_number(starts, "starts")
    if (own_route := closed_forms.own_route(model, "fit_ml")) is not None:
        return own_route(random_seed=seed, method=method, starts=starts)
    require_split(model)
    if method == "auto" and (estimates := closed_forms.closed_form_ml(model)) is not None:
        return _from_closed_form(work, estimates, seed)
    family = _em_family(model, method)
    step = None if family is None else family.em_step()
    if method == "em" and step is None:
        raise ModelError(
            "This model offers no EM step. Only a family's own model does, with one observed variable, no "
            'Potential and no hierarchy. Use method="gradient".'
        )
    if family is not None and step is not None:
        found = _family_fit(family, starts, seed)
        if isinstance(found, Maximum):
            return _from_maximum(work, found, seed)
        starts = found or starts
    return _optimise(work, "ml", step, starts, seed, find_latent(work))


@route
def fit_map(model: pm.Model, *, starts: Starts = None, random_seed: RandomSeed = 0) -> Fit:
    """Find the mode of the posterior (MAP), for the parameters on their own scale, with no Jacobian.

    The node ages of a time tree are an exception: their mode is that of the logits of their ratios. Only
    declared latent variables are integrated out.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    starts, random_seed
        As for `fit_ml`.

    Returns
    -------
    Fit
        Its standard errors come from the curvature of the log posterior.

    Examples
    --------
    A prior that expects one half pulls the estimate from 7/10 to 11/18:

    >>> import pymc as pm
    >>> import likebayes_pm as lb
    >>> model = lb.binomial(7, 10, prob=pm.Beta.dist(5, 5))
    >>> print(lb.fit_map(model).point["prob"].round(3))
    0.611
    """
    return _optimise(workspace(model), "map", None, starts, resolve_seed(random_seed))


def relabelled_fit(fit: Fit, point: Point) -> Fit:
    """An ML fit moved to ``point``, the same maximum in another labelling. The record of its search is kept."""
    work = workspace(fit.model)
    moved = _optimise(work, "ml", None, point, 0, fit.integrated, keep_labelling=True)
    if "agreeing starts" in fit.computed:
        moved.computed["agreeing starts"] = fit.computed["agreeing starts"]
    return replace(
        moved,
        method=fit.method,
        n_parameters=fit.n_parameters,
        trace=fit.trace,
        maxima=fit.maxima,
        provenance=fit.provenance,
    )


def _em_family(model: pm.Model, method: str) -> EMStep | None:
    """The likelihood whose EM the fit should use, if any."""
    family = sole_likelihood(model, EMStep) if closed_forms.has_plain_likelihood(model) else None
    wanted = family is not None and (method == "em" or (method == "auto" and family.prefers_em))
    return family if wanted else None


def _family_fit(family: EMStep, starts: Starts, seed: int) -> Maximum | list[Point] | None:
    """What `EMStep.fit_by_em` gives, where it can take these starts and its fit covers every parameter."""
    if isinstance(starts, Sequence):
        return None
    free = {rv.name for rv in family.model.free_RVs}
    own_starts = given_values(family.model, starts, "starts") if isinstance(starts, Mapping) else starts
    if isinstance(own_starts, dict) and set(own_starts) != free:
        return None
    found = family.fit_by_em(np.random.default_rng(seed), own_starts)
    return None if isinstance(found, Maximum) and set(found.point) != free else found


def _from_maximum(work: Workspace, found: Maximum, seed: int) -> Fit:
    draws = {rv.name: found.point[rv.name][None] for rv in work.model.free_RVs}
    fields = {name: value for name, value in vars(found).items() if name != "point"}
    return _assemble(work, seed, draws, kind="ml", method="em", **fields)


def _from_closed_form(work: Workspace, draws: Point, seed: int) -> Fit:
    layout = work.space().layout()
    parts = layout.split(layout.unconstrain(draws)) if draws else []
    boundary = [name for name, part in zip(layout.names, parts, strict=True) if not np.isfinite(part).all()]
    [log_likelihood] = total_log_likelihood(work.model, draws)
    if not np.isfinite(log_likelihood):
        # Data that are possible elsewhere can be impossible at their own estimate only as a degenerate limit.
        if draws and np.isfinite(total_log_likelihood(work.model, layout.constrain(layout.centre[None]))[0]):
            raise _no_maximum("ml", boundary or layout.names)
        raise impossible_data_error(work.model, {name: values[0] for name, values in draws.items()})
    return _assemble(
        work,
        seed,
        draws,
        kind="ml",
        method="closed form",
        log_likelihood=float(log_likelihood),
        n_parameters=layout.size,
        converged=True,
        at_boundary=tuple(boundary),
    )


def _assemble(work: Workspace, seed: int, point: Point, estimates: Point | None = None, **fields: Any) -> Fit:
    """The `Fit` with these ``fields``. ``point`` and ``estimates`` each hold one draw."""
    model, estimates = work.model, estimates or work.with_deterministics(point)
    n_units, unit = sample_size(model)
    fields["n_parameters"] += sum(found.counted_parameters() for found in likelihoods(model))
    if note := ambiguous_units_note(model):
        fields.setdefault("computed", {})["open units"] = note
    if by_row := per_observation(model, {name: v.shape[1:] for name, v in estimates.items()}):
        fields.setdefault("computed", {})["per observation"] = by_row
    return Fit(
        estimates=labelled(model, {name: v[0] for name, v in estimates.items()}),
        point={name: np.asarray(values[0]) for name, values in point.items()},
        n_units=n_units,
        unit=unit,
        provenance=provenance(model, seed),
        model=model,
        snapshot=work.snapshot(),
        **fields,
    )


def _optimise(
    work: Workspace,
    kind: str,
    step: Step | None,
    starts: Starts,
    seed: int,
    latent: Sequence[str] = (),
    keep_labelling: bool = False,
) -> Fit:
    """The general route: optimise the compiled density from several starts."""
    model, rng = work.model, np.random.default_rng(seed)
    if not model.free_RVs:
        return replace(_from_closed_form(work, {}, seed), kind=kind)
    objective = Objective(work, kind, latent)
    with np.errstate(all="ignore"):
        search = search_maxima(objective, step, starts, rng)
        disagreement, best = search.disagreement(), search.best()
    if best is None:
        raise _failure(search)
    optimum, trace = best.refined, best.trace
    ordered = optimum if keep_labelling else _undo_label_switching(objective, optimum)
    surface = LikelihoodSurface(objective, _within_range(objective, ordered))
    if trace and optimum.value > trace[-1]:
        trace = [*trace, optimum.value]
    method = "gradient" if step is None else "em"
    fit = _from_surface(
        surface, seed, search.random, method=method, trace=np.array(trace), maxima=search.maxima()
    )
    if disagreement is not None:
        fit.computed["agreeing starts"] = disagreement
    advice = "Give it a prior with an upper bound" if "rounding error" in fit.computed else "Try more starts"
    for doubt in fit.search_doubts:
        warn(f"{doubt.capitalize()}. {advice}.", ReliabilityWarning)
    return fit


def _no_maximum(kind: str, names: Sequence[str]) -> ModelError:
    return ModelError(
        f"The {'likelihood' if kind == 'ml' else 'posterior density'} has no maximum: it grows without limit as "
        f"{listing(names)} runs to the edge of its range, because the model can fit some of the data exactly. "
        "Look for constant or collinear columns, or a component on a lone value. Drop those, use fewer "
        "components, share or bound that parameter, or draw from the posterior with sample."
    )


def _failure(search: Multistart) -> ModelError:
    """Why no start led to a maximum."""
    objective, first = search.objective, search.runs[0].x
    for family in likelihoods(objective.model, StartingValues):
        if objective.kind == "ml" and (cause := family.why_no_maximum()):
            return ModelError(cause)
    if runaway := search.runaway():
        return _no_maximum(objective.kind, runaway)
    objective.target.raise_errors(first)
    if objective.latent and np.isfinite(objective.target.evaluate(first[None], objective.weights)[0][0]):
        return no_smooth_mode(list(objective.latent))
    return impossible_data_error(objective.model, objective.layout.point(first))


def _within_range(objective: Objective, optimum: Optimum) -> Optimum:
    """The same optimum, with each circular parameter inside the range that its prior gives it."""
    if not objective.circles:
        return optimum
    turned = optimum.reparam.around(objective.wrap_angles(optimum.x), optimum.reparam.scales)[1]
    return replace(optimum, u=np.where(optimum.reparam.kinds == REAL, turned, optimum.u))


def _undo_label_switching(objective: Objective, optimum: Optimum) -> Optimum:
    """The same optimum, with exchangeable components in an order that does not depend on the start."""
    if not (symmetries := declared_symmetries(objective.model, objective.target)):
        return optimum
    draws = objective.layout.constrain(optimum.x[None])
    moved = relabel(symmetries, draws)[0]
    if all(np.array_equal(moved[name], draws[name]) for name in draws):
        return optimum
    x = objective.layout.vector({name: values[0] for name, values in moved.items()})
    start = optimum.reparam.around(x)
    with np.errstate(all="ignore"):
        return refine_from(objective, start)


def _from_surface(surface: LikelihoodSurface, seed: int, random_starts: bool, **fields: Any) -> Fit:
    """The `Fit` at an optimiser's maximum, with its boundaries and its count of parameters."""
    objective, optimum = surface.objective, surface.optimum
    layout, reparam, model = objective.layout, optimum.reparam, surface.model
    x = objective.with_latent_modes(optimum.x)
    exact_x = np.where(optimum.on_bounds == optimum.x, x, optimum.on_bounds)
    point = layout.constrain(exact_x[None])
    log_likelihood = objective.log_likelihood(exact_x)
    drops = optimum.held.any() and log_likelihood < objective.log_likelihood(x) - _LOST_DIGITS
    if drops or not np.isfinite(log_likelihood):  # the limit exists, but the density on the bound is not it
        log_likelihood, point = objective.log_likelihood(x), layout.constrain(x[None])
    if any(role(model, term) is None for term in model.potentials):
        log_likelihood = np.nan  # the mode needs no split into prior and likelihood, but this does

    computed, signs, n_ridges = _latent_record(objective, x), np.zeros(len(x)), 0
    if optimum.regular:
        computed["flat"] = ()
    else:
        if (error := objective.rounding_error(x)) > _LOST_DIGITS:
            computed["rounding error"] = error
        suspect = random_starts or (fields["method"] == "gradient" and _may_have_empty_class(model, optimum))
        if optimum.affords_hessian or (suspect and len(optimum.u) <= MEDIUM):
            computed["flat"], signs = surface.flat_directions(), surface.separation.signs
            # At a boundary, such as an empty class, flatness is an accident of this data and not of the model.
            n_ridges = 0 if optimum.held.any() else surface.separation.ridges.shape[1]
    absent = []
    if objective.kind == "ml":
        used = [rv.name for rv in likelihood_parameters(model, objective.latent)]
        absent = [name for name in layout.names if name not in used]
    free = ~reparam.redundant(optimum.u)
    in_use = free & ~np.isin(layout.names, absent)[reparam.owners]
    on_boundary = {*reparam.owners[optimum.held]}
    on_boundary |= {i for i, part in enumerate(layout.slices) if signs[part].any()}
    fit = _assemble(
        objective.work,
        seed,
        point,
        _estimates(surface, exact_x, signs, absent),
        kind=objective.kind,
        log_likelihood=log_likelihood,
        n_parameters=int(min(free.sum() - n_ridges, in_use.sum())),
        # An optimiser never arrives at an infinite estimate.
        converged=optimum.converged or bool(signs.any() and surface.remaining_gain < 1e3 * optimum.rounding),
        at_boundary=tuple(layout.names[owner] for owner in sorted(on_boundary)),
        computed=computed,
        **fields,
    )
    vars(fit)["_surface"] = surface
    return fit


def _may_have_empty_class(model: pm.Model, optimum: Optimum) -> bool:
    """Whether a mixture has a probability of 0 or 1. The parameters of a class without weight mean nothing."""
    is_mixture = any((family.hidden_states() or 1) > 1 for family in likelihoods(model, HiddenStates))
    return is_mixture and bool(np.isin(optimum.reparam.kinds[optimum.held], (INTERVAL, SIMPLEX)).any())


def _latent_record(objective: Objective, x: NDArray) -> dict[str, Any]:
    """What a fit keeps about the variables that are not parameters."""
    if not objective.hidden:
        return {}
    model, hidden = objective.model, objective.hidden
    record: dict[str, Any] = {
        "integrated": tuple(n for n in hidden if n in objective.latent or is_imputed(model, model[n])),
        "hidden": tuple(v.name for v in (*model.free_RVs, *model.deterministics) if objective.is_hidden(v)),
    }
    if objective.laplace is not None and (mode := objective.mode(x)) is not None:
        with np.errstate(all="ignore"):
            record["Laplace error"] = objective.laplace.error(mode)
    return record


def _estimates(surface: LikelihoodSurface, x: NDArray, signs: NDArray, absent: Sequence[str]) -> Point:
    """The variables at ``x``, or at their limits where a coordinate is held at infinity or has one of ``signs``.

    Variables that are ``absent`` from the likelihood have no estimate.
    """
    layout, optimum, work = surface.objective.layout, surface.optimum, surface.objective.work

    def values(point: NDArray) -> Point:
        free = layout.constrain(point[None])
        return work.with_deterministics(free | {name: np.full_like(free[name], np.nan) for name in absent})

    finite = values(x)
    if not (optimum.infinite.any() or signs.any() or optimum.vanishing.any()):
        return finite
    x = x.copy()
    x[optimum.reparam.positions[optimum.vanishing & optimum.held]] = -np.inf
    with np.errstate(all="ignore"):
        held = optimum.reparam.unconstrained(np.where(optimum.infinite, np.inf * optimum.u, optimum.u))
        limits = values(np.where(np.isinf(held), held, np.where(signs == 0, x, np.inf * signs)))
    # Infinities that cancel leave a finite quantity, such as the odds in the other group.
    return {name: np.where(np.isnan(limits[name]), value, limits[name]) for name, value in finite.items()}
