"""The posterior of any model, as an ArviZ `DataTree`."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pymc.logprob.transforms import CircularTransform

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.draws import require_room
from likebayes_pm.core.errors import InputError, ModelError, ReliabilityWarning, listing, warn
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.core.options import route
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.protocols import Point
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.evidence.tempering import smc
from likebayes_pm.inference.model import closed_forms
from likebayes_pm.inference.model.circular import circular_parameters
from likebayes_pm.inference.model.density import Target
from likebayes_pm.inference.model.prior_mass import require_proper
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.starts import given_values
from likebayes_pm.inference.sampling.arviz_groups import posterior_tree
from likebayes_pm.inference.sampling.diagnostics import alarms
from likebayes_pm.inference.sampling.discrete import compound_steps
from likebayes_pm.inference.sampling.label_switching import best_draw, declared_symmetries, relabel
from likebayes_pm.inference.sampling.options import flattened, for_nutpie
from likebayes_pm.inference.sampling.starts import chain_start, posterior_chains

_CHAINS = 4
_STATISTICS_PER_DRAW = 8  # numbers that a sampler records with each draw
_NEAR_THE_END = 0.02  # a draw's distance from the end of an angle's range, over the median distance


@route
def sample(
    model: pm.Model,
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = 4,
    cores: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    initvals: Mapping[str, Any] | None = None,
    method: Literal["auto", "nuts", "smc"] = "auto",
    log_likelihood: bool = True,
    **settings: Any,
) -> xr.DataTree:
    """Draw from the posterior.

    A conjugate model gets exact, independent draws. A model with discrete parameters gets PyMC's Metropolis
    and Gibbs steps beside NUTS. Any other gets nutpie's NUTS. The same seed gives the same draws on any
    number of cores.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    draws, tune, chains, cores, random_seed, progressbar, initvals
        As in ``pm.sample``. Exact draws and SMC need no tuning and no start.
    method
        ``"nuts"`` skips any closed form. ``"smc"`` tempers particles from the prior, each chain a run of its
        own; it weighs separate modes, and records ``log_evidence`` and ``log_evidence_se`` in ``attrs``.
    log_likelihood
        Store the leave-one-out terms that ``az.loo`` reads, if they number at most 20 million.
    **settings
        For NUTS, such as ``target_accept=0.95`` or ``max_treedepth=12``, also inside ``nuts={...}``. Any other
        keyword of ``pm.sample`` is heeded or refused by name.

    Returns
    -------
    xarray.DataTree
        Its ``attrs`` record the method, seed, priors and data checksum. A `ReliabilityWarning` is raised if
        the chains disagree, or many transitions diverge or reach the maximum tree depth.

    Examples
    --------
    Under a uniform prior, 7 successes in 10 trials give the posterior Beta(8, 4), whose mean is 2/3:

    >>> import likebayes_pm as lb
    >>> posterior = lb.sample(lb.binomial(7, 10), random_seed=1)
    >>> print(posterior.posterior["prob"].mean().values.round(1))
    0.7
    """
    workspace(model)
    seed, settings = resolve_seed(random_seed), flattened(settings)
    chains = _CHAINS if chains is None else whole_number(chains, "chains")
    steps = whole_number(draws, "draws") + (0 if tune is None else whole_number(tune, "tune", minimum=0))
    usable_cores(cores)  # refuses a bad value, even where the sampler has no use for it
    numbers_per_draw = sum(prod(shape_of(rv)) for rv in model.free_RVs) + _STATISTICS_PER_DRAW
    require_room(chains * steps, numbers_per_draw)
    log_likelihood = settings.pop("log_likelihood", log_likelihood)  # from idata_kwargs
    checked = settings.pop("compute_convergence_checks", True)
    options: dict[str, Any] = {
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "cores": cores,
        "progressbar": not settings.pop("quiet", False) and progressbar,
        "initvals": initvals,
    }
    if (route := closed_forms.own_route(model, "sample")) is not None:
        tree = route(**options, random_seed=seed, method=method, log_likelihood=log_likelihood, **settings)
    else:
        run = _run(model, method, seed, options, settings)
        shape = chains, draws
        tree = posterior_tree(model, run.values, shape, run.method, seed, run.statistics, log_likelihood)
        tree.attrs.update(run.attrs)
    if checked:
        # A tree's free variables have no fixed meaning, so its Deterministics are judged too.
        judged = None if route else [rv.name for rv in model.free_RVs]
        for message in alarms(tree, judged):
            warn(message, ReliabilityWarning)
    return tree


@dataclass(frozen=True)
class _Run:
    """What one sampler found: draws of the free variables, chain after chain, and what to record of them."""

    method: str
    values: Point
    statistics: dict[str, NDArray]
    attrs: dict[str, Any]


def _run(model: pm.Model, method: str, seed: int, options: dict[str, Any], settings: dict[str, Any]) -> _Run:
    if not model.free_RVs:
        raise ModelError(
            "Every parameter is fixed, so there is no posterior. Use log_likelihood, or free one."
        )
    work = workspace(model)
    chains, draws, initvals = options["chains"], options["draws"], options["initvals"]
    if method == "auto" and work.discrete:
        return _Run("metropolis", *compound_steps(model, seed, **options, **settings), {})
    settings = for_nutpie(settings)
    if not isinstance(initvals, Mapping | None):
        raise InputError(f"initvals is a {type(initvals).__name__}. Give one dictionary for all the chains.")
    given_values(model, initvals or {}, "initvals")
    if method == "auto" and (conjugate := closed_forms.conjugate(model)) is not None:
        _require_room_with_deterministics(model, conjugate.draw(np.random.default_rng(0), 1), chains * draws)
        drawn = conjugate.draw(np.random.default_rng(seed), chains * draws)
        return _Run("exact", {rv.name: drawn[rv.name] for rv in model.free_RVs}, {}, {})
    target = work.target()
    _require_room_with_deterministics(
        model, target.layout.constrain(target.layout.centre[None]), chains * draws
    )
    if method == "smc":
        return _run_smc(model, target, seed, chains, draws)
    run = posterior_chains(model, target, seed=seed, **options, **settings)
    values = _relabelled(model, target, run.flat)
    attrs: dict[str, Any] = {"tune": run.tune}
    if names := _truncated_angles(model, values):
        attrs["problems"] = (
            f"the circular {listing(names)} reaches the end of its range, which no chain can cross"
        )
        attrs["advice"] = "Write it in radians, with a pm.VonMises prior."
    return _Run("nuts", values, run.statistics, attrs)


def _run_smc(model: pm.Model, target: Target, seed: int, chains: int, draws: int) -> _Run:
    require_proper(model)
    chain_start(model, target, seed, 1)  # refuses impossible data, naming it
    with np.errstate(all="ignore"):
        particles = smc(model, target, np.random.default_rng(seed), draws, chains)
    points = np.random.default_rng(seed).permutation(particles.points, axis=1).reshape(chains * draws, -1)
    attrs: dict[str, Any] = {"log_evidence": particles.estimate.log, "log_evidence_se": particles.estimate.se}
    if not np.isfinite(particles.logs).all():
        attrs["problems"] = "the particles did not all reach the posterior"
    return _Run("smc", _relabelled(model, target, points), {}, attrs)


def _truncated_angles(model: pm.Model, values: Point) -> list[str]:
    """The periodic variables that were sampled on an interval, and whose draws press against its ends.

    Part of such a posterior lies beyond the end. If every chain starts on one side, they agree and are wrong.
    """
    names = []
    for name, (lower, period) in circular_parameters(workspace(model)).items():
        distances = np.minimum(values[name] - lower, lower + period - values[name])
        pressed = distances.min(axis=0) < _NEAR_THE_END * np.median(distances, axis=0)
        if pressed.any() and not isinstance(model.rvs_to_transforms[model[name]], CircularTransform):
            names.append(name)
    return names


def _require_room_with_deterministics(model: pm.Model, one_draw: Point, count: int) -> None:
    """Deterministics are stored too, and may be far larger than the parameters."""
    sizes = [values.size for values in workspace(model).with_deterministics(one_draw).values()]
    require_room(count, sum(sizes))


def _relabelled(model: pm.Model, target: Target, points: NDArray) -> Point:
    """The variables at unconstrained ``points``, with any label switching undone."""
    values = target.layout.constrain(points)
    if symmetries := declared_symmetries(model, target):
        return relabel(symmetries, values, best_draw(target, points))[0]
    return values
