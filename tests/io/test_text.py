import gzip
import os
import threading
import time

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm import InputError
from likebayes_pm.io.text import (
    atomic_output,
    check_output,
    head,
    names_a_file,
    open_text,
    read_text,
    regular_file,
    text_output,
)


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


SUFFIXES = ["", ".gz", ".bz2", ".xz", ".zst", ".GZ"]
# The first 64 kB end in the middle of a two-byte character.
LONG = "\ufeff" + "é" * 40_000 + "".join(f"\r\n{n}" for n in range(30_000))


def written(path, text=LONG):
    with text_output(path) as file:
        file.write(text)
    return path


def piped(folder, content):
    """A named pipe whose first byte comes alone."""

    def feed():
        with open(pipe, "wb") as file:
            file.write(content[:1])
            file.flush()
            time.sleep(0.02)
            file.write(content[1:])

    os.mkfifo(pipe := folder / "pipe")
    threading.Thread(target=feed, daemon=True).start()
    return pipe


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("pipe", [False, True])
def test_what_is_written_is_read_back_whole_after_a_look_at_its_head(tmp_path, suffix, pipe):
    path = written(tmp_path / f"a.txt{suffix}")
    assert (path.read_bytes() == LONG.encode()) == (suffix == "")
    with open_text(piped(tmp_path, path.read_bytes()) if pipe else path) as file:
        assert head(file) == "é" * 32_766
        assert file.read() == LONG[1:].replace("\r\n", "\n")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_a_compressed_file_that_is_cut_or_damaged_is_refused(tmp_path, suffix):
    content = (path := written(tmp_path / f"a{suffix}")).read_bytes()
    versions = [content[:-3], content[:7]]
    if suffix != ".zst":  # whose checksum is optional
        versions.append(content[:200] + bytes(200) + content[400:])
    for damaged in versions:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged or cut short"):
            read_text(path)


def test_compression_is_told_from_the_content_and_not_the_name(tmp_path):
    (tmp_path / "unpacked.gz").write_text("a\n")
    (tmp_path / "packed.xz").write_bytes(gzip.compress(b"a") + gzip.compress(b"\n"))
    assert read_text(tmp_path / "unpacked.gz") == read_text(tmp_path / "packed.xz") == "a\n"


def test_a_pipe_is_copied_for_code_that_reads_twice(tmp_path):
    with regular_file(piped(tmp_path, b"a,b\n")) as copy:
        assert read_text(copy) == read_text(copy) == "a,b\n"
    assert not copy.parent.exists()


def test_a_path_is_told_from_a_sequence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "genes").touch()
    for dots_are_symbols in (False, True):
        for path in (tmp_path / "absent", "genes", "absent.fasta", "data/absent", "a.b.fa.gz"):
            assert names_a_file(path, dots_are_symbols=dots_are_symbols)
        for other in ("ACGT", "AC..GT..", "A" * 5000 + ".fa", ["a.fa"]):
            assert not names_a_file(other, dots_are_symbols=dots_are_symbols)
    assert names_a_file("ACDE.FGH")
    assert not names_a_file("ACDE.FGH", dots_are_symbols=True)
