"""The command line and the report, which have no peer."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, run, timed


def _likebayes(*tokens: str) -> float:
    return timed(lambda: run([sys.executable, "-m", "likebayes_pm", *tokens]))[1]


def _writing(work: str, result: lb.Comparison | lb.Analysis) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = timed(lambda: lb.write_report(result, Path(folder, "report.html")))
        return Row(work, seconds, note=f"{path.stat().st_size / 1e6:.1f} MB")


@benchmark
def commands() -> Iterator[Row]:
    """Whole processes. Run it twice, so that the second finds the compiled code cached."""
    yield Row("`likebayes --help`", _likebayes("--help"))
    yield Row("`likebayes list`", _likebayes("list"))
    with tempfile.TemporaryDirectory() as folder:
        seconds = _likebayes("run", "phylogeny", "--seed", "1", "--cores", "1", "--out", folder)
    yield Row("`likebayes run phylogeny`", seconds)


@benchmark
def primates() -> Iterator[Row]:
    comparison = lb.compare(lb.catalogue("phylogeny"), random_seed=1, cores=1, progressbar=False)
    yield _writing("Report of four models of the primates", comparison)


@benchmark
def many_parameters() -> Iterator[Row]:
    with pm.Model(coords={"branch": range(1000)}) as model:
        lengths = pm.Gamma("branch_length", 2, 0.1, dims="branch")
        pm.Poisson("changes", lengths, observed=np.random.default_rng(0).poisson(20, 1000), dims="branch")
    analysis = lb.analyse(model, random_seed=1, progressbar=False)
    yield _writing("Report of 1,000 parameters with 4,000 draws", analysis)
