"""Every route on one model, in one call.

`analyse` is three steps, which `compare` also takes one at a time so as to save each: `with_fit`,
`with_posterior` and `with_evidence`.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import LikebayesError, ModelError, ReliabilityWarning, listing, warn
from likebayes_pm.core.options import route
from likebayes_pm.core.result import Result, live_field
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.compare.loo import psis_loo
from likebayes_pm.inference.compare.predictive_check import check_problems, routine_check
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.evidence.given_draws import vouching_for
from likebayes_pm.inference.evidence.marginal_likelihood import (
    Evidence,
    evidence,
    method_named,
)
from likebayes_pm.inference.model.circular import angle_names, circular_mean, nearest_turn
from likebayes_pm.inference.model.data_signature import DataSignature, data_signature
from likebayes_pm.inference.model.prior_mass import require_proper
from likebayes_pm.inference.model.provenance import Provenance, provenance
from likebayes_pm.inference.model.roles import require_split
from likebayes_pm.inference.model.units import ambiguous_units_note
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml, relabelled_fit
from likebayes_pm.inference.sampling.diagnostics import Diagnostics, diagnose
from likebayes_pm.inference.sampling.label_switching import find_symmetries, labelled_like
from likebayes_pm.inference.sampling.options import flattened
from likebayes_pm.inference.sampling.sample import sample
from likebayes_pm.inference.sampling.starts import sampler_settings
from likebayes_pm.inference.summaries import brief_summary, entries

type OnStage = Callable[[str], None] | None

SAMPLING = "sampling the posterior"  # the words of that stage
SKIP = "skip"  # in place of a method of the evidence
_CAUTIOUS_ACCEPTANCE = 0.95


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Analysis(Displayed, Result):
    """One model's ML fit, posterior, evidence and LOO. A part that does not apply is None; ``notes`` says why."""

    fit: Fit | None
    posterior: xr.DataTree | None
    """None if every parameter is fixed, or before sampling."""
    evidence: Evidence | None
    """None while the analysis is unfinished."""
    loo: Any
    diagnostics: Diagnostics | None
    data_signature: DataSignature
    provenance: Provenance
    notes: tuple[str, ...] = ()
    check: pd.DataFrame | None = None
    """The table of a `predictive_check`, where the data can be simulated."""
    model: pm.Model | None = live_field()

    @property
    def skipped_evidence(self) -> bool:
        """Whether the analysis was told to leave out the evidence, which is then NaN."""
        return self.evidence is not None and self.evidence.method == SKIP

    @property
    def problems(self) -> tuple[str, ...]:
        """A phrase for each diagnostic that failed."""
        problems = list(self.diagnostics.problems if self.diagnostics else ())
        if self.evidence is not None and not (self.evidence.reliable or self.skipped_evidence):
            problems.append(
                f"the evidence is {'an approximation' if self.evidence.approximate else 'not reliable'}"
            )
        if self.fit is not None:
            problems += [f"in the ML fit, {doubt}" for doubt in self.fit.doubts]
        if self.loo is not None and self.loo.warning:
            count = int((self.loo.pareto_k > self.loo.good_k).sum())
            problems.append(f"LOO is unreliable for {count} of its terms")
        return (*problems, *check_problems(self.check))

    @property
    def ml_estimates(self) -> xr.Dataset:
        """The ML estimates to show beside the posterior.

        An undetermined one is NaN, and an angle lies within π of its posterior mean.
        """
        estimates = xr.Dataset() if self.fit is None else self.fit.reported.copy()
        if self.posterior is not None:
            for name in set(angle_names(self.posterior)).intersection(estimates):
                centre = circular_mean(self.posterior["posterior"].dataset[name])
                estimates[name] = xr.apply_ufunc(nearest_turn, estimates[name], centre)
        return estimates

    @property
    def latent_note(self) -> str:
        """A sentence on the variables that the ML fit integrated out, if there are any."""
        if self.fit is None or not self.fit.integrated:
            return ""
        return f"The ML fit integrates out {listing(self.fit.integrated)}, and shows their conditional modes."

    @route
    def summary(self, var_names: Sequence[str] | None = None, prob: float = 0.95, **options: Any) -> Table:
        """The ML estimate beside the posterior mean, credible interval, ESS and R-hat."""
        if self.posterior is None:
            return Table()
        table = brief_summary(self.posterior, var_names, prob, options)
        if self.fit is not None:
            estimates = entries(self.ml_estimates)
            table.insert(0, "ml", estimates[~estimates.index.duplicated()].reindex(table.index))
        return table

    def _display(self) -> tuple[list[str], Table]:
        lines = [
            self.evidence._display()[0][0] if self.evidence and not self.skipped_evidence else "No evidence"
        ]
        if self.fit is not None:
            lines.append(f"Maximum log-likelihood {self.fit.log_likelihood:.4f}")
        if self.latent_note:
            lines.append(self.latent_note)
        return [*lines, *self.notes, *(f"Warning: {problem}." for problem in self.problems)], self.summary()


def is_unchanged(model: pm.Model, then: Provenance) -> bool:
    """Whether a model still has the data and the priors that were recorded."""
    now = provenance(model, None)
    same = all(getattr(then, part) == getattr(now, part) for part in ("data_checksum", "priors", "fixed"))
    return same and then.input_checksums.items() <= now.input_checksums.items()


def check_comparable(model: pm.Model, evidence_method: str) -> DataSignature:
    """Make, before any long work, the checks that would stop an analysis."""
    workspace(model)
    require_split(model)
    if evidence_method != SKIP and method_named("evidence_method", evidence_method) != "bic":
        require_proper(model)
    return data_signature(model)


@route
def analyse(
    model: pm.Model,
    *,
    random_seed: RandomSeed = None,
    evidence_method: str = "auto",
    tolerance: float | None = None,
    cores: int | None = None,
    on_stage: Callable[[str], None] | None = None,
    **sampling: Any,
) -> Analysis:
    """Fit by maximum likelihood, sample the posterior, and compute the evidence, LOO and a predictive check.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    random_seed
        A whole number or a Generator, to repeat the result.
    evidence_method, tolerance
        The ``method`` and ``tolerance`` of `evidence`. The method ``"skip"`` leaves the evidence out.
    cores
        How many cores to use; by default all. The result does not depend on them.
    on_stage
        Called with a few words as each stage begins, for a progress display.
    **sampling
        For `sample`: ``draws``, ``tune``, ``chains``, ``progressbar`` and so on.

    Returns
    -------
    Analysis
        Failed diagnostics raise no warning here; they are in its ``problems``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> analysis = lb.analyse(lb.binomial(7, 10), random_seed=1)
    >>> print(analysis.fit.point["prob"].round(2), round(analysis.evidence.log, 3))
    0.7 -2.398
    """
    started = with_fit(model, random_seed, evidence_method, on_stage)
    sampled = with_posterior(started, on_stage, cores=cores, **sampling)
    return with_evidence(sampled, on_stage, evidence_method=evidence_method, tolerance=tolerance, cores=cores)


@contextmanager
def _stage(words: str, on_stage: OnStage) -> Iterator[None]:
    """Announce a stage, and hold back its warnings: they are among the analysis's ``problems``."""
    if on_stage is not None:
        on_stage(words)
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        yield


def _optional[T](lacking: str, route: Callable[[], T]) -> tuple[T | None, tuple[str, ...]]:
    """The result of a route that a model may refuse, or else a note that says why."""
    try:
        return route(), ()
    except ModelError as error:
        return None, (f"{lacking}: {error}",)


def with_fit(model: pm.Model, random_seed: RandomSeed, evidence_method: str, on_stage: OnStage) -> Analysis:
    """The first step of `analyse`: the checks and the ML fit."""
    signature, seed = check_comparable(model, evidence_method), resolve_seed(random_seed)
    with _stage("maximising the likelihood", on_stage):
        fit, notes = _optional(
            "No maximum-likelihood fit, and so no AIC or BIC", lambda: fit_ml(model, random_seed=seed)
        )
    # A fit has already looked into whether the units are ambiguous.
    note = ambiguous_units_note(model) if fit is None else fit.computed.get("open units")
    if note:
        notes = (*notes, note)
    return Analysis(
        fit=fit,
        posterior=None,
        evidence=None,
        loo=None,
        diagnostics=None,
        data_signature=signature,
        provenance=provenance(model, seed),
        notes=notes,
        model=model,
    )


def with_posterior(started: Analysis, on_stage: OnStage, **sampling: Any) -> Analysis:
    """The second step, unless it is done or every parameter is fixed."""
    model: pm.Model = started.model
    if started.posterior is not None or not model.free_RVs:
        return started
    # The pointwise terms would be most of a saved analysis, and `loo` makes its own.
    settings: dict[str, Any] = {"log_likelihood": False} | sampling
    with _stage(SAMPLING, on_stage):
        posterior = sample(model, random_seed=started.provenance.random_seed, **settings)
        if _wants_smaller_steps(model, posterior, settings):
            settings["target_accept"] = _CAUTIOUS_ACCEPTANCE
            posterior = sample(model, random_seed=started.provenance.random_seed, **settings)
        sampled = replace(started, posterior=posterior, diagnostics=diagnose(posterior))
        return _with_posterior_labelling(sampled, posterior)


def _wants_smaller_steps(model: pm.Model, posterior: xr.DataTree, settings: dict[str, Any]) -> bool:
    """Whether NUTS diverged, at a step size that neither the caller nor a family chose."""
    if posterior.attrs.get("method") != "nuts" or "target_accept" in sampler_settings(model) | flattened(
        settings
    ):
        return False
    return bool(posterior["sample_stats"]["diverging"].any())


def _with_posterior_labelling(analysis: Analysis, posterior: xr.DataTree) -> Analysis:
    """Move the ML fit of a mixture to the posterior's labelling.

    A family's states need this too: draws order them by what best separates them, which one point cannot tell.
    """
    fit, model = analysis.fit, analysis.model
    if fit is None or posterior.attrs.get("method") not in ("nuts", "smc"):
        return analysis
    draws = parameter_draws(model, posterior)
    start = labelled_like(find_symmetries(model, workspace(model).target()), fit.point, draws)
    if all(np.array_equal(start[name], fit.point[name], equal_nan=True) for name in start):
        return analysis
    try:
        return replace(analysis, fit=relabelled_fit(replace(fit, model=model), start))
    except LikebayesError:
        note = "The ML estimates list the exchangeable components in another order than the posterior."
        return replace(analysis, notes=(*analysis.notes, note))


def with_evidence(
    started: Analysis,
    on_stage: OnStage,
    *,
    evidence_method: str = "auto",
    tolerance: float | None = None,
    cores: int | None = None,
) -> Analysis:
    """The last step: the evidence, LOO and a predictive check."""
    model, posterior, seed = started.model, started.posterior, started.provenance.random_seed or 0
    converged = started.diagnostics is not None and not started.diagnostics.problems
    sound = posterior if converged and is_unchanged(model, started.provenance) else None
    if evidence_method == SKIP:
        found = Evidence(log=np.nan, se=np.nan, method=SKIP, reliable=False)
    else:
        with _stage("estimating the evidence", on_stage), vouching_for(sound):
            found = evidence(
                model, posterior, evidence_method, tolerance=tolerance, random_seed=seed, cores=cores
            )
    with _stage("cross-validating", on_stage), vouching_for(sound):
        accuracy, notes = _optional("No LOO", lambda: psis_loo(model, posterior))
    try:
        check = routine_check(model, posterior, seed)
    except LikebayesError:  # the data cannot be simulated, or are too large; the report says which
        check = None
    except Exception as error:  # a fault in a user's simulator should not cost the finished analysis
        check, note = None, f"No predictive check: {type(error).__name__}: {error}"
        warn(note, RuntimeWarning)
        notes = (*notes, note)
    return replace(started, evidence=found, loo=accuracy, check=check, notes=(*started.notes, *notes))
