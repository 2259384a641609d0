"""The status line of a long call, on a terminal."""

import io
import sys
import time

import pytest
from numba.core import event

from likebayes_pm.core import progress
from likebayes_pm.core.options import checked


class Terminal(io.StringIO):
    def isatty(self):
        return True


@checked
def inner(stream, seconds):
    """Waits for the line to appear."""
    end = time.monotonic() + seconds
    while "outer" not in stream.getvalue() and time.monotonic() < end:
        time.sleep(0.01)


@checked
def outer(stream, seconds, progressbar=True):
    inner(stream, seconds)


def shown_on(stream, monkeypatch, seconds, **options):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    outer(stream, seconds, **options)
    assert sys.stderr is stream
    return stream.getvalue()


def test_only_the_outermost_call_is_named(monkeypatch):
    shown = shown_on(Terminal(), monkeypatch, 30)
    assert "outer" in shown
    assert "inner" not in shown


@pytest.mark.parametrize(("stream", "options"), [(Terminal, {"progressbar": False}), (io.StringIO, {})])
def test_no_line_is_drawn_in_a_log_or_against_the_users_wish(stream, options, monkeypatch):
    assert shown_on(stream(), monkeypatch, 0.5, **options) == ""


def test_off_a_terminal_compiling_is_logged_once(monkeypatch, caplog):
    @checked
    def fit():
        with event.trigger_event("numba:compile"):
            pass

    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress._Status, "logged", False)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    fit()
    fit()
    assert caplog.messages == ["fit: compiling, on a first run only"]
