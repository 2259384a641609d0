"""A digest of what a model's likelihood explains, to tell whether two models can be compared.

They must explain the same observations, and agree for each on whether it has a probability or a density: a
density changes with the unit of measurement and a probability does not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable

from likebayes_pm.core.errors import ModelError, counted
from likebayes_pm.core.factory.scales import scale_sources
from likebayes_pm.core.graphs import current_values, interpret, random_parents, substitute, unwrap
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Likelihood, Measure, SampleSpace
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import checksum
from likebayes_pm.inference.model.corrections import is_count_typed_as_real
from likebayes_pm.inference.model.roles import likelihood_potentials
from likebayes_pm.inference.model.workspace import workspace

_ROUNDINGS = (pt.round_half_to_even, pt.round_half_away_from_zero, pt.floor, pt.ceil)
_SMALLEST_STEP = 1e-200
_SMALLEST_JUMP = 1e-4  # in the log density, between neighbouring floats
_MAX_CELLS = 10**6  # for a digest of single entries
_OFF_CENTRE = 0.137  # at round values of the parameters, a probability and a density could be equal by chance


def measures(model: pm.Model, dist: Variable, value: NDArray) -> NDArray:
    """The `Measure` of each entry of ``value`` under ``dist``, whose parameters may be variables of ``model``."""
    found = _measures(dist if _is_plain(dist) else _at_typical_point(model, dist), value)
    return np.broadcast_to(found, value.shape)


def _is_plain(dist: Variable) -> bool:
    """Whether the type of the values tells all: discrete ones have probabilities, and others densities."""
    op = dist.owner.op
    if isinstance(op, PartialObservedRV):
        return False
    standard = isinstance(op, RandomVariable) and not isinstance(op, CustomDistRV)
    return standard or not dist.dtype.startswith("float") or bool(getattr(op, "ndim_supp", 0))


def _at_typical_point(model: pm.Model, dist: Variable) -> Variable:
    """A copy of ``dist`` with numbers in place of the model's random variables."""
    layout = workspace(model).space().layout()
    point = layout.point(layout.centre + _OFF_CENTRE)
    numbers = {
        rv: pt.constant(point[rv.name], dtype=rv.dtype) if rv.name in point else model.rvs_to_values[rv]
        for rv in random_parents(model, dist.owner.inputs)
    }
    return substitute([dist.owner.clone().outputs[dist.index]], numbers)[0]


def _measures(dist: Variable, value: NDArray) -> NDArray:
    dist = unwrap(dist)
    op, inputs = dist.owner.op, dist.owner.inputs
    if not dist.dtype.startswith("float") or op in _ROUNDINGS or is_count_typed_as_real(dist):
        return np.array(Measure.MASS)
    if _is_plain(dist):
        return np.array(Measure.DENSITY)
    if isinstance(op, PartialObservedRV):
        [missing] = current_values([inputs[1]])
        filled = np.zeros(missing.shape)
        filled[~missing] = value.ravel()
        return np.broadcast_to(_measures(inputs[0], filled), filled.shape)[~missing].reshape(value.shape)
    if isinstance(op, pm.DiracDelta):
        return np.where(value == current_values([inputs[-1]])[0], Measure.MASS, Measure.DENSITY)
    if isinstance(op, CensoredRV) or op == pt.clip:
        bounds = current_values([bound for bound in inputs[1:] if bound is not inputs[0]])
        censored = reduce(np.logical_or, (value == bound for bound in bounds), np.array(False))
        return np.where(censored, Measure.MASS, _measures(inputs[0], value))
    if isinstance(op, MixtureRV):
        return _of_mixture(inputs[2:], value)
    if isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:
        return _measures(op.fgraph.bind(inputs)[dist.index], value)
    if isinstance(op, SymbolicRandomVariable) and not isinstance(op, CustomSymbolicDistRV):
        # Of PyMC's others only a hurdle holds a DiracDelta, which alone explains the zeros.
        atoms = [part for part in inputs if isinstance(part.owner_op, pm.DiracDelta)]
        return _measures(atoms[0], value) if atoms else np.array(Measure.DENSITY)
    return _by_jumps(dist, value)


def _of_mixture(components: list[Variable], value: NDArray) -> NDArray:
    """PyMC adds up the components' terms, even where one is a probability and another a density."""
    stacked = len(components) == 1  # along the last axis of one distribution
    at = value[..., None] if stacked else value
    found = [_measures(part, at) for part in components]
    if not any(kinds.any() for kinds in found):
        return np.array(Measure.DENSITY)
    mass = density = np.zeros(value.shape, bool)
    for part, kinds in zip(components, found, strict=True):
        possible = _log_densities(part, [at])[0] > -np.inf
        mass = mass | (possible & (kinds != Measure.DENSITY)).reshape(*value.shape, -1).any(axis=-1)
        density = density | (possible & (kinds != Measure.MASS)).reshape(*value.shape, -1).any(axis=-1)
    return np.select([mass & density, mass], [Measure.BOTH, Measure.MASS], Measure.DENSITY)


def _by_jumps(dist: Variable, value: NDArray) -> NDArray:
    """For a user's own formula: a point mass differs from the density just below it and just above it.

    A formula that tests ``value > 0`` says nothing true below 0, so at either end of the data one side is enough.
    """
    step = np.maximum(4 * np.spacing(abs(value)), _SMALLEST_STEP)
    here, *beside = _log_densities(dist, [value, value - step, value + step])
    if here.ndim < value.ndim:  # the formula gives only a total
        return np.array(Measure.DENSITY)
    below, above = ~np.isclose(beside, here, rtol=1e-6, atol=_SMALLEST_JUMP)
    lowest = (value == value.min(initial=np.inf)) & above & np.isfinite(beside[1])
    highest = (value == value.max(initial=-np.inf)) & below & np.isfinite(beside[0])
    return np.where(np.isfinite(here) & ((below & above) | lowest | highest), Measure.MASS, Measure.DENSITY)


def _log_densities(dist: Variable, values: list[NDArray]) -> list[NDArray]:
    value = pt.tensor(dtype=dist.dtype, shape=values[0].shape)
    function = interpret([value], [pm.logp(dist, value, warn_rvs=False)], stable=True)
    return [function(array)[0] for array in values]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DataSignature(Result):
    """Checksums of a model's observations that do not depend on how its family stores them."""

    observations: int
    widths: tuple[int, ...]
    """How many numbers make one observation, for each observed variable."""
    discrete: tuple[bool, ...]
    """False if any value has a density, and True if any has a probability."""
    given: str
    log_orderings: float
    digests: dict[str, str]
    hidden: bool
    """Whether some data sits inside a Potential, where it cannot be seen."""
    ambiguous: int = 0
    """How many values get the sum of a probability and a density."""
    prior_scales: dict[str, list[list[float]]] = field(default_factory=dict)
    """Which parts of the data the default priors took their scales from."""

    def __repr__(self) -> str:
        return f"<Checksums of {counted(self.observations, 'observation')}>"


def _hashes(values: NDArray) -> NDArray:
    """A hash of each row, the same for equal numbers of any type. Adding 0.0 turns -0.0 into 0.0."""
    values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    hashes = np.zeros(len(values), dtype=np.uint64)
    for column in values.T:
        plain = column.astype(object) if column.dtype.kind in "OU" else column.astype(float) + 0.0
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(plain)
    return hashes


def _multiset(hashes: list[NDArray], counts: list[NDArray] | None = None) -> str:
    """A checksum of how often each hash occurs, in whatever order. ``counts`` are 1 by default."""
    unique, which = np.unique(np.concatenate([np.zeros(0, np.uint64), *hashes]), return_inverse=True)
    weights = np.ones(len(which)) if counts is None else np.concatenate([np.zeros(0), *counts])
    totals = np.bincount(which, weights, len(unique))
    return checksum([unique[totals > 0], totals[totals > 0]])


def _digests(prefix: str, spaces: list[SampleSpace], values: list[NDArray]) -> dict[str, str]:
    hashes = [_hashes(array) for array in values]
    counts = [
        np.ones(len(h)) if s.counts is None else np.ravel(s.counts)
        for s, h in zip(spaces, hashes, strict=True)
    ]
    digests = {f"{prefix}contents": _multiset(hashes, counts)}
    if all(space.counts is None for space in spaces):
        digests[f"{prefix}listing"] = checksum(hashes)  # for pairing two models' terms, unit by unit
    if all(space.ordered and space.counts is None for space in spaces):
        digests[f"{prefix}order"] = "".join(sorted(checksum([h]) for h in hashes))
    return digests


def _sample_space(likelihood: Likelihood) -> SampleSpace:
    """The declared space, with the measure of each value filled in."""
    space, rv = likelihood.sample_space(), likelihood.rv
    shape = np.shape(space.observations)
    if space.measures is not None:
        return space
    if space.discrete or np.size(space.observations) != likelihood.value.size:
        return replace(
            space, measures=np.broadcast_to(Measure.MASS if space.discrete else Measure.DENSITY, shape)
        )
    if _sums_are_fixed(rv, likelihood.value):
        space = replace(space, given="the sum of each row")
    return replace(space, measures=measures(likelihood.model, rv, likelihood.value).reshape(shape))


def _sums_are_fixed(rv: Variable, value: NDArray) -> bool:
    """Whether the density of a row is over one dimension fewer than the row has, as a Dirichlet's is."""
    op = rv.owner.op
    if isinstance(op, MixtureRV):
        return _sums_are_fixed(rv.owner.inputs[-1], value)
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return op.ndim_supp > 0 and any(np.allclose(value.sum(axis=-1), total) for total in (0, 1))
    return isinstance(op, (pm.Dirichlet, pm.StickBreakingWeights, pm.ZeroSumNormal))


def _is_rows_of_counts(space: SampleSpace) -> bool:
    """Whether each observation counts the outcomes of a fixed number of trials."""
    return space.counts is None and space.log_orderings > 0


def _pooled(space: SampleSpace) -> SampleSpace:
    """Rows of counts as one table of their trials' outcomes. Any other space is left as it is."""
    if not _is_rows_of_counts(space):
        return space
    totals = np.sum(space.observations, axis=0)
    return SampleSpace(np.arange(len(totals)), True, totals)


def _other_forms(found: list[Likelihood], spaces: list[SampleSpace], values: list[NDArray]) -> dict[str, str]:
    """Digests of the same data in each other form that a rival model might hold them in."""
    digests = {}
    if len(spaces) == 1 and values[0].shape[1:] == (2,) and np.array_equal(values[0][:, 1], found[0].value):
        successes = _hashes(values[0][:, 1])  # of failures and successes, observed as the latter
        digests["successes"] = checksum([successes])
        digests["successes in any order"] = _multiset([successes])
    if spaces and all(s.columns is not None and v.ndim == 2 for s, v in zip(spaces, values, strict=True)):
        orders = [np.argsort([str(name) for name in space.columns or ()]) for space in spaces]
        by_name = [rows[:, order] for rows, order in zip(values, orders, strict=True)]
        digests["columns by name"] = _digests("", spaces, by_name)["contents"]
    if any(map(_is_rows_of_counts, spaces)):
        pooled = [_pooled(space) for space in spaces]
        digests["outcomes"] = _digests("", pooled, [np.asarray(s.observations) for s in pooled])["contents"]
    elif all(s.counts is None for s in spaces) and sum(v.size for v in values) <= _MAX_CELLS:
        digests["cells"] = _multiset([_hashes(v.ravel()) for v in values])
    return digests


def _labelled_digests(spaces: list[SampleSpace], values: list[NDArray]) -> dict[str, str]:
    """Digests by label, if every value is the code of one, so that the order of the labels does not matter."""
    codes, seen = [], []
    for space, array in zip(spaces, values, strict=True):
        if space.labels is None or not np.isin(array, np.arange(len(space.labels))).all():
            return {}
        # 52 bits, which survive conversion to a float.
        hashes = _hashes(np.array([str(label) for label in space.labels])) >> np.uint64(12)
        codes.append(hashes[array.astype(int)])
        present = codes[-1] if space.counts is None else codes[-1][np.ravel(space.counts) > 0]
        seen.append(present.ravel())
    if not seen:
        return {}
    return _digests("labelled ", spaces, codes) | {"labels": checksum([np.unique(np.concatenate(seen))])}


def data_signature(model: pm.Model) -> DataSignature:
    found = likelihoods(model)
    spaces = [_sample_space(likelihood) for likelihood in found]
    values = [np.asarray(space.observations) for space in spaces]
    digests = (
        _digests("", spaces, values) | _other_forms(found, spaces, values) | _labelled_digests(spaces, values)
    )
    kinds = [np.asarray(space.measures) for space in spaces]
    masses = any(np.any(kind != Measure.DENSITY) for kind in kinds)
    densities = any(np.any(kind == Measure.DENSITY) for kind in kinds)
    if masses and densities:
        continuous = [v[kind == Measure.DENSITY] for v, kind in zip(values, kinds, strict=True)]
        digests["densities"] = _multiset([_hashes(array) for array in continuous])
    sizes = [len(v) if s.counts is None else np.sum(s.counts) for s, v in zip(spaces, values, strict=True)]
    return DataSignature(
        observations=int(sum(sizes)),
        widths=tuple(int(np.prod(v.shape[1:])) for v in values),
        discrete=tuple(flag for flag, present in ((False, densities), (True, masses)) if present),
        given="; ".join(sorted({space.given for space in spaces} - {""})),
        log_orderings=float(sum(space.log_orderings for space in spaces)),
        digests=digests,
        hidden=bool(likelihood_potentials(model)),
        ambiguous=sum(int(np.sum(kind == Measure.BOTH)) for kind in kinds),
        prior_scales=scale_sources(model),
    )


def _successes_as_counts(a: DataSignature, b: DataSignature) -> bool:
    """Whether one takes as plain counts what the other takes as successes in so many trials."""

    def holds(trials: DataSignature, counts: DataSignature) -> bool:
        if "successes" not in trials.digests:
            return False
        if "order" in counts.digests:
            return trials.digests["successes"] == counts.digests["order"]
        same_values = trials.digests.get("successes in any order") == counts.digests["contents"]
        return same_values and counts.log_orderings == 0

    return holds(a, b) or holds(b, a)


def _rows_as_trials(a: DataSignature, b: DataSignature) -> bool:
    """Whether one has as rows of counts the trials that the other lists, or counts group by group."""
    return any(x.digests.get("outcomes") == y.digests["contents"] for x, y in ((a, b), (b, a)))


def _same_rows(a: DataSignature, b: DataSignature) -> bool:
    """Whether both give the probability of the same list of rows, even if only one knows that they are counts."""
    listed = "listing" in a.digests and "listing" in b.digests
    return _successes_as_counts(a, b) or (listed and a.digests["contents"] == b.digests["contents"])


def _difference(a: DataSignature, b: DataSignature) -> str | None:
    """Why two likelihoods cannot be compared, as the end of a sentence."""
    if a.given != b.given:
        return f"one conditions on {a.given or 'nothing'} and the other on {b.given or 'nothing'}"
    if (_successes_as_counts(a, b) or _rows_as_trials(a, b)) and a.discrete == b.discrete:
        return None
    prefix = "labelled " if "labels" in a.digests and a.digests["labels"] == b.digests.get("labels") else ""

    def agree(key: str) -> bool | None:
        return a.digests[key] == b.digests[key] if key in a.digests and key in b.digests else None

    regrouped = set(a.widths) != set(b.widths) and agree("cells")
    if not (agree(f"{prefix}contents") or agree("columns by name") or regrouped):
        if a.observations != b.observations:
            return f"one explains {a.observations:,} observations and the other {b.observations:,}"
        return f"their {a.observations:,} observations differ"
    if a.widths == b.widths and agree(f"{prefix}order") is False:
        return "they hold the same values in another order"
    if {a.discrete, b.discrete} == {(False,), (True,)}:
        return "one gives probabilities of discrete data and the other a density"
    if a.discrete != b.discrete or agree("densities") is False:
        return (
            "one gives a probability to values where the other has a density, as censoring or a hurdle does, so "
            "the winner would depend on the unit. Give both the same point masses, with pm.Censored or a hurdle"
        )
    return None


def alignment_offsets(signatures: Mapping[str, DataSignature]) -> dict[str, float]:
    """What to add to each model's log-likelihood or evidence to put them on one sample space.

    That is nothing, unless some count outcomes and others list them: then all are taken as lists.
    """
    visible = [(name, signature) for name, signature in signatures.items() if not signature.hidden]
    for position, (name, signature) in enumerate(visible):
        if signature.ambiguous and len(signatures) > 1:
            raise ModelError(
                f"{name!r} cannot be compared: at {counted(signature.ambiguous, 'value')} its mixture adds a "
                "probability to a density, and that sum depends on the unit. Let the point mass alone explain "
                "those values, as pm.HurdleGamma, pm.HurdleLogNormal and pm.Censored do."
            )
        for other, earlier in visible[:position]:
            if reason := _difference(earlier, signature):
                raise ModelError(
                    f"{other!r} and {name!r} cannot be compared, because they are not models of the same data: "
                    f"{reason}. Build both from the same observations."
                )
    orderings = {
        name: max(
            [own.log_orderings, *(other.log_orderings for _, other in visible if _same_rows(own, other))]
        )
        for name, own in signatures.items()
    }
    seen = [orderings[name] for name, _ in visible]
    alike = not seen or np.allclose(seen, seen[0], rtol=1e-12, atol=1e-9)
    return {name: 0.0 if alike else -log for name, log in orderings.items()}
