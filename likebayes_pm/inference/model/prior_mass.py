"""Whether a model's prior integrates to one, as every Bayes factor requires."""

from math import lgamma

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import ChainedTransform, Ordered
from pymc.logprob.transforms import CircularTransform, LogTransform, Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm._backend.pymc_names import LKJCholeskyCovRV
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.ordering import is_symmetric
from likebayes_pm.core.factory.supports import default_transform, is_random, prior_bounds
from likebayes_pm.core.graphs import current_values, own_graph, shape_of, unwrap
from likebayes_pm.inference.model.closed_forms import custom_transformed
from likebayes_pm.inference.model.corrections import icar_defect
from likebayes_pm.inference.model.roles import role


def _is_flat(variable: Variable) -> bool:
    op = getattr(variable.owner_op, "base_rv_op", variable.owner_op)  # looks inside a Truncated
    if op is variable.owner_op and isinstance(op, pm.Uniform) and variable is variable.owner.default_output():
        ends = [end for end in op.dist_params(variable.owner) if not is_random(end)]
        return any(np.isinf(end).any() for end in current_values(ends))
    return isinstance(op, (pm.Flat, pm.HalfFlat))


def _has_point_mass(variable: Variable) -> bool:
    op = variable.owner_op
    if isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:
        return any(
            _has_point_mass(inner) or inner.owner_op == pt.clip for inner in ancestors(op.inner_outputs)
        )
    return isinstance(op, (CensoredRV, DiracDeltaRV))


def improper(name: str) -> ModelError:
    return ModelError(
        f"The prior of {name} is improper, so the evidence is undefined and a Bayes factor would be arbitrary. "
        "Give it a proper prior, such as a wide Normal, or compare by LOO, AIC or BIC: analyse and compare "
        'give those with evidence_method="bic".'
    )


def require_proper(model: pm.Model) -> None:
    """Refuse a prior that has no finite mass, or whose mass an integral over its density would miss."""
    for rv in model.free_RVs:
        parts = own_graph(model, rv)
        if any(map(_is_flat, parts)):
            raise improper(repr(rv.name))
        if defect := next(filter(None, map(icar_defect, parts)), None):
            raise ModelError(f"The prior of {rv.name!r} is improper, so the evidence is undefined. {defect}")
        if rv.dtype.startswith("float") and any(map(_has_point_mass, parts)):
            raise ModelError(
                f"The prior of {rv.name!r} puts probability on single values, which its density cannot show. "
                "Fix it at such a value with pm.do and compare that model with one whose prior is continuous, "
                "or multiply a continuous variable by a Bernoulli one."
            )
        if any(isinstance(step, CircularTransform) for step in transform_steps(model, rv)[:-1]):
            raise ModelError(
                f"{rv.name!r} is an angle with a further transform, which makes its prior improper. Drop that "
                "transform: angles have no order, and the evidence counts every labelling anyway."
            )


def transform_steps(model: pm.Model, rv: Variable) -> list[Transform]:
    """The transforms that lead from a variable to its unconstrained form, in order."""
    transform = model.rvs_to_transforms[rv]
    if isinstance(transform, ChainedTransform):
        return list(transform.transform_list)
    return [] if transform is None else [transform]


def _may_be_unnormalised(variable: Variable) -> bool:
    """Whether a density is written by hand, or is one that PyMC does not always normalise."""
    op = getattr(variable.owner_op, "base_rv_op", variable.owner_op)
    if isinstance(op, LKJCholeskyCovRV):  # only the positive part of its sd_dist counts
        bounds = prior_bounds(variable.owner.inputs[-1])
        return bounds is None or bounds[0] < 0
    return isinstance(op, CustomDistRV) or (isinstance(op, CustomSymbolicDistRV) and not op.inline_logprob)


def unnormalised_by_family(model: pm.Model) -> list[str]:
    """The variables whose Op says, by a method ``is_unnormalised``, that their mass has no closed form."""
    asked = [rv for rv in model.free_RVs if hasattr(rv.owner.op, "is_unnormalised")]
    return [rv.name for rv in asked if rv.owner.op.is_unnormalised(rv)]


def unknown_mass(model: pm.Model) -> list[str]:
    """The terms that leave the prior's total mass to be estimated."""
    names = [term.name for term in model.potentials if role(model, term) == "prior"]
    names += [rv.name for rv in model.free_RVs if any(map(_may_be_unnormalised, own_graph(model, rv)))]
    names += unnormalised_by_family(model)
    return names + [rv.name for rv in custom_transformed(model) if _log_ordered_mass(model, rv) is None]


def is_normalised(model: pm.Model) -> bool:
    """Whether the prior is exactly what simulating its distributions, one after another, would give."""
    return not unknown_mass(model) and not custom_transformed(model)


def known_log_mass(model: pm.Model) -> float:
    """The log of the prior's total mass, if `unknown_mass` names nothing."""
    return sum(_log_ordered_mass(model, rv) or 0.0 for rv in custom_transformed(model))


def _log_ordered_mass(model: pm.Model, rv: Variable) -> float | None:
    """An ordered transform keeps 1/K! of an exchangeable prior. For anything else the share is not known."""
    *before, last = transform_steps(model, rv)
    default = default_transform(rv)
    if not isinstance(last, Ordered) or rv.owner.op.ndim_supp or rv.ndim == 0:
        return None
    # Apart from the ordering, the transform must be the variable's default one.
    steps = [type(step) for step in before]
    if last.positive:
        steps.append(LogTransform)
    if steps != ([] if default is None else [type(default)]) or (last.positive and before):
        return None
    shape, op = shape_of(rv), rv.owner.op
    if getattr(op, "signature", None) is None or isinstance(op, MixtureRV):
        return None
    if not all(is_symmetric(unwrap(value), shape, [len(shape) - 1]) for value in op.dist_params(rv.owner)):
        return None
    return -lgamma(shape[-1] + 1) * int(np.prod(shape[:-1]))
