"""Data as users type and save it: each form gives the clean result, or an error that names the cause."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.counts.latent_class.answers import read_answers
from likebayes_pm.counts.tables import category_counts
from likebayes_pm.counts.univariate.reading import read_observations
from likebayes_pm.io.genotypes.locus import parse_genotypes
from tests.counts.helpers import saved

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "data",
    [
        [0, 2, 0, 5],
        [0.0, 2.0, None, 0.0, 5.0],
        {5: 1, 0: 2, 2: 1},
        pd.Series([0, 2, 0, 5], pd.Index([1900, 1901, 1903, 1904], name="year"), name="count"),
        pd.Series({0: 2, 2: 1, 5: 1}, name="frequency"),
        {"count": [0, 2, 5], "frequency": [2, 1, 1]},
        "year,count\n1900,0\n1901,2\n1902,0\n1903,NA\n1904,5\n",
        "plate;colonies\na;0\nb;2\nc;0\nd;5\n",
        "Var1,Freq\n0,2\n2,1\n5,1\n",
        "depth,count\n0,2\n2,1\n5,1\n",
        "frequency,count,remark\n2,0,\n1,2,odd\n1,5,\n",
        "0\n2\n0\n5\n",
    ],
)
def test_lists_and_frequency_tables(tmp_path, data):
    observed = read_observations(saved(tmp_path, data), "counts", discrete=True)
    assert np.bincount(observed.values, observed.frequencies).tolist() == [2, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    "data",
    [{"y": 1, "x": 2}, ["x", "y", "x"], "kind,n\ny,1\nx,2\n", "y,x\n1,2\n", pd.Series({"y": 1, "x": 2})],
)
def test_category_counts_are_read_by_label(tmp_path, data):
    assert category_counts(saved(tmp_path, data), "counts", ["x", "y", "z"])[0].tolist() == [2, 1, 0]


def test_answers_keep_their_labels(tmp_path):
    answers = read_answers(saved(tmp_path, "id,pain,grade\np,yes,10\nq,no,\nr,NA,9\n"))
    assert (answers.subjects, answers.levels) == (["p", "q", "r"], ["9", "10", "no", "yes"])
    assert answers.codes.tolist() == [[3, 1], [2, -1], [-1, 0]]
    tabulated = read_answers({"a": [0, 1], "b": [1, 1], "Freq": [2, 1]})
    assert (tabulated.codes.tolist(), tabulated.frequencies.tolist()) == ([[0, 1], [1, 1]], [2, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lb.poisson([1.7, 2.2]), r"counts\[0\] is 1.7"),
        (lambda: lb.poisson([-1, 2]), r"counts\[0\] is -1"),
        (lambda: lb.poisson([]), "no observations"),
        (lambda: lb.poisson([1, 2], exposure=[1, 0]), r"exposure\[1\] is 0"),
        (lambda: lb.poisson([1, 2], exposure=[1, 2, 3]), "each of the 2 rows"),
        (lambda: lb.poisson([1, 2], truncate=(5, None)), "None of counts"),
        (lambda: lb.poisson(pd.Series([1, 1, 4]).value_counts()), "could be a frequency table"),
        (lambda: lb.poisson(pd.DataFrame({"mutations": [1, 2], "sites": [3, 4]})), "column="),
        (lambda: lb.poisson({1: 2, 3: -1}), r"frequencies\[1\] is -1"),
        (lambda: lb.binomial([3, 11], 10), r"successes\[1\] is 11"),
        (lambda: lb.binomial(3, None), "trials"),
        (lambda: lb.hardy_weinberg([81, 18.5, 1]), "18.5"),
        (lambda: lb.hardy_weinberg([81, 18]), "three counts"),
        (lambda: lb.hardy_weinberg([81, 18, 1, 4, 7, 9]), "three counts"),
        (lambda: lb.hardy_weinberg([0, 0, 0]), "Every count"),
        (lambda: lb.hardy_weinberg({"AA": 81, "Aa": 18, "bb": 1}), "unknown or mistyped"),
        (lambda: lb.hardy_weinberg({"AA": 81, "AG": 18, "gg": 1}), "case matters"),
        (lambda: lb.hardy_weinberg({"AA": 81, "het": 18, "aa": 1}), "'het'"),
        (lambda: lb.hardy_weinberg({"AA": 8, "Aa": -1}), r"\['Aa'\] is -1"),
        (lambda: lb.hardy_weinberg(["A/G", "A/T"], alleles=["A", "G"]), "unknown alleles 'T'"),
        (lambda: lb.hardy_weinberg(["Aa", "Aa"], sex=["F", "M"]), "A male"),
        (lambda: lb.hardy_weinberg([[1, 2], [3, 4]]), "both sides"),
        (lambda: lb.hardy_weinberg({"A": 1, "C": 2}, phenotypes="ABO"), "unknown labels 'C'"),
        (lambda: lb.hardy_weinberg({"x": 1}, phenotypes={"x": ["AA", "Aa"]}), "'aa'"),
        (lambda: lb.hardy_weinberg([1, 2, 3], fst=0.1), "no parameter fst"),
        (lambda: lb.hardy_weinberg([1, 2, 3], allele_freq=0.9, inbreeding=-0.5), "at least -0.111"),
        (lambda: lb.hardy_weinberg({"a": [1, 2, 3], "b": [1, 2, 3]}, inbreeding="free"), "cannot go with"),
        (lambda: lb.multinomial([5]), "two or more"),
        (lambda: lb.multinomial({"x": 1, "y": 2}, probs={"x": 0.5, "z": 0.5}), "unknown labels 'z'"),
        (
            lambda: lb.dirichlet_multinomial(pd.DataFrame({"a": [1, "l", 3], "b": [1, 2, 3]})),
            r"\[1, 'a'\] is 'l'",
        ),
        (lambda: lb.dirichlet_multinomial([[1, 2], [3, None]]), "missing"),
        (lambda: lb.normal([2.0, 2.0]), "all equal"),
        (lambda: lb.gamma([1.0, 0.0]), r"values\[1\] is 0"),
        (lambda: lb.multivariate_normal(np.eye(3), correlation=-0.9), "positive definite"),
        (lambda: lb.multivariate_normal(np.eye(3), correlation=pm.Uniform.dist(-1, 1)), "LKJCorr"),
        (lambda: lb.tag_survival([8, 9], released=10), r"counts\[1\] is 9"),
        (lambda: lb.tag_survival([8, None, 2], released=10), "none missing"),
        (lambda: lb.latent_class({"a": [0, 1] * 30, "age": np.arange(60)}), "'age' has 60"),
        (lambda: lb.latent_class({"a": [0, 1] * 15 + ["#REF!"], "b": [0] + [1] * 30}), "'#REF!' once"),
        (lambda: lb.hardy_weinberg(["AA", "Aa", "aa", "AA checked"]), "mistyped"),
        (lambda: lb.hardy_weinberg(pd.DataFrame({"id": ["i1", "i2"]})), "Cannot tell"),
        (lambda: lb.diagnostic_test((12, 10)), "more than its trials"),
        (lambda: lb.reads_needed(1.0, read_length=100, genome_size=1e6), "below 1"),
        (lambda: lb.hardy_weinberg_scan([[1, 2.5, 3]]), "2.5"),
        (lambda: lb.plot_simplex([1, 2]), "three categories"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(lb.InputError, match=message):
        call()


def test_whole_number_labels_are_labels():
    counts = pd.Series({1: 40, 2: 9})
    assert category_counts(counts, "counts", [2, 1])[0].tolist() == [9, 40]
    for exposure in (pd.Series({2: 5.0, 1: 3.0}), {2: 5.0, 1: 3.0}):
        observed = read_observations(counts, "counts", discrete=True, exposure=exposure)
        assert (observed.labels, observed.sizes.tolist()) == ([1, 2], [3, 5])
    assert read_observations([4, 7], "counts", discrete=True, exposure={1: 5, 0: 3}).sizes.tolist() == [3, 5]
    males = parse_genotypes(["1/1", "1/2"], males=pd.Series({2: 7, 1: 4})).males
    assert males.tolist() == [[4, 7]]


def test_a_frequency_table_may_have_text_for_its_numbers():
    observed = read_observations({"1.5": 3, "-2": 4}, "values", discrete=False)
    assert (observed.values.tolist(), observed.frequencies.tolist()) == ([1.5, -2], [3, 4])


def test_numbered_categories_with_a_count_column_are_one_vector(tmp_path):
    model = lb.multinomial(saved(tmp_path, "face,count\n1,8\n2,12\n3,9\n"))
    assert model.coords["category"] == (1, 2, 3)
    assert model["observed_counts"].get_value().tolist() == [8, 12, 9]


SORTED = pd.DataFrame({"genotype": ["AA", "A", "a"], "sex": list("FMM")}, [2, 0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lb.exponential(pd.DataFrame({"time": [2.5, 0.7], "status": [1, 1]})), "column="),
        (lambda: lb.exponential(pd.DataFrame({"time": [1, 2], "frequency": [9, 4]})), "column="),
        (lambda: lb.poisson(pd.DataFrame({"day": [1, 2], "frequency": [9, 4]})), "column="),
        (lambda: lb.poisson(pd.Series({0: 109, 1: 65}, name="frequency")), "could be a frequency table"),
        (lambda: lb.dirichlet_multinomial({"site": range(1, 6), "a": [3] * 5, "b": [4] * 5}), "name it id"),
        (lambda: lb.hardy_weinberg(["1/2", "1/1", "0/0"]), "only in 0/0"),
        (lambda: lb.hardy_weinberg(SORTED["genotype"].to_numpy(), sex=SORTED["sex"]), "another order"),
    ],
)
def test_data_with_two_readings_is_refused(call, message):
    with pytest.raises(lb.InputError, match=message):
        call()


@pytest.mark.parametrize("columns", [["depth", "sites"], ["sites", "depth"], ["remarks", "sites", "depth"]])
def test_a_depth_histogram_is_read_by_its_column_names(columns):
    table = pd.DataFrame({"depth": [1, 2, 4], "sites": [10, 5, 5], "remarks": "none"})
    assert lb.fit_ml(lb.read_depth(table[columns])).estimates["depth"].item() == pytest.approx(2)
