"""Genotypes at one locus, however they are spelled or laid out. Letter case is never folded."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotype_layouts import calls_of, is_male
from likebayes_pm.io.tables import merely_numbers

MOST_ALLELES = 300
_NO_CALL = {"", ".", "NA", "N/A", "?", "??", "nan"}
_NO_ALLELE = {".", "?", "NA", "-9"}
_BASES = set("ACGT")
_NO_BASES = {"NN", "N/N", "N N", "--", "00", "0/0", "0 0"}

type Call = tuple[str, ...]


@dataclass(frozen=True)
class Genotypes:
    """Counts with a row for each population: diploids in the order 11, 12, ..., 22, and haploid males."""

    alleles: list[str]
    labels: list[str]
    counts: NDArray
    males: NDArray | None
    populations: list[str] | None
    left_out: int


def genotype_counts(genotypes: Any, *, alleles: Sequence[Any] | None = None) -> pd.Series:
    """Count every genotype of a locus, including those not seen, from any input of `hardy_weinberg`.

    Pass the result to `multinomial` for the unconstrained rival. ``attrs["left_out"]`` is the number of
    missing and half calls.
    """
    found = read_genotypes(genotypes, alleles=alleles)
    counts = pd.Series(found.counts.sum(axis=0), pd.Index(found.labels, name="genotype"), name="count")
    counts.attrs["left_out"] = found.left_out
    return counts


def read_genotypes(
    genotypes: Any,
    *,
    alleles: Sequence[Any] | None = None,
    males: Any = None,
    sex: Any = None,
    population: Any = None,
) -> Genotypes:
    """Tally ``genotypes``; see `hardy_weinberg` for the arguments."""
    source = str(genotypes) if isinstance(genotypes, str | os.PathLike) else "genotypes"
    named = None if alleles is None else _distinct_alleles(alleles)
    calls, tallied = calls_of(genotypes, sex, population)
    calls["male"] = is_male(calls["sex"]) if sex is not None else False
    grouped = calls.groupby(["call", "male"], sort=False)
    kinds, calls["kind"] = grouped.size().index, grouped.ngroup()
    parsed = _parse(list(kinds), named, source)
    seen = {allele for call in parsed.values() for allele in call}
    extra = _male_counts(males, sex, "population" in calls)
    if isinstance(extra, dict):
        seen |= set(extra)
    if named is None:
        _refuse_zero_for_missing(set(parsed.values()), seen, source)
        named = _alleles(seen, [text for text, _ in kinds], len(set(parsed.values())), tallied, source)
    elif unknown := sorted(seen - set(named)):
        raise InputError(
            f"{source} has the unknown alleles {listing(unknown)}; the alleles are {listing(named)}. "
            "Letter case matters. Correct those genotypes, or add the alleles to alleles=."
        )
    return _tally(calls, parsed, named, extra, sex is not None, source)


def _distinct_alleles(alleles: Sequence[Any]) -> list[str]:
    names = [str(allele) for allele in alleles]
    if len(set(names)) < max(len(names), 2):
        raise InputError(f"alleles is {listing(names)}. Give two or more distinct names.")
    return names


def split_call(text: str) -> Call:
    """The alleles of ``A/G``, ``A|G``, ``A G``, ``A1A2`` or ``AG``; anything else is one allele."""
    if re.search(r"[/|\s]", text):
        return tuple(re.split(r"\s*[/|]\s*|\s+", text))
    if numbered := re.fullmatch(r"([A-Za-z]\d+)([A-Za-z]\d+)", text):
        return numbered.groups()
    return tuple(text) if len(text) == 2 else (text,)


def _parse(kinds: list[tuple[str, bool]], alleles: list[str] | None, source: str) -> dict[Any, Call]:
    """The alleles of each (spelling, is male); none for a missing or half call."""
    texts = {text for text, _ in kinds} - _NO_CALL
    if texts <= {"0", "1", "2"}:
        return _parse_dosages(kinds, alleles or ["A", "a"], source)
    letters = set("".join(a for text in texts - _NO_BASES for a in split_call(text) if a not in _NO_ALLELE))
    # Arrays write NN, -- or 00 for no call; but NN is a real MN blood type, and -/- a real knockout.
    blanks = _NO_CALL | (_NO_BASES if letters and letters <= _BASES else set())
    parsed: dict[Any, Call] = {}
    for text, male in kinds:
        call = () if text in blanks else (text,) if male and text in (alleles or ()) else split_call(text)
        called = tuple(allele for allele in call if allele not in _NO_ALLELE)
        if male and len(set(called)) > 1:
            raise InputError(
                f"A male in {source} has the genotype {text!r}, but males carry one allele at an X-linked "
                "locus. Correct or remove him, or leave sex= out if the locus is pseudo-autosomal."
            )
        if not male and (len(call) not in (0, 2) or "" in call):
            raise InputError(
                f"{source} has the genotype {text!r}, which is not two alleles. Write them as AA, Aa, aa, "
                "as A/G, or as 0, 1, 2. For phenotypes give phenotypes=; for X-linked males, males= or sex=."
            )
        parsed[text, male] = called[:1] if male else tuple(sorted(called)) if len(called) == 2 else ()
    return parsed


def _parse_dosages(kinds: list[tuple[str, bool]], alleles: list[str], source: str) -> dict[Any, Call]:
    if len(alleles) != 2:
        raise InputError(
            f"{source} fits two alleles, but there are {len(alleles)}. Label the genotypes, as in A/G."
        )
    if ("1", True) in kinds and ("2", True) in kinds:
        raise InputError(
            f"Males in {source} are coded both 1 and 2. Code them all as 0 and 1, or as 0 and 2."
        )
    a, b = alleles
    diploid, haploid = {"0": (a, a), "1": (a, b), "2": (b, b)}, {"0": (a,), "1": (b,), "2": (b,)}
    return {(text, male): (haploid if male else diploid).get(text, ()) for text, male in kinds}


def _male_counts(males: Any, sex: Any, has_populations: bool) -> dict[str, int] | NDArray | None:
    if males is None:
        return None
    if sex is not None or has_populations:
        raise InputError("males= cannot go with sex= or populations. List every individual and give sex=.")
    if not isinstance(males, Mapping | pd.Series) and all(isinstance(m, str) for m in np.ravel(males)):
        males = pd.Series(males).value_counts()
    if isinstance(males, Mapping) or (isinstance(males, pd.Series) and not merely_numbers(males.index)):
        names = [str(allele) for allele in males.keys()]  # noqa: SIM118
        return dict(
            zip(names, as_counts([n for _, n in males.items()], "males", labels=[names]), strict=True)
        )
    return as_counts(males, "males")


def _refuse_zero_for_missing(calls: set[Call], seen: set[str], source: str) -> None:
    """PLINK and GenAlEx write 0/0 for no call, but in a VCF that is the reference homozygote."""
    if len(seen) > 2 and {call for call in calls if "0" in call and len(call) == 2} == {("0", "0")}:
        raise InputError(
            f"{source} has the allele 0 only in 0/0, which may stand for a missing call. If so, empty those "
            f"cells; if it is an allele, confirm it with alleles={sorted(seen)}."
        )


def _alleles(seen: set[str], texts: list[str], kinds: int, tallied: bool, source: str) -> list[str]:
    if not seen:
        raise InputError(f"{source} has no called genotype. Give at least one.")
    if len(seen) > MOST_ALLELES:
        raise InputError(
            f"{source} has {len(seen):,} alleles, such as {listing(sorted(seen), 4)}, and the limit is "
            f"{MOST_ALLELES}. Check that these are genotypes, or pool the rare alleles."
        )
    numeric = all(re.fullmatch(r"\d+(\.\d+)?", allele) for allele in seen)
    names = sorted(seen, key=lambda allele: (float(allele) if numeric else 0, allele))
    if len(names) == 1:
        [only] = names
        return [only, only.lower()] if only == "A" else ["A", only] if only == "a" else [only, "other"]
    # Any two letters look like a genotype, so a typing slip would otherwise pass as a new allele.
    run_together = (
        any(len(text) == 2 and text not in _NO_CALL for text in texts) and not seen <= _BASES and not numeric
    )
    cased = len({allele.lower() for allele in seen}) < len(seen)
    if run_together and len(names) > 2 and kinds < len(names) * (len(names) + 1) // 2 and (tallied or cased):
        raise InputError(
            f"{source} has unknown or mistyped labels: {listing(texts)} would mean the {len(names)} alleles "
            f"{listing(names)}, with other genotypes absent. Letter case matters. Correct the labels, or "
            f"confirm them with alleles={names}."
        )
    return names


def genotype_label(first: str, second: str) -> str:
    return first + second if (first + second).isalpha() and len(first + second) == 2 else f"{first}/{second}"


def _tally(
    calls: pd.DataFrame, parsed: dict[Any, Call], alleles: list[str], males: Any, sexed: bool, source: str
) -> Genotypes:
    pairs = list(combinations_with_replacement(alleles, 2))
    cells: dict[Call, int] = {call: i for i, call in enumerate([*pairs, *((a,) for a in alleles), ()])}
    cells |= {(b, a): cells[a, b] for a, b in pairs}
    spelled = {cells[c]: text for (text, _), c in reversed(parsed.items()) if len(c) == 2 and len(text) > 1}
    labels = [spelled.get(i, genotype_label(*pair)) for i, pair in enumerate(pairs)]
    row, populations = pd.factorize(calls["population"]) if "population" in calls else (0, None)
    cell = np.array([cells[call] for call in parsed.values()], int)[calls["kind"]]
    table = np.zeros(
        (1 if populations is None else len(populations), len(pairs) + len(alleles) + 1), np.int64
    )
    np.add.at(table, (row, cell), calls["count"].to_numpy())
    haploid = table[:, len(pairs) : -1]
    if isinstance(males, dict):
        haploid[0] = [males.get(allele, 0) for allele in alleles]
    elif males is not None:
        if males.shape != (len(alleles),):
            raise InputError(f"males has shape {males.shape}. Give a count for each of {listing(alleles)}.")
        haploid[0] = males
    if not table[:, :-1].any():
        raise InputError(f"Every count in {source} is 0. Give at least one individual.")
    return Genotypes(
        alleles,
        labels,
        table[:, : len(pairs)],
        haploid if sexed or males is not None else None,
        None if populations is None else list(populations),
        int(table[:, -1].sum()),
    )
