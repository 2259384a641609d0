"""A generalised linear mixed model: does pleuropneumonia in cattle decline with time, and do herds differ?"""

from pathlib import Path

import pandas as pd
import pymc as pm

import likebayes_pm as lb

table = pd.read_csv(Path(__file__).parent / "data" / "cbpp.csv")
herd, herds = pd.factorize(table["herd"])
period, periods = pd.factorize(table["period"])


def pleuropneumonia(herds_differ):
    with pm.Model(coords={"herd": herds, "period": periods}) as model:
        logit = pm.Normal("log_odds", 0, 3, dims="period")[period]
        if herds_differ:
            logit += pm.Normal("effect", 0, pm.HalfNormal("sd", 1), dims="herd")[herd]
        pm.Binomial("cases", table["size"].values, logit_p=logit, observed=table["incidence"])
    return model


model = pleuropneumonia(herds_differ=True)
fit = lb.fit_ml(model)
print(fit)
print(lb.summary(fit, method="profile"))

print("\nThe odds of disease in the last period, against the first:")
print(fit.interval(pm.math.exp(model["log_odds"][3] - model["log_odds"][0])).values)

print("\nDo the herds differ?")
print(lb.likelihood_ratio_test(pleuropneumonia(herds_differ=False), fit))

print("\nThe three herds most at risk:")
print(lb.summary(fit, "effect").nlargest(3, "estimate"))

print()
print(lb.bootstrap(fit, 200, random_seed=1, cores=1))
