import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from tests.cluster import dask_cluster

FACTORY = """
import os, signal
from pathlib import Path
import likebayes_pm as lb

def build(genotypes: Path, extra: Path | None = None):
    if os.environ.get("KILL_AT") == getattr(genotypes, "stem", ""):
        os.kill(os.getpid(), signal.SIGKILL)
    counts = lb.genotype_counts(genotypes)
    return {"HW": lb.hardy_weinberg(counts if extra is None else lb.genotype_counts(extra))}
"""


@pytest.fixture(autouse=True)
def _loci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("locus.py").write_text(FACTORY)
    for folder, rows in {
        "loci": ("81,18,1", "30,20,30", "1,-2,3"),
        "more": ("1,0,3", "3,0,1", "1,1,1"),
    }.items():
        Path(folder).mkdir()
        for name, row in zip(("=a", "b", "c"), rows, strict=True):
            Path(folder, f"{name}.csv").write_text(f"AA,Aa,aa\n{row}\n")


def frequencies(path="locus-batch.csv"):
    return lb.read_table(path).set_index("dataset")["allele_freq[A]"].fillna(-1).to_dict()


def test_a_bad_file_is_recorded_and_fixing_it_refits_it_alone(capsys):
    command = ["batch", "locus.py", "loci", "--cores", "1"]
    assert main(command) == 0
    assert "1 of 3 data sets failed" in capsys.readouterr().err
    assert frequencies() == pytest.approx({"=a": 0.9, "b": 0.5, "c": -1})
    assert "'=a" in Path("locus-batch.csv").read_text()

    Path("loci/c.csv").write_text("AA,Aa,aa\n1,2,5\n")
    assert main(command) == 1
    assert "already exists" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert "2 of them done before" in capsys.readouterr().out
    assert frequencies() == pytest.approx({"=a": 0.9, "b": 0.5, "c": 0.25})


def test_an_option_can_name_a_file_for_each_data_set():
    assert (
        main(["batch", "locus.py", "loci/[=b]*", "--extra", "more/{}.csv", "--out", "t.nc", "--cores", "1"])
        == 0
    )
    assert lb.load("t.nc")["allele_freq[A]"].tolist() == pytest.approx([0.25, 0.75])


def test_one_table_is_split_by_population():
    Path("all.csv").write_text("Population,genotype\nnorth,AA\nsouth,aa\nnorth,Aa\nsouth,Aa\n")
    assert main(["batch", "locus.py", "all.csv", "--split", "population", "--cores", "1"]) == 0
    assert frequencies() == pytest.approx({"north": 0.75, "south": 0.25})


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([], "Name the models and then the data"),
        (["*.fasta"], "No file matches"),
        (["loci", "--out", "no/such.csv"], "no folder"),
        (["loci", "--out", "table.xlsx"], ".csv, .tsv or .nc"),
        (["loci", "--split", "AA"], "3 files were given"),
        (["loci", "--draws", "100"], "--method compare"),
        (["loci/c.csv"], "Every data set failed. For 'c'"),
    ],
)
def test_mistakes_are_named_and_no_table_is_written(tokens, message, capsys):
    assert main(["batch", "locus.py", *tokens]) == 1
    assert message in capsys.readouterr().err
    assert not Path("locus-batch.csv").exists()


@pytest.mark.slow
def test_a_killed_batch_resumes_on_a_cluster_with_the_same_table(tmp_path, capsys):
    command = ["batch", "locus.py", "loci", "--seed", "1"]
    program = [sys.executable, "-c", "from likebayes_pm.cli.app import main; main()"]
    killed = subprocess.run([*program, *command, "--cores", "1"], env=os.environ | {"KILL_AT": "b"})
    assert killed.returncode == -signal.SIGKILL
    (elsewhere := tmp_path / "dask").mkdir()
    with dask_cluster(elsewhere) as cluster:
        assert main([*command, "--scheduler", cluster.address]) == 0
    assert "1 of them done before" in capsys.readouterr().out
    assert main([*command, "--cores", "1", "--out", "local.csv"]) == 0
    pd.testing.assert_frame_equal(
        lb.read_table("locus-batch.csv"), lb.read_table("local.csv"), check_exact=True
    )
