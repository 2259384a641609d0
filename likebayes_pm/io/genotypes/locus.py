"""Genotypes at one locus, however they are spelled or laid out. Letter case is never folded."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_counts
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.io.genotypes.calls import (
    BASES,
    Call,
    find_missing,
    is_no_call,
    refuse_stray_code,
    split_call,
)
from likebayes_pm.io.genotypes.layouts import call_table, is_male
from likebayes_pm.io.tables.columns import is_default_index
from likebayes_pm.io.tables.margins import without_margin_rows

MAX_ALLELES = 300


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

    Parameters
    ----------
    genotypes, alleles
        As for `hardy_weinberg`.

    Returns
    -------
    Series
        Pass it to `multinomial` for the unconstrained rival. ``attrs["left_out"]`` is the number of missing and
        half calls.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.genotype_counts(["A/A", "A/G", "G/A", "G/G", "./."]).to_dict()
    {'A/A': 1, 'A/G': 2, 'G/G': 1}
    """
    found = parse_genotypes(genotypes, alleles=alleles)
    counts = pd.Series(found.counts.sum(axis=0), pd.Index(found.labels, name="genotype"), name="count")
    counts.attrs["left_out"] = found.left_out
    return counts


def parse_genotypes(
    genotypes: Any,
    *,
    alleles: Sequence[Any] | None = None,
    males: Any = None,
    sex: Any = None,
    population: Any = None,
) -> Genotypes:
    """Count ``genotypes``; see `hardy_weinberg` for the arguments."""
    if isinstance(genotypes, pd.DataFrame) and genotypes.columns.name == "likelihood":
        raise InputError(
            "genotypes holds likelihoods, which cannot be counted. Test the site with hardy_weinberg_scan, or "
            'compare hardy_weinberg(site) with hardy_weinberg(site, inbreeding="free").'
        )
    if isinstance(genotypes, pd.DataFrame) and genotypes.columns.name == "locus":
        raise InputError(
            f"genotypes has the loci {listing(genotypes.columns, 3)}. Test each with hardy_weinberg_scan, or pass "
            "one locus in one population, as genotypes.loc[population, locus]."
        )
    source = str(genotypes) if isinstance(genotypes, str | os.PathLike) else "genotypes"
    named = None if alleles is None else _distinct_alleles(alleles)
    calls, is_counted = call_table(genotypes, sex, population)
    calls["male"] = is_male(calls["sex"]) if sex is not None else False
    grouped = calls.groupby(["call", "male"], sort=False)
    kinds, calls["kind"] = grouped.size().index, grouped.ngroup()
    counts = calls.groupby("call", sort=False)["count"].sum().to_dict()
    parsed = _parse(list(kinds), counts, named, source)
    seen = {allele for call in parsed.values() for allele in call}
    extra = _male_counts(males, sex, "population" in calls)
    if isinstance(extra, dict):
        extra = _called_males(extra, parsed, named, source)
        seen |= set(extra)
    if named is None:
        called = {text: call for (text, _), call in parsed.items() if call}
        named = _alleles(seen, list(called), len(set(called.values())), is_counted, source)
        refuse_stray_code(called, source)
    elif unknown := sorted(seen - set(named)):
        raise InputError(
            f"{source} has the unknown alleles {listing(unknown)}; the alleles are {listing(named)}. "
            "Letter case matters. Correct those genotypes, or add the alleles to alleles=."
        )
    return _counted(calls, parsed, named, extra, sex is not None, source)


def _distinct_alleles(alleles: Sequence[Any]) -> list[str]:
    names = [str(allele) for allele in alleles]
    if len(set(names)) < max(len(names), 2):
        raise InputError(f"alleles is {listing(names)}. Give two or more distinct names.")
    return names


def _parse(
    kinds: list[tuple[str, bool]], counts: Mapping[str, int], alleles: list[str] | None, source: str
) -> dict[Any, Call]:
    """The alleles of each (spelling, is male); none for a missing or half call."""
    if all(is_no_call(text) or text in {"0", "1", "2", "-", "--", "NC"} for text in counts):
        return _parse_dosages(kinds, alleles or ["A", "a"], source)
    missing = find_missing(counts, alleles, source)
    blanks = missing.calls | missing.alleles
    parsed: dict[Any, Call] = {}
    for text, male in kinds:
        if text in blanks:
            parsed[text, male] = ()
            continue
        call = (text,) if male and text in (alleles or ()) else split_call(text)
        called = tuple(allele for allele in call if allele not in missing.alleles)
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
        if male:
            parsed[text, male] = called[:1]
        else:
            parsed[text, male] = tuple(sorted(called)) if len(called) == 2 else ()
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
    males = without_margin_rows(males, "males")
    if not isinstance(males, Mapping | pd.Series) and all(isinstance(m, str) for m in np.ravel(males)):
        males = pd.Series(males).value_counts()
    if isinstance(males, Mapping) or (isinstance(males, pd.Series) and not is_default_index(males.index)):
        names = [str(allele) for allele in males.keys()]  # noqa: SIM118
        return dict(
            zip(names, as_counts([n for _, n in males.items()], "males", labels=[names]), strict=True)
        )
    return as_counts(males, "males")


def _called_males(
    males: dict[str, int], females: dict[Any, Call], alleles: list[str] | None, source: str
) -> dict[str, int]:
    """The males' counts without the codes that, beside the females' alleles, mean no call."""
    seen = {allele for call in females.values() for allele in call}
    calls = {"/".join(call): 1 for call in females.values()}
    doubtful = {name: f"{name}/{name}" for name in males if name not in seen and name != "0"}
    missing = (
        find_missing(calls | dict.fromkeys(doubtful.values(), 1), alleles, source).alleles & doubtful.keys()
    )
    missing |= {"0"} if seen <= BASES else set()
    return {name: n for name, n in males.items() if name not in missing and not is_no_call(name)}


def _alleles(seen: set[str], texts: list[str], kinds: int, is_counted: bool, source: str) -> list[str]:
    if not seen:
        raise InputError(f"{source} has no called genotype. Give at least one.")
    if len(seen) > MAX_ALLELES:
        raise InputError(
            f"{source} has {len(seen):,} alleles, such as {listing(sorted(seen), 4)}, and the limit is "
            f"{MAX_ALLELES}. Check that these are genotypes, or pool the rare alleles."
        )
    names, numeric = sorted_alleles(seen), _are_numbers(seen)
    if len(names) == 1:
        [only] = names
        return ["A", "a"] if only in ("A", "a") else [only, "other"]
    # Any two letters look like a genotype, so a typing slip would otherwise pass as a new allele.
    run_together = any(len(text) == 2 for text in texts) and not seen <= BASES and not numeric
    cased = len({allele.lower() for allele in seen}) < len(seen)
    if (
        run_together
        and len(names) > 2
        and kinds < len(names) * (len(names) + 1) // 2
        and (is_counted or cased)
    ):
        raise InputError(
            f"{source} has unknown or mistyped labels: {listing(texts)} would mean the {len(names)} alleles "
            f"{listing(names)}, with other genotypes absent. Letter case matters. Correct the labels, or "
            f"confirm them with alleles={names}."
        )
    return names


def _are_numbers(alleles: Collection[str]) -> bool:
    return all(re.fullmatch(r"\d+(\.\d+)?", allele) for allele in alleles)


def sorted_alleles(alleles: Collection[str]) -> list[str]:
    """By size if they are all numbers, and else alphabetically."""
    return sorted(sorted(alleles), key=float) if _are_numbers(alleles) else sorted(alleles)


def genotype_label(first: str, second: str) -> str:
    return first + second if (first + second).isalpha() and len(first + second) == 2 else f"{first}/{second}"


def _counted(
    calls: pd.DataFrame, parsed: dict[Any, Call], alleles: list[str], males: Any, sexed: bool, source: str
) -> Genotypes:
    """Add up the calls. A row of the table has the diploid genotypes, the haploid ones, then the missing."""
    pairs = list(combinations_with_replacement(alleles, 2))
    cells: dict[Call, int] = {call: i for i, call in enumerate([*pairs, *((a,) for a in alleles), ()])}
    cells |= {(b, a): cells[a, b] for a, b in pairs}
    spelled = {cells[c]: text for (text, _), c in reversed(parsed.items()) if len(c) == 2 and len(text) > 1}
    labels = [spelled.get(i, genotype_label(*pair)) for i, pair in enumerate(pairs)]
    row, populations = pd.factorize(calls["population"]) if "population" in calls else (0, None)
    cell = np.array([cells[call] for call in parsed.values()], int)[calls["kind"]]
    rows = 1 if populations is None else len(populations)
    table = np.zeros((rows, len(pairs) + len(alleles) + 1), np.int64)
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
