"""Inference on a fixed tree: the posterior against MrBayes, and maximum likelihood against IQ-TREE."""

import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, program, run, timed
from benchmarks.pruning import shared_data

MRBAYES_MODELS = {
    "JC69": "lset nst=1 rates=equal; prset statefreqpr=fixed(equal);",
    "GTR+G4": "lset nst=6 rates=gamma ngammacat=4; prset shapepr=exponential(1.0);",
}


def least_ess(draws: np.ndarray) -> float:
    """The least bulk effective sample size in an array of chain by draw by parameter."""
    return float(np.min(az.ess(draws, chain_axis=0, draw_axis=1, method="bulk")))


def mrbayes_script(name: str, substitution: str, command: str) -> str:
    """A NEXUS file that runs ``command`` with one cold chain on the fixed tree, from its ML lengths."""
    alignment, tree = shared_data(name)
    rows = "".join(f"{taxon} {sequence}\n" for taxon, sequence in alignment.sequences().items())
    start = tree.with_lengths(np.maximum(tree.lengths, 0.3 / alignment.n_sites))
    return f"""#NEXUS
begin data; dimensions ntax={len(tree.taxa)} nchar={alignment.n_sites}; format datatype=dna gap=- missing=?;
matrix\n{rows};\nend;
begin trees; tree given = [&U] {start.newick()} end;
begin mrbayes;
set autoclose=yes nowarnings=yes quitonerror=yes seed=1 swapseed=1 usebeagle=yes beagleresource=0
    beagleprecision=double beaglescaling=dynamic beaglesse=yes beaglethreads=no;
{MRBAYES_MODELS[substitution]}
prset brlenspr=unconstrained:exponential(10.0) topologypr=fixed(given);
mcmcp nruns=1 nchains=1; startvals V=given;
{command.rstrip(";")};
end;"""


def mrbayes(name: str, substitution: str, generations: int) -> tuple[float, float]:
    """The least ESS, and the CPU seconds."""
    every = generations // min(2000, 200_000 // len(shared_data(name)[1].taxa))
    script = mrbayes_script(
        name, substitution, f"mcmc ngen={generations} samplefreq={every} printfreq={generations}"
    )
    return run_mrbayes(script)


def run_mrbayes(script: str) -> tuple[float, float]:
    """The least ESS of the parameters and branch lengths that a script samples, and the CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.nex").write_text(script)
        _, seconds = timed(lambda: run([program("mb"), "run.nex"], cwd=folder))
        table = pd.read_csv(Path(folder, "run.nex.p"), sep="\t", skiprows=1).iloc[:, 3:].dropna(axis=1)
        trees = lb.read_trees(Path(folder, "run.nex.t"))
    lengths = pd.DataFrame([dict(zip(t.node_names(), t.lengths, strict=False)) for t in trees])
    draws = np.column_stack([table.loc[:, table.nunique() > 1], lengths])
    return least_ess(draws[None, len(draws) // 10 :]), seconds


def posterior(name: str, substitution: str, generations: int, draws: int, chains: int, target: float) -> Row:
    theirs, their_seconds = mrbayes(name, substitution, generations)
    model = lb.phylogeny(*shared_data(name), substitution, branch_length=pm.Exponential.dist(10))
    _, setup = timed(lambda: lb.fit_map(model))
    options = {"chains": chains, "cores": 1, "random_seed": 1, "progressbar": False, "log_likelihood": False}
    result, seconds = timed(lambda: lb.sample(model, draws, **options))
    ours = least_ess(
        np.concatenate([v.values.reshape(chains, draws, -1) for v in result["posterior"].values()], 2)
    )
    note = f"ESS {ours:.0f} in {seconds:.1f} s after {setup:.1f} s of set-up; {theirs:.0f} in {their_seconds:.1f} s"
    work = f"{name} {substitution}, an effective draw of the worst parameter"
    return Row(work, 1e3 * seconds / ours, "MrBayes", 1e3 * their_seconds / theirs, target, "ms", note)


@benchmark
def posterior_ds1() -> Iterator[Row]:
    yield posterior("DS1", "JC69", 300_000, 2500, 4, 50)


@benchmark
def posterior_primates() -> Iterator[Row]:
    yield posterior("primates", "GTR+G4", 400_000, 2500, 4, 20)


@benchmark
def posterior_h3n2() -> Iterator[Row]:
    yield posterior("h3n2_na", "GTR+G4", 60_000, 1000, 1, 20)


def write_inputs(alignment: lb.Alignment, tree: lb.Tree, folder: str) -> tuple[str, str]:
    """The paths of the alignment and of the bare topology."""
    fasta, newick = f"{folder}/a.fasta", f"{folder}/t.nwk"
    lb.write_alignment(alignment, fasta)
    lb.write_tree(tree.with_lengths(np.nan), newick)
    return fasta, newick


def iqtree_fit(fasta: str, newick: str, substitution: str) -> tuple[float, float]:
    """The maximum log-likelihood on a fixed topology, and the CPU seconds."""
    spelling = substitution.replace("GTR", "GTR+FO").replace("JC69", "JC")
    command = [program("iqtree2"), "-s", fasta, "-te", newick, "-m", spelling, "-nt", 1, "-keep-ident"]
    printed, seconds = timed(lambda: run(command))
    return float(re.findall(r"BEST SCORE FOUND : (\S+)", printed)[-1]), seconds


@benchmark
def maximum_likelihood() -> Iterator[Row]:
    """Both start from the bare topology. ``first`` includes building and loading the model's graph."""
    cases = [
        ("primates", "GTR+G4"),
        ("DS1", "JC69"),
        ("DS1", "GTR+G4"),
        ("DS4", "GTR+G4"),
        ("h3n2_na", "GTR+G4"),
    ]
    for name, substitution in [*cases, ("chloroplast", "LG+G4")]:
        alignment, tree = shared_data(name)
        with tempfile.TemporaryDirectory() as folder:
            their_maximum, theirs = iqtree_fit(*write_inputs(alignment, tree, folder), substitution)
        model = lb.phylogeny(alignment, tree, substitution)
        _, first = timed(lambda m=model: lb.fit_ml(m))
        fit, ours = timed(lambda m=model: lb.fit_ml(m))
        gain = fit.log_likelihood - their_maximum
        note = f"log-likelihood {gain:+.3f} on theirs; the first fit takes {first:.2f} s"
        yield Row(f"{name} {substitution}, maximum likelihood", ours, "IQ-TREE", theirs, 2, note=note)


@benchmark
def two_cores() -> Iterator[Row]:
    model, walls = lb.phylogeny(*shared_data("DS4"), "GTR+G4"), []
    lb.fit_map(model)
    for cores in (2, 1):
        start = time.perf_counter()
        lb.sample(model, chains=2, cores=cores, random_seed=1, progressbar=False)
        walls.append(time.perf_counter() - start)
    yield Row("DS4 GTR+G4, two chains on two cores (wall time)", walls[0], "one core", walls[1], 1 / 0.6)
