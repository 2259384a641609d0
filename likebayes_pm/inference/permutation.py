"""The null distribution of a test of groups, from refits with the group labels permuted."""

from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from likebayes_pm.core.likelihoods import likelihoods, sole_likelihood
from likebayes_pm.core.protocols import Resampling
from likebayes_pm.inference.fit import Fit
from likebayes_pm.inference.fitting import fit_ml

_FEWEST_DIVISIONS = 100  # with fewer ways to divide the units, a permutation test could hardly reject


@dataclass(frozen=True)
class PermutedGains:
    """One task: permute the alternative's groups within the null's, and find how much it then gains."""

    alternative: Fit
    null_log_likelihood: float
    null_groups: NDArray
    groups: NDArray

    @property
    def has_enough_divisions(self) -> bool:
        """Whether the units can be divided into groups of these sizes in enough different ways."""
        log_ways = 0.0
        for stratum in np.unique(self.null_groups):
            sizes = np.unique(self.groups[self.null_groups == stratum], return_counts=True)[1]
            same_size = np.unique(sizes, return_counts=True)[1]  # swapping such groups changes nothing
            log_ways += gammaln(sizes.sum() + 1) - gammaln(sizes + 1).sum() - gammaln(same_size + 1).sum()
        return log_ways >= np.log(_FEWEST_DIVISIONS)

    def __call__(self, task: tuple[int, list[int]]) -> NDArray:
        count, rng = task[0], np.random.default_rng(task[1])
        in_strata = np.argsort(self.null_groups, kind="stable")
        gains = np.empty(count)
        with self.alternative.restored() as work:
            labels = likelihoods(work.model, Resampling)[0].group_labels()
            assert labels is not None
            for replicate in range(count):
                permuted = np.empty_like(self.groups)
                permuted[in_strata] = self.groups[np.lexsort((rng.random(len(permuted)), self.null_groups))]
                labels.set_value(permuted)
                gains[replicate] = fit_ml(work.model).log_likelihood - self.null_log_likelihood
        return gains


def group_test(null: Fit, alternative: Fit) -> PermutedGains | None:
    """The permutation task, if ``alternative`` is ``null`` with its units divided into more groups."""
    if null.model is None or alternative.model is None or set(null.point) != set(alternative.point):
        return None
    found = [_groups(fit) for fit in (null, alternative)]
    if found[0] is None or found[1] is None:
        return None
    (coarse, null_data), (fine, data) = found[0], found[1]
    same_order = len(set(coarse)) == 1 or np.array_equal(null_data, data)
    nested = same_order and len(set(zip(coarse, fine, strict=True))) == len(set(fine)) > len(set(coarse))
    return PermutedGains(copy(alternative), null.log_likelihood, coarse, fine) if nested else None


def _groups(fit: Fit) -> tuple[NDArray, NDArray] | None:
    """Each unit's group, and the data."""
    with fit.restored() as work:
        family = sole_likelihood(work.model, Resampling)
        if family is None or work.model.potentials or (labels := family.group_labels()) is None:
            return None
        return labels.get_value(), family.value
