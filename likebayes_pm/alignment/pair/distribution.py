"""The distribution of two sequences under a pair HMM, with their alignment summed out."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.alignment.alphabets import DNA, PAD, Alphabet, find_alphabet, padded, refuse_dna_as_protein
from likebayes_pm.alignment.lattice.decoding import check_lattice_size, decode
from likebayes_pm.alignment.likelihood import (
    MEAN_DRAWS,
    SequenceLikelihood,
    SequenceTerms,
    apply_op,
    check_padded_size,
    draw_categories,
)
from likebayes_pm.alignment.pair.align import PairAlignment, PairParameters, align_under
from likebayes_pm.alignment.pair.emissions import (
    ADJUSTED_MATRIX,
    COMPOSITION,
    adjusted_joints,
    pair_compositions,
)
from likebayes_pm.alignment.pair.transitions import pair_odds, pair_transitions
from likebayes_pm.alignment.plots import plot_dots
from likebayes_pm.alignment.sequences import StringPair, as_pairs, two_sequences
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.protocols import Figures, HiddenStates, NewData, Point, StartingValues

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MODES = ("global", "local", "unrelated")
_MATCH, _ONLY_X, _ONLY_Y = range(3)
_ROOM = 12  # rows hold this many mean lengths, which one simulated sequence in 160,000 exceeds
_MAX_COMPARED_PAIRS = 200  # for the share of k-mers
_TYPICAL = {"distance": 0.4, "gap_open": 0.04, "gap_extend": 0.5, "long_gap_share": 0.3}


def encoded_pairs(pairs: Mapping[str, StringPair], alphabet: Alphabet, mean_length: float) -> NDArray:
    """The pairs as a value of `PairHMM`, wide enough for simulated pairs too."""
    rows = []
    for label, (x, y) in pairs.items():
        check_lattice_size(len(x), len(y), f"the pair {label!r}")
        rows += [alphabet.encode(x, f"{label}: x"), alphabet.encode(y, f"{label}: y")]
    width = max(int(_ROOM * (mean_length + 1)), *map(len, rows))
    check_padded_size(len(rows), width)
    return padded(rows, width).reshape(len(pairs), 2, width)


def _kmers(row: NDArray, k: int) -> set[bytes]:
    text = row[row != PAD].tobytes()
    return {text[i : i + k] for i in range(len(text) - k + 1)}


class PairLikelihood(SequenceLikelihood, StartingValues, HiddenStates, Figures):
    """The hidden states are the alignment of each pair."""

    unit = "pair"

    def new_data(self, data: Any, y: Any = None, **more: Any) -> NewData:
        if more:
            raise InputError(f"New pairs are read as the first were. Leave out {', '.join(more)}.")
        pairs = as_pairs(data, y)
        refuse_dna_as_protein([sequence for pair in pairs.values() for sequence in pair], self.alphabet)
        codes = encoded_pairs(pairs, self.alphabet, self.value.shape[2] / _ROOM - 1)
        new, compositions = self.replaced(codes, list(pairs)), pair_compositions(self.alphabet, codes)
        values = dict(new.values)
        for variable in ancestors([self.parameters.joint]):
            name = (variable.name or "").rpartition("::")[2] if variable in self.model.data_vars else ""
            if name == COMPOSITION:
                values[variable.name] = compositions
            elif name == ADJUSTED_MATRIX:  # adjusting it again gives what adjusting the original would
                values[variable.name] = adjusted_joints(variable.get_value()[0], compositions)
        return NewData(values, new.coords)

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        """Pairs that have probabilities of their own must keep their places, and so are weighted."""
        return super().with_multiplicities(counts) if shape_of(self.parameters.joint)[0] == 1 else None

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Adds how alike the members of a pair are, by measures that need no alignment."""
        k, shares = 6 if self.alphabet is DNA else 2, []
        for x, y in data[:_MAX_COMPARED_PAIRS]:
            in_x, in_y = _kmers(x, k), _kmers(y, k)
            shares.append(len(in_x & in_y) / max(len(in_x | in_y), 1))
        return super().statistics(data) | {
            "mean difference in length": np.abs(np.diff((data != PAD).sum(axis=-1))).mean(),
            f"share of {k}-mers in both": float(np.mean(shares)),
        }

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Few gaps and a short distance. Beyond them lies a plateau on which nothing aligns."""
        centre = {}
        for rv in random_parents(self.model, self.inputs):
            value = _TYPICAL.get(rv.name.rpartition("::")[2])
            if value is None or rv not in self.model.free_RVs or (bounds := prior_bounds(rv)) is None:
                continue
            if bounds[0] < 0.5 * value and 1.5 * value < bounds[1]:  # with room for the jitter
                centre[rv.name] = np.full(shape_of(rv), value)
        jittered = [
            {name: value * rng.uniform(0.6, 1.4, value.shape) for name, value in centre.items()}
            for _ in range((count or 1) - 1)
        ]
        return [centre, *jittered]

    def _parameter_draws(self, result: Any, index: int, max_draws: int) -> list[PairParameters]:
        mode, p = self.rv.owner.op.mode, self.parameters
        if mode == "unrelated":
            raise ModelError("Unrelated sequences have no alignment. Use the global or the local model.")
        draws = self.at(result, [p.joint, p.opens, p.extends, p.mean_length], max_draws)
        return [
            PairParameters(self.alphabet.name, joint[index % len(joint)], opens, extends, float(length), mode)
            for joint, opens, extends, length in zip(*draws, strict=True)
        ]

    def state_probabilities(self, result: Any, pair: Any = None, draws: int = 100, **_: Any) -> xr.DataArray:
        """The probability that two residues of one pair are aligned, averaged over posterior ``draws``."""
        index = self.unit_index(pair)
        x, y = (row[row != PAD] for row in self.value[index])
        drawn, total = self._parameter_draws(result, index, draws), np.zeros((len(x), len(y)), np.float32)
        for parameters in drawn:
            total += decode(parameters.lattice(x, y), f"the pair {self.unit_labels[index]!r}").probabilities
        total /= len(drawn)
        coords = {"x": np.arange(1, len(x) + 1), "y": np.arange(1, len(y) + 1)}
        return xr.DataArray(total, coords, name="match")

    def _alignment(self, result: Any, index: int, method: str) -> PairAlignment:
        """One pair's alignment at a fit, or at the posterior mean of the probabilities."""
        drawn = self._parameter_draws(result, index, MEAN_DRAWS)
        means: dict[str, Any] = {
            key: np.mean([getattr(p, key) for p in drawn], axis=0) for key in ("joint", "opens", "extends")
        }
        names, sequences = two_sequences([self.alphabet.decode(row) for row in self.value[index]])
        return align_under(drawn[0]._replace(**means), names, sequences, method)

    def viterbi(self, result: Any, pair: Any = None, **_: Any) -> xr.DataArray:
        """The most probable path of one pair: M, X or Y for each column, labelled with its symbols."""
        alignment = self._alignment(result, self.unit_index(pair), "viterbi")
        x, y = (np.array(list(row)) for row in alignment.rows)
        states = np.select([y == "-", x == "-"], ["X", "Y"], "M")
        coords = {"column": np.arange(1, len(x) + 1), "x": ("column", x), "y": ("column", y)}
        return xr.DataArray(states, coords, ["column"], name="state")

    def figures(self, result: Any) -> dict[str, "Figure"]:
        usable = np.flatnonzero((self.value[:, :, 0] != PAD).all(axis=1))
        if self.rv.owner.op.mode == "unrelated" or not len(usable):
            return {}
        caption = f"Posterior probability of each residue pair: {self.unit_labels[usable[0]]}"
        return {caption: plot_dots(self._alignment(result, usable[0], "accuracy"))}


def _draw_states(
    rng: np.random.Generator, opens: NDArray, extends: NDArray, stop: float, mode: str, longest: int
) -> NDArray:
    """The state of each column. A gap is cut at ``longest``, beyond which no residue would be kept."""

    def flanks() -> NDArray:
        return np.repeat([_ONLY_X, _ONLY_Y], rng.geometric(stop, 2) - 1)

    if mode == "unrelated":
        return flanks()
    count = rng.geometric(stop)  # of matches if local; if global, of columns and the end
    # Before each match comes no gap (kind 0), or a gap of some class in y (odd) or in x (even).
    chances = np.r_[1 - 2 * opens.sum(), opens.repeat(2)]
    kinds = draw_categories(rng, np.tile(chances, (count, 1))).astype(int)
    lengths = np.minimum(rng.geometric(np.maximum(1 - extends[(kinds - 1) // 2], 1e-12)), longest)
    lengths[kinds == 0] = 0
    if mode == "local":
        lengths[0] = 0
    runs = np.c_[np.where(kinds % 2, _ONLY_X, _ONLY_Y), np.full(count, _MATCH)]
    states = runs.ravel().astype(np.uint8).repeat(np.c_[lengths, np.ones(count, int)].ravel())
    return states[: count - 1] if mode == "global" else np.r_[flanks(), states, flanks()]


class PairHMMRV(SimulatedRV):
    likelihood = PairLikelihood
    name = "pair_hmm"
    signature = "(t,r,r),(k),(k),(),(),(),()->(p,s,w)"
    dtype = "uint8"
    _print_name = ("PairHMM", "\\operatorname{PairHMM}")
    __props__ = (*SimulatedRV.__props__, "alphabet", "mode", "classes")

    def __init__(self, alphabet: str = "DNA", mode: str = "global", classes: int = 1, **options: Any) -> None:
        self.alphabet, self.mode, self.classes = alphabet, mode, classes
        super().__init__(**options)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, count, width = dist_params
        return count.ravel()[0], pt.constant(2, dtype="int64"), width.ravel()[0]

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        joints, opens, extends, mean_length, linked_lengths, count, width = parameters
        sequences = []
        for pair in range(int(count)):
            joint, mode = joints[pair % len(joints)], self.mode
            if mode == "unrelated" and rng.random() < linked_lengths:
                joint, mode = np.outer(joint.sum(axis=1), joint.sum(axis=0)), "global"
            states = _draw_states(rng, opens, extends, 1 / (1 + float(mean_length)), mode, int(width))
            # A gap column keeps one residue of a pair, whose margin is the background.
            x, y = np.divmod(rng.choice(joint.size, len(states), p=joint.ravel() / joint.sum()), len(joint))
            sequences += [x[states != _ONLY_Y], y[states != _ONLY_X]]
        return padded(sequences, int(width)).reshape(int(count), 2, int(width))

    def log_density(
        self,
        value: Variable,
        joint: Variable,
        opens: Variable,
        extends: Variable,
        mean_length: Variable,
        linked_lengths: Variable,
        *shape: Variable,
    ) -> Variable:
        members, stop = find_alphabet(self.alphabet).members, 1 / (1 + mean_length)
        moves = pair_transitions(opens, extends, stop, self.mode == "local", pt)
        background = joint.sum(axis=2) @ members.T * (1 - stop)
        rows, odds = value.reshape((value.shape[0], -1)), pair_odds(joint, members)
        if self.mode != "unrelated":
            return SequenceTerms(self.mode, self.classes)(rows, odds, moves[None], background, stop)
        linked, apart = (
            SequenceTerms(kind, self.classes)(rows, pt.ones_like(odds), moves[None], background, stop)
            for kind in ("global", "unrelated")
        )
        # Unlike logaddexp, this has a gradient where the share is 0 or 1.
        larger = pt.switch(pt.isinf(apart), 0.0, pt.maximum(linked, apart))
        mixture = linked_lengths * pt.exp(linked - larger) + (1 - linked_lengths) * pt.exp(apart - larger)
        return larger + pt.log(mixture)


class PairHMM(pm.Discrete):
    """``count`` independent pairs of sequences, as a (count, 2, width) array of codes.

    Residues are coded from 0 in alphabetical order, and 255 fills a row after its sequence. A draw longer
    than ``width`` is cut short.

    Parameters
    ----------
    joint : (1 or count, residue, residue)
        The probability of each matched pair of residues. Both margins are that pair's background.
    opens, extends : (class,)
        For each class of gap, the probability δ that one opens in a given sequence, and ε that it extends.
    mean_length
        The path ends with probability ``1 / (1 + mean_length)`` at each step.
    linked_lengths
        For ``mode="unrelated"``, the probability that a pair has its lengths from the global model. Otherwise
        they are independent. The residues are independent either way.
    """

    rv_type = PairHMMRV
    rv_op = staticmethod(apply_op)

    @classmethod
    def dist(
        cls,
        joint: Any,
        opens: Any,
        extends: Any,
        mean_length: Any,
        *,
        count: Any,
        width: Any,
        alphabet: str = "dna",
        mode: str = "global",
        linked_lengths: Any = 0.0,
        **options: Any,
    ) -> Variable:
        joint, opens, extends, mean_length, linked_lengths = (
            pt.as_tensor(x).astype("float64") for x in (joint, opens, extends, mean_length, linked_lengths)
        )
        opens, extends, joint = pt.atleast_1d(opens), pt.atleast_1d(extends), pt.atleast_Nd(joint, n=3)
        mode, classes = choose("mode", mode, _MODES), pt.get_vector_length(opens)
        op = PairHMMRV(find_alphabet(alphabet).name, mode, classes)
        return super().dist([op, joint, opens, extends, mean_length, linked_lengths, count, width], **options)
