"""How often 95% intervals hold the value that the data were simulated from."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from tests.calibration.families import TREE, alignment, counts, mixed_model, rng
from tests.calibration.ranks import DATA_SETS, simulate_into

pytestmark = pytest.mark.calibration

# The model, its true values, the variable and entry to check, and the bootstrap that suits it.
CASES = {
    "hardy_weinberg": (
        lambda: lb.hardy_weinberg([200, 150, 50], inbreeding="free"),
        {"allele_freq": [0.7, 0.3], "inbreeding": 0.15},
        ("inbreeding", None, "nonparametric"),
    ),
    "negative_binomial": (
        lambda: lb.negative_binomial(counts(300)),
        {"mean": 6.0, "alpha": 3.0},
        ("alpha", None, "nonparametric"),
    ),
    "hidden_markov": (
        lambda: lb.hidden_markov(rng().poisson(5, 300), 2, emission="poisson", initial="stationary"),
        {"rate": [2.0, 9.0], "transition": [[0.9, 0.1], [0.2, 0.8]]},
        ("rate", {"state": 0}, "parametric"),
    ),
    "phylogeny": (
        lambda: lb.phylogeny(alignment(600), TREE, "K80"),
        {"kappa": 4.0, "branch_length": [0.1] * 7},
        ("kappa", None, "nonparametric"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover(case):
    build, values, (name, sel, kind) = CASES[case]
    model, generator = build(), np.random.default_rng(0)
    point = {variable: np.array(value)[None] for variable, value in values.items()}
    truth, covered = np.ravel(values[name])[0], {}
    for _ in range(DATA_SETS):
        simulate_into(model, point, generator)
        fit = lb.fit_ml(model)
        replicates = lb.bootstrap(fit, 199, kind=kind, random_seed=generator, cores=1)
        intervals = {method: fit.interval(name, method, sel=sel) for method in ("wald", "profile")}
        for method in ("percentile", "bca") if kind == "nonparametric" else ("percentile",):
            intervals[method] = replicates.interval(name, method).sel(sel or {})
        for method, (lower, upper) in intervals.items():
            covered[method] = covered.get(method, 0) + bool(lower <= truth <= upper)
    print(f"{case}, {name}: " + ", ".join(f"{method} {n / DATA_SETS:.1%}" for method, n in covered.items()))
    fewest, most = stats.binom.interval(0.999, DATA_SETS, 0.95)
    assert all(fewest <= n <= most for n in covered.values()), covered


def test_the_intervals_of_a_mixed_model_cover():
    model, generator, covered = mixed_model(40), np.random.default_rng(0), np.zeros(3)
    for _ in range(DATA_SETS):
        z = generator.normal(size=40)
        simulate_into(model, {"sd": np.array([0.6]), "intercept": np.array([1.5]), "z": z[None]}, generator)
        fit = lb.fit_ml(model)
        intervals = fit.interval("intercept", "wald"), fit.interval("sd"), fit.interval("z", "wald")[0]
        covered += [a <= truth <= b for (a, b), truth in zip(intervals, (1.5, 0.6, z[0]), strict=True)]
    print(f"mixed model: intercept (Wald), sd (profile), one predicted effect: {covered / DATA_SETS}")
    fewest, most = stats.binom.interval(0.999, DATA_SETS, 0.95)
    assert all(fewest <= covered), covered
    assert all(covered <= most), covered
