"""The routes and results, on models written in plain PyMC."""

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import ONE_CORE, SEEDED, SHORT_RUN, afresh, generator, routes


def _regression(rows, slope=True):
    import pymc as pm

    x, noise = generator().normal(size=(2, rows))
    with pm.Model() as model:
        mean = pm.Normal("level", 0, 5) + (pm.Normal("slope", 0, 5) if slope else 0) * pm.Data("x", x)
        pm.Normal("y", mean, pm.HalfNormal("sd", 2), observed=pm.Data("values", 1 + x / 5 + noise))
    return model, x


@workload("rows", 50, 2000)
def regression(n, time):
    (model, x), (null, _) = _regression(n), _regression(n, slope=False)
    time(lb.declare, model, power=0)
    time(lb.log_likelihood, model, level=1, slope=0.2, sd=1)
    fit = time(lb.fit_ml, model)
    time(lb.fit_map, model)
    for method in ("profile", "score"):
        time(afresh(fit.interval), "slope", method, label=method)
    time(afresh(fit.standard_errors), "expected", label="expected")
    time(lb.likelihood_ratio_test, null, model)
    time(lb.score_test, model, slope=0)
    replicates = time(lb.bootstrap, fit, 100, **ONE_CORE)
    time(afresh(replicates.interval), "slope", "bca", label="BCa")
    posterior = routes(time, model, fit)
    time(lb.diagnose, posterior, power=0)
    for method in ("bridge", "laplace"):
        time(lb.evidence, model, posterior, method, label=method, **ONE_CORE)
    time(lb.predict, model, posterior, draws=100, **SEEDED)
    time(lb.score, model, posterior, x, x=x)
    time(lb.set_data, model, x, x=x)


@workload("rows", 50, 1000)
def comparisons(n, time):
    models = {"slope": _regression(n)[0], "flat": _regression(n, slope=False)[0]}
    analysis = time(lb.analyse, models["slope"], **SHORT_RUN)
    comparison = time(lb.compare, models, **SHORT_RUN)
    time(comparison.average, "level", power=0)
    time(comparison.predict, draws=100, **SEEDED)
    time(lb.plot_comparison, comparison, power=0)
    time(lb.plot_predictive_check, lb.predictive_check(models["slope"], analysis.posterior), power=0)
    time(lb.plot_likelihood_profiles, analysis)
    time(lb.save, comparison, "a.nc", overwrite=True)
    time(lb.load, "a.nc", models)
    time(lb.write_report, comparison, "a.md", True)


@workload("parameters", 5, 40)
def many_parameters(n, time):
    import pymc as pm

    with pm.Model(coords={"gene": range(n)}) as model:
        rate = pm.LogNormal("rate", 3, 1, dims="gene")
        pm.Poisson("reads", rate, observed=generator().poisson(20, (5, n)))
    fit = time(lb.fit_ml, model)
    time(afresh(fit.summary), power=2)
    analysis = time(lb.analyse, model, power=2, **SHORT_RUN)
    time(lb.summary, analysis.posterior)
    time(lb.diagnose, analysis.posterior)
    time(lb.plot_chains, analysis)
    time(lb.plot_estimates, analysis, "rate")
    time(lb.plot_prior_posterior, analysis)
    time(lb.save, analysis, "a.nc", overwrite=True)
    time(lb.load, "a.nc")
    time(lb.write_report, analysis, "a.html", True)


@workload("data sets", 3, 10)
def batches(n, time):
    loci = dict(enumerate(generator().multinomial(100, [0.6, 0.3, 0.1], n)))
    time(lb.run_batch, lb.hardy_weinberg, loci, progressbar=False, **ONE_CORE)
    rivals = {f"prior {i}": lb.poisson([3, 1, 4]) for i in range(max(n // 10, 2))}
    time(lb.prior_sensitivity, rivals, label="a tenth as many models", **ONE_CORE)
    time(lb.catalogue, "hardy_weinberg", power=0)
    time(lb.example_data, "primates.nex", power=0)
