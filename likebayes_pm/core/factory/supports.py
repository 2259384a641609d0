"""The sets of values that a parameter may take, and the set that a prior covers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform, SimplexTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from likebayes_pm._backend.pymc_names import dispatch_default_transform
from likebayes_pm.core.checks import Labels, refuse_entries
from likebayes_pm.core.graphs import current_values

_SUM_TOLERANCE = 1e-4  # published frequencies are rounded; a sum further from one is a mistake


@dataclass(frozen=True)
class Support:
    """Values from ``lower`` to ``upper``. A ``simplex`` also sums to one along its last axis."""

    description: str
    lower: float = -np.inf
    upper: float = np.inf
    strict: bool = False
    """Whether a fixed value may not equal ``lower``."""
    simplex: bool = False

    def check(self, values: NDArray, what: str, labels: Labels | None = None) -> NDArray:
        """Return fixed ``values`` if they lie here; a simplex is rescaled to sum to exactly one."""
        rule = f"Give {self.description}."
        low = values <= self.lower if self.strict else values < self.lower
        refuse_entries(low | (values > self.upper), values, what, rule, labels)
        if not self.simplex:
            return values
        sums = values.sum(axis=-1)
        refuse_entries(abs(sums - 1) > _SUM_TOLERANCE, sums, f"The sum of {what}", rule, labels)
        return values / sums[..., None]


REAL = Support("any real number")
POSITIVE = Support("a number above 0", 0.0, strict=True)
NONNEGATIVE = Support("a number that is 0 or more", 0.0)
PROBABILITY = Support("a probability from 0 to 1", 0.0, 1.0)
SIMPLEX = Support("probabilities that sum to 1", 0.0, 1.0, simplex=True)


def default_transform(dist: Variable) -> Any:
    return dispatch_default_transform(dist.owner.op, dist)


def is_random(variable: Variable) -> bool:
    """Whether any random variable lies upstream of ``variable``."""
    return any(isinstance(ancestor.type, RandomType) for ancestor in ancestors([variable]))


def prior_bounds(dist: Variable) -> tuple[float, float] | None:
    """The least and greatest value that ``dist`` can take; None if they are unknown or random."""
    transform = default_transform(dist)
    if transform is None:
        return -np.inf, np.inf
    if isinstance(transform, LogTransform):
        return 0.0, np.inf
    if isinstance(transform, LogOddsTransform | SimplexTransform):
        return 0.0, 1.0
    if not isinstance(transform, IntervalTransform):
        return None
    ends = [pt.as_tensor(end) for end in transform.get_a_and_b(dist.owner.inputs)[:2]]
    if any(map(is_random, ends)):
        return None
    lower, upper = current_values(ends)
    return float(lower.min()), float(upper.max())
