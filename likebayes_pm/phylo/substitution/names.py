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
_MAX_SITES_TO_PASTE = 200  # in an error message

PAIRS = ("AC", "AG", "AT", "CG", "CT", "GT")
# Each DNA model with equal frequencies, its twin with free ones, and which of the `PAIRS` share a rate.
_FAMILIES = (
    ("JC69", "F81", "000000"),
    ("K80", "HKY85", "010010"),
    ("TNe", "TN93", "010020"),
    ("K81", "K81u", "012210"),
    ("TPM2", "TPM2u", "010212"),
    ("TPM3", "TPM3u", "012012"),
    ("TIMe", "TIM", "012230"),
    ("TIM2e", "TIM2", "010232"),
    ("TIM3e", "TIM3", "012032"),
    ("TVMe", "TVM", "012314"),
    ("SYM", "GTR", "012345"),
)
DNA_MODELS = {name: tuple(map(int, ties)) for *names, ties in _FAMILIES for name in names}
"""For each model, the group of each of the `PAIRS`."""
_EQUAL_FREQUENCIES = (*(family[0] for family in _FAMILIES), "Mk")
_BASES = (*DNA_MODELS, *PROTEIN_MODELS, "Mk")
_SPELLINGS = {name.upper(): name for name in _BASES}
_SPELLINGS |= {"JC": "JC69", "K2P": "K80", "HKY": "HKY85", "TN": "TN93", "TRN": "TN93", "REV": "GTR"}
_SPELLINGS |= {"K3P": "K81", "K3PU": "K81u", "TPM1": "K81", "TIM1": "TIM", "MTREV24": "mtREV"}
# Those of RAxML-NG and jModelTest. RAxML-NG's plain TIM1, TIM2 and TIM3 have equal frequencies, unlike these.
_SPELLINGS |= {"TN93EF": "TNe", "TRNEF": "TNe", "K81UF": "K81u", "TPM1UF": "K81u", "TVMEF": "TVMe"}
_SPELLINGS |= {"TPM2UF": "TPM2u", "TPM3UF": "TPM3u", "TIM1UF": "TIM", "TIM2UF": "TIM2", "TIM3UF": "TIM3"}
_SPELLINGS |= {"TIMEF": "TIMe", "TIM1EF": "TIMe", "TIM2EF": "TIM2e", "TIM3EF": "TIM3e"}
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
    free_rates: bool = False
    """Whether the categories are FreeRate's (+R) rather than the gamma distribution's."""

    @property
    def exchange(self) -> str | None:
        """The name of the parameter that sets the exchange rates, if any does."""
        ties = DNA_MODELS.get(self.base)
        if ties is None or not any(ties):
            return None
        transversions_are_equal = not (ties[0] or ties[2] or ties[3] or ties[5])
        return "kappa" if transversions_are_equal else "exchange_rates"

    @property
    def exchange_labels(self) -> list[str]:
        """The pairs of bases that take each entry of `exchange`, such as ``"AC=GT"``."""
        groups = self.groups(4).tolist() if self.exchange else [-1]
        return [
            "=".join(pair for pair, own in zip(PAIRS, groups, strict=True) if own == group)
            for group in range(max(groups) + 1)
        ]

    @property
    def parameters(self) -> list[str]:
        names = [self.exchange] if self.exchange else []
        if self.frequencies is not None or self.base not in _EQUAL_FREQUENCIES:
            names.append("frequencies")
        if self.free_rates:
            names += ["category_weights", "category_steps"]
        elif self.categories > 1:
            names.append("gamma_shape")
        if self.invariant:
            names.append("p_invariant")
        return names

    def groups(self, states: int) -> NDArray:
        """For each pair of states, which exchange value it takes, or -1 for a rate of 1."""
        pairs = states * (states - 1) // 2
        if self.exchange:
            return np.array(DNA_MODELS[self.base]) - (self.exchange == "kappa")
        return np.arange(pairs) if self.base in PROTEIN_MODELS else np.full(pairs, -1)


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
            f"substitution={text!r} is not known. Choose one of {listing(_BASES, 30)}, with any of "
            "+I, +G, +G8, +R3, +F, +FO, +FQ and +ASC."
        )
    base = CUSTOM if custom else _SPELLINGS[first]
    found: dict[str, Any] = {}
    value: Any
    for suffix in suffixes:
        suffix = _RAXML_SUFFIXES.get(suffix, suffix)
        rates = re.fullmatch(r"[GΓR]\(?(\d{1,3})?\)?M?", suffix)
        if rates and 2 <= int(rates[1] or 4) <= MAX_CATEGORIES:
            key, value = "categories", int(rates[1] or 4)
            found["free_rates"] = suffix.startswith("R")
        elif suffix in _FREQUENCIES:
            key, value = "frequencies", _FREQUENCIES[suffix]
        else:
            key, value = {"I": "invariant", "ASC": "variable_only"}.get(suffix, ""), True
        if not key or key in found:
            raise InputError(
                f"substitution={text!r} has +{suffix}, which is unknown or repeated. Use +I, one of +G and "
                f"+R with 2 to {MAX_CATEGORIES} categories (as in +G4), one of +F, +FO and +FQ, and +ASC."
            )
        found[key] = value
    if base == "Mk" and found.get("frequencies") == "equal":  # which Mk has anyway
        del found["frequencies"]
    model = Substitution(text or "This model", base, **found)
    if model.invariant and model.variable_only:
        raise InputError(f"substitution={text!r} has invariant sites in data without any. Drop +I.")
    needed = "dna" if base in DNA_MODELS else "protein" if base in PROTEIN_MODELS else alignment.alphabet
    if needed != alignment.alphabet:
        raise InputError(
            f"{base} is a {needed} model, but the alignment was read as {alignment.alphabet}. Choose a "
            f"model like {_DEFAULTS[alignment.alphabet]}, or use read_alignment(path, alphabet={needed!r})."
        )
    return model


def refuse_constant_sites(alignment: Alignment) -> None:
    if len(constant := np.flatnonzero(~alignment.variable_sites())):
        numbers = alignment.site_numbers[constant]
        command = " ".join(map(str, numbers)) if len(numbers) <= _MAX_SITES_TO_PASTE else "..."
        raise InputError(
            f"The model is for variable sites alone, but sites {listing(numbers)} may be constant. Use a model "
            f"without that condition (Mk for Mkv, or no +ASC), or leave those sites out: with 'exclude {command};' "
            "in a NEXUS file, or with alignment.select(sites=alignment.variable_sites()) before any concatenate."
        )
