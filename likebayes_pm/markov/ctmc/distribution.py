"""The distributions of a continuous-time chain's states at visits, recorded truly or with error."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.markov.ctmc import kernels
from likebayes_pm.markov.forward.hidden_chain import draw_from_rows, simulate_path
from likebayes_pm.markov.forward.ops import forward_terms
from likebayes_pm.markov.matrices.expm_kernels import exponential, pullback_to_rates
from likebayes_pm.markov.matrices.ops import MatrixExponential

_BISECTIONS = 45


class RateMatrices(KernelOp):
    """From rates, their log-linear effects, covariate patterns and the allowed moves to a Q a pattern."""

    signature = "f8(m),f8(c,m),f8(g,c),i8(k,k)->f8(g,k,k)"
    differentiable = (0, 1)
    kernels = Kernels(kernels.rate_matrices, pullback=kernels.rate_matrices_pullback)


class DistinctIntervals(KernelOp):
    """Intervals with the same rates and the same length share one matrix; see `kernels.distinct_intervals`."""

    signature = "i8(t),f8(t),i8(t)->i8(d),f8(d),i8(t)"
    kernels = Kernels(kernels.distinct_intervals)


class IntervalMatrices(MatrixExponential):
    """The exponentials at times that are data, and so need no gradient."""

    differentiable: tuple[int, ...] = (0,)
    kernels = Kernels(exponential, pullback=pullback_to_rates)


class PanelTerms(LikelihoodOp):
    signature = "f8(g,k,k),f8(t,2),i8(t),b1(k)->f8(t)"
    differentiable = (0,)
    kernels = Kernels(
        kernels.terms, pullback=kernels.pullback, total=kernels.total, gradient=kernels.total_and_gradient
    )


def _simulate_visits(
    rng: np.random.Generator,
    rates: NDArray,
    schedule: NDArray,
    group: NDArray,
    exact: NDArray,
    initial: NDArray,
) -> NDArray:
    """True states at the scheduled times. An exactly timed arrival moves its visit back to that moment."""
    first, times = group < 0, schedule[:, 1].copy()
    gaps = np.where(first, 0, np.diff(times, prepend=0))
    [steps] = MatrixExponential().run(rates, np.maximum(group, 0), gaps)
    starts = np.minimum(schedule[:, 0], len(initial) - 1)
    states = simulate_path(rng, initial, steps, np.where(first, -1 - starts, np.arange(len(group))))
    arrivals = np.flatnonzero(~first & exact[states] & ~exact[np.roll(states, 1)])
    if not len(arrivals):
        return np.column_stack([states, times])
    before, after = states[arrivals - 1], states[arrivals]
    # Each arrival's time is drawn by bisection on its distribution function.
    goal = rng.random(len(arrivals)) * steps[arrivals, before, after]
    waits = gaps[arrivals] / 2
    for halving in range(2, _BISECTIONS):
        [arrived] = MatrixExponential().run(rates, group[arrivals], waits)
        waits += np.sign(goal - arrived[np.arange(len(waits)), before, after]) * gaps[arrivals] / 2**halving
    times[arrivals] = times[arrivals - 1] + waits
    return np.column_stack([states, times])


class PanelRV(SimulatedRV):
    likelihood = "likebayes_pm.markov.ctmc.likelihood:PanelLikelihood"
    name = "panel"
    signature = "(g,k,k),(t,f),(t),(k)->(t,f)"
    dtype = "float64"
    _print_name = ("Panel", "\\operatorname{Panel}")

    def simulate(
        self, rng: np.random.Generator, rates: NDArray, schedule: NDArray, group: NDArray, exact: NDArray
    ) -> NDArray:
        return _simulate_visits(rng, rates, schedule, group, exact, np.eye(len(exact)))

    def log_density(self, value: Any, rates: Any, schedule: Any, group: Any, exact: Any) -> Variable:
        return PanelTerms()(rates, value, group, exact)


def _typed(*pairs: tuple[Any, str]) -> list[Variable]:
    return [pt.as_tensor(value).astype(dtype) for value, dtype in pairs]


class Panel(pm.Continuous):
    r"""A continuous-time chain seen at visits, given each subject's first state.

    A value has a row for each visit: the state's code and the time. A visit in state b, a time t after one in
    state a, contributes :math:`P_{ab}(t)`; or the density :math:`\sum_k P_{ak}(t) Q_{kb}` if b is ``exact``.

    Parameters
    ----------
    rates : (pattern, state, state) tensor
        Rate matrices :math:`Q`.
    schedule : (visit, 2) tensor
        A value whose times and first states the simulations keep.
    group : (visit,) tensor
        The rate matrix in force since the visit before, or -1 for a subject's first visit.
    exact : (state,) tensor of booleans
        The absorbing states whose time of entry is recorded.
    """

    rv_op = PanelRV()

    @classmethod
    def dist(cls, rates: Any, schedule: Any, group: Any, exact: Any, **kwargs: Any) -> Variable:
        inputs = _typed((rates, "float64"), (schedule, "float64"), (group, "int64"), (exact, "bool"))
        return super().dist(inputs, **kwargs)


def hidden_chain(
    value: Any,
    rates: Any,
    group: Any,
    exact: Any,
    misclassification: Any,
    initial: Any,
    known: Any,
    censored: Any,
) -> list[Variable]:
    """The first five arguments of `forward_terms` for a `HiddenPanel`, with plain emission probabilities.

    The emission table has a block for each kind of visit, with a row for each record: the K states, and then the
    censored records.

    - block 0, a visit that may be misclassified
    - block 1, a visit known to be right
    - block 2 + g, an exactly timed arrival under the rate matrix g. The hidden state is then the one just
      before the arrival, and it emits the rate of arrival.
    """
    k, visit = rates.shape[-1], pt.arange(group.shape[0])
    first, before = group < 0, pt.maximum(visit - 1, 0)
    recorded, times = value[:, 0].astype("int64"), value[:, 1]
    meanings = pt.concatenate([pt.eye(k), censored])  # the states that each record can stand for
    n_records = meanings.shape[0]
    states = pt.minimum(pt.maximum(recorded, 0), n_records - 1)
    gaps = times - times[before]
    groups, lengths, interval = DistinctIntervals()(group, gaps, pt.argsort(gaps), return_list=True)
    steps = IntervalMatrices()(rates, groups, lengths)
    arrivals = (meanings @ (rates * exact).mT).reshape((-1, k))
    emission = pt.concatenate([meanings @ misclassification.T, meanings, arrivals])
    timed = pt.concatenate([exact, pt.zeros((censored.shape[0],), bool)])[states]
    arrived = timed & ~first
    rows = pt.where(arrived, 2 + group, known) * n_records + states
    rows = pt.where(arrived & timed[before], -1, rows)  # it had arrived already, so this says nothing
    rows = pt.where(pt.eq(states, recorded), rows, -2)  # no such state, which the kernel refuses
    moves = pt.where(first, -1 - pt.minimum(states, initial.shape[0] - 1), interval)
    return [initial, steps, emission, rows, moves]


class HiddenPanelRV(SimulatedRV):
    likelihood = "likebayes_pm.markov.ctmc.likelihood:HiddenPanelLikelihood"
    name = "hidden_panel"
    signature = "(g,k,k),(t,f),(t),(k),(k,k),(n,k),(t),(c,k)->(t,f)"
    dtype = "float64"
    _print_name = ("HiddenPanel", "\\operatorname{HiddenPanel}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        rates, schedule, group, exact, misclassification, initial, known, censored = parameters
        visits = _simulate_visits(rng, rates, schedule, group, exact, initial)
        recorded = draw_from_rows(rng, misclassification[visits[:, 0].astype(int)])
        visits[~known, 0] = recorded[~known]
        # A censored visit stays so, unless the simulated record is not one of those that it can stand for.
        at = np.flatnonzero(schedule[:, 0] >= len(exact))
        at = at[censored[schedule[at, 0].astype(int) - len(exact), visits[at, 0].astype(int)]]
        visits[at] = schedule[at]
        return visits

    def log_density(
        self,
        value: Variable,
        rates: Variable,
        schedule: Variable,
        group: Variable,
        exact: Variable,
        misclassification: Variable,
        initial: Variable,
        known: Variable,
        censored: Variable,
    ) -> Variable:
        initial, steps, emission, rows, moves = hidden_chain(
            value, rates, group, exact, misclassification, initial, known, censored
        )
        return forward_terms(initial, steps, emission, rows, moves, log=False)


class HiddenPanel(pm.Continuous):
    """A `Panel` whose states may be recorded wrongly, summed over the true ones.

    Parameters
    ----------
    rates, schedule, group, exact
        As for `Panel`. An ``exact`` state is never confused with another.
    misclassification : (state, state) tensor
        The probability of each recorded state (column) given the true one (row).
    initial : (1, state) or (state, state) tensor
        The distribution of the first true state: one for all, or one for each first state in ``schedule``.
    known : (visit,) tensor of booleans
        The visits recorded without error.
    censored : (record, state) tensor of booleans, optional
        The states that each censored record can stand for. With K states, these records have the codes K, K + 1
        and so on.
    """

    rv_op = HiddenPanelRV()

    @classmethod
    def dist(
        cls,
        rates: Any,
        schedule: Any,
        group: Any,
        exact: Any,
        misclassification: Any,
        initial: Any,
        known: Any,
        censored: Any = None,
        **kwargs: Any,
    ) -> Variable:
        inputs = _typed((rates, "float64"), (schedule, "float64"), (group, "int64"), (exact, "bool"))
        inputs += _typed((misclassification, "float64"), (initial, "float64"), (known, "bool"))
        inputs += _typed((pt.zeros((0, inputs[3].shape[0])) if censored is None else censored, "bool"))
        return super().dist(inputs, **kwargs)
