"""Many loci and populations: the files, the likelihood, and the moment estimates."""

import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import likebayes_pm as lb
from benchmarks.population_genetics import simulated_study
from likebayes_pm.counts.hardy_weinberg.loci import frequency_kernels, kernels
from likebayes_pm.io.genotypes.study import count_study

CATS = Path(__file__).resolve().parents[4] / "shared" / "data" / "counts"
SMALL = pd.DataFrame(
    {
        "pop": list("1111222333"),
        "a": ["1/1", "1/2", "2/2", "1/1", "2/2", "2/3", "3/3", "1/3", "1/1", None],
        "b": ["1/1", "1/1", "1/2", "2/2", "1/2", "1/2", "2/2", "1/1", "1/1", "1/2"],
    }
)


def terms(counts, freq, f, fst):
    """The kernel's results for one sample at one locus."""
    pairs, first = np.column_stack(np.triu_indices(len(freq))), np.array([0, len(freq)])
    summaries = kernels.sample_summaries(np.array([counts]), pairs, first, np.array([[sum(counts)]]))
    found = kernels.sample_gradient(*summaries, first, np.array(freq), np.array([[f]]), np.array([[fst]]))
    return found[0], np.concatenate([part.ravel() for part in found[1:]])


@pytest.mark.parametrize(("f", "fst"), [(0.0, 0.2), (0.3, 0.0), (0.3, 0.2), (0.97, 0.9)])
def test_a_sample_has_the_probability_of_drawing_it_from_an_urn(f, fst):
    freq, people = [0.5, 0.3, 0.2], [(0, 0), (0, 0), (0, 1), (1, 1), (1, 2), (2, 2)]
    total = 0.0
    for identical in itertools.product([False, True], repeat=len(people)):
        prob, drawn = 1.0, []
        for (a, b), is_copy in zip(people, identical, strict=True):
            prob *= f * (a == b) if is_copy else (1 - f) * (1 + (a != b))
            for gene in (a,) if is_copy else (a, b):
                prob *= (freq[gene] * (1 - fst) + drawn.count(gene) * fst) / (1 - fst + len(drawn) * fst)
                drawn.append(gene)
        total += prob
    assert terms([2, 1, 0, 1, 1, 1], freq, f, fst)[0] == pytest.approx(math.log(360 * total), abs=1e-10)


@pytest.mark.parametrize("counts", [[700, 200, 100], [40_000, 10_000, 30_000]])  # most terms are left out
def test_a_large_sample_has_the_integral_over_its_own_frequency(counts):
    def integrand(q):
        probs = [q * (0.4 + 0.6 * q), 1.2 * q * (1 - q), (1 - q) * (1 - 0.6 * q)]
        return math.exp(stats.multinomial.logpmf(counts, sum(counts), probs) - found) * stats.beta.pdf(
            q, 6.3, 2.7
        )

    found, centre = terms(counts, [0.7, 0.3], 0.4, 0.1)[0], (counts[0] + counts[1] / 2) / sum(counts)
    width = 5 / math.sqrt(sum(counts))
    assert integrate.quad(integrand, centre - width, centre + width)[0] == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_the_gradient_is_that_of_finite_differences(seed):
    rng = np.random.default_rng(seed)
    k = (2, 3, 5, 25)[seed % 4]
    counts = rng.poisson(rng.choice([0.5, 4, 60]), k * (k + 1) // 2).tolist()
    point = np.append(rng.dirichlet(np.full(k, 5)), rng.uniform(0.01, 0.9, 2))

    def at(x):
        return terms(counts, x[:k], *x[k:])

    differences = [(at(point + step)[0] - at(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(k + 2)]
    assert at(point)[1] == pytest.approx(differences, rel=1e-5, abs=1e-3)


def test_stick_breaking_has_the_right_inverse_jacobian_and_gradient():
    is_last, x, weights = np.array([0, 0, 1, 1, 0, 1]), np.array([0.3, -1.0, 2.0]), np.arange(6.0)
    freq, log_jacobian = frequency_kernels.break_sticks(x, is_last)
    assert frequency_kernels.stick_log_odds(freq, is_last) == pytest.approx(x)
    moved = [np.append(*frequency_kernels.break_sticks(x + step, is_last)) for step in 1e-7 * np.eye(3)]
    derivatives = (np.array(moved) - np.append(freq, log_jacobian)) / 1e-7
    assert np.linalg.slogdet(derivatives[:, [0, 1, 4]])[1] == pytest.approx(log_jacobian, abs=1e-5)
    gradient = frequency_kernels.break_sticks_pullback(x, is_last, weights, 2.0)
    assert gradient == pytest.approx(derivatives @ np.append(weights, 2), abs=1e-5)


def test_a_null_allele_gives_the_genotypes_of_those_who_could_be_typed():
    table = pd.DataFrame({"L": ["A/A"] * 5 + ["A/G"] * 3 + ["G/G"] * 2}).rename_axis(columns="locus")
    model = lb.hardy_weinberg(table, allele_freq={"L A": 0.6, "L G": 0.4}, inbreeding=0.1, null_freq=0.2)
    p = np.array([0.48, 0.32, 0.2])
    pairs = 0.9 * np.outer(p, p) + 0.1 * np.diag(p)
    seen = np.array([pairs[0, 0] + 2 * pairs[0, 2], 2 * pairs[0, 1], pairs[1, 1] + 2 * pairs[1, 2]])
    assert lb.log_likelihood(model) == pytest.approx(
        stats.multinomial.logpmf([5, 3, 2], 10, seen / seen.sum())
    )


def test_without_inbreeding_it_is_the_model_of_one_locus():
    values = {"allele_freq": [0.5, 0.3, 0.2], "fst": 0.15}
    one = lb.hardy_weinberg(SMALL[["pop", "a"]], population="pop", **values)
    many = lb.hardy_weinberg(lb.read_genotypes(SMALL, loci=["a"]), **values)
    assert lb.log_likelihood(many) == pytest.approx(lb.log_likelihood(one))


def test_the_simulator_has_the_model_s_moments_and_keeps_each_sample_s_size():
    model = lb.hardy_weinberg(
        simulated_study(np.random.default_rng(1), 300, 6, 30, 3), inbreeding=0.2, fst=0.1
    )
    study = count_study(lb.read_genotypes(simulated_study(np.random.default_rng(1), 300, 6, 30, 3)))
    drawn = pm.draw(model["genotypes"], random_seed=1, mode="FAST_COMPILE")
    assert (np.add.reduceat(drawn, study.first_genotype, axis=1) == 30).all()
    found = model["genotypes"].owner.op.likelihood(model, model["genotypes"]).statistics(drawn)
    assert [found["F_IS"], found["F_ST"]] == pytest.approx([0.2, 0.1], abs=0.02)  # four standard errors


def test_moment_estimates_are_those_of_hierfstat():
    # hierfstat 0.5-11: wc() on SMALL, with genotypes written as 11, 12 and so on.
    found = lb.f_statistics(SMALL, random_seed=1).loc["all"]
    assert [found["fst"], found["fis"]] == pytest.approx([0.1281902687, 0.3307984791], abs=1e-9)


@pytest.mark.skipif(not CATS.exists(), reason="needs ../shared")
@pytest.mark.parametrize("suffix", ["gen", "dat", "str"])
def test_one_study_in_three_formats_gives_hierfstat_s_results(suffix):
    path = CATS / f"nancycats.{suffix}"
    found = lb.f_statistics(path, random_seed=1).loc["all"]
    assert [found["fst"], found["fis"]] == pytest.approx([0.08494959407, 0.12058900869], abs=1e-10)
    assert lb.f_statistics(path, by="locus")["fis"].iloc[3] == pytest.approx(-0.0014516806, abs=1e-9)
    scan = lb.hardy_weinberg_scan(path, replicates=100, random_seed=1)
    assert len(scan) == 9 * 17
    # basic.stats(), which rounds to four places.
    assert scan["fis"][:3].tolist() == pytest.approx([-0.1831, 0.0782, 0.1456], abs=1e-4)
    assert scan["expected_heterozygosity"][:3].tolist() == pytest.approx([0.6339, 0.789, 0.7803], abs=1e-4)


WANTED = [["98/102", "7/7"], ["102/102", ""], ["", "7/9"], ["98/98", "9/9"]]
FILES = {
    "a.gen": "Title\nL1,L2\nPOP\nx , 102098 0707\nn, 102102\n 0000\n\npop\ny,000000\t0709\ns, 098098 0909\n",
    "genepop.txt": "Title\r\nL1\r\nL2\r\nPop\r\nn, 098102 007007\r\nn, 102102 007000\r\nPop\r\ns, 0 007009\r\n"
    "s, 098098 009009",
    "a.dat": "2 2 102 3\nL1\nL2\n1 98102 7007\n1 102102 0\n2 0 007009\n2 98098 9009\n",
    "two_rows.str": "L1 L2\na 1 98 7\na 1 102 7\nb 1 102 -9\nb 1 102 -9\nc 2 -9 7\nc 2 -9 9\nd 2 98 9\nd 2 98 9\n",
    "one_row.str": "a 1 98 102 7 7\nb 1 102 102 -9 -9\nc 2 -9 -9 7 9\nd 2 98 98 9 9\n",
    "flag.stru": "a 1 1 98 102 7 7\nb 1 1 102 102 0 0\nc 2 0 0 0 7 9\nd 2 1 98 98 9 9\n",
    "distances.str": "L1 L2\n-1 50\na 1 98 102 7 7\nb 1 102 102 0 0\nc 2 0 0 7 9\nd 2 98 98 9 9\n",
    "one.csv": "id,pop,L1,L2\na,n,102/98,7/7\nb,n,102/102,NA\nc,s,,7/9\nd,s,98/98,9/9\n",
    "digits.csv": "Pop;Ind;L1;L2\nn;a;98102;707\nn;b;102102;0\ns;c;0;709\ns;d;98098;909\n",
    "two.tsv": "sample\tpopulation\tL1_1\tL1_2\tL2_1\tL2_2\na\tn\t98\t102\t7\t7\nb\tn\t102\t102\t-9\t-9\n"
    "c\ts\t\t\t7\t9\nd\ts\t98\t98\t9\t9\n",
    "genalex.csv": "2,4,2,2,2,\nCats,,,n,s,\nInd,Pop,L1,,L2,\na,n,98,102,7,7\nb,n,102,102,0,0\nc,s,0,0,7,9\n"
    "d,s,98,98,9,9\n",
    "short_title.csv": "2,4,2\nCats,,\nInd,Pop,L1,,L2,\na,n,98,102,7,7\nb,n,102,102,0,0\nc,s,0,0,7,9\n"
    "d,s,98,98,9,9\n",
    "write_table.txt": '"pop" "L1" "L2"\n"a" "n" 98102 7007\n"b" "n" 102102 NA\n'
    '"c" "s" NA 7009\n"d" "s" 98098 9009\n',
    "numbered.csv": "pop,M_1,M_2\nn,102/98,7/7\nn,102/102,\ns,,7/9\ns,98/98,9/9\n",
    "floats.csv": "pop,Aa,Ab,Ba,Bb\nn,98.0,102.0,7.0,7.0\nn,102.0,102.0,,\ns,,,7.0,9.0\ns,98.0,98.0,9.0,9.0\n",
    "same_names.csv": "id,pop,L1,L1,L2,L2\na,n,98,102,7,7\nb,n,102,102,0,0\nc,s,0,0,7,9\nd,s,98,98,9,9\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_genotypes(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    table = lb.read_genotypes(tmp_path / name)
    assert table.fillna("").to_numpy().tolist() == WANTED
    assert pd.factorize(table.index.get_level_values("population"))[0].tolist() == [0, 0, 1, 1]
    pd.testing.assert_frame_equal(lb.read_genotypes(table), table)
    assert lb.hardy_weinberg_scan(tmp_path / name)["n"].tolist() == [2, 1, 1, 2]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gen", "T\nL1\nL2\nPop\na, 0101 0102\nb, 0101\n", "Line 6 .* 1 genotypes"),
        ("a.gen", "T\nL1\nPop\na, 0101\nb, 01x1\n", "Line 5 .* '01x1'"),
        ("a.gen", "T\nL1\nPop\na, 01\nb, 02\n", "haploid"),
        ("a.dat", "1 2 9 1\nL1\nL2\n1 11 12\n1 11\n", "Line 5"),
        ("a.str", "a 1 5 6\na 1 5 7\nb 1 5 6\nb 1 6 6\nc 1 5 6\n", "second row"),
        ("a.str", "a 1 33 5\na 1 33 7\nb 1 41 5\nb 1 41 6\n", "loci="),
        ("a.csv", "pop,left,right\nn,135,143\nn,135,135\n", "single alleles"),
        ("a.csv", "pop,L_1,L_2\nn,135,143\nn,137,weak\n", "'weak'"),
        ("a.csv", "pop,year,L1\nn,2019,1/2\nn,2020,1/1\n", "'year'"),
        ("a.csv", "pop,L1\n" + 5 * "Hill,1/2\n" + "hill.,1/1\n", "Individual 6 .* Spell them alike"),
        ("a.csv", "pop,wing,L1,L2\nn,1204,1/2,1/1\nn,1311,1/1,1/2\n", "'wing'"),
        ("a.csv", "tag,pop,L1\n" + "".join(f"{1101 + i},n,0102\n" for i in range(30)), "'tag'"),
        ("a.csv", "pop,L1,L2\nn,1/2,1/2/3\nn,1/1,1/2\n", "not two alleles"),
        ("a.csv", "pop,L1,L2\nn,1/2,1/2\n,1/1,1/2\n", "no population"),
    ],
)
def test_a_bad_file_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(lb.InputError, match=message):
        lb.read_genotypes(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inbreeding_by": "locus"}, "free"),
        ({"inbreeding": {"a": 0.1, "b": 0.2}}, "inbreeding_by="),
        ({"inbreeding": -0.1}, "from 0 to 1"),
        ({"males": [1, 2]}, "many loci"),
        ({"allele_freq": 0.5}, "sum to 1"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.hardy_weinberg(SMALL, **options)


def test_a_locus_keeps_its_digits_when_a_spreadsheet_drops_leading_zeros():
    table = pd.DataFrame({"pop": "n", "three": [7012, 12012, 7007], "two": [712, 1212, 1007]})
    found = lb.read_genotypes(table).to_dict("list")
    assert found == {"three": ["7/12", "12/12", "7/7"], "two": ["7/12", "12/12", "7/10"]}


def test_a_first_column_of_names_holds_the_individuals_whatever_its_heading():
    names = [f"cow{i}" for i in range(30)]
    table = lb.read_genotypes(pd.DataFrame({"Animal": names, "pop": "n", "L1": "1/2"}))
    assert table.index.get_level_values("individual").tolist() == names


def test_a_row_of_the_scan_counts_the_commonest_allele():
    table = pd.DataFrame({"pop": "n", "L": ["1/3", "3/3", "3/3", "2/3", "2/2"], "M": "5/5"})
    scan = lb.hardy_weinberg_scan(table)
    assert scan[["allele", "n_AA", "n_Aa", "n_aa"]].to_numpy().tolist() == [["3", 2, 2, 1], ["5", 5, 0, 0]]
    assert scan["exact_p"][0] == pytest.approx(lb.hardy_weinberg_test(table["L"]).exact_p)


def test_a_model_s_own_order_of_loci_and_populations_is_followed():
    fst, nulls = {"3": 0.3, "1": 0.1, "2": 0.02}, {"b": 0.2, "a": 0.01}
    freq = {"a 1": 0.5, "a 2": 0.3, "a 3": 0.2, "b 1": 0.6, "b 2": 0.4}
    with pm.Model(coords={"population": list(fst), "locus": list(nulls)}) as own:
        drift = pm.Data("drift", list(fst.values()), dims="population")
        null = pm.Data("null", list(nulls.values()), dims="locus")
        lb.hardy_weinberg(SMALL, allele_freq=freq, fst=drift, fst_by="population", null_freq=null)
    by_label = lb.hardy_weinberg(SMALL, allele_freq=freq, fst=fst, fst_by="population", null_freq=nulls)
    assert lb.log_likelihood(own) == pytest.approx(lb.log_likelihood(by_label))
    with pm.Model(coords={"population": ["x"]}), pytest.raises(lb.InputError, match="the labels 'x'"):
        lb.hardy_weinberg(SMALL)


def test_calls_for_one_locus_point_to_the_scan():
    with pytest.raises(lb.InputError, match="hardy_weinberg_scan"):
        lb.hardy_weinberg_test(lb.read_genotypes(SMALL))
    with pytest.raises(lb.ModelError, match="by_allele=True"):
        lb.population_frequencies(lb.hardy_weinberg(SMALL))


@pytest.mark.slow
def test_f_st_is_not_shrunk_when_there_are_two_populations():
    fit = lb.fit_ml(
        lb.hardy_weinberg(simulated_study(np.random.default_rng(2), 300, 2, 50, 3), inbreeding="free")
    )
    for name, truth in (("fst", 0.1), ("inbreeding", 0.05)):
        assert fit.estimates[name].item() == pytest.approx(truth, abs=3.5 * fit.std_errors[name].item())
