"""A copy of a model in which the scale of every prior is multiplied by a width."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import support_point
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import LogTransform
from pytensor.graph import Apply, Variable
from pytensor.tensor.random.op import RandomVariable

from likebayes_pm._backend.pymc_names import LKJCholeskyCovRV
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.factory.priors import RootInverseGamma, UniformOdds
from likebayes_pm.core.factory.supports import default_transform, is_random
from likebayes_pm.core.graphs import current_values, rebuild
from likebayes_pm.inference.model.closed_forms import custom_transformed
from likebayes_pm.inference.model.roles import is_imputed, role
from likebayes_pm.inference.model.submodels import assembled

# The powers of the width that multiply a family's last parameters. These are PyTensor's parameters, in which a
# Gamma and an Exponential have a scale and not a rate.
_POWERS: dict[tuple[type, ...], tuple[float, ...]] = {
    (pm.Normal, pm.StudentT, pm.SkewStudentT, pm.Cauchy, pm.Laplace, pm.Logistic, pm.Gumbel, pm.Moyal): (1,),
    (pm.HalfNormal, pm.HalfStudentT, pm.HalfCauchy, pm.LogNormal, pm.Pareto, pm.Rice, pm.MatrixNormal): (1,),
    (pm.Exponential, pm.Gamma, pm.InverseGamma, pm.Weibull, UniformOdds): (1,),
    (pm.ExGaussian, pm.ICAR): (1, 1),
    (pm.SkewNormal, pm.ZeroSumNormal): (1, 0),
    (pm.TruncatedNormal,): (1, 0, 0),
    (pm.Wald,): (1, 1, 0),
    (pm.AsymmetricLaplace,): (-1, 0, 0),
    (pm.MvNormal, pm.MvStudentT, RootInverseGamma): (2,),  # a squared scale
    (pm.Wishart,): (0.5,),  # the Cholesky factor of a scale
    (pm.CAR,): (-2, 0),  # a precision
    (pm.Dirichlet, pm.VonMises, pm.LKJCorr): (-2,),  # a concentration
    (pm.Beta,): (-2, -2),
}
# Where, among its inputs, a distribution has the distributions that it is made of.
_COMPONENTS = {MixtureRV: slice(2, None), SortedRV: slice(1), RandomWalkRV: slice(2)}
_NEAR_ZERO = 0.25  # the lower bound of a range, over its length


def widened(model: pm.Model, width: Variable) -> pm.Model:
    """The model with wider priors. ``width`` is a shared variable, so that one compilation serves every width."""
    own_transform, transforms = custom_transformed(model), dict(model.rvs_to_transforms)
    priors = {rv.owner: rv for rv in model.free_RVs if _is_widened(model, rv)}
    registered: dict[Variable, Variable] = {}

    def change(node: Apply, inputs: list[Variable]) -> Variable | None:
        if (rv := priors.get(node)) is None:
            return None
        dist = node.clone_with_new_inputs(inputs, strict=False).out
        if (scaled := _scaled(dist, width)) is not None:
            registered[rv] = rv.type.filter_variable(scaled, allow_convert=True)
            return registered[rv]
        if isinstance(node.op, pm.Uniform) and rv not in own_transform:
            _, size, lower, upper = inputs
            size = tuple((lower + upper).shape) if rv_size_is_none(size) else size
            registered[rv] = pm.Beta.dist(width**-2, width**-2, size=size)
            transforms[rv] = default_transform(registered[rv])
            return lower + (upper - lower) * registered[rv]
        registered[rv] = dist
        return _stretched(rv.name, dist, default_transform(dist) or transforms[rv], width)

    named = [*model.basic_RVs, *model.potentials]
    copies = dict(zip(named, rebuild(named, change), strict=True)) | registered
    # An ordered variable needs its initial value. Another's might now lie outside the prior.
    return assembled(model, copies, transforms, {rv: model.rvs_to_initial_values[rv] for rv in own_transform})


def _is_widened(model: pm.Model, rv: Variable) -> bool:
    """Discrete variables have no scale. Missing data, and what is declared so, belong to the likelihood.

    A family tags a variable ``keeps_width`` if its range is data, or if other parameters set its whole scale.
    """
    if getattr(rv.tag, "keeps_width", False):
        return False
    return rv.dtype.startswith("float") and not is_imputed(model, rv) and role(model, rv) != "likelihood"


def _scaled(dist: Variable, width: Variable) -> Any:
    """``dist`` with its scale parameter multiplied by ``width``, or None if it has none."""
    op, inputs = dist.owner.op, list(dist.owner.inputs)
    for family, where in _COMPONENTS.items():
        if isinstance(op, family):
            parts = [_scaled(part, width) for part in inputs[where]]
            if any(part is None for part in parts):
                return None
            pairs = zip(inputs[where], parts, strict=True)
            inputs[where] = [old.type.filter_variable(new, allow_convert=True) for old, new in pairs]
            return op.make_node(*inputs).out
    if isinstance(op, TruncatedRV):
        base = _scaled(op.base_rv_op.make_node(*inputs[:-2]).out, width)
        return None if base is None else pm.Truncated.dist(base, *inputs[-2:])
    if isinstance(op, LKJCholeskyCovRV):
        _, order, eta, sds = inputs
        sds = _scaled(sds, width)
        return None if sds is None else op.rv_op(order, eta / width**2, sds)
    if type(op).__name__ == "LogitNormal":  # PyMC makes this class anew for each variable
        size, mean, sigma, _ = inputs
        return pm.LogitNormal.dist(mean, sigma * width, size=size)
    if isinstance(op, pm.Uniform):
        return _scaled_uniform(dist, width)
    powers = next((powers for families, powers in _POWERS.items() if isinstance(op, families)), None)
    if powers is None:
        return None
    parameters = list(op.dist_params(dist.owner))
    for position, power in enumerate(powers, -len(powers)):
        if power:
            parameters[position] = parameters[position] * width**power
    if isinstance(op, RandomVariable):
        return op.make_node(*inputs[:2], *parameters).out
    return op.rebuild_rv(*parameters, size=op.size_param(dist.owner))


def _scaled_uniform(dist: Variable, width: Variable) -> Variable | None:
    """A range grows about its middle, but upwards if it starts near 0, as that of a standard deviation does.

    A positive range stays positive. Limits, as of a proportion, cannot move.
    """
    _, size, lower, upper = dist.owner.inputs
    if is_random(lower) or is_random(upper):
        return None
    lowest, highest = current_values([lower.min(), upper.max()])
    if lowest >= -1 and highest <= 1:
        return None
    span = upper - lower
    start = lower + (1 - width) * span / 2
    if lowest >= 0:
        start = pt.switch(lower < _NEAR_ZERO * span, lower, pt.maximum(start, 0))
    return pm.Uniform.dist(start, start + width * span, size=size)


def _stretched(name: str, dist: Variable, transform: Any, width: Variable) -> Variable:
    """For a prior without a scale parameter: the value that the rest of the model sees in its place."""
    if isinstance(transform, LogTransform):
        return width * dist
    if transform is None and isinstance(dist.owner.op, CustomDistRV | CustomSymbolicDistRV):
        raise ModelError(
            f"The prior of {name!r} is a CustomDist, whose scale and range are not known. Build the model with "
            "wider priors yourself, and compare those."
        )
    centre, inputs = support_point(dist), dist.owner.inputs
    if transform is None:
        return centre + width * (dist - centre)
    centre = transform.forward(centre, *inputs)
    return transform.backward(centre + width * (transform.forward(dist, *inputs) - centre), *inputs)
