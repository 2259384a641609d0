"""The command line and the report, which have no peer."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, likebayes, timed


def _writing(work: str, result: lb.Comparison | lb.Analysis) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = timed(lambda: lb.write_report(result, Path(folder, "report.html")))
        return Row(work, seconds, note=f"{path.stat().st_size / 1e6:.1f} MB")


@benchmark
def commands() -> Iterator[Row]:
    """Whole processes. Run it twice, so that the second finds the compiled code cached."""
    for command in ("--help", "list"):
        seconds, megabytes = likebayes(command)
        yield Row(f"`likebayes {command}`", seconds, megabytes=megabytes)
    yield _main_job("`likebayes run phylogeny`", "--cores", 1)


@benchmark
def first_run() -> Iterator[Row]:
    """The main job on every core, with empty caches and then again."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"LIKEBAYES_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        with patch.dict(os.environ, caches):
            rows = [_main_job(f"`likebayes run phylogeny`, {which} run") for which in ("first", "second")]
    yield from rows


def _main_job(work: str, *options: object) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        seconds, megabytes = likebayes("run", "phylogeny", "--seed", 1, "--out", folder, *options)
        return Row(
            work, seconds, megabytes=megabytes, note=f"{time.perf_counter() - start:.1f} s by the clock"
        )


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
