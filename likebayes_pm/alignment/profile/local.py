"""A Plan 7 profile in HMMER3's multi-hit local mode, and its scores.

A domain starts at match ``k`` with a probability proportional to that state's occupancy, and may stop after
any match or delete. A sequence of length L is one or more domains among background residues, whose runs
continue with probability L / (L + 3). The null model is one such run, continuing with L / (L + 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from likebayes_pm.alignment.alphabets import Alphabet
from likebayes_pm.alignment.lattice.decoding import CUTOFF, MAX_LENGTH, MatchPosterior, decode
from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM, Lattice
from likebayes_pm.alignment.profile.striped_kernels import LANES, match_posterior, score_kernel

_NO_ROWS, _NO_MATCHES = np.empty((0, 2)), np.empty((0, 0), np.float32)
_TOO_SMALL = 1e-20  # weights below this would only make slow subnormal floats
_MAX_STRIPED_CELLS = 2**22  # beyond this the lattice, which keeps few rows, saves memory
_LOG_SAFE = np.log(1e11)  # paths that underflow, or whose deletion is too small, are then negligible


def match_odds(emission: NDArray, alphabet: Alphabet) -> NDArray:
    """`Lattice.odds` for scoring. An ambiguous symbol gets the mean log odds of its residues."""
    log_odds = np.log(np.maximum(emission / alphabet.background, 1e-300))
    return np.hstack([np.ones((len(alphabet.symbols), 1)), np.exp(alphabet.shares @ log_odds.T)])


def log_null(lengths: NDArray) -> NDArray:
    """The null model's log probability of each length."""
    return xlogy(lengths, lengths / (lengths + 1)) - np.log(lengths + 1)


@dataclass(frozen=True, eq=False)
class LocalProfile:
    """The arrays of a local `Lattice`; index 0 is the unused begin node."""

    odds: NDArray
    moves: NDArray
    enter: NDArray
    leave: NDArray
    mirrored: bool = False

    @classmethod
    def configure(cls, emission: NDArray, moves: NDArray, alphabet: Alphabet) -> "LocalProfile":
        size = len(emission)
        occupancy, leave, from_delete = np.ones(size + 1), np.ones(size + 1), 1.0
        for k, row in enumerate(moves[:-1].tolist()):
            occupancy[k + 1] = occupancy[k] * (row[MM] + row[MI]) + (1 - occupancy[k]) * row[DM]
        for k in range(size - 1, 0, -1):  # stopping in a delete state counts for the match before it
            leave[k] = 1 + moves[k, MD] * from_delete
            from_delete = 1 + moves[k, DD] * from_delete
        occupancy[0] = 0.0
        enter = occupancy / (occupancy @ np.arange(size + 1, 0, -1))
        inner = np.array(moves, order="C")
        inner[[0, -1]] = 0.0
        return cls(match_odds(emission, alphabet), inner, enter, leave)

    @cached_property
    def mirror(self) -> "LocalProfile":
        """The profile whose forward pass on a reversed sequence is this one's backward pass."""
        moves = np.zeros_like(self.moves)
        moves[1:, [MI, IM, II]] = self.moves[-2::-1, [IM, MI, II]]
        moves[1:, [MM, MD, DM, DD]] = self.moves[-2::-1, [MM, DM, MD, DD]]
        order = np.r_[0, len(moves) - 1 : 0 : -1]
        return LocalProfile(
            self.odds[:, order], moves, self.leave[order], self.enter[order], not self.mirrored
        )

    def ungapped(self) -> "LocalProfile":
        """The profile of HMMER's MSV filter: no gaps, and every start equally likely."""
        size, moves = len(self.moves) - 1, np.zeros_like(self.moves)
        moves[1:-1, MM] = 1.0
        return LocalProfile(self.odds, moves, np.full(size + 1, 2 / size / (size + 1)), np.ones(size + 1))

    def lattice(self, codes: NDArray) -> Lattice:
        """The lattice for exactly one domain, anywhere in ``codes``."""
        return Lattice(codes, self.odds, self.moves, self.enter, self.leave, (0,))

    def bits(self, sequences: Sequence[NDArray], *, viterbi: bool = False) -> NDArray:
        """The forward log-odds of each sequence in bits, or with ``viterbi`` the Viterbi log-odds."""
        lengths = np.array([len(codes) for codes in sequences], np.int64)
        codes = np.concatenate([np.empty(0, np.uint8), *sequences])
        striped = self._viterbi_stripes if viterbi else self._stripes
        totals = score_kernel(viterbi)(codes, np.r_[0, lengths.cumsum()], *striped, _NO_ROWS, _NO_MATCHES)
        return (totals - log_null(lengths)) / np.log(2)

    def composition_adjusted_bits(self, codes: NDArray, *, viterbi: bool = False) -> float:
        """Like `bits`, but with the odds rescaled to average 1 over this one sequence at every position."""
        odds, *others = self._viterbi_stripes if viterbi else self._stripes
        composition = (np.bincount(codes, minlength=len(odds)) / len(codes)).astype(np.float32)
        odds = odds / np.maximum(composition @ odds.reshape(len(odds), -1), 1e-6).reshape(odds.shape[1:])
        [total] = score_kernel(viterbi)(
            codes, np.array([0, len(codes)]), odds, *others, _NO_ROWS, _NO_MATCHES
        )
        return (total - log_null(np.array(len(codes)))) / np.log(2)

    def special_states(self, codes: NDArray) -> tuple[float, NDArray, NDArray]:
        """The log forward total, and those of the begin and end states after 0 to L residues."""
        rows = np.empty((len(codes) + 1, 2))
        rows[0] = np.log(3 / (len(codes) + 3)), -np.inf
        [total] = score_kernel(False)(
            codes.copy(), np.array([0, len(codes)]), *self._stripes, rows[1:], _NO_MATCHES
        )
        return total, rows[:, 0], rows[:, 1]

    def decode(self, codes: NDArray, what: str) -> MatchPosterior:
        """Posterior decoding of one domain: striped, unless one scale for each row could lose a path."""
        if len(codes) * len(self.moves) <= _MAX_STRIPED_CELLS and len(codes) <= MAX_LENGTH:
            total, forward, log_forward = self._match_weights(codes.copy())
            _, backward, log_backward = self.mirror._match_weights(codes[::-1].copy())
            log_units = log_forward + log_backward[::-1] - total
            ones = np.ones(forward.shape[1], np.float32)
            sizes = np.maximum(forward @ ones, 1) * np.maximum(backward @ ones, 1)[::-1]
            if (log_units + np.log(sizes)).max() < _LOG_SAFE:
                odds, size = self._stripes[0].reshape(len(self.odds), -1), len(self.moves) - 1
                return MatchPosterior(
                    total, match_posterior(codes, odds, size, forward, backward, np.exp(log_units), CUTOFF)
                )
        return decode(self.lattice(codes), what)

    def _match_weights(self, codes: NDArray) -> tuple[float, NDArray, NDArray]:
        rows = np.empty((len(codes), 2))
        matches = np.empty((len(codes), self._stripes[0][0].size), np.float32)
        [total] = score_kernel(False, True)(codes, np.array([0, len(codes)]), *self._stripes, rows, matches)
        return total, matches, rows[:, 0]

    @cached_property
    def _stripes(self) -> tuple[NDArray, ...]:
        return self._stripe(self.leave)

    @cached_property
    def _viterbi_stripes(self) -> tuple[NDArray, ...]:
        return self._stripe(np.ones_like(self.leave))  # the best path never ends with a deletion

    def _stripe(self, leave: NDArray) -> tuple[NDArray, ...]:
        """The ``odds``, ``weights`` and ``crossings`` of the striped kernel."""
        size = len(self.moves) - 1
        stripes = -(-size // LANES)

        def striped(by_node: NDArray) -> NDArray:
            filled = np.zeros((len(by_node), LANES * stripes))
            filled[:, slice(-size, None) if self.mirrored else slice(size)] = by_node[:, 1:]
            return filled.reshape(-1, LANES, stripes).transpose(0, 2, 1)

        weights = striped(np.vstack([self.moves.T, self.enter, leave]))
        runs = np.cumprod(np.vstack([np.ones(LANES), weights[DD]]), axis=0)
        weights = np.concatenate([weights, [runs[:-1] * weights[DM]]]).transpose(1, 0, 2)
        crossings = [runs[-1]]
        for lanes in (1, 2, 4):
            crossings.append(crossings[-1] * np.r_[np.zeros(lanes), crossings[-1][:-lanes]])
        return tuple(_cache_aligned(array) for array in (striped(self.odds), weights, np.array(crossings)))


def _cache_aligned(values: NDArray) -> NDArray:
    """A float32 copy whose vectors do not straddle cache lines."""
    buffer = np.empty(values.size + LANES, np.float32)
    start = -buffer.ctypes.data % (4 * LANES) // 4
    copy = buffer[start : start + values.size].reshape(values.shape)
    copy[...] = np.where(values < _TOO_SMALL, 0.0, values)
    return copy
