"""The distribution of two sequences under a pair HMM, with their alignment summed out.

What the inference routes can use of a pair HMM: new data, starts, and the alignment as hidden states.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.alignment.lattice.decoding import check_size, decode
from likebayes_pm.alignment.likelihood import (
    SequenceLikelihood,
    SequenceTerms,
    apply_op,
    check_padded_size,
    draw_rows,
)
from likebayes_pm.alignment.pair.align import (
    PairAlignment,
    PairScheme,
    Two,
    align_under,
    as_pairs,
    two_sequences,
)
from likebayes_pm.alignment.pair.emissions import adjusted_joints, pair_compositions
from likebayes_pm.alignment.pair.substitution import ADJUSTED_MATRIX, COMPOSITION
from likebayes_pm.alignment.pair.transitions import pair_moves, pair_odds
from likebayes_pm.alignment.plots import plot_dots
from likebayes_pm.alignment.residues import PAD, Alphabet, check_kind, find_alphabet, padded
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.protocols import Figures, HiddenStates, NewData, StartingValues

MODES = ("global", "local", "unrelated")
_MATCH, _ONLY_X, _ONLY_Y = range(3)


def _draw_states(
    rng: np.random.Generator, opens: NDArray, extends: NDArray, stop: float, mode: str, longest: int
) -> NDArray:
    """The state of each column. A gap is cut at ``longest``, beyond which no residue would be kept."""

    def flanks() -> NDArray:
        return np.repeat([_ONLY_X, _ONLY_Y], rng.geometric(stop, 2) - 1)

    if mode == "unrelated":
        return flanks()
    count = rng.geometric(stop)  # of matches if local; if global, of columns and the end
    kinds = draw_rows(rng, np.tile(np.r_[1 - 2 * opens.sum(), opens.repeat(2)], (count, 1))).astype(int)
    lengths = np.minimum(rng.geometric(np.maximum(1 - extends[(kinds - 1) // 2], 1e-12)), longest) * (
        kinds > 0
    )
    lengths[0] *= mode == "global"
    runs = np.c_[np.where(kinds % 2, _ONLY_X, _ONLY_Y), np.full(count, _MATCH)]
    states = runs.ravel().astype(np.uint8).repeat(np.c_[lengths, np.ones(count, int)].ravel())
    return states[: count - 1] if mode == "global" else np.r_[flanks(), states, flanks()]


class PairHMMRV(SimulatedRV):
    likelihood = "likebayes_pm.alignment.pair.distribution:PairLikelihood"
    name = "pair_hmm"
    signature = "(t,r,r),(k),(k),(),(),(),()->(p,s,w)"
    dtype = "uint8"
    _print_name = ("PairHMM", "\\operatorname{PairHMM}")
    __props__ = (*SimulatedRV.__props__, "alphabet", "mode", "classes")

    def __init__(self, alphabet: str = "DNA", mode: str = "global", classes: int = 1, **options: Any) -> None:
        self.alphabet, self.mode, self.classes = alphabet, mode, classes
        super().__init__(**options)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return dist_params[-2].ravel()[0], pt.constant(2, dtype="int64"), dist_params[-1].ravel()[0]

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

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        joints, opens, extends, mean_length, linked_lengths = parameters[:5]
        members, stop = find_alphabet(self.alphabet).members, 1 / (1 + mean_length)
        moves = pair_moves(opens, extends, stop, self.mode == "local", pt)
        single = joints.sum(axis=2) @ members.T * (1 - stop)
        rows, odds = value.reshape((value.shape[0], -1)), pair_odds(joints, members)
        if self.mode != "unrelated":
            return SequenceTerms(self.mode, self.classes)(rows, odds, moves[None], single, stop)
        linked, apart = (
            SequenceTerms(kind, self.classes)(rows, pt.ones_like(odds), moves[None], single, stop)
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
        joint, opens, extends = (pt.as_tensor(x).astype("float64") for x in (joint, opens, extends))
        opens, extends, joint = pt.atleast_1d(opens), pt.atleast_1d(extends), pt.atleast_Nd(joint, n=3)
        op = PairHMMRV(find_alphabet(alphabet).name, choose("mode", mode, MODES), pt.get_vector_length(opens))
        mean_length, linked_lengths = (
            pt.as_tensor(x).astype("float64") for x in (mean_length, linked_lengths)
        )
        return super().dist([op, joint, opens, extends, mean_length, linked_lengths, count, width], **options)


if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROOM = 12  # rows hold this many mean lengths, which one simulated sequence in 160,000 exceeds


def encoded_pairs(pairs: Mapping[str, Two], alphabet: Alphabet, mean_length: float) -> NDArray:
    rows = []
    for label, (x, y) in pairs.items():
        check_size(len(x), len(y), f"the pair {label!r}")
        rows += [alphabet.encode(x, f"{label}: x"), alphabet.encode(y, f"{label}: y")]
    width = max(int(_ROOM * (mean_length + 1)), *map(len, rows))
    check_padded_size(len(rows), width)
    return padded(rows, width).reshape(len(pairs), 2, width)


class PairLikelihood(SequenceLikelihood, StartingValues, HiddenStates, Figures):
    unit = "pair"

    def new_data(self, data: Any, y: Any = None, **more: Any) -> NewData:
        if more:
            raise InputError(f"New pairs are read as the first were. Leave out {', '.join(more)}.")
        pairs = as_pairs(data, y)
        check_kind([sequence for pair in pairs.values() for sequence in pair], self.alphabet)
        codes = encoded_pairs(pairs, self.alphabet, self.value.shape[2] / _ROOM - 1)
        new, compositions = self.replaced(codes, list(pairs)), pair_compositions(self.alphabet, codes)
        values = dict(new.values)
        for variable in ancestors(self.inputs[:1]):
            name = (variable.name or "").rpartition("::")[2] if variable in self.model.data_vars else ""
            if name == COMPOSITION:
                values[variable.name] = compositions
            elif name == ADJUSTED_MATRIX:  # adjusting it again gives what adjusting the original would
                values[variable.name] = adjusted_joints(variable.get_value()[0], compositions)
        return NewData(values, new.coords)

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        """Pairs that have probabilities of their own must keep their places, and so are weighted."""
        return super().with_multiplicities(counts) if shape_of(self.inputs[0])[0] == 1 else None

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Adds how alike the members of a pair are, by measures that need no alignment."""
        lengths, shares = (data != PAD).sum(axis=-1), []
        size = 2 if len(self.alphabet.residues) > 4 else 6
        for pair in data[:200]:
            texts = (row[row != PAD].tobytes() for row in pair)
            x, y = ({text[i : i + size] for i in range(len(text) - size + 1)} for text in texts)
            shares.append(len(x & y) / max(len(x | y), 1))
        return super().statistics(data) | {
            "mean difference in length": np.abs(np.diff(lengths)).mean(),
            f"share of {size}-letter words in both": float(np.mean(shares)),
        }

    def starts(self, rng: np.random.Generator, count: int | None) -> list[dict[str, NDArray]]:
        """Few gaps and a short distance. Beyond them lies a plateau on which nothing aligns."""
        typical = {"distance": 0.4, "gap_open": 0.04, "gap_extend": 0.5, "long_gap_share": 0.3}
        free = {rv.name: rv for rv in random_parents(self.model, self.inputs) if rv in self.model.free_RVs}
        centre = {}
        for name, rv in free.items():
            value, bounds = typical.get(name.rpartition("::")[2]), prior_bounds(rv)
            if value is not None and bounds is not None and bounds[0] < value / 2 and value * 1.5 < bounds[1]:
                centre[name] = np.full(shape_of(rv), value)
        jitter = [
            {k: v * rng.uniform(0.6, 1.4, v.shape) for k, v in centre.items()}
            for _ in range((count or 1) - 1)
        ]
        return [centre, *jitter]

    def _schemes(self, result: Any, index: int, most: int) -> list[PairScheme]:
        mode = self.rv.owner.op.mode
        if mode == "unrelated":
            raise ModelError("Unrelated sequences have no alignment. Use the global or the local model.")
        joints, opens, extends, lengths = self.at(result, self.inputs[:4], most)
        return [
            PairScheme(self.alphabet.name, joint[index % len(joint)], delta, epsilon, float(mean), mode)
            for joint, delta, epsilon, mean in zip(joints, opens, extends, lengths, strict=True)
        ]

    def state_probabilities(self, result: Any, pair: Any = None, draws: int = 100, **_: Any) -> xr.DataArray:
        """The probability that two residues of one pair are aligned, averaged over posterior ``draws``."""
        index = self.unit_index(pair)
        x, y = (row[row != PAD] for row in self.value[index])
        schemes, mean = self._schemes(result, index, draws), np.zeros((len(x), len(y)), np.float32)
        for scheme in schemes:
            mean += decode(scheme.lattice(x, y), f"the pair {self.unit_labels[index]!r}").probabilities
        mean /= len(schemes)
        return xr.DataArray(
            mean, {"x": np.arange(1, len(x) + 1), "y": np.arange(1, len(y) + 1)}, name="match"
        )

    def _alignment(self, result: Any, index: int, method: str) -> PairAlignment:
        """One pair's alignment at a fit, or at the posterior mean of the probabilities."""
        schemes = self._schemes(result, index, 200)
        means: dict[str, Any] = {
            key: np.mean([getattr(s, key) for s in schemes], axis=0) for key in ("joint", "opens", "extends")
        }
        names, sequences = two_sequences(list(map(self.alphabet.decode, self.value[index])))
        return align_under(schemes[0]._replace(**means), names, sequences, method)

    def viterbi(self, result: Any, pair: Any = None, **_: Any) -> xr.DataArray:
        """The most probable path of one pair: M, X or Y for each column, labelled with its symbols."""
        x, y = (np.array(list(row)) for row in self._alignment(result, self.unit_index(pair), "viterbi").rows)
        states = np.where(y == "-", "X", np.where(x == "-", "Y", "M"))
        coords = {"column": np.arange(1, len(x) + 1), "x": ("column", x), "y": ("column", y)}
        return xr.DataArray(states, coords, ["column"], name="state")

    def figures(self, result: Any) -> dict[str, "Figure"]:
        usable = np.flatnonzero((self.value[:, :, 0] != PAD).all(axis=1))
        if self.rv.owner.op.mode == "unrelated" or not len(usable):
            return {}
        caption = f"Posterior probability of each residue pair: {self.unit_labels[usable[0]]}"
        return {caption: plot_dots(self._alignment(result, usable[0], "accuracy"))}
