"""A logistic regression, with and without a random intercept, against R 4.2.2, MASS 7.3-58.2 and lme4 1.1-31.

The data are made up. The reference values come from::

    library(MASS)
    dose <- rep(0:5, 2); batch <- factor(rep(1:4, each = 3)); dead <- c(1,2,7,13,17,19,3,7,13,8,13,16)
    m <- glm(cbind(dead, 20 - dead) ~ dose, binomial, control = list(epsilon = 1e-14))
    coef(summary(m)); logLik(m); confint(profile(m, del = 0.05, maxsteps = 200))
    anova(update(m, . ~ 1), m, test = "Rao")
    g <- lme4::glmer(cbind(dead, 20 - dead) ~ dose + (1 | batch), family = binomial,
                     control = lme4::glmerControl(tolPwrss = 1e-12))
    lme4::fixef(g); lme4::getME(g, "theta"); logLik(g)
"""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb

DOSE, BATCH = np.tile(np.arange(6.0), 2), np.repeat(np.arange(4), 3)
DEAD = [1, 2, 7, 13, 17, 19, 3, 7, 13, 8, 13, 16]


def logistic(by_batch):
    with pm.Model() as model:
        logit = pm.Normal("intercept") + pm.Normal("slope") * DOSE
        if by_batch:
            logit += pm.HalfNormal("sd") * pm.Normal("z", shape=4)[BATCH]
        pm.Binomial("dead", 20, logit_p=logit, observed=DEAD)
    return model


def test_estimates_intervals_and_the_score_test_match_glm():
    fit = lb.fit_ml(logistic(by_batch=False))
    assert fit.log_likelihood == pytest.approx(-26.76517777, abs=1e-7)
    assert fit.estimates.to_dataarray().values == pytest.approx([-1.9461105637, 0.7690908947], rel=1e-6)
    assert fit.std_errors.to_dataarray().values == pytest.approx([0.3021079452, 0.1035444475], rel=1e-5)
    assert fit.interval("slope").values == pytest.approx([0.5749857015, 0.9823074429], rel=1e-5)
    assert lb.score_test(fit, slope=0).statistic == pytest.approx(68.520473, rel=1e-5)


def test_the_laplace_approximation_matches_glmer():
    fit = lb.fit_ml(logistic(by_batch=True))
    found = [float(fit.estimates[name]) for name in ("intercept", "slope", "sd")]
    assert found == pytest.approx([-2.4096407317, 0.9521560386, 0.6066055573], rel=1e-4)  # glmer stops sooner
    assert fit.log_likelihood == pytest.approx(-23.36152829, abs=1e-5)
