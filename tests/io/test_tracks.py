import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.tracks import read_bed, runs, write_bed, write_bedgraph

PLACES = pd.DataFrame({"end": [5, 30.0], "chrom": ["chr1", 'a"b'], "start": [0, 20]})


@given(st.lists(st.booleans(), max_size=12))
def test_runs_are_maximal_and_cover_the_mask(mask):
    starts, ends = runs(mask)
    assert [t for a, b in zip(starts, ends, strict=True) for t in range(a, b)] == list(np.flatnonzero(mask))
    assert (starts[1:] > ends[:-1]).all()


@pytest.mark.parametrize(
    ("more", "first"),
    [
        ({}, "chr1 0 5"),
        ({"score": 7}, "chr1 0 5 . 7"),
        ({"itemRgb": "255,0,0"}, "chr1 0 5 . 0 . 0 5 255,0,0"),
        ({"probability": 0.98765, "name": "x"}, "chr1 0 5 x 988 . 0 5 0 1 5 0 0.98765"),
    ],
)
def test_bed_columns_stand_in_their_standard_places(tmp_path, more, first):
    write_bed(PLACES.assign(**more), tmp_path / "a.bed.gz")
    lines = gzip.decompress((tmp_path / "a.bed.gz").read_bytes()).decode().splitlines()
    assert lines[0].split("\t") == first.split()
    assert lines[1].startswith('a"b\t20\t30')


def test_bedgraph_joins_equal_neighbours_and_leaves_gaps(tmp_path):
    values, positions = [0.5, 0.5001, 1, np.nan, 1, 1], [3, 4, 5, 6, 7, 9]
    write_bedgraph(values, tmp_path / "a.bg", chrom="c", positions=positions)
    track, rest = (tmp_path / "a.bg").read_text().split("\n", 1)
    assert track == "track type=bedGraph name=a.bg"
    assert rest == "c\t3\t5\t0.5\nc\t5\t6\t1\nc\t7\t8\t1\nc\t9\t10\t1\n"
    write_bedgraph([], tmp_path / "empty.bg", chrom="c")
    assert (tmp_path / "empty.bg").read_text() == "track type=bedGraph name=empty.bg\n"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PLACES.assign(chrom="a\tb"), "one word"),
        (PLACES.assign(score=0.5), "whole number from 0 to 1000"),
        (PLACES.assign(strand=1), "strand"),
        (PLACES.assign(end=3), "before its start"),
        (PLACES.drop(columns="end"), "needs the columns 'end'"),
    ],
)
def test_bad_intervals_write_nothing(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        write_bed(table, tmp_path / "a.bed")
    assert not list(tmp_path.iterdir())


def test_bed_is_read_past_its_headers_and_a_bad_line_is_named(tmp_path):
    (tmp_path / "a.bed").write_text("track name=x\r\n#chrom start end\r\n\r\n1\t0\t5\tCpG: 3\r\nchr2 7 9\r\n")
    assert read_bed(tmp_path / "a.bed").to_numpy().tolist() == [["1", 0, 5], ["chr2", 7, 9]]
    (tmp_path / "b.bed").write_text("chr1\t0\t5\nchr1,7,9\n")
    with pytest.raises(InputError, match="Line 2"):
        read_bed(tmp_path / "b.bed")
