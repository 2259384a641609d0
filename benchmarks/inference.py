"""The routes on plain PyMC models: bridge sampling against R, and a whole script against ``pytensor.scan``."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, rscript, run, timed

SEEDS = 24

BRIDGE = """
suppressMessages(library(bridgesampling))
data <- as.matrix(read.csv("data.csv")); y <- data[, 1]; X <- data[, -1]; Xy <- crossprod(X, y)
log_posterior <- function(b, data) sum(Xy * b) - sum(log1p(exp(X %*% b))) + sum(dnorm(b, 0, 10, log = TRUE))
for (method in c("normal", "warp3")) for (seed in 0:{last}) {{
  draws <- as.matrix(read.csv(sprintf("draws%d.csv", seed)))
  bound <- setNames(rep(Inf, ncol(draws)), colnames(draws))
  set.seed(seed)
  time <- system.time(gcFirst = FALSE, found <- bridge_sampler(
    draws, log_posterior, data = NULL, lb = -bound, ub = bound, method = method, silent = TRUE))
  cat(time[["user.self"]] + time[["sys.self"]], format(found$logml, digits = 12), "\\n")
}}
"""


@benchmark
def bridge():
    """The same 4 x 1000 draws go to both. Cost is CPU time scaled to a spread of 0.002 over the seeds."""
    table = pd.read_csv(SHARED / "data/counts/evidence/pima.csv")
    covariates = table[["npreg", "glu", "bmi", "ped"]]
    design = np.column_stack([np.ones(len(table)), (covariates - covariates.mean()) / covariates.std()])
    with pm.Model() as model:
        pm.Bernoulli("type", logit_p=design @ pm.Normal("beta", 0, 10, shape=5), observed=table["type"])
    posteriors = [
        lb.sample(model, random_seed=seed, progressbar=False, log_likelihood=False) for seed in range(SEEDS)
    ]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(np.column_stack([table["type"], design])).to_csv(Path(folder, "data.csv"), index=False)
        for seed, posterior in enumerate(posteriors):
            draws = pd.DataFrame(posterior["posterior"]["beta"].values.reshape(-1, 5))
            draws.to_csv(Path(folder, f"draws{seed}.csv"), index=False)
        Path(folder, "bridge.R").write_text(BRIDGE.format(last=SEEDS - 1))
        printed = run([rscript("bridgesampling"), "bridge.R"], cwd=folder)
    for method, theirs in zip(
        ("bridge", "warp3"), np.loadtxt(printed.splitlines()).reshape(2, SEEDS, 2), strict=True
    ):
        runs = [
            timed(partial(lb.evidence, model, p, method, random_seed=s)) for s, p in enumerate(posteriors)
        ]
        ours = np.array([(seconds, found.log) for found, seconds in runs])
        (time, error), (r_time, r_error) = ((np.median(r[:, 0]), r[:, 1].std(ddof=1)) for r in (ours, theirs))
        yield Row(
            f"Pima evidence from given draws, {method}, at equal error",
            time * (error / 0.002) ** 2,
            "R bridgesampling",
            r_time * (r_error / 0.002) ** 2,
            target=2,
            note=f"as run: {time:.3f} s for ±{error:.2g} against {r_time:.3f} s for ±{r_error:.2g}",
        )


OURS = """
import pandas as pd, likebayes_pm as lb
model = lb.hidden_markov(pd.read_csv({path!r}).iloc[:, -1], states=3, emission="poisson")
print(lb.summary(lb.sample(model, random_seed=1, progressbar=False)))
"""

SCAN = """
import arviz as az, numpy as np, pandas as pd, pymc as pm, pytensor, pytensor.tensor as pt
from pymc.distributions.transforms import ordered
counts = pd.read_csv({path!r}).iloc[:, -1].to_numpy()
with pm.Model():
    initial = pm.Dirichlet("initial", np.ones(3))
    transition = pm.Dirichlet("transition", np.ones((3, 3)))
    rate = pm.Exponential("rate", 1 / counts.mean(), shape=3, transform=ordered, initval=[12, 20, 30])
    emission = pm.logp(pm.Poisson.dist(rate), counts[:, None])
    forward = pytensor.scan(
        lambda e, before, moves: pt.logsumexp(before[:, None] + moves, axis=0) + e,
        sequences=emission[1:], outputs_info=pt.log(initial) + emission[0], non_sequences=pt.log(transition),
        return_updates=False,
    )
    pm.Potential("likelihood", pt.logsumexp(forward[-1]))
    print(az.summary(pm.sample(chains=4, random_seed=1, progressbar=False, nuts_sampler="nutpie")))
"""


def _scripts():
    path = str(SHARED / "data/hmm/earthquakes.csv")
    return [[sys.executable, "-c", script.format(path=path)] for script in (OURS, SCAN)]


@benchmark
def script():
    """Import, build, sample 4 x 1000 and summarise, each in a new process after one run to warm the cache."""
    seconds = []
    for command in _scripts():
        run(command)
        seconds.append(timed(lambda command=command: run(command))[1])
    yield Row(
        "Whole script, 3-state HMM on the earthquakes", seconds[0], "PyMC with scan", seconds[1], target=4
    )
