"""Groups of units, such as subjects or sequences, for leave-one-group-out cross-validation."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from likebayes_pm.core.draws import count_draws, parameter_draws
from likebayes_pm.core.errors import InputError, ModelError, listing, plural
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Likelihood, Point
from likebayes_pm.inference.evidence.bridge import capped_sample_size, solve_bridge
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.units import Units, units
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.sampling.starts import posterior_chains

_REFIT_DRAWS = 2000  # a chain
_REFIT_CHAINS = 4
_DRAWS_AT_ONCE = 500


class UnitGroups:
    """A division of a model's data into groups that are independent given the parameters."""

    def __init__(self, model: pm.Model, by: Any) -> None:
        self.model, self.parts = model, units(model)
        self.name = by if isinstance(by, str) else "group"
        self._likelihoods = {each.rv.name: each for each in likelihoods(model)}
        labels = [_labels(model, part, by, self._likelihoods.get(part.name)) for part in self.parts]
        present = np.concatenate([part.counts.ravel() > 0 for part in self.parts])
        codes, found = pd.factorize(np.concatenate([each.ravel() for each in labels])[present])
        if (codes < 0).any():
            raise InputError("by has missing labels. Give every unit a group.")
        self.labels: list[Any] = found.tolist()
        if len(self.labels) < 2:
            raise InputError(f"by puts all the data in the group {listing(self.labels)}. Give two or more.")
        self.n_terms = len(present)
        self._present = np.flatnonzero(present)
        self._members = sparse.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        self._group_of = np.full(self.n_terms, -1)
        self._group_of[present] = codes

    def terms(self, draws: Point) -> NDArray:
        """(draw, group): the log probability of each group's data."""
        work = workspace(self.model)

        def unit_terms() -> list[Any]:
            # A chain's leave-one-out terms do not add up to the probability of a sequence; its density's do.
            return [
                (work.unit_terms if part.independent else work.terms.likelihood)[part.name]
                for part in self.parts
            ]

        found = work.evaluate("terms of groups", unit_terms, draws, stable=True)
        return np.hstack([terms.reshape(len(terms), -1) for terms in found])[:, self._present] @ self._members

    @property
    def can_refit(self) -> bool:
        """Whether NUTS can sample the posterior without one group."""
        if workspace(self.model).discrete or closed_forms.own_route(self.model, "sample") is not None:
            return False
        _, data = self._without(0)
        return all(value is not None for value in data.values())

    def refit(self, group: int, posterior: xr.Dataset, seed: int, cores: int | None) -> tuple[float, float]:
        """The log predictive density of one group given all the others, and its Monte Carlo error.

        It is the ratio of the normalising constants of the posteriors with and without the group. A bridge
        between draws of both estimates that far better than the mean of the group's likelihood over the second.
        """
        with_group = self._terms_of(group, parameter_draws(self.model, posterior))
        without_group = self._terms_of(group, self._draws_without(group, seed, cores))
        log, refit_error, posterior_error = solve_bridge(
            with_group.reshape(posterior.sizes["chain"], -1), without_group
        )
        # `solve_bridge` takes its second sample to be independent, and NUTS's draws are not.
        ranks = rankdata(without_group).reshape(_REFIT_CHAINS, -1)
        refit_error *= np.sqrt(ranks.size / capped_sample_size(ranks))
        return log, float(np.hypot(refit_error, posterior_error))

    def _terms_of(self, group: int, draws: Point) -> NDArray:
        blocks = (
            {name: values[first : first + _DRAWS_AT_ONCE] for name, values in draws.items()}
            for first in range(0, count_draws(draws), _DRAWS_AT_ONCE)
        )
        return np.concatenate([self.terms(block)[:, group] for block in blocks])

    def _without(self, group: int) -> tuple[dict[str, NDArray], dict[str, Any]]:
        """Weights that drop a group from the independent likelihoods, and data that lack it for the chains."""
        ends = np.cumsum([part.counts.size for part in self.parts])
        others = np.split((self._group_of != group) & (self._group_of >= 0), ends[:-1])
        weights, data = {}, {}
        for part, flat in zip(self.parts, others, strict=True):
            kept = flat.reshape(part.counts.shape)
            if part.independent:
                weights[part.name] = kept.astype(float)
            else:
                data[part.name] = self._likelihoods[part.name].with_missing(~kept)
        return weights, data

    def _draws_without(self, group: int, seed: int, cores: int | None) -> Point:
        weights, data = self._without(group)
        density = workspace(self.model).density(list(weights))
        target = density.bind(density.space.layout(), data, weights)
        chains = posterior_chains(
            self.model,
            target,
            seed=seed,
            chains=_REFIT_CHAINS,
            draws=_REFIT_DRAWS,
            cores=cores,
            progressbar=False,
        )
        return target.layout.constrain(chains.flat)


def _labels(model: pm.Model, part: Units, by: Any, likelihood: Likelihood | None) -> NDArray:
    """The group of each of one likelihood's terms."""
    sequences = None if likelihood is None else likelihood.sequence_labels()
    column = None if likelihood is None else likelihood.sequence_column()
    if (part.counts > 1).any() or not part.dims:
        raise ModelError(
            f"{part.name} does not list its {plural(part.unit)} one by one, so they cannot be grouped. "
            "Give the model a row for each."
        )
    if not part.independent and sequences is None:
        raise ModelError(f"The {plural(part.unit)} of {part.name} depend on each other. Leave by= out.")
    if not isinstance(by, str):
        labels = _along_axis(_given_labels(model, part, by), 0, part)
    elif axes := [axis for axis, dim in enumerate(part.dims) if by in (dim, dim.rpartition("::")[2])]:
        names = part.labels(model).get(part.dims[axes[0]]) or range(part.counts.shape[axes[0]])
        labels = _along_axis(np.array(names, dtype=object), axes[0], part)
    elif by in ("sequence", column) and sequences is not None:
        labels = sequences.astype(object)
    else:
        known = [*part.dims, "sequence"] if sequences is not None else part.dims
        raise InputError(
            f"by is {by!r}, and {part.name} can be divided along {listing(known)}. "
            f"Name one of those, or give a label for each {part.unit}."
        )
    if sequences is not None and (pd.Series(labels).groupby(sequences).nunique() > 1).any():
        raise InputError(
            f"by divides a sequence of {part.name}, whose {plural(part.unit)} depend on each other. "
            'Keep each sequence in one group, as by="sequence" does.'
        )
    return labels


def _given_labels(model: pm.Model, part: Units, by: Any) -> NDArray:
    """The user's labels, for each unit or each row of units. A Series is matched to named rows by its index."""
    rows = part.labels(model).get(part.dims[0])
    if isinstance(by, pd.Series) and rows is not None and by.index.is_unique:
        places = by.index.astype(str).get_indexer([str(row) for row in rows])
        numbered = rows == list(range(len(rows)))
        if (places >= 0).all() and not (numbered and len(by) == len(rows)):
            by = by.iloc[places]
    labels = np.asarray(by, dtype=object)
    if labels.shape not in (part.counts.shape, part.counts.shape[:1]):
        raise InputError(
            f"by has shape {labels.shape}, and the {plural(part.unit)} of {part.name} have shape "
            f"{part.counts.shape}. Give a label for each; if rows were left out of the model, give a Series."
        )
    return labels


def _along_axis(labels: NDArray, axis: int, part: Units) -> NDArray:
    """``labels``, which run along one axis of the terms or along all, with an entry for every term."""
    if labels.ndim == 1:
        labels = np.expand_dims(labels, tuple(other for other in range(part.counts.ndim) if other != axis))
    return np.broadcast_to(labels, part.counts.shape)
