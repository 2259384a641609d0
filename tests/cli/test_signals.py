"""A command that is told to stop leaves no process and no temporary file behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from likebayes_pm.cli.process import stopping_like_ctrl_c

ENDLESS = """
import os, pathlib, time
def build(data):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(600)
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running_in_session(session):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own, *_ = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(own) == session and state != "Z":
            found.append(path.parent.name)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="lists processes through /proc")
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.kill, signal.SIGTERM, 143),
        pytest.param(os.killpg, signal.SIGTERM, 143, marks=pytest.mark.slow),
        pytest.param(os.killpg, signal.SIGINT, 130, marks=pytest.mark.slow),
        pytest.param(os.kill, signal.SIGKILL, -9, marks=pytest.mark.slow),
    ],
)
def test_the_workers_of_a_batch_end_with_it(tmp_path, send, number, status):
    (tmp_path / "endless.py").write_text(ENDLESS)
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "likebayes_pm", "batch", "endless.py", "a", "b", "c", "--cores", "2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            send(process.pid, number)
            wait_until(lambda: not running_in_session(process.pid))
        finally:
            for left in running_in_session(process.pid):
                os.kill(int(left), signal.SIGKILL)
        message = process.stderr.read()
    assert process.returncode == status
    assert not list(temporary.iterdir())
    if number != signal.SIGKILL:
        assert message.startswith("Interrupted. Finished data sets are kept")
        assert message.count("\n") == 1


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Finalised()
        wait_until(lambda: False, 10)

    with stopping_like_ctrl_c() as received, pytest.raises(KeyboardInterrupt):
        work()
    assert set(received) == {signal.SIGTERM}
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
