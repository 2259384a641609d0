"""What the inference routes can use of a pair HMM: new data, starts, and the alignment as hidden states."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from likebayes_pm.alignment.decoding import check_size, decode
from likebayes_pm.alignment.likelihood import SequenceShortcuts, check_padded_size
from likebayes_pm.alignment.pair_emissions import adjusted_joints, pair_compositions
from likebayes_pm.alignment.pair_reading import Two, as_pairs, two_sequences
from likebayes_pm.alignment.pair_substitution import ADJUSTED_MATRIX, COMPOSITION
from likebayes_pm.alignment.pairwise import PairAlignment, PairScheme, align_under
from likebayes_pm.alignment.plots import plot_dots
from likebayes_pm.alignment.residues import PAD, Alphabet, check_kind, padded
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import random_parents, shape_of
from likebayes_pm.core.protocols import Figures, HiddenStates, NewData, StartingValues
from likebayes_pm.core.supports import prior_bounds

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


class PairShortcuts(SequenceShortcuts, StartingValues, HiddenStates, Figures):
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
