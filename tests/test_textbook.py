"""The examples that docs/textbook.md lists give the printed figures, or those that their definitions imply."""

import contextlib
import io
import itertools
import math
import re
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from scipy import optimize, stats

import likebayes_pm as lb

ROOT = Path(__file__).parents[1]
HALF_CHI_SQUARE = stats.chi2.ppf(0.95, 1) / 2


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """``script("name")`` runs examples/name.py once, and gives its variables and what it ``printed``."""

    @cache
    def run(name):
        with (
            contextlib.chdir(tmp_path_factory.mktemp(name)),
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        return SimpleNamespace(**names, printed=out.getvalue())

    return run


@pytest.fixture(scope="module")
def statistics(script):
    return script("textbook_statistics")


@pytest.fixture(scope="module")
def chains(script):
    return script("textbook_chains")


def jukes_cantor(start, end, length):
    decay = math.exp(-4 * length / 3)
    return 1 / 4 + 3 / 4 * decay if start == end else 1 / 4 - decay / 4


def quartet(tips, lengths, inner):
    """One column on the tree that joins the first two tips, summed over both ancestors."""
    return sum(
        jukes_cantor(u, v, inner) * math.prod(map(jukes_cantor, (u, u, v, v), tips, lengths)) / 4
        for u, v in itertools.product("ACGT", repeat=2)
    )


def test_the_page_lists_every_number_and_only_calls_that_exist():
    page = (ROOT / "docs" / "textbook.md").read_text(encoding="utf-8")
    numbers = re.findall(r"^\| (?:Example|Exercise) (\d+)", page.split("## Corrections")[0], re.MULTILINE)
    assert sorted(map(int, numbers)) == list(range(1, 32))
    for name, function in re.findall(r"`(\w+\.py)`(?:: `(\w+)\(\)`)?", page):
        assert not function or f"def {function}(" in (ROOT / "examples" / name).read_text(encoding="utf-8")
        assert (ROOT / "examples" / name).is_file()


def test_example_1_random_mating_keeps_the_allele_frequency(statistics):
    assert statistics.example_1() == {"genotypes": approx([0.81, 0.18, 0.01]), "next_frequency": approx(0.9)}


def test_example_2_binomial_moments(statistics):
    assert statistics.example_2() == approx({"mean": 10 * 0.7, "variance": 10 * 0.7 * 0.3})


def test_example_3_binomials_approach_the_poisson(statistics):
    found = statistics.example_3()
    assert found["poisson"] == approx(5**3 * math.exp(-5) / 6)
    assert found["binomials"] == approx([stats.binom.pmf(3, n, 5 / n) for n in (10, 1000, 100_000)])
    assert found["binomials"][-1] == approx(found["poisson"], abs=1e-5)


@pytest.mark.slow
def test_examples_4_8_and_10(script):
    printed = script("small_models").printed
    assert re.search(r"depth +3\.333333\nunsequenced +0\.035674", printed)
    assert "0.082949" in printed
    assert float(re.search(r"7 successes in 10: (\S+)", printed)[1]) == approx(0.7)


def test_example_5_sample_mean_and_variance(statistics):
    assert statistics.example_5() == approx({"mean": 8.1, "sample_variance": 0.54 / 4})


def test_example_6_multinomial_probability(statistics):
    expected = math.comb(100, 81) * 19 * 0.81**81 * 0.18**18 * 0.01
    assert statistics.example_6()["probability"] == approx(expected)


def test_example_7_multivariate_normal_density(statistics):
    expected = stats.multivariate_normal([0, 0], [[1, 1], [1, 4]]).pdf([[1, 2], [-0.5, 1]]).prod()
    assert statistics.example_7()["density"] == approx(expected)


@pytest.mark.slow
def test_example_11_allele_frequency_and_bayes_factor(script):
    done = script("hardy_weinberg")
    assert done.fit.estimates["allele_freq"].sel(allele="A").item() == approx(0.9)
    assert done.fit.std_errors["allele_freq"].sel(allele="A").item() == approx(math.sqrt(0.09 / 200))
    assert done.fit.interval("allele_freq").sel(allele="A").values == approx([0.8534, 0.9365], abs=5e-5)
    wald = done.fit.interval("allele_freq", "wald").sel(allele="A").values
    assert wald == approx(stats.norm.interval(0.95, 0.9, math.sqrt(0.09 / 200)))
    assert lb.evidence(done.model).log == approx(-6.19856, abs=5e-6)
    assert done.comparison.bayes_factor("equilibrium", "free") == approx(10.4687, abs=5e-5)


def test_example_12_bootstrap(statistics):
    found = statistics.example_12()
    assert found["mean"] == approx(0.9, abs=4 * 0.0212 / 100)  # four Monte Carlo errors
    assert found["interval"] == approx([0.855, 0.940], abs=0.0051)  # estimates come in steps of 1/200


@pytest.mark.slow
def test_examples_13_and_14_dirichlet_posterior(statistics):
    found, posterior = statistics.example_14(), stats.dirichlet([91, 28, 11])
    assert found["mean"] == approx(posterior.mean(), abs=1e-3)  # five Monte Carlo errors
    assert found["sd"] == approx(np.sqrt(posterior.var()), rel=0.02)
    assert found["mode"] == approx(np.array([90, 27, 10]) / 127)
    assert found["ml"] == approx([0.81, 0.18, 0.01])


def test_exercise_15_colonies(statistics):
    found = statistics.exercise_15()
    assert found["rate"] == approx(5)
    assert found["log_likelihood"] == approx(stats.poisson.logpmf([3, 7, 4, 6, 5, 2, 9, 4], 5).sum())
    assert found["three_at_rate_five"] == approx(0.140374, abs=5e-7)


@pytest.mark.slow
def test_example_16_is_a_fixed_point_of_the_corrected_em_step(statistics):
    found = statistics.example_16()
    answers = np.eye(2)[pd.read_csv(lb.example_data("carcinoma.csv")).to_numpy() - 1]  # slide, item, level
    joint = found["weights"] * np.einsum("sil,kil->ski", answers, found["item_probs"]).prod(axis=2)
    shares = joint / joint.sum(axis=1, keepdims=True)
    assert found["responsibilities"] == approx(shares, abs=1e-9)
    assert found["log_likelihood"] == approx(np.log(joint.sum(axis=1)).sum())
    assert found["log_likelihood"] == approx(-317.2568, abs=5e-5)
    counts = np.einsum("sk,sil->kil", shares, answers)
    assert found["item_probs"] == approx(counts / counts.sum(axis=2, keepdims=True), abs=1e-5)


def test_example_17_stationary_distribution_as_corrected(chains):
    assert chains.example_17(alpha=0.1, beta=0.3) == {"ergodic": True, "stationary": approx([0.75, 0.25])}


def test_example_18_fixation(chains):
    assert chains.example_18()["fixation"] == approx(np.arange(11) / 10)


def test_exercise_19_histories(chains):
    expected = {"DDHHD": approx(0.00648), "HDHHDH": approx(0.081648), "stationary": approx([0.6, 0.4])}
    assert chains.exercise_19() == expected


def test_example_20_jukes_cantor(chains):
    found = chains.example_20()
    expected = [[jukes_cantor(start, end, 3 * 0.1 * 2) for end in "ACGT"] for start in "ACGT"]
    assert found["transition"] == approx(np.array(expected))
    assert found["stationary"] == approx([0.25] * 4)


def test_examples_21_and_22_poisson_process(chains):
    assert chains.example_21()["counts"] == approx(stats.poisson.pmf(range(4), 5))
    assert chains.example_22() == approx({"at_the_start": math.exp(-2.5), "after_two": math.exp(-2.5)})


def test_exercise_23_kimura(chains):
    assert chains.exercise_23()["stationary"] == approx([0.25] * 4)


@pytest.mark.slow
def test_example_24_equals_the_sum_over_sixteen_paths(chains):
    start, move = [0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]]
    emit = [{"A": 0.3, "C": 0.2, "G": 0.2}, {"A": 0.1, "C": 0.4, "G": 0.4}]
    joint = {
        path: start[path[0]]
        * math.prod(move[i][j] for i, j in itertools.pairwise(path))
        * math.prod(emit[state][base] for state, base in zip(path, "CACG", strict=True))
        for path in itertools.product((0, 1), repeat=4)
    }
    found, total = chains.example_24(), sum(joint.values())
    assert found["joint"] == approx(joint[1, 0, 0, 1])
    assert found["marginal"] == approx(total)
    assert list(found["viterbi"]) == ["-+"[state] for state in max(joint, key=joint.get)]
    assert found["in_island"] == approx(sum(np.array(path) * p for path, p in joint.items()) / total)


@pytest.mark.slow
def test_example_25_keeps_the_conserved_blocks_of_the_printed_alignment(chains):
    found = chains.example_25()
    x, y = found["rows"]
    for ours, theirs in [("CTRPNN", "CGRPNN"), ("IGPGQAFYATG", "IGPGRAFFAMG"), ("RQAHC", "RQAHC")]:
        assert x.index(ours) == y.index(theirs)
    assert 0 < found["posterior"] < 0.5
    assert found["log_odds"] > math.log(150)


@pytest.mark.slow
def test_example_26_profiles(chains):
    # The consensus base is seen 3 or 4 times among 4 sites, and each of the 4 bases gets one more.
    assert chains.example_26() == approx({"TATAAT": (4 / 8) ** 3 * (5 / 8) ** 3, "globins_found": 45})


@pytest.mark.slow
def test_example_27_a_chain_is_a_network(script):
    done = script("gene_network")
    assert done.path_probability == approx(0.00648)
    assert lb.parameter_count(done.chain) == 1 + 4 * 2
    assert done.separated


@pytest.mark.slow
def test_example_28_equals_the_sum_over_four_ancestors(script):
    total = 0
    for z1, z2, z3, z4 in itertools.product("ACGT", repeat=4):
        branches = [(z4, "A"), (z1, "C"), (z1, "C"), (z2, "A"), (z2, "G"), (z3, z1), (z3, z2), (z4, z3)]
        total += math.prod(jukes_cantor(*branch, 0.1) for branch in branches) / 4
    assert script("gene_network").column.log_evidence == approx(math.log(total))


def test_example_29_gamma(statistics):
    waiting = 2 * math.exp(-1.4)
    expected = {"shape_3": 2**3 / 2 * 0.7**2 * math.exp(-1.4), "shape_1": waiting, "exponential": waiting}
    assert statistics.example_29() == approx(expected)


@pytest.mark.slow
def test_example_30_equals_the_sum_over_paths_and_ancestors(chains):
    columns = ["AAGG", "CCTT", "ACAC", "GTGT"]
    emit = [
        [quartet(tips, [0.1] * 4, 0.2) for tips in ((a, b, c, d), (a, c, b, d))] for a, b, c, d in columns
    ]
    joint = {
        path: math.prod(0.9 if i == j else 0.1 for i, j in itertools.pairwise(path))
        * math.prod(emit[site][state] for site, state in enumerate(path))
        / 2
        for path in itertools.product((0, 1), repeat=4)
    }
    found, total = chains.example_30(), sum(joint.values())
    assert found["log_likelihood"] == approx(math.log(total))
    assert found["first_topology"] == approx(sum((1 - np.array(z)) * p for z, p in joint.items()) / total)


@pytest.mark.slow
def test_exercise_31_follows_from_counting(script):
    done = script("gene_network")
    adjacency = lb.adjacency_matrix(done.graph).stack()
    assert {"".join(edge) for edge in adjacency[adjacency > 0].index} == {"AB", "AC", "EC", "CD"}
    # A is on in 5 of 9 conditions and E off in 4. Those two always give C, and C gives D; B follows A in 2 of 5.
    assert done.joint.loc[1, 1, 1, 1, 0] == approx(5 / 9 * 4 / 9 * 2 / 5)
    assert done.joint.sum() == approx(1)
    assert done.active.marginals["A"][1] == approx(1)
    assert done.active.marginals["E"][1] == approx(0)
    assert done.trigger.states == {"A": 1, "E": 0}


@pytest.mark.slow
def test_workshop_normal_mean(script):
    found = script("textbook_workshop").normal_mean()
    assert found["mean"] == approx(171)
    assert found["log_likelihood"] == approx(-4 * math.log(2 * math.pi * 64) - 338 / 128)
    assert found["interval"] == approx(stats.norm.interval(0.95, 171, 8 / math.sqrt(8)))


@pytest.mark.slow
def test_workshop_likelihood_of_a_tree(script):
    done = script("jukes_cantor")
    assert f"P(A stays A) over 0.3: {jukes_cantor('A', 'A', 0.3):.6f}" in done.printed
    assert done.pruned == approx(quartet("AACT", [0.1, 0.2, 0.3, 0.15], 0.05))


@pytest.mark.slow
def test_workshop_tagged_animals(script):
    loss = np.array([0.1, 0.15, 0.2] + [0.25] * 17)
    counts = runpy.run_path(str(ROOT / "models" / "tag_survival.py"))["simulate"](1000, loss, death=0.1)

    def log_likelihood(death):
        return stats.binom.logpmf(counts, [1000, *counts[:-1]], (1 - death) * (1 - loss)).sum()

    best = optimize.minimize_scalar(lambda d: -log_likelihood(d), bounds=(0, 0.5), options={"xatol": 1e-9})
    found = script("textbook_workshop").tagged_animals()
    assert found["death"] == approx(best.x, abs=1e-6)
    assert found["log_likelihood"] == approx(-best.fun)
    assert [-best.fun - log_likelihood(end) for end in found["interval"]] == approx(
        [HALF_CHI_SQUARE] * 2, abs=1e-4
    )
    assert found["interval"][0] < 0.1 < found["interval"][1]
