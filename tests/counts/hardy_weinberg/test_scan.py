"""Scans of VCF, BCF and bed files, against direct counts, the single-locus test and PLINK's tables."""

import io
import re
import tracemalloc
from collections import Counter

import cyvcf2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from likebayes_pm.cli.commands.hardy_weinberg_scan import command
from tests.counts.helpers import GENOTYPES, write_bed, write_vcf

pytestmark = pytest.mark.filterwarnings("error")
LEFT_OUT = ["n_missing", "n_half", "n_haploid", "n_polyploid"]


def test_odd_calls_are_left_out_and_reported(tmp_path):
    calls = ["./1", "0/.", "1", "0/1/1", "./.", ".", "././.", "0|0", "1/0", "0|1", "1/1"]
    scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", [("G", calls), ("G", ["./."] * 11)]))
    assert scan[GENOTYPES + LEFT_OUT].to_numpy().tolist() == [[1, 2, 1, 3, 2, 1, 1], [0, 0, 0, 11, 0, 0, 0]]
    assert scan.loc[1, "allele_freq":].isna().all()


def test_the_scan_agrees_with_the_single_locus_test_and_model(tmp_path):
    rng = np.random.default_rng(1)
    alts = ["G", "G,T", "C", "G,T,C,AA,AC,AG"]
    records = [(alt, [f"{a}/{b}" for a, b in rng.integers(alt.count(",") + 2, size=(60, 2))]) for alt in alts]
    scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records), random_seed=3, replicates=2000)
    assert scan["n_alleles"].tolist() == [2, 3, 2, 7]
    assert (scan["exact_p_se"] > 0).tolist() == [False, False, False, True]
    for (_, calls), row in zip(records, scan.itertuples(), strict=True):
        one = lb.hardy_weinberg_test(calls, random_seed=3, replicates=2000)
        assert (row.exact_p, row.mid_p, row.inbreeding) == pytest.approx(
            (one.exact_p, one.mid_p, one.inbreeding)
        )
        counts = lb.genotype_counts(calls)
        ratio = lb.evidence(lb.hardy_weinberg(counts)).log - lb.evidence(lb.multinomial(counts)).log
        assert one.log_evidence - one.log_evidence_free == pytest.approx(ratio)
        assert row.log_bayes_factor == pytest.approx(one.log_bayes_factor)
        own = 2 * row.n_AA + row.n_Aa
        interval = stats.beta.interval(0.95, own + 1, 120 - own + row.n_alleles - 1)
        assert (row.allele_freq_lower, row.allele_freq_upper) == pytest.approx(interval)


@given(samples=st.integers(1, 300), populations=st.integers(1, 4), seed=st.integers(0, 99))
def test_bed_counts_equal_direct_counts(tmp_path_factory, samples, populations, seed):
    rng = np.random.default_rng(seed)
    dosages = rng.choice([0, 1, 2, -127], (samples, 5))
    names = rng.choice(list("abcd")[:populations], samples)
    scan = lb.hardy_weinberg_scan(
        write_bed(tmp_path_factory.mktemp("bed") / "a.bed", dosages), population=names
    )
    expected = [
        [(dosages[names == name, v] == d).sum() for d in (0, 1, 2, -127)]
        for v in range(5)
        for name in np.unique(names)
    ]
    assert scan[[*GENOTYPES, "n_missing"]].to_numpy().tolist() == expected
    assert scan["population"].tolist() == np.unique(names).tolist() * 5


def test_bed_males_are_haploid_on_x_and_everybody_on_y(tmp_path):
    dosages = np.tile([[0], [1], [2], [0], [2], [2], [1]], 4)
    properties = {
        "sex": [2, 2, 2, 1, 1, 1, 1],
        "chromosome": ["1", "23", "X", "Y"],
        "bp_position": [1, 10, 20, 1],
    }
    path = write_bed(tmp_path / "a.bed", dosages, **properties)
    plain = lb.hardy_weinberg_scan(path)[[*GENOTYPES, "n_missing", "n_haploid"]].to_numpy().tolist()
    assert plain == [[2, 2, 3, 0, 0], [1, 1, 1, 1, 3], [1, 1, 1, 1, 3], [0, 0, 0, 2, 5]]
    for sex in (True, tmp_path / "a.fam"):
        sexed = lb.hardy_weinberg_scan(tmp_path / "a", sex=sex, x_range=(15, 30))
        assert sexed[["n_male_A", "n_male_a"]].to_numpy().tolist() == [[0, 0], [0, 0], [1, 2], [0, 0]]
        assert sexed["exact_p"][2] == pytest.approx(lb.hardy_weinberg_test([1, 1, 1], males=[1, 2]).exact_p)
    assert lb.hardy_weinberg_scan(path, autosomes=29)["n_haploid"].tolist() == [0, 0, 3, 5]


def test_wrong_assumptions_about_ploidy_are_refused(tmp_path):
    dosages = np.random.default_rng(0).binomial(2, 0.5, (400, 2))
    with pytest.raises(lb.InputError, match="autosomes="):
        lb.hardy_weinberg_scan(write_bed(tmp_path / "fish.bed", dosages, chromosome=["23", "24"]))
    with pytest.raises(lb.InputError, match="chromosome 29"):
        lb.hardy_weinberg_scan(write_bed(tmp_path / "cow.bed", dosages, chromosome=["1", "29"]))
    path = write_vcf(tmp_path / "x.vcf", [("G", ["0/0", "1/1"] * 50)], "chrX")
    with pytest.raises(lb.InputError, match="x_range="):
        lb.hardy_weinberg_scan(path, sex=["M"] * 100)
    assert lb.hardy_weinberg_scan(path, sex=["M"] * 100, x_range=(1, 9))["n_male_a"].item() == 50


def test_bcf_gives_the_result_of_vcf(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", ["0/1", "1", "./."]), ("G,T", ["0/2", "1/2", "0/0"])])
    source = cyvcf2.VCF(str(path))
    writer = cyvcf2.Writer(str(tmp_path / "a.bcf"), source, mode="wb")
    for record in source:
        writer.write_record(record)
    writer.close()
    assert lb.hardy_weinberg_scan(tmp_path / "a.bcf").equals(lb.hardy_weinberg_scan(path))


def test_empty_lines_of_a_vcf_are_passed_over(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", ["0/1", "1/1"]), ("G,T", ["0/2", "1/2"])])
    clean = lb.hardy_weinberg_scan(path)
    path.write_text(path.read_text().replace("\n1\t2", "\n\r\n1\t2") + "\n\t\t\n  \n\n")
    assert lb.hardy_weinberg_scan(path).equals(clean)


def test_counts_are_read_by_label():
    table = pd.DataFrame({"snp": ["x", "y"], "aa": [1, 4], "AA": [81, 83], "Aa": [18, 13]})
    scan = lb.hardy_weinberg_scan(table)
    assert scan["snp"].tolist() == ["x", "y"]
    assert scan.drop(columns="snp").equals(lb.hardy_weinberg_scan([[81, 18, 1], [83, 13, 4]]))
    x_linked = lb.hardy_weinberg_scan(table.assign(male_A=[40, 3], male_a=[2, 9]))
    assert x_linked["exact_p"][1] == pytest.approx(lb.hardy_weinberg_test([83, 13, 4], males=[3, 9]).exact_p)


def test_memory_does_not_grow_with_the_variants(tmp_path):
    def peak(variants):
        (tmp_path / "a.fam").write_text("f s 0 0 0 -9\n" * 40)
        (tmp_path / "a.bim").write_text("1 rs 0 1 A G\n" * variants)
        (tmp_path / "a.bed").write_bytes(b"\x6c\x1b\x01" + np.random.default_rng(0).bytes(10 * variants))
        tracemalloc.start()
        assert sum(map(len, lb.iter_hardy_weinberg_scan(tmp_path / "a.bed"))) == variants
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    lb.hardy_weinberg_scan(write_bed(tmp_path / "warm.bed", np.ones((2, 2))))
    assert peak(600_000) < 1.2 * peak(150_000)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("bed", lambda b: b[:-1], "fewer genotypes"),
        ("bed", lambda b: b + b"\0\0", "more genotypes"),
        ("bed", lambda b: b"chr1\t5\t9\n", "not a variant-major"),
        ("bim", lambda b: b + b"1\trs\n", "six fields"),
        ("bim", lambda b: b + b"1 rs 0 1e5 A G\n", "Variant 4 .* '1 rs 0 1e5 A G'"),
        ("bim", lambda b: b + b"1 rs 0 5 A G T\n", "six fields"),
        ("bim", lambda b: b"\xff" + b, "not UTF-8"),
        ("bim", lambda b: b"", "more genotypes"),
        ("fam", lambda b: b"a b\n" + b, "Line 1"),
        ("vcf", lambda b: b.replace(b"0/1", b"0/2"), "1:1 .* ALT does not list"),
        ("vcf", lambda b: b.replace(b"\t1/1", b""), "after 1:1"),
        ("vcf", lambda b: b.replace(b"1/1", b"A/G"), "after 1:1"),
        ("vcf", lambda b: b.removesuffix(b"\t0/0\t1/1\n"), "after 1:1"),
        ("vcf", lambda b: b + b"1 3 . A G . . . GT 0/1 1/1\n", "after 1:2 .* tabs"),
        ("vcf", lambda b: b + b"# a note\n", "after 1:2"),
        ("vcf", lambda b: b"\xef\xbb\xbf" + b, "must start with"),
        ("vcf", lambda b: b[: b.index(b"\n1\t") + 1], "no variants"),
    ],
)
def test_damaged_files_are_refused(tmp_path, suffix, damage, message):
    write_bed(tmp_path / "a.bed", np.ones((6, 3)))
    write_vcf(tmp_path / "a.vcf", [("G", ["0/0", "0/1"]), ("G", ["0/0", "1/1"])])
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lb.InputError, match=message):
        lb.hardy_weinberg_scan(path)


def test_the_command_streams_a_table_and_keeps_text_as_text(tmp_path, capsysbinary):
    path = write_vcf(tmp_path / "a.vcf", [("G,T", ["0/0", "0/1", "1/2"])], identifier="=1+1")
    command([path])
    printed = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out), sep="\t")
    assert printed["id"].item() == "'=1+1"
    command([path], out=tmp_path / "scan.csv.gz")
    pd.testing.assert_frame_equal(
        lb.read_table(tmp_path / "scan.csv.gz", text=["chrom"]),
        lb.hardy_weinberg_scan(path),
        check_dtype=False,
    )
    with pytest.raises(lb.InputError, match="already exists"):
        command([path], out=tmp_path / "scan.csv.gz")


def test_a_bim_file_may_have_any_white_space(tmp_path):
    write_bed(tmp_path / "a.bed", np.ones((6, 3)))
    (tmp_path / "a.bim").write_bytes("\ufeff1\trs1\t0\t5\tA\tG\r\n\n 1  é 0.5\t7 AT G \r2 . 0 9 C T".encode())
    sites = lb.hardy_weinberg_scan(tmp_path / "a.bed").iloc[:, :5].to_numpy().tolist()
    assert sites == [["1", 5, "rs1", "G", "A"], ["1", 7, "é", "G", "AT"], ["2", 9, ".", "T", "C"]]


def test_several_files_are_scanned_in_turn(tmp_path):
    paths = [write_vcf(tmp_path / f"{c}.vcf", [("G", ["0/0", "0/1"])] * int(c), c) for c in "191"]
    paths.append(write_bed(tmp_path / "a.bed", np.ones((2, 70))))
    apart = pd.concat(map(lb.hardy_weinberg_scan, paths), ignore_index=True)
    assert lb.hardy_weinberg_scan(paths).equals(apart)
    assert pd.concat(lb.iter_hardy_weinberg_scan(paths), ignore_index=True).equals(apart)
    with pytest.raises(lb.InputError, match=r"counts\.csv is not a VCF"):
        lb.hardy_weinberg_scan([paths[0], "counts.csv"])
    with pytest.raises(lb.InputError, match="population_column="):
        lb.hardy_weinberg_scan(paths[0], population="super_pop")
    with pytest.raises(TypeError, match="populations"):
        next(lb.iter_hardy_weinberg_scan(paths[0], populations=[1, 2]))


def test_chosen_columns_equal_those_of_the_whole_scan(tmp_path):
    counts = pd.DataFrame({"id": ["x", "y"], "AA": [81, 0], "Aa": [18, 0], "aa": [1, 0]}, ["u", "v"])
    for source in (counts, write_vcf(tmp_path / "a.vcf", [("G", ["0/0", "0/1"]), ("G,T", ["./."] * 2)])):
        whole = lb.hardy_weinberg_scan(source)
        for columns in (["exact_p", "id"], ["allele_freq_upper"], ["id"]):
            assert lb.hardy_weinberg_scan(source, columns=columns).equals(whole[columns])
        with pytest.raises(lb.InputError, match=r"has 'p'.*'allele_freq'"):
            lb.hardy_weinberg_scan(source, columns=["p"])


def test_departures_are_counted_and_plotted(tmp_path, capsys):
    fits, none, every = ["0/0", "0/1", "0/1", "1/1"] * 10, ["0/0", "1/1"] * 20, ["0/1"] * 40
    records = [("G", fits + none), ("G", every + every), ("G", ["0/0"] * 40 + fits)]
    path, panel = write_vcf(tmp_path / "a.vcf", records), tmp_path / "panel.csv"
    panel.write_text("sample,pop\n" + "".join(f"s{i},{'$_'[i // 40]}x\n" for i in range(80)))
    arguments = [path, path, "--population", panel, "--seed", 1, "--out", tmp_path / "scan.tsv"]
    assert main(["hardy-weinberg-scan", *map(str, arguments)]) == 0
    assert capsys.readouterr().out.split()[-6:] == ["_x", "6", "6", "4", "2", "2"]
    found = lb.hardy_weinberg_departures(lb.hardy_weinberg_scan(path, population=panel))
    assert found.to_numpy().tolist() == [[3, 2, 1, 1, 0], [3, 3, 2, 1, 1]]
    genome, _, uniform = lb.plot_hardy_weinberg_scan(tmp_path / "scan.tsv").axes
    assert genome.lines[-2].get_ydata().min() > 6 > genome.lines[0].get_ydata().max()
    assert [text.get_text() for text in uniform.get_legend().get_texts()] == ["$x", "_x"]


def beside_plink(shared, case, **options):
    scan = lb.hardy_weinberg_scan(shared / case["data"][0], by_allele=True, **options)
    plink = pd.read_csv(shared / case["expect"]["table"], sep="\t", dtype={"CHROM": str})
    if "population" in scan:
        scan = scan[scan["population"] == "YRI"]
    if plink["CHROM"][0] == "X":
        scan = scan[scan["pos"].between(2_699_521, 154_931_043)]
    assert (
        scan[["chrom", "pos", "ref", "alt", "allele"]].to_numpy().tolist()
        == plink.iloc[:, :5].to_numpy().tolist()
    )
    return scan.reset_index(drop=True), plink


def assert_p_values(scan, exact, mid):
    np.testing.assert_allclose(scan["exact_p"], exact, rtol=1e-5)
    # PLINK takes off half of every tied table, and we half of the observed one.
    half = scan["exact_p"] - scan["mid_p"]
    ties = ((exact - mid) / half).round().clip(1)
    assert (ties == 1).mean() > 0.9
    np.testing.assert_allclose(scan["mid_p"] - (ties - 1) * half, mid, rtol=1e-5)


@pytest.mark.parametrize("name", ["vcf_1kg_all", "vcf_1kg_yri", "vcf_hapmap_exome"])
def test_plink_references(shared, reference, name):
    case = reference("counts", name)
    scan, plink = beside_plink(
        shared, case, population=shared / case["data"][1] if case["data"][1:] else None
    )
    assert (
        scan[GENOTYPES].to_numpy().tolist()
        == plink[["HOM_A1_CT", "HET_A1_CT", "TWO_AX_CT"]].to_numpy().tolist()
    )
    assert_p_values(scan, plink["P"], plink["MIDP"])
    assert (scan["exact_p"] < 0.001).sum() == case["expect"]["rows_with_P_below_0_001"]
    assert (
        scan["n_missing"][scan["allele"] == scan["ref"]].sum()
        == case["expect"]["whole_file"]["missing_calls"]
    )


@pytest.mark.parametrize("file", ["1kg_chrX.vcf.gz", "1kg_chrX_halfcalls.vcf.gz"])
def test_plink_reference_on_x(shared, reference, file):
    case = reference("counts", "vcf_1kg_chrX") | {"data": [f"data/counts/{file}"]}
    scan, plink = beside_plink(shared, case, sex=shared / "data/counts/1kg_panel.tsv")
    assert (
        scan[[*GENOTYPES, "n_male_A", "n_male_a"]].to_numpy().tolist()
        == plink.iloc[:, 6:11].to_numpy().tolist()
    )
    assert_p_values(scan, plink["P"], plink["MIDP"])
    females, _ = beside_plink(shared, case)
    assert_p_values(females, plink["FEMALE_ONLY_P"], plink["FEMALE_ONLY_MIDP"])
    assert (females["n_half"] + females["n_haploid"] == 551).all()


@pytest.mark.parametrize(
    "name",
    [
        "complexfile_passed_000",
        "passed_body_alt",
        "passed_body_samples",
        "passed_ploidy_000",
        "passed_ploidy_001",
        "passed_symbolic_duplicates",
    ],
)
def test_the_files_of_the_vcf_specification(shared, reference, name):
    def column(call):
        alleles = re.split("[/|]", call)
        if set(alleles) == {"."}:
            return "n_missing"
        if len(alleles) != 2:
            return "n_haploid" if len(alleles) == 1 else "n_polyploid"
        return "n_half" if "." in alleles else GENOTYPES[2 - alleles.count("0")]

    case = reference("counts", f"vcf43_{name}")
    scan = lb.hardy_weinberg_scan(shared / case["data"][0])
    for (chrom, pos, calls), (_, row) in zip(case["expect"], scan.iterrows(), strict=True):
        assert (row["chrom"], row["pos"]) == (str(chrom), pos)
        assert Counter(row[GENOTYPES + LEFT_OUT].to_dict()) == Counter(map(column, Counter(calls).elements()))


def test_an_allele_that_nobody_has_changes_no_interval(tmp_path):
    calls = ["0/0", "0/1", "1/1", "1/1"]
    unseen = ",".join("A" + "C" * length for length in range(1, 40))
    records = [("G", calls), (f"G,{unseen}", calls), ("G", ["0/0"] * 4), (unseen, ["0/0"] * 4)]
    bounds = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records)).filter(like="allele_freq")
    assert bounds[1::2].to_numpy() == pytest.approx(bounds[::2].to_numpy())
