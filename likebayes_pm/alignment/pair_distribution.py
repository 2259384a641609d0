"""The distribution of two sequences under a pair HMM, with their alignment summed out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.alignment.likelihood import SequenceTerms, apply_op, draw_rows
from likebayes_pm.alignment.pair_states import pair_moves, pair_odds
from likebayes_pm.alignment.residues import find_alphabet, padded
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import choose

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
    likelihood = "likebayes_pm.alignment.pair_shortcuts:PairShortcuts"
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
