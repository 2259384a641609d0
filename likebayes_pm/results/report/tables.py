"""The tables of a comparison as text, for the page, for Markdown and for the terminal alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from likebayes_pm.inference.compare.analysis import SKIP, Analysis
from likebayes_pm.inference.compare.comparison import Comparison, factor_text
from likebayes_pm.inference.compare.predictive_check import statistic_labels
from likebayes_pm.inference.display import number
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.sampling.diagnostics import GOOD_ESS, GOOD_RHAT
from likebayes_pm.inference.summaries import summarised

MISSING = "–"


class Flagged(str):
    """A cell that failed a check."""


@dataclass(frozen=True)
class Sheet:
    """A table whose cells are already text."""

    columns: list[str]
    rows: list[list[str]]
    text: tuple[str, ...] = field(default=("Model",))
    """The columns of words; the others hold numbers."""
    best: int | None = None
    """The row to stress."""
    note: str = ""


def cell(value: float, form: str | None = None, failed: bool = False) -> str:
    """A number as text, in the format ``form`` or else to about four figures. It is `Flagged` if it ``failed``."""
    if pd.isna(value):
        return MISSING
    text = number(float(value)) if form is None else format(value + 0.0, form)
    return Flagged(text) if failed else text


def with_error(value: float, error: float) -> str:
    """Two decimals, or three where the error needs them. An error below 0.0005 is left out."""
    if not (np.isfinite(value) and error >= 5e-4):
        return cell(value, ".2f")
    decimals = 3 if error < 0.005 else 2
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def probability_text(probability: float) -> str:
    if 0.9995 <= probability < 1 + 1e-9:
        return ">0.999"
    return "<0.001" if probability < 0.0005 else cell(probability, ".3f")


def evidence_sheet(comparison: Comparison) -> Sheet:
    table = comparison.table
    if (table["evidence_method"] == SKIP).all():
        return Sheet(["Model", "Log evidence"], [[str(name), "skipped"] for name in table.index])
    has_rivals = len(table) > 1
    decided = not comparison.failed and table["probability"].notna().all()
    rows = []
    for name, row in table.iterrows():
        evidence = with_error(row.log_evidence, row.log_evidence_se)
        rows.append([str(name), evidence if row.reliable else Flagged(f"{evidence} (!)")])
        if has_rivals:
            rows[-1] += _bayes_factor_cells(row) if decided else [MISSING, MISSING, MISSING, ""]
    columns = ["Model", "Log evidence"]
    notes = ["Logs are natural, and ± is one standard error of the computation."]
    if has_rivals:
        columns += ["Log Bayes factor", "Bayes factor", "Probability", "Evidence against"]
        notes.append(
            "Bayes factors are against the model of greatest evidence, in the words of Kass and Raftery (1995)."
        )
        odds = table["prior_probability"]
        priors = ", ".join(f"{name} {value:.3g}" for name, value in odds.items())
        notes.append(
            f"Prior probabilities: {priors}." if np.ptp(odds) else "The models had equal prior probabilities."
        )
    if not table["reliable"].all():
        notes.append("(!) marks a value that is not reliable.")
    best = 0 if decided and has_rivals else None
    return Sheet(columns, rows, ("Model", "Evidence against"), best, " ".join(notes))


def _bayes_factor_cells(row: pd.Series) -> list[str]:
    """A model's log Bayes factor, Bayes factor, probability and strength of evidence."""
    probability = probability_text(row.probability) if row.prior_probability < 1 else "1"
    if row.strength == "best":
        return ["0", "1", probability, ""]
    log = row.log_bayes_factor
    factor = MISSING if np.isnan(log) else f"1 : {factor_text(-log)}"
    return [with_error(log, row.log_bayes_factor_se), factor, probability, row.strength]


def loo_differences(comparison: Comparison) -> pd.DataFrame:
    """Each model's LOO ``difference`` from the highest, and its ``se`` where the terms can be paired."""
    elpd = comparison.table["elpd_loo"].dropna()
    found = pd.DataFrame({"difference": elpd - elpd.max(), "se": np.nan})
    for name in elpd.index:
        pair = comparison.analyses[name], comparison.analyses[elpd.idxmax()]
        if _same_layout(*pair):
            terms = pair[0].loo.elpd_i.values - pair[1].loo.elpd_i.values
            found.loc[name, "se"] = np.sqrt(len(terms) * terms.var(ddof=1))
    return found


def _same_layout(a: Analysis, b: Analysis) -> bool:
    """Whether two models' LOO terms surely list the same units in the same order."""
    listed = a.loo.elpd_i.size == b.loo.elpd_i.size == a.loo.n_data_points
    first, second = (analysis.data_signature.digests.get("listing") for analysis in (a, b))
    alike = first is not None and first == second
    return listed and (alike or a.provenance.data_checksum == b.provenance.data_checksum)


def criteria_sheet(comparison: Comparison) -> Sheet:
    table, differences = comparison.table, loo_differences(comparison)
    columns = {
        "Model": list(map(str, table.index)),
        "Parameters": [cell(value, ",.0f") for value in table["n_parameters"]],
        "Max. log-likelihood": [cell(value, ".2f") for value in table["max_log_likelihood"]],
        "AIC": [cell(value, ".1f") for value in table["aic"]],
        "BIC": [cell(value, ".1f") for value in table["bic"]],
        "LOO elpd": [cell(value, ".1f") for value in table["elpd_loo"]],
    }
    if len(differences) > 1:
        columns["LOO difference"] = [
            cell(gap, ".1f") + (f" ± {error:.1f}" if error > 0 else "")
            for gap, error in differences.reindex(table.index).to_numpy()
        ]
    note = "Lower AIC and BIC are better; so is a higher elpd, the log predictive density of data left out."
    return Sheet(list(columns), [list(row) for row in zip(*columns.values(), strict=True)], note=note)


def estimates_by_variable(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """The rows of the summary for each variable, the smallest variables first."""
    if analysis.posterior is None:
        return {}
    table, found, start = pd.DataFrame(analysis.summary()), {}, 0
    posterior = analysis.posterior["posterior"].dataset
    for name in summarised(posterior):
        size = posterior[name].size // (posterior.sizes["chain"] * posterior.sizes["draw"])
        found[name], start = table.iloc[start : start + size], start + size
    return dict(sorted(found.items(), key=lambda item: len(item[1])))


def split_long(
    estimates: Mapping[str, pd.DataFrame], max_entries: int
) -> tuple[list[pd.DataFrame], dict[str, pd.DataFrame]]:
    """The variables that fit in one short table, and the others: those of over ``max_entries`` entries."""
    long = {name: rows for name, rows in estimates.items() if len(rows) > max_entries}
    return [rows for name, rows in estimates.items() if name not in long], long


def estimates_sheet(parts: list[pd.DataFrame], note: str = "", brief: bool = False) -> Sheet:
    columns = ["Parameter", "ML", "Posterior mean", "SD", "95% credible interval", "ESS", "R-hat"]
    rows = [
        [
            str(row.Index),
            cell(_without_noise(getattr(row, "ml", np.nan), row.eti95_ub - row.eti95_lb)),
            cell(row.mean),
            cell(row.sd),
            _interval(row.eti95_lb, row.eti95_ub),
            cell(row.ess_bulk if row.sd > 0 else np.nan, ",.0f", row.ess_bulk < GOOD_ESS),
            cell(row.r_hat if row.sd > 0 else np.nan, ".3f", row.r_hat > GOOD_RHAT),
        ]
        for part in parts
        for row in part.itertuples()
    ]
    kept = (0, 1, 2, 4) if brief else range(len(columns))
    return Sheet([columns[i] for i in kept], [[r[i] for i in kept] for r in rows], ("Parameter",), note=note)


def _without_noise(estimate: float, width: float) -> float:
    """An estimate that differs from zero only by rounding, such as 2e-16, reads as 0."""
    return 0.0 if abs(estimate) < 1e-12 * width else estimate


def _interval(low: float, high: float) -> str:
    """With as many figures as it takes to tell the ends apart."""
    ends = cell(low), cell(high)
    if low < high < low + abs(low) / 100 and high - low > 1e-12 * abs(low):
        digits = 2 + int(np.ceil(np.log10(abs(low) / (high - low))))
        ends = f"{low:.{digits}g}", f"{high:.{digits}g}"
    return f"({ends[0]}, {ends[1]})"


def _fit_verdict(fit: Fit | None) -> str:
    if fit is None:
        return MISSING
    if not fit.converged:
        return Flagged("not converged")
    return Flagged("in doubt (!)") if fit.doubts else "converged"


def diagnostics_sheet(comparison: Comparison) -> Sheet:
    rows = []
    for name, row in comparison.table.iterrows():
        analysis = comparison.analyses[name]
        checks, fit, loo = analysis.diagnostics, analysis.fit, analysis.loo
        shape = np.nan if loo is None else float(loo.pareto_k.max())
        ess = checks.min_ess if checks else np.nan
        rows.append(
            [
                str(name),
                cell(row.max_r_hat, ".3f", row.max_r_hat > GOOD_RHAT),
                cell(ess, ",.0f", ess < GOOD_ESS),
                cell(row.divergences, ",.0f", row.divergences > 0),
                cell(shape, ".2f", loo is not None and loo.warning),
                row.evidence_method
                if row.reliable or row.evidence_method == SKIP
                else Flagged(f"{row.evidence_method} (!)"),
                _fit_verdict(fit),
            ]
        )
    columns = [
        "Model",
        "Largest R-hat",
        "Smallest ESS",
        "Divergences",
        "Largest Pareto k",
        "Evidence",
        "ML fit",
    ]
    note = (
        "R-hat should be at most 1.01, the bulk effective sample size (ESS) at least 400, "
        "divergences 0, and LOO's Pareto k below about 0.7."
    )
    return Sheet(columns, rows, note=note)


def outside_range(checks: pd.DataFrame) -> pd.Series:
    """Which statistics of a predictive check lie outside their simulated range."""
    return (checks["observed"] < checks["lower"]) | (checks["observed"] > checks["upper"])


def checks_sheet(checks: pd.DataFrame) -> Sheet:
    rows = [
        [
            label,
            cell(row.observed, failed=out),
            _interval(row.lower, row.upper),
            cell(row.p_value, ".3f", out),
        ]
        for label, row, out in zip(
            statistic_labels(checks), checks.itertuples(), outside_range(checks), strict=True
        )
    ]
    return Sheet(["Statistic", "Observed", "95% of simulations", "Predictive p-value"], rows, ("Statistic",))
