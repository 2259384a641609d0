"""The methods paragraph and the table of priors, from what each result recorded."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from likebayes_pm.core.errors import counted
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.inference.compare.comparison import Comparison
from likebayes_pm.results.report.tables import Sheet

_FITS = {
    "closed form": "in closed form",
    "gradient": "by L-BFGS",
    "em": "by expectation-maximisation (EM)",
    "tree search": "by a tree search with NNI and SPR moves",
}
_SAMPLERS = {
    "nuts": "the No-U-Turn sampler (NUTS) of nutpie",
    "metropolis": "PyMC's Metropolis, Gibbs and NUTS steps",
    "smc": "sequential Monte Carlo",
    "tree moves": "Markov chain Monte Carlo over tree topologies and branch lengths",
}
_EVIDENCES = {
    "exact": "in closed form",
    "quadrature": "by numerical quadrature",
    "bridge": "by bridge sampling (Meng and Wong 1996)",
    "bridge (warp3)": "by Warp-III bridge sampling (Meng and Schilling 2002)",
    "stepping stone": "by stepping-stone sampling (Xie et al. 2011)",
    "smc": "by sequential Monte Carlo",
    "laplace": "by the Laplace approximation",
    "bic": "by the BIC approximation",
}
_FIXED, _SETTING = "fixed at", "a setting of a prior:"
_LIBRARIES = {"pymc": "PyMC", "pytensor": "PyTensor", "arviz": "ArviZ", "numba": "Numba", "numpy": "NumPy"}


def series(items: Sequence[str]) -> str:
    """``a, b and c``."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def _sentence(form: str, analyses: Mapping[str, Analysis], phrase: Callable[[Analysis], str]) -> str:
    """Fill in ``form`` with a phrase, or with several and the models that each holds for."""
    groups = defaultdict(list)
    for name, analysis in analyses.items():
        if text := phrase(analysis):
            groups[text].append(name)
    parts = [
        text if len(names) == len(analyses) else f"{text} for {series([f'“{name}”' for name in names])}"
        for text, names in groups.items()
    ]
    return form.format("; ".join(parts)) if parts else ""


def _sampling(analysis: Analysis) -> str:
    if analysis.posterior is None:
        return ""
    sizes, attrs = analysis.posterior["posterior"].sizes, analysis.posterior.attrs
    if (method := attrs.get("method", "MCMC")) == "exact":
        return f"exactly, with {sizes['chain'] * sizes['draw']:,} independent draws"
    warm_up = f" after {attrs['tune']:,} warm-up iterations" if attrs.get("tune") else ""
    chains = f"{counted(sizes['chain'], 'chain')} of {sizes['draw']:,} draws{warm_up}"
    return f"with {_SAMPLERS.get(method, method)} ({chains})"


def _fitting(analysis: Analysis) -> str:
    if (fit := analysis.fit) is None or not fit.n_parameters:
        return ""
    starts = f" from {len(fit.maxima)} starts" if len(fit.maxima) > 1 else ""
    latent = f", with {series(fit.integrated)} integrated out" if fit.integrated else ""
    return _FITS.get(fit.method, f"by {fit.method}") + starts + latent


def _evidence(analysis: Analysis) -> str:
    if analysis.evidence is None or analysis.skipped_evidence:
        return ""
    method = analysis.evidence.method
    return _EVIDENCES.get(method) or _EVIDENCES.get(method.partition(" (")[0], f"by {method}")


def _left_out(analysis: Analysis) -> str:
    loo = analysis.loo
    return "" if loo is None else counted(loo.n_data_points, str(loo.elpd_i.dims[0]))


def _software(analysis: Analysis) -> str:
    return series([f"{_LIBRARIES.get(name, name)} {v}" for name, v in analysis.provenance.versions.items()])


def methods_paragraph(comparison: Comparison) -> str:
    analyses = comparison.analyses
    sentences: dict[str, Callable[[Analysis], str]] = {
        "Likelihoods were maximised {}.": _fitting,
        "Posteriors were sampled {}.": _sampling,
        "Under the priors listed below, the evidence (marginal likelihood) was computed {}.": _evidence,
        "Leave-one-out cross-validation (LOO) used Pareto-smoothed importance sampling (Vehtari et al. 2017), "
        "leaving out each of {}.": _left_out,
        "Credible intervals are {}.": lambda a: "equal-tailed and hold 95% of the posterior",
        "The random seed was {}.": lambda a: str(a.provenance.random_seed),
        "The software was {}.": _software,
        "The SHA-256 checksum of the observed values is {}.": lambda a: a.provenance.data_checksum,
    }
    return " ".join(filter(None, (_sentence(form, analyses, phrase) for form, phrase in sentences.items())))


def priors_sheet(comparison: Comparison) -> Sheet:
    """Each distinct prior or fixed value once, with the models that have it."""
    users = defaultdict(list)
    for name, analysis in comparison.analyses.items():
        record = analysis.provenance
        fixed = {
            key: f"{_SETTING if 'prior_' in key else _FIXED} {value}" for key, value in record.fixed.items()
        }
        for pair in (record.priors | fixed).items():
            users[pair].append(name)
    order = sorted(
        users, key=lambda pair: (pair[1].startswith(_SETTING), pair[1].startswith(_FIXED), pair[0])
    )
    everyone = len(comparison.analyses)
    rows = [[*pair, "all" if 1 < len(users[pair]) == everyone else ", ".join(users[pair])] for pair in order]
    columns = ["Quantity", "Prior or value", "Models"]
    note = "Bayes factors depend on these priors, however much data there is."
    return Sheet(columns, rows, tuple(columns), note=note)
