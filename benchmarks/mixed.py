"""Mixed models against lme4 and glmmTMB, and the growth of their cost and of a large multinomial's summary."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, best_time, rscript, run, timed
from benchmarks.mixed_models import mixed_model

# The formula, the family, and the least ratio of the peer's time to ours.
PEER_MODELS = {
    "ml.sleepstudy.intercepts": ("Reaction ~ Days + (1 | Subject)", "gaussian", 1),
    "ml.sleepstudy.slopes": ("Reaction ~ Days + (Days | Subject)", "gaussian", 1),
    "ml.cbpp": ("cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial", 1),
    "ml.grouseticks": (
        "TICKS ~ factor(YEAR) + scale(HEIGHT) + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
        "poisson",
        2,
    ),
    "ml.verbagg": ("I(r2 == 'Y') ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "binomial", 2),
}

PEERS = """
suppressMessages({library(lme4); library(glmmTMB)})
report <- function(fit) {
  seconds <- min(replicate(REPEATS, sum(system.time(found <<- fit())[1:2])))
  cat(seconds, format(as.numeric(logLik(found)), digits = 12), "")
}
both <- function(file, formula, family) {
  data <- read.csv(file)
  report(function() glmmTMB(formula, data, family))
  if (family == "gaussian") report(function() lmer(formula, data, REML = FALSE))
  else report(function() glmer(formula, data, family, glmerControl("bobyqa")))
  cat("\\n")
}
"""


def fit_with_errors(model):
    fit = lb.fit_ml(model)
    _ = fit.std_errors
    return fit


def peer_results(calls, repeats):
    """For each call, the seconds and log-likelihood of glmmTMB and then of lme4."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "mixed.R")
        script.write_text(f"REPEATS <- {repeats}\n{PEERS}" + "\n".join(calls))
        return np.loadtxt(run([rscript("glmmTMB"), script]).splitlines(), ndmin=2).reshape(-1, 2, 2)


@benchmark
def reference_cases():
    """A fit with standard errors, once compiled. The first call depends on what the cache holds."""
    cases = json.loads((SHARED / "reference/mixed.json").read_text())
    calls = ['both("{}", {}, "{}")'.format(SHARED / case["data"], *PEER_MODELS[case["id"]]) for case in cases]
    for case, (tmb, lme4) in zip(cases, peer_results(calls, 3), strict=True):
        work = partial(fit_with_errors, mixed_model(case["id"], pd.read_csv(SHARED / case["data"])))
        fit, first = timed(work)
        assert abs(fit.log_likelihood - tmb[1]) < case["tolerance"]["log_likelihood_abs"]
        target = PEER_MODELS[case["id"]][2]
        peer, theirs = ("lme4", lme4[0]) if target > 1 and lme4[0] < tmb[0] else ("glmmTMB", tmb[0])
        note = f"first call {first:.1f} s; lme4 {lme4[0]:.3f} s"
        yield Row(case["id"], min(timed(work)[1] for _ in range(4)), peer, theirs, target, note=note)


@benchmark
def growth():
    """Poisson counts with one random intercept, four rows to a group."""
    rng = np.random.default_rng(0)
    for groups in (1_000, 10_000, 100_000):
        group, x = np.repeat(np.arange(groups), 4), rng.normal(size=4 * groups)
        counts = rng.poisson(np.exp(1 + 0.3 * x + rng.normal(0, 0.5, groups)[group]))
        with pm.Model(coords={"group": range(groups)}) as model:
            effect = pm.Normal("effect", 0, pm.HalfNormal("sd"), dims="group")
            level = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x) + effect[pm.Data("index", group)]
            pm.Poisson("y", pt.exp(level), observed=pm.Data("counts", counts))
        work = partial(fit_with_errors, model)
        work()
        yield Row(f"{groups:,} effects, for each thousand", timed(work)[1] * 1000 / groups)


@benchmark
def large_summaries():
    """The fit and summary of a multinomial."""
    for categories in (400, 4_000, 40_000):
        model = lb.multinomial(np.random.default_rng(0).poisson(20, categories))
        yield Row(f"{categories:,} categories", best_time(lambda model=model: lb.summary(lb.fit_ml(model))))
