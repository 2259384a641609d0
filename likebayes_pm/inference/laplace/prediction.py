r"""The errors of predicted random effects, and of anything computed from them.

Given the parameters, a quantity with Jacobian :math:`J` in the latent variables has the variance
:math:`J H^{-1} J^T`. The error of the parameters adds to that, by the delta method along the path of the mode
(Kass and Steffey 1989). The sum is the same whether the effects are written centred or not.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.inference.laplace.approximation import Laplace, Mode
from likebayes_pm.inference.laplace.cholesky import Cholesky
from likebayes_pm.inference.laplace.hessian import MAX_COST
from likebayes_pm.inference.laplace.sparsity import Colouring, Pattern, Product, find_pattern

_STEP = 1e-3  # of a difference, in conditional standard deviations


def conditional_variances(laplace: Laplace, mode: Mode, function: Callable[[NDArray], NDArray]) -> NDArray:
    """The variance of each entry of ``function``, which maps points ``x`` to rows, given the parameters.

    Raises `TooDenseError` if an entry depends on too many latent values.
    """
    layout, inner = laplace.joint.target.layout, laplace.joint.inner
    x = mode.point[: layout.size]
    steps = _STEP * mode.widths[inner] * laplace.structure.check_direction
    [here] = function(x[None])

    def moved(moves: NDArray) -> NDArray:
        points = np.tile(x, (len(moves), 1))
        points[:, inner] += moves
        return function(points)

    pattern = find_pattern(
        lambda masks: abs(moved(masks * steps) - here) > 0,
        len(here),
        layout.owners[inner],
        MAX_COST / (len(here) + len(x)),
    )
    values = Colouring.of(pattern).read(lambda masks: moved(masks * steps) - moved(masks * -steps))
    values /= 2 * steps[pattern.columns]
    # The inverse is needed wherever one entry joins two latent values, so H gets explicit zeros there.
    joined, own = Product(pattern.transposed, pattern), mode.hessian.structure.h.pattern
    whole, factors = Pattern(own.ones + joined.pattern.ones), mode.factors
    if whole.size > own.size:
        padded = np.zeros(whole.size)
        padded[whole.positions(own.rows, own.columns)] = mode.hessian.values
        if (refactored := Cholesky(whole).factorise(padded)) is None:
            return np.full(len(here), np.nan)
        factors = refactored
    inverse = factors.selected_inverse()[whole.positions(joined.pattern.rows, joined.pattern.columns)]
    times_inverse = joined.pullback(values[pattern.transposing], values, inverse)[1]
    return np.bincount(pattern.rows, values * times_inverse, len(here)).clip(min=0)
