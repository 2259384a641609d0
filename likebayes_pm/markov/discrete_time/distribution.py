"""The distribution of sequences under a Markov chain of any order, and its closed forms."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.conjugate import Conjugate, combine, dirichlet_posterior, dirichlet_update, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp, Total
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.markov.allowed_moves import Block, free_blocks
from likebayes_pm.markov.chain import Chain, ChainLikelihood
from likebayes_pm.markov.chain_analysis import MAX_STATES, max_draws_for
from likebayes_pm.markov.discrete_time import kernels
from likebayes_pm.markov.sequences import read_sequences

_MAX_PLOTTED_CONTEXTS = 256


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


def kmer_moves(kmers: int, states: int) -> tuple[NDArray, NDArray]:
    """Where each entry of a higher-order transition matrix goes in the matrix from k-mer to k-mer."""
    return np.arange(kmers)[:, None], np.arange(kmers * states).reshape(kmers, states) % kmers


def _kmer_probabilities(steps: NDArray) -> NDArray:
    """From the next symbol's probabilities after each short context, (..., context, symbol), to k-mers'."""
    kmers, start = np.ones((*steps.shape[:-2], 1)), 0
    while start < steps.shape[-2]:
        level = steps[..., start : start + kmers.shape[-1], :]
        kmers, start = (kmers[..., None] * level).reshape(*steps.shape[:-2], -1), start + kmers.shape[-1]
    return kmers


def _proportions(counts: NDArray) -> NDArray:
    """Counts as proportions; uniform where there are none, since then every value is as likely."""
    counts = counts + (counts.sum(axis=-1, keepdims=True) == 0)
    return counts / counts.sum(axis=-1, keepdims=True)


class Design(NamedTuple):
    """What the kernels need to know besides the symbols and the probabilities."""

    starts: NDArray
    given: int
    kmers: int
    states: int


class SequenceLikelihood(ChainLikelihood, ClosedForms, Resampling, Figures):
    unit = "time step"
    independent = False

    @cached_property
    def design(self) -> Design:
        starts, given = current_values([self.parameters.starts, self.parameters.given])
        return Design(np.array(starts), int(given), *shape_of(self.parameters.transition)[-2:])

    def _counts(self, codes: NDArray) -> NDArray:
        """(context, symbol): the short contexts, and then the k-mers."""
        return ContextCounts().run(codes, *self.design)[0]

    def pointwise(self) -> Variable:
        own = self.parameters
        return SequenceLeaveOneOut()(own.initial, own.transition, self.observed, own.starts, own.given)

    def sequence_labels(self) -> NDArray:
        return np.searchsorted(self.design.starts, np.arange(len(self.value)), side="right") - 1

    def multiplicities(self) -> NDArray:
        counted = kernels.contexts(np.array(self.value, np.int32), *self.design) >= 0
        return counted.astype(np.int64)

    def sample_space(self) -> SampleSpace:
        given = self.design.given
        return SampleSpace(
            self.value[self.value >= 0],
            discrete=True,
            labels=list(map(str, self.labels("next_state"))) or None,
            given={0: "", 1: "the first symbol"}.get(given, f"the first {given} symbols"),
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Measures of serial dependence, which reveal too low an order."""
        seen, found = data >= 0, {}
        for lag in (1, 2, 3):
            pairs = seen[lag:] & seen[:-lag]
            found[f"share equal {lag} apart"] = (data[lag:] == data[:-lag])[pairs].sum() / max(pairs.sum(), 1)
        ends = np.flatnonzero(np.diff(data, prepend=-2, append=-2))
        return found | {"longest run": np.diff(ends)[seen[ends[:-1]]].max()}

    def new_data(self, data: Any, **more: Any) -> NewData:
        codes, starts, _ = read_sequences(data, self.labels("next_state") or self.design.states, **more)
        values = {self.data_name(self.observed): codes, self.data_name(self.parameters.starts): starts}
        return NewData(values, {dims_of(self.model, self.rv.name, 1)[0]: range(len(codes))})

    def _fixed_part(self) -> float | None:
        """The log-likelihood with the free probabilities at 1; None unless the closed forms apply."""
        initial, transition = (
            self.constant(self.parameters.initial),
            self.constant(self.parameters.transition),
        )
        _, _, kmers, states = self.design
        if transition is None:
            if (found := free_blocks(self.model, self.parameters.transition)) is None:
                return None
            _, mask = found
            transition = np.ones((kmers, states)) if mask is None else mask
        counts = self._counts(self.value)
        if initial is None:
            if self.free(self.parameters.initial) is None:
                return None
            initial = np.ones(kmers)
            counts[:-kmers] = 0
        nothing = np.empty(0)
        return float(Total(SequenceTerms()).run(initial, transition, nothing, nothing, 0, counts)[0])

    def _blocks(self) -> list[Block]:
        found = free_blocks(self.model, self.parameters.transition)
        return [] if found is None else found[0]

    def conjugate(self) -> Conjugate | None:
        if (fixed := self._fixed_part()) is None:
            return None
        short, full = np.split(self._counts(self.value), [-self.design.kmers])
        parts = [dirichlet_posterior(self.model, variable, full[index]) for variable, index in self._blocks()]
        if self.free(self.parameters.initial) is not None:
            if (prior := fixed_prior(self.model, self.parameters.initial, pm.Dirichlet)) is None:
                return None
            name, [concentration] = prior
            parts.append(_initial_update(name, concentration, short))
        return combine(parts, fixed)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        if self._fixed_part() is None:
            return None
        short, full = np.split(
            np.stack([self._counts(codes) for codes in data]), [-self.design.kmers], axis=1
        )
        point = {v.name: _proportions(np.stack([one[index] for one in full])) for v, index in self._blocks()}
        if (initial := self.free(self.parameters.initial)) is not None:
            point[initial.name] = _kmer_probabilities(_proportions(short))
        return point

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        parameters = [values[0] for values in self.at(point, self.inputs)]
        return self.rv.owner.op.rng_fn(rng, *parameters, (count,))

    def chain(self, result: Any) -> Chain:
        """The first-order chain whose states are the k-mers."""
        _, given, kmers, states = self.design
        if kmers > MAX_STATES:
            raise ModelError(f"The chain has {kmers:,} contexts; at most {MAX_STATES} can be analysed.")
        size, own = max(kmers, states), self.parameters
        initial, transition = self.at(result, [own.initial, own.transition], max_draws_for(size))
        labels = self.labels("context" if kmers > states else "next_state") or range(size)
        if kmers == 1:
            return Chain.from_draws(transition[:, 0], transition.repeat(states, axis=1), labels, result)
        matrix = np.zeros((len(transition), kmers, kmers))
        matrix[:, *kmer_moves(kmers, states)] = transition
        return Chain.from_draws(None if given else initial, matrix, labels, result)

    def figures(self, result: Any) -> dict[str, Any]:
        from likebayes_pm.markov.plots import plot_transitions

        if self.design.kmers > _MAX_PLOTTED_CONTEXTS:
            return {}
        return {"Transition probabilities": plot_transitions(self.chain(result))}


def _initial_update(name: str, concentration: NDArray, counts: NDArray) -> Conjugate:
    """A Dirichlet over k-mers is one independent Dirichlet for each prefix, so short sequences count too."""
    prior = kernels.prefix_sums(np.array(concentration, float), counts.shape[1])[1:].reshape(counts.shape)
    steps = dirichlet_update(name, prior, counts)
    return Conjugate(
        (name,), steps.log_evidence, lambda rng, n: {name: _kmer_probabilities(steps.draw(rng, n)[name])}
    )


class MarkovSequenceRV(SimulatedRV):
    likelihood = SequenceLikelihood
    name = "markov_sequence"
    signature = "(w),(w,k),(t),(s),(),(2)->(t)"
    dtype = "int32"
    _print_name = ("MarkovSequence", "\\operatorname{MarkovSequence}")

    def simulate(
        self,
        rng: np.random.Generator,
        initial: NDArray,
        transition: NDArray,
        template: NDArray,
        starts: NDArray,
        given: NDArray,
        shape: NDArray,
    ) -> NDArray:
        return kernels.simulate(initial, transition, template, starts, int(given), rng.random(len(template)))

    def log_density(
        self, value: Any, initial: Any, transition: Any, template: Any, starts: Any, given: Any, shape: Any
    ) -> Variable:
        counts = ContextCounts()(value, starts, given, shape[0], shape[1])
        return SequenceTerms()(initial, transition, value, starts, given, counts)


class MarkovSequence(pm.Discrete):
    r"""Sequences of the codes 0 to K - 1 from a Markov chain of order m, end to end; -1 is missing.

    .. math:: p(x) = \Pi_{x_1 \dots x_m} \prod_{t > m} T_{x_{t-m} \dots x_{t-1},\, x_t}

    The density has one term a position. The chain begins anew after a missing symbol.

    Parameters
    ----------
    initial : (K**m,) tensor
        :math:`\Pi`, over the k-mers of m symbols in dictionary order.
    transition : (K**m, K) tensor
        :math:`T`, from a k-mer to the next symbol.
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
