"""Hardy-Weinberg scans beside PLINK and R, latent classes beside StepMix, and the bootstrap beside NumPy."""

import contextlib
import gzip
import io
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import likebayes_pm as lb
from benchmarks.harness import (
    SHARED,
    MissingPeerError,
    Row,
    benchmark,
    best_time,
    program,
    rscript,
    run,
    timed,
)

PEOPLE, VARIANTS = 2500, 1_000_000
PLINK_COLUMNS = ["chrom", "id", "ref", "alt", "n_AA", "n_Aa", "n_aa", "allele_freq", "inbreeding", "exact_p"]

R_SCRIPT = """
suppressMessages(library(HardyWeinberg))
x <- matrix(readBin("counts.bin", "integer", 3 * {rows}), ncol = 3, byrow = TRUE)
colnames(x) <- c("AA", "AB", "BB")
time <- system.time({{
  p <- HWExactStats(x, x.linked = FALSE, plinkcode = TRUE)
  n <- rowSums(x)
  a <- 2 * x[, 1] + x[, 2]
  bf <- lfactorial(n + 2) - rowSums(lfactorial(x)) + (x[, 2] - 1) * log(2) + lbeta(a + 1, 2 * n - a + 1)
}})
writeBin(c(time[[1]] + time[[2]], p, bf), "result.bin")
"""


def genotype_probs(rng: np.random.Generator, variants: int) -> NDArray:
    """AA, Aa, aa and missing. Minor alleles run from 1% to 50%, and up to 2% of calls are missing."""
    p, missing = rng.uniform(0.01, 0.5, variants), rng.uniform(0, 0.02, variants)
    called = np.column_stack([(1 - p) ** 2, 2 * p * (1 - p), p**2]) * (1 - missing[:, None])
    return np.column_stack([called, missing])


@benchmark
def from_counts() -> Iterator[Row]:
    r, rng = rscript("HardyWeinberg"), np.random.default_rng(1)
    counts = np.ascontiguousarray(rng.multinomial(PEOPLE, genotype_probs(rng, VARIANTS))[:, :3])
    with tempfile.TemporaryDirectory() as folder:
        counts.astype(np.int32).tofile(Path(folder, "counts.bin"))
        run([r, "-e", R_SCRIPT.format(rows=VARIANTS)], cwd=folder)
        result = np.fromfile(Path(folder, "result.bin"))
    scan = lb.hardy_weinberg_scan(counts)
    np.testing.assert_allclose(scan[["exact_p", "log_bayes_factor"]].T, result[1:].reshape(2, -1), atol=1e-6)
    ours = best_time(lambda: lb.hardy_weinberg_scan(counts, columns=["exact_p", "log_bayes_factor"]), 1)
    note = "HWExactStats, with the Bayes factor vectorised by hand"
    yield Row(
        "p-values and Bayes factors, 1,000,000 counts", ours, "R HardyWeinberg", result[0], 100, note=note
    )
    ours = best_time(lambda: lb.hardy_weinberg_scan(counts), 1)
    yield Row("The same, with all 12 columns", ours, "R HardyWeinberg", result[0], note="R computes two")


def write_fileset(prefix: Path, variants: int) -> None:
    """Each variant joins a random stretch of people from each of five tables drawn at its frequencies."""
    rng, stride, levels = np.random.default_rng(1), PEOPLE // 4, 1000
    cuts = np.cumsum(genotype_probs(rng, levels), axis=1)[:, None, :3]
    codes = np.array([3, 2, 0, 1], np.uint8)[
        (rng.random((levels, 8 * PEOPLE, 1), np.float32) > cuts).sum(axis=2)
    ]
    packed = codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    stretches = np.lib.stride_tricks.sliding_window_view(packed, stride // 5, axis=1)
    with open(f"{prefix}.bed", "wb") as file:
        file.write(b"\x6c\x1b\x01")
        for _ in range(variants // 10_000):
            stretches[
                rng.integers(levels, size=(10_000, 1)), rng.integers(7 * stride, size=(10_000, 5))
            ].tofile(file)
    lines = (f"{1 + 22 * v // variants}\trs{v}\t0\t{100 * v + 1}\tA\tG\n" for v in range(variants))
    Path(f"{prefix}.bim").write_text("".join(lines))
    Path(f"{prefix}.fam").write_text("".join(f"f{i}\ts{i}\t0\t0\t{1 + i % 2}\t-9\n" for i in range(PEOPLE)))


def plink_seconds(plink: str, prefix: Path) -> float:
    """The best of three scans of a fileset. They write ``prefix.hardy``."""
    command = [plink, "--bfile", prefix, "--hardy", "--threads", 1, "--out", prefix]
    return min(timed(lambda: run(command))[1] for _ in range(3))


@benchmark
def from_bed() -> Iterator[Row]:
    from likebayes_pm.cli.commands.hardy_weinberg_scan import command

    plink = program("plink2")
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "genome")
        write_fileset(prefix, VARIANTS)
        theirs = plink_seconds(plink, prefix)
        expected = pd.read_csv(f"{prefix}.hardy", sep="\t", usecols=["P"], engine="pyarrow")["P"]
        np.testing.assert_allclose(lb.hardy_weinberg_scan(prefix)["exact_p"], expected, rtol=1e-5)
        ours = min(timed(lambda: lb.hardy_weinberg_scan(prefix))[1] for _ in range(3))
        yield Row(
            "Scan of a bed file, 2,500 by 1,000,000", ours, "plink2 --hardy", theirs, 1, note="to a DataFrame"
        )
        styles: dict[str, dict] = {
            "10 columns to six digits, as PLINK writes": {"columns": PLINK_COLUMNS, "digits": 6},
            "23 columns in full precision": {},
        }
        for note, style in styles.items():
            write = partial(command, [prefix], out=Path(folder, "scan.tsv"), overwrite=True, **style)
            with contextlib.redirect_stdout(io.StringIO()):
                written = min(timed(write)[1] for _ in range(2))
            yield Row("The same, written as text", written, "plink2 --hardy", theirs, note=note)


@benchmark
def from_vcf() -> Iterator[Row]:
    import cyvcf2

    def read(path: Path) -> None:
        for record in cyvcf2.VCF(str(path), lazy=True):
            record.genotype.array()

    source = SHARED / "data/counts/1kg_chr20-22.vcf.gz"
    if not source.exists():
        raise MissingPeerError("needs the 1000 Genomes slice in ../shared")
    lines = gzip.decompress(source.read_bytes()).splitlines(keepends=True)
    header, records = (b"".join(x for x in lines if x.startswith(b"#") == wanted) for wanted in (True, False))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.vcf.gz")
        path.write_bytes(gzip.compress(header + 10 * records, 1))
        lb.hardy_weinberg_scan(source)
        pairs = [
            (timed(lambda: lb.hardy_weinberg_scan(path))[1], timed(lambda: read(path))[1]) for _ in range(3)
        ]
    ours, theirs = np.min(pairs, axis=0)
    yield Row(
        "Scan of a gzipped VCF, 1,126 by 33,600", ours, "cyvcf2 reading genotypes", theirs, round(1 / 1.3, 2)
    )


def simulated_answers(subjects: int, items: int, classes: int) -> NDArray:
    rng = np.random.default_rng(1)
    cuts = np.cumsum(rng.dirichlet(np.full(3, 2.0), (classes, items)), axis=-1)
    return (rng.random((subjects, items, 1)) > cuts[rng.integers(classes, size=subjects)]).sum(axis=-1)


@benchmark
def latent_classes() -> Iterator[Row]:
    from stepmix import StepMix

    tables = {"carcinoma, 118 by 7": (lb.read_table(lb.example_data("carcinoma.csv")).to_numpy() - 1, 3)}
    if (survey := SHARED / "data/counts/gss82.csv").exists():
        tables["gss82, 1,202 by 4"] = lb.read_table(survey).to_numpy() - 1, 3
    tables["simulated, 20,000 by 20"] = simulated_answers(20_000, 20, 4), 4
    starts = 10
    for name, (answers, classes) in tables.items():
        ours = best_time(
            lambda a=answers, k=classes: lb.fit_ml(lb.latent_class(a, classes=k), method="em", starts=starts)
        )
        model = lb.latent_class(answers, classes=classes)
        fit, alone = timed(partial(lb.fit_ml, model, method="em", starts=starts))
        kind = "binary" if answers.max() == 1 else "categorical"
        peer = StepMix(
            classes,
            measurement=kind,
            n_init=starts,
            max_iter=10_000,
            abs_tol=1e-5 / len(answers),
            random_state=1,
            progress_bar=0,
        )
        with warnings.catch_warnings(action="ignore"):
            theirs = timed(lambda peer=peer, a=answers: peer.fit(a))[1]
        lower = fit.log_likelihood - peer.score(answers) * len(answers)
        note = f"{alone:.2g} s without building the model; StepMix ends {lower:.0e} lower"
        yield Row(f"EM, {classes} classes, {starts} starts: {name}", ours, "StepMix", theirs, 10, note=note)


@benchmark
def bootstrap() -> Iterator[Row]:
    def by_hand() -> NDArray:
        tables = np.random.default_rng(1).multinomial(100, [0.81, 0.18, 0.01], size=10_000)
        return np.quantile((2 * tables[:, 0] + tables[:, 1]) / 200, [0.025, 0.975])

    fit = lb.fit_ml(lb.hardy_weinberg([81, 18, 1]))
    for kind in ("nonparametric", "parametric"):
        ours = best_time(
            lambda kind=kind: lb.bootstrap(fit, replicates=10_000, kind=kind, random_seed=1).interval(
                "allele_freq"
            )
        )
        yield Row(
            f"10,000 {kind} Hardy-Weinberg replicates",
            ours,
            "NumPy by hand",
            best_time(by_hand),
            round(1 / 3, 2),
        )
