"""Models that leave open what one unit of their data is. LOO, BIC and the bootstrap depend on that."""

from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from likebayes_pm.core.errors import listing
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.supports import is_random
from likebayes_pm.inference.pointwise import Units, together, units


def open_units(model: pm.Model, counted_by: str = "LOO and BIC count") -> str:
    """What was taken as a unit, and how to say otherwise; empty if the model leaves no doubt."""
    groups = [group[0] for group in together(model, units(model))]
    pairs = [pair for pair in combinations(groups, 2) if _may_share_rows(model, *pair)]
    if names := dict.fromkeys(part.name for pair in pairs for part in pair):
        return (
            f"{counted_by} the entries of {listing(names)} as separate units. That is wrong if they are "
            "of the same rows: then give each one entry a row, under the same dims. If they are not, give "
            "them different dims."
        )
    if weighted := [part.name for part in groups if _is_weighted(model, part)]:
        return (
            f"{counted_by} each entry of {listing(weighted)} as one unit. That is wrong if its weights "
            "count observations: then repeat the entries instead of weighting them."
        )
    return ""


def _is_potential(model: pm.Model, part: Units) -> bool:
    return model[part.name] in model.potentials


def _may_share_rows(model: pm.Model, first: Units, second: Units) -> bool:
    pair = first, second
    if all(part.dims and set(part.dims) <= set(model.coords) for part in pair):
        return not set(first.dims).isdisjoint(second.dims)
    if any(_is_potential(model, part) for part in pair):  # it may cover some of the rows, or sum them
        return True
    listed = all(np.all(part.counts == 1) for part in pair)  # a table of counts has no rows to share
    return listed and any(length > 1 and length in second.counts.shape for length in first.counts.shape)


def _is_weighted(model: pm.Model, part: Units) -> bool:
    """Whether a Potential is a product with whole numbers, as in ``counts * logp``."""
    term = unwrap(model[part.name])
    if not _is_potential(model, part) or term.owner_op != pt.mul:
        return False
    factors = current_values([factor for factor in term.owner.inputs if not is_random(factor)])
    return any(f.size > 1 and f.max() > 1 and np.all(f == np.round(np.abs(f))) for f in factors)
