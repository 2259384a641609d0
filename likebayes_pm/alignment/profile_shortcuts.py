"""What the inference routes can use of a profile HMM: a closed form, Baum-Welch, and hidden states."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import xlog1py, xlogy

from likebayes_pm.alignment.columns import Columns, path_counts
from likebayes_pm.alignment.decoding import check_size, decode
from likebayes_pm.alignment.estimation import EmissionPrior, residue_counts
from likebayes_pm.alignment.lattice import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.alignment.lattice_paths import trace_paths
from likebayes_pm.alignment.likelihood import SequenceShortcuts, check_padded_size
from likebayes_pm.alignment.plots import logo_figure
from likebayes_pm.alignment.profile import global_lattices
from likebayes_pm.alignment.profile_distribution import profile_moves
from likebayes_pm.alignment.residues import PAD, Alphabet, as_sequences, check_kind, padded
from likebayes_pm.alignment.state_paths import DELETE, INSERT, count_path
from likebayes_pm.alignment.training import Counts, Trainer, expected_counts
from likebayes_pm.core.conjugate import Conjugate, beta_update, combine, dirichlet_update, fixed_prior
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.protocols import ClosedForms, EMStep, Figures, HiddenStates, NewData, Point
from likebayes_pm.core.supports import prior_bounds

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def unaligned_rows(sequences: Mapping[str, str], alphabet: Alphabet, size: int) -> list[NDArray]:
    longest = max(sequences, key=lambda name: len(sequences[name]))
    check_size(len(sequences[longest]), size, f"{longest!r} to the profile")
    return [alphabet.encode(sequence, name) for name, sequence in sequences.items()]


def with_room(rows: Sequence[NDArray], size: int, gaps: bool = True) -> NDArray:
    """The rows as one array, wide enough for simulated ones too."""
    width = max(size, *map(len, rows))
    width = 2 * width + 100 if gaps else width
    check_padded_size(len(rows), width)
    return padded(rows, width)


def _tallies(counts: Counts, alphabet: Alphabet) -> list[NDArray]:
    """The counts that bear on each parameter. A gap parameter's last axis is its event, then the opposite."""
    moves = counts[1]
    return [
        residue_counts(counts[0], alphabet),
        np.c_[moves[:, MI], moves[:, MM] + moves[:, MD]],
        moves[:, [II, IM]],
        moves[:-1, [MD, MM]],
        moves[1:-1, [DD, DM]],
    ]


def _shares(tally: NDArray, otherwise: Any, gap: bool) -> NDArray:
    """A parameter's relative frequencies; ``otherwise`` where nothing was counted."""
    totals = tally.sum(axis=1, keepdims=True)
    shares = tally / np.maximum(totals, 1e-300)
    return (
        np.where(totals[:, 0] > 0, shares[:, 0], otherwise)
        if gap
        else np.where(totals > 0, shares, otherwise)
    )


class ProfileShortcuts(SequenceShortcuts, ClosedForms, EMStep, HiddenStates, Figures):
    unit = "sequence"

    @property
    def aligned(self) -> bool:
        return self.rv.owner.op.aligned

    @cached_property
    def size(self) -> int:
        return shape_of(self.inputs[0])[0]

    @cached_property
    def rows(self) -> list[NDArray]:
        return [row[row != PAD] for row in self.value]

    @cached_property
    def _names(self) -> list[str | None]:
        """For each of the five parameters, the free variable that it alone simply is."""
        free = [self.free(variable) for variable in self.inputs[:5]]
        return [None if rv is None or free.count(rv) > 1 else rv.name for rv in free]

    @cached_property
    def _fixed(self) -> list[Any] | None:
        """The values of the other parameters, or None if some are neither free nor fixed."""
        values = [
            None if name else self.constant(v) for name, v in zip(self._names, self.inputs, strict=False)
        ]
        return (
            None if any(n is None and v is None for n, v in zip(self._names, values, strict=True)) else values
        )

    @cached_property
    def _background_terms(self) -> tuple[float, float]:
        """The log background probability of all the residues, and of the inserted ones."""
        tokens = self.value[self.value < DELETE]
        logs = np.log(self.alphabet.members @ self.alphabet.background)[tokens % INSERT]
        return float(logs.sum()), float(logs[tokens >= INSERT].sum())

    def _observed_tallies(self, rows: Sequence[NDArray]) -> list[NDArray] | None:
        """Sufficient statistics, if the paths are known and whole, and no match is partly ambiguous."""
        counts = np.zeros((len(self.alphabet.symbols), self.size + 1)), np.zeros((self.size + 1, 7))
        if not self.aligned or not all(count_path(np.array(row, np.uint8), 1.0, *counts) for row in rows):
            return None
        return None if counts[0][len(self.alphabet.residues) : -1].any() else _tallies(counts, self.alphabet)

    def conjugate(self) -> Conjugate | None:
        tallies = self._observed_tallies(self.rows)
        if tallies is None or self._fixed is None:
            return None
        parts, constant = [], self._background_terms[1]
        for k, (variable, value, tally) in enumerate(zip(self.inputs, self._fixed, tallies, strict=False)):
            if value is not None and k == 0:
                constant += xlogy(tally, value).sum()
            elif value is not None:
                constant += (xlogy(tally[:, 0], value) + xlog1py(tally[:, 1], -value)).sum()
            elif (prior := fixed_prior(self.model, variable, pm.Beta if k else pm.Dirichlet)) is None:
                return None
            elif k == 0:
                parts.append(dirichlet_update(prior[0], prior[1][0], tally))
            else:
                parts.append(beta_update(prior[0], prior[1][0], prior[1][1], tally[:, 0], tally[:, 1]))
        return combine(parts, constant)

    def _point(self, tallies: list[NDArray], otherwise: Sequence[Any]) -> Point:
        return {
            name: _shares(tally, other, gap=k > 0)
            for k, (name, tally, other) in enumerate(zip(self._names, tallies, otherwise, strict=True))
            if name
        }

    @cached_property
    def _unbounded(self) -> bool:
        """Whether ML is over whole simplexes and unit intervals, where relative frequencies maximise."""
        free = [self.model[name] for name in self._names if name]
        return self._fixed is not None and all(prior_bounds(rv) == (0, 1) for rv in free)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        points = []
        for rows in data:
            if not self._unbounded or (tallies := self._observed_tallies(rows)) is None:
                return None
            points.append(self._point(tallies, [1 / len(self.alphabet.residues), 0.0, 0.0, 0.0, 0.0]))
        return {name: np.stack([point[name] for point in points]) for name in points[0]}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Smoothed counts: the alignment's, or the best of a few runs of Baum-Welch."""
        if self.aligned:
            counts = path_counts(self.rows, np.ones(len(self.rows)), self.size, self.alphabet)
        else:
            trainer = Trainer(self.rows, self.alphabet, EmissionPrior.read(None, self.alphabet))
            counts = trainer.runs(self.size, 3)[0].counts
        tallies = [tally + 0.5 for tally in _tallies(counts, self.alphabet)]
        drawn = [[rng.standard_gamma(tally + 0.5) for tally in tallies] for _ in range((count or 1) - 1)]
        return [self._point(each, [0.5] * 5) for each in [tallies, *drawn]] if self._unbounded else []

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        partly_known = self.value[(self.value != PAD) & (self.value >= len(self.alphabet.residues))]
        if self.aligned or not self._unbounded or len(partly_known):
            return None

        def step(point: Point) -> tuple[float, Point]:
            values = [point[n] if n else v for n, v in zip(self._names, self._fixed or (), strict=True)]
            weights, moves = np.ones(len(self.rows)), profile_moves(*values[1:])
            log_odds, counts = expected_counts(values[0], moves, self.alphabet, self.rows, weights)
            return log_odds + self._background_terms[0], self._point(_tallies(counts, self.alphabet), values)

        return step

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Other sequences; for an aligned model, more rows of its alignment or a `ProfileAlignment`."""
        if not self.aligned:
            sequences = as_sequences(data, allow_empty=True)
            check_kind(list(sequences.values()), self.alphabet)
            return self.replaced(
                with_room(unaligned_rows(sequences, self.alphabet, self.size), self.size), list(sequences)
            )
        columns = Columns.read(data, self.alphabet.name)
        mask = more.get("match_columns", getattr(data, "match_columns", None))
        mask = self._own_columns(columns.codes.shape[1]) if mask is None else mask
        mask = columns.match_columns(mask, np.ones(len(columns.names)))
        if mask.sum() != self.size:
            raise InputError(
                f"The new alignment has {mask.sum()} match columns, and the model {self.size}. "
                "Align the sequences to the model's profile with align_to_profile, and pass that result."
            )
        return self.replaced(with_room(columns.paths(mask), self.size), columns.names)

    def _own_columns(self, width: int) -> NDArray | None:
        """The match columns of new rows: those of the model's alignment, or all if there are no others."""
        names = [self.rv.name.removesuffix("sequences") + name for name in ("column", "alignment_width")]
        if width == self.size:
            return np.ones(width, bool)
        if names[0] not in self.model.named_vars:
            return None
        columns, own_width = current_values([self.model[name] for name in names])
        if width != own_width:
            raise InputError(
                f"The new alignment has {width} columns, and the model's had {own_width}. Give "
                "match_columns=, or the result of align_to_profile with the model's profile."
            )
        return np.isin(np.arange(1, width + 1), columns)

    def statistics(self, data: NDArray) -> dict[str, float]:
        found = super().statistics(data)
        found["sd of length"] = ((data != PAD) & (data != DELETE)).sum(axis=1).std()
        if self.aligned:
            paths = [np.array(row, np.uint8) for row in data]
            matches, moves = path_counts(paths, np.ones(len(paths)), self.size, self.alphabet)
            found["share of matches that are their position's commonest"] = matches.max(axis=0).sum() / max(
                matches.sum(), 1
            )
            found["gaps a sequence"] = moves[:, [MI, MD]].sum() / len(paths)
        return found

    def probabilities(self, result: Any, most: int) -> tuple[NDArray, NDArray]:
        """The emissions and the moves at each of at most ``most`` draws."""
        emission, *gaps = self.at(result, self.inputs[:5], most)
        return emission, np.array([profile_moves(*draw) for draw in zip(*gaps, strict=True)])

    def _hidden_row(self, sequence: Any) -> tuple[NDArray, str]:
        if self.aligned:
            raise ModelError(
                "The alignment gives this model its paths. Use aligned=False, or align_to_profile."
            )
        index = self.unit_index(sequence)
        return self.rows[index], f"{self.unit_labels[index]!r} to the profile"

    def state_probabilities(
        self, result: Any, sequence: Any = None, draws: int = 100, **_: Any
    ) -> xr.DataArray:
        """The probability that each residue of one sequence matches each position; the rest is insertion."""
        codes, what = self._hidden_row(sequence)
        total, (emissions, moves) = np.zeros((len(codes), self.size)), self.probabilities(result, draws)
        for emission, move in zip(emissions, moves, strict=True):
            [lattice] = global_lattices(emission, move, self.alphabet, [codes])
            total += decode(lattice, what).probabilities
        coords = {"step": np.arange(1, len(codes) + 1), "position": np.arange(1, self.size + 1)}
        return xr.DataArray(total / len(moves), coords, name="match")

    def viterbi(self, result: Any, sequence: Any = None, **_: Any) -> xr.DataArray:
        """The position that each residue of one sequence matches on the best path; 0 for an insertion."""
        codes, what = self._hidden_row(sequence)
        emission, moves = (draws.mean(axis=0) for draws in self.probabilities(result, 200))
        [lattice] = global_lattices(emission, moves, self.alphabet, [codes])
        log_odds, [partners] = trace_paths(lattice, True, 1, np.random.default_rng(0))
        if log_odds == -np.inf:
            raise ModelError(f"Every alignment of {what} has probability 0. Use other parameters.")
        return xr.DataArray(partners + 1, {"step": np.arange(1, len(codes) + 1)}, name="position")

    def figures(self, result: Any) -> dict[str, "Figure"]:
        [emission] = self.at(result, self.inputs[:1], 400)
        return {
            "Sequence logo of the match states": logo_figure(
                emission, self.alphabet, self.alphabet.background
            )
        }
