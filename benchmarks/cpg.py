"""CpG islands beside EMBOSS. Run as ``python -m benchmarks.cpg``, it trains the bundled model again."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, best_time, likebayes, program, run, timed

TRAINING_END = 1_700_000
"""The model and its settings come from the contig's bases before this one; it is scored on the rest."""

SOURCE = (
    "train_cpg_model on the first 1,700,000 bases of human contig NT_011515.11 (hg18, chromosome 21) "
    "with the 70 CpG islands that the UCSC Genome Browser annotates there"
)


def annotated() -> tuple[str, str, pd.DataFrame]:
    [(name, bases)] = lb.read_fasta(SHARED / "data/hmm/chr21_hg18.fa.gz").items()
    return name, bases, lb.read_bed(SHARED / "data/hmm/chr21_hg18.cpg_islands.bed")


def trained() -> lb.CpGModel:
    name, bases, islands = annotated()
    return lb.train_cpg_model({name: bases[:TRAINING_END]}, islands[islands["end"] <= TRAINING_END])


def held_out_scores(calls: pd.DataFrame, truth: pd.DataFrame) -> tuple[float, float, float]:
    """Base-level F1, precision and recall after `TRAINING_END`."""
    masks = np.zeros((2, max(calls["end"].max(), truth["end"].max())), bool)
    for mask, table in zip(masks, (calls, truth), strict=True):
        for start, end in zip(table["start"], table["end"], strict=True):
            mask[start:end] = True
    called, true = masks[:, TRAINING_END:]
    both = (called & true).sum()
    return 2 * both / (called.sum() + true.sum()), both / called.sum(), both / true.sum()


def write_fasta(path: Path, name: str, bases: str, copies: int = 1) -> None:
    lines = "".join(bases[i : i + 60] + "\n" for i in range(0, len(bases), 60))
    with path.open("w") as file:
        file.writelines([f">{name}\n", *[lines] * copies])


@benchmark
def islands() -> Iterator[Row]:
    name, bases, truth = annotated()
    with tempfile.TemporaryDirectory() as folder:
        fasta, report = Path(folder, "contig.fa"), Path(folder, "report")
        write_fasta(fasta, name, bases)
        settings = ["-window", 100, "-shift", 1, "-minlen", 200, "-minoe", 0.6, "-minpc", 50]
        theirs = timed(lambda: run([program("newcpgreport"), fasta, *settings, "-outfile", report]))[1]
        found = np.array(re.findall(r"CpG island\s+(\d+)\.\.(\d+)", report.read_text()), int)
        emboss = held_out_scores(pd.DataFrame({"start": found[:, 0] - 1, "end": found[:, 1]}), truth)
        ours = held_out_scores(lb.cpg_islands(fasta, progressbar=False), truth)
        note = "held-out F1, precision, recall: {:.3f}, {:.3f}, {:.3f} against {:.3f}, {:.3f}, {:.3f}"
        seconds = best_time(lambda: lb.cpg_islands(fasta, progressbar=False))
        yield Row(
            "CpG islands, 3.4 Mb", seconds, "EMBOSS newcpgreport", theirs, note=note.format(*ours, *emboss)
        )


@benchmark
def chromosome() -> Iterator[Row]:
    _, bases, _ = annotated()
    lb.cpg_islands(bases, progressbar=False)  # so that the kernels are cached
    with tempfile.TemporaryDirectory() as folder:
        fasta = Path(folder, "chromosome.fa")
        write_fasta(fasta, "chr", bases, copies=73)
        seconds, peak = likebayes("cpg-islands", fasta, Path(folder, "islands.bed"))
    yield Row("CpG islands, 251 Mb, FASTA to BED", seconds, megabytes=peak, note="the limit is 2 GB")


if __name__ == "__main__":
    model = trained()
    fields = {"source": SOURCE, "island_states": model.island_states}
    for key in ("initial", "transition", "base_probs"):
        fields[key] = np.vectorize(lambda value: float(f"{value:.6g}"))(getattr(model, key)).tolist()
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    Path(lb.hmm.__file__).with_name("cpg_human.json").write_text(f"{{\n{lines}\n}}\n")
