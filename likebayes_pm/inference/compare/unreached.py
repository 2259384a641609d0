"""Units whose leave-one-out posterior lies partly where the full posterior has no draws.

Importance weights only reweigh the draws that there are. If one unit alone rules out some parameter values, as
a sighting rules out an empty site and the largest value a lower ceiling, no draw has them. The weights then
look healthy, and the unit seems better predicted than it is. So coordinates are moved, one at a time, to see
whether a Metropolis step without the unit would go there.
"""

from collections.abc import Iterator

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.draws import count_draws
from likebayes_pm.core.ops import LikelihoodOp
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.pointwise import grouped_terms, log_prior_terms
from likebayes_pm.inference.model.units import Units
from likebayes_pm.inference.model.workspace import workspace

_MOVES = 64  # of each coordinate
_MAX_COORDINATES, _MAX_CONTINUOUS_ENTRIES = 40, 2
_MARGIN = 2.0  # how far a unit's log density must fall below its lowest in the draws
_NEGLIGIBLE = 0.05  # share of the moves


def unreached_units(
    model: pm.Model, groups: list[list[Units]], draws: Point, counts: NDArray, lowest: NDArray
) -> NDArray:
    """A flag for each column of `grouped_terms`, given its ``counts`` of units and its ``lowest`` term."""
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
