"""Time trees against BEAST, MCMCTree and TreeTime.

Samplers are compared by the CPU seconds for one effective draw of the worst node age, warm-up included. We are
timed once compiled. BEAST runs 600,000 steps on the fixed topology, which is short: its start-up is measured
apart and taken off. The whole takes about five minutes, mostly the peers'.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats import ess

import likebayes_pm as lb
from benchmarks.harness import SHARED, MissingPeerError, Row, benchmark, program, run, timed

DATA = SHARED / "data" / "phylo"
BEAST_STEPS = 600_000


def reference(case: str) -> dict[str, Any]:
    return next(c for c in json.loads((SHARED / "reference" / "dating.json").read_text()) if c["id"] == case)


def influenza_data() -> tuple[lb.Alignment, lb.Tree, pd.Series]:
    tree = lb.as_tree(reference("posterior.h3n2_60.strict")["given"]["topology"])
    dates = pd.read_csv(DATA / "h3n2_na.dates.csv", index_col=0)["date"]
    return lb.read_alignment(DATA / "h3n2_na.fasta.gz").select(tree.taxa), tree, dates[list(tree.taxa)]


def influenza(clock: Any) -> pm.Model:
    alignment, tree, dates = influenza_data()
    priors = {"population_size": (2, 2), "clock_rate": (-6, 2), "kappa": (1, 1.25)}
    given: dict[str, Any] = {name: pm.LogNormal.dist(*values) for name, values in priors.items()}
    return lb.dated_phylogeny(alignment, tree, "HKY85+G4", dates=dates, clock=clock, **given)


def apes() -> pm.Model:
    """MCMCTree's own example, with its gamma-Dirichlet priors on the partitions' mean rates and variances."""
    given = reference("posterior.ape_mito.soft_bounds")["given"]
    with pm.Model():
        mu = pm.Deterministic("mu", 3 * pm.Gamma("mean_mu", 2, 20) * pm.Dirichlet("mu_share", np.ones(3)))
        shares = pm.Dirichlet("sigma2_share", np.ones(3))
        sigma2 = pm.Deterministic("sigma2", 3 * pm.Gamma("mean_sigma2", 1, 10) * shares)
        return lb.dated_phylogeny(
            DATA / "ape_mito.fasta.gz",
            given["topology"],
            "JC69",
            calibrations=given["soft_bounds"],
            partitions="codon",
            clock="lognormal",
            clock_rate=mu * pm.math.exp(-sigma2 / 2),
            clock_sigma=pm.math.sqrt(sigma2),
            birth_rate=1,
            death_rate=1,
            sampling_fraction=0.1,
        )


def _least_ess(ages: Any) -> float:
    """``ages`` is chain by draw by node."""
    return float(
        ess(xr.DataArray(ages, dims=("chain", "draw", "node"), name="age").to_dataset())["age"].min()
    )


def _posterior(build: Callable[[], pm.Model], **options: Any) -> tuple[xr.DataTree, float]:
    options |= {"cores": 1, "random_seed": 1, "progressbar": False, "log_likelihood": False}
    with warnings.catch_warnings(action="ignore"):
        lb.sample(build(), **options | {"draws": 5, "tune": 5, "chains": 1})
    return timed(lambda: lb.sample(build(), **options))


def _row(
    work: str, build: Callable[[], pm.Model], peer: str, ages: Any, seconds: float, target: float
) -> Row:
    posterior, own = _posterior(build)
    ours, theirs = _least_ess(posterior["posterior"]["node_age"].values), _least_ess(ages[None])
    note = f"least ESS {ours:.0f} in {own:.1f} s, against {theirs:.0f} in {seconds:.1f} s"
    return Row(work, own / ours, peer, seconds / theirs, target, "s a draw", note)


def _beast_xml(clock: str, start: lb.Tree, steps: int) -> str:
    """The model of `influenza`, with BEAUti's usual moves but those on the topology."""
    alignment, _, dates = influenza_data()
    taxa = "".join(
        f'<taxon id="{t}"><date value="{d}" direction="forwards"/></taxon>' for t, d in dates.items()
    )
    rows = "".join(f'<sequence><taxon idref="{t}"/>{s}</sequence>' for t, s in alignment.sequences().items())

    def ref(name: str) -> str:
        return f'<parameter idref="{name}"/>'

    def scale(name: str, weight: int) -> str:
        return f'<scaleOperator scaleFactor="0.75" weight="{weight}">{ref(name)}</scaleOperator>'

    def lognormal(name: str, mu: float, sigma: float) -> str:
        return f'<logNormalPrior mean="{mu}" stdev="{sigma}" meanInRealSpace="false">{ref(name)}</logNormalPrior>'

    rate, tree = '<parameter id="rate" value="0.003" lower="0"/>', '<treeModel idref="tree"/>'
    rates, moves, priors = (
        f'<strictClockBranchRates id="rates"><rate>{rate}</rate></strictClockBranchRates>',
        "",
        "",
    )
    if clock == "lognormal":
        rates = f"""<discretizedBranchRates id="rates">{tree}<distribution>
            <logNormalDistributionModel meanInRealSpace="true"><mean>{rate}</mean>
            <stdev><parameter id="sigma" value="0.2" lower="0"/></stdev></logNormalDistributionModel></distribution>
            <rateCategories><parameter id="categories"/></rateCategories></discretizedBranchRates>"""
        moves = f"""{scale("sigma", 3)}
            <swapOperator size="1" weight="10" autoOptimize="false">{ref("categories")}</swapOperator>
            <uniformIntegerOperator weight="10">{ref("categories")}</uniformIntegerOperator>"""
        priors = f'<exponentialPrior mean="0.3333" offset="0">{ref("sigma")}</exponentialPrior>'
    return f"""<beast><taxa id="taxa">{taxa}</taxa>
    <alignment id="alignment" dataType="nucleotide">{rows}</alignment>
    <patterns id="patterns"><alignment idref="alignment"/></patterns>
    <constantSize id="constant" units="years">
        <populationSize><parameter id="size" value="3" lower="0"/></populationSize></constantSize>
    <newick id="start" usingDates="true">{start.newick()}</newick>
    <treeModel id="tree"><newick idref="start"/><rootHeight><parameter id="root"/></rootHeight>
        <nodeHeights internalNodes="true"><parameter id="inner"/></nodeHeights>
        <nodeHeights internalNodes="true" rootNode="true"><parameter id="ages"/></nodeHeights></treeModel>
    {rates}
    <HKYModel id="hky"><frequencies><frequencyModel dataType="nucleotide"><frequencies>
        <parameter id="pi" value="0.25 0.25 0.25 0.25"/></frequencies></frequencyModel></frequencies>
        <kappa><parameter id="kappa" value="8" lower="0"/></kappa></HKYModel>
    <siteModel id="sites"><substitutionModel><HKYModel idref="hky"/></substitutionModel>
        <gammaShape gammaCategories="4"><parameter id="alpha" value="0.3" lower="0"/></gammaShape></siteModel>
    <operators id="moves">{scale("kappa", 1)}{scale("alpha", 1)}{scale("rate", 3)}
        {scale("root", 3)}{scale("size", 3)}
        <deltaExchange delta="0.01" weight="1">{ref("pi")}</deltaExchange>
        <upDownOperator scaleFactor="0.75" weight="3"><up>{ref("ages")}</up>
            <down>{ref("rate")}</down></upDownOperator>
        <uniformOperator weight="30">{ref("inner")}</uniformOperator>{moves}</operators>
    <mcmc chainLength="{steps}" autoOptimize="true"><posterior><prior>
        {lognormal("size", 2, 2)}{lognormal("rate", -6, 2)}{lognormal("kappa", 1, 1.25)}{priors}
        <exponentialPrior mean="1" offset="0">{ref("alpha")}</exponentialPrior>
        <coalescentLikelihood><model><constantSize idref="constant"/></model>
            <populationTree>{tree}</populationTree></coalescentLikelihood></prior>
        <likelihood><treeLikelihood useAmbiguities="false"><patterns idref="patterns"/>{tree}
            <siteModel idref="sites"/><branchRateModel idref="rates"/></treeLikelihood></likelihood></posterior>
        <operators idref="moves"/><log logEvery="100" fileName="ages.log">{ref("ages")}</log></mcmc></beast>"""


@benchmark
def beast() -> Iterator[Row]:
    command = [
        program("beast-mcmc", "beast"),
        "-seed",
        1,
        "-overwrite",
        "-threads",
        0,
        "-beagle_SSE",
        "run.xml",
    ]
    model = influenza("strict")
    start = lb.fitted_tree(model, _posterior(lambda: model, draws=100, chains=1)[0])
    for clock in ("strict", "lognormal"):
        with TemporaryDirectory() as folder:
            seconds = []
            for steps in (100, BEAST_STEPS):
                Path(folder, "run.xml").write_text(_beast_xml(clock, start, steps))
                seconds.append(timed(lambda folder=folder: run(command, cwd=folder))[1])
            log = pd.read_csv(Path(folder, "ages.log"), sep="\t", comment="#", index_col=0).dropna(axis=1)
        ages, work = log.to_numpy()[len(log) // 10 :], f"60 H3N2 sequences, {clock} clock"
        yield _row(work, lambda clock=clock: influenza(clock), "BEAST", ages, seconds[1] - seconds[0], 50)


@benchmark
def mcmctree() -> Iterator[Row]:
    sequences = lb.read_alignment(DATA / "ape_mito.fasta.gz").sequences()
    options = (
        "seed=1 seqfile=data treefile=tree outfile=out ndata=3 seqtype=0 usedata=1 clock=2 model=0 alpha=0"
    )
    lines = [
        *options.split(),
        "cleandata=0",
        "BDparas=1 1 0.1",
        "rgene_gamma=2 20 1 0",
        "sigma2_gamma=1 10 1",
    ]
    lines += ["RootAge='<1.0'", "print=1", "burnin=2000", "sampfreq=5", "nsample=8000"]
    tree = "((((human,(chimpanzee,bonobo))'>.06<.08',gorilla),(orangutan,sumatran))'>.12<.16',gibbon);"
    with TemporaryDirectory() as folder:
        parts = [
            "".join(f"{name}  {text[first::3]}\n" for name, text in sequences.items()) for first in range(3)
        ]
        Path(folder, "data").write_text(
            "".join(f"7 {len(sequences['human']) // 3}\n{part}\n" for part in parts)
        )
        Path(folder, "tree").write_text(f"7 1\n{tree}\n")
        Path(folder, "mcmctree.ctl").write_text("\n".join(line.replace("=", " = ") for line in lines) + "\n")

        def chain() -> None:
            with suppress(CalledProcessError):  # Debian's build can abort in its summary, after the chain
                run([program("mcmctree")], cwd=folder)

        seconds = timed(chain)[1]
        ages = pd.read_csv(Path(folder, "mcmc.txt"), sep="\t").filter(like="t_n").dropna().to_numpy()
    yield _row("7 apes, soft bounds, 3 relaxed clocks", apes, "MCMCTree", ages, seconds, 20)


@benchmark
def treetime() -> Iterator[Row]:
    if find_spec("treetime") is None:
        raise MissingPeerError("the package phylo-treetime is not installed")
    alignment, tree = DATA / "h3n2_na.fasta.gz", DATA / "h3n2_na.ml.nwk"
    dates = pd.read_csv(DATA / "h3n2_na.dates.csv", index_col=0)["date"]
    with TemporaryDirectory() as folder:
        lb.write_alignment(lb.read_alignment(alignment), Path(folder, "aligned.fasta"))
        dates.rename_axis("name").to_csv(Path(folder, "dates.csv"))
        command = [
            sys.executable,
            "-m",
            "treetime",
            "--aln",
            "aligned.fasta",
            "--dates",
            "dates.csv",
            "--tree",
            tree,
        ]
        seconds = timed(lambda: run(command, cwd=folder))[1]

    def build() -> pm.Model:
        rooted = lb.root_to_tip(tree, dates, permutations=0).tree
        return lb.dated_phylogeny(alignment, rooted, "HKY85+G4", dates=dates)

    lb.fit_map(build())
    fit, own = timed(lambda: lb.fit_map(build()))
    note = f"rate {float(fit.estimates['clock_rate']):.4g}, root date {float(fit.estimates['root_date']):.1f}"
    yield Row("476 H3N2 sequences, rooting and MAP fit", own, "TreeTime", seconds, 5, note=note)
    posterior, own = _posterior(build, draws=500, chains=2)
    note = f"least ESS {_least_ess(posterior['posterior']['node_age'].values):.0f}, "
    note += f"{int(posterior['sample_stats']['diverging'].sum())} divergences"
    yield Row("476 H3N2 sequences, the posterior", own, "TreeTime's point estimate", seconds, 0.1, note=note)
