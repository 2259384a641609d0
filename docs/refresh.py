"""Runs pages of the manual, and brings their printed output and figures up to date.

    ./run python docs/refresh.py docs/counts.md

A page's Python blocks run in order, in a temporary folder. A ``text`` block directly after one of them is replaced
by what it printed. An image directly after either is replaced by its figure: the value of its last line, as in a
notebook, or else pyplot's current figure.
"""

import ast
import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

EXAMPLE = re.compile(
    r"^```python\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n)?"
    r"(?:\n!\[.*\]\((?P<image>figures/.+\.png)\)\n)?",
    re.MULTILINE,
)


def run(code: str, page: Path, names: dict[str, Any]) -> Any:
    """Runs the code, and returns the value of its last line if that is an expression."""
    module = ast.parse(code, page)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, page, "exec"), names)
    return eval(compile(ast.Expression(last.value), page, "eval"), names) if last else None


def save_figure(value: Any, path: Path) -> None:
    if not isinstance(value, Figure) and not plt.get_fignums():
        sys.exit(f"The code above {path.name} drew no figure.")
    figure = value if isinstance(value, Figure) else plt.gcf()
    figure.savefig(path, dpi=100, bbox_inches="tight")


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    names: dict[str, Any] = {"__name__": "__main__"}

    def refreshed(example: re.Match) -> str:
        lines_above = "\n" * text.count("\n", 0, example.start("code"))  # a traceback gives the page's line
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            value = run(lines_above + example["code"], page, names)
        if example["image"]:
            save_figure(value, page.parent / example["image"])
        plt.close("all")
        if example["output"] is None:
            return example[0]
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        start, end = example.span("output")
        return text[example.start() : start] + output + text[end : example.end()]

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(EXAMPLE.sub(refreshed, text), encoding="utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
