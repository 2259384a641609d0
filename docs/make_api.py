"""Write docs/api.md from the signatures and docstrings of the public names. It imports none of them."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = {
    "inference": "Inference on any model",
    "counts": "Counts and genotypes",
    "markov": "Markov processes",
    "hmm": "Hidden Markov models",
    "phylo": "Phylogenies",
    "alignment": "Sequence alignment",
    "networks": "Bayesian networks",
    "io": "Files",
    "results": "Saving, batches and the report",
    "cli": "The catalogue",
    "core": "Errors, priors and example data",
}
HEADER = """# API reference

Every name here is an attribute of `likebayes_pm`, and of the namespace in its section's heading.
In Python, `help(lb.name)` describes each argument.
`python docs/make_api.py` writes this page from the docstrings.
"""


def public_names(package: str) -> Iterator[tuple[str, Path, ast.stmt | None]]:
    """Each name that the package's stub lists, with the file and the statement that define it."""
    folder = ROOT / "likebayes_pm" / package
    for line in ast.parse((folder / "__init__.pyi").read_bytes()).body:
        if isinstance(line, ast.ImportFrom):
            path = folder.joinpath(*str(line.module).split(".")).with_suffix(".py")
            defined = {getattr(node, "name", None): node for node in ast.parse(path.read_bytes()).body}
            yield from ((alias.name, path, defined.get(alias.name)) for alias in line.names)


def summary(node: ast.stmt | None) -> str:
    """The first paragraph of the docstring."""
    text = ast.get_docstring(node) if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
    paragraph = " ".join((text or "").partition("\n\n")[0].split())
    return re.sub(r"(:math:)?`+", "`", paragraph)


def arguments(function: ast.FunctionDef) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))


def members(definition: ast.ClassDef) -> Iterator[str]:
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)
        elif isinstance(node, ast.FunctionDef):
            is_property = any("property" in ast.unparse(mark) for mark in node.decorator_list)
            yield node.name if is_property else f"{node.name}({arguments(node)})"


def entry(name: str, path: Path, node: ast.stmt | None) -> str:
    call = f"{name}({arguments(node)})" if isinstance(node, ast.FunctionDef) else name
    parts = [f"- [`{call}`](../{path.relative_to(ROOT).as_posix()})", summary(node)]
    if isinstance(node, ast.ClassDef):
        shown = dict.fromkeys(member for member in members(node) if not member.startswith("_"))
        parts.append(", ".join(f"`{member}`" for member in shown))
    return "<br>\n  ".join(filter(None, parts))


def reference() -> str:
    lines = [HEADER]
    for package, title in SECTIONS.items():
        names = sorted(public_names(package), key=lambda item: (item[0][0].isupper(), item[0]))
        lines += [f"## {title} (`lb.{package}`)\n", *(entry(*item) for item in names), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(reference(), encoding="utf-8")
