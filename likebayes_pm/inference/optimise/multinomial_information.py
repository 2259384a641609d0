r"""Standard errors without a dense information matrix, where the likelihood is a product of multinomials.

That is the likelihood :math:`\sum n_k \log p_k` of a table of counts, a Markov chain or a network, whose
parameters are probability vectors. A vector with :math:`N` counts has the covariance
:math:`(\operatorname{diag} p - p p^T) / N`, and is independent of the others. The form is recognised from the
gradient, so it does not matter how the model was written.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.checks import place
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.optimise.curvature import Quantities
from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import Optimum, reparameterised
from likebayes_pm.inference.optimise.reparameterise_kernels import SIMPLEX

_TOLERANCE = 1e-7  # relative to a vector's total; a larger misfit of the gradient means another likelihood
_NO_COUNTS, _ROUNDING = 1e-6, 1e-12  # a smaller count, or share of its total, is rounding error
_STEP = 1e-6  # of a difference, in square-root coordinates
_BATCH_ENTRIES = 2**18  # of the points that are evaluated at once


@dataclass(frozen=True)
class MultinomialInformation:
    """The information at a maximum: each coordinate's count, and the total of its vector."""

    objective: Objective
    optimum: Optimum
    counts: NDArray
    totals: NDArray

    def by_variable(self) -> Point:
        """The errors of the free variables: NaN on a boundary, and infinite in a vector with no counts."""
        optimum, layout = self.optimum, self.objective.layout
        with np.errstate(all="ignore"):
            p = self.counts / self.totals
            errors = np.sqrt(p * (1 - p) / self.totals)
        free = np.add.reduceat(self.counts > 0, optimum.reparam.blocks[:, 1], dtype=int)
        errors[(self.counts == 0) | np.repeat(free == 1, optimum.reparam.blocks[:, 3])] = np.nan
        errors[self.totals == 0] = np.inf
        return {
            name: errors[optimum.reparam.owners == i].reshape(*layout.shapes[i][:-1], -1)
            for i, name in enumerate(layout.names)
        }

    def undetermined(self) -> tuple[tuple[str, ...], ...]:
        """The entries of each vector that has no counts."""
        groups = []
        for name, errors in self.by_variable().items():
            labels = labels_of(self.objective.model, name)
            for row in np.argwhere(np.isinf(errors[..., 0])).tolist():
                groups.append(tuple(place(name, (*row, k), labels) for k in range(errors.shape[-1])))
        return tuple(groups)

    def errors(self, function: Quantities) -> NDArray:
        """The delta method, in the square-root coordinates, where each has the variance 1 / 4N."""
        reparam = self.optimum.reparam
        u, free = reparam.fold(self.optimum.u), np.flatnonzero((self.counts > 0) | (self.totals == 0))
        here = function(reparam.unconstrained(u)[None])[0]
        variances = np.zeros(len(here))
        for batch in np.array_split(free, min(len(free), 1 + len(free) * len(u) // _BATCH_ENTRIES)):
            shifts = _STEP * (batch[:, None] == np.arange(len(u)))
            ahead, behind = (
                function(np.array([reparam.unconstrained(v) for v in u + s])) for s in (shifts, -shifts)
            )
            derivatives, totals = (ahead - behind) / (2 * _STEP), self.totals[batch]
            variances += 1 / (4 * totals[totals > 0]) @ derivatives[totals > 0] ** 2
            variances[(abs(derivatives[totals == 0]) > 1e-6 * abs(here)).any(axis=0)] = np.inf
        return np.sqrt(variances)


def multinomial_information(objective: Objective, optimum: Optimum) -> MultinomialInformation | None:
    r"""None unless the objective is a product of multinomials.

    If it is, its gradient in :math:`\log p` at any other point is :math:`N (\hat p - p)`, for each vector.
    """
    reparam = optimum.reparam
    if objective.hidden or not np.all(reparam.kinds == SIMPLEX):
        return None
    function, rng = reparameterised(objective, reparam), np.random.default_rng(0)
    starts, lengths = reparam.blocks[:, 1], reparam.blocks[:, 3]

    def by_vector(values: NDArray) -> NDArray:
        return np.repeat(np.add.reduceat(values, starts), lengths)

    first, second, third = (reparam.fold(rng.uniform(0.5, 2, len(optimum.u))) for _ in range(3))
    scores = [function(u)[1] * u / 2 for u in (first, second, third)]
    change = second**2 - first**2
    with np.errstate(all="ignore"):
        totals = by_vector((scores[0] - scores[1]) * change) / by_vector(change**2)
    counts = scores[0] + totals * first**2
    allowed = _TOLERANCE * abs(totals) + _NO_COUNTS
    fits = [
        abs(score + totals * u**2 - counts) <= allowed
        for score, u in zip(scores[1:], (second, third), strict=True)
    ]
    if not (np.all(fits) and np.all(counts >= -allowed)):
        return None
    counts = np.where(counts > _NO_COUNTS + _ROUNDING * totals, counts, 0.0)
    return MultinomialInformation(objective, optimum, counts, by_vector(counts))
