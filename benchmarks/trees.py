"""Tree search against IQ-TREE, and the posterior over trees against MrBayes.

Each figure is the median over the seeds in LIKEBAYES_SEEDS (by default 1,2,3,4,5). The whole takes hours.
"""

import json
import os
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed

DATA = SHARED / "data" / "phylo"
SEEDS = [int(seed) for seed in os.environ.get("LIKEBAYES_SEEDS", "1,2,3,4,5").split(",")]
GENERATIONS = int(os.environ.get("LIKEBAYES_GENERATIONS", "2000000"))
DRAWS = int(os.environ.get("LIKEBAYES_DRAWS", "2000"))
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
    rows = []
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            path = _fasta(alignment, Path(folder) / "alignment.fasta")
            command = [iqtree, "-s", path, "-m", theirs, "-seed", seed, "-nt", 1, "-quiet"]
            seconds = timed(lambda: run(command))[1]  # noqa: B023
            report = path.with_suffix(".fasta.iqtree").read_text()
            [height] = re.findall(r"Log-likelihood of the tree: (\S+)", report)
            fit, own = timed(lambda: lb.search_tree(path, ours, random_seed=seed))  # noqa: B023
        rows.append((own, seconds, fit.log_likelihood - float(height)))
    own, seconds, gain = map(statistics.median, zip(*rows, strict=True))
    note = f"log-likelihood {gain:+.3f} against IQ-TREE's, {min(row[2] for row in rows):+.3f} at worst"
    note += f"; {len(SEEDS)} seeds" + "; SHORT OF ITS LIKELIHOOD" * (gain < -within)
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


def _share_needed(runs: Runs, truth: Splits, burn_in: float) -> tuple[float, float]:
    """The share of the run from which the RMS error stays within the goal (inf if none), and the last error."""
    errors, shares = [], np.linspace(0.025, 1, 40)
    for share in shares:
        stop = max(int(share * len(runs[0])), 1)
        found = _frequencies(runs, int(burn_in * stop), stop)
        errors.append(np.sqrt(np.mean([(found.get(s, 0) - p) ** 2 for s, p in truth.items() if p > 0.1])))
    settled = np.maximum.accumulate(errors[::-1])[::-1] <= GOAL
    return float(shares[settled.argmax()] if settled.any() else np.inf), float(errors[-1])


def _posterior(file: str, truth: Splits) -> Row:
    """The CPU time to an RMS error of 0.02 over the splits above 0.1, read off one long run for each seed."""
    alignment, tune = lb.read_alignment(DATA / file), 300
    model = lb.phylogeny(alignment, None, "JC69", branch_length=pm.Exponential.dist(10))
    ours, theirs, unsettled = [], [], []
    with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
        lb.sample(model, 2, tune=2, progressbar=False)
        for seed in SEEDS:
            options = {"tune": tune, "cores": 1, "random_seed": seed, "progressbar": False}
            posterior, seconds = timed(lambda: lb.sample(model, DRAWS, **options))  # noqa: B023
            trees = [tree.splits() for tree in lb.sampled_trees(posterior)]
            share = _share_needed([trees[i : i + DRAWS] for i in range(0, len(trees), DRAWS)], truth, 0.0)[0]
            ours.append(seconds * (tune + share * DRAWS) / (tune + DRAWS))
            runs, seconds = _mrbayes(alignment, seed, GENERATIONS)
            share, error = _share_needed(runs, truth, 0.25)
            theirs.append(seconds * min(share, 1.0))
            unsettled += [f"{error:.3f}"] * (share > 1)
    note = f"{len(SEEDS)} seeds" + f"; MrBayes stopped short, at errors of {', '.join(unsettled)}" * bool(
        unsettled
    )
    return Row(
        f"splits of {file}", statistics.median(ours), "MrBayes", statistics.median(theirs), 2.0, note=note
    )


@benchmark
def posterior_ds1() -> Iterator[Row]:
    cases = json.loads((SHARED / "reference" / "phylo.json").read_text())
    [golden] = (
        case["expect"]["split_probabilities"] for case in cases if case["id"] == "splits.DS1.JC69.golden"
    )
    yield _posterior("DS1.fasta", {frozenset(key.split(",")): row["p"] for key, row in golden.items()})


@benchmark
def posterior_ds4() -> Iterator[Row]:
    """The truth is pooled from six MrBayes runs that are five times as long as the timed ones."""
    alignment = lb.read_alignment(DATA / "DS4.fasta")
    runs = [trees for seed in (101, 102, 103) for trees in _mrbayes(alignment, seed, 5 * GENERATIONS)[0]]
    yield _posterior("DS4.fasta", _frequencies(runs, len(runs[0]) // 4, len(runs[0])))
