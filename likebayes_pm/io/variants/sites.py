"""The genotype likelihoods of one site of a VCF."""

import numpy as np
import pandas as pd

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.text import FilePath, regular_file
from likebayes_pm.io.variants.vcf import VcfFile


@checked
def read_genotype_likelihoods(path: FilePath, site: str) -> pd.DataFrame:
    """The genotype likelihoods of one site of a VCF or BCF, from its PL or GL field, for `hardy_weinberg`.

    Parameters
    ----------
    path
        The file, which is read from its start as far as the site.
    site
        Its ID, or its place as ``"chr1:12345"``. The first record that matches is taken.

    Returns
    -------
    DataFrame
        Samples by genotypes, relative to each sample's likeliest. A diploid call without likelihoods is
        certain. A sample that has neither, or is not diploid, is NaN.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.read_genotype_likelihoods(lb.example_data("low_coverage.vcf.gz"), "1:1000").shape
    (200, 3)
    """
    with regular_file(path) as real:
        file = VcfFile(real, likelihoods=True)
        if not file.has_likelihoods:
            raise InputError(f"{path} has no PL or GL field. Give a file with genotype likelihoods.")
        for chunk in file.chunks(np.zeros(len(file.samples), np.int64), 1):
            sites = chunk.sites.to_pandas()
            matches = (sites["id"] == site) | (sites["chrom"] + ":" + sites["pos"].astype(str) == site)
            if not matches.any():
                continue
            row = int(matches.argmax())
            calls = next(own for own in chunk.calls(1) if row in own.rows)
            assert calls.likelihoods is not None
            values = calls.likelihoods[np.searchsorted(calls.rows, row)].T.astype(float)
            if not values.any():
                raise InputError(f"The site {site} of {path} has no diploid likelihoods. Choose another.")
            values[~values.any(axis=1)] = np.nan
            alleles = [sites["ref"][row], *sites["alt"][row].split(",")][: calls.alleles]
            labels = [f"{a}/{b}" for j, b in enumerate(alleles) for a in alleles[: j + 1]]
            return pd.DataFrame(
                values, pd.Index(file.samples, name="sample"), pd.Index(labels, name="likelihood")
            )
    raise InputError(
        f"{path} has no site {site!r}. Give an ID, or a chromosome and position such as 'chr1:12345'."
    )
