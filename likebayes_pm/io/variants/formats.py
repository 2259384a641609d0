"""Telling which reader a file of variants needs."""

from pathlib import Path

from likebayes_pm.io.text import format_suffix, head, open_bytes
from likebayes_pm.io.variants.chunks import VariantFile
from likebayes_pm.io.variants.plink import SUFFIXES, BedFile
from likebayes_pm.io.variants.vcf import VCF_STARTS, VcfFile


def open_variants(path: Path, likelihoods: bool = False) -> VariantFile | None:
    """A reader of ``path``, which must not be a pipe; None if it is no VCF, BCF or PLINK 1 fileset."""
    if path.suffix in SUFFIXES or (not path.is_file() and Path(f"{path}.bed").exists()):
        return BedFile(path)
    if format_suffix(path) in {".vcf", ".bcf", ".gvcf", ".bgz"}:
        return VcfFile(path, likelihoods)
    if not path.is_file() or format_suffix(path) == ".pvar":  # which may start like a VCF
        return None
    with open_bytes(path) as file:
        return VcfFile(path, likelihoods) if head(file).startswith(VCF_STARTS) else None
