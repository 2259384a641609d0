"""Fitting the two-state conservation model by maximum likelihood, against phastCons's EM."""

import gzip
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed

FASTA, NEUTRAL = SHARED / "data/phylo/hmrc.fasta.gz", SHARED / "data/phylo/hmrc.neutral.mod"


def against_phastcons(work: str, option: str, arguments: Callable[[], dict]) -> Row:
    """Both go from the files to the estimates, so ours includes building the model. Best of three."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.fa").write_bytes(gzip.decompress(FASTA.read_bytes()))
        options = [option, "fit", "--no-post-probs", "--require-informative", "none", "--lnl", "lnl"]
        command = [program("phastCons"), *options, "a.fa", NEUTRAL]
        theirs = min(timed(lambda: run(command, cwd=folder))[1] for _ in range(3))
        their_maximum = float(re.findall(r"lnL = (\S+)", Path(folder, "lnl").read_text())[0])
    runs = [timed(lambda: lb.fit_ml(lb.phylo_hmm(FASTA, **arguments()))) for _ in range(4)]
    (fit, first), ours = runs[0], min(seconds for _, seconds in runs)
    _, again = timed(lambda: lb.fit_ml(fit.model))
    note = f"log-likelihood {fit.log_likelihood - their_maximum:+.2f} on theirs"
    note += f"; first {first:.1f} s, refit {again:.2f} s"
    return Row(f"95,927 columns of 4 mammals, {work}", ours, "phastCons", theirs, 5, note=note)


def free_tree() -> dict:
    neutral = lb.read_tree_model(NEUTRAL)
    return {"tree": neutral["tree"], "substitution": "GTR", "frequencies": neutral["frequencies"]}


@benchmark
def conservation() -> Iterator[Row]:
    yield against_phastcons("rate and transitions", "--estimate-rho", lambda: lb.read_tree_model(NEUTRAL))
    yield against_phastcons("the tree model too", "--estimate-trees", free_tree)
