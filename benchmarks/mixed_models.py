"""The mixed models of ``reference/mixed.json``, as plain PyMC models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import stats


def fixed_effects(table, columns):
    """An intercept and the columns, with R's treatment contrasts for those that are not numbers."""
    design = np.column_stack(
        [np.ones(len(table)), pd.get_dummies(table[columns], drop_first=True, dtype=float)]
    )
    return design @ pm.Normal("beta", 0, 100, shape=design.shape[1])


def intercepts(table, name, centred, scale=1.0):
    codes, levels = pd.factorize(table[name])
    sd = pm.HalfNormal(f"{name}_sd", scale)
    if centred:
        return pm.Normal(name, 0, sd, shape=len(levels))[codes]
    return (sd * pm.Normal(f"{name}_z", shape=len(levels)))[codes]


def sleep_intercepts(table, centred):
    mean = fixed_effects(table, ["Days"]) + intercepts(table, "Subject", centred, 50)
    pm.Normal("y", mean, pm.HalfNormal("sd", 50), observed=table.Reaction)


def sleep_slopes(table, centred):
    codes, days = pd.factorize(table.Subject)[0], table.Days.values
    chol = pm.LKJCholeskyCov("Subject", n=2, eta=2, sd_dist=pm.HalfNormal.dist(50))[0]
    u = pm.MvNormal("u", 0, chol=chol, shape=(18, 2)) if centred else (chol @ pm.Normal("z", shape=(2, 18))).T
    mean = fixed_effects(table, ["Days"]) + u[codes, 0] + u[codes, 1] * days
    pm.Normal("y", mean, pm.HalfNormal("sd", 50), observed=table.Reaction)


def cbpp(table, centred):
    logit = fixed_effects(table.astype({"period": str}), ["period"]) + intercepts(table, "herd", centred)
    pm.Binomial("y", table["size"].values, logit_p=logit, observed=table.incidence)


def grouseticks(table, centred):
    table = table.assign(YEAR=table.YEAR.astype(str), HEIGHT=stats.zscore(table.HEIGHT.values))
    level = fixed_effects(table, ["YEAR", "HEIGHT"])
    for name in ("BROOD", "INDEX", "LOCATION"):
        level += intercepts(table, name, centred)
    pm.Poisson("y", pt.exp(level), observed=table.TICKS)


def verbagg(table, centred):
    logit = fixed_effects(table, ["Anger", "Gender", "btype", "situ"])
    for name in ("id", "item"):
        logit += intercepts(table, name, centred)
    pm.Bernoulli("y", logit_p=logit, observed=(table.r2 == "Y").astype(int))


MODELS = {
    "ml.sleepstudy.intercepts": sleep_intercepts,
    "ml.sleepstudy.slopes": sleep_slopes,
    "ml.cbpp": cbpp,
    "ml.grouseticks": grouseticks,
    "ml.verbagg": verbagg,
}


def mixed_model(case, table, centred=False):
    with pm.Model() as model:
        MODELS[case](table, centred)
    return model
