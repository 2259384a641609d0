"""Figures, progress and results, as a fresh Jupyter kernel shows them."""

import inspect

import nbclient
import nbformat
import pytest

import likebayes_pm as lb
from likebayes_pm.core.options import checked
from likebayes_pm.core.result import Result

PLOT = "lb.plot_de_finetti([50, 30, 20]{})"
NEW, ON_AXES = PLOT.format(""), PLOT.format(", ax=plt.subplots()[1]")
# The cells run in this order, so the first ones meet a kernel that has not imported pyplot.
FIGURES = {
    "last line": (f"import likebayes_pm as lb\n{NEW}", 1),
    "assigned": (f"figure = {NEW}\nprint('done')", 1),
    "shown again": ("figure", 1),
    "nothing left over": ("1 + 1", 0),
    "assigned and returned": (f"figure = {NEW}\nfigure", 1),
    "displayed": (f"display({NEW})", 1),
    "loop": (f"for _ in range(2):\n    {NEW}", 2),
    "user's axes": (f"import matplotlib.pyplot as plt\n{ON_AXES}", 1),
    "user's axes, assigned": (f"figure = {ON_AXES}", 1),
    "beside pyplot's": (f"plt.plot([1, 2])\n{NEW}", 2),
    "within a call": (f"from likebayes_pm.core.options import checked\nchecked(lambda: {NEW} and None)()", 0),
}
SLOW_CALL = """
import time, numba
from likebayes_pm.core import progress
progress.DELAY = 0.1

@checked
def long_call(progressbar=True):
    time.sleep(1)
    with numba.core.event.trigger_event("numba:compile"):
        time.sleep(1)

@checked
def call_with_bars():
    with progress.progress_bars(True) as bars:
        bars.add_task("Counting", total=2)
        time.sleep(1)
"""
CELLS = {name: code for name, (code, _) in FIGURES.items()} | {
    "definitions": SLOW_CALL,
    "long": "long_call()",
    "silenced": "long_call(progressbar=False)",
    "bars": "call_with_bars()",
}


class Recording(nbclient.NotebookClient):
    """Keeps the text of every message to a cell, since an updated output keeps only its last."""

    def process_message(self, msg, cell, cell_index):
        content = msg["content"]
        text = content.get("text", "") + content.get("data", {}).get("text/plain", "")
        cell.metadata["seen"] = cell.metadata.get("seen", "") + text
        return super().process_message(msg, cell, cell_index)


@pytest.fixture(scope="module")
def cells():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND", raising=False)
        Recording(notebook, timeout=600, startup_timeout=300).execute()
    return dict(zip(CELLS, notebook.cells, strict=True))


@pytest.mark.manual
def test_each_figure_is_shown_exactly_once(cells):
    shown = {name: sum("image/png" in out.get("data", {}) for out in cells[name].outputs) for name in FIGURES}
    assert shown == {name: count for name, (_, count) in FIGURES.items()}


@pytest.mark.manual
def test_a_long_call_shows_its_progress_and_leaves_nothing_behind(cells):
    assert "long_call: compiling" in cells["long"].metadata["seen"]
    assert "Counting" in cells["bars"].metadata["seen"]
    assert "call_with_bars" not in cells["bars"].metadata["seen"]
    assert cells["silenced"].outputs == []
    for name in ("long", "bars"):
        assert [output.data for output in cells[name].outputs] == [{"text/plain": ""}]


def test_every_plot_has_the_decorator_that_shows_it():
    plots = [getattr(lb, name) for name in lb.__all__ if name.startswith("plot_")]
    wrapper = checked(lambda: None).__code__
    assert len(plots) > 20
    assert [plot.__name__ for plot in plots if plot.__code__ is not wrapper] == []


def test_every_result_has_a_repr_written_for_it():
    classes = [found for name in lb.__all__ if inspect.isclass(found := getattr(lb, name))]
    results = [found for found in classes if issubclass(found, Result)]
    assert len(results) > 20
    # A dataclass wraps the repr that it generates.
    unwritten = [r for r in results if r.__repr__ is object.__repr__ or hasattr(r.__repr__, "__wrapped__")]
    assert unwritten == []


def test_diagnostics_print_each_problem():
    found = lb.Diagnostics(max_r_hat=1.23456, min_ess=87.6, divergences=1, problems=("R-hat is 1.235 for p",))
    assert repr(found) == "R-hat at most 1.235, ESS at least 88, 1 divergence\nWarning: R-hat is 1.235 for p."
