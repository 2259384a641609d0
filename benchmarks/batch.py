"""Many genes through one call, beside one IQ-TREE process for each."""

import re
import tempfile
from pathlib import Path

import numpy as np

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed


@benchmark
def genes():
    yield compared(lb.example_data("primates.nex"), lb.example_data("primates.nwk"), genes=24, sites=500)
    yield compared(SHARED / "data/phylo/DS4.fasta", SHARED / "data/phylo/DS4.ml.nwk", genes=6, sites=1000)


def compared(alignment, tree_file, genes, sites):
    """Each gene is a sample of the alignment's columns."""
    iqtree = program("iqtree2", "iqtree")
    tree, sequences = lb.read_tree(tree_file), lb.read_alignment(alignment).sequences()
    columns, rng = np.array([list(row) for row in sequences.values()]), np.random.default_rng(1)

    def analysis(path):
        return lb.phylogeny(path, tree, "HKY85+G4")

    def peer(path):
        options = ["-m", "HKY+FO+G4", "-T", 1, "-seed", 1, "-quiet", "-keep-ident"]
        run([iqtree, "-s", path, "-te", tree_file, *options])
        report = Path(f"{path}.iqtree").read_text()
        return float(re.search(r"Log-likelihood of the tree: (\S+)", report)[1])

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"gene{i}.fasta") for i in range(genes)]
        for path in paths:
            rows = columns[:, rng.integers(columns.shape[1], size=sites)]
            path.write_text(
                "".join(f">{name}\n{''.join(row)}\n" for name, row in zip(sequences, rows, strict=True))
            )
        # This loads the compiled graph and the netCDF writer, once a process.
        lb.run_batch(analysis, paths[:1], cores=1, checkpoint=Path(folder, "first"))
        table, ours = timed(
            lambda: lb.run_batch(analysis, paths, cores=1, random_seed=1, checkpoint=Path(folder, "kept"))
        )
        logs, theirs = timed(lambda: [peer(path) for path in paths])
    gain = table["log_likelihood"].to_numpy() - logs
    return Row(
        f"ML under HKY85+G4, a gene of {len(sequences)} taxa and {sites} sites",
        ours / genes,
        "IQ-TREE 2",
        theirs / genes,
        note=f"our log-likelihood is higher by {gain.min():.3f} to {gain.max():.3f}",
    )
