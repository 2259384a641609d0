"""The scan of genotype likelihoods beside cyvcf2, and many loci beside R's hierfstat."""

import gzip
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, rscript, run, timed

ALT_SHARE = np.array([0.01, 0.5, 0.99])  # of the reads of each genotype, with 1% of errors


def simulated_reads(
    rng: np.random.Generator, freq: NDArray, inbreeding: NDArray | float, people: int, depth: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Site by person: the reads, those of the alternative allele, and each genotype's PL."""
    mixed = 2 * freq * (1 - freq) * (1 - inbreeding)
    uniform = rng.random((len(freq), people))
    genotypes = (uniform < (freq + mixed / 2)[:, None]).astype(int) + (uniform < (freq - mixed / 2)[:, None])
    reads = rng.poisson(depth, genotypes.shape)
    alt = rng.binomial(reads, ALT_SHARE[genotypes])
    phred = -10 * (alt[..., None] * np.log10(ALT_SHARE) + (reads - alt)[..., None] * np.log10(1 - ALT_SHARE))
    return reads, alt, np.rint(phred - phred.min(axis=-1, keepdims=True)).astype(int)


def vcf_text(reads: NDArray, alt: NDArray, phred: NDArray) -> tuple[str, str]:
    """The header and the records of a VCF whose calls are the likeliest genotypes."""
    header = (
        "##fileformat=VCFv4.2\n##contig=<ID=1>\n"
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
        '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">\n'
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads">\n'
        '##FORMAT=<ID=PL,Number=G,Type=Integer,Description="Genotype likelihoods">\n'
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
    ) + "\t".join(f"s{i + 1}" for i in range(reads.shape[1]))
    _, first, which = np.unique(reads * (reads.max() + 1) + alt, return_index=True, return_inverse=True)
    fields = [
        f"{('0/0', '0/1', '1/1')[pl.argmin()] if n else './.'}:{n - a},{a}:{n}:{pl[0]},{pl[1]},{pl[2]}"
        for n, a, pl in zip(reads.flat[first], alt.flat[first], phred.reshape(-1, 3)[first], strict=True)
    ]
    rows = np.array(fields, dtype=object)[which.reshape(reads.shape)]
    lines = (
        f"1\t{1000 * (v + 1)}\t.\tA\tG\t.\t.\t.\tGT:AD:DP:PL\t" + "\t".join(row) for v, row in enumerate(rows)
    )
    return header + "\n", "\n".join(lines) + "\n"


def simulated_study(
    rng: np.random.Generator,
    loci: int,
    populations: int,
    size: int,
    alleles: int = 2,
    inbreeding: float = 0.05,
    fst: float = 0.1,
) -> pd.DataFrame:
    """``size`` individuals in each population, with a column for each locus."""
    names = np.array([[f"{101 + a}/{101 + b}" for b in range(alleles)] for a in range(alleles)], dtype=object)
    columns = {"population": np.repeat([f"p{i + 1}" for i in range(populations)], size)}
    for locus in range(loci):
        own = rng.dirichlet(rng.dirichlet(np.ones(alleles)) * (1 - fst) / fst + 1e-9, populations)
        genes = (rng.random((2, populations, size, 1)) > own.cumsum(axis=1)[:, None, :-1]).sum(axis=-1)
        second = np.where(rng.random((populations, size)) < inbreeding, genes[0], genes[1])
        columns[f"L{locus + 1}"] = names[genes[0], second].ravel()
    return pd.DataFrame(columns)


@benchmark
def likelihood_scan() -> Iterator[Row]:
    import cyvcf2

    def read(path: Path) -> None:
        for record in cyvcf2.VCF(str(path), lazy=True):
            record.genotype.array()
            record.format("PL")

    rng = np.random.default_rng(1)
    for people, sites, depth in ((400, 20_000, 3), (2000, 4000, 30)):
        header, records = vcf_text(*simulated_reads(rng, rng.beta(0.5, 2, 1000), 0.0, people, depth))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "reads.vcf.gz")
            path.write_bytes(gzip.compress((header + sites // 1000 * records).encode(), 1))
            pairs = [
                (timed(partial(lb.hardy_weinberg_scan, path))[1], timed(partial(read, path))[1])
                for _ in range(3)
            ]
        ours, theirs = np.min(pairs, axis=0)
        work = f"Scan of a gzipped VCF at {depth}x, {people:,} by {sites:,}"
        yield Row(work, ours, "cyvcf2 reading GT and PL", theirs, round(1 / 1.3, 2))


@benchmark
def many_loci() -> Iterator[Row]:
    r = rscript("hierfstat")
    script = 'cat(system.time(w <- hierfstat::wc(hierfstat::read.fstat("study.dat")))[[1]], w$FIS, w$FST)'
    for loci in (100, 1000):
        table = simulated_study(np.random.default_rng(1), loci, 10, 100)
        lines = [f"10 {loci} 102 3", *table.columns[1:], *(" ".join(row) for row in table.to_numpy())]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "study.dat")
            path.write_text("\n".join(lines).replace("/", "").replace("\np", "\n") + "\n")
            theirs, *expected = map(float, run([r, "-e", script], cwd=folder).split())
            found, ours = min(
                (timed(partial(lb.f_statistics, path)) for _ in range(2)), key=lambda pair: pair[1]
            )
            np.testing.assert_allclose(found[["fis", "fst"]].iloc[0], expected, rtol=1e-5)
            yield Row(f"F-statistics from a file, 1,000 by {loci:,} loci", ours, "hierfstat wc", theirs, 2)
            model = lb.hardy_weinberg(path, inbreeding="free")
        yield Row(f"fit_ml of F_IS and F_ST, {loci:,} loci", timed(partial(lb.fit_ml, model))[1])
        short_run = partial(lb.sample, model, chains=2, draws=250, cores=1, random_seed=1, progressbar=False)
        yield Row(f"sample, 2 chains of 250 draws, {loci:,} loci", timed(short_run)[1])
