"""Fitting the two-state conservation model by maximum likelihood, against phastCons's EM."""

import gzip
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed


@benchmark
def conservation() -> Iterator[Row]:
    """From the FASTA file to the rate of conserved sites and both transition probabilities."""
    fasta, neutral = SHARED / "data/phylo/hmrc.fasta.gz", SHARED / "data/phylo/hmrc.neutral.mod"

    def fit() -> lb.Fit:
        return lb.fit_ml(lb.phylo_hmm(fasta, **lb.read_tree_model(neutral)))

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.fa").write_bytes(gzip.decompress(fasta.read_bytes()))
        options = [
            "--estimate-rho",
            "fit",
            "--no-post-probs",
            "--require-informative",
            "none",
            "--lnl",
            "lnl",
        ]
        _, theirs = timed(lambda: run([program("phastCons"), *options, "a.fa", neutral], cwd=folder))
        height = float(re.findall(r"lnL = (\S+)", Path(folder, "lnl").read_text())[0])
    _, first = timed(fit)
    result, ours = timed(fit)
    note = (
        f"log-likelihood {result.log_likelihood - height:+.2f} on theirs; the first fit takes {first:.1f} s"
    )
    yield Row("95,927 columns of 4 mammals", ours, "phastCons", theirs, 5, note=note)
