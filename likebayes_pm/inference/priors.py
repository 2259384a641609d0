"""Whether a model's prior integrates to one, as every Bayes factor requires."""

from math import lgamma

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.transforms import ChainedTransform, Ordered
from pymc.logprob.transforms import LogTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, shape_of, unwrap
from likebayes_pm.core.ordering import is_symmetric
from likebayes_pm.core.supports import default_transform, is_random
from likebayes_pm.inference.exact import restricted
from likebayes_pm.inference.roles import role


def _is_flat(variable: Variable) -> bool:
    op = getattr(variable.owner_op, "base_rv_op", variable.owner_op)  # looks inside a Truncated
    if op is variable.owner_op and isinstance(op, pm.Uniform) and variable is variable.owner.default_output():
        ends = [end for end in op.dist_params(variable.owner) if not is_random(end)]
        return any(np.isinf(end).any() for end in current_values(ends))
    return isinstance(op, (pm.Flat, pm.HalfFlat, pm.ICAR))


def improper(name: str) -> ModelError:
    return ModelError(
        f"The prior of {name} is improper, so the evidence is undefined and a Bayes factor would be arbitrary. "
        "Give it a proper prior, such as a wide Normal, or compare by LOO, AIC or BIC."
    )


def require_proper(model: pm.Model) -> None:
    for rv in model.free_RVs:
        others = [other for other in model.basic_RVs if other is not rv]
        if any(_is_flat(v) for v in ancestors([rv], blockers=others) if v not in others):
            raise improper(repr(rv.name))


def unknown_mass(model: pm.Model) -> list[str]:
    """The terms that leave the prior's total mass to be estimated."""
    names = [term.name for term in model.potentials if role(model, term) == "prior"]
    names += [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, CustomDistRV)]
    return names + [rv.name for rv in restricted(model) if _log_sorted_share(model, rv) is None]


def is_normalised(model: pm.Model) -> bool:
    return not unknown_mass(model) and not restricted(model)


def known_log_mass(model: pm.Model) -> float:
    """The log of the prior's total mass, if `unknown_mass` names nothing."""
    return sum(_log_sorted_share(model, rv) or 0.0 for rv in restricted(model))


def _log_sorted_share(model: pm.Model, rv: Variable) -> float | None:
    """An ordered transform keeps 1/K! of an exchangeable prior. For anything else the share is not known."""
    transform, default = model.rvs_to_transforms[rv], default_transform(rv)
    *before, last = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    if not isinstance(last, Ordered) or rv.owner.op.ndim_supp or rv.ndim == 0:
        return None
    own = [LogTransform] if last.positive and not before else [type(t) for t in before]
    if own != [type(default)] * (default is not None) or (last.positive and before):
        return None
    shape = shape_of(rv)
    if not all(
        is_symmetric(unwrap(value), shape, [len(shape) - 1]) for value in rv.owner.op.dist_params(rv.owner)
    ):
        return None
    return -lgamma(shape[-1] + 1) * int(np.prod(shape[:-1]))
