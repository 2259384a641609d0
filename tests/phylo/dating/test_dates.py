"""Reading dates, and root-to-tip regression."""

import datetime

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.phylo.dating.dates import dates_differ, sampling_span, tip_dates
from likebayes_pm.phylo.dating.starts import depths
from tests.phylo.dating.test_coordinates import random_tree

NOON = 2008 + 60.5 / 366  # of 1 March, in a leap year
MARCH = (2008 + 60 / 366, 2008 + 91 / 366)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        *[(day, (NOON, NOON)) for day in ("2008-03-01", "2008/3/1", datetime.date(2008, 3, 1))],
        *[(day, (NOON, NOON)) for day in (pd.Timestamp("2008-03-01"), np.datetime64("2008-03-01"))],
        *[(day, (NOON, NOON)) for day in ("01-Mar-2008", "1 MAR 2008")],
        *[(month, MARCH) for month in ("2008-03", "Mar-2008", "2008-03-XX", pd.Period("2008-03"))],
        *[(year, (2008, 2009)) for year in (2008, "2008", "2008-XX-XX")],
        *[(exact, (2008, 2008)) for exact in (2008.0, "2008.0", "2008,0")],
        *[(span, (2007.5, 2008.5)) for span in ((2007.5, 2008.5), "[2007.5:2008.5]")],
        ("2007/2008", (2007, 2009)),
    ],
)
def test_the_forms_of_a_date(entry, expected):
    np.testing.assert_allclose(tip_dates({"a": entry}, ["a"]), [expected], rtol=1e-12)


def test_whole_numbers_off_the_calendar_are_exact():
    assert tip_dates({"a": 0, "b": 2000}, "ab").tolist() == [[0, 0], [2000, 2000]]


def test_a_number_off_the_calendar_is_refused_among_calendar_dates():
    with pytest.raises(lb.InputError, match="'b' is 20090, which is no calendar date"):
        tip_dates({"a": "2009-05-16", "b": 20090}, "ab")
    assert tip_dates({"a": "2009-05-16", "b": -4500}, "ab")[1, 0] == -4500  # an ancient sample


@pytest.mark.parametrize(
    ("ranges", "span", "differ"),
    [
        ([(1, 1), (3, 3), (0, 9)], (1, 3), True),
        ([(1, 2), (2, 3)], (1, 3), True),
        ([(1, 2), (1, 2)], (1, 2), False),
        ([(2, 2), (2, 2), (1, 3)], (2, 2), False),
        ([(2, 2), (2, 3)], (2, 2), True),
    ],
)
def test_vague_dates_neither_widen_the_span_nor_make_dates_differ(ranges, span, differ):
    assert (sampling_span(np.array(ranges)), dates_differ(np.array(ranges))) == (span, differ)


def test_dates_at_the_ends_of_names():
    found = tip_dates("names", ["A/Perth/16/2009", "x|2008-03-01", "P03h1995", "y_2001.25", "z_2008-03"])
    np.testing.assert_allclose(
        found, [(2009, 2010), (NOON, NOON), (1995, 1996), (2001.25,) * 2, MARCH], rtol=1e-12
    )


@pytest.mark.parametrize(
    "text",
    [
        "taxon,date\na,2001.5\nb,2003\n",
        "a\t2001.5\nb\t2003\n",
        "Sampling dates\n\nName;Host;Collection date\nb;duck;2003\nother;hen;\na;hen;2001,5\n",
        "accession,date,known_to\na,2001.5,day\nb,2003.0,year\n",
        "2\na 2001.5\nb 2003\n",  # the layout of LSD
    ],
)
def test_a_table_of_dates(tmp_path, text):
    (tmp_path / "dates.txt").write_text(text)
    assert tip_dates(tmp_path / "dates.txt", "ab").tolist() == [[2001.5, 2001.5], [2003, 2004]]


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ({"b": 2001}, "no date for 'a'"),
        ({"a": "03/04/2008"}, "date of 'a' is '03/04/2008'"),
        ({"a": "2008-02-30"}, "no such date"),
        ({"a": 20080301}, "may spell a date"),
        ({"a": (2009.0, 2008.0)}, "earlier date first"),
        (pd.DataFrame({"name": ["a", "a"], "date": [2001, 2002]}), "both 2001 and 2002"),
        (pd.DataFrame({"name": ["a"], "age": [3000]}), "seems to hold ages"),
        (pd.DataFrame({"name": ["a"], "year": [2001], "month": [3]}), "Name the one with the dates"),
        ("names", "does not end in a date"),
    ],
)
def test_bad_dates_are_refused(dates, message):
    with pytest.raises(lb.InputError, match=message):
        tip_dates(dates, ["a"])


@pytest.mark.parametrize("seed", range(8))
def test_no_root_on_a_grid_fits_better(seed):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, 7).with_lengths(rng.exponential(size=12))
    dates = dict(zip(tree.taxa, depths(tree.lengths, tree.parents)[:7] + rng.normal(0, 0.5, 7), strict=True))
    line = lb.root_to_tip(tree, dates, permutations=0)
    assert line.tree.lengths.sum() == pytest.approx(tree.lengths.sum())
    for clade in tree.unrooted().clades()[:-1]:
        rooted = tree.rooted(*clade)
        for share in np.linspace(0, 2, 9):
            lengths = rooted.lengths.copy()
            lengths[rooted.parents == 12] *= [share, 2 - share]
            other = lb.root_to_tip(rooted.with_lengths(lengths), dates, reroot=False, permutations=0)
            assert (
                other.rate <= 0
                or (other.tips["residual"] ** 2).sum() >= (line.tips["residual"] ** 2).sum() - 1e-9
            )


@pytest.mark.parametrize("seed", range(8))
def test_tips_of_unknown_date_do_not_move_the_line(seed):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, 9).with_lengths(rng.exponential(size=16))
    dates = dict(zip(tree.taxa, depths(tree.lengths, tree.parents)[:9] + rng.normal(0, 0.5, 9), strict=True))
    line = lb.root_to_tip(tree, dates | dict.fromkeys(tree.taxa[:3], (-50, 90)))
    pruned = lb.root_to_tip(tree.select(tree.taxa[3:]), dates)
    assert (line.left_out, line.tree.taxa) == (list(tree.taxa[:3]), tree.taxa)
    assert (line.rate, line.root_date) == pytest.approx((pruned.rate, pruned.root_date))
    assert line.p_value == pytest.approx(pruned.p_value, abs=0.07)  # three standard errors at most


def test_a_wrong_date_is_an_outlier(tmp_path):
    tree = lb.read_tree(lb.example_data("dengue4.nwk"))
    dates = {taxon: int(taxon[-4:]) for taxon in tree.taxa}
    line = lb.root_to_tip(tree, dates)
    assert line.p_value < 0.01
    assert "Mexico_1984" in lb.root_to_tip(line.tree, dates | {"Mexico_1984": 1934}, reroot=False).outliers
    lb.save(line, tmp_path / "line.nc")
    assert repr(lb.load(tmp_path / "line.nc")) == repr(line)


def test_dates_without_signal_give_uniform_p_values():
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 12).with_lengths(rng.exponential(size=22))
    dates = [dict(zip(tree.taxa, rng.random(12), strict=True)) for _ in range(100)]
    p_values = np.array([lb.root_to_tip(tree, d, permutations=39, random_seed=rng).p_value for d in dates])
    assert abs(p_values.mean() - 0.5125) < 3 * np.sqrt(1 / 12 / 100)


def test_two_clades_of_one_date_each_are_no_signal():
    tree = "(((a:1,b:1):1,(c:1,d:1):1):1,((e:1,f:1):1,(g:1,h:1):1):9);"
    line = lb.root_to_tip(tree, dict.fromkeys("abcd", 2000.0) | dict.fromkeys("efgh", 2010.0))
    assert (line.clusters, line.p_value) == (2, 1.0)
