"""The evidence summed over topologies, and the Bayes factor for a clade."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import logsumexp

from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.result import Result
from likebayes_pm.inference.bridge import Estimate, solve_bridge
from likebayes_pm.inference.diagnostics import effective_size
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.marginal import Evidence
from likebayes_pm.phylo.search.messages import set_process
from likebayes_pm.phylo.search.settings import Settings
from likebayes_pm.phylo.topology.chains import Chain
from likebayes_pm.phylo.topology.cycles import log_priors
from likebayes_pm.phylo.topology.forest import Forest
from likebayes_pm.phylo.topology.moves import log_likelihood
from likebayes_pm.phylo.topology.priors import Priors
from likebayes_pm.phylo.topology.proposal import Sample, TreeProposal
from likebayes_pm.phylo.topology.sampling import run_chains
from likebayes_pm.phylo.topology.variables import log_topologies

_RELIABLE_ERROR = 0.25
_STONE_RUNS, _STONE_CYCLES = 6, 60


def tree_evidence(
    model: pm.Model,
    settings: Settings,
    priors: Priors,
    *,
    posterior: xr.DataTree | None,
    method: str,
    tolerance: float,
    random_seed: int,
    cores: int | None,
) -> Evidence:
    """Bridge sampling against a distribution of trees fitted to the draws, or else stepping stones."""
    if method not in ("auto", "stepping_stone", *["bridge"] * (not settings.mixed)):
        raise ModelError(f"method={method!r} cannot sum over this model's topologies. Use method='auto'.")
    tried: list[Estimate] = []
    limit = max(_RELIABLE_ERROR, tolerance)
    if method != "stepping_stone" and not settings.mixed:
        draws = _draws(model, settings, priors, posterior, random_seed, cores)
        tried.append(_bridge(settings, priors, draws, np.random.default_rng(random_seed)))
    if method != "bridge" and not (tried and tried[0].se <= limit):
        tried.append(_stepping_stones(settings, priors, random_seed))
    best = min(tried, key=lambda estimate: np.nan_to_num(estimate.se, nan=np.inf))
    notes = [
        f"The error of the {e.method} estimate is {e.se:.2g}; draw more." for e in tried if not e.se <= limit
    ]
    disagree = posterior is not None and best.method == "bridge" and posterior.attrs.get("problems")
    notes += [f"In the posterior, {disagree}."] * bool(disagree)
    reliable = bool(best.se <= limit and not disagree)
    return Evidence(log=best.log, se=best.se, method=best.method, reliable=reliable, notes=tuple(notes))


def _draws(
    model: pm.Model, settings: Settings, priors: Priors, posterior: Any, seed: int, cores: int | None
) -> tuple[NDArray, NDArray, NDArray]:
    """Parents, lengths and values, as (chain, draw, ...)."""
    if posterior is None or math.prod(posterior["posterior"].sizes[dim] for dim in ("chain", "draw")) < 100:
        rows = run_chains(settings, priors, random_seed=seed, cores=cores)
        return rows["parents"], rows["edges"], rows["parameters"]
    point, chains = parameter_draws(model, posterior), posterior["posterior"].sizes["chain"]
    parents, lengths = (point[settings.variables[name].name] for name in ("topology", "branch_length"))
    values = np.tile(settings.values, (len(parents), 1))
    for name, where in settings.free.items():
        values[:, where] = point[settings.variables[name].name].reshape(len(values), -1)
    parents, lengths, values = (
        array.reshape(chains, -1, array.shape[1]) for array in (parents, lengths, values)
    )
    return parents, lengths, values


def _bridge(
    settings: Settings, priors: Priors, draws: tuple[NDArray, ...], rng: np.random.Generator
) -> Estimate:
    """Each half of the draws fits the proposal for the other."""
    bench, (a, b, c) = settings.bench(), priors.tables.lengths

    def log_ratio(sample: Sample, proposal: TreeProposal) -> NDArray:
        forest, total = sample.forest, sample.forest.lengths.sum(axis=1)
        density = log_priors(priors.tables.values, sample.values) + priors.constant
        density += a * np.log(total) - b * total + c * np.log(forest.lengths).sum(axis=1)
        for draw in np.flatnonzero(np.isfinite(density)):
            bench.place(forest.topologies[forest.which[draw]], forest.lengths[draw])
            set_process(bench.messages, sample.values[draw], settings.groups)
            density[draw] += log_likelihood(bench.messages)
        return np.nan_to_num(
            density - proposal.log_density(sample), nan=-np.inf, posinf=np.inf, neginf=-np.inf
        )

    pieces = [np.array_split(array, 2, int(len(array) == 1)) for array in draws]
    halves = [
        Sample(Forest(settings.alignment.taxa, parents, lengths), values.reshape(-1, values.shape[-1]))
        for parents, lengths, values in zip(*pieces, strict=True)
    ]
    found = []
    for fitting, other in (halves, halves[::-1]):
        proposal = TreeProposal(fitting, priors.tables.values)
        with np.errstate(all="ignore"):
            old, new = (
                log_ratio(other, proposal),
                log_ratio(proposal.draw(2 * len(other.values), rng), proposal),
            )
        if np.isfinite(old).mean() < 0.1:
            return Estimate(np.nan, np.inf, "bridge")
        # A tree that the proposal lacks has an infinite ratio, and any large one counts the same.
        old = np.minimum(old, old[np.isfinite(old)].max() + 10)
        found.append(solve_bridge(old.reshape(other.forest.shape), new))
    logs, proposal_errors, posterior_errors = np.transpose(found)
    se = np.sqrt((proposal_errors**2).sum() + posterior_errors.sum() ** 2) / 2
    return Estimate(float(logs.mean()), float(max(se, abs(logs[0] - logs[1]) / 2)), "bridge")


def _stepping_stones(settings: Settings, priors: Priors, seed: int) -> Estimate:
    """Independent runs from the posterior to the prior (Xie et al. 2011); their spread is the error."""
    stones = 40 + 4 * len(settings.alignment.taxa)
    heats, logs, bench = np.linspace(1, 0, stones + 1) ** 5, [], settings.bench()
    for own in np.random.SeedSequence(seed).spawn(_STONE_RUNS):
        chain, total = Chain(settings, priors.tables, own, 0, 0), 0.0
        chain.advance(bench, 300, True)
        for above, heat in pairwise(heats):
            chain.ladder.heats[0] = heat
            chain.advance(bench, _STONE_CYCLES // 4, True)
            tops = np.array([chain.advance(bench, 1, False) for _ in range(_STONE_CYCLES)])
            total += logsumexp((above - heat) * tops) - math.log(len(tops))
        logs.append(total)
    se = float(np.std(logs, ddof=1) / math.sqrt(len(logs)))
    return Estimate(float(logsumexp(logs) - math.log(len(logs))), se, "stepping stone")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CladeBayesFactor(Displayed, Result):
    """The evidence of the trees in which a branch sets ``taxa`` apart, against that of all other trees."""

    taxa: frozenset[str]
    log: float
    se: float
    """NaN for a bound."""
    bound: str
    """``"lower"`` if every draw has the clade and ``"upper"`` if none has, so that ``log`` is a bound."""
    prior: float
    posterior: float

    def _display(self) -> tuple[list[str], None]:
        size = {"lower": "at least ", "upper": "at most ", "": ""}[self.bound] + f"{self.log:.2f}"
        error = "" if self.bound else f" ± {self.se:.2g}"
        return [
            f"Log Bayes factor for the clade {listing(sorted(self.taxa))}: {size}{error}",
            f"Its probability goes from {self.prior:.3g} to {self.posterior:.3g}",
        ], None


def clade_bayes_factor(posterior: Any, taxa: Iterable[str], *, name: str | None = None) -> CladeBayesFactor:
    """The posterior odds that ``taxa`` form one side of a split, over the odds under the uniform prior.

    If all draws agree, the result is a bound: the other outcome is given three of the effective draws of the
    tree length. In a large tree the prior odds of any clade are tiny, so also read its posterior probability.
    """
    forest, clade = Forest.of(posterior, name), frozenset([taxa] if isinstance(taxa, str) else taxa)
    if unknown := clade - set(forest.taxa):
        raise InputError(
            f"The trees have no taxa {listing(sorted(unknown))}. They have {listing(forest.taxa)}."
        )
    inside, outside = len(clade), len(forest.taxa) - len(clade)
    if min(inside, outside) < 2:
        raise InputError(
            f"Every tree sets {listing(sorted(clade))} apart. Leave two taxa or more on each side."
        )
    flipped = forest.taxa[0] in clade
    bits = sum(1 << tip for tip, taxon in enumerate(forest.taxa) if (taxon in clade) != flipped)
    split = forest.bits.index(bits) if bits in forest.bits else -1
    present = (forest.splits == split).any(axis=1).reshape(forest.shape).astype(float)
    log_prior = log_topologies(inside + 1) + log_topologies(outside + 1) - log_topologies(len(forest.taxa))
    p, bound = float(present.mean()), {0.0: "upper", 1.0: "lower"}.get(present.mean(), "")
    series = forest.lengths.sum(axis=1).reshape(forest.shape) if bound else present
    size = min(float(np.nan_to_num(effective_size(series), nan=1.0)), present.size)
    share = abs(p - min(3 / size, 0.5)) if bound else p
    return CladeBayesFactor(
        taxa=clade,
        log=math.log(share / (1 - share)) - log_prior + math.log1p(-math.exp(log_prior)),
        se=math.nan if bound else 1 / math.sqrt(size * p * (1 - p)),
        bound=bound,
        prior=math.exp(log_prior),
        posterior=p,
    )
