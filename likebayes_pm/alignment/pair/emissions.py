"""The probabilities of matched residue pairs, from a score matrix or a substitution model at fixed values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import PROTEIN, Alphabet, find_alphabet, refuse_dna_as_protein
from likebayes_pm.alignment.score_matrices import SCORE_MATRICES, matrix_probabilities, with_margins
from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.labels import by_label
from likebayes_pm.io.sequences.alignment import Alignment, encode
from likebayes_pm.io.sequences.alphabets import STATES
from likebayes_pm.phylo.substitution.names import Substitution, parse_substitution
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS, protein_model
from likebayes_pm.phylo.substitution.reversible import reversible_matrices

_DEFAULT_DISTANCE = {"DNA": 0.3, "protein": 1.0}
_G_TEST_LEVEL = 0.01
_SATURATED_DISTANCE = 1e6  # a greater one gives the same probabilities, and could overflow

COMPOSITION, ADJUSTED_MATRIX = "composition", "adjusted_pair_probabilities"
"""The names of a model's ``pm.Data`` that follow the composition of its pairs."""


def choose_substitution(
    substitution: Any, alphabet: str, sequences: Sequence[str], protein_default: str
) -> tuple[Alphabet, str]:
    """The alphabet, and the name of a score matrix or substitution model that suits it."""
    if substitution is None:
        letters = find_alphabet(alphabet, sequences)
        return letters, protein_default if letters is PROTEIN else "HKY85"
    name = str(substitution).upper()
    if name.startswith(("BLOSUM", "PAM")) and name not in SCORE_MATRICES:
        raise InputError(
            f"substitution={substitution!r} is not known. The matrices are {listing(SCORE_MATRICES, 20)}."
        )
    protein = name.partition("+")[0] in map(str.upper, PROTEIN_MODELS)
    letters = SCORE_MATRICES.get(name) or find_alphabet("protein" if protein else "dna")
    if alphabet == "auto":
        refuse_dna_as_protein(sequences, letters)
    elif find_alphabet(alphabet) is not letters:
        raise InputError(
            f"substitution={substitution!r} is not for the {alphabet} alphabet. Change one of them."
        )
    return letters, name if name in SCORE_MATRICES else substitution


def parse_model(name: str, alphabet: Alphabet, residues: str = "") -> tuple[Substitution, Alignment]:
    """A substitution model, and ``residues`` as the one-row alignment that `likebayes_pm.phylo` reads."""
    pooled = encode({"all": residues or "?"}, alphabet.name, "the sequences")
    model = parse_substitution(name, pooled)
    if model.variable_only:
        raise InputError(
            f"substitution={name!r} leaves out constant sites, which a pair HMM cannot. Drop +ASC."
        )
    return model, pooled


def residue_order(alphabet: Alphabet) -> NDArray:
    """Where each of our residues stands among the states of a substitution model."""
    return np.array([STATES[alphabet.name.lower()].index(residue) for residue in alphabet.residues])


def refuse_others(given: Mapping[str, Any], used: Collection[str], name: str) -> None:
    for key, value in given.items():
        if value is not None and key not in used:
            raise InputError(
                f"{name} has no parameter {key}. Leave {key}= out, or choose a model that has it."
            )


def matrix_joint(name: str, sequences: Sequence[str], given: Mapping[str, Any]) -> NDArray:
    """A score matrix's joint probabilities, adjusted to ``frequencies`` or else to the sequences' own."""
    refuse_others(given, ["frequencies"], name)
    letters, joint, frequencies = SCORE_MATRICES[name], matrix_probabilities(name), given["frequencies"]
    if isinstance(frequencies, str) and frequencies == "background":
        return joint
    if frequencies is None:
        margin = letters.composition_of(sequences)
    elif isinstance(frequencies, str) or hasattr(frequencies, "owner"):
        raise InputError(f'{name} has fixed frequencies. Give numbers or "background", or leave them out.')
    else:
        margin = _numbers(given, "frequencies", None, list(letters.residues))
    return with_margins(joint.copy(), margin / margin.sum())


def pair_compositions(alphabet: Alphabet, codes: NDArray) -> NDArray:
    """(1 or pair, residue): the background frequencies, which the related and the unrelated model must share.

    Under any frequencies but a pair's own, a bias common to two unrelated sequences would count as homology.
    A pair takes the pooled composition unless a G-test rejects it, so that similar pairs do not fit noise.
    """

    from scipy.special import chdtri  # slow to import, and align_pair does not need it

    counts = np.array([alphabet.counts(pair.ravel()) for pair in codes])
    own = np.array([alphabet.composition(row) for row in counts])
    pooled = alphabet.composition(counts.sum(axis=0))
    g_statistic = 2 * (counts * np.log(own / pooled)).sum(axis=1)
    unlike = g_statistic > chdtri(len(pooled) - 1, _G_TEST_LEVEL)
    return np.where(unlike[:, None], own, pooled) if unlike.any() else pooled[None]


def adjusted_joints(joint: NDArray, compositions: NDArray) -> NDArray:
    """A score matrix's ``joint`` probabilities, adjusted to each of the ``compositions``."""
    return np.array([with_margins(joint.copy(), margin) for margin in compositions])


def fixed_joint(
    substitution: Any, alphabet: str, sequences: Sequence[str], given: Mapping[str, Any]
) -> tuple[Alphabet, NDArray]:
    r"""The alphabet and the joint probabilities; for a substitution model, :math:`\pi_a P_{ab}(t)`."""
    letters, name = choose_substitution(substitution, alphabet, sequences, "BLOSUM45")
    if name in SCORE_MATRICES:
        return letters, matrix_joint(name, sequences, given)
    from scipy.linalg import expm

    model, pooled = parse_model(name, letters)
    if "+" in name:
        raise InputError(
            f"substitution={name!r} has a suffix, which only pair_hmm takes. Use {model.base!r}."
        )
    refuse_others(given, ["distance", *model.parameters], name)
    states = pooled.states
    rates, frequencies = protein_model(model.base) if letters is PROTEIN else (np.ones(1), np.ones(4))
    if letters is not PROTEIN and "frequencies" in model.parameters:
        frequencies = letters.composition_of(sequences)
    if model.exchange:
        labels, default = model.exchange_labels, 2.0 if model.exchange == "kappa" else 1.0
        rates = _numbers(given, model.exchange, default, labels if len(labels) > 1 else None)
    frequencies = _numbers(given, "frequencies", frequencies, states)
    [distance] = _numbers(given, "distance", _DEFAULT_DISTANCE[letters.name], None)
    frequencies /= frequencies.sum()
    [matrix] = reversible_matrices(rates[None], model.groups(len(states)), frequencies[None])
    order = residue_order(letters)
    joint = frequencies[:, None] * np.maximum(expm(matrix * min(distance, _SATURATED_DISTANCE)), 0.0)
    return letters, joint[np.ix_(order, order)]


def _numbers(given: Mapping[str, Any], name: str, default: Any, labels: Sequence[str] | None) -> NDArray:
    """A vector with a number, 0 or more, for each label; or with one number if there are no labels."""
    value = default if given[name] is None else given[name]
    size = len(labels) if labels else 1
    numbers = np.atleast_1d(as_numbers(by_label(value, [labels], name), name))
    if numbers.shape not in ((1,), (size,)) or (numbers < 0).any() or (size > 1 and not numbers.any()):
        needed = (
            f"a number for each of {listing(labels, 20)}, none negative" if labels else "a number, 0 or more"
        )
        raise InputError(f"{name} is {value!r}. Give {needed}.")
    return np.array(np.broadcast_to(numbers, size))
