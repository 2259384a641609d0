"""Runs pages of the manual, and brings their printed output and figures up to date.

    ./run python docs/refresh.py docs/counts.md

A page's Python blocks run in order, in a temporary folder. A ``text`` block directly after one of them is replaced
by what it printed, and an image directly after either by the figure that it drew.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

EXAMPLE = re.compile(
    r"^```python\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n)?"
    r"(?:\n!\[.*\]\((?P<image>figures/.+\.png)\)\n)?",
    re.MULTILINE,
)


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    names: dict[str, Any] = {"__name__": "__main__"}

    def run(example: re.Match) -> str:
        lines_above = "\n" * text.count(
            "\n", 0, example.start("code")
        )  # so that a traceback gives the page's line
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(lines_above + example["code"], page, "exec"), names)
        if example["image"]:
            if not plt.get_fignums():
                sys.exit(f"{page}: the code above {example['image']} drew no figure")
            plt.savefig(page.parent / example["image"], dpi=100, bbox_inches="tight")
        plt.close("all")
        if example["output"] is None:
            return example[0]
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return (
            text[example.start() : example.start("output")]
            + output
            + text[example.end("output") : example.end()]
        )

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(EXAMPLE.sub(run, text), encoding="utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
