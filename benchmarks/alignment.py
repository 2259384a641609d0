"""Pair HMMs beside ProbCons, and profile HMMs beside HMMER, on one thread."""

import itertools
import resource
import tempfile
from collections.abc import Iterable, Iterator, Mapping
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
    likebayes,
    program,
    run,
    timed,
)

DATA = SHARED / "data" / "hmm"
HMMER_EXAMPLES = Path("/usr/share/doc/hmmer/examples")
FAMILIES = ("tutorial/fn3.sto", "tutorial/Pkinase.sto", "testsuite/RRM_1.sto.gz", "testsuite/SMC_N.sto.gz")
SPLITS = 8


def write_fasta(path: Path, sequences: Mapping[str, str]) -> Path:
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()))
    return path


def mutated(sequence: str, rate: float, seed: int) -> str:
    """A copy with a share ``rate`` of its residues replaced, and a tenth as many deleted and doubled."""
    rng, letters = np.random.default_rng(seed), np.array(list(sequence))
    letters = np.where(rng.random(len(letters)) < rate, rng.permutation(letters), letters)
    return "".join(letters.repeat(rng.choice(3, len(letters), p=[rate / 10, 1 - rate / 5, rate / 10])))


@benchmark
def pairs() -> Iterator[Row]:
    """ProbCons runs without its later stages, and its start-up, timed on a trivial pair, is taken off."""
    probcons = [program("probcons"), "-c", "0", "-ir", "0"]
    table = pd.read_csv(DATA / "balibase_pair_baselines.csv")
    families = {name: lb.read_fasta(DATA / "balibase" / f"{name}.afa") for name in set(table.family)}
    real = [
        [families[family][name].replace(".", "").replace("-", "").upper() for name in names]
        for family, *names in table[["family", "a", "b"]].itertuples(index=False)
    ]
    long = "".join(x for x, _ in real[::10])[:2500]
    with tempfile.TemporaryDirectory() as folder:

        def theirs(group: list[list[str]]) -> float:
            files = [write_fasta(Path(folder, f"{i}.fa"), {"x": x, "y": y}) for i, (x, y) in enumerate(group)]
            start = cpu_of_children()
            for file in files:
                run([*probcons, file])
            return cpu_of_children() - start

        start_up = theirs([["MK", "MK"]] * 100) / 100
        for work, group in {
            "382 BAliBASE pairs": real,
            "two proteins of 2,500": [[long, mutated(long, 0.6, 0)]],
        }.items():
            ours = best_time(lambda group=group: [lb.align_pair(x, y) for x, y in group])
            yield Row(
                f"Posterior decoding, {work}", ours, "ProbCons", theirs(group) - len(group) * start_up, 2
            )


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@benchmark
def long_pair() -> Iterator[Row]:
    """The whole command, from start to exit."""
    [genome] = lb.read_fasta(DATA / "lambda_phage.fa").values()
    with tempfile.TemporaryDirectory() as folder:
        path = write_fasta(
            Path(folder, "two.fa"), {"x": genome[:10_000], "y": mutated(genome[:10_000], 0.2, 0)}
        )
        seconds, peak = likebayes("align-pair", path)
    yield Row("likebayes align-pair, two 10 kb sequences", seconds, megabytes=peak)
    yield Row("The same, peak memory", peak, "the limit", 1000, 1, "MB")


@benchmark
def search() -> Iterator[Row]:
    """Both read the files, and give E-values and domain coordinates."""
    hmmsearch = [program("hmmsearch"), "--cpu", "0", "--noali", "-o", "/dev/null"]
    targets, rng = DATA / "profile" / "targets.fa", np.random.default_rng(0)
    proteins = lb.read_fasta(targets)
    decoys = shuffled(proteins.values(), 25, rng)
    with tempfile.TemporaryDirectory() as folder:
        database = write_fasta(Path(folder, "database.fa"), proteins | decoys)
        for name in ("fn3_train", "Pkinase_train"):
            model = DATA / "profile" / f"{name}.hmm"
            size = len(lb.read_profile(model))
            for work, path in {"407 proteins": targets, "those and 25 shuffles of each": database}.items():
                ours = best_time(partial(lb.search_profile, model, path))
                theirs = timed(partial(run, [*hmmsearch, "--max", model, path]))[1]
                yield Row(f"Search, {size} positions, {work}", ours, "hmmsearch --max", theirs, 2)
        filtered = timed(partial(run, [*hmmsearch, model, database]))[1]
        yield Row("The same", ours, "hmmsearch with its filters", filtered, note="filters can miss members")
        command, peak = likebayes("search-profile", model, database)
        yield Row(
            "The same as a command, start to exit", command, "hmmsearch --max", theirs, 1, megabytes=peak
        )


def shuffled(sequences: Iterable[str], copies: int, rng: np.random.Generator) -> dict[str, str]:
    letters = [np.frombuffer(sequence.encode(), np.uint8) for sequence in sequences] * copies
    return {f"decoy{i}": rng.permutation(each).tobytes().decode() for i, each in enumerate(letters)}


def hits_of_both(training: Path, searches: list[tuple[Path, int, float]]) -> NDArray:
    """(search, program): our hits and HMMER's, for each FASTA file, database size and greatest E-value."""
    profile, model, table = lb.build_profile(training), training.with_name("hmm"), training.with_name("hits")
    run([program("hmmbuild"), "--cpu", "0", "--amino", model, training])
    counts = []
    for path, size, level in searches:
        options = ["--cpu", "0", "--max", "-Z", str(size), "-E", str(level), "--tblout", table]
        run([program("hmmsearch"), *options, model, path])
        theirs = sum(not line.startswith("#") for line in table.read_text().splitlines())
        counts.append(
            [len(lb.search_profile(profile, path, database_size=size, max_evalue=level).hits), theirs]
        )
    return np.array(counts)


@benchmark
def sensitivity() -> Iterator[Row]:
    """Held-out members found at E = 0.01 in 20,000 sequences, and decoys reported at E = 10.

    The decoys, searched in the first split only, are 2,000 shuffles of the held-out members.
    """
    if not HMMER_EXAMPLES.is_dir():
        raise MissingPeerError("the Debian package hmmer-examples is not installed")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for family, size in itertools.product(FAMILIES, (1, 3, 10)):
            rows = list(lb.read_alignment(HMMER_EXAMPLES / family).sequences().items())
            found = np.zeros(2, int)
            for split in range(SPLITS):
                order = [rows[i] for i in rng.permutation(len(rows))]
                training = write_fasta(Path(folder, "training.afa"), dict(order[:size]))
                members = {name: row.replace("-", "") for name, row in order[size:]}
                searches = [(write_fasta(Path(folder, "members.fa"), members), 20_000, 0.01)]
                if split == 0:
                    decoys = shuffled(members.values(), 2000 // len(members), rng)
                    searches.append((write_fasta(Path(folder, "decoys.fa"), decoys), len(decoys), 10.0))
                counts = hits_of_both(training, searches)
                found += counts[0]
                if split == 0:
                    false = counts[1]
            total = SPLITS * (len(rows) - size)
            yield Row(
                f"{Path(family).name.partition('.')[0]} from {size}: found of {total}",
                found[0],
                unit="members",
                note=f"hmmsearch --max finds {found[1]}; decoys: ours {false[0]}, theirs {false[1]}",
            )


@benchmark
def profiles() -> Iterator[Row]:
    hmmbuild, hmmalign = program("hmmbuild"), program("hmmalign")
    seed, model = (DATA / "profile" / f"Pkinase_train.{suffix}" for suffix in ("sto", "hmm"))
    members = {name: row.replace("-", "") for name, row in lb.read_alignment(seed).sequences().items()}
    with tempfile.TemporaryDirectory() as folder:
        theirs = best_time(partial(run, [hmmbuild, "--cpu", "0", Path(folder, "out.hmm"), seed]))
        yield Row(
            "Build and calibrate, 19 kinases", best_time(partial(lb.build_profile, seed)), "hmmbuild", theirs
        )
        many = {f"{name}_{i}": mutated(s, 0.2, i) for name, s in members.items() for i in range(10)}
        path = write_fasta(Path(folder, "many.fa"), many)
        theirs = best_time(partial(run, [hmmalign, model, path]))
        yield Row(
            "Align 190 kinases", best_time(partial(lb.align_to_profile, model, path)), "hmmalign", theirs, 1
        )
    yield Row("Baum-Welch, 45 globins", best_time(partial(lb.train_profile, lb.example_data("globins45.fa"))))


@benchmark
def models() -> Iterator[Row]:
    """With a warm cache. No peer fits these models."""
    [genome] = lb.read_fasta(DATA / "lambda_phage.fa").values()
    related = [(genome[i : i + 200], mutated(genome[i : i + 200], 0.3, i)) for i in range(0, 2000, 200)]
    yield Row("pair_hmm, ML fit, 10 pairs of 200", best_time(lambda: lb.fit_ml(lb.pair_hmm(related))))
    sample = partial(lb.sample, random_seed=1, progressbar=False, cores=1)
    sample(lb.pair_hmm("ACGTACGT", "ACGACGT"))  # compiles, or loads from the cache
    yield Row("pair_hmm, 4,000 draws, 1 pair of 200", timed(lambda: sample(lb.pair_hmm(related[:1])))[1])
    seed = DATA / "profile" / "fn3_train.sto"
    yield Row("profile_hmm, 4,000 draws, 49 aligned domains", timed(lambda: sample(lb.profile_hmm(seed)))[1])
