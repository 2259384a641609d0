"""Substitution models by name: what each is made of."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.substitution.proteins import PROTEIN_MODELS

MAX_CATEGORIES = 32
CUSTOM = "custom"

# The parameter behind each DNA model's exchange rates.
_DNA = {
    "JC69": None,
    "F81": None,
    "K80": "kappa",
    "HKY85": "kappa",
    "TN93": "kappa",
    "SYM": "exchange_rates",
    "GTR": "exchange_rates",
}
_EQUAL_FREQUENCIES = ("JC69", "K80", "SYM", "Mk")
_BASES = (*_DNA, *PROTEIN_MODELS, "Mk")
_SPELLINGS = {name.upper(): name for name in _BASES}
_SPELLINGS |= {"JC": "JC69", "K2P": "K80", "HKY": "HKY85", "TN": "TN93", "TRN": "TN93", "REV": "GTR"}
_FREQUENCIES = {"F": "counted", "FC": "counted", "FO": "free", "FQ": "equal", "FE": "equal"}
_RAXML_SUFFIXES = {"IO": "I", "ASC_LEWIS": "ASC"}
_DEFAULTS = {"dna": "GTR+G4", "protein": "LG+G4", "standard": "Mk"}


@dataclass(frozen=True)
class Substitution:
    """A parsed name such as ``"GTR+I+G4"``."""

    name: str = field(compare=False)
    base: str
    categories: int = 1
    invariant: bool = False
    frequencies: str | None = None
    """What +F, +FO or +FQ asked for: "counted", "free" or "equal"."""
    variable_only: bool = False

    @property
    def exchange(self) -> str | None:
        """The name of the parameter that sets the exchange rates, if any does."""
        return _DNA.get(self.base)

    @property
    def parameters(self) -> list[str]:
        names = [self.exchange] if self.exchange else []
        if self.frequencies is not None or self.base not in _EQUAL_FREQUENCIES:
            names.append("frequencies")
        if self.categories > 1:
            names.append("gamma_shape")
        if self.invariant:
            names.append("p_invariant")
        return names

    def groups(self, states: int) -> NDArray:
        """For each pair of states, which exchange value it takes, or -1 for a rate of 1."""
        pairs = states * (states - 1) // 2
        if self.exchange == "kappa":
            return np.array([-1, 0, -1, -1, 1 if self.base == "TN93" else 0, -1])
        return np.arange(pairs) if self.exchange or self.base in PROTEIN_MODELS else np.full(pairs, -1)


def parse_substitution(text: object, alignment: Alignment, custom: bool = False) -> Substitution:
    """Read a model's name, and check that it suits the alignment. ``custom`` means a user's rate matrix."""
    text = ("" if custom else _DEFAULTS[alignment.alphabet]) if text is None else text
    if not isinstance(text, str):
        raise InputError(
            f"substitution is a {type(text).__name__}. Give a name such as 'HKY85+G4'; "
            "a matrix of your own goes in rate_matrix=."
        )
    first, *suffixes = re.sub(r"^MKV", "MK+ASC", text.replace(" ", "").upper()).split("+")
    if custom and first:
        raise InputError(
            f"substitution={text!r} and rate_matrix= both give a matrix. Keep only a suffix, as in '+G4'."
        )
    if not custom and first not in _SPELLINGS:
        raise InputError(
            f"substitution={text!r} is not known. Choose one of {listing(_BASES, 20)}, with any of "
            "+I, +G, +G8, +F, +FO, +FQ and +ASC."
        )
    base = CUSTOM if custom else _SPELLINGS[first]
    found: dict[str, Any] = {}
    value: Any
    for suffix in suffixes:
        suffix = _RAXML_SUFFIXES.get(suffix, suffix)
        gamma = re.fullmatch(r"[GΓ]\(?(\d{1,3})?\)?M?", suffix)
        if gamma and 2 <= int(gamma[1] or 4) <= MAX_CATEGORIES:
            key, value = "categories", int(gamma[1] or 4)
        elif suffix in _FREQUENCIES:
            key, value = "frequencies", _FREQUENCIES[suffix]
        else:
            key, value = {"I": "invariant", "ASC": "variable_only"}.get(suffix, ""), True
        if not key or key in found:
            raise InputError(
                f"substitution={text!r} has +{suffix}, which is unknown or repeated. Use +I, +G or +G2 to "
                f"+G{MAX_CATEGORIES}, one of +F, +FO and +FQ, and +ASC."
            )
        found[key] = value
    if base == "Mk" and found.get("frequencies") == "equal":  # which Mk has anyway
        del found["frequencies"]
    model = Substitution(text or "This model", base, **found)
    if model.invariant and model.variable_only:
        raise InputError(f"substitution={text!r} has invariant sites in data without any. Drop +I.")
    needed = "dna" if base in _DNA else "protein" if base in PROTEIN_MODELS else alignment.alphabet
    if needed != alignment.alphabet:
        raise InputError(
            f"{base} is a {needed} model, but the alignment was read as {alignment.alphabet}. Choose a "
            f"model like {_DEFAULTS[alignment.alphabet]}, or use read_alignment(path, alphabet={needed!r})."
        )
    return model


def refuse_constant_sites(alignment: Alignment) -> None:
    if len(constant := np.flatnonzero(~alignment.variable_sites())):
        numbers = alignment.site_numbers[constant]
        raise InputError(
            f"The model is for variable sites alone, but sites {listing(numbers)} may be constant. "
            "Drop +ASC, or keep the others with alignment.select(sites=alignment.variable_sites())."
        )
