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
    ends = ["consensus.nex", "consensus.pdf", "mcc.nwk", "ml.nwk", "trees"]
    ends += [f"chain{chain}.{kind}" for chain in (1, 2, 3, 4) for kind in ("log", "trees")]
    names = [*(f"K80.{end}" for end in ends), "report.html", "results.nc"]
    assert {path.name for path in folder.iterdir()} == set(names)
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


def test_a_run_can_skip_the_evidence_and_its_report_opens_with_the_rooted_tree(monkeypatch, capsys):
    monkeypatch.setattr(report_figures, "MAX_MODELS", 1)
    monkeypatch.setattr(report_figures, "_density_images", lambda *_: [])
    assert main([*RUN, "--outgroup", "Gibbon"]) == 1
    assert "The outgroup has 'Gibbon'" in capsys.readouterr().err
    assert main([*RUN, "--outgroup", "Hylobates", "--skip-evidence", "--chains", "2", "--seed", "1"]) == 0
    printed, folder = capsys.readouterr().out, Path("unknown_tree-results")
    assert "The evidence was skipped" in printed
    assert "not reliable" not in printed
    for end in ("consensus.nex", "mcc.nwk", "ml.nwk"):
        assert frozenset(APES[:4]) in lb.read_tree(folder / f"K80.{end}").clades()
    page = (folder / "report.html").read_text()
    assert page.index("consensus tree, rooted on the outgroup") < page.index("<h2>Comparison")
    analysis = lb.load(folder / "results.nc").analyses["K80"]
    log = lb.read_table(folder / "K80.chain2.log", separator="\t")
    assert log["kappa"].tolist() == pytest.approx(analysis.posterior["posterior"]["kappa"][1].values.tolist())

    chains = [str(folder / f"K80.chain{chain}.trees") for chain in (1, 2)]
    assert main(["summarise-trees", *chains, "--out", "again.nwk"]) == 0
    assert f"{lb.split_diagnostics(analysis)['mean_split_sd']:.4f} (ASDSF)" in capsys.readouterr().out
    again, consensus = lb.read_tree("again.nwk"), lb.consensus_tree(analysis)
    assert dict(zip(again.splits(), again.lengths, strict=True)) == pytest.approx(
        dict(zip(consensus.splits(), consensus.lengths, strict=True))
    )


@pytest.mark.slow
def test_the_search_command_goes_from_mixed_data_to_a_figure(apes, capsys):
    traits = dict(zip(APES, ["0010", "0011", "0101", "1100", "1120"], strict=True))
    lb.write_alignment(lb.concatenate({"gene": apes, "traits": traits}), "both.nex")
    Path("groups.tsv").write_text("Pan\tAfrica\nGorilla\tAfrica\nPongo\tAsia\n")
    options = "--partitions charsets --substitution gene=JC69,K80,traits=Mkv --ultrafast-bootstrap 1000"
    options += " --outgroup Hylobates,Pongo --figure a.svg --groups groups.tsv"
    assert main(["search-tree", "both.nex", "a.nwk", *options.split()]) == 0
    assert "under 2 partitions" in capsys.readouterr().out
    assert {frozenset(APES[:3]), frozenset(APES[3:])} <= set(lb.read_tree("a.nwk").clades())
    assert all(word in Path("a.svg").read_text() for word in ("Africa", "Asia", *APES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--figure a.docx", "End its name in .pdf"),
        ("--groups apes.fasta", "Add --figure"),
        ("--outgroup Pan,Lemur", "The outgroup has 'Lemur'"),
        ("--substitution K80,coi=JC69", "name each partition once"),
    ],
)
def test_the_search_command_refuses_bad_options_before_it_searches(options, message, capsys):
    assert main(["search-tree", "apes.fasta", "a.nwk", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("a.nwk").exists()
