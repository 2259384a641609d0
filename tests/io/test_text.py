import gzip
import os

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm import InputError
from likebayes_pm.io.text import atomic_output, check_output, read_text


def write(path, text, overwrite=False, then=lambda: None):
    with atomic_output(path, overwrite) as temporary:
        temporary.write_text(text)
        then()


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    write(path := tmp_path / "out.txt", "old")
    with pytest.raises(KeyboardInterrupt):
        write(path, "new", overwrite=True, then=interrupt)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, hard_links, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    path = tmp_path / "out.txt"
    with pytest.raises(InputError, match="already exists"):
        write(path, "ours", then=lambda: write(path, "theirs"))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_a_link_is_written_through(tmp_path):
    write(tmp_path / "real", "old")
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new", overwrite=True)
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "message"), [(".", "is a folder"), ("a/b", "no folder"), ("x" * 300, "too long")]
)
def test_a_bad_output_path_is_found_early(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, overwrite=True)


def test_the_size_limit_counts_unpacked_text(tmp_path):
    (path := tmp_path / "big.gz").write_bytes(gzip.compress(b"0" * 10**6))
    with pytest.raises(InputError, match="over 1,000 characters"):
        read_text(path, limit=1000)


@pytest.mark.parametrize(
    ("name", "write", "value", "start"),
    [
        ("a.fasta.gz", lb.write_alignment, {"a": "ACGT", "b": "ACGA"}, b">a\nACGT\n"),
        ("a.nwk.gz", lb.write_tree, "(a:1,b:2);", b"(a:1.0,b:2.0);"),
        ("a.nex.GZ", lb.write_tree, "(a:1,b:2);", b"#NEXUS"),
        ("a.tsv.gz", lb.write_table, pd.DataFrame({"a": [1], "b": ["x"]}), b"a\tb\n1\tx\n"),
    ],
)
def test_a_file_named_gz_is_gzipped(tmp_path, name, write, value, start):
    write(value, tmp_path / name)
    assert gzip.decompress((tmp_path / name).read_bytes()).startswith(start)


def test_other_compressed_names_hold_what_they_say(tmp_path):
    table = pd.DataFrame({"a": [1], "b": ["x"]})
    for name in ("a.csv.bz2", "a.csv.xz"):
        lb.write_table(table, tmp_path / name)
        assert pd.read_csv(tmp_path / name).equals(table)
    with pytest.raises(lb.InputError, match=r"End the name in \.gz"):
        lb.write_table(table, tmp_path / "a.csv.zip")
