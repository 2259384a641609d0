"""Tree search against IQ-TREE, and the posterior over trees against MrBayes.

Each figure is the median over the seeds in LIKEBAYES_SEEDS (by default 1,2,3,4,5). The whole takes about 45
minutes. LIKEBAYES_PATIENCE=3 stops IQ-TREE at three times our time, and takes the best score that it has then.
"""

import json
import os
import re
import statistics
import subprocess
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, cpu_seconds, program, run, timed

DATA = SHARED / "data" / "phylo"
SEEDS = [int(seed) for seed in os.environ.get("LIKEBAYES_SEEDS", "1,2,3,4,5").split(",")]
GENERATIONS = int(os.environ.get("LIKEBAYES_GENERATIONS", "200000"))
DRAWS = 1000
PATIENCE = float(os.environ.get("LIKEBAYES_PATIENCE", "0"))
GOAL = 0.02

type Splits = dict[frozenset[str], float]
type Runs = list[list[list[frozenset[str]]]]
"""The splits of each tree of each independent run."""


def _fasta(alignment: lb.Alignment, path: Path) -> Path:
    path.write_text("".join(f">{name}\n{text}\n" for name, text in alignment.sequences().items()))
    return path


def _search(file: str, ours: str, theirs: str, within: float) -> Row:
    """IQ-TREE runs its default search on one thread. We are timed from the file to the fit, once warm."""
    iqtree, alignment = program("iqtree2", "iqtree"), lb.read_alignment(DATA / file)
    lb.search_tree(alignment.select(alignment.taxa[:5]), ours)
    rows, our_maxima = [], []
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            path = _fasta(alignment, Path(folder) / "alignment.fasta")
            command = [iqtree, "-s", path, "-m", theirs, "-seed", seed, "-nt", 1, "-quiet"]
            fit, own = timed(partial(lb.search_tree, path, ours, random_seed=seed))
            start = cpu_seconds()
            with suppress(subprocess.TimeoutExpired):
                run(command, timeout=PATIENCE * own if PATIENCE else None)
            seconds, log = cpu_seconds() - start, path.with_suffix(".fasta.log").read_text()
        their_maximum = max(
            map(float, re.findall(r"(?:BEST SCORE|best score|BETTER TREE)[^:]*: (-[\d.]+)", log))
        )
        rows.append((own, seconds, fit.log_likelihood - their_maximum))
        our_maxima.append(round(fit.log_likelihood, 2))
    own, seconds, gain = map(statistics.median, zip(*rows, strict=True))
    note = f"log-likelihood {gain:+.3f} against IQ-TREE's, {min(row[2] for row in rows):+.3f} at worst"
    note += f"; ours {our_maxima}"
    if PATIENCE:
        note += f"; IQ-TREE stopped at {PATIENCE:g} times ours"
    note += "; SHORT OF ITS LIKELIHOOD" * (gain < -within)
    return Row(
        f"search {file}, {ours}", own, "IQ-TREE", seconds, 2.0 if gain >= -within else np.inf, note=note
    )


@benchmark
def search_primates() -> Iterator[Row]:
    yield _search("primates.nex", "JC69", "JC", 0.1)
    yield _search("primates.nex", "GTR+G4", "GTR+FO+G4", 0.1)


@benchmark
def search_ds1() -> Iterator[Row]:
    yield _search("DS1.fasta", "JC69", "JC", 0.1)


@benchmark
def search_ds4() -> Iterator[Row]:
    yield _search("DS4.fasta", "JC69", "JC", 0.1)


@benchmark
def search_h3n2() -> Iterator[Row]:
    yield _search("h3n2_na.fasta.gz", "GTR+G4", "GTR+FO+G4", 2.0)


def _mrbayes(alignment: lb.Alignment, seed: int, generations: int) -> tuple[Runs, float]:
    """Its default two runs of four chains, with its default moves and heating, on BEAGLE."""
    rows = "\n".join(f"{name} {text}" for name, text in alignment.sequences().items())
    script = f"""#NEXUS
begin data; dimensions ntax={len(alignment.taxa)} nchar={alignment.n_sites};
format datatype=dna gap=- missing=?; matrix
{rows}
; end;
begin mrbayes;
set autoclose=yes nowarn=yes seed={seed} swapseed={seed} usebeagle=yes beagledevice=cpu beagleprecision=double
    beaglescaling=dynamic beaglesse=yes beaglethreads=no;
lset nst=1 rates=equal; prset statefreqpr=fixed(equal) brlenspr=unconstrained:exponential(10.0);
mcmc ngen={generations} samplefreq={max(generations // 2000, 1)} printfreq={generations} diagnfreq={generations};
end;
"""
    with TemporaryDirectory() as folder:
        (Path(folder) / "job.nex").write_text(script)
        seconds = timed(lambda: run([program("mb"), "job.nex"], cwd=folder))[1]
        files = sorted(Path(folder).glob("*.t"))
        return [[tree.splits() for tree in lb.read_trees(file)] for file in files], seconds


def _frequencies(runs: Runs, start: int, stop: int) -> Splits:
    trees = [tree for trees in runs for tree in trees[start:stop]]
    counts = Counter(split for tree in trees for split in tree if len(split) > 1)
    return {split: count / len(trees) for split, count in counts.items()}


class Progress(NamedTuple):
    """The shares of a run at which its RMS error first meets the goal, and from which it stays there."""

    first: float
    settled: float


def _progress(runs: Runs, truth: Splits, burn_in: float) -> Progress:
    """A share is inf if the run ends too soon."""
    errors, shares = [], np.linspace(0.01, 1, 100)
    for share in shares:
        stop = max(round(share * len(runs[0])), 1)
        found = _frequencies(runs, int(burn_in * stop), stop)
        errors.append(np.sqrt(np.mean([(found.get(s, 0) - p) ** 2 for s, p in truth.items() if p > 0.1])))
    worst_to_come = np.maximum.accumulate(errors[::-1])[::-1]
    return Progress(*(min(shares[np.less_equal(e, GOAL)], default=np.inf) for e in (errors, worst_to_come)))


def seconds_to_splits(model: pm.Model, truth: Splits, seed: int) -> list[float]:
    """A default run shows how many draws are needed; a run of just that many, the same draws, is timed."""

    def sample(draws: int) -> Any:
        return lb.sample(model, draws, cores=1, random_seed=seed, progressbar=False, log_likelihood=False)

    trees = [tree.splits() for tree in lb.sampled_trees(sample(DRAWS))]
    shares = _progress([trees[i : i + DRAWS] for i in range(0, len(trees), DRAWS)], truth, 0.0)
    seconds = {share: timed(partial(sample, round(share * DRAWS)))[1] for share in set(shares) - {np.inf}}
    return [seconds.get(share, np.inf) for share in shares]


def _posterior(file: str, truth: Splits) -> Iterator[Row]:
    """The CPU time to an RMS error of 0.02 over the splits above 0.1.

    MrBayes gets the better of two burn-ins, and is charged only its whole run if that ends too soon.
    """
    alignment = lb.read_alignment(DATA / file)
    model = lb.phylogeny(alignment, None, "JC69", branch_length=pm.Exponential.dist(10))
    ours, theirs, short = [], [], np.zeros(2, int)
    with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
        lb.sample(model, 2, tune=2, progressbar=False)
        for seed in SEEDS:
            ours.append(seconds_to_splits(model, truth, seed))
            runs, seconds = _mrbayes(alignment, seed, GENERATIONS)
            shares = np.min([_progress(runs, truth, burn_in) for burn_in in (0.1, 0.25)], axis=0)
            theirs.append(seconds * np.minimum(shares, 1))
            short += shares > 1
    for i, work in enumerate(("first within 0.02", "within 0.02 from then on")):
        own, peer = np.array(ours)[:, i], np.array(theirs)[:, i]
        note = f"by seed {own.round(1)} and {peer.round(1)}" + f"; MrBayes fell short in {short[i]}" * bool(
            short[i]
        )
        yield Row(f"splits of {file}, {work}", np.median(own), "MrBayes", np.median(peer), 2.0, note=note)


@benchmark
def posterior_ds1() -> Iterator[Row]:
    cases = json.loads((SHARED / "reference" / "phylo.json").read_text())
    [golden] = (
        case["expect"]["split_probabilities"] for case in cases if case["id"] == "splits.DS1.JC69.golden"
    )
    yield from _posterior("DS1.fasta", {frozenset(key.split(",")): row["p"] for key, row in golden.items()})


def ds4_splits() -> Splits:
    """Pooled from long MrBayes runs, which the file describes."""
    record = json.loads(Path(__file__).with_name("ds4_splits.json").read_text())
    return {frozenset(compress(record["taxa"], map(int, bits))): p for bits, p in record["splits"].items()}


@benchmark
def posterior_ds4() -> Iterator[Row]:
    yield from _posterior("DS4.fasta", ds4_splits())
