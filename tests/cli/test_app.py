"""What the command does before any model is involved."""

import io
import subprocess
import sys
import time

import pytest

from likebayes_pm.cli.app import main
from likebayes_pm.cli.model_catalogue import entries
from likebayes_pm.cli.terminal import progress_steps, say


def test_help_and_the_list_import_nothing_heavy():
    code = (
        "import sys; from likebayes_pm.cli.app import main\n"
        "assert [main(t) for t in (['--help'], ['list'], ['run', '--help'], ['--version'])] == [0] * 4\n"
        "assert not {'pymc', 'pytensor', 'numba', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(word in done.stdout for word in (*entries(), "hardy-weinberg-scan", "--scheduler"))


@pytest.mark.parametrize(
    ("tokens", "status", "message"),
    [
        (["run"], 1, "Name what to run"),
        (["run", "--draws", "50", "poisson"], 1, "before any options"),
        (["run", "poison"], 1, "Did you mean 'poisson'"),
        (["rnu"], 2, "rnu"),
        (["hardy_weinberg_scan", "absent.vcf"], 1, "absent.vcf"),
    ],
)
def test_a_mistake_is_one_message_and_a_status(tokens, status, message, capsys):
    assert main(tokens) == status
    assert message in capsys.readouterr().err


def test_messages_are_neither_markup_nor_control_codes(capsys):
    say("Error: ", "[bold]x[/] :smile: \x1b[2J")
    assert capsys.readouterr().err == "Error: [bold]x[/] :smile: \ufffd[2J\n"


def test_the_bar_is_redrawn_while_the_work_says_nothing(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress_steps(2) as steps:
        steps.advance()
        steps.stage("[/x]: compiling")
        deadline = time.monotonic() + 120
        while screen.getvalue().count("[/x]: compiling") < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert screen.getvalue().count("[/x]: compiling") >= 2
    assert "50%" in screen.getvalue()
