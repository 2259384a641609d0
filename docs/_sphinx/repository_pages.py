"""Lets pages that are written to be read in the repository serve as the site's pages too.

- The links listed under each heading of index.md become that section of the sidebar.
- The README, the changelog, and each file of examples/ and models/ get a page, and links to them lead there.
  A link to any other file outside docs/ downloads it.
- Each tutorial offers itself as a notebook.
"""

import ast
import os
import re
import shutil
from pathlib import Path

import nbformat
from notebook_of import notebook_of

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
GENERATED = DOCS / "generated"
FOLDERS = {"models": "The catalogue's files", "examples": "Example scripts"}
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[\w./-]+(?=(?:#[\w-]*)?\))")


def site_path(target: Path) -> Path:
    """The page that stands for a file or folder of the repository, or else the file itself."""
    if target == ROOT / "likebayes_pm":
        return GENERATED / "api" / "index.rst"
    if target.parent == ROOT and target.name in FOLDERS:
        return GENERATED / target.name / "index.md"
    if target.parent == ROOT and target.suffix == ".md":
        return GENERATED / target.name
    if target.parent.parent == ROOT and target.parent.name in FOLDERS and target.suffix == ".py":
        return GENERATED / target.parent.name / f"{target.stem}.md"
    return target


def relink(text: str, written_in: Path, shown_in: Path) -> str:
    def moved(link: re.Match) -> str:
        target = (written_in / link[0]).resolve()
        return Path(os.path.relpath(site_path(target), shown_in)).as_posix() if target.exists() else link[0]

    return LINK.sub(moved, text)


def write_page(target: Path, text: str) -> None:
    page = site_path(target)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(text, encoding="utf-8")


def write_outside_pages(app) -> None:
    shutil.rmtree(GENERATED, ignore_errors=True)
    for page in ROOT.glob("*.md"):
        write_page(
            page, "---\norphan: true\n---\n" + relink(page.read_text(encoding="utf-8"), ROOT, GENERATED)
        )
    for folder, title in FOLDERS.items():
        index = f"# {title}\n\n"
        for script in sorted((ROOT / folder).glob("*.py")):
            code = script.read_text(encoding="utf-8")
            write_page(script, f"# {script.name}\n\n````python\n{code}````\n")
            summary = (ast.get_docstring(ast.parse(code)) or "").partition("\n\n")[0]
            index += f"- [{script.name}]({script.stem}.md): {' '.join(summary.split())}\n"
        write_page(ROOT / folder, index + "\n```{toctree}\n:hidden:\n:glob:\n*\n```\n")


def toctrees(index: str) -> str:
    trees = ""
    for section in index.split("\n## ")[1:]:
        entries = re.findall(r"^- \[(.+?)\]\((.+?)\.(?:md|rst)\)", section, re.MULTILINE)
        trees += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n"
        trees += "".join(f"{title} <{page}>\n" for title, page in entries) + "```\n"
    return trees


def offer_notebook(app, docname: str, text: str) -> str:
    path = Path(app.outdir, f"{docname}.ipynb")
    path.parent.mkdir(parents=True, exist_ok=True)
    linked_to_site = LINK.sub(lambda link: re.sub(r"\.(md|rst)$", ".html", link[0]), text)
    nbformat.write(notebook_of(linked_to_site, (DOCS / docname).parent), path)
    link = f'<p><a href="{path.name}" download>Download this tutorial as a notebook</a></p>'
    return text.replace("\n\n", f"\n\n{link}\n\n", 1)


def adapt_page(app, docname: str, source: list[str]) -> None:
    if docname.startswith("generated/"):
        return
    folder = (DOCS / docname).parent
    source[0] = relink(source[0], folder, folder)
    if docname == "index":
        source[0] += toctrees(source[0])
    elif docname.startswith("tutorials/"):
        source[0] = offer_notebook(app, docname, source[0])


def setup(app):
    app.connect("builder-inited", write_outside_pages, priority=100)  # first, since it empties generated/
    app.connect("source-read", adapt_page)
