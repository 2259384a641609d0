"""The Wright-Fisher process, against dense binomial matrices, Kimura's formula and reference values."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.ops import Pullback
from likebayes_pm.markov.wright_fisher.distribution import AlleleCountLeaveOneOut, AlleleCountTerms
from likebayes_pm.markov.wright_fisher.generation_kernels import frequencies, generation

SAMPLES = pd.DataFrame({"time": [0, 3, 4, 11], "count": [0, 3, 2, 9], "size": [6, 10, 8, 12]})


def expected(x, fitness, mutation):
    shares = np.array(fitness)[:, None] * [(1 - x) ** 2, 2 * x * (1 - x), x**2]
    selected = (shares[1] / 2 + shares[2]) / shares.sum(axis=0)
    return selected * (1 - mutation[1]) + (1 - selected) * mutation[0]


def dense(copies, fitness, mutation):
    counts = np.arange(copies + 1)
    return stats.binom.pmf(counts, copies, expected(counts / copies, fitness, mutation)[:, None])


def joint(table, matrix, start, now):
    """P(all the counts, copies at the last sample)."""
    for time, count, size in table.to_numpy():
        start = start @ np.linalg.matrix_power(matrix, time - now)
        start, now = start * stats.binom.pmf(count, size, np.linspace(0, 1, len(matrix))), time
    return start


@given(st.integers(0, 10**6), st.sampled_from([1, 7, 150]))
def test_the_exact_chain_is_binomial(seed, size):
    rng = np.random.default_rng(seed)
    fitness, mutation = rng.exponential(size=3), rng.uniform(0, 0.1, 2) * rng.integers(2)
    found = lb.wright_fisher_chain(size, fitness=fitness, mutation=mutation).transition()
    np.testing.assert_allclose(found, dense(2 * size, fitness, mutation), rtol=1e-8, atol=1e-28)


@given(st.integers(0, 10**6), st.floats(2, 600))
def test_a_generation_on_the_grid_has_the_exact_mean_and_variance(seed, copies):
    rng = np.random.default_rng(seed)
    fitness, mutation, nodes = rng.uniform(0.5, 1, 3), rng.uniform(0, 0.01, 2), frequencies(copies, 48)
    [band], reach = generation(nodes, fitness, mutation, copies, False, False)
    ends = nodes[np.clip(np.arange(49) + np.arange(len(band))[:, None] - reach, 0, 48)]
    p = expected(nodes, fitness, mutation)
    assert (band >= 0).all()
    moments = [(band * (ends - p) ** power).sum(axis=0) for power in range(3)]
    np.testing.assert_allclose(moments[:2], [np.ones(49), np.zeros(49)], atol=1e-12)
    np.testing.assert_allclose(moments[2][2:-2], (p * (1 - p) / copies)[2:-2], rtol=1e-8)


def test_the_likelihood_and_what_follows_match_dense_matrices():
    options = {"population_size": 10, "selection": 0.4, "dominance": 0.2, "mutation": [0.01, 0.03]}
    matrix, uniform = dense(20, [1, 1.08, 1.4], [0.01, 0.03]), np.full(21, 1 / 21)
    model, whole = lb.wright_fisher(SAMPLES.iloc[::-1], **options), joint(SAMPLES, matrix, uniform, 0)
    assert lb.log_likelihood(model) == pytest.approx(math.log(whole.sum()))
    forecast = whole / whole.sum() @ matrix @ matrix @ np.linspace(0, 1, 21)
    assert lb.allele_frequencies(model, times=[13])["mean"].item() == pytest.approx(forecast)
    inputs = SAMPLES["count"], SAMPLES["size"], SAMPLES["time"], [1, 0, 0, 0]
    [left_out] = AlleleCountLeaveOneOut().run(*inputs, [1, 1.08, 1.4, 0.01, 0.03, 20, -1, -np.inf, -1], 0)
    without = [joint(SAMPLES.drop(row), matrix, uniform, 0).sum() for row in range(4)]
    np.testing.assert_allclose(left_out, np.log(whole.sum() / np.array(without)))
    twice = pd.concat([SAMPLES.assign(line="a"), SAMPLES.assign(line="b")])
    apart = lb.wright_fisher(twice, series="line", initial_frequency="uniform", **options)
    assert lb.log_likelihood(apart) == pytest.approx(2 * math.log(whole.sum()))


def test_an_origin_starts_from_one_copy_in_the_tables_own_time():
    matrix = dense(20, [1, 1.2, 1.4], [0, 0])
    early, late = (joint(SAMPLES[1:], matrix, np.eye(21)[1], origin).sum() for origin in (1, 2))
    table = SAMPLES.assign(time=100 - 5 * SAMPLES.time)
    model = lb.wright_fisher(
        table, generation_time=5, ago=True, population_size=10, selection=0.4, origin="free"
    )
    assert lb.log_likelihood(model, origin=95) == pytest.approx(math.log(early))
    assert lb.log_likelihood(model, origin=94) == pytest.approx(math.log(0.8 * early + 0.2 * late))
    assert lb.log_likelihood(model, origin=80) == -np.inf


@pytest.mark.parametrize(
    ("grid", "copies", "origin"), [(0, 30, 1.3), (40, 30, -2.6), (40, 30, -np.inf), (-512, 470, -np.inf)]
)
@pytest.mark.parametrize(("mutation", "variance"), [(0, -1), (0.01, -1), (0, 0), (0.01, 2.5)])
def test_the_weighted_gradient_matches_differences(grid, copies, origin, mutation, variance):
    data = (
        np.tile(SAMPLES["count"], 2),
        np.tile(SAMPLES["size"], 2),
        np.tile(SAMPLES["time"], 2),
        [1, 0, 0, 0] * 2,
    )
    values = np.array([0.9, 1.1, 1.3, mutation, mutation, copies, 0.11, origin, variance])
    weights = np.random.default_rng(0).normal(size=8)
    [gradient] = Pullback(AlleleCountTerms()).run(*data, values, grid, weights)
    for found, step in zip(gradient, 1e-7 * np.eye(9), strict=True):
        sums = [AlleleCountTerms().run(*data, values + n * step, grid)[0] @ weights for n in range(3)]
        assert found == pytest.approx(np.dot([-1.5, 2, -0.5], sums) / 1e-7, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("grid", "copies"), [(0, 70), (47, 300), (48, 9), (300, 40_000)])
def test_many_blocks_of_states_and_long_gaps_match_dense_matrices(grid, copies):
    """Selection bends the band, and a gap is longer than the backward pass keeps at once."""
    counts, sizes, times = np.array([3, 9, 14]), np.full(3, 20), np.array([0, 5, 75])
    values, weights = np.array([1, 1.3, 1.1, 0.01, 0.02, copies, 0.2, -np.inf, -1]), np.array([0.5, -1, 2])
    nodes = frequencies(float(copies), grid)

    def direct(values):
        [band], reach = generation(nodes, values[:3], values[3:5], values[5], grid == 0, False)
        diagonal, start = np.nonzero(band)
        matrix = np.zeros((len(nodes), len(nodes)))
        matrix[start, start + diagonal - reach] = band[diagonal, start]
        now, terms = np.array([np.interp(values[6], nodes, row) for row in np.eye(len(nodes))]), []
        for count, gap in zip(counts, np.diff(times, prepend=0), strict=True):
            now = now @ np.linalg.matrix_power(matrix, gap) * stats.binom.pmf(count, 20, nodes)
            terms.append(np.log(now.sum()))
            now /= now.sum()
        return np.array(terms)

    inputs = counts, sizes, times, [1, 0, 0], values, grid
    np.testing.assert_allclose(AlleleCountTerms().run(*inputs)[0], direct(values), rtol=1e-12)
    [gradient] = Pullback(AlleleCountTerms()).run(*inputs, weights)
    for found, step in zip(gradient[:6], 1e-7 * np.eye(9), strict=False):
        slope = (direct(values + step) - direct(values - step)) @ weights / 2e-7
        assert found == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("variance", [None, 2.0])
def test_simulated_counts_have_their_probabilities(variance):
    beginning = {"start": 0.25, "origin": 0, "start_variance": variance}
    dist = lb.AlleleCounts.dist([4], [2.5], 5, [1, 1.5, 2], **beginning, grid=0, size=4000)
    draws = pm.draw(dist, mode="FAST_COMPILE", random_seed=1)[:, 0]
    parameters = [1, 1.5, 2, 0, 0, 10, 0.25, 0, variance or -1]
    chances = [np.exp(AlleleCountTerms().run([k], [4], [2.5], [1], parameters, 0)[0][0]) for k in range(5)]
    assert sum(chances) == pytest.approx(1)
    assert stats.chisquare(np.bincount(draws), 4000 * np.array(chances)).pvalue > 0.01


@pytest.mark.parametrize(
    ("size", "selection", "gap"),
    [(250, 0, 10), (250, 0.3, 3), (1000, 0.05, 25), pytest.param(5000, 0.02, 60, marks=pytest.mark.slow)],
)
def test_the_grid_is_close_to_the_exact_chain(size, selection, gap):
    counts = [5, 8, 12, 17, 26] if selection else [20, 24, 17, 22, 30]
    table = {"time": gap * np.arange(5), "count": counts, "size": [60] * 5}
    exact, grid = (
        lb.log_likelihood(lb.wright_fisher(table, population_size=size, selection=selection, method=method))
        for method in ("exact", "grid")
    )
    assert grid == pytest.approx(exact, abs=0.01)
    free = lb.wright_fisher(table, selection=selection)
    assert lb.log_likelihood(free, population_size=size) == pytest.approx(exact, abs=0.02)


def test_example_18_and_fixation_times():
    chain = lb.wright_fisher_chain(10)
    np.testing.assert_allclose(chain.absorption_probabilities().sel(into=20), np.arange(21) / 20, atol=1e-14)
    np.testing.assert_allclose(lb.fixation(10, frequency=[0.05, 0.5]).probability, [0.05, 0.5])
    chain, fate = lb.wright_fisher_chain(10, -0.2, 0.1), lb.fixation(10, -0.2, 0.1)
    assert float(fate.probability) == pytest.approx(float(chain.absorption_probabilities()[1, 1]))
    assert float(fate.generations) == pytest.approx(float(chain.absorption_times()[1]))
    assert float(lb.fixation(10**5).generations_to_fixation) == pytest.approx(4e5, rel=1e-3)


def test_fixation_in_large_populations():
    s = np.array([-1e-4, 1e-4, 1e-3])
    np.testing.assert_allclose(
        lb.fixation(10**4, s).probability, np.expm1(-s) / np.expm1(-2e4 * s), rtol=2e-3
    )
    exact, grid = (lb.fixation(600, 0.02, method=method).to_dataarray() for method in ("exact", "grid"))
    np.testing.assert_allclose(grid[[0, 2]], exact[[0, 2]], rtol=0.01)


def test_the_example_series_agrees_with_hmmlearn():
    # hmmlearn 0.3.3: score and predict_proba of MultinomialHMM(201, n_trials=100), with a uniform start, the
    # emissions (x, 1 - x) at x = i / 200, and the 20th power of the matrix of scipy.stats.binom probabilities.
    model = lb.wright_fisher(lb.example_data("allele_series.csv"), population_size=100, selection=0.04)
    assert lb.log_likelihood(model) == pytest.approx(-41.1421549858, abs=1e-8)
    means = lb.allele_frequencies(model)["mean"].to_numpy()[[0, 5, 10]]
    np.testing.assert_allclose(means, [0.1091531280, 0.5311970209, 0.9081060726], atol=1e-8)


def moths(shared, **options):
    path = shared / "data/markov/medionigra.csv"
    return lb.wright_fisher(
        path, time="year", count="allele_count", size="sample_size", population_size=500, **options
    )


def test_reference_moths(reference, shared):
    for point in reference("markov", "medionigra_wright_fisher_fixed")["expect"]["points"]:
        model = moths(shared, selection=point["s"], dominance=point["h"], method="exact")
        assert lb.log_likelihood(model) == pytest.approx(point["log_likelihood"], abs=1e-7)
        np.testing.assert_allclose(
            lb.allele_frequencies(model)["mean"], point["posterior_mean_frequency"], atol=1e-7
        )
        model = moths(shared, selection=point["s"], dominance=point["h"])
        assert lb.log_likelihood(model) == pytest.approx(point["log_likelihood"], abs=0.02)
    fit, expect = (
        lb.fit_ml(moths(shared, method="exact")),
        reference("markov", "medionigra_wright_fisher_ml")["expect"],
    )
    assert float(fit.estimates["selection"]) == pytest.approx(expect["s"], abs=1e-3)
    assert fit.log_likelihood == pytest.approx(expect["log_likelihood"], abs=1e-4)


@pytest.mark.parametrize("locus", ["ASIP", "MC1R"])
@pytest.mark.parametrize(
    ("method", "tolerance"), [("grid", 0.02), pytest.param("exact", 0.001, marks=pytest.mark.slow)]
)
def test_reference_horses(reference, shared, locus, method, tolerance):
    case = reference("markov", f"horse_{locus}_diplolocus")
    model = lb.wright_fisher(
        pd.read_csv(shared / case["data"][0]).query("locus == @locus"),
        time="years_ago",
        count="derived_count",
        size="sample_size",
        generation_time=5,
        ago=True,
        origin=case["given"]["origin_years_ago"],
        population_size=2500,
        mutation=1e-6,
        fitness="free",
        method=method,
    )
    for point in case["expect"]["points"]:
        found = lb.log_likelihood(model, relative_fitness=[1 + point["s1"], 1 + point["s2"]])
        assert found == pytest.approx(point["exact_chain_log_likelihood"], abs=tolerance)


def test_the_figure_shows_the_samples_on_the_users_time_axis():
    table = SAMPLES.assign(time=100 - 5 * SAMPLES.time)
    model = lb.wright_fisher(table, generation_time=5, ago=True, population_size=10, selection=0.4)
    [ax] = lb.plot_allele_frequencies(model).axes
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[table.time, table["count"] / table["size"]])
    assert ax.xaxis_inverted()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SAMPLES.assign(size=5), {}, r"count\[4\] is 9"),
        (SAMPLES.assign(count=0.25), {}, r"count\[1\] is 0.25"),
        (SAMPLES.assign(time=SAMPLES.time * 10**6), {}, "generation_time="),
        (SAMPLES, {"method": "exact"}, "fixed, whole population_size"),
        (SAMPLES, {"origin": 5}, "after the allele was seen at time 3"),
        (SAMPLES, {"selection": -0.9, "dominance": 2}, "dominance"),
        (SAMPLES, {"selection": 0.1, "fitness": [1, 1, 1]}, "no parameter selection"),
        (SAMPLES, {"population_size": 0.5}, "at least 1"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.wright_fisher(table, **options)


@pytest.mark.slow
def test_selection_is_recovered_and_beats_drift():
    models = lb.catalogue("wright_fisher")
    log_factor = lb.evidence(models["additive selection"]).log - lb.evidence(models["drift"]).log
    posterior = lb.sample(models["additive selection"], draws=400, chains=2, random_seed=1, progressbar=False)
    lower, upper = posterior.posterior["selection"].quantile([0.025, 0.975])
    assert lower < 0.04 < upper < lower + 0.03  # the bundled series was simulated with s = 0.04

    # The same Bayes factor by quadrature over the two priors.
    design = [
        models["drift"][name].get_value()
        for name in ("sample_count", "sample_size", "sample_time", "series_start")
    ]
    sizes = stats.lognorm(2, scale=1000).ppf((np.arange(60) + 0.5) / 60)

    def evidence(s):
        points = ([1, 1 + s / 2, 1 + s, 0, 0, 2 * size, -1, -np.inf, -1] for size in sizes)
        return np.mean([np.exp(AlleleCountTerms().run(*design, point, -1024)[0].sum()) for point in points])

    selected = sum(evidence(s) * stats.norm.pdf(s, 0, 0.1) * 0.004 for s in np.arange(-0.02, 0.12, 0.004))
    assert log_factor == pytest.approx(math.log(selected / evidence(0)), abs=0.1)


@pytest.mark.parametrize("size", [50, 100_000])
def test_the_grid_follows_a_new_population_size(size):
    model = lb.wright_fisher(SAMPLES, population_size=500, selection=0.3)
    pm.set_data({"population_size": size}, model=model)
    fresh = lb.wright_fisher(SAMPLES, population_size=size, selection=0.3)
    assert lb.log_likelihood(model) == pytest.approx(lb.log_likelihood(fresh), abs=1e-12)


def test_one_copy_in_a_huge_population_is_resolved_or_refused():
    assert float(lb.fixation(10**9, 1e-4).probability) == pytest.approx(1e-4, rel=1e-3)
    assert float(lb.fixation(10**7, 0.02).probability) == pytest.approx(-math.expm1(-0.02), rel=5e-3)
    with pytest.raises(lb.InputError, match="limit"):
        lb.fixation(10**9, 0.5)
    with pytest.raises(lb.InputError, match="resolves one copy"):
        lb.wright_fisher(SAMPLES, population_size=10**9, origin=-1)


def test_times_written_out_of_order_are_refused():
    model = lb.wright_fisher(SAMPLES, population_size=10, selection=0.1)
    pm.set_data({"sample_time": [0, 4, 3, 11]}, model=model)
    with pytest.raises(ValueError, match="out of order"):
        lb.log_likelihood(model)
