"""The evidence of a fixed tree, against MrBayes's stepping stone."""

import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, program, run, timed
from benchmarks.phylogeny import mrbayes_script, shared_data

STEPS, SHAPE = 30, 0.4  # the powers are quantiles of Beta(0.4, 1), MrBayes's default


def stepping_stone(name: str, generations: int) -> tuple[float, float, float]:
    """MrBayes's log evidence, its standard error from the autocorrelation within each step, and the CPU time.

    The error leaves out the bias of a short run, which favours MrBayes.
    """
    command = f"ss ngen={generations} nsteps={STEPS} alpha={SHAPE} samplefreq=50 printfreq={generations}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.nex").write_text(mrbayes_script(name, "JC69", command))
        _, seconds = timed(lambda: run([program("mb"), "run.nex"], cwd=folder))
        samples = pd.read_csv(Path(folder, "run.nex.p"), sep="\t", skiprows=1).iloc[1:, 1].to_numpy()
        lines = Path(folder, "run.nex.ss").read_text().splitlines()
    log = sum(float(line.split()[2]) for line in lines if line.strip()[:1].isdigit())
    powers = np.linspace(1, 0, STEPS + 1) ** (1 / SHAPE)
    size, variance = len(samples) // (STEPS + 1), 0.0
    for gap, step in zip(-np.diff(powers), samples[-size * STEPS :].reshape(STEPS, size), strict=True):
        ratios = np.exp(gap * (step - step.max()))[size // 4 :]
        variance += (
            ratios.var() / ratios.mean() ** 2 / az.ess(ratios[None], chain_axis=0, draw_axis=1, method="mean")
        )
    return log, float(np.sqrt(variance)), seconds


def fixed_tree(name: str, generations: int) -> Row:
    theirs, their_error, their_seconds = stepping_stone(name, generations)
    model = lb.phylogeny(*shared_data(name), "JC69", branch_length=pm.Exponential.dist(10))
    lb.evidence(model, tolerance=0.05, random_seed=0, cores=1)
    found, seconds = timed(lambda: lb.evidence(model, tolerance=0.05, random_seed=1, cores=1))
    return Row(
        f"{name} JC69 evidence: ours to ±0.05 or better, theirs scaled to ±0.2",
        seconds,
        "MrBayes stepping stone",
        their_seconds * (their_error / 0.2) ** 2,
        target=30,
        note=f"{found.log:.2f} ± {found.se:.3f}; {theirs:.2f} ± {their_error:.2f} in {their_seconds:.0f} s",
    )


@benchmark
def primates():
    yield fixed_tree("primates", 930_000)


@benchmark
def ds1():
    yield fixed_tree("DS1", 620_000)
