"""Damage and slips in variant files, tables of samples and tables of counts are heeded or refused."""

import gzip

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.counts.tables import count_table
from likebayes_pm.counts.univariate.observations import read_observations
from tests.counts.hardy_weinberg.test_scan import write_vcf
from tests.counts.hardy_weinberg.test_variant_files import counts, fileset, rewritten

pytestmark = pytest.mark.filterwarnings("error")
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


def test_an_allele_that_nobody_has_changes_no_interval(tmp_path):
    unseen = ",".join("A" + "C" * length for length in range(1, 40))
    records = [("G", CALLS), (f"G,{unseen}", CALLS), ("G", ["0/0"] * 4), (unseen, ["0/0"] * 4)]
    bounds = lb.hardy_weinberg_scan(write_vcf(tmp_path / "a.vcf", records)).filter(like="allele_freq")
    assert bounds[1::2].to_numpy() == pytest.approx(bounds[::2].to_numpy())


def colonies(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return read_observations(tmp_path / "a.csv", "counts", discrete=True, column="n").values.tolist()


@pytest.mark.parametrize("header", ["plate", ""])
@pytest.mark.parametrize("names", ["ABC", "579"])
def test_a_sum_without_a_name_is_refused(tmp_path, header, names):
    text = f"{header},n\n" + "".join(f"{name},{n}\n" for name, n in zip(names, (12, 15, 9), strict=True))
    assert colonies(tmp_path, text + ",35\n") == [12, 15, 9, 35]
    with pytest.raises(lb.InputError, match="no name"):
        colonies(tmp_path, text + ",36\n")


@pytest.mark.parametrize("row", ["CV,0.25", "CV (%),25"])
def test_a_coefficient_of_variation_is_a_summary(tmp_path, row):
    assert colonies(tmp_path, f"plate,n\nA,12\nB,15\nC,9\nMean,12\n{row}\n") == [12, 15, 9]


TALLIES = pd.DataFrame({"a": [31, 52, 18, 77], "b": [40, 13, 66, 25], "c": [9, 21, 35, 12]}, list("wxyz"))


@pytest.mark.parametrize(
    ("parts", "place", "message"),
    [("abc", 1, "other {}s"), ("abc", 2, "other {}s"), ("ab", 2, "{}s before"), ("bc", 1, "{}s after")],
)
def test_a_total_in_the_middle_of_a_table_is_refused(parts, place, message):
    table = TALLIES.copy()
    table.insert(place, "seen", table[list(parts)].sum(axis=1))
    for kind, turned in (("column", table), ("row", table.T)):
        with pytest.raises(
            lb.InputError, match=f"{kind} 'seen' of table is the sum of the {message.format(kind)}"
        ):
            count_table(turned)
    assert count_table(table.to_numpy()).counts.shape == (4, 4)


@pytest.mark.parametrize(
    "rows",
    [[[31, 71, 40]], [[1, 2, 1], [0, 3, 3], [2, 2, 0]], [[25, 50, 25], [60, 120, 60], [200, 400, 200]]],
)
def test_a_sum_by_chance_or_by_mendels_ratio_is_data(rows):
    assert count_table(pd.DataFrame(rows, columns=["AA", "Aa", "aa"])).counts.tolist() == rows


def test_rounded_percentages_are_not_counts():
    table = pd.DataFrame({"type": list("ABC"), "count": [7, 7, 7], "%": [33, 33, 33]})
    with pytest.raises(lb.InputError, match="percentages"):
        count_table(table)
    assert count_table(table.rename(columns={"%": "5% salt"})).counts.sum() == 120
