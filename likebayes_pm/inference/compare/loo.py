"""Leave-one-out cross-validation (LOO) over the units that each likelihood declares.

The method is Pareto-smoothed importance sampling, PSIS (Vehtari, Gelman and Gabry 2017).
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.draws import count_draws, parameter_draws
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, counted, listing, warn
from likebayes_pm.core.ops import LikelihoodOp
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Point
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.compare.unit_groups import UnitGroups
from likebayes_pm.inference.evidence.given_draws import MIN_DRAWS, as_posterior, require_own_posterior
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.pointwise import grouped_terms, log_prior_terms
from likebayes_pm.inference.model.roles import imputed_jointly, require_split
from likebayes_pm.inference.model.units import Units, ambiguous_units_note, count_units, group_by_unit, units
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.sampling.diagnostics import are_independent, relative_efficiency
from likebayes_pm.inference.sampling.sample import sample

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_MAX_TERMS = 6 * 10**7  # over all draws; a longer sample is thinned
_TERMS_IN_A_BLOCK = 2**21
_MIN_THINNED_DRAWS = 400
_MAX_LISTED_UNITS = 10**6  # with more, ``elpd_i`` has an entry for each kind of unit
_MAX_REFITS = 100
_MAX_GROUP_INFLUENCE = 0.4  # in effective parameters; an effect that one group alone decides gives about 1
_MAX_REFIT_ERROR = 0.3  # the Monte Carlo error of a group's log predictive density

# For `_unreached_units`
_MOVES = 64  # of each coordinate
_MAX_COORDINATES, _MAX_CONTINUOUS_ENTRIES = 40, 2
_MARGIN = 2.0  # how far a unit's log density must fall below its lowest in the draws
_NEGLIGIBLE = 0.05  # share of the moves


@route
def loo(
    model: pm.Model,
    posterior: xr.DataTree | None = None,
    *,
    by: Any = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
) -> "ELPDData":
    r"""Leave-one-out predictive accuracy, by ArviZ's Pareto-smoothed importance sampling.

    .. math:: \mathrm{elpd} = \sum_i \log p(y_i \mid y_{-i})

    The unit left out is the one that the likelihood declares: an individual of a table of counts, a site of an
    alignment, a row, or one step of a hidden chain given all the others. Observed variables along the same
    named dimensions are one row; others are pooled, with a warning if they may be of the same rows. A long
    sample is thinned to keep at most 60 million terms in memory.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    posterior
        Draws from any sampler. They are checked against the model's density, and refused if they are not of
        its posterior. By default `sample` makes them, with ``random_seed`` and ``cores``.
    by
        Leave out whole groups, to ask how well the model predicts a new one. Give a label for each unit, the
        name of a dimension of the data, or ``"sequence"`` for the sequences of a chain. Importance sampling
        often fails for a group with an effect of its own, so up to 100 such groups are sampled again without
        their data. Their Pareto k is then 0, or infinite if the Monte Carlo error is still above 0.3.
    random_seed
        A whole number or a Generator, to repeat the result.
    cores
        How many cores to use; by default all. The result does not depend on them.

    Returns
    -------
    arviz.ELPDData
        The ``elpd``, which is best when highest, and its ``se``. ``elpd_i`` has each unit's term, along a
        dimension named for the unit.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.poisson([3, 5, 2, 4, 6, 3, 4, 1, 5])
    >>> round(lb.loo(model, random_seed=1).elpd)
    -18
    """
    if by is not None:
        return _leave_groups_out(model, posterior, by, resolve_seed(random_seed), cores)
    result = psis_loo(model, posterior, random_seed, cores)
    if note := ambiguous_units_note(model):
        warn(note, ReliabilityWarning)
    return result


def psis_loo(
    model: pm.Model, posterior: xr.DataTree | None, random_seed: RandomSeed = None, cores: int | None = None
) -> "ELPDData":
    """`loo` without its warning of ambiguous units, for an analysis, which already has a note of them."""
    _require_terms(model)
    parts = units(model)
    groups = group_by_unit(model, parts)
    counts = np.concatenate([group[0].counts.ravel() for group in groups])
    total, unit = count_units(model, parts)
    if total < 2:
        raise ModelError(
            f"The data are a single {unit}, so none can be left out. Compare by evidence instead."
        )
    dataset = _thinned(_draws(model, posterior, random_seed, cores), len(counts))
    draws = parameter_draws(model, dataset)
    found = _importance_sample(partial(grouped_terms, model, groups), len(counts), draws, dataset)
    counts = counts[counts > 0]
    if found.enough_draws:
        with np.errstate(all="ignore"):
            unreached = _unreached_units(model, groups, draws, counts, found.lowest)
        if unreached.any():
            found.pareto_k[unreached] = np.inf
            warn(
                f"LOO is too high: without one {unit}, the parameters can take values that no draw has. That was "
                f"found for {counted(int(unreached.sum()), 'term')}, now with an infinite Pareto k. Sum out any "
                "discrete latent variable, refit without each such term, or compare by evidence.",
                ReliabilityWarning,
            )
    return found.as_arviz(counts, unit)


def _leave_groups_out(
    model: pm.Model, posterior: xr.DataTree | None, by: Any, seed: int, cores: int | None
) -> "ELPDData":
    _require_terms(model)
    groups = UnitGroups(model, by)
    dataset = _thinned(_draws(model, posterior, seed, cores), len(groups.labels))
    found = _importance_sample(groups.terms, groups.n_terms, parameter_draws(model, dataset), dataset)
    failed = found.pareto_k > found.good_k
    # A group with an effect of its own has a true k near 1, whose estimate can by chance fall below the limit.
    doubtful = np.flatnonzero(failed | (found.fitted - found.elpd > _MAX_GROUP_INFLUENCE))
    if groups.can_refit and failed.sum() <= _MAX_REFITS:
        for group in doubtful[np.argsort(-found.pareto_k[doubtful])][:_MAX_REFITS]:
            elpd, error = groups.refit(group, dataset, seed + 1 + int(group), cores)
            if np.isfinite(elpd):
                found.elpd[group] = elpd
            found.pareto_k[group] = 0.0 if error < _MAX_REFIT_ERROR else np.inf
    if unreliable := [
        label for label, k in zip(groups.labels, found.pareto_k, strict=True) if k > found.good_k
    ]:
        warn(
            f"LOO is not reliable for {counted(len(unreliable), 'group')}: {listing(unreliable)}. "
            "Their Pareto k is too high. Fit the model without them and use score, or compare by evidence.",
            ReliabilityWarning,
        )
    return found.as_arviz(np.ones(len(groups.labels), int), groups.name, groups.labels)


def _require_terms(model: pm.Model) -> None:
    require_split(model)
    if names := [rv.name for rv in imputed_jointly(model)]:
        raise ModelError(
            f"LOO would have to integrate out {listing(names)}. Drop the incomplete rows, or use evidence."
        )


def _draws(
    model: pm.Model, posterior: xr.DataTree | None, random_seed: RandomSeed, cores: int | None
) -> xr.Dataset:
    """The user's draws, checked, or else new ones."""
    if posterior is not None:
        posterior = as_posterior(model, posterior)
        require_own_posterior(model, posterior)
    elif model.free_RVs:
        posterior = sample(
            model, random_seed=random_seed, cores=cores, progressbar=False, log_likelihood=False
        )
    else:
        return xr.Dataset(coords={"chain": [0], "draw": [0]})
    return posterior["posterior"].to_dataset().assign_attrs(independent=are_independent(posterior))


@dataclass
class _Estimates:
    """For each term: its log predictive density left out and left in, its Pareto k, and its lowest value."""

    elpd: NDArray
    fitted: NDArray
    pareto_k: NDArray
    lowest: NDArray
    n_draws: int
    enough_draws: bool

    @property
    def good_k(self) -> float:
        return float(min(1 - 1 / np.log10(max(self.n_draws, 100)), 0.7))

    def as_arviz(self, counts: NDArray, unit: str, labels: list[Any] | None = None) -> "ELPDData":
        """``counts`` is the number of units that each term stands for."""
        from arviz_stats.utils import ELPDDataLOO

        total, estimate = int(counts.sum()), float(counts @ self.elpd)
        listed = counts if total <= _MAX_LISTED_UNITS else 1
        coords = None if labels is None else {unit: labels}
        return ELPDDataLOO(
            elpd=estimate,
            se=float(np.sqrt(counts @ (self.elpd - estimate / total) ** 2 * total / (total - 1))),
            p=float(counts @ (self.fitted - self.elpd)),
            n_samples=self.n_draws,
            n_data_points=total,
            scale="log",
            warning=bool((self.pareto_k > self.good_k).any()),
            good_k=self.good_k,
            elpd_i=xr.DataArray(np.repeat(self.elpd, listed), coords, unit, "elpd_i", {"unit": unit}),
            pareto_k=xr.DataArray(np.repeat(self.pareto_k, listed), coords, unit, "pareto_k"),
        )


def _importance_sample(
    terms_at: Callable[[Point], NDArray], width: int, draws: Point, dataset: xr.Dataset
) -> _Estimates:
    """PSIS for each column of ``terms_at(draws)``, which computes about ``width`` terms for each draw."""
    size, step = count_draws(draws), max(1, _TERMS_IN_A_BLOCK // width)
    efficiency = 1.0 if dataset.attrs.get("independent") else relative_efficiency(dataset)
    blocks, which = _distinct(
        terms_at({name: values[i : i + step] for name, values in draws.items()}) for i in range(0, size, step)
    )
    found = []
    for distinct in range(which.max() + 1):
        terms = np.concatenate([block[:, places[distinct]] for block, places in blocks])
        found.append((*_leave_out(terms, efficiency), terms.min()))
    elpd, fitted, pareto_k, lowest = np.array(found)[which].T
    enough_draws = not draws or size >= MIN_DRAWS
    if not enough_draws:
        pareto_k[:] = np.inf
    return _Estimates(elpd, fitted, pareto_k, lowest, size, enough_draws)


def _thinned(dataset: xr.Dataset, terms: int) -> xr.Dataset:
    """As many of the draws as fit in memory with this many terms each."""
    stride = ceil(dataset.sizes["chain"] * dataset.sizes["draw"] * terms / _MAX_TERMS)
    dataset = dataset.isel(draw=slice(None, None, stride))
    if stride > 1 and dataset.sizes["chain"] * dataset.sizes["draw"] < _MIN_THINNED_DRAWS:
        raise ModelError(
            f"LOO handles up to {_MAX_TERMS // _MIN_THINNED_DRAWS:,} terms, and this model has {terms:,}. "
            "Compare by evidence or BIC, or score held-out data with lb.score."
        )
    return dataset


def _leave_out(terms: NDArray, efficiency: float) -> tuple[float, float, float]:
    """One unit's log predictive density without it and with it, and the Pareto shape of its weights."""
    from arviz_stats.base import array_stats

    if terms.min() == terms.max():
        return terms[0], terms[0], 0.0
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            weights, shape = array_stats.psislw(terms, r_eff=efficiency)
        except (ValueError, IndexError):
            weights, shape = terms, np.nan
        if np.isnan(shape):  # too few draws, or a tail of weights that are tied or have underflowed
            weights = -terms - _log_sum(-terms)
            shape = 0.0 if len(terms) >= 30 and weights.max() < np.log(0.1) else np.inf
        return _log_sum(weights + terms), _log_sum(terms) - np.log(len(terms)), float(shape)


def _log_sum(logs: NDArray) -> float:
    """SciPy's ``logsumexp`` without its overhead, which would be paid for every unit."""
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))


def _distinct(blocks: Iterable[NDArray]) -> tuple[list[tuple[NDArray, NDArray]], NDArray]:
    """Keep one of each set of equal columns in a matrix that arrives a block of rows at a time.

    Units with the same data have the same terms. Returns each block's kept columns with the place there of
    every distinct column, and which of the distinct columns each unit has.
    """
    kept: list[tuple[NDArray, NDArray]] = []
    first = which = np.zeros(0, dtype=int)
    for block in blocks:
        if not kept or (len(first) < len(which) and (block != block.take(first[which], axis=1)).any()):
            # Columns count as equal if they agree in these, and were equal in the earlier blocks.
            keys = [block[0], block[-1], block.sum(axis=0)]
            if kept:
                keys.append(which)
            _, first, which = np.unique(np.column_stack(keys), axis=0, return_index=True, return_inverse=True)
        kept.append((block.take(first, axis=1), which))
    return [(block, then[first]) for block, then in kept], which


def _unreached_units(
    model: pm.Model, groups: list[list[Units]], draws: Point, counts: NDArray, lowest: NDArray
) -> NDArray:
    """Flag the units whose leave-one-out posterior lies partly where the full posterior has no draws.

    Importance weights only reweigh the draws that there are. If one unit alone rules out some parameter values,
    as a sighting rules out an empty site, no draw has them. The weights then look healthy, and the unit seems
    better predicted than it is. So coordinates are moved, one at a time, to see whether a Metropolis step without
    the unit would go there.

    ``counts`` and ``lowest`` give each column of `grouped_terms` its number of units and its lowest term.
    """
    flagged, rng = np.zeros(len(counts), dtype=bool), np.random.default_rng(0)
    if not (coordinates := list(_coordinates(model, draws))[:_MAX_COORDINATES]):
        return flagged
    rows = rng.choice(count_draws(draws), _MOVES)
    start = {name: values[rows] for name, values in draws.items()}
    prior, before = _log_prior(model, start), grouped_terms(model, groups, start)
    for name, entry in coordinates:
        moved = start | {name: _moved(start[name], draws[name], entry, rng)}
        prior_change = _log_prior(model, moved) - prior
        if not (allowed := np.isfinite(prior_change)).any():
            continue
        terms = grouped_terms(model, groups, {key: values[allowed] for key, values in moved.items()})
        terms = np.where(np.isnan(terms), -np.inf, terms)
        # For each move, the unit that it harms most, and the chance of accepting it without that unit.
        worst = (terms - lowest).argmin(axis=1)
        beyond = (terms - lowest).min(axis=1) < -_MARGIN
        remaining = counts - (np.arange(len(counts)) == worst[:, None])
        change = prior_change[allowed] + ((terms - before[allowed]) * remaining).sum(1, where=remaining > 0)
        accepted = np.where(beyond, np.nan_to_num(np.exp(np.minimum(change, 0))), 0.0)
        flagged |= np.bincount(worst, accepted, len(counts)) > _NEGLIGIBLE * _MOVES
    return flagged


def _coordinates(model: pm.Model, draws: Point) -> Iterator[tuple[str, int]]:
    """The entries worth moving: discrete variables first, and within a variable those that vary least."""
    work = workspace(model)
    if closed_forms.own_route(model, "sample") is not None:
        return
    # A family's compiled likelihood is positive throughout the range of its parameters.
    compiled = any(isinstance(v.owner_op, LikelihoodOp) for v in ancestors(work.terms.likelihood.values()))
    continuous = [] if compiled else [name for name in draws if name not in work.discrete]
    for name in (*work.discrete, *continuous):
        entries = np.argsort(draws[name].std(axis=0), axis=None, kind="stable")
        for entry in entries if name in work.discrete else entries[:_MAX_CONTINUOUS_ENTRIES]:
            yield name, int(entry)


def _moved(start: NDArray, draws: NDArray, entry: int, rng: np.random.Generator) -> NDArray:
    """``start`` with one entry shifted by about two standard deviations of its ``draws``."""
    moved = start.reshape(len(start), -1).copy()
    steps = rng.normal(size=len(start))
    spread = 2 * draws.reshape(len(draws), -1)[:, entry].std()
    if start.dtype.kind == "f":
        moved[:, entry] += spread * steps
    else:
        # An integer above all those drawn might index past an array.
        ends = moved[:, entry] + np.sign(steps) * np.maximum(1, np.round(spread * abs(steps)))
        moved[:, entry] = np.clip(ends, min(0, draws.min()), draws.max())
    return moved.reshape(start.shape)


def _log_prior(model: pm.Model, draws: Point) -> NDArray:
    terms = log_prior_terms(model, draws).values()
    return np.sum([term.reshape(len(term), -1).sum(axis=1) for term in terms], axis=0)
