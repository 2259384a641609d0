from pathlib import Path

import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from likebayes_pm.phylo.mcmc import sampling
from likebayes_pm.phylo.mcmc.chain import Chain
from likebayes_pm.results.report import figures as report_figures

APES = ["Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates"]
RUN = [
    "run",
    "unknown_tree",
    "--alignment",
    "apes.fasta",
    "--substitution",
    "K80",
    "--draws",
    "200",
    "--quiet",
]


@pytest.fixture(autouse=True)
def apes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report_figures, "MAX_MODELS", 0)
    found = lb.read_alignment(lb.example_data("primates.nex")).select(APES, slice(0, 300))
    Path("apes.fasta").write_text("".join(f">{name}\n{row}\n" for name, row in found.sequences().items()))
    return found


def test_a_run_resumes_within_its_chains_and_writes_tree_files(monkeypatch):
    save, saved = Chain.save, []

    def interrupted(chain, *arguments):
        save(chain, *arguments)
        saved.append(chain.seed)
        if len(saved) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(Chain, "save", interrupted)
    monkeypatch.setattr(sampling, "CHECKPOINT_SECONDS", float("inf"))
    assert main([*RUN, "--cores", "1"]) == 130
    assert main(RUN) == 0
    assert len(saved) == 16  # four chains in four stages, none of them twice
    assert len(set(saved)) == 1  # with the seed that the first run chose
    folder = Path("unknown_tree-results")
    names = ["K80.consensus.nex", "K80.ml.nwk", "K80.trees", "report.html", "results.nc"]
    assert sorted(path.name for path in folder.iterdir()) == names
    analysis = lb.load(folder / "results.nc").analyses["K80"]
    assert lb.read_tree(folder / "K80.ml.nwk").newick() == analysis.fit.tree.newick()
    assert set(lb.read_tree(folder / names[0]).splits()) == set(lb.consensus_tree(analysis).splits())
    assert len(lb.read_trees(folder / "K80.trees")) == 800


def test_a_tree_file_is_not_replaced_unasked(capsys):
    Path("unknown_tree-results").mkdir()
    Path("unknown_tree-results/K80.trees").write_text("mine")
    assert main(RUN) == 1
    assert "K80.trees" in capsys.readouterr().err


def test_a_mixed_run_reports_its_substitution_models(monkeypatch):
    monkeypatch.setattr(report_figures, "MAX_MODELS", 1)
    assert main([*RUN[:5], "mixed", *RUN[6:], "--seed", "1"]) == 0
    folder = Path("unknown_tree-results")
    expected = lb.substitution_probabilities(lb.load(folder / "results.nc").analyses["mixed"])
    assert (
        lb.read_table(folder / "mixed.models.csv")["probability"].tolist() == expected["probability"].tolist()
    )
    page = (folder / "report.html").read_text()
    assert "likeliest substitution models" in page
    assert "standard deviation between chains is 0." in page


def test_the_search_command_writes_the_tree_of_search_tree(capsys):
    command = ["search-tree", "apes.fasta", "a.nwk", "--substitution", "JC69, K80", "--bootstrap", "10"]
    assert main([*command, "--cores", "1", "--seed", "3"]) == 0
    fit = lb.search_tree("apes.fasta", ["JC69", "K80"], bootstrap=10, cores=1, random_seed=3)
    assert Path("a.nwk").read_text().strip() == fit.tree.newick()
    assert "under K80" in capsys.readouterr().out
    assert main(command) == 1
