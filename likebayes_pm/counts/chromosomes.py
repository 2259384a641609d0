"""What a chromosome's name says about its ploidy."""

import re

from likebayes_pm.core.errors import InputError

AUTOSOME, X, HAPLOID, UNRECOGNISED = range(4)

_BY_NAME = (
    dict.fromkeys(["X", "0X"], X)
    | dict.fromkeys(["Y", "0Y", "M", "0M", "MT"], HAPLOID)
    | dict.fromkeys(["XY", "PAR1", "PAR2"], AUTOSOME)
)
# RefSeq and GenBank accessions: the human ones of GRCh37 and GRCh38, then of T2T-CHM13, then the mouse's.
_BY_ACCESSION = (
    dict.fromkeys(["NC_000023", "CM000685", "NC_060947", "NC_000086"], X)
    | dict.fromkeys(["NC_000024", "CM000686", "NC_060948", "NC_000087"], HAPLOID)
    | dict.fromkeys(["NC_012920", "J01415", "NC_005089"], HAPLOID)
    | {f"NC_{number:06}": AUTOSOME for number in range(1, 23)}
)
_AFTER_AUTOSOMES = {1: X, 2: HAPLOID, 3: AUTOSOME, 4: HAPLOID}  # PLINK's numbers for X, Y, XY and MT
_PREFIX = re.compile(r"^(CHROMOSOME|CHROM|CHR)[_-]?")


def chromosome_kind(chromosome: str, autosomes: int, plink: bool) -> int:
    """`AUTOSOME`, `X`, `HAPLOID` or `UNRECOGNISED`. In a ``plink`` file, numbers stand for Y and MT too."""
    name = _PREFIX.sub("", chromosome.upper())
    if not re.fullmatch("[0-9]{1,18}", name):
        return _BY_NAME.get(name, _BY_ACCESSION.get(name.partition(".")[0], UNRECOGNISED))
    beyond = int(name) - autosomes
    if beyond <= 0:
        return AUTOSOME
    if not plink:
        return X if beyond == 1 else UNRECOGNISED
    if beyond not in _AFTER_AUTOSOMES:
        raise InputError(
            f"The file has a chromosome {chromosome}, beyond PLINK's codes for {autosomes} "
            "autosomes and X, Y, XY and MT. Give the species' number of autosomes as autosomes=."
        )
    return _AFTER_AUTOSOMES[beyond]
