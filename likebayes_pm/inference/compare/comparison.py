"""Rival models of the same data, side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import softmax

from likebayes_pm._backend.source_digests import short_hash
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, ModelError, ReliabilityWarning, choose, listing, warn
from likebayes_pm.core.factory.scales import require_same_scales
from likebayes_pm.core.factory.supports import NONNEGATIVE
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.parallel import parallel_results, usable_cores
from likebayes_pm.core.protocols import OwnRoutes
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.compare import averaging
from likebayes_pm.inference.compare.analysis import (
    SKIP,
    Analysis,
    OnStage,
    check_comparable,
    with_evidence,
    with_fit,
    with_posterior,
)
from likebayes_pm.inference.compare.standard_tests import sentences, standard_tests, with_tests
from likebayes_pm.inference.display import Displayed, Table
from likebayes_pm.inference.model.data_signature import alignment_offsets

MAX_CORES_FOR_ONE_MODEL = 4  # which its chains fill; with more, the models go to other processes
_TIE = 0.005  # a log Bayes factor that prints as a factor of 1

_EVIDENCE_SETTINGS = ("evidence_method", "tolerance")
_PRINTED_COLUMNS = [
    "log_evidence",
    "log_evidence_se",
    "log_bayes_factor",
    "probability",
    "elpd_loo",
    "aic",
    "bic",
]


def strength(log_bayes_factor: float) -> str:
    """Kass and Raftery's (1995) words for a Bayes factor, with their cuts at 3, 20 and 150."""
    if np.isnan(log_bayes_factor):
        return "unknown"
    words = ("barely worth mentioning", "positive", "strong", "very strong")
    return words[np.searchsorted(np.log([3, 20, 150]), abs(log_bayes_factor))]


def factor_text(log: float) -> str:
    """A Bayes factor from its log, even where it is too large for a float."""
    if abs(log) < 11 or not np.isfinite(log):  # up to about 60,000, and without decimals from 100
        return f"{np.exp(log):,.0f}" if log > 4.6 else f"{np.exp(log):.3g}"
    power = int(np.floor(log / np.log(10) + 0.002))  # so that 9.96e5 does not print as 10.0e5
    return f"{np.exp(log - power * np.log(10)):.1f}e{power}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Displayed, Result):
    """Bayes factors, LOO and information criteria, with each model's full `Analysis`."""

    table: pd.DataFrame
    """A row for each model, the most probable first. Bayes factors are against the greatest evidence."""
    analyses: dict[str, Analysis]
    notes: tuple[str, ...] = ()
    random_seed: int | None = None
    """The seed of the analyses that `compare` ran itself."""

    @property
    def failed(self) -> list[str]:
        """The models whose evidence could not be computed. While there is one, no model has a probability."""
        return list(self.table.index[_failed(self.table)])

    @property
    def skipped(self) -> bool:
        """Whether the evidence was skipped, for every model that lacks one."""
        return bool(self.failed) and all(self.table.loc[self.failed, "evidence_method"] == SKIP)

    @property
    def best(self) -> str:
        """The name of the most probable model."""
        if self._why_undecided:
            raise ModelError(self._why_undecided)
        return self.table.index[0]

    @property
    def _why_undecided(self) -> str:
        """Why the models have no probabilities; empty if they have."""
        if self.skipped:
            return "The evidence was skipped, so there are no Bayes factors."
        if self.failed:
            return (
                f"No model can be named the best: the evidence for {', '.join(self.failed)} is not reliable, "
                "as it or its error could not be computed. Treat the other figures with caution too. Run more "
                "draws and more tuning, or another evidence_method."
            )
        if self.table["probability"].isna().all():
            return (
                "No model can be named the best: the data are impossible under all that were given a chance."
            )
        return ""

    @property
    def conclusion(self) -> str:
        """The outcome in a plain sentence, with a second if any of it is in doubt."""
        if self._why_undecided:
            return self._why_undecided
        ranked = self.table.sort_values("log_evidence", ascending=False)
        first = ranked.index[0]
        if len(ranked) == 1:
            text = f"{first} has a log evidence of {ranked['log_evidence'].iloc[0]:.2f}; it had no rival."
        else:
            second = ranked.index[1]
            log, se = self.log_bayes_factor(first, second)
            rival = f"{second}, the next best" if len(ranked) > 2 else second
            factor = f"a Bayes factor of {factor_text(log)}"
            if log < np.log(3) and log <= max(_TIE, 2 * np.nan_to_num(se)):
                text = (
                    f"The data do not separate {first} from {rival}: the Bayes factor cannot be told from 1."
                )
            elif log < max(np.log(3), 2 * np.nan_to_num(se)):
                text = f"The data barely separate {first} from {rival}: {factor} favours {first}."
            else:
                text = f"The data favour {first} over {rival}: {factor} is {strength(log)} evidence."
        if self.best != first:
            text += f" Under the given prior odds, {self.best} is still the most probable."
        if doubtful := list(self.table.index[~self.table["reliable"]]):
            text += f" Treat this with caution: the evidence for {', '.join(doubtful)} is not reliable."
        return text

    def log_bayes_factor(self, a: str, b: str) -> tuple[float, float]:
        """The log Bayes factor for model ``a`` over model ``b``, and its standard error; NaN if either `failed`."""
        first, second = (self.table.loc[choose("model", name, self.table.index)] for name in (a, b))
        if a in self.failed or b in self.failed:
            return np.nan, np.nan
        se = 0.0 if a == b else float(np.hypot(first["log_evidence_se"], second["log_evidence_se"]))
        return float(first["log_evidence"] - second["log_evidence"]), se

    def bayes_factor(self, a: str, b: str) -> float:
        """How many times more probable the data are under model ``a`` than under ``b``."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor(a, b)[0]))

    @route
    def average(self, *names: str, draws: int = 4000, random_seed: RandomSeed = 0) -> xr.DataTree:
        """The model-averaged posterior of the named variables; by default of all that every model has.

        Each draw comes from a model chosen by its posterior probability. A model that fixes a variable
        contributes its fixed value. Pass the result to `summary`.
        """
        rng = np.random.default_rng(resolve_seed(random_seed))
        return averaging.average(self.analyses, self._weights(), names, draws, rng)

    @route
    def predict(
        self, data: Any = None, *, draws: int = 1000, random_seed: RandomSeed = None, **more: Any
    ) -> xr.DataTree:
        """Model-averaged posterior predictive draws. The arguments are those of `likebayes_pm.predict`."""
        rng = np.random.default_rng(resolve_seed(random_seed))
        return averaging.predict(self.analyses, self._weights(), data, draws, rng, more)

    def _weights(self) -> pd.Series:
        if self._why_undecided:
            raise ModelError(f"The models cannot be averaged. {self._why_undecided}")
        if doubtful := _doubtful(self.analyses):
            message = f"The average rests on the evidence for {', '.join(doubtful)}, which is not reliable."
            warn(message, ReliabilityWarning)
        return self.table["probability"]

    @route
    def report(self, path: str | Path, overwrite: bool = False, **options: Any) -> Path:
        """Write the report: one offline HTML file, or Markdown or CSV, as the suffix of ``path`` says."""
        from likebayes_pm.results.report.writing import write_report

        return write_report(self, path, overwrite=overwrite, **options)

    def _display(self) -> tuple[list[str], Table]:
        warned = [f"Warning, {name}: {text}." for name, text in self.table["problems"].items() if text]
        return [self.conclusion, *self.notes, *warned], Table(self.table[_PRINTED_COLUMNS])


def _failed(table: pd.DataFrame) -> pd.Series:
    """An evidence of zero is an answer, and an approximation has no standard error; neither has failed."""
    return ~(table["log_evidence"] < np.inf) | np.isinf(table["log_evidence_se"])


def _doubtful(analyses: Mapping[str, Analysis]) -> list[str]:
    """The models whose evidence failed a check. An approximation was asked for, and has none to fail."""
    found = {name: analysis.evidence for name, analysis in analyses.items()}
    return [name for name, e in found.items() if e is None or not (e.reliable or e.approximate)]


@route
def compare(
    models: Mapping[str, pm.Model | Analysis],
    *,
    prior_probabilities: Any = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Any = None,
    on_stage: Callable[[str, str], None] | None = None,
    on_fitted: Callable[[str, Analysis], None] | None = None,
    on_sampled: Callable[[str, Analysis], None] | None = None,
    on_finish: Callable[[str, Analysis], None] | None = None,
    **settings: Any,
) -> Comparison:
    """Analyse each model and compare them by evidence, LOO, AIC and BIC.

    Models of different data are refused before any work starts. If one likelihood is of counts and another
    of the same observations as a list, both are put on the scale of the list.

    Parameters
    ----------
    models
        By name: a model, or an `Analysis` to reuse. An unfinished one is finished, and needs its model.
    prior_probabilities
        By name or in order; only their ratios matter. By default equal.
    random_seed
        Every model is analysed with this seed, so adding a rival changes none of the others.
    cores, client
        Local cores, or a Dask client or scheduler address. The result does not depend on them.
    on_stage
        Called with a model's name and each stage that it begins in this process, for a progress display.
    on_fitted, on_sampled, on_finish
        Called with a model's name and its `Analysis`, for checkpoints: once that has the ML fit, once it has
        the posterior too, and once it is finished.
    **settings
        For `analyse`, such as ``draws``, ``progressbar`` or ``evidence_method``. Each model with an unknown
        tree saves its chains in a folder of its own inside ``checkpoint``.

    Returns
    -------
    Comparison
        Every failed diagnostic is printed as a warning and stands in the table's ``problems``. One that puts an
        evidence in doubt also raises a `ReliabilityWarning`.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> counts = [81, 18, 1]
    >>> models = {"equilibrium": lb.hardy_weinberg(counts), "free": lb.multinomial(counts)}
    >>> comparison = lb.compare(models, random_seed=1)
    >>> round(comparison.bayes_factor("equilibrium", "free"), 2)
    10.47
    """
    if not isinstance(models, Mapping) or not models or not all(isinstance(name, str) for name in models):
        raise InputError('compare needs models by name, such as {"neutral": first, "selected": second}.')
    method = settings.get("evidence_method", "auto")
    signatures = {
        n: m.data_signature if isinstance(m, Analysis) else check_comparable(m, method)
        for n, m in models.items()
    }
    offsets, odds = alignment_offsets(signatures), _prior_odds(prior_probabilities, list(models))
    require_same_scales({name: signature.prior_scales for name, signature in signatures.items()})
    seed = resolve_seed(random_seed)
    waiting = {
        name: model
        for name, model in models.items()
        if not isinstance(model, Analysis) or model.evidence is None
    }
    live = {name: m.model if isinstance(m, Analysis) else m for name, m in waiting.items()}
    if orphans := [name for name, model in live.items() if model is None]:
        raise InputError(f"The analysis of {listing(orphans)} is unfinished. Load it with its model.")
    in_parallel = client is not None or (usable_cores(cores) > MAX_CORES_FOR_ONE_MODEL and len(waiting) > 1)
    steps = _Steps(settings, seed, cores, None if in_parallel else on_stage)

    def run(
        step: Callable[[_Job], Analysis], hook: Callable[[str, Analysis], None] | None, names: list[str]
    ) -> None:
        jobs = [(name, waiting[name]) for name in names]
        results = parallel_results(step, jobs, cores, client) if in_parallel else enumerate(map(step, jobs))
        for position, analysis in results:
            name = names[position]
            waiting[name] = _attach(analysis, live[name])
            if hook is not None:
                hook(name, waiting[name])

    # In parallel all the models take each step together. Otherwise each is finished before the next begins.
    batches = [list(waiting)] if in_parallel else [[name] for name in waiting]
    for names in batches:
        # A step is taken on its own only if a hook wants its result.
        for step, hook in ((steps.fit, on_fitted), (steps.sample, on_sampled)):
            if hook is not None:
                run(step, hook, names)
        run(steps.finish, on_finish, names)
    analyses = dict(models) | waiting
    result = replace(_tabulate(analyses, offsets, odds), random_seed=seed if waiting else None)
    if not result.skipped and (result._why_undecided or _doubtful(analyses)):
        warn(result.conclusion, ReliabilityWarning)
    return result


type _Job = tuple[str, pm.Model | Analysis]


@dataclass(frozen=True)
class _Steps:
    """The steps of an analysis under one comparison's settings.

    Each first takes any earlier one that is not done.
    """

    settings: dict[str, Any]
    seed: int
    cores: int | None
    on_stage: Callable[[str, str], None] | None

    def fit(self, job: _Job) -> Analysis:
        name, model = job
        if isinstance(model, Analysis):
            return model
        return with_fit(model, self.seed, self.settings.get("evidence_method", "auto"), self._announce(name))

    def sample(self, job: _Job) -> Analysis:
        name, started = job[0], self.fit(job)
        settings = {key: value for key, value in self.settings.items() if key not in _EVIDENCE_SETTINGS}
        folder = settings.pop("checkpoint", None)
        if folder and any(family.saves_chains() for family in likelihoods(started.model, OwnRoutes)):
            settings["checkpoint"] = Path(folder).expanduser() / short_hash(name)
        return with_posterior(started, self._announce(name), cores=self.cores, **settings)

    def finish(self, job: _Job) -> Analysis:
        settings = {key: value for key, value in self.settings.items() if key in _EVIDENCE_SETTINGS}
        return with_evidence(self.sample(job), self._announce(job[0]), cores=self.cores, **settings)

    def _announce(self, name: str) -> OnStage:
        return None if self.on_stage is None else partial(self.on_stage, name)


def _attach(analysis: Analysis, model: pm.Model) -> Analysis:
    """Point an analysis that another process made at the caller's own model."""
    if analysis.model is model:
        return analysis
    return replace(
        analysis, model=model, fit=analysis.fit and replace(analysis.fit, model=model, snapshot=None)
    )


def _prior_odds(given: Any, names: list[str]) -> np.ndarray:
    what = "prior_probabilities"
    odds = np.ones(len(names)) if given is None else as_numbers(by_label(given, [names], what), what)
    if odds.shape != (len(names),) or not NONNEGATIVE.check(odds, what, [names]).any():
        raise InputError(
            f"{what} is {given!r}. Give one number for each of the {len(names)} models, not all 0."
        )
    return odds / odds.sum()


def _table_row(analysis: Analysis, offset: float) -> dict[str, Any]:
    fit, found, accuracy, checks = analysis.fit, analysis.evidence, analysis.loo, analysis.diagnostics
    return {
        "log_evidence": found.log + offset if found else np.nan,
        "log_evidence_se": found.se if found else np.nan,
        "elpd_loo": np.nan if accuracy is None else accuracy.elpd,
        "elpd_loo_se": np.nan if accuracy is None else accuracy.se,
        "max_log_likelihood": fit.log_likelihood + offset if fit else np.nan,
        "aic": fit.aic - 2 * offset if fit else np.nan,
        "bic": fit.bic - 2 * offset if fit else np.nan,
        "n_parameters": fit.n_parameters if fit else np.nan,
        "evidence_method": found.method if found else "",
        "reliable": bool(found and found.reliable),
        "max_r_hat": checks.max_r_hat if checks else np.nan,
        "divergences": checks.divergences if checks else 0,
        "problems": "; ".join(analysis.problems),
    }


def _tabulate(analyses: dict[str, Analysis], offsets: Mapping[str, float], odds: np.ndarray) -> Comparison:
    """``offsets`` put the models' log-likelihoods on one scale, and ``odds`` are their prior probabilities."""
    table = pd.DataFrame(
        [_table_row(a, offsets[name]) for name, a in analyses.items()], pd.Index(analyses, name="model")
    )
    failed = _failed(table)
    logs = table["log_evidence"].mask(failed)
    leader = logs.fillna(-np.inf).idxmax()
    is_leader = table.index == leader
    errors = np.hypot(table["log_evidence_se"], table["log_evidence_se"][leader]).mask(is_leader, 0.0)
    table.insert(2, "log_bayes_factor", logs - logs[leader])
    table.insert(3, "log_bayes_factor_se", errors.mask(failed))
    with np.errstate(divide="ignore", invalid="ignore"):
        table.insert(4, "probability", softmax(logs.to_numpy() + np.log(odds)))  # all NaN if one is
    best = is_leader & table["probability"].notna()
    words = table["log_bayes_factor"].map(strength).mask(is_leader, "unknown")
    table.insert(5, "strength", words.mask(best, "best"))
    table["reliable"] &= ~failed
    table["prior_probability"] = odds

    notes = [f"{name}: {note}" for name, analysis in analyses.items() for note in analysis.notes]
    if any(offsets.values()):
        notes.append(
            "Likelihoods of counts were converted to those of the same observations in a fixed order."
        )
    if hidden := [name for name, analysis in analyses.items() if analysis.data_signature.hidden]:
        notes.append(
            f"The data of {', '.join(hidden)} sits in a Potential, so it was not checked against the rest."
        )
    if len({a.loo.n_data_points for a in analyses.values() if a.loo is not None}) > 1:
        table[["elpd_loo", "elpd_loo_se"]] = np.nan
        notes.append("The models split the data into different units, so their LOO values are not compared.")
    if len({a.fit.n_units for a in analyses.values() if a.fit is not None}) > 1:
        table["bic"] = np.nan
        notes.append("The models count different numbers of units, so their BIC values are not compared.")
    table = table.sort_values(["probability", "log_bayes_factor"], ascending=False, kind="stable")
    if (table["evidence_method"] == SKIP).all():
        table = table.sort_values("elpd_loo", ascending=False, kind="stable")
    tests = standard_tests({name: analysis.fit for name, analysis in analyses.items()})
    return Comparison(table=with_tests(table, tests), analyses=analyses, notes=(*sentences(tests), *notes))
