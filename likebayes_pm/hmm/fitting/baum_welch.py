"""The Baum-Welch algorithm, EM for a hidden Markov model (Durbin et al. 1998, section 3.3), on plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from likebayes_pm.core.factory.ordering import is_symmetric, permute
from likebayes_pm.hmm.emissions.base import Emission, Steps
from likebayes_pm.markov.forward.hidden_chain import HiddenChain
from likebayes_pm.markov.matrices.stationary_kernels import stationary, stationary_pullback

type Estimate = dict[str, NDArray]
"""``initial`` (n, state), ``transition`` (m, state, state) and the emission's parameters."""

CHAIN = ("initial", "transition")
_STATE_AXES = {"initial": [1], "transition": [1, 2]}

_MAX_HALVINGS = 10


def relabelled(estimate: Mapping[str, NDArray], order: NDArray) -> Estimate:
    return {name: permute(values, order, _STATE_AXES.get(name, [0])) for name, values in estimate.items()}


def proportions(counts: NDArray) -> NDArray:
    return counts / counts.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class BaumWelch:
    """EM for one data set. Parameters in ``fixed`` keep their values; moves outside ``mask`` stay zero."""

    emission: Emission
    steps: Steps
    fixed: Estimate
    mask: NDArray
    stationary: bool = False
    """Whether ``initial`` follows from ``transition``."""

    @property
    def symmetric(self) -> bool:
        """Whether relabelling the states leaves the likelihood as it is."""
        return is_symmetric(self.mask, self.mask.shape, (0, 1)) and all(
            is_symmetric(values, values.shape, _STATE_AXES.get(name, [0]))
            for name, values in self.fixed.items()
        )

    @property
    def uniform_initial(self) -> NDArray:
        return np.full((1, self.emission.states), 1 / self.emission.states)

    def guess(self, moves: NDArray, parameters: Estimate) -> Estimate:
        """An estimate with these emission ``parameters``, and transitions in proportion to allowed ``moves``."""
        chain = {"initial": self.uniform_initial, "transition": proportions(moves * self.mask)[None]}
        return parameters | chain | self.fixed

    def chain(self, estimate: Estimate) -> HiddenChain:
        return self.emission.chain(self.steps, estimate)

    def step(self, estimate: Estimate, pseudo_count: float = 0.0) -> tuple[float, Estimate]:
        """The log-likelihood of ``estimate``, and the next estimate."""
        matrix = estimate["transition"][0]
        initial = stationary(matrix)[None] if self.stationary else estimate["initial"]
        with np.errstate(all="ignore"):
            update = self.emission.update(self.steps, estimate | {"initial": initial}, self.fixed)
            moves = (update.transition + pseudo_count) * self.mask
            if self.stationary:
                transition = _stationary_m_step(matrix, update.initial[0], moves[0])[None]
            else:
                transition = proportions(moves)
            found = {"initial": proportions(update.initial + pseudo_count), "transition": transition}
        # A state that is never visited gives 0 / 0, and keeps its values.
        found |= update.parameters
        kept = {name: np.where(np.isnan(new), estimate[name], new) for name, new in found.items()}
        return update.log_likelihood, kept | self.fixed


def _stationary_m_step(matrix: NDArray, starts: NDArray, moves: NDArray) -> NDArray:
    """A likelier matrix, given the expected counts, for a chain that starts from its stationary distribution.

    There is no closed form. The starts add their gradient to the counts, and the step is halved until it helps.
    """

    def expected_log_likelihood(trial: NDArray) -> float:
        return xlogy(moves, trial).sum() + xlogy(starts, stationary(trial)).sum()

    gradient = stationary_pullback(matrix, np.where(starts > 0, starts / stationary(matrix), 0.0))
    trial = proportions(moves + matrix * (gradient - gradient.min(axis=1, keepdims=True)))
    before = expected_log_likelihood(matrix)
    trial = np.where(np.isnan(trial), matrix, trial)
    for _ in range(_MAX_HALVINGS):
        if expected_log_likelihood(trial) >= before - 1e-14 * abs(before):
            return trial
        trial = (trial + matrix) / 2
    return matrix
