"""The tests of one locus, against enumeration in exact fractions and other programs' recorded values."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.counts.hardy_weinberg.exact_test import ExactTest
from likebayes_pm.counts.hardy_weinberg.scan.beta_intervals import BetaIntervals

pytestmark = pytest.mark.filterwarnings("error")


def splits(total, parts):
    for cuts in itertools.combinations_with_replacement(range(total + 1), parts - 1):
        yield tuple(np.diff([0, *cuts, total]).tolist())


def brute_force(table, males):
    """The exact p and mid-p, from every table of the same numbers of females and males."""
    pairs = list(itertools.combinations_with_replacement(range(len(males)), 2))

    def copies(genotypes, haploid):
        return [
            m + sum(n * pair.count(a) for n, pair in zip(genotypes, pairs, strict=True))
            for a, m in enumerate(haploid)
        ]

    def weight(genotypes, haploid):
        mixed = sum(n for n, (a, b) in zip(genotypes, pairs, strict=True) if a != b)
        return Fraction(2**mixed, math.prod(map(math.factorial, (*genotypes, *haploid))))

    wanted, own = copies(table, males), weight(table, males)
    everything = itertools.product(splits(sum(table), len(pairs)), splits(sum(males), len(males)))
    weights = [weight(*other) for other in everything if copies(*other) == wanted]
    tail = sum(w for w in weights if w <= own)
    return float(tail / sum(weights)), float((tail - own / 2) / sum(weights))


def assessed(table, males, method="auto", replicates=1):
    return ExactTest(method, replicates, 1).assess(np.array([table]), np.array([males]), len(males))


@st.composite
def small_loci(draw):
    k = draw(st.integers(2, 4))
    cells = k * (k + 1) // 2
    females = draw(st.lists(st.integers(0, cells - 1), min_size=1, max_size={2: 25, 3: 7, 4: 4}[k]))
    males = draw(st.lists(st.integers(0, k - 1), max_size={2: 8, 3: 3, 4: 2}[k]))
    return np.bincount(females, minlength=cells).tolist(), np.bincount(
        np.array(males, int), minlength=k
    ).tolist()


@given(small_loci())
def test_enumeration_equals_brute_force(locus):
    found = assessed(*locus)
    assert (found.exact_p[0], found.mid_p[0]) == pytest.approx(brute_force(*locus), rel=1e-9)


@given(st.tuples(*[st.integers(0, 3000)] * 3).filter(any))
def test_two_alleles_equal_the_sum_over_heterozygote_counts(table):
    a, b = 2 * table[0] + table[1], 2 * table[2] + table[1]
    logs = {
        h: h * math.log(2) - sum(math.lgamma(n + 1) for n in ((a - h) // 2, h, (b - h) // 2))
        for h in range(a % 2, min(a, b) + 1, 2)
    }
    tail = np.logaddexp.reduce([x for x in logs.values() if x <= logs[table[1]] + 1e-9])
    assert assessed(table, [0, 0]).log10_exact_p[0] * math.log(10) == pytest.approx(
        tail - np.logaddexp.reduce(list(logs.values())), abs=1e-8
    )


@pytest.mark.parametrize(
    ("table", "males"),
    [
        ([30, 20, 12], [0, 0]),
        ([30, 20, 5], [20, 14]),
        ([9, 3, 5, 4, 1, 3], [4, 0, 3]),
        ([0, 3, 5, 3, 1, 18, 7, 1, 5, 2], [0] * 4),
    ],
)
def test_monte_carlo_agrees_with_enumeration(table, males):
    simulated = assessed(table, males, "monte_carlo", 100_000)
    assert abs(simulated.exact_p - assessed(table, males).exact_p) < 4 * simulated.exact_p_se


def test_two_of_each_gives_one_p_value_by_every_route():
    calls = ["AA", "AA", "Aa", "aA", "aa", "aa"]
    found = [
        lb.hardy_weinberg_test([2, 2, 2]).exact_p,
        lb.hardy_weinberg_test(calls, method="enumeration").exact_p,
        lb.hardy_weinberg_test(calls, alleles="Aab").exact_p,
        lb.hardy_weinberg_test(calls, males=[0, 0]).exact_p,
        lb.hardy_weinberg_scan([[2, 2, 2]])["exact_p"].item(),
    ]
    assert found == pytest.approx([0.480519] * 5, abs=1e-6)


def test_recorded_figures():
    assert lb.hardy_weinberg_test([81, 18, 1]).bayes_factor == pytest.approx(10.4687, abs=1e-4)
    assert 1 / lb.hardy_weinberg_test([50, 0, 50]).bayes_factor == pytest.approx(3.5e28, rel=0.01)
    four = lb.hardy_weinberg_test(lb.example_data("genotypes_four_allele.csv"))
    assert (four.method, four.df, four.exact_p) == ("enumeration", 6, pytest.approx(0.0174423344437))
    assert "0.0174423" in repr(four)


def test_the_x_linked_chi_square_counts_males():
    found = lb.hardy_weinberg_test([25, 50, 25], males={"a": 70, "A": 30})
    p = 130 / 300
    expected = 100 * np.array([p * p, 2 * p * (1 - p), (1 - p) ** 2, p, 1 - p])
    assert found.df == 2
    assert found.chi_square_p == pytest.approx(stats.chisquare([25, 50, 25, 30, 70], expected, ddof=2).pvalue)


def test_a_test_survives_saving(tmp_path):
    found = lb.hardy_weinberg_test([83, 13, 4])
    lb.save(found, tmp_path / "test.nc")
    again = lb.load(tmp_path / "test.nc")
    assert repr(again) == repr(found)
    assert again.genotypes.equals(found.genotypes)


@pytest.mark.parametrize("prob", [0.01, 0.5, 0.95, 0.9999, 1 - 1e-9])
def test_intervals_have_six_digits(prob):
    a, b = np.round(10 ** np.random.default_rng(0).uniform(0, 9, (2, 3000))).astype(np.int64)
    a[:900], b[:900] = np.mgrid[1:150:5, 1:150:5].reshape(2, -1)  # across the switch to the expansion
    intervals = BetaIntervals(prob)
    intervals(np.array([a[:100], b[:100]]) - 1)  # some are then remembered
    np.testing.assert_allclose(
        intervals(np.array([a, b]) - 1)[1:], stats.beta.interval(prob, a, b), rtol=1e-6
    )


@pytest.mark.parametrize("name", ["hw_81_18_1", "hw_ordinary", "hw_edges", "hw_large_n"])
def test_two_allele_references(reference, name):
    for case in reference("counts", name)["expect"]:
        found = lb.hardy_weinberg_test(case["counts"])
        assert (found.exact_p, found.mid_p) == pytest.approx(
            (case["exact_p"], case["mid_p"]), rel=1e-8, abs=0
        )
        fields = {
            "freq_A": found.allele_freq["A"],
            "log10_exact_p": found.log10_exact_p,
            "chi2": found.chi_square,
            "chi2_p": found.chi_square_p,
            "lrt": found.likelihood_ratio,
            "f": found.inbreeding,
            "log_ml_hwe": found.log_evidence,
            "log_ml_saturated": found.log_evidence_free,
            "log_bf_hwe_vs_saturated": found.log_bayes_factor,
        }
        if (
            case["lrt"] or 1
        ) > 1e-9:  # below that the recorded statistic is rounding error, and its root matters
            fields["lrt_p"] = found.likelihood_ratio_p
        expected = {key: math.nan if case[key] is None else case[key] for key in fields}
        assert fields == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("name", ["hw_four_allele", "hw_eight_allele", "hw_rhesus"])
def test_many_allele_references(shared, reference, name):
    case = reference("counts", name)
    found, expect = lb.hardy_weinberg_test(shared / case["data"][0], random_seed=1), case["expect"]
    assert (found.allele_freq * 2 * expect["n"]).tolist() == pytest.approx(expect["allele_counts"])
    assert (
        found.df,
        found.chi_square,
        found.likelihood_ratio,
        found.log_evidence,
        found.log_evidence_free,
    ) == pytest.approx(
        [expect[key] for key in ("df", "chi2", "lrt", "log_ml_hwe", "log_ml_saturated")], abs=1e-6
    )
    error = math.hypot(found.exact_p_se, expect.get("exact_p_se", 0))
    assert found.exact_p == pytest.approx(expect["exact_p"], abs=4 * error or 1e-9)
