"""Circular parameters, such as a mean direction or a phase, whose range has no ends."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import CircularTransform, IntervalTransform, LogOddsTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.graphs import random_parents
from likebayes_pm.inference.pointwise import total_log_likelihood
from likebayes_pm.inference.workspace import Workspace

_FAR = 100.0  # on the logit scale, where a variable has reached the end of its interval
_SAME = 1e-5  # relative change of the log-likelihood; a range written with 3.14159 is still a whole turn


class Circle(NamedTuple):
    lower: float
    period: float


def circular_parameters(work: Workspace) -> dict[str, Circle]:
    """The free variables whose range is one period of the likelihood, whatever their prior."""
    candidates = _angles(work.model)
    if not candidates:
        return {}
    layout = work.space().layout()
    point = layout.point(layout.centre + np.random.default_rng(0).uniform(0.1, 0.5, layout.size))
    found = {}
    for rv in candidates:
        if isinstance(work.model.rvs_to_transforms[rv], CircularTransform):
            lower, upper = -np.pi, np.pi
        else:
            ends = layout.constrain(np.outer([-_FAR, _FAR], np.ones(layout.size)))[rv.name]
            lower, upper = float(ends[0].min()), float(ends[1].max())
        draws = {name: np.stack([value] * 3) for name, value in point.items()}
        draws[rv.name] = np.stack([point[rv.name] + turns * (upper - lower) for turns in (0, 1, 0.3)])
        here, turned, between = total_log_likelihood(work.model, draws)
        if np.isfinite(here + between) and abs(turned - here) < _SAME * abs(between - here):
            found[rv.name] = Circle(lower, upper - lower)
    return found


def _angles(model: pm.Model) -> list[Variable]:
    """The variables with fixed bounds that enter a sine, a cosine or a von Mises distribution."""
    nodes = [v.owner for v in ancestors([*model.basic_RVs, *model.potentials]) if v.owner is not None]
    nodes = [node for node in nodes if node.op in (pt.sin, pt.cos) or isinstance(node.op, pm.VonMises)]
    bounded = CircularTransform | IntervalTransform | LogOddsTransform
    return [
        rv
        for rv in random_parents(model, [value for node in nodes for value in node.inputs])
        if isinstance(model.rvs_to_transforms[rv], bounded) and not random_parents(model, rv.owner.inputs)
    ]
