"""The manual's snippets run, and its tutorials run as notebooks."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def as_script(text):
    """The page's Python with every other line blank, so that a traceback gives the page's line numbers."""
    script = ""
    for snippet in SNIPPET.finditer(text):
        script += "\n" * (text.count("\n", 0, snippet.start(1)) - script.count("\n")) + snippet[1]
    return script


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [page for page in PAGES if SNIPPET.search(page.read_text(encoding="utf-8"))]


def test_snippets_keep_their_order_and_line_numbers():
    page = "Title\n```python\nx = 1\n```\n```bash\nls\n```\n```python\ny = x\n```\n"
    assert as_script(page).split("\n") == ["", "", "x = 1", "", "", "", "", "", "y = x", ""]


@pytest.mark.manual
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path):
    script = tmp_path / f"{page.name}.py"
    script.write_text(as_script(page.read_text(encoding="utf-8")), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))


def write_notebook(page, folder):
    command = [sys.executable, ROOT / "docs" / "notebook_of.py", page]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def shown_by(cell):
    """The words that a cell printed, without their numbers, and how many figures it showed."""
    printed = "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
    figures = sum("image/png" in output.get("data", {}) for output in cell.outputs)
    return re.findall(r"[A-Za-z_]{2,}", printed), figures


@pytest.mark.manual
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda path: path.name)
def test_a_tutorial_run_as_a_notebook_shows_what_its_page_does(page, tmp_path, monkeypatch):
    assert write_notebook(page, tmp_path).returncode == 0
    notebook = nbformat.read(tmp_path / f"{page.stem}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.source for cell in cells] == [
        code.strip() for code in SNIPPET.findall(page.read_text("utf-8"))
    ]
    expected = [shown_by(cell) for cell in cells]

    monkeypatch.delenv("MPLBACKEND", raising=False)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900, startup_timeout=300)
    assert [shown_by(cell) for cell in cells] == expected
    assert not [out.text for cell in cells for out in cell.outputs if "Warning" in out.get("text", "")]


@pytest.mark.manual
def test_a_notebook_is_not_overwritten(tmp_path):
    mine = tmp_path / f"{TUTORIALS[0].stem}.ipynb"
    mine.write_text("my work")
    assert "exists" in write_notebook(TUTORIALS[0], tmp_path).stderr
    assert mine.read_text() == "my work"
