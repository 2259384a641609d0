"""The pair HMM as a model of unaligned pairs."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.alignment.decoding import check_size, decode
from likebayes_pm.alignment.likelihood import SequenceShortcuts, check_padded_size
from likebayes_pm.alignment.pair_distribution import MODES, PairHMM, PairHMMRV
from likebayes_pm.alignment.pair_emissions import choose_substitution
from likebayes_pm.alignment.pair_reading import Two, as_pairs, two_sequences
from likebayes_pm.alignment.pair_states import gap_classes
from likebayes_pm.alignment.pair_substitution import joint_variable
from likebayes_pm.alignment.pairwise import PairAlignment, PairScheme, align_under
from likebayes_pm.alignment.plots import plot_dots
from likebayes_pm.alignment.residues import PAD, Alphabet, check_kind, padded
from likebayes_pm.core.building import building, claim, data, dimension, length
from likebayes_pm.core.errors import InputError, ModelError, choose
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.parameters import Parameter, parameter, refuse_unused
from likebayes_pm.core.shortcuts import NewData, shortcuts_for
from likebayes_pm.core.supports import PROBABILITY, prior_bounds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP_PRIORS = {
    "gap_open": (1.0, 9.0),
    "gap_extend": (1.0, 1.0),
    "long_gap_share": (1.0, 1.0),
    "long_gap_extend": (18.0, 2.0),
}
_ROOM = 12  # rows hold this many mean lengths, which one simulated sequence in 160,000 exceeds


def _encoded(pairs: Mapping[str, Two], alphabet: Alphabet, mean_length: float) -> NDArray:
    rows = []
    for label, (x, y) in pairs.items():
        check_size(len(x), len(y), f"the pair {label!r}")
        rows += [alphabet.encode(x, f"{label}: x"), alphabet.encode(y, f"{label}: y")]
    width = max(int(_ROOM * (mean_length + 1)), *map(len, rows))
    check_padded_size(len(rows), width)
    return padded(rows, width).reshape(len(pairs), 2, width)


def pair_hmm(
    pairs: Any,
    y: Any = None,
    *,
    substitution: Any = None,
    mode: str = "global",
    distance: Parameter = None,
    kappa: Parameter = None,
    exchange_rates: Parameter = None,
    frequencies: Parameter = None,
    gamma_shape: Parameter = None,
    p_invariant: Parameter = None,
    gap_open: Parameter = None,
    gap_extend: Parameter = None,
    long_gap_share: Parameter = 0,
    long_gap_extend: Parameter = None,
    shared_distance: bool = True,
    mean_length: float | None = None,
    alphabet: str = "auto",
    name: str = "",
) -> pm.Model:
    r"""A pair HMM of unaligned pairs of sequences: :math:`P(x, y) = \sum_z P(x, y, z)` over alignments z.

    Parameters
    ----------
    pairs, y
        Two sequences; a list of ``(x, y)`` or a mapping from labels to such pairs; or a FASTA file whose
        sequences are taken two at a time. Pairs are independent, so no sequence should be in two.
    substitution
        A substitution model, by default K80 for DNA and LG for proteins; or a score matrix such as
        "BLOSUM62", which has no parameters.
    mode
        "global" or "local" as in `align_pair`, or "unrelated" for the rival model of independent
        sequences, whose only parameter can be ``frequencies``.
    distance
        Substitutions a site between the two sequences. The default prior is Exponential(1).
    kappa, exchange_rates, frequencies, gamma_shape, p_invariant
        As in `phylogeny`.
    gap_open
        The probability that a gap, in either sequence, follows a match. The default prior is Beta(1, 9).
    gap_extend
        The probability that a gap goes on; uniform by default.
    long_gap_share, long_gap_extend
        The share of gaps in a second class (uniform if "free"), and its probability of going on, which is
        Beta(18, 2) by default.
    shared_distance
        False gives each pair its own distance.
    mean_length
        The mean of the geometric law of lengths; by default, that of the data.
    alphabet
        "dna", "protein", or "auto" to go by ``substitution`` or else by the letters.
    name
        A prefix for the model's variables and dimensions.
    """
    choose("mode", mode, MODES)
    pairs = as_pairs(pairs, y)
    sequences = [sequence for pair in pairs.values() for sequence in pair]
    letters, substitution = choose_substitution(substitution, alphabet, sequences, protein_default="LG")
    mean_length = max(sum(map(len, sequences)) / len(sequences), 1.0) if mean_length is None else mean_length
    if not 0 < mean_length < np.inf:
        raise InputError(f"mean_length is {mean_length!r}. Give a number above 0.")
    codes = _encoded(pairs, letters, mean_length)
    one_class = long_gap_share is None or (isinstance(long_gap_share, int | float) and long_gap_share == 0)
    gaps = dict(
        zip(
            _GAP_PRIORS,
            (gap_open, gap_extend, None if one_class else long_gap_share, long_gap_extend),
            strict=True,
        )
    )
    used = [] if mode == "unrelated" else list(gaps)[: 2 if one_class else 4]
    refuse_unused(gaps, used, f"This {mode} pair HMM")
    given = {
        "distance": distance,
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
    }
    given |= {"gamma_shape": gamma_shape, "p_invariant": p_invariant}
    with building(name) as model:
        pair = dimension("sequence_pair", pairs)
        dims = pair, dimension("member", "xy"), dimension("residue_number", range(1, codes.shape[2] + 1))
        distance_dims = None if mode == "unrelated" else () if shared_distance else (pair,)
        joint = joint_variable(substitution, letters, given, distance_dims, sequences)
        values = {key: pt.constant(0.5) if key in list(gaps)[:2] else None for key in gaps}
        for key in used:
            values[key] = parameter(
                key, gaps[key], default=partial(pm.Beta.dist, *_GAP_PRIORS[key]), support=PROBABILITY
            )
        claim("sequences")
        PairHMM(
            "sequences",
            joint,
            *gap_classes(*values.values(), xp=pt),
            data("mean_length", float(mean_length)),
            count=length(pair),
            width=length(dims[2]),
            alphabet=letters.name,
            mode=mode,
            observed=data("residues", codes, dims),
            dims=dims,
        )
    return model


@shortcuts_for(PairHMMRV)
class PairShortcuts(SequenceShortcuts):
    unit = "pair"

    def new_data(self, data: Any, y: Any = None, **more: Any) -> NewData:
        if more:
            raise InputError(f"New pairs are read as the first were. Leave out {', '.join(more)}.")
        pairs = as_pairs(data, y)
        check_kind([sequence for pair in pairs.values() for sequence in pair], self.alphabet)
        codes = _encoded(pairs, self.alphabet, self.value.shape[2] / _ROOM - 1)
        return self.replaced(codes, list(pairs))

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

    def pictures(self, result: Any) -> dict[str, "Figure"]:
        usable = np.flatnonzero((self.value[:, :, 0] != PAD).all(axis=1))
        if self.rv.owner.op.mode == "unrelated" or not len(usable):
            return {}
        caption = f"Posterior probability of each residue pair: {self.unit_labels[usable[0]]}"
        return {caption: plot_dots(self._alignment(result, usable[0], "accuracy"))}
