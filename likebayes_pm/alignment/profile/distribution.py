"""The distribution of sequences, or of their paths, under a global profile HMM.

What the inference routes can use of a profile HMM: a closed form, Baum-Welch, and hidden states.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import xlog1py, xlogy

from likebayes_pm.alignment.lattice.decoding import check_size, decode
from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.alignment.lattice.traceback import trace_paths
from likebayes_pm.alignment.likelihood import (
    SequenceLikelihood,
    SequenceTerms,
    apply_op,
    check_padded_size,
    draw_rows,
)
from likebayes_pm.alignment.plots import logo_figure
from likebayes_pm.alignment.profile.baum_welch import Counts, Trainer, expected_counts
from likebayes_pm.alignment.profile.build import EmissionPrior, residue_counts
from likebayes_pm.alignment.profile.columns import Columns, path_counts
from likebayes_pm.alignment.profile.paths import DELETE, INSERT, count_path
from likebayes_pm.alignment.profile.plan7 import global_lattices
from likebayes_pm.alignment.residues import PAD, Alphabet, as_sequences, check_kind, find_alphabet, padded
from likebayes_pm.core.conjugate import Conjugate, beta_update, combine, dirichlet_update, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.options import checked
from likebayes_pm.core.protocols import ClosedForms, EMStep, Figures, HiddenStates, NewData, Point


def profile_moves(
    insert_open: Any, insert_extend: Any, delete_open: Any, delete_extend: Any, *, xp: Any = np
) -> Any:
    """The (node, move) probabilities; see `profile_hmm` for the arguments."""
    none = xp.zeros(1)
    opens, extends = xp.concatenate([delete_open, none]), xp.concatenate([none, delete_extend, none])
    onward = 1 - insert_open
    moves = [
        onward * (1 - opens),
        insert_open,
        onward * opens,
        1 - insert_extend,
        insert_extend,
        1 - extends,
        extends,
    ]
    return xp.stack(moves, axis=1)


class ProfileHMMRV(SimulatedRV):
    likelihood = "likebayes_pm.alignment.profile.distribution:ProfileLikelihood"
    name = "profile_hmm"
    signature = "(m,r),(n),(n),(m),(i),(),()->(s,w)"
    dtype = "uint8"
    _print_name = ("ProfileHMM", "\\operatorname{ProfileHMM}")
    __props__ = (*SimulatedRV.__props__, "alphabet", "aligned")

    def __init__(self, alphabet: str = "protein", aligned: bool = False, **options: Any) -> None:
        self.alphabet, self.aligned = alphabet, aligned
        super().__init__(**options)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return dist_params[-2].ravel()[0], dist_params[-1].ravel()[0]

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        emission, insert_open, insert_extend, delete_open, delete_extend, count, width = parameters
        background, size, rows = find_alphabet(self.alphabet).background, len(emission), []
        for _ in range(int(count)):
            runs = np.minimum(rng.geometric(np.maximum(1 - insert_extend, 1e-12)), width)
            runs[rng.random(size + 1) >= insert_open] = 0
            chance, deleted = rng.random(size), np.zeros(size + 1, bool)
            for k in range(size):
                if deleted[k]:
                    deleted[k + 1] = chance[k] < delete_extend[k - 1]
                else:
                    deleted[k + 1] = runs[k] == 0 and chance[k] < delete_open[k]
            runs[deleted] = 0
            steps = np.where(deleted[1:], DELETE, draw_rows(rng, emission))
            inserted = INSERT + rng.choice(len(background), runs.sum(), p=background)
            path = np.insert(steps, np.repeat(np.arange(size + 1), runs), inserted)
            rows.append(path if self.aligned else path[path != DELETE] % INSERT)
        return padded(rows, int(width))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        emission, *gaps = parameters[:5]
        alphabet = find_alphabet(self.alphabet)
        single = alphabet.members @ alphabet.background
        odds = (alphabet.members / single[:, None]) @ emission.T
        odds = pt.concatenate([np.ones((len(single), 1)), odds], axis=1)
        # No path takes these moves. A 0 there would make the kernel treat the model as on a boundary.
        moves = profile_moves(*gaps, xp=pt)[np.array([0, 0, -1, -1]), np.array([DM, DD, MD, DD])].set(1.0)
        if self.aligned:
            single = np.tile(np.r_[single, np.zeros(INSERT - len(single))], 2)
        return SequenceTerms("aligned" if self.aligned else "unaligned")(
            value, odds[None], moves, single[None], 0.0
        )


class ProfileHMM(pm.Discrete):
    """``count`` independent sequences from a profile HMM, as a (count, width) array of codes.

    Residues are coded from 0 in alphabetical order, and 255 fills a row after its sequence. A draw longer
    than ``width`` is cut short. If ``aligned``, a row is a path: a matched residue is its code, an inserted
    one 32 more, and a deletion 64. The parameters are those of `profile_hmm`, as arrays.
    """

    rv_type = ProfileHMMRV
    rv_op = staticmethod(apply_op)

    @classmethod
    @checked
    def dist(
        cls,
        emission: Any,
        insert_open: Any,
        insert_extend: Any,
        delete_open: Any,
        delete_extend: Any,
        *,
        count: Any,
        width: Any,
        alphabet: str = "protein",
        aligned: bool = False,
        **options: Any,
    ) -> Variable:
        parameters = emission, insert_open, insert_extend, delete_open, delete_extend, count, width
        return super().dist([ProfileHMMRV(find_alphabet(alphabet).name, aligned), *parameters], **options)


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


class ProfileLikelihood(SequenceLikelihood, ClosedForms, EMStep, HiddenStates, Figures):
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
