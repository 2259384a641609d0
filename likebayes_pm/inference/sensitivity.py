"""How far Bayes factors move when the priors are made narrower or wider."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pymc as pm

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents
from likebayes_pm.core.records import RandomSeed, resolve_seed
from likebayes_pm.core.supports import POSITIVE
from likebayes_pm.inference.analysis import check_comparable
from likebayes_pm.inference.bridging import Bridging
from likebayes_pm.inference.density import Weights
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.marginal import evidence
from likebayes_pm.inference.signature import alignment_offsets
from likebayes_pm.inference.space import LOCATION_SCALE

_TOLERANCE = 0.03


def prior_sensitivity(
    models: Mapping[str, pm.Model],
    widths: Sequence[float] = (0.5, 1.0, 2.0),
    *,
    random_seed: RandomSeed = None,
    cores: int | None = None,
) -> pd.DataFrame:
    """Each model's evidence and Bayes factor with every prior's spread multiplied by each of ``widths``.

    A width w raises the prior density, on the sampler's unconstrained scale, to the power 1/w², and
    normalises it again. A normal prior's sd is then multiplied by w. A gamma prior keeps its mean while its
    sd is multiplied by w, and the concentrations of a beta or Dirichlet prior are divided by w². In a
    hierarchy each level is widened given the one above.

    Returns
    -------
    pandas.DataFrame
        By width and model: ``log_evidence``, ``log_bayes_factor`` against the model that leads under the
        priors as they are, their errors, and ``reliable``. That is False where widening made a heavy-tailed
        prior improper.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            'prior_sensitivity needs models by name, such as {"neutral": first, "selected": second}.'
        )
    factors = POSITIVE.check(as_numbers(widths, "widths").ravel(), "widths")
    offsets = alignment_offsets({name: check_comparable(model, "auto") for name, model in models.items()})
    for name, model in models.items():
        _require_separable(name, model)
    rng = np.random.default_rng(resolve_seed(random_seed))
    rows = {
        (width, name): _widened(model, width, rng, cores)
        for width in np.unique([*factors, 1.0])
        for name, model in models.items()
    }
    table = Table(
        list(rows.values()),
        pd.MultiIndex.from_tuples(list(rows), names=["width", "model"]),
        ["log_evidence", "log_evidence_se", "reliable"],
    )
    table["log_evidence"] += [offsets[name] for _, name in rows]
    leader = table.loc[1.0, "log_evidence"].idxmax()
    against = table.loc[[(width, leader) for width, _ in rows]].set_axis(table.index)
    errors = np.hypot(table["log_evidence_se"], against["log_evidence_se"])
    table.insert(2, "log_bayes_factor", table["log_evidence"] - against["log_evidence"])
    table.insert(3, "log_bayes_factor_se", errors.where([name != leader for _, name in rows], 0.0))
    table["reliable"] &= against["reliable"]
    return table


def _require_separable(name: str, model: pm.Model) -> None:
    """A power of a conditional prior also reweights its parents, unless they only shift or stretch it."""
    for rv in model.free_RVs:
        if not random_parents(model, rv.owner.inputs):
            continue
        shifted = isinstance(rv.owner.op, LOCATION_SCALE) and model.rvs_to_transforms[rv] is None
        if not (
            isinstance(rv.owner.op, pm.Uniform)
            or (shifted and not random_parents(model, rv.owner.inputs[:-2]))
        ):
            raise ModelError(
                f"In {name!r} the shape of the prior of {rv.name} depends on other parameters, so it has no one "
                "width. Build the model with wider priors yourself, and compare those."
            )


def _widened(
    model: pm.Model, width: float, rng: np.random.Generator, cores: int | None
) -> tuple[float, float, bool]:
    if width == 1 or not model.free_RVs:
        found = evidence(model, tolerance=_TOLERANCE, random_seed=rng, cores=cores)
        return found.log, found.se, found.reliable
    power = width**-2
    estimates = []
    for likelihood in (1.0, 0.0):
        bridging = Bridging(model, rng, cores, Weights(likelihood, power, power, power), non_centred=True)
        with np.errstate(all="ignore"):
            estimates.append(bridging.estimate(bridging.healthy_chains(None), None, _TOLERANCE, more=True))
    joint, prior = estimates
    se = float(np.hypot(joint.se, prior.se))
    return joint.log - prior.log, se, se < 0.1 and not joint.problems and not prior.problems
