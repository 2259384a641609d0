"""The partitioned posterior against MrBayes, and a model of the user's own against a built-in one."""

import os
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, program, run, timed
from benchmarks.trees import DATA, ds4_splits, seconds_to_splits

SEEDS = [int(seed) for seed in os.environ.get("LIKEBAYES_SEEDS", "1,2,3").split(",")]
GENERATIONS = int(os.environ.get("LIKEBAYES_GENERATIONS", "400000"))
POSITIONS = {
    "first": r"2-457\3 660-896\3",
    "second": r"3-457\3 661-896\3",
    "third": r"4-457\3 662-896\3",
    "noncoding": "1 458-659 897-898",
}
QUIET = {"cores": 1, "progressbar": False, "log_likelihood": False, "compute_convergence_checks": False}


def _least_ess(columns: np.ndarray) -> float:
    """Of chain by draw by quantity."""
    return float(az.ess(az.from_dict({"posterior": {"x": columns}}))["x"].min())


def _mrbayes(alignment: lb.Alignment, seed: int) -> tuple[float, float]:
    """Its least ESS and its seconds. It runs without heated chains, which is its fastest way here."""
    script = "".join(f"charset {name} = {sites};\n" for name, sites in POSITIONS.items())
    script = f"""#NEXUS
begin mrbayes;
set autoclose=yes nowarn=yes seed={seed} swapseed={seed} usebeagle=yes beagledevice=cpu beagleprecision=double
    beaglescaling=dynamic beaglesse=yes beaglethreads=no;
execute data.nex;
{script}partition positions = 4: {", ".join(POSITIONS)}; set partition=positions;
lset applyto=(all) nst=2 rates=gamma; unlink statefreq=(all) tratio=(all) shape=(all);
prset applyto=(all) ratepr=variable brlenspr=unconstrained:exponential(10.0);
mcmc ngen={GENERATIONS} nchains=1 samplefreq=100 printfreq={GENERATIONS} diagnfreq={GENERATIONS};
end;
"""
    rows = "\n".join(f"{name} {text}" for name, text in alignment.sequences().items())
    with TemporaryDirectory() as folder:
        (Path(folder) / "job.nex").write_text(script)
        (Path(folder) / "data.nex").write_text(
            f"#NEXUS\nbegin data; dimensions ntax={len(alignment.taxa)} nchar={alignment.n_sites};\n"
            f"format datatype=dna gap=- missing=?; matrix\n{rows}\n; end;\n"
        )
        seconds = timed(lambda: run([program("mb"), "job.nex"], cwd=folder))[1]
        logs = [pd.read_table(file, skiprows=1) for file in Path(folder).glob("*.p")]
    columns = np.array([log.drop(columns=["Gen", "LnPr"]).dropna(axis=1) for log in logs])
    return _least_ess(columns[:, columns.shape[1] // 10 :]), seconds


@benchmark
def posterior_of_positions() -> Iterator[Row]:
    """The CPU time, tuning included, for 1,000 effective draws of the quantity that mixes worst."""
    alignment = lb.read_alignment(lb.example_data("primates.nex"))
    model = lb.phylogeny(
        alignment, None, "HKY85+G4", partitions=POSITIONS, branch_length=pm.Exponential.dist(10)
    )
    lb.sample(model, 2, tune=2, **QUIET)
    ours, theirs = [], []
    for seed in SEEDS:
        found, seconds = timed(lambda seed=seed: lb.sample(model, random_seed=seed, **QUIET))
        names = ["tree_length", "partition_rate", "kappa", "gamma_shape", "frequencies"]
        arrays = [*(found["posterior"][name] for name in names), found["sample_stats"]["data_log_likelihood"]]
        columns = np.concatenate([array.values.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
        ours.append(1000 * seconds / _least_ess(columns))
        ess, seconds = _mrbayes(alignment, seed)
        theirs.append(1000 * seconds / ess)
    note = f"by seed {np.round(ours, 1)} and {np.round(theirs, 1)}"
    work = "1,000 effective draws, primates by codon position"
    yield Row(work, statistics.median(ours), "MrBayes", statistics.median(theirs), 10.0, note=note)


@benchmark
def own_model_on_ds4() -> Iterator[Row]:
    """The CPU time until the splits stay within 0.02 of long runs, as in `benchmarks.trees`.

    The user's model has two likelihoods, and a hierarchical Weibull prior that is close to Exponential(10), so
    that the same long runs are its truth.
    """
    alignment, truth = lb.read_alignment(DATA / "DS4.fasta"), ds4_splits()
    built_in = lb.phylogeny(alignment, None, "JC69", branch_length=pm.Exponential.dist(10))
    with pm.Model() as own:
        prior = pm.Weibull.dist(1.0, pm.LogNormal("scale", np.log(0.1), 0.02))
        tree = lb.unknown_tree(alignment, branch_length=prior)
        for name, sites in (("left", slice(500)), ("right", slice(500, None))):
            lb.phylogeny(alignment.select(sites=sites), tree, "JC69", name=name)
    seconds = []
    with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
        for model in (own, built_in):
            lb.sample(model, 2, tune=2, **QUIET)
            seconds.append([seconds_to_splits(model, truth, seed)[1] for seed in SEEDS])
    note = f"by seed {np.round(seconds[0], 1)} and {np.round(seconds[1], 1)}"
    ours, theirs = np.median(seconds, axis=1)
    yield Row(
        "splits of DS4 under a model of one's own", ours, "the built-in model", theirs, 1 / 3, note=note
    )
