"""How far Bayes factors move when the priors are made narrower or wider."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pymc as pm
import pytensor

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.compare.analysis import check_comparable
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.evidence.marginal_likelihood import evidence
from likebayes_pm.inference.evidence.widening import widened
from likebayes_pm.inference.model.closed_forms import own_route
from likebayes_pm.inference.model.data_signature import alignment_offsets

_TOLERANCE = 0.03
_MAX_WIDTHS = 1000


@route
def prior_sensitivity(
    models: Mapping[str, pm.Model],
    widths: Sequence[float] = (0.5, 1.0, 2.0),
    *,
    random_seed: RandomSeed = None,
    cores: int | None = None,
) -> pd.DataFrame:
    """How much do the Bayes factors depend on the priors? Recompute them with every prior narrowed or widened.

    A width w multiplies each prior's scale by w and leaves its location: Normal(m, s) becomes Normal(m, ws),
    and HalfNormal(s) becomes HalfNormal(ws). The concentration of a prior with fixed limits, such as a beta or
    Dirichlet, is divided by w². In a hierarchy each level is widened given the one above. The manual lists the
    rule for each family.

    Parameters
    ----------
    models
        The rival models, by name.
    widths
        The values of w to try.
    random_seed
        A whole number or a Generator, to repeat the result.
    cores
        How many cores to use; by default all. The result does not depend on them.

    Returns
    -------
    pandas.DataFrame
        By width and model: ``log_evidence``, ``log_bayes_factor`` against the model that leads under the
        priors as they are, their errors, and ``reliable``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> models = {"fair": lb.binomial(7, 10, prob=0.5), "biased": lb.binomial(7, 10)}
    >>> table = lb.prior_sensitivity(models, widths=[0.5, 1, 2], random_seed=1)
    >>> table["log_bayes_factor"].unstack()["biased"].round(2).to_dict()
    {0.5: 0.05, 1.0: -0.25, 2.0: -1.02}
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            'prior_sensitivity needs models by name, such as {"neutral": first, "selected": second}.'
        )
    factors = POSITIVE.check(as_numbers(widths, "widths").ravel(), "widths")
    if len(factors) > _MAX_WIDTHS:
        raise InputError(f"widths has {len(factors):,} entries. Give at most {_MAX_WIDTHS}.")
    offsets = alignment_offsets({name: check_comparable(model, "auto") for name, model in models.items()})
    if trees := [name for name, model in models.items() if own_route(model, "evidence") is not None]:
        raise ModelError(f"The priors of {listing(trees)} cannot be widened. Give the model a fixed tree.")
    present_width = pytensor.shared(1.0)
    wider = {name: widened(model, present_width) for name, model in models.items()}
    rng = np.random.default_rng(resolve_seed(random_seed))
    rows = {}
    for width in np.unique([*factors, 1.0]):
        present_width.set_value(width)
        for name, model in (models if width == 1 else wider).items():
            found = evidence(model, tolerance=_TOLERANCE, random_seed=rng, cores=cores)
            rows[width, name] = found.log, found.se, found.reliable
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
