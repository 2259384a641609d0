"""The simpler models that the search for maxima works on: one transition matrix, and chunks of a long series."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from likebayes_pm.core.errors import ModelError
from likebayes_pm.hmm.fitting.baum_welch import BaumWelch, Estimate
from likebayes_pm.hmm.fitting.split_merge import CHUNK, misfit_by_chunk, standardised
from likebayes_pm.hmm.fitting.variables import FreeVariables

_CHUNKS_A_STATE, _MAX_CHUNKS = 12, 80
_WATCHED_VARIABLES = 5  # those in which extreme and misfitted chunks are looked for
_CLEAR_MISFIT = 6.0  # standard deviations


class Excerpts:
    """Chunks are numbered along the observed steps, so gaps take up no room in them."""

    def __init__(self, variables: FreeVariables) -> None:
        self.variables, self.arrays, self.emission = variables, variables.arrays, variables.emission
        self._chunk_count = min(_CHUNKS_A_STATE * self.emission.states, _MAX_CHUNKS)
        if self.emission.categorical:  # symbols say less about their states than numbers do
            self._chunk_count = _MAX_CHUNKS
        self._max_steps = 1.5 * self._chunk_count * CHUNK

    @property
    def is_long(self) -> bool:
        """Whether the search sees only some chunks."""
        return len(self._seen) > self._max_steps

    @cached_property
    def whole(self) -> BaumWelch:
        """The simpler model of all the steps."""
        exact, one_matrix = self.variables.exact, len(self.arrays.fixed.get("transition", [0])) == 1
        return exact if exact is not None and one_matrix else self.of_steps(slice(None))

    @cached_property
    def first(self) -> BaumWelch:
        """Where the search begins: all of a short series, or the `first_chunks` of a long one."""
        if self.is_long:
            return self.of_chunks(self.first_chunks)
        mostly_gaps = len(self.arrays.seen) > self._max_steps
        return self.of_steps(self._seen if mostly_gaps else slice(None))

    @cached_property
    def first_chunks(self) -> NDArray:
        """The numbers of evenly spaced chunks, and of the most extreme, where a rare state would be."""
        values = self._watched
        chunks = sliding_window_view(values, CHUNK, axis=0)[::CHUNK]
        if len(values) % CHUNK:
            chunks = np.concatenate([chunks, values[None, -CHUNK:].mT])
        picks = [np.linspace(0, len(chunks) - 1, self._chunk_count).astype(int)]
        for summary in (chunks.mean(axis=-1), chunks.var(axis=-1)):
            picks += [summary.argmin(axis=0), summary.argmax(axis=0)]
        return np.concatenate(picks)

    def misfitted_chunks(self, estimate: Estimate, searched: NDArray) -> NDArray:
        """The chunks of a long series, besides those ``searched``, that ``estimate`` clearly fails to explain."""
        try:
            path, _ = self.whole.emission.viterbi(self.whole.steps, estimate)
        except ModelError:  # the excerpt lacks a symbol
            return searched[:0]
        if len(path) != len(self._seen):
            path = path[self._seen]
        sample = self._steps_in(searched)
        misfit = np.max([misfit_by_chunk(standardised(y, path, sample)) for y in self._watched.T], axis=0)
        # A rare state may stand in for another, so wherever it is visited counts too.
        rare = np.bincount(path[sample], minlength=self.emission.states) < CHUNK
        if rare.any():
            misfit[np.flatnonzero(rare[path]) // CHUNK] += _CLEAR_MISFIT
        misfit[searched] = 0
        worst = np.argsort(-misfit)[: 2 * self.emission.states]
        return worst[misfit[worst] > _CLEAR_MISFIT]

    def of_steps(self, chosen: NDArray | slice) -> BaumWelch:
        """A model of some of the steps with one matrix, in which all sequences share their parameters."""
        variables, steps = self.variables, self.arrays.steps
        fixed = {n: v for n, v in self.arrays.fixed.items() if n not in self.emission.by_sequence}
        fixed = {name: values for name, values in fixed.items() if name != "transition" or len(values) == 1}
        moves = steps.moves[chosen].clip(None if "initial" in fixed else -1, 0).astype(np.int32)
        moves[0] = min(moves[0], -1)
        emission = replace(self.emission, by_sequence=())
        known = {name: values[chosen] for name, values in self.arrays.known.items()}
        steps = emission.prepare(steps.value[chosen], moves, known)
        return BaumWelch(emission, steps, fixed, variables.mask, variables.stationary and variables.direct)

    def of_chunks(self, numbers: NDArray) -> BaumWelch:
        return self.of_steps(self._seen[self._steps_in(numbers)])

    def _steps_in(self, chunks: NDArray) -> NDArray:
        """The places of their steps among the observed steps."""
        steps = (np.unique(chunks)[:, None] * CHUNK + np.arange(CHUNK)).ravel()
        return steps[steps < len(self._seen)]

    @cached_property
    def _seen(self) -> NDArray:
        return np.flatnonzero(self.arrays.seen)

    @cached_property
    def _watched(self) -> NDArray:
        """(observed step, variable): the values, for a unit of exposure or a trial."""
        values = self.arrays.steps.value
        values = values.reshape(len(values), -1)
        absent = values < 0 if self.emission.discrete else np.isnan(values)
        values = self.emission.levels(values, self.arrays.known)
        if absent.any():
            values = np.where(absent, np.nan, values)
            values = np.nan_to_num(values - np.nanmean(values, axis=0))[self._seen]
        return values[:, :_WATCHED_VARIABLES]
