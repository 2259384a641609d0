"""The distribution of sequences, or of their paths, under a global profile HMM; its closed forms and EM step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.tensor.basic import Alloc
from scipy.special import xlog1py, xlogy

from likebayes_pm.alignment.alphabets import PAD, Alphabet, find_alphabet, padded, refuse_dna_as_protein
from likebayes_pm.alignment.lattice.decoding import check_lattice_size, decode
from likebayes_pm.alignment.lattice.forward import DD, DM, II, IM, MD, MI, MM
from likebayes_pm.alignment.lattice.traceback import viterbi_path
from likebayes_pm.alignment.likelihood import (
    MEAN_DRAWS,
    SequenceLikelihood,
    SequenceTerms,
    apply_op,
    check_padded_size,
    draw_categories,
)
from likebayes_pm.alignment.plots import logo_figure
from likebayes_pm.alignment.profile.baum_welch import BaumWelch, expected_counts
from likebayes_pm.alignment.profile.columns import Counts, MultipleAlignment, path_counts
from likebayes_pm.alignment.profile.paths import DELETE, INSERT, count_path
from likebayes_pm.alignment.profile.plan7 import global_lattices
from likebayes_pm.alignment.profile.priors import EmissionPrior
from likebayes_pm.alignment.sequences import as_sequences
from likebayes_pm.core.conjugate import (
    Conjugate,
    beta_posterior,
    combine,
    dirichlet_posterior,
    sum_to_shape,
)
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory.supports import prior_bounds
from likebayes_pm.core.graphs import current_values, shape_of, unwrap
from likebayes_pm.core.options import checked
from likebayes_pm.core.protocols import ClosedForms, EMStep, Figures, HiddenStates, NewData, Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP_PARAMETERS = ("insert_open", "insert_extend", "delete_open", "delete_extend")
_START_RUNS, _START_PSEUDOCOUNT = 3, 0.5
_LOGO_DRAWS = 400


def profile_transitions(
    insert_open: Any, insert_extend: Any, delete_open: Any, delete_extend: Any, *, xp: Any = np
) -> Any:
    """The (node, move) probabilities; see `profile_hmm` for the arguments."""
    none = xp.zeros(1)
    opens, extends = xp.concatenate([delete_open, none]), xp.concatenate([none, delete_extend, none])
    from_match = [(1 - insert_open) * (1 - opens), insert_open, (1 - insert_open) * opens]
    return xp.stack([*from_match, 1 - insert_extend, insert_extend, 1 - extends, extends], axis=1)


def unaligned_rows(sequences: Mapping[str, str], alphabet: Alphabet, size: int) -> list[NDArray]:
    longest = max(sequences, key=lambda name: len(sequences[name]))
    check_lattice_size(len(sequences[longest]), size, f"{longest!r} to the profile")
    return [alphabet.encode(sequence, name) for name, sequence in sequences.items()]


def padded_for_simulation(rows: Sequence[NDArray], size: int, gaps: bool = True) -> NDArray:
    """The rows as one array, wide enough for simulated ones too."""
    width = max(size, *map(len, rows))
    width = 2 * width + 100 if gaps else width
    check_padded_size(len(rows), width)
    return padded(rows, width)


def _parameter_counts(counts: Counts, alphabet: Alphabet) -> dict[str, NDArray]:
    """The counts that bear on each parameter. A gap parameter's last axis is its event, then the opposite."""
    moves = counts.moves
    return {
        "emission": counts.residues(alphabet),
        "insert_open": np.c_[moves[:, MI], moves[:, MM] + moves[:, MD]],
        "insert_extend": moves[:, [II, IM]],
        "delete_open": moves[:-1, [MD, MM]],
        "delete_extend": moves[1:-1, [DD, DM]],
    }


def _before_broadcast(variable: Variable) -> Variable:
    variable = unwrap(variable)
    return variable.owner.inputs[0] if isinstance(variable.owner_op, Alloc) else variable


class ProfileLikelihood(SequenceLikelihood, ClosedForms, EMStep, HiddenStates, Figures):
    """With known paths the likelihood is multinomial. Otherwise they are hidden, and EM is Baum-Welch."""

    unit = "sequence"

    @property
    def aligned(self) -> bool:
        return self.rv.owner.op.aligned

    @cached_property
    def size(self) -> int:
        return shape_of(self.parameters.emission)[0]

    @cached_property
    def rows(self) -> list[NDArray]:
        return [row[row != PAD] for row in self.value]

    @cached_property
    def _variables(self) -> dict[str, Variable]:
        return {key: getattr(self.parameters, key) for key in ("emission", *_GAP_PARAMETERS)}

    @cached_property
    def _free(self) -> dict[str, Variable]:
        """The parameters that each are a free variable of their own, which several positions may share."""
        free = {key: self.free(_before_broadcast(variable)) for key, variable in self._variables.items()}
        return {key: rv for key, rv in free.items() if rv is not None and list(free.values()).count(rv) == 1}

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: shape_of(rv) for key, rv in self._free.items()}

    @cached_property
    def _fixed(self) -> dict[str, Any] | None:
        """The values of the other parameters, or None if some are neither free nor fixed."""
        values = {key: self.constant(v) for key, v in self._variables.items() if key not in self._free}
        return None if any(value is None for value in values.values()) else values

    @cached_property
    def _unbounded(self) -> bool:
        """Whether ML is over whole simplexes and unit intervals, where relative frequencies maximise."""
        return self._fixed is not None and all(prior_bounds(rv) == (0, 1) for rv in self._free.values())

    def _log_background(self, tokens: NDArray) -> float:
        """The log probability of these residues under the background."""
        return float(np.log(self.alphabet.members @ self.alphabet.background)[tokens % INSERT].sum())

    def _known_counts(self, rows: Iterable[NDArray]) -> dict[str, NDArray] | None:
        """Sufficient statistics, if the paths are known and whole, and no match is partly ambiguous."""
        counts = Counts.zeros(self.size, self.alphabet)
        if not self.aligned or not all(count_path(np.array(row, np.uint8), 1.0, *counts) for row in rows):
            return None
        if counts.matches[len(self.alphabet.residues) : -1].any():
            return None
        return _parameter_counts(counts, self.alphabet)

    def _frequencies(self, counts: Mapping[str, NDArray], otherwise: Mapping[str, Any]) -> Point:
        """The M step: each free parameter's relative frequencies, or ``otherwise`` where nothing was counted."""
        point = {}
        for key, rv in self._free.items():
            pooled = sum_to_shape(
                counts[key], self._shapes[key] if key == "emission" else (*self._shapes[key], 2)
            )
            totals = pooled.sum(axis=-1, keepdims=True)
            shares = pooled / np.maximum(totals, 1e-300)
            if key != "emission":
                totals, shares = totals[..., 0], shares[..., 0]
            point[rv.name] = np.where(totals > 0, shares, otherwise[key])
        return point

    def conjugate(self) -> Conjugate | None:
        counts = self._known_counts(self.rows)
        if counts is None or self._fixed is None:
            return None
        constant = self._log_background(self.value[(self.value >= INSERT) & (self.value < DELETE)])
        for key, value in self._fixed.items():
            if key == "emission":
                constant += xlogy(counts[key], value).sum()
            else:
                constant += (xlogy(counts[key][:, 0], value) + xlog1py(counts[key][:, 1], -value)).sum()
        parts = [
            dirichlet_posterior(self.model, rv, counts[key])
            if key == "emission"
            else beta_posterior(self.model, rv, *counts[key].T)
            for key, rv in self._free.items()
        ]
        return combine(parts, constant)

    def closed_form_ml(self, data: NDArray) -> Point | None:
        unseen = {"emission": 1 / len(self.alphabet.residues)} | dict.fromkeys(_GAP_PARAMETERS, 0.0)
        points = []
        for rows in data:
            if not self._unbounded or (counts := self._known_counts(rows)) is None:
                return None
            points.append(self._frequencies(counts, unseen))
        return {name: np.stack([point[name] for point in points]) for name in points[0]}

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Smoothed counts: the alignment's, or the best of a few runs of Baum-Welch."""
        if self.aligned:
            counts = path_counts(self.rows, np.ones(len(self.rows)), self.size, self.alphabet)
        else:
            baum_welch = BaumWelch(self.rows, self.alphabet, EmissionPrior.read(None, self.alphabet))
            counts = baum_welch.runs(self.size, _START_RUNS)[0].counts
        smoothed = {
            key: n + _START_PSEUDOCOUNT for key, n in _parameter_counts(counts, self.alphabet).items()
        }
        drawn = [
            {key: rng.standard_gamma(n + _START_PSEUDOCOUNT) for key, n in smoothed.items()}
            for _ in range((count or 1) - 1)
        ]
        if not self._unbounded:
            return []
        return [self._frequencies(each, dict.fromkeys(each, 0.5)) for each in [smoothed, *drawn]]

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        residues = self.value[self.value != PAD]
        if self.aligned or not self._unbounded or (residues >= len(self.alphabet.residues)).any():
            return None
        log_background, weights = self._log_background(residues), np.ones(len(self.rows))
        shapes = {key: shape_of(variable) for key, variable in self._variables.items()}

        def step(point: Point) -> tuple[float, Point]:
            values = {key: point[rv.name] for key, rv in self._free.items()} | (self._fixed or {})
            emission, *gaps = (np.broadcast_to(values[key], shape).copy() for key, shape in shapes.items())
            moves = profile_transitions(*gaps)
            log_odds, counts = expected_counts(emission, moves, self.alphabet, self.rows, weights)
            return log_odds + log_background, self._frequencies(
                _parameter_counts(counts, self.alphabet), values
            )

        return step

    def new_data(self, data: Any, **more: Any) -> NewData:
        """Other sequences; for an aligned model, more rows of its alignment or a `ProfileAlignment`."""
        if not self.aligned:
            sequences = as_sequences(data, allow_empty=True)
            refuse_dna_as_protein(list(sequences.values()), self.alphabet)
            rows = unaligned_rows(sequences, self.alphabet, self.size)
            return self.replaced(padded_for_simulation(rows, self.size), list(sequences))
        alignment = MultipleAlignment.read(data, self.alphabet.name)
        mask = more.get("match_columns", getattr(data, "match_columns", None))
        if mask is None:
            mask = self._own_columns(alignment.codes.shape[1])
        mask = alignment.match_columns(mask, np.ones(len(alignment.names)))
        if mask.sum() != self.size:
            raise InputError(
                f"The new alignment has {mask.sum()} match columns, and the model {self.size}. "
                "Align the sequences to the model's profile with align_to_profile, and pass that result."
            )
        return self.replaced(padded_for_simulation(alignment.paths(mask), self.size), alignment.names)

    def _own_columns(self, width: int) -> NDArray | None:
        """The match columns of new rows: those of the model's alignment, or all if there are no others."""
        if width == self.size:
            return np.ones(width, bool)
        if self.named("column") not in self.model.named_vars:
            return None
        columns, own_width = current_values(
            [self.model[self.named(n)] for n in ("column", "alignment_width")]
        )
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
            conserved = matches.max(axis=0).sum() / max(matches.sum(), 1)
            found["share of matches that are their position's commonest"] = conserved
            found["gaps a sequence"] = moves[:, [MI, MD]].sum() / len(paths)
        return found

    def probabilities(self, result: Any, max_draws: int) -> tuple[NDArray, NDArray]:
        """The emissions and the transitions at each draw."""
        emission, *gaps = self.at(result, list(self._variables.values()), max_draws)
        return emission, np.array([profile_transitions(*draw) for draw in zip(*gaps, strict=True)])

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
        emissions, transitions = self.probabilities(result, draws)
        total = np.zeros((len(codes), self.size))
        for emission, moves in zip(emissions, transitions, strict=True):
            [lattice] = global_lattices(emission, moves, self.alphabet, [codes])
            total += decode(lattice, what).probabilities
        coords = {"step": np.arange(1, len(codes) + 1), "position": np.arange(1, self.size + 1)}
        return xr.DataArray(total / len(emissions), coords, name="match")

    def viterbi(self, result: Any, sequence: Any = None, **_: Any) -> xr.DataArray:
        """The position that each residue of one sequence matches on the best path; 0 for an insertion."""
        codes, what = self._hidden_row(sequence)
        emission, moves = (draws.mean(axis=0) for draws in self.probabilities(result, MEAN_DRAWS))
        [lattice] = global_lattices(emission, moves, self.alphabet, [codes])
        log_odds, partners = viterbi_path(lattice)
        if log_odds == -np.inf:
            raise ModelError(f"Every alignment of {what} has probability 0. Use other parameters.")
        return xr.DataArray(partners + 1, {"step": np.arange(1, len(codes) + 1)}, name="position")

    def figures(self, result: Any) -> dict[str, "Figure"]:
        [emission] = self.at(result, [self.parameters.emission], _LOGO_DRAWS)
        logo = logo_figure(emission, self.alphabet, self.alphabet.background)
        return {"Sequence logo of the match states": logo}


class ProfileHMMRV(SimulatedRV):
    likelihood = ProfileLikelihood
    name = "profile_hmm"
    signature = "(m,r),(n),(n),(m),(i),(),()->(s,w)"
    dtype = "uint8"
    _print_name = ("ProfileHMM", "\\operatorname{ProfileHMM}")
    __props__ = (*SimulatedRV.__props__, "alphabet", "aligned")

    def __init__(self, alphabet: str = "protein", aligned: bool = False, **options: Any) -> None:
        self.alphabet, self.aligned = alphabet, aligned
        super().__init__(**options)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        *_, count, width = dist_params
        return count.ravel()[0], width.ravel()[0]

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
            steps = np.where(deleted[1:], DELETE, draw_categories(rng, emission))
            inserted = INSERT + rng.choice(len(background), runs.sum(), p=background)
            path = np.insert(steps, np.repeat(np.arange(size + 1), runs), inserted)
            rows.append(path if self.aligned else path[path != DELETE] % INSERT)
        return padded(rows, int(width))

    def log_density(
        self,
        value: Variable,
        emission: Variable,
        insert_open: Variable,
        insert_extend: Variable,
        delete_open: Variable,
        delete_extend: Variable,
        *shape: Variable,
    ) -> Variable:
        alphabet = find_alphabet(self.alphabet)
        background = alphabet.members @ alphabet.background
        odds = (alphabet.members / background[:, None]) @ emission.T
        odds = pt.concatenate([np.ones((len(background), 1)), odds], axis=1)
        moves = profile_transitions(insert_open, insert_extend, delete_open, delete_extend, xp=pt)
        # No path takes these moves. A 0 there would make the kernel treat the model as on a boundary.
        moves = moves[np.array([0, 0, -1, -1]), np.array([DM, DD, MD, DD])].set(1.0)
        if self.aligned:  # the tokens of inserted residues have the same probabilities
            background = np.tile(np.r_[background, np.zeros(INSERT - len(background))], 2)
        terms = SequenceTerms("aligned" if self.aligned else "unaligned")
        return terms(value, odds[None], moves, background[None], 0.0)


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
