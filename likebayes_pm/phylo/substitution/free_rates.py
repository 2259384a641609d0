r"""FreeRate categories (Yang 1995; Soubrier et al. 2012), whose rates and weights are all parameters.

Category c has weight :math:`w_c` and rate :math:`r_c \propto s_1 + \dots + s_c`, scaled to a mean of 1. The
weights w and the steps s are both simplexes. The rates increase, so categories cannot swap their labels.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@inner_kernel
def free_rates(weights: NDArray, steps: NDArray, rates: NDArray) -> float:
    """Fill in the rates, and return the mean that they were divided by."""
    level, mean = 0.0, 1e-300
    for c in range(len(rates)):
        level += steps[c]
        rates[c], mean = level, mean + weights[c] * level
    for c in range(len(rates)):
        rates[c] /= mean
    return mean


@kernel
def free_categories(shares: NDArray, steps: NDArray, invariant: NDArray) -> tuple[NDArray, NDArray]:
    """The rates and weights of the categories and, given ``invariant``, of a last of rate 0.

    ``shares`` are the weights among the varying sites. Rows are partitions, which share an input of length 1.
    """
    count = shares.shape[1]
    if steps.shape[1] != count:
        raise ValueError("FreeRate needs a weight and a step for each category.")
    shape = (max(len(shares), len(steps), len(invariant)), count + (len(invariant) > 0))
    rates, weights = np.zeros(shape), np.zeros(shape)
    for part in range(shape[0]):
        p, share = invariant[part % len(invariant)] if len(invariant) else 0.0, shares[part % len(shares)]
        free_rates(share, steps[part % len(steps)], rates[part, :count])
        for c in range(count):
            rates[part, c], weights[part, c] = rates[part, c] / max(1 - p, 1e-100), (1 - p) * share[c]
        if len(invariant):
            weights[part, count] = p
    return rates, weights


@kernel
def reverse_free_categories(
    shares: NDArray, steps: NDArray, invariant: NDArray, for_rates: NDArray, for_weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    for_shares, for_steps = np.zeros(shares.shape), np.zeros(steps.shape)
    for_invariant, count = np.zeros(len(invariant)), shares.shape[1]
    rates = np.empty(count)
    for part in range(len(for_rates)):
        w, s = part % len(shares), part % len(steps)
        varying = max(1 - invariant[part % len(invariant)], 1e-100) if len(invariant) else 1.0
        mean = free_rates(shares[w], steps[s], rates)
        for_scale = 0.0  # the gradient for the log of a factor on all the rates
        for c in range(count):
            for_scale += for_rates[part, c] * rates[c] / varying
        for_level, for_p = 0.0, for_scale / varying
        for c in range(count - 1, -1, -1):
            for_level += (for_rates[part, c] / varying - for_scale * shares[w, c]) / mean
            for_steps[s, c] += for_level
            for_shares[w, c] += for_weights[part, c] * varying - for_scale * rates[c]
            for_p -= for_weights[part, c] * shares[w, c]
        if len(invariant):
            for_invariant[part % len(invariant)] += for_p + for_weights[part, count]
    return for_shares, for_steps, for_invariant
