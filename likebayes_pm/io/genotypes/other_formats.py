"""Formats of genotypes that a table's reader is handed by mistake, and what to do with each."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, as_path, format_suffix, open_bytes, regular_file

_SNIFFED_BYTES = 2**21  # a Genepop file lists all its loci before its first population
_BY_LOCUS = "with many loci. Read it with read_genotypes, and pass one of its columns"
_SCAN = "Test its variants with hardy_weinberg_scan, or the command likebayes hardy-weinberg-scan"


def _by_plink(name: str, option: str) -> str:
    return (
        f"{name}, which cannot be read. Convert it with: plink2 {option} --make-bed; then scan the bed file"
    )


_PGEN = (
    "a PLINK 2 fileset, which cannot be read. Convert it with: plink2 --pfile PREFIX --make-bed "
    "(or --export bcf, to keep multi-allelic variants); then scan the result"
)
_BY_CONTENT = {
    rb"\A\x6c\x1b[\x00\x01]": f"a PLINK bed file. {_SCAN}, under a name that ends in .bed",
    rb"\A\x6c\x1b[\x02-\x21]": _PGEN,
    rb"\A(##fileformat=VCF|BCF\x02)": f"a file of variants. {_SCAN}",
    rb"(?s)\A.{16}bgen": _by_plink("a BGEN file", "--bgen FILE ref-first --sample FILE"),
    rb"(?im)^ *pop[ \t]*[\r\n]+[^,\r\n]{0,200},[ \t]*\d{2,6}\s": f"a Genepop file, {_BY_LOCUS}",
    rb"\A\d+([ \t]+\d+){2}[ \t]+[123][ \t]*[\r\n]+[A-Za-z]\S*[ \t]*[\r\n]": f"an FSTAT file, {_BY_LOCUS}",
}
_BY_SUFFIX = (
    dict.fromkeys([".pgen", ".pvar", ".psam"], _PGEN)
    | dict.fromkeys([".ped", ".map"], _by_plink("a PLINK text fileset", "--pedmap PREFIX"))
    | dict.fromkeys([".tped", ".tfam"], _by_plink("a transposed PLINK fileset", "--tfile PREFIX"))
    | dict.fromkeys([".str", ".stru"], f"a STRUCTURE file, {_BY_LOCUS}")
    | {".gen": _by_plink("an Oxford gen file", "--gen FILE ref-first --sample FILE")}
)


@contextmanager
def table_of_genotypes(path: FilePath) -> Iterator[Path]:
    """Yield the file for a block that reads it as a table, unless its content shows another format.

    A suffix proves less, so it only explains why the block failed.
    """
    path = as_path(path)
    if not path.exists() and Path(f"{path}.pgen").exists():
        raise InputError(f"{path} is {_PGEN}.")
    with regular_file(path) as real:
        with open_bytes(real) as file:
            start = file.read(_SNIFFED_BYTES)
        for pattern, advice in _BY_CONTENT.items():
            if (re.match if rb"\A" in pattern else re.search)(pattern, start):
                raise InputError(f"{path} is {advice}.")
        try:
            yield real
        except InputError as error:
            if (suffix := format_suffix(path)) not in _BY_SUFFIX:
                raise
            raise InputError(f"By its name, {path} is {_BY_SUFFIX[suffix]}.") from error
