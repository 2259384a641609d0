"""A Plan 7 profile HMM with fixed probabilities, ready to search and align with, and its HMMER3 files."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import rel_entr

from likebayes_pm.alignment.alphabets import Alphabet, find_alphabet
from likebayes_pm.alignment.lattice.forward import Lattice
from likebayes_pm.alignment.profile.evalues import calibrate
from likebayes_pm.alignment.profile.local import LocalProfile, match_odds
from likebayes_pm.alignment.sequences import is_path
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result
from likebayes_pm.io.sequences.hmmer import HmmerModel, iter_hmmer, write_hmmer
from likebayes_pm.io.text import FilePath

TRANSITIONS = ("MM", "MI", "MD", "IM", "II", "DM", "DD")
MAX_POSITIONS = 20_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Profile(Result):
    """A profile HMM with a match, an insert and a silent delete state at each position.

    Insert states emit the background. As in HMMER's Plan 7, no transition joins an insert and a delete state.
    """

    name: str
    alphabet: str
    """"protein" or "DNA"."""
    emission: pd.DataFrame
    """The probability of each residue (column) in each match state (row, from 1)."""
    transition: pd.DataFrame
    """The moves out of each node: "MD" goes from its match to the next delete state. Node 0 begins."""
    calibration: dict[str, float]
    """The ``slope`` of the score distributions, and their locations in bits."""
    annotation: dict[str, Any] = field(default_factory=dict)
    """Such of ``accession``, ``description``, ``nseq``, ``nseq_effective`` and cutoffs as are known."""

    def __len__(self) -> int:
        return len(self.emission)

    def __repr__(self) -> str:
        return (
            f"Profile {self.name!r}: {len(self)} {self.alphabet} positions, "
            f"{self.information.mean():.2f} bits a position"
        )

    @property
    def consensus(self) -> str:
        """The most probable residue at each position."""
        return "".join(self.emission.idxmax(axis=1))

    @property
    def scores(self) -> pd.DataFrame:
        """The position-specific scoring matrix: log-odds against the background, in bits."""
        with np.errstate(divide="ignore"):
            return np.log2(self.emission / find_alphabet(self.alphabet).background)

    @property
    def information(self) -> pd.Series:
        """Each position's relative entropy to the background, in bits."""
        bits = relative_entropy(self.emission.to_numpy(), find_alphabet(self.alphabet).background)
        return pd.Series(bits, self.emission.index, name="bits")

    @cached_property
    def local(self) -> LocalProfile:
        """The arrays that searches use."""
        alphabet = find_alphabet(self.alphabet)
        return LocalProfile.configure(self.emission.to_numpy(), self.transition.to_numpy(), alphabet)


def relative_entropy(emission: NDArray, background: NDArray) -> NDArray:
    return rel_entr(emission, background).sum(axis=-1) / np.log(2)


def emission_table(emission: NDArray, alphabet: Alphabet) -> pd.DataFrame:
    positions = pd.RangeIndex(1, len(emission) + 1, name="position")
    return pd.DataFrame(emission, positions, pd.Index(list(alphabet.residues), name="residue"))


def check_positions(count: int) -> None:
    if count > MAX_POSITIONS:
        raise InputError(
            f"The profile would have {count:,} positions; the limit is {MAX_POSITIONS:,}. Model a part of it."
        )


def make_profile(
    name: str,
    alphabet: Alphabet,
    emission: NDArray,
    moves: NDArray,
    calibration: dict[str, float] | None = None,
    **annotation: Any,
) -> Profile:
    """Label the probabilities, and calibrate E-values unless that has been done."""
    check_positions(len(emission))
    profile = Profile(
        name=name,
        alphabet=alphabet.name,
        emission=emission_table(emission, alphabet),
        transition=pd.DataFrame(
            moves, pd.RangeIndex(len(moves), name="node"), pd.Index(TRANSITIONS, name="move")
        ),
        calibration=calibration or {},
        annotation=annotation,
    )
    if calibration:
        return profile
    return replace(profile, calibration=calibrate(profile.local, alphabet, profile.information.sum()))


def global_lattices(
    emission: NDArray, moves: NDArray, alphabet: Alphabet, sequences: Iterable[NDArray]
) -> Iterable[Lattice]:
    """The lattices that run each whole sequence through the whole profile."""
    odds, moves, none = match_odds(emission, alphabet), np.array(moves, order="C"), np.empty(0)
    return (Lattice(codes, odds, moves, none, none, (0,)) for codes in sequences)


def read_profiles(path: FilePath) -> list[Profile]:
    """Every profile of a HMMER3 file, which may be compressed. Needs the ``hmmer`` extra."""
    return [_from_hmmer(model) for model in iter_hmmer(path)]


def read_profile(path: FilePath, name: str | None = None) -> Profile:
    """The one profile of a HMMER3 file, or the one with this name or accession. Needs the ``hmmer`` extra."""
    names, found = [], None
    for model in iter_hmmer(path):
        if name is not None and name in (model.name, model.annotation.get("accession")):
            return _from_hmmer(model)
        names.append(model.name)
        found = model
    if name is not None or found is None or len(names) > 1:
        problem = f"has {len(names)} profiles" if name is None else f"has no profile named {name!r}"
        raise InputError(f"{path} {problem}. Choose one of {listing(names)} with name=.")
    return _from_hmmer(found)


def _from_hmmer(model: HmmerModel) -> Profile:
    alphabet = find_alphabet(model.alphabet)
    return make_profile(
        model.name, alphabet, model.emission, model.moves, model.calibration, **model.annotation
    )


@checked
def write_profile(profiles: Profile | Iterable[Profile], path: FilePath, *, overwrite: bool = False) -> None:
    """Write one profile or several as a HMMER3 text file. Needs the ``hmmer`` extra."""
    models = [
        HmmerModel(
            p.name, p.alphabet, p.emission.to_numpy(), p.transition.to_numpy(), p.calibration, p.annotation
        )
        for p in ([profiles] if isinstance(profiles, Profile) else profiles)
    ]
    write_hmmer(models, path, overwrite=overwrite)


def as_profile(profile: Any) -> Profile:
    """A `Profile` as it is, or read from the path of a HMMER3 file."""
    if isinstance(profile, Profile):
        return profile
    if isinstance(profile, str) or is_path(profile):
        return read_profile(profile)
    raise InputError(
        f"Expected a profile, but got a {type(profile).__name__}. Give the path of a HMMER3 file, or the "
        "result of build_profile, train_profile, fitted_profile or read_profile."
    )
