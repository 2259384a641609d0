"""The `search-tree` command against IQ-TREE, each as a whole process on one core, with 1,000 ultrafast replicates.

The peer is the faster of IQ-TREE 2 and, where it is installed and can do the work, IQ-TREE 3 through piqtree.
Each figure is the median over the seeds in LIKEBAYES_SEEDS (by default 1). LIKEBAYES_PIQTREE is a folder that
holds piqtree and its own dependencies. The whole takes about five minutes, nearly all of it the peers'.
"""

import os
import re
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed
from likebayes_pm.phylo.topology.encoding import random_topology

DATA = SHARED / "data" / "phylo"
SEEDS = [int(seed) for seed in os.environ.get("LIKEBAYES_SEEDS", "1").split(",")]
PIQTREE = os.environ.get("LIKEBAYES_PIQTREE")
_PIQTREE_SCRIPT = """
import sys, cogent3, piqtree
data, seed = cogent3.load_aligned_seqs(sys.argv[1], moltype="dna"), int(sys.argv[2])
model = piqtree.model_finder(data, rand_seed=seed, num_threads=1).best_bic
piqtree.build_tree(data, model, rand_seed=seed, bootstrap_replicates=1000, num_threads=1)
"""


def _number(pattern: str, text: str) -> float:
    return float(re.findall(pattern + r"\s*(-?[\d.]+\d)", text)[0])


def _study(work: str, alignment: lb.Alignment, target: float, genes: Path | None = None) -> Row:
    """With ``genes`` each has GTR+G4; otherwise each program chooses its model by BIC."""
    ours = ["--substitution", "GTR+G4", "--partitions", genes] if genes else []
    theirs = ["-m", "GTR+FO+G4", "-p", genes] if genes else ["-m", "MFP"]
    rows = []
    with TemporaryDirectory() as folder:
        path = Path(folder) / "data.fasta"
        path.write_text("".join(f">{name}\n{text}\n" for name, text in alignment.sequences().items()))
        command = [sys.executable, "-m", "likebayes_pm", "search-tree", path, path.with_suffix(".nwk"), *ours]
        command += ["--overwrite", "--ultrafast-bootstrap", 1000]
        run(command)  # to fill the cache
        for seed in SEEDS:
            printed, own = timed(partial(run, [*command, "--seed", seed]))
            peer = [program("iqtree2"), "-s", path, *theirs, "-B", 1000, "-seed", seed, "-nt", 1, "-redo"]
            second, third = timed(partial(run, [*peer, "-pre", path]))[1], np.inf
            if PIQTREE and not genes:
                script = [sys.executable, "-c", _PIQTREE_SCRIPT, path, seed]
                third = timed(partial(run, script, env=os.environ | {"PYTHONPATH": PIQTREE}))[1]
            report, summary = (
                Path(f"{path}.iqtree").read_text(),
                printed[printed.index("Maximum likelihood") :],
            )
            gain = _number("log-likelihood", summary) - _number("Log-likelihood of the tree:", report)
            bic = _number("BIC", summary) - _number(r"\(BIC\) score:", report)
            rows.append((own, second, third, gain, bic))
    own, second, third, gain, bic = map(statistics.median, zip(*rows, strict=True))
    note = f"log-likelihood {gain:+.2f} and BIC {bic:+.2f} against IQ-TREE 2's"
    if np.isfinite(third):
        note += f"; IQ-TREE 2 {second:.1f} s, IQ-TREE 3 {third:.1f} s"
    return Row(
        work, own, "IQ-TREE 2" if second < third else "IQ-TREE 3", min(second, third), target, note=note
    )


@benchmark
def small() -> Iterator[Row]:
    for name in ("DS1", "DS4"):
        yield _study(f"model, tree and support of {name}", lb.read_alignment(DATA / f"{name}.fasta"), 1.0)


@benchmark
def influenza() -> Iterator[Row]:
    """Every fourth sequence, or with LIKEBAYES_ALL_TAXA=1 all 476, which takes IQ-TREE many minutes."""
    alignment = lb.read_alignment(DATA / "h3n2_na.fasta.gz")
    alignment = alignment.select(alignment.taxa[:: 1 if os.environ.get("LIKEBAYES_ALL_TAXA") else 4])
    yield _study(f"model, tree and support of {len(alignment.taxa)} H3N2 sequences", alignment, 2.0)


@benchmark
def simulated() -> Iterator[Row]:
    rng, taxa = np.random.default_rng(1), 100
    parents, lengths = random_topology(rng, taxa), rng.exponential(0.03, 2 * taxa - 3)
    tree = lb.Tree.from_parents({i: f"t{i}" for i in range(taxa)}, [*parents, -1], [*lengths, 0.0])
    values = {"kappa": 4, "gamma_shape": 0.6, "frequencies": [0.3, 0.2, 0.2, 0.3]}
    alignment = lb.simulate_alignment(tree, 1000, "HKY85+G4", random_seed=1, **values)
    yield _study("model, tree and support of 100 simulated sequences", alignment, 2.0)


@benchmark
def turtle() -> Iterator[Row]:
    alignment = lb.read_alignment(DATA / "turtle.fasta.gz")
    yield _study("tree and support of 29 turtle genes", alignment, 2.0, DATA / "turtle.genes.nex")
