"""Adding the rate of each branch to a model, under a strict or a relaxed clock."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.factory.building import claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, parameter, refuse_unused
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.phylo.branch_lengths import in_label_order
from likebayes_pm.phylo.dating.random_walk import IndependentLogNormal, LogNormalWalk
from likebayes_pm.phylo.dating.starts import rough_lengths
from likebayes_pm.phylo.dating.timeline import Timeline

_TYPICAL_DIVERGENCE = 0.02  # substitutions per site in the data's time scale: the median of the default prior
_MIN_COUNT = 1.0  # substitutions; a branch with fewer is sampled in non-centred form


def add_branch_rates(
    timeline: Timeline,
    clock: str,
    given: Mapping[str, Parameter],
    dims: tuple[str, ...],
    times: tuple[Variable, Variable, Variable],
    observations: Mapping[str, NDArray],
) -> Variable:
    """Add the clock; return the rates, which broadcast to ``dims`` and the branches.

    ``times`` has the branches' durations, the root's age, and the unit of time of the default priors.
    ``observations`` is what `pseudo_observations` gives.
    """
    (durations, root_age, scale), parents = times, timeline.tree.parents
    relaxed = clock != "strict"
    refuse_unused(given, ["clock_rate", "clock_sigma"] if relaxed else ["clock_rate"], f"The {clock} clock")
    rate = parameter(
        "clock_rate",
        given["clock_rate"],
        default=lambda: pm.LogNormal.dist(pt.log(_TYPICAL_DIVERGENCE / scale), 2.5),
        support=POSITIVE,
        dims=dims,
    )
    if not relaxed:
        return rate[..., None]
    sigma = parameter(
        "clock_sigma",
        given["clock_sigma"],
        default=lambda: pm.Exponential.dist(3.0),
        support=POSITIVE,
        dims=dims,
    )
    dims = (*dims, dimension("branch", timeline.names[:-1]))
    targets, counts = (
        data(name, rows if len(dims) == 2 else rows[0], dims) for name, rows in observations.items()
    )
    options: dict[str, Any] = {"exposures": durations, "targets": targets, "precisions": counts, "dims": dims}
    at_root = parents == len(parents)
    if clock == "lognormal":
        steps, previous = np.ones(len(parents)), np.full(len(parents), -1)
        options["pair"] = np.flatnonzero(at_root)
        rates = IndependentLogNormal(claim("branch_rate"), rate, sigma, steps, previous, **options)
    else:
        between_midpoints = (durations + pt.concatenate([durations, pt.zeros(1)])[parents]) / 2
        previous = np.where(at_root, -1, parents)
        options["targets"], options["precisions"] = (
            v * np.where(at_root, 0.5, 1.0) for v in (targets, counts)
        )
        rates = LogNormalWalk(
            claim("branch_rate"), rate, sigma, between_midpoints / root_age, previous, **options
        )
    rates.tag.keeps_width = True
    return rates


def add_own_rates(
    timeline: Timeline, branches: list[str], given: Parameter, dims: tuple[str, ...]
) -> Variable:
    """Add ``branch_rate`` as the user gave it, for the ``branches`` of the user's tree.

    A branch that resolves a polytomy takes the rate of the branch above that polytomy.
    """
    rates = parameter(
        "branch_rate",
        in_label_order("branch_rate", given, branches, "branch"),
        default=lambda: pm.LogNormal.dist(0.0, 1.0),
        support=POSITIVE,
        dims=(*dims, dimension("branch", branches)),
    )
    place = {name: branch for branch, name in enumerate(branches)}
    return rates[
        ..., [place[name if name in place else name.rpartition(".")[0]] for name in timeline.names[:-1]]
    ]


def pseudo_observations(
    codes: NDArray, meanings: NDArray, parents: NDArray, clock_of_site: NDArray
) -> dict[str, NDArray]:
    """By clock and branch, a rough length and the substitutions behind it. The root's branches hold their sum."""
    groups = [codes[clock_of_site == clock] for clock in range(clock_of_site.max() + 1)]
    lengths = np.array([rough_lengths(group, meanings, parents) for group in groups])
    lengths[:, parents == len(parents)] *= 2
    counts = lengths * np.exp(-2 * lengths) * np.bincount(clock_of_site)[:, None]  # a long branch saturates
    return {"rough_branch_length": lengths, "rough_substitutions": np.where(counts < _MIN_COUNT, 0.0, counts)}
