"""Node ages from ratios (Ji et al. 2023), and the gradient of that map.

A node lies between a floor and a ceiling, and its ratio says where: age = floor + ratio * (ceiling - floor).
Under an infinite ceiling its "ratio" is its distance above the floor.

The root and the calibrated nodes are placed first, from the tips up, each under a constant ceiling, its cap. So a
calibration constrains one or two coordinates, and not a product of all those above it. The other nodes follow
from the root down, each under its parent; their cap is `UNDER_PARENT`. A floor is the oldest of a node's lower
bound, and of the tips and the nodes placed first that are in its clade.

``lower``, ``caps`` and ``ratios`` run over the internal nodes, in the order of a `Tree`. A node whose lower bound
is its cap has that age, whatever its ratio.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel

UNDER_PARENT = -1.0


@kernel
def _place(
    given: NDArray, are_ages: bool, tip_ages: NDArray, parents: NDArray, lower: NDArray, caps: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """From ratios, or from the ages themselves: each internal node's age, floor, ceiling and anchor.

    The anchor is the node that sets the floor, counting the tips first; -1 where a bound does.
    """
    tips, count = len(tip_ages), len(given)
    if tips != parents.min() or not (len(parents) + 1 - tips == count == len(lower) == len(caps)):
        raise ValueError(
            "A time tree needs an age for each tip, and a ratio and bounds for each internal node."
        )
    ages, floors, ceilings, anchors = given.copy(), lower.copy(), caps.copy(), np.full(count, -1)

    def settle(i: int) -> None:
        if not are_ages:  # rounding must not take a node past its ceiling
            ages[i] = min(floors[i] + given[i] * _width(floors[i], ceilings[i]), ceilings[i])

    for node in range(tips + count):
        i = node - tips
        if i < 0:
            age, anchor = tip_ages[node], node
        elif caps[i] == UNDER_PARENT:
            age, anchor = floors[i], anchors[i]
        else:
            settle(i)
            age, anchor = ages[i], node
        if node < len(parents) and age > floors[parents[node] - tips]:
            floors[parents[node] - tips], anchors[parents[node] - tips] = age, anchor
    for i in range(count - 2, -1, -1):
        if caps[i] == UNDER_PARENT:
            ceilings[i] = ages[parents[tips + i] - tips]
            settle(i)
    return ages, floors, ceilings, anchors


@kernel
def _width(floor: float, ceiling: float) -> float:
    return 1.0 if ceiling == np.inf else ceiling - floor


@kernel
def ages_and_widths(
    ratios: NDArray, tip_ages: NDArray, parents: NDArray, lower: NDArray, caps: NDArray
) -> tuple[NDArray, NDArray]:
    """The age of each internal node, and the distance from its floor to its ceiling; 1 if that is infinite."""
    ages, widths, ceilings, _ = _place(ratios, False, tip_ages, parents, lower, caps)
    for i in range(len(ages)):
        widths[i] = _width(widths[i], ceilings[i])
    return ages, widths


@kernel
def reverse_ages(
    ratios: NDArray,
    tip_ages: NDArray,
    parents: NDArray,
    lower: NDArray,
    caps: NDArray,
    age_weights: NDArray,
    width_weights: NDArray,
) -> tuple[NDArray, NDArray]:
    tips, count = len(tip_ages), len(ratios)
    _, floors, ceilings, anchors = _place(ratios, False, tip_ages, parents, lower, caps)
    for_ages, for_ratios = np.zeros(tips + count), np.empty(count)
    for i in range(count):
        for_ages[tips + i] = age_weights[i]
    for step in range(2 * count):  # the order of placing, reversed
        i = step if step < count else 2 * count - 1 - step
        if (caps[i] == UNDER_PARENT) != (step < count):
            continue
        for_age = for_ages[tips + i]
        for_ratios[i] = for_age * _width(floors[i], ceilings[i])
        for_width = 0.0 if caps[i] == np.inf else for_age * ratios[i] + width_weights[i]
        if caps[i] == UNDER_PARENT:
            for_ages[parents[tips + i]] += for_width
        if anchors[i] >= 0:
            for_ages[anchors[i]] += for_age - for_width
    return for_ratios, for_ages[:tips].copy()


@kernel
def _ratios_of(logits: NDArray, lower: NDArray, caps: NDArray) -> NDArray:
    ratios, used = np.zeros(len(lower)), 0
    for i in range(len(lower)):
        if lower[i] != caps[i]:
            if used == len(logits):
                raise ValueError("A time tree needs one coordinate for each node of unknown age.")
            ratios[i] = np.exp(logits[used]) if caps[i] == np.inf else 1 / (1 + np.exp(-logits[used]))
            used += 1
    return ratios


@kernel
def ages_from_logits(
    logits: NDArray, tip_ages: NDArray, parents: NDArray, lower: NDArray, caps: NDArray
) -> tuple[NDArray, float]:
    """The ages and the log Jacobian, from the logit of each unknown ratio; under an infinite cap, its log."""
    ratios = _ratios_of(logits, lower, caps)
    ages, widths = ages_and_widths(ratios, tip_ages, parents, lower, caps)
    log_jacobian = 0.0
    for i, ratio in enumerate(ratios):
        if lower[i] != caps[i]:
            log_jacobian += np.log(ratio if caps[i] == np.inf else widths[i] * ratio * (1 - ratio))
    return ages, log_jacobian


@kernel
def reverse_logits(
    logits: NDArray,
    tip_ages: NDArray,
    parents: NDArray,
    lower: NDArray,
    caps: NDArray,
    age_weights: NDArray,
    jacobian_weight: float,
) -> tuple[NDArray, NDArray]:
    ratios = _ratios_of(logits, lower, caps)
    for_widths = ages_and_widths(ratios, tip_ages, parents, lower, caps)[1]
    for i in range(len(ratios)):
        for_widths[i] = jacobian_weight / for_widths[i] if for_widths[i] > 0 else 0.0
    for_ratios, for_tips = reverse_ages(ratios, tip_ages, parents, lower, caps, age_weights, for_widths)
    for_logits, used = np.zeros(len(logits)), 0
    for i, ratio in enumerate(ratios):
        if lower[i] != caps[i]:
            bounded = 0.0 if caps[i] == np.inf else ratio
            for_logits[used] = for_ratios[i] * ratio * (1 - bounded) + jacobian_weight * (1 - 2 * bounded)
            used += 1
    return for_logits, for_tips


@kernel
def logits_from_ages(
    ages: NDArray, tip_ages: NDArray, parents: NDArray, lower: NDArray, caps: NDArray
) -> NDArray:
    """The inverse of `ages_from_logits`."""
    _, floors, ceilings, _ = _place(ages, True, tip_ages, parents, lower, caps)
    logits, used = np.empty(len(ages)), 0
    for i in range(len(ages)):
        if lower[i] != caps[i]:
            logits[used] = np.log(ages[i] - floors[i]) - np.log(_width(ages[i], ceilings[i]))
            used += 1
    return logits[:used].copy()
