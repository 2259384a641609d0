"""``likebayes run``: from a file to a folder of results, without ever losing or misusing a fit."""

import ctypes
import html
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import likebayes_pm as lb
from likebayes_pm.cli import running
from likebayes_pm.cli.app import main
from likebayes_pm.cli.compiling import compiling_ahead
from likebayes_pm.cli.terminal import progress_steps
from likebayes_pm.inference.compare import analysis
from likebayes_pm.results.report import figures as report_figures
from tests.cluster import dask_cluster

FACTORY = """
from pathlib import Path
import likebayes_pm as lb

def build(counts: Path = Path("counts.csv"), alone: bool = False):
    free = lb.poisson(counts)
    return free if alone else {"free": free, "[b]known": lb.poisson(counts, rate=2.0)}
"""
RUN = ["run", "mine.py", "--draws", "100"]
PROGRAM = [sys.executable, "-m", "likebayes_pm"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(FACTORY)
    Path("counts.csv").write_text("count\n3\n1\n4\n1\n5\n")


@pytest.fixture
def analysed(monkeypatch):
    """Counts the analyses, and presses Ctrl-C during the one numbered ``stop``. No figures are drawn."""

    def analyse(model, **settings):
        analyse.count += 1
        if analyse.count == analyse.stop:
            raise KeyboardInterrupt
        return lb.fit_ml(model, **settings)

    analyse.count, analyse.stop = 0, None
    monkeypatch.setattr(analysis, "fit_ml", analyse)
    monkeypatch.setattr(report_figures, "MAX_MODELS", 0)
    return analyse


def files(folder="mine-results"):
    return sorted(path.name for path in Path(folder).iterdir())


def draws(folder="mine-results"):
    return lb.load(f"{folder}/results.nc").analyses["free"].posterior["posterior"]["rate"]


def test_a_run_prints_estimates_then_bayes_factors_and_writes_both_files(capsys):
    assert main([*RUN, "--seed", "3"]) == 0
    printed, progress = capsys.readouterr()
    saved = lb.load("mine-results/results.nc")
    expected = lb.compare(lb.catalogue("mine.py"), draws=100, random_seed=3, progressbar=False)
    assert saved.table.equals(expected.table)
    assert draws().equals(expected.analyses["free"].posterior["posterior"]["rate"])
    assert re.search(r"rate +2\.8 +[\d.]+ +\([\d.]+, [\d.]+\)", printed).start() < printed.index("Bayes")
    assert "[b]known" in printed
    assert saved.conclusion in printed
    assert "free: maximising" in progress
    assert files() == ["report.html", "results.nc"]
    assert "data:image/svg" in Path("mine-results/report.html").read_text("utf-8")

    assert main(["report", "mine-results", "again.md", "--title", "Mine"]) == 0
    assert Path("again.md").read_text("utf-8").startswith("# Mine\n")


def test_the_command_in_the_report_repeats_a_run_that_had_no_seed(analysed):
    assert main(RUN) == 0
    command = re.search(r"<code>(.*?)</code>", Path("mine-results/report.html").read_text("utf-8"))[1]
    assert main([*shlex.split(html.unescape(command))[1:], "--out", "a/b"]) == 0
    assert draws("a/b").equals(draws())


def test_an_error_lists_every_column_and_spells_its_advice_as_options(capsys):
    Path("pupils.csv").write_text("school,sex,days\na,F,2\nb,M,11\n")
    assert main(["run", "poisson", "--counts", "pupils.csv"]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert "'school', 'sex', 'days'" in message
    assert "column= is --column" in message


def test_one_model_alone_and_quietly(analysed, capsys):
    assert main([*RUN, "--alone", "--quiet"]) == 0
    printed, progress = capsys.readouterr()
    assert "mine has a log evidence" in printed
    assert progress == ""


def test_results_are_replaced_only_when_asked(analysed, capsys):
    Path("mine-results").mkdir()
    Path("mine-results/results.nc").write_text("last year's")
    assert main(RUN) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (analysed.count, Path("mine-results/results.nc").read_text()) == (0, "last year's")
    assert main([*RUN, "--overwrite"]) == 0
    assert draws().sizes["draw"] == 100


@pytest.mark.parametrize("out", ["counts.csv", "counts.csv/below", "taken"])
def test_a_bad_output_path_is_found_before_sampling(out, analysed, capsys):
    Path("taken/report.html").mkdir(parents=True)
    assert main([*RUN, "--out", out, "--overwrite"]) == 1
    assert out in capsys.readouterr().err
    assert analysed.count == 0


@pytest.mark.parametrize(("text", "message"), [("count\n1.7\n2\n", "1.7"), (None, "Cannot read bad.csv")])
def test_bad_data_is_one_line_and_leaves_no_folder(text, message, capsys):
    if text:
        Path("bad.csv").write_text(text)
    assert main([*RUN, "--counts", "bad.csv"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert not Path("mine-results").exists()


def test_after_ctrl_c_only_the_unfinished_model_is_fitted(analysed, capsys):
    analysed.stop = 2
    assert main(RUN) == 130
    assert "the same command resumes" in capsys.readouterr().err
    assert files() == ["checkpoints"]
    assert main(RUN) == 0
    assert analysed.count == 3
    assert files() == ["report.html", "results.nc"]
    saved = lb.load("mine-results/results.nc")
    assert {analysis.provenance.random_seed for analysis in saved.analyses.values()} == {saved.random_seed}


def test_a_failure_while_saving_loses_no_fit_and_does_not_block_the_next_run(analysed, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(running, "save", full_disk)
        assert main(RUN) == 1
    assert main(RUN) == 0
    assert analysed.count == 2


@pytest.mark.parametrize("change", ["data", "prior", "--draws", "--seed"])
def test_a_change_never_reuses_a_fit(change, analysed):
    analysed.stop = 2
    assert main(RUN) == 130
    tokens = {"--draws": [*RUN[:-1], "101"], "--seed": [*RUN, "--seed", "1"]}.get(change, RUN)
    if change == "data":
        Path("counts.csv").write_text("count\n3\n1\n4\n2\n4\n")
    if change == "prior":
        source = FACTORY.replace("poisson(counts)", "poisson(counts, rate=pm.Exponential.dist(1))")
        Path("mine.py").write_text(f"import pymc as pm{source}")
    assert main(tokens) == 0
    assert analysed.count == 4


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_process_resumes(how):
    def hear_ctrl_c():  # a shell's background job would inherit deafness to it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*PROGRAM, *RUN], stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c
    ) as process:
        next(line for line in process.stderr if "Making the report" in line)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    done = subprocess.run([*PROGRAM, *RUN], capture_output=True, text=True, check=True)
    assert done.stderr.count("was finished earlier") == 2
    assert "sampling" not in done.stderr
    assert files() == ["report.html", "results.nc"]


@pytest.mark.slow
def test_a_cluster_gives_the_local_result(tmp_path):
    with dask_cluster(tmp_path) as cluster:
        assert main([*RUN, "--seed", "1", "--scheduler", cluster.address, "--out", "remote"]) == 0
    assert main([*RUN, "--seed", "1"]) == 0
    assert draws("remote").equals(draws())
    pages = [Path(folder, "report.html").read_text("utf-8") for folder in ("remote", "mine-results")]
    assert pages[0].partition("<code>")[0] == pages[1].partition("<code>")[0]


@pytest.mark.slow
def test_the_main_job(capsys):
    assert main(["run", "phylogeny", "--seed", "1"]) == 0
    printed = capsys.readouterr().out
    assert list(lb.load("phylogeny-results/results.nc").table.index) == ["HKY85+G4", "HKY85", "K80", "JC69"]
    assert re.search(r"kappa +12\.76 ", printed)
    assert re.search(r"HKY85 +-6040\.\d+ ± 0\.\d+ +-267\.\d+ ± 0\.\d+", printed)
    page = Path("phylogeny-results/report.html").read_text("utf-8")
    assert 'alt="The tree."' in page
    assert not re.search(r">No [a-z ]+:", page)


def test_compiling_is_shown_and_starts_one_helper_that_ends_with_the_block(capsys, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    models = list(lb.catalogue("mine.py").values())
    for cores, helpers in ((1, 0), (2, 1)):
        with progress_steps(1) as steps, compiling_ahead(models, cores):
            steps.stage("Fitting")
            assert not started
            assert [numba.njit(lambda x: x + 1)(i) for i in range(2)] == [1, 2]
        assert len(started) == helpers
        assert capsys.readouterr().err == "Fitting\nFitting; compiling code that later runs reuse\n"
    assert started[0].returncode is not None


def test_a_model_that_cannot_be_pickled_merely_gets_no_helper(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("A helper was started."))
    models = list(lb.catalogue("mine.py").values())
    models[-1].library = ctypes.pointer(ctypes.c_int())
    with compiling_ahead(models, 2):
        assert numba.njit(lambda x: x + 1)(1) == 2
