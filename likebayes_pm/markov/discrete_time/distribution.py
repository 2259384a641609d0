"""The distribution of sequences under a Markov chain of any order, and its closed forms."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_update, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp, Total
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.markov.allowed_moves import Block, free_blocks
from likebayes_pm.markov.chain import Chain
from likebayes_pm.markov.chain_analysis import MAX_STATES, most_draws
from likebayes_pm.markov.discrete_time import kernels
from likebayes_pm.markov.sequences import read_sequences


class ContextCounts(KernelOp):
    """The sufficient statistics. They depend on data alone, so the routes compute them once."""

    signature = "i4(t),i8(s),i8(),i8(),i8()->f8(c,k)"
    kernels = Kernels(kernels.context_counts)


class SequenceTerms(LikelihoodOp):
    signature = "f8(w),f8(w,k),i4(t),i8(s),i8(),f8(c,k)->f8(t)"
    differentiable = (0, 1)
    kernels = Kernels(
        kernels.terms, pullback=kernels.pullback, total=kernels.total, gradient=kernels.total_and_gradient
    )


class SequenceLeaveOneOut(KernelOp):
    signature = "f8(w),f8(w,k),i4(t),i8(s),i8()->f8(t)"
    kernels = Kernels(kernels.leave_one_out)


class MarkovSequenceRV(SimulatedRV):
    likelihood = "likebayes_pm.markov.discrete_time.distribution:SequenceLikelihood"
    name = "markov_sequence"
    signature = "(w),(w,k),(t),(s),(),(2)->(t)"
    dtype = "int32"
    _print_name = ("MarkovSequence", "\\operatorname{MarkovSequence}")

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        initial, transition, template, starts, given, _ = parameters
        return kernels.simulate(initial, transition, template, starts, int(given), rng.random(len(template)))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        initial, transition, _, starts, given, shape = parameters
        counts = ContextCounts()(value, starts, given, shape[0], shape[1])
        return SequenceTerms()(initial, transition, value, starts, given, counts)


class MarkovSequence(pm.Discrete):
    r"""Sequences of the codes 0 to K - 1 from a Markov chain of order m, end to end; -1 is missing.

    .. math:: p(x) = \Pi_{x_1 \dots x_m} \prod_{t > m} T_{x_{t-m} \dots x_{t-1},\, x_t}

    The density has one term a position. The chain begins anew after a missing symbol.

    Parameters
    ----------
    initial : (K**m,) tensor
        :math:`\Pi`, over the words of m symbols in dictionary order.
    transition : (K**m, K) tensor
        :math:`T`, from a word to the next symbol.
    template : int or (position,) tensor
        The length, or codes whose missing and ``given`` symbols every simulation keeps.
    starts : (sequence,) tensor
        Where each sequence begins.
    given : int
        How many symbols at each beginning are conditioned on.
    """

    rv_op = MarkovSequenceRV()

    @classmethod
    def dist(
        cls, initial: Any, transition: Any, template: Any, starts: Any = (0,), given: Any = 0, **kwargs: Any
    ) -> Variable:
        template, transition = pt.as_tensor(template), pt.as_tensor(transition).astype("float64")
        template = pt.zeros((template,)) if template.ndim == 0 else template
        # The shape goes apart from the matrix, so that the counts can be seen to depend on data alone.
        shape = kwargs.pop("matrix_shape", transition.shape[-2:])
        integers = [pt.as_tensor(value).astype("int64") for value in (starts, given, shape)]
        initial = pt.as_tensor(initial).astype("float64")
        return super().dist([initial, transition, template.astype("int32"), *integers], **kwargs)


def word_moves(words: int, states: int) -> tuple[NDArray, NDArray]:
    """Where each entry of a higher-order transition matrix goes in the matrix from word to word."""
    return np.arange(words)[:, None], np.arange(words * states).reshape(words, states) % words


def _word_probabilities(steps: NDArray) -> NDArray:
    """From the next symbol's probabilities after each short context, (..., context, symbol), to words'."""
    words, start = np.ones((*steps.shape[:-2], 1)), 0
    while start < steps.shape[-2]:
        level = steps[..., start : start + words.shape[-1], :]
        words, start = (words[..., None] * level).reshape(*steps.shape[:-2], -1), start + words.shape[-1]
    return words


def _shares(counts: NDArray) -> NDArray:
    """Counts as proportions; uniform where there are none, since then every value is as likely."""
    counts = counts + (counts.sum(axis=-1, keepdims=True) == 0)
    return counts / counts.sum(axis=-1, keepdims=True)


class SequenceLikelihood(ClosedForms, Resampling, Figures):
    unit = "time step"
    independent = False

    @cached_property
    def _design(self) -> tuple[NDArray, int, int, int]:
        """The starts, the number of symbols given, and the numbers of words and states."""
        (starts, given), shape = current_values(self.inputs[3:5]), shape_of(self.inputs[1])
        return np.array(starts), int(given), shape[-2], shape[-1]

    def _counts(self, codes: NDArray) -> NDArray:
        return ContextCounts().run(codes, *self._design)[0]

    def pointwise(self) -> Variable:
        initial, transition, _, starts, given, _ = self.inputs
        return SequenceLeaveOneOut()(initial, transition, self.observed, starts, given)

    def multiplicities(self) -> NDArray:
        counted = kernels.contexts(np.array(self.value, np.int32), *self._design) >= 0
        return counted.astype(np.int64)

    def sample_space(self) -> SampleSpace:
        given, labels = self._design[1], self.labels("next_state")
        return SampleSpace(
            self.value[self.value >= 0],
            discrete=True,
            labels=list(map(str, labels)) or None,
            given=f"the first {given} symbols" if given > 1 else "the first symbol" * given,
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Measures of memory, by which too low an order shows."""
        seen, found = data >= 0, {}
        for lag in (1, 2, 3):
            pairs = seen[lag:] & seen[:-lag]
            found[f"share equal {lag} apart"] = (data[lag:] == data[:-lag])[pairs].sum() / max(pairs.sum(), 1)
        ends = np.flatnonzero(np.diff(data, prepend=-2, append=-2))
        return found | {"longest run": np.diff(ends)[seen[ends[:-1]]].max()}

    def new_data(self, data: Any, **more: Any) -> NewData:
        codes, starts, _ = read_sequences(data, self.labels("next_state") or self._design[3], **more)
        values = {self.data_name(self.observed): codes, self.data_name(self.inputs[3]): starts}
        return NewData(values, {dims_of(self.model, self.rv.name, 1)[0]: range(len(codes))})

    def _fixed_part(self) -> float | None:
        """The log-likelihood with the free probabilities at 1; None unless the closed forms apply."""
        initial, transition = self.constant(self.inputs[0]), self.constant(self.inputs[1])
        _, _, words, states = self._design
        if transition is None:
            if (found := free_blocks(self.model, self.inputs[1])) is None:
                return None
            transition = np.ones((words, states)) if found[1] is None else found[1]
        counts = self._counts(self.value)
        if initial is None:
            if self.free(self.inputs[0]) is None:
                return None
            initial, counts[:-words] = np.ones(words), 0
        nothing = np.empty(0)
        return float(Total(SequenceTerms()).run(initial, transition, nothing, nothing, 0, counts)[0])

    def _blocks(self) -> list[Block]:
        return (free_blocks(self.model, self.inputs[1]) or ([], None))[0]

    def conjugate(self) -> Conjugate | None:
        if (fixed := self._fixed_part()) is None:
            return None
        counts, words = self._counts(self.value), self._design[2]
        parts = []
        for variable, index in self._blocks():
            if (prior := fixed_prior(self.model, variable, pm.Dirichlet)) is None:
                return None
            parts.append(dirichlet_update(prior[0], prior[1][0], counts[-words:][index]))
        if self.free(self.inputs[0]) is not None:
            if (prior := fixed_prior(self.model, self.inputs[0], pm.Dirichlet)) is None:
                return None
            parts.append(_initial_update(prior[0], prior[1][0], counts[:-words]))
        return combine(parts, fixed)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if self._fixed_part() is None:
            return None
        design = self._design
        counts = np.stack([ContextCounts().run(codes, *design)[0] for codes in data])
        short, full = counts[:, : -design[2]], counts[:, -design[2] :]
        point = {v.name: _shares(np.stack([one[index] for one in full])) for v, index in self._blocks()}
        if (initial := self.free(self.inputs[0])) is not None:
            point[initial.name] = _word_probabilities(_shares(short))
        return point

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        parameters = [values[0] for values in self.at(point, self.inputs)]
        return self.rv.owner.op.rng_fn(rng, *parameters, (count,))

    def chain(self, result: Any) -> Chain:
        _, given, words, states = self._design
        if words > MAX_STATES:
            raise ModelError(f"The chain has {words:,} words; at most {MAX_STATES} can be analysed.")
        initial, transition = self.at(result, self.inputs[:2], most_draws(max(words, states)))
        labels = self.labels("context" if words > states else "next_state") or range(max(words, states))
        if words == 1:
            return Chain.from_draws(transition[:, 0], transition.repeat(states, axis=1), labels, result)
        matrix = np.zeros((len(transition), words, words))
        matrix[:, *word_moves(words, states)] = transition
        return Chain.from_draws(None if given else initial, matrix, labels, result)

    def figures(self, result: Any) -> dict[str, Any]:
        from likebayes_pm.markov.plots import plot_transitions

        if self._design[2] > 256:
            return {}
        return {"Transition probabilities": plot_transitions(self.chain(result))}


def _initial_update(name: str, concentration: NDArray, counts: NDArray) -> Conjugate:
    """A Dirichlet over words is one independent Dirichlet for each prefix, so short sequences count too."""
    prior = kernels.prefix_sums(np.array(concentration, float), counts.shape[1])[1:].reshape(counts.shape)
    steps = dirichlet_update(name, prior, counts)
    return Conjugate(
        (name,), steps.log_evidence, lambda rng, n: {name: _word_probabilities(steps.draw(rng, n)[name])}
    )
