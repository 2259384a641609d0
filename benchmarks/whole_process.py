"""A user's script or command beside the peer's, each from the start of its process to its exit.

The other benchmarks leave out our imports and the loading of compiled code. These count them, after one run that
fills the caches on disk. Each script prints its maximum log-likelihood last.
"""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import counts, hmm, markov, mixed, phylogeny, selection
from benchmarks.harness import SHARED, Row, benchmark, likebayes, program, rscript, run, timed
from benchmarks.pruning import shared_data

ROOT = Path(__file__).parents[1]


def _last_number(command: list[object], **options: object) -> tuple[float, float]:
    """The number that a command prints last, and its CPU seconds."""
    printed, seconds = timed(lambda: run(command, **options))
    return float(printed.split()[-1]), seconds


def _row(work: str, script: str, peer: str, their_maximum: float, their_seconds: float) -> Row:
    """``script`` leaves its result in ``fit``."""
    command = [sys.executable, "-c", f"import likebayes_pm as lb\n{script}\nprint(fit.log_likelihood)"]
    run(command, cwd=ROOT)
    maximum, seconds = _last_number(command, cwd=ROOT)
    note = f"log-likelihood {maximum - their_maximum:+.3f} on theirs"
    return Row(work, seconds, peer, their_seconds, note=note)


@benchmark
def fixed_tree() -> Iterator[Row]:
    for name in ("DS1", "h3n2_na"):
        with TemporaryDirectory() as folder:
            fasta, newick = phylogeny.write_inputs(*shared_data(name), folder)
            maximum, seconds = phylogeny.iqtree_fit(fasta, newick, "GTR+G4")
            script = f"fit = lb.fit_ml(lb.phylogeny({fasta!r}, {newick!r}, 'GTR+G4'))"
            yield _row(f"{name}, GTR+G4 on a fixed tree", script, "IQ-TREE", maximum, seconds)


@benchmark
def site_models() -> Iterator[Row]:
    alignment, tree = selection.gene("hiv_env")
    names = ("M1a", "M2a", "M8")
    maxima, seconds = zip(*(selection.codeml(alignment, tree, name) for name in names), strict=True)
    script = f"""for name in {names}:
    model = lb.codon_phylogeny(lb.example_data("hiv_env.fasta"), lb.example_data("hiv_env.nwk"), name)
    fit = lb.fit_ml(model)
    lb.site_omegas(model, fit)"""
    yield _row("M1a, M2a and M8 of HIV env", script, "codeml", maxima[-1], sum(seconds))


@benchmark
def poisson_hmm() -> Iterator[Row]:
    """hmmlearn makes one run from halfway to the truth, and we search for our own starts."""
    series, _, model = hmm.fit_problem("poisson")
    with TemporaryDirectory() as folder:
        file, model_file = f"{folder}/series.npy", f"{folder}/model.pickle"
        np.save(file, series)
        Path(model_file).write_bytes(
            pickle.dumps(model)
        )  # so that the peer's process imports nothing of ours
        theirs = f"""import pickle
import numpy as np
model = pickle.load(open({model_file!r}, "rb"))
print(model.fit(np.load({file!r})[:, None]).monitor_.history[-1])"""
        ours = f"""import numpy as np
fit = lb.fit_ml(lb.hidden_markov(np.load({file!r}), 3, emission="poisson"), random_seed=1)"""
        yield _row(
            "Poisson HMM of 10⁶ steps", ours, "hmmlearn", *_last_number([sys.executable, "-c", theirs])
        )


@benchmark
def panel_data() -> Iterator[Row]:
    options, their_options, methods = markov.FITS["cav, two covariates"]
    script = markov.MSM.format(back=1, methods=methods, options=their_options)
    deviance, seconds = _last_number([rscript("msm"), "-"], input=script)
    ours = f"""cav = lb.example_data("cav.csv")
fit = lb.fit_ml(lb.ctmc(cav, subject="PTNUM", time="years", allowed={markov.MOVES}, **{options}))
fit.std_errors.load()"""
    yield _row("cav with two covariates", ours, "msm", -deviance / 2, seconds)


@benchmark
def crossed_effects() -> Iterator[Row]:
    file = str(SHARED / "data/mixed/verbagg.csv")
    formula, family, _ = mixed.PEER_MODELS["ml.verbagg"]
    script = f"""fit <- glmmTMB::glmmTMB({formula}, read.csv("{file}"), {family})
cat(format(as.numeric(logLik(fit)), digits = 12))"""
    ours = f"""import pandas as pd
from benchmarks.mixed_models import mixed_model
fit = lb.fit_ml(mixed_model("ml.verbagg", pd.read_csv({file!r})))
fit.std_errors"""
    yield _row("VerbAgg", ours, "glmmTMB", *_last_number([rscript("glmmTMB"), "-"], input=script))


@benchmark
def scan() -> Iterator[Row]:
    plink = program("plink2")
    with TemporaryDirectory() as folder:
        prefix = Path(folder, "genome")
        counts.write_fileset(prefix, counts.VARIANTS)
        theirs = counts.plink_seconds(plink, prefix)
        command = ["hardy-weinberg-scan", prefix, "--out", f"{prefix}.tsv", "--overwrite", "--digits", 6]
        command += ["--columns", *counts.PLINK_COLUMNS]
        likebayes(*command)
        ours, megabytes = likebayes(*command)
    yield Row("Scan of a bed file, written as text", ours, "plink2 --hardy", theirs, megabytes=megabytes)
