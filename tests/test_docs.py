"""The manual's snippets run."""

import re
import subprocess
import sys
from pathlib import Path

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
