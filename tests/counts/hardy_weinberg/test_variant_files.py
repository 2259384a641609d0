"""PLINK filesets, VCFs and tables of samples: each column and code is heeded as PLINK 2 heeds it, or refused."""

import bz2
import contextlib
import gzip
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from tests.counts.helpers import FUZZED, GENOTYPES, counts, fileset, mutations, piped, rewritten, write_vcf

pytestmark = pytest.mark.filterwarnings("error")
WITH_MALES = [*GENOTYPES, "n_male_A", "n_male_a"]
TEXTBOOK = ["0/0"] * 81 + ["0/1"] * 18 + ["1/1"]


@pytest.fixture
def two_families(tmp_path):
    """Both families number their members from 1. The northern ones are male."""
    fam = "".join(
        f"{family} {i} 0 0 {sex} -9\n" for family, sex in (("north", 1), ("south", 2)) for i in "123"
    )
    return fileset(tmp_path, fam, "1 a 0 5 G A\nX b 0 9 G A\n", [[0, 0, 0, 2, 2, 1], [0, 0, 2, 0, 1, 1]])


ROWS = [(family, i) for family in ("north", "south") for i in "123"]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{f} {i} {f[0]}\n" for f, i in ROWS),
        "".join(f"{f}\t{i}\t{1 + (f == 'south')}\n" for f, i in [("east", "9"), *ROWS[::-1]]),
        "FID,IID,age,pop\n" + "".join(f"{f},{i},4,{f[0]}\n" for f, i in ROWS),
        "#FID\tIID\tCATPHENO\n" + "".join(f"{f}\t{i}\t{f[0]}\n" for f, i in ROWS),
        "sample,pop\n" + "".join(f"{f}_{i},{f[0]}\n" for f, i in ROWS),
        "".join(f"{f} {i} 0 0 1 -9\n" for f, i in ROWS),
    ],
)
def test_a_sample_is_its_family_and_its_name(two_families, text):
    with piped(text.encode()) as panel:
        assert counts(lb.hardy_weinberg_scan(two_families, population=panel))[:2] == [[3, 0, 0], [0, 1, 2]]


def test_a_fam_file_gives_families_and_sexes(two_families):
    fam = two_families.with_suffix(".fam")
    for population in (fam, {row: row[0] for row in ROWS}):
        assert counts(lb.hardy_weinberg_scan(two_families, population=population))[:2] == [
            [3, 0, 0],
            [0, 1, 2],
        ]
    assert counts(lb.hardy_weinberg_scan(two_families, sex=fam), WITH_MALES)[1] == [1, 2, 0, 2, 1]
    with pytest.raises(lb.InputError, match="several families"):
        lb.hardy_weinberg_scan(two_families, population={"1": "x", "2": "y"})


@pytest.mark.parametrize(
    "text",
    [
        "s0 s0 FIN\ns1 s1 GBR\ns2 s2 FIN\ns3 s3 NA\n",
        "0 s0 FIN\n0 s1 GBR\n0 s2 FIN\n",
        "s0\tFIN\ns1\tGBR\ns2\tFIN\n",
        "other,GBR\ns0,FIN\ns1,GBR\ns2,FIN\n",
        "#IID\tgroup\ns0\tFIN\ns1\tGBR\ns2\tFIN\ns3\tNA\n",
        "who,where\ns0,FIN\ns1,GBR\ns2,FIN\n",
    ],
)
def test_cluster_files_go_with_a_vcf(tmp_path, text):
    (tmp_path / "within.txt").write_text(text)
    path = write_vcf(tmp_path / "a.vcf", [("G", ["0/0", "0/1", "1/1", "1/1"])])
    scan = lb.hardy_weinberg_scan(path, population=tmp_path / "within.txt")
    assert counts(scan, ["population", *GENOTYPES]) == [["FIN", 1, 0, 1], ["GBR", 0, 1, 0]]
    assert scan.attrs["notes"] == ["Left out 1 sample without a population."]


def test_only_founders_are_tested_unless_asked(tmp_path, capsys, caplog):
    fam = "f s0 0 0 1 -9\nf s1 0 0 2 -9\nf s2 s0 s1 1 -9\nf s3 0 absent 2 -9\n"
    path = fileset(tmp_path, fam, "1 a 0 5 G A\n", [[0, 2, 1, 1]])
    vcf = write_vcf(tmp_path / "a.vcf", [("G", ["0/0", "1/1", "0/1", "0/1"])])
    assert counts(lb.hardy_weinberg_scan(path)) == [[1, 0, 1]]
    assert "Left out 2 samples with a parent" in caplog.text
    assert counts(lb.hardy_weinberg_scan(vcf, sex=tmp_path / "a.fam")) == [[1, 0, 1]]
    assert main(["hardy-weinberg-scan", str(path), "--nonfounders", "--columns", "n_Aa"]) == 0
    assert capsys.readouterr().out.split() == ["n_Aa", "2"]
    (tmp_path / "a.fam").write_text(fam.replace(" 0 ", " NA "))
    with pytest.raises(lb.InputError, match="nonfounders=True"):
        lb.hardy_weinberg_scan(path)


@pytest.mark.parametrize("chrom", ["X", "chrx", "23", "0X", "NC_000023.11"])
def test_sexes_may_be_letters_and_an_unknown_one_is_left_out_on_x(tmp_path, chrom):
    fam = "#FID IID PAT MAT SEX PHENO\n" + "".join(f"f s{i} 0 0 {s} -9\n" for i, s in enumerate("Mm1Ff20"))
    path = fileset(tmp_path, fam, f"{chrom} a 0 5 G A\nPAR1 b 0 5 G A\n", [[0, 0, 2, 0, 1, 2, 2]] * 2)
    for sex in (True, ["M", "M", "M", "F", "F", "F", None]):
        scan = lb.hardy_weinberg_scan(path, sex=sex)
        assert counts(scan, [*WITH_MALES, "n_missing"]) == [[1, 1, 1, 2, 1, 1], [3, 1, 3, 0, 0, 0]]
    with pytest.raises(lb.InputError, match="'0', '1'"):
        lb.hardy_weinberg_scan(path, sex=[1, 1, 1, 0, 0, 0, 0])


def test_a_bim_file_may_lack_distances_and_exclude_variants(tmp_path):
    fam, dosages = "f a 0 0 1 -9\nf b 0 0 2 -9\n", [[0, 0], [1, 1], [2, 2]]
    for distance in (" 0", ""):
        bim = f"# made by hand\n1 a{distance} 5 G A\n1 b{distance} -6 G A\n1 c{distance} 7 G A\n"
        scan = lb.hardy_weinberg_scan(fileset(tmp_path, fam, bim, dosages))
        assert counts(scan, ["id", "pos", "ref", *GENOTYPES]) == [
            ["a", 5, "A", 2, 0, 0],
            ["c", 7, "A", 0, 0, 2],
        ]
        assert "1 variant with a negative position" in scan.attrs["notes"][0]
    with pytest.raises(lb.InputError, match=r"no variants.*negative position"):
        lb.hardy_weinberg_scan(fileset(tmp_path, fam, "1 a 0 -5 G A\n" * 3, dosages))


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_a_random_pedigree_gives_the_tables_of_plink(tmp_path):
    rng = np.random.default_rng(0)
    sexes = rng.choice(["1", "2", "M", "f", "0", "-9"], 90)
    fam = "".join(f"f{i % 3} {1 + i // 3} {rng.choice(list('000p'))} 0 {s} -9\n" for i, s in enumerate(sexes))
    bim = "".join(
        f"{c} v{i} 0 {rng.choice([9, 9, -9])} G A\n" for i, c in enumerate(np.repeat([0, 1, 23, 25], 6))
    )
    dosages = rng.choice([0, 0, 1, 2, -127], (24, 90))
    dosages[12:18, np.isin(sexes, ["1", "M"])] = rng.choice([0, 2], (6, np.isin(sexes, ["1", "M"]).sum()))
    path = fileset(tmp_path, fam, bim, dosages)
    run = "plink2 --bfile a --hardy --threads 1 --memory 640 --out o"
    subprocess.run(run.split(), cwd=tmp_path, check=True, capture_output=True)
    theirs = pd.concat(
        pd.read_csv(tmp_path / name, sep="\t", index_col="ID")["P"] for name in ("o.hardy", "o.hardy.x")
    )
    ours = lb.hardy_weinberg_scan(path, sex=True).set_index("id")["exact_p"]
    assert ours.to_dict() == pytest.approx(theirs.to_dict(), rel=1e-5)


def test_x_is_known_by_its_name_or_its_ploidy(tmp_path):
    sex, records = list("MMMFFF"), [("G", ["0", "0", "1", "0/0", "0/1", "0/1"])]
    for chrom in ("chrX", "NC_000023.11", "scaffold_9", "30"):
        scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records, chrom), sex=sex)
        assert counts(scan, WITH_MALES) == [[1, 2, 0, 2, 1]]
    records = [("G", ["0/0", "0/0", "1/1", "0/0", "0/1", "0/1"])]
    with pytest.raises(lb.InputError, match=r"'scaffold_9'.*Rename it X"):
        lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records, "scaffold_9"), sex=sex)
    for chrom in ("chrY", "chrM", "NC_012920.1"):
        scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records, chrom))
        assert counts(scan, [*GENOTYPES, "n_haploid", "n_missing"]) == [[0, 0, 0, 4, 2]]


def test_an_allele_that_nobody_has_changes_no_test(tmp_path):
    alts = ["G", "G,<NON_REF>", "G,<*>", "G,*", "G,T,<*>"]
    scan = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", [(alt, TEXTBOOK) for alt in alts]))
    assert scan["log_bayes_factor"].tolist() == pytest.approx([np.log(10.4687)] * 5, abs=1e-5)
    assert (scan["alt"].tolist(), scan["n_alleles"].tolist()) == (alts, [2, 2, 2, 3, 3])


def test_far_positions_filters_and_absent_genotypes(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", ["0/0", "0/1"])])
    text = path.read_text()
    path.write_text(text.replace("1\t1\t.\tA\tG\t.\t.", "1\t3000000000\t.\tA\tG\t.\tq10"))
    scan = lb.hardy_weinberg_scan(path)
    assert (scan["pos"].item(), scan["n_Aa"].item()) == (3 * 10**9, 1)
    assert "1 variant that failed FILTER" in scan.attrs["notes"][0]
    for broken, message in [
        (text.replace("\tGT\t0/0\t0/1", "\tDS\t0.1\t0.9"), "GT field"),
        (text[:-3], "cut short"),
        (text.replace("GT", "DS"), "GT field"),
        (text.replace("##contig=<ID=1>\n", "").replace("0/1", "NA"), "not a record"),
    ]:
        path.write_text(broken)
        with pytest.raises(lb.InputError, match=message):
            lb.hardy_weinberg_scan(path)


def test_variants_come_through_a_pipe_in_any_compression_but_never_cut_short(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", TEXTBOOK)] * 50)
    plain, clean = path.read_bytes(), lb.hardy_weinberg_scan(path)
    packed = [gzip.compress(plain), bz2.compress(plain), rewritten(path, "wz"), rewritten(path, "wb")]
    for content in [plain, plain.rstrip(), *packed]:
        with piped(content) as pipe:
            assert lb.hardy_weinberg_scan(pipe).equals(clean)
    for content in packed:
        for lost in (4, 28, 60):  # a bgzip file ends in an empty block of 28 bytes
            with piped(content[:-lost]) as pipe, pytest.raises(lb.InputError, match=f"{pipe}.*cut short"):
                lb.hardy_weinberg_scan(pipe)
    with piped(b"AA,Aa,aa\n81,18,1\n") as pipe:
        assert counts(lb.hardy_weinberg_scan(pipe)) == [[81, 18, 1]]


@pytest.mark.parametrize("read", [lb.hardy_weinberg_scan, lb.genotype_counts])
@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.pgen", b"\x6c\x1b\x10\x01\0\0\0\xff", "plink2 --pfile"),
        ("a.pvar", b"#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs1\tA\tG\n", "plink2 --pfile"),
        ("a.ped", b"f a 0 0 1 -9 A A\nf b 0 0 2 -9 A G\n", "--pedmap"),
    ],
)
def test_other_formats_get_advice_that_fits(tmp_path, read, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(lb.InputError, match=advice):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.bed", "a.bim", "a.fam", "within.txt", "sex.csv", "a.vcf"])
def test_a_mutated_file_gives_a_scan_or_an_input_error(two_families, tmp_path, name):
    (tmp_path / "within.txt").write_text("".join(f"{f} {i} {f[0]}\n" for f, i in ROWS))
    (tmp_path / "sex.csv").write_text("FID,IID,sex\n" + "".join(f"{f},{i},F\n" for f, i in ROWS))
    vcf = write_vcf(
        tmp_path / "a.vcf", [("G,<*>", ["0/0", "0|1", "./."]), ("G,T", ["1", "1/2", "0/2"])] * 3, "X"
    )
    options = {"within.txt": {"population": tmp_path / name}, "sex.csv": {"sex": tmp_path / name}}.get(
        name, {}
    )
    for content in mutations((tmp_path / name).read_bytes(), FUZZED):
        (tmp_path / name).write_bytes(content)
        with contextlib.suppress(lb.InputError):
            scan = lb.hardy_weinberg_scan(vcf if name == "a.vcf" else two_families, **options)
            assert (scan["pos"] >= 0).all()
            assert not (scan["exact_p"] > 1).any()


CALLS = ["0/0", "0/1", "1/1", "1/1"]


@pytest.mark.parametrize("kind", [0x20, 0x27, 0x00, 0x01])
def test_a_bcf_whose_calls_are_not_integers_is_refused(tmp_path, kind):
    content = bytearray(gzip.decompress(rewritten(write_vcf(tmp_path / "a.vcf", [("G", CALLS)] * 3), "wb")))
    path = tmp_path / "a.bcf"
    path.write_bytes(content)
    assert counts(lb.hardy_weinberg_scan(path)) == [[1, 1, 2]] * 3
    assert content[-9] == 0x21  # two bytes for each of the last record's samples
    content[-9] = kind
    path.write_bytes(content)
    with pytest.raises(lb.InputError, match=r"Record 3.*damaged GT"):
        lb.hardy_weinberg_scan(path)


def test_a_header_that_lacks_a_sample_is_refused(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", CALLS)])
    path.write_text(path.read_text().replace("\ts1", ""))
    with pytest.raises(lb.InputError, match="a call for each sample"):
        lb.hardy_weinberg_scan(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("record", [1, 9000, 19_999])  # in the first block of text, a later one and the last
def test_surplus_calls_are_refused_in_any_record(tmp_path, pack, record):
    path = write_vcf(tmp_path / "a.vcf", [("G", CALLS)] * 20_000)
    lines = path.read_bytes().splitlines()
    lines[record - 20_000] += b"\t0/1"
    position = lines[record - 20_000].split()[1].decode()
    path.write_bytes(pack(b"\n".join(lines)))
    with pytest.raises(lb.InputError, match=f":{position} .* has 5 calls, but the header names 4 samples"):
        lb.hardy_weinberg_scan(path)


def test_an_empty_line_does_not_hide_two_records_on_one_line(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", CALLS)] * 4)
    *lines, third, fourth = path.read_text().splitlines()
    path.write_text("\n".join([*lines, "", third + "\t", fourth, ""]))
    assert counts(lb.hardy_weinberg_scan(path)) == [[1, 1, 2]] * 4
    path.write_text("\n".join([*lines, "", third + fourth, ""]))
    with pytest.raises(lb.InputError):
        lb.hardy_weinberg_scan(path)


def test_exchanged_sexes_are_refused(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", [("G", ["0", "1", "0/1", "0/0"])], "X")
    with pytest.raises(lb.InputError, match="exchanged"):
        lb.hardy_weinberg_scan(path, sex=[2, 2, 1, 1])


def test_a_scan_says_when_it_leaves_out_males(tmp_path):
    path = fileset(tmp_path, "f a 0 0 1 -9\nf b 0 0 2 -9\n", "X a 0 5 G A\n", [[0, 1]])
    assert "only females" in lb.hardy_weinberg_scan(path).attrs["notes"][0]
    assert not lb.hardy_weinberg_scan(path, sex=True).attrs["notes"]


@pytest.mark.parametrize("population", [[1, 1, -9, 1], ["a", "a", "NONE", "a"]])
def test_the_missing_codes_of_plink_are_no_population(tmp_path, population):
    path = write_vcf(tmp_path / "a.vcf", [("G", CALLS)])
    assert counts(lb.hardy_weinberg_scan(path, population=population)) == [[1, 1, 1]]


def test_a_pedigree_may_spell_out_its_columns(tmp_path):
    rows = "f\ts0\t0\t0\tx\nf\ts1\t0\t0\tx\nf\ts2\ts0\ts1\tx\ng\ts3\t0\t0\tx\n"
    (tmp_path / "a.ped").write_text("Family ID\tIndividual ID\tPaternal ID\tMaternal ID\tPopulation\n" + rows)
    path = write_vcf(tmp_path / "a.vcf", [("G", CALLS)])
    assert counts(lb.hardy_weinberg_scan(path, population=tmp_path / "a.ped")) == [[1, 1, 1]]
