"""Codon models: maximum likelihood against codeml and HyPhy, and the posterior against MrBayes."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, program, run, timed
from benchmarks.phylogeny import least_ess, run_mrbayes
from likebayes_pm.core.graphs import current_values
from likebayes_pm.phylo.codon.frequencies import codon_frequencies
from likebayes_pm.phylo.codon.genetic_codes import genetic_code

CODEML_MODELS = {
    "M1a": "model=0 NSsites=1 fix_omega=0 omega=0.4",
    "M2a": "model=0 NSsites=2 fix_omega=0 omega=0.4",
    "M8": "model=0 NSsites=8 fix_omega=0 omega=0.4",
    "branch_site_A": "model=2 NSsites=2 fix_omega=0 omega=1.5",
    "branch_site_A_null": "model=2 NSsites=2 fix_omega=1 omega=1",
}
# method=1, which optimises one branch at a time, is codeml's fastest on all these data.
CODEML_SETTINGS = "seqfile=in.phy treefile=in.nwk outfile=out seqtype=1 CodonFreq=2 kappa=2 ncatG=10 method=1"
CODEML_SETTINGS += " cleandata=0 Small_Diff=5e-7 noisy=0 verbose=0 getSE=0 RateAncestor=0"


def gene(name: str) -> tuple[lb.Alignment, str]:
    """An alignment, and its topology as Newick text."""
    if name != "lysin":
        return lb.read_alignment(lb.example_data(f"{name}.fasta")), lb.example_data(f"{name}.nwk").read_text()
    [case] = [
        c for c in json.loads((SHARED / "reference" / "codon.json").read_text()) if c["id"] == "ml.lysin.M0"
    ]
    return lb.read_alignment(SHARED / case["data"]["alignment"]), case["given"]["topology"]


def codeml(alignment: lb.Alignment, tree: str, model: str) -> tuple[float, float]:
    """The maximum log-likelihood, and the CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        lb.write_alignment(alignment, Path(folder, "in.phy"))
        Path(folder, "in.nwk").write_text(f"{len(alignment.taxa)} 1\n{tree}")
        settings = f"{CODEML_SETTINGS} {CODEML_MODELS[model]}".split()
        Path(folder, "codeml.ctl").write_text("".join(f"{line.replace('=', ' = ')}\n" for line in settings))
        _, seconds = timed(lambda: run([program("codeml")], cwd=folder, input=""))
        return float(re.search(r"lnL\(.*\):\s*(\S+)", Path(folder, "out").read_text())[1]), seconds


def ours(alignment: lb.Alignment, tree: str, name: str) -> tuple[float, float]:
    """The same for building and fitting a model and listing its sites, once that has been compiled."""

    def work() -> float:
        model = lb.codon_phylogeny(alignment, tree, name)
        fit = lb.fit_ml(model)
        lb.site_omegas(model, fit)
        return fit.log_likelihood

    work()
    return timed(work)


def against_codeml(name: str, models: tuple[str, ...], target: float) -> Row:
    mine, theirs = (np.array([fit(*gene(name), model) for model in models]) for fit in (ours, codeml))
    note = f"our log-likelihood less theirs is at least {np.min(mine[:, 0] - theirs[:, 0]):.4f}"
    return Row(
        f"{', '.join(models)}: {name}", mine[:, 1].sum(), "codeml", theirs[:, 1].sum(), target, note=note
    )


@benchmark
def site_models_hiv() -> Iterator[Row]:
    yield against_codeml("hiv_env", ("M1a", "M2a", "M8"), 10)


@benchmark
def site_models_lysin() -> Iterator[Row]:
    """codeml takes three and a half minutes."""
    yield against_codeml("lysin", ("M1a", "M2a", "M8"), 10)


@benchmark
def branch_site() -> Iterator[Row]:
    yield against_codeml("lysozyme", ("branch_site_A", "branch_site_A_null"), 5)


def f3x4(alignment: lb.Alignment, tree: str) -> str:
    """Our codon frequencies, for a peer to use."""
    stored = lb.codon_phylogeny(alignment, tree)["frequencies"]
    return ",".join(map(str, current_values([codon_frequencies(stored, list(genetic_code(1)))])[0]))


@benchmark
def one_ratio() -> Iterator[Row]:
    (alignment, tree), table, rates = gene("lysin"), genetic_code(1), []
    for i, old in enumerate(table):
        for j, new in enumerate(table):
            if len(changes := [{a, b} for a, b in zip(old, new, strict=True) if a != b]) == 1:
                kappa = "*kappa" if changes[0] in ({"A", "G"}, {"C", "T"}) else ""
                rates.append(f"Q[{i}][{j}] := t{kappa}{'' if table[old] == table[new] else '*omega'};")
    script = f"""DataSet genes = ReadDataFile("in.fasta");
DataSetFilter codons = CreateFilter(genes, 3, "", "", "TAA,TAG,TGA");
global kappa = 2; global omega = 0.4; Q = {{61, 61}}; {" ".join(rates)}
pi = Transpose({{{{{f3x4(alignment, tree)}}}}}); Model GY = (Q, pi, 1); Tree T = {tree}
LikelihoodFunction L = (codons, T); Optimize(found, L);
fprintf(stdout, "\\nlnL ", Format(found[1][0], 0, 6), "\\n");"""
    with tempfile.TemporaryDirectory() as folder:
        lb.write_alignment(alignment, Path(folder, "in.fasta"))
        Path(folder, "m0.bf").write_text(script)
        printed, theirs = timed(lambda: run([program("hyphy"), "m0.bf"], cwd=folder))
    log_likelihood, seconds = ours(alignment, tree, "M0")
    note = (
        f"our log-likelihood less theirs is {log_likelihood - float(re.search(r'lnL (\S+)', printed)[1]):.4f}"
    )
    yield Row("M0: lysin", seconds, "HyPhy", theirs, 2, note=note)


def mrbayes(alignment: lb.Alignment, start: lb.Tree, generations: int) -> tuple[float, float]:
    """The least ESS of Ny98 with our frequencies, and the CPU seconds. One cold chain starts at the ML lengths."""
    rows = "".join(f"{taxon} {sequence}\n" for taxon, sequence in alignment.sequences().items())
    script = f"""#NEXUS
begin data; dimensions ntax={len(start.taxa)} nchar={alignment.n_sites}; format datatype=dna gap=- missing=?;
matrix\n{rows};\nend;
begin trees; tree given = [&U] {start.newick()} end;
begin mrbayes;
set autoclose=yes nowarnings=yes quitonerror=yes seed=1 swapseed=1 usebeagle=yes
    beagleresource=0 beagleprecision=double beaglescaling=dynamic beaglesse=yes beaglethreads=no;
lset nucmodel=codon nst=2 omegavar=ny98;
prset brlenspr=unconstrained:exponential(10.0) topologypr=fixed(given)
    statefreqpr=fixed({f3x4(alignment, start.newick())});
mcmcp nruns=1 nchains=1; startvals V=given;
mcmc ngen={generations} samplefreq={max(1, generations // 2000)} printfreq={generations};
end;"""
    return run_mrbayes(script)


@benchmark
def posterior() -> Iterator[Row]:
    """Seconds for each effective draw of the worst parameter, warm-up included, under MrBayes's priors."""
    alignment, tree = gene("hiv_env")
    priors = {
        "branch_length": pm.Exponential.dist(10),
        "omega2": pm.Truncated.dist(pm.Exponential.dist(1), 1),
    }
    model = lb.codon_phylogeny(alignment, tree, "M2a", **priors)
    fitted = lb.fitted_tree(model, lb.fit_ml(model))
    options = {"chains": 1, "cores": 1, "random_seed": 1, "progressbar": False, "log_likelihood": False}
    lb.sample(model, 5, tune=5, **options)
    drawn, seconds = timed(lambda: lb.sample(model, 1000, **options).posterior)
    names = ("kappa", "p0", "p1", "p2", "omega0", "omega2", "tree_length", "branch_length")
    ess = least_ess(np.dstack([drawn[name].values for name in names]))
    start = fitted.with_lengths(np.maximum(fitted.lengths, 0.01) / 3)  # its lengths are per base
    their_ess, theirs = mrbayes(alignment, start, 30_000)
    note = f"ESS {ess:.0f} in {seconds:.0f} s, against {their_ess:.0f} in {theirs:.0f} s"
    yield Row("Posterior of M2a: hiv_env", seconds / ess, "MrBayes", theirs / their_ess, 10, "s a draw", note)
