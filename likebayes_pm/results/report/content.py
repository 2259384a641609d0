"""What the report says, apart from its figures and from any one format."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import xarray as xr

from likebayes_pm.core.errors import LikebayesError, counted, listing, warn
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.inference.compare.comparison import Comparison
from likebayes_pm.inference.compare.predictive_check import PredictiveCheck, check_problems, routine_check
from likebayes_pm.inference.sampling.diagnostics import GOOD_ESS, GOOD_RHAT
from likebayes_pm.results.plots.selection import MAX_ENTRIES, live_model
from likebayes_pm.results.report import tables
from likebayes_pm.results.report.methods import methods_paragraph, priors_sheet, series

ESTIMATES = (
    "The maximum-likelihood (ML) estimate ignores the prior. Where it lies outside the credible interval, "
    "the prior or a boundary has a say."
)
CHECKS = (
    "Data were simulated from each posterior. A statistic of the real data that falls outside the range of the "
    "simulations marks something that the model misses, even if it is the best of those compared."
)
NO_PARAMETERS = "This model has no free parameters."
NEEDS_MODEL = "the model as it was analysed; give it with load(path, models)"

_MAX_ROWS = 5000


def attempt[T](what: str, make: Callable[[], T]) -> tuple[T | None, str]:
    """``make()``, or else a sentence on why not: a finished analysis never loses its report to one extra."""
    try:
        return make(), ""
    except LikebayesError as error:
        return None, f"No {what}: {error}"
    except Exception as error:
        reason = f"No {what}: {type(error).__name__}: {error}"
        warn(reason, RuntimeWarning)
        return None, reason


@dataclass
class ModelSection:
    """The report's text on one model."""

    name: str
    analysis: Analysis

    @cached_property
    def by_variable(self) -> dict[str, pd.DataFrame]:
        return tables.estimates_by_variable(self.analysis)

    @property
    def long_variables(self) -> dict[str, pd.DataFrame]:
        return tables.split_long(self.by_variable, MAX_ENTRIES)[1]

    @property
    def parameter_count(self) -> str:
        fit = self.analysis.fit
        return "" if fit is None else counted(fit.n_parameters, "free parameter")

    @cached_property
    def estimates(self) -> tables.Sheet:
        problems = self.analysis.fit.problems if self.analysis.fit else ()
        note = f"In the ML fit, {'; '.join(problems)}." if problems else ""
        short = tables.split_long(self.by_variable, MAX_ENTRIES)[0]
        return tables.estimates_sheet(short, f"{self.analysis.latent_note} {note}".strip())

    @cached_property
    def long(self) -> dict[str, tables.Sheet]:
        """The tables of the variables with many entries, by caption."""
        cut = f"These are the first {_MAX_ROWS:,}; the CSV report has them all."
        return {
            f"Table of the {len(rows):,} entries of {name}": tables.estimates_sheet(
                [rows.iloc[:_MAX_ROWS]], cut if len(rows) > _MAX_ROWS else ""
            )
            for name, rows in self.long_variables.items()
        }

    @cached_property
    def _checked(self) -> tuple[PredictiveCheck | None, str]:
        """The predictive check, made now if the analysis has none; or else the reason why there is none."""
        analysis, table, reason = self.analysis, self.analysis.check, ""
        if table is None:
            if (model := live_model(analysis)) is None:
                return None, f"Simulating needs {NEEDS_MODEL}."
            seed = analysis.provenance.random_seed or 0
            table, reason = attempt(
                "predictive check", lambda: routine_check(model, analysis.posterior, seed)
            )
        if table is None or table.empty:
            return None, reason or "No statistic varies between the simulated data sets."
        return PredictiveCheck(table=table, replicates=xr.DataTree()), ""

    @property
    def problems(self) -> list[str]:
        """The analysis's own, and those of a predictive check that only the report made."""
        missed = check_problems(self.check and self.check.table)
        return list(dict.fromkeys([*self.analysis.problems, *missed]))

    @property
    def advice(self) -> list[str]:
        """A sentence for each kind of problem."""
        analysis, checks, found = self.analysis, self.analysis.diagnostics, []
        if checks is not None and (checks.max_r_hat > GOOD_RHAT or checks.min_ess < GOOD_ESS):
            found.append("Run again with more draws.")
        if checks is not None and checks.divergences:
            found.append("Where transitions diverge, see whether a run with another seed agrees.")
        if analysis.fit is not None and analysis.fit.doubts:
            found.append(
                "Where an ML fit is in doubt, use the posterior and the evidence in place of AIC and BIC."
            )
        if analysis.loo is not None and analysis.loo.warning:
            found.append("Where LOO is unreliable, compare by the evidence, which does not depend on it.")
        if check_problems(self.check and self.check.table):
            found.append("Do not rely on a model for a feature of the data that its check misses.")
        return found

    @property
    def check(self) -> PredictiveCheck | None:
        return self._checked[0]

    @property
    def unchecked(self) -> str:
        return self._checked[1]

    @property
    def checks(self) -> tables.Sheet | None:
        return None if self.check is None else tables.checks_sheet(self.check.table)

    @property
    def verdict(self) -> str:
        if self.check is None:
            return "not checked"
        total, misses = len(self.check.table), int(tables.outside_range(self.check.table).sum())
        outcome = f"misses {misses}" if misses else f"matches {total}"
        return f"{outcome} of {counted(total, 'statistic')}"


class Report:
    """The sentences and tables, under the names that the templates use."""

    def __init__(self, comparison: Comparison, title: str | None = None, command: str | None = None) -> None:
        self.comparison, self.command = comparison, command
        self.models = [ModelSection(name, comparison.analyses[name]) for name in comparison.table.index]
        self.title = title or ("Model comparison" if len(self.models) > 1 else "Model analysis")
        self.conclusion, self.notes = comparison.conclusion, comparison.notes
        self.evidence, self.criteria = tables.evidence_sheet(comparison), tables.criteria_sheet(comparison)
        self.diagnostics = tables.diagnostics_sheet(comparison)
        self.methods, self.priors = methods_paragraph(comparison), priors_sheet(comparison)

    @property
    def scope(self) -> str:
        """How many models, of how much data."""
        fits = [part.analysis.fit for part in self.models if part.analysis.fit]
        data = f" of {counted(fits[0].n_units, fits[0].unit)}" if fits else ""
        names = list(self.comparison.analyses)
        return (
            f"{counted(len(names), 'model')}{data}: {series(names) if len(names) <= 8 else listing(names)}."
        )

    @property
    def cautions(self) -> list[str]:
        """Each failed diagnostic, with what is known of its cause and what to do, which is said once."""
        found, said = [], set[str]()
        for part in self.models:
            evidence = part.analysis.evidence
            causes = evidence.notes if evidence is not None and not evidence.reliable else ()
            if problems := part.problems:
                advice = [sentence for sentence in part.advice if sentence not in said]
                said.update(advice)
                found.append(" ".join([f"{part.name}: {'; '.join(problems)}.", *causes, *advice]))
        return found

    def frame(self) -> pd.DataFrame:
        """One table in full precision: a row for each model, then one for each of its parameters."""
        table = self.comparison.table.to_dict("index")
        records = [{"model": name, "parameter": "", **row} for name, row in table.items()]
        records += [
            {"model": part.name, "parameter": label, **row}
            for part in self.models
            for rows in part.by_variable.values()
            for label, row in zip(rows.index, rows.to_dict("records"), strict=True)
        ]
        return pd.DataFrame(records, dtype=object)
