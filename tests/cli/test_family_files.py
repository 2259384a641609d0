"""The trees of a run are on disk once they are sampled, and a resumed run repeats neither search nor sampling."""

from pathlib import Path

import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from likebayes_pm.cli.family_files import family_writers
from likebayes_pm.inference.compare import analysis
from likebayes_pm.results.report import figures as report_figures

APES = ["Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates"]
RUN = ["run", "unknown_tree", "--alignment", "apes.fasta", "--substitution", "K80", "--cores", "1", "--quiet"]
FOLDER = Path("unknown_tree-results")


@pytest.fixture
def apes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report_figures, "MAX_MODELS", 0)
    found = lb.read_alignment(lb.example_data("primates.nex")).select(APES, slice(0, 300))
    lb.write_alignment(found, "apes.fasta")
    return found


def test_a_run_repeats_no_stage_and_has_its_trees_before_the_evidence(apes, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def fail(*_, **__):
        pytest.fail("computed again")

    with monkeypatch.context() as patch:
        patch.setattr(analysis, "sample", interrupt)
        assert main([*RUN, "--draws", "200"]) == 130
    monkeypatch.setattr(analysis, "fit_ml", fail)
    with monkeypatch.context() as patch:
        patch.setattr(analysis, "evidence", interrupt)
        assert main([*RUN, "--draws", "200"]) == 130
    trees = {path: path.read_bytes() for path in FOLDER.glob("K80.*")}
    assert {path.name for path in trees} >= {"K80.consensus.nex", "K80.ml.nwk", "K80.trees", "K80.chain1.log"}

    assert main([*RUN, "--draws", "300"]) == 1  # another run must not replace them unasked
    assert "already holds K80." in capsys.readouterr().err

    monkeypatch.setattr(analysis, "sample", fail)
    assert main([*RUN, "--draws", "200"]) == 0
    assert {path: path.read_bytes() for path in FOLDER.glob("K80.*")} == trees
    assert not (FOLDER / "checkpoints").exists()
    resumed = lb.load(FOLDER / "results.nc")
    monkeypatch.undo()
    models = {"K80": lb.phylogeny(apes, substitution="K80")}
    whole = lb.compare(models, draws=200, random_seed=resumed.random_seed, cores=1, progressbar=False)
    assert resumed.table.equals(whole.table)


def test_any_model_names_give_distinct_files_inside_the_folder(apes):
    models = dict.fromkeys(["../a", "/A", "b c"], lb.phylogeny(apes, None, "mixed"))
    paths = [path for writers in family_writers(models, FOLDER, 4).values() for path in writers]
    assert [path.name for path in paths if path.suffixes == [".trees"]] == [
        "_a.trees",
        "_A-2.trees",
        "b_c.trees",
    ]
    assert [path.parent for path in set(paths)] == [FOLDER] * 3 * 13
