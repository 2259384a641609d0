"""Markov processes: the cav fits beside R's msm, and the cost of long chains and large populations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, best_time, rscript, run, timed
from likebayes_pm.markov.wright_fisher import kernels as allele_kernels
from likebayes_pm.markov.wright_fisher.fixation import grid_for

MOVES = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]

# msm is timed inside R, from its crude starting rates and with its objective scaled as its manual advises.
# It gets the faster of BFGS and, where it offers that, Fisher scoring.
MSM = """
suppressMessages(library(msm))
q <- rbind(c(0, 1, 0, 1), c({back}, 0, 1, 1), c(0, {back}, 0, 1), c(0, 0, 0, 0))
e <- rbind(c(0, .1, 0, 0), c(.1, 0, .1, 0), c(0, .1, 0, 0), c(0, 0, 0, 0))
start <- crudeinits.msm(state ~ years, PTNUM, data = cav, qmatrix = q)
for (method in c({methods})) {{
  spent <- system.time(fit <- msm(state ~ years, PTNUM, data = cav, qmatrix = start, opt.method = method,
    control = if (method == "optim") list(fnscale = 4000, maxit = 1000) else list(), {options}))
  cat(spent[[1]] + spent[[2]], fit$minus2loglik, "\\n")
}}
"""
FITS = {
    "cav, exactly timed deaths": ({"exact": 4}, "deathexact = 4", '"optim", "optim"'),
    "cav, deaths seen at visits": ({}, "deathexact = FALSE", '"optim", "fisher", "fisher"'),
    "cav, two covariates": (
        {"exact": 4, "covariates": ["sex", "dage"]},
        "deathexact = 4, covariates = ~ sex + dage",
        '"optim"',
    ),
    "cav, misclassified": (
        {
            "exact": 4,
            "allowed": [(a, b) for a, b in MOVES if a < b],
            "misclassified": ["1->2", "2->1", "2->3", "3->2"],
        },
        "deathexact = 4, ematrix = e, obstrue = firstobs",
        '"optim"',
    ),
}


@benchmark
def cav() -> Iterator[Row]:
    """From a table in memory to estimates and standard errors, with warm caches on disk."""
    table, program = pd.read_csv(lb.example_data("cav.csv")), rscript("msm")
    factory, fit_ml = lb.ctmc, lb.fit_ml  # imports are left out, as R's are
    for work, (ours, options, methods) in FITS.items():

        def fit(ours: dict = ours) -> float:
            found = fit_ml(factory(table, subject="PTNUM", time="years", **{"allowed": MOVES} | ours))
            found.std_errors.load()
            return -2 * found.log_likelihood

        _, first = timed(fit)
        deviance, seconds = min((timed(fit) for _ in range(2)), key=lambda pair: pair[1])
        script = MSM.format(back=int("misclassified" not in ours), methods=methods, options=options)
        results = np.loadtxt(run([program, "-"], input=script).splitlines(), ndmin=2)
        theirs, their_deviance = min(map(tuple, results[results[:, 1] < results[:, 1].min() + 0.005]))
        note = f"first call {first:.2f} s; -2 log L {deviance:.3f}; msm {their_deviance:.3f}"
        yield Row(f"ML fit: {work}", seconds, "msm", theirs, 5, note=note)


@benchmark
def orders() -> Iterator[Row]:
    letters = np.frombuffer(b"ACGT", np.uint8)
    for length in (10**5, 10**7):
        sequence = letters[np.random.default_rng(0).integers(4, size=length)].tobytes().decode()
        seconds = best_time(lambda s=sequence: lb.evidence(lb.markov_chain(s, 5)))
        yield Row(f"Exact evidence, order 5, {length:,} bases", seconds)


@benchmark
def wright_fisher() -> Iterator[Row]:
    """The likelihood and its gradient for the horses' ASIP locus, over 3,300 generations."""
    table = pd.read_csv(SHARED / "data/markov/horse_coat_colour.csv").query("locus == 'ASIP'")
    counts, sizes = np.array(table["derived_count"]), np.array(table["sample_size"])
    design = counts, sizes, -np.array(table["years_ago"]) / 5, np.arange(len(table)) == 0
    for size in (2500, 10**4, 10**5):
        grid, values = (
            grid_for("grid", size),
            np.array([1, 1.004, 1, 1e-6, 1e-6, 2 * size, 0.5 / size, -3400, -1]),
        )
        seconds = best_time(lambda v=values, g=grid: allele_kernels.total_and_gradient(*design, v, g))
        yield Row(f"Wright-Fisher gradient, 3,300 generations, N = {size:,}", seconds, note=f"grid of {grid}")


@benchmark
def sampling() -> Iterator[Row]:
    models = {
        "cav": lb.ctmc(lb.example_data("cav.csv"), subject="PTNUM", time="years", allowed=MOVES, exact=4),
        "selection and size, 200 generations": lb.wright_fisher(lb.example_data("allele_series.csv")),
    }
    for work, model in models.items():
        lb.sample(model, draws=10, tune=10, chains=1, progressbar=False, random_seed=0)
        posterior, seconds = timed(lambda m=model: lb.sample(m, cores=1, progressbar=False, random_seed=1))
        yield Row(
            f"Posterior: {work}", seconds, note=f"least ESS {lb.summary(posterior)['ess_bulk'].min():.0f}"
        )
