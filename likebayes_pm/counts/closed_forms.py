"""What the closed forms of multinomial counts read off the graph: fixed totals, and free probabilities."""

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import ModelError, listing
from likebayes_pm.core.protocols import Likelihood


def totals_are_fixed(likelihood: Likelihood, n: Variable, found: ArrayLike) -> bool:
    """Whether no parameter enters ``n``. Fixed totals other than those ``found`` in the data are refused."""
    if likelihood.observed in ancestors([n]):  # a factory sums them from the data
        return True
    if (given := likelihood.constant(n)) is None:
        return False
    given, sums = np.ravel(given), np.ravel(found)
    if np.trim_zeros(given, "b").tolist() != np.trim_zeros(sums, "b").tolist():
        raise ModelError(
            f"The counts of {likelihood.rv.name} add up to {listing(sums.tolist())}, but its n is "
            f"{listing(given.tolist())}. Correct n; to give a factory's model other counts, use "
            "likebayes_pm.set_data, since pm.observe keeps the old totals."
        )
    return True


def free_simplex(likelihood: Likelihood, probs: Variable) -> Variable | None:
    """The variable that ``probs`` simply is, if it may range over the whole simplex."""
    free = likelihood.free(probs)
    return free if free is not None and isinstance(free.owner.op, pm.Dirichlet) else None
