"""NCBI's genetic codes, by name or number."""

import re
from functools import cache

from Bio.Data.CodonTable import unambiguous_dna_by_id

from likebayes_pm.core.errors import InputError, listing


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")


@cache
def code_names() -> dict[str, int]:
    """NCBI's number for each name, such as ``vertebrate_mitochondrial``."""
    tables = unambiguous_dna_by_id.items()
    return {
        _key(name): n for n, table in tables for name in table.names if name and not name.startswith("SGC")
    }


def genetic_code(code: str | int) -> dict[str, str]:
    """The amino acid of each sense codon, in alphabetical order of the codons."""
    numbers = code_names() | {str(number): number for number in unambiguous_dna_by_id} | {"universal": 1}
    if (number := numbers.get(_key(str(code)) if not str(code).startswith("-") else "")) is None:
        raise InputError(
            f"code={code!r} is not known. Give the number of one of NCBI's translation tables, which for the "
            f"standard code is 1 and not codeml's 0, or a name: {listing(code_names(), 40)}."
        )
    return dict(sorted(unambiguous_dna_by_id[number].forward_table.items()))
