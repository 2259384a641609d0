"""How one genotype is spelled, and which spellings stand for no call.

Some codes are a missing allele to one program and a real one to another: ``0`` is the reference in a VCF,
``N`` a blood group and ``-`` a deletion. The other calls at the locus tell which, or the locus is refused.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from likebayes_pm.core.errors import InputError, listing

type Call = tuple[str, ...]

BASES = frozenset("ACGT")
_INDELS = frozenset("DI")
_NO_CALL = re.compile(
    r"|\.+|\?+|NA|-9+|-{3,}|(?i:#?n/a|<na>|n\.a\.|nan|null|none|missing"
    r"|no[ _-]?call|undetermined|unknown|fail(ed)?)"
)
_NO_CALL_UNLESS_N = re.compile(r"n[acdr]", re.IGNORECASE)  # not available, called, determined or reported
_NO_ALLELE = re.compile(r"\.|\?|NA|N[CD]|-9+|00+|0\.0+|(?i:nan|none|missing|--+)")
_LETTER_CODES = frozenset("NXU")
_MIN_FRAGMENT_LENGTH = 50  # numbers from here on are lengths, and not places in a list of alleles
_MIN_REPEAT_NUMBER = 5
_RARELY_HETEROZYGOUS = 0.25  # of the heterozygotes that equilibrium would give


class Missing(NamedTuple):
    calls: set[str]
    alleles: set[str]


def split_call(text: str) -> Call:
    """The alleles of ``A/G``, ``A|G``, ``A G``, ``A1A2`` or ``AG``; anything else is one allele."""
    if re.search(r"[/|\s]", text):
        return tuple(re.split(r"\s*[/|]\s*|\s+", text))
    if numbered := re.fullmatch(r"([A-Za-z]\d+)([A-Za-z]\d+)", text):
        return numbered.groups()
    return tuple(text) if len(text) == 2 else (text,)


def is_no_call(text: str) -> bool:
    """Whether ``text`` means no call, whatever the alleles are."""
    return bool(_NO_CALL.fullmatch(text))


def find_missing(counts: Mapping[str, int], alleles: Sequence[str] | None, source: str) -> Missing:
    """The missing calls and alleles among ``counts`` by spelling. The user's ``alleles`` are never missing."""
    blanks = set(filter(is_no_call, counts))
    words = set(filter(_NO_CALL_UNLESS_N.fullmatch, counts.keys() - blanks))
    calls: Counter[Call] = Counter()
    for text in counts.keys() - blanks - words:
        calls[tuple(sorted(split_call(text)))] += counts[text]
    seen = {allele for call in calls for allele in call}
    absent = set(filter(_NO_ALLELE.fullmatch, seen))
    negative = {allele for allele in seen - absent if re.fullmatch(r"-\d+", allele)}
    # Negative numbers other than -1 are lengths relative to the reference, and so then are 0 and -1.
    doubtful = seen & (_LETTER_CODES | {"-"} | ({"0", "-1"} if negative <= {"-1"} else set()))
    if alleles is not None:
        absent, seen = (absent | doubtful) - set(alleles), set(alleles)
    else:
        others = seen - absent - doubtful
        if len(others) == 1:  # as in NN, ND and DD
            calls.update({tuple(word): counts[word] for word in words if word[1] in others})
        absent |= {code for code in sorted(doubtful) if _is_missing(code, others, calls, counts, source)}
    return Missing(blanks | {word for word in words if word[0] not in seen - absent}, absent)


def _is_missing(
    code: str, others: set[str], calls: Mapping[Call, int], spellings: Collection[str], source: str
) -> bool:
    """Whether ``code`` stands for a missing allele, beside the real alleles ``others``."""
    if not others:
        return False
    pairs = {call: n for call, n in calls.items() if len(call) == 2 and set(call) <= others | {code}}
    mixed = [n for call, n in pairs.items() if call.count(code) == 1]
    copies, total = 2 * pairs.get((code, code), 0) + sum(mixed), 2 * sum(pairs.values())
    expected_heterozygotes = copies * (1 - copies / max(total, 1))
    stands_apart = sum(mixed) <= _RARELY_HETEROZYGOUS * expected_heterozygotes
    nucleotides = others <= BASES or others <= _INDELS
    numbers = [float(other) for other in others if re.fullmatch(r"\d+(\.\d+)?", other)]
    if code in _LETTER_CODES:
        if nucleotides and len(others) > 1:
            return code == "N" or not mixed
        heterozygous = any(len(set(call) - {code}) == 2 for call in pairs)
        return not mixed and (nucleotides or heterozygous)
    if code == "-1" or (len(numbers) == len(others) and min(numbers) >= _MIN_FRAGMENT_LENGTH):
        return True
    if code == "0" and len(numbers) == len(others) and min(numbers) < _MIN_REPEAT_NUMBER:
        if len(others) == 1 or not copies or not stands_apart:  # a VCF's numbering
            return False
    elif code == "0" and (others == {"A", "B"} or not (nucleotides or numbers)):
        # It may be blood group 0, or a null allele.
        return stands_apart and len(others) > 1
    elif code == "0" and nucleotides:
        return True
    elif len(others) > 1:
        if stands_apart:
            return True
    elif code == "-" and (mixed or not (nucleotides or numbers)):  # a deletion, or a knockout beside +
        return False
    elif not mixed and "-/-" not in spellings:
        return True
    where = f"only in {code}/{code}" if not mixed else f"beside {listing(sorted(others))}"
    raise InputError(
        f"{source} has the allele {code} {where}, where it may stand for a missing call. If so, give "
        f"alleles={sorted(others)}; if it is an allele, give alleles={sorted({code, *others})}."
    )


def refuse_stray_code(calls: Mapping[str, Call], source: str) -> None:
    """Any two letters look like a genotype, such as a laboratory's own code for a failed one."""
    kinds = set(calls.values()) - {()}
    carriers = Counter(allele for call in kinds for allele in set(call))
    for text, call in calls.items():
        novel = len(set(call)) == 2 and all(carriers[allele] == 1 for allele in call)
        if novel and len(text) == 2 and text.isalpha() and len(kinds) > 3 and not set(call) <= BASES:
            others = sorted(carriers.keys() - set(call))
            raise InputError(
                f"{source} has the genotype {text!r}, whose letters occur in no other. If it means no call, empty "
                f"those cells; if it is a genotype, confirm it with alleles={sorted([*others, *call])}."
            )
