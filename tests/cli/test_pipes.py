"""A pipe, which can be read only once, serves every model and every data set, and is never resumed from."""

import os
from pathlib import Path

import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from likebayes_pm.io.text import read_text

RIVALS = """
from pathlib import Path
import likebayes_pm as lb

def build(counts: Path, more: Path | None = None):
    return {name: lb.poisson(more or counts) for name in "ab"}
"""


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    """Fills a pipe, as the shell's <(...) does, under the same name each time."""
    monkeypatch.chdir(tmp_path)
    Path("rivals.py").write_text(RIVALS)
    number = os.open(os.devnull, os.O_RDONLY)

    def fill(text):
        reader, writer = os.pipe()
        os.write(writer, text.encode())
        os.close(writer)
        os.dup2(reader, number)
        os.close(reader)
        return f"/dev/fd/{number}"

    yield fill
    os.close(number)


def test_each_model_of_a_run_reads_the_whole_pipe(pipe, monkeypatch):
    built = {}
    monkeypatch.setattr("likebayes_pm.cli.running.run", lambda _, models, *rest: built.update(models))
    assert main(["run", "rivals.py", "--counts", pipe("1\n2\n6\n")]) == 0
    assert [float(lb.fit_ml(model).estimates["rate"]) for model in built.values()] == [3, 3]


def test_a_batch_takes_pipes_as_data_and_as_options(pipe):
    def rates(*tokens):
        assert main(["batch", "rivals.py", *tokens, "--cores", "1", "--overwrite"]) == 0
        return lb.read_table("rivals-batch.csv")["rate"].tolist()

    assert rates(pipe("1\n2\n6\n")) == [3, 3]
    assert rates(pipe("4\n6\n")) == [5, 5]
    assert rates("x", "y", "--more", pipe("6\n8\n")) == [7] * 4


def test_a_checkpoint_never_stands_for_another_pipe_of_the_same_name(pipe):
    def length(analysis, data):
        return lb.run_batch(analysis, {"only": data}, checkpoint="kept", cores=1)["length"].item()

    def of_data(path):
        return {"length": len(read_text(path))}

    def of_hidden_pipe(_):
        return of_data(name)

    assert [length(of_data, pipe(text)) for text in ("a", "bb")] == [1, 2]
    for text in ("a", "bb"):
        name = pipe(text)
        assert length(of_hidden_pipe, 0) == len(text)
